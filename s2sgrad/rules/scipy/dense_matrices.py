"""The `np.matrix` that the sums and the `todense` of a sparse matrix give."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Axes, DType, Option
from s2sgrad.rules.define import unsupported
from s2sgrad.rules.models import kind_of, settled, surely
from s2sgrad.runtime.models import plainly


def is_matrix(operand: Any) -> Any:
    return surely(isinstance(operand, DenseMatrix))


def _plain(operand: Any) -> Any:
    return operand.A if is_matrix(operand) else np.asarray(operand)


def as_matrix(result: Any) -> Any:
    """What an op on a matrix gives, from its result on arrays."""
    return result if np.ndim(result) == 0 else DenseMatrix(np.atleast_2d(result))


def _entrywise(op: Any, a: Any, b: Any) -> Any:
    if kind_of(a) is not None or kind_of(b) is not None:
        if op is not operator.add and op is not operator.sub:
            unsupported("between an `np.matrix` and a sparse matrix, unless `np.asarray` is applied first")
        return DenseMatrix(op(a.toarray(), _plain(b)) if kind_of(a) else op(_plain(a), b.toarray()))
    return DenseMatrix(op(_plain(a), _plain(b)))


def _product(a: Any, b: Any) -> Any:
    if kind_of(a) is not None or kind_of(b) is not None:
        return DenseMatrix(a @ _plain(b) if kind_of(a) else _plain(a) @ b)
    return DenseMatrix(np.atleast_2d(np.dot(_plain(a), _plain(b))))


def _star(a: Any, b: Any) -> Any:
    """`*` takes a vector on its right for a row."""
    return _product(a, b if kind_of(b) is not None or np.ndim(_plain(b)) != 1 else _plain(b)[None])


def _operator(function: Any, op: Any = None) -> tuple[Any, Any]:
    def forward(self: Any, other: Any) -> Any:
        return settled(function, self, other) if op is None else settled(function, op, self, other)

    return forward, lambda self, other: forward(other, self)


def _comparison(op: Any) -> Any:
    return lambda self, other: plainly(np.asmatrix, op(self.A, _plain(other)))


def _reduction(function: Any) -> Any:
    def reduce(self: Any, axis: Axes = None) -> Any:
        return function(self.A) if axis is None else DenseMatrix(function(self.A, axis, keepdims=True))

    return reduce


def applied(function: Any, *operands: Any) -> Any:
    """A ufunc, of operands among which is a matrix."""
    return DenseMatrix(function(*[_plain(operand) for operand in operands]))


@dataclass(eq=False)
class DenseMatrix:
    """Stands for an `np.matrix` that depends on a source, or that meets one."""

    A: Any
    __array_priority__ = 10.0

    def __array__(self, dtype: DType = None, copy: Option = None) -> Any:
        return np.array(self.A, dtype)

    A1 = property(lambda self: np.ravel(self.A))
    T = property(lambda self: DenseMatrix(self.A.T))
    shape, ndim = property(lambda self: self.A.shape), property(lambda self: 2)
    size, dtype = property(lambda self: self.A.size), property(lambda self: self.A.dtype)

    __add__, __radd__ = _operator(_entrywise, operator.add)
    __sub__, __rsub__ = _operator(_entrywise, operator.sub)
    __truediv__, __rtruediv__ = _operator(_entrywise, operator.truediv)
    __mul__, __rmul__ = _operator(_star)
    __matmul__, __rmatmul__ = _operator(_product)
    dot = __matmul__
    sum, mean, prod, max, min, var, std = map(_reduction, (np.sum, np.mean, np.prod, np.max, np.min, np.var, np.std))

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        self.A += _plain(other)
        return self

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        self.A -= _plain(other)
        return self

    def __itruediv__(self, other: Any) -> Any:  # type: ignore[misc]
        self.A /= _plain(other)
        return self

    def __imul__(self, other: Any) -> Any:  # type: ignore[misc]
        self.A[:] = (self * other).A
        return self

    def __pow__(self, n: int) -> Any:
        return DenseMatrix(np.linalg.matrix_power(self.A, n))

    def __neg__(self) -> Any:
        return DenseMatrix(-self.A)

    def __abs__(self) -> Any:
        return DenseMatrix(np.abs(self.A))

    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __len__(self) -> int:
        return len(self.A)

    def __getitem__(self, key: Any) -> Any:
        part = self.A[key]
        if np.ndim(part) == 1 and isinstance(key, tuple) and len(key) > 1 and np.isscalar(key[1]):
            return DenseMatrix(part[:, None])
        return as_matrix(part)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.A[key] = np.ravel(_plain(value)) if np.ndim(self.A[key]) == 1 else _plain(value)

    def transpose(self) -> Any:
        return self.T

    def ravel(self) -> Any:
        return DenseMatrix(np.ravel(self.A)[None])

    def flatten(self) -> Any:
        return DenseMatrix(self.A.flatten()[None])

    def reshape(self, *shape: Any) -> Any:
        return as_matrix(self.A.reshape(*shape))

    def copy(self) -> Any:
        return DenseMatrix(self.A.copy())

    def item(self, *position: Any) -> Any:
        return self.A.item(*position)

    def tolist(self) -> Any:
        return self.A.tolist()

    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__":
            raise AttributeError(name)
        unsupported("through this method of an `np.matrix`, unless `np.asarray` is applied to it first")
