"""The source of a `numba.njit` function is read with the meaning that Numba gives it."""

import math

import numba
import numpy as np
import pytest
from support.oracle import check


@numba.njit
def mixed(x, u):
    total = u[0]
    total += u[0]
    return x * (total + u[0] * u[1] + u[1] ** 2 + (u[0] > 0) + ((u[0] > 0) + (u[1] > 0))) + 0.1 * u[1] * x


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float32])
def test_narrow_numbers_are_widened(dtype, backend):
    check(lambda x, u: mixed(x, u), 2.0, np.array([120, 101], dtype), backend=backend)


@numba.njit
def sigmoid(x):
    return 1.0 / (1.0 + math.exp(-x)) + math.exp(math.log(0.0 * 1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("x", [-800.0, 0.5])
def test_math_overflows_quietly(x, backend):
    check(lambda x: sigmoid(x) + x, x, backend=backend)
