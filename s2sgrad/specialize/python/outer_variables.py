"""Variables that outlive the call: globals, closure cells, and attributes of modules and classes."""

from __future__ import annotations

import builtins
import io
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.frontend import language
from s2sgrad.guards import terms
from s2sgrad.guards.parts import ABSENT, CONTENTS
from s2sgrad.guards.terms import Constant, Term
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.syntax import Attribute, Scoped
from s2sgrad.ir.types import ARRAY, BOOL, FOREIGN, INERT, OBJECT, SCALAR, TEXT, AllocationSite, Size, Type, join
from s2sgrad.rules.models import model_of
from s2sgrad.runtime import models, python
from s2sgrad.runtime.provenance import is_installed, is_library, is_readable
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import interpreter, protocol
from s2sgrad.specialize.core.frames import Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.signature import Owner, current_value


@handles(AnyOf(language.ReadGlobal))
def _read_step(s: Specializer, step: language.ReadGlobal, frame: Frame) -> None:
    frame.temporaries[step.target] = _read_global(s, frame.namespace, step.name)


@handles(AnyOf(language.AssignGlobal))
def _assign_step(s: Specializer, step: language.AssignGlobal, frame: Frame) -> None:
    write(s, frame.namespace, step.name, interpreter.operand(s, step.value))


def _read_global(s: Specializer, namespace: dict[str, Any], name: str) -> Value:
    if is_library(namespace.get("__name__")):
        value = namespace[name] if name in namespace else getattr(builtins, name)
        if not (is_readable(namespace.get("__name__")) and isinstance(value, (np.ndarray, list, dict))):
            return library_constant(s, value)
    if name not in namespace and hasattr(builtins, name):
        s.signature.require_entry(namespace, name)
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
    s.signature.require_entry(vars(module), name)
    return library_constant(s, value)


def library_constant(s: Specializer, value: Any) -> Value:
    if isinstance(value, (np.ndarray, list, dict, set)):
        return Const(value, Type(FOREIGN, sites=frozenset({s.heap.site(id(value), None, is_global=True)})))
    return s.constant(value)


def described(s: Specializer, value: Any, name: str) -> Value:
    """An object that generated code refers to directly, such as the default of a parameter."""
    if _is_immutable(value) and not (type(value) is tuple and s.heap.compares_tuples):
        return s.constant(value)
    signature = s.signature
    return Const(value, signature.root(Constant(value), value, is_global=True, owner=_owner(s)).type, name)


def _owner(s: Specializer) -> Owner:
    return Owner.USER if not s.is_in_installed_code else Owner.LIBRARY if s.frame.is_library else Owner.PACKAGE


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_immutable, value))
    return value is None or type(value) in (bool, int, float, complex, str, bytes)


def site_of(s: Specializer, home: Any, name: str) -> AllocationSite:
    site = s.heap.site((id(home), name), Scoped, is_global=True)
    s.heap.scoped.setdefault(site, Scoped(name, home))
    site.is_packages |= s.is_in_installed_code or (isinstance(home, dict) and is_installed(home))
    return site


def look_up(home: Any, name: str) -> tuple[Term, Any]:
    """The path by which the guard reads the variable, and its value now."""
    is_cell = isinstance(home, CellType)
    path = terms.Part(Constant(home), Constant(CONTENTS)) if is_cell else terms.Outer(Constant(home), name)
    return path, current_value(Scoped(name, home))


def as_source(s: Specializer, variable: Scoped) -> Value:
    """Read a variable that `wrt` names. It is read this once, on entry, as an argument would be."""
    site, (path, sample) = site_of(s, variable.home, variable.name), look_up(variable.home, variable.name)
    found = s.signature.root(path, sample, active=True, is_global=True).type
    if sample is ABSENT:
        found = s.heap.unknown_type(active=True)
    s.heap.watched_slots.add(site)
    effects = Effects(reads=frozenset({site}), raises=sample is ABSENT)
    (value,) = s.emit_many(variable, [], [found], effects=effects)
    value.name, s.exploded[site, EVERY] = variable.name, value
    return value


def source_in(s: Specializer, home: Any, name: str) -> Value | None:
    """The variable's value, if `wrt` names it."""
    return read(s, home, name) if (site_of(s, home, name), EVERY) in s.exploded else None


def read(s: Specializer, home: Any, name: str) -> Value:
    site, (path, sample) = site_of(s, home, name), look_up(home, name)
    if (source := s.exploded.get((site, EVERY))) is not None:
        if s.heap.is_exposed(site):
            now = s.emit(Scoped(name, home), [], Type(INERT), effects=Effects(observable=True))
            s.emit_many(python.check_same, [now, source], [], effects=Effects(raises=True))
        return source
    if is_source := (id(home), name) in s.request.outer_sources:
        s.heap.watched_slots.add(site)
    owner = Owner.USER if is_source else _owner(s)
    found = s.signature.root(path, sample, active=is_source, is_global=True, owner=owner).type
    if owner is Owner.LIBRARY:
        s.heap.settled.add(site)
    s.heap.initialise(site, "before", found)
    if sample is ABSENT and site.rest is None:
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

    defines = [s.signature.require_same(python.has_field, base, name) for base in cls.__mro__]
    bases = cls.__mro__[: defines.index(True) + 1] if True in defines else cls.__mro__
    return among(*(base for base in bases if name in vars(base) or is_assigned(s, base, name)))


