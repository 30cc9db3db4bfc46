"""A function under `numba.vectorize`, as the loop that it stands for.

The ufunc itself is asked which of its signatures serves the operands, and so to which dtypes it converts them.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import INT, NONE, NUMBER, Type
from s2sgrad.runtime.provenance import is_numba_ufunc
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric, opaque

Dtypes = tuple[np.dtype[Any], ...]


@handles(AnyOf(object))
def _call_vectorized(s: Specializer, ufunc: Any, arguments: Arguments) -> Value | None:
    if not is_numba_ufunc(ufunc) or not s.is_active(*arguments.values):
        return None
    given, outputs = arguments.positional[: ufunc.nin], [*arguments.positional[ufunc.nin :], *arguments.named.values()]
    if len(given) < ufunc.nin or len(outputs) > 1 or arguments.named.keys() - {"out"}:
        return protocol.call_library(s, ufunc, arguments, form=True, writes=True)
    if not all(numeric.is_coercible(s, value) for value in given):
        return protocol.call_library(s, ufunc, arguments, numeric=True)
    operands = [numeric.as_number(s, value) for value in given]
    if s.is_untyped or (dtypes := _signature(ufunc, [operand.type for operand in operands])) is None:
        if not s.stack and s.request.nested and operands == given:
            return protocol.call_library(s, ufunc, arguments, form=True)
        whole = arguments.with_values([*operands, *outputs])
        return opaque.call_unseen(s, Const(ufunc), whole, numeric=True)
    result = _each_element(s, ufunc._dispatcher.py_func, operands, dtypes)
    if not outputs or outputs[0].type.only(NONE):
        return result
    s.call(np.copyto, outputs[0], result)
    return outputs[0]


def _signature(ufunc: Any, operands: Sequence[Type]) -> Dtypes | None:
    """The dtypes of the inputs and the output of the loop that runs, if the types of the operands settle that."""
    if not all(operand.only(NUMBER) and operand.dtypes and operand.rank is not None for operand in operands):
        return None
    found = {_resolved(ufunc, classes) for classes in itertools.product(*(each.dtypes or () for each in operands))}
    return found.pop() if len(found) == 1 else None


def _resolved(ufunc: Any, classes: Sequence[type]) -> Dtypes | None:
    """A call on no elements makes Numba compile the loop, as the function's own call would."""
    weak = (int, float, complex) if not set(classes) <= {int, float, complex} else ()
    try:
        ufunc(*(cls(0) if cls in weak else np.empty(0, cls) for cls in classes))
        return tuple(ufunc.ufunc.resolve_dtypes((*(cls if cls in weak else np.dtype(cls) for cls in classes), None)))
    except Exception:  # no loop takes these, or Numba cannot compile one
        return None


def _each_element(s: Specializer, source: Any, operands: Sequence[Value], dtypes: Dtypes) -> Value:
    s.setting.jitted.add(source.__code__)
    *inputs, output = (Const(dtype.type) for dtype in dtypes)
    arrays = [s.call(np.asarray, operand, dtype) for operand, dtype in zip(operands, inputs, strict=True)]
    if not any(operand.type.rank for operand in operands):
        result = s.call(source, *(s.call(operator.getitem, array, s.tuple_of([])) for array in arrays))
        return s.call(operator.getitem, s.call(np.asarray, result, output), s.tuple_of([]))
    shape = s.call(np.shape, functools.reduce(functools.partial(s.call, np.logical_or), arrays))
    columns = [
        s.call(np.ravel, array if len(arrays) == 1 else s.call(np.broadcast_to, array, shape)) for array in arrays
    ]
    results = s.call(np.empty, s.call(len, columns[0]), output)
    for column in filter(s.is_active, columns):  # they are connected even if there are no elements
        none = Const(slice(0))
        s.call(operator.setitem, results, none, s.call(np.real, s.call(operator.getitem, column, none)))

    def trip(position: Value) -> None:
        elements = [s.call(operator.getitem, column, position) for column in columns]
        s.call(operator.setitem, results, position, s.call(source, *elements))

    s.repeat(s.call(range, s.call(len, columns[0])), INT, trip)
    return s.call(np.reshape, results, shape)
