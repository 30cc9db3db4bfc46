"""`vmap` gives what a loop in Python gives, alone and in any order with the other transforms."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import differences

from s2sgrad import (
    TransformError,
    function,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
    vmap,
)

W, X = np.random.default_rng(0).normal(size=(3, 4)), np.random.default_rng(1).normal(size=(5, 3))


def layer(w, x):
    return np.sum(np.tanh(x @ w) ** 2)


def loop(w, x):
    total = 0.0
    for i in range(len(x)):
        total += np.sin(x[i] * w[i, 0])
    return total


def pair(x):
    return np.array([x[0] * x[1], np.sin(x[2])])


LOSSES = pytest.mark.parametrize("loss", [layer, loop])


def close(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@LOSSES
def test_values_and_gradients_for_each_example(loss, backend):
    values, slopes = [loss(W, x) for x in X], [differences(loss, W, x) for x in X]
    close(vmap(loss, (None, 0), backend=backend)(W, X), values)
    close(vmap(grad(loss), (None, 0), backend=backend)(W, X), slopes)
    close(vmap(grad(loss), (None, -1), backend=backend)(W, X.T), slopes)
    found = vmap(value_and_grad(loss), (None, 0), backend=backend)(W, X)
    close(found[0], values)
    close(found[1], slopes)


@LOSSES
def test_it_is_one_compiled_loop(loss, watch):
    vmap(grad(loss), (None, 0), backend="numba")(W, np.tile(X, (20, 1)))
    watch.assert_all_native()
    assert len(watch.kernels) == 1


def test_enough_examples_for_several_threads():
    w, batch = np.random.default_rng(0).normal(size=(20, 32)) / 5, np.random.default_rng(1).normal(size=(1001, 20))
    t = np.tanh(batch @ w)
    close(vmap(grad(layer), (None, 0), backend="numba")(w, batch), batch[:, :, None] * (2 * t * (1 - t**2))[:, None])


def test_blocks_of_jacobians_and_hessians(backend):
    close(vmap(jacobian(pair), backend=backend)(X), [differences(pair, x) for x in X])
    close(
        vmap(hessian(loop, 1), (None, 0), backend=backend)(W, X),
        [np.diag(-np.sin(x * W[:, 0]) * W[:, 0] ** 2) for x in X],
    )
    found = vmap(hvp(layer), (None, None, 0), backend=backend)(W, W + 1, X)
    close(found, [np.tensordot(differences(grad(layer), W, x), W + 1, 2) for x in X])


def test_tangents_are_mapped_if_they_have_the_axis(backend):
    mapped = vmap(jvp(pair), backend=backend)
    close(mapped(X, tangents=X)[1], [differences(pair, x) @ x for x in X])
    close(mapped(X, tangents=X[0])[1], [differences(pair, x) @ X[0] for x in X])


@LOSSES
def test_it_is_differentiated(loss, backend):
    mapped, slopes = vmap(loss, (None, 0)), np.array([differences(loss, W, x) for x in X])
    close(grad(mapped, backend=backend)(W, X), slopes.sum(axis=0))
    close(jacobian(mapped, backend=backend)(W, X), slopes)
    close(jvp(mapped, backend=backend)(W, X, tangents=W)[1], np.tensordot(slopes, W, 2))
    close(vjp(mapped, backend=backend)(W, X)[1](X[:, 0]), np.tensordot(X[:, 0], slopes, 1))
    second = sum(differences(grad(loss), W, x).sum(axis=(0, 1)) for x in X)
    close(grad(vmap(grad(loss), (None, 0)), backend=backend)(W, X), second)


def test_it_nests_and_is_made_inside_a_function(backend):
    close(vmap(vmap(np.sin), backend=backend)(X), np.sin(X))
    found = grad(lambda w, batch: vmap(lambda x: layer(w, x))(batch).sum(), backend=backend)(W, X)
    close(found, sum(differences(layer, W, x) for x in X))


def test_a_result_is_none_only_if_it_is_for_every_example(backend):
    def ramp(x, y):
        return x**2 * stop_gradient(y) if x > 0 else 0

    by_x, by_y = vmap(grad(ramp, (0, 1)), (0, None), backend=backend)(X[:, 0], 1.0)
    close(by_x, np.maximum(2 * X[:, 0], 0))
    assert by_y is None


@dataclasses.dataclass
class Line:
    scale: float
    weights: np.ndarray


def test_containers_are_mapped_leaf_by_leaf(backend):
    def of_dict(p, x):
        return np.sum(p["w"] * x) + p["b"] ** 2

    def of_object(p, x):
        return p.scale * np.sum(p.weights * x)

    found = vmap(grad(of_dict), (None, 0), backend=backend)({"w": X[0], "b": 0.5}, X)
    close(found["w"], X)
    close(found["b"], np.ones(5))
    close(vmap(of_dict, backend=backend)({"w": X, "b": X[:, 0]}, X), np.sum(X**2, axis=1) + X[:, 0] ** 2)
    close(vmap(of_object, backend=backend)(Line(X[:, 0], X), X), X[:, 0] * np.sum(X**2, axis=1))
    slopes = function(lambda p, batch: vmap(grad(of_object), (None, 0))(p, batch), backend=backend)(Line(2.0, X[0]), X)
    close(slopes.weights, 2 * X)


def test_examples_run_in_order_and_write_to_their_own_rows(backend):
    def counts(row, seen):
        seen[0] += row[0]
        row[1] = seen[0]
        return seen[0]

    batch, seen = np.tile(X, (400, 1)), np.zeros(1)
    expected = np.cumsum(batch[:, 0])
    close(vmap(counts, (0, None), backend=backend)(batch, seen), expected)
    close(batch[:, 1], expected)


def test_a_keyword_argument_is_the_same_for_all(backend):
    close(vmap(lambda x, by: x * by, backend=backend)(X, by=X[0]), X * X[0])


def test_no_examples(backend):
    assert len(vmap(pair, backend=backend)(X[:0])) == 0


def test_it_pickles():
    mapped = pickle.loads(pickle.dumps(vmap(grad(layer), (None, 1))))
    close(mapped(W, X.T), [differences(layer, W, x) for x in X])


def test_mistakes(backend):
    with pytest.raises(ValueError, match="different numbers of examples"):
        vmap(lambda x, y: x * y, backend=backend)(X, X[1:])
    with pytest.raises(ValueError, match="axis 2"):
        vmap(pair, 2, backend=backend)(X)
    with pytest.raises(TransformError, match="`in_axes` is of length 1"):
        vmap(layer, (0,), backend=backend)(W, X)
    with pytest.raises(ValueError, match="one shape"):
        vmap(lambda x: np.zeros(int(x)) + x, backend=backend)(np.array([2.0, 1.0, 3.0]))
    with pytest.raises(ValueError, match="at least one"):
        vmap(layer, (None, None))
    with pytest.raises(TypeError, match="in_axes"):
        vmap(layer, "rows")
