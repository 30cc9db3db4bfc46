"""Rules for SciPy, with one module for each family of ops."""
