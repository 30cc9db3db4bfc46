"""Compile runs of nodes with Numba. `outline` chooses them, and `assembly` holds the passes in their order."""
