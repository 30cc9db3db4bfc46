"""Checkpoints change what is kept, and nothing that a caller can see."""

import math
import pickle
import random
import re

import numpy as np
import pytest
from test_optimize import peak_bytes
from test_optimize_programs import BLOCKS, PROGRAMS, SEED, check_program, write_program

import s2sgrad
from s2sgrad import checkpoint, checkpointed

X = np.linspace(0.1, 0.9, 6)
saves_memory = pytest.mark.filterwarnings("error:a checkpoint saves little")


def slope(function, x, *rest):
    """By central differences, with the same random draws on both sides."""
    steps = 1e-6 * np.eye(len(x))
    return np.array([(function(x + step, *rest) - function(x - step, *rest)) / 2e-6 for step in steps])


def string(speed, steps, mark):
    old, new = np.sin(speed), np.sin(speed)
    for _ in mark(range(steps)):
        old[1:-1] = 2.0 * new[1:-1] - old[1:-1] + 0.1 * speed[1:-1] * (new[2:] + new[:-2] - 2.0 * new[1:-1])
        old, new = new, old
    return np.sum(new**2)


def unmarked(steps):
    return steps


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@saves_memory
def test_a_loop_of_any_length_gives_the_same_gradient(backend):
    gradient = s2sgrad.grad(string, backend=backend)
    for steps in (0, 1, 2, 9, 10, 37):
        np.testing.assert_allclose(gradient(X, steps, checkpointed), slope(string, X, steps, unmarked), 1e-6, 1e-8)


@pytest.mark.parametrize("transform", [s2sgrad.grad, s2sgrad.vjp])
def test_the_arrays_that_a_long_loop_keeps_grow_as_the_root_of_its_length(transform):
    derivative, speed = transform(string), np.linspace(0.1, 0.9, 2000)

    def run(steps):
        result = derivative(speed, steps, checkpointed)
        return result[1]() if transform is s2sgrad.vjp else result

    assert peak_bytes(run, 900) < 4 * math.sqrt(900) * speed.nbytes


def layer(w, h):
    return np.sin(np.tanh(np.exp(w * h) * h) * w)


marked_layer = checkpoint(layer)


def deep(w, depth, step):
    h = w
    for _ in range(depth):
        h = step(w, h=h)
    return np.sum(h)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@saves_memory
def test_a_marked_function_gives_the_same_gradient(backend):
    np.testing.assert_allclose(s2sgrad.grad(deep, backend=backend)(X, 3, marked_layer), slope(deep, X, 3, layer), 1e-6)
    np.testing.assert_allclose(s2sgrad.grad(marked_layer)(X, X), slope(lambda w: layer(w, X).sum(), X), 1e-6)


def test_a_marked_function_keeps_only_its_arguments():
    w = np.linspace(0.1, 0.9, 5000)
    assert peak_bytes(s2sgrad.grad(deep), w, 60, marked_layer) < (60 + 20) * w.nbytes


@saves_memory
def test_marked_calls_in_a_row_hold_the_values_of_one_at_a_time():
    @checkpoint
    def first(x):
        a = np.sin(x)
        b = np.sin(a)
        c = np.sin(b)
        e = np.sin(c)
        return np.sin(e)

    @checkpoint
    def second(x):
        f = np.cos(x)
        g = np.cos(f)
        h = np.cos(g)
        i = np.cos(h)
        return np.cos(i)

    x = np.linspace(0.1, 0.9, 50_000)
    assert peak_bytes(s2sgrad.grad(lambda x: np.sum(second(first(x)))), x) < 9.5 * x.nbytes


@saves_memory
def test_inner_functions_and_methods_can_be_marked():
    class Model:
        def __init__(self):
            self.scale = 0.7

        @checkpoint
        def step(self, h):
            return np.sin(self.scale * h * h), h[0]

    def f(x, model):
        @checkpoint
        def twice(h):
            first, head = model.step(h * x)
            return model.step(first)[0] * head

        return np.sum(twice(twice(x)))

    np.testing.assert_allclose(s2sgrad.grad(f)(X, Model()), slope(f, X, Model()), 1e-6, 1e-10)


def noisy(x, rng, log, calls):
    u, trace = x.copy(), []
    for t in checkpointed(range(12)):
        kick = rng.normal(size=len(u))
        kick *= 0.1
        u[:] = np.sin(u * x) + kick * u
        print(t)
        log.append(t)
        calls[0] += 1.0
        trace.append(u[0] * calls[0])
    return np.sum(u) + sum(trace)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@saves_memory
