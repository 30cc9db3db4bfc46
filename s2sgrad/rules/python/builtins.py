"""Python's built-in functions, as loops over their arguments."""

from __future__ import annotations

import functools
import logging
import math
import operator
import sys
import warnings
from typing import Any

import numpy as np

from s2sgrad.rules.define import composite, cut, peek, structural
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.python import with_value

MISSING: Any = type("Missing", (), {})
THREE = [normal(), normal(), normal()]
SEQUENCES = [call(THREE), call(normal(3))]

cut(print, id, hash, warnings.warn, logging.debug, logging.info, logging.warning, logging.error, logging.log)
cut(ord, pure=True, numeric=True)


@structural(sum, samples=[*SEQUENCES, call(normal(3, 2), normal())])
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes)):
        raise TypeError("sum() can't sum strings [use ''.join(seq) instead]")
    total = start
    for item in iterable:
        total = total + item
    return total


@structural(math.prod, samples=SEQUENCES)
def prod(iterable: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in iterable:
        product = product * item
    return product


@structural(math.fsum, samples=SEQUENCES)
def fsum(iterable: Any, /) -> Any:
    items = list(iterable)
    exact, rough = float(peek(math.fsum, items)), 0.0
    for item in items:
        rough += float(item)
    return with_value(rough, exact)


def unchanged(d: Any) -> Any:
    """The slope of `with_value` in its estimate."""
    return d


@structural(any, samples=SEQUENCES)
def any_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


@structural(all, samples=SEQUENCES)
def all_(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(beats: Any, items: Any, key: Any, default: Any, complaint: str) -> Any:
    """The first of several equals wins, as in Python."""
    found = False
    for item in items:
        score = item if key is None else key(item)
        if not found or beats(score, best_score):  # type: ignore[has-type]  # noqa: F821
            found, best, best_score = True, item, score  # noqa: F841
    if found:
        return best
    if default is MISSING:
        raise ValueError(complaint)
    return default


_IS_EMPTY = "iterable argument is empty" if sys.version_info >= (3, 12) else "arg is an empty sequence"
_NO_MAXIMUM, _NO_MINIMUM = f"max() {_IS_EMPTY}", f"min() {_IS_EMPTY}"


def _check_default(rest: Any, default: Any) -> None:
    if rest and default is not MISSING:
        raise TypeError("Cannot specify a default with multiple positional arguments")


EXTREMES = [*SEQUENCES, call(*THREE), call(THREE, key=abs)]


@structural(max, samples=EXTREMES)
def max_(first: Any, /, *rest: Any, key: Any = None, default: Any = MISSING) -> Any:
    _check_default(rest, default)
    if key is not None or not rest:
        return _extreme(operator.gt, (first, *rest) if rest else first, key, default, _NO_MAXIMUM)
    for item in rest:
        first = item if item > first else first
    return first


@structural(min, samples=EXTREMES)
def min_(first: Any, /, *rest: Any, key: Any = None, default: Any = MISSING) -> Any:
    _check_default(rest, default)
    if key is not None or not rest:
        return _extreme(operator.lt, (first, *rest) if rest else first, key, default, _NO_MINIMUM)
    for item in rest:
        first = item if item < first else first
    return first


@structural(sorted, samples=[*SEQUENCES, call(THREE, key=abs, reverse=True)])
def sorted_(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    items = list(iterable)
    order = sorting_order(items if key is None else [key(item) for item in items], reverse)
    return [items[int(order[k])] for k in range(len(items))]


def sorting_order(keys: list[Any], reverse: bool) -> Any:
    return np.array(sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse), np.int64)


@structural(functools.reduce, samples=[call(operator.mul, THREE), call(operator.sub, normal(3), normal())])
def reduce(function: Any, iterable: Any, initial: Any = MISSING, /) -> Any:
    started = initial is not MISSING
    if started:
        result = initial
    for item in iterable:
        result = function(result, item) if started else item
        started = True
    if not started:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


@composite(divmod, samples=[call(normal(), normal())])
def divmod_(x: Any, y: Any, /) -> Any:
    return x // y, x % y
