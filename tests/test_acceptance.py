"""The cases under `acceptance/`, judged by an oracle that does not use s2sgrad."""

import dataclasses
from pathlib import Path

import casebook
import pytest
from run import judge

MUST_HOLD = {"core", "aliasing", "language", "idioms", "protocols", "escapes"}
"""A case in any other file may be refused with a located error. None may be wrong."""


def cases():
    for path in sorted(Path(casebook.__file__).parent.glob("cases/*.py")):
        for item in casebook.load(path):
            may_be_refused = path.stem not in MUST_HOLD and item.outcome == "works"
            yield dataclasses.replace(item, outcome="either") if may_be_refused else item


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("item", list(cases()), ids=lambda item: item.name)
def test_case(item, backend):
    if failure := judge(item, backend, verbose=True):
        pytest.fail(": ".join(failure), pytrace=False)
