"""How objects, lists and dicts lie in native memory, and how Python copies them there and back.

Each is a *record* of words that starts with a header. All that one variable may refer to share a `Shape`.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count, repeat
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import Form, Number
from s2sgrad.backends.numba.runtime.memory import WORD, Frame, Mail, bytes_at, words_at
from s2sgrad.guards import columns
from s2sgrad.guards.parts import ABSENT, CONTENTS, part
from s2sgrad.runtime.shadows import Field

IDENTITY, VARIANT, LENGTH = range(3)
"""The header. An identity is where the object's adjoints start among those of a sweep, which lasts across kernels."""
PRESENT, FIELDS = range(3, 5)
"""An object with fixed keys has a bit for each field that is set, and then the fields."""
DATA, ROOM, FRONT, MOST, INDEX, INDEX_SIZE, SEQUENCE = range(3, 10)
"""Any other has the address of its items, for how many there is room from there on and before, a deque's `maxlen` or
-1, and a dict's hash index.
"""
VECTOR = 4
"""The words among a sweep's adjoints that describe those of a sequence."""


class Item(NamedTuple):
    """Stands for a field among the arguments of a constructor."""

    key: Hashable


@dataclass(frozen=True)
class Variant:
    """A class of object, and how one that a kernel has made is made in Python: as `make(*args)`."""

    cls: type
    make: Any = None
    args: tuple[Any, ...] = ()
    keys: tuple[Hashable, ...] = ()
    """The order in which its first fields are set."""
    is_frozen: bool = False


@dataclass(frozen=True, eq=False)
class Shape:
    variants: tuple[Variant, ...]
    is_written: bool
    slot: type | None
    """The class of the adjoints of its numbers, if they have any."""

    @cached_property
    def is_inert(self) -> bool:
        """Whether kernels only read such objects, and no sweep keeps anything under their identities."""
        return not self.is_written and self.slot is None and all(each.make is None for each in self.variants)

    @property
    def slot_words(self) -> int:
        """An adjoint follows a word that tells whether it was reached."""
        return 0 if self.slot is None else 1 + np.dtype(self.slot).itemsize // WORD

    @property
    def words(self) -> int:
        raise NotImplementedError

    @property
    def adjoint_words(self) -> int:
        raise NotImplementedError

    def variant_of(self, value: Any) -> int:
        try:
            return self._numbers[type(value)]
        except KeyError:
            raise Deoptimize from None

    @cached_property
    def _numbers(self) -> dict[type, int]:
        return {variant.cls: number for number, variant in enumerate(self.variants)}

    def contents(self, value: Any) -> Any:
        """A shallow copy of what the object holds."""
        raise NotImplementedError

    def refill(self, value: Any, contents: Any) -> None:
        raise NotImplementedError

    def write(self, frame: Frame, record: tuple[Any, int], identity: int, value: Any, contents: Any) -> None:
        """Fill a record, which is given as a block and an offset."""
        raise NotImplementedError

    def write_all(self, frame: Frame, first: tuple[Any, int], identities: Sequence[int], values: Sequence[Any]) -> None:
        """`write`, for records that follow each other."""
        for offset, identity, value in zip(count(first[1], self.words * WORD), identities, values, strict=False):
            self.write(frame, (first[0], offset), identity, value, self.contents(value))

    def _only_variant(self, values: Sequence[Any]) -> int | None:
        """That of objects of one class, which can be read a field at a time."""
        return self.variant_of(values[0]) if len({*map(type, values)}) == 1 else None

    def read(self, frame: Frame, address: int, *, is_new: bool) -> Any:
        """The contents of a record, as Python's objects. Of an object that is not new, what may have changed."""
        raise NotImplementedError

    def make(self, frame: Frame, address: int) -> Any:
        """The object for a new record. Unless it is frozen, it is empty."""
        raise NotImplementedError


class Column(NamedTuple):
    form: Form
    position: int
    is_read: bool
    is_written: bool


