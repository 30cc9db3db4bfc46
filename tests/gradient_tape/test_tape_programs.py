"""Tapes in whole programs, against differences; and the tapes that are refused."""

import itertools
import logging
import pickle
import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

from s2sgrad import GradientTape, Module, TransformError, Variable, function, grad, jvp, on_gradient, stop_gradient

X = np.array([0.3, -0.7, 1.1])
W = Variable(np.array([0.5, 1.5, -1.0]), name="w")
HIDDEN = types.MappingProxyType({"w": W})
SCALE, OFFSETS = 1.5, np.array([1.0, 2.0, 3.0])


def differences(f, x, step=1e-6):
    x = np.asarray(x, float)
    moves = np.eye(x.size).reshape(x.size, *x.shape) * step
    return np.reshape([(np.sum(f(x + move)) - np.sum(f(x - move))) / (2 * step) for move in moves], x.shape)


def refused(f, *args):
    with pytest.raises(TransformError) as caught:
        function(f)(*args)
    assert caught.value.file == __file__
    return str(caught.value)


@function
def taped(f, x):
    with GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def writes_and_loops(x):
    h = np.zeros(3)
    for i in range(3):
        h[i] = np.sin(x[i] + h[i - 1])
    h *= x
    return h


def loops_until_done(x):
    y = x * 1.0
    while y[0] < 2:
        y += np.sin(y)
    return y


def recursive(x, depth=3):
    return x if depth == 0 else np.sin(recursive(x, depth - 1)) * x


def catches(x):
    total = np.sum(x * x)
    try:
        total = total * x[0]
        total = total + x[7]
    except IndexError:
        total = total * x[1]
    return total


def starts_from_the_source(x):
    h = x
    for _ in range(int(x[2]) + 1):
        h = np.tanh(h * x)
    return np.stack([h, x]).T @ np.ones(2)


@pytest.mark.parametrize("kind", [np.array, Variable])
@pytest.mark.parametrize("f", [writes_and_loops, loops_until_done, recursive, catches, starts_from_the_source])
def test_a_block_may_be_any_differentiable_python(f, kind):
    assert_allclose(taped(f, kind(X)), differences(f, X), rtol=1e-6)


def test_the_block_runs_once(capsys):
    def f(x, rng):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            noise = rng.normal(size=3)
            print("inside")
            y = x * noise
        logging.getLogger(__name__).debug("y is %s", np.percentile(y, 50))
        return tape.gradient(y, x), tape.gradient(y, x), noise

    first, second, noise = function(f)(X, np.random.default_rng(0))
    assert_allclose([first, second, noise], [np.random.default_rng(0).normal(size=3)] * 3)
    assert capsys.readouterr().out == "inside\n"


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("start", [2.0, X])
def test_descent_with_a_tape_in_each_trip(start, backend):
    def descend(x, steps):
        for _ in range(steps):
            with GradientTape() as tape:
                tape.watch(x)
                loss = 0.0
                for k in range(3):
                    loss = loss + np.sum((x - k) ** 2)
            x = x - 0.1 * tape.gradient(loss, x)
        return x

    assert_allclose(function(descend, backend=backend)(start, 5), 1 + (start - 1) * 0.4**5)


def test_descent_in_place_on_a_list_of_floats_and_arrays():
    def descend(params):
        for _ in range(3):
            with GradientTape() as tape:
                tape.watch(params)
                loss = params[0] ** 2 + np.sum(params[1] ** 2)
            for i, gradient in enumerate(tape.gradient(loss, params)):
                params[i] -= 0.25 * gradient

    function(descend)(params := [8.0, 8 * X])
    assert_allclose([params[0], *params[1]], [1.0, *X])


def test_a_persistent_tape_gives_gradients_in_a_loop_and_a_branch():
    def f(x):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            powers = [x]
            for _ in range(3):
                powers.append(powers[-1] * x)
        return [tape.gradient(y, x) if y > 2 else "small" for y in powers]

    assert function(f)(2.0) == ["small", 4.0, 12.0, 32.0]


def test_a_watched_array_that_is_overwritten_counts_at_its_value_when_watched():
    def f(x):
        x *= 2
        with GradientTape() as tape:
            tape.watch(x)
            x *= x
            x[0] = 5.0
        return tape.gradient([x], x)

    assert_allclose(function(f)(X.copy()), [0, *4 * X[1:]])


def test_the_states_of_a_loop_are_sources():
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            h, states, loss = x, [], 0.0
            for _ in range(3):
                h = 2 * h
                states.append(h)
                loss = loss + np.sum(h)
        return tape.gradient(loss, [states, h])

    states, last = function(f)(X)
    assert_allclose([*states, last], np.outer([7, 3, 1, 1], np.ones(3)))


