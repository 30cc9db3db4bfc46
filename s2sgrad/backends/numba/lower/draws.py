"""Random draws, from a `Generator` or from the legacy generator, each by the very steps that NumPy takes.

A parameter that NumPy would reject is left to Python.
"""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.builder import ACTS
from s2sgrad.backends.numba.ir.formulas import Term, counting
from s2sgrad.backends.numba.ir.values import NOTHING_HELD, LoweredValue
from s2sgrad.backends.numba.lower.elementwise import shape_in
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.routines import draws
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Form, Number
from s2sgrad.backends.numba.runtime.references import Stream
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value

_MOST_RATE = 1e18


@dataclass(frozen=True)
class _Source:
    b: Holding
    state: Value

    def routine(self, routine: Any, cls: type, *args: Value) -> Term:
        return Term(self.b, self.b.call(cls, routine, self.state, *args, effects=ACTS), cls)

    def of_numpy(self, name: str, *parameters: Term, cls: type = np.float64) -> Term:
        floats = (each.cast(np.float64).value for each in parameters)
        return self.routine(draws.draw, cls, Const(name), Const(cls), *floats)


def _positive(x: Term) -> Term:
    (x > 0).require()
    return x


def _unsigned(x: Term) -> Term:
    x.cast(np.float64).apply(np.signbit, cls=np.bool_).equals(False).require()
    return x


def _at_most(x: Term, most: float) -> Term:
    (x.cast(np.float64) <= most).require()
    return _unsigned(x)


def _between(s: _Source, low: Term, high: Term | None, *, is_legacy: bool) -> Term:
    low, high = (low.like(0), low) if high is None else (low, high)
    (low < high).require()
    return s.routine(draws.integer, np.int64, low.value, high.value, Const(is_legacy))


def _uniform(s: _Source, low: Term, high: Term) -> Term:
    low = low.cast(np.float64)
    return s.of_numpy("uniform", low, _at_most(high.cast(np.float64) - low, math.nextafter(math.inf, 0)))


def _legacy_normal(s: _Source, loc: Term, scale: Term) -> Term:
    scale = _unsigned(scale)
    return s.routine(draws.legacy_normal, np.float64) * scale + loc


def _with_scale(name: str) -> Callable[..., Term]:
    return lambda s, loc=0.0, scale=1.0: s.of_numpy(name, loc, _unsigned(scale))


_SHARED: dict[str, Any] = {
    "random": lambda s: s.of_numpy("standard_uniform"),
    "uniform": lambda s, low=0.0, high=1.0: _uniform(s, low, high),
    "poisson": lambda s, lam=1.0: s.of_numpy("poisson", _at_most(lam, _MOST_RATE), cls=np.int64),
    **{name: _with_scale(name) for name in ("laplace", "logistic", "gumbel")},
}
"""The parameters after the first are those of NumPy's method, up to its `size`."""
_OF_GENERATOR: dict[str, Any] = _SHARED | {
    "standard_normal": lambda s: s.of_numpy("standard_normal"),
    "standard_exponential": lambda s: s.of_numpy("standard_exponential"),
    "standard_cauchy": lambda s: s.of_numpy("standard_cauchy"),
    "normal": _with_scale("normal"),
    "lognormal": lambda s, mean=0.0, sigma=1.0: s.of_numpy("lognormal", mean, _unsigned(sigma)),
    "exponential": lambda s, scale=1.0: s.of_numpy("exponential", _unsigned(scale)),
    "rayleigh": lambda s, scale=1.0: s.of_numpy("rayleigh", _unsigned(scale)),
    "weibull": lambda s, a: s.of_numpy("weibull", _unsigned(a)),
    "pareto": lambda s, a: s.of_numpy("pareto", _positive(a)),
    "standard_gamma": lambda s, shape: s.of_numpy("standard_gamma", _unsigned(shape)),
    "gamma": lambda s, shape, scale=1.0: s.of_numpy("gamma", _unsigned(shape), _unsigned(scale)),
    "beta": lambda s, a, b: s.of_numpy("beta", _positive(a), _positive(b)),
    "chisquare": lambda s, df: s.of_numpy("chisquare", _positive(df)),
    "standard_t": lambda s, df: s.of_numpy("standard_t", _positive(df)),
    "geometric": lambda s, p: s.of_numpy("geometric", _positive(_at_most(p, 1.0)), cls=np.int64),
    "binomial": lambda s, n, p: s.routine(
        draws.binomial, np.int64, _unsigned(n).value, _at_most(p, 1.0).cast(np.float64).value
    ),
    "integers": lambda s, low, high=None: _between(s, low, high, is_legacy=False),
}
_OF_LEGACY: dict[str, Any] = _SHARED | {
    **dict.fromkeys(("random_sample", "rand"), _SHARED["random"]),
    **dict.fromkeys(("standard_normal", "randn"), lambda s: s.routine(draws.legacy_normal, np.float64)),
    "normal": lambda s, loc=0.0, scale=1.0: _legacy_normal(s, loc, scale),
    "lognormal": lambda s, mean=0.0, sigma=1.0: _legacy_normal(s, mean, sigma).apply(np.exp),
    "standard_exponential": lambda s: s.routine(draws.legacy_exponential, np.float64),
    "exponential": lambda s, scale=1.0: s.routine(draws.legacy_exponential, np.float64) * _unsigned(scale),
    "randint": lambda s, low, high=None: _between(s, low, high, is_legacy=True),
}
_WHOLE = {"low", "high", "n"}
"""The parameters that must be integers, where the result is."""


