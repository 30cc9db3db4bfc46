"""Ops that hand back their argument or write to it, and arguments that change after an op has read them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.indirection import indirectly
from support.oracle import X, at_run_time, check, differences
from support.rule_checker import define

from s2sgrad import TransformError, checkpoint, grad, jvp, vjp


def check_both_modes(f, x=X, backend="numpy"):
    check(f, x, backend=backend)
    assert_allclose(jvp(f, backend=backend)(x.copy(), tangents=x)[1], np.sum(differences(f, x) * x), rtol=2e-6)


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize(
    ("alias", "shares"),
    [
        ("u.conj()", True),
        ("u.conjugate()", True),
        ("np.conj(u)", False),
        ("np.float64(u)", True),
        ("np.double(u[::2])", True),
        ("np.longdouble(u)", False),
        ("np.real_if_close(u)", True),
        ("np.diff(u, 0)", True),
        ("np.fft.fftn(u, axes=())", True),
        ("u.astype(float, copy=False)", True),
        ("np.nan_to_num(u, copy=False)", True),
    ],
)
def test_a_write_through_what_an_op_hands_back(alias, shares, backend):
    body = f"u = x * x\n    v = {alias}\n    v *= x[0]\n    return np.sum(np.sin(u)) + float(v[1])"
    f = define(f"def f(x):\n    {body}\n", {"np": np})
    assert np.shares_memory(eval(alias, {"np": np, "u": X}), X) == shares
    check_both_modes(f, backend=backend)


def test_the_conjugate_of_a_complex_array_is_a_copy():
    def f(x):
        u = x * (1 + 2j)
        v = u.conj()
        v *= x[0]
        return np.sum((u * v).imag) + np.sum(u.imag)

    check_both_modes(f)


def test_a_cast_in_a_call_that_is_resolved_at_run_time():
    def as_double(a):
        return np.float64(a)

    def f(x):
        return np.sum(3.0 * [as_double, np.sin][int(x[0] > 10)](x * x))

    check_both_modes(f)


def test_axes_that_change_after_a_view_was_made():
    def f(x):
        axes = [1, 0]
        view = np.transpose(x.reshape(2, 2) ** 2, axes)
        total = view[0, 1] * view[1, 1]
        axes[0], axes[1] = 0, 1
        return total

    check_both_modes(f)


@pytest.mark.parametrize(
    "call",
    [
        "np.median(u, overwrite_input=True)",
        "np.median(u, 0, None, True)",
        "np.quantile(u, 0.3, axis=1, overwrite_input=True)",
        "np.nanpercentile(a=u.T, q=80, overwrite_input=True)",
        "np.nanmedian(u, overwrite_input=x[0, 0] > 100)",
    ],
)
def test_overwrite_input_leaves_the_order_that_numpy_leaves(call):
    body = f"u = x * x\n    middle = np.sum({call})\n    return middle + np.sum(u * np.arange(15).reshape(3, 5))"
    check_both_modes(define(f"def f(x):\n    {body}\n", {"np": np}), np.random.default_rng(0).normal(size=(3, 5)))


def test_overwrite_input_on_a_constant_that_a_rule_has_read():
    def f(x, data):
        return np.sum(x * data) + np.nanmedian(data, overwrite_input=True)

    ours, theirs = np.array([4.0, 3.0, 2.0, 1.0]), np.array([4.0, 3.0, 2.0, 1.0])
    f(X, theirs)
    assert_array_equal(grad(f)(X, ours), [4.0, 3.0, 2.0, 1.0])
    assert_array_equal(ours, theirs)


def test_an_out_that_is_given_second():
    def f(x):
        whole = np.ones(4)
        total = np.sum(x * whole)
        np.fix(3 * X, whole)
        return total + np.sum(x * x * whole)

    check_both_modes(f)


def test_a_write_through_flat():
    def f(x):
        u = (x * x).reshape(2, 2)
        elements = u.flat
        u[0, 1] *= x[0]
        elements[2] = x[3]
        return np.sum(np.sin(u)) + elements[1]

    check_both_modes(f)


@pytest.mark.parametrize("written", ["u", "windows"])
def test_a_write_under_overlapping_windows_is_refused(written):
    lines = ["u = x * x", "windows = as_strided(u, (3, 2), (8, 8))", f"{written}[1] = x[0]", "return windows * u[:2]"]
    f = define("\n    ".join(["def f(x):", *lines]) + "\n", {"as_strided": np.lib.stride_tricks.as_strided})
    with pytest.raises(TransformError):
        grad(f)(X)


def test_second_derivatives_through_the_layout_of_a_written_array():
    def f(v):
        m = v.reshape(2, 2) ** 2
        m -= m.T * v[0]
        return m.ravel("K")[1] ** 2 + np.median(m, overwrite_input=True) * m[0, 1]

    assert_allclose(vjp(grad(f))(X)[1](X), X @ differences(grad(f), X), rtol=1e-6, atol=1e-7)


def test_second_derivatives_of_a_write_through_ravel_in_memory_order():
    def f(v):
        m = v.reshape(2, 2) ** 2
        m.ravel("K")[1] += v[1]
        return m.ravel("K")[1] * m.sum()

    assert_allclose(vjp(grad(f))(X)[1](X), X @ differences(grad(f), X), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("update", ["u *= np.broadcast_to(u, (4,))", "u[:] = np.broadcast_to(u[1], (4,)) * x"])
def test_a_broadcast_whose_base_is_overwritten_after_its_last_use(update):
    check_both_modes(define(f"def f(x):\n    u = x * x\n    {update}\n    return np.sum(u * x)\n", {"np": np}))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: np.broadcast_to(a, (2, len(a))),
        lambda a: np.broadcast_arrays(a, 1.0)[0],
        lambda a: np.lib.stride_tricks.sliding_window_view(a, 2),
    ],
)
def test_a_view_from_a_run_time_call_is_never_read_stale(view):
    def used_before_each_write(x):
        y = x.copy()
        for _ in range(2):
            y += np.sum(at_run_time(view, y) ** 2)
        return y * y

    def used_after_a_write(x):
        y = x.copy()
        seen = at_run_time(view, y)
        y[0] = y[1] * y[2]
        return seen * seen

    check(used_before_each_write)
    with pytest.raises(TransformError, match=r"(?s)used across a write.*seen \* seen"):
        grad(used_after_a_write)(X)


def scaled_in_place(y, depth):
    if depth:
        scaled = indirectly(scaled_in_place, y, depth - 1)
        scaled *= scaled[1]
    return y


@pytest.mark.parametrize(
    "view",
    [
        lambda a: np.broadcast_to(a, (2, len(a))),
        lambda a: np.broadcast_to(np.broadcast_to(a, (2, len(a))), (2, 2, len(a)))[1],
        lambda a: np.lib.stride_tricks.sliding_window_view(a, 2),
    ],
)
def test_a_view_is_never_read_stale_after_a_run_time_call(view):
    def read_before_each_write(x, depth):
        y, total = x.copy(), 0.0
        for _ in range(len(x)):
            seen = view(y)
            total += at_run_time(np.sum, y) * np.sum(seen**2)
            scaled_in_place(y, depth)
        return total

    def read_on_the_next_trip(x, depth):
        y, total = x.copy(), 0.0
        held = [view(y)]
        for _ in range(len(x)):
            total += np.sum(held[0])
            scaled_in_place(y, depth)
        return total

    check(read_before_each_write, X, np.int64(1))
    with pytest.raises(TransformError, match="used across a write"):
        grad(read_on_the_next_trip)(X, np.int64(1))


def test_a_part_of_a_broadcast_is_saved_from_the_caller():
    def f(x):
        rows = np.broadcast_to(x, (2, len(x)))
        return rows[0] @ rows[1]

    x = X.copy()
    _, pullback = vjp(f)(x)
    x[:] = np.nan
    assert_allclose(pullback(), 2 * X)


def test_a_checkpoint_runs_again_on_a_broadcast_as_it_was():
    def f(x):
        u = x * x
        total = checkpoint(lambda rows: np.sum(np.sin(2 * rows)))(np.broadcast_to(u, (2, len(x))))
        u *= 3
        return total + np.sum(u)

    check(f)


def test_what_is_left_in_an_argument_is_saved_from_the_caller():
    def f(x, state):
        state["last"] = square = x * x
        return np.sum(np.sin(square))

    state = {"last": None}
    _, pullback = vjp(f)(X, state)
    state["last"][:] = np.nan
    assert_allclose(pullback(), 2 * X * np.cos(X * X))


def test_a_recursion_that_is_refused_as_a_loop_runs_as_calls():
    def windows(a, depth):
        return windows(a, depth - 1) if depth else np.lib.stride_tricks.sliding_window_view(a, 2)

    def f(x):
        y = x.copy()
        for _ in range(len(x)):
            y += 0.1 * np.sum(windows(y, 1) ** 2)
        return np.sum(y)

    check(f, X)
