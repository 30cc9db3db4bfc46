"""The cases under `acceptance/`, judged by an oracle that does not use s2sgrad."""

from pathlib import Path

import casebook
import pytest
from run import judge


def cases():
    return [item for path in sorted(Path(casebook.__file__).parent.glob("cases/*.py")) for item in casebook.load(path)]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("item", cases(), ids=lambda item: item.name)
def test_case(item, backend):
    if failure := judge(item, backend, verbose=True):
        pytest.fail(": ".join(failure), pytrace=False)


def in_other_modes():
    """A share of the cases, since second derivatives compile slowly. `run.py --mode` runs them all."""
    judged = [item for item in cases() if item.outcome != "refused" and item.expect is None]
    for mode, share in (
        ("forward", judged[::4]),
        ("forward-over-reverse", judged[1::16]),
        ("reverse-over-reverse", judged[9::16]),
    ):
        yield from (pytest.param(item, mode, id=f"{item.name}-{mode}") for item in share)


@pytest.mark.parametrize(("item", "mode"), list(in_other_modes()))
def test_other_modes(item, mode):
    failure = judge(item, "numpy", mode, verbose=True)
    if failure and failure[0] != "UNSURE":
        pytest.fail(": ".join(failure), pytrace=False)
