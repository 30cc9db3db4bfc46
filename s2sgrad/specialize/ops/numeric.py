"""Build ops on numbers and arrays, with their types and effects."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis import indexing, result_types
from s2sgrad.analysis.indexing import Indexing
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.errors import Refusal
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, OpRule, Role, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NONE, NUMBER, SCALAR, TAINTED, TEXT, AllocationSite, Type
from s2sgrad.rules import shapes
from s2sgrad.rules.models import model_of
from s2sgrad.rules.registry import Primitive, Trait, has_trait
from s2sgrad.rules.shapes import of_call
from s2sgrad.runtime import numbers
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import emptiness, kinds, value_semantics


def emit(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    types: Sequence[Type],
    *,
    active: bool = False,
    view_of: Iterable[AllocationSite] = (),
    fresh: bool = True,
    raises: bool = False,
    observable: bool = False,
    rule: OpRule = None,
) -> tuple[Value, ...]:
    """An op that computes numbers. An array that it gives is `fresh`, a view, or (given both) either."""
    types = types if observable else emptiness.allow_for(s, function, arguments, types)
    shared, site = frozenset(view_of), None
    if fresh and any(type.may_be(ARRAY) for type in types):
        inexact = any(type.may_be_inexact for type in types)
        point = s.point("array")
        if point in s.setting.decisions.of(value_semantics.Decisions).arrays and len(types) == 1:
            types = [replace(types[0], kinds=ARRAY, dtypes=as_numpy(types[0].dtypes))]
        site = s.heap.site(point, np.ndarray, inexact=inexact, active=active and inexact)
        s.heap.note(site, "inexact", site.inexact or inexact)
        s.heap.activate([site] if active else [])
    sites = shared | {site} if site else shared
    typed = [
        Type(
            each.kinds,
            each.dtypes,
            each.shape,
            sites if each.may_be(ARRAY) else frozenset(),
            active=active and each.may_be(SCALAR) and each.may_be_inexact,
            if_empty=each.if_empty,
        )
        for each in types
    ]
    holders = [value.type for value in arguments.values if value.type.sites] if fresh else ()
    reads = frozenset(s.heap.reachable(holders) if holders else ())
    effects = Effects(
        reads=reads, allocates=site, raises=not s.backward and (raises or bool(s.attempts)), observable=observable
    )
    return s.emit_many(function, arguments.values, typed, labels=arguments.labels, effects=effects, rule=rule)


def is_coercible(s: Specializer, value: Value) -> bool:
    """Whether it is a number, an array, or something that `as_number` can make one of."""
    type = value.type
    if type.only(NUMBER) or kinds.family(type) is list or (type.only(INERT) and type.cls is range):
        return True
    if _as_plain_constant(value) is not None:
        return True
    return type.only(NUMBER | FOREIGN) and model_of(type.cls) is None and not kinds.is_dynamic(s, type)


def _as_plain_constant(value: Value) -> Value | None:
    """The number that a constant such as a member of an `IntEnum` stands for, if it leaves arithmetic as it is."""
    if value.type.only(INERT) and isinstance(value.type.constant, (int, float, complex)):
        with contextlib.suppress(Refusal):
            return Const(numbers.as_operand(value.type.constant))
    return None


def as_number(s: Specializer, value: Value) -> Value:
    type = value.type
    if type.only(NUMBER):
        return value
    if (constant := _as_plain_constant(value)) is not None:
        return constant
    if kinds.family(type) is list or type.only(INERT):
        return s.call(np.asarray, value)
    effects = Effects(raises=True, reads=frozenset(type.sites))
    converted = Type(NUMBER, None, None, frozenset(array_sites(type)), active=type.active)
    return s.emit(
        numbers.as_operand, [value], converted, effects=effects, rule=Role.TAINT if type.may_be(TAINTED) else Role.SAME
    )


def unmapped(s: Specializer, value: Value) -> Value:
    """A memory-mapped or byte-swapped array as the ordinary one that it behaves like. Anything else as it is."""
    return as_number(s, value) if value.type.may_be(ARRAY) and value.type.cls in (np.ndarray, np.memmap) else value


def without(s: Specializer, value: Value, kinds: int) -> Value:
    """The value, where it is known not to be of these kinds."""
    type = value.type
    if not type.may_be(kinds) or type.only(kinds):
        return value
    narrowed = replace(type, kinds=type.kinds & ~kinds)
    if narrowed.only(SCALAR):
        narrowed = replace(narrowed, sites=frozenset(), shape=())
    return s.emit(syntax.same, [value], narrowed, rule=Role.SAME)


def not_none(s: Specializer, value: Value, error: type[Exception], problem: str, *, is_unread: bool = False) -> Value:
    """The operand of an op that raises on `None`.

    It is checked where a handler would see the error, and where the op `is_unread`: answered from the type alone.
    """
    if value.type.may_be(NONE) and not (value.type.only(NONE) or s.backward):
        is_written_by_user = bool(s.stack) and not (s.frame.is_rule or s.frame.is_generated)
        if s.attempts or (is_unread and is_written_by_user):
            is_none = s.call(operator.is_, value, Const(None))
            s.branch(is_none, lambda: s.throw(s.emit(error, [Const(problem)], Type(INERT))))
    return without(s, value, NONE)


def fold(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """The result itself, if the arguments are constants and it is a plain scalar that comes without complaint."""
    known = [value.type.known for value in arguments.values]
    if not all(known) or (function in (operator.pow, pow, operator.lshift) and not _is_small(known[-1])):
        return None
    constants = arguments.with_values([value.type.constant for value in arguments.values])
    try:
        with np.errstate(all="raise"):
            value = function(*constants.positional, **constants.named)
    except Exception:  # the op's own error: it stays in the code, and raises that if it is reached
        return None
    result = Const(value)
    return result if result.type.only(SCALAR | TEXT | NONE) or isinstance(value, (np.dtype, type)) else None


def _is_small(known: Any) -> bool:
    return isinstance(known.value, (int, float)) and abs(known.value) < 1000


def infer(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    shape: Callable[..., Any] | None,
    typed: bool = True,
    ranked: bool = True,
) -> Any:
    """The type of a result from `result_types.try_out`, with the lengths that a shape function knows."""
    described = arguments.with_values([result_types.describe(s.heap, value.type) for value in arguments.values])
    found = (
        result_types.try_out(function, described.positional, described.named, loosely=s.is_untyped) if typed else None
    )
    if not ranked and isinstance(found, Type):
        found = Type(NUMBER, found.dtypes)
    lengths = None if shape is None else of_call(shape, described.positional, described.named)
    if lengths is None or isinstance(found, tuple):
        return found
    if found is None or found.shape is None:
        return Type(
            ARRAY if lengths else NUMBER, _moved_dtypes(function, described) if found is None else found.dtypes, lengths
        )
    return replace(found, shape=lengths) if found.rank == len(lengths) else found


def _moved_dtypes(function: Any, described: Any) -> Any:
    """Stand-ins seldom fit a reshape, a transpose or a nest of blocks, which keep their dtype."""
    blocks = [described.values[0]]
    while function is np.block and any(type(each) is tuple for each in blocks):
        blocks = [inner for each in blocks for inner in (each if type(each) is tuple else [each])]
    dtypes = {each.dtypes if isinstance(each, Type) and each.only(ARRAY) else None for each in blocks}
    return (
        dtypes.pop() if len(dtypes) == 1 and (function is np.block or has_trait(function, Trait.KEEPS_DTYPE)) else None
    )


def differentiated(entry: Primitive, arguments: Arguments) -> list[int]:
    """The position among `arguments.values` of each input that the rule gives a gradient for; -1 if it is left out."""
    if entry.inputs < 0:
        return list(range(len(arguments.positional)))
    names = list(entry.signature.parameters)[: entry.inputs]
    labels = arguments.labels
    return [
        n if n < len(arguments.positional) else labels.index(name) if name in labels else -1
        for n, name in enumerate(names)
    ]


def as_numpy(dtypes: frozenset[type] | None) -> frozenset[type] | None:
    return None if dtypes is None else frozenset(np.dtype(dtype).type for dtype in dtypes)


def write(s: Specializer, function: Any, args: list[Value], rule: Role | None) -> Value:
    """An op that changes its first argument by its last."""
    sites = array_sites(args[0].type)
    if rule is not None and s.is_active(args[-1]):
        s.heap.activate(sites)
    reads = frozenset(s.heap.reachable(arg.type for arg in args))
    effects = Effects(reads=reads, writes=s.heap.write(sites), raises=not s.backward)
    s.emit_many(function, args, [], effects=effects, rule=rule)
    return Const(None)


def kind_of_index(s: Specializer, index: Value) -> Indexing:
    return indexing.classify(indexing.index_items(s.heap, index.type))


def call_ufunc(s: Specializer, function: Any, arguments: Arguments, rule: Any) -> Value | None:
    """A ufunc tells the type of its result, even if nothing else is known of it."""
    operands = [value.type for value in arguments.values]
    if not isinstance(function, np.ufunc) or function.nout != 1 or function.signature or arguments.named:
        return None
    if len(operands) != function.nin or not all(operand.only(NUMBER) for operand in operands):
        return None
    result = result_types.elementwise_type(
        function, operands, shapes.broadcast(operand.shape for operand in operands), loosely=s.is_untyped
    )
    return emit(s, function, arguments, [result], active=rule is not None, raises=True, rule=rule)[0]


def repaired(s: Specializer, product: Value, d: Value) -> Value:
    unnamed = replace(product.type, sites=frozenset(), known=None)
    return emit(s, numbers.repair, Arguments([product, d]), [unnamed], view_of=product.type.sites)[0]
