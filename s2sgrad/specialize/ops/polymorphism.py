"""Resolve an op on an object that has one of a few classes, with a branch for each class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Role, Value
from s2sgrad.ir.types import OBJECT, Type
from s2sgrad.rules.models import model_of
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_library, is_plain
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds

_MOST_CLASSES = 12


def alternatives(type: Type) -> list[type]:
    """The user's own classes that an object may have, if there are several. Each comes before its bases."""
    classes = {site.cls or object for site in type.sites}
    if not (type.only(OBJECT) and 1 < len(classes) <= _MOST_CLASSES and all(map(_can_be_told, classes))):
        return []
    return sorted(classes, key=lambda cls: (-sum(issubclass(cls, each) for each in classes), cls.__qualname__))


def _can_be_told(cls: type) -> bool:
    is_own = is_plain(cls) and not is_library(cls.__module__) and model_of(cls) is None
    return is_own and kinds.goes_by_class(cls) and python.base_of(cls) in (None, tuple)


def by_class(s: Specializer, value: Value, classes: Sequence[type], action: Callable[[Value], Value]) -> Value:
    """`action` takes the object, with a type that has only one of the classes."""
    cls, *others = classes

    def act() -> Value:
        narrowed = replace(value.type, sites=frozenset(site for site in value.type.sites if site.cls is cls))
        return action(s.emit(syntax.same, [value], narrowed, rule=Role.SAME))

    if not others:
        return act()
    return s.select(s.call(isinstance, value, Const(cls)), act, partial(by_class, s, value, others, action))
