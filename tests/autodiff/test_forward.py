"""`jvp`, `jacobian` and `register_tangent`."""

import dataclasses
import inspect
import math
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import special
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares, root

from s2sgrad import (
    NoGradientError,
    NonDifferentiableWarning,
    TransformError,
    grad,
    jacobian,
    jvp,
    no_gradient,
    register_gradient,
    register_tangent,
    stop_gradient,
)

X = np.array([0.5, -1.0, 2.0])
MODES = pytest.mark.parametrize("mode", ["forward", "reverse", "auto"])


@dataclasses.dataclass
class Line:
    slope: np.ndarray
    offset: float


def smooth(x, steps):
    u = x.copy()
    for _ in range(steps):
        for i in range(1, len(u)):
            u[i] = 0.5 * (u[i] + math.sin(u[i - 1]))
    return u


def by_differences(function, x, step=1e-6):
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    columns = [(np.asarray(function(x + move)) - function(x - move)) / (2 * step) for move in moves]
    return np.moveaxis(columns, 0, -1).reshape(np.shape(columns[0]) + x.shape)


# jvp


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_tangent_through_loops_and_writes_needs_no_tape(backend):
    push, direction = jvp(smooth, backend=backend), np.array([1.0, 2.0, -1.0])
    value, tangent = push(X, 3, tangents=direction)
    assert_allclose(value, smooth(X, 3))
    assert_allclose(tangent, by_differences(lambda x: smooth(x, 3), X) @ direction, 1e-7)
    assert "tape" not in push.source + push.source_for(X, 3, tangents=direction)
    assert_array_equal(direction, [1.0, 2.0, -1.0])


def test_tangents_are_nested_like_wrt_and_the_result_like_the_value():
    def function(line, table, scale):
        return {"y": scale * line.slope * table["x"] + line.offset, "parts": (line.offset, 3)}

    push = jvp(function, wrt={"a": "line", "b": [1]})
    tangents = {"a": Line(np.ones(3), 2.0), "b": [{"x": 10.0}]}
    tangent = push(Line(X, 1.0), {"x": 3.0}, 2.0, tangents=tangents)[1]
    assert_allclose(tangent["y"], 2.0 * (3.0 + 10.0 * X) + 2.0)
    assert tangent["parts"] == (2.0, None)


def test_a_tangent_has_the_dtype_of_its_value_and_memory_of_its_own():
    x = X.astype(np.float32)
    tangent = jvp(lambda x: x)(x, tangents=x)[1]
    assert tangent.dtype == np.float32
    assert not np.shares_memory(tangent, x)
    assert jvp(lambda z: z * np.conj(z) * z)(1 + 2j, tangents=1j)[1] == approx(2 * 1j * 5 + (1 + 2j) ** 2 * -1j)


@pytest.mark.parametrize(
    ("tangents", "error", "words"),
    [(np.ones(2), ValueError, "shape"), (X * 1j, TypeError, "real source"), ("x", TypeError, "dtype")],
)
def test_a_tangent_that_does_not_fit_is_an_error(tangents, error, words):
    with pytest.raises(error, match=words):
        jvp(lambda x: 2 * x)(X, tangents=tangents)


def test_tangents_must_be_given_and_nested_alike():
    push = jvp(lambda x, y: x * y, wrt=(0, 1))
    assert list(inspect.signature(push).parameters) == ["x", "y", "tangents"]
    with pytest.raises(TypeError, match="tangents"):
        push(1.0, 2.0)
    with pytest.raises(ValueError, match="nested like"):
        push(1.0, 2.0, tangents=(1.0,))


def test_none_follows_the_branch_the_trips_and_the_tangents_given():
    def function(x, y, trips):
        total = stop_gradient(x) + math.floor(y)
        for _ in range(trips):
            total += x * 0
        return total, y

    push = jvp(function, wrt=(0, 1))
    assert push(1.5, 2.5, 0, tangents=(1.0, 1.0))[1] == (None, 1.0)
    assert push(1.5, 2.5, 1, tangents=(1.0, None))[1] == (0.0, None)
    assert jvp(function, (0, 1), unconnected_gradients="zero")(1.5, 2.5, 0, tangents=(1.0, None))[1] == (0.0, 0.0)
    with pytest.warns(NonDifferentiableWarning):
        assert jvp(lambda n: n * 2.0)(3, tangents=1.0) == (6.0, None)


