"""Variables that outlive the call: globals, closure cells, and attributes of modules and classes."""

from __future__ import annotations

import builtins
import io
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CellType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Role, Value
from s2sgrad.ir.syntax import Attribute, Scoped
from s2sgrad.ir.types import ARRAY, BOOL, FOREIGN, INERT, OBJECT, AllocationSite, Size, Type, join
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
        return read_library(s, builtins, name)
    return read(s, namespace, name)


def read_library(s: Specializer, module: ModuleType, name: str) -> Value:
    """An attribute of a library's module. Tests replace its functions, and programs its streams and settings."""
    value = getattr(module, name)
    if not s.stack or s.frame.is_rule or vars(module).get(name) is not value:
        return library_constant(s, value)
    if isinstance(value, io.IOBase) or (module is sys and name.startswith("std")):
        site = s.heap.site((id(module), name), None, is_global=True, written=True)
        stream = Type(FOREIGN, sites=frozenset({site}), cls=io.IOBase)
        return s.emit(Attribute(name), [Const(module)], stream, effects=Effects(observable=True))
    s.setting.signature.require_entry(vars(module), name)
    return library_constant(s, value)


def library_constant(s: Specializer, value: Any) -> Value:
    if isinstance(value, (np.ndarray, list, dict, set)):
        return Const(value, Type(FOREIGN, sites=frozenset({s.heap.site(id(value), None, is_global=True)})))
    return s.constant(value)


def described(s: Specializer, value: Any, name: str) -> Value:
    """An object that generated code refers to directly, such as the default of a parameter."""
    if _is_immutable(value) and not (type(value) is tuple and s.heap.compares_tuples):
        return s.constant(value)
    signature = s.setting.signature
    return Const(value, signature.root(signature.name(value), value, is_global=True).type, name)


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def _site(s: Specializer, home: Any, name: str) -> AllocationSite:
    site = s.heap.site((id(home), name), Scoped, is_global=True)
    s.heap.scoped.setdefault(site, Scoped(name, home))
    return site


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
    site, (expression, sample) = _site(s, variable.home, variable.name), _lookup(s, variable.home, variable.name)
    found = s.setting.signature.root(expression, sample, active=True, is_global=True).type
    if sample is ABSENT:
        found = s.heap.unknown_type(active=True)
    s.heap.watched_slots.add(site)
    effects = Effects(reads=frozenset({site}), raises=sample is ABSENT)
    (value,) = s.emit_many(variable, [], [found], effects=effects)
    value.name, s.exploded[site, EVERY] = variable.name, value
    return value


def source_in(s: Specializer, home: Any, name: str) -> Value | None:
    """The variable's value, if `wrt` names it."""
    return read(s, home, name) if (_site(s, home, name), EVERY) in s.exploded else None


def read(s: Specializer, home: Any, name: str) -> Value:
    site, (expression, sample) = _site(s, home, name), _lookup(s, home, name)
    if (source := s.exploded.get((site, EVERY))) is not None:
        if s.heap.is_exposed(site):
            now = s.emit(Scoped(name, home), [], Type(INERT), effects=Effects(observable=True))
            s.emit_many(python.check_same, [now, source], [], effects=Effects(raises=True))
        return source
    if is_source := (id(home), name) in s.setting.outer_sources:
        s.heap.watched_slots.add(site)
    found = s.setting.signature.root(expression, sample, active=is_source, is_global=True).type
    s.heap.initialise(site, "before", found)
    if sample is ABSENT and s.setting.assuming:  # it may be defined further down the file
        found = s.heap.unknown_type(active=False)
    elif sample is ABSENT and site.rest is None:
        found = s.heap.unforeseen(site)
    found = join(found, site.rest or found)

    def load(type: Type) -> Value:
        if type.known is not None:
            return Const(type.known.value, name=name)
        effects = Effects(reads=frozenset({site}), raises=sample is ABSENT)
        return s.emit(Scoped(name, home), [], type, effects=effects, rule=Role.LOAD)

    return exposed(s, site, found, load)


def read_inherited(s: Specializer, cls: type, name: str) -> Value:
    """An attribute of a class. If the function assigns it, the class that holds it at the time has its adjoint."""
    if not any(is_assigned(s, base, name) for base in cls.__mro__):
        return read(s, cls, name)

    def among(first: type, *rest: type) -> Value:
        if not rest:
            return read(s, first, name)
        has_it = s.emit(python.has_field, [Const(first), Const(name)], BOOL, effects=Effects(observable=True))
        return s.select(has_it, lambda: read(s, first, name), lambda: among(*rest))

    defines = [s.setting.signature.require_same(python.has_field, base, name) for base in cls.__mro__]
    bases = cls.__mro__[: defines.index(True) + 1] if True in defines else cls.__mro__
    return among(*(base for base in bases if name in vars(base) or is_assigned(s, base, name)))


