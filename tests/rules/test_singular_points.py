"""Ties, the apex of a norm, singular matrices, and huge, tiny and infinite arguments, in every mode and order."""

import functools
import math

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal
from support.oracle import assert_right_or_nan, check, differences
from support.rule_checker import define

from s2sgrad import GradientTape, function, grad, hessian, hvp, jacobian, jvp, vjp

pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

NAMES = {"np": np, "math": math, "norm": np.linalg.norm, "la": np.linalg, "sla": scipy.linalg, "inf": np.inf, "p": 2.0}
EDGES = NAMES["edges"] = np.array([-np.inf, -0.5, 1.0, np.inf])
BACK_ENDS = pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=12))])


def written(text):
    """The function of `x` with these statements, which `; ` parts. It gives the sum of the last."""
    *steps, result = text.split("; ")
    return define("def f(x):\n" + "".join(f"    {step}\n" for step in [*steps, f"return np.sum({result})"]), NAMES)


def columns(product, x):
    return np.reshape([product(unit) for unit in np.eye(x.size).reshape(-1, *x.shape)], x.shape * 2)


def forward_twice(f, x, backend):
    @functools.cache
    def along(position):
        return jvp(functools.partial(jvp(f), tangents=np.eye(x.size)[position].reshape(x.shape)), backend=backend)

    return columns(lambda unit: [along(n)(x, tangents=unit)[1][1] for n in range(x.size)], x)


SECOND = {
    "hessian": lambda f, x, backend: hessian(f, backend=backend)(x),
    "jvp of grad": lambda f, x, backend: jacobian(grad(f), mode="forward", backend=backend)(x),
    "grad of grad": lambda f, x, backend: columns(vjp(grad(f), backend=backend)(x)[1], x),
    "jvp of jvp": forward_twice,
}
WAYS = pytest.mark.parametrize(
    "second",
    [
        pytest.param(way, id=name, marks=pytest.mark.sampled(one_in=10 if name == "hessian" else 40))
        for name, way in SECOND.items()
    ],
)


def curvature(f, x, step=1e-4):
    return differences(lambda y: differences(f, y, step=step), x, step=step)


def test_hessian_of_logaddexp_at_a_tie(backend):
    data = np.array([[1.0, 2.0], [3.0, 1.0], [1.0, 1.0]])

    def logistic_loss(w):
        return np.sum(np.logaddexp(0, data @ w) - data @ w)

    assert_allclose(hessian(logistic_loss, backend=backend)(np.zeros(2)), data.T @ data / 4)


def test_hessian_of_a_squared_norm_at_zero(backend):
    assert_allclose(hessian(written("norm(x) ** 2"), backend=backend)(np.zeros(2)), 2 * np.eye(2))


def test_hessian_of_another_smooth_function_of_a_norm_at_zero_is_right_or_nan(backend):
    assert_right_or_nan(hessian(written("np.cos(norm(x))"), backend=backend)(np.zeros(2)), -np.eye(2))


