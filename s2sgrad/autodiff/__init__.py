"""Reverse mode, from IR to IR."""
