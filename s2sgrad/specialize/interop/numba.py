"""Arithmetic inside a `numba.njit` function, whose source is read although Numba gives it another meaning.

    @numba.njit
    def f(pixels, x):
        return (pixels[0] + pixels[0]) * math.exp(x)   # 400 for a `uint8` of 200, and `inf` where Python would raise

Numba is asked to which types it converts the operands, so that its rules are not restated here.
"""

from __future__ import annotations

import math
import operator
import sys
import types
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import SCALAR
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
_OPERATORS = {
    **{id(getattr(operator, prefix + name)): getattr(operator, name) for name in _ARITHMETIC for prefix in ("", "i")},
    id(operator.neg): operator.neg,
}
_QUIET = {
    **{id(getattr(math, name)): getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "log10")},
    **{id(getattr(math, name)): getattr(np, name) for name in ("sqrt", "sinh", "cosh", "sin", "cos", "tan")},
    **{id(getattr(math, f"a{name}")): getattr(np, f"arc{name}") for name in ("sin", "cos", "cosh", "tanh")},
    id(math.pow): np.float_power,
}
"""The functions of `math` that raise in Python and not in Numba, each with its twin that never does."""
_WIDE = frozenset({int, float, complex, np.int64, np.float64, np.complex128})


@handles(AnyOf(object))
def _call_jitted(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    source = getattr(function, "py_func", None)
    if not isinstance(source, types.FunctionType) or not s.is_active(*arguments.values):
        return None
    s.setting.jitted.add(source.__code__)
    return calls.call_known(s, source, arguments)


@handles(protocol.intercept_call, first=True)
def _call_as_numba(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """The result of an op on scalars, where it differs from Python's."""
    if not (s.stack and s.frame.is_jitted):
        return None
    classes = [_class_of(value) for value in arguments.values]
    if arguments.named or not all(value.type.only(SCALAR) for value in arguments.values):
        return None
    if (quiet := _QUIET.get(id(function))) is not None and len(classes) == quiet.nin:
        if classes == [np.float32]:
            return s.call(quiet, *arguments.values)
        return s.call(float, s.call(quiet, *(s.call(float, value) for value in arguments.values)))
    if id(function) not in _OPERATORS or None in classes or _WIDE.issuperset(classes):
        return None
    numba = sys.modules["numba"]
    context = numba.core.registry.cpu_target.typing_context
    context.refresh()
    signature = context.resolve_function_type(_OPERATORS[id(function)], [numba.typeof(cls(1)) for cls in classes], {})
    wanted = [np.dtype(each.name).type for each in signature.args] if signature else classes
    if all(np.dtype(now) == np.dtype(then) for now, then in zip(classes, wanted, strict=True)):
        return None
    converted = [s.call(cls, value) for cls, value in zip(wanted, arguments.values, strict=True)]
    return s.call(_OPERATORS[id(function)], *converted)


def _class_of(value: Value) -> Any:
    classes = value.type.dtypes or ()
    return next(iter(classes)) if len(classes) == 1 else None
