"""An `np.matrix` in an op that depends on a source. `rules.scipy.dense_matrices` says what that means."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, NONE, NUMBER, Size, Type
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.rules.scipy.dense_matrices import DenseMatrix, applied
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, numeric

_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul)
_METHODS = {
    id(getattr(np, name)): name for name in ("sum", "mean", "prod", "max", "min", "var", "std", "transpose", "reshape")
}
_READ_AS_ARRAY = (
    *(np.asarray, np.array, np.ravel, np.shape, np.size, np.ndim),
    *(np.diag, np.trace, np.linalg.norm, np.linalg.det, np.outer),
)


def _is_constant_matrix(value: Value) -> bool:
    return value.type.only(FOREIGN) and value.type.cls is np.matrix


def _stands_in(value: Value) -> bool:
    return value.type.object_class is DenseMatrix


def gives_matrix(function: Any, arguments: Arguments) -> bool:
    """Whether a library's call on constants surely gives an `np.matrix`."""
    values = arguments.values
    if function in (np.matrix, np.asmatrix):
        return True
    if values and (model := kinds.model_in(values[0].type)) is not None and model.kind == "spmatrix":
        is_along_axis = len(values) == 2 and values[1].type.is_integer and not values[1].type.may_be(NONE)
        return function == syntax.Method("todense") or (
            function in (syntax.Method("sum"), syntax.Method("mean")) and is_along_axis
        )
    keeps = function in _OPERATORS or function == syntax.Attribute("T") or _is_ufunc(function)
    are_dense = all(_is_constant_matrix(value) or value.type.only(NUMBER) for value in values)
    return keeps and are_dense and any(map(_is_constant_matrix, values))


def _is_ufunc(function: Any) -> bool:
    return isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    values = arguments.values
    if not any(_is_constant_matrix(value) or _stands_in(value) for value in values) or not s.is_active(*values):
        return None
    is_ufunc = _is_ufunc(function) and not arguments.named and len(values) == function.nin
    if any(map(_is_constant_matrix, values)):
        if not (is_ufunc or function in (*_OPERATORS, np.dot, np.matmul)):
            return None
        return calls.call_known(s, function, arguments.with_values([_standing_in(s, value) for value in values]))
    if is_ufunc and any(isinstance(entry, Elementwise) for entry in REGISTRY.find(function)):
        return s.call(applied, Const(function), *values)
    if function in (np.dot, np.matmul) and len(arguments.positional) == len(values) == 2:
        return s.call(operator.matmul, *values)
    if _stands_in(values[0]) and id(function) in _METHODS:
        return calls.call_known(s, syntax.Method(_METHODS[id(function)]), arguments)
    if function in _READ_AS_ARRAY:
        arrays = [s.call(syntax.Attribute("A"), value) if _stands_in(value) else value for value in values]
        return calls.call_known(s, function, arguments.with_values(arrays))
    return None


def _standing_in(s: Specializer, value: Value) -> Value:
    if not _is_constant_matrix(value):
        return value
    (array,) = numeric.emit(s, np.array, Arguments([value]), [Type(ARRAY, None, (Size(), Size()))], raises=True)
    return s.call(DenseMatrix, array)
