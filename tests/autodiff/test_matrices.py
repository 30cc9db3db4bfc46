"""Jacobians and Hessians whose directions are taken together, dense and sparse."""

import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.optimize import NonlinearConstraint, curve_fit, least_squares, minimize, rosen, rosen_hess
from scipy.sparse.linalg import spsolve
from support.oracle import differences

from s2sgrad import TransformError, grad, hessian, jacobian, register_gradient, stop_gradient

SIZE = 60
MODES = pytest.mark.parametrize("mode", ["forward", "reverse"])


def point(seed, size=SIZE):
    return np.random.default_rng(seed).uniform(0.2, 1.0, size)


def assert_sparse(found, expected):
    assert isinstance(found, sparse.csr_array)
    assert found.has_canonical_format
    assert_allclose(found.toarray(), expected, rtol=1e-6, atol=1e-7)


def stencil(u):
    out = np.exp(u)
    out[1:-1] += u[2:] * u[:-2]
    return out


def sweeps(u):
    u = u.copy()
    for _ in range(2):
        for i in range(len(u) - 1, 0, -1):
            u[i] += 0.3 * np.sin(u[i - 1] * u[i])
    return u


def grid(u):
    a = u.reshape(6, -1)
    return np.concatenate([(a[1:] * a[:-1]).T.ravel(), np.cumsum(a**2, axis=0)[-1], np.max(a, axis=1)])


def rows_in_a_list(u):
    rows = []
    for block in u.reshape(-1, 4):
        rows.append(np.array([block[0] * block[1], np.hypot(block[2], block[3])]))
    return np.hstack(rows)


def layers(u):
    return np.tanh(u.reshape(-1, 5) @ u[:25].reshape(5, 5)).sum(axis=0)


def solves(u):
    return np.linalg.solve(u[:9].reshape(3, 3) + 3 * np.eye(3), u[9:12]) * np.linalg.norm(u[12:])


def arrow(u):
    return np.append(u[1:] ** 2 * u[0], np.sum(np.sin(u)))


def scatters(u):
    out = np.zeros(20)
    np.add.at(out, np.arange(len(u)) * 7 % 20, u**3)
    return np.where(out > 0.5, out, -(out**2))


PROGRAMS = pytest.mark.parametrize("f", [stencil, sweeps, grid, rows_in_a_list, layers, solves, arrow, scatters])


@PROGRAMS
@MODES
def test_dense_and_sparse_jacobians_fit_differences_in_every_call(f, mode, backend):
    dense, thin = (jacobian(f, mode=mode, sparse=each, backend=backend) for each in (False, True))
    for seed in range(3):
        expected = differences(f, point(seed))
        assert_allclose(dense(point(seed)), expected, rtol=1e-6, atol=1e-7)
        assert_sparse(thin(point(seed)), expected)


@PROGRAMS
def test_dense_and_sparse_hessians_fit_differences_of_the_gradient(f, backend):
    def total(u):
        return np.sum(f(u) ** 2)

    dense, thin = (hessian(total, sparse=each, backend=backend) for each in (False, True))
    for seed in range(2):
        expected = differences(grad(total), point(seed))
        assert_allclose(dense(point(seed)), expected, rtol=1e-5, atol=1e-6)
        assert_allclose(thin(point(seed)).toarray(), expected, rtol=1e-5, atol=1e-6)


@MODES
@pytest.mark.parametrize("size", [1, 7, 8, 9, 700])
def test_any_number_of_directions(size, mode, backend):
    x = point(0, size)
    expected = np.tril(np.ones((size, size))) * np.cos(x)
    assert_allclose(jacobian(lambda x: np.cumsum(np.sin(x)), mode=mode, backend=backend)(x), expected)


def branches(u, switch):
    return u * np.roll(u, 1) if switch > 0 else u * np.roll(u, -7)


def masks(u, switch):
    return np.where(u * switch > 0.5, np.roll(u, 3) ** 2, u)


def gathers(u, switch):
    return u * u[(np.arange(len(u)) * int(switch + 3)) % len(u)]


def sorts(u, switch):
    return np.sort(u * switch) * u


