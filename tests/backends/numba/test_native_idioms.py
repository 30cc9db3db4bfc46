"""The standard library and the idioms of plain Python, inside compiled loops."""

import bisect
import collections
import dataclasses
import enum
import heapq
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.kernels import X, check, differences, native

import s2sgrad


class Mode(enum.Enum):
    HEAT = 1.5
    IDLE = 0.25


def queue_of_events(x):
    free, clock, waited = [0.0, 0.1, 0.2], 0.0, 0.0
    for each in x:
        clock += 0.01 * each**2
        start = max(clock, heapq.heappop(free))
        waited += start - clock
        heapq.heappush(free, start + math.exp(each))
    return waited


def shortest_paths(x):
    best, pending = {0: 0.0}, [(0.0, 0)]
    while pending:
        distance, node = heapq.heappop(pending)
        for step in range(1, len(x)):
            other, further = (node + step) % len(x), distance + x[step] ** 2 + 0.1 * node
            if further < best.get(other, math.inf):
                best[other] = further
                heapq.heappush(pending, (further, other))
    return sum(best.values())


def kept_in_order(x):
    met, total = [], 0.0
    for each in x:
        bisect.insort(met, each)
        total += met[len(met) // 2] * bisect.bisect_left(met, 0.5)
    return total


def pairs_and_triples(x):
    total = sum(a * math.sin(b) for a, b in itertools.combinations(x, 2))
    total += sum(a * math.sin(b) for a, b in itertools.permutations(x, 2))
    total += sum(a * math.sin(b) for a, b in itertools.combinations_with_replacement(x, 2))
    return total + sum(x[i] * x[j] ** 2 * x[k] ** 3 for i, j, k in itertools.product(range(3), repeat=3))


def functions_in_turn(x):
    functions, level = [math.sin, np.cos, math.tanh], 0.3
    for k in range(20):
        level = functions[k % 3](level * x[k % len(x)] + 0.1)
    return level


def closures_in_turn(x):
    rates, level = [lambda z: x[0] * z, lambda z: math.sin(x[1] + z), lambda z: z * z], 0.3
    for k in range(20):
        level += 0.1 * rates[k % 3](level)
    return level


def machine_of_states(x):
    mode, level = Mode.IDLE, 0.0
    for _ in range(20):
        mode = Mode.HEAT if level < 0.5 else Mode.IDLE
        level += {Mode.HEAT: x[0], Mode.IDLE: x[1]}[mode] * mode.value
    return level


def forwards(function, *args):
    return function(*args)


def starred_and_forwarded(x):
    level = 0.0
    for _ in range(9):
        level = forwards(lambda z, *rates: math.sin(z * rates[0] + rates[-1]) * len(rates), level, *x)
    return level


def visits_once(x):
    seen, node, total = {0}, 1, 0.0
    while node not in seen:
        seen.add(node)
        total, node = total + x[node % len(x)] ** 2 * len(seen), 3 * node % 17
    return total


def reads_letters(x, word="GATTACA"):
    total = 0.0
    for position, letter in enumerate(word):
        for other in range(len(word)):
            total = math.sin(total) + x[position % len(x)] * (letter == word[-other])
    return total


def sorts_windows(x):
    total = 0.0
    for width in range(1, len(x) + 1):
        window = x[:width]
        total += sorted(window, reverse=True)[width // 3] * np.sort(window)[width // 2] + np.median(window) ** 3
        total += window[np.argsort(window)[0]] + np.percentile(window, 30) ** 2 + np.quantile(window, width / len(x))
    return total


def moving_statistics(x):
    window, total = collections.deque(maxlen=3), 0.0
    for each in x:
        window.append(each)
        total += np.mean(window) * np.sum(np.array(window) ** 2)
    return total


@dataclasses.dataclass(frozen=True)
class Shot:
    height: float
    speed: float


Span = collections.namedtuple("Span", "low high")


def replaces_one_field(x):
    shot, span = Shot(x[0], x[1]), Span(x[2], x[3])
    for each in x:
        shot, span = dataclasses.replace(shot, height=shot.height * shot.speed), span._replace(high=span.high * each)
    return shot.height * span.high * span.low


def areas_and_blocks(x):
    points, total = np.outer(x, [1.0, 2.0, 3.0]) ** [1, 2, 3], 0.0
    mixing = np.block([[np.eye(1), x[0] * np.ones((1, 2))], [np.zeros((2, 1)), np.eye(2)]])
    for k in range(9):
        total += np.sum(mixing @ points[np.array([k % 6, 1, 2])])
    return total


def grids_and_cycles(x):
    table, total = np.outer(x, x[:2]), 0.0
    for i, j in np.ndindex(table.shape):
        total += table[i, j] ** 2 * j
    for sign, each in zip(itertools.cycle((1.0, -2.0, 0.5)), x, strict=False):
        total += sign * each**2
    for i, j in itertools.product(range(2), range(len(x))):
        total += x[i] * x[j] ** 2
    return total


def learns_values(x):
    values, total = [0.5, 0.5], 0.0
    for k in range(9):
        total += np.array(values) @ x[:2]
        values[k % 2] += x[2] * (1 - values[k % 2])
    return total


def copies_and_writes(x):
    for _ in range(9):
        x = x.copy()
        x[x > 0.5] *= 0.9
    return x @ x


@pytest.mark.parametrize(
    "f",
    [
        *(queue_of_events, shortest_paths, kept_in_order, pairs_and_triples, functions_in_turn, closures_in_turn),
        *(machine_of_states, starred_and_forwarded, visits_once, reads_letters, sorts_windows, copies_and_writes),
        *(moving_statistics, replaces_one_field, areas_and_blocks, grids_and_cycles, learns_values),
    ],
)
def test_it_compiles_whole(f, watch):
    check(native(f), X)
    watch.assert_all_native()
    check(s2sgrad.value_and_grad(f), X)
    assert s2sgrad.jvp(f)(X, tangents=X)[1] == pytest.approx(differences(f, X) @ X, rel=1e-5)


def test_two_generators_side_by_side():
    def f(x):
        pairs = zip(np.ndindex(2, 3), itertools.cycle((1.0, -2.0)), strict=False)
        return sum(sign * x[i] * x[j] ** 2 for (i, j), sign in pairs)

    check(native(f), X)


def test_a_starred_array_may_change_its_length_between_calls():
    derivative = native(starred_and_forwarded)
    for length in (3, 5, 3, 1):
        check(derivative, X[:length])


@pytest.mark.parametrize("keys", [("home", "weight", "won"), (0, 1, 2)])
def test_a_record_that_changes_the_types_of_its_fields_between_calls(keys):
    home, weight, won = keys

    def make(fields):
        return dict(zip(keys, fields, strict=True)) if home else fields

    def f(x, games):
        return sum(game[weight] * math.exp(x[int(game[home])] * (1 if game[won] else -1)) for game in games)

    games, derivative = [make((k % len(X), k / 100, k % 3 == 0)) for k in range(100)], native(f)
    check(derivative, X, games)
    games[70] = make((np.int64(2), np.float32(0.5), None))
    assert_allclose(derivative(X, games)[1], s2sgrad.grad(f)(X, games), rtol=1e-6)
    games[70] = make((2.0, 3, "yes"))
    check(derivative, X, games)


def test_the_field_of_a_record_may_be_an_index(watch):
    def f(x, bonds):
        return sum(stiffness * (x[i] - x[j]) ** 2 for i, j, stiffness in bonds)

    check(native(f), X, [(k % 6, k % 5, k / 100) for k in range(100)])
    watch.assert_all_native()


def set_in_order(x):
    seen = {5, 1}
    for k in range(9):
        seen.add(k * k % 6)
    return sum(x[each] * position for position, each in enumerate(seen))


def set_that_shrinks(x):
    seen, total = set(), 0.0
    for k in range(9):
        total += x[k % len(x)] ** 2 * (k % 2 in seen) * len(seen)
        seen.add(k % 3)
        seen.discard(k % 2)
    return total


def set_of_the_last_trip(x):
    last, total = set(), 0.0
    for k in range(9):
        current = {k % 2, 2}
        total += x[k % len(x)] ** 2 * (k % 3 in last) * isinstance(current, set)
        last = current
    return total


@pytest.mark.parametrize("f", [set_in_order, set_that_shrinks, set_of_the_last_trip])
def test_a_set_with_other_uses_stays_a_set(f):
    check(native(f), X)


@pytest.mark.parametrize("seed", range(4))
def test_a_heap_and_a_sorted_list_hold_their_items_where_python_puts_them(seed):
    def f(x, ranks):
        heap, ordered = [Ranked(rank, each) for rank, each in zip(ranks, x, strict=True)], []
        heapq.heapify(heap)
        for k in range(len(x)):
            taken = heapq.heapreplace(heap, Ranked(ranks[k], x[k] ** 2)) if k % 2 else heapq.heappop(heap)
            taken = heapq.heappushpop(heap, taken)
            (bisect.insort_left if k % 3 else bisect.insort_right)(ordered, taken)
        return sum(each.value * position for position, each in enumerate(heap + ordered))

    rng = np.random.default_rng(seed)
    check(s2sgrad.value_and_grad(f), rng.normal(size=12), rng.integers(3, size=12).tolist())


class Ranked:
    def __init__(self, rank, value):
        self.rank, self.value = rank, value

    def __lt__(self, other):
        return self.rank < other.rank


@pytest.mark.parametrize("count", [1, 2, 7, 16, 37])
def test_ties_and_nans_are_sorted_as_python_sorts_them(count):
    def f(x, keys):
        total = 0.0
        for _ in range(2):
            order = sorted(range(len(x)), key=lambda k: keys[k], reverse=True)
            total += sum(x[k] * position for position, k in enumerate(order))
            total += x[np.argsort(keys, kind="stable")] @ np.arange(len(x)) + x[np.argsort(keys)] @ np.arange(len(x))
        return total

    rng, derivative = np.random.default_rng(count), native(f)
    x, distinct, tied = rng.normal(size=count), rng.normal(size=count), rng.integers(3, size=count) * 1.0
    for keys in (distinct, tied, np.where(tied == 1, np.nan, distinct)):
        check(derivative, x, keys)


def test_a_stable_sort_with_ties_stays_in_the_kernel(watch):
    def f(x, keys):
        return sum(x[np.argsort(keys * sign, kind="stable")] @ np.arange(len(x)) for sign in range(-1, 2))

    rng = np.random.default_rng(0)
    check(native(f), rng.normal(size=37), rng.integers(4, size=37))
    watch.assert_all_native()


class Law:
    rate = 2.0

    def of(self, x):
        return x * x


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("holder", "use"),
    [
        (Law(), lambda law, x: law.of(x)),
        (Law(), lambda law, x: law.rate * x),
        (Law(), lambda law, x: setattr(law, "rate", x) or x),
        (Mode.HEAT, lambda m, x: m.value * x),
    ],
)
def test_none_has_no_attributes_of_a_class(holder, use, backend):
    def f(x):
        try:
            return use(holder if x > 5 else None, x)
        except AttributeError:
            return 3 * x

    assert s2sgrad.grad(f, backend=backend)(1.0) == 3.0


def test_rows_that_are_picked_keep_their_length(watch):
    def f(points, triangles):
        total = 0.0
        for each in triangles:
            corners = points[each]
            total += np.cross(corners[1] - corners[0], corners[2] - corners[0])[2] ** 2
        return total

    check(native(f), np.random.default_rng(0).normal(size=(5, 3)), np.array([[0, 1, 2], [4, 2, 3]]))
    watch.assert_all_native()


def first_of_two(pair):
    first, _ = pair
    return first


def added_in_place(items):
    items += [3.0]
    return 2.0


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    "use", [len, sum, first_of_two, added_in_place, lambda items: items[1], lambda items: items.append(1.0) or 2.0]
)
def test_none_is_no_list(use, backend):
    def f(x):
        try:
            return x * x * use([1.0, 2.0] if x > 5 else None)
        except (TypeError, AttributeError):
            return 3 * x

    assert s2sgrad.grad(f, backend=backend)(1.0) == 3.0


