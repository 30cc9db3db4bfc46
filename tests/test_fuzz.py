"""Random programs against plain execution and an independent oracle.

S2SGRAD_FUZZ_PROGRAMS   how many programs (default 60)
S2SGRAD_FUZZ_SEED       which ones (default 0)
S2SGRAD_FUZZ_BACKEND    "numpy" (default) or "numba"
S2SGRAD_FUZZ_MODE       "reverse", "forward" or "second" (default: all, with fewer programs for the last two)
"""

import os
import random

import pytest
from fuzzing import judge as judging
from fuzzing.judge import Case, judge, shrink
from fuzzing.oracle import Unfit
from fuzzing.programs import write_program
from hypothesis import HealthCheck, Phase, given, reject, seed, settings
from hypothesis import strategies as st

PROGRAMS = int(os.environ.get("S2SGRAD_FUZZ_PROGRAMS", "60"))
SEED = int(os.environ.get("S2SGRAD_FUZZ_SEED", "0"))
BACKEND = os.environ.get("S2SGRAD_FUZZ_BACKEND", "numpy")
MODE = os.environ.get("S2SGRAD_FUZZ_MODE")
SHARES = {MODE: 1} if MODE else {"reverse": 1, "forward": 3, "second": 12}


@pytest.mark.parametrize("mode", SHARES)
def test_random_programs(mode):
    """Hypothesis picks the programs. A failure is shrunk as source, which takes far fewer compilations."""

    @seed(SEED)
    @settings(
        max_examples=max(1, PROGRAMS // SHARES[mode]),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**48))
    def holds(number):
        case = Case(write_program(random.Random(number), BACKEND), number, BACKEND, mode=mode)
        try:
            fault = judge(case)
        except Unfit:
            reject()
        if fault is not None:
            case, fault = shrink(case, fault)
            pytest.fail(f"{fault.kind}, with seed {case.seed}\n\n{case.text}\n{fault.detail}", pytrace=False)

    holds()


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("return s1 * (stop_gradient(s1) + v2[0])", "gradient"),
        ("return stop_gradient(s1 * v2[0])", "not None"),
    ],
)
def test_the_judge_notices_a_cut_that_is_ignored(monkeypatch, body, kind):
    monkeypatch.setitem(judging.NAMES, "stop_gradient", lambda value: value)
    assert judge(Case(f"def f(s1, v2, i3):\n    {body}\n", seed=1, transform="grad")).kind == kind


def test_a_failing_program_is_shrunk(monkeypatch):
    monkeypatch.setitem(judging.NAMES, "stop_gradient", lambda value: value)
    case = Case(
        "def f(s1, i2):\n    for i3 in range(2):\n        s1 = s1 * 2.0\n    return stop_gradient(-s1) * 2.0\n", 1
    )
    assert "for" not in shrink(case, judge(case))[0].text
