"""Functions under `numba.vectorize` are read, with the conversions that their signatures imply."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import X, check, differences

from s2sgrad import grad, hessian, jacobian, value_and_grad

numba = pytest.importorskip("numba")


@numba.vectorize
def huber(r, width):
    return 0.5 * r * r if abs(r) < width else width * (abs(r) - 0.5 * width)


@numba.vectorize(["float32(float32)", "float64(float64)"])
def softplus(x):
    return math.log1p(math.exp(x))


@numba.vectorize(["int64(float64)"])
def truncated(x):
    return 3 * x


@numba.vectorize(["float64(float64, float64)"])
def scaled(x, count):
    return x * (count + count)


def mixed(x):
    out = np.empty(4)
    softplus(x, out=out)
    return huber(x[:, None], x[:2] + 0.1).sum(1) * huber(x, 1.0) + out * softplus(x[0]) + softplus([x[1], x[2]])[1]


def test_broadcasting_numbers_lists_and_out(backend):
    check(mixed, backend=backend)


def test_other_modes():
    assert_allclose(jacobian(mixed, mode="forward")(X), differences(mixed, X), rtol=1e-6, atol=1e-8)
    slope = 1 / (1 + np.exp(-X))
    assert_allclose(hessian(lambda x: softplus(x).sum())(X), np.diag(slope * (1 - slope)))


def test_the_signature_converts():
    check(lambda x: truncated(x) * x, gradient=[1, 3, 2, 4])
    check(scaled, X, np.full(4, 200, np.uint8), gradient=[400] * 4)
    value, gradient = value_and_grad(softplus)(X.astype(np.float32))
    assert value.dtype == gradient.dtype == np.float32


def test_an_argument_and_an_empty_array():
    assert_allclose(grad(lambda x, f: f(x))(X, softplus), 1 / (1 + np.exp(-X)))
    assert grad(softplus)(np.empty((0, 2))).shape == (0, 2)
