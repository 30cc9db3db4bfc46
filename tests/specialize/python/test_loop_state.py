"""State that a loop keeps in objects, dicts, tuples and lists, or that changes its kind on the first trip."""

import math
from collections import namedtuple
from dataclasses import FrozenInstanceError, dataclass

import numpy as np
import pytest
from support.kernels import Watch, check, native

import s2sgrad

X = np.array([0.3, -1.2, 0.8, 0.6, -0.4, 1.5])
Phase = namedtuple("Phase", "position speed")


class Rod:
    time = 0.0

    def __init__(self, start):
        self.now, self.before, self.history = start.copy(), start.copy(), []

    def step(self, rate):
        self.before[1:-1] = self.now[1:-1] + rate * (self.now[2:] - self.now[:-2])
        self.now, self.before = self.before, self.now
        self.history.append(self.now[2])


@dataclass(frozen=True)
class Settings:
    rate: float


def behind_self(x, steps):
    rod, settings = Rod(x), Settings(x[0])
    rod.time = 1.0
    for _ in range(steps):
        rod.step(settings.rate)
        rod.time += settings.rate
    return np.sum(rod.now**2) * rod.time + np.sum(np.array(rod.history))


def in_a_dict(x, steps):
    state = {"angle": 1.0, "speed": x[0]}
    for _ in range(steps):
        state["speed"] -= 0.1 * x[1] * math.sin(state["angle"])
        if state["speed"] > 0.4:
            state["speed"] *= 0.5
        state["angle"] += state["speed"]
    return state["angle"] * x[2]


def in_tuples(x, steps):
    state = Phase(x, np.zeros_like(x)), 0.0
    for _ in range(steps):
        phase, energy = state
        state = Phase(phase.position + 0.1 * phase.speed, phase.speed - np.sin(phase.position)), energy + x[0]
    return np.sum(state[0].position ** 2) * state[1]


def numbers_appended(x, steps):
    levels, squares = [1.0, x[1]], []
    while len(squares) < steps:
        levels.append(x[0] * levels[-1] + math.sin(levels[-2]))
        squares.append(levels[-1] ** 2)
    return np.sum(np.array(levels) * np.arange(steps + 2)) + sum(squares) + np.sum(squares)


def snapshots_appended(x, steps):
    u, snapshots = x.copy(), [x]
    for step in range(steps):
        u[1:] += 0.1 * np.tanh(u[:-1])
        if step % 2:
            snapshots.append(u.copy())
    return np.sum(np.cumsum(np.stack(snapshots), axis=0) ** 2)


def comprehended(x, steps):
    return np.sum(np.array([np.sin(k * x) for k in range(steps)]) ** 2) + x[0]


def started_with_a_whole_number(x, steps):
    recovered, total = [0], 0.0
    for _ in range(steps):
        total = total * x[0] + x[1]
        recovered.append(total)
    return np.sum(np.array(recovered) ** 2) * x[2]


def started_as_a_number(x, steps):
    total = 0
    for step in range(1, steps):
        total += np.sin(step * x)
        if step > 7:
            break
    return np.sum(total * x)


def rebound_from_a_number(x, steps):
    total = 0.0
    for step in range(steps):
        total = total + np.sin(step * x)
    return np.sum(total * x)


def started_as_none(x, steps):
    previous, total = None, 0.0
    for step in range(steps, 0, -2):
        now = np.sin(step * x)
        if previous is not None:
            total += now @ previous
        previous = now
    return total * x[0]


COMPILED = [
    behind_self,
    in_a_dict,
    in_tuples,
    numbers_appended,
    snapshots_appended,
    comprehended,
    started_with_a_whole_number,
    started_as_a_number,
    rebound_from_a_number,
    started_as_none,
]


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("function", COMPILED)
def test_the_loop_is_compiled(function, monkeypatch):
    pytest.importorskip("numba")
    watch, derivative = Watch(monkeypatch), native(function)
    check(derivative, X, 11)
    watch.assert_all_native()
    for steps in (0, 1):
        check(derivative, X, steps)


