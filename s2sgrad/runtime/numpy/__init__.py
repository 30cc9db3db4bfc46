"""What the rules for NumPy call at run time, under the names of their families."""
