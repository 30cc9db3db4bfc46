"""Checkpoints change what is kept, and nothing that a caller can see."""

import math
import pickle
import random
import re
import warnings

import numpy as np
import pytest
from support.indirection import indirectly
from support.memory import peak_bytes
from support.oracle import check
from support.simulations import BLOCKS, PROGRAMS, SEED, check_program, write_program

import s2sgrad
from s2sgrad import checkpoint, checkpointed
from s2sgrad.backends.numba.runtime import memory

pytestmark = pytest.mark.sampled(one_in=3)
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


def solves_each_step(x):
    y = 1.0
    for _ in checkpointed(range(5)):
        z = y
        while abs(z + 0.1 * x[0] * z**3 - y) > 1e-13:
            z = z - (z + 0.1 * x[0] * z**3 - y) / (1 + 0.3 * x[0] * z * z)
        y = z
    return y


def counts_inside(x):
    u = x
    for t in checkpointed(range(5)):
        k = 0
        while k <= t % 3:
            u = np.sin(u) * x
            k += 1
    return np.sum(u)


def breaks_inside(x):
    u = x
    for t in checkpointed(range(7)):
        for _ in range(2):
            for k in range(9):
                if t % 2:
                    u = np.sin(u + k) * x
                if k >= t % 4:
                    break
    return np.sum(u)


@checkpoint
def relaxed(u, x):
    for _ in range(2):
        while u[0] < 0.4:
            u = 1.3 * u + 0.1 * x * x
        u = np.sin(u) * x
    return u


def loops_in_a_marked_call(x):
    return np.sum(relaxed(relaxed(x, x), x))


@pytest.mark.parametrize("function", [solves_each_step, counts_inside, breaks_inside, loops_in_a_marked_call])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=2))])
@saves_memory
def test_a_loop_that_decides_its_own_length_runs_as_often_again(function, backend):
    check(function, X, backend=backend)


@pytest.mark.parametrize("fails", [0, 1])
def test_an_array_that_only_a_handler_reads_is_measured_only_if_that_runs(fails):
    def f(x, fails):
        u, s = x * 1.0, x[0]
        for _ in checkpointed(range(3)):
            try:
                u = 0.4 * x + 0.1 * u
                if fails:
                    raise KeyError
            except KeyError:
                s = np.mean(u)
        return s + np.sum(u)

    check(f, X, fails)


def test_an_array_that_a_try_fills_is_not_made_again_empty():
    def f(x):
        u = x
        for t in checkpointed(range(8)):
            weights = np.ones(len(x))
            try:
                weights[t] = 0.5
            except IndexError:
                u = 0.9 * u
            u = np.sin(u * weights)
        return np.sum(u)

    with warnings.catch_warnings(action="ignore"):
        check(f, X)


def test_a_test_of_identity_is_not_made_again_on_copies():
    def f(x):
        u, total = x, 0.0
        for t in checkpointed(range(9)):
            total += u[0] if u is x else u[1] ** 2
            u = np.sin(u) if t % 4 == 3 else x
        x[0] = 0.0
        return total

    check(f, X)


def test_the_rows_of_a_memory_mapped_array_may_be_checkpointed(tmp_path):
    def f(x, rows):
        for row in checkpointed(rows):
            x = np.sin(x * row)
        return np.sum(x)

    np.save(tmp_path / "rows.npy", np.linspace(1.0, 2.0, 54).reshape(9, 6))
    check(f, X, fresh=lambda: [np.load(tmp_path / "rows.npy", mmap_mode="r")])


@pytest.mark.filterwarnings("ignore:a checkpoint saves little")
def test_an_array_whose_class_shows_at_run_time_may_be_checkpointed():
    def late(value, depth):
        return indirectly(late, value, depth - 1) if depth else value

    def f(x, make):
        total = 1.0
        for element in checkpointed(late(make(x), 1)):
            total = np.sin(total * element)
        return total

    check(f, X, np.square)
    with pytest.raises(s2sgrad.TransformError, match="length is not known"):
        s2sgrad.grad(f)(X, iter)


# Trajectories


def by_rows(x, steps, mark):
    out = np.zeros((steps, len(x)))
    for t in mark(range(1, steps)):
        out[t] = 0.9 * np.sin(out[t - 1]) + x
    return np.sum(out)


def by_a_counter(x, steps, mark):
    out, k = np.zeros((len(x), steps + 1)), 0
    for _ in mark(range(steps)):
        out[:, k + 1] = 0.9 * np.sin(out[:, k]) + x
        k = k + 1
    return np.sum(out)


def by_slices(x, steps, mark):
    n = len(x)
    out = np.zeros(n * steps)
    for t in mark(range(1, steps)):
        out[t * n : (t + 1) * n] = 0.9 * np.sin(out[(t - 1) * n : t * n]) + x
    return np.sum(out)