@dataclass(frozen=True, eq=False)
class Fields(Shape):
    """Objects, and the tuples, lists and dicts that are reached by constant keys alone."""

    columns: dict[Hashable, Column]
    is_scope: bool = False
    """The object is the home of variables, such as a module's namespace, and the keys are their names."""

    def bit_of(self, key: Hashable) -> int:
        return 1 << list(self.columns).index(key)

    @cached_property
    def _mail(self) -> Mail:
        return Mail([*[np.int64] * FIELDS, *(cls for each in self.columns.values() for cls in each.form.parts)])

    @property
    def words(self) -> int:
        return self._mail.words

    @property
    def adjoint_words(self) -> int:
        return len(self.columns) * self.slot_words

    def _key_in(self, value: Any, key: Any) -> Any:
        if not self.is_scope or isinstance(value, dict):
            return key
        return CONTENTS if isinstance(value, types.CellType) else Field(key)

    def contents(self, value: Any) -> Any:
        if self.is_scope and not isinstance(value, (dict, types.CellType)):
            return {name: getattr(value, str(name), ABSENT) for name in self.columns}
        return {key: part(value, self._key_in(value, key)) for key in self.columns}

    def refill(self, value: Any, contents: Any) -> None:
        for name, item in contents.items():
            key = self._key_in(value, name)
            if type(key) is not Field:
                if item is not ABSENT and isinstance(value, list):
                    value[key : key + 1] = [item]  # one that the kernel has made starts empty
                elif item is not ABSENT:
                    value[key] = item
            elif item is not ABSENT:
                (setattr if self.is_scope else object.__setattr__)(value, str(key), item)
            elif part(value, key) is not ABSENT:
                object.__delattr__(value, str(key))

    def write(self, frame: Frame, record: tuple[Any, int], identity: int, value: Any, contents: Any) -> None:
        length = len(value) if isinstance(value, (tuple, list, dict)) else 0
        numbers, bit = [identity, self.variant_of(value), length, 0], 1
        for column, item in zip(self.columns.values(), contents.values(), strict=True):
            if column.is_read and item is not ABSENT:
                numbers[PRESENT] |= bit
                numbers += column.form.split_held(item, frame)
            else:
                numbers += [0] * len(column.form.parts)
            bit <<= 1
        self._mail.write(record[0], numbers, record[1])

    def write_all(self, frame: Frame, first: tuple[Any, int], identities: Sequence[int], values: Sequence[Any]) -> None:
        variant = self._only_variant(values) if not self.is_scope else None
        held = {key: columns.column(values, key) for key in self.columns if variant is not None}
        if variant is None or any(
            id(ABSENT) in map(id, items) or not self.columns[key].is_read for key, items in held.items()
        ):
            super().write_all(frame, first, identities, values)
            return
        lengths = map(len, values) if isinstance(values[0], (tuple, list, dict)) else repeat(0)
        parts = [each for key, items in held.items() for each in self.columns[key].form.split_all(items, frame)]
        _put(first, self._mail.rows([identities, repeat(variant), lengths, repeat(2 ** len(held) - 1), *parts]))

    def read(self, frame: Frame, address: int, *, is_new: bool) -> Any:
        numbers = list(self._mail.read(bytes_at(address, self.words), 0))
        contents, start = dict.fromkeys(self.variants[numbers[VARIANT]].keys if is_new else (), ABSENT), FIELDS
        for position, (key, column) in enumerate(self.columns.items()):
            if numbers[PRESENT] >> position & 1 and (is_new or column.is_written):
                contents[key] = column.form.join(iter(numbers[start:]), frame)
            start += len(column.form.parts)
        return contents

    def make(self, frame: Frame, address: int) -> Any:
        variant = self.variants[words_at(address, FIELDS)[VARIANT]]
        items = self.read(frame, address, is_new=True) if variant.is_frozen else {}
        return variant.make(*(items[arg.key] if type(arg) is Item else arg for arg in variant.args))