def is_flat_at_first(u, switch):
    return u + (switch + 1) * np.roll(u, 5) ** 2


def one_entry_comes_late(u, switch):
    out = u**2
    if switch > 1:
        out[17] += 1e-4 * u[40]
    return out


@pytest.mark.parametrize("f", [branches, masks, gathers, sorts, is_flat_at_first, one_entry_comes_late])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_pattern_follows_the_arguments(f, is_sparse, backend):
    derivative = jacobian(f, sparse=is_sparse, backend=backend)
    for seed, switch in enumerate([-1.0, -1.0, 1.0, 2.0, -1.0, 4.0]):
        found = derivative(point(seed), switch)
        assert_allclose(found.toarray() if is_sparse else found, differences(f, point(seed), switch), atol=1e-7)


def springs(x, ends):
    return np.sum((x[ends[:, 0]] - x[ends[:, 1]]) ** 4)


def test_a_sparse_hessian_follows_an_index_array_that_is_changed_in_place(backend):
    derivative, x = hessian(springs, sparse=True, backend=backend), np.zeros(SIZE)
    ends = np.column_stack([np.arange(SIZE - 1), np.arange(1, SIZE)])
    assert derivative(x, ends).nnz == 0
    for seed in range(3):
        x, expected = point(seed), np.zeros((SIZE, SIZE))
        for i, j in ends:
            np.add.at(expected, ([i, j, i, j], [i, j, j, i]), 12 * (x[i] - x[j]) ** 2 * np.array([1, 1, -1, -1]))
        assert_sparse(derivative(x, ends), expected)
        ends[seed * 9, 1] = 50


def test_a_new_length_has_its_own_pattern():
    derivative = jacobian(stencil, sparse=True)
    for size in (SIZE, 3, 90, SIZE):
        assert_sparse(derivative(point(0, size)), differences(stencil, point(0, size)))


def test_many_unknowns_with_a_dense_row_and_a_dense_column(backend):
    u = point(0, 50_000)
    found = jacobian(arrow, sparse=True, backend=backend)(u)
    assert found.nnz == 3 * len(u) - 2
    assert_allclose(found.diagonal(1), 2 * u[1:] * u[0])
    assert_allclose(found[:-1, [0]].toarray().ravel(), u[1:] ** 2)
    assert_allclose(found[[-1]].toarray().ravel(), np.cos(u))


def test_a_large_hessian_with_a_dense_row(backend):
    u = point(0, 50_000)
    found = hessian(lambda u: np.sum(u[0] * u[1:] ** 3), sparse=True, backend=backend)(u)
    assert found.nnz == 3 * (len(u) - 1)
    assert_allclose(found.diagonal()[1:], 6 * u[0] * u[1:])
    assert_allclose(found[[0]].toarray().ravel()[1:], 3 * u[1:] ** 2)


def test_a_sparse_result_has_a_row_for_each_element_and_is_nested_like_a_dense_one(backend):
    def two(a, b, unused):
        return {"sum": a + b, "peak": np.max(a) * stop_gradient(b)}

    a = point(0).reshape(6, 10)
    found = jacobian(two, (0, 1, 2), sparse=True, backend=backend)(a, 2.0, a)
    assert_sparse(found["sum"][0], np.eye(SIZE))
    assert_sparse(found["sum"][1], np.ones((SIZE, 1)))
    assert_sparse(found["peak"][0], 2.0 * (a == a.max()).reshape(1, -1))
    assert found["sum"][2] is found["peak"][1] is found["peak"][2] is None
    zeros = jacobian(two, (0, 1, 2), sparse=True, unconnected_gradients="zero", backend=backend)(a, 2.0, a)
    assert_sparse(zeros["sum"][2], np.zeros((SIZE, SIZE)))


