"""GradientTape: one test for each measured behaviour of TensorFlow's that applies to NumPy, in the order of its topics.

Expected values are worked out by hand. docs/from-tensorflow.md lists where they differ from TensorFlow's.
"""

import collections
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import s2sgrad
from s2sgrad import (
    GradientTape,
    NoGradientError,
    NonDifferentiableWarning,
    TransformError,
    UnconnectedGradients,
    Variable,
    function,
    stop_gradient,
)

X = np.array([1.5, -2.5, 3.25])
backends = pytest.mark.parametrize("backend", ["numpy", "numba"])


@function
def taped(f, x, **options):
    with GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x, **options)


@function
def twice(f, x):
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        slope = inner.gradient(y, x)
    return slope, None if slope is None else outer.gradient(slope, x)


def run(f, *args):
    return function(f)(*args)


# None or zeros


def through_a_variable(x):
    v = Variable(np.zeros(3))
    v.assign(x)
    return v * 2.0


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 2.0,
        lambda x: np.floor(x) + np.ceil(x) + np.round(x) + np.rint(x) + np.fix(x) + x // 2,
        lambda x: (x > 0) + np.argmax(x) + np.argsort(x) + x.shape[0] + x.size + np.zeros_like(x) + np.ones_like(x),
        lambda x: x.astype(int) * 2.0 + int(x[0]) + len(str(x)),
        lambda x: np.sign(x),
        lambda x: np.where(x > 0, 1.0, 2.0),
        lambda x: x if x[0] < 0 else np.ones(3),
        lambda x: max(x[0], 9.0),
        lambda x: [x * 2, np.ones(3)][1],
        lambda x: stop_gradient(x) * 2,
        lambda x: [],
        through_a_variable,
    ],
)
def test_no_path_gives_none_or_zeros(f):
    assert taped(f, X) is None
    assert_array_equal(taped(f, X, unconnected_gradients="zero"), np.zeros(3), strict=True)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: x * 0 + (x - x) + x**0, 0.0),
        (lambda x: x[:0], 0.0),
        (lambda x: x + np.floor(x), 1.0),
        (lambda x: x * float(x[0] > 0), 1.0),
        (lambda x: np.where(x > 9, x, 0.0) + np.maximum(x, 9.0), 0.0),
        (lambda x: np.concatenate([x, np.ones(3)])[3:], 0.0),
        (lambda x: float(x[0]) + x[1].item() + x.tolist()[2], 1.0),
    ],
)
def test_a_path_gives_a_gradient_even_if_that_is_zero(f, expected):
    assert_array_equal(taped(f, X), np.full(3, expected), strict=True)


@backends
def test_a_source_that_only_a_loop_uses_is_unconnected_when_the_loop_is_empty(backend):
    @function(backend=backend)
    def f(start, x, n):
        with GradientTape() as tape:
            tape.watch([start, x])
            y = start
            for _ in range(n):
                y = y * x
        return tape.gradient(y, [start, x])

    assert f(2.0, 3.0, 0) == [1.0, None]
    assert f(2.0, 3.0, 2) == [9.0, 12.0]


def test_zeros_have_the_shape_and_dtype_of_each_leaf():
    x = {"a": np.ones((2, 3), np.float32), "b": 2.0, "c": np.ones(2)}
    gradient = taped(lambda x: x["c"], x, unconnected_gradients=UnconnectedGradients.ZERO)
    assert_array_equal(gradient["a"], np.zeros((2, 3), np.float32), strict=True)
    assert (gradient["b"], list(gradient["c"])) == (0.0, [1.0, 1.0])


def test_the_mode_is_a_name_in_any_case():
    assert taped(np.floor, 1.5, unconnected_gradients="ZERO") == 0.0
    for mode in ("zeros", 0):
        with pytest.raises(ValueError, match="unconnected_gradients"):
            taped(np.floor, 1.5, unconnected_gradients=mode)


# Sources, targets, dtypes

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Point:
    a: float
    b: np.ndarray


def test_a_nest_of_sources_keeps_its_types_and_order():
    ordered = collections.OrderedDict(z=1.0, y=np.ones(2))
    x = [Pair(2.0, 3.0), {"q": (4.0,), "p": []}, ordered, collections.defaultdict(list, k=5.0), None]
    pair, table, by_order, default, nothing = taped(lambda x: x[0].a * x[1]["q"][0] + x[2]["z"] * x[3]["k"], x)
    assert (type(pair), pair, nothing) == (Pair, (4.0, None), None)
    assert list(table.items()) == [("q", (2.0,)), ("p", [])]
    assert (type(by_order), list(by_order.items())) == (collections.OrderedDict, [("z", 5.0), ("y", None)])
    assert (type(default), default) == (collections.defaultdict, {"k": 1.0})


