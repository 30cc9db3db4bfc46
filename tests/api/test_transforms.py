"""What `grad`, `value_and_grad` and `vjp` accept, and what they give back."""

import collections
import dataclasses
import functools
import inspect
import math
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from s2sgrad import TransformError, grad, value_and_grad, vjp

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Line:
    slope: np.ndarray
    offset: float


class Spring:
    def __init__(self, stiffness):
        self.stiffness = stiffness

    def energy(self, x):
        return 0.5 * self.stiffness * x**2

    __call__ = energy

    @grad(wrt="x")
    def tension(self, x):
        return self.energy(x)

    @classmethod
    def unit_energy(cls, x):
        return cls(1.0).energy(x)


def monomial(x, y, z=2.0, *, scale=1.0):
    """A product of powers."""
    return scale * x * y**2 * z**3


@grad
def decorated_cube(x):
    return x**3


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


# Ways to apply a transform


def test_bare_with_options_and_as_a_call():
    @grad()
    def no_options(x, y):
        return x * y**2

    @grad(wrt="y")
    def with_options(x, y):
        return x * y**2

    assert decorated_cube(2.0) == 12.0
    assert no_options(2.0, 3.0) == 9.0
    assert with_options(2.0, 3.0) == grad(monomial, 1)(2.0, 3.0, 1.0) == 12.0


def test_value_and_grad_and_vjp_as_decorators(backend):
    @value_and_grad(backend=backend)
    def both(x):
        return x**3

    @vjp(backend=backend)
    def pulled(x):
        return x**3

    value, pullback = pulled(2.0)
    assert both(2.0) == (value, pullback()) == (8.0, 12.0)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        pytest.param(lambda x: x * math.sin(x), math.sin(0.5) + 0.5 * math.cos(0.5), id="lambda"),
        pytest.param(Spring(4.0).energy, 2.0, id="method"),
        pytest.param(Spring.unit_energy, 0.5, id="classmethod"),
        pytest.param(Spring(4.0), 2.0, id="callable object"),
        pytest.param(functools.partial(monomial, 3.0), 24.0, id="partial"),
        pytest.param(functools.partial(monomial, y=3.0, scale=0.5), 36.0, id="partial with keywords"),
        pytest.param(np.tanh, 1 / math.cosh(0.5) ** 2, id="ufunc"),
        pytest.param(math.exp, math.exp(0.5), id="math"),
        pytest.param(abs, 1.0, id="builtin"),
    ],
)
def test_kinds_of_callable(function, slope, backend):
    assert value_and_grad(function, backend=backend)(0.5) == approx((function(0.5), slope))


def test_njit_function_as_the_target_and_as_a_helper(backend):
    @numba.njit
    def squares(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i] ** 2
        return total

    x = np.arange(3.0)
    assert_allclose(grad(squares, backend=backend)(x), 2 * x)
    assert_allclose(grad(lambda x: squares(3 * x), backend=backend)(x), 18 * x)


def test_decorated_method_binds_to_each_instance():
    assert [Spring(k).tension(0.5) for k in (2.0, 6.0)] == [1.0, 3.0]


def test_keeps_the_signature_and_the_function():
    derivative = grad(monomial)
    assert derivative.__wrapped__ is monomial
    assert inspect.signature(derivative) == inspect.signature(monomial)
    assert derivative(y=3.0, scale=0.5, x=1.0) == derivative(1.0, 3.0, 2.0, scale=0.5) == 36.0
    with pytest.raises(TypeError, match="'y'"):
        derivative(1.0)


def test_pickles(backend):
    derivative = value_and_grad(monomial, wrt=("x", "y"), backend=backend)
    assert derivative(1.0, 3.0) == pickle.loads(pickle.dumps(derivative))(1.0, 3.0) == (72.0, (72.0, 48.0))


def test_pickles_when_it_has_taken_the_name_of_its_function():
    assert pickle.loads(pickle.dumps(decorated_cube))(2.0) == 12.0


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"wrt": 1.0}, TypeError), ({"backend": "cuda"}, ValueError), ({"unconnected_gradients": "nan"}, ValueError)],
)
def test_a_bad_option_is_named(options, kind):
    with pytest.raises(kind, match=next(iter(options))):
        grad(monomial, **options)


