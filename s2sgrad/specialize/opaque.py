"""Calls that the compiler does not see into.

On constants, such a call runs as it is, and is assumed to do its worst. If an argument depends on a source, either the
callee and its types are found at run time and compiled then, or the op has no rule.
"""

from __future__ import annotations

import operator
import types
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ANY, FOREIGN, INERT, NONE, NUMBER, OBJECT, TAINTED, TEXT, Type
from s2sgrad.rules import shapes
from s2sgrad.rules.models import model_of
from s2sgrad.rules.registry import Custom, key_of
from s2sgrad.runtime import nests, pairs, tangents
from s2sgrad.runtime.provenance import is_library, is_plain, name_of, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import cuts, forms, labelled, libraries, missing, models, mutation, numeric, storage, variables

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer


_PATCHERS = ("importlib", "runpy", "unittest")
"""These libraries assign the user's globals."""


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


def runs_unseen_code(s: Specializer, values: list[Value]) -> bool:
    """Whether a library could call back into the user's code through these."""
    for value in values:
        known = value.type.constant
        if value in s.virtuals or (isinstance(known, (types.FunctionType, type)) and not is_library(known.__module__)):
            return True
    classes = {site.cls for site in s.heap.reachable(value.type for value in values)}
    return any(cls is not None and (cls is types.FunctionType or not is_library(cls.__module__)) for cls in classes)


def reads_active_global(s: Specializer, value: Value) -> bool:
    """Whether it is a function that names a global which holds a source, itself or through the functions it names."""
    if not s.setting.globals_active:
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
    if code in seen or is_library(namespace.get("__name__")):
        return False
    seen.add(code)
    found: list[Value] = []
    homes = [
        *((namespace, name) for name in code.co_names if name in namespace),
        *zip(cells, code.co_freevars, strict=False),
    ]
    s.capture(lambda: found.extend(variables.read(s, home, name) for home, name in homes))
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


def call_value(s: Specializer, callee: Value, arguments: Arguments) -> Value:
    """Call something that is neither a constant nor a function in sight."""
    classed = callee.type.only(FOREIGN) and callee.type.cls is not None
    if callee.type.may_be(TAINTED) or classed or models.model_in(callee.type) is not None:
        return call_library(s, operator.call, arguments.after(callee), writes=True)
    return call_unseen(s, callee, arguments)