@pytest.mark.parametrize(("trips", "expected"), [(0, 1.0), (2, 1.0 + 3.0)])
def test_a_float_from_a_loop_or_branch_counts_its_uses_there_too(trips, expected):
    def f(x, trips):
        with GradientTape() as tape:
            tape.watch(x)
            h, loss = x * x, 0.0
            for _ in range(trips):
                if h > 0:
                    h = h * x
                    loss = loss + 3 * h
            loss = loss + h
        return tape.gradient(loss, h)

    assert function(f)(2.0, trips) == expected


def test_globals_and_attributes_can_be_watched():
    def f(box):
        earlier = box.a
        with GradientTape() as tape:
            tape.watch([SCALE, OFFSETS, box.a, box.b])
            y = SCALE**2 * OFFSETS * box.a * earlier + box.b
        return tape.gradient(y, [SCALE, OFFSETS, box.a, box.b])

    scale, offsets, a, b = function(f)(types.SimpleNamespace(a=2.0, b=X))
    assert_allclose([scale, a, *offsets, *b], [72, 54, 9, 9, 9, 1, 1, 1])


def test_a_float_that_was_put_in_a_container_before_it_was_watched():
    def f(a, b, i):
        box, pair = types.SimpleNamespace(a=a), [a, b]
        with GradientTape() as tape:
            tape.watch([a, b])
            y = box.a * pair[i] * a + np.sum(np.array(pair))
        return tape.gradient(y, [a, b])

    assert function(f)(2.0, 3.0, 1) == [13.0, 5.0]


def test_a_view_and_what_a_library_made_can_be_watched():
    def f(data, blob):
        batch, loaded = data[1:], pickle.loads(blob)
        with GradientTape() as tape:
            tape.watch([batch, loaded])
            y = batch[0] * batch * loaded
        return tape.gradient(y, [batch, loaded])

    batch, loaded = function(f)(X, pickle.dumps(np.array([2.0, 3.0])))
    assert_allclose(batch, differences(lambda b: b[0] * b * [2, 3], X[1:]))
    assert_allclose(loaded, X[1] * X[1:])


def test_a_view_of_a_watched_array_is_that_array_wherever_it_was_made():
    def f(x):
        before = x[::-1]
        with GradientTape() as tape:
            inside = x[::-1]
            tape.watch(x)
            y = before * OFFSETS + inside * 10
        return tape.gradient(y, x)

    assert_allclose(function(f)(X), OFFSETS[::-1] + 10)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("kind", [np.array, Variable])
def test_each_gradient_is_the_callers_own_and_the_block_keeps_its_values(kind, backend):
    def f(w, x):
        kept = []
        for _ in range(len(x) // 10_000):
            with GradientTape(persistent=True) as tape:
                tape.watch(w)
                h = np.exp(x)
                y = w * h * 2
            for _ in range(2):
                gradient = tape.gradient(y, w)
                gradient *= 3
                kept.append(gradient)
            kept.append(h * 6)
        return kept

    x = np.linspace(0, 1, 20_000)
    kept = function(f, backend=backend)(kind(x), x)
    assert_allclose(kept, [6 * np.exp(x)] * 6)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations(kept, 2)))


def slope_of(f, x):
    with GradientTape() as tape:
        tape.watch(x)
        return tape, f(x)


def test_a_helper_may_make_the_tape_and_return_from_its_block():
    def f(x):
        tape, y = slope_of(np.sin, x)
        return tape.gradient(y, x)

    assert_allclose(function(f)(X), np.cos(X))


def test_a_tape_inside_try_and_other_managers():
    def f(x, i):
        try:
            with np.errstate(all="ignore"), GradientTape() as tape:
                tape.watch(x)
                y = x * x[i]
            return tape.gradient(y, x)
        except IndexError:
            return "failed"

    assert_allclose(function(f)(X, 1), differences(lambda x: x * x[1], X), atol=1e-9)
    assert function(f)(X, 5) == "failed"


def test_an_exception_in_the_block_leaves_nothing_behind():
    with pytest.raises(IndexError):
        taped(lambda x: W * x[5], X)
    assert_allclose(taped(lambda x: W * x, X), W.numpy())


class Scale(Module):
    def __init__(self, factor):
        self.factor = Variable(factor)

    def __call__(self, x):
        return x * self.factor


class Shift(Scale):
    def __call__(self, x):
        return np.sin(x + self.factor)


class Chain(Module):
    def __init__(self, factors):
        self.layers = [kind(factor) for kind, factor in zip(itertools.cycle([Scale, Shift]), factors)]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    @function
    def gradients(self, x):
        with GradientTape() as tape:
            loss = np.sum(self(x)) + sum(np.sum(v**2) for v in self.trainable_variables)
        return tape.gradient(loss, self.trainable_variables)


