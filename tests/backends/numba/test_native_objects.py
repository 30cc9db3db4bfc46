"""Objects, containers and recursion inside compiled loops."""

import copy
import math
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.kernels import X, check, differences, native

import s2sgrad

Point = namedtuple("Point", "x y")


@dataclass
class Bead:
    position: float
    speed: float = 0.0


class Tank:
    def __init__(self, size):
        self.level, self.drained, self.log = np.linspace(1.0, 2.0, size), 0.0, []

    def step(self, valves):
        flow = 0.1 * np.cos(valves) * self.level
        self.level = self.level - flow
        self.drained += flow[-1]
        self.log.append(self.drained)


class Link:
    def __init__(self, weight, rest):
        self.weight, self.rest = weight, rest

    def total(self, scale=1.0):
        return scale * self.weight + (0.0 if self.rest is None else self.weight * self.rest.total(0.5 * scale))


def list_of_objects(x):
    beads = [Bead(each) for each in x]
    for _ in range(9):
        for left, right in zip(beads, beads[1:], strict=False):  # noqa: RUF007
            left.speed += 0.1 * math.sin(right.position - left.position)
        for bead in beads:
            bead.position += bead.speed
    return sum(bead.position**2 for bead in beads)


def view_or_fresh(x):
    state, total = np.zeros((3, len(x))), 0.0
    for t in range(9):
        signal = x * t
        for k in range(len(state)):
            state[k] = 0.5 * state[k] + np.tanh(signal)
            signal = state[k]
        total += signal @ signal
    return total


def delay_line(x):
    pipe, total = deque([0.0] * 3), 0.0
    for each in x:
        pipe.append(each * math.cos(total))
        total += pipe.popleft() ** 2 + 0.1 * each
    return total


def growing_table(x):
    table, total = {}, 0.0
    for i in range(20):
        table[i % 7] = table.get(i % 7, 1.0) * x[i % 6] + 0.1
        total += sum(key * each for key, each in table.items())
    return total


def counted_by_key(x):
    total = 0.0
    for step in range(9):
        sums = defaultdict(float)
        for i, each in enumerate(x):
            sums[(i + step) % 4] += each
        total += sums[0] * sums[1]
    return total


def linked_list(x):
    chain = None
    for each in x:
        chain = Link(math.sin(each), chain)
    return chain.total()


def lists_as_vectors(x):
    y = [x[0], x[1], 1.0]
    for _ in range(9):
        y = [a + 0.1 * b for a, b in zip(y, [y[1] * x[2], -y[0], y[0] * y[1]], strict=True)]
    return y[2]


def list_that_is_written_after_its_loop(x):
    start = y = [x[0], x[1]]
    for _ in range(len(x) - 6):
        y = [each * x[2] for each in y]
    y[0] = x[3] ** 2
    return start[0] * start[1]


def records(x):
    path = [Point(x[0], x[1])]
    for each in x:
        last = path[-1]
        path.append(Point(last.x + each * last.y, last.y - 0.1 * last.x))
    return sum(point.x * point.y for point in path)


def starred(x):
    total = 0.0
    for t in range(9):
        total += Bead(*x[:2]).speed * parabola(t, *x[2:4])
    return total


def parabola(t, gain, shift, power=2):
    return gain * (t - shift) ** power


def blossom(points, t, first, depth):
    if depth == 0:
        return points[first]
    return (1 - t) * blossom(points, t, first, depth - 1) + t * blossom(points, t, first + 1, depth - 1)


def tree_of_calls(x):
    return blossom(x, x[0], 0, len(x) - 1)


def paths(x, node, weight):
    total = weight
    for following in range(node + 1, len(x)):
        if x[following] > -1:
            total += paths(x, following, weight=weight * math.sin(x[following] - x[node]))
    return total


def recursion_in_a_loop(x):
    return paths(x, 0, 1.0)


def adaptive(x):
    def area(low, high):
        middle = 0.5 * (low + high)
        if high - low < 0.2:
            return (high - low) * math.exp(x[0] * middle)
        left = area(low, middle)
        return left + area(middle, high)

    return area(x[1], x[3])


def swing(state, p):
    return np.array([state[0] + 0.1 * state[1], state[1] - 0.1 * p[0] * np.sin(state[0])])


SLOPES = s2sgrad.jacobian(swing)


def jacobian_in_a_loop(x):
    state, spread = np.array([0.5, 0.0]), np.eye(2)
    for _ in range(9):
        slopes = SLOPES(state, x)
        state, spread = swing(state, x), slopes @ spread @ slopes.T
    return np.trace(spread)