def generator_of(b: Holding, op: Op, operands: Sequence[LoweredValue]) -> LoweredValue | None:
    """The generator, if the op is one of its methods."""
    if isinstance(op.function, syntax.Method):
        return operands[0] if isinstance(operands[0].form, Stream) else None
    generator = getattr(op.function, "__self__", None)
    if type(generator).__module__.startswith("numpy.random") and type(generator) is np.random.RandomState:
        return b.given(generator, Stream(is_legacy=True), "generator")
    return None


def lower(b: Holding, op: Op, operands: Sequence[LoweredValue], form: Form) -> LoweredValue | None:
    """The draw, or `None` if it is left to a callback."""
    if (generator := generator_of(b, op, operands)) is None or draws.find_function("standard_uniform") is None:
        return None
    assert isinstance(generator.form, Stream)
    is_method = isinstance(op.function, syntax.Method)
    name = op.function.name if is_method else op.function.__name__
    rule = (_OF_LEGACY if generator.form.is_legacy else _OF_GENERATOR).get(name)
    dtype = form.storage if isinstance(form, Number) else form.dtype if isinstance(form, (Array, Cells)) else None
    given = list(zip(op.labels or [None] * len(operands), operands, strict=True))[is_method:]
    if rule is None or dtype not in (np.float64, np.int64) or (bound := _bound(rule, name, given)) is None:
        return None
    parameters, size = bound
    if dtype is np.int64 and not all(_is_word(parameters[each]) for each in _WHOLE & parameters.keys()):
        return None
    source, arrays = _Source(b, generator.parts[1]), maps.in_memory(b, list(parameters.values()))
    shape = shape_in(b, size) if size else maps.common_shape(b, [each.view.shape for each in arrays if each.view])
    spread = [maps.stretched(b, each, shape) for each in arrays]
    result = b.allocate(dtype, shape) if shape else None
    with contextlib.ExitStack() as loops:
        point = [loops.enter_context(counting(b, length)) for length in shape]
        terms = [Term.of(b, each) if each.view is None else Term.at(b, each.view, point) for each in spread]
        drawn = rule(source, **dict(zip(parameters, terms, strict=True))).value
        if result is None:
            return LoweredValue(form, (drawn,)) if isinstance(form, Number) else None
        b.store(result, point, drawn)
    return LoweredValue.array(result)


def _is_word(parameter: LoweredValue) -> bool:
    return (parameter.form.storage if isinstance(parameter.form, Number) else None) is np.int64


def _bound(
    rule: Callable[..., Term], name: str, given: Sequence[tuple[str | None, LoweredValue]]
) -> tuple[dict[str, LoweredValue], LoweredValue | None] | None:
    """The parameters by name, with their defaults, and the size."""
    positional = [each for label, each in given if label is None]
    if name in ("rand", "randn"):
        return {}, LoweredValue.tuple_of(positional) if positional else None
    own = list(inspect.signature(rule).parameters.values())[1:]
    size = inspect.Parameter("size", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    try:
        bound = inspect.Signature([*own, size]).bind(*positional, **{label: each for label, each in given if label})
    except TypeError:
        return None
    bound.apply_defaults()
    found = {
        label: maps.number(each) if isinstance(each, float) else each
        for label, each in bound.arguments.items()
        if each not in (None, NOTHING_HELD)
    }
    lengths = found.pop("size", None)
    are_real = all(isinstance(each.form, (Number, Array, Cells)) and not each.is_complex for each in found.values())
    return (found, lengths) if are_real else None
