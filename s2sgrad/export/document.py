"""From a derivative to the text of its export."""

from __future__ import annotations

import copy
import inspect
import os
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from s2sgrad import dispatch, guards
from s2sgrad.errors import Blocker, Origin, TransformError
from s2sgrad.export import files
from s2sgrad.export.entry import Entry, Specialisation
from s2sgrad.export.module import Module, Unexportable
from s2sgrad.export.pieces import Pieces
from s2sgrad.pipeline import Compiled
from s2sgrad.runtime.provenance import is_library
from s2sgrad.specialize.program import Request

_LINTS = "B018, PLR0124, RUF100"
"""What generated code does on purpose: it evaluates an expression for its error, and tests for `nan` by `x != x`."""

Example = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Subject:
    """A derivative, as export sees it."""

    title: str
    signature: inspect.Signature
    origin: Origin
    plan: Callable[[Sequence[Any], Mapping[str, Any]], tuple[dispatch.Variants, Sequence[Any]]]
    """For the arguments of a call: specialisations that keep their IR, of which none is made yet, and their values."""
    for_any_arrays: Callable[[], tuple[Request, Compiled]]


def export(subject: Subject, path: str | os.PathLike[str], example: Example | None) -> None:
    files.write(Path(path), text_of(subject, Path(path), example))


def text_of(subject: Subject, path: Path, example: Example | None) -> str:
    try:
        with dispatch.compiling:
            chosen = _for_any_arrays(subject) if example is None else _for_example(subject, example)
            return _assembled(subject, chosen, path.stem)
    except Unexportable as error:
        raise TransformError(Blocker(error.problem, error.origin or subject.origin, error.advice)) from None


def _calls_at_run_time(compiled: Compiled) -> Iterator[Origin | None]:
    return (op.origin for op in compiled.derived.function.ops() if isinstance(op.function, dispatch.Site))


def _for_any_arrays(subject: Subject) -> Specialisation:
    request, compiled = subject.for_any_arrays()
    for origin in _calls_at_run_time(compiled):
        error = Unexportable("what this does depends on the types of the arguments", "Give `export` example arguments.")
        error.origin = origin
        raise error
    return Specialisation(request, compiled)


def _for_example(subject: Subject, example: Example) -> Specialisation:
    """Numbers that the example leaves at their defaults stay parameters, unless the types hang on them."""
    if not isinstance(example, (tuple, list, Mapping)):
        raise TypeError(
            f"example_args is a tuple of arguments, or a dict of them by name, not {type(example).__name__}"
        )
    args, kwargs = ((), dict(example)) if isinstance(example, Mapping) else (tuple(example), {})
    given = subject.signature.bind_partial(*args, **kwargs).arguments
    left = [each for each in subject.signature.parameters.values() if each.kind is not each.POSITIONAL_ONLY]
    defaults = {
        each.name: each.default for each in left if each.name not in given and type(each.default) in (int, float)
    }
    floats = {name: default for name, default in defaults.items() if type(default) is float}
    if floats.keys() != defaults.keys():
        try:
            chosen = _specialised(*subject.plan(args, kwargs | defaults))
            if not list(_calls_at_run_time(chosen.compiled)):
                return chosen
        except TransformError:
            pass  # the attempt below reports what is still wrong without them
    variants, values = subject.plan(args, kwargs | floats)
    chosen = _specialised(variants, values)
    if list(_calls_at_run_time(chosen.compiled)):
        _rehearse(variants, values)
    return chosen


def _specialised(variants: dispatch.Variants, values: Sequence[Any]) -> Specialisation:
    """For arguments that share memory as these do."""
    compiled = variants.find(values).compiled
    assert compiled is not None
    sources_clash, others_clash = guards.overlap_checks(compiled)
    if others_clash is not None and others_clash(*values) and not variants.request.aliased:
        variants.aliased = dispatch.Variants(variants.unit, replace(variants.request, aliased=True), variants.goal)
        return _specialised(variants.aliased, values)
    return Specialisation(variants.request, compiled, bool(sources_clash and sources_clash(*values)))


def _rehearse(variants: dispatch.Variants, values: Sequence[Any]) -> None:
    """Call the derivative on a copy of the example, which compiles the callees that only running it shows."""
    try:
        twins = copy.deepcopy(values)
    except (TypeError, copy.Error) as error:
        advice = f"Some of its calls are resolved by running it on a copy of the example, which failed: {error}."
        raise Unexportable("the example arguments cannot be copied", advice) from None
    variants.find(twins).run(*twins)


def _assembled(subject: Subject, chosen: Specialisation, stem: str) -> str:
    module = Module()
    pieces, name = Pieces(module), module.fresh(chosen.compiled.listing.name)
    entry = Entry(pieces, chosen, subject.signature)
    definitions = [entry.text(name), *module.functions.values(), *pieces.values.helpers.texts()]
    if stem in module.packages:
        raise ValueError(f"this export imports `{stem}`, so it cannot be called {stem}.py; choose another name")
    heading = "\n".join([files.MARKER, f"# ruff: noqa: {_LINTS}", _docstring(subject, entry, pieces)])
    top = "\n\n".join(filter(None, [heading, module.header(), f'__all__ = ["{name}"]']))
    return "\n\n\n".join(filter(None, [top, *definitions, "\n".join(module.values)])) + "\n"


def _docstring(subject: Subject, entry: Entry, pieces: Pieces) -> str:
    paragraphs = [_filled(f"{subject.title}.")]
    if entry.stated:
        items = [_filled(f"- {statement}", "  ") for statement in entry.stated]
        paragraphs.append("\n".join(["It assumes, and checks on each call, that", *items]))
    if any("2+" in statement for statement in entry.stated):
        paragraphs.append("In a shape, 2+ is any length from 2 up.")
    if own := sorted(name for name in pieces.module.packages - sys.stdlib_module_names if not is_library(name)):
        paragraphs.append(_filled(f"It imports {', '.join(own)}, for what it does not hold itself."))
    if frozen := ", ".join(pieces.values.frozen):
        paragraphs.append(_filled(f"These cannot be imported, and keep the values that they had at export: {frozen}."))
    if pieces.has_sites:
        paragraphs.append(
            "Some calls are known only for the types that the example gave them. Others raise ValueError."
        )
    return '"""{}\n"""'.format("\n\n".join(paragraphs))


def _filled(text: str, indent: str = "") -> str:
    """As lines of a docstring, whatever characters the user's names hold."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    filled = textwrap.fill(shown, 100, subsequent_indent=indent, break_on_hyphens=False)
    return filled.replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
