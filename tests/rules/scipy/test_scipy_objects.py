"""Sparse matrices, splines and frozen distributions: SciPy's own objects, whose numbers are followed."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special, stats
from scipy.sparse.linalg import eigsh, splu, spsolve, svds
from support.op_list import built_in_entries, place_of
from support.rule_checker import define, differences, pairing

from s2sgrad import NoGradientError, TransformError, check_grad, grad, stop_gradient, value_and_grad, vjp
from s2sgrad.rules.families import parts_of_scipy

ROWS, COLUMNS = np.array([2, 0, 1, 0, 2, 0]), np.array([2, 1, 1, 0, 0, 1])
POINT = np.array([2.0, 0.5, 3.0, 4.0, -1.0, -0.7])
CONSTANT = sp.csc_array(np.array([[2.0, 0, 1], [0, 3, 0], [1j, 0, 4]]))
NAMES = {
    **{"np": np, "sp": sp, "stats": stats, "interpolate": interpolate, "spsolve": spsolve, "svds": svds},
    **{"ROWS": ROWS, "COLUMNS": COLUMNS, "C": CONSTANT, "LU": splu(CONSTANT), "L": CONSTANT.real.tolil()},
    **{"PRIOR": stats.gamma(2.0, scale=3.0), "JOINT": stats.multivariate_normal([0.0, 1.0], [[2.0, 0.5], [0.5, 1.0]])},
}


def function_of(expression):
    """`A` is a sparse array with a repeated entry, and `M` a sparse matrix."""
    made = {"A": "sp.coo_array((x, (ROWS, COLUMNS)))", "M": "sp.csr_matrix((x, (ROWS, COLUMNS)), (3, 3))"}
    lines = [f"    {name} = {text}\n" for name, text in made.items() if name in expression]
    return define(f"def f(x):\n{''.join(lines)}    return {expression}\n", NAMES)


@pytest.mark.parametrize(
    "expression",
    [
        "A @ x[:3], x[:3] @ A, A.dot(x.reshape(3, 2)), A.data * A.row",
        "(A * A - C / x[0]).toarray(), (A @ C).conj().trace()",
        "(M * M).toarray(), M * x[:3], (2 * M).multiply(x[:3]).toarray()",
        "M[1:, [0, 2]].toarray(), M[[0, 2], [1, 0]].A1, M.reshape(1, 9).tocoo().toarray()",
        "np.array(M.mean(0)), A.sum(-1), A + np.eye(3), np.asarray(1.0 * np.eye(3) - M)",
        "L @ x[:3], (L + M).diagonal(1), LU.solve(x[:3] + 0j, 'H'), spsolve(C, x[:3])",
        "interpolate.make_interp_spline(np.arange(6) + 0.1 * x, x)(x[1], 2),",
        "PRIOR.logpdf(x[:4]), PRIOR.sf(x[0]), JOINT.logpdf(x.reshape(3, 2)), stats.t(x[0], scale=x[2]).cdf(x)",
    ],
)
def test_value_and_gradient(expression):
    function = function_of(expression)
    value, pullback = vjp(function)(POINT)
    weights = tuple(np.cos(np.arange(np.size(each))).reshape(np.shape(each)) for each in value)
    for ours, theirs in zip(value, function(POINT), strict=True):
        assert_allclose(ours, theirs, rtol=1e-13, strict=True)
    expected = differences(lambda x: pairing(weights, function(x)), [POINT], 0, 1e-6)
    assert_allclose(pullback(weights), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("svds(M, 1)[1]", NoGradientError),
        ("M.max()", NoGradientError),
        ("M.resize(3, 3), M @ x[:3]", TransformError),
        ("M.sum(1).cumsum()", TransformError),
        ("sp.diags(x, 0, None, 'lil').toarray()", TransformError),
        ("interpolate.CubicSpline(np.arange(6), x).roots()", NoGradientError),
    ],
)
def test_what_has_no_rule_is_refused(expression, error):
    with pytest.raises(error):
        grad(function_of(expression))(POINT)


def test_an_object_that_leaves_the_function_is_scipys_own():
    def function(x):
        matrix, curve = sp.diags(x, format="csc"), interpolate.CubicSpline(np.arange(6), x)
        return eigsh(stop_gradient(matrix), 1)[0][0] * matrix.sum(), (matrix, curve)

    gradient, (matrix, curve) = grad(function, has_aux=True)(POINT)
    assert_allclose(gradient, 4.0)
    assert type(matrix) is sp.csc_matrix and type(curve) is interpolate.CubicSpline
    assert_array_equal(matrix.toarray(), np.diag(POINT))
    assert_array_equal(curve.c, interpolate.CubicSpline(np.arange(6), POINT).c)


def test_a_sparse_source_has_a_gradient_at_its_stored_positions():
    matrix = sp.csr_array(np.array([[1.0, 0.0], [2.0, 3.0]]))
    gradient = grad(lambda A, x: x @ A @ x)(matrix, np.array([2.0, 5.0]))
    assert type(gradient) is sp.csr_array
    assert_array_equal(gradient.toarray(), [[4.0, 0.0], [10.0, 25.0]])


def test_a_system_too_large_to_be_dense():
    """A chain of springs, held at one end and pulled at the other, stretches by the sum of their compliances."""

    def stretch(stiffness):
        n = len(stiffness)
        difference = sp.eye_array(n) - sp.eye_array(n, k=-1)
        return spsolve((difference.T @ sp.diags_array(stiffness) @ difference).tocsc(), 1.0 * (np.arange(n) == n - 1))[
            -1
        ]

    stiffness = np.linspace(1.0, 2.0, 50_000)
    assert_allclose(grad(stretch)(stiffness), -(stiffness**-2), rtol=1e-4)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda a, x: np.log(special.gammaincc(a, x)), (2.5, 300.0)),
        (lambda a, x: np.log(special.gammainc(a, x)), (2000.0, 1900.0)),
        (lambda a, x: special.gammainc(a, x), (0.01, 1.02)),
        (lambda a, b, x: np.log(special.betaincc(a, b, x)), (500.0, 800.0, 0.5)),
        (lambda df, t: stats.t.logsf(t, df), (3.0, 40.0)),
    ],
)
def test_the_slope_of_a_far_tail_in_its_shape(function, point):
    check_grad(function, *point, rtol=1e-8)


@pytest.mark.parametrize(
    "family", [stats.gamma(2.0), stats.beta(2.0, 3.0), stats.genpareto(-0.5), stats.truncnorm(0, np.inf)]
)
def test_outside_its_support_a_distribution_is_flat(family):
    x = np.array([-np.inf, -1.0, 0.5, np.inf])
    value, gradient = value_and_grad(lambda x: family.cdf(x))(x)
    assert_allclose(value, family.cdf(x))
    assert_allclose(gradient, [0.0, 0.0, family.pdf(0.5), 0.0])


def test_every_rule_for_scipy_is_found_from_its_op():
    """Its family is loaded only then."""
    for entry in built_in_entries():
        library = (place_of(entry.op) or ("",))[0]
        if library.startswith("scipy"):
            assert library in parts_of_scipy(entry.op), entry.op
