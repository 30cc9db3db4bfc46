"""What the generated code keeps and computes, on programs whose gradients are checked against differences."""

import numpy as np
import pytest

import s2sgrad


def checked_source(function, x, *rest):
    """The text of the gradient, once that has agreed with central differences."""
    gradient = s2sgrad.grad(function)
    direction = np.random.default_rng(0).normal(size=np.shape(x))
    ahead, behind = (function(x + step * direction, *rest) for step in (1e-6, -1e-6))
    assert np.sum(gradient(x.copy(), *rest) * direction) == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)
    return gradient.source_for(x, *rest)


def swapped(x, steps):
    old, new = x.copy(), x.copy()
    for _ in range(steps):
        old[1:-1] = new[2:] + new[:-2] - old[1:-1]
        old, new = new, old
    return np.sum(new**2)


def rebound(x, steps):
    u = x
    for _ in range(steps):
        new = u.copy()
        new[1:] += 0.1 * u[:-1] * u[1:]
        u = new
    return u @ x


def swapped_sometimes(x, steps):
    a, b = x.copy(), np.ones(5)
    for t in range(steps):
        a[t] = a[t + 1] + b[t]
        if t % 3:
            a, b = b, a
    return a @ b


@pytest.mark.parametrize("function", [swapped, rebound, swapped_sometimes])
def test_arrays_that_only_change_names_need_no_table_and_no_copies(function):
    source = checked_source(function, np.linspace(0.1, 1.0, 5), 4)
    assert "Shadows" not in source
    assert "_saved" not in source


def test_an_array_written_under_two_names_is_still_right():
    def aliased(x, steps):
        a, b = x.copy(), np.sin(x)
        for t in range(steps):
            if t == 1:
                b = a
            a[t] *= b[t + 1]
        return a @ b

    checked_source(aliased, np.linspace(0.1, 1.0, 5), 4)
