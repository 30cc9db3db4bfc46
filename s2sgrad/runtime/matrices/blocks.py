"""Cut the matrix between all the coordinates into a block for each pair of leaves, nested as users expect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.runtime.jacobians import dtype_of_block, holding
from s2sgrad.runtime.matrices.sweeps import Array, Sweep


def nested(matrix: Any, sweep: Sweep, zeros: bool, finish: Callable[[Any, Array, Array, Any], Any]) -> Any:
    """`finish(block, out, source, dtype)` gives a block its form."""
    result, sources, reached = sweep.result, sweep.sources, sweep.reached
    by_leaf: dict[int, set[int]] = {}

    def is_connected(block: Any, seeded: int, found: int) -> bool:
        """All leaves were seeded together, so a block of zeros takes one more sweep to tell."""
        if found not in reached or len(sweep.seeded.arrays) == 1 or (block != 0).sum():
            return found in reached
        if seeded not in by_leaf:
            sweep(sweep.zeros(1), only=seeded)
            by_leaf[seeded] = sweep.reached
        return found in by_leaf[seeded]

    def block_of(m: int, n: int) -> Any:
        if m not in result.arrays or n not in sources.arrays:
            return None
        out, source = result.arrays[m], sources.arrays[n]
        dtype, is_whole = dtype_of_block(out, source), len(result.arrays) == len(sources.arrays) == 1
        block = matrix if is_whole else matrix[result.spans[m], sources.spans[n]].copy()
        if not (zeros or 0 in block.shape or is_connected(block, *((n, m) if sweep.is_forward else (m, n)))):
            return None
        if np.dtype(dtype).kind == "c":
            block = block[::2] + 1j * block[1::2] if out.dtype.kind == "c" else block[:, ::2] + 1j * block[:, 1::2]
        return finish(block, out, source, dtype)

    columns = range(len(sources.leaves))
    rows = [holding(sources.nest, [block_of(m, n) for n in columns]) for m in range(len(result.leaves))]
    return holding(result.nest, rows)
