"""Queues, subclasses of the built-in containers, and lists that may be empty."""

import collections
import enum
import itertools
import math
import operator
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.builtin_values import Doubling, Scaled
from support.oracle import X, at_run_time, check, differences

from s2sgrad import GradientTape, function, grad, hessian, value_and_grad

# Queues


def drained_from_the_left(x, count):
    queue, total = collections.deque([x * i for i in range(count)]), 0.0
    while queue:
        total = 0.5 * total + queue.popleft()
    return total


def list_drained_from_the_left(x, count):
    items, total = [x * i for i in range(count)], 0.0
    while items:
        total = 0.5 * total + items.pop(0)
    return total


def filled_from_the_left(x, count):
    queue, items = collections.deque(), []
    for i in range(count):
        queue.appendleft(x * i)
        items.insert(0, x * x * i)
    return queue[0] * items[-2]


def rotated(x, count):
    queue, total = collections.deque([x * i for i in range(count)]), 0.0
    for _ in range(count):
        queue.rotate(-1)
        total = 0.5 * total + queue[0] * queue[-1]
    return total


def windowed(x, count):
    window = collections.deque([x], maxlen=count // 2)
    for _ in range(count):
        window.append(math.sin(window[0] + window[-1]))
    return window[0] * window[-1]


QUEUES = [drained_from_the_left, list_drained_from_the_left, filled_from_the_left, rotated, windowed]


def cost(derivative, *args):
    """The most memory that a call holds, and how many Python functions it calls."""
    derivative(*args)
    calls, before = itertools.count(), sys.getprofile()
    tracemalloc.start()
    sys.setprofile(lambda *_: next(calls))
    try:
        derivative(*args)
        return np.array([tracemalloc.get_traced_memory()[1], next(calls)])
    finally:
        sys.setprofile(before)
        tracemalloc.stop()


@pytest.mark.parametrize("f", QUEUES)
def test_the_cost_of_a_queue_grows_with_its_length(f):
    check(f, 0.3, 7)
    derivative = grad(f)
    assert np.all(cost(derivative, 0.1, 400) < 8 * cost(derivative, 0.1, 100))


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("f", QUEUES)
def test_a_queue_has_a_second_derivative(f):
    found = hessian(f, unconnected_gradients="zero")(0.3, 6)
    assert_allclose(found, differences(grad(f), 0.3, 6), rtol=1e-6, atol=1e-8)


def test_a_source_that_is_drained_has_its_gradient_as_it_was_on_entry():
    def f(queue):
        return queue.popleft() * 2 + queue.popleft() * 3 + queue[0] * 4

    assert list(grad(f)(collections.deque([1.0, 2.0, 3.0]))) == [2, 3, 4]
    assert list(grad(f)(collections.deque([1.0] * 99)))[:4] == [2, 3, 4, None]


def test_a_tape_follows_a_queue():
    @function
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            queue = collections.deque(x * x, maxlen=3)
            y = queue.popleft() + 2 * queue[0]
        return tape.gradient(y, x)

    assert_allclose(f(X), [0, 2, 4, 0] * X)


# Subclasses


def test_the_methods_of_a_dict_ignore_the_getitem_of_its_subclass():
    def f(x, table):
        return np.sum(x) * table["a"] + x[0] * table.get("a") + x[1] * sum(table.values())

    check(f, X, Doubling(a=1.0))


def test_a_source_of_a_subclass_has_the_gradient_of_what_it_stores():
    assert dict(grad(lambda table: table["a"] * table.get("a"))(Doubling(a=3.0))) == {"a": 12}
    assert list(grad(lambda items: items[0] + 10 * sum(items))(Scaled([3.0, 1.0]))) == [12, 10]


def test_a_subclass_has_a_second_derivative():
    def f(x):
        items, table = Scaled([x, x * x]), Doubling(a=x**3)
        items[0] = x**4
        return items[0] * items.pop() + table["a"] * table.get("a")

    assert_allclose(hessian(f)(0.7), 30 * 8 * 0.7**4)


# Empty lists


def ndim_after_a_loop(x, count):
    rows = np.array([x * k for k in range(count)])
    for _ in range(2):
        rows = rows * 2
    return np.sum(rows) + rows.ndim * x[0]


def last_length_after_a_branch(x, count):
    rows = np.array([x * k for k in range(5) if k < count])
    if x[0] > 0:
        rows = np.sin(rows)[::-1]
    return np.sum(rows) + (rows.shape[-1] + len(rows.shape) + np.atleast_2d(rows).shape[0]) * x[0]


def integers_or_floats(x, count):
    counts = np.array([k for k in range(5) if k < count])
    u = np.append(counts, [1, 2, 3, 4])
    u[-4:] = 3.1 * x
    return np.sum(u[-4:] * x) + (counts.dtype == float) * x[0]


def sum_of_no_rows(x, count):
    rows = []
    while len(rows) < count:
        rows.append(x * len(rows))
    total = np.array(rows).sum(axis=0)
    total += x[0] ** 2
    return np.sum(total * x[1]) + np.ndim(np.sum(rows, axis=0)) * x[2]


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=4))])
@pytest.mark.parametrize("f", [ndim_after_a_loop, last_length_after_a_branch, integers_or_floats, sum_of_no_rows])
def test_an_array_made_from_an_empty_list_is_a_vector_of_floats(f, backend):
    derivative = value_and_grad(f, backend=backend)
    for count in (3, 0, 1):
        check(f, X, count, derivative=derivative)


