"""Iterators, as generators. The compiler runs the loop that consumes one inside it, at each `yield`.

Those that share their place with others, as the groups of `groupby` do, are objects.
"""

from __future__ import annotations

import itertools
import operator
import types
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.rules.define import composite, is_literal, peek, structural
from s2sgrad.rules.python.builtins import MISSING, THREE
from s2sgrad.rules.python.protocols import take
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.provenance import plain
from s2sgrad.runtime.python import unequal_lengths

PAIR = call(THREE, normal(2))
CLASSES = (
    *(map, filter, itertools.starmap, itertools.chain, itertools.accumulate, itertools.pairwise, itertools.islice),
    *(itertools.repeat, itertools.cycle, itertools.takewhile, itertools.dropwhile, itertools.filterfalse),
    *(itertools.compress, itertools.zip_longest, itertools.product, itertools.permutations, itertools.combinations),
    itertools.combinations_with_replacement,
)
"""The classes that are defined here as generators."""


def _steppable(iterable: Any) -> Any:
    """A sequence stays as it is, so that its items keep their types."""
    iterator, cls = iter(iterable), type(iterable)
    is_plain = is_literal(cls) and (cls is list or cls is tuple or cls is np.ndarray or cls is range)
    return iterable if is_plain else iterator


def _is_indexed(source: Any) -> bool:
    """Whether what `_steppable` gave is read by index.

    Where that was stored with others, only running the code tells.
    """
    return isinstance(source, (list, tuple, np.ndarray, range))


def _step(source: Any, position: int) -> list[Any]:
    """A list of the next item, which is at this position, or an empty one."""
    if _is_indexed(source):
        return [source[position]] if position < len(source) else []
    return take(source, 1)  # type: ignore[no-any-return]


@structural(map, samples=[call(abs, THREE), call(operator.mul, THREE, normal(2))])
def map_(function: Any, first: Any, /, *rest: Any) -> Any:
    if rest:
        for items in zip(first, *rest):  # noqa: B905
            yield function(*items)
    else:
        for item in first:
            yield function(item)


