"""Ops on the objects, lists and dicts that have a native shape, and on the variables of a module or a closure."""

from __future__ import annotations

import collections
import enum
import operator
import types
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.backends.numba.ir.builder import CHANGES_OBJECTS, READS_OBJECTS
from s2sgrad.backends.numba.ir.formulas import counting
from s2sgrad.backends.numba.ir.values import INTEGER, NOTHING_HELD, Aggregate, LoweredValue, variables
from s2sgrad.backends.numba.lower.holding import Holding
from s2sgrad.backends.numba.lower.object_layouts import is_key, key_in, makes_object, variant_made_by
from s2sgrad.backends.numba.routines import objects
from s2sgrad.backends.numba.runtime.forms import Fixed, Form, Number, Unsupported
from s2sgrad.backends.numba.runtime.references import Handle, Ref
from s2sgrad.backends.numba.runtime.shapes import Entries, Fields, Items, Shape, Variant
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, ContainerLiteral, Op, Role, Value
from s2sgrad.ir.types import INERT, NONE, TEXT, Type
from s2sgrad.runtime import python
from s2sgrad.runtime.shadows import Field

_TRUTHS = (bool, operator.truth, syntax.is_true)


@dataclass(frozen=True)
class Keys(Form):
    """An iterator over a dict, which only a loop can use."""

    table: Held


@dataclass(frozen=True)
class Held:
    """An object, while ops on it are lowered."""

    b: Holding
    number: int
    record: Value

    @staticmethod
    def of(b: Holding, lowered: LoweredValue) -> Held:
        assert isinstance(lowered.form, Ref)
        return Held(b, lowered.form.shape, lowered.parts[0])

    @staticmethod
    def scope(b: Holding, home: Any) -> Held | None:
        number = b.objects.number_of_scope(home)
        return None if number is None else Held.of(b, b.given(home, Ref(number), "variables"))

    @property
    def shape(self) -> Any:
        return self.b.shape_at(self.number)

    def asks(self, cls: type, routine: Any, *args: Value) -> Value:
        return self.b.call(cls, routine, *args, effects=READS_OBJECTS)

    def changes(self, routine: Any, *args: Value) -> Value:
        return self.b.call(np.int64, routine, *args, effects=CHANGES_OBJECTS)

    @property
    def length(self) -> Value:
        length = self.b.bounded(self.asks(np.int64, objects.length_of, self.record), 2**46)
        self.b.floors[length] = 0
        return length

    @property
    def width(self) -> Value:
        return Const(self.shape.width)

    def key_parts(self, key: LoweredValue, type: Type) -> tuple[Value, ...]:
        form = self.shape.key
        is_member = isinstance(type.cls, enum.EnumType) and class_attribute(type.cls, "__eq__") is object.__eq__
        if not (is_key(form) or (form == Handle() and type.only(TEXT | INERT) and (type.cls is str or is_member))):
            raise Unsupported("uses a dict whose keys are not all strings, enums, integers or tuples of integers")
        return self.b.convert(key, form)

    def fetch(self, address: Value, start: int, form: Form, like: Value) -> LoweredValue:
        parts = variables(form, like.name)
        if parts:
            self.b.do(objects.fetch, [address, Const(start), *map(Const, form.parts)], READS_OBJECTS, parts)
        return self.b.restored(form, iter(parts), like)

    def _put(self, address: Value, start: int, parts: Sequence[Value]) -> None:
        if parts:
            self.b.do(objects.put, [address, Const(start), *parts], CHANGES_OBJECTS)

    def _stored(self, item: LoweredValue, form: Form) -> list[Value]:
        return list(self.b.flattened(item, form, self.b.heap))

    def _column(self, key: Hashable) -> Any:
        if key not in self.shape.columns:
            raise Unsupported(f"uses `{key}`, which only Python can find on this object")
        return self.shape.columns[key]

    def load(self, key: Value, given: LoweredValue, like: Value) -> LoweredValue:
        shape = self.shape
        if isinstance(shape, Fields):
            return self.load_field(key_in(key), like)
        if key.type.constant == Field("default_factory") and like.type.known is not None:
            return LoweredValue(Fixed(like.type.known.value))
        if key.type.cls is Field:
            raise Unsupported(f"reads `.{key.type.constant}` of a container")
        if isinstance(shape, Entries):
            entry = self.changes(objects.entry, self.b.heap, self.record, self.width, *self.key_parts(given, key.type))
            return self.fetch(entry, len(shape.key.parts), shape.item, like)
        return self.fetch(self._item(given), 0, shape.item, like)

    def load_field(self, key: Hashable, like: Value) -> LoweredValue:
        column = self._column(key)
        error = AttributeError if type(key) is Field else KeyError
        is_caught_alike = error is AttributeError or self.shape.variants[0].cls is dict
        self.b.require(self.has_field(key), *[error] * (is_caught_alike and self._has_no_default(key)))
        return self.fetch(self.record, column.position, column.form, like)

    def _has_no_default(self, key: Hashable) -> bool:
        classes = [variant.cls for variant in self.shape.variants]
        is_plain = not self.shape.is_scope and types.CellType not in classes
        return is_plain and not (type(key) is Field and any(hasattr(cls, str(key)) for cls in classes))

    def has_field(self, key: Hashable) -> Value:
        if not self._column(key).is_read:
            raise Unsupported(f"asks whether an object has `{key}`")
        return self.asks(np.bool_, objects.has_field, self.record, Const(self.shape.bit_of(key)))

    def _item(self, index: LoweredValue) -> Value:
        return self.asks(np.int64, objects.item, self.record, self.width, self.b.spell(self.b.position(index)))

    def store(self, key: Value, given: LoweredValue, item: LoweredValue) -> None:
        shape = self.shape
        if isinstance(shape, Fields):
            self.store_field(key_in(key), item)
        elif key.type.cls is Field:
            raise Unsupported(f"assigns `.{key.type.constant}` of a container")
        elif isinstance(shape, Entries):
            self.store_entry(self.key_parts(given, key.type), item)
        else:
            parts = self._stored(item, shape.item)
            self._put(self._item(given), 0, parts)

    def store_field(self, key: Hashable, item: LoweredValue) -> None:
        column = self._column(key)
        args = self.record, Const(self.shape.bit_of(key)), Const(column.position), *self._stored(item, column.form)
        self.b.do(objects.set_field, args, CHANGES_OBJECTS)

    def store_entry(self, key: Sequence[Value], item: LoweredValue) -> None:
        parts = self._stored(item, self.shape.item)
        self._put(self.changes(objects.entry_for, self.b.heap, self.record, self.width, *key), len(key), parts)

    def append(self, item: LoweredValue) -> None:
        parts = self._stored(item, self.shape.item)
        self._put(self.changes(objects.appended, self.b.heap, self.record, self.width), 0, parts)

    def at(self, position: Value, form: Form, like: Value) -> LoweredValue:
        """What an item starts with: the whole of it, or the key of an entry."""
        return self.fetch(self.asks(np.int64, objects.item_at, self.record, self.width, position), 0, form, like)

    def is_among(self, classes: Any) -> Value:
        """`isinstance`"""
        fits = [issubclass(variant.cls, classes) for variant in self.shape.variants]
        if len(set(fits)) == 1:
            return Const(fits[0])
        mask = Const(sum(fit << number for number, fit in enumerate(fits)))
        bits = self.b.integer(operator.rshift, mask, self.asks(np.int64, objects.variant_of, self.record))
        return self.b.cast(self.b.integer(operator.and_, bits, Const(1)), np.bool_)


