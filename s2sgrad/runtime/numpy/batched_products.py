"""Many small products, done as one large one."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.runtime.numbers import has_nan, repair

_BATCH = 256
"""So many rows reach the speed of BLAS, and keeping no more holds the memory of a long loop constant."""


class OuterProducts:
    """A sum of outer products."""

    __slots__ = ("_terms", "_total")

    def __init__(self) -> None:
        self._terms: list[tuple[Any, Any, int | None]] = []
        self._total: Any = None

    def add(self, left: Any, right: Any, sign: float = 1.0, gate: int | None = None) -> None:
        """`gate` is 0 or 1 if the zeros of that vector come from a selection, and so win over `inf` in the other."""
        self._terms.append((left if sign > 0 else -left, right, gate))
        if len(self._terms) == _BATCH:
            self._multiply()

    def added_to(self, rest: Any) -> Any:
        self._multiply()
        return rest if self._total is None else rest + self._total

    def _multiply(self) -> None:
        if not self._terms:
            return
        left, right, gates = zip(*self._terms, strict=True)
        total = np.array(left).T @ np.array(right)
        if gates.count(None) < len(gates) and has_nan(total):
            total = sum(_one_product(*term) for term in self._terms)
        self._total = total if self._total is None else self._total + total
        self._terms.clear()


def _one_product(left: Any, right: Any, gate: int | None) -> Any:
    column = left[:, None]
    return column * right if gate is None else repair(column * right, right if gate else column)
