"""From a function and the options of a transform, to the text of an export."""

from __future__ import annotations

import re
import sys
import textwrap
from typing import Any

from s2sgrad.driver import variants
from s2sgrad.driver.compiler import Strategy
from s2sgrad.driver.plans import Planner
from s2sgrad.errors import Diagnostic, TransformError
from s2sgrad.export import files
from s2sgrad.export.choice import Example, choose, example_call
from s2sgrad.export.entry import Entry
from s2sgrad.export.module import Module, Unexportable
from s2sgrad.export.pieces import Pieces
from s2sgrad.export.pruning import pruned, words_in
from s2sgrad.runtime.provenance import is_library


def text_of(derivative: Any, strategy: Strategy, title: str, stem: str, example: Example | None) -> str:
    """`stem` is the name that the module will have."""
    planner, module = strategy.planner, Module()
    function, options = derivative.__wrapped__, derivative._options
    try:
        choice = choose(function, options, example)
        with variants.compiling:
            pieces, name = Pieces(module), module.fresh(_public_name(planner))
            entry = Entry(pieces, choice, planner.public_signature() or planner.signature)
            public = entry.text(name)
            if options.backend == "numba" and example is not None:
                from s2sgrad.export.njit import type_for_numba  # Numba is an extra

                type_for_numba(pieces, name, derivative, strategy, *example_call(strategy, example))
            generated = [public, *module.functions.values()]
    except Unexportable as error:
        raise TransformError(Diagnostic(error.problem, error.origin or planner.origin, error.advice)) from None
    if stem in module.packages:
        raise ValueError(f"this export imports `{stem}`, so it cannot be called {stem}.py; choose another name")
    helpers = pruned(pieces.values.helpers.texts(), [*generated, *module.values])
    module.keep_imports(words_in([*generated, *helpers, *module.values]))
    heading = "\n".join(
        [
            files.MARKER,
            "# fmt: off",
            "# ruff: noqa",
            _docstring(title, entry, pieces),
        ]
    )
    top = "\n\n".join(filter(None, [heading, module.header(), f'__all__ = ["{name}"]']))
    return "\n\n\n".join(filter(None, [top, *generated, *helpers, "\n".join(module.values)])) + "\n"


def _public_name(planner: Planner) -> str:
    name = f"{planner.options.transform.value}_{planner.name}"
    return name if name.isidentifier() else planner.options.transform.value


def _docstring(title: str, entry: Entry, pieces: Pieces) -> str:
    paragraphs = [_filled(f"{title}, as a module that needs no s2sgrad.")]
    if entry.stated:
        items = [_filled(f"- {statement}", "  ") for statement in entry.stated]
        paragraphs.append("\n".join(["It assumes, and checks on each call, that", *items]))
    if any("2+" in statement for statement in entry.stated):
        paragraphs.append("In a shape, 2+ is any length from 2 up.")
    if own := sorted(name for name in pieces.module.packages - sys.stdlib_module_names if not is_library(name)):
        paragraphs.append(
            _filled(f"It imports {', '.join(own)}, for the classes, functions and data that it refers to.")
        )
    if frozen := ", ".join(pieces.values.frozen):
        paragraphs.append(_filled(f"These cannot be imported, and keep the values that they had at export: {frozen}."))
    if pieces.has_sites:
        paragraphs.append(
            "Some calls are known only for the types that the example gave them. Others raise ValueError."
        )
    return '"""{}\n"""'.format("\n\n".join(paragraphs))


def _filled(text: str, indent: str = "") -> str:
    """The text as lines of a docstring, whatever characters the user's names hold."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    filled = textwrap.fill(shown, 100, subsequent_indent=indent, break_on_hyphens=False)
    return re.sub(r'^"|"(?="")', r"\"", filled.replace("\\", "\\\\"))
