"""Compile the loops that gain with Numba, and leave the rest to NumPy."""
