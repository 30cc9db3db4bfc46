"""Calls as libraries write them: with their defaults spelled out, and by the names of the array API."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.oracle import X, check
from support.rule_checker import define

from s2sgrad import TransformError, grad


@pytest.mark.parametrize(
    "expression",
    [
        "np.sum(x, None, None, None, np._NoValue, np._NoValue, np._NoValue) * np.ndim(np.max(x, keepdims=np._NoValue))",
        "np.asarray(x, dtype=None, order=None, copy=None, device=None)",
        "np.asarray(x, dtype=x.dtype, device=x.device) + np.zeros(4, dtype=x.dtype, device=x.device)",
        "np.array(x, copy=False, subok=True, ndmin=1)",
        "np.reshape(x, (2, 2), copy=None).mT @ np.reshape(x, (2, 2), copy=True)",
        "np.astype(x, np.float64, copy=False) * x.astype(float, order='K', casting='unsafe', subok=True, copy=True)",
        "np.concat([x, x], axis=0)[2:6] * np.vecdot(x, x, axis=-1) + np.pow(x, 3) + np.acos(x / 2) + np.atan2(x, 2)",
        "np.permute_dims(x.reshape(2, 2), (1, 0)) * np.linalg.vector_norm(x, axis=None, keepdims=False, ord=2)",
        "np.var(x, axis=None, correction=1, keepdims=False) + np.std(x, correction=0) + np.clip(x, min=0.6, max=None)",
        "np.sort(x, axis=-1, stable=True) * np.flip(x, axis=None) + np.full_like(x, x[0], device=None)",
        "np.linspace(x[0], x[1], 4, dtype=None, device=None, endpoint=True) + np.full(4, x[2], device='cpu')",
        "np.array([0, 1, 2, 0]).choose(x, x * x, np.sin(x)) + x",
        "np.multiply(x, x, out=None, where=True, casting='same_kind', order='K', dtype=None, subok=True)",
    ],
)
def test_spelled_out(expression):
    check(define(f"def f(x):\n    return ({expression}) ** 2\n", {"np": np}))


def test_an_op_is_differentiated_by_the_names_of_its_parameters():
    assert_allclose(grad(np.tile, wrt="A")(A=X, reps=2), 2)
    assert_allclose(grad(np.outer, wrt="b")(X, X), X.sum())
    assert_allclose(grad(functools.partial(stats.t.pdf))(0.0, 3), 0, atol=1e-15)


def test_a_default_among_the_arguments_is_checked_on_each_call():
    derivative = grad(lambda x, order: np.partition(x, 1, order=None, kind=order)[1])
    assert_allclose(derivative(X, "introselect"), [0, 0, 1, 0])
    with pytest.raises((TransformError, ValueError)):
        derivative(X, "no such kind")
