"""Reading and writing parts of arrays, and their attributes."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis import indexing
from s2sgrad.analysis.indexing import Indexing
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Op, Region, Role, Value, same_value
from s2sgrad.ir.types import ARRAY, BOOL, INERT, INT, NUMBER, OBJECT, SCALAR, TAINTED, Dim, Type, constant_type
from s2sgrad.rules import shapes
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime import nests, numbers
from s2sgrad.specialize import calls, containers, labelled, numeric, opaque, operators

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


_MOST_ALIASES = 32
"""The adjoint of a long sum may be any of the arrays before it. Past so many it is copied, to keep its type small."""


def kind_of_index(s: Specializer, index: Value) -> Indexing:
    return indexing.classify(indexing.index_items(s.heap, index.type))


def _by_label(s: Specializer, array: Value) -> bool:
    return labelled.is_labelled(array) and not s.backward and not s.frame.is_rule


def get_item(s: Specializer, array: Value, index: Value) -> Value:
    if _by_label(s, array):
        return labelled.refuse(s, "a subscript goes by label in")
    items = indexing.index_items(s.heap, index.type)
    kind, result = indexing.classify(items), indexing.indexed_type(array.type, items)
    is_view = kind is Indexing.BASIC and result.only(ARRAY) and not array.type.only(SCALAR)
    may_be_view = kind is not Indexing.FANCY and result.may_be(ARRAY) and (is_view or not s.setting.assuming)
    only_slices = kind is Indexing.BASIC and result.shape is not None and not any(map(_picks, items or ()))
    return numeric.emit(
        s,
        operator.getitem,
        calls.Arguments([array, index]),
        [result],
        active=s.is_active(array),
        view_of=array_sites(array.type) if may_be_view else (),
        fresh=not (is_view and (array.type.only(ARRAY) or s.setting.assuming)),
        raises=not only_slices,
        rule=Role.INDEX,
    )[0]


def _picks(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def write(s: Specializer, function: Any, args: list[Value], rule: Role | None) -> Value:
    """An op that changes its first argument by its last."""
    sites = array_sites(args[0].type)
    if rule is not None and s.is_active(args[-1]):
        s.heap.activate(sites)
    reads = frozenset(s.heap.reachable(arg.type for arg in args))
    effects = Effects(reads=reads, writes=s.heap.write(sites), raises=not s.backward)
    s.emit_many(function, args, [], effects=effects, rule=rule)
    return Const(None)


def _writable(s: Specializer, value: Value) -> Value | None:
    """The value as a number, if it has to be one; `None` if only a call resolved at run time can write it."""
    if not s.is_active(value):
        return value
    return numeric.as_number(s, value) if numeric.is_coercible(s, value) or value.type.may_be(TAINTED) else None


def set_item(s: Specializer, array: Value, index: Value, value: Value) -> Value:
    if _by_label(s, array):
        return labelled.refuse(s, "a subscript goes by label in")
    made = value.op
    if made is not None and _reads(made, array, index) and made.effects.allocates is None and value.type.only(ARRAY):
        return Const(None)  # the last step of `a[1:] += b` writes a view onto itself
    if _fuse_increment(s, array, index, value):
        return Const(None)
    number = _writable(s, value)
    if number is None:
        return opaque.call_library(s, operator.setitem, calls.Arguments([array, index, value]), writes=True)
    return write(s, operator.setitem, [array, index, number], Role.WRITE)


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
    if read not in s.nodes[-200:] or not (value.type.only(SCALAR) or s.setting.assuming):
        return False
    start = len(s.nodes) - 1 - s.nodes[::-1].index(read)
    if any(op.effects.changes_state for op in Region(tuple(s.nodes[start:])).ops()):
        return False
    del s.nodes[-1], s.nodes[start]
    function, role = (
        (syntax.add_item, Role.ADD) if total.function is operator.add else (syntax.subtract_item, Role.SUBTRACT)
    )
    write(s, function, [array, index, total.args[1]], role)
    return True


def update(s: Specializer, name: str, array: Value, operand: Value) -> Value:
    """`array += operand` and the like."""
    if _by_label(s, array) and not operand.type.only(SCALAR):
        return labelled.refuse(s, "an update in place is made to")
    function, active = getattr(operator, f"__i{name}__"), s.is_active(array, operand)
    number = _writable(s, operand)
    if number is None or (not active and not operand.type.only(NUMBER)):
        opaque.call_library(s, function, calls.Arguments([array, operand]), writes=True)
    elif not active or name in ("add", "sub"):
        write(s, function, [array, number], {"add": Role.ADD, "sub": Role.SUBTRACT}.get(name))
    else:
        s.call(np.copyto, array, operators.binary(s, name, array, number))
    return array


def add_at(s: Specializer, sign: Any, array: Value, index: Value, value: Value) -> Value | None:
    array, number = numeric.unmapped(s, array), _writable(s, value)
    if number is None or not array.type.only(NUMBER):
        return None
    return write(s, np.add.at, [array, index, s.call(sign, number) if sign else number], Role.ADD_AT)


def can_cast(s: Specializer, source: Value, target: Value, casting: Value) -> Value:
    sources, targets, rule = source.type.dtypes, target.type.dtypes, casting.type.constant
    if s.setting.assuming or (sources and targets and rule):
        pairs = [(a, b) for a in sources or () for b in targets or ()]
        if all(np.can_cast(np.result_type(a(0), b), b, rule) for a, b in pairs):
            return Const(True)
    return s.emit(numbers.can_cast, [source, target, casting], BOOL)


# Attributes


def same_shaped(s: Specializer, value: Value, past_names: bool = False) -> Value:
    """In a rule, the earliest value that surely has this one's shape. Then this one need not be kept for its shape."""
    path = []
    while s.backward and (value, past_names) not in s.shaped_like and (earlier := _shaped_by(value, past_names)):
        path.append((value, past_names))
        value = earlier
    value = s.shaped_like.get((value, past_names), value)
    s.shaped_like.update(dict.fromkeys(path, value))
    return value


