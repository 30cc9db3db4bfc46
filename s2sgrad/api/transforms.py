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
    """What a source gets when no differentiable path leads from it to the target."""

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


_OPTIONS = """

Use it as `@{name}`, as `@{name}(wrt="w")`, or as `{name}(f, wrt=1)`.

wrt: the position or name of a parameter, or a list, tuple or dict of those. The gradient is nested the same way.
unconnected_gradients: "none" or "zero", for a source that the target does not depend on in this call.
has_aux: `f` returns `(target, aux)`, and `aux` is passed through without being differentiated.
backend: "numpy", or "numba" to compile the loops that gain.
debug: raise FloatingPointError at the first `nan` or `inf` that a backward sweep makes, naming the expression.
"""


def _options(
    form: Transform,
    wrt: Any = 0,
    *,
    unconnected_gradients: str | UnconnectedGradients = "none",
    has_aux: bool = False,
    backend: str = "numpy",
    mode: str = "auto",
    debug: bool = False,
) -> Options:
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f'mode is "auto", "forward" or "reverse", not {mode!r}')
    zeros = _wants_zeros(unconnected_gradients)
    return Options(
        form, map_nest(_checked_wrt, wrt), zeros, bool(has_aux), _checked_backend(backend), mode, bool(debug)
    )


def _transform(form: Transform, summary: str) -> _Transform:
    options_of = functools.partial(_options, form)
    accepted = [
        each
        for each in inspect.signature(options_of).parameters.values()
        if each.name != "mode" or form is Transform.JACOBIAN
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
    transform.__doc__ = summary + _OPTIONS.format(name=form.value)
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
    Transform.GRAD, "A function with the parameters of `f` that returns the gradient of the sum of its result."
)
value_and_grad = _transform(Transform.VALUE_AND_GRAD, "As `grad`, but it returns `(value, gradient)`.")
vjp = _transform(
    Transform.VJP,
    "A function that returns `(value, pullback)`. `pullback(cotangent)` gives the gradient, any number of times.",
)


jvp = _transform(
    Transform.JVP,
    "A function that also takes `tangents=`, nested like `wrt`, and returns `(value, tangent)`. It keeps no tape.",
)
jacobian = _transform(
    Transform.JACOBIAN,
    "It returns arrays of shape `out.shape + source.shape`, nested like the result and then like `wrt`.\n\n"
    '`mode` is "forward", "reverse", or "auto" for the one that needs fewer sweeps.',
)
hessian = _transform(Transform.HESSIAN, "The `jacobian` of the `jacobian`.")
hvp = _transform(
    Transform.HVP,
    "It takes `(x, vector, *rest)`, as SciPy's `hessp` does, and returns the Hessian of `f(x, *rest)` times `vector`.",
)


def register_gradient(op: Callable[..., Any], *, override: bool = False) -> Callable[[F], F]:
    """Decorate `rule(d_out, out, *args, **kwargs)`, which returns a gradient or `None` for each positional argument."""
    return _registrar(op, "rule", override)


def register_tangent(op: Callable[..., Any], *, override: bool = False) -> Callable[[F], F]:
    """Decorate `rule(tangents, out, *args, **kwargs)`, which returns the tangent of `out`.

    `tangents` is a tuple with one for each positional argument: zeros for a constant, and `None` for what is no float.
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
    """Declare that the result of `op` is a constant, and return `op`."""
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
