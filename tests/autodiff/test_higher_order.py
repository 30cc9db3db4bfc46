"""Derivatives of derivatives, however they are composed."""

import functools
import inspect
import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize, rosen_hess, rosen_hess_prod
from support.indirection import indirectly
from support.oracle import differences

from s2sgrad import (
    NoGradientError,
    TransformError,
    checkpoint,
    function,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    no_gradient,
    register_gradient,
    stop_gradient,
    value_and_grad,
    vjp,
)

X = np.array([0.5, -1.0, 2.0])
V = np.array([1.0, 0.3, -0.7])


def rosenbrock(x):
    total = 0.0
    for i in range(len(x) - 1):
        total += 100.0 * (x[i + 1] - x[i] ** 2) ** 2 + (1.0 - x[i]) ** 2
    return total


def energy(x, stiffness):
    return np.sum(stiffness * x**4) / 4


force = grad(energy)

SECOND = {
    "grad of grad": lambda f, **options: grad(grad(f, **options), **options),
    "jvp of grad": lambda f, **options: lambda x, g=jvp(grad(f), **options): g(x, tangents=1.0)[1],  # noqa: B008
    "hvp": lambda f, **options: lambda x, g=hvp(f, **options): g(x, 1.0),  # noqa: B008
    "hessian": hessian,
}
WAYS = pytest.mark.parametrize("second", SECOND.values(), ids=SECOND)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_hessians_and_their_products(backend):
    assert_allclose(hessian(rosenbrock, backend=backend)(X), rosen_hess(X))
    assert_allclose(hvp(rosenbrock, backend=backend)(X, V), rosen_hess_prod(X, V))
    assert_allclose(jvp(grad(rosenbrock), backend=backend)(X, tangents=V)[1], rosen_hess_prod(X, V))
    assert_allclose(vjp(grad(rosenbrock), backend=backend)(X)[1](V), rosen_hess_prod(X, V))


def test_hvp_takes_its_vector_second_and_nested_like_wrt():
    product = hvp(energy, wrt=(0, 1))
    assert list(inspect.signature(product).parameters) == ["x", "vector", "stiffness"]
    by_x, by_stiffness = product(X, (V, 2.0), 3.0)
    assert_allclose(by_x, 9 * X**2 * V + 2 * X**3)
    assert by_stiffness == approx(X**3 @ V)


def test_a_hessian_in_blocks_tells_which_are_unconnected():
    (xx, xs), (sx, ss) = hessian(energy, wrt=(0, 1))(X, 3.0)
    assert_allclose(xx, np.diag(9 * X**2))
    assert_allclose([xs, sx], [X**3, X**3])
    assert ss is None
    (_, xs), (_, ss) = hessian(energy, wrt=(0, 1), unconnected_gradients="zero")(X, 3.0)
    assert_allclose(xs, X**3)
    assert ss == 0


def test_the_hessian_of_a_vector_has_three_axes():
    expected = np.zeros((3, 3, 3))
    expected[range(3), range(3), range(3)] = 6 * X
    assert_allclose(hessian(lambda x: x**3)(X), expected)


def test_a_hessian_has_the_side_effects_of_one_call():
    calls = []

    def function(x):
        calls.append(1)
        x[0] = x[0] * x[1]
        return np.sum(x**2)

    x = X.copy()
    assert_allclose(hessian(function)(x), [[2, -2, 0], [-2, 2.5, 0], [0, 0, 2]])
    assert_array_equal(x, [-0.5, -1.0, 2.0])
    assert calls == [1]


def test_any_order():
    def power(x):
        terms = [1.0]
        for _ in range(5):
            terms.append(terms[-1] * x)
        return terms[-1]

    assert grad(grad(grad(grad(lambda x: math.sin(2 * x)))))(0.3) == approx(16 * math.sin(0.6))
    assert jvp(grad(grad(power)))(2.0, tangents=1.0)[1] == approx(60 * 2.0**2)
    assert grad(lambda x: jvp(power)(x, tangents=x)[1])(2.0) == approx(25 * 2.0**4)
    assert_allclose(jacobian(hessian(energy))(X, 1.0)[range(3), range(3), range(3)], 6 * X)