@pytest.mark.parametrize("use", [len, first_of_two, lambda items: items[1]])
def test_none_is_no_tuple(use):
    with pytest.raises(TypeError, match="NoneType"):
        s2sgrad.grad(lambda x: x * use((2.0, 2.0) if x > 5 else None))(1.0)


def test_a_log_in_a_dict_becomes_an_array_natively(watch):
    def f(x):
        log, level = collections.defaultdict(list), 0.0
        for each in x:
            level = 0.9 * level + each
            log["level"].append(level)
        return np.sum(np.array(log["level"]) ** 2)

    check(derivative := native(f), X)
    watch.assert_all_native()
    assert "Nest" not in derivative.source_for(X)


@pytest.mark.parametrize(
    ("function", "bad"),
    [(math.sin, math.inf), (math.tan, -math.inf), (math.asin, -1.5), (math.atanh, -1.0), (math.acos, 2.0)],
)
def test_an_argument_outside_the_domain_raises(function, bad):
    def f(x):
        total = 0.0
        for each in x:
            total += function(each)
        return total

    x = np.linspace(-0.9, 0.9, 30)
    check(derivative := native(f), x)
    x[17] = bad
    with pytest.raises(ValueError, match=r"domain|expected"):
        derivative(x)


def test_a_checkpointed_loop_keeps_an_index_that_a_try_found():
    def f(x):
        y = x.copy()
        for i in s2sgrad.checkpointed(range(4)):
            try:
                y[0] = [x[1], x[2]][i]
            except IndexError:
                continue
        return y[1] * y.sum()

    check(native(f), X)