@np.errstate(all="ignore")
def test_what_is_not_selected_contributes_zero_and_a_singularity_stays_loud():
    x, ones = np.array([-1.0, 0.0, 4.0]), np.ones(3)
    assert_array_equal(jvp(lambda x: np.where(x > 0, np.sqrt(x), 0))(x, tangents=ones)[1], [0, 0, 0.25])
    assert jvp(lambda x: np.sqrt(np.maximum(x, 0)))(x, tangents=ones)[1][0] == 0
    assert jvp(lambda x: np.sqrt(np.sum(np.maximum(x, 0) ** 2)))(-ones, tangents=ones)[1] == 0
    assert jvp(lambda x: 1 / (1 + np.exp(-x)))(-1000 * ones, tangents=ones)[1][0] == 0
    assert jvp(lambda x: math.sqrt(x))(0.0, tangents=1.0)[1] == math.inf
    for function in (lambda x: np.sqrt(x) ** 2, lambda x: np.sqrt(x**2), lambda x: np.sqrt(np.sum(x**2))):
        assert np.isnan(jvp(function)(0 * ones, tangents=ones)[1]).all()


def test_the_tangents_of_dead_values_are_released():
    alive, most = [], [0]

    @no_gradient
    def count(state):
        alive[:] = [each for each in alive if each() is not None] + [weakref.ref(state["u"])]
        most[0] = max(most[0], len(alive))

    def march(x):
        states = [{"u": x, "t": 0.0}]
        for _ in range(1000):
            states[0] = {"u": 0.999 * states[0]["u"], "t": states[0]["t"] + x[0]}
            count(states[0])
        return states[0]["u"] + states[0]["t"]

    assert_allclose(jvp(march)(X, tangents=np.ones(3))[1], 0.999**1000 + 1000)
    assert most[0] < 200


# Rules


def test_an_op_with_no_rule_fails_at_the_decorator_and_names_what_to_register():
    with pytest.raises(NoGradientError, match=r"(?s)struve.*@register_tangent"):
        jvp(lambda x: special.struve(1, x))


def test_each_mode_needs_its_own_rule():
    def cube(x, scale):
        return scale * np.frombuffer(np.array(x**3).tobytes())

    def function(x):
        return cube(2 * x, 5.0)

    register_gradient(cube)(lambda d, out, x, scale: (3 * d * scale * x**2, None))
    with pytest.raises(NoGradientError, match="register_tangent"):
        jvp(function)
    assert_allclose(jacobian(function)(X), np.diag(120 * X**2))

    @register_tangent(cube)
    def cube_tangent(tangents, out, x, scale):
        assert tangents[1] == 0.0
        return 3 * tangents[0] * scale * x**2

    assert_allclose(jvp(function)(X, tangents=1.0)[1], 120 * X**2)
    assert_allclose(grad(function)(X), 120 * X**2)
    with pytest.raises(KeyError, match="override=True"):
        register_tangent(cube)(cube_tangent)


def test_a_tangent_rule_for_a_ufunc():
    @register_tangent(special.modstruve, override=True)
    def modstruve(tangents, out, v, x):
        return tangents[1] * (special.modstruve(v - 1, x) - v / x * out)

    def function(x):
        return special.modstruve(1, x**2)

    assert_allclose(jacobian(function)(X), by_differences(function, X), 1e-6)
    with pytest.raises(NoGradientError, match="register_gradient"):
        grad(function)


# jacobian


@MODES
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_jacobian_has_the_shape_of_the_result_and_then_of_the_source(mode, backend):
    def function(x):
        return np.outer(smooth(x[0], 2), x[1, :2])

    x = np.array([X, X[::-1]])
    assert_allclose(jacobian(function, mode=mode, backend=backend)(x), by_differences(function, x), 1e-6, 1e-9)


@MODES
def test_a_jacobian_is_nested_like_the_result_and_then_like_wrt(mode):
    def function(x, s):
        return {"scaled": s * x, "square": s * s, "count": 3}, "aux"

    found, aux = jacobian(function, wrt=(0, 1), mode=mode, has_aux=True)(X, 2.0)
    assert aux == "aux"
    assert_allclose(found["scaled"][0], 2 * np.eye(3))
    assert_allclose(found["scaled"][1], X)
    assert found["square"] == (None, 4.0)
    assert found["count"] == (None, None)
    zeros = jacobian(function, wrt=(0, 1), mode=mode, has_aux=True, unconnected_gradients="zero")(X, 2.0)[0]
    assert_array_equal(zeros["square"][0], np.zeros(3))