def test_an_object_or_a_long_list_is_a_source():
    gradient = taped(lambda p: p.a**2 * p.b, Point(3.0, X))
    assert_allclose([gradient.a, *gradient.b], [6 * X.sum(), 9, 9, 9])
    items = [float(n) for n in range(100)]
    assert taped(lambda xs: sum(x * x for x in xs[:99]), items) == [*(2 * x for x in items[:99]), None]


def test_a_set_is_no_source():
    with pytest.raises(TransformError, match="of type set"):
        taped(lambda x: 1.0, {1.0})


def test_a_source_listed_twice_gets_the_whole_gradient_twice():
    def f(x):
        other = x
        with GradientTape() as tape:
            tape.watch(x)
            y = x * other
        return tape.gradient(y, [x, x, other])

    first, second, third = run(f, X)
    assert_array_equal([first, second, third], [2 * X] * 3)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize("x", [X, 2.0, 3, Variable(X, trainable=False)])
def test_the_target_is_its_own_source_even_if_unwatched(x):
    def f(x):
        with GradientTape() as tape:
            pass
        return tape.gradient(x, x)

    assert_array_equal(run(f, x), np.ones(np.shape(x)))


@pytest.mark.parametrize("x", [3.0, X])
def test_an_intermediate_does_not_cut_the_path_to_its_ancestor(x):
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = x * x
            z = y * y + x
        return tape.gradient(z, {"y": y, "x": x})

    gradient = run(f, x)
    assert_allclose([gradient["y"], gradient["x"]], [2 * x**2, 4 * x**3 + 1])


def test_a_nested_target_is_summed_and_counts_each_time_it_is_listed():
    assert_allclose(taped(lambda x: {"a": x * x, "b": [x, x]}, X), 2 * X + 2)
    assert taped(lambda x: [x * k for k in range(4)], 2.0) == 6.0


@pytest.mark.parametrize("f", [lambda x: None, lambda x: [x, None]])
def test_none_is_no_target(f):
    with pytest.raises(TypeError, match="target"):
        taped(f, X)


def test_output_gradients_give_a_product():
    assert_allclose(taped(lambda x: x * x, X, output_gradients=np.array([1.0, 0.0, 2.0])), [3, 0, 13])
    assert_allclose(taped(lambda x: x * x, X, output_gradients=0.5), X)
    assert_array_equal(taped(lambda x: x * x, X, output_gradients=np.zeros(3)), np.zeros(3))
    assert taped(lambda x: {"a": x * x, "b": x}, 3.0, output_gradients={"b": 10.0, "a": 1.0}) == 16.0


@pytest.mark.parametrize(
    ("f", "given"),
    [(lambda x: x * x, np.ones(2)), (lambda x: [x, x * x], [X]), (lambda x: [x, x * x], [X, None])],
)
def test_output_gradients_must_fit_the_target(f, given):
    with pytest.raises(ValueError, match=r"cotangent|output_gradients"):
        taped(f, X, output_gradients=given)


@pytest.mark.parametrize(("x", "zero"), [(3, 0), (True, False), ("a", ""), (np.arange(2), np.zeros(2, int))])
def test_watching_what_is_no_float_warns(x, zero):
    with pytest.warns(NonDifferentiableWarning, match="pass 3.0"):
        assert taped(lambda x: 2.0, x) is None
    with pytest.warns(NonDifferentiableWarning):
        assert_array_equal(taped(lambda x: 2.0, x, unconnected_gradients="zero"), zero, strict=True)


@pytest.mark.filterwarnings("error")
def test_an_integer_target_or_variable_gives_none_without_a_warning():
    assert taped(np.argmax, X) is None
    assert taped(lambda x: f"{x}", 2.0) is None
    assert taped(lambda v: v * 2.0, Variable(3)) is None


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_gradient_has_the_dtype_of_its_source(dtype):
    for x in (X.astype(dtype), Variable(X.astype(dtype))):
        assert_array_equal(taped(lambda x: x.astype(np.float64) ** 2, x), (2 * X).astype(dtype), strict=True)