# wrt and has_aux


@pytest.mark.parametrize(
    ("wrt", "expected"),
    [
        (1, 48.0),
        ("y", 48.0),
        ("z", 108.0),
        (2, 108.0),
        ("scale", 72.0),
        ((0,), (72.0,)),
        ([1, "x"], [48.0, 72.0]),
        ((1, "y"), (48.0, 48.0)),
        (Pair("y", 0), Pair(48.0, 72.0)),
        ({"a": [0, ("z",)], "b": "y"}, {"a": [72.0, (108.0,)], "b": 48.0}),
    ],
    ids=str,
)
def test_gradient_is_nested_like_wrt(wrt, expected):
    gradient = grad(monomial, wrt=wrt)(1.0, 3.0)
    assert gradient == expected
    assert isinstance(gradient, type(expected))


def test_wrt_reaches_into_star_arguments():
    def function(*args, **kwargs):
        return args[0] * args[1] ** 2 * kwargs["w"]

    assert grad(function, wrt=(1, "w"))(2.0, 3.0, w=5.0) == (60.0, 18.0)


@pytest.mark.parametrize("wrt", ["w", 7])
def test_wrt_that_names_no_parameter(wrt):
    with pytest.raises(TransformError, match=f"no parameter {wrt!r}"):
        grad(monomial, wrt=wrt)


def test_aux_is_passed_through_and_not_differentiated(backend):
    def function(x):
        return x**2, {"cube": x**3, "label": "fit"}

    aux = {"cube": 27.0, "label": "fit"}
    assert grad(function, has_aux=True, backend=backend)(3.0) == (6.0, aux)
    assert value_and_grad(function, has_aux=True, backend=backend)(3.0) == ((9.0, aux), 6.0)


def test_has_aux_needs_a_pair():
    with pytest.raises((TransformError, TypeError), match="aux"):
        grad(lambda x: x**2, has_aux=True)(3.0)


# Sources and targets


def test_nested_source(backend):
    def function(p):
        line, pair = p["line"], p["pair"]
        return np.sum(line.slope**2) * line.offset + pair.left * pair.right[0] + p["spring"].energy(2.0)

    source = {"line": Line(np.array([1.0, 2.0]), 3.0), "pair": Pair(4.0, [5.0]), "spring": Spring(6.0)}
    gradient = grad(function, backend=backend)(source)
    assert [(key, type(part)) for key, part in gradient.items()] == [(key, type(part)) for key, part in source.items()]
    assert_allclose(gradient["line"].slope, [6.0, 12.0])
    assert (gradient["line"].offset, gradient["pair"], gradient["spring"].stiffness) == (5.0, (5.0, [4.0]), 2.0)
    assert source["spring"].stiffness == 6.0


def test_arrays_and_nests_in_the_target_are_summed(backend):
    def function(x):
        return {"squares": x**2, "more": [x[0], (3 * x, 7, "text", None)]}

    assert_allclose(grad(function, backend=backend)(np.array([1.0, 2.0])), [6.0, 7.0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 1, 3)], ids=str)
def test_gradient_has_the_shape_and_dtype_of_its_source(dtype, shape):
    gradient = grad(lambda x, y: np.sum(x * y))(np.ones(shape, dtype), np.full((4, 1, 1, 1), 0.5))
    assert isinstance(gradient, np.ndarray)
    assert_array_equal(gradient, np.full(shape, 2.0, dtype), strict=True)


def test_one_derivative_serves_many_types(backend):
    derivative = grad(lambda x: np.sum(x * x), backend=backend)
    for x in [1.5, np.float32(1.5), np.ones(3), np.ones((2, 2), np.float32), np.arange(6.0)[::-2], np.ones(1), 2.5]:
        assert_array_equal(derivative(x), 2 * x, strict=True)


def test_complex_gradient_is_real_slope_plus_i_times_imaginary_slope():
    assert grad(lambda z: abs(z) ** 2)(1 + 2j) == approx(2 + 4j)
    assert_allclose(grad(lambda z: np.sum((z * z).real))(np.array([1 + 2j])), [2 - 4j])


