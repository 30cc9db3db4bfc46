"""Questions about what kind of thing a value is."""

from __future__ import annotations

import abc
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.guards.parts import class_attribute
from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INERT, NONE, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Type
from s2sgrad.rules.models import Model, model_of
from s2sgrad.runtime import python
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.runtime.variables import Variable
from s2sgrad.specialize.core.specializer import Specializer

_CLASS_CHECKS = (type.__instancecheck__, abc.ABCMeta.__instancecheck__)


def overrides(type: Type, *names: str) -> bool:
    """Whether it may be a container whose class has one of these in place of the built-in's."""
    return type.may_be(OBJECT) and any(
        class_attribute(site.cls, name) is not class_attribute(base, name)
        for site in type.sites
        if site.cls is not None and (base := python.base_of(site.cls)) not in (None, site.cls)
        for name in names
    )


def family(type: Type) -> type | None:
    """`list` if it is surely some built-in sequence, `dict` if it is surely a dict, and otherwise `None`."""
    if not type.only(OBJECT):
        return None
    for result, bases in ((list, SEQUENCES), (dict, dict)):
        if all(site.cls and issubclass(site.cls, bases) for site in type.sites):
            has_own_items = type.base is None and overrides(type, "__getitem__", "__setitem__", "__iter__")
            return None if has_own_items else result
    return None


def describe(s: Specializer, value: Value) -> Any:
    return result_types.describe(s.heap, value.type)


def worth_following(s: Specializer, values: Iterable[Value]) -> bool:
    """Whether a built-in function of these is better inlined than called."""
    return any(
        value in s.virtuals
        or value.type.may_be(OBJECT | NUMBER)
        or s.is_active(value)
        or (s.request.is_native and value.type.cls is range and value.type.only(INERT))
        for value in values
    )


def field_names(cls: type) -> tuple[str, ...]:
    return cls._fields if is_namedtuple(cls) else ()  # type: ignore[attr-defined]


def is_variable(type: Type) -> bool:
    return type.object_class is Variable


def model_in(type: Type) -> type[Model] | None:
    """The model of what a value surely is."""
    return model_of(type.cls if type.only(FOREIGN) else type.object_class)


def is_dynamic(s: Specializer, type: Type) -> bool:
    """Whether running the code would tell more about the value than its type does."""
    modelled = type.may_be(FOREIGN) and model_of(type.cls) is not None
    if modelled and not type.only(FOREIGN):
        return True
    may_hide_numbers = modelled or (type.may_be(FOREIGN) and type.cls is None)
    if may_hide_numbers and any(site.escaped and site.active for site in type.sites):
        return True
    if type.only(NUMBER | FOREIGN) or type.only(TAINTED) or not type.kinds:
        return False
    return (
        type.may_be(ANY)
        or type.kinds not in (OBJECT, TEXT, INERT, NONE)
        or (type.only(OBJECT) and type.object_class is None)
    )


def goes_by_class(wanted: Any) -> bool:
    """Whether `isinstance` asks only for the class of its argument. A metaclass or a protocol may look inside."""
    if isinstance(wanted, (tuple, types.UnionType)):
        return all(map(goes_by_class, wanted if isinstance(wanted, tuple) else wanted.__args__))
    return isinstance(wanted, type) and type(wanted).__instancecheck__ in _CLASS_CHECKS


def classes_of(s: Specializer, type: Type) -> set[type] | None:
    """All the classes that a value may have."""
    if type.known is not None:
        return {type.known.value.__class__}
    if not type.only(NUMBER | OBJECT | NONE | TEXT | INERT | FOREIGN) or (type.may_be(NUMBER) and s.doubts_types):
        return None
    if (type.may_be(SCALAR) and type.dtypes is None) or (type.may_be(TEXT | INERT | FOREIGN) and type.cls is None):
        return None
    if any(map(model_of, [type.cls, *(site.cls for site in type.sites if type.may_be(OBJECT))])):
        return None  # a model stands for several of the library's classes
    classes: set[Any] = set(type.dtypes or ()) if type.may_be(SCALAR) else set()
    classes |= {site.cls for site in type.sites if site.cls not in (None, np.ndarray)} if type.may_be(OBJECT) else set()
    classes |= {cls for kind, cls in ((ARRAY, np.ndarray), (NONE, types.NoneType)) if type.may_be(kind)}
    return classes | {type.cls} if type.cls is not None and type.may_be(TEXT | INERT | FOREIGN) else classes
