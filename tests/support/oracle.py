"""Judge a derivative by plain execution and central differences."""

import copy

import numpy as np
from numpy.testing import assert_allclose

from s2sgrad import hessian, jvp, value_and_grad
from support.indirection import indirectly

X = np.array([0.5, 1.25, 0.75, 1.5])


def differences(f, x, *rest, fresh=None, step=1e-6):
    """The Jacobian of `f` in `x`, of shape `f(x).shape + x.shape`.

    Each call gets a deep copy of `rest`, or what `fresh()` makes, for arguments that cannot be copied.
    """
    fresh = fresh or (lambda: copy.deepcopy(rest))
    moves = step * np.eye(np.size(x)).reshape(-1, *np.shape(x))
    columns = [(np.asarray(f(x + move, *fresh())) - np.asarray(f(x - move, *fresh()))) / (2 * step) for move in moves]
    return np.stack(columns, axis=-1).reshape(np.shape(columns[0]) + np.shape(x))


def check(f, x=X, *rest, fresh=None, backend="numpy", derivative=None, gradient=None, rtol=2e-6, atol=1e-7):
    """`value_and_grad` gives the value of `f`, and `gradient` or else that of differences. A refusal is a failure.

    Pass `derivative` to judge one that was made, and perhaps called, before.
    """
    fresh = fresh or (lambda: copy.deepcopy(rest))
    value, found = (derivative or value_and_grad(f, backend=backend))(copy.deepcopy(x), *fresh())
    assert_allclose(value, f(copy.deepcopy(x), *fresh()), rtol=1e-9, err_msg="the value")
    if gradient is None:
        gradient = differences(lambda *args: np.sum(f(*args)), x, fresh=fresh)
    assert found is not None, f"the gradient is None, not {gradient}"
    assert_allclose(found, gradient, rtol=rtol, atol=atol, equal_nan=False, err_msg="the gradient")


def at_run_time(function, *args, depth=1):
    """Call it from a recursion that cannot be a loop, so that it is compiled apart from its caller."""
    return indirectly(at_run_time, function, *args, depth=depth - 1) if depth else function(*args)


def assert_right_or_nan(found, right, atol=1e-6):
    assert np.all(np.isnan(found) | np.isclose(found, right, atol=atol)), f"{found} is neither {right} nor nan"


def check_orders(f, p, exact=None, *, backend="numpy", rtol=1e-5, step=1e-5):
    """A solver's value is SciPy's. Its derivatives, in both modes and at second order, are those of `exact`."""
    p, exact = np.array(p, float), exact or f
    first = differences(exact, p, step=step)
    second = differences(lambda p: differences(exact, p, step=100 * step), p, step=100 * step)
    value, gradient = value_and_grad(f, backend=backend)(p.copy())
    assert_allclose(value, f(p.copy()), rtol=1e-10, err_msg="the value")
    assert_allclose(gradient, first, atol=rtol * np.max(np.abs(first)), err_msg="the gradient")
    direction = np.cos(np.arange(p.size)).reshape(p.shape)
    tangent = jvp(f, backend=backend)(p.copy(), tangents=direction)[1]
    assert_allclose(tangent, np.sum(first * direction), atol=rtol * np.sum(np.abs(first)), err_msg="the tangent")
    size = np.max(np.abs(second)) + np.max(np.abs(first))
    assert_allclose(hessian(f, backend=backend)(p.copy()), second, atol=30 * rtol * size, err_msg="the Hessian")
