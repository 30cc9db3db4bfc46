"""Variables that outlive the call: globals, closure cells, and attributes of modules and classes."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import replace
from types import CellType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis.heap import EVERY, is_frozen
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Role, Value
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, OBJECT, Place, Size, Type, join
from s2sgrad.rules.models import model_of
from s2sgrad.runtime import models, python
from s2sgrad.runtime.provenance import is_library
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import containers
from s2sgrad.specialize.signature import ABSENT, part

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer

CONTENTS = Field("cell_contents")


def read_global(s: Specializer, namespace: dict[str, Any], name: str) -> Value:
    if is_library(namespace.get("__name__")):
        value = namespace[name] if name in namespace else getattr(builtins, name)
        return library_constant(s, value)
    if name not in namespace and hasattr(builtins, name):
        signature = s.setting.signature
        signature.conditions[f"{signature.name(name)} not in {signature.name(namespace)}"] = None
        return Const(getattr(builtins, name))
    return read(s, namespace, name)


def library_constant(s: Specializer, value: Any) -> Value:
    """Libraries are trusted not to rebind their names."""
    if isinstance(value, (np.ndarray, list, dict, set)):
        return Const(value, Type(FOREIGN, places=frozenset({s.heap.place(id(value), None, is_global=True)})))
    return s.constant(value)


def described(s: Specializer, value: Any, name: str) -> Value:
    """An object that generated code refers to directly, such as the default of a parameter."""
    if _is_immutable(value):
        return s.constant(value)
    signature = s.setting.signature
    return Const(value, signature.root(signature.name(value), value, is_global=True).type, name)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def _place(s: Specializer, home: Any, name: str) -> Place:
    return s.heap.place((id(home), name), Scoped, is_global=True)


def current_value(variable: Scoped) -> Any:
    home, name = variable.home, variable.name
    if isinstance(home, dict):
        return home.get(name, ABSENT)
    return part(home, CONTENTS) if isinstance(home, CellType) else getattr(home, name, ABSENT)


def _lookup(s: Specializer, home: Any, name: str) -> tuple[str, Any]:
    """How the guard reads the variable, and its value now."""
    called, value = s.setting.signature.name, current_value(Scoped(name, home))
    if isinstance(home, dict):
        return f"{called(home)}.get({called(name)}, ABSENT)", value
    if isinstance(home, CellType):
        return f"part({called(home)}, {called(CONTENTS)})", value
    return f"getattr({called(home)}, {called(name)}, ABSENT)", value


def as_source(s: Specializer, variable: Scoped) -> Value:
    """Read a variable that `wrt` names. It is read this once, on entry, as an argument would be."""
    place, (expression, sample) = _place(s, variable.home, variable.name), _lookup(s, variable.home, variable.name)
    found = s.setting.signature.root(expression, sample, active=True, is_global=True).type
    if sample is ABSENT:
        found = s.heap.unknown(active=True)
    s.heap.watched_slots.add(place)
    effects = Effects(reads=frozenset({place}), raises=sample is ABSENT)
    (value,) = s.emit_many(variable, [], [found], effects=effects)
    value.name, s.exploded[place, EVERY] = variable.name, value
    return value


def read(s: Specializer, home: Any, name: str) -> Value:
    place, (expression, sample) = _place(s, home, name), _lookup(s, home, name)
    if (source := s.exploded.get((place, EVERY))) is not None:
        if s.heap.clobbered:
            now = s.emit(Scoped(name, home), [], Type(INERT), effects=Effects(observable=True))
            s.emit_many(python.check_same, [now, source], [], effects=Effects(raises=True))
        return source
    found = s.setting.signature.root(expression, sample, is_global=True).type
    s.heap.initialise(place, "before", found)
    if sample is ABSENT and s.setting.assuming:  # it may be defined further down the file
        found = s.heap.unknown(active=False)
    elif sample is ABSENT and place.rest is None:
        found = _unforeseen(s, place)
    found = join(found, place.rest or found)

    def load(type: Type) -> Value:
        if type.known is not None:
            return Const(type.known.value, name=name)
        effects = Effects(reads=frozenset({place}), raises=sample is ABSENT)
        return s.emit(Scoped(name, home), [], type, effects=effects, rule=Role.LOAD)

    return exposed(s, place, found, load)


def _unforeseen(s: Specializer, holder: Place) -> Type:
    return Type(FOREIGN, places=frozenset({s.heap.place(holder, None, is_global=True)}))


def exposed(s: Specializer, holder: Place, found: Type, load: Callable[[Type], Value]) -> Value:
    """Read global state, which unseen code may have replaced since the call began.

    An array or an object is checked to be of the same kind still, so that writes to it stay in sight.
    """
    if not s.heap.clobbered or _is_code(found):
        return load(found)
    if (model := model_of(found.cls if found.only(FOREIGN) else found.object_class)) is not None:
        value = load(found)
        s.emit_many(models.check_kind, [value, Const(model.kind)], [], effects=Effects(raises=True))
        return value
    if found.only(ARRAY) and found.dtypes and len(found.dtypes) == 1 and found.shape is not None:
        kind = [Const(np.ndarray), Const(next(iter(found.dtypes))), Const(len(found.shape))]
        found = replace(found, shape=(Size(),) * len(found.shape))
    elif found.object_class is not None:
        kind = [Const(found.object_class)]
    else:
        return load(found if s.heap.is_active(found) else _unforeseen(s, holder))
    value = load(found)
    s.emit_many(python.check_kind, [value, *kind], [], effects=Effects(raises=True))
    return value


def _is_code(type: Type) -> bool:
    """Unseen code is taken to rebind data, not the functions and modules that it uses."""
    if type.only(INERT) and type.known is not None:
        return True
    return type.only(OBJECT) and all(is_frozen(place) and place.cls is not tuple for place in type.places)


def write(s: Specializer, home: Any, name: str, value: Value) -> None:
    place = _place(s, home, name)
    if (place, EVERY) in s.exploded:
        s.refuse(f"`{name}` is a source, and the function assigns it", "Keep the new value under another name.")
    s.heap.store(Type(OBJECT, places=frozenset({place})), EVERY, value.type.widened())
    effects = Effects(writes=frozenset({place}), observable=True)
    s.emit_many(Scoped(name, home), [value], [], effects=effects, rule=Role.STORE)


def read_cell(s: Specializer, cell: Value | CellType, name: str) -> Value:
    return read(s, cell, name) if isinstance(cell, CellType) else containers.load(s, cell, Const(CONTENTS))


def write_cell(s: Specializer, cell: Value | CellType, name: str, value: Value) -> None:
    if isinstance(cell, CellType):
        write(s, cell, name, value)
    elif value is not UNDEFINED:
        containers.store(s, cell, Const(CONTENTS), value)
