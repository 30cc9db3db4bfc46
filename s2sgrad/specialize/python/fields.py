"""Follow the fields of an object that is made in sight as if they were variables.

Until the object escapes, or is written to under another name, a load is the value that was stored last. The stores
are emitted all the same, and are dropped with the object if nothing else reads it. So the state of a simulation may sit
in a dict or behind `self`, and still be carried by its loop like any local.

Installed code builds its lists of arguments and its dicts of options step by step. There the *outline* of a container,
its keys in order, is followed too.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir.nodes import FALSE, TRUE, Const, Value, is_constant
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Attempt, Specializer, name_of_key

_MOST_FIELDS = 64
_OUTLINE, _LOST = object(), object()


class Birth(NamedTuple):
    """The latest object of a site. Its variables end with the branch or the loop in which it is made."""

    value: Value
    attempt: object
    """A handler does not see what the body of its `try` has assigned, so it reads what a later one changes anew."""


class Births(dict[AllocationSite, Birth]):
    """The objects whose fields are followed."""


@handles(protocol.container_made)
def _note_birth(s: Specializer, made: Value) -> None:
    (site,) = made.type.sites
    if s.backward or s.is_taping or len(site.made_with) > _MOST_FIELDS or not _is_simple(site.cls):
        return
    s.note_birth(site)
    s.notes.of(Births)[site] = Birth(made, _innermost_attempt(s))
    s.heap.on_lost = functools.partial(_lose, s)
    s.set(Local(site, _LOST, is_flag=True), FALSE)
    for key, value in zip(site.made_with, made.op.args if made.op else (), strict=True):
        if key is not None:
            _remember(s, site, key, value)
    if site.cls in (list, dict):
        _set_outline(s, site, tuple(key for key in site.made_with if key is not None))


def _lose(s: Specializer, site: AllocationSite) -> None:
    """From here on, the fields of the object are read from the object itself."""
    if (birth := s.notes.of(Births).get(site)) is not None:
        s.set(Local(site, _LOST, is_flag=True), TRUE)
        for attempt in _attempts_since(s, birth):
            attempt.changed.add(site)


@functools.lru_cache(maxsize=4096)
def _interned(keys: tuple[Hashable, ...] | None) -> Const:
    """Two arms that leave one same outline must leave one same constant."""
    return Const(keys)


def _set_outline(s: Specializer, site: AllocationSite, keys: tuple[Hashable, ...] | None) -> None:
    s.set(Local(site, _OUTLINE), _interned(keys))


def outline(s: Specializer, holder: Value, *, to_change: bool = False) -> tuple[Hashable, ...] | None:
    """The keys of a list or a dict now, if they are known on every path."""
    site = site_of(s, holder, to_change=to_change) if s.is_in_installed_code else None
    if site is None:
        return None
    keys: tuple[Hashable, ...] | None = s.get(Local(site, _OUTLINE)).type.constant
    return keys


def follow_append(s: Specializer, items: Value, value: Value) -> bool:
    keys = outline(s, items, to_change=True)
    if keys is None or len(keys) >= _MOST_FIELDS:
        return False
    (site,) = items.type.sites
    _remember(s, site, len(keys), value)
    _set_outline(s, site, (*keys, len(keys)))
    return True


def follow_removal(s: Specializer, holder: Value, key: Hashable) -> bool:
    """Only the last item of a list may go."""
    keys = outline(s, holder, to_change=True)
    if keys is None or key not in keys:
        return False
    (site,) = holder.type.sites
    s.set(Local(site, key, is_flag=True), FALSE)
    _set_outline(s, site, tuple(each for each in keys if each != key))
    return True


def _is_simple(cls: type | None) -> bool:
    """Whether its own code, which is inlined, is all that sees an instance change."""
    if cls is None or cls in (list, dict):
        return cls is not None
    return is_plain(cls) and not issubclass(cls, (list, tuple, dict)) and not hasattr(cls, "__del__")


def _innermost_attempt(s: Specializer) -> object:
    return s.attempts[-1] if s.attempts else None


def site_of(s: Specializer, holder: Value, *, to_change: bool = False) -> AllocationSite | None:
    """The site of an object, if `holder` is the value that made it and nothing else has got at it so far."""
    for site in holder.type.sites:
        birth = s.notes.of(Births).get(site)
        if birth is None or birth.value is not holder or site.unfollowed:
            continue
        if is_constant(s.get(Local(site, _LOST, is_flag=True)), False):
            for attempt in _attempts_since(s, birth) if to_change else ():
                attempt.changed.add(site)
            return site
    return None


def _attempts_since(s: Specializer, birth: Birth) -> Iterable[Attempt]:
    return itertools.takewhile(lambda attempt: attempt is not birth.attempt, reversed(s.attempts))


def recall(s: Specializer, holder: Value, key: Hashable) -> Value | None:
    """What the field holds now, if that is known on every path."""
    site = site_of(s, holder)
    if site is None or not is_constant(s.get(Local(site, key, True)), True):
        return None
    return s.get(Local(site, key))


def _remember(s: Specializer, site: AllocationSite, key: Hashable, value: Value) -> None:
    s.set(Local(site, key), value)
    s.set(Local(site, key, is_flag=True), TRUE)


def follow_store(s: Specializer, holder: Value, key: Hashable, value: Value, *, by_force: bool) -> bool:
    """Whether the store is followed. It may then be dropped, so it must be one that cannot fail."""
    site = site_of(s, holder, to_change=True)
    keys = outline(s, holder, to_change=True)
    if site is None or key is EVERY or not (_accepts(site, key, by_force) or key in (keys or ())):
        return False
    if site.cls is dict and (key not in site.made_with or site.shrunk if keys is None else key not in keys):
        _set_outline(s, site, None if keys is None else (*keys, key))
    if value.name is None and value.op is not None:
        value.name = name_of_key(key)
    _remember(s, site, key, value)
    return True


def _accepts(site: AllocationSite, key: Hashable, by_force: bool) -> bool:
    """`by_force` is through `object.__setattr__`, which a frozen class cannot forbid."""
    if site.cls is None or type(key) is not Field:
        return site.cls is dict or (site.cls is list and key in site.made_with and not site.shrunk)
    if not by_force and class_attribute(site.cls, "__setattr__") is not object.__setattr__:
        return False
    found = class_attribute(site.cls, key)
    has_room = bool(site.cls.__dictoffset__) and (found is ABSENT or not hasattr(found, "__set__"))
    return has_room or isinstance(found, types.MemberDescriptorType)
