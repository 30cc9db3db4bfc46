"""What a kernel holds in a form of its own must not show: lists, large integers, and the order of arrays in memory."""

import enum

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.indirection import indirectly
from support.oracle import X, check, differences

import s2sgrad
from s2sgrad.backends.numba.lower import memory_order

pytest.importorskip("numba")


# Lists


def test_writes_to_a_list_that_a_loop_also_reads_are_kept(watch):
    def f(x, labels):
        counts, total = [0, 0, 0], 0.0
        for i in range(len(x)):
            counts[labels[i]] += 1
        for i in range(len(x)):
            total += x[i] / (1 + counts[labels[i]])
        return total

    check(f, X, np.array([0, 1, 1, 2]), backend="numba")
    watch.assert_all_native()


def doubles_a_list(x, items):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * items[i] * len(items * 2) + (items + items)[i + 1]
    return total


def hands_a_list_on(x, items):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * items[i]
    pair = [items, total]
    pair[0].append(5)
    return total * len(items) * len(pair[len(x) % 2])


def nests_a_list(x, items):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * items[i]
    inner = [1.0, 2.0]
    outer = [inner, inner]
    outer[len(x) % 2][len(x) % 3] = 7.0
    return total * inner[len(x) % 3] * outer[len(x) % 3][1]


def lists_an_array(x, items):
    u = np.arange(len(x)) * 1.0
    for _ in range(len(x)):
        u = u + 1.0
    pair = [u, u[1:]]
    pair.reverse()
    u[1] = 9.0
    return np.sum(x * pair[len(x) % 3])


@pytest.mark.parametrize("function", [doubles_a_list, hands_a_list_on, nests_a_list, lists_an_array])
def test_a_list_stays_a_list_and_keeps_what_it_holds(function):
    check(function, X, [3, 1, 4, 1], backend="numba")


def test_what_is_written_on_the_way_to_a_raise_is_read_there():
    def f(x, counts):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
            if total > 2:
                counts[i % 2] += 1
                raise ValueError(counts[0])
        return total

    with pytest.raises(ValueError, match="8"):
        s2sgrad.grad(f, backend="numba")(X, [7, 0])


def test_a_broadcast_that_leaves_a_kernel_is_still_a_view():
    def f(x):
        k = np.arange(4.0)
        for _ in range(len(x)):
            k += 1.0
        rows = np.broadcast_to(k, (len(x), 4))
        print(end="")
        k[0] = 50.0
        return np.sum(rows * x)

    check(f, backend="numba")


# Integers


def test_a_variable_that_starts_as_a_float_holds_any_integer(watch):
    def f(x, stamps):
        previous, total = 0.0, 0.0
        for i in range(len(x)):
            if i > 0:
                total += x[i] * (stamps[i] - previous)
            previous = stamps[i]
        return total

    derivative = s2sgrad.value_and_grad(f, backend="numba")
    check(f, X, np.arange(4) ** 2, derivative=derivative)
    watch.assert_all_native()
    check(f, X, np.arange(4) ** 2 + 1_700_000_000_000_000_000, derivative=derivative)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("data", [np.array([9, 3, 200, 1], np.uint8), np.array([9, 3, 200, 1]) + 2**60], ids=str)
def test_a_pullback_computes_again_with_the_class_that_a_number_had(data):
    def f(x, data):
        offset, total = data[0] if data[1] > 2 else 0.0, 0.0
        for i in range(len(x)):
            total += x[i] * (data[i] - offset)
        return total

    assert_allclose(s2sgrad.vjp(f, backend="numba")(X, data)[1](), data - data[0])


def test_a_member_of_an_integer_enum_may_bound_a_loop():
    def f(x, level):
        i = 0
        while i < level:
            x, i = x * x**level, i + 1
        return np.sum(x)

    check(f, X, enum.IntEnum("Level", "LOW HIGH").HIGH, backend="numba")


def test_fmod_of_integers_has_the_sign_of_the_dividend(watch):
    def f(x, k):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * np.fmod(k[i], 3)
        return total

    check(f, X, np.array([-7, 7, -1, -12]), backend="numba", gradient=[-1.0, 1.0, -1.0, 0.0])
    watch.assert_all_native()


def test_a_determinant_that_is_subnormal_half_way_loses_no_digits():
    def f(x):
        total = 0.0
        for i in range(3):
            total += np.linalg.slogdet(np.diag(np.array([1e-160, 1e-160, 1e160, 1e160]) * x) + 0 * i)[1]
        return total

    check(f, X, backend="numba", gradient=3 / X)


# Order in memory

GRID = np.linspace(0.0, 1.0, 2000).reshape(40, 50)


def in_memory_order(u):
    return np.sum(u.ravel("K") * np.arange(u.size))


def test_the_order_of_a_result_follows_that_of_the_arguments(watch):
    def f(x):
        return in_memory_order(np.sin(x) * 2 + x * x + np.cos(x) - x / 3 + np.exp(x) * x + x**3 - 1)

    derivative = s2sgrad.value_and_grad(f, backend="numba")
    assert_allclose(derivative(GRID)[0], f(GRID))
    assert watch.kernels
    assert not watch.in_python
    for x in (np.asfortranarray(GRID), np.asfortranarray(GRID)[::-1, 1:]):
        assert_allclose(derivative(x)[0], f(x))


@s2sgrad.no_gradient
def first_in_memory(u):
    return float(u.ravel("K")[1])


def recursively(x, depth):
    if depth:
        return indirectly(recursively, x, depth - 1)
    for _ in range(3):
        x = np.sin(x) + 0.1
    return x


