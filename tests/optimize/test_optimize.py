"""What the generated code keeps and computes, on programs whose gradients are checked against differences."""

import math
import random

import numpy as np
import pytest
from scipy import special
from support.memory import peak_bytes
from support.simulations import BACKEND, PROGRAMS, load

import s2sgrad
from s2sgrad.runtime.numpy import lu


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


def test_arrays_that_a_branch_compares_need_not_fit_where_it_is_not_taken():
    def f(x):
        total = 0.0
        for n in range(2, 5):
            a, b = x[:n] * 2.0, x[:3] + 1.0
            if n == 3:
                total += np.sum(np.maximum(a, b))
        return total

    np.testing.assert_allclose(s2sgrad.grad(f)(np.array([0.5, 1.25, 0.75, 1.5])), [1, 2, 1, 0])


def test_a_reshaped_look_at_a_written_array_needs_no_table():
    def glances(x, steps):
        u, total = np.outer(x, x), 0.0
        for t in range(steps):
            u[t] *= u[t + 1]
            total += u.ravel() @ u.T.ravel()
        return total + np.sum(np.diag(u))

    assert "Shadows" not in checked_source(glances, np.linspace(0.1, 1.0, 4), 3)


def test_a_reshaped_array_still_sees_later_writes():
    def watched(x):
        u = np.outer(x, x)
        flat = u.reshape(-1)
        u[0] *= x
        other = u.ravel()
        other[5] *= x[1]
        return flat @ flat

    checked_source(watched, np.linspace(0.1, 1.0, 4))


# Elimination in place


def by_elements(a):
    n = len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(np.log(np.abs(np.diag(a))))


def with_pivoting(a):
    n = len(a)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        for i in range(k + 1, n):
            for j in range(n - 1, k, -1):
                a[i][j] = a[i][j] - a[i][k] * a[k][j] / a[k][k]
    return np.sum(np.log(np.abs(np.diag(a))))


def by_rows(a):
    for k in range(len(a) - 1):
        for i in range(k + 1, len(a)):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
    return np.sum(np.log(np.abs(np.diag(a))))


def by_blocks(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k:] -= np.outer(a[k + 1 :, k], a[k, k:]) / a[k, k]
    return np.sum(np.log(np.abs(np.diag(a))))


@pytest.mark.parametrize("transform", [s2sgrad.grad, s2sgrad.vjp])
@pytest.mark.parametrize("eliminate", [by_elements, with_pivoting, by_rows, by_blocks])
def test_elimination_keeps_memory_of_the_order_of_the_matrix(eliminate, transform):
    derivative = transform(eliminate)

    def gradient(a):
        result = derivative(a.copy())
        return result[1]() if transform is s2sgrad.vjp else result

    small, large = (np.random.default_rng(0).normal(size=(n, n)) + 3.0 * np.eye(n) for n in (16, 32))
    np.testing.assert_allclose(gradient(small), np.linalg.inv(small).T, 1e-7, 1e-9)
    assert peak_bytes(gradient, large) < 5 * peak_bytes(gradient, small)


def random_nest(rng):
    """Three loops that read and write one matrix, at indices that may wrap around or be overwritten."""

    def index(*names):
        return ", ".join(rng.choice(names) + rng.choice([""] * 6 + [" - 1"]) for _ in range(2))

    def bounds(*outer):
        name = rng.choice(outer)
        return rng.choice([f"{name} + 1, n"] * 4 + [f"{name}, n", name, "n", f"n - 1, {name}, -1", f"{name}, -1, -1"])

    reads = rng.choice([("i, k", "k, j")] * 2 + [(index(*"ijk"), index(*"ijk"))] * 3 + [("i, k", "k, j:")])
    written = "i, j:" if ":" in reads[1] else rng.choice(["i, j"] * 3 + [index(*"ijk")])
    return f"""def f(a, n):
    a = a.copy()
    for k in range({rng.choice(["n", "1, n", "n - 1, -1, -1"])}):
        a[{index("k", "0")}] *= {rng.choice(["0.9", "a[k, k]"])}
        for i in range({bounds("k")}):
            {rng.choice(["pass", "pass", f"a[{index(*'ik')}] *= 0.8"])}
            for j in range({bounds("k", "k", "i")}):
                a[{written}] -= a[{reads[0]}] * a[{reads[1]}]
    {rng.choice(["pass", "a[1] *= 0.5"])}
    return np.sum(a * a)
"""


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_only_what_is_not_overwritten_is_read_again(seed):
    text = random_nest(random.Random(seed))
    f = load(text, f"<nest-{seed}>")
    a, direction = np.random.default_rng(seed).uniform(-0.1, 0.1, (2, 5, 5))
    slope = np.sum(s2sgrad.grad(f, backend=BACKEND)(a, 5) * direction)
    assert slope == pytest.approx(f(a + 1e-30j * direction, 5).imag * 1e30, rel=1e-9), text


