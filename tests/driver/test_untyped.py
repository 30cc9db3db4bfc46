"""What is said of a function before any call is true: the text of `.source`, and the errors of the decorator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support.oracle import differences

from s2sgrad import NoGradientError, grad

X = np.array([0.3, -0.7, 1.1])


def run_as_code(derivative, *args):
    names = {"np": np}
    exec(derivative.source, names)
    return names[f"grad_{derivative.__name__}"](*args)


def writes_through_an_alias(x):
    a = x * 1.0
    b = a
    a += x
    return np.sum(b * b)


def writes_through_a_view(x):
    a = x * 1.0
    head = a[:2]
    head *= x[1:]
    return np.sum(a * a)


def keeps_the_old_total(x):
    total = 0.0
    for each in x:
        before = total
        total += each * each
    return before * total


def takes_an_option(x, weights=None):
    if weights is not None:
        x = x * weights
    return np.sum(x * x)


@pytest.mark.parametrize("function", [writes_through_an_alias, writes_through_a_view, keeps_the_old_total])
def test_the_text_has_the_meaning_of_the_function(function):
    assert_allclose(run_as_code(grad(function), X.copy()), differences(function, X), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, 2 * X])
def test_the_text_serves_an_optional_argument_either_way(weights):
    found = run_as_code(grad(takes_an_option), X, weights)
    assert_allclose(found, differences(takes_an_option, X, weights), rtol=1e-6)


def test_the_text_states_what_it_assumes():
    def function(p, x, n):
        return sum(p["w"] * x[i] for i in range(n))

    header = [line for line in grad(function).source.splitlines() if line.startswith("#")]
    assert "share no memory" in header[0]
    assert {"# `x`: an array.", "# `n`: an integer."} <= set(header)
    assert any("`p`: a dict" in line and "'w'" in line for line in header)


def behind_isinstance(x, other=None):
    return special.struve(0, x) if isinstance(x, np.ndarray) else 2.0 * x


def behind_hasattr(x, other=None):
    return special.struve(0, x) if hasattr(x, "shape") else 2.0 * x


def behind_none(x, other=None):
    return 2.0 * x if other is None else special.struve(other, x)


@pytest.mark.parametrize("function", [behind_isinstance, behind_hasattr, behind_none])
def test_an_op_behind_a_test_of_a_type_waits_for_the_arguments(function):
    derivative = grad(function)
    assert derivative(1.0) == 2.0
    with pytest.raises(NoGradientError, match="struve"):
        derivative(X, 1.0)


def test_an_op_behind_a_test_of_a_value_fails_in_the_decorator():
    with pytest.raises(NoGradientError, match="struve"):
        grad(lambda x: special.struve(0, x) if x > 1e9 else x)


def test_the_text_follows_a_helper_that_is_redefined():
    def shape(x):
        return np.sin(x)

    derivative = grad(lambda x: shape(x))
    assert "np.cos(x)" in derivative.source

    def shape(x):  # noqa: F811
        return np.cosh(x)

    assert "np.sinh(x)" in derivative.source
