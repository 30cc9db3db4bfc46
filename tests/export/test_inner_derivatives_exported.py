"""An export holds the code of the derivatives that its function calls."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from s2sgrad import grad, no_gradient

R = np.array([3.0, 1.0, 2.0])


def quartic(r, k, chosen):
    return k * np.sum(r[chosen] ** 4)


d_quartic = grad(quartic)


@no_gradient
def smallest(r):
    return np.argsort(r)[:2]


def typed_at_run_time(k, r):
    return np.sum(d_quartic(r, k, smallest(r)))


def on_constants(k, r):
    return k * np.sum(d_quartic(r, 1.0, np.argsort(r)[:2]))


def on_constants_typed_at_run_time(k, r):
    return k * np.sum(d_quartic(r, 1.0, smallest(r)))


@pytest.mark.parametrize("f", [typed_at_run_time, on_constants, on_constants_typed_at_run_time])
def test_a_function_that_calls_a_gradient(f, tmp_path):
    grad(f).export(path := tmp_path / "made.py", (1.0, R))
    assert "import s2sgrad" not in path.read_text()
    assert_allclose(runpy.run_path(str(path))[f"grad_{f.__name__}"](2.0, R + 1), 4 * (8 + 27))
