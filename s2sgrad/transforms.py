"""The public transforms, and the ways to tell them about an op."""

from __future__ import annotations

import enum
import importlib.util
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from s2sgrad import pipeline
from s2sgrad.derivative import Derivative, Options, map_nest
from s2sgrad.derive.transform import Form
from s2sgrad.rules.registry import REGISTRY, Custom, Cut, Entry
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
    ) -> Derivative: ...

    @overload
    def __call__(
        self,
        *,
        wrt: Any = 0,
        unconnected_gradients: str | UnconnectedGradients = "none",
        has_aux: bool = False,
        backend: str = "numpy",
    ) -> Callable[[Callable[..., Any]], Derivative]: ...


_OPTIONS = """

Use it as `@{name}`, as `@{name}(wrt="w")`, or as `{name}(f, wrt=1)`.

wrt: the position or name of a parameter, or a list, tuple or dict of those. The gradient is nested the same way.
unconnected_gradients: "none" or "zero", for a source that the target does not depend on in this call.
has_aux: `f` returns `(target, aux)`, and `aux` is passed through without being differentiated.
backend: "numpy", or "numba" to compile the loops that gain.
"""


def _transform(form: Form, summary: str) -> _Transform:
    def transform(
        f: Callable[..., Any] | None = None,
        wrt: Any = 0,
        *,
        unconnected_gradients: str | UnconnectedGradients = "none",
        has_aux: bool = False,
        backend: str = "numpy",
    ) -> Any:
        options = Options(
            form,
            map_nest(_checked_wrt, wrt),
            _wants_zeros(unconnected_gradients),
            bool(has_aux),
            _checked_backend(backend),
        )

        def apply(f: Callable[..., Any]) -> Derivative:
            if not callable(f):
                raise TypeError(f"{form.value} takes a function, not {f!r}; give options by keyword, as in wrt={f!r}")
            return Derivative(f, options)

        return apply if f is None else apply(f)

    transform.__name__ = transform.__qualname__ = form.value
    transform.__doc__ = summary + _OPTIONS.format(name=form.value)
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
    Form.GRAD, "A function with the parameters of `f` that returns the gradient of the sum of its result."
)
value_and_grad = _transform(Form.VALUE_AND_GRAD, "As `grad`, but it returns `(value, gradient)`.")
vjp = _transform(
    Form.VJP,
    "A function that returns `(value, pullback)`. `pullback(cotangent)` gives the gradient, any number of times.",
)


def register_gradient(op: Callable[..., Any], *, override: bool = False) -> Callable[[F], F]:
    """Decorate `rule(d_out, out, *args, **kwargs)`, which returns a gradient or `None` for each positional argument."""

    def register(rule: F) -> F:
        _register(Custom(op=op, rule=rule), override)
        return rule

    _require_callable(op)
    return register


def no_gradient(op: F, *, override: bool = False) -> F:
    """Declare that the result of `op` is a constant, and return `op`."""
    _require_callable(op)
    if not any(isinstance(entry, Cut) for entry in REGISTRY.find(op)):
        _register(Cut(op=op, declared=True), override)
    return op


def _require_callable(op: Any) -> None:
    if not callable(op):
        raise TypeError(f"an op is a function, such as `scipy.special.struve`, not {op!r}")


def _register(entry: Entry, override: bool) -> None:
    if REGISTRY.find(entry.op) and not override:
        raise KeyError(
            f"gradient registry already has an entry for: {name_of(entry.op)}; pass override=True to replace it"
        )
    REGISTRY.replace(entry)
