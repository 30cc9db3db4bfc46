"""Trees that are passed in, objects of several classes, and the recursion that walks them."""

import abc
import copy
import math
import runpy
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.kernels import X, check, differences, native

import s2sgrad


@dataclass(eq=False)
class Reach:
    """A stretch of river."""

    gauge: int
    length: float
    upstream: list = field(default_factory=list)
    downstream: "Reach | None" = None
    visits: int = 0


def river(count, seed=0):
    """All reaches, from the mouth. The first six lie in a line."""
    rng, reaches = np.random.default_rng(seed), [Reach(0, 1.0)]
    for number in range(1, count):
        below = reaches[number - 1 if number < 6 else rng.integers(number)]
        reaches.append(Reach(number % len(X), rng.random(), [], below))
        below.upstream.append(reaches[-1])
    return reaches


def flow(reach, x):
    return math.tanh(x[reach.gauge] * reach.length + 0.5 * sum(flow(each, x) for each in reach.upstream))


def longest(reach, x):
    return x[reach.gauge] * reach.length + max((longest(each, x) for each in reach.upstream), default=0.0)


def summed(x, mouth):
    return flow(mouth, x)


def largest(x, mouth):
    return longest(mouth, x)


def on_a_stack(x, mouth):
    pending, total = [(mouth, 1.0)], 0.0
    while pending:
        reach, share = pending.pop()
        total += share * x[reach.gauge]
        pending.extend((each, share * math.cos(x[reach.gauge])) for each in reach.upstream)
    return total


def there_and_back(x, mouth):
    reach, total = mouth, 0.0
    while reach.upstream:
        reach = reach.upstream[0]
    while reach is not None:
        total, reach = math.sin(total + x[reach.gauge]), reach.downstream
    return total


WALKS = [summed, largest, on_a_stack, there_and_back]


@pytest.mark.parametrize("f", WALKS)
def test_one_kernel_walks_trees_of_every_shape(f, watch):
    derivative = native(f)
    check(derivative, X, river(40)[0])
    kernels = len(watch.kernels)
    check(derivative, X, river(90, seed=1)[0])
    assert len(watch.kernels) == kernels
    watch.assert_all_native()


@pytest.mark.parametrize("f", WALKS)
def test_a_tree_on_the_numpy_back_end_and_in_forward_mode(f):
    mouth = river(40)[0]
    check(s2sgrad.value_and_grad(f), X, mouth)
    _, tangent = s2sgrad.jvp(f)(X, mouth, tangents=X)
    assert tangent == pytest.approx(differences(f, X, mouth) @ X, rel=1e-6)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("length", [2, np.float32(0.3), True, np.array(0.5)])
def test_a_deep_node_that_changes_its_type_between_calls_is_noticed(backend, length):
    derivative, reaches = s2sgrad.value_and_grad(on_a_stack_of_lengths, backend=backend), river(40)
    check(derivative, X, reaches[0])
    reaches[5].length = length
    check(derivative, X, reaches[0])


def on_a_stack_of_lengths(x, mouth):
    pending, total = [mouth], x[0]
    while pending:
        reach = pending.pop()
        total = total * 0.5 + x[reach.gauge] * reach.length
        pending += reach.upstream
    return total


def survey(reach, x):
    reach.visits += 1
    reach.length = reach.length * math.cos(x[reach.gauge])
    total = reach.length
    for each in reach.upstream:
        total += survey(each, x) * reach.length
    return total


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_tree_is_left_as_python_leaves_it_and_a_shared_node_is_one_node(backend):
    def f(x, mouth):
        return survey(mouth, x)

    reaches = river(30)
    reaches[1].upstream.append(reaches[4])
    plain, derivative = copy.deepcopy(reaches), s2sgrad.value_and_grad(f, backend=backend)
    check(derivative, X, reaches[0])
    derivative(X, reaches[0]), f(X, plain[0])
    assert [each.visits for each in reaches] == [each.visits for each in plain]
    assert_allclose([each.length for each in reaches], [each.length for each in plain])


def upstream_of(reach):
    yield reach
    for each in reach.upstream:
        yield from upstream_of(each)


def test_a_tree_with_cycles_is_handed_to_a_call_at_run_time():
    def f(x, mouth):
        return sum(x[reach.gauge] ** 2 * reach.length for reach in upstream_of(mouth))

    check(s2sgrad.value_and_grad(f), X, river(40)[0])


class Term(abc.ABC):
    @abc.abstractmethod
    def value(self, x): ...


@dataclass
class Unknown(Term):
    position: int

    def value(self, x):
        return x[self.position]


@dataclass
class Sum(Term):
    left: Term
    right: Term

    def value(self, x):
        return self.left.value(x) + self.right.value(x)


class Sine(Sum):
    def value(self, x):
        return math.sin(Sum.value(self, x))


class Product(Sum):
    def value(self, x):
        return self.left.value(x) * self.right.value(x)


def formula(depth, rng):
    if depth == 0:
        return Unknown(int(rng.integers(len(X))))
    return (Sum, Sine, Product)[rng.integers(3)](formula(depth - 1, rng), formula(depth - 1, rng))


def by_methods(x, term):
    return term.value(x)


def by_patterns(x, term):
    match term:
        case Unknown(position):
            return x[position]
        case Sine(left, right) | Product(right, left):
            return np.cos(by_patterns(x, left)) * by_patterns(x, right)
        case _:
            return by_patterns(x, term.left) - by_patterns(x, term.right)