def namespace_of(s: Specializer, holder: Any) -> Value:
    """`vars` of a module, a class or a function. Its entries are the variables that are otherwise read by name."""
    home = vars(holder) if isinstance(holder, ModuleType) else holder
    table = Const(vars(holder)) if isinstance(holder, type) else described(s, vars(holder), "namespace")
    assigned = [site.rest for site, each in s.heap.scoped.items() if each.home is home and site.rest is not None]
    is_stale = any(map(s.heap.is_active, assigned)) if isinstance(holder, type) else bool(assigned)
    if is_stale or any(site.fields or site.rest for site in table.type.sites):
        problem = f"the variables of `{holder.__name__}` are assigned, and are also reached through its `__dict__`"
        return s.refuse(problem, "Read and assign them as attributes, or keep them in a dict.")
    return table


def exposed(s: Specializer, holder: AllocationSite, found: Type, load: Callable[[Type], Value]) -> Value:
    """Read state from outside, which unseen code may have replaced since the call began.

    An array or an object is checked to be of the same kind still, so that writes to it stay in sight.
    """
    if not s.heap.is_exposed(holder) or (_is_code(found) and holder not in s.heap.exposed):
        return load(found)
    if (model := model_of(found.cls if found.only(FOREIGN) else found.object_class)) is not None:
        value = load(found)
        s.emit_many(models.check_kind, [value, Const(model.kind)], [], effects=Effects(raises=True))
        return value
    if found.only(ARRAY) and found.dtypes and len(found.dtypes) == 1 and found.shape is not None:
        kind = [Const(np.ndarray), Const(next(iter(found.dtypes))), Const(len(found.shape))]
        found = replace(found, shape=(Size(),) * len(found.shape))
    elif found.object_class is not None and found.object_class is not FunctionType:
        kind = [Const(found.object_class)]
    else:
        return load(found if s.heap.is_active(found) else s.heap.unforeseen(holder))
    value = load(found)
    s.emit_many(python.check_kind, [value, *kind], [], effects=Effects(raises=True))
    return value


def _is_code(type: Type) -> bool:
    """These are read as constants, unless unseen code was found to assign their names."""
    if type.only(INERT) and type.known is not None:
        return True
    return type.only(OBJECT) and all(is_frozen(site) and site.cls is not tuple for site in type.sites)


def is_assigned(s: Specializer, home: Any, name: str) -> bool:
    """Whether the function assigns the variable anywhere."""
    site = s.heap.sites.get(((id(home), name), Scoped))
    return site is not None and site.rest is not None


def write(s: Specializer, home: Any, name: str, value: Value) -> None:
    site = _site(s, home, name)
    if (site, EVERY) in s.exploded:
        s.refuse(f"`{name}` is a source, and the function assigns it", "Keep the new value under another name.")
    s.heap.store(Type(OBJECT, sites=frozenset({site})), EVERY, value.type.widened())
    effects = Effects(writes=frozenset({site}), observable=True)
    s.emit_many(Scoped(name, home), [value], [], effects=effects, rule=Role.STORE)


def read_cell(s: Specializer, cell: Value | CellType, name: str) -> Value:
    cell = _by_identity(s, cell, name)
    return read(s, cell, name) if isinstance(cell, CellType) else containers.load(s, cell, Const(CONTENTS))


def write_cell(s: Specializer, cell: Value | CellType, name: str, value: Value) -> None:
    cell = _by_identity(s, cell, name)
    if isinstance(cell, CellType):
        write(s, cell, name, value)
    elif value is not UNDEFINED:
        containers.store(s, cell, Const(CONTENTS), value)


def _by_identity(s: Specializer, cell: Value | CellType, name: str) -> Value | CellType:
    """The cell as an object, if it may have another name. Code stays a constant."""
    if not (s.setting.shares_cells and isinstance(cell, CellType)) or (_site(s, cell, name), EVERY) in s.exploded:
        return cell
    value = part(cell, CONTENTS)
    return cell if callable(value) or isinstance(value, ModuleType) else described(s, cell, f"{name}_cell")