def test_broadcasts_are_summed_and_repeats_add_up():
    assert_array_equal(taped(lambda x: x + np.ones((4, 3)), X), [4, 4, 4])
    assert_array_equal(taped(lambda v: v[[0, 0, 2]], Variable(X)), [2, 0, 1])


# Recording and state


def test_only_trainable_variables_and_watched_values_are_connected():
    def f(trainable, frozen, constant, watch):
        with GradientTape() as tape:
            if watch:
                tape.watch([frozen, constant])
            derived = np.float64(2.0) * 3
            y = trainable * frozen * constant * derived
        return tape.gradient(y, [trainable, frozen, constant, derived])

    args = Variable(2.0), Variable(3.0, trainable=False), 5.0
    assert run(f, *args, False) == [90.0, None, None, None]
    assert run(f, *args, True) == [90.0, 60.0, 36.0, None]


def test_a_variable_that_a_branch_makes_the_target_is_connected():
    def f(x, first, second):
        with GradientTape() as tape:
            y = first if x > 0 else second**2
        return tape.gradient(y, [first, second])

    assert run(f, 1.0, Variable(2.0), Variable(2.0)) == [1.0, None]
    assert run(f, -1.0, Variable(2.0), Variable(2.0)) == [None, 4.0]


def test_what_one_tape_watches_is_a_constant_for_the_next():
    def f(x):
        with GradientTape() as first:
            first.watch(x)
            y = x * x
        with GradientTape() as second:
            square = x * x
            z = square * square
        return first.gradient(y, x), second.gradient(z, [x, square])

    assert run(f, 3.0) == (6.0, [None, None])


def test_without_automatic_watching_only_watched_variables_connect():
    def f(a, b):
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(b)
            y = a * b
        return tape.gradient(y, [a, b]), tape.watched_variables()

    a, b = Variable(2.0), Variable(3.0)
    gradients, (watched,) = run(f, a, b)
    assert gradients == [None, 2.0]
    assert watched is b


@pytest.mark.parametrize("x", [3.0, X, Variable(X, trainable=False)])
def test_only_the_uses_after_watch_count(x):
    def f(x):
        with GradientTape(persistent=True) as tape:
            early = x * x
            tape.watch(x)
            y = early * x
        return tape.gradient(y, x), tape.gradient(early, x)

    late, early = run(f, x)
    assert_allclose(late, x * x)
    assert early is None


def test_a_rebound_name_is_another_source():
    def f():
        x = original = 3.0
        with GradientTape() as tape:
            tape.watch(x)
            x = 2 * x
            y = x**2
        return tape.gradient(y, [x, original])

    assert run(f) == [12.0, 24.0]


def test_watched_variables_are_the_trainable_ones_that_were_read_in_order_of_creation():
    first, second, unread, frozen = Variable(1.0), Variable(2.0), Variable(3.0), Variable(4.0, trainable=False)

    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            second * frozen * x
            first + 1
        unread + 1
        return tape.watched_variables()

    assert list(map(id, run(f, X))) == [id(first), id(second)]


def test_what_is_computed_under_stop_recording_is_a_constant_for_that_tape_alone():
    def f(x):
        with GradientTape() as outer, GradientTape() as inner:
            outer.watch(x)
            inner.watch(x)
            with inner.stop_recording():
                square = x * x
            y = square * x
        return inner.gradient(y, x), outer.gradient(y, x)

    assert run(f, 3.0) == (9.0, 27.0)


@pytest.mark.parametrize("reset", [np.True_, np.False_])
def test_reset_forgets_ops_and_watches(reset):
    def f(x, v, reset):
        with GradientTape() as tape:
            tape.watch(x)
            y = x * v
            if reset:
                tape.reset()
            y = y * v * x
        return tape.gradient(y, [x, v])

    assert run(f, 2.0, Variable(3.0), reset) == ([None, 12.0] if reset else [36.0, 24.0])


def test_an_op_after_the_block_is_not_recorded():
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = x * x
        return tape.gradient(np.sum(y), x)

    assert run(f, X) is None


@backends
def test_only_a_persistent_tape_gives_a_second_gradient(backend):
    @function(backend=backend)
    def f(x, persistent):
        with GradientTape(persistent=persistent) as tape:
            tape.watch(x)
            y = x
            for _ in range(3):
                y = y * x
            z = y * y
        return tape.gradient(y, x), tape.gradient(z, x)

    assert f(2.0, True) == (32.0, 1024.0)
    with pytest.raises(RuntimeError, match=r"persistent=True"):
        f(2.0, False)


