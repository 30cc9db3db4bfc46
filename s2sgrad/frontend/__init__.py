"""Find the source of a function and lower it to a small core language."""
