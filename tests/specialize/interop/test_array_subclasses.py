"""Subclasses of `ndarray` and masked arrays keep their class, or are refused."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special
from support.oracle import X, at_run_time, check, differences
from support.rule_checker import define

from s2sgrad import TransformError, grad, hessian, jacobian, stop_gradient, value_and_grad


class Signal(np.ndarray):
    def __new__(cls, values, rate=1.0):
        made = np.asarray(values).view(cls)
        made.rate = rate
        return made

    def __array_finalize__(self, parent):
        self.rate = getattr(parent, "rate", None)

    def energy(self):
        return np.sum(self**2) / self.rate

    @property
    def first(self):
        return self[0]

    @first.setter
    def first(self, value):
        self[0] = value


class Pair(np.ndarray):
    def __new__(cls, a, b):
        made = super().__new__(cls, (2,), dtype=float)
        made[:] = a, b
        return made

    def __init__(self, a, b):
        self.label = "pair"


class Doubling(np.ndarray):
    def __mul__(self, other):
        return 2 * np.asarray(self) * other


class Shifting(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return getattr(ufunc, method)(*(np.asarray(each) + 1 for each in inputs), **kwargs)


class Wrapping(np.ndarray):
    def __array_wrap__(self, array, context=None, return_scalar=False):
        return 3 * np.asarray(array)


class Remembering(np.ndarray):
    def __array_finalize__(self, parent):
        self.start = float(np.asarray(self).flat[0])
        self.parent = parent


def function(body):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    return define(f"def f(x):\n{lines}", globals() | NAMES)


NAMES = {"at_run_time": at_run_time, "stop_gradient": stop_gradient, "math": math, "linalg": linalg, "special": special}
RIGHT = [
    "return Signal(x, 4.0).energy()",
    "y = np.sin(Signal(x, 4.0))[1:] * 2; return y.sum() * y.rate * isinstance(y, Signal)",
    "y = Signal(x * x, 3.0); y += x; y *= y[0]; y.first = x[2]; return y.first * y.mean() * y.rate",
    "y = x * 1.0; z = y.view(Signal); z[1] = z[0] ** 2; return y * z.view(np.ndarray)",
    "y = Signal(x, 2.0).reshape(2, 2); return (y.T @ y).energy() * len(y) * y.shape[1]",
    "y = np.concatenate([Signal(x), x]); return y**2 * (type(y) is np.ndarray)",
    "p = Pair(x[0], x[1] * x[2]); return np.dot(p, p) * len(p.label)",
    "y = Signal(x, 2.0); return sum(each**2 for each in y) + np.where(y > 1, y, 0.0) ** 2",
    "y = Signal(x, 2.0); return at_run_time(Signal.energy, y * x)",
    "y = Signal(x, 0.5)\n    for _ in range(3): y = np.cos(y) * y.rate + x; return y",
    "return (Signal(X, 5.0) * x).energy()",
    "y = Signal(x * x); return np.array([y[0], y.sum(), y.energy()]) * np.stack([y, x]).T[:3, 0]",
    "y = Signal(x); parts = [each.sum() for each in np.split(y * y, 2)]; return np.sum(parts) * math.sin(y.max())",
    "y = Signal(x); z = x * 1.0; z[:2] = y[2:] ** 2; z[3] = y.mean(); z += y; return z * x",
    "y = Signal(x) if x[0] > 0 else x; return special.erf(y) * linalg.norm(y) * float(y.min()) * max(y[0], y[1])",
    "return np.asarray(x.view(Doubling)) ** 2 + np.array(x.view(Shifting))",
    "return np.ma.sqrt(np.ma.masked_invalid(x)).mean() + np.ma.array(x, mask=[0, 0, 0, 0]).std()",
    "m = np.ma.masked_where(x > 9, x) ** 2; return m.filled(0.0) * m.compressed() * m.data * m.count()",
    "y = x * x; m = np.ma.asarray(y); m += x; m[0] = x[1]; return y * np.ma.getdata(m)",
    "y = x * x; m = np.ma.masked_less(y, -1); m[0] = x[1]; return y * m",
    "return (np.ma.masked_invalid(X) - x) ** 2",
    "return np.ma.dot(np.ma.atleast_2d(x), np.ma.concatenate([x[2:], x[:2]]))",
    "y = Signal(x, np.ones(2)); return y * stop_gradient(y).rate[0]",
    "y = Signal(x); return type(y)(x, 3.0).energy()",
    "y = np.ndarray((2, 4), order='F'); y[0] = x; y[1] = x * x; return y[0] * y[1]",
]


@pytest.mark.parametrize("body", RIGHT)
def test_gradient(body, backend):
    check(function(body), backend=backend)


@pytest.mark.parametrize("body", RIGHT)
def test_forward_mode(body):
    f = function(body)
    assert_allclose(jacobian(f, mode="forward")(X.copy()), differences(f, X), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("body", [RIGHT[0], RIGHT[4], RIGHT[16]])
def test_second_order(body):
    f = function(body)
    assert_allclose(hessian(f)(X), differences(grad(f), X), rtol=1e-5, atol=1e-6)


def test_the_value_has_the_class_and_the_attributes():
    value, gradient = value_and_grad(lambda x: 3 * Signal(x, 8.0))(X)
    assert (type(value), value.rate, type(gradient)) == (Signal, 8.0, np.ndarray)


@pytest.mark.parametrize("source", [Signal(X, 2.0), np.ma.array(X, mask=False)], ids=["subclass", "masked"])
def test_a_source(source):
    assert_allclose(grad(lambda x: (x * x).sum() * (type(x[1:]) is type(x)))(source), 2 * X)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return x.view(Doubling) * x", "its own `__mul__`"),
        ("return np.sin(x.view(Shifting))", "its own `__array_ufunc__`"),
        ("return np.sin(x.view(Wrapping))", "another result"),
        ("return x.view(Remembering).start * x", "attribute `start`"),
        ("return x.view(Remembering).parent * x", "attribute `parent`"),
        ("return Signal(x, x[0]).energy()", "kept in an attribute"),
        ("return np.ma.masked_less(x, 1.0).sum()", "hides elements"),
        ("return np.ma.log(x - 1).sum()", "hides elements"),
        ("return (1 / np.ma.array(x - 0.5)).sum()", "hides elements"),
        ("m = np.ma.array(x * x); m[0] = np.ma.masked; return m.sum()", "hides elements"),
        ("m = np.ma.masked_less(x, 1.0); return np.concatenate([m * m, x])", "hides elements"),
        ("return np.ma.masked_less(x, 1.0)", "hides elements"),
        ("return np.ma.masked_less(x, 1.0).filled(0.0)", "hides elements"),
        ("return np.asarray(np.ma.masked_less(X, 1.0) * x)", "hides elements"),
        ("return np.ma.array(x, mask=[0, 1, 0, 0]).sum()", "hides elements"),
        ("m = np.ma.array(x * x, mask=[0, 0, 0, 0]); m.mask[1] = True; return m.sum()", "hides elements"),
        ("m = np.ma.array(x * x); m /= x - 0.5; return m.sum()", "MaskedArray"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_refused(body, cause):
    for mode in ("reverse", "forward"):
        with pytest.raises(TransformError, match=cause):
            jacobian(function(body), mode=mode)(X)


def test_a_mask_is_checked_on_each_call(backend):
    derivative = grad(lambda x: np.ma.masked_less(x, 0.0).sum(), backend=backend)
    assert_allclose(derivative(X), 1)
    with pytest.raises(TransformError, match="hides elements"):
        derivative(X - 1)


def test_hidden_elements_need_no_gradient_off_the_path(backend):
    body = "m = np.ma.masked_less(x, 1.0); return x * x * m.count() * (m * x).argmin() if m.mean() > 1.2 else x"
    check(function(body), backend=backend)


def test_a_constant_hands_on_its_class_without_any_hook():
    class Plain(np.ndarray):
        def twice(self):
            return 2 * self

    constant = np.ones(3).view(Plain)
    gradient = grad(lambda x: np.sum((constant * x).twice()) * isinstance(constant * x, Plain))(np.ones(3))
    assert gradient.tolist() == [2, 2, 2]