def test_a_gradient_taken_inside_the_block_can_be_differentiated_again():
    def f(x):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            slope = tape.gradient(x**3, x)
        return slope, tape.gradient(slope, x)

    assert run(f, 3.0) == (27.0, 18.0)


def test_a_tape_may_be_entered_again_but_not_twice_at_once():
    def again(x):
        tape = GradientTape()
        with tape:
            tape.watch(x)
            y = x * x
        between = y * x
        with tape:
            y = y * between
        return tape.gradient(y, x)

    def at_once():
        with GradientTape() as tape, tape:
            pass

    assert run(again, 2.0) == 32.0
    with pytest.raises(ValueError, match="already recording"):
        run(at_once)


@pytest.mark.parametrize("x", [3.0, np.array([3.0, 3.0]), Variable(3.0)])
def test_nested_tapes_give_a_second_derivative(x):
    assert_allclose(np.reshape(twice(lambda x: x**3, x), (2, -1))[:, 0], [27.0, 18.0])


def test_an_inner_gradient_taken_outside_the_outer_block_is_a_constant():
    def f(x):
        with GradientTape() as outer:
            outer.watch(x)
            with GradientTape() as inner:
                inner.watch(x)
                y = x**3
        return outer.gradient(inner.gradient(y, x), x)

    assert run(f, 3.0) is None


@pytest.mark.parametrize("f", [lambda x: 3 * x, lambda x: x + 1, lambda x: np.maximum(x, 0), abs, lambda x: x**1])
def test_the_second_derivative_of_what_is_piecewise_linear(f):
    assert twice(f, 3.0)[1] in (None, 0.0)


@pytest.mark.parametrize("write", ["assign", "assign_add", "assign_sub"])
def test_a_write_to_a_variable_cuts_the_path(write):
    def f(x, v, write):
        with GradientTape() as tape:
            tape.watch(x)
            write(x * 2)
            y = v * v + Variable(x)
        return tape.gradient(y, [x, v])

    v = Variable(1.0)
    assert run(f, 3.0, v, getattr(v, write)) == [None, 2 * {"assign": 6, "assign_add": 7, "assign_sub": -5}[write]]


def test_each_read_of_a_variable_counts_at_the_value_that_it_saw():
    def f(v, new):
        with GradientTape() as tape:
            y = v**2
            v.assign(new(v))
            y = y + v**2
        v.assign(100.0)
        return tape.gradient(y, v)

    assert run(f, Variable(3.0), lambda v: 10.0) == 26.0
    assert run(f, Variable(3.0), lambda v: 2 * v) == 18.0


def test_a_variable_is_not_written_in_place():
    def f(v):
        v += 1.0

    for g in (f, function(f)):
        with pytest.raises(RuntimeError, match="assign_add"):
            g(Variable(1.0))


# Stopping, missing and custom gradients


def test_stop_gradient_takes_any_nest():
    assert taped(lambda x: stop_gradient([x, {"a": x}, None])[1]["a"] * x, 3.0) == 3.0


@pytest.mark.parametrize("x", [3.0, X])
def test_the_result_of_stop_gradient_is_a_source_only_once_it_is_watched(x):
    def f(x, watch):
        with GradientTape() as tape:
            tape.watch(x)
            stopped = stop_gradient(x)
            if watch:
                tape.watch(stopped)
            y = x * stopped**2
        return tape.gradient(y, [x, stopped])

    assert run(f, x, False)[1] is None
    assert_allclose(run(f, x, True), [x**2, 2 * x**2])


def test_stop_gradient_holds_at_every_order():
    assert twice(lambda x: x * x * stop_gradient(x), 3.0) == (18.0, 6.0)


def no_rule(x):
    return special.struve(1, x)


def test_an_op_with_no_rule_on_the_path_is_refused_by_the_decorator():
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = no_rule(x)
        return tape.gradient(y, x, unconnected_gradients="zero")

    with pytest.raises(NoGradientError, match=r"no entry for: scipy\.special\.struve") as caught:
        function(f)
    assert caught.value.line == no_rule.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (no_rule(x), x)[1],
        lambda x: x + no_rule(2.0) + no_rule(stop_gradient(x)) + no_rule(np.floor(x)),
        lambda x: x + stop_gradient(no_rule(x)) + np.floor(no_rule(x)) + (no_rule(x) > 0) + int(no_rule(x)),
        lambda x: x + np.zeros_like(no_rule(x)) + np.sign(no_rule(x)),
    ],
)
def test_an_op_off_the_path_needs_no_rule(f):
    assert taped(f, 2.0) == 1.0


