"""The forms of call that no single entry owns, and the edges that a random sample never meets."""

import numpy as np
import pytest
from support import rule_checker as checker
from support.rule_checker import Trial, define

import s2sgrad
from s2sgrad.rules.samples import call, complex_normal, normal

NAMES = {"np": np, "as_strided": np.lib.stride_tricks.as_strided, "LINE": np.poly1d([2.0, -1.0, 0.5])}
NAMES |= {"SERIES": np.polynomial.Legendre([1.0, 2.0, 3.0], [0, 4]), "SOME": np.array([True, False, True])}


def function(text):
    """Of `x`. Statements are joined by semicolons, and the last is the result."""
    *steps, result = text.split("; ")
    return define("def f(x):\n" + "".join(f"    {line}\n" for line in [*steps, f"return {result}"]), NAMES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "np.multiply(x, x[0], dtype=complex, order='F')",
        "np.divide(x, x[0] * SOME, out=np.ones_like(x), where=SOME)",
        "np.log(x * x * SOME, where=SOME, out=np.zeros((2, 3)))",
        "np.add(x, 1.0, casting='safe', subok=True) * np.less(x, 0, dtype=bool)",
        "np.var(x, 0, None, None, 1, True)",
        "np.sort(a=x, axis=0, order=None) + np.take(x, [0], 0, None, 'wrap')",
        "np.median(x.copy(), 0, overwrite_input=True) * np.copy(x, subok=False)",
        "np.linalg.cholesky(x @ x.T, upper=False) + np.matmul(x, x.T, dtype=float)",
        "np.r_[x[0], 0:1:3j, 2:4, x[1, 0]]",
        "np.r_['0,2', x[0], x[1] ** 2], np.r_['-1,2,0', x[0], x[1]], np.c_[x[0], 0.5:3.5]",
        "np.r_[x[0, 0] : x[0, 1] : 4j], np.mgrid[x[0, 0] : 2 : 3j, 0:2], np.ogrid[0 : x[1, 1] : 2j, 0:2]",
        "rows, columns = np.ogrid[:2, -1:1:3j]; x * rows + np.sin(x * columns) + np.mgrid[:2, :3][1] * x",
        "y = np.zeros((3, 3)).T; y.flat[::4] = x[0]; y.flat[1] += x[1, 1]; y @ y",
        "y = x.T * x.T; y.flat[[1, 4]] = x[0, :1]; y.flat[2:], sum(each * each for each in y.flat)",
        "y = x * x; as_strided(y, (2, 2, 2), (y.strides[0], y.strides[1], y.strides[1])).prod(-1)",
        "np.sum(np.cross(x[0], x[1] ** 2)) + np.sum(np.cross(x[0], [0.0, 1.0, 2.0]))",
        "np.sign(x + 1j * x[0] ** 2), np.sign(x) * x",
        "LINE(x) + SERIES(x) + LINE.deriv()(x)",
        "np.vectorize(lambda u, v: u * x[0, 0] if u > v else v * v)(x, x[1])",
        "np.piecewise(x, [x < 0], [lambda u: u * x[0, 0], np.exp])",
        "np.fromiter((u * u for u in x[0]), float)",
        "np.linalg.svd(x)[2][:2] ** 2, np.linalg.qr(x.T, 'complete')[0][:, :2]",
        "np.quantile(x, 0.3, method='nearest'), np.percentile(x, [20, 70], method='median_unbiased')",
    ],
)
def test_form(text):
    trial = Trial(function(text), call(normal(2, 3)))
    checker.check_reverse(trial)
    checker.check_forward(trial)


@pytest.mark.parametrize(
    "text",
    [
        "np.pad(x, 5, 'reflect', reflect_type='odd')",
        "np.pad(x, 1, lambda *args: None)",
        "np.quantile(x, 0.5, method='inverted_cdf', weights=x * x)",
        "np.linalg.qr(x, 'raw')[0]",
        "x.view(np.float32)",
        "np.r_['r', x[0], x[1]]",
        "np.polymul(x[0] * [0, 1, 1], x[1])",
        "as_strided(x[0], (2, 3), x.strides)",
        "np.matmul(x, x, axes=[(0, 1), (1, 0), (0, 1)])",
        "np.random.default_rng(0).gamma(x * x)",
        "np.random.default_rng(0).multivariate_normal(x[0], np.diag(x[1] ** 2))",
    ],
)
def test_refused_form(text):
    with pytest.raises(s2sgrad.TransformError) as raised:
        s2sgrad.grad(function(text))(np.array([[0.5, 0.1, 0.7], [0.2, 0.9, 0.4]]))
    assert raised.value.line == 2


def test_the_second_derivative_of_a_complex_modulus():
    checker.check_second_order(Trial(np.abs, call(complex_normal(2))))


