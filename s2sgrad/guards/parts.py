"""Read the parts of the user's objects as they are stored, without running any of the user's code."""

from __future__ import annotations

import functools
import types
from typing import Any, Final

from s2sgrad.runtime.labels import CARRIED
from s2sgrad.runtime.models import fields_of, kind_of
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.provenance import attributes_of, is_plain
from s2sgrad.runtime.shadows import Field

ABSENT: Final = object()


HOLDERS = (types.FunctionType, types.MethodType, functools.partial, types.CellType)


def part(holder: Any, key: Any) -> Any:
    """An item or attribute as it is stored, without running any of the user's code; `ABSENT` if there is none."""
    if type(key) is Field:
        if type(holder) in HOLDERS:
            return _slot(holder, key)
        if type(holder) is types.BuiltinMethodType:
            return holder.__self__ if key == Field("__self__") else holder.__name__
        stored = attributes_of(holder)
        if stored is not None and not isinstance(holder, HOLDERS) and (name := str(key)) in stored and name != CARRIED:
            return stored[name]
        if (fields := fields_of(holder)) is not None:
            return fields.get(str(key), ABSENT)
        if not isinstance(holder, HOLDERS) and not isinstance(
            getattr(type(holder), str(key), 0), types.MemberDescriptorType
        ):
            return ABSENT
        return _slot(holder, key)
    if isinstance(holder, dict):
        return dict.get(holder, key, ABSENT)
    base: Any = next((base for base in SEQUENCES if isinstance(holder, base)), type(holder))
    length = base.__len__(holder) if isinstance(key, int) else 0
    return base.__getitem__(holder, key) if length and -length <= key < length else ABSENT


def _slot(holder: Any, key: Field) -> Any:
    try:
        return object.__getattribute__(holder, str(key))
    except (AttributeError, ValueError):
        return ABSENT


def is_in_dict(holder: Any, key: Any) -> bool:
    """Whether `part` only looks the key up in a dict, for any holder of this class."""
    cls = type(holder)
    if type(key) is not Field:
        return cls is dict
    is_usual = (
        class_attribute(cls, "__getattribute__") is vars(object)["__getattribute__"]
        and is_plain(cls)
        and kind_of(cls) is None
    )
    has_dict = isinstance(class_attribute(cls, "__dict__"), types.GetSetDescriptorType)
    return is_usual and has_dict and not isinstance(class_attribute(cls, str(key)), types.MemberDescriptorType)


def items(holder: Any) -> Any:
    return dict.values(holder) if isinstance(holder, dict) else holder if isinstance(holder, SEQUENCES) else ()


def class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


CONTENTS = Field("cell_contents")