def by_elements(x, steps, mark):
    out = np.zeros((steps, len(x)))
    for t in mark(range(steps - 1)):
        for i in range(1, 3):
            out[t + 1, i] = 0.9 * math.sin(out[t, i] * out[t + 1, i - 1]) + x[i]
    return np.sum(out)


def overwritten_afterwards(x, steps, mark):
    out = np.zeros((steps, len(x)))
    for t in mark(range(1, steps)):
        out[t] = 0.9 * np.sin(out[t - 1]) + x
        out[t - 1] *= np.cos(out[t])
    out[1] = 0.0
    return np.sum(out)


def advance(out, t, x):
    out[t] = 0.9 * np.sin(out[t - 1]) + x


marked_advance = checkpoint(advance)


def by_calls(x, steps, mark):
    out, step = np.zeros((steps, len(x))), marked_advance if mark is checkpointed else advance
    for t in range(1, steps):
        step(out, t, x)
    return np.sum(out)


def as_a_list(x, steps, mark):
    out = [x]
    for _ in mark(range(steps)):
        out.append(0.9 * np.sin(out[-1]) + x)
    return np.sum(np.array(out))


FILLERS = [by_rows, by_a_counter, by_slices, by_elements, overwritten_afterwards, by_calls]


@pytest.mark.parametrize("function", [*FILLERS, as_a_list])
@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=7))])
@pytest.mark.filterwarnings("ignore:a checkpoint saves little")
def test_checkpoints_do_not_copy_a_trajectory(function, backend, monkeypatch):
    monkeypatch.setattr(memory, "_MOST_KEPT", 0)  # a block kept between calls would not be seen
    derivative, wide = s2sgrad.value_and_grad(function, backend=backend), np.linspace(0.1, 0.9, 50)
    check(function, X, 11, checkpointed, derivative=derivative)
    assert peak_bytes(derivative, wide, 900, checkpointed) < 2 * peak_bytes(derivative, wide, 900, unmarked)


@saves_memory
def test_a_trajectory_is_all_that_a_checkpointed_loop_keeps():
    def f(x, steps):
        out = np.zeros((steps, len(x)))
        for t in checkpointed(range(1, steps)):
            out[t] = np.sin(np.sin(np.sin(np.sin(out[t - 1] * x)))) + x
        return np.sum(out)

    x = np.linspace(0.1, 0.9, 500)
    assert peak_bytes(s2sgrad.grad(f), x, 400) < 3 * 400 * x.nbytes


@saves_memory
def test_a_ring_buffer_is_still_kept_only_at_checkpoints():
    def f(x, steps):
        ring = np.zeros((2, len(x)))
        for t in checkpointed(range(steps)):
            ring[1 - t % 2] = np.sin(ring[t % 2]) + x
        return np.sum(ring)

    x = np.linspace(0.1, 0.9, 2000)
    assert peak_bytes(s2sgrad.grad(f), x, 900) < 5 * math.sqrt(900) * x.nbytes


@saves_memory
def test_a_pullback_does_not_read_a_trajectory_that_the_caller_holds():
    def f(x):
        out = np.zeros((9, len(x)))
        for t in checkpointed(range(1, 9)):
            out[t] = np.sin(np.sin(out[t - 1]) * x) + x
        return out

    out, pullback = s2sgrad.vjp(f)(X)
    out[:] = 7.0
    np.testing.assert_allclose(pullback(), slope(lambda x: f(x).sum(), X), 1e-6)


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


def test_a_checkpoint_that_may_raise_inside_try():
    @checkpoint
    def picked(x, k):
        return np.sin(x)[[0, k]] if k > 0 else x[:2]

    def f(x, k):
        y = x.copy()
        try:
            y[:2] = picked(checkpoint(np.cos)(x), k)
            y[k + 2] = y[0] * y[1]
        except IndexError:
            y[0] *= x[3]
        return y * x

    for k in (0, 1, 5, 9):
        check(f, X, k)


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


def test_steps_may_be_marked_by_a_call_that_is_resolved_at_run_time():
    def chosen(depth):
        return checkpointed if depth < 1 else indirectly(chosen, depth - 1)

    def f(x):
        mark = chosen(2 + 0 * x[0])
        return sum(k * item for k, item in mark(enumerate(x)))

    np.testing.assert_array_equal(s2sgrad.grad(f)(X), np.arange(len(X)))


def test_second_derivative_of_a_checkpoint_that_calls_itself():
    @checkpoint
    def squash(part, v, depth):
        if depth <= 0:
            return part
        indirectly(squash, v[1:3], v, depth - 1)
        v[:] = v * v
        return None

    def f(x, depth):
        v = x * 1.0
        squash(v[depth:], v, depth)
        return v[1]

    def slope(x):
        return s2sgrad.vjp(f)(x, np.int64(3))[1](1.0)[1]

    x = np.array([0.6, 0.9, 0.4, 0.3])
    with pytest.warns(RuntimeWarning, match="saves little memory"):
        np.testing.assert_allclose(s2sgrad.grad(slope)(x), [0, 56 * 0.9**6, 0, 0])
