"""Random programs against plain execution and an independent oracle.

For more programs, run `python -m fuzz --seeds 0:10000` in this directory. It also takes `--backend` and `--mode`.
"""

import pytest

from fuzz import judge as judging
from fuzz.campaign import Worker, case_of, report
from fuzz.judge import Case, judge
from fuzz.oracle import Unfit
from fuzz.shrinking import shrink
from s2sgrad.backends.numba import kernel

BATCHES = 8
PROGRAMS_IN_A_BATCH = {
    ("numpy", "reverse"): 40,
    ("numpy", "forward"): 10,
    ("numpy", "second"): 4,
    ("numpy", "matrices"): 6,
    ("numba", "matrices"): 1,
    ("numba", "reverse"): 4,
    ("numba", "backends"): 4,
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


def test_the_judge_notices_a_value_that_is_kept_from_an_earlier_call(monkeypatch):
    first = {}
    monkeypatch.setitem(judging.NAMES, "stop_gradient", lambda value: first.setdefault("value", value))
    case = Case(
        "def f(s1, i2):\n    return s1 * stop_gradient(Base.rate)\n", seed=1, transform="value_and_grad", churn=0.0
    )
    fault = judge(case)
    assert fault.kind == "value" and "call 1" in fault.detail


def test_a_kernel_that_fails_to_compile_is_a_fault(monkeypatch):
    monkeypatch.setattr(kernel, "load", None)
    text = "def f(s1, v2, i3):\n    for i4 in range(20):\n        s1 = np.sin(s1) * v2[i3]\n    return s1\n"
    assert judge(Case(text, seed=1, backend="numba")).kind.startswith("warned: a kernel's loops run in Python")


def test_a_worker_goes_on_after_a_crash():
    worker = Worker(cap=600)
    assert worker.judge(Case("import os\nos._exit(3)\n", seed=1)).kind == "crash"
    assert worker.judge(Case("def f(s1, i2):\n    return s1 * i2\n", seed=1)) is None
    worker.stop()


def test_a_program_that_does_not_end_is_a_fault():
    assert Worker(cap=0.1).judge(Case("import threading\nthreading.Event().wait()\n", seed=1)).kind == "hang"