def new(b: Holding, number: int, variant: Variant, items: dict[Hashable, LoweredValue]) -> LoweredValue:
    shape: Shape = b.shape_at(number)
    kind = Const(shape.variants.index(variant))
    if isinstance(shape, Fields):
        present = sum(map(shape.bit_of, items))
        args: tuple[Value, ...] = kind, *map(Const, (len(items), present, shape.words, shape.adjoint_words))
        held = Held(b, number, b.call(np.int64, objects.new_object, b.heap, *args, effects=CHANGES_OBJECTS))
        for key, item in items.items():
            column = shape.columns[key]
            held._put(held.record, column.position, held._stored(item, column.form))
        return LoweredValue(Ref(number), (held.record,))
    assert isinstance(shape, Items)
    most = items.pop(Field("maxlen"), NOTHING_HELD)
    items.pop(Field("default_factory"), None)
    limit = Const(-1) if most == NOTHING_HELD else b.spell(b.position(most))
    if most != NOTHING_HELD:
        b.require_natural(b.affine(limit))
    args = kind, Const(shape.width), Const(len(items)), limit
    held = Held(b, number, b.call(np.int64, objects.new_sequence, b.heap, *args, effects=CHANGES_OBJECTS))
    for key, item in items.items():
        if isinstance(shape, Entries):
            held.store_entry(held.key_parts(b.get(Const(key)), Const(key).type), item)
        else:
            held.append(item)
    return LoweredValue(Ref(number), (held.record,))


def of_aggregate(b: Holding, given: Aggregate, form: Ref) -> LoweredValue:
    """A tuple that an op such as `np.shape` gives, where it is indexed at run time."""
    shape = b.shape_at(form.shape)
    variant = next((each for each in shape.variants if each.cls is given.cls), None)
    if variant is None or not isinstance(shape, Items):
        raise Unsupported("has a variable that holds values of different kinds")
    return new(b, form.shape, variant, dict(enumerate(given.items)))


def as_array(b: Holding, given: LoweredValue, type: Type) -> LoweredValue | None:
    """A sequence of numbers of one class, as NumPy would read it."""
    held = Held.of(b, given)
    form = getattr(held.shape, "item", None)
    if (
        isinstance(held.shape, Entries)
        or not isinstance(form, Number)
        or form.is_complex
        or len({*map(np.dtype, form.classes)}) > 1
    ):
        return None
    b.require_natural((length := b.affine(held.length)) - (not form.is_float))  # an empty list makes floats
    view = b.allocate(form.storage, [length])
    with counting(b, length) as position:
        b.store(view, [position], held.at(b.spell(position), form, Value(type)).value)
    return LoweredValue.array(view)


