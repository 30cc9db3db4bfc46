"""The cases under `acceptance/`, judged by an oracle that does not use s2sgrad."""

from pathlib import Path

import casebook
import pytest
from run import judge, takes_plain_numbers


def cases():
    return [item for path in sorted(Path(casebook.__file__).parent.glob("cases/*.py")) for item in casebook.load(path)]


def on_both_back_ends():
    for backend, one_in in (("numpy", 5), ("numba", 40)):
        share = pytest.mark.sampled(one_in=one_in)
        yield from (pytest.param(item, backend, id=f"{item.name}-{backend}", marks=share) for item in cases())


@pytest.mark.parametrize(("item", "backend"), list(on_both_back_ends()))
def test_case(item, backend):
    if failure := judge(item, backend, verbose=True):
        pytest.fail(": ".join(failure), pytrace=False)


def in_other_modes():
    judged = [item for item in cases() if item.outcome != "refused" and item.expect is None]
    for mode, one_in in (("forward", 15), ("forward-over-reverse", 80), ("reverse-over-reverse", 80)):
        share = pytest.mark.sampled(one_in=one_in)
        yield from (pytest.param(item, mode, id=f"{item.name}-{mode}", marks=share) for item in judged)


@pytest.mark.parametrize(("item", "mode"), list(in_other_modes()))
def test_other_modes(item, mode):
    failure = judge(item, "numpy", mode, verbose=True)
    if failure and failure[0] != "UNSURE":
        pytest.fail(": ".join(failure), pytrace=False)


@pytest.mark.parametrize(
    "item",
    [item for item in cases() if item.outcome == "works" and takes_plain_numbers(item)],
    ids=lambda item: item.name,
)
def test_the_text_without_arguments_is_right_when_run(item):
    failure = judge(item, "numpy", "source", verbose=True)
    if failure and failure[0] != "UNSURE":
        pytest.fail(": ".join(failure), pytrace=False)
