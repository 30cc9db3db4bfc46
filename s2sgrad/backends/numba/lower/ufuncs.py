"""Any ufunc of NumPy's or of `scipy.special`, one element at a time, by a call of its compiled loop."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.ir.builder import Builder
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.routines import reals, ufuncs
from s2sgrad.backends.numba.runtime.forms import TAGS, Unsupported
from s2sgrad.ir.nodes import Const, Value

_HOMES = ("numpy", "scipy.special")
_WRITTEN_OUT = {
    ("scipy.special.expit", "d->d"): reals.expit,
    ("scipy.special.xlogy", "dd->d"): reals.xlogy,
}
"""Those that cost less than a call of their loop does."""


def path_of(function: Any) -> str | None:
    """Where an elementwise ufunc with one result is found."""
    if not isinstance(function, np.ufunc) or function.nout != 1 or function.signature:
        return None
    homes = (home for home in _HOMES if vars(sys.modules.get(home, np)).get(function.__name__) is function)
    return next((f"{home}.{function.__name__}" for home in homes), None)


def apply(b: Builder, function: Any, operands: Sequence[LoweredValue], result: type) -> Value:
    path, reason = path_of(function), f"calls `{getattr(function, '__name__', 'a function')}` on such numbers"
    if path is None or len(operands) != function.nin:
        raise Unsupported(reason)
    given = [_as_numpy_sees(each) for each in operands]
    try:
        *inputs, output = function.resolve_dtypes((*given, None))
    except TypeError:
        raise Unsupported(reason) from None
    types = f"{''.join(each.char for each in inputs)}->{output.char}"
    if output.type is not result or not all(each.type in TAGS for each in inputs) or not ufuncs.find_loop(path, types):
        raise Unsupported(reason)
    args = [b.stored(operand, each.type) for operand, each in zip(operands, inputs, strict=True)]
    if (path, types) in _WRITTEN_OUT:
        return b.call(result, _WRITTEN_OUT[path, types], *args)
    return b.call(result, ufuncs.ufunc, Const(path), Const(types), *args)


def _as_numpy_sees(operand: LoweredValue) -> Any:
    """Python's own numbers yield to the precision of NumPy's."""
    widest = operand.number.widest
    return widest if widest in (int, float, complex) else np.dtype(operand.number.storage)
