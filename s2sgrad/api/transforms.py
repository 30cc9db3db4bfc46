"""The public transforms, and the ways to tell them about an op."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from s2sgrad.api import inner_transforms
from s2sgrad.derivative import Derivative
from s2sgrad.driver import pipeline
from s2sgrad.driver.plans import users_frame
from s2sgrad.options import Options, Transform, map_nest
from s2sgrad.rules.registry import REGISTRY, Custom, Entry, NonDifferentiable, Standing
from s2sgrad.runtime.provenance import name_of

pipeline.warm_up()

F = TypeVar("F", bound=Callable[..., Any])


class UnconnectedGradients(enum.Enum):
    """What a source gets when no differentiable path leads from it to the target.

    The strings "none" and "zero" mean the same.

    Examples
    --------
    >>> def f(x, y):
    ...     return y
    >>> grad(f, unconnected_gradients=UnconnectedGradients.ZERO)(1.0, 2.0)
    0.0
    """

    NONE = "none"
    ZERO = "zero"


class _Transform(Protocol):
    @overload
    def __call__(
        self,
        f: Callable[..., Any],
        wrt: Any = 0,
        *,
        unconnected_gradients: str | UnconnectedGradients = "none",
        has_aux: bool = False,
        backend: str = "numpy",
        **more: Any,
    ) -> Derivative: ...

    @overload
    def __call__(
        self,
        *,
        wrt: Any = 0,
        unconnected_gradients: str | UnconnectedGradients = "none",
        has_aux: bool = False,
        backend: str = "numpy",
        **more: Any,
    ) -> Callable[[Callable[..., Any]], Derivative]: ...


_DOCSTRING = """{summary}

Use it as `@{name}`, as `@{name}(wrt="w")`, or as `{name}(f, wrt=1)`.

Parameters
----------
f : callable
    The function to differentiate. Its source is read, so it must come from a file or a notebook.
wrt : int, str, or a list, tuple or dict of those
    The positions or names of the sources. The derivative is nested the same way.
unconnected_gradients : {{"none", "zero"}}
    What a source gets if the result does not depend on it in this call.
has_aux : bool
    Whether `f` returns `(target, aux)`. Then `aux` is passed through without being differentiated.
backend : {{"numpy", "numba"}}
    With "numba", the loops that gain are compiled.
{more}debug : bool
    Whether to raise `FloatingPointError` at the first `nan` or `inf` that a backward sweep makes.

Returns
-------
callable
    {returns}
    Its `.source` is its text, `.explain()` describes it, and `.export(path)` writes it as a module.

Raises
------
TransformError
    If `f` cannot be differentiated. What only the arguments reveal is raised by the first call.

Examples
--------
>>> def f(x):
...     return x**3
>>> {example}
"""
_MODE = """mode : {"auto", "forward", "reverse"}
    "auto" takes the mode that needs fewer directions.
"""
_SPARSE = """sparse : bool
    Whether each block is a `scipy.sparse.csr_array` of shape `(out.size, source.size)`. Its pattern is found.
