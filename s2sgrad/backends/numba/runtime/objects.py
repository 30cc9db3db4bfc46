"""The objects that cross between Python and the kernels of one call of a derivative.

Between kernels, Python's objects are the real ones. A kernel starts from copies of those that it can reach, and what
it changes is written back when it ends. All that lasts from one kernel to the next is each object's *identity*, under
which the sweeps keep its adjoints.
"""

from __future__ import annotations

import itertools
import operator
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from s2sgrad.backends.numba.runtime.adjoints import ARRAY_WORDS, Adjoints, Known
from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.memory import POOL_WORDS, WORD, Frame, Mail, view_of, words_at
from s2sgrad.backends.numba.runtime.references import Owned, Reference
from s2sgrad.backends.numba.runtime.shapes import IDENTITY, VARIANT, Entries, Shape
from s2sgrad.backends.numba.runtime.streams import Streams
from s2sgrad.runtime.shadows import owner

COUNTER = POOL_WORDS
"""The *heap* is the pool of the objects that a kernel makes. This further word is the next identity."""
START, SIZE, OWNER_WORDS = range(1, 4)
"""The header of an array's memory has its identity, and then where it starts and its bytes."""
_OWNER = Mail([np.int64] * OWNER_WORDS)
_FIRST_BLOCK = 4096


