"""Array code in kernels: that it is fused, and that it still means what it does in NumPy."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import X, check, compiled, differences, native

import s2sgrad
from s2sgrad.backends.numba.routines import instructions, vector_math

pytest.importorskip("numba")
pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

GRID = np.sin(np.arange(20.0)).reshape(4, 5)


def wave(speed, start, steps):
    previous, current = start.copy(), start.copy()
    for _ in range(steps):
        around = current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2]
        previous[1:-1, 1:-1] = current[1:-1, 1:-1] - previous[1:-1, 1:-1] + speed * around
        previous, current = current, previous
    return np.sum(current**2)


def test_a_stencil_is_one_kernel_that_takes_any_length_and_layout(watch):
    derivative = native(wave)
    check(derivative, GRID.copy(), np.cos(np.arange(42.0)).reshape(6, 7), 2)
    check(derivative, np.sin(np.arange(18.0)).reshape(3, 6), np.cos(np.arange(40.0)).reshape(5, 8), 3)
    (kernel,) = watch.kernels
    assert len({id(entry) for entry in kernel._compiled.values()}) == 1
    check(derivative, GRID[:2, :3].copy(), GRID, 3)
    check(derivative, GRID[::2, ::2], np.asfortranarray(GRID), 3)
    watch.assert_all_native()
    with pytest.raises(ValueError, match="broadcast"):
        derivative(GRID[:2, :2].copy(), GRID, 3)


def test_a_pullback_reads_its_arrays_from_several_threads(watch):
    def recurrent(w):
        h = np.ones(len(w))
        for t in range(len(w)):
            h = np.tanh(w @ h + w[t])
        return h

    transform, w = s2sgrad.vjp(recurrent, backend="numba"), GRID[:, :4].copy()
    _, pullback = transform(w)
    transform(w + 1.0)
    with ThreadPoolExecutor(2) as pool:
        for position, gradient in enumerate(pool.map(pullback, np.eye(4))):
            np.testing.assert_allclose(gradient, differences(lambda w, n=position: recurrent(w)[n], w), atol=1e-6)
    watch.assert_all_native()


def test_memory_does_not_grow_with_the_trips_of_linear_code(watch):
    def smoothed(u, steps):
        for _ in range(steps):
            u = 0.5 * u + 0.25 * np.roll(u, 1)
        return np.sum(u)

    derivative, taken = native(smoothed), []
    for steps in (10, 110):
        value, gradient = derivative(np.ones(1000), steps)
        np.testing.assert_allclose([value / 1000, *gradient], 0.75**steps)
        taken.append(watch.kernels[0]._room)
    assert taken[1] - taken[0] < 8000


def test_a_sum_of_terms_needs_no_tape(watch):
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(i):
                if x[i] > x[j]:
                    total += math.exp(math.sin(x[i] * x[j]))
        return total / len(x)

    derivative = native(energy)
    check(derivative, X)
    assert "tape" not in derivative.source_for(X)
    watch.assert_all_native()


def test_a_write_sees_none_of_its_own_results(watch):
    def shifted(x, out, other):
        out[1:] += out[:-1]
        out[:] = out[::-1] * 2.0
        for _ in range(len(x)):
            out[1:] -= other[:-1]
        return np.sum(out * x)

    derivative, own, plain = native(shifted), X.copy(), X.copy()
    check(derivative, X, X + 1.0, X - 1.0)
    watch.assert_all_native()
    assert derivative(X, own, own)[0] == pytest.approx(shifted(X, plain, plain))
    np.testing.assert_allclose(own, plain)


def test_single_precision_stays_single_and_sums_accurately(watch):
    def mean_square(x):
        return np.sum((0.1 * x + 1) ** 2) / len(x)

    value, gradient = native(mean_square)(np.ones(3_000_000, np.float32))
    assert (value.dtype, gradient.dtype) == (np.float32, np.float32)
    np.testing.assert_allclose([value, gradient[-1] * 3e6], [1.21, 0.22], rtol=1e-6)
    watch.assert_all_native()


def test_a_bad_index_in_an_array_raises_after_the_writes_before_it(watch):
    def counted(x, picks, counts):
        total = 0.0
        for row in picks:
            counts += 1.0
            total = 0.5 * total + np.sum(x[row] ** 2)
        return total

    derivative, counts = native(counted), np.zeros(2)
    check(derivative, X, np.array([[0, -1, 0], [5, 2, -6]]), counts)
    watch.assert_all_native()
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        derivative(X, np.array([[0, 1], [6, 2], [1, 1]]), counts)
    assert counts.tolist() == [2, 2]


def test_a_loop_solves_small_systems_itself_and_large_ones_with_numpy(watch):
    def relaxed(x, matrix):
        for _ in range(len(x)):
            step = np.linalg.solve(matrix, x * x - 1.0)
            x = 0.5 * x - 0.1 * step
        return x @ x

    derivative = native(relaxed)
    check(derivative, X[:4], GRID[:, :4] + 3 * np.eye(4)[::-1])
    check(derivative, np.linspace(0, 1, 17), np.tri(17) + np.eye(17))
    watch.assert_all_native()
    with pytest.raises(np.linalg.LinAlgError):
        derivative(X[:4], np.zeros((4, 4)))


def test_an_unread_logarithm_is_only_checked():
    def likelihood(x):
        total = level = 0.0
        for value in x:
            level = 0.5 * level + value
            total += math.log(level)
        return total

    derivative = s2sgrad.grad(likelihood, backend="numba")
    assert "math.log" not in "".join(line for line in derivative.source_for(X).splitlines() if "#" not in line)
    with pytest.raises(ValueError, match=r"domain error|positive input"):
        derivative(X)


def tabulate(memory, x, y):
    for i in instructions.lanes(x.shape[0]):
        y[0, i], y[1, i], y[2, i] = vector_math.exp(x[i]), vector_math.expm1(x[i]), vector_math.tanh(x[i])
        y[3, i], y[4, i] = vector_math.log(x[i]), vector_math.log1p(x[i])
    return ()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_vector_functions_are_within_a_few_units_in_the_last_place(dtype):
    sizes = np.concatenate([np.geomspace(5e-324, 1e308, 5000), np.linspace(0, 750, 5000), np.linspace(0, 3, 5000)])
    x = np.concatenate([sizes, -sizes, [1.0, -1.0, np.inf, -np.inf, np.nan]]).astype(dtype)
    table = np.empty((5, len(x)), dtype)
    compiled(tabulate, (dtype, 1), (dtype, 2))(x, table)
    for row, function in zip(table, (np.exp, np.expm1, np.tanh, np.log, np.log1p), strict=True):
        expected, limits = function(x.astype(float)).astype(dtype), np.finfo(dtype)
        np.testing.assert_allclose(row, expected, rtol=4 * limits.eps, atol=limits.smallest_subnormal)


def test_a_kernel_may_start_with_a_view_that_is_read_after_it():
    def scattered(x):
        backwards = x[::-1]
        np.add.at(x, [0, 0], backwards.reshape(2, 2) @ backwards[1:3] * backwards[:2] + 1.0)
        return backwards[3]

    value, gradient = native(scattered)(X[:4].copy())
    assert value == pytest.approx(scattered(X[:4].copy()))
    np.testing.assert_allclose(gradient, differences(scattered, X[:4]), atol=1e-6)


def leapfrog(x, same):
    old = x.copy()
    new, counts = x.copy(), np.arange(6.0)
    other = counts if same else np.ones(6)
    for _ in range(3):
        print(end="")
        for _ in range(2):
            old[1:-1] = new[2:] * new[:-2] - old[1:-1] + counts[1:-1]
            old, new = new, old
            counts[1:] = other[:-1] + 0.5 * counts[1:]
            counts, other = other, counts
    return np.sum(new**2)


@pytest.mark.parametrize("same", [0, 1])
def test_arrays_that_a_python_loop_swaps_may_still_be_one(same):
    check(native(leapfrog), np.linspace(0.1, 0.3, 6), same)