def test_side_effects_and_draws_happen_once(backend, capsys):
    rng, plain_rng, log, calls = np.random.default_rng(1), np.random.default_rng(1), [], np.zeros(1)
    gradient = s2sgrad.grad(noisy, backend=backend)(X, rng, log, calls)
    assert capsys.readouterr().out.split() == [str(t) for t in range(12)]
    assert (log, calls[0]) == (list(range(12)), 12.0)
    noisy(X, plain_rng, [], np.zeros(1))
    assert rng.random() == plain_rng.random()
    np.testing.assert_allclose(
        gradient, slope(lambda x: noisy(x, np.random.default_rng(1), [], np.zeros(1)), X), 1e-6, 1e-9
    )


@saves_memory
def test_a_pullback_runs_twice_after_the_caller_has_overwritten_everything():
    def advance(u, rate):
        for _ in checkpointed(range(7)):
            u[1:] += rate * u[1:] * np.cos(u[:-1])
        return u @ u

    u, rate = X.copy(), X[1:].copy()
    _, pullback = s2sgrad.vjp(advance)(u, rate)
    u[:], rate[:] = 0.0, 0.0
    for _ in range(2):
        np.testing.assert_allclose(pullback(), slope(advance, X, X[1:]), 1e-6)


def stops_early(x):
    u = x
    for t in checkpointed(range(100)):
        if t % 3 == 0:
            continue
        u = np.sin(u) * x
        if t > 30:
            break
    else:
        return 0.0
    return u @ x


def over_items(x):
    total = 0.0
    for i, (a, b) in enumerate(checkpointed(zip(x, x[::-1], strict=True))):
        total = math.sin(total + a * b * i)
    for a in checkpointed(x):
        total = math.sin(total * a)
    return total


def nested_and_reused(x):
    steps, u = checkpointed(range(20, 2, -3)), x.copy()
    inner = u[1:]
    for t in steps:
        for _ in steps:
            inner *= np.cos(u[:-1] / t)
    return u @ u + len(steps)


def catches(x):
    u = x
    for t in checkpointed(range(9)):
        try:
            u = np.sin(u) * x[t]
        except IndexError:
            u = u * np.cos(u)
        while u[0] < 0.3:
            u = u * 1.5
    return u @ u


@pytest.mark.parametrize("function", [stops_early, over_items, nested_and_reused, catches])
@saves_memory
def test_any_control_flow_may_be_checkpointed(function):
    np.testing.assert_allclose(s2sgrad.grad(function)(X), slope(function, X), 1e-5, 1e-9)


@pytest.mark.filterwarnings("error")
def test_state_under_a_fixed_key_is_checkpointed():
    def in_a_dict(x):
        state = {"u": x}
        for _ in checkpointed(range(9)):
            state["u"] = np.sin(state["u"]) * x
        return np.sum(state["u"])

    np.testing.assert_allclose(s2sgrad.grad(in_a_dict)(X), slope(in_a_dict, X), 1e-6, 1e-10)


def test_state_under_a_varying_key_is_right_and_says_that_it_is_kept():
    def in_a_dict(x):
        state = {0: x, 1: x}
        for step in checkpointed(range(9)):
            state[step % 2] = np.sin(state[1 - step % 2]) * x
        return np.sum(state[0])

    with pytest.warns(RuntimeWarning, match="saves little memory") as caught:
        gradient = s2sgrad.grad(in_a_dict)(X)
    assert (caught[0].filename, caught[0].lineno) == (__file__, in_a_dict.__code__.co_firstlineno + 3)
    np.testing.assert_allclose(gradient, slope(in_a_dict, X), 1e-6, 1e-10)


def test_a_loop_of_unknown_length_is_refused_at_its_line():
    def endless(x):
        for item in checkpointed(x * n for n in range(3)):
            x = x * item
        return np.sum(x)

    with pytest.raises(s2sgrad.TransformError, match="length is not known") as caught:
        s2sgrad.grad(endless)(X)
    assert caught.value.line == endless.__code__.co_firstlineno + 1


@checkpoint
def documented(x, power=2):
    """Its own words."""
    return x**power


def test_the_marks_do_nothing_in_plain_code():
    assert checkpointed(range(3)) == range(3)
    assert list(checkpointed([4, 5])) == [4, 5]
    assert (documented(3, power=3), documented.__doc__) == (27, "Its own words.")
    assert pickle.loads(pickle.dumps(documented)) is documented
    with pytest.raises(TypeError, match="use checkpointed"):
        checkpoint(range(3))


@pytest.mark.filterwarnings("ignore:a checkpoint saves little")
@pytest.mark.parametrize("seed", range(SEED * 10_000, SEED * 10_000 + PROGRAMS // 2))
def test_random_simulation(seed):
    rng = random.Random(seed)
    text = write_program(rng, BLOCKS[:2] * 2 + BLOCKS[2:])
    check_program(
        re.sub(
            r"range\(\w\)", lambda loop: rng.choice(["s2sgrad.checkpointed({})"] * 3 + ["{}"]).format(loop[0]), text
        ),
        seed,
    )
