"""`np.emath` gives real or complex results by the data, within one compiled derivative."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import check, differences

from s2sgrad import jvp, value_and_grad

INSIDE, OUTSIDE = np.array([0.3, 0.6, 0.8]), np.array([0.3, -1.6, 2.5])


@pytest.mark.parametrize("op", [np.emath.sqrt, np.emath.log10, np.emath.arcsin, np.emath.arccos, np.emath.arctanh])
def test_one_derivative_serves_inside_and_outside_the_real_domain(op):
    def f(x):
        y = op(x)
        return np.sum(y.real + 2.0 * np.imag(y * y)) + np.iscomplexobj(y)

    derivative = value_and_grad(f)
    for x in (INSIDE, OUTSIDE):
        check(f, x, derivative=derivative)
        assert_allclose(jvp(f)(x, tangents=INSIDE)[1], differences(f, x) @ INSIDE, rtol=1e-6)


def test_a_wave_turns_evanescent_in_a_loop(backend):
    def f(n):
        total = 0.0
        for angle in (0.2, 0.9, 1.4):
            cosine = np.emath.sqrt(1 - (n * np.sin(angle)) ** 2)
            total += abs((1 - cosine) / (2 + cosine)) + np.emath.logn(n, -angle).imag + np.emath.power(-n, angle).real
        return total

    check(f, 1.5, backend=backend)


def test_single_precision_stays_single():
    value, gradient = value_and_grad(lambda x: np.emath.sqrt(x).imag)(np.float32([-4.0]))
    assert value.dtype == gradient.dtype == np.float32
    assert_allclose(gradient, [-0.25])
