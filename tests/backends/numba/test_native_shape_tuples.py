"""The tuple that `.shape` gives inside a kernel."""

import numpy as np
from support.oracle import check


def test_a_shape_that_is_sliced_at_run_time_leaves_the_kernel():
    def f(y, k):
        shape = y.shape
        count = int(np.prod(shape[:k]))
        line = np.polyfit([0.0, 1.0, 2.0], y[:, 0, 0], 1)
        return np.sum(np.zeros(shape[k:]) + y) * count + line[0] * len(repr(shape))

    check(f, np.ones((3, 2, 2)), 1, backend="numba")
