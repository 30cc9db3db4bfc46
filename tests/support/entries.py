"""The entries of the registry with their samples, as parameters of tests."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest

from s2sgrad.rules.registry import Composite
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.provenance import name_of
from support.op_list import built_in_entries, is_flat, place_of


@dataclasses.dataclass
class Point:
    x: float
    y: float


ENTRIES = built_in_entries()


POINT = Point(normal(), normal(2))


OWN_SAMPLES = {
    dataclasses.replace: [call(POINT, x=normal())],
    dataclasses.asdict: [call(POINT)],
    dataclasses.astuple: [call(POINT)],
    itertools.cycle: [call([normal(), normal()]).then(lambda items: list(itertools.islice(items, 3)))],
    itertools.groupby: [call(normal(4), np.sign).then(lambda groups: [sum(group) for _, group in groups])],
}


def label(op):
    return ".".join(place_of(op) or [name_of(op)])


def samples_of(entry):
    return entry.samples or OWN_SAMPLES.get(entry.op, [])


def trials(one_in, check=""):
    """The plain check takes the first sample of an entry more often than the others."""
    counts = collections.Counter()
    for entry in ENTRIES:
        for number, sample in enumerate(() if is_flat(entry) else samples_of(entry)):
            if entry.op == (collections.deque, "__delitem__") and isinstance(sample.args[1], slice):
                continue
            counts[label(entry.op)] += 1
            name = f"{label(entry.op)}-{counts[label(entry.op)]}"
            share = pytest.mark.sampled(one_in=one_in if check or number else 3)
            yield pytest.param(entry, sample, id=name, marks=share)


def may_write(entry):
    return isinstance(entry, Composite) and not entry.typed