@pytest.mark.parametrize("f", [by_methods, by_patterns])
def test_an_expression_tree_compiles_whole(f, watch):
    term = formula(5, np.random.default_rng(0))
    check(native(f), X, term)
    watch.assert_all_native()
    check(derivative := s2sgrad.value_and_grad(f), X, term)
    assert "dispatch" not in derivative.source_for(X, term)


class Gain:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, signal):
        return self.factor * signal

    def __mul__(self, other):
        return self.factor * other


class Smoother(Gain):
    def __init__(self, factor):
        self.kept, self.state = factor, 0.0

    @property
    def factor(self):
        return 1 / (1 + self.kept**2)

    @factor.setter
    def factor(self, value):
        self.kept = value

    def __call__(self, signal):
        self.state += self.factor * (signal - self.state)
        return self.state


def chain_of_effects(x):
    effects = [(Smoother(each) if each > 0 else Gain(each)) for each in x]
    total = 0.0
    for sample in np.linspace(0.0, 1.0, 9):
        for effect in effects:
            sample = effect(sample) + effect * 0.1
            effect.factor = 0.9 * effect.factor
        total += sample
    return total


def one_of_two_classes_on_every_trip(x):
    effect, total = Smoother(x[0]) if x[1] > 0 else Gain(x[0]), 0.0
    for each in x:
        total += each * (effect.state if isinstance(effect, Smoother) else effect.factor) * effect.factor
    return total


def maximizer(x, position, depth):
    if depth == 0:
        return x[position % len(x)]
    return np.logaddexp(minimizer(x, 2 * position, depth - 1), minimizer(x, 2 * position + 1, depth - 1))


def minimizer(x, move, remaining):
    if move % 2:
        bonus = x[0] * remaining
    reply = -maximizer(x, move + 1, remaining)
    return reply * bonus if move % 2 else reply


def game(x):
    return maximizer(x, 0, 4)


class Cell:
    def __init__(self, low, high):
        self.low, self.high, self.mass, self.halves = low, high, 0.0, None

    def insert(self, position, depth):
        self.mass += position**2
        middle = (self.low + self.high) / 2
        if depth and self.halves is None:
            self.halves = [Cell(self.low, middle), Cell(middle, self.high)]
        if depth:
            self.halves[int(position >= middle)].insert(position, depth - 1)

    def energy(self):
        return self.mass**2 + (0.0 if self.halves is None else sum(half.energy() for half in self.halves))


def tree_that_is_grown(x):
    root = Cell(-2.0, 3.0)
    for position in x:
        root.insert(position, 3)
    return root.energy()


def rate(level):
    if level < 0:
        return level * level
    if level >= 0:
        return math.exp(-level)
    return None


def rates_that_could_be_none(x):
    total, rates = 0.0, np.zeros(len(x))
    for i in range(len(x)):
        rates[i] = each = rate(x[i])
        total += each
        total *= math.sin(each) + np.cos(each) + float(each) + abs(each)
    return total + rates @ rates


@pytest.mark.parametrize(
    "f", [chain_of_effects, one_of_two_classes_on_every_trip, game, tree_that_is_grown, rates_that_could_be_none]
)
def test_it_compiles_whole(f, watch):
    check(native(f), X)
    watch.assert_all_native()
    check(derivative := s2sgrad.value_and_grad(f), X)
    assert "dispatch" not in derivative.source_for(X)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_none_is_written_as_nan_and_has_no_sine(backend):
    def written(x):
        rates = np.zeros(len(x))
        for i in range(len(x)):
            rates[i] = rate(x[i])
        return rates[0] + np.sum(np.isnan(rates))

    x = np.array([-2.0, np.nan, 1.0])
    value, gradient = s2sgrad.value_and_grad(written, backend=backend)(x)
    assert (value, gradient.tolist()) == (5.0, [-4.0, 0.0, 0.0])
    with pytest.raises(TypeError):
        s2sgrad.grad(rates_that_could_be_none, backend=backend)(x)


def test_a_loop_over_a_large_dict_compiles(watch):
    def f(x, weights):
        total = 0.0
        for key, weight in weights.items():
            total += math.sin(x[key % len(x)] * weight)
        return total

    check(native(f), X, {3 * key: key / 100 for key in range(100)})
    watch.assert_all_native()


def test_a_function_named_like_a_built_in_is_not_taken_for_it():
    def sum(items):
        return 2.0 * next(items, 0.5)

    def walk(reach, x):
        return x[reach.gauge] * sum(walk(each, x) for each in reach.upstream)

    check(s2sgrad.value_and_grad(lambda x, mouth: walk(mouth, x)), X, river(9)[0])


def test_an_export_walks_trees_of_every_shape(tmp_path):
    s2sgrad.grad(summed).export(tmp_path / "exported.py", (X, river(30)[0]))
    gradient, reaches = runpy.run_path(str(tmp_path / "exported.py"))["grad_summed"], river(90, seed=1)
    assert_allclose(gradient(X, reaches[0]), differences(summed, X, reaches[0]), atol=1e-7)
    reaches[7].length = np.ones(1)
    with pytest.raises(ValueError, match="exported assuming"):
        gradient(X, reaches[0])