def test_a_hessian_over_several_sources_tells_which_pairs_are_unconnected(backend):
    def f(x, y, k):
        total = np.sum(y**3)
        for i in range(len(x)):
            total += k * x[i] ** 2
        return total

    x, y = point(0, 30), point(1, 5)
    (xx, xy, xk), (yx, yy, yk), (kx, ky, kk) = hessian(f, (0, 1, 2), backend=backend)(x, y, 3.0)
    assert_allclose(xx, 6 * np.eye(30))
    assert_allclose(yy, np.diag(6 * y))
    assert_allclose([xk, kx], [2 * x, 2 * x])
    assert xy is yx is yk is ky is kk is None


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_rule_of_ones_own_sees_one_direction_at_a_time(is_sparse, backend):
    def opaque(x):
        return np.frombuffer((x**3).tobytes())

    @register_gradient(opaque)
    def _(d, result, x):
        assert d.shape == x.shape
        return 3 * x**2 * d

    found = jacobian(lambda x: opaque(x)[::-1], sparse=is_sparse, backend=backend)(point(0))
    assert_allclose(found.toarray() if is_sparse else found, np.diag(3 * point(0) ** 2)[::-1])


@MODES
@pytest.mark.parametrize("is_sparse", [False, True])
def test_kinks_have_the_slopes_of_the_gradient(mode, is_sparse, backend):
    x = np.tile([-1.0, 0.0, 4.0], 20)

    def f(x):
        return np.abs(x) + np.maximum(x, 4.0) + np.sqrt(np.where(x > 0, x, 0.0))

    with np.errstate(all="ignore"):
        found = jacobian(f, mode=mode, sparse=is_sparse, backend=backend)(x)
    assert_allclose(found.toarray() if is_sparse else found, np.diag(np.tile([-1.0, 0.0, 1.75], 20)))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_debug_names_the_line_of_an_infinite_slope(is_sparse):
    def f(x):
        return np.sqrt(x)

    with pytest.raises(FloatingPointError, match=r"np\.sqrt\(x\)"), np.errstate(all="ignore"):
        jacobian(f, sparse=is_sparse, debug=True)(np.arange(float(SIZE)))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_function_has_its_effects_once(is_sparse, backend):
    def f(u, calls):
        calls.append(1)
        return arrow(u)

    derivative, calls = jacobian(f, sparse=is_sparse, backend=backend), []
    for _ in range(3):
        found = derivative(point(0), calls)
    assert_allclose(found.toarray() if is_sparse else found, differences(arrow, point(0)), atol=1e-7)
    assert calls == [1, 1, 1]


@pytest.mark.parametrize("transform", [jacobian, hessian])
def test_a_dense_result_that_cannot_fit_is_refused(transform, backend):
    f = np.sin if transform is jacobian else rosen
    with pytest.raises(TransformError, match="sparse=True"):
        transform(f, backend=backend)(np.ones(2_000_000))


def test_a_result_is_the_callers_own():
    derivative = jacobian(stencil, sparse=True)
    for _ in range(3):
        found = derivative(point(0))
        assert_sparse(found, differences(stencil, point(0)))
        found.data[:], found.indices[:], found.indptr[:] = 0, 0, 0


def test_threads_share_a_derivative_whose_pattern_changes(backend):
    derivative = jacobian(gathers, sparse=True, backend=backend)
    switches = [-1.0, 2.0, 4.0] * 6
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(functools.partial(derivative, point(0)), switches))
    for switch, found in zip(switches, results, strict=True):
        assert_sparse(found, differences(gathers, point(0), switch))


def test_a_sparse_derivative_pickles_and_shows_its_text():
    derivative = pickle.loads(pickle.dumps(hessian(rosen, sparse=True)))
    assert_sparse(derivative(point(0)), rosen_hess(point(0)))
    assert "sparse=True" in repr(derivative)
    compile(derivative.source_for(point(0)), "text", "exec")


def test_newtons_method_with_a_sparse_jacobian_is_differentiated():
    def residual(u, k):
        return u**3 + k * u + 0.1 * np.roll(u, 1) - 1

    def solved(k, u):
        for _ in range(3):
            u = u - spsolve(jacobian(residual, sparse=True)(u, k), residual(u, k))
        return u.sum()

    assert_allclose(grad(solved)(2.0, point(0, 5)), differences(solved, 2.0, point(0, 5)), rtol=1e-6)


def decay(t, a, b):
    return a * np.exp(-b * t)