SMOOTH_AT_ZERO = [
    "np.logaddexp(x[0], x[1])",
    "np.logaddexp2(x, 0.0)",
    "np.logaddexp.reduce(x)",
    "norm(x) ** 2",
    "np.square(norm(x, 2))",
    "r = norm(x); 0.5 * r * r",
    "norm(x) * norm(x)",
    "r = norm(x); np.exp(-((r / 0.7) ** 2))",
    "r = norm(x); r *= r; r",
    "r = np.abs(x); r **= 2; r",
    "y = 2 * x; r = norm(y); np.cos(r * r)",
    "y = 2 * x; s = norm(y) ** 2; y += 1; s + y",
    "norm(x) ** p",
    "norm(x) ** 3 + norm(x) ** 4",
    "norm(np.outer([1.0, 2.0], x), axis=1)[1] ** 2",
    "norm(np.outer(x, [1.0, 2.0]), 'fro') ** 2",
    "la.vector_norm(x) ** 2",
    "sla.norm(x) ** 2",
    "np.abs(x) ** 2",
    "np.abs(x) ** p",
    "np.power(np.fabs(x), np.array([2, 4]))",
    "abs(x[0]) ** 2 + math.fabs(x[1]) ** 2",
    "a = np.abs(x); a @ a",
    "a = np.abs(x); a[0] * a[0]",
    "r = np.zeros(2); r[0] = abs(x[0] - x[1]); r[1] = math.fabs(x[1]); r**2",
    "r = np.zeros((2, 2)); r[1] = np.abs(x); 0.5 * r[1, 0] * r[1, 0]",
    "r = np.array([abs(each) / 0.5 for each in x]); r @ r",
    "r = [abs(float(each)) for each in x]; sum(each**2 for each in r)",
    "np.cosh(np.abs(x))",
    "a = np.abs(x); q = np.minimum(a, 1.0); 0.5 * q**2 + (a - q)",
    "r = norm(x); np.where(r < 1, 0.5 * r**2, r - 0.5)",
    "np.abs(x[0] + 1j * x[1]) ** 2",
    "np.abs(np.fft.fft(x)) ** 2",
    "np.hypot(x[0], x[1]) ** 2",
    "math.hypot(x[0], x[1], x[0]) ** 2",
    "math.dist(x, [0.0, 0.0]) ** 2",
    "np.std(x) ** 2",
    "(x + 0.1).std(ddof=1) ** 2",
    "np.nanstd(x) ** 2",
    "np.exp(-norm(x[:, None, None] + np.arange(2.0)[:, None, None] - (x + np.arange(2.0))[:, None], axis=-1))",
    "np.maximum(norm(x), 1.0) * np.cos(x)",
    "np.max(norm(np.stack([x, x + 1]), axis=1))",
    "q = np.minimum(norm(x), 1.0); q * q",
    "np.clip(norm(x), 1.0, 2.0) + x**2",
    "r = norm(x); np.where(r > 1, 1 / r, 0.0) + x**2",
    "r = norm(np.stack([x, x + 1]), axis=1); 1 / r[r > 0.5]",
    "r = norm(np.stack([x, x + 1]), axis=1); sum(1 / r[k] for k in range(1, len(r)))",
    "math.hypot(x[0], x[1], 1.0)",
    "np.sinc(x) + np.i0(x)",
    "np.prod(x) + np.cumprod(x + 1e-17)",
    "np.cumprod(np.outer([1.0, 0.7, 0.3], x) + np.array([[1e-17], [0.3], [1.7]]), axis=0)",
    "x[0] ** np.arange(4)",
]


@BACK_ENDS
@WAYS
@pytest.mark.parametrize("text", SMOOTH_AT_ZERO)
def test_second_derivative_at_zero(text, second, backend):
    f, x = written(text), np.zeros(2)
    assert_allclose(second(f, x, backend), curvature(f, x), atol=2e-3)


@BACK_ENDS
@WAYS
@pytest.mark.parametrize(
    "text",
    [
        "np.cos(norm(x))",
        "np.cos(np.hypot(x[0], x[1]))",
        "np.cosh(abs(x[0] + 1j * x[1]))",
        "np.cos(np.std(x))",
        "np.cos(np.nanstd(x))",
        "r = norm(x); np.where(r < 1, np.cos(r), 0.0)",
        "r = norm(x); np.maximum(1 - r, 0.0) ** 4 * (4 * r + 1)",
        "np.cos(norm(np.stack([x, x + 1]), axis=1)[0])",
        "r = np.zeros(2); r[0] = norm(x); r**2",
        "y = 2 * x; r = norm(y); y += 1; r**2",
    ],
)
def test_other_second_derivatives_of_a_norm_at_zero_are_right_or_nan(text, second, backend):
    f, x = written(text), np.zeros(2)
    assert_right_or_nan(second(f, x, backend), curvature(f, x), atol=2e-2)


@WAYS
def test_a_stored_abs_that_has_another_use_keeps_its_slope_of_zero(second):
    f = written("r = np.zeros(2); r[:] = np.abs(x); r * (r[::-1] + 1 + x[0])")
    assert_allclose(second(f, np.zeros(2), "numpy"), 0)


def test_nested_tapes_see_the_curvature_of_a_squared_norm():
    @function
    def twice(x):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch(x)
                y = np.linalg.norm(x) ** 2
            slope = inner.gradient(y, x)
        return outer.gradient(slope, x)

    assert_array_equal(twice(np.zeros(2)), [2, 2])


def test_a_norm_that_is_a_source_keeps_its_own_square():
    def f(x):
        r = np.linalg.norm(x)
        return r**2

    assert_allclose(grad(grad(f, wrt="r"))(np.array([3.0, 4.0])), [1.2, 1.6])


# Eigenvalues and singular values

AXIS = np.array([2.0, 3.0, 6.0]) / 7
TIED = np.eye(3) + np.outer(AXIS, AXIS)
"""Two of its eigenvalues are 1, but for rounding."""