@pytest.mark.parametrize(
    "f",
    [
        *(list_of_objects, view_or_fresh, delay_line, growing_table, linked_list, lists_as_vectors, records, starred),
        *(tree_of_calls, recursion_in_a_loop, adaptive, jacobian_in_a_loop, counted_by_key),
    ],
)
def test_it_compiles_whole(f, watch):
    check(native(f), X)
    watch.assert_all_native()


@pytest.mark.parametrize("f", [tree_of_calls, recursion_in_a_loop, adaptive, linked_list])
def test_recursion_is_a_loop_in_python_too(f):
    derivative = s2sgrad.value_and_grad(f)
    check(derivative, X)
    assert "dispatch" not in derivative.source_for(X)
    _, tangent = s2sgrad.jvp(f)(X, tangents=X)
    assert tangent == pytest.approx(differences(f, X) @ X, rel=1e-6)


def test_a_list_keeps_its_identity_if_it_is_written():
    check(native(list_that_is_written_after_its_loop), X)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_endless_recursion_raises(backend):
    def halve(x):
        return x if x == 3 else 0.5 * halve(x)

    with pytest.raises(RecursionError):
        s2sgrad.grad(halve, backend=backend)(1.0)


def test_a_variable_of_the_caller_is_not_bound_in_the_call():
    def f(x, depth):
        if depth == 1:
            kept = x * x
            return kept * f(x, 0)
        return kept

    with pytest.raises(UnboundLocalError):
        s2sgrad.grad(f)(1.0, 1)


def test_a_variable_that_may_be_unbound_survives_the_call():
    def f(x, depth):
        if depth == 0:
            return x
        if depth % 2:
            extra = x * depth
        inner = f(x, depth - 1)
        return inner * extra if depth % 2 else inner + x

    assert s2sgrad.grad(f)(0.5, 3) == pytest.approx(9 * 0.5**2 + 6 * 0.5)  # of 3 x (x x + x)


def test_an_array_that_does_not_fit_the_parameters_raises():
    with pytest.raises(TypeError, match="does not fit"):
        s2sgrad.grad(lambda x: parabola(1.0, *x))(X)


def drains(x, tank, steps):
    for step in range(steps):
        tank.step(x)
        if step == 20:
            raise ValueError("overflow")
    return tank.drained


@pytest.mark.parametrize("steps", [12, 30])
def test_an_object_from_outside_is_left_as_python_leaves_it(watch, steps):
    ours, theirs = Tank(len(X)), Tank(len(X))
    log, derivative = ours.log, native(drains)
    if steps > 20:
        for function, tank in ((drains, theirs), (derivative, ours)):
            with pytest.raises(ValueError, match="overflow"):
                function(X, tank, steps)
    else:
        expected = differences(drains, X, copy.deepcopy(theirs), steps)
        drains(X, theirs, steps)
        assert_allclose(derivative(X, ours, steps)[1], expected, atol=1e-7)
        watch.assert_all_native()
    assert ours.log is log
    for name, value in vars(theirs).items():
        assert_allclose(getattr(ours, name), value, rtol=1e-12)


def test_a_view_is_known_again_in_the_kernel_of_the_pullback():
    def f(x):
        for i in range(2):
            np.atleast_1d(x)[i] += 1.0
        return x[1]

    assert_allclose(s2sgrad.vjp(f, backend="numba")(X.copy())[1](), np.eye(len(X))[1])


def test_a_tuple_that_shares_the_layout_of_a_list_is_left_alone():
    def f(x):
        items = list(x)
        del items[1]
        first, *rest = tuple(items)[::2] + (x[0],)  # noqa: RUF005
        return first * sum(each * each for each in rest)

    check(native(f), X)


def test_a_tuple_with_adjoints_is_not_made_again_for_the_pullback():
    def f(x):
        for _, each in list({0: x, 2: x * x}.items()):
            x = each
        return x

    assert s2sgrad.vjp(f, backend="numba")(0.3)[1]() == pytest.approx(0.6)


def test_a_number_in_a_list_that_may_hold_arrays_is_not_taken_for_its_handle():
    def f(x, shift):
        items = [shift] * 2 if x[0] > 0.0 else [shift, x]
        x *= x
        return x.sum() + items[0]

    check(native(f), X, -0.3)


def test_a_list_that_only_numpy_reads_gets_its_gradient():
    def f(x, items):
        y, count = x * x, 0
        while True:
            if count > 1:
                break
            count += 1
            y = np.append(items, y)[:4]
        return y.sum()

    assert s2sgrad.vjp(f, (0, 1), backend="numba")(X, [0.5, 0.2])[1]()[1] == [2.0, 2.0]
