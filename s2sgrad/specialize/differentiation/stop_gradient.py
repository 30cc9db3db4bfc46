"""`stop_gradient`: the same values, as constants."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir.nodes import ContainerLiteral, Effects, Role, Value
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, NUMBER, OBJECT, TAINTED, AllocationSite, Type
from s2sgrad.runtime import nests
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer


@handles(nests.stop_gradient)
def _stop_gradient(s: Specializer, x: Value) -> Value:
    return stop_gradient(s, x)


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
    if s.request.order == 1 or stopped.type.known is not None or stopped in s.virtuals:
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
