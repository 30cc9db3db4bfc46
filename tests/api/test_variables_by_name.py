"""`wrt` by the name of a local, closed-over or global variable, and `on_gradient`."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special

from s2sgrad import (
    NoGradientError,
    NonDifferentiableWarning,
    TransformError,
    Variable,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    on_gradient,
    vjp,
)

X = np.array([0.5, -1.5, 2.0])
RATE, WEIGHTS, TABLE, STATE = 2.0, np.array([1.0, 2.0, 3.0]), {"a": 3.0, "b": X}, Variable(X)
backends = pytest.mark.parametrize("backend", ["numpy", "numba"])


def weighted(x):
    return WEIGHTS**2 * x


def with_globals(x):
    total = 0.0
    for i in range(3):
        total += RATE**2 * weighted(x)[i]
    return total * TABLE["a"] + STATE @ STATE


@backends
def test_globals_are_sources_in_the_function_and_its_helpers(backend, monkeypatch):
    derivative = grad(with_globals, wrt=["x", "RATE", "WEIGHTS", "TABLE", "STATE"], backend=backend)
    for rate in (2.0, 5.0):
        monkeypatch.setattr(sys.modules[__name__], "RATE", rate)
        x, by_rate, weights, table, state = derivative(X)
        assert_allclose([x, weights, state], [3 * rate**2 * WEIGHTS**2, 6 * rate**2 * WEIGHTS * X, 2 * X])
        assert_allclose([by_rate, table["a"]], np.array([6 * rate, rate**2]) * weighted(X).sum())
        assert table["b"] is None


def test_a_global_that_is_also_the_argument_has_its_own_partial():
    x, weights = grad(lambda x: weighted(x)[0], wrt=(0, "WEIGHTS"))(WEIGHTS)
    assert_allclose([x, weights], [[1, 0, 0], [2, 0, 0]])


def test_a_closed_over_variable_is_read_at_each_call():
    scale = 3.0
    derivative = grad(lambda: scale**2, wrt="scale")
    assert derivative() == 6.0
    scale = X
    assert_allclose(derivative(), 2 * X)


def test_every_transform_takes_a_global():
    slope, curvature = 2 * WEIGHTS * X, 2 * X
    assert_allclose(jvp(weighted, wrt="WEIGHTS")(X, tangents=np.ones(3))[1], slope)
    for mode in ("auto", "forward", "reverse"):
        assert_allclose(jacobian(weighted, wrt="WEIGHTS", mode=mode)(X), np.diag(slope))
    assert_allclose(hvp(weighted, wrt="WEIGHTS")(X, np.ones(3)), curvature)
    assert_allclose(hessian(lambda x: np.sum(weighted(x)), wrt="WEIGHTS")(X), np.diag(curvature))


def assigns_the_global(x):
    global RATE
    RATE = RATE * 1.0
    return RATE * x


def recurses(x, depth=2):
    return RATE * x if depth == 0 else recurses(x, depth - 1)


def hands_it_to_a_library(x):
    return integrate.fixed_quad(lambda t: RATE * t, 0.0, 1.0)[0] + RATE * x


def hands_it_to_a_solver(x):
    return sorted([1.0, 2.0], key=lambda t: RATE * t)[0] + integrate.romb(np.ones(3)) * RATE * x


@pytest.mark.parametrize(
    ("f", "expected"),
    [(assigns_the_global, 3.0), (recurses, 3.0), (hands_it_to_a_library, 3.5), (hands_it_to_a_solver, 6)],
)
def test_a_global_out_of_sight_is_right_or_refused(f, expected):
    try:
        assert grad(f, wrt="RATE")(3.0) == pytest.approx(expected)
    except TransformError as error:
        assert error.file == __file__


def layers(x):
    scale = 2.0
    hidden = np.tanh(scale * x)
    alias = hidden
    return np.sum(hidden**2 + alias)


def test_a_local_is_a_source_and_cuts_nothing():
    hidden, scale, x, alias = grad(layers, wrt=("hidden", "scale", "x", "alias"))(X)
    h = np.tanh(2 * X)
    assert_allclose([hidden, x, alias], [2 * h + 1, 2 * (2 * h + 1) * (1 - h**2), np.ones(3)])
    assert_allclose(scale, X @ x / 2)
    assert_allclose(vjp(layers, wrt="hidden")(X)[1](2.0), 2 * hidden)


@backends
@pytest.mark.parametrize(("trips", "expected"), [(0, 2 * 3.0), (1, 1 + 2 * 9.0), (2, 1 + 2 * 27.0)])
def test_a_local_is_its_last_assigned_value(trips, expected, backend):
    def f(x, trips):
        h, total = x, 0.0
        for _ in range(trips):
            h = h * x
            total += h
        return total + h**2

    assert grad(f, wrt="h", backend=backend)(3.0, trips) == expected


def test_a_local_that_is_assigned_last_for_nothing_or_never_has_no_gradient():
    def f(x):
        if x > 0:
            h = 2 * x
            x = h * h
            if x > 10:
                h = 0.0
        return x

    assert [grad(f, wrt="h")(x) for x in (1.0, 5.0, -1.0)] == [4.0, None, None]
    assert grad(f, wrt="h", unconnected_gradients="zero")(5.0) == 0.0


def test_a_local_may_be_a_nest_or_be_updated_in_place():
    def f(x):
        parts = {"a": 2.0, "b": [x * x, x[0]], "unused": 1.0}
        total = np.zeros(3)
        total += parts["a"] * parts["b"][0]
        total += parts["b"][1]
        return np.sum(total**2)

    parts, total, x = grad(f, wrt=("parts", "total", "x"))(X)
    d = 2 * (2 * X**2 + X[0])
    assert_allclose([total, parts["b"][0], x], [d, 2 * d, 4 * d * X + [d.sum(), 0, 0]])
    assert_allclose([parts["a"], parts["b"][1]], [d @ X**2, d.sum()])
    assert parts["unused"] is None


def test_an_integer_local_warns():
    def f(x):
        n = 2
        return x**n

    with pytest.warns(NonDifferentiableWarning, match="`n`"):
        assert grad(f, wrt="n")(3.0) is None


def test_the_decorator_refuses_an_unknown_name_a_missing_rule_and_a_local_in_forward_mode():
    def f(x):
        k = 2.0
        return special.struve(1, k) * x

    with pytest.raises(TransformError, match="local, closed-over or global"):
        grad(f, wrt="nowhere")
    with pytest.raises(NoGradientError, match="depends on `k`"):
        grad(f, wrt="k")
    with pytest.raises(TransformError, match="`k` is a local variable"):
        jvp(f, wrt="k")


def test_on_gradient_is_the_identity():
    assert on_gradient(X, print) is X
    with pytest.raises(TypeError, match="function of the gradient"):
        on_gradient(X, 1.0)


@backends
def test_a_callback_sees_each_gradient_that_passes_in_the_order_of_the_sweep(backend):
    def f(x, log):
        for step in range(3):
            x = 2 * on_gradient(x, lambda d, step=step: log.append((step, d)))
        return x

    assert grad(f, backend=backend)(1.0, log := []) == 8.0
    assert log == [(2, 2.0), (1, 4.0), (0, 8.0)]


@pytest.mark.parametrize(
    ("callback", "expected"),
    [(lambda d: np.clip(d, -2, 2), np.clip(2 * X, -2, 2)), (lambda d: 5.0, 5.0), (lambda d: d.fill(7.0), 7.0)],
)
def test_a_callback_changes_only_what_passes_through_it(callback, expected):
    def f(x):
        kept = [x, on_gradient(x, callback)]
        return kept[int(x[2]) - 1] ** 2 + kept[int(x[0])]

    assert_array_equal(grad(f)(X), expected + np.ones(3))


def test_a_callback_gets_a_complex_gradient_as_grad_would_give_it():
    seen = []
    assert grad(lambda z: abs(on_gradient(z, seen.append)) ** 2)(3 + 4j) == pytest.approx(6 + 8j)
    assert seen == [pytest.approx(6 + 8j)]


def test_a_callback_is_not_called_where_no_gradient_passes_and_must_keep_the_shape():
    seen = []
    assert grad(lambda x: np.floor(on_gradient(x, seen.append)))(1.5) is None
    assert not seen
    with pytest.raises(ValueError, match="shape"):
        grad(lambda x: on_gradient(x, lambda d: np.ones(2)))(X)


def test_a_callback_is_differentiated_in_its_turn_and_sees_the_outer_gradient_too():
    first = grad(lambda x: on_gradient(x, lambda d: d * d) ** 2)
    assert (first(3.0), grad(first)(3.0)) == (4 * 3.0**2, (8 * 3.0) ** 2)


def test_a_closure_that_is_passed_on_reads_the_variable_that_is_named():
    gain = 0.5

    def apply(function, depth):
        return (lambda: apply(function, depth - 1))() if depth else function(2.0)

    def passed():
        return apply(lambda x: gain * x, 2)

    def chosen():
        return [lambda x: gain * x, np.sin][int(gain > 3)](2.0)

    assert [grad(f, wrt="gain")() for f in (passed, chosen)] == [2.0, 2.0]