def test_nested_derivatives_keep_their_perturbations_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(2.0) == 1.0
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(2.0) == 4.0
    assert jvp(lambda x: x * jvp(lambda y: x * y)(x, tangents=1.0)[1])(2.0, tangents=1.0)[1] == 4.0
    assert grad(lambda x: grad(functools.partial(energy, stiffness=x))(x))(2.0) == approx(32.0)


@pytest.mark.parametrize("transform", [grad, jacobian])
def test_forces_from_an_energy_inside_a_simulation(transform):
    def simulate(stiffness, force):
        x, v = X.copy(), np.zeros(3)
        for _ in range(5):
            v -= 0.1 * force(x, stiffness)
            x += 0.1 * v
        return x @ x

    def by_hand(stiffness):
        return simulate(stiffness, lambda x, stiffness: stiffness * x**3)

    assert transform(simulate)(2.0, force) == approx((by_hand(2 + 1e-6) - by_hand(2 - 1e-6)) / 2e-6)


def test_an_unrolled_optimiser_and_a_gradient_penalty():
    def trained(rate, data):
        def loss(params):
            return np.sum((params["w"] - data) ** 2)

        params = {"w": np.zeros(3)}
        for _ in range(3):
            params = {"w": params["w"] - rate * grad(loss)(params)["w"]}
        return loss(params)

    def penalised(stiffness):
        value, slope = value_and_grad(energy, wrt="x")(X, stiffness)
        return value + np.sum(slope**2)

    assert grad(trained)(0.1, X) == approx(-12 * 0.8**5 * (X @ X))
    assert grad(penalised)(2.0) == approx(np.sum(X**4) / 4 + 4 * np.sum(X**6))


def test_one_array_in_two_positions_of_an_inner_derivative():
    def kernel(a, b):
        return sum(each[0] for each in [a, a * b]) * b[1]

    by_first = grad(kernel)
    assert_allclose(grad(lambda x: by_first(x, x))(X), [X[1], 1 + X[0], 0])


@WAYS
def test_cuts_hold_at_every_order(second):
    @no_gradient
    def frozen(x):
        return x

    assert second(lambda x: x * x * stop_gradient(x))(3.0) == 6.0
    assert second(lambda x: x * x * frozen(x))(3.0) == 6.0
    assert second(lambda x: 3 * x)(3.0) is None
    assert second(lambda x: 3 * x, unconnected_gradients="zero")(3.0) == 0.0


def test_a_cut_of_what_only_the_outer_derivative_follows():
    assert grad(grad(lambda x, y: x * y * stop_gradient(y)), wrt=1)(1.0, 3.0) == 3.0


@WAYS
@np.errstate(all="ignore")
def test_kinks_hold_at_every_order(second):
    assert second(lambda x: np.where(x > 0, np.sqrt(x), 0))(-1.0) == 0
    assert second(lambda x: np.where(x > 0, np.sqrt(x), 0))(4.0) == approx(-1 / 32)
    assert second(lambda x: np.where(x > -5, (np.sin(x) - np.sin(1.0)) ** 2, 0))(1.0) == approx(2 * np.cos(1.0) ** 2)


def test_a_gradient_rule_is_itself_differentiated():
    def cube(x):
        return float(repr(x)) ** 3

    register_gradient(cube)(lambda d, out, x: 3 * d * out / x)
    assert grad(grad(lambda x: cube(x) * x))(2.0) == approx(48.0)
    assert hessian(lambda x: cube(x) * x)(2.0) == approx(48.0)
    with pytest.raises(NoGradientError, match="register_tangent"):
        hvp(lambda x: cube(x) * x)


def test_an_op_that_only_the_outer_derivative_needs_is_located():
    def function(x, y):
        return x * special.struve(1, y)

    with pytest.raises(NoGradientError, match="struve") as caught:
        grad(grad(function), wrt=1)
    assert (caught.value.file, caught.value.line) == (__file__, function.__code__.co_firstlineno + 1)


def test_a_helper_that_is_redefined_reaches_the_outer_derivative():
    def shape(x):
        return x**3

    second = grad(grad(lambda x: shape(x)))
    assert second(2.0) == 12.0

    def shape(x):  # noqa: F811
        return x**4

    assert second(2.0) == 48.0


