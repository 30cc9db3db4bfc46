"""Rewrite the nodes of a derivative as scalar code and maps, with one module for each family of ops."""
