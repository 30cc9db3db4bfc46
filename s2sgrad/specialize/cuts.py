"""Calls whose results are constants, whatever goes in."""

from __future__ import annotations

import dis
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.errors import Diagnostic
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Effects, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INT, NONE, NUMBER, OBJECT, TAINTED, TEXT, AllocationSite, Type
from s2sgrad.rules import shapes
from s2sgrad.rules.python import containers as definitions
from s2sgrad.rules.registry import NonDifferentiable
from s2sgrad.runtime import nests
from s2sgrad.specialize import forms, libraries, numeric, opaque

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer


_GIVE_TEXT = "format join lower upper strip lstrip rstrip replace title ljust rjust center zfill".split()  # noqa: SIM905
_QUESTIONS = ("str", "repr", "format", "hash", "eq", "lt", "gt", "index", "int", "bool", "len")


def foreign(s: Specializer, made_from: Iterable[Value] = (), cls: type | None = None) -> Type:
    """The type of something that a library made, which may hold or be a view of what it was made from."""
    own = s.heap.site(s.point("foreign"), None)
    return Type(FOREIGN, sites=frozenset({own, *s.heap.reachable(value.type for value in made_from)}), cls=cls)


def look(
    s: Specializer, function: Any, arguments: Arguments, result: Type | None = None, *, observable: bool = False
) -> Value:
    """A call that only reads its arguments, and whose result holds none of them."""
    makes_iterator = isinstance(function, type) and hasattr(function, "__next__")  # no two loops may share one
    effects = _looking(s, arguments, raises=not s.backward, observable=observable or makes_iterator)
    return s.emit(function, arguments.values, result or foreign(s), labels=arguments.labels, effects=effects)


def _looking(s: Specializer, arguments: Arguments, *, raises: bool, observable: bool = False) -> Effects:
    reads = frozenset(s.heap.reachable(value.type for value in arguments.values))
    touchy = frozenset(site for site in reads if _changes_when_asked(site.cls))
    s.heap.escape(Type(OBJECT, sites=touchy))
    return Effects(reads=reads, writes=s.heap.write(touchy), raises=raises, observable=observable)


@lru_cache(maxsize=1024)
def _changes_when_asked(cls: type | None) -> bool:
    """Whether printing, hashing or comparing an instance may assign an attribute, as one that caches its hash does."""
    codes = filter(None, (getattr(getattr(cls, f"__{name}__", None), "__code__", None) for name in _QUESTIONS))
    return any(step.opname == "STORE_ATTR" for code in codes for step in dis.get_instructions(code))


def call_cut(s: Specializer, entry: NonDifferentiable, arguments: Arguments) -> Value:
    function = entry.op
    if (written := forms.call_with_out(s, function, arguments)) is not None:
        return written
    if entry.declared:
        return opaque.call_as_constant(s, function, arguments)
    if function is id:
        s.heap.compare(*(value.type for value in arguments.values))
    if not entry.pure:
        result = Type(NONE) if function is print else foreign(s, cls=libraries.result_class(function))
        return look(s, function, arguments, result, observable=True)
    if any(_changes_when_asked(value.type.object_class) for value in arguments.values):
        return look(s, function, arguments)
    if (constant := numeric.fold(s, function, arguments) if entry.shape is not shapes.given else None) is not None:
        return constant
    exact = [
        value
        for value in arguments.values
        if entry.shares and (value.type.may_be_exact or value.type.may_be(ANY | FOREIGN))
    ]
    viewed = [site for value in exact for site in array_sites(value.type)]
    found = INT if function is int else numeric.infer(s, function, arguments, entry.shape)
    if isinstance(found, tuple):
        items = numeric.emit(s, function, arguments, found[1:], view_of=viewed, raises=True) if len(found) > 2 else ()
        return s.tuple_of(items) if items and found[0] is tuple else look(s, function, arguments, foreign(s, exact))
    plain = all(
        value.type.only(NUMBER) or not value.type.may_be(TEXT | FOREIGN | ANY | TAINTED) for value in arguments.values
    )
    makes_numbers = entry.numeric and not any(
        isinstance(v, Const) and v.value in (object, str) for v in arguments.values
    )
    if (found is None or found.dtypes is None) and not (makes_numbers and (plain or entry.shape is not None)):
        return look(s, function, arguments, foreign(s, exact))
    if found is None and entry.shape is not None:
        found = Type(ARRAY if entry.shape is shapes.given or function.__name__.endswith("_like") else NUMBER, None)
    (made,) = numeric.emit(s, function, arguments, [found or result_types.UNKNOWN_NUMBER], view_of=viewed, raises=True)
    return made


