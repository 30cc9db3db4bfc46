"""`None` or zeros for a source that the target does not depend on in this call."""

import dataclasses
import math
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.oracle import X

from s2sgrad import NonDifferentiableWarning, TransformError, UnconnectedGradients, grad, jvp, stop_gradient, vjp

pytestmark = pytest.mark.filterwarnings("error::s2sgrad.NonDifferentiableWarning")


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


def test_unused_source_gives_none(backend):
    assert grad(lambda x, y: 3 * x, wrt=(0, 1), backend=backend)(1.0, np.ones(2)) == (3.0, None)
    assert vjp(lambda x: 3.0, backend=backend)(1.0)[1]() is None


@pytest.mark.parametrize("mode", ["zero", "ZERO", "Zero", UnconnectedGradients.ZERO])
def test_unused_source_gives_zeros_on_request(mode):
    gradient = grad(lambda x: 3.0, unconnected_gradients=mode)({"a": np.ones((2, 1), np.float32), "b": [1.0]})
    assert_array_equal(gradient["a"], np.zeros((2, 1), np.float32), strict=True)
    assert gradient["b"] == [0.0]


@pytest.mark.parametrize(("mode", "absent"), [("none", None), ("zero", 0.0)])
def test_follows_the_branch_taken(mode, absent, backend):
    def function(x, y):
        if x > y:
            return 2 * x
        return 3 * y

    derivative = grad(function, wrt=(0, 1), unconnected_gradients=mode, backend=backend)
    assert [derivative(x, 1.0) for x in (2.0, 0.0, 2.0)] == [(2.0, absent), (absent, 3.0), (2.0, absent)]


def test_follows_the_number_of_trips(backend):
    def shift(x, trips):
        a, b, c = 0.0, 0.0, x
        for _ in range(trips):
            a, b, c = 2 * b, 3 * c, 1.0
        return a

    derivative = grad(shift, backend=backend)
    assert [derivative(1.0, trips) for trips in range(4)] == [None, None, 6.0, None]


def test_follows_a_branch_in_a_loop_in_a_helper(backend):
    def positive_part(w, data):
        total = 0.0
        for each in data:
            if each > 0:
                total += w * each
        return total

    derivative = grad(lambda w, data: 2 * positive_part(w, data), backend=backend)
    assert [derivative(1.0, np.array(data)) for data in ([-1.0, 3.0], [-1.0, -3.0], [])] == [6.0, None, None]


def test_holds_leaf_by_leaf(backend):
    derivative = grad(lambda p, key, i: p[key][i] ** 2, backend=backend)
    source = {"a": [1.0, 2.0], "b": (3.0, np.ones(2))}
    assert derivative(source, "a", 1) == {"a": [None, 4.0], "b": (None, None)}
    assert derivative(source, "b", 0) == {"a": [None, None], "b": (6.0, None)}


def test_an_item_replaced_in_a_list_is_unconnected():
    def function(x, y):
        items = [x, y]
        items[0] = 1.0
        return sum(items)

    assert grad(function, wrt=(0, 1))(2.0, 3.0) == (None, 1.0)


def overwritten(x):
    y = x.copy()
    y[:] = 1.0
    return y


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 0, lambda x: x - x, lambda x: x[:0], lambda x: np.where(x > 5, x, 0.0), overwritten],
    ids=["times zero", "minus itself", "empty slice", "never selected", "overwritten"],
)
def test_connected_with_slope_zero(function, backend):
    assert_array_equal(grad(function, backend=backend)(np.ones(2)), np.zeros(2), strict=True)


@pytest.mark.parametrize(
    "cut",
    [
        stop_gradient,
        np.floor,
        np.round,
        np.sign,
        np.argmax,
        np.ones_like,
        len,
        pytest.param(lambda x: x > 0, id="comparison"),
        pytest.param(lambda x: x.shape[0], id="shape"),
        pytest.param(lambda x: x.astype(int), id="astype"),
        pytest.param(lambda x: int(x[0]), id="int"),
        pytest.param(lambda x: math.floor(x[0]), id="math.floor"),
    ],
)
def test_cuts(cut):
    x = np.array([1.25, 2.75])
    assert grad(lambda x: 2.0 * cut(x))(x) is None
    assert_allclose(grad(lambda x: x * cut(x))(x), np.ones(2) * cut(x))


@pytest.mark.parametrize(
    "function",
    [lambda x: float(x[0]), lambda x: x[0].item(), lambda x: x.tolist()[0]],
    ids=["float", "item", "tolist"],
)
def test_conversions_do_not_cut(function):
    assert_array_equal(grad(function)(np.ones(2)), [1.0, 0.0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: float(str(x[0])),
        lambda x: float(f"{x[0]:.17g}"),
        lambda x: struct.unpack("d", struct.pack("d", x[0]))[0],
        lambda x: np.frombuffer(x.tobytes()),
        lambda x: x.view(np.int64).view(np.float64),
    ],
    ids=["str", "f-string", "struct", "bytes", "view"],
)
def test_a_float_that_returns_from_text_or_bytes_is_refused(function):
    with pytest.raises(TransformError) as caught:
        grad(function)(np.ones(2))
    assert caught.value.file == __file__


def test_stop_gradient_is_the_identity_in_plain_code():
    nest = {"a": [1.0, (2, "text")], "b": None}
    assert stop_gradient(nest) == nest
    assert_array_equal(stop_gradient(np.ones(2, np.float32)), np.ones(2, np.float32), strict=True)


def test_stop_gradient_cuts_every_leaf_of_a_nest_and_leaves_the_original_connected(backend):
    def function(p):
        frozen = stop_gradient(p)
        return frozen["a"][0] * p["a"][0] + frozen["a"][1] + np.sum(frozen["b"])

    assert grad(function, backend=backend)({"a": [2.0, 3.0], "b": np.ones(2)}) == {"a": [2.0, None], "b": None}


def test_straight_through_estimator():
    assert_array_equal(grad(lambda x: (x + stop_gradient(np.round(x) - x)) ** 2)(np.array([0.75, 2.25])), [2.0, 4.0])


@pytest.mark.parametrize("source", [3, True, np.int64(3), np.arange(3), "three"], ids=repr)
def test_integer_or_text_source_warns_and_gives_none(source):
    with pytest.warns(NonDifferentiableWarning, match=r"3\.0") as caught:
        assert grad(lambda x: x * 2)(source) is None
    assert [each.filename for each in caught] == [__file__]


def test_integer_source_leaves_the_others_alone():
    derivative = grad(lambda x, n: x * n, wrt=(0, 1))
    with pytest.warns(NonDifferentiableWarning):
        assert derivative(2.0, 3) == (3.0, None)
    assert derivative(2.0, 3.0) == (3.0, 2.0)


def test_integer_and_text_attributes_give_none_without_a_warning():
    @dataclasses.dataclass
    class Model:
        weight: float
        degree: int
        name: str

    assert grad(lambda model: model.weight**model.degree)(Model(2.0, 3, "cubic")) == Model(12.0, None, None)


def test_a_write_to_an_array_that_turns_out_to_hold_integers_cuts_the_path():
    def f(x, count):
        cells = np.full(4, np.sum(range(count)))  # the sum of nothing is a float
        cells[:] = x
        return cells

    gradient, push = grad(f), jvp(f)
    assert gradient(X, 2) is None
    assert push(X, 2, tangents=X)[1] is None
    assert np.array_equal(gradient(X, 0), np.ones(4))
    assert np.array_equal(push(X, 0, tangents=X)[1], X)