def test_projector_onto_a_repeated_pair_of_levels(backend):
    f = written("v = la.eigh(0.5 * (x + x.T))[1][:, :2]; (v @ v.T) * np.arange(9.0).reshape(3, 3)")
    a = np.eye(3) + 2 * np.outer([1.0, 2.0, 2.0], [1.0, 2.0, 2.0]) / 9
    assert_right_or_nan(grad(f, backend=backend)(a), differences(f, a))


def test_hessian_of_eigenvalues_that_tie_to_rounding(backend):
    expected = differences(lambda a: 0.75 * (a + a.T) @ (a + a.T), TIED)
    assert_right_or_nan(hessian(written("la.eigvalsh(0.5 * (x + x.T)) ** 3"), backend=backend)(TIED), expected)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("point", [np.eye(3), TIED, np.triu(np.ones((3, 3)))], ids=["exact", "rounded", "defective"])
@pytest.mark.parametrize(
    "text",
    [
        "w, v = la.eigh(x); ((v * np.log(w)) @ v.T)[0, 1]",
        "w, v = la.eigh(x); sum(np.log(w[k]) * np.outer(v[:, k], v[:, k]) for k in range(len(w)))[0, 1]",
        "w, v = sla.eigh(x); ((v * np.log(w)) @ v.T)[0, 1]",
        "u, s, vh = la.svd(x); ((u * np.log(s)) @ vh)[0, 1]",
        "np.real(la.eigvals(x) ** 2)",
    ],
)
@pytest.mark.sampled(one_in=2)
def test_a_matrix_function_at_a_tie_is_right_or_nan(text, point, mode):
    f = written(text)
    assert_right_or_nan(jacobian(f, mode=mode)(point), differences(f, point), atol=1e-5)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(
    "text",
    [
        "w, v = la.eigh(x); w[-1] * v[:, ::-1][0, 0] ** 2",
        "w, v = la.eigh(x); sum(w[k] * v[0, k] ** 2 for k in range(2, len(w)))",
        "w, v = la.eigh(x); v.T[np.argsort(-w)[:1]] ** 2 * np.arange(3)",
        "la.svd(x)[0][:, 0] ** 2 * np.arange(3)",
        "la.eigvalsh(x)[0]",
        "la.svdvals(x)[-1]",
        "norm(x, -2)",
        "norm(x, 'nuc')",
        "la.pinv(x, 1e-3)",
    ],
)
@pytest.mark.sampled(one_in=2)
def test_unused_ties_do_no_harm_and_tied_values_share_equally(text, mode):
    f = written(text)
    assert_allclose(jacobian(f, mode=mode)(TIED), differences(f, TIED), atol=1e-5)


@WAYS
@pytest.mark.parametrize("text", ["la.eigvalsh(x)[-1]", "la.svdvals(x)[0]", "norm(x, 2)"])
def test_second_derivative_of_a_simple_value_beside_a_tie(text, second):
    f = written(text)
    assert_allclose(second(f, TIED, "numpy"), curvature(f, TIED), atol=1e-5)


@WAYS
@pytest.mark.parametrize(
    "text", ["(la.eigvalsh(x)[:2] - 1) ** 2", "la.svdvals(x) ** 3", "norm(x, 'nuc')", "sla.eigvalsh(x) ** 3"]
)
def test_second_derivative_of_tied_values_is_right_or_nan(text, second):
    f = written(text)
    assert_right_or_nan(second(f, TIED, "numpy"), curvature(f, TIED), atol=1e-5)


@WAYS
@pytest.mark.parametrize("point", [np.zeros((3, 3)), TIED - np.eye(3), np.arange(1.0, 10.0).reshape(3, 3) / 10])
def test_second_derivative_of_a_singular_determinant(point, second):
    f = written("la.det(x)")
    assert_allclose(second(f, point, "numpy"), curvature(f, point), atol=1e-6)


@pytest.mark.parametrize("text", ["la.pinv(x, 0.1)", "la.lstsq(x, np.arange(3.0), 0.1)[0]"])
@pytest.mark.sampled(one_in=2)
def test_second_derivative_where_a_cutoff_drops_only_zeros(text):
    f, x = written(text), np.outer([1.0, 0.5, 2.0], [1.0, -0.3, 0.2])
    assert_allclose(hessian(f)(x), curvature(f, x), atol=1e-6)


