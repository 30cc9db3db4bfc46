"""A loop that reads a few elements in each trip costs no more than those elements, however it spells the read."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import check, differences
from support.rule_checker import define

from s2sgrad import grad, hvp, register_gradient, vjp

READS = [
    "np.take(x, k)",
    "x.take(-k - 1)",
    "np.take(x, [k, 0]).sum()",
    "np.take(x, k + 7, mode='wrap')",
    "np.take(x, k, axis=0, mode='clip').sum()",
    "np.take(x.T, k, axis=1).sum()",
    "np.take(x, [k], axis=-2).sum()",
    "np.take(x[:, 1], k)",
    "np.take_along_axis(x, np.full((1, 2), k), 0).sum()",
    "np.take_along_axis(x[:, 0], np.arange(k, k + 1), -1)[0]",
    "x.item(k)",
    "x.T.item(-k)",
    "x.flat[k]",
    "x.flat[[k, 0]].sum()",
    "x.reshape(-1)[k]",
    "np.ravel(x)[k : k + 2].sum()",
    "x.reshape(2, -1)[1, k]",
    "x[:, 0].reshape(-1, 1)[k, 0]",
    "(x.ravel()[2 * k] * x[k, 0])",
    "np.take(x.ravel(), k)",
    "np.atleast_3d(x).squeeze(2)[k, 1]",
    "np.asarray(x, dtype=float)[k, 0]",
]


def loop_over(read, trips="len(x)"):
    loop = f"for k in range({trips}):\n        total += (k + 1) * {read} ** 3"
    return define(f"def f(x):\n    total = np.sum(x * x)\n    {loop}\n    return total\n", {"np": np})


def matrix(rows, order="C"):
    return np.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (rows, 2)), order=order)


@pytest.mark.parametrize("read", READS)
def test_the_gradient_is_right_in_either_layout(read):
    for order in "CF":
        check(loop_over(read), matrix(4, order))


@pytest.mark.sampled(one_in=10)
@pytest.mark.parametrize("read", READS)
def test_the_gradient_is_right_on_numba(read):
    check(loop_over(read), matrix(4), backend="numba")


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("read", READS)
def test_the_second_derivative_is_right(read):
    f, x = loop_over(read), matrix(3)
    assert_allclose(hvp(f)(x, x), np.tensordot(differences(grad(f), x), x), rtol=1e-6)


def written_matrix(x):
    y = x * x
    for k in range(1, len(y)):
        y[k, 0] = np.sin(y.reshape(-1)[2 * k - 1]) * np.take(y, 2 * k - 2)
    return np.sum(y * y)


def swapped_vectors(x):
    old, new = x[:, 0] * 1, x[:, 1] * 1
    for k in range(len(x)):
        new[k] = np.asarray(old, float)[k - 1] * new.reshape(-1, 2)[k // 2, 0]
        old, new = new, old
    return np.sum(old * new)


def view_that_sees_a_write(x):
    y, total = x * x, 0.0
    for k in range(len(y)):
        flat = y.ravel()
        y[k, 0] *= y[k, 1]
        total += flat[2 * k] ** 2
    return total


@pytest.mark.parametrize("f", [written_matrix, swapped_vectors, view_that_sees_a_write])
def test_reads_of_an_array_that_the_loop_writes(f):
    check(f, matrix(4))
    check(lambda x: f(np.asfortranarray(x)), matrix(4))


def test_a_reshaped_array_is_a_source_of_its_own():
    def f(x):
        total = 0.0
        for k in range(2):
            flat = x.reshape(-1)
            total += flat[k] ** 2 + x[0, 0]
        return total

    x = matrix(2)
    assert_allclose(grad(f, wrt="flat")(x), [0, 2 * x[0, 1], 0, 0])


class Tally:
    """A gradient rule that notes how much memory the backward sweep has allocated and freed since its last call."""

    def __init__(self):
        self.peaks = []

    def __call__(self, d, out, k):
        current, peak = tracemalloc.get_traced_memory()
        self.peaks.append(peak - current)
        tracemalloc.reset_peak()
        return d


@pytest.mark.parametrize("read", READS)
def test_no_trip_makes_an_array_as_large_as_the_source(read):
    def marked(value):
        return value

    x, tally = matrix(50_000), Tally()
    register_gradient(marked)(tally)
    f = loop_over(f"marked({read})", 5)
    f.__globals__["marked"] = marked
    pullback = vjp(f)(x)[1]
    tracemalloc.start()
    try:
        pullback(1.0)
    finally:
        tracemalloc.stop()
    assert len(tally.peaks) == 5 and max(tally.peaks[2:]) < x.nbytes / 10
