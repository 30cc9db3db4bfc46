"""`stop_gradient` is the identity, but generated code copies containers. These checks refuse where that could show."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, Parts, part_at, walk_all
from s2sgrad.runtime.provenance import is_plain

_ADVICE = "To keep the old contents, stop a `copy.deepcopy` of it. For the new ones, stop it again after the change."


class _Link(NamedTuple):
    copy: Any
    original: Nest
    """The original container, as it was when it was copied."""


Copies = dict[int, _Link]
"""The copies that one call has made, by `id`."""

_handed_over: ContextVar[list[_Link] | None] = ContextVar("handed_over", default=None)


def new_copies() -> Copies:
    return {}


def remember(copies: Copies, original: Any, copy: Any) -> None:
    pending = [(Nest(original), copy)]
    while pending:
        nest, made = pending.pop()
        if nest.parts is not None and is_plain(type(made)):
            pending += [(part, part_at(made, key)) for key, part in nest.parts.items()]
            if not isinstance(made, tuple):
                copies[id(made)] = _Link(made, nest)


def check_read(copies: Copies, *values: Any) -> None:
    """Check the copies before anything in these values is read."""
    if any(link.original.has_changed() for link in _links_in(copies, values)):
        raise Refusal("this reads what `stop_gradient` made of a container that has changed since", _ADVICE)


def check_part(copies: Copies, holder: Any, key: Any) -> None:
    """Check the copies before one item or attribute is read. A change to another does not matter."""
    if (link := copies.get(id(holder))) is not None and not _is_unchanged(link.original, key):
        check_read(copies, holder)


def _is_unchanged(original: Nest, key: Hashable) -> bool:
    parts: Parts = original.parts or {}
    with contextlib.suppress(LookupError, AttributeError, TypeError):  # it was deleted, or the key is a slice
        return parts[key].value is part_at(original.value, key)
    return False


def _links_in(copies: Copies, values: tuple[Any, ...]) -> Iterator[_Link]:
    return (copies[id(nest.value)] for nest in (walk_all(values) if copies else ()) if id(nest.value) in copies)


def hand_over(copies: Copies, *values: Any) -> None:
    """Check the copies at the end of a call that was resolved at run time.

    Its caller does not know that these values hold copies.
    """
    if (links := _handed_over.get()) is not None:
        links += _links_in(copies, values)


def checking_callees(run: Callable[..., Any]) -> Callable[..., Any]:
    """`run`, followed by a check that nothing has changed behind the copies that its callees handed over."""

    def checked(*args: Any) -> Any:
        links: list[_Link] = []
        token = _handed_over.set(links)
        try:
            result = run(*args)
        finally:
            _handed_over.reset(token)
        if any(link.original.has_changed() for link in links):
            raise Refusal("a container changes after a call has returned what `stop_gradient` made of it", _ADVICE)
        return result

    return checked
