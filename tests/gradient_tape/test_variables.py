"""Variable and Module, in ordinary code and as sources of the transforms."""

import base64
import collections
import copy
import pickle
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from s2sgrad import Module, Variable, function, grad, hessian, jacobian, jvp, stop_gradient, vjp
from s2sgrad.runtime import variables

X = np.array([0.5, -1.5, 2.0])
FORMAT_1 = (
    "gAJjczJzZ3JhZC5ydW50aW1lLnZhcmlhYmxlcwpyZXN0b3JlX21vZHVsZQpxAEsBY2NvcHlfcmVnCl9fbmV3b2JqX18KcQFjczJzZ3JhZC5ydW"
    "50aW1lLnZhcmlhYmxlcwpNb2R1bGUKcQKFcQOHcQRScQV9cQYoWAQAAABuYW1lcQdYBQAAAGxheWVycQhYAQAAAHdxCWNzMnNncmFkLnJ1bnRp"
    "bWUudmFyaWFibGVzCnJlc3RvcmVfdmFyaWFibGUKcQooSwFjbnVtcHkuX2NvcmUubXVsdGlhcnJheQpfcmVjb25zdHJ1Y3QKcQtjbnVtcHkKbm"
    "RhcnJheQpxDEsAhXENY19jb2RlY3MKZW5jb2RlCnEOWAEAAABicQ9YBgAAAGxhdGluMXEQhnERUnESh3ETUnEUKEsBSwKFcRVjbnVtcHkKZHR5"
    "cGUKcRZYAgAAAGY0cReJiIdxGFJxGShLA1gBAAAAPHEaTk5OSv////9K/////0sAdHEbYoloDlgJAAAAAADDgD8AACBAcRxoEIZxHVJxHnRxH2"
    "KIaAl0cSBScSFYBQAAAHN0ZXBzcSJoCihLAWgLaAxLAIVxI2gSh3EkUnElKEsBKWgWWAIAAABpOHEmiYiHcSdScSgoSwNoGk5OTkr/////Sv//"
    "//9LAHRxKWKJaA5YCAAAAAMAAAAAAAAAcSpoEIZxK1JxLHRxLWKJTnRxLlJxL1gEAAAAdGllZHEwaCFYAgAAAG1lcTFoBXViLg=="
)
"""A Module with a cycle and a tied Variable, as it was first stored. It must load for good."""

USES = [
    lambda v: 2 * v - v / 3 + v**2 + 1.5**v + (-v) + abs(v) + v % 2,
    lambda v: X * v + X @ v + v @ v + X.dot(v),
    lambda v: np.sin(v) + special.expit(v) + np.sum(v) + np.linalg.norm(v) + np.where(v > 0, v, 0),
    lambda v: v.T.reshape(3, 1).sum() * v.mean() / v.shape[0] / len(v) + v.numpy(),
    lambda v: v[0] * v[1:].sum() * float(v[2]) + sum(v) + max(v),
    lambda v: np.stack([v, X]) * np.concatenate([v for _ in range(int(v[2]) - 1)]) * np.array([v]),
    lambda v: [a * b for a, b in zip(v, X, strict=True)][1] + [*reversed(v)][1],
]


@pytest.mark.parametrize("use", USES)
def test_a_variable_stands_for_its_value(use):
    def on_array(x):
        return use(x.view(type("Array", (np.ndarray,), {"numpy": lambda x: x})))

    assert_allclose(use(Variable(X)), on_array(X))
    assert_allclose(function(use)(Variable(X)), on_array(X))
    steps = 1e-6 * np.diag([1, 1, 0])
    expected = [np.sum(on_array(X + step) - on_array(X - step)) / 2e-6 for step in steps[:2]]
    assert_allclose(grad(use)(Variable(X))[:2], expected, rtol=1e-6, atol=1e-8)


def test_a_variable_owns_its_value():
    start = X.copy()
    v = Variable(start, name="v")
    start[0] = v.numpy()[1] = 9.0
    assert_array_equal(v.numpy(), X)
    assert (v.shape, v.dtype, v.ndim, v.name, v.trainable) == ((3,), np.float64, 1, "v", True)
    assert repr(v) == "Variable([ 0.5, -1.5,  2. ], name='v')"
    assert f"{Variable(0.25):.1e}" == "2.5e-01"
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(v)[0] = 1.0
    for write in (lambda: v.__setitem__(0, 1.0), lambda: np.add(X, X, out=v), lambda: np.add.at(v, [0], 1.0)):
        with pytest.raises(RuntimeError, match="assign"):
            write()


def test_assignment_keeps_the_shape_and_dtype():
    v = Variable(np.zeros(2, np.float32))
    assert v.assign([1, 2]).assign_add(0.5).assign_sub(np.ones(2, np.float32)) is v
    assert_array_equal(v.numpy(), np.array([0.5, 1.5], np.float32), strict=True)
    for wrong in (np.ones(3, np.float32), np.ones(2), 1j, None):
        for assign in (v.assign, v.assign_add):
            with pytest.raises(ValueError, match=r"Variable|broadcast"):
                assign(wrong)
    with pytest.raises(ValueError, match="int64 is given float64"):
        Variable(1).assign(0.5)
    with pytest.raises(TypeError, match="numbers"):
        Variable("text")