@pytest.mark.parametrize("options", [{}, {"col_deriv": True}, {"sigma": np.arange(1.0, 10.0)}, {"bounds": (0, 9)}])
def test_curve_fit_takes_the_jacobian_as_it_is(options):
    t = np.linspace(0.0, 2.0, 9)
    observed = decay(t, 3.0, 1.5) + 0.01 * np.sin(9 * t)
    found = curve_fit(decay, t, observed, jac=jacobian(decay, (1, 2)), **options)
    for ours, plain in zip(found, curve_fit(decay, t, observed, **options), strict=True):
        assert_allclose(ours, plain, rtol=1e-4)


def test_scipys_solvers_take_sparse_results():
    target = stencil(point(1))
    fit = least_squares(lambda u: stencil(u) - target, point(0), jacobian(stencil, sparse=True), gtol=1e-12)
    assert_allclose(stencil(fit.x), target, atol=1e-5)

    def rates(t, u):
        return -stencil(u)

    ours = solve_ivp(rates, (0, 0.5), point(0), "BDF", jac=jacobian(rates, 1, sparse=True), rtol=1e-8)
    assert_allclose(ours.y[:, -1], solve_ivp(rates, (0, 0.5), point(0), rtol=1e-8).y[:, -1], atol=1e-4)

    def products(u):
        return u[::2] * u[1::2]

    def size(u):
        return u @ u

    curvature = hessian(lambda u, weights: weights @ products(u), sparse=True)
    constraint = NonlinearConstraint(products, 4, 4, jacobian(products, sparse=True), curvature)
    options = {"jac": grad(size), "hess": hessian(size, sparse=True), "constraints": constraint}
    assert_allclose(minimize(size, 1 + point(0), method="trust-constr", **options).x, 2.0, rtol=1e-5)


def recurrence(u):
    y = np.zeros(len(u))
    for i in range(1, len(u)):
        y[i] = u[i] * y[i - 1] + u[i - 1]
    return y


@MODES
@pytest.mark.parametrize("f", [sweeps, recurrence])
def test_a_loop_over_numbers_takes_its_directions_in_vector_lanes(f, mode, watch):
    derivative = jacobian(f, mode=mode, backend="numba")
    assert_allclose(derivative(point(0)), differences(f, point(0)), atol=1e-7)
    assert "separate_lanes(" in derivative.source_for(point(0))
    watch.assert_all_native()


def strain_energy(u, points, triangles):
    moved, total = points + u.reshape(-1, 2), 0.0
    for a, b, c in triangles:
        before = np.array([points[b] - points[a], points[c] - points[a]]).T
        stretch = np.array([moved[b] - moved[a], moved[c] - moved[a]]).T @ np.linalg.inv(before)
        strain = stretch.T @ stretch - np.eye(2)
        total += np.sum(strain * strain) + np.trace(strain) ** 2
    return total


def test_the_hessian_of_a_loop_over_small_matrices_runs_in_kernels(watch):
    mesh = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.2]]), np.array([[0, 1, 2], [1, 3, 2]] * 10)
    found = hessian(strain_energy, backend="numba")(point(0, 8), *mesh)
    assert_allclose(found, differences(grad(strain_energy), point(0, 8), *mesh), rtol=1e-6, atol=1e-6)
    watch.assert_all_native()


def test_a_hessian_ignores_infinite_factors_that_nothing_selects(backend):
    def f(x, a):
        return np.sum((a @ x**3)[:1] ** 2)

    with np.errstate(all="ignore"):
        found = hessian(f, backend=backend)(point(0, 2), np.array([[1.0, 2.0], [np.inf, 1.0]]))
    assert_allclose(found, differences(grad(f), point(0, 2), np.array([[1.0, 2.0], [0.0, 1.0]])), rtol=1e-6)


@MODES
def test_empty_arrays_and_lists(mode):
    def f(x, rest, n):
        return x * (1 + np.sum([x for _ in range(n)])) + np.sum(rest)

    by_x, by_rest = jacobian(f, (0, 1), mode=mode)(point(0, 5), np.zeros((0, 4)), 0)
    assert_allclose(by_x, np.eye(5))
    assert by_rest.shape == (5, 0, 4)