@pytest.mark.parametrize("depth", [3, 24])
def test_a_method_trains_a_model_of_mixed_layers(depth):
    factors = np.linspace(0.8, 1.3, depth)
    expected = differences(lambda factors: np.sum(Chain(factors)(X)) + np.sum(factors**2), factors)
    assert_allclose(Chain(factors).gradients(X), expected, rtol=1e-6)


def test_a_module_is_a_source_and_may_be_stopped_whole():
    def f(first, second):
        with GradientTape() as tape:
            y = stop_gradient(first)(second(X))
        return tape.gradient(y, [first, second])

    first, second = function(f)(Scale(2.0), Scale(3.0))
    assert first.factor is None
    assert_allclose(second.factor, 2 * X.sum())


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_the_gradients_of_variables_share_no_memory_and_survive_the_rest_of_the_sweep(backend):
    def f(a, b, c):
        with GradientTape() as tape:
            y = np.exp(np.sin(c) * 2 + a + b)
            for _ in range(2):
                y = np.sin(y + b)
        return tape.gradient(y, [a, b, c, [a for _ in range(len(c) // 10_000)]])

    def plain(a, b, c):
        return np.sin(np.sin(np.exp(np.sin(c) * 2 + a + b) + b) + b)

    start = np.linspace(-1, 0, 20_000)
    *gradients, again = function(f, backend=backend)(*(Variable(start) for _ in range(3)))
    moves = 1e-6 * np.eye(3)[:, :, None]
    expected = [(plain(*(start + move)) - plain(*(start - move))) / 2e-6 for move in moves]
    assert_allclose([*gradients, again[0]], [*expected, expected[0]], atol=1e-7)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations([*gradients, *again[:2]], 2)))


def power_of_w(n):
    return 1.0 if n == 0 else W * power_of_w(n - 1)


def test_a_global_variable_is_followed_into_recursion():
    def f(n):
        with GradientTape() as tape:
            y = power_of_w(n)
        return tape.gradient(y, W)

    assert_allclose(function(f)(3), 3 * W**2)


def test_threads_do_not_see_each_others_tapes():
    barrier, results = threading.Barrier(2, timeout=60), {}

    @function
    def f(v, barrier):
        with GradientTape() as tape:
            barrier.wait()
            y = v * v
            barrier.wait()
        return tape.gradient(y, v), len(tape.watched_variables())

    threads = [threading.Thread(target=lambda n=n: results.update({n: f(Variable(n), barrier)})) for n in (2.0, 3.0)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {2.0: (4.0, 1), 3.0: (6.0, 1)}


def test_a_function_pickles_and_shows_its_source():
    assert_allclose(pickle.loads(pickle.dumps(function(starts_from_the_source)))(X), starts_from_the_source(X))
    assert pickle.loads(pickle.dumps(taped)) is taped
    assert "np.cos(x)" in taped.source_for(np.sin, X)


# Higher order


def test_a_gradient_penalty():
    def f(w, x):
        with GradientTape() as outer:
            with GradientTape() as inner:
                inner.watch(x)
                y = np.tanh(w * x)
            penalty = np.sum(inner.gradient(y, x) ** 2)
        return outer.gradient(penalty, w)

    expected = differences(lambda w: (w / np.cosh(w * X) ** 2) ** 2, W.numpy())
    assert_allclose(function(f)(W, X), expected, rtol=1e-6)


def test_a_hessian_is_the_jacobian_of_a_gradient():
    def f(v):
        with GradientTape() as outer:
            with GradientTape() as inner:
                y = v[0] * np.sum(v**2)
            slope = inner.gradient(y, v)
        return outer.jacobian(slope, v)

    a, b, c = X
    assert_allclose(function(f)(Variable(X)), 2 * np.array([[3 * a, b, c], [b, a, 0], [c, 0, a]]))


def test_three_tapes_over_a_loop_and_a_literal():
    def f(n):
        x = 2.0
        with GradientTape() as third:
            third.watch(x)
            with GradientTape() as second:
                second.watch(x)
                with GradientTape() as first:
                    first.watch(x)
                    y = 1.0
                    for _ in range(n):
                        y = y * x
                dy = first.gradient(y, x)
            ddy = second.gradient(dy, x)
        return dy, ddy, third.gradient(ddy, x)

    assert function(f)(5) == (80.0, 160.0, 240.0)


def test_an_outer_tape_may_stop_recording_around_part_of_the_inner_block():
    def f(x):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch(x)
                with outer.stop_recording():
                    hidden = (x * x) * 1.0
                y = hidden * ((x * x) * 1.0)
            slope = inner.gradient(y, x)
        return slope, outer.gradient(slope, x)

    # The slope is 2x * square + hidden * 2x, of which the outer tape sees all but `hidden`.
    assert function(f)(3.0) == (108.0, 72.0)


@function
def slope_of_sine(x):
    with GradientTape() as tape:
        tape.watch(x)
        y = np.sin(x)
    return tape.gradient(y, x)


def test_tapes_and_the_transforms_compose():
    assert_allclose(grad(lambda x: taped(np.sin, x))(X), -np.sin(X))
    assert_allclose(jvp(lambda x: taped(np.sin, x))(X, tangents=np.ones(3))[1], -np.sin(X))
    assert_allclose(taped(grad(np.sin), X), -np.sin(X))
    assert_allclose(taped(slope_of_sine, X), -np.sin(X))


def test_on_gradient_clips_what_passes_through_a_tape():
    def f(w):
        seen = []
        with GradientTape() as tape:
            h = on_gradient(on_gradient(w, lambda d: np.clip(d, -1, 1)), seen.append)
            y = h * h + w
        return tape.gradient(y, w), seen

    gradient, seen = function(f)(Variable(X))
    assert_allclose(seen, [2 * X])
    assert_allclose(gradient, np.clip(2 * X, -1, 1) + 1)


# Refusals


def test_a_tape_outside_a_decorated_function_shows_the_decorator():
    for attempt in (lambda: slope_of(np.sin, X), lambda: grad(lambda x: slope_of(np.sin, x)[1])(X)):
        with pytest.raises(TransformError, match=r"@s2sgrad\.function") as caught:
            attempt()
        assert (caught.value.file, caught.value.line) == (__file__, slope_of.__code__.co_firstlineno + 1)


def test_a_tape_that_is_returned_cannot_give_a_gradient():
    tape, y = function(slope_of)(np.sin, X)
    with pytest.raises(TransformError, match=r"@s2sgrad\.function"):
        tape.gradient(y, X)


def used_after_its_trip(x):
    for _ in range(len(x)):
        with GradientTape() as tape:
            tape.watch(x)
            x = x * x
    return tape.gradient(x, x * 1)


def asked_inside_its_loop(x):
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = x
        for _ in range(len(x)):
            y = y * x
            print(tape.gradient(y, x))


def watch_later(tape, x, depth):
    return tape.watch(x) if depth <= 0 else watch_later(tape, x, depth - 1)


def handed_to_recursion(x):
    with GradientTape() as tape:
        watch_later(tape, x, len(x))
        y = x * x
    return tape.gradient(y, x)


def one_of_two(x):
    first, second = GradientTape(), GradientTape()
    with first if x[0] > 0 else second:
        pass


def scaled_after_the_block(x):
    with GradientTape() as tape:
        tape.watch(x)
        y = x * x
    y *= 2
    return tape.gradient(y, x)


def source_filled_in_place(x):
    with GradientTape() as tape:
        tape.watch(x)
        h = np.zeros(3)
        h[:] = x * x
        y = h * h
    return tape.gradient(y, h)


def source_is_a_shared_view(x):
    with GradientTape() as tape:
        tape.watch(x)
        h = x * x
        tail = h[1:]
        y = tail[0] * np.sum(h)
    return tape.gradient(y, tail)


def floats_asked_for_through_a_list(x):
    with GradientTape() as tape:
        tape.watch(x)
        parts, y = [], 0.0
        for item in x:
            parts.append(square := item * item)
            y = y + square
    return tape.gradient(y, parts)


def variable_read_by_a_library(x):
    with GradientTape() as tape:
        y = np.sum(HIDDEN["w"] * 2) + np.sum(W)
    return tape.gradient(y, W)


def offsets_in_recursion(depth):
    return OFFSETS if depth <= 0 else offsets_in_recursion(depth - 1)


def watched_global_read_by_recursion(x):
    with GradientTape() as tape:
        tape.watch(OFFSETS)
        y = offsets_in_recursion(len(x)) * OFFSETS
    return tape.gradient(y, OFFSETS)


@pytest.mark.parametrize(
    ("f", "problem"),
    [
        (used_after_its_trip, "used after that trip"),
        (asked_inside_its_loop, "inside a loop that its tape is recording"),
        (handed_to_recursion, "not compiled with it"),
        (one_of_two, "one of several tapes"),
        (scaled_after_the_block, "changed in place while its tape is not recording"),
        (source_filled_in_place, "written in place"),
        (source_is_a_shared_view, "a view of an array that the block also uses"),
        (floats_asked_for_through_a_list, "through the container that holds it"),
        (variable_read_by_a_library, "the Variable 'w' was read"),
        (watched_global_read_by_recursion, "the global `OFFSETS`"),
    ],
)
def test_what_a_sweep_would_get_wrong_is_refused(f, problem):
    assert problem in refused(f, X)
