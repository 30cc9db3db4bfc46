"""Twins in mpmath of SciPy's special functions, distributions and distances, with the points to try them at."""
