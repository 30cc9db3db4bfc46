"""An exception names the user's line, and `debug=True` names the expression whose derivative is not finite."""

import math
import pickle
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.indirection import indirectly

from s2sgrad import grad, hessian, value_and_grad, vjp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pick(x, index):
    return x[index]


def picked(x, index):
    return 2.0 * pick(x, index) + np.sum(x)


def distance(a, b):
    return np.sqrt(np.sum((a - b) ** 2))


def energy(points):
    total = 0.0
    for i in range(len(points)):
        total += np.exp(-distance(points[i], points[0]))
    return total


def printed(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("transform", [grad, value_and_grad, vjp, hessian])
def test_an_exception_names_the_expression_and_the_calls_that_led_there(transform):
    with pytest.raises(IndexError) as caught:
        transform(picked)(np.ones(2), 5)
    assert str(caught.value) == "index 5 is out of bounds for axis 0 with size 2"
    line = pick.__code__.co_firstlineno + 1
    assert f'File "{__file__}", line {line}, in pick\n    return x[index]' in printed(caught.value)


def test_the_caret_is_under_the_part_of_a_line_that_failed():
    def function(x, a, b):
        return x * (math.log(a) + math.log(b))

    with pytest.raises(ValueError) as caught:
        value_and_grad(function)(1.0, 1.0, -1.0)
    *_, code, caret = caught.value.__notes__[0].splitlines()
    assert "".join(letter for letter, mark in zip(code, caret, strict=False) if mark == "^") == "math.log(b)"


def test_an_exception_in_a_compiled_loop_names_the_line():
    def function(x, n):
        total = 0.0
        for i in range(n):
            total += x[i] * x[i]
        return total

    with pytest.raises(IndexError) as caught:
        grad(function, backend="numba")(np.ones(20), 21)
    assert "total += x[i] * x[i]" in printed(caught.value)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_debug_stops_at_the_first_inf_and_not_at_the_nan_that_follows(backend):
    points = np.arange(6.0).reshape(3, 2)
    assert np.isnan(grad(energy)(points)).any()
    with pytest.raises(FloatingPointError) as caught:
        grad(energy, debug=True, backend=backend)(points)
    line = distance.__code__.co_firstlineno + 1
    assert (
        str(caught.value)
        == f"the derivative of `np.sqrt(np.sum((a - b) ** 2))` gives -inf, in test_debug.py, line {line}"
    )
    assert "distance(points[i], points[0])" in printed(caught.value)


def test_debug_names_the_element():
    with pytest.raises(FloatingPointError, match=r"`np.log\(x\)` gives inf at index \(1, 0\)"):
        grad(lambda x: np.log(x) * 2.0, debug=True)(np.array([[1.0], [0.0]]))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x) * 4.0, 0.0), [0, 0, 1]),
        (lambda x: np.log(x)[2], [0, 0, 0.25]),
        (lambda x: np.linalg.norm(x * 0.0), [0, 0, 0]),
    ],
)
def test_what_is_not_selected_does_not_stop_it(function, expected):
    assert_allclose(grad(function, debug=True)(np.array([-1.0, 0.0, 4.0])), expected)


def test_debug_reaches_pullbacks_recursion_and_second_derivatives():
    def root(x, depth):
        return math.sqrt(x) if depth == 0 else indirectly(root, x, depth - 1)

    with pytest.raises(FloatingPointError, match=r"math.sqrt\(x\)"):
        vjp(root, debug=True)(0.0, 3)[1]()
    assert_allclose(hessian(lambda x: np.sum(x**3), debug=True)(np.ones(2)), 6 * np.eye(2))
    assert grad(grad(lambda x: x**3, debug=True))(2.0) == 12.0


def test_debug_survives_a_pickle_and_costs_nothing_when_off():
    assert "check_finite" in pickle.loads(pickle.dumps(grad(energy, debug=True))).source
    assert "check_finite" not in grad(energy).source
