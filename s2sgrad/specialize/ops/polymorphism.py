"""Resolve an op on a value that has one of a few classes, or is one of a few functions, with a branch for each."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import INERT, OBJECT, AllocationSite, Known, Type
from s2sgrad.rules.models import model_of
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import in_library, is_module_level, is_plain, name_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds

_MOST_CASES = 12
_CODE = Field("__code__")
_UNIQUE = (FunctionType, ModuleType, type, np.ufunc, enum.Enum)


class _Case(NamedTuple):
    test: Callable[[], Value]
    narrowed: Callable[[], Value]


def by_cases(s: Specializer, value: Value, action: Callable[[Value], Value]) -> Value | None:
    """`action` takes the value as it is in one case. `None` if there are no such cases."""

    def branch(case: _Case, *others: _Case) -> Value:
        if not others:
            return action(case.narrowed())
        return s.select(case.test(), lambda: action(case.narrowed()), partial(branch, *others))

    cases = _by_class(s, value) or _by_code(s, value) or _by_identity(s, value)
    return branch(*cases) if cases else None


def classes_of(type: Type) -> list[type]:
    """The user's own classes that an object may have, if there are several. Each comes before its bases."""
    classes = {site.cls or object for site in type.sites}
    if not (type.only(OBJECT) and 1 < len(classes) <= _MOST_CASES and all(map(_can_be_told, classes))):
        return []
    return sorted(classes, key=lambda cls: (-sum(issubclass(cls, each) for each in classes), cls.__qualname__))


def _can_be_told(cls: type) -> bool:
    is_own = is_plain(cls) and not in_library(cls) and model_of(cls) is None
    return is_own and kinds.goes_by_class(cls) and python.base_of(cls) in (None, tuple)


def _at(s: Specializer, value: Value, sites: Iterable[AllocationSite]) -> Callable[[], Value]:
    return partial(s.emit, syntax.same, [value], replace(value.type, sites=frozenset(sites)), rule=Role.SAME)


def _by_class(s: Specializer, value: Value) -> list[_Case]:
    sites = value.type.sites
    return [
        _Case(
            partial(s.call, isinstance, value, Const(cls)), _at(s, value, (each for each in sites if each.cls is cls))
        )
        for cls in classes_of(value.type)
    ]


def _by_code(s: Specializer, value: Value) -> list[_Case]:
    """Closures."""
    if value.type.object_class is not FunctionType:
        return []
    groups: dict[Any, list[AllocationSite]] = {}
    for site in value.type.sites:
        groups.setdefault(s.heap.load(Type(OBJECT, sites=frozenset({site})), _CODE).known, []).append(site)
    if None in groups or not 1 < len(groups) <= _MOST_CASES:
        return []

    def runs(code: CodeType) -> Value:
        effects, either = Effects(reads=value.type.sites), s.heap.load(value.type, _CODE)
        own = s.emit(getattr, [value, Const(_CODE)], either, effects=effects, rule=Role.LOAD)
        return s.call(operator.is_, own, Const(code))

    return [_Case(partial(runs, code.value), _at(s, value, groups[code])) for code in sorted(groups, key=_rank)]


def _by_identity(s: Specializer, value: Value) -> list[_Case]:
    """Functions, classes and the members of enums. A bound method is made anew each time that it is named."""
    among = sorted(value.type.among, key=_rank) if value.type.only(INERT) and value.type.known is None else []
    if not all(isinstance(each.value, _UNIQUE) or is_module_level(each.value) for each in among):
        return []
    return [
        _Case(partial(s.call, operator.is_, value, Const(each.value)), partial(Const, each.value)) for each in among
    ]


def _rank(constant: Known) -> tuple[str, str]:
    """An order that is the same in every run."""
    code = getattr(constant.value, "__code__", constant.value)
    name = getattr(constant.value, "_name_", None) or getattr(code, "co_name", None) or name_of(constant.value)
    return name, str(list(code.co_positions()) if isinstance(code, CodeType) else "")
