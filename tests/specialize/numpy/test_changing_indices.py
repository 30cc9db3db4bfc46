"""An index is read when its subscript runs, whatever happens to its arrays later."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import X, check, differences

from s2sgrad import grad, hessian, jacobian


def slice_bounds(x):
    low, high = np.array(0), np.array(2)
    total = np.sum(x[low:high] ** 3)
    low += 2
    high += 2
    return total


def slice_bounds_in_a_loop(x):
    low, total, y = np.array(0), 0.0, x.reshape(2, 2) * 1
    parts = [slice(low, None)]
    for i in range(2):
        total += np.sum(y[low:, 0] ** 3) + x[low:][0] ** 2 + np.sum(x[parts[i * 0]] ** 2)
        y[0, low:] = y[1, low:] * x[0]
        y[low:, 1] += np.sum(np.delete(x, parts[0]))
        low += 1
    return total + np.sum(y * y)


def index_under_another_name(x):
    index = np.array([0, 1])
    total = np.sum(x[np.int64(index)] ** 3) + np.sum(x[np.ix_(index)] ** 2)
    total += np.sum(np.outer(x, x)[np.ix_(index, index)])
    index += 2
    return total


@pytest.mark.parametrize("f", [slice_bounds, slice_bounds_in_a_loop, index_under_another_name])
def test_an_index_that_changes_after_it_was_used(f):
    check(f)
    assert_allclose(jacobian(f, mode="forward")(X), differences(f, X), rtol=1e-6, atol=1e-7)
    assert_allclose(hessian(f)(X), differences(grad(f), X), rtol=1e-6, atol=1e-7)
