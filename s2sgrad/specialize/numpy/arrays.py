"""Reading and writing parts of arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from s2sgrad.analysis import indexing
from s2sgrad.analysis.indexing import Indexing
from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Region, Role, Value, same_value
from s2sgrad.ir.types import ARRAY, BOOL, NONE, NUMBER, SCALAR, TAINTED, Type
from s2sgrad.rules import shapes
from s2sgrad.runtime import numbers
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, numeric, opaque, value_semantics

_MOST_ALIASES = 32
"""The adjoint of a long sum may be any of the arrays before it. Past so many it is copied, to keep its type small."""


@handles(protocol.index_array)
def _index(s: Specializer, array: Value, index: Value) -> Value:
    if array.type.only(SCALAR) and (s.heap.clobbered or s.request.nested) and s.is_active(array):  # it has no shadow
        opaque.look(s, operator.getitem, Arguments([array, index]))  # Python's own numbers raise
        array = numeric.without(s, s.call(np.asarray, array), SCALAR)
    items = indexing.index_items(s.heap, index.type)
    kind, result = indexing.classify(items), indexing.indexed_type(array.type, items)
    is_view = kind is Indexing.BASIC and result.only(ARRAY) and not array.type.only(SCALAR)
    may_be_view = kind is not Indexing.FANCY and result.may_be(ARRAY)
    only_slices = kind is Indexing.BASIC and result.shape is not None and not any(map(_picks, items or ()))
    point = value_semantics.point_for_shortcut(s) if may_be_view and result.kinds == NUMBER else None
    (part,) = numeric.emit(
        s,
        operator.getitem,
        Arguments([array, index]),
        [result],
        active=s.is_active(array),
        view_of=array_sites(array.type) if may_be_view and point is None else (),
        fresh=not (is_view and array.type.only(ARRAY)),
        raises=not only_slices,
        rule=Role.INDEX,
    )
    if point is not None:
        (site,) = part.type.sites
        site.shows_base, s.notes.of(value_semantics.Shortcuts).elements[site] = True, (point, array)
    return part


def _picks(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def _writable(s: Specializer, value: Value) -> Value | None:
    """The value as a number, if it has to be one; `None` if only a call resolved at run time can write it."""
    if not s.is_active(value):
        return value
    return numeric.as_number(s, value) if numeric.is_coercible(s, value) or value.type.may_be(TAINTED) else None


@handles(protocol.assign_into_array)
def _assign(s: Specializer, array: Value, index: Value, value: Value) -> Value:
    made = value.op
    if made is not None and _reads(made, array, index) and made.effects.allocates is None and value.type.only(ARRAY):
        return Const(None)  # the last step of `a[1:] += b` writes a view onto itself
    is_real = not (array.type.may_be_exact or array.type.may_be_complex)
    if value.type.kinds == SCALAR | NONE and is_real:  # NumPy writes `None` as NaN
        given = value
        is_none = s.call(operator.is_, given, Const(None))
        value = s.select(is_none, lambda: Const(np.nan), lambda: numeric.without(s, given, NONE))
    if _fuse_increment(s, array, index, value):
        return Const(None)
    number = _writable(s, value)
    if number is None:
        return protocol.call_library(s, operator.setitem, Arguments([array, index, value]), writes=True)
    return numeric.write(s, operator.setitem, [array, index, number], Role.WRITE)


def _reads(op: Op, array: Value, index: Value) -> bool:
    return op.rule is Role.INDEX and op.args[0] is array and same_value(op.args[1], index)


def _fuse_increment(s: Specializer, array: Value, index: Value, value: Value) -> bool:
    """Make one op of the read, the sum and the write in `a[i] += b`, if nothing between them changes `a`."""
    total = value.op
    if total is None or total.function not in (operator.add, operator.sub) or not s.nodes or s.nodes[-1] is not total:
        return False
    read = total.args[0].op
    if s.attempts or s.frame.is_rule or total.origin != s.origin or read is None or not _reads(read, array, index):
        return False
    if value.name or read.result.name:  # generated code names the steps of one statement where it reads them again
        return False
    is_update = (
        value in s.notes.of(value_semantics.Shortcuts).updates and numeric.kind_of_index(s, index) is Indexing.BASIC
    )
    if read not in s.nodes[-200:] or not (value.type.only(SCALAR) or is_update):
        return False
    start = len(s.nodes) - 1 - s.nodes[::-1].index(read)
    if any(op.effects.changes_state for op in Region(tuple(s.nodes[start:])).ops()):
        return False
    del s.nodes[-1], s.nodes[start]
    function, role = (
        (syntax.add_item, Role.ADD) if total.function is operator.add else (syntax.subtract_item, Role.SUBTRACT)
    )
    numeric.write(s, function, [array, index, total.args[1]], role)
    return True


@handles(protocol.update_array)
def _update(s: Specializer, name: str, array: Value, operand: Value) -> Value:
    """`array += operand` and the like."""
    function, active = getattr(operator, f"__i{name}__"), s.is_active(array, operand)
    number = _writable(s, operand)
    if number is None or (not active and not operand.type.only(NUMBER)):
        protocol.call_library(s, function, Arguments([array, operand]), writes=True)
    elif not active or name in ("add", "sub"):
        numeric.write(s, function, [array, number], {"add": Role.ADD, "sub": Role.SUBTRACT}.get(name))
    else:
        s.call(np.copyto, array, s.call(getattr(operator, f"__{name}__"), array, number))
    return array


@handles(np.add.at)
def _add_at(s: Specializer, array: Value, index: Value, value: Value) -> Value | None:
    return _scatter(s, None, array, index, value)


@handles(np.subtract.at)
def _subtract_at(s: Specializer, array: Value, index: Value, value: Value) -> Value | None:
    return _scatter(s, operator.neg, array, index, value)


def _scatter(s: Specializer, sign: Any, array: Value, index: Value, value: Value) -> Value | None:
    array, number = numeric.unmapped(s, array), _writable(s, value)
    if number is None or not array.type.only(NUMBER):
        return None
    return numeric.write(s, np.add.at, [array, index, s.call(sign, number) if sign else number], Role.ADD_AT)


@handles(numbers.can_cast)
def _can_cast(s: Specializer, source: Value, target: Value, casting: Value) -> Value:
    sources, targets, rule = source.type.dtypes, target.type.dtypes, casting.type.constant
    if sources and targets and rule:
        pairs = [(a, b) for a in sources or () for b in targets or ()]
        if all(np.can_cast(np.result_type(a(0), b), b, rule) for a, b in pairs):
            return Const(True)
    return s.emit(numbers.can_cast, [source, target, casting], BOOL)


@handles(numbers.spread)
def _spread(s: Specializer, d: Value, shape: Value) -> Value:
    """`runtime.numbers.spread`, typed, and dropped where it changes nothing."""
    d = s.call(operator.pos, d) if len(d.type.sites) > _MOST_ALIASES else d
    lengths = shapes.given(kinds.describe(s, shape))
    like = (
        shape.op.args[0]
        if shape.op is not None and shape.op.function in (np.shape, syntax.Attribute("shape"))
        else None
    )
    if shapes.fills(d.type.shape, lengths) or (like is not None and layout.covers(s, d, like)):
        return d
    if d.op is not None and d.op.function is numbers.spread:
        d = d.op.args[0]
    if like is not None and like.type.dtypes == frozenset({np.float32}) and d.type.dtypes == frozenset({float}):
        d = s.call(np.float32, d)  # an array of Python's floats would turn the rest of the sweep into float64
    dtypes = numeric.as_numpy(d.type.dtypes)
    if not lengths and dtypes is not None:  # it may be `d` itself
        dtypes = dtypes.union(d.type.dtypes or ())
    result = Type(ARRAY if lengths else NUMBER, dtypes, lengths)
    return numeric.emit(s, numbers.spread, Arguments([d, shape]), [result], view_of=array_sites(d.type))[0]
