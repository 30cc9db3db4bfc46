"""Ops whose results are constants: piecewise flat, or no numbers at all."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import shapes
from s2sgrad.rules.define import cut, elementwise


def named(module: Any, names: str) -> list[Any]:
    return [getattr(module, name) for name in names.split()]


for op in named(np, "floor ceil trunc rint sign signbit isnan isinf isfinite logical_not invert spacing"):
    elementwise(op, x=None)
for op in [*named(math, "floor ceil trunc isnan isinf isfinite ulp"), operator.invert]:
    elementwise(op, x=None)
for op in [
    *named(np, "less less_equal greater greater_equal equal not_equal logical_and logical_or logical_xor floor_divide"),
    *named(np, "bitwise_and bitwise_or bitwise_xor left_shift right_shift"),
    *named(operator, "lt le gt ge eq ne floordiv and_ or_ xor lshift rshift"),
]:
    elementwise(op, x=None, y=None)

cut(*named(np, "zeros ones empty"), pure=True, numeric=True, shape=shapes.given)
cut(*named(np, "zeros_like ones_like empty_like fix"), pure=True, numeric=True, shape=shapes.unchanged)
cut(np.round, np.around, pure=True, numeric=True, shares=True, shape=shapes.unchanged)  # before NumPy 2.4, for integers
cut(Method("round"), pure=True, numeric=True, shares=True)
cut(
    *named(np, "eye identity tri argmax argmin nanargmax nanargmin argsort argpartition searchsorted digitize"),
    *named(np, "all any count_nonzero flatnonzero argwhere isclose allclose array_equal isin isreal iscomplex"),
    *named(np, "array_equiv isposinf isneginf"),
    *map(Method, ["argmax", "argmin", "argsort", "argpartition", "searchsorted", "all", "any", "is_integer"]),
    *map(Attribute, ["itemsize", "nbytes"]),
    *named(np, "indices ravel_multi_index hanning hamming blackman bartlett"),
    *named(math, "isclose comb perm factorial gcd lcm isqrt"),
    *(int, round, operator.index, np.linalg.matrix_rank),
    pure=True,
    numeric=True,
)
cut(
    *named(np, "lexsort tril_indices_from triu_indices_from diag_indices_from isscalar result_type can_cast"),
    *named(np, "diag_indices tril_indices triu_indices unravel_index broadcast_shapes"),
    *named(np, "shares_memory may_share_memory finfo isrealobj"),
    *(Method("nonzero"), Attribute("strides")),
    pure=True,
)
cut(
    *named(np, "int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool_ intc uintc longlong ulonglong"),
    pure=True,
    numeric=True,
    shares=True,
)
cut(np.ix_, pure=True, shares=True)
cut(*named(np, "shape ndim size iscomplexobj"), *map(Attribute, ["shape", "ndim", "size", "dtype"]), pure=True)

# These look at a layout or have effects, so they are never tried on stand-ins.
cut(
    *named(np, "isfortran iterable min_scalar_type common_type einsum_path"),
    *named(np, "save savez savez_compressed savetxt"),
    *map(Attribute, ["flags", "device"]),
    *map(Method, ["tofile", "dump"]),
)