@structural(filter, samples=[call(None, THREE)])
def filter_(keep: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if item if keep is None else keep(item):
            yield item


@structural(itertools.starmap, samples=[call(operator.mul, normal(3, 2))])
def starmap(function: Any, iterable: Any, /) -> Any:
    for items in iterable:
        yield function(*items)


@structural(itertools.chain.from_iterable, samples=[call([THREE, normal(2)])])
def flatten(iterables: Any, /) -> Any:
    for iterable in iterables:
        yield from iterable


@structural(itertools.chain, samples=[PAIR])
def chain(*iterables: Any) -> Any:
    yield from flatten(iterables)


@structural(itertools.accumulate, samples=[call(THREE), call(normal(3), operator.mul, initial=normal())])
def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    started = initial is not None
    if started:
        total = initial
        yield total
    for item in iterable:
        total = item if not started else total + item if func is None else func(total, item)
        started = True
        yield total


@structural(itertools.pairwise, samples=[call(THREE)])
def pairwise(iterable: Any, /) -> Any:
    started = False
    for item in iterable:
        if started:
            yield previous, item  # type: ignore[has-type]  # noqa: F821
        started, previous = True, item  # noqa: F841


@structural(itertools.islice, samples=[call(normal(5), 3), call(normal(6), 1, None, 2)])
def islice(iterable: Any, first: Any, second: Any = MISSING, step: Any = None, /) -> Any:
    start, stop = (0, first) if second is MISSING else (0 if first is None else first, second)
    if not (_is_count(start, 0) and _is_count(stop, 0) and _is_count(step, 1)):
        raise ValueError("Indices for islice() must be None or an integer: 0 <= x <= sys.maxsize.")
    start = operator.index(start)
    end = None if stop is None else max(start, operator.index(stop))
    return _sliced(iterable, start, end, None if step is None else operator.index(step))


def _is_count(bound: Any, least: int) -> Any:
    return bound is None or (hasattr(bound, "__index__") and bound >= least)


def _sliced(iterable: Any, start: int, stop: Any, step: Any) -> Any:
    if stop is None or stop > 0:
        for position, item in enumerate(iterable):
            if position >= start and (step is None or (position - start) % step == 0):
                yield item
            if stop is not None and position + 1 >= stop:
                break


@structural(itertools.repeat, samples=[call(normal(), 3)])
def repeat(object: Any, times: Any = None) -> Any:
    if times is None:
        while True:
            yield object
    else:
        for _ in range(times):
            yield object


@composite(itertools.cycle, samples=[], typed=False)
def cycle(iterable: Any, /) -> Any:
    saved = []
    for item in iterable:
        yield item
        saved.append(item)
    while saved:
        yield from saved


@composite(itertools.groupby, samples=[], typed=False)
def groupby(iterable: Any, key: Any = None) -> Any:
    return Groups(iterable, key)


@plain
class Stepping:
    """An iterator that tells of its end without an exception, which would cost its loop a `try`."""

    item: Any

    def advance(self) -> bool:
        """Put the next item in `item`, if there is one."""
        raise NotImplementedError

    def __iter__(self) -> Stepping:
        return self

    def __next__(self) -> Any:
        if not self.advance():
            raise StopIteration
        return self.item


def rest_of(iterator: Stepping) -> Any:
    while True:
        if not iterator.advance():
            return
        yield iterator.item


@plain
class Steps(Stepping):
    """The place of a `for` loop in a generator that is suspended."""

    def __init__(self, iterable: Any) -> None:
        self.source, self.position = _steppable(iterable), 0

    def advance(self) -> bool:
        if found := _step(self.source, self.position):
            self.item, self.position = found[0], self.position + 1
            return True
        return False

    def latest(self) -> Any:
        return self.item


@plain
class Suspended(Stepping):
    """A generator between two items. `cells` hold its variables; see `frontend.resumable`."""

    def __init__(self, function: Any, cells: Any) -> None:
        self.function, self.cells, self.stop = function, cells, 0

    def advance(self) -> bool:
        return resume(self.function, self.cells, self)

    def wake(self) -> int:
        """The number of the `yield` at which it stands. It is finished unless it reaches another."""
        stop, self.stop = self.stop, -1
        return stop

    def give(self, item: Any, stop: int) -> None:
        self.item, self.stop = item, stop

    def close(self) -> None:
        self.stop = -1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.GeneratorType


@plain
class Managing(Suspended):
    """What `contextlib.contextmanager` makes of a generator."""

    def __enter__(self) -> Any:
        self.pending = None
        if not self.advance():
            raise RuntimeError("generator didn't yield")
        return self.item

    def __exit__(self, cls: Any, error: Any, traceback: Any) -> bool:
        self.pending = error
        if self.advance():
            raise RuntimeError("generator didn't stop")
        return error is not None

    def raise_pending(self) -> None:
        if self.pending is not None:
            raise self.pending


def resume(function: Any, cells: Any, generator: Suspended) -> bool:
    """Run a generator to its next `yield`. Only the compiler can do this."""
    raise Refusal(
        "a generator that has side effects and depends on a source is stepped by code that is not differentiated",
        "Hand that code a list of its items.",
    )


def numbered(iterable: Any, start: int = 0) -> Any:
    """`enumerate`, for a generator that cannot be run ahead."""
    for item in iterable:
        yield start, item
        start += 1


def zipped(strict: Any, *iterables: Any) -> Any:
    """`zip`, likewise."""
    sources = [Steps(iterable) for iterable in iterables]
    while sources:
        for count, source in enumerate(sources):
            if not source.advance():
                if strict:
                    _check_all_ended(sources, count)
                return
        yield tuple([source.item for source in sources])


def _check_all_ended(sources: list[Steps], ended: int) -> None:
    for position in range(ended or 1, len(sources)):
        if ended or sources[position].advance():
            raise ValueError(peek(unequal_lengths, position, not ended))


@plain
class Groups(Stepping):
    """The iterator of `groupby`. It holds one item ahead, and knows whether that is the first of a new group."""

    def __init__(self, iterable: Any, key: Any) -> None:
        self.source, self.key = _steppable(iterable), key
        self.position = self.count = 0
        self.holds_item = self.differs = False

    def advance(self) -> bool:
        self.count += 1
        while True:
            self.look_ahead()
            if self.differs or not self.holds_item:
                break
            self.holds_item = False
        if self.differs:
            self.current, self.differs = self.label, False
            self.item = self.label, Group(self, self.count)
        return self.holds_item

    def look_ahead(self) -> None:
        if not self.holds_item and (found := _step(self.source, self.position)):
            self.ahead, self.holds_item = found[0], True
            self.label = label = found[0] if self.key is None else self.key(found[0])
            if self.position == 0:
                self.current = label
            self.differs = self.position == 0 or not (self.current is label or self.current == label)
            self.position += 1


@plain
class Group(Stepping):
    """One group of `groupby`, which is empty once the next has begun."""

    def __init__(self, groups: Groups, number: int) -> None:
        self.groups, self.number = groups, number

    def advance(self) -> bool:
        groups = self.groups
        if groups.count != self.number:
            return False
        groups.look_ahead()
        if groups.differs or not groups.holds_item:
            return False
        self.item, groups.holds_item = groups.ahead, False
        return True


@plain
class Buffer:
    """The items that the foremost of the iterators from `tee` has read."""

    def __init__(self, iterable: Any) -> None:
        self.source = _steppable(iterable)
        self.items: list[Any] = []


@plain
class Tee(Stepping):
    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.position = buffer, 0

    def advance(self) -> bool:
        items, position = self.buffer.items, self.position
        if position == len(items) and (found := _step(self.buffer.source, position)):
            items.append(found[0])
        if position == len(items):
            return False
        self.item, self.position = items[position], position + 1
        return True


def tees(buffer: Buffer, count: int) -> Any:
    if count < 0:
        raise ValueError("n must be >= 0")
    return tuple([Tee(buffer) for _ in range(count)])


@structural(itertools.takewhile, samples=[call(bool, THREE)])
def takewhile(keep: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not keep(item):
            break
        yield item


@structural(itertools.dropwhile, samples=[call(bool, [normal(), 0.0, normal()])])
def dropwhile(drop: Any, iterable: Any, /) -> Any:
    dropping = True
    for item in iterable:
        dropping = dropping and bool(drop(item))
        if not dropping:
            yield item


@structural(itertools.filterfalse, samples=[call(callable, THREE)])
def filterfalse(drop: Any, iterable: Any, /) -> Any:
    for item in iterable:
        if not (item if drop is None else drop(item)):
            yield item


@structural(itertools.compress, samples=[call(THREE, [1, 0, 1])])
def compress(data: Any, selectors: Any) -> Any:
    for item, chosen in zip(data, selectors):  # noqa: B905
        if chosen:
            yield item


@structural(itertools.zip_longest, samples=[call(THREE, normal(2), fillvalue=normal())])
def zip_longest_of_two(first: Any, second: Any, /, *, fillvalue: Any = None) -> Any:
    source, position = _steppable(second), 0
    for item in first:
        others = _step(source, position)
        position += len(others)
        yield item, others[0] if others else fillvalue
    if _is_indexed(source):
        for rest in range(position, len(source)):
            yield fillvalue, source[rest]
    else:
        for other in source:
            yield fillvalue, other


@structural(itertools.zip_longest, samples=[call(THREE, normal(2), normal(4), fillvalue=normal())])
def zip_longest(*iterables: Any, fillvalue: Any = None) -> Any:
    sources, position = [_steppable(iterable) for iterable in iterables], 0
    while True:
        found = [_step(source, position) for source in sources]
        if not any(found):
            return
        position += 1
        yield tuple([items[0] if items else fillvalue for items in found])


# These read all their items when they are made.


@structural(itertools.product, samples=[PAIR])
def product_of_two(first: Any, second: Any, /) -> Any:
    return _pairs(list(first), list(second))


def _pairs(left: Any, right: Any) -> Any:
    for a in left:
        for b in right:
            yield a, b


def indices(*lengths: int) -> Any:
    """`np.ndindex`, for two axes or three."""
    for length in lengths:
        if length < 0:
            raise ValueError("negative dimensions are not allowed")
    if len(lengths) == 2:
        return _pairs(range(lengths[0]), range(lengths[1]))
    return _triples(range(lengths[0]), range(lengths[1]), range(lengths[2]))


def _triples(first: Any, second: Any, third: Any) -> Any:
    for a in first:
        for b, c in _pairs(second, third):
            yield a, b, c


@structural(itertools.product, samples=[call(normal(2), THREE, normal(2)), call(normal(2), repeat=2)])
def product(*iterables: Any, repeat: int = 1) -> Any:
    if repeat < 0:
        raise ValueError("repeat argument cannot be negative")
    count = len(iterables) * repeat
    if is_literal(count) and isinstance(count, int) and (count == 2 or count == 3):
        first = list(iterables[0])
        second = first if len(iterables) == 1 else list(iterables[1])
        if count == 2:
            return _pairs(first, second)
        return _triples(first, second, first if len(iterables) == 1 else list(iterables[2]))
    return _one_of_each([list(iterable) for iterable in iterables] * repeat)


def _one_of_each(pools: Any) -> Any:
    for picks in peek(itertools.product, *[range(len(pool)) for pool in pools]):
        yield tuple([pools[k][int(picks[k])] for k in range(len(pools))])


def _picked(choose: Any, pool: Any, r: Any) -> Any:
    if is_literal(r) and isinstance(r, int) and r == 2:
        for first in range(len(pool)):
            for second in range(0 if choose is itertools.permutations else first, len(pool)):
                if second != first or choose is itertools.combinations_with_replacement:
                    yield pool[first], pool[second]
    else:
        for picks in peek(choose, range(len(pool)), r):
            if r == 2:
                yield pool[int(picks[0])], pool[int(picks[1])]
            else:
                yield tuple([pool[int(pick)] for pick in picks])


@structural(itertools.combinations, samples=[call(THREE, 2), call(normal(4), 3)])
def combinations(iterable: Any, r: int) -> Any:
    return _picked(itertools.combinations, list(iterable), r)


@structural(itertools.combinations_with_replacement, samples=[call(THREE, 2)])
def combinations_with_replacement(iterable: Any, r: int) -> Any:
    return _picked(itertools.combinations_with_replacement, list(iterable), r)


@structural(itertools.permutations, samples=[call(THREE), call(THREE, 2)])
def permutations(iterable: Any, r: Any = None) -> Any:
    return _picked(itertools.permutations, list(iterable), r)
