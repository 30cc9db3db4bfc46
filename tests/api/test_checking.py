"""`check_grad` and `numerical_gradient`."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special
from support.registry import restore_the_registry  # noqa: F401

from s2sgrad import NoGradientError, TransformError, check_grad, custom_gradient, grad, jvp, numerical_gradient


@dataclass
class Layer:
    weights: np.ndarray
    bias: float


def with_fault(index, size):
    """The identity, with a pullback that is off by 1% in one element."""
    factors = np.ones(size)
    factors[index] = 1.01
    return custom_gradient(lambda x: (x, lambda d: d * factors))


def test_a_right_gradient_passes_and_the_arguments_stay_as_they_were():
    def function(x, layer, *, power):
        x *= 2.0
        return np.tanh(layer.weights @ x + layer.bias) ** power

    x = np.array([0.1, 0.0, -0.3])
    worst = check_grad(function, x, Layer(np.arange(6.0).reshape(2, 3) / 5, 0.2), power=2)
    assert worst.gradient == approx(worst.differences, rel=1e-6) and worst.allowed < 1e-5
    assert x.tolist() == [0.1, 0.0, -0.3]


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (math.log, 1e-9),
        (lambda x: x + 1.0, 1e-12),
        (lambda x: math.sin(x) * 1e9, 30.0),
        (abs, 0.0),
        (lambda z: z**2 * np.conj(z), 1 + 2j),
        (np.exp, np.array([0.5, 1.0], np.float32)),
    ],
)
def test_awkward_points_raise_no_false_alarm(function, point):
    assert check_grad(function, point).excess <= 1


def test_the_worst_element_is_named():
    faulty = with_fault((1, 2), (2, 3))

    def function(x, layers):
        return np.sum(np.sin(faulty(layers["top"].weights))) * x

    with pytest.raises(
        AssertionError, match=r"layers\['top'\].weights\[1, 2\]: the gradient is 2.02 and differences give 2,"
    ):
        check_grad(function, 2.0, {"top": Layer(np.zeros((2, 3)), 0.0)})
    check_grad(function, 2.0, {"top": Layer(np.zeros((2, 3)), 0.0)}, wrt="x")


def test_one_bad_element_is_found_in_a_large_array():
    with pytest.raises(AssertionError, match=r"x\[1234\]"):
        check_grad(with_fault(1234, 2000), np.linspace(1, 2, 2000))


def test_a_rule_that_ignores_its_cotangent_is_caught():
    with pytest.raises(AssertionError):
        check_grad(custom_gradient(lambda x: (x * x, lambda d: 2 * x)), 1.5)


def test_what_cannot_be_checked_does_not_pass():
    with pytest.raises(ValueError, match="float"):
        check_grad(abs, 3)
    with pytest.raises(ValueError, match="not finite"):
        check_grad(lambda x: x * np.nan, 1.0)
    with pytest.raises(TypeError, match="no such argument"):
        check_grad(abs, 1.0, wrt="y")


def test_differences_stand_in_for_the_rule_of_a_ufunc():
    def function(x):
        return special.struve(1, 2 * x)

    with pytest.raises(NoGradientError, match=r"(?s)numerical_gradient\(special.struve\).*custom_gradient.*check_grad"):
        grad(function)
    assert numerical_gradient(special.struve) is special.struve
    x = np.array([1e-3, 0.5, 40.0])
    exact = 2 * (special.struve(0, 2 * x) - special.struve(1, 2 * x) / (2 * x))
    assert_allclose(grad(function)(x), exact, rtol=1e-7)
    assert_allclose(jvp(function)(x, tangents=x)[1], exact * x, rtol=1e-6)
    with pytest.raises(TransformError):
        grad(grad(function))(0.5)
    with pytest.raises(KeyError, match="override"):
        numerical_gradient(special.struve)


def test_differences_stand_in_for_a_black_box_of_nests():
    @numerical_gradient
    def simulate(layer, count):
        return {"total": eval("count * layer.weights.prod() * layer.bias")}

    layer = Layer(np.array([2.0, 3.0]), 0.5)
    gradient = grad(lambda layer: simulate(layer, 4)["total"])(layer)
    assert_allclose([*gradient.weights, gradient.bias], [6.0, 4.0, 24.0])
    assert jvp(lambda layer: simulate(layer, 4))(layer, tangents=Layer(np.ones(2), 1.0))[1] == {"total": approx(34.0)}
