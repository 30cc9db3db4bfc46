"""Ops that the compiler does not see into: those that only look at their arguments, and calls resolved at run time."""

from __future__ import annotations

import dis
import operator
import types
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from s2sgrad.analysis.points_to import Heap, contents
from s2sgrad.errors import Diagnostic
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import FOREIGN, INERT, NUMBER, OBJECT, TAINTED, Type
from s2sgrad.runtime import python, tangents
from s2sgrad.runtime.provenance import in_library, is_from_a_package, is_ours
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.request import CallSite
from s2sgrad.specialize.core.specializer import Specializer


def runs_unseen_code(s: Specializer, values: list[Value]) -> bool:
    """Whether a library could call back into the user's code through these."""
    for value in values:
        known = value.type.constant
        if value in s.virtuals or (isinstance(known, (types.FunctionType, type)) and not in_library(known)):
            return True
    classes = {site.cls for site in s.heap.reachable(value.type for value in values)}
    return any(cls is not None and (cls is types.FunctionType or not in_library(cls)) for cls in classes)


def may_meet_active_globals(s: Specializer, values: Sequence[Value]) -> bool:
    """Whether a call of the first on the others may find a source in a global. A package cannot name the user's."""
    return s.globals_active and (s.setting.packages_hold_sources or not stays_in_packages(s.heap, values))


def stays_in_packages(heap: Heap, values: Sequence[Value]) -> bool:
    sites = list(heap.reachable(value.type for value in values))
    held = [*(value.type for value in values), *(each for site in sites for each in contents(site))]
    if any(site is heap.unknown or (site in heap.scripted and not site.is_packages) for site in sites):
        return False
    if any(map(is_one_of_several, held)):
        return False
    codes = [*(each.constant for each in held if callable(each.constant)), *(site.cls or object for site in sites)]
    return types.FunctionType not in codes and all(map(is_from_a_package, codes))


def is_one_of_several(type: Type) -> bool:
    """Whether it may be a function or a class that was a constant until a branch or a container joined it to others."""
    return type.may_be(INERT) and type.known is None and type.cls not in (range, slice)


def call_unseen(
    s: Specializer,
    callee: Value,
    arguments: Arguments,
    *,
    numeric: bool = False,
    is_syntax: bool = False,
    is_compiled: bool = False,
    result: Type | None = None,
) -> Value:
    """Call Python code that is not inlined. If it matters to the gradient, it is compiled when it is reached.

    One that `is_compiled` cannot be run in any other way. `result` is the number that it is known to give.
    """
    arguments = arguments.with_values([if_exact(s, value) for value in arguments.values])
    heap, whole = s.heap, arguments.after(callee)
    activity = [s.is_active(value) for value in whole.values]
    active = is_compiled or any(activity) or (may_meet_active_globals(s, whole.values) and not s.backward)
    if active:
        protocol.leaves_sight(s, whole.values)
    heap.escape(*(value.type for value in whole.values))
    heap.note(heap, "clobbered")
    effects = Effects(reads=frozenset({heap.unknown}), writes=frozenset({heap.unknown}), raises=True, observable=True)
    if not active:
        return s.emit(
            operator.call, whole.values, heap.unknown_type(active=False), labels=whole.labels, effects=effects
        )
    heap.note(heap.unknown, "active")
    # A constant such as an axis helps an op. For a function, it would make a new callee at each level of a recursion.
    constants = [value.type.known if is_syntax or value is callee else None for value in whole.values]
    assert s.origin is not None
    call = CallSite(
        s.origin,
        tuple(whole.labels),
        tuple(activity),
        tuple(constants),
        bool(s.attempts),
        s.request.forward,
        s.request.order,
        is_shared=s.is_in_installed_code and isinstance(callee.type.constant, types.FunctionType) and not is_syntax,
        counts_on="arrays" if _is_in_array_rule(s) else "number" if numeric else "",
    )
    resolver = s.request.unit.runtime_call(call)
    pair = s.emit(resolver, whole.values, Type(INERT), effects=Effects(observable=True))
    found = result or heap.unknown_type(active=True)
    if numeric:
        found = Type(NUMBER, None, None, found.sites, active=True)
    made = s.emit_many(operator.call, [pair, *whole.values], [found, Type(INERT)], effects=effects, rule=Role.CALL)[0]
    if result is not None:
        s.emit_many(python.check_class, [made, Const(result.dtypes)], [], effects=Effects(observable=True))
    return made


