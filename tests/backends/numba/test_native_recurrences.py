"""Loops that are rearranged for speed: elements that trips pass on, sums that are split off, products in blocks."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.kernels import X, check, native

import s2sgrad

RNG = np.random.default_rng(0)


def relaxes(x, order):
    u = np.outer(x, x[::-1])
    for i in range(1, len(u) - 1):
        for j in range(1, len(u) - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] * u[i, j + 1])
    return np.sum(u**2)


def substitutes_back(x, order):
    y = x.copy()
    for i in range(len(y) - 2, -1, -1):
        y[i] -= x[i] * y[i + 1]
    return y @ y


def is_overwritten_through_an_index(x, order):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = y[i - 1] * x[i]
        y[order[i]] += 0.5
    return y @ y


def is_overwritten_through_a_view(x, order):
    y = x.copy()
    backwards = y[::-1]
    for i in range(1, len(y)):
        y[i] = math.sin(y[i - 1])
        backwards[i - 1] *= x[i]
    return y @ y


def starts_at_the_end(x, order):
    y = x.copy()
    for i in range(len(y)):
        y[i] = y[i - 1] * x[i]
    return y @ y


def makes_no_trip(x, order):
    y = x.copy()
    for i in range(100, order[0]):
        y[i] = y[i - 1] * x[0]
    return y @ y


def sums_logarithms(x, order):
    variance = total = 1.0
    for each in x:
        variance = 0.1 + 0.5 * variance + each**2
        total -= np.log(variance) * 0.5 + each / variance
    return total**2


def reads_its_total(x, order):
    variance = total = 1.0
    for each in x:
        variance = 0.1 + 0.01 * total**2 + each**2
        total += np.log(variance)
    return total**2


@pytest.mark.parametrize(
    "f",
    [
        *(relaxes, substitutes_back, is_overwritten_through_an_index, is_overwritten_through_a_view),
        *(starts_at_the_end, makes_no_trip, sums_logarithms, reads_its_total),
    ],
)
def test_a_recurrence(f, watch):
    check(native(f), X, np.array([0, 1, 4, 3, 0, 2]))
    watch.assert_all_native()


def test_a_logarithm_that_is_split_off_still_raises():
    def f(x):
        level = total = 1.0
        for each in x:
            level = 0.5 * level + each
            total += math.log(level)
        return total**2

    with pytest.raises(ValueError, match=r"math domain error|expected a positive input"):
        native(f)(X)


def rows_times_a_matrix(x, w, k):
    return x[k] @ w


def a_matrix_times_columns(x, w, k):
    return np.dot(w, x.T[:, k])


def against_earlier_rows(x, w, k):
    return x[: k + 1] @ x[k]


def against_later_rows(x, w, k):
    return x[k].dot(x[k:].T)


@pytest.mark.parametrize("count", [0, 1, 128, 131])
@pytest.mark.parametrize(
    "product", [rows_times_a_matrix, a_matrix_times_columns, against_earlier_rows, against_later_rows]
)
def test_products_in_blocks(product, count):
    def f(x, w, count):
        total = 0.0 * w[0, 0]
        for k in range(count):
            y = product(x, w, k)
            y[0] *= 2.0
            total += np.sum(np.sin(y) * np.arange(len(y)))
        return total

    x, w = RNG.normal(size=(140, 3)), RNG.normal(size=(3, 3))
    value, gradients = native(f, wrt=(0, 1), unconnected_gradients="zero")(x, w, count)
    dx, dw = RNG.normal(size=x.shape), RNG.normal(size=w.shape)
    slope = (f(x + 1e-6 * dx, w + 1e-6 * dw, count) - f(x - 1e-6 * dx, w - 1e-6 * dw, count)) / 2e-6
    assert value == pytest.approx(f(x, w, count))
    assert np.sum(gradients[0] * dx) + np.sum(gradients[1] * dw) == pytest.approx(slope, rel=1e-5, abs=1e-6)


def test_a_matrix_that_the_loop_writes_is_not_multiplied_ahead():
    def f(x):
        rows = x.copy()
        for k in range(len(rows) - 1):
            rows[k + 1] += np.tanh(rows[k] @ x[:3])
        return np.sum(rows**2)

    check(native(f), RNG.normal(size=(5, 3)))


def test_a_row_past_the_end_raises_though_its_block_does_not():
    def f(x):
        return sum(np.sum(x[k] @ x.T) for k in range(len(x) + 1))

    with pytest.raises(IndexError):
        native(f)(np.ones((4, 3)))


def test_an_infinity_in_a_later_row_does_not_reach_an_earlier_gradient():
    def f(x, count):
        total = 0.0
        for k in range(count):
            total += (x[: k + 1] @ x[k])[0] if k < count - 1 else 0.0 * count
            total += np.tanh(x[: k + 1] @ x[k])[0]
        return total

    x = np.array([[1.0, 2.0], [0.5, 0.1], [np.inf, 1.0]])
    assert_allclose(native(f)(x, 2)[1], s2sgrad.grad(f)(x, 2))
    assert np.isfinite(native(f)(x, 2)[1]).all()


@pytest.mark.parametrize("bins", [(5, (0.1, 0.6)), ([0.1, 0.15, 0.4, 0.6],), (5,)])
def test_a_histogram_in_a_loop(bins, watch):
    data = np.array([0.1, 0.2, 0.6, 0.3, 0.7, 0.05])

    def f(x):
        total = 0.0
        for k in range(9):
            counts, _ = np.histogram(data + 0.1 * (k % 3), *bins, weights=np.sin(x * k))
            total += counts**2 @ np.arange(1.0, len(counts) + 1)
        return total

    check(native(f), X)
