"""The Numba back end: what it compiles, and that compiled loops mean what Python's do."""

import math
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from support.kernels import X, check, differences, native, ragged

import s2sgrad

pytest.importorskip("numba")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SCALE, WEIGHTS = 2.0, np.arange(6.0)


def kalman(theta, ys):
    q, r = np.exp(theta)
    level, variance, total = ys[0], r, 0
    for y in ys[1:]:
        variance += q
        spread, error = variance + r, y - level
        total += 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)
        level += variance / spread * error
        variance *= 1 - variance / spread
    return total


def newton(x):
    total = 0.0
    for value in x:
        root = 1.0
        while abs(root * root - value * value - 1) > 1e-13:
            root = 0.5 * (root + (value * value + 1) / root)
        total += root
        if total > 5:
            break
    return total


def in_place(x, grid):
    for i in range(1, grid.shape[0]):
        row, scratch = grid[i, 1:], np.zeros(2)
        for j in range(len(row)):
            scratch[j % 2] += np.tanh(x[j] * grid[i - 1, j])
            row[j] = np.maximum(scratch[0], 0.1) * np.where(j > 1, scratch[1], x[-1])
    return np.sum(grid**2)


def binned(x, labels, counts):
    total = 0.0
    for i in range(len(x)):
        counts[int(abs(x[i]))] += 1
        total += (-1) ** i * x[labels[i]] ** 2 / math.floor(x[i] + 3)
    return total


@dataclass
class Model:
    rate: float
    weights: np.ndarray


def through_containers(x, model, options, items):
    total = 0.0
    for i in range(len(x)):
        total = options["decay"] * total + model.rate * model.weights[i] * x[i] ** 2 * items[i]
    return total


def oscillator(p, observed):
    state, error = np.array([1.0, p[2]]), 0.0
    for t in range(len(observed)):
        rate = np.zeros(2)
        rate[0] = state[1]
        if t % 2:
            rate[1] -= p[0] * np.sin(state[0])
        state = state + 0.1 * np.array([[1.0, p[1]], [0.0, 1.0]]).T @ rate
        error += np.mean((state - observed[t]) ** 2) + state[t % 2] * np.linalg.norm(state)
    return error


def renamed(x, out):
    """Each array is written after it has a second name, so none may be copied."""
    position = np.ones(2)
    for i in range(len(x)):
        step = np.array([x[i], 1.0])
        first = step[:1]
        step[0] *= 2.0
        position += first[0] * np.tanh(position[::-1])
        out[i] = position
    return np.sum(out**2)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (kalman, (X[:2], X)),
        (ragged, (X,)),
        (newton, (X,)),
        (in_place, (X, np.linspace(0.5, 2, 15).reshape(3, 5))),
        (binned, (X, np.array([5, 0, 0, 2, -1, 3], np.int32), np.zeros(3, np.int32))),
        (through_containers, (X, Model(0.5, X + 1), {"decay": 0.9}, X.tolist())),
        (oscillator, (X[:3], X.reshape(3, 2))),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_both_sweeps_compile(watch, function, args):
    check(native(function), *args)
    watch.assert_all_native()


def test_a_small_array_keeps_its_identity():
    def handed_on(x):
        previous, total = np.ones(2), 0.0
        for value in x:
            previous = previous * value
            previous[0] = total
            total += previous[0] * value + previous[1]
        return total

    check(native(renamed), X, np.zeros((6, 2)))
    check(native(handed_on), X)


def test_a_length_that_does_not_fit_a_small_array_is_left_to_numpy():
    with pytest.raises(ValueError, match="broadcast"):
        native(oscillator)(X[:3], X.reshape(2, 3))


def test_a_new_length_does_not_compile_again(watch):
    derivative = native(ragged)
    for length in (3, 40, 7):
        check(derivative, np.linspace(0.1, 0.9, length))
    assert [len(kernel._compiled) for kernel in watch.kernels] == [1]


def test_globals_are_read_at_each_call(watch, monkeypatch):
    def scaled(x):
        total = 0.0
        for i in range(len(x)):
            total += SCALE * WEIGHTS[i] * x[i]
        return total

    derivative = native(scaled)
    check(derivative, X)
    monkeypatch.setitem(globals(), "SCALE", -3.0)
    monkeypatch.setitem(globals(), "WEIGHTS", X**2)
    check(derivative, X)
    watch.assert_all_native()


def test_results_have_the_class_that_python_gives(watch):
    def summed(x, count):
        total = 0
        for i in range(count):
            total += 0.1 * x[i]
        return x[0] * 1.0, total

    derivative, x = native(summed, has_aux=True), X.astype(np.float32)
    for count in (0, 6):
        ((_, total), _), expected = derivative(x, count), summed(x, count)[1]
        assert (type(total), total) == (type(expected), expected)
    watch.assert_all_native()