def _is_in_array_rule(s: Specializer) -> bool:
    module = s.frame.namespace.get("__name__") if s.stack else None
    return is_ours(module, "rules.numpy") or is_ours(module, "rules.scipy")


def if_exact(s: Specializer, value: Value) -> Value:
    """What an op with no rule gave is a constant after all if it holds no floats, like a list of neighbours."""
    is_tainted = value.type.may_be(TAINTED) and not s.backward
    blame = _blame(value) if is_tainted else None
    if blame is None or blame.op is None or s.is_untyped:
        return value
    args = [value, Const(blame.op), Const(blame.advice)]
    return s.emit(python.exact, args, foreign(s), effects=Effects(observable=True))


def _blame(value: Value) -> Diagnostic | None:
    while value.op is not None and not isinstance(value.op.rule, Diagnostic):
        tainted = [arg for arg in value.op.args if arg.type.may_be(TAINTED)]
        if value.op.rule not in (Role.TAINT, Role.SAME) or not tainted:
            return None
        value = tainted[0]
    return value.op.rule if value.op and isinstance(value.op.rule, Diagnostic) else None


def call_constant_code(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """Run Python code out of sight, where it is known to meet no source."""
    s.heap.escape(*(value.type for value in arguments.values))
    s.heap.note(s.heap, "clobbered")
    unknown = frozenset({s.heap.unknown})
    effects = Effects(reads=unknown, writes=unknown, raises=True, observable=True)
    return s.emit(
        function, arguments.values, s.heap.unknown_type(active=False), labels=arguments.labels, effects=effects
    )


def call_pair(s: Specializer, pair: Any, arguments: Arguments) -> Value:
    """Call one of `runtime.pairs`, which gives its result and its pullback, and changes no argument."""
    if s.request.forward:
        pair = getattr(tangents, pair.__name__)
    s.heap.share(*(value.type for value in arguments.values))
    s.heap.note(s.heap.unknown, "active")
    reads = frozenset(s.heap.reachable(value.type for value in arguments.values))
    effects = Effects(reads=reads, raises=True, observable=True)
    types = [s.heap.unknown_type(active=True), Type(INERT)]
    args, labels = [Const(pair), *arguments.values], [None, *arguments.labels]
    return s.emit_many(operator.call, args, types, labels=labels, effects=effects, rule=Role.CALL)[0]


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
    effects = looking(s, arguments, raises=not s.backward, observable=observable or makes_iterator)
    return s.emit(function, arguments.values, result or foreign(s), labels=arguments.labels, effects=effects)


def looking(s: Specializer, arguments: Arguments, *, raises: bool, observable: bool = False) -> Effects:
    reads = frozenset(s.heap.reachable(value.type for value in arguments.values))
    touchy = frozenset(site for site in reads if changes_when_asked(site.cls))
    s.heap.escape(Type(OBJECT, sites=touchy))
    return Effects(reads=reads, writes=s.heap.write(touchy), raises=raises, observable=observable)


@lru_cache(maxsize=1024)
def changes_when_asked(cls: type | None) -> bool:
    """Whether printing, hashing or comparing an instance may assign an attribute, as one that caches its hash does."""
    codes = filter(None, (getattr(getattr(cls, f"__{name}__", None), "__code__", None) for name in _QUESTIONS))
    return any(step.opname == "STORE_ATTR" for code in codes for step in dis.get_instructions(code))