def make_text(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """Text cuts the path. But it remembers a source, so that turning it back into a float is refused."""
    if (constant := numeric.fold(s, function, arguments)) is not None:
        return constant
    if function == syntax.Method("join"):
        arguments = arguments.with_values(
            [s.call(definitions.list_, v) if v in s.virtuals else v for v in arguments.values]
        )
    is_text = not isinstance(function, syntax.Method) or function.name in _GIVE_TEXT
    cls = next((value.type.cls for value in arguments.values if value.type.only(TEXT)), str)
    text = Type(TEXT, cls=function if isinstance(function, type) else str if function in (repr, format, ascii) else cls)
    if not s.is_active(*arguments.values):
        return look(s, function, arguments, text if is_text else None)
    effects = _looking(s, arguments, raises=True)
    result = replace(text, active=True) if is_text else Type(TAINTED, active=True)
    return s.emit(
        function,
        arguments.values,
        result,
        labels=arguments.labels,
        effects=effects,
        rule=None if is_text else from_text(s),
    )


def from_text(s: Specializer) -> Diagnostic:
    assert s.origin is not None
    advice = "Digits carry no gradient. Keep the number itself, or wrap this in stop_gradient(...)."
    return Diagnostic("a number that depends on a source comes back from text", s.origin, advice)


def stop_gradient(s: Specializer, value: Value, *, by_user: bool = False) -> Value:
    """Rules and generated code expect a copy of a container, but the user must not be able to tell."""
    by_user |= bool(s.stack) and not (s.frame.is_rule or s.frame.is_generated)
    stopped = _stopped(s, value, by_user)
    if stopped.op is not None and stopped.op.function is nests.detach:  # the next derivative stops there already
        return stopped
    may_change = by_user and not value.type.only(NUMBER)
    return at_every_order(s, stopped, nests.users_constant if may_change else nests.constant)


def _stopped(s: Specializer, value: Value, by_user: bool) -> Value:
    if not s.is_active(value):
        return value
    if (
        (entries := items_of(value)) is not None
        and value.op is not None
        and isinstance(value.op.rule, ContainerLiteral)
        and value.type.object_class in (tuple, list, dict)
    ):
        parts = [
            arg if key is None else _stopped(s, arg, by_user)
            for key, arg in zip(value.op.rule.keys, value.op.args, strict=True)
        ]
        made = s.call(value.op.function, *parts) if entries else value
        if value.name is None or not any(site.written for site in made.type.sites):
            return made
    if value in s.virtuals:
        return s.refuse("`stop_gradient` is given a function or an iterator", "Apply it to the values that this gives.")
    constant = _as_constant(s, value.type, s.point("stop"), {})
    function = nests.detach if value.type.may_be(OBJECT | ANY | FOREIGN) else nests.stop_gradient
    effects = Effects(reads=frozenset(s.heap.reachable([value.type])) if function is nests.detach else frozenset())
    stopped = s.emit(function, [value], constant, effects=effects, rule=Role.STOP)
    if by_user:
        s.heap.users_cuts.update(constant.sites)
    return stopped


def at_every_order(s: Specializer, stopped: Value, mark: Any = nests.constant) -> Value:
    """What is constant for this derivative may depend on the sources of the next, which must see the cut too."""
    if s.setting.order == 1 or stopped.type.known is not None or stopped in s.virtuals:
        return stopped
    return s.emit(mark, [stopped], stopped.type, rule=Role.SAME)


def _as_constant(s: Specializer, type: Type, point: int, twins: dict[AllocationSite, AllocationSite]) -> Type:
    """The type of the same values behind a cut."""
    if type.may_be(ANY | TAINTED | FOREIGN) or any(site.escaped and site.cls is not np.ndarray for site in type.sites):
        twin = s.heap.site((point, None), None, written=True)
        s.heap.stopped.add(twin)
        return Type(FOREIGN, sites=frozenset({twin}), cls=type.cls if type.kinds == ARRAY | FOREIGN else None)
    for site in type.sites - twins.keys():
        twin = twins[site] = s.heap.twin(point, site)
        if site.cls is np.ndarray:
            s.heap.note(site, "may_alias", site.may_alias | {twin})
            s.heap.note(twin, "written", twin.written or site.written)
            continue
        holder = Type(OBJECT, sites=frozenset({site}))
        twin.length, twin.keys = s.heap.length(holder) if issubclass(site.cls or object, (list, tuple)) else None, None
        keys: list[Hashable] = list(site.fields)
        if site.outside is not None:
            keys += site.outside.all_keys() if site.outside.keyed else [EVERY]
        for key in keys + ([EVERY] if site.rest is not None else []):
            s.heap.initialise(twin, key, _as_constant(s, s.heap.load(holder, key), point, twins))
        twin.keys = Type(FOREIGN)
    return replace(type, sites=frozenset(twins[site] for site in type.sites), active=False)
