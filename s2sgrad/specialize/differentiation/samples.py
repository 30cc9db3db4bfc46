"""Real values of a given type, for compiling an inner derivative before the outer function runs."""

from __future__ import annotations

from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import is_frozen
from s2sgrad.guards.terms import Constant, Term
from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import ARRAY, NUMBER, OBJECT, SCALAR, AllocationSite, Type, is_wide
from s2sgrad.runtime import nests, python
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.untyped import Untyped

_DEEPEST = 6
_FUNCTION = ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__")


@dataclass(frozen=True)
class Sample:
    value: Any
    path: Term
    """How the guard gets it."""
    is_real: bool = True
    """Whether it comes from the arguments or the globals of this call, and was not made up."""
    exact: bool = True
    """Whether its axes are short, and its Booleans true, exactly where the real value's are."""


class _Unknown(Exception):
    """The type has values that one specialisation could not serve."""


def of_value(s: Specializer, value: Value, *, on_entry: bool) -> Sample | None:
    """An argument or a part of one stands for itself, as long as nothing can have changed its structure."""
    signature = s.signature
    if on_entry and value in s.samples:
        return Sample(*s.samples[value][::-1])
    if value.type.only(OBJECT) and len(value.type.sites) == 1:
        (site,) = value.type.sites
        held = [each for each in s.heap.reachable([value.type]) if each.cls is not np.ndarray and not is_frozen(each)]
        if site.outside is not None and (on_entry or not any(each.written or each.escaped for each in held)):
            parts = (part for part in signature.parts() if site in part.sites and not part.is_walked)
            path = next((part.path for part in parts), None)
            return None if path is None else Sample(site.outside.samples[0], path)
    maker = _Maker(s)
    try:
        made = maker.make(value.type, 0) if value not in s.virtuals else None
    except _Unknown:
        return None
    return None if value in s.virtuals else Sample(made, Constant(made), False, maker.exact)


def _number_of(cls: type) -> Any:
    """An integer is low, since a guard that vouches for a least count would hold for the sample, and not the value."""
    return cls(np.iinfo(np.int32 if cls is int else cls).min if cls is int or issubclass(cls, np.integer) else 1)


class _Maker:
    def __init__(self, s: Specializer) -> None:
        self.heap, self.exact, self._is_untyped = s.heap, True, s.is_untyped

    def make(self, type: Type, depth: int) -> Any:
        if type.known is not None:
            return type.known.value
        dtypes = type.dtypes or frozenset()
        if type.only(SCALAR) and (len(dtypes) == 1 or dtypes == {float, np.float64}):
            self.exact &= bool not in dtypes
            return _number_of(float if float in dtypes else next(iter(dtypes)))
        if type.only(ARRAY) and len(dtypes) == 1 and type.shape is not None:
            self.exact &= all(isinstance(dim, int) or (is_wide(dim) and dim.symbol is not None) for dim in type.shape)
            return np.ones([min(dim, 2) if isinstance(dim, int) else 2 for dim in type.shape], next(iter(dtypes)))
        if type.only(NUMBER) and self._is_untyped:
            return Untyped(type.dtypes, type.kinds)
        if type.only(OBJECT) and len(type.sites) == 1 and depth < _DEEPEST:
            return self._object(type, next(iter(type.sites)), depth + 1)
        raise _Unknown

    def _object(self, type: Type, site: AllocationSite, depth: int) -> Any:
        """A sample of an object, if the function made it itself and its keys never change."""
        cls = site.cls or object
        if site.outside is not None or site.escaped or (cls is not CellType and (site.resized or site.rest)):
            raise _Unknown
        parts = {key: self.make(self.heap.load(type, key), depth) for key in site.fields}
        if cls is CellType and parts:
            return CellType(*parts.values())
        if cls is FunctionType:
            return python.make_function(*(parts[Field(name)] for name in _FUNCTION))
        if issubclass(cls, tuple) and is_plain(cls):
            return tuple.__new__(cls, parts.values())
        if cls in (list, dict) and list(parts) == [key for key in site.made_with if key is not None]:
            return nests.rebuild(cls(), parts)
        raise _Unknown