def lower(b: Holding, op: Op, operands: Sequence[LoweredValue]) -> list[LoweredValue] | None:
    """The results, or `None` if this is no such op."""
    if isinstance(op.function, syntax.Scoped):
        held = Held.scope(b, op.function.home) if b.objects.is_followed(op) else None
        if held is None:
            return None
        if operands:
            held.store_field(op.function.name, operands[0])
        return [held.load_field(op.function.name, result) for result in op.results]
    if makes_object(op):
        number = b.objects.number_of(op.result.type)
        return None if number is None else [_made(b, op, operands, number)]
    if not operands or not isinstance(operands[0].form, Ref):
        return None
    held = Held.of(b, operands[0])
    if op.rule in (Role.LOAD, Role.ENTRY):
        return [held.load(op.args[1], operands[1], op.result)]
    if op.effects.writes:
        return [] if _changed(held, op, operands) else None
    answer = _answer(held, op, operands)
    if isinstance(answer, Value):
        return [LoweredValue(INTEGER, (answer,)) if op.result.type.is_integer else LoweredValue.element(answer, bool)]
    return None if answer is None else [answer]


def _made(b: Holding, op: Op, operands: Sequence[LoweredValue], number: int) -> LoweredValue:
    variant = variant_made_by(op)
    assert variant is not None
    if op.rule is Role.COPY:
        held = Held.of(b, operands[0])
        kind = Const(held.shape.variants.index(variant))
        return LoweredValue(Ref(number), (held.changes(objects.copied, b.heap, held.record, kind, held.width),))
    keys = op.rule.keys if isinstance(op.rule, ContainerLiteral) else ()
    return new(b, number, variant, {key: item for key, item in zip(keys, operands, strict=False) if key is not None})


def _changed(held: Held, op: Op, operands: Sequence[LoweredValue]) -> bool:
    b, function, shape = held.b, op.function, held.shape
    classes = [site.cls or object for site in op.args[0].type.sites & op.effects.writes or op.args[0].type.sites]
    is_sequence = isinstance(shape, Items) and not isinstance(shape, Entries)
    if any(issubclass(cls, tuple) for cls in classes):
        return False
    if function == syntax.Method("append") and is_sequence:
        held.append(operands[1])
    elif op.rule is Role.STORE and len(operands) == 3:
        if op.args[1].type.cls is Field and not all(_accepts(cls, op) for cls in classes):
            return False
        held.store(op.args[1], *operands[1:])
    elif op.rule is Role.SHIFT and is_sequence:
        held.changes(objects.shift, b.heap, held.record, held.width, operands[1].value)
    elif function in (syntax.Method("pop"), syntax.Method("clear")) and len(operands) == 1 and is_sequence:
        length = Const(0) if function.name == "clear" else b.integer(operator.sub, held.length, Const(1))
        b.do(objects.shorten, [held.record, length], CHANGES_OBJECTS)
    else:
        return False
    return True


def _accepts(cls: type, store: Op) -> bool:
    """Whether Python would simply store the attribute."""
    found = class_attribute(cls, str(store.args[1].type.constant))
    if store.function is not syntax.set_field and hasattr(class_attribute(cls, "__setattr__"), "__code__"):
        return False
    has_room = bool(cls.__dictoffset__) and (found is ABSENT or not hasattr(found, "__set__"))
    return has_room or isinstance(found, types.MemberDescriptorType) or cls is types.CellType


def _answer(held: Held, op: Op, operands: Sequence[LoweredValue]) -> Value | LoweredValue | None:
    """The result of an op that only looks at an object."""
    b, function, shape = held.b, op.function, held.shape
    is_container = all(issubclass(each.cls, (list, tuple, dict, collections.deque)) for each in shape.variants)
    if function in (len, python.next_slot) and is_container:
        return held.length
    if function in (*_TRUTHS, operator.not_) and is_container and not op.args[0].type.may_be(NONE):
        return b.compare(operator.ne if function in _TRUTHS else operator.eq, held.length, Const(0))
    if function is isinstance and operands[1].is_constant and not op.args[0].type.may_be(NONE):
        return held.is_among(operands[1].constant)
    if function is python.has_field and isinstance(shape, Fields):
        return held.has_field(Field(operands[1].constant))
    if function is python.slot and is_container:
        return held.asks(np.int64, objects.position_in, held.record, b.spell(b.position(operands[1])))
    if function is python.is_full:
        return held.asks(np.bool_, objects.is_full, held.record)
    if function is operator.contains and isinstance(shape, Entries):
        key = held.key_parts(operands[1], op.args[1].type)
        return b.compare(operator.ge, held.changes(objects.find, b.heap, held.record, held.width, *key), Const(0))
    if function is operator.contains and shape.variants[0].cls is dict and key_in(op.args[1]) is not EVERY:
        return held.has_field(key_in(op.args[1]))
    if function is iter and isinstance(shape, Entries):
        return LoweredValue(Keys(held))
    return None