@MODES
def test_the_function_runs_once_for_all_directions(mode):
    calls = []

    def function(x, numbers):
        calls.append(1)
        x *= numbers.normal(size=3)
        return np.cumsum(x)

    x, noise = X.copy(), np.random.default_rng(0).normal(size=3)
    assert_allclose(jacobian(function, mode=mode)(x, np.random.default_rng(0)), np.tri(3) * noise)
    assert_allclose(x, X * noise)
    assert calls == [1]


def test_the_mode_follows_the_shapes():
    found = jacobian(lambda x, a: a @ x)
    assert "pushforward" in found.source_for(np.ones(2), np.ones((50, 2)))
    assert "pullback" in found.source_for(np.ones(50), np.ones((2, 50)))
    with pytest.raises(ValueError, match="mode"):
        jacobian(np.sin, mode="sideways")
    with pytest.raises(TypeError, match="mode"):
        grad(np.sin, mode="forward")


@MODES
def test_jacobians_at_the_edges(mode):
    with np.errstate(all="ignore"):
        assert_array_equal(jacobian(np.sqrt, mode=mode)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.25]])
    assert jacobian(np.sin, mode=mode)(np.zeros(0)).shape == (0, 0)
    assert jacobian(np.sin, mode=mode)(X.astype(np.float32)).dtype == np.float32
    assert_allclose(jacobian(lambda x: np.exp(1j * x), mode=mode)(X), np.diag(1j * np.exp(1j * X)))
    assert jacobian(lambda z: abs(z) ** 2, mode=mode)(3 + 4j) == approx(6 + 8j)
    with pytest.raises(TransformError, match="complex result"):
        jacobian(np.conj, mode=mode)(1j)


def test_a_jacobian_pickles_with_its_mode():
    restored = pickle.loads(pickle.dumps(jacobian(smooth, mode="reverse")))
    assert "pullback" in restored.source
    assert_allclose(restored(X, 1), by_differences(lambda x: smooth(x, 1), X), 1e-6, 1e-9)


def test_jacobians_go_straight_into_scipy():
    def decay(t, size, rate):
        return size * np.exp(-rate * t)

    def residuals(p, t, observed):
        return decay(t, *p) - observed

    def equations(v):
        return [v[0] ** 2 - 2.0, v[0] * v[1] - 1.0]

    def rates(t, y):
        return np.array([-50.0 * y[0], 50.0 * y[0] - y[1]])

    t = np.linspace(0, 2, 9)
    observed = decay(t, 3.0, 1.5)
    assert_allclose(least_squares(residuals, [1.0, 1.0], jacobian(residuals), args=(t, observed)).x, [3.0, 1.5])
    assert_allclose(curve_fit(decay, t, observed, jac=jacobian(decay, wrt=(1, 2)), col_deriv=True)[0], [3.0, 1.5])
    assert_allclose(root(equations, [1.0, 1.0], jac=jacobian(equations)).x, [2**0.5, 2**-0.5])
    solution = solve_ivp(rates, (0, 1), [1.0, 0.0], "BDF", jac=jacobian(rates, wrt=1), rtol=1e-8, atol=1e-10)
    assert solution.y[1, -1] == approx(50 / 49 * math.exp(-1), rel=1e-5)


def test_a_write_connects_only_the_array_that_it_reaches():
    def function(s, x, first):
        y = x + 1.0
        y[1] *= s
        return y if first > 0 else x

    assert jvp(function, wrt=(0, 1))(2.0, X, 0, tangents=(1.0, None))[1] is None
    assert_array_equal(jvp(function, wrt=(0, 1))(2.0, X + 1, 1, tangents=(1.0, None))[1], [0, 1, 0])


def test_a_constant_from_a_library_has_a_tangent_of_its_shape():
    def function(x, given):
        y = x if given > 0 else np.frombuffer(bytes(24))
        return np.concatenate([y, x])

    assert_array_equal(jvp(function)(X, 0, tangents=1.0)[1], [0, 0, 0, 1, 1, 1])
    assert_array_equal(jvp(lambda x, n: np.flip(x if n else np.frombuffer(bytes(24)), 0) + x)(X, 0, tangents=1.0)[1], 1)
