"""The texts that a kernel keeps. An export has functions in their place, and its own version of this module."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable
from typing import Any

from s2sgrad.backends.python import link
from s2sgrad.backends.python.statements import Listing


def function_of(listing: Listing) -> Callable[..., Any]:
    listing.references.namespace.setdefault("__builtins__", builtins)  # NumPy's methods import through the caller's
    return link.link(listing, link.lines_of(listing, []))


def tree_of(listing: Listing) -> tuple[Any, dict[str, Any]]:
    """The definition, and what its free names stand for."""
    names = {name: cell.cell_contents for name, cell in listing.references.cells.items()}
    return ast.parse(link.text_of(listing.lines)).body[0], names