def note_same_shape(s: Specializer, value: Value, like: Value) -> None:
    s.shaped_like[value, True] = same_shaped(s, like, True)


def _is_elementwise(op: Op) -> bool:
    entries = REGISTRY.find(op.function)
    return bool(entries) and isinstance(entries[0], Elementwise) and len(op.args) == len(entries[0].partials)


def _shaped_by(value: Value, past_names: bool) -> Value | None:
    op = value.op
    if op is None or not (past_names or value.name is None or op.function is nests.snapshot):
        return None
    if op.function in (nests.snapshot, syntax.same, numbers.repair):
        return op.args[0] if op.args[0].type.only(NUMBER) else None
    if value.type.shape == () or not _is_elementwise(op):
        return None
    arrays = list(dict.fromkeys(arg for arg in op.args if arg.type.shape != ()))
    full = arrays if len(arrays) == 1 else [arg for arg in arrays if shapes.fills(arg.type.shape, value.type.shape)]
    return full[0] if full else None


def _length_type(dim: Dim) -> Type:
    return constant_type(dim) if isinstance(dim, int) else replace(INT, size=dim)


def _spelled(value: Value, name: str) -> Any:
    """Python's own numbers lack the attributes of NumPy's."""
    return getattr(np, name) if value.type.may_be_python_number else syntax.Attribute(name)


def alternatives(s: Specializer, value: Value) -> frozenset[tuple[type, tuple[int, ...]]]:
    """The empty arrays that it may be instead. Their adjoints hold nothing, so a backward sweep need not ask."""
    return frozenset() if s.backward else value.type.if_empty