def by_a_transpose(x, order):
    for _ in range(3):
        x = np.sin(x.T).T
    return in_memory_order(x)


def by_a_variable_order(x, order):
    for _ in range(3):
        x = np.sin(x)
    return np.sum(x.reshape(-1, order=order) * np.arange(x.size))


def by_a_reshape_that_may_copy(x, order):
    for _ in range(3):
        x = np.sin(x)
    u = x * 2.0
    u.reshape(-1)[1] = 0.0
    return np.sum(u)


def through_a_list(x, order):
    kept = []
    for _ in range(3):
        x = np.sin(x)
    for n in range(3):
        kept.insert(0, x * n)
    return in_memory_order(kept[len(order)])


def through_a_stack(x, order):
    frames = []
    for _ in range(3):
        x = np.sin(x)
        frames.append(x)
    return in_memory_order(np.stack(frames))


def in_unseen_code(x, order):
    for _ in range(3):
        x = np.sin(x)
    return np.sum(x) * first_in_memory(x)


def from_a_callee(x, order):
    return in_memory_order(recursively(x, 2))


def of_a_broadcast(x, order):
    u = np.linspace(0.0, 1.0, 400)[:, None, None] * x[:2, :3] + 1.0
    return np.sum(u.reshape(-1, order=order) * np.arange(u.size)) + np.sum(u.ravel(order.replace("A", "K"))[::7])


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=3))])
@pytest.mark.parametrize(
    "function",
    [
        by_a_transpose,
        by_a_variable_order,
        by_a_reshape_that_may_copy,
        through_a_list,
        through_a_stack,
        in_unseen_code,
        from_a_callee,
        of_a_broadcast,
    ],
)
def test_an_order_that_shows_is_numpys(function, backend):
    derivative = s2sgrad.value_and_grad(function, backend=backend)
    for x in (GRID[:3, :4].copy(), np.asfortranarray(GRID[:3, :4])):
        value, gradient = derivative(x, "A")
        assert_allclose(value, function(x, "A"))
        step = np.full_like(x, 1e-6) * np.cos(x)  # it has the layout of `x`
        if function is not in_unseen_code:  # differences would see through its constant
            change = function(x + step, "A") - function(x - step, "A")
            assert_allclose(2 * np.sum(gradient * step), change, rtol=1e-6)


def test_an_order_that_does_not_show_keeps_nothing_in_python(watch):
    def f(x):
        for _ in range(3):
            x = np.sin(x.T).T + x
        return np.sum(x)

    check(f, np.asfortranarray(GRID[:3, :4]), backend="numba")
    watch.assert_all_native()


def test_numpy_keeps_c_order_in_the_ops_that_are_taken_to():
    def forms(a):
        yield from ((a,), (a.shape,), (3,), (a, a), ([a, a],), (a, -1), (a, 2), (a, 0, 1), (a, 2, 1), (a, [2, 0], 1))
        yield from ((a, np.float32), (a, (2, -1)), ([a, a], -1), (a.shape, 1.0), (a[0, 0],))

    for function in memory_order.FOLLOWERS:
        accepted = 0
        for args in forms(np.linspace(0.0, 1.0, 60).reshape(4, 3, 5)):
            try:
                result = function(*args)
            except (TypeError, ValueError, IndexError, AttributeError, DeprecationWarning):
                continue
            accepted += 1
            assert not isinstance(result, np.ndarray) or result.flags.c_contiguous, (function, args[1:])
        assert accepted, function


def first_unless_large(x):
    best = first = x[0] * 1.0
    for i in range(len(x)):
        if x[i] > 5:
            best = x[i] * 1.0
    return best * (2.0 if best is first else 3.0)


def whole_view(x):
    shifted, scaled, squared, view = x + 1, 2 * x, x * x, x.reshape(x.shape)
    return np.sum(shifted * scaled * squared) * (2.0 if view is x else 3.0)


@pytest.mark.parametrize("function", [first_unless_large, whole_view])
def test_floats_and_views_keep_their_identity(function):
    check(function, backend="numba")


def test_only_a_comparison_of_floats_or_views_keeps_a_loop_in_python():
    def relaxed(x):
        first = u = x * 1.0
        for _ in range(len(x) * 7):
            u = np.sin(u) + u[::-1] / 2
        return np.sum(u * u) * (2.0 if u is first else 3.0)

    check(relaxed, backend="numba")
    assert "is compiled" in str(s2sgrad.grad(relaxed, backend="numba").explain(X))
    assert "with `is` (line" in str(s2sgrad.grad(first_unless_large, backend="numba").explain(X))


def same_element(x):
    return x[0] * (2.0 if x[0] is x[0] else 3.0)


def same_view(x):
    return x[0] * (2.0 if x[1:] is x[1:] else 3.0)


def same_as_on_the_last_trip(x):
    last, total = None, 0.0
    for _ in range(3):
        double = x[0] * 2
        total, last = total + double * (2.0 if double is last else 3.0), double
    return total


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("function", [same_element, same_view, same_as_on_the_last_trip])
def test_what_is_computed_twice_is_two_objects(function, backend):
    check(function, backend=backend)


def test_an_array_that_a_failed_trip_never_made_has_no_adjoint():
    def f(x, weights):
        for position in range(3, 0, -1):
            for each in x:
                try:
                    x = x * weights.ravel("K")
                    x[0] = [each, each][position]
                except (ValueError, IndexError):
                    x = x * weights[::-1].ravel()
        return x[1]

    weights = np.array([[1.0, 0.9], [1.1, 1.05]])
    assert_allclose(s2sgrad.vjp(f, backend="numba")(X, weights)[1](), differences(f, X, weights), atol=1e-6)
