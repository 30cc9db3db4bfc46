"""Large loops run in chunks on several threads, and give the same numbers whoever runs them."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import Watch, check, native

from s2sgrad.backends.numba.routines import threads
from s2sgrad.backends.numba.runtime import thread_pool

pytestmark = pytest.mark.sampled(one_in=3)
pytest.importorskip("numba")

RANDOM = np.random.default_rng(0)


def plate(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[2:-2, 1:-1] += 0.1 * (u[4:, 1:-1] + u[:-4, 1:-1] + u[2:-2, 2:] + u[2:-2, :-2] - 4.0 * u[2:-2, 1:-1])
    return np.sum(u**2)


def pairs(x, steps):
    for _ in range(steps):
        gap = x[:, None, :] - x
        weight = np.exp(-np.sum(gap**2, axis=2))
        x = x + 0.01 * np.sum(gap * weight[:, :, None], axis=1) / np.max(weight.sum(axis=0))
    return np.sum(np.sin(x))


def now_and_then(x, steps):
    u, count = x.copy(), 0
    for step in range(3 * steps):
        if step % 2:
            count += 1
            u += x
        u[0] *= 0.5
    return count * np.sum(u)


def looked_up(x, where):
    return np.sum(np.tanh(x[where]) * np.cos(x[where]) + x[where] ** 2)


@pytest.mark.parametrize("function", [plate, pairs, now_and_then])
def test_pieces_of_any_number_give_the_slope(function, monkeypatch):
    monkeypatch.setattr(threads, "GRAIN", 1)
    watch, derivative = Watch(monkeypatch), native(function)
    for rows in (4, 5, 21, 70):
        check(derivative, RANDOM.normal(size=(rows, 3)), 2)
    check(derivative, np.asfortranarray(RANDOM.normal(size=(33, 3))), 1)
    watch.assert_all_native()
    assert " in chunks(" in derivative.source_for(np.ones((9, 3)), 2)


@pytest.mark.parametrize("count", [0, 3, 50, 400])
def test_each_piece_adds_to_an_array_of_its_own(count, monkeypatch):
    monkeypatch.setattr(threads, "GRAIN", 1)
    watch, derivative = Watch(monkeypatch), native(looked_up)
    for x in (RANDOM.normal(size=6), RANDOM.normal(size=(6, 2))):
        check(derivative, x, RANDOM.integers(-6, 6, size=count))
        assert "spare" in derivative.source_for(x, np.zeros(9, int))
    watch.assert_all_native()


def test_an_error_in_any_piece_is_raised():
    derivative, x = native(looked_up), np.linspace(0.0, 1.0, 10)
    for position in (0, -1):
        where = np.zeros(100_000, int)
        assert derivative(x, where)[0] == pytest.approx(looked_up(x, where))
        where[position] = 10
        with pytest.raises(IndexError):
            derivative(x, where)
    with pytest.raises(IndexError):
        derivative(x[:0], where)


def outcome(derivative, x):
    value, gradient = derivative(x, 2)
    return value, gradient.tobytes()


def send_outcome(pipe, *args):
    pipe.send(outcome(*args))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_the_bits_do_not_depend_on_the_threads(monkeypatch):
    watch, derivative, x = Watch(monkeypatch), native(pairs), RANDOM.normal(size=(200, 3))
    first = outcome(derivative, x)
    assert first[0] == pytest.approx(pairs(x, 2), rel=1e-12)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: outcome(derivative, x), range(30))) == {first}
    for count in (1, 5):
        monkeypatch.setattr(thread_pool, "count_threads", lambda count=count: count)
        monkeypatch.setattr(thread_pool, "_pool_of", lambda _, own=thread_pool._ThreadPool(): own)  # noqa: B008
        assert {outcome(derivative, x) for _ in range(10)} == {first}
    watch.assert_all_native()
    if hasattr(os, "fork"):
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=send_outcome, args=(theirs, derivative, x))
        child.start()
        assert ours.poll(60)
        assert ours.recv() == first
        child.join()


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "4"}, 1),
        ({"NUMBA_NUM_THREADS": "many", "OMP_NUM_THREADS": ""}, 3),
        ({"OMP_NUM_THREADS": "64"}, 3),
    ],
)
def test_the_usual_variables_limit_the_threads(settings, most, monkeypatch):
    monkeypatch.setattr(os, "environ", settings)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    assert thread_pool.count_threads() == most


def test_an_export_shares_its_loops(tmp_path):
    x = np.sin(np.arange(250_000.0)).reshape(500, 500)
    native(plate).export(tmp_path / "exported.py", (x, 2))
    np.save(tmp_path / "x.npy", x)
    use = (
        "import sys, threading; sys.modules['s2sgrad'] = None; import exported, numpy\n"
        "print(getattr(exported, *exported.__all__)(numpy.load('x.npy'), 2)[0], threading.active_count())"
    )
    run = subprocess.run(
        [sys.executable, "-Werror", "-c", use], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    value, count = run.stdout.split()
    assert float(value) == pytest.approx(plate(x, 2), rel=1e-12)
    assert int(count) == thread_pool.count_threads()