"""
_OF_SOME = {"mode": ([Transform.JACOBIAN], _MODE), "sparse": ([Transform.JACOBIAN, Transform.HESSIAN], _SPARSE)}
"""The options that only some transforms have."""


def _options(
    form: Transform,
    wrt: Any = 0,
    *,
    unconnected_gradients: str | UnconnectedGradients = "none",
    has_aux: bool = False,
    backend: str = "numpy",
    mode: str = "auto",
    sparse: bool = False,
    debug: bool = False,
) -> Options:
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f'mode is "auto", "forward" or "reverse", not {mode!r}')
    zeros = _wants_zeros(unconnected_gradients)
    if sparse and importlib.util.find_spec("scipy") is None:
        raise ImportError('sparse=True needs SciPy. Install the extra, s2sgrad[scipy], as in: pip install ".[scipy]"')
    wrt, backend = map_nest(_checked_wrt, wrt), _checked_backend(backend)
    return Options(form, wrt, zeros, bool(has_aux), backend, mode, bool(debug), bool(sparse))


def _transform(form: Transform, summary: str, returns: str, example: str) -> _Transform:
    options_of = functools.partial(_options, form)
    own = [name for name, (forms, _) in _OF_SOME.items() if form in forms]
    accepted = [
        each for name, each in inspect.signature(options_of).parameters.items() if name in own or name not in _OF_SOME
    ]
    signature = inspect.Signature(
        [inspect.Parameter("f", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None), *accepted]
    )

    def transform(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{form.value}() {error}") from None
        f = given.pop("f", None)
        options = options_of(**given)

        def apply(f: Callable[..., Any]) -> Derivative:
            if not callable(f):
                raise TypeError(f"{form.value} takes a function, not {f!r}; give options by keyword, as in wrt={f!r}")
            return Derivative(f, options)

        return apply if f is None else apply(f)

    transform.__name__ = transform.__qualname__ = form.value
    transform.__doc__ = _DOCSTRING.format(
        name=form.value,
        summary=summary,
        returns=returns,
        example=example,
        more="".join(_OF_SOME[name][1] for name in own),
    )
    transform.__signature__ = signature  # type: ignore[attr-defined]
    inner_transforms.understand(transform, options_of)
    return transform


def _checked_wrt(wrt: Any) -> Any:
    if type(wrt) not in (int, str):
        raise TypeError(f"wrt holds positions and names of parameters, not {wrt!r}")
    return wrt


def _wants_zeros(mode: Any) -> bool:
    name = mode.value if isinstance(mode, UnconnectedGradients) else mode.lower() if isinstance(mode, str) else None
    if name not in ("none", "zero"):
        raise ValueError(f'unconnected_gradients is "none" or "zero", not {mode!r}')
    return name == "zero"


def _checked_backend(backend: str) -> str:
    if backend not in ("numpy", "numba"):
        raise ValueError(f'backend is "numpy" or "numba", not {backend!r}')
    if backend == "numba" and importlib.util.find_spec("numba") is None:
        raise ImportError(
            'backend="numba" needs Numba. Install the extra, s2sgrad[numba], as in: pip install ".[numba]"'
        )
    return backend


grad = _transform(
    Transform.GRAD,
    "Make the gradient of a function, in reverse mode.",
    "It takes the arguments of `f`, and returns the gradient of the sum of its result.",
    "grad(f)(2.0)\n12.0",
)
value_and_grad = _transform(
    Transform.VALUE_AND_GRAD,
    "Make a function that gives both the value and the gradient, from one run of `f`.",
    "It takes the arguments of `f`, and returns `(value, gradient)`.",
    "value_and_grad(f)(2.0)\n(8.0, 12.0)",
)
vjp = _transform(
    Transform.VJP,
    "Make the vector-Jacobian product of a function.",
    "It returns `(value, pullback)`. `pullback(cotangent)` gives the gradient, any number of times.",
    "value, pullback = vjp(f)(2.0)\n>>> pullback(0.5)\n6.0",
)
jvp = _transform(
    Transform.JVP,
    "Make the directional derivative of a function, in forward mode, which keeps no tape.",
    "It takes the arguments of `f` and `tangents=`, nested like `wrt`, and returns `(value, tangent)`.",
    "jvp(f)(2.0, tangents=0.5)\n(8.0, 6.0)",
)
jacobian = _transform(
    Transform.JACOBIAN,
    "Make the Jacobian of a function.",
    "It returns arrays of shape `out.shape + source.shape`, nested like the result and then like `wrt`.",
    "jacobian(f)(np.array([1.0, 2.0]))\narray([[ 3.,  0.],\n       [ 0., 12.]])",
)
hessian = _transform(
    Transform.HESSIAN,
    "Make the Hessian of a function.",
    "It takes the arguments of `f`, and returns the Jacobian of its Jacobian.",
    "print(hessian(f)(2.0))\n12.0",
)
hvp = _transform(
    Transform.HVP,
    "Make the product of a function's Hessian with a vector, without forming the Hessian.",
    "It takes `(x, vector, *rest)`, as SciPy's `hessp` does, and returns the product for `f(x, *rest)`.",
    "hvp(f)(np.array([1.0, 2.0]), np.ones(2))\narray([ 6., 12.])",
)


def register_gradient(op: Callable[..., Any], *, override: bool = False) -> Callable[[F], F]:
    """Give an op a rule for reverse mode.

    Parameters
    ----------
    op : callable
        The function whose calls the rule stands for.
    override : bool
        Whether it may replace a rule that `op` has already.

    Returns
    -------
    callable
        A decorator for `rule(d_out, out, *args, **kwargs)`, which returns a gradient or `None` for each positional
        argument.

    Examples
    --------
    >>> def rounded(x):
    ...     return np.round(x)
    >>> @register_gradient(rounded)
    ... def straight_through(d_out, out, x):
    ...     return d_out
    >>> grad(lambda x: 3.0 * rounded(x))(0.2)
    3.0
    """
    return _registrar(op, "rule", override)


def register_tangent(op: Callable[..., Any], *, override: bool = False) -> Callable[[F], F]:
    """Give an op a rule for forward mode.

    Parameters
    ----------
    op : callable
        The function whose calls the rule stands for.
    override : bool
        Whether it may replace a rule that `op` has already.

    Returns
    -------
    callable
        A decorator for `rule(tangents, out, *args, **kwargs)`, which returns the tangent of `out`. `tangents` has one
        item for each positional argument: zeros for a constant, and `None` for what is no float.

    Examples
    --------
    >>> def rounded(x):
    ...     return np.round(x)
    >>> @register_tangent(rounded)
    ... def straight_through(tangents, out, x):
    ...     return tangents[0]
    >>> print(jvp(lambda x: 3.0 * rounded(x))(0.2, tangents=1.0)[1])
    3.0
    """
    return _registrar(op, "tangent", override)


def _registrar(op: Callable[..., Any], mode: str, override: bool) -> Callable[[F], F]:
    def register(rule: F) -> F:
        entries = _own_entries(op)
        own = entries.pop(0) if entries and isinstance(entries[0], Custom) else Custom(op=op)
        replaces = bool(entries) or getattr(own, mode) is not None
        if replaces:
            _require_override(op, override)
        changes: dict[str, Any] = {mode: rule}
        REGISTRY.replace(dataclasses.replace(own, **changes), _standing(op, replaces))
        return rule

    _require_callable(op)
    return register


def no_gradient(op: F, *, override: bool = False) -> F:
    """Declare that the result of an op is a constant.

    Parameters
    ----------
    op : callable
        The function that derivatives will call as it is.
    override : bool
        Whether it may replace a rule that `op` has already.

    Returns
    -------
    callable
        `op` itself, so this serves as a decorator too.

    Examples
    --------
    >>> @no_gradient
    ... def scale_of(x):
    ...     return abs(x)
    >>> grad(lambda x: x / scale_of(x))(4.0)
    0.25
    """
    _require_callable(op)
    entries = _own_entries(op)
    if not any(isinstance(entry, NonDifferentiable) for entry in entries):
        if entries:
            _require_override(op, override)
        REGISTRY.replace(NonDifferentiable(op=op, declared=True), _standing(op, bool(entries)))
    return op


def _own_entries(op: Any) -> list[Entry]:
    """Rules that came with a pickle give way to those of this process."""
    return list(REGISTRY.find(op))[REGISTRY.standing_of(op) is Standing.RECEIVED :]


def _standing(op: Any, replaces: bool) -> Standing:
    frame, module = users_frame(), getattr(op, "__module__", None)
    is_import = frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == module != "__main__"
    return Standing.IMPORTED if is_import else Standing.OVERRIDING if replaces else Standing.REGISTERED


def _require_callable(op: Any) -> None:
    if not callable(op):
        raise TypeError(f"an op is a function, such as `scipy.special.struve`, not {op!r}")


def _require_override(op: Any, override: bool) -> None:
    if not override:
        raise KeyError(f"gradient registry already has an entry for: {name_of(op)}; pass override=True to replace it")
