"""Follow the fields of an object that is made in sight as if they were variables.

While every store goes through the very value that made the object, a load is the value that was stored last. The stores
are emitted all the same, and are dropped with the object if nothing else reads it. So the state of a simulation may sit
in a dict or behind `self`, and still be carried by its loop like any local.
"""

from __future__ import annotations

import types
from collections.abc import Hashable
from typing import NamedTuple

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir.nodes import TRUE, Value, is_constant
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer, name_of_key

_MOST_FIELDS = 64


class Birth(NamedTuple):
    """The latest object of a site. Its variables end with the branch or the loop in which it is made."""

    value: Value
    attempt: object
    """A handler does not see what the body of its `try` has assigned, so no store inside a later one is followed."""


class Births(dict[AllocationSite, Birth]):
    """The objects whose fields are followed."""


@handles(protocol.container_made)
def _note_birth(s: Specializer, made: Value) -> None:
    (site,) = made.type.sites
    if s.backward or s.is_taping or len(site.made_with) > _MOST_FIELDS or not _is_simple(site.cls):
        return
    s.note_birth(site)
    s.notes.of(Births)[site] = Birth(made, _innermost_attempt(s))
    for key, value in zip(site.made_with, made.op.args if made.op else (), strict=True):
        if key is not None:
            _remember(s, site, key, value)


def _is_simple(cls: type | None) -> bool:
    """Whether its own code, which is inlined, is all that sees an instance change."""
    if cls is None or cls in (list, dict):
        return cls is not None
    return is_plain(cls) and not issubclass(cls, (list, tuple, dict)) and not hasattr(cls, "__del__")


def _innermost_attempt(s: Specializer) -> object:
    return s.attempts[-1] if s.attempts else None


def site_of(s: Specializer, holder: Value, *, to_change: bool = False) -> AllocationSite | None:
    """The site of an object, if `holder` is the value that made it."""
    for site in holder.type.sites:
        birth = s.notes.of(Births).get(site)
        if (
            birth is not None
            and birth.value is holder
            and not (to_change and birth.attempt is not _innermost_attempt(s))
        ):
            return site
    return None


def recall(s: Specializer, holder: Value, key: Hashable) -> Value | None:
    """What the field holds now, if that is known on every path."""
    site = site_of(s, holder)
    if site is None or site.scattered or site.escaped or not is_constant(s.get(Local(site, key, True)), True):
        return None
    return s.get(Local(site, key))


def _remember(s: Specializer, site: AllocationSite, key: Hashable, value: Value) -> None:
    s.set(Local(site, key), value)
    s.set(Local(site, key, is_flag=True), TRUE)


def follow_store(s: Specializer, holder: Value, key: Hashable, value: Value, *, by_force: bool) -> bool:
    """Whether the store is followed. It may then be dropped, so it must be one that cannot fail."""
    site = site_of(s, holder, to_change=True)
    if site is None or key is EVERY or not _accepts(site, key, by_force):
        return False
    if value.name is None and value.op is not None:
        value.name = name_of_key(key)
    _remember(s, site, key, value)
    return True


def _accepts(site: AllocationSite, key: Hashable, by_force: bool) -> bool:
    """`by_force` is through `object.__setattr__`, which a frozen class cannot forbid."""
    if site.cls is None or type(key) is not Field:
        return site.cls is dict or (site.cls is list and key in site.made_with)
    if not by_force and class_attribute(site.cls, "__setattr__") is not object.__setattr__:
        return False
    found = class_attribute(site.cls, key)
    has_room = bool(site.cls.__dictoffset__) and (found is ABSENT or not hasattr(found, "__set__"))
    return has_room or isinstance(found, types.MemberDescriptorType)