class Layer(Module):
    def __init__(self, scale):
        super().__init__(name="layer")
        self.w, self.b, self.size = Variable(scale * X), Variable(scale), 3

    def __call__(self, x):
        return np.sum(self.w * x) * self.b


def test_a_module_gathers_its_own_variables_by_name_and_then_those_of_inner_modules():
    module, v = Module(), [Variable(float(n), name=str(n)) for n in range(7)]
    module.a_inner = Module()
    module.a_inner.x, module.a_inner.back, module.a_inner.shared = v[6], module, v[0]
    module.z = collections.deque([{"b": v[4], "a": v[3]}, (v[5], v[0])])
    module._private, module.counter, module.frozen = v[0], Variable(1, name="int"), Variable(1.0, False, "frozen")
    module.array, module.plain, module.list = X, types.SimpleNamespace(v=Variable(1.0)), [v[1], v[2]]
    assert [each.name for each in module.trainable_variables] == ["0", "int", "1", "2", "3", "4", "5", "6"]
    assert [each.name for each in module.variables][:3] == ["0", "int", "frozen"]
    assert type(module.variables) is type(module.trainable_variables) is tuple


def test_the_gradient_of_a_module_is_one_with_arrays_for_its_variables():
    gradient = grad(lambda layer: layer(X))(Layer(2.0))
    assert (type(gradient), gradient.size, gradient.name) == (Layer, None, None)
    assert_allclose([*gradient.w, gradient.b], [*2 * X, 2 * X @ X])


@pytest.mark.parametrize("count", [2, 70])
def test_variables_are_sources_however_they_are_reached(count):
    def loss(model):
        return model.layers[0](X) + sum(np.sum(v**2) for v in model.trainable_variables)

    model = Module()
    model.layers = [Layer(1.0) for _ in range(count)]
    model.tied = model.layers[0].w
    gradient = grad(loss)(model)
    assert_allclose([gradient.layers[0].w, gradient.tied, gradient.layers[-1].w], [3 * X, 3 * X, 2 * X])


def test_an_assignment_cuts_a_plain_derivative_and_happens_once():
    def f(x, v):
        v.assign_add(x * x)
        return x * v + stop_gradient(v)

    v = Variable(1.0)
    assert grad(f, wrt=(0, 1))(3.0, v) == (10.0, 3.0)
    assert v.numpy() == 10.0


def test_a_pullback_uses_the_value_that_was_read():
    v = Variable(X)
    _, pullback = vjp(lambda v: v * v)(v)
    v.assign(np.zeros(3))
    assert_allclose(pullback(), 2 * X)


def test_the_other_transforms_take_a_variable():
    assert_allclose(jvp(lambda v: v**2)(Variable(X), tangents=np.ones(3))[1], 2 * X)
    assert_allclose(jvp(lambda v: v**2)(Variable(3.0), tangents=2.0)[1], 12.0)
    for mode in ("auto", "forward", "reverse"):
        assert_allclose(jacobian(lambda v: v**2, mode=mode)(Variable(X)), np.diag(2 * X))
    assert_allclose(hessian(lambda v: np.sum(v**3))(Variable(X)), np.diag(6 * X))
    assert_allclose(grad(grad(lambda v: v**3))(Variable(2.0)), 12.0)
    assert_allclose(grad(lambda v: v)(Variable(X)), np.ones(3))


def test_a_loop_over_a_variable_runs_on_numba():
    def f(v):
        values, total = np.asarray(v), 0.0
        for i in range(len(values)):
            total += values[i] ** 2
        return total

    assert_allclose(grad(f, backend="numba")(Variable(X)), 2 * X)


@pytest.mark.parametrize("again", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_copy_of_a_module_has_variables_of_its_own(again):
    layer = Layer(2.0)
    layer.tied = layer.w
    other = again(layer)
    other.w.assign(X)
    assert (type(other), other.name, other.tied is other.w) == (Layer, "layer", True)
    assert_allclose([layer.w.numpy(), other.w.numpy()], [2 * X, X])


def test_a_stored_module_loads():
    module = pickle.loads(base64.b64decode(FORMAT_1))
    assert (module.name, module.me is module, module.tied is module.w) == ("layer", True, True)
    assert_array_equal(module.w.numpy(), np.array([1.5, 2.5], np.float32), strict=True)
    assert (module.w.name, module.steps.numpy(), module.steps.trainable) == ("w", 3, False)


@pytest.mark.parametrize("stored", [Variable(1.0), Module()])
def test_a_pickle_of_a_later_format_says_to_upgrade(stored, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(variables, "PICKLE_FORMAT", 2)
        later = pickle.dumps(stored)
    with pytest.raises(pickle.UnpicklingError, match="upgrade"):
        pickle.loads(later)
