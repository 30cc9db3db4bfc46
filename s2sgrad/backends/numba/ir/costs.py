"""Rough times of scalar ops inside a vector loop, in additions."""

from __future__ import annotations

import operator

from s2sgrad.backends.numba.ir.values import literal
from s2sgrad.backends.numba.routines import complex_math, vector_math
from s2sgrad.ir.nodes import Op

MEMORY, _VECTOR_FUNCTION = 3, 20
CALL = 100
"""The cost of calling a function that has no vector code."""
_SLOW = {"truediv": 3, "sqrt": 6}
_CALLED = {
    *("sin", "cos", "tan", "sinh", "cosh", "arcsin", "arccos", "arctan", "arctan2", "atan", "atan2"),
    *("pow", "hypot", "cbrt", "exp2", "log2", "log10", "logaddexp", "erf", "erfc", "ufunc", "xlogy"),
}


def cost_of(op: Op) -> int:
    name = str(getattr(op.function, "__name__", None))
    if op.function in (*vector_math.TWINS.values(), complex_math.vector_exp):
        return _VECTOR_FUNCTION
    is_product = op.function is operator.pow and type(literal(op.args[1])) is int
    return CALL if name in _CALLED and not is_product else _SLOW.get(name, 1)
