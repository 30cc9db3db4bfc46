"""Derivatives as functions that code under `numba.njit` can call."""
