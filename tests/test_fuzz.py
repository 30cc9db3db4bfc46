"""Random programs against plain execution and an independent oracle.

For more programs, run `python -m fuzzing --seeds 0:10000` in this directory. It also takes `--backend` and `--mode`.
"""

import pytest
from fuzzing import judge as judging
from fuzzing.campaign import case_of, report
from fuzzing.judge import Case, judge
from fuzzing.oracle import Unfit
from fuzzing.shrinking import shrink

BATCHES = 8
PROGRAMS_IN_A_BATCH = {
    ("numpy", "reverse"): 40,
    ("numpy", "forward"): 10,
    ("numpy", "second"): 4,
    ("numba", "reverse"): 2,
}


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(n, marks=pytest.mark.sampled(one_in=100)) for n in range(1, BATCHES))]
)
@pytest.mark.parametrize(("backend", "mode"), PROGRAMS_IN_A_BATCH)
def test_random_programs(backend, mode, batch):
    size, judged = PROGRAMS_IN_A_BATCH[backend, mode], 0
    for seed in range(batch * size, (batch + 1) * size):
        case = case_of(seed, backend, mode)
        try:
            fault = judge(case)
        except Unfit:
            continue
        if fault is not None:
            pytest.fail(report(*shrink(case, fault)), pytrace=False)
        judged += 1
    assert judged >= size / 2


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