# Products


def recurrent(w, inputs):
    h, total = np.ones(3), 0.0
    for t in range(len(inputs)):
        h = np.tanh(w @ h + inputs[t])
        if t % 3:
            h = np.maximum(h - h @ w, 0.1)
        total += h @ h
    return total


@pytest.mark.parametrize("steps", [2, 300])
def test_the_outer_products_of_a_loop_become_one_matrix_product(steps):
    numbers = np.random.default_rng(0)
    source = checked_source(recurrent, 0.3 * numbers.normal(size=(3, 3)), numbers.normal(size=(steps, 3)))
    assert "OuterProducts" in source
    assert "None]" not in source


def test_an_unselected_row_of_a_batched_product_stays_zero():
    def first_rows(w, inputs):
        total = 0.0
        for row in inputs:
            total += (w @ row)[0]
        return total

    inputs = np.array([[1.0, np.inf], [2.0, 3.0]])
    with np.errstate(invalid="ignore"):
        gradient = s2sgrad.grad(first_rows)(np.ones((2, 2)), inputs)
    np.testing.assert_array_equal(gradient, [[3.0, np.inf], [0.0, 0.0]])


def test_a_matrix_that_the_loop_changes_is_not_batched_across_the_change():
    def decaying(w, inputs):
        h = np.ones(3)
        for row in inputs:
            h = np.tanh(w @ h + row)
            w = w * 0.9
        return h @ h

    checked_source(decaying, np.eye(3) + 0.2, np.full((4, 3), 0.1))


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 1), (4, 1, 3), (1, 1, 1)])
def test_sums_of_products_are_right_for_any_broadcast(shape):
    def broadcast(b, x, scale):
        return np.sum(np.sum(((x - b) * scale) ** 2, axis=-1) ** 2) + np.sum(np.sin(b * x[:, :1]))

    numbers = np.random.default_rng(0)
    for scale in (0.7, *(numbers.normal(size=each) for each in [3, (2, 1), (4, 2, 3)])):
        checked_source(broadcast, np.array(numbers.normal(size=shape)), numbers.normal(size=(4, 2, 3)), scale)


def nearness(centres, x):
    return np.sum(np.exp(-np.sum((x[:, None, :] - centres) ** 2, axis=2)))


def nearness_through_a_view(centres, x):
    gap = x[:, None, :] - centres
    gap.reshape(-1)[::2] = 0.0
    return np.sum(gap**2)


def nearness_kept(centres, x, kept):
    kept.append(np.tanh(x[:, None, :] - centres))
    return np.sum(kept[-1] ** 2)


@pytest.mark.parametrize(("points", "centres"), [(300, 5), (5, 300), (40, 40), (3, 2)])
def test_an_outer_broadcast_is_laid_out_along_its_longest_axis(points, centres):
    numbers = np.random.default_rng(0)
    args = numbers.normal(size=(centres, 3)), numbers.normal(size=(points, 3))
    assert "with_long_rows(" in checked_source(nearness, *args)
    with pytest.raises(ValueError, match=rf"\({points},1,2\) \({centres},3\)"):
        s2sgrad.grad(nearness)(args[0], args[1][:, :2])


def test_a_layout_that_can_be_seen_is_left_alone():
    numbers, kept = np.random.default_rng(0), []
    args = numbers.normal(size=(5, 3)), numbers.normal(size=(300, 3))
    checked_source(nearness_through_a_view, *args)
    s2sgrad.grad(nearness_kept)(*args, kept)
    assert kept[0].flags.c_contiguous
    assert s2sgrad.vjp(lambda centres, x: x[:, None, :] - centres)(*args)[0].flags.c_contiguous


def likelihood(a, y):
    return y @ np.linalg.solve(a, y) + np.linalg.slogdet(a)[0] * np.linalg.slogdet(a)[1] + np.sum(np.linalg.inv(a) ** 2)