@pytest.mark.parametrize(
    "f", [lambda x: no_rule(x) * 0, lambda x: np.where(True, x, no_rule(x)), lambda x: x if x > 0 else no_rule(x)]
)
def test_an_op_on_a_path_needs_a_rule_even_if_its_part_is_zero(f):
    with pytest.raises(NoGradientError):
        taped(f, 2.0)


def test_an_op_needs_no_rule_for_a_source_that_is_not_asked_for():
    def f(a, b):
        with GradientTape(persistent=True) as tape:
            tape.watch([a, b])
            h = no_rule(b)
            y = a * h
        return tape.gradient(y, a), tape.gradient(y, h)

    assert run(f, 2.0, 3.0) == (no_rule(3.0), 2.0)


def test_rules_and_cuts_of_the_users_apply():
    def doubled(x):
        return 2 * x

    def ignored(x):
        return 3 * x

    f = function(lambda x: taped(lambda x: doubled(x) + ignored(x), x))
    assert f(1.0) == 5.0
    s2sgrad.no_gradient(ignored)
    s2sgrad.register_gradient(doubled)(lambda d, out, x: (7 * d,))
    assert (f(1.0), f(Variable(1.0))) == (7.0, 7.0)
    with pytest.raises(KeyError):
        s2sgrad.no_gradient(doubled)


def test_jacobian_has_the_shape_of_the_target_and_then_of_the_source():
    def f(w, x, unused, mode):
        with GradientTape() as tape:
            tape.watch([x, unused])
            y = np.tanh(w @ x)
        return tape.jacobian(y, {"w": w, "x": x, "unused": unused}, unconnected_gradients=mode)

    w = np.arange(6.0).reshape(2, 3) / 10
    slope = 1 - np.tanh(w @ X) ** 2
    jacobian = run(f, Variable(w), X, np.ones(4), "none")
    assert_allclose(jacobian["x"], slope[:, None] * w)
    assert_allclose(jacobian["w"], np.einsum("ij,k->ijk", np.diag(slope), X))
    assert jacobian["unused"] is None
    assert_array_equal(run(f, Variable(w), X, np.ones(4), "zero")["unused"], np.zeros((2, 4)), strict=True)


def test_jacobian_takes_one_target():
    def f(x):
        with GradientTape() as tape:
            tape.watch(x)
        return tape.jacobian([x, x], x)

    with pytest.raises(TypeError, match="one number or array"):
        run(f, X)


@s2sgrad.custom_gradient
def product(a, b):
    return a * b, lambda d: (10 * d * b, None)


@s2sgrad.custom_gradient
def both(x):
    return (no_rule(x), x * x), lambda d: 100 * d[0] + 2 * x * d[1]


@pytest.mark.parametrize("kind", [float, Variable])
def test_a_custom_gradient_may_give_none(kind):
    x = [kind(2.0), kind(3.0)]
    assert taped(lambda x: product(*x), x) == [30.0, None]
    assert taped(lambda x: product(*x), x, unconnected_gradients="zero") == [30.0, 0.0]


def test_a_custom_gradient_hides_its_body_and_gets_zeros_for_an_unused_result():
    assert taped(lambda x: both(x)[1], 3.0) == 6.0


def test_a_custom_gradient_is_differentiated_itself():
    steep = s2sgrad.custom_gradient(lambda x: (x, lambda d: d * x**2))
    assert twice(steep, 3.0) == (9.0, 6.0)


@pytest.mark.parametrize("pullback", [lambda d: (d, d), lambda d: np.ones(2)])
def test_a_custom_gradient_must_fit_its_arguments(pullback):
    with pytest.raises((ValueError, TransformError)):
        taped(s2sgrad.custom_gradient(lambda x: (x * 2, pullback)), X)


def test_a_custom_gradient_that_reads_a_variable_by_itself_is_refused():
    v = Variable(2.0)
    scaled = s2sgrad.custom_gradient(lambda x: (x * v, lambda d: d * v))

    def reads_a_variable(x):
        with GradientTape() as tape:
            tape.watch(x)
            y = scaled(x)
        return tape.gradient(y, [x, v])

    with pytest.raises(TransformError, match="not compiled"):
        run(reads_a_variable, 3.0)
