"""What `.explain` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class Explanation:
    """A report to print."""

    def __init__(self, name: str, backend: str, loops: Sequence[Any] | None) -> None:
        self._name, self._backend, self._loops = name, backend, loops

    def __str__(self) -> str:
        if self._backend == "numpy":
            return f'`{self._name}` runs in Python and NumPy. With backend="numba", its scalar loops are compiled.'
        if self._loops is None:
            return f"Which loops of `{self._name}` are compiled depends on the arguments: pass them to `explain`."
        if not self._loops:
            return f"`{self._name}` has no loop to compile, and runs in NumPy."
        return "\n".join(
            f"{loop.origin.span.render(caret=False)}\n"
            f"    {'is compiled' if loop.compiled else f'stays in Python: {loop.reason}'}"
            for loop in self._loops
        )

    __repr__ = __str__