@pytest.mark.parametrize("curvature", [{"hess": hessian}, {"hessp": hvp}], ids=["hess", "hessp"])
def test_second_derivatives_go_straight_into_minimize(curvature):
    given = {name: transform(rosenbrock) for name, transform in curvature.items()}
    assert_allclose(minimize(rosenbrock, X, method="trust-ncg", jac=grad(rosenbrock), **given).x, 1.0, 1e-4)


def test_a_derivative_that_is_a_method_of_a_source():
    class Spring:
        def __init__(self):
            self.stiffness = 2.0

        @grad(wrt="x")
        def force(self, x):
            return energy(x, self.stiffness)

    assert grad(lambda spring: np.sum(spring.force(X) ** 2))(Spring()).stiffness == approx(4 * np.sum(X**6))


def test_forward_over_forward():
    with pytest.raises(TransformError, match="partial"):
        jvp(jvp(energy))
    twice = jvp(functools.partial(jvp(energy), tangents=V))
    assert twice(X, 1.0, tangents=X)[1][1] == approx(3 * X**3 @ V)


def test_a_repair_that_returns_its_argument_is_counted_once():
    def scaled(x, depth):
        return x * 1.0 if depth == 0 else indirectly(scaled, x, depth - 1)

    def function(x):
        weights = np.exp(scaled(x, 1))
        weights /= weights.sum()
        return weights[0]

    first = grad(function)
    assert_allclose(vjp(first)(X)[1](V), (first(X + 1e-6 * V) - first(X - 1e-6 * V)) / 2e-6, 1e-6)


def test_a_simple_eigenvector_beside_a_tie():
    def function(a):
        return (V @ np.linalg.eigh(a + a.T)[1][:, -1]) ** 2

    first, a, step = grad(function), np.diag([1.0, 1.0, 3.0]), np.outer(X, V)
    expected = (first(a + 1e-5 * step) - first(a - 1e-5 * step)) / 2e-5
    assert_allclose(jvp(first)(a, tangents=step)[1], expected, 1e-5, 1e-8)


def test_a_shape_that_a_loop_builds_has_no_fixed_rank():
    def function(x):
        ones = []
        while len(ones) < x.ndim:
            ones.append(1)
        return np.sum((x - np.reshape(np.sum(x), tuple(ones))) ** 2)

    assert_allclose(grad(function)(X), 2 * (X - X.sum()) - 2 * np.sum(X - X.sum()))


def density_between(x):
    return np.histogram([0.1, 0.2, 0.9], 2, (-1.0, x[0] + 2), density=True)[0][1]


def cube_of_a_sum(x):
    return math.fsum([x[0] * x[1], x[2]]) ** 3


@pytest.mark.parametrize("function", [density_between, cube_of_a_sum])
def test_a_value_that_a_rule_takes_from_the_library_counts_once(function):
    curvature = (function(X + 1e-4 * V) - 2 * function(X) + function(X - 1e-4 * V)) / 1e-8
    assert V @ hessian(function)(X) @ V == approx(curvature, rel=1e-5)


def test_a_mixed_partial_through_the_edges_of_a_histogram():
    def function(weights, points):
        return np.histogram(points, 2, density=True, weights=weights)[0][0]

    weights, points, step = np.array([1.0, 2.0, 4.0]), np.array([0.0, 0.2, 1.0]), np.array([0.0, 0.0, 1e-6])
    first = grad(function)
    expected = (first(weights, points + step) - first(weights, points - step)) / 2e-6
    assert_allclose(jacobian(first, wrt=1)(weights, points)[:, 2], expected, 1e-6)


def test_a_second_derivative_where_the_result_holds_an_object():
    def f(x):
        return np.sum(x**3), types.SimpleNamespace(squares=x * x)

    assert_allclose(jvp(grad(f))(X, tangents=np.ones_like(X))[1], 6 * X + 2)


def test_a_second_derivative_of_an_increment_whose_steps_are_read_again():
    def f(x, m):
        m.ravel()[1] -= checkpoint(np.sin)(x)
        return m.ravel("K")[1]

    assert grad(grad(f))(0.5, np.ones((2, 2))) == approx(np.sin(0.5))


def test_a_recursion_that_is_a_loop_has_a_hessian():
    def joined(parts, depth):
        return joined(parts, depth - 1) if depth else np.r_[parts]

    def f(x):
        return joined(tuple(k * x for k in range(int(x[0] > -9) + 1)), 1) ** 3 @ np.arange(2.0 * len(x))

    assert_allclose(hessian(f)(X), np.diag(6 * X * np.arange(len(X), 2 * len(X))))