@pytest.mark.parametrize("f", [lambda x: x**0.5, lambda x: abs((x * x - 20) ** 1.5), lambda x: (x - 1) ** (x / 3)])
def test_a_power_that_python_makes_complex_is_refused(f):
    with pytest.raises(s2sgrad.TransformError, match="complex"):
        s2sgrad.grad(f)(-4.0)


def test_a_complex_base_may_be_negative():
    assert s2sgrad.grad(lambda x: abs(complex(x) ** 0.5))(-4.0) == pytest.approx(-0.25)


def test_a_draw_is_made_once_and_gives_numpys_numbers():
    def simulate(scale, rng):
        return np.sum(rng.normal(1.0, scale, 3) + rng.uniform(-scale, scale, 3))

    ours, theirs, standard = (np.random.default_rng(5) for _ in range(3))
    value, gradient = s2sgrad.value_and_grad(simulate)(0.5, ours)
    assert value == pytest.approx(simulate(0.5, theirs), rel=1e-15)
    assert ours.bit_generator.state == theirs.bit_generator.state
    assert gradient == pytest.approx(np.sum(standard.standard_normal(3) + 2 * standard.random(3) - 1))


def test_a_coefficient_that_is_zero_keeps_its_gradient():
    np.testing.assert_allclose(s2sgrad.grad(lambda c: np.poly1d(c)(2.0))(np.zeros(3)), [4, 2, 1])
    series = np.polynomial.Polynomial
    np.testing.assert_allclose(s2sgrad.grad(lambda c: (series(c) + series([1.0]))(2.0))(np.zeros(3)), [1, 2, 4])
    np.testing.assert_allclose(s2sgrad.grad(lambda c: series(c).deriv().coef[-1])(np.zeros(3)), [0, 0, 2])


@pytest.mark.parametrize(
    "text",
    [
        "(np.poly1d(x) ** 3)(0.7)",
        "(np.polynomial.Chebyshev(x, domain=[0, 2]) ** 2)(0.7)",
        "np.sum(np.asarray(np.poly1d(x)) ** 2)",
        "np.poly1d([0.0, x[0], x[1]]).order * x[0]",
        "(np.polynomial.Polynomial([0, 0, 1.0]) - np.polynomial.Polynomial(x)).coef[-1]",
    ],
)
def test_polynomial_objects(text):
    f, x = function(text), np.array([0.5, 1.0, 2.0])
    np.testing.assert_allclose(s2sgrad.grad(f)(x), checker.differences(f, [x], 0, 1e-6), atol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "np.poly1d([0.0, x[0], x[1]]).coeffs[0]",
        "np.asarray(np.poly1d(x, True) - np.poly1d(x**2, True))[0]",
        "(np.polynomial.Polynomial([x[0], x[1], 1.0]) - np.polynomial.Polynomial([0, 0, 1.0])).coef[-1]",
        "(np.polynomial.Polynomial([x[0], x[1], 0.0]) * 2).degree() * x[0]",
    ],
)
def test_coefficients_that_numpy_would_have_dropped_are_not_shown(text):
    with pytest.raises(s2sgrad.TransformError, match="NumPy drops it"):
        s2sgrad.grad(function(text))(np.array([0.5, 1.0, 2.0]))


@pytest.mark.parametrize(
    "text",
    [
        "w, v = np.linalg.eigh(x); (v * np.log(w)) @ v.T",
        "w, v = np.linalg.eigh(x); v[:, ::-1] @ np.diag(np.log(np.maximum(w[::-1], 1e-9))) @ v.T[::-1]",
        "u, s, vh = np.linalg.svd(x); (u * (s - 1)) @ vh",
        "w, v = np.linalg.eig(x); (v * np.log(w)) @ np.linalg.inv(v)",
    ],
)
@pytest.mark.parametrize("diagonal", [[1.0, 1.0], [1.0, 1.0, 3.0]])
def test_a_matrix_function_at_tied_values_is_loud(text, diagonal):
    """The adjoints of the tied vectors are zero here, but the terms that they stand for are not."""
    assert np.isnan(s2sgrad.grad(function(text))(np.diag(diagonal))).any()


@pytest.mark.parametrize(
    "text",
    [
        "np.linalg.eigh(x)[1][:, -1] ** 2 @ np.arange(3)",
        "w, v = np.linalg.eigh(x); w[2] * v[0, 2] ** 2",
        "np.linalg.svd(x)[2][0] ** 2 @ np.arange(3)",
        "np.linalg.eigh(x)[0].sum()",
    ],
)
def test_ties_among_vectors_that_are_not_used_do_no_harm(text):
    f, x = function(text), np.array([[2.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    direction = np.arange(9.0).reshape(3, 3) % 4
    expected = checker.differences(f, [x], 0, 1e-6)
    np.testing.assert_allclose(s2sgrad.grad(f)(x), expected, atol=1e-8)
    assert s2sgrad.jvp(f)(x, tangents=direction)[1] == pytest.approx(np.sum(expected * direction), abs=1e-7)