class Objects:
    """A derivative makes one on each call, and gives it to the kernels that hold references."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self.shapes = shapes
        self.handles: list[Any] = [None]
        self._numbers: dict[Any, int] = {}
        self.heap = np.zeros(COUNTER + 1, np.int64)
        self.known: dict[int, Known] = {}
        """The objects that Python holds, by identity."""
        self.identities: dict[int, int] = {}
        """The other way round, by `id`."""
        self.inert: dict[int, Any] = {}
        """The objects of inert shapes, by `id`. The identity of each is minus that."""
        self.sweeps: weakref.WeakKeyDictionary[Any, Adjoints] = weakref.WeakKeyDictionary()
        self.lock = threading.RLock()
        """Several threads may run one pullback."""

    def handle_of(self, value: Any) -> int:
        number = self._numbers.setdefault(value if type(value) is str else id(value), len(self.handles))
        if number == len(self.handles):
            self.handles.append(value)
        return number

    def identity_of(self, known: Known, words: int) -> int:
        """One object may come in two shapes, as long as neither is written. Each then has its own adjoints."""
        identity = self.identities.get(id(known.value))
        if identity is not None and self.known[identity].shape is known.shape:
            return identity
        if identity is not None and any(each.shape and each.shape.is_written for each in (known, self.known[identity])):
            raise Deoptimize
        identity = int(self.heap[COUNTER])
        self.heap[COUNTER] = identity + max(words, 1)
        self.remember(identity, known)
        return identity

    def remember(self, identity: int, known: Known) -> None:
        self.known[identity], self.identities[id(known.value)] = known, identity

    def forget_after(self, count: int) -> None:
        for identity in list(self.known)[count:]:
            self.identities.pop(id(self.known.pop(identity).value), None)


@dataclass(frozen=True)
class Heap(Reference):
    """The form of the `Objects`, which come before any other input."""

    def split(self, value: Any, frame: Frame) -> tuple[Any, ...]:
        if value is None:
            return (0,)
        frame.crossing = Crossing(value, frame)
        return (value.heap.ctypes.data,)


class Crossing:
    """What one run of a kernel has copied in, and copies out."""

    def __init__(self, objects: Objects, frame: Frame) -> None:
        self.objects, self._frame = objects, weakref.proxy(frame)
        self.tables: dict[int, tuple[Any, Adjoints]] = {}
        """The table of each sweep that the kernel takes part in, with its native half."""
        self._addresses: dict[tuple[int, Any], int] = {}
        self._entered: dict[int, tuple[Any, Shape, Any]] = {}
        """By address: each object, with its shape and its contents on entry."""
        self._unwritten: list[tuple[Any, Shape, int, tuple[Any, int], int]] = []
        self._inert: dict[int, dict[int, int]] = defaultdict(lambda: {id(None): 0})
        """For each inert shape, the addresses of its objects by `id`."""
        self._batches: list[tuple[Shape, tuple[Any, int], dict[int, Any]]] = []
        self._unfilled: list[tuple[Any, Shape, int]] = []
        self._arrays: dict[tuple[Any, ...], Any] = {}
        self._visitors: dict[int, Any] | None = None
        """While Python is only shown objects: those made for the purpose."""
        self._blocks: list[Any] = []
        self._start = self._used = self._size = 0
        self._is_filling = False
        objects.lock.acquire()
        frame.on_exit.append(objects.lock.release)
        frame.on_restart.append(partial(objects.forget_after, len(objects.known)))

    @cached_property
    def streams(self) -> Streams:
        return Streams(self._frame)

    # From Python

    def allocate(self, words: int) -> tuple[Any, int, int]:
        """A block, an offset into it, and the address of that."""
        if not self._blocks or self._used + words * WORD > self._size:
            self._size = max(words * WORD, 2 * min(self._size, 2**20), _FIRST_BLOCK)
            self._blocks.append(np.empty(self._size, np.uint8))
            self._start, self._used = self._blocks[-1].ctypes.data, 0
        offset, self._used = self._used, self._used + words * WORD
        return self._blocks[-1], offset, self._start + offset

    def enter(self, value: Any, number: int) -> int:
        """The address of the object's record, which `settle` fills."""
        if (shape := self.objects.shapes[number]).is_inert:
            return self.enter_all([value], number)[0]
        if (id(value), number) not in self._addresses:
            identity = self.objects.identity_of(Known(value, shape), shape.adjoint_words)
            block, offset, address = self.allocate(shape.words)
            self._addresses[id(value), number] = address
            self._unwritten.append((value, shape, address, (block, offset), identity))
        return self._addresses[id(value), number]

    def enter_all(self, values: Sequence[Any], number: int) -> list[int]:
        """`enter` for many values, of which any may be `None`."""
        if not (shape := self.objects.shapes[number]).is_inert:
            return [0 if value is None else self.enter(value, number) for value in values]
        ids, addresses = list(map(id, values)), self._inert[number]
        new = dict(zip(ids, values, strict=True))
        for known in addresses.keys() & new.keys():
            del new[known]
        if new:
            block, offset, address = self.allocate(len(new) * shape.words)
            addresses.update(zip(new, itertools.count(address, shape.words * WORD)))
            self.objects.inert.update(new)
            last, (earlier, start), batch = self._batches[-1] if self._batches else (None, (None, 0), new)
            if last is shape and earlier is block and start + len(batch) * shape.words * WORD == offset:
                batch.update(new)  # as the left children and the right ones are
            else:
                self._batches.append((shape, (block, offset), new))
        return list(map(addresses.__getitem__, ids))

    def enter_array(self, array: Any, form: Owned) -> int:
        """The address of the header of its memory."""
        base, address = owner(array), array.ctypes.data
        self._arrays[address, array.shape, array.strides, array.dtype] = array
        if form.is_written:
            self._frame.save(array)
        if (id(base), None) not in self._addresses:
            identity = self.objects.identity_of(Known(base, None), ARRAY_WORDS)
            low, high = (address, address + base.nbytes) if base is array and base.flags.forc else byte_bounds(base)
            block, offset, self._addresses[id(base), None] = self.allocate(OWNER_WORDS)
            _OWNER.write(block, (identity, low, high - low), offset)
            self._frame.arrays.append(base)
        self.objects.known[self.objects.identities[id(base)]].has_adjoint |= form.has_adjoint
        return self._addresses[id(base), None]

    def enter_table(self, shadows: Any) -> int:
        adjoints = self.objects.sweeps.setdefault(shadows, Adjoints())
        self.tables[adjoints.address] = shadows, adjoints
        return adjoints.address

    def settle(self) -> None:
        """Copy in all that the inputs hold, and then their adjoints."""
        while self._unwritten or self._batches:
            if not self._unwritten:
                shape, first, new = self._batches.pop(0)
                shape.write_all(self._frame, first, list(map(operator.neg, new)), list(new.values()))
                continue
            value, shape, address, record, identity = self._unwritten.pop()
            contents = shape.contents(value)
            if isinstance(shape, Entries):
                self.objects.known[identity].keep_order(contents)
            self._entered[address] = value, shape, contents
            shape.write(self._frame, record, identity, value, contents)
        shared = self.objects.identities.keys() & self.objects.inert.keys()
        if any(
            getattr(self.objects.known[self.objects.identities[each]].shape, "is_written", False) for each in shared
        ):
            raise Deoptimize
        for shadows, adjoints in self.tables.values():
            adjoints.take_over(shadows, self.objects.known, self._frame)

    def grow_adjoints(self) -> None:
        """Answer the request for more memory for a sweep."""
        address, *question = self._frame.question()
        self._frame.reply(self.tables[address][1].grow(int(self.objects.heap[COUNTER]), *question))

    # Back to Python

    def leave(self, address: int, number: int) -> Any:
        shape, (identity, variant) = self.objects.shapes[number], words_at(address, VARIANT + 1)
        made = self.objects.known if self._visitors is None else self._visitors
        if shape.is_inert:
            return self.objects.inert[-identity]
        if identity in made:
            return made[identity].value
        if identity in self.objects.known:
            value, is_stale = self.objects.known[identity].value, address in self._entered
        else:
            value, is_stale = shape.make(self._frame, address), not shape.variants[variant].is_frozen
        self._note(identity, Known(value, shape))
        if is_stale:
            self._unfilled.append((value, shape, address))
        self._fill()
        return value

    def _note(self, identity: int, known: Known) -> None:
        if self._visitors is not None:
            self._visitors[identity] = known
            return
        self.objects.remember(identity, known)
        if not isinstance(known.shape, Entries):
            self._hand_over(identity)

    def _hand_over(self, identity: int) -> None:
        """Python reads a tape, so it finds the adjoints that earlier kernels have left."""
        for shadows, adjoints in list(self.objects.sweeps.items()):
            adjoints.give(shadows, identity, self.objects.known[identity])

    def _fill(self) -> None:
        """Objects are filled after they are made, so that they may hold each other, and a long chain needs no stack."""
        if self._is_filling:
            return
        self._is_filling = True
        try:
            while self._unfilled:
                value, shape, address = self._unfilled.pop()
                self._refill(value, shape, address, shape.read(self._frame, address, is_new=True))
        finally:
            self._is_filling = False

    def _refill(self, value: Any, shape: Shape, address: int, contents: Any) -> None:
        if address in self._entered:
            if not shape.is_written or isinstance(value, tuple):  # a tuple may share the shape of a list
                return
            if self._visitors is not None:
                before = self._entered[address][2]
                self._frame.on_restart.append(lambda: shape.refill(value, before))
        shape.refill(value, contents)
        if isinstance(shape, Entries) and self._visitors is None:
            self.objects.known[identity := words_at(address, 1)[IDENTITY]].keep_order(contents)
            if address not in self._entered:
                self._hand_over(identity)

    def leave_array(self, header: int, address: int, shape: tuple[int, ...], steps: Sequence[int], form: Owned) -> Any:
        dtype = np.dtype(form.dtype)
        strides = tuple([step * dtype.itemsize for step in steps])
        if (key := (address, shape, strides, dtype)) in self._arrays:
            return self._arrays[key]
        identity, start, size = words_at(header, OWNER_WORDS)
        known = self.objects.known.get(identity) or (self._visitors or {}).get(identity)
        if known is None:
            array = self._frame.find(dtype, address, shape, steps)
            if not array.flags.owndata and not (array.flags.c_contiguous and (address, array.nbytes) == (start, size)):
                array = self._frame.find(dtype, start, (size // dtype.itemsize,), (1,))
            known = Known(array if array.flags.owndata else array.copy(), None, form.has_adjoint)
            self._note(identity, known)
        base = known.value
        is_whole = address == start and (base.shape, base.strides, base.dtype) == (shape, strides, dtype)
        array = base if is_whole else view_of(base, address - start, dtype, shape, strides)
        if self._visitors is None:
            self._arrays[key] = array
        return array

    @contextmanager
    def showing(self) -> Iterator[None]:
        """What leaves meanwhile is up to date, for Python to look at while the kernel goes on."""
        self._visitors = {}
        try:
            yield
        finally:
            self._visitors = None

    def write_back(self) -> None:
        """All is read before anything is changed, since reading may yet leave the call to Python."""
        written = [(address, value, shape) for address, (value, shape, _) in self._entered.items() if shape.is_written]
        changes = [shape.read(self._frame, address, is_new=False) for address, _, shape in written]
        for (address, value, shape), contents in zip(written, changes, strict=True):
            self._refill(value, shape, address, contents)
        for shadows, adjoints in self.tables.values():
            for identity, known in self.objects.known.items():
                adjoints.give(shadows, identity, known)
        self._entered, self.tables = {}, {}