def implicit_steps(a, y):
    for _ in range(3):
        y = np.linalg.solve(a, np.sin(y))
    return np.sum(y * y)


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("function", [likelihood, implicit_steps])
def test_a_matrix_is_factored_once(function, n):
    numbers = np.random.default_rng(n)
    a, y = numbers.normal(size=(n, n)) + np.fliplr(5.0 * np.eye(n)), numbers.normal(size=n)
    source = checked_source(function, a, y)
    assert source.count("Factorisation(") == 1
    assert s2sgrad.value_and_grad(function)(a, y)[0] == pytest.approx(function(a, y), rel=1e-12)


def test_without_lapack_each_solve_factors_for_itself(monkeypatch):
    monkeypatch.setattr(lu, "find_lapack", lambda: None)
    checked_source(likelihood, np.cos(np.arange(900.0)).reshape(30, 30) + 5.0 * np.eye(30), np.ones(30))


def test_a_shared_factorisation_raises_what_numpy_does():
    gradient = s2sgrad.grad(likelihood)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        gradient(np.ones((30, 30)), np.ones(30))
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        gradient(np.ones((30, 31)), np.ones(30))
    with pytest.raises(ValueError, match="mismatch"):
        gradient(np.eye(30), np.ones(31))


# What a loop keeps


def oscillator(p, steps):
    y, total = np.array([1.0, 0.0]), 0.0
    for _ in range(steps):
        y = y + 0.1 * np.array([y[1], -p[0] * math.sin(y[0]) - p[1] * y[1]])
        total += np.sum(y**2) + np.sum(np.cos(y) * p)
    return total + y @ y


def test_a_short_vector_is_kept_as_numbers_with_the_same_value():
    p = np.array([2.0, 0.3])
    source = checked_source(oscillator, p, 20)
    assert "np.zeros((2,))" not in source
    assert s2sgrad.value_and_grad(oscillator)(p, 20)[0] == oscillator(p, 20)


def test_an_element_of_a_short_vector_that_is_never_read_contributes_zero():
    def first(x):
        total = 0.0
        for _ in range(2):
            total += (np.array([1.0, 0.0]) * x / np.array([2.0, 0.0]))[0]
        return total

    with np.errstate(all="ignore"):
        assert s2sgrad.grad(first)(1.0) == 1.0


def test_what_is_the_same_on_every_trip_is_kept_once():
    def driven(x, gain):
        u = x
        for _ in range(200):
            u = np.cos(gain) * u + gain
        return np.sum(u)

    derivative = s2sgrad.vjp(driven)

    def pull(x):
        return derivative(x, x)[1]()

    x = np.linspace(0.1, 1.0, 5000)
    np.testing.assert_allclose(pull(x), np.cos(x) ** 200)
    assert peak_bytes(pull, x) < 10 * x.nbytes


def test_a_loop_that_makes_no_trip_raises_nothing():
    def never(x, other, steps):
        for _ in range(steps):
            x = x * (x[:2] * other)[0] / other[7]
        return np.sum(x)

    np.testing.assert_array_equal(s2sgrad.grad(never)(np.ones(4), np.ones(3), 0), np.ones(4))


def test_a_rectifier_keeps_masks_and_not_its_input():
    def rectified(x):
        for _ in range(100):
            x = np.maximum(1.01 * x - 0.001, 0.0)
        return np.sum(x)

    x = np.linspace(0.0, 1.0, 5000)
    assert peak_bytes(s2sgrad.grad(rectified), x) < 35 * x.nbytes


def test_an_array_that_serves_for_two_is_not_overwritten_before_its_last_reader():
    def twice(x, y):
        a, b = np.sin(x) * y, np.cos(x) * y
        return np.sum(np.exp(a + b) * np.log(2.0 + a * b) + (a + b) ** 3 / (3.0 + a))

    checked_source(twice, np.linspace(0.1, 1.0, 5), np.linspace(1.0, 0.5, 5))


def test_a_repair_stays_only_where_a_selection_can_leave_a_zero():
    def every(x, y):
        roots = np.sqrt(x) * y
        return np.sum(roots * roots) + np.max(roots)

    def largest(x, y):
        return np.max(np.sqrt(x) * y)

    assert "repair" not in checked_source(every, np.linspace(0.1, 1.0, 4), np.ones(4))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(s2sgrad.grad(largest)(np.array([0.0, 4.0]), np.ones(2)), [0.0, 0.25])


def test_an_array_that_two_rules_share_is_not_overwritten():
    t = np.array([0.7, 0.2, -1.0])
    expected = np.sum(special.stdtr(2 + 1e-6, t) - special.stdtr(2 - 1e-6, t)) / 2e-6
    assert np.isclose(s2sgrad.grad(lambda df: special.stdtr(df, t))(2.0), expected, 1e-6)
