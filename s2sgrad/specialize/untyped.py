"""Placeholders, which stand for arguments where there is no call to look at."""

from __future__ import annotations

from typing import Final

import numpy as np

from s2sgrad.ir.types import NUMBER

FLOATS: Final = frozenset({float, np.float64, np.float32})
REALS: Final = FLOATS | {int, bool, np.int64, np.int32, np.bool_}


class Untyped:
    """Any value of these `kinds` and `dtypes`, and of any shape. With `is_variable`, a `Variable` that holds one."""

    __slots__ = ("dtypes", "is_variable", "kinds")

    def __init__(self, dtypes: frozenset[type] | None, kinds: int = NUMBER, *, is_variable: bool = False) -> None:
        self.dtypes, self.kinds, self.is_variable = dtypes, kinds, is_variable

    def is_like(self, other: object) -> bool:
        return isinstance(other, Untyped) and all(
            getattr(self, each) == getattr(other, each) for each in self.__slots__
        )
