"""Differentiation, from IR to IR. Both modes share the analyses, the registry entries and the builder in `sweep`."""