def call_on_constants(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A registered op whose result is a constant, on operands that are not plain numbers."""
    return cuts.look(s, function, arguments) if s.is_active(*arguments.values) else call_library(s, function, arguments)


def call_library(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    *,
    writes: bool = False,
    form: bool = False,
    numeric: bool = False,
) -> Value:
    """`form`: the op has a rule, but not for these arguments. `numeric`: it gives a number or an array."""
    if mutation.is_c_function(function):  # it has no hash, which passes ask of the function of an op
        function, arguments = operator.call, arguments.after(Const(function))
    values = arguments.values
    if s.backward:
        return _call_in_rule(s, function, arguments)
    writes = (writes or not mutation.only_reads(function, arguments)) and not models.only_reads(function, arguments)
    if not s.is_active(*values):
        return _call_inactive(s, function, arguments, writes)
    receiver = values[0].type
    is_syntax = (
        isinstance(function, (syntax.Method, syntax.Attribute))
        or libraries.module_of(function) == "_operator"
        or function is setattr
        or function is abs
        or key_of(function) == key_of(np.add.at)
    )
    if not any(value.type.may_be(TAINTED) for value in values):
        if (modelled := models.call_modelled(s, function, arguments)) is not None:
            return modelled
        unsure = any(is_dynamic(s, value.type) for value in values) and (
            is_syntax or numeric or any(v.type.may_be(ANY) and v.type.active for v in values)
        )
        if isinstance(function, (syntax.Method, syntax.Attribute)):
            unsure = is_dynamic(s, receiver) or (
                s.setting.assuming and receiver.only(NUMBER) and not hasattr(np.ndarray, function.name)
            )
        unclassed = any(value.type.may_be(FOREIGN) and value.type.cls is None for value in values[:2])
        if (unsure or (is_syntax and (unclassed or s.setting.assuming))) and not (form and not unsure):
            return call_unseen(
                s, Const(function), arguments, numeric=numeric and not is_syntax, is_syntax=is_syntax or numeric
            )
    if libraries.is_sink(function, receiver):
        return _call_inactive(s, function, arguments, False, keeps=False)
    return missing.call_without_rule(s, function, arguments, writes, form)


def _call_in_rule(s: Specializer, function: Any, arguments: Arguments) -> Value:
    found = numeric.infer(s, function, arguments, None)
    known = isinstance(found, Type)
    viewed = [site for value in arguments.values for site in array_sites(value.type)]
    return numeric.emit(s, function, arguments, [found if known else result_types.UNKNOWN_NUMBER], view_of=viewed)[0]


def _call_inactive(s: Specializer, function: Any, arguments: Arguments, writes: bool, keeps: bool = True) -> Value:
    values, receiver = arguments.values, arguments.values[0].type if arguments.values else Type(0)
    own_class = (
        isinstance(function, type) and not is_library(function.__module__) and not issubclass(function, BaseException)
    )
    patches = package_of(libraries.module_of(function)) in _PATCHERS
    writes_unknown = writes and any(value.type.may_be(ANY) for value in values)
    if keeps and (own_class or patches or writes_unknown or runs_unseen_code(s, values)):
        return call_unseen(s, Const(function), arguments)
    reached = frozenset(s.heap.reachable(value.type for value in values))
    draw = libraries.scratch_draw(function, arguments)
    if draw is not None and not writes:
        given = arguments.rest if isinstance(function, syntax.Method) else arguments
        if isinstance(drawn := numeric.infer(s, draw, given, None), Type):
            return numeric.emit(s, function, arguments, [drawn], raises=True, observable=True)[0]
    changed = mutation.changed_sites(s, function, arguments) if writes else frozenset()
    if writes:
        s.heap.escape(*(Type(OBJECT, sites=frozenset({p})) for p in changed if p.cls not in (None, np.ndarray)))
        for site in [site for site in receiver.sites if site.cls is None and receiver.only(FOREIGN)]:
            for value in values[1:]:
                s.heap.store(Type(OBJECT, sites=frozenset({site})), EVERY, value.type)
    made = (
        function
        if isinstance(function, type)
        and not is_plain(function)
        and not issubclass(function, (np.generic, np.ndarray, float, int, complex))
        else None
    )
    made = models.model_given(s, function, arguments) or made
    result = cuts.foreign(s, () if draw is not None or not keeps else values, libraries.result_class(function) or made)
    if function == syntax.Method("__exit__") and issubclass(receiver.cls or object, libraries.NEVER_SUPPRESS):
        result = Const(None).type
    pure = isinstance(function, syntax.Attribute) or (not writes and libraries.module_of(function) == "_operator")
    effects = Effects(reads=reached, writes=s.heap.write(changed), raises=True, observable=not pure)
    result, effects = storage.on_constants(s, function, arguments, result, effects)
    return s.emit(function, values, result, labels=arguments.labels, effects=effects)


def call_unseen(
    s: Specializer, callee: Value, arguments: Arguments, *, numeric: bool = False, is_syntax: bool = False
) -> Value:
    """Call Python code that is not inlined. If it matters to the gradient, it is compiled when it is reached."""
    heap, whole = s.heap, arguments.after(callee)
    activity = [s.is_active(value) for value in whole.values]
    active = any(activity) or (s.setting.globals_active and not s.backward)
    if active and any(site.labelled for site in heap.reachable(value.type for value in whole.values)):
        labelled.refuse(s, "a call that is resolved at run time is given")
    heap.escape(*(value.type for value in whole.values))
    if not s.setting.assuming:
        heap.note(heap, "clobbered")
    effects = Effects(reads=frozenset({heap.unknown}), writes=frozenset({heap.unknown}), raises=True, observable=True)
    if not active:
        return s.emit(
            operator.call, whole.values, heap.unknown_type(active=False), labels=whole.labels, effects=effects
        )
    heap.note(heap.unknown, "active")
    # A constant such as an axis helps an op. For a function, it would make a new callee at each level of a recursion.
    constants = [value.type.known if is_syntax or value is callee else None for value in whole.values]
    form = s.origin, tuple(whole.labels), tuple(activity), tuple(constants), bool(s.attempts)
    resolver = s.setting.dispatcher(*form, forward=s.setting.forward, order=s.setting.order)
    pair = s.emit(resolver, whole.values, Type(INERT), effects=Effects(observable=True))
    result = heap.unknown_type(active=True)
    if numeric or (is_syntax and s.setting.assuming):
        result = Type(NUMBER, None, None, result.sites, active=True)
    return s.emit_many(operator.call, [pair, *whole.values], [result, Type(INERT)], effects=effects, rule=Role.CALL)[0]


def call_constant_code(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """Run Python code out of sight, where it is known to meet no source."""
    s.heap.escape(*(value.type for value in arguments.values))
    if not s.setting.assuming:
        s.heap.note(s.heap, "clobbered")
    unknown = frozenset({s.heap.unknown})
    effects = Effects(reads=unknown, writes=unknown, raises=True, observable=True)
    return s.emit(
        function, arguments.values, s.heap.unknown_type(active=False), labels=arguments.labels, effects=effects
    )


def call_pair(s: Specializer, pair: Any, arguments: Arguments) -> Value:
    """Call one of `runtime.pairs`, which gives its result and its pullback, and changes no argument."""
    if s.setting.forward:
        pair = getattr(tangents, pair.__name__)
    s.heap.share(*(value.type for value in arguments.values))
    s.heap.note(s.heap.unknown, "active")
    reads = frozenset(s.heap.reachable(value.type for value in arguments.values))
    effects = Effects(reads=reads, raises=True, observable=True)
    types = [s.heap.unknown_type(active=True), Type(INERT)]
    args, labels = [Const(pair), *arguments.values], [None, *arguments.labels]
    return s.emit_many(operator.call, args, types, labels=labels, effects=effects, rule=Role.CALL)[0]


def call_custom(s: Specializer, entry: Custom, arguments: Arguments) -> Value:
    function = entry.op
    if (written := forms.call_with_out(s, function, arguments)) is not None:
        return written
    if not s.is_active(*arguments.values):
        return call_ufunc(s, function, arguments, None) or call_library(s, function, arguments)
    rule = entry.tangent if s.setting.forward else entry.rule
    if rule is None:
        return missing.call_without_rule(s, function, arguments, False, False)
    if s.is_active(*arguments.named.values()):
        advice = "A rule gives gradients for positional arguments only. Pass this one by position."
        return s.refuse(f"a keyword argument of `{name_of(function)}` depends on a source", advice)
    return call_ufunc(s, function, arguments, entry) or call_pair(
        s, pairs.by_rule, arguments.after(Const(function), Const(rule))
    )


def call_ufunc(s: Specializer, function: Any, arguments: Arguments, rule: Any) -> Value | None:
    """A ufunc tells the type of its result, even if nothing else is known of it."""
    operands = [value.type for value in arguments.values]
    if not isinstance(function, np.ufunc) or function.nout != 1 or function.signature or arguments.named:
        return None
    if len(operands) != function.nin or not all(operand.only(NUMBER) for operand in operands):
        return None
    result = result_types.elementwise_type(function, operands, shapes.broadcast(operand.shape for operand in operands))
    return numeric.emit(s, function, arguments, [result], active=rule is not None, raises=True, rule=rule)[0]


def call_as_constant(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """An op that the user declared to have no gradient."""
    if (typed := call_ufunc(s, function, arguments, None)) is not None:
        return typed
    s.heap.escape(*(value.type for value in arguments.values if not s.is_active(value)))
    watch = missing.watch_over(s, [value for value in arguments.values if s.is_active(value)])
    result = cuts.look(s, function, arguments, observable=True)
    missing.check_watch(s, watch, name_of(function))
    made = Type(FOREIGN, sites=frozenset({s.heap.site(s.point("constant"), None, written=True)}))
    return s.emit(nests.detach, [result], made)
