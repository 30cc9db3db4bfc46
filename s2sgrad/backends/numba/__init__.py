"""Compile runs of nodes with Numba. `outline` chooses them, and `assembly` lists the passes that make each a kernel."""
