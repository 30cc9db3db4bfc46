"""Look things up in a class, and hold later calls to what was found."""

from __future__ import annotations

import collections
import dataclasses
import types
from typing import Any

from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir.nodes import Value
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.provenance import in_library, is_namedtuple
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.python import outer_variables

_RECORD_METHODS = {
    "_replace": protocols.replaced,
    "_asdict": protocols.as_dict,
    "_make": classmethod(protocols.made_from),
}


def in_class(s: Specializer, cls: type, name: str, start: type | None = None) -> Any:
    """What the class, or its base `start`, has under this name. Later calls are held to the same."""
    if is_namedtuple(cls) and name in _RECORD_METHODS:
        return _RECORD_METHODS[name]
    if in_library(cls) and not dataclasses.is_dataclass(cls):
        return class_attribute(start or cls, name)
    found = s.signature.require_member(start or cls, name)
    if hasattr(type(found), "__get__") and any(outer_variables.is_assigned(s, base, name) for base in cls.__mro__):
        advice = "Keep the function in an attribute of the instance, or in a variable."
        s.refuse(f"`{cls.__name__}.{name}` is replaced while the function runs", advice)
    return found


def builtin_method(cls: type, name: str) -> tuple[type, str] | None:
    base = next((base for base in (list, tuple, dict, collections.deque) if issubclass(cls, base)), None)
    return (base, name) if base is not None and REGISTRY.find((base, name)) else None


def special_method(s: Specializer, value: Value, name: str) -> Any:
    """The Python function, or the definition of the built-in method, behind an operator; `None` if there is none."""
    cls = value.type.object_class
    found = ABSENT if cls is None else in_class(s, cls, name)
    if isinstance(found, types.FunctionType):
        return found
    return None if cls is None or found is ABSENT else builtin_method(cls, name)
