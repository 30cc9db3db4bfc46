"""Reverse mode: a backward sweep that gives each value its adjoint."""