def attribute(s: Specializer, value: Value, name: str) -> Value | None:
    """The attributes that tell of an array's layout, and not of its numbers."""
    shape, dtypes, empties = value.type.shape, value.type.dtypes, alternatives(s, value)
    fixed = shape is not None and all(isinstance(dim, int) for dim in shape) and not empties
    rank = value.type.rank if all(len(other) == value.type.rank for _, other in empties) else None
    if name == "ndim":
        return s.emit(_spelled(value, name), [same_shaped(s, value)], INT) if rank is None else Const(rank)
    if name == "size":
        if fixed:
            return Const(math.prod(shape))  # type: ignore[arg-type]
        found = _length_type(shape[0]) if shape is not None and len(shape) == 1 else INT
        return s.emit(_spelled(value, name), [value := same_shaped(s, value)], found)
    if name == "shape":
        if fixed:
            return s.constant(shape)
        site = s.heap.site(s.point(("shape", rank)), tuple, length=rank)
        for axis, dim in enumerate(shape or ()):
            s.heap.initialise(site, axis, _length_type(dim))
        if shape is None:
            s.heap.initialise(site, EVERY, INT)
        source = same_shaped(s, value)
        return s.emit(_spelled(source, name), [source], Type(OBJECT, sites=frozenset({site})))
    if name == "dtype":
        if dtypes is not None and len({np.dtype(dtype) for dtype in dtypes.union(dict(empties))}) == 1:
            return Const(np.dtype(next(iter(dtypes))))
        return s.emit(
            np.result_type if value.type.may_be_python_number else syntax.Attribute(name), [value], Type(INERT)
        )
    return None


def length(s: Specializer, array: Value) -> Value:
    shape = array.type.shape
    return s.emit(
        len, [array], _length_type(shape[0]) if shape else INT, effects=Effects(raises=not shape and not s.backward)
    )


def spread(s: Specializer, d: Value, shape: Value) -> Value:
    """`runtime.numbers.spread`, typed, and dropped where it changes nothing."""
    d = s.call(operator.pos, d) if len(d.type.sites) > _MOST_ALIASES else d
    lengths = shapes.given(containers.describe(s, shape))
    like = (
        shape.op.args[0]
        if shape.op is not None and shape.op.function in (np.shape, syntax.Attribute("shape"))
        else None
    )
    if shapes.fills(d.type.shape, lengths) or (like is not None and covers(s, d, like)):
        return d
    if d.op is not None and d.op.function is numbers.spread:
        d = d.op.args[0]
    if like is not None and like.type.dtypes == frozenset({np.float32}) and d.type.dtypes == frozenset({float}):
        d = s.call(np.float32, d)  # an array of Python's floats would turn the rest of the sweep into float64
    dtypes = as_numpy(d.type.dtypes)
    if not lengths and dtypes is not None:  # it may be `d` itself
        dtypes = dtypes.union(d.type.dtypes or ())
    result = Type(ARRAY if lengths else NUMBER, dtypes, lengths)
    return numeric.emit(s, numbers.spread, calls.Arguments([d, shape]), [result], view_of=array_sites(d.type))[0]


def as_numpy(dtypes: frozenset[type] | None) -> frozenset[type] | None:
    return None if dtypes is None else frozenset(np.dtype(dtype).type for dtype in dtypes)


def covers(s: Specializer, value: Value, like: Value) -> bool:
    """Given that `value` broadcasts to the shape of `like`: whether it surely has that shape."""
    if value is like or shapes.fills(value.type.shape, like.type.shape):
        return True
    model, operands = same_shaped(s, like, True), [value]
    for _ in range(4):  # it has the shape if anything that it was computed from, element by element, has
        if any(
            same_shaped(s, each, True) is model or shapes.fills(each.type.shape, like.type.shape) for each in operands
        ):
            return True
        operands = [
            arg
            for each in operands
            if each.op and _is_elementwise(each.op)
            for arg in each.op.args
            if arg.type.shape != ()
        ]
    return False
