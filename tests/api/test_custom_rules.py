"""`register_gradient`, `no_gradient` and `custom_gradient`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special
from support.registry import restore_the_registry  # noqa: F401

from s2sgrad import (
    NoGradientError,
    TransformError,
    custom_gradient,
    grad,
    hessian,
    jvp,
    no_gradient,
    register_gradient,
    value_and_grad,
    vjp,
)


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


def double(x):
    return 2.0 * x


def integral_rule(d_out, out, x):
    return (d_out * special.struve(0, x),)


def test_a_rule_makes_an_op_differentiable(backend):
    def function(x):
        return np.sum(special.itstruve0(x) ** 2)

    with pytest.raises(NoGradientError):
        grad(function)
    assert register_gradient(special.itstruve0)(integral_rule) is integral_rule
    x, h = np.array([0.5, 1.5]), 1e-5
    expected = [(function(x + step) - function(x - step)) / (2 * h) for step in h * np.eye(2)]
    assert_allclose(grad(function, backend=backend)(x), expected, rtol=1e-6)
    assert_allclose(grad(special.itstruve0, backend=backend)(x), special.struve(0, x))


def test_a_rule_gets_the_cotangent_the_result_and_the_arguments():
    seen = []

    def op(x, y, *, scale):
        return scale * x * y

    @register_gradient(op)
    def rule(d_out, out, *args, **kwargs):
        seen.append((d_out, out, args, kwargs))
        return 10.0, 20.0

    assert grad(lambda x, y: 7.0 * op(x, y, scale=5.0), wrt=(0, 1))(2.0, 3.0) == (10.0, 20.0)
    assert seen == [(7.0, 30.0, (2.0, 3.0), {"scale": 5.0})]


def test_none_from_a_rule_leaves_that_argument_unconnected():
    register_gradient(special.struve)(lambda d_out, out, v, x: (None, 3.0 * d_out))
    assert grad(lambda v, x: special.struve(v, x), wrt=(0, 1))(1.0, 2.0) == (None, 3.0)


def test_a_rule_runs_for_each_trip_of_a_loop(backend):
    def function(x):
        total = 0.0
        for i in range(1, 4):
            total += special.itstruve0(i * x)
        return total

    register_gradient(special.itstruve0)(integral_rule)
    assert grad(function, backend=backend)(0.5) == approx(sum(i * special.struve(0, i * 0.5) for i in range(1, 4)))


def test_a_rule_sees_its_arguments_as_they_were_at_the_call():
    def function(x):
        y = x.copy()
        out = special.itstruve0(y)
        y[:] = 0.0
        return out

    register_gradient(special.itstruve0)(integral_rule)
    assert_allclose(grad(function)(np.ones(2)), special.struve(0, np.ones(2)))


def test_an_array_that_a_rule_returns_is_neither_changed_nor_handed_out():
    slope = np.ones(2)
    register_gradient(double)(lambda d_out, out, x: (slope,))
    assert_array_equal(grad(lambda x: double(x) + double(x) + x[0])(np.ones(2)), [4.0, 2.0])
    assert not np.shares_memory(vjp(double)(np.ones(2))[1](), slope)
    assert_array_equal(slope, np.ones(2))


@pytest.mark.parametrize("gradients", [(), (np.ones(2), np.ones(2)), (np.ones(5),)], ids=["few", "many", "shape"])
def test_a_rule_that_returns_the_wrong_thing_is_reported_at_the_call(gradients):
    register_gradient(double)(lambda d_out, out, x: gradients)
    with pytest.raises(TransformError, match="double") as caught:
        grad(lambda x: np.sum(double(x)))(np.ones(2))
    assert caught.value.file == __file__


def test_a_derivative_already_made_picks_up_a_new_rule_and_its_replacement(backend):
    derivative = value_and_grad(lambda x: double(x), backend=backend)
    assert derivative(1.0) == (2.0, 2.0)
    register_gradient(double)(lambda d_out, out, x: (5.0 * d_out,))
    assert derivative(1.0) == (2.0, 5.0)
    register_gradient(double, override=True)(lambda d_out, out, x: (7.0 * d_out,))
    assert derivative(1.0) == (2.0, 7.0)


def test_a_derivative_refused_on_first_use_works_once_there_is_a_rule():
    derivative = grad(lambda x, op: op(x))
    with pytest.raises(NoGradientError):
        derivative(1.0, special.itstruve0)
    register_gradient(special.itstruve0)(integral_rule)
    assert derivative(1.0, special.itstruve0) == special.struve(0, 1.0)


def test_replacing_a_built_in_rule_needs_override():
    derivative = grad(lambda x: np.sin(x))
    with pytest.raises(KeyError, match="override=True"):
        register_gradient(np.sin)(lambda d_out, out, x: (d_out,))
    assert derivative(1.0) == approx(math.cos(1.0))
    register_gradient(np.sin, override=True)(lambda d_out, out, x: (d_out,))
    assert derivative(1.0) == 1.0


def test_no_gradient_on_an_op():
    assert no_gradient(special.itstruve0) is special.itstruve0
    assert grad(lambda x: special.itstruve0(x))(1.0) is None
    assert grad(lambda x: x * special.itstruve0(x))(1.0) == special.itstruve0(1.0)


def test_no_gradient_as_a_decorator():
    @no_gradient
    def rounded(x):
        return float(f"{x:.1f}")

    assert grad(lambda x: x * rounded(x))(1.26) == rounded(1.26) == 1.3


def test_a_derivative_already_made_picks_up_no_gradient(backend):
    derivative = grad(lambda x: double(x), backend=backend)
    assert derivative(1.0) == 2.0
    no_gradient(double)
    assert derivative(1.0) is None


@pytest.mark.parametrize("declare", [register_gradient, no_gradient])
def test_an_op_is_not_given_by_name(declare):
    with pytest.raises(TypeError, match="function"):
        declare("struve")


# custom_gradient


@custom_gradient
def softplus(x):
    grown = np.exp(x)
    return np.log1p(grown), lambda d: d * (1 - 1 / (1 + grown))


@custom_gradient
def rounded_through(x):
    return float(f"{x:.0f}"), lambda d: d


@custom_gradient
def clipped_back(x, limit):
    return x, lambda d: (np.clip(d, -limit, limit), None)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_pullback_stands_in_for_the_body(backend):
    assert softplus(0.0) == math.log(2) and softplus.__name__ == "softplus"
    assert grad(softplus, backend=backend)(1000.0) == 1.0
    assert value_and_grad(lambda x: rounded_through(x) ** 2, backend=backend)(2.8) == (9.0, 6.0)


def test_none_from_a_pullback_leaves_that_argument_unconnected():
    def function(x, limit):
        return 5.0 * clipped_back(x, limit)

    assert grad(function, wrt=(0, 1))(1.0, 2.0) == (2.0, None)
    assert grad(function, wrt=1, unconnected_gradients="zero")(1.0, 2.0) == 0.0


def test_the_body_runs_once_and_an_unused_result_has_zeros_for_its_cotangent():
    seen = []

    @custom_gradient
    def both(parts):
        seen.append("body")

        def pullback(d):
            seen.append(d)
            return {"a": 2.0 * d[0], "b": d[1]}

        return (2.0 * parts["a"], parts["b"]), pullback

    gradient = grad(lambda parts: 3.0 * both(parts)[0])({"a": 1.0, "b": np.ones(2)})
    assert gradient["a"] == 6.0 and len(seen) == 2
    assert_array_equal([gradient["b"], seen[1][1]], np.zeros((2, 2)))


def test_a_pullback_sees_its_arguments_as_they_were_at_the_call():
    square = custom_gradient(lambda x: (x * x, lambda d: 2.0 * d * x))

    def function(x):
        y = x.copy()
        out = square(y)
        y[:] = 0.0
        return out

    assert_array_equal(grad(function)(np.array([1.0, 2.0])), [2.0, 4.0])


def test_a_custom_gradient_may_be_made_inside_the_function_or_be_a_method():
    class Gain:
        slope = 7.0

        @custom_gradient
        def apply(self, x):
            return x, lambda d: (None, self.slope * d)

    def function(x, gain, factor):
        @custom_gradient
        def reversed_(y):
            return y, lambda d: -factor * d

        return gain.apply(reversed_(x))

    assert grad(function)(1.0, Gain(), 2.0) == -14.0
    with pytest.raises(TransformError, match="not among its arguments"):
        grad(function, wrt=2)(1.0, Gain(), 2.0)


SCALE = 2.0


@custom_gradient
def scaled(x):
    return SCALE * x, lambda d: SCALE * d


def test_a_source_that_bypasses_the_pullback_is_refused():
    with pytest.raises(TransformError, match="keyword"):
        grad(lambda x: clipped_back(1.0, limit=x))(1.0)
    with pytest.raises(TransformError, match="not among its arguments"):
        grad(lambda x: scaled(x), wrt="SCALE")(1.0)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda x: (x, lambda d: (d, d)), ValueError, "2 gradients for 1"),
        (lambda x: (x, lambda d: np.ones(5)), TransformError, "shape"),
        (lambda x: x, TypeError, "value, pullback"),
        (lambda x: (x.fill(0.0), lambda d: d), TransformError, "writes to an argument"),
    ],
)
def test_a_custom_gradient_that_breaks_its_terms_is_reported(body, error, message):
    with pytest.raises(error, match=message):
        grad(custom_gradient(body))(np.ones(2))


@pytest.mark.sampled(one_in=10)
def test_higher_derivatives_go_through_the_pullback():
    share = special.expit(0.3)
    assert grad(grad(softplus))(0.3) == approx(share * (1 - share))
    assert_allclose(hessian(lambda x: np.sum(softplus(x)))(np.full(2, 0.3)), share * (1 - share) * np.eye(2))
    both = custom_gradient(lambda x: ((np.sin(x), x * x), lambda d: 100 * d[0] + 2 * x * d[1]))
    assert grad(grad(lambda x: both(x)[1]))(3.0) == 2.0
    straight = custom_gradient(lambda x: (np.round(x), lambda d: d))
    assert grad(grad(lambda x: straight(x) ** 3))(2.2) == 12.0


def test_forward_mode_transposes_a_pullback_that_is_linear():
    assert jvp(softplus)(0.3, tangents=2.0)[1] == approx(2 * special.expit(0.3))
    with pytest.raises(TransformError, match="not linear"):
        jvp(lambda x: clipped_back(x, 1.0))(0.3, tangents=1.0)