def namespace_of(s: Specializer, holder: Any) -> Value:
    """`globals()`, or `vars` of a module, a class or a function. Its entries are otherwise read by name."""
    entries = holder if isinstance(holder, dict) else vars(holder)
    home = entries if isinstance(holder, ModuleType) else holder
    table = Const(entries) if isinstance(holder, type) else described(s, entries, "namespace")
    assigned = [site.rest for site, each in s.heap.scoped.items() if each.home is home and site.rest is not None]
    is_stale = any(map(s.heap.is_active, assigned)) if isinstance(holder, type) else bool(assigned)
    if is_stale or any(site.fields or site.rest for site in table.type.sites):
        name = entries.get("__name__") if entries is home else holder.__name__
        problem = f"the variables of `{name}` are assigned, and are also reached through its `__dict__`"
        return s.refuse(problem, "Read and assign them as attributes, or keep them in a dict.")
    return table


def exposed(s: Specializer, holder: AllocationSite, found: Type, load: Callable[[Type], Value]) -> Value:
    """Read state from outside, which unseen code may have replaced since the call began.

    An array or an object is checked to be of the same kind still, so that writes to it stay in sight.
    """
    if not s.heap.is_exposed(holder) or (_is_code(found) and _keeps_its_kind(s, holder)):
        return load(found)
    if (model := model_of(found.cls if found.only(FOREIGN) else found.object_class)) is not None:
        value = load(found)
        s.emit_many(models.check_kind, [value, Const(model.kind)], [], effects=Effects(raises=True))
        return value
    is_searched = s.is_in_installed_code or not s.request.nested  # a dynamic call does not look for what assigns it
    if found.only(ARRAY) and found.dtypes and len(found.dtypes) == 1 and found.shape is not None:
        kind = [Const(np.ndarray), Const(next(iter(found.dtypes))), Const(len(found.shape))]
        found = replace(found, shape=(Size(),) * len(found.shape))
    elif (cls := _class_of_plain_data(found)) and _keeps_its_kind(s, holder) and is_searched:
        kind, found = [Const(cls)], found.widened()
    elif found.object_class is not None and found.object_class is not FunctionType:
        kind = [Const(found.object_class)]
    elif found.only(FOREIGN) and found.cls is np.matrix:
        kind = [Const(np.matrix)]
    else:
        return load(found if s.heap.is_active(found) else s.heap.unforeseen(holder))
    value = load(found)
    s.emit_many(python.check_kind, [value, *kind], [], effects=Effects(raises=True))
    return value


def _keeps_its_kind(s: Specializer, holder: AllocationSite) -> bool:
    """Unseen code that uses `setattr` could assign anything, but does not replace the functions of a package."""
    home = s.heap.scoped[holder].home if holder in s.heap.scoped else None
    return holder not in s.heap.exposed or (isinstance(home, dict) and is_installed(home))


def _class_of_plain_data(type: Type) -> type | None:
    if type.active:
        return None
    if type.only(SCALAR) and type.dtypes and len(type.dtypes) == 1:
        return next(iter(type.dtypes))
    return type.cls if type.only(TEXT) else None


def _is_code(type: Type) -> bool:
    """Whether it is a function, class or module.

    These are read as constants, unless unseen code assigns their names.
    """
    if type.only(INERT) and type.known is not None:
        return True
    return type.only(OBJECT) and all(is_frozen(site) and site.cls is not tuple for site in type.sites)


def is_assigned(s: Specializer, home: Any, name: str) -> bool:
    """Whether the function assigns the variable anywhere."""
    site = s.heap.sites.get(((id(home), name), Scoped))
    return site is not None and site.rest is not None


def write(s: Specializer, home: Any, name: str, value: Value) -> None:
    site = site_of(s, home, name)
    if (site, EVERY) in s.exploded:
        s.refuse(f"`{name}` is a source, and the function assigns it", "Keep the new value under another name.")
    s.heap.store(Type(OBJECT, sites=frozenset({site})), EVERY, value.type.widened())
    effects = Effects(writes=frozenset({site}), observable=True)
    s.emit_many(Scoped(name, home), [value], [], effects=effects, rule=Role.STORE)


@handles(protocol.reads_source)
def _reads_active_global(s: Specializer, value: Value) -> bool:
    """Whether it is a function that names a global which holds a source, itself or through the functions it names."""
    if not s.globals_active:
        return False
    virtual, known = s.virtuals.get(value), value.type.constant
    if isinstance(known, types.FunctionType):
        return _names_source(s, known.__code__, known.__globals__, known.__closure__ or (), set())
    if virtual is not None and virtual.callee is not None:
        cells = [each for each in virtual.captures if isinstance(each, types.CellType)]
        return _names_source(s, virtual.callee.code, virtual.callee.namespace, cells, set())
    if value.type.object_class is not types.FunctionType:
        return False
    code, namespace = (s.heap.load(value.type, Field(name)).constant for name in ("__code__", "__globals__"))
    return code is None or namespace is None or _names_source(s, code, namespace, (), set())


def _names_source(s: Specializer, code: types.CodeType, namespace: Any, cells: Iterable[Any], seen: set[Any]) -> bool:
    is_clean = is_installed(namespace) and not (cells or s.setting.packages_hold_sources)
    if code in seen or is_clean or is_library(namespace.get("__name__")):
        return False
    seen.add(code)
    found: list[Value] = []
    homes = [
        *((namespace, name) for name in code.co_names if name in namespace),
        *zip(cells, code.co_freevars, strict=False),
    ]
    s.capture(lambda: found.extend(read(s, home, name) for home, name in homes))
    named = [each.type.constant for each in found if isinstance(each.type.constant, types.FunctionType)]
    return (
        any(s.heap.is_active(each.type) for each in found)
        or any(
            _names_source(s, inner, namespace, (), seen)
            for inner in code.co_consts
            if isinstance(inner, types.CodeType)
        )
        or any(_names_source(s, each.__code__, each.__globals__, each.__closure__ or (), seen) for each in named)
    )
