"""Passes from IR to IR that keep what a function does and make it cheaper."""