def test_a_tuple_in_np_r_that_is_read_at_run_time():
    def joined(parts, depth):
        return indirectly(joined, parts, depth - 1) if depth else np.r_[parts]

    def f(x):
        return joined(tuple(k * x for k in range(int(x[0] > -9) + 1)), 1) ** 3 @ np.arange(2.0 * len(x))

    assert_allclose(hessian(f)(X), np.diag(6 * X * np.arange(len(X), 2 * len(X))))


def test_a_hessian_through_a_spline_whose_data_is_written_later():
    def f(x):
        values = np.r_[x, 1.0] ** 2
        spline, alias = CubicSpline(np.arange(4.0), values), np.float64(values)
        alias *= 2
        return spline(np.array([1.0, 2.0])).sum() + values.sum()

    assert_allclose(hessian(f)(X), np.diag([4.0, 6.0, 6.0]), atol=1e-12)


@pytest.mark.parametrize("requirements", ["C", ["OWNDATA", "W"]])
def test_a_write_through_np_require_at_second_order(requirements):
    def f(x):
        y = x * x
        np.require(y, requirements=requirements)[0] *= x[1]
        return y[0]

    assert hessian(f)(X)[0, 1] == approx(2 * X[0])


def test_hvp_of_a_constant_whose_type_is_not_known():
    assert hvp(lambda x, data, counts: (data * counts)[1])(1.0, 1.0, X, [2, 2, 1]) is None


def test_options_that_only_seem_to_vary_do_not_stop_the_decorator():
    def f(x, labels):
        np.add.at(x, labels, np.take_along_axis(x, labels, 0))
        return x[1] * x[2]

    _, product = jvp(grad(f, (0,)), (0,))(X.copy(), np.array([1, 1, 0]), tangents=(np.ones(3),))
    assert_allclose(product[0], [0, 3, 3])


def test_a_tuple_that_either_arm_returns_at_second_order():
    def f(scale, x):
        for _ in x:
            pass
        else:
            if scale > 4:
                return scale, x
        return x[1] * x.sum(), x

    (_, gradient), (_, product) = jvp(grad(f, (0, 1)), (0, 1))(1.0, X, tangents=(1.0, np.ones(3)))
    assert_allclose(gradient, 1 + X[1] + np.array([0, X.sum(), 0]))
    assert_allclose(product, [1, 4, 1])


def pulled(stiffness, x):
    for _ in range(4):
        x = x - 1e-4 * stiffness * grad(rosenbrock)(x)
    return np.sum(x**2)


def test_compositions_compile_whole(watch):
    x = np.linspace(0.0, 1.0, 40)
    assert_allclose(grad(grad(rosenbrock), backend="numba")(x), rosen_hess(x).sum(axis=0), atol=1e-9)
    assert_allclose(jvp(grad(rosenbrock), backend="numba")(x, tangents=x)[1], rosen_hess_prod(x, x), atol=1e-9)
    assert grad(pulled, backend="numba")(2.0, x) == approx(differences(pulled, 2.0, x), rel=1e-6)
    watch.assert_all_native()


def test_an_optimiser_around_an_optimiser_compiles_whole(watch):
    def tune(stiffness, x, slope):
        for _ in range(5):
            stiffness = stiffness - 0.5 * slope(stiffness, x)
        return stiffness

    x = np.linspace(0.0, 1.0, 40)
    found = function(lambda stiffness, x: tune(stiffness, x, grad(pulled)), backend="numba")(2.0, x)
    watch.assert_all_native()
    assert len(watch.kernels) == 1
    assert found == approx(tune(2.0, x, lambda *args: differences(pulled, *args)), rel=1e-6)


def test_an_inner_derivative_does_not_assume_that_a_count_is_positive(backend):
    def stored(x, n):
        cells = np.full(3, np.sum(list(range(n))))  # floats only if the list is empty
        cells[:] = x
        return np.sum(cells + x)

    outer = grad(lambda x, n: grad(stored)(x, n) @ x, backend=backend)
    assert_allclose([outer(X, 2), outer(X, 0)], [np.ones(3), 2 * np.ones(3)])
