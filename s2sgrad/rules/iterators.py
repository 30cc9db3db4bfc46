"""Iterators, as generators. The compiler runs the loop that consumes one inside it, at each `yield`."""

from __future__ import annotations

import itertools
import operator
from typing import Any

from s2sgrad.rules.builtin import MISSING, THREE
from s2sgrad.rules.define import composite, peek, structural
from s2sgrad.rules.samples import call, normal

PAIR = call(THREE, normal(2))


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
    if stop is None or stop > 0:
        for position, item in enumerate(iterable):
            if position >= start and (step is None or (position - start) % step == 0):
                yield item
            if stop is not None and position + 1 >= stop:
                break


@structural(itertools.repeat, samples=[call(normal(), 3)])
def repeat(object: Any, times: Any = None) -> Any:
    given = 0
    while times is None or given < times:
        yield object
        given += 1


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
    """A group is gathered before it is handed out. As in Python, it is empty once the next has begun."""
    group: Any = []
    for item in iterable:
        label = item if key is None else key(item)
        if not group:
            current = label
        elif label != current:
            yield current, iter(group)
            group.clear()
            group, current = [], label
        group.append(item)
    if group:
        yield current, iter(group)
        group.clear()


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
def zip_longest(first: Any, second: Any, /, *, fillvalue: Any = None) -> Any:
    left, right = list(first), list(second)
    for i in range(max(len(left), len(right))):
        yield left[i] if i < len(left) else fillvalue, right[i] if i < len(right) else fillvalue


@structural(itertools.product, samples=[PAIR])
def product_of_two(first: Any, second: Any, /) -> Any:
    left, right = list(first), list(second)
    for a in left:
        for b in right:
            yield a, b


@structural(itertools.product, samples=[call(normal(2), THREE, normal(2)), call(normal(2), repeat=2)])
def product(*iterables: Any, repeat: int = 1) -> Any:
    pools = [list(iterable) for iterable in iterables] * repeat
    for picks in peek(itertools.product, *[range(len(pool)) for pool in pools]):
        yield tuple([pools[k][int(picks[k])] for k in range(len(pools))])


def _picked(choose: Any, iterable: Any, r: Any) -> Any:
    pool = list(iterable)
    for picks in peek(choose, range(len(pool)), r):
        if r == 2:
            yield pool[int(picks[0])], pool[int(picks[1])]
        else:
            yield tuple([pool[int(pick)] for pick in picks])


@structural(itertools.combinations, samples=[call(THREE, 2), call(normal(4), 3)])
def combinations(iterable: Any, r: int) -> Any:
    yield from _picked(itertools.combinations, iterable, r)


@structural(itertools.combinations_with_replacement, samples=[call(THREE, 2)])
def combinations_with_replacement(iterable: Any, r: int) -> Any:
    yield from _picked(itertools.combinations_with_replacement, iterable, r)


@structural(itertools.permutations, samples=[call(THREE), call(THREE, 2)])
def permutations(iterable: Any, r: Any = None) -> Any:
    yield from _picked(itertools.permutations, iterable, r)