def test_an_empty_list_among_the_arguments_makes_floats():
    def f(x, counts):
        u = np.append(np.array([count for count in counts]), [1, 2, 3, 4])  # noqa: C416
        u[-4:] = 3.1 * x
        return np.sum(u[-4:] * x)

    derivative = value_and_grad(f)
    for counts in ([1, 2], [], [3]):
        check(f, X, counts, derivative=derivative)


def test_a_list_that_a_counted_loop_fills_keeps_its_rank():
    def f(x, count):
        return np.mean([x * k for k in range(1, count)], axis=0).ndim * x

    code = [line for line in grad(f).source_for(X, 3).splitlines() if "#" not in line]
    assert not any("ndim" in line for line in code)


def test_a_loop_inside_try_ends_when_each_key_is_one_constant():
    def f(x, table):
        try:
            key = max(table)
        except ValueError:
            key = 1
        return x * x * table[key]

    check(f, X, {enum.Enum("Level", "LOW").LOW: 2.0})


# Tuples that are told apart by identity

BOUNDS = (1.0, 2.0)


def kept_by_a_branch(x):
    best = first = x[0], 1.0
    if x[1] > 5:
        best = x[1], 2.0
    return best[0] * (3.0 if best is first else 5.0)


def named_twice_in_a_branch(x):
    if x[0] > -5:
        left = right = x[0], x[1]
    else:
        left, right = (x[1], x[2]), (x[2], x[0])
    return left[0] * (2.0 if left is not right else 7.0)


def carried_by_a_loop(x):
    state = first = x[0], x[1]
    for i in range(len(x)):
        state = (state[0] * x[i], state[1]) if state is first else (state[0] + state[1], state[1])
    return state[0]


def looked_up_by_id(x):
    best = first = x[0], 1.0
    weights = {id(first): 4.0}
    if x[1] > 5:
        best = x[1], 2.0
    return best[0] * weights.get(id(best), 1.0)


def left_at_its_default(x, bounds=BOUNDS):
    return x[0] * (3.0 if bounds is BOUNDS else bounds[0])


def copied_through_a_list(x):
    pair = x[0], x[1]
    return pair[0] * (1 + (tuple(pair) is pair) + 2 * ((*pair,) is pair))


def replaced_if_large(pair, x):
    for i in range(len(x)):
        if x[i] > 5:
            pair = x[i], x[0]
    return pair


def handed_back_by_a_run_time_call(x):
    pair = x[0], x[1]
    return x[0] * (2.0 if at_run_time(replaced_if_large, pair, x) is pair else 3.0)


def compared_in_a_run_time_call(x):
    pair = x[0], x[1]
    return x[0] * (2.0 if at_run_time(operator.is_, replaced_if_large(pair, x), pair) else 3.0)


@pytest.mark.parametrize(
    "f",
    [
        kept_by_a_branch,
        named_twice_in_a_branch,
        carried_by_a_loop,
        looked_up_by_id,
        left_at_its_default,
        copied_through_a_list,
        handed_back_by_a_run_time_call,
        compared_in_a_run_time_call,
    ],
)
def test_a_tuple_keeps_its_identity(f):
    check(f)