def test_pinv_with_rtol_none_cuts_where_numpy_does(backend):
    check(written("la.pinv(x * np.diag([1.0] * 49 + [5e-15]), rtol=None)"), 1.3, gradient=-49 / 1.3**2, backend=backend)


# Extreme scales


@BACK_ENDS
@pytest.mark.parametrize(
    ("text", "x", "slope"),
    [
        ("np.arcsinh(x)", 1e200, 1e-200),
        ("np.arctan2(x, 1e-200)", 1e-200, 0.5e200),
        ("np.arctan2(x, 1e200)", 1e200, 0.5e-200),
        ("norm(x)", [3e200, 4e200], [0.6, 0.8]),
        ("norm(x, axis=1)", [[3e-200, 4e-200], [0, 0], [3, 4]], [[0.6, 0.8], [0, 0], [0.6, 0.8]]),
        ("np.std(x)", [-1e200, 1e200], [-0.5, 0.5]),
        ("np.log(sla.norm(x))", [3e200, 4e200], [0.12e-200, 0.16e-200]),
        ("np.log(math.dist(x, [0, 0]))", [3e-200, 4e-200], [0.12e200, 0.16e200]),
        ("la.det(x)", [[1e200, 0], [0, 2e200]], [[2e200, 0], [0, 1e200]]),
        ("math.lgamma(x)", -1e-200, 1e200),
    ],
)
def test_slope_far_from_one(text, x, slope, backend):
    x = np.array(x, float) if isinstance(x, list) else x
    for mode in ("reverse", "forward"):
        assert_allclose(jacobian(written(text), mode=mode, backend=backend)(x), slope, rtol=1e-12)


SATURATED = [
    "np.tanh(edges / x[1])",
    "np.arctan((edges - x[0]) / x[1])",
    "np.exp(-x[1] * np.abs(edges))",
    "np.exp(-0.5 * ((edges - x[0]) / x[1]) ** 2)",
    "np.exp(-((np.abs(edges) / x[1]) ** x[0]))",
    "np.exp(-np.exp(-(edges - x[0]) / x[1]))",
    "np.logaddexp(0, -np.abs(edges) * x[1])",
    "z = (np.concatenate(([-inf], x, [inf])) - 1) / x[1]; (np.tanh(z[1:]) - np.tanh(z[:-1])) ** 2",
    "sum(math.erf((edge - x[0]) / x[1]) for edge in edges)",
]


@BACK_ENDS
@pytest.mark.parametrize("text", SATURATED)
def test_a_function_that_saturates_is_flat_at_an_infinite_threshold(text, backend):
    f, x = written(text), np.array([0.7, 1.6])
    for mode in ("reverse", "forward"):
        assert_allclose(jacobian(f, mode=mode, backend=backend)(x), differences(f, x), atol=1e-7)


@WAYS
@pytest.mark.parametrize("text", SATURATED[:4] + SATURATED[7:])
def test_and_so_is_its_slope(text, second):
    f, x = written(text), np.array([0.7, 1.6])
    assert_allclose(second(f, x, "numpy"), curvature(f, x), atol=1e-5)


@pytest.mark.parametrize("text", ["np.exp(1.0 * np.log(x))", "np.arctan(1 / x)", "np.tanh(np.log(x) / 2)"])
def test_a_pole_in_front_of_a_function_that_saturates_stays_loud(text):
    for mode in ("reverse", "forward"):
        assert np.isnan(jacobian(written(text), mode=mode)(np.zeros(1)))


def test_a_tangent_of_nan_that_maximum_does_not_select_contributes_zero():
    assert jvp(written("np.maximum(np.sqrt(x * x), 1.0)"))(np.zeros(2), tangents=np.ones(2))[1] == 0


@pytest.mark.sampled(one_in=3)
def test_products_with_the_hessian_of_a_norm_compile():
    def springs(x):
        total = 0.0
        for i in range(len(x) - 1):
            total += np.cos(np.linalg.norm(x[i + 1] - x[i])) + np.tanh(np.hypot(x[i, 0], x[i, 1]) * EDGES[2])
            total += np.maximum(np.linalg.norm(x[i]), 1.0) ** 2 + abs(x[i, 1]) ** 2
        return total

    x = np.random.default_rng(0).normal(size=(4, 2))
    product = hvp(springs, backend="numba")
    assert_allclose(product(x, x), np.tensordot(curvature(springs, x), x), atol=1e-5)
    assert "in Python" not in str(product.explain(x, x))
