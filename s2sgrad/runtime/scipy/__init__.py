"""What the rules for SciPy call at run time. This module imports none of it, and not SciPy."""
