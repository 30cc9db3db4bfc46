"""Large roots, Krylov solvers and eigenpairs, against dense linear algebra."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, bicgstab, cg, eigsh, gmres, lsqr, minres, spilu
from support.oracle import check_orders, differences

from s2sgrad import grad, jacobian, jvp

pytestmark = pytest.mark.sampled(one_in=10)


def chain(u, p):
    return np.diff(np.concatenate(([0.0], u, [p[1]])), 2) - p[0] * u**3 - u + 1


def coupled(u, p):
    return u + p[0] * u**3 + np.mean(u) - p[1] * np.linspace(1, 2, len(u))


def by_newton(residual, count, p):
    u = np.full(count, 0.5)
    for _ in range(9):
        slopes = np.array([residual(u + 1e-30j * each, p).imag / 1e-30 for each in np.eye(count)]).T
        u = u - np.linalg.solve(slopes, residual(u, p))
    return u


@pytest.mark.parametrize(("residual", "count"), [(chain, 110), (coupled, 110), (coupled, 410)])
def test_a_large_root_with_a_sparse_or_a_dense_jacobian(residual, count, backend):
    def function(p):
        return np.mean(optimize.root(residual, np.zeros(count), (p,), "krylov", tol=1e-11).x ** 2)

    def exact(p):
        return np.mean(optimize.fsolve(residual, start, (p,), xtol=1e-14, full_output=True)[0] ** 2)

    start = by_newton(residual, count, [1.0, 2.0])
    check_orders(function, [1.0, 2.0], exact, backend=backend)


def test_a_root_of_many_unknowns_takes_no_dense_matrix():
    def function(a):
        start = np.full(20_000, 0.5)  # from zero, SciPy's search may stall
        return np.mean(optimize.newton_krylov(lambda u: chain(u, (a, 0.0)), start, maxiter=200, f_tol=1e-10))

    slope = grad(function)
    tracemalloc.start()
    try:
        found, peak = slope(1.0), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == approx(differences(function, 1.0, step=1e-4), rel=1e-5) and peak < 2e8


def test_a_large_singular_system_has_no_slope():
    def function(a):
        def residual(u):
            return np.diff(np.concatenate((u[:1], u, u[-1:])), 2) + a * np.linspace(-1, 1, len(u))

        return optimize.root(residual, np.zeros(120), method="lm").x[0]

    assert np.isnan(grad(function)(0.01))


def test_a_pattern_that_changes_between_calls():
    def function(a, shift):
        return optimize.fsolve(lambda u: 3 * u + np.roll(u, shift) - a * np.arange(120.0), np.zeros(120))[5]

    slope = grad(function)
    for shift in (1, 7):
        assert slope(2.0, shift) == approx(function(1.0, shift), rel=1e-6)


@pytest.mark.parametrize("solver", [optimize.newton_krylov, optimize.broyden1, optimize.anderson])
def test_unknowns_on_a_grid(solver):
    levels = np.array([[1.0, 1.2], [0.9, 1.1]])

    def function(p):
        return solver(lambda u: np.exp(u) - p[0] * levels, np.full((2, 2), 0.1), f_tol=1e-11)[0, 1] * p[1]

    check_orders(function, [1.2, 2.0], lambda p: np.log(1.2 * p[0]) * p[1])


def test_a_root_on_a_grid():
    def function(a):
        return optimize.root(lambda u: np.exp(u) - a, np.zeros((2, 3)), method="krylov", tol=1e-11).x[1, 2]

    assert grad(function)(2.0) == approx(0.5)


@pytest.mark.parametrize("method", ["del2", "iteration"])
@pytest.mark.parametrize("start", [1.0, np.ones((2, 2))])
def test_a_fixed_point(method, start):
    def function(p):
        return np.mean(optimize.fixed_point(lambda x, a: np.sqrt(a + p[1] * x), start, (p[0],), 1e-13, method=method))

    check_orders(function, [1.5, 0.7], lambda p: p[1] / 2 + np.sqrt(p[1] ** 2 / 4 + p[0]))


COUNT = 12
RIGHT = np.cos(np.arange(COUNT))


def band(p, tilt=0.0):
    diagonals = [-p[0] * np.ones(COUNT - 1) + tilt, 3 + p[1] * np.linspace(0, 1, COUNT), -p[0] * np.ones(COUNT - 1)]
    return sparse.diags_array(diagonals, offsets=[-1, 0, 1], format="csr")


def as_function(A):
    return LinearOperator(A.shape, matvec=lambda v: A @ v, rmatvec=lambda v: A.T @ v, dtype=float)


class Subclass(LinearOperator):
    def __init__(self, A):
        super().__init__(float, A.shape)
        self.A = A

    def _matvec(self, v):
        return self.A @ v

    def _rmatvec(self, v):
        return self.A.T @ v


FORMS = {
    "sparse": lambda A: A,
    "diagonals": lambda A: sparse.dia_matrix(A),
    "dense": lambda A: A.toarray(),
    "function": as_function,
    "subclass": Subclass,
}


@pytest.mark.parametrize(("solver", "tilt"), [(cg, 0.0), (minres, 0.0), (gmres, 0.4), (bicgstab, 0.4)])
@pytest.mark.parametrize("form", ["sparse", "dense", "function", "subclass"])
def test_a_krylov_solver(solver, tilt, form):
    make = FORMS[form]

    def function(p):
        x, status = solver(make(band(p, tilt)), RIGHT * p[2], rtol=1e-12)
        return x @ np.arange(COUNT) + status

    check_orders(
        function, [1.0, 2.0, 0.5], lambda p: linalg.solve(band(p, tilt).toarray(), RIGHT * p[2]) @ np.arange(COUNT)
    )


def test_operators_that_are_added_and_scaled():
    def function(p):
        return cg(aslinearoperator(band(p)) + p[0] * as_function(band(p[::-1])), RIGHT, rtol=1e-12)[0][3]

    p = np.array([1.0, 0.5])
    assert_allclose(grad(function)(p), differences(function, p), rtol=1e-5)


def test_an_operator_with_no_transpose_a_preconditioner_and_a_count_of_products(backend):
    factors = spilu(band([1.0, 2.0], 0.4).tocsc())

    def function(p):
        count = 0

        def product(v):
            nonlocal count
            count += 1
            return (3 + p[1] * np.linspace(0, 1, COUNT)) * v - p[0] * np.roll(v, 1)

        M = LinearOperator((COUNT, COUNT), factors.solve, dtype=float)
        return gmres(LinearOperator((COUNT, COUNT), product, dtype=float), RIGHT, M=M, rtol=1e-12)[0][3], count

    p = np.array([1.0, 2.0])
    gradient, count = grad(function, has_aux=True, backend=backend)(p)
    assert_allclose(gradient, differences(lambda p: function(p)[0], p), rtol=1e-5)
    assert count == function(p)[1]


def test_a_constant_operator_and_a_complex_system():
    constant = as_function(band([1.0, 2.0]))

    def exact(p):
        return abs(linalg.solve(band(p).toarray() + 0.5j * np.eye(COUNT), RIGHT * p[0])[2])

    check_orders(lambda p: cg(constant, RIGHT * p[0] + p[1], rtol=1e-13)[0][2] ** 2, [1.0, 2.0])
    check_orders(
        lambda p: abs(gmres(band(p) + 0.5j * sparse.eye_array(COUNT), RIGHT * p[0], rtol=1e-12)[0][2]),
        [1.0, 2.0],
        exact,
    )


def test_a_krylov_solver_that_has_not_converged_has_no_slope():
    assert np.isnan(grad(lambda p: cg(band(p), RIGHT, maxiter=2)[0][0])(np.array([1.0, 2.0]))).all()


@pytest.mark.parametrize(("rows", "columns", "damp"), [(12, 7, 0.0), (7, 12, 0.0), (7, 12, 0.5)])
@pytest.mark.parametrize("form", ["sparse", "function"])
def test_least_squares_by_iteration(rows, columns, damp, form):
    make = FORMS[form]

    def function(p):
        found = lsqr(make(band(p, 0.4)[:rows, :columns]), RIGHT[:rows] * p[0], damp * p[1], atol=1e-14, btol=1e-14)
        return found[0] @ np.arange(columns) + found[8]

    def exact(p):
        A = np.vstack((band(p, 0.4).toarray()[:rows, :columns], damp * p[1] * np.eye(columns)))
        x = np.linalg.lstsq(A, np.append(RIGHT[:rows] * p[0], np.zeros(columns)))[0]
        return x @ np.arange(columns) + np.linalg.norm(x)

    check_orders(function, [1.0, 2.0], exact)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("sparse", {"which": "SA"}),
        ("diagonals", {"sigma": 0.0}),
        ("dense", {"sigma": 0.0}),
        ("function", {"which": "SA"}),
    ],
)
@pytest.mark.parametrize("has_mass", [False, True])
def test_eigenvalues_and_eigenvectors(form, options, has_mass):
    make = FORMS[form]

    def mass(p):
        return sparse.diags_array(1 + p[1] * np.linspace(0, 0.3, COUNT), format="csc") if has_mass else None

    def function(p):
        values, vectors = eigsh(make(band(p)), 2, mass(p), v0=RIGHT, **options)
        return values @ [1, 2] + 9 * vectors[3, 0] ** 2 + 5 * vectors[1, 1] * vectors[4, 1]

    def exact(p):
        values, vectors = linalg.eigh(band(p).toarray(), mass(p).toarray() if has_mass else None)
        return values[:2] @ [1, 2] + 9 * vectors[3, 0] ** 2 + 5 * vectors[1, 1] * vectors[4, 1]

    check_orders(function, [1.0, 2.0], exact)


def test_eigenvalues_alone_keep_scipys_order(backend):
    def function(p):
        return eigsh(band(p), 3, which="SM", v0=RIGHT, return_eigenvectors=False) @ np.array([1.0, 2.0, 4.0])

    check_orders(function, [1.0, 2.0], backend=backend)


def test_eigenvalues_that_tie_share_their_slopes_and_their_vectors_have_none():
    def function(d, count):
        return eigsh(sparse.diags_array(d), count, which="LA", v0=RIGHT[:8])

    d = np.array([1.0, 2.0, 3.0, 4.0, 5.0, 7.0, 7.0, 9.0])
    slopes = jacobian(lambda d: function(d, 3)[0])(d)
    assert_allclose(slopes[:, 5:], [[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]], atol=1e-9)
    assert_allclose(jvp(lambda d: function(d, 2)[0])(d, tangents=np.ones(8))[1], [np.nan, 1.0])
    assert np.isnan(grad(lambda d: function(d, 3)[1][5, 0] ** 2)(d)).any()


@pytest.mark.parametrize("kinds", [list | np.ndarray, (int | float, LinearOperator), LinearOperator | tuple])
def test_a_sparse_matrix_is_told_from_other_operators(kinds):
    def f(d):
        matrix = sparse.diags_array(d).tocsr()
        return 0.0 if isinstance(matrix, kinds) else np.sum(matrix @ d)

    assert_allclose(grad(f)(np.array([1.0, 2.0])), [2.0, 4.0])