@dataclass(frozen=True, eq=False)
class Items(Shape):
    """Lists, tuples and deques of any length, whose items have one form."""

    item: Form

    @cached_property
    def _mail(self) -> Mail:
        return Mail(self.item.parts)

    @property
    def width(self) -> int:
        """The words of one item."""
        return self._mail.words

    @property
    def words(self) -> int:
        return SEQUENCE

    @property
    def adjoint_words(self) -> int:
        return VECTOR

    def contents(self, value: Any) -> Any:
        return list(value)

    def refill(self, value: Any, contents: Any) -> None:
        value.clear()
        value.extend(contents)

    def _columns(self, frame: Frame, contents: Any) -> Sequence[Sequence[Any]]:
        return self.item.split_all(contents, frame)

    def _placed(self, frame: Frame, contents: Any) -> int:
        """The address of a copy of these items."""
        *start, address = frame.crossing.allocate(len(contents) * self.width)
        if contents and self.width:
            _put(start, self._mail.rows(self._columns(frame, contents)))
        return address  # type: ignore[no-any-return]

    def write(self, frame: Frame, record: tuple[Any, int], identity: int, value: Any, contents: Any) -> None:
        length, most, data = len(contents), getattr(value, "maxlen", None), self._placed(frame, contents)
        header = identity, self.variant_of(value), length, data, length, 0, -1 if most is None else most, 0, 0
        _HEADER.write(record[0], header, record[1])

    def write_all(self, frame: Frame, first: tuple[Any, int], identities: Sequence[int], values: Sequence[Any]) -> None:
        if (variant := self._only_variant(values)) is None or not isinstance(values[0], (list, tuple)):
            super().write_all(frame, first, identities, values)
            return
        lengths, start = list(map(len, values)), self._placed(frame, columns.all_items(values))
        data = accumulate(map((self.width * WORD).__mul__, lengths), initial=start)
        _put(first, _HEADER.rows([identities, repeat(variant), lengths, data, lengths, *map(repeat, (0, -1, 0, 0))]))

    def _read(self, address: int) -> tuple[Iterator[Any], int]:
        header = words_at(address, SEQUENCE)
        length = header[LENGTH]
        return self._mail.repeated(length).read(bytes_at(header[DATA], length * self.width), 0), length

    def read(self, frame: Frame, address: int, *, is_new: bool) -> Any:
        (numbers, length), form = self._read(address), self.item
        if isinstance(form, Number) and not form.is_tagged and not form.boxed:
            return list(map(form.widest, numbers))
        return [form.join(numbers, frame) for _ in range(length)]

    def make(self, frame: Frame, address: int) -> Any:
        header = words_at(address, SEQUENCE)
        variant = self.variants[header[VARIANT]]
        if variant.is_frozen:
            return tuple.__new__(variant.cls, self.read(frame, address, is_new=True))
        if variant.cls is collections.deque:
            return collections.deque(maxlen=None if header[MOST] < 0 else header[MOST])
        return variant.make(*variant.args)


@dataclass(frozen=True, eq=False)
class Entries(Items):
    """Dicts that grow, or whose keys vary. An item is a key, of integers, followed by its value."""

    key: Form

    @cached_property
    def _mail(self) -> Mail:
        return Mail((*self.key.parts, *self.item.parts))

    def contents(self, value: Any) -> Any:
        return dict(value)

    def refill(self, value: Any, contents: Any) -> None:
        value.clear()
        value.update(contents)

    def _columns(self, frame: Frame, contents: Any) -> Sequence[Sequence[Any]]:
        return *self.key.split_all(list(contents), frame), *self.item.split_all(list(contents.values()), frame)

    def read(self, frame: Frame, address: int, *, is_new: bool) -> Any:
        numbers, length = self._read(address)
        return {self.key.join(numbers, frame): self.item.join(numbers, frame) for _ in range(length)}


_HEADER = Mail([np.int64] * SEQUENCE)


def _put(start: Sequence[Any], rows: bytes) -> None:
    block, offset = start
    block.data[offset : offset + len(rows)] = rows