@pytest.mark.parametrize(
    "function",
    [lambda x, y: x + y, lambda x, y: np.sum(x + y), lambda x, y: x @ y, lambda x, y: (x, y[::-1])],
    ids=["add", "sum", "dot", "identity"],
)
def test_gradients_are_fresh_and_writable(function, backend):
    derivative, x, y = grad(function, wrt=(0, 1, 0), backend=backend), np.ones(3), np.ones(3)
    for gradient in [*derivative(x, y), *derivative(x, y)]:
        assert_array_equal(gradient, np.ones(3))
        gradient += 1.0
    assert_array_equal([x, y], np.ones((2, 3)))


def test_overwritten_source_is_differentiated_at_its_value_on_entry(backend):
    def function(x):
        x *= x
        return np.sum(x * x)

    x = np.array([1.0, 2.0])
    assert_allclose(grad(function, backend=backend)(x), [4.0, 32.0])
    assert_array_equal(x, [1.0, 4.0])


def test_one_array_in_two_positions_gives_each_its_partial(backend):
    x = np.array([1.0, 3.0])
    assert_allclose(grad(lambda a, b: np.sum(a * b**2), wrt=(0, 1), backend=backend)(x, x), [x**2, 2 * x**2])
    assert_allclose(grad(lambda a, b: np.sum(a * b**2), backend=backend)(x, x), x**2)


def test_one_array_in_two_positions_and_written_is_right_or_refused(backend):
    def function(a, b):
        a *= 2.0
        return np.sum(b * b)

    derivative, x = value_and_grad(function, wrt=(0, 1), unconnected_gradients="zero", backend=backend), np.ones(2)
    assert derivative(np.ones(2), np.ones(2))[0] == 2.0
    try:
        value, (d_a, d_b) = derivative(x, x)
    except TransformError as error:
        assert error.file == __file__
    else:
        assert value == 8.0
        assert_allclose(d_a + d_b, [8.0, 8.0])


# Pullbacks


def running_product(x):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] = out[i - 1] * x[i]
    return out


def test_pullback_gives_each_row_of_the_jacobian(backend):
    value, pullback = vjp(running_product, backend=backend)(np.array([2.0, 3.0, 5.0]))
    cotangents = np.eye(3)
    assert_allclose([pullback(row) for row in cotangents], [[1, 0, 0], [3, 2, 0], [15, 10, 6]])
    assert_allclose(pullback(), [19, 12, 6])
    assert_array_equal(value, [2, 6, 30])
    assert_array_equal(cotangents, np.eye(3))


@pytest.mark.parametrize(
    ("function", "expected"),
    [(running_product, [4.0, 2.0]), (np.exp, np.exp([2.0, 3.0])), (lambda x: x * x, [4.0, 6.0])],
    ids=["loop", "rule reads the result", "rule reads the argument"],
)
def test_pullback_ignores_later_changes_to_the_arguments_and_the_value(function, expected, backend):
    x = np.array([2.0, 3.0])
    value, pullback = vjp(function, backend=backend)(x)
    x[:], value[:] = -1.0, -1.0
    assert_allclose(pullback(), expected)


def test_pullbacks_of_different_calls_are_independent(backend):
    derivative = vjp(running_product, backend=backend)
    first, second = (derivative(np.array(x))[1] for x in ([2.0, 3.0], [5.0, 7.0]))
    assert_allclose([first(), second(), first()], [[4, 2], [8, 5], [4, 2]])


def test_cotangent_is_nested_like_the_value():
    _, pullback = vjp(lambda x: {"a": x**2, "b": (x**3, x)})(2.0)
    assert pullback({"a": 1.0, "b": (10.0, 100.0)}) == 224.0


def test_pullback_does_not_hand_back_its_cotangent():
    cotangent = np.ones(2)
    assert not np.shares_memory(vjp(lambda x: x + 1.0)(np.zeros(2))[1](cotangent), cotangent)


def test_cotangent_of_the_wrong_shape_is_an_error():
    _, pullback = vjp(lambda x: 2.0 * x)(np.ones(3))
    with pytest.raises((ValueError, TransformError), match="shape"):
        pullback(np.ones((2, 3)))
