"""Rules for NumPy, with one module for each family of ops."""
