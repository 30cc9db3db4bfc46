"""The ops whose results NumPy lays out in C order, as a kernel does, if their operands are laid out so."""

from __future__ import annotations

import operator

import numpy as np

from s2sgrad.analysis.memory_order import makes_rows
from s2sgrad.backends.numba.lower import scalars
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import index_items
from s2sgrad.ir.nodes import Op
from s2sgrad.ir.types import ARRAY, OBJECT

_FUNCTIONS = """
    array asarray copy clip round zeros ones empty full zeros_like ones_like empty_like full_like eye identity diag
    tril triu reshape expand_dims squeeze atleast_2d roll pad concatenate stack vstack hstack tile repeat take kron
    sum mean prod max min var std cumsum cumprod diff
"""
_METHODS = "astype clip round reshape squeeze repeat take sum mean prod max min var std cumsum cumprod"
FOLLOWERS = (*(getattr(np, name) for name in _FUNCTIONS.split()), *map(syntax.Method, _METHODS.split()))


def keeps_rows(op: Op) -> bool:
    if op.function is operator.getitem:  # `a[:, [0, 2]]` is in Fortran order
        return not any(item.type.may_be(ARRAY | OBJECT) for item in index_items(op.args[1])[1:])
    return makes_rows(op) or scalars.has_rule(op.function) or op.function in FOLLOWERS
