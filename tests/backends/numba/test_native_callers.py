"""Code under `numba.njit` calls derivatives and their exports."""

import math
import subprocess
import sys

import numba
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from support.oracle import differences

from s2sgrad import TransformError, grad, hessian, hvp, jacobian, jvp, value_and_grad, vmap
from s2sgrad.backends.numba.njit.extension import _Call

DATA = np.random.default_rng(0).normal(size=(7, 3))
X = np.array([0.3, -1.2, 0.8])
FAST = {"backend": "numba"}


def in_njit(derivative, *args):
    return numba.njit(lambda *args: derivative(*args))(*args)


def close(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.fixture
def no_python(monkeypatch):
    monkeypatch.setattr(_Call, "__call__", lambda *_: pytest.fail("the call went through Python"))


def layer(w):
    return np.sum(np.tanh(DATA @ w) ** 2)


def bonds(x, k=2.0):
    total = 0.0
    for i in range(1, len(x)):
        total += k * (x[i] - x[i - 1]) ** 4
    return total


def steps(x):
    for _ in range(5):
        x = 1.1 * np.sin(x) + 0.1 * np.roll(x, 1)
    return x.sum()


def solves(x):
    return np.linalg.solve(DATA[:3] + np.diag(x), x).sum()


def pair(x):
    return np.array([x[0] * x[1], np.sin(x[2])])


@pytest.mark.parametrize("f", [layer, bonds, steps, solves])
def test_gradients(f, no_python):
    close(in_njit(grad(f, **FAST), X), differences(f, X))


def test_the_other_transforms(no_python):
    value, (by_x, by_k) = in_njit(value_and_grad(bonds, (0, 1), **FAST), DATA[:, 0], 3.0)
    close([value, by_k], [bonds(DATA[:, 0], 3.0), bonds(DATA[:, 0], 1.0)])
    close(by_x, differences(bonds, DATA[:, 0], 3.0))
    close(in_njit(jacobian(pair, **FAST), X), differences(pair, X))
    close(in_njit(hessian(bonds, **FAST), X), differences(grad(bonds), X))
    close(in_njit(hvp(layer, **FAST), X, X + 1), differences(grad(layer), X) @ (X + 1))
    close(in_njit(vmap(grad(layer), **FAST), DATA), [differences(layer, w) for w in DATA])
    forward = jvp(pair, **FAST)
    close(numba.njit(lambda x: forward(x, tangents=x))(X)[1], differences(pair, X) @ X)


def test_a_derivative_is_an_argument_and_its_results_are_numbas_own(no_python):
    @numba.njit
    def two(slope, x):
        first, second = slope(x), slope(2 * x)
        first += 1.0
        return first, second

    for size in (3, 7):
        x = DATA[:size, 0]
        first, second = two(grad(bonds, **FAST), x)
        close(first, 1 + differences(bonds, x))
        close(second, differences(bonds, 2 * x))


def test_parallel_loops(no_python):
    slope = grad(steps, **FAST)

    @numba.njit(parallel=True)
    def each(rows):
        out = np.empty_like(rows)
        for i in numba.prange(len(rows)):
            out[i] = slope(rows[i])
        return out

    close(each(np.tile(DATA, (300, 1))), np.tile([differences(steps, row) for row in DATA], (300, 1)))


def test_tuples_and_single_precision(no_python):
    def f(x, p):
        return p[0] * np.sum(x**2) + p[1][0][1] * x[0]

    by_x, (by_scale, (by_array,)) = in_njit(grad(f, (0, 1), **FAST), X, (2.0, (X + 1,)))
    close(by_x, 4 * X + [X[1] + 1, 0, 0])
    close(by_scale, X @ X)
    close(by_array, [0, X[0], 0])
    assert in_njit(grad(bonds, **FAST), X.astype(np.float32)).dtype == np.float32


def test_writes_happen_once_and_not_through_another_name():
    def writes(x, out):
        out[0] += x[1]
        return np.sum(x * x)

    derivative, out = grad(writes, **FAST), np.ones(2)
    close(in_njit(derivative, X, out), 2 * X)
    close(out, [1 + X[1], 1])
    with pytest.raises(TransformError, match="shares memory"):
        in_njit(derivative, out, out)


def test_an_unconnected_source_is_none():
    def either(x, y):
        return np.sum(x**2) if y > 0 else y

    assert in_njit(grad(either, **FAST), X, -1.0) is None
    close(in_njit(grad(either, **FAST), X, 1.0), 2 * X)
    close(in_njit(grad(bonds, unconnected_gradients="zero", **FAST), X[:1]), [0.0])
    with pytest.raises(TypeError, match="unconnected_gradients"):
        in_njit(grad(bonds, **FAST), X[:1])


def test_an_error_is_raised_as_in_python():
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        in_njit(grad(lambda x: math.sqrt(x), **FAST), -4.0)


def test_numbas_error_names_the_line_that_does_not_compile():
    def exponential(x):
        return scipy.linalg.expm(np.outer(x, x)).sum()

    with pytest.raises(numba.TypingError, match=rf"test_native_callers.py.*{exponential.__code__.co_firstlineno + 1}"):
        in_njit(grad(exponential, **FAST), X)
    with pytest.raises(numba.TypingError, match=r"backend=.numba."):
        in_njit(grad(layer), X)
    with pytest.raises(numba.TypingError, match="sparse"):
        in_njit(jacobian(pair, sparse=True, **FAST), X)


def test_an_export_is_called_without_s2sgrad(tmp_path):
    grad(bonds, **FAST).export(tmp_path / "g.py", (DATA[:, 0].copy(),))
    use = "import sys; sys.modules['s2sgrad'] = None; import numba, numpy, g\n"
    use += "print(*numba.njit(lambda x: g.grad_bonds(x))(numpy.array([0.3, -1.2, 0.8])))"
    output = subprocess.check_output([sys.executable, "-c", use], cwd=tmp_path, text=True, timeout=120)
    close(list(map(float, output.split())), differences(bonds, X))