def risky(x, out, case, number):
    total = 0.0
    for i in range(len(out)):
        out[i] += 1.0
        if i < 2:
            total += x[i]
        elif case == 0:
            total += 1.0 / number
        elif case == 1:
            total += x[i] / number
        elif case == 2:
            total += math.log(number)
        elif case == 3:
            total += np.log(number)
        elif case == 4:
            total += math.exp(number)
        elif case == 5:
            total += number**-2
        else:
            total += x[case]
    return total


def test_errors_and_the_writes_before_them_are_pythons(watch):
    derivative = native(risky)
    failing = [(0, 0.0, ZeroDivisionError), (2, -1.0, ValueError), (2, 0.0, ValueError), (4, 1e3, OverflowError)]
    failing += [(5, 0.0, ZeroDivisionError), (5, 1e-200, OverflowError), (6, 1.0, IndexError), (-7, 1.0, IndexError)]
    for case, number, error in failing:
        out = np.zeros(4)
        with pytest.raises(error):
            derivative(X, out, case, number)
        assert out.tolist() == [1, 1, 1, 0]
    for case, number in [(1, 0.0), (3, -1.0), (3, 0.0), (2, math.nan), (4, math.inf)]:
        np.testing.assert_equal(derivative(X, np.zeros(4), case, number)[0], risky(X, np.zeros(4), case, number))
    watch.assert_all_native()
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        derivative(X, np.zeros(4), 1, 0.0)


def test_a_read_only_array_is_not_written():
    out = np.zeros(4)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        native(risky)(X, out, 1, 1.0)
    assert not out.any()


def test_integers_do_not_wrap(watch):
    def series(x, visits, count):
        factorial, total = 1, 0.0
        for n in range(1, count):
            factorial *= n
            visits[n] += 1.0
            total = total * x[1] + x[0] ** n * (factorial % 7 + 1) / factorial
        return total

    derivative = native(series)
    check(derivative, X[2:4], np.zeros(30), 10)
    watch.assert_all_native()
    check(derivative, X[2:4], np.zeros(30), 30)
    assert watch.in_python == ["kernel_1"]


def test_raise_keeps_its_message_and_shows_in_the_traceback(watch):
    def guarded(x, out, limit):
        for i in range(len(x)):
            out[i] += x[i] ** 2
            if x[i] > limit:
                raise LookupError(f"item {i} is over {limit}")
        return out.sum()

    derivative, out = native(guarded), np.zeros(6)
    check(derivative, X, out, 9.0)
    watch.assert_all_native()
    with pytest.raises(LookupError, match=r"item 3 is over 2\.0") as caught:
        derivative(X, out, 2.0)
    np.testing.assert_array_equal(out, [*X[:4] ** 2, 0, 0])
    assert traceback.extract_tb(caught.tb)[-1].line.startswith("raise")


def test_a_pullback_runs_many_times_and_in_threads(watch):
    transform = s2sgrad.vjp(ragged, backend="numba")
    _, pullback = transform(X)
    transform(X + 1.0)
    with ThreadPoolExecutor(3) as pool:
        for scale, gradient in enumerate(pool.map(pullback, np.arange(6.0))):
            np.testing.assert_allclose(gradient, scale * differences(ragged, X), atol=1e-6)
    watch.assert_all_native()


def test_an_inner_loop_compiles_when_the_outer_cannot(watch):
    def in_epochs(x):
        total = 1.0
        for epoch in range(len(x) // 2):
            total += np.outer(x, x + epoch).copy(order="F").ravel("K")[1]
            for value in x:
                total = math.cos(total * value)
        return total

    derivative = native(in_epochs)
    check(derivative, X)
    outer, inner = watch.loops
    assert (outer.compiled, inner.compiled, watch.in_python) == (False, True, [])
    assert "order in memory" in outer.reason
    assert "for epoch" in outer.origin.span.text
    assert "def kernel_1(" in derivative.source_for(X)


def test_importing_the_package_does_not_import_numba():
    code = "import sys, s2sgrad; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False, timeout=60).returncode == 0


def test_the_truth_of_a_constant_that_is_no_number():
    def function(x, activation):
        for i in range(len(x)):
            x[i] = activation(x[i]) if activation else x[i]
        return np.sum(x)

    assert np.allclose(s2sgrad.grad(function, backend="numba")(np.ones(20), np.sin), np.cos(1.0))


def shifted(x, out, shift):
    for i in range(len(out)):
        out[i] = x[i + shift] * 2**shift
    return np.sum(out**2) + np.sum(x[shift:] ** 3)


def test_an_integer_argument_may_be_negative():
    derivative = native(shifted)
    for shift in (2, -2):
        check(derivative, X, np.zeros(3), shift)