@pytest.mark.parametrize("function", [in_a_dict, in_tuples])
def test_no_adjoint_is_looked_up(function):
    derivative = s2sgrad.value_and_grad(function)
    check(derivative, X, 5)
    assert "shadows" not in derivative.source_for(X, 5)


def appended_then_written(x, steps):
    u, history = x.copy(), []
    for _ in range(steps):
        u *= np.cos(x)
        history.append(u)
    return np.sum(np.array(history) ** 2)


def last_item_written(x, steps):
    history = [x * 1.0]
    for _ in range(steps):
        history[-1][0] = x[1] * history[-1][2]
        history.append(np.sin(history[-1]))
    return np.sum(np.array(history) ** 2)


def appended_under_two_names(x, steps):
    even, odd = [], []
    for step in range(steps):
        even.append(x[0] * step)
        (odd if step % 2 else even).append(x[1] ** step)
    return np.sum(np.array(even) ** 2) + np.sum(np.array(odd))


def ragged_and_never_joined(x, steps):
    parts = [x]
    for _ in range(steps):
        parts.append(np.sin(parts[-1][1:]))
    return np.sum(np.array(parts)) if steps > 9 else np.sum(parts[-1])


def stored_under_two_names(x, steps):
    first, second = {"level": x[0]}, {"level": x[1]}
    for step in range(steps):
        chosen = first if step % 2 else second
        chosen["level"] = chosen["level"] * x[2]
        first["level"] = first["level"] + second["level"]
    return first["level"]


def stored_before_an_exception(x, steps):
    state = {"level": x[0]}
    for step in range(steps):
        try:
            state["level"] = state["level"] * x[1]
            state["level"] = math.sqrt(step - 2) + state["level"]
        except ValueError:
            state["level"] = state["level"] + x[2]
    return state["level"]


def older_object_of_the_same_line(x, steps):
    latest = {"level": x[0]}
    for _ in range(steps):
        older, latest = latest, {"level": x[1]}
        latest["level"] = latest["level"] * older["level"] + x[2]
    return latest["level"]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    "function",
    [
        appended_then_written,
        last_item_written,
        appended_under_two_names,
        ragged_and_never_joined,
        stored_under_two_names,
        stored_before_an_exception,
        older_object_of_the_same_line,
    ],
)
def test_what_a_container_could_tell_is_kept(function, backend):
    pytest.importorskip(backend)
    check(s2sgrad.value_and_grad(function, backend=backend), X, 4)


def test_arrays_of_several_lengths_do_not_make_one():
    pytest.importorskip("numba")
    with pytest.raises(ValueError, match="shape"):
        native(ragged_and_never_joined)(np.arange(20.0), 10)


def test_an_item_that_is_never_read_leaves_its_source_unconnected():
    def first_of(x, y):
        items = [x]
        for step in range(3):
            items.append(y * step)
        return items[0]

    pytest.importorskip("numba")
    assert s2sgrad.grad(first_of, (0, 1), backend="numba")(1.0, 2.0) == (1.0, None)


def test_a_store_that_fails_is_not_dropped():
    def thaw(x):
        settings = Settings(x)
        settings.rate = 2.0 * x
        return settings.rate

    with pytest.raises(FrozenInstanceError):
        s2sgrad.grad(thaw)(1.0)


def by_rank(x, steps):
    table = 2.0 * np.array([x * step for step in range(steps)])
    return np.sum(x) * (table.ndim + 10 * len(table.shape)) + np.sum(table**2)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_an_empty_list_of_vectors_makes_a_vector(backend):
    derivative = s2sgrad.value_and_grad(by_rank, backend=backend)
    for steps in (0, 3):
        check(derivative, np.array([0.5, 2.0]), steps)
