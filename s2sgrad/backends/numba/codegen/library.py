"""What the functions of Python, `math` and NumPy mean on the real numbers of a kernel."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.backends.numba.emit import arithmetic
from s2sgrad.backends.numba.emit.emitter import Emitter, instruction
from s2sgrad.backends.numba.emit.loops import Steps
from s2sgrad.backends.numba.emit.values import Scalar, class_of
from s2sgrad.backends.numba.routines import reals
from s2sgrad.backends.numba.routines.instructions import require

_OF_LLVM = "sqrt exp exp2 log log2 log10 sin cos fabs copysign floor ceil trunc rint pow"
_OF_C = "cbrt expm1 log1p tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh hypot fmod erf erfc lgamma"


def _as_floats(e: Emitter, args: tuple[Any, ...]) -> list[Scalar]:
    cls = np.float32 if all(class_of(arg) is np.float32 for arg in args) else np.float64
    return [arithmetic.cast(e, arg, cls) for arg in args]


def _of_llvm(name: str) -> Callable[..., Any]:
    return instruction(lambda e, *args: arithmetic.intrinsic(e, name, *_as_floats(e, args)))


def _of_c(name: str) -> Callable[..., Any]:
    def write(e: Emitter, *args: Any) -> Scalar:
        floats = _as_floats(e, args)
        return e.pure(name + "f" * (floats[0].cls is np.float32), floats[0].cls, *floats)

    return instruction(write)


def _by_name(names: str, meaning: Callable[[str], Any]) -> dict[Any, Any]:
    """NumPy spells `asin` as `arcsin` too, and takes both for one function."""
    homes = [(name, home) for name in names.split() for home in (math, np) if hasattr(home, name)]
    return {getattr(home, name): meaning(name) for name, home in homes}


def _extreme(beats: Any) -> Callable[..., Any]:
    def better(e: Emitter, best: Any, other: Any) -> Any:
        cls = arithmetic.common_class(class_of(best), class_of(other))
        return arithmetic.choose(e, arithmetic.compare(e, beats, other, best), arithmetic.cast(e, other, cls), best)

    return instruction(lambda e, *args: functools.reduce(functools.partial(better, e), args))


@instruction
def _abs(e: Emitter, x: Any) -> Any:
    return e.call(math.fabs, x) if arithmetic.is_float(class_of(x)) else e.call(max, x, arithmetic.negated(e, x))


@instruction
def _range(e: Emitter, *limits: Any) -> Steps:
    steps = Steps(*limits) if len(limits) > 1 else Steps(0, *limits)
    if type(steps.step) is not int or not steps.step:
        e.call(require, arithmetic.compare(e, operator.ne, steps.step, 0), ValueError)
    return steps


@instruction
def _len(e: Emitter, items: Any) -> Any:
    return e.call(reals.count_steps, items.start, items.stop, items.step) if isinstance(items, Steps) else len(items)


LIBRARY: dict[Any, Any] = {
    **_by_name(_OF_LLVM, _of_llvm),
    **_by_name(_OF_C, _of_c),
    math.gamma: _of_c("tgamma"),
    abs: _abs,
    max: _extreme(operator.gt),
    min: _extreme(operator.lt),
    range: _range,
    len: _len,
    type: instruction(lambda _, number: class_of(number)),
    operator.floordiv: reals.floor_divide,
    operator.mod: reals.remainder,
    **dict.fromkeys((math.radians, np.radians, np.deg2rad), reals.radians),
    **dict.fromkeys((math.degrees, np.degrees, np.rad2deg), reals.degrees),
    **dict.fromkeys((math.isnan, np.isnan), reals.isnan),
    **dict.fromkeys((math.isinf, np.isinf), reals.isinf),
    **dict.fromkeys((math.isfinite, np.isfinite), reals.isfinite),
    np.signbit: reals.signbit,
    np.sign: reals.sign,
    np.square: reals.square,
    np.reciprocal: reals.reciprocal,
    np.maximum: reals.maximum,
    np.minimum: reals.minimum,
    np.fmax: reals.fmax,
    np.fmin: reals.fmin,
    np.logaddexp: reals.logaddexp,
    np.logaddexp2: reals.logaddexp2,
}
