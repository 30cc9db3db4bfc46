"""Code that the compiler does not see, and names that it takes to be distinct, change the state that it does see."""

import array
import contextlib
import copy
import ctypes
import functools
import itertools
import sys
import types
import weakref
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import optimize
from support.oracle import X, check

from s2sgrad import (
    GradientTape,
    TransformError,
    custom_gradient,
    function,
    grad,
    hvp,
    jacobian,
    jvp,
    no_gradient,
    register_gradient,
    stop_gradient,
    value_and_grad,
)
from s2sgrad.runtime import overlap

BUFFER, SETTINGS, LOG, SCALE = np.zeros(4), {"scale": 1.0}, [], 1.0


def refilling(buffer):
    for step in range(3):
        buffer[:] = step + 1
        yield step


def weighted_squares(x, buffer, steps):
    total = 0.0
    for _ in steps:
        total += np.sum(x * x * buffer)
    return total


@pytest.mark.parametrize("wrap", [iter, enumerate, functools.partial(map, abs), itertools.chain])
def test_a_generator_refills_another_argument(wrap):
    check(weighted_squares, fresh=lambda: [buffer := np.zeros(4), wrap(refilling(buffer))], gradient=12 * X)


def test_a_generator_refills_another_argument_in_every_mode():
    def fresh():
        return (buffer := np.zeros(4)), refilling(buffer)

    check(weighted_squares, fresh=fresh, backend="numba")
    assert_allclose(jvp(weighted_squares)(X, *fresh(), tangents=np.ones(4))[1], 12 * X.sum())
    assert_allclose(hvp(weighted_squares)(X, np.ones(4), *fresh()), 12)


def test_a_generator_comes_to_hold_an_argument_in_a_later_call():
    derivative = value_and_grad(weighted_squares)
    check(weighted_squares, fresh=lambda: [np.ones(4), refilling(np.zeros(4))], derivative=derivative)
    assert "copy" not in derivative.source_for(X, np.ones(4), refilling(np.zeros(4)))
    check(weighted_squares, fresh=lambda: [(both := np.ones(8))[::2], refilling(both[:4])], derivative=derivative)


class Schedule:
    def __init__(self):
        self.on, self.rate, self.seen = False, 1, []

    def run(self):
        for step in range(3):
            self.on, self.rate = step > 0, 0.5 * step
            self.seen.append(step + 1.0)
            yield step

    @contextlib.contextmanager
    def doubled(self):
        self.rate *= 2
        yield
        self.rate //= 2


def test_a_generator_sets_the_attributes_of_an_object():
    def f(x, schedule, steps):
        total = 0.0
        for _ in steps:
            if schedule.on:
                total += schedule.rate * np.sum(x)
            for each in schedule.seen:
                total += each * x[0] ** 2
        return total

    check(f, fresh=lambda: [schedule := Schedule(), schedule.run()])


def test_a_context_manager_sets_an_attribute():
    def f(x, schedule, manager):
        before = schedule.rate * x[0]
        with manager:
            during = schedule.rate * x[1]
        return before + during + schedule.rate * x[2]

    check(f, fresh=lambda: [schedule := Schedule(), schedule.doubled()], gradient=[1, 2, 1, 0])


def test_a_generator_assigns_a_global_and_a_closed_over_function():
    shape = np.sin

    def steps():
        global SCALE
        nonlocal shape
        for SCALE, shape in [(2.0, np.cos), (3.0, np.exp)]:  # noqa: B007
            yield

    def f(x, steps):
        total = 0.0
        for _ in steps:
            total += SCALE * np.sum(shape(x))
        return total

    check(f, fresh=lambda: [steps()])


def test_a_generator_assigns_a_global_through_the_namespace_that_it_holds():
    def steps(namespace):
        namespace["SCALE"] = 2.5
        yield

    def f(x, steps):
        next(steps)
        return SCALE * np.sum(x)

    def fresh():
        globals()["SCALE"] = True
        return [steps(globals())]

    check(f, fresh=fresh)


def test_a_function_that_is_not_inlined_writes_to_an_argument_by_its_global_name():
    def refill(step):
        try:
            BUFFER[:] = 1 / step
        except ZeroDivisionError:
            BUFFER[:] = 5.0
        LOG.append(step)

    def f(x, buffer, log):
        total = 0.0
        for step in range(3):
            refill(step)
            total += np.sum(x * x * buffer) * len([each for each in log])  # noqa: C416
        return total

    check(f, fresh=lambda: [BUFFER, LOG.clear() or LOG])


@pytest.mark.parametrize("declare", [no_gradient, lambda f: custom_gradient(lambda x: (f(x), lambda d: 0 * d))])
def test_an_op_with_a_rule_of_the_users_changes_globals(declare):
    @declare
    def advance(x):
        BUFFER[:] += 1
        SETTINGS["scale"] += 1
        return 0.0

    def f(x):
        BUFFER[:], SETTINGS["scale"] = 0.0, 1.0
        total = 0.0
        for _ in range(3):
            total += advance(x[0]) + SETTINGS["scale"] * np.sum(x * BUFFER)
        return total

    check(f, gradient=20.0)


def test_a_write_through_a_memoryview():
    def f(x, data, view):
        first = np.sum(x * data)
        view[0] = 7.0
        return first + np.sum(x * x * data)

    check(f, fresh=lambda: [data := np.ones(4), memoryview(data)])


@pytest.mark.parametrize("others", [[], [[0.0] * 10] * 10, [np.ones(1)] * 40], ids=["few", "many", "long"])
def test_unseen_code_that_changes_a_source_is_refused(others):
    def f(parts, steps):
        total = 0.0
        for _ in steps:
            total += np.sum(parts[0] ** 2)
        return total

    parts = [x := X.copy(), *map(copy.copy, others)]
    assert_allclose(grad(f)(parts, (each for each in x))[0], 8 * X)
    with pytest.raises(TransformError, match="a source changes during the call"):
        grad(f)(parts, refilling(x))


def test_unseen_code_that_reads_a_value_which_depends_on_a_source_is_refused():
    def doubles(state):
        while True:
            yield 2 * state.level

    def f(x, state, readings):
        state.level = x[0]
        return next(readings)

    def g(x, state, readings):
        state.other = x[0]
        return next(readings) * state.other

    def fresh():
        return (state := types.SimpleNamespace(level=1.5, other=0.0)), doubles(state)

    check(g, fresh=fresh)
    with pytest.raises(TransformError, match=r"(?s)can read a value that depends on a source.*next\(readings\)"):
        grad(f)(X, *fresh())


def test_jacobian_indexes_a_foreign_object_once():
    reads = []

    class Counted(np.ndarray):
        def __getitem__(self, index):
            reads.append(index)
            return 2.0

    assert_allclose(jacobian(lambda x, data: np.sin(x) * data[0])(X, np.ones(3).view(Counted)), np.diag(2 * np.cos(X)))
    assert reads == [0]


# One thing under two names


def write_then_read(x, written, read):
    written[:] = x * x
    return np.sum(read * x)


def test_arguments_that_share_memory_through_a_memoryview():
    check(write_then_read, fresh=lambda: [scratch := np.ones(6)[1:5], np.asarray(memoryview(scratch))])


def test_arguments_that_share_memory_through_a_pointer_are_refused():
    scratch = np.ones(4)
    lent = np.ctypeslib.as_array((ctypes.c_double * 4).from_address(scratch.ctypes.data))
    with pytest.raises(TransformError, match="share memory through a buffer"):
        grad(write_then_read)(X, scratch, lent)


def test_a_source_that_is_a_sliding_window_has_a_partial_for_each_element():
    def f(windows):
        rows = [windows[0], windows[1]]
        return sum(np.sum(rows[n % 2] ** 2) for n in range(int(windows[0, 0]) + 2))

    windows = sliding_window_view(X, 3)
    assert_allclose(grad(f)(windows), 2 * windows)


def test_an_object_beside_its_vars():
    def f(x, holder, table):
        table["level"] = x[0] * x[1]
        return holder.level * x[2]

    check(f, fresh=lambda: [holder := types.SimpleNamespace(level=1.0), vars(holder)])


def test_a_librarys_object_shows_what_the_function_writes():
    def f(x, table, view, level):
        total = 0.0
        for step in range(3):
            table["level"] = step * level(x)
            total += view["level"] * x[1]
        return total

    def fresh(level):
        return (table := {"level": 1.0}), types.MappingProxyType(table), level

    check(f, fresh=lambda: fresh(len))
    with pytest.raises(TransformError, match="this mappingproxy holds data"):
        grad(f)(X, *fresh(np.sum))


def test_a_write_through_vars():
    def f(x, holder):
        before = holder.level
        vars(holder)["level"] = x[0] * x[1]
        return before * holder.level * x[2]

    check(f, X, types.SimpleNamespace(level=2.0))


class AttrDict(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


def test_a_dict_that_is_its_own_namespace():
    def f(x, table):
        table.level = x[0] * x[1]
        return table["level"] * x[2]

    check(f, fresh=lambda: [AttrDict(level=1.0)])
    check(lambda x: f(x, AttrDict(level=1.0)))
    gradient = grad(lambda table: table.level * table["level"])(AttrDict(level=3.0))
    assert gradient.level == gradient["level"] == 6.0


def test_a_closure_among_the_arguments_shares_a_cell_with_the_function():
    state = 0.0

    def remember(value):
        nonlocal state
        state = value

    def f(x, callback):
        callback(x[0] * x[1])
        return state * x[2]

    check(f, fresh=lambda: [remember])


@pytest.mark.parametrize("defined", [True, False])
def test_an_attribute_stored_on_a_base_and_read_through_a_subclass_and_an_instance(defined):
    base = type("Base", (), {"shared": 1.0} if defined else {})
    child = type("Child", (base,), {})

    def f(x, instance):
        base.shared = x[0] * x[1]
        first = child.shared * x[2] + instance.shared
        child.shared = x[3]
        return first + instance.shared * base.shared

    def fresh():
        if "shared" in vars(child):
            del child.shared
        return [child()]

    check(f, fresh=fresh)


def test_variables_that_are_also_reached_through_a_namespace_are_refused():
    module = sys.modules[__name__]

    def f(x):
        vars(module)["SCALE"] = x
        return SCALE

    with pytest.raises(TransformError, match="also reached through its `__dict__`"):
        grad(f)(1.0)


def test_a_tape_follows_a_view_that_the_caller_made():
    @function
    def step(x, view):
        with GradientTape() as tape:
            tape.watch(x)
            y = np.sum(x * view)
        return tape.gradient(y, x)

    x = X.copy()
    assert_allclose(step(x, x[::-1].copy()), x[::-1])
    assert_allclose(step(x, x[::-1]), 2 * x[::-1])


# The test of overlap


@pytest.mark.parametrize("seed", range(20))
def test_overlap_agrees_with_numpy(seed):
    rng, base = np.random.default_rng(seed), np.zeros((12, 30))

    def view():
        rows, columns = (slice(start := rng.integers(n), start + rng.integers(5), rng.integers(1, 3)) for n in (12, 30))
        return base[rows, columns][:: rng.choice([1, -1])]

    watched, others = ([view() for _ in range(rng.integers(1, 25))] for _ in range(2))
    expected = {id(a) for a in watched if any(np.shares_memory(a, b) for b in watched + others if b is not a)}
    assert overlap.overlapping(watched, others) == expected


@pytest.mark.parametrize("parts", [np.split(np.ones(900), 300), list(np.ones((3, 300)).T)], ids=["pieces", "columns"])
def test_views_of_one_array_are_not_compared_in_pairs(parts, monkeypatch):
    derivative, calls, real = grad(lambda parts: sum(np.sum(part * part) for part in parts)), [], np.shares_memory
    monkeypatch.setattr(np, "shares_memory", lambda *args: calls.append(0) or real(*args))
    assert_allclose(derivative(parts), 2)
    assert len(calls) < 20 * len(parts)


# What is stored or replaced behind the compiler's back


@contextlib.contextmanager
def scaled_by(factor):
    global SCALE
    before, SCALE = SCALE, factor
    try:
        yield
    finally:
        SCALE = before


@pytest.mark.parametrize("manager", [scaled_by, functools.partial(mock.patch, f"{__name__}.SCALE")])
def test_a_context_manager_sets_a_global(manager):
    def f(x):
        total = SCALE * x[0]
        with manager(5.0):
            total = total + SCALE * x[1]
        return total + SCALE * x[2]

    check(f)


def test_a_write_through_the_buffer_that_an_array_is_made_on():
    def f(x, buffer, data):
        first = np.sum(x * x * data)
        buffer[0] = 9.0
        return first + np.sum(x * data)

    check(f, fresh=lambda: [buffer := array.array("d", [1, 2, 3, 4]), np.frombuffer(buffer)])


class Model:
    level = 1.0

    def apply(self, x):
        return 2 * x

    def __deepcopy__(self, memo):
        twin = Model()
        twin.level = 2 * self.level
        return twin


def source_as_a_setting(x):
    with scaled_by(x[0]):
        inside = SCALE * x[1]
    return inside * SCALE


def source_in_a_stack_of_contexts(x, model, _):
    with contextlib.ExitStack() as stack:
        stack.enter_context(scaled_by(x[0]))
        return SCALE * x[1]


def read_through_a_proxy(x, model, proxy):
    model.level = x[0]
    return proxy.level


@contextlib.contextmanager
def recorded(value):
    LOG.append(value)
    yield


def source_in_a_log(x):
    with recorded(x[0]):
        return LOG[-1] * x[1]


@contextlib.contextmanager
def tentatively(state, value):
    before, state["level"] = state["level"], value
    try:
        yield 2 * value
    except ValueError:
        state["level"] = before * value
    else:
        state["level"] = before + value


def error_that_the_manager_handles(x):
    state = {"level": x[0]}
    for each in x:
        with tentatively(state, each) as twice:
            if each == np.max(x):
                raise ValueError
            state["used"] = twice * state["level"]
    return state["level"] * state["used"]


def error_that_passes_the_manager(x):
    try:
        with scaled_by(x[0]):
            inside = SCALE * x[1]
            raise KeyError
    except KeyError:
        return inside * SCALE


@pytest.mark.parametrize(
    "f", [source_as_a_setting, source_in_a_log, error_that_the_manager_handles, error_that_passes_the_manager]
)
def test_a_generator_that_manages_a_context_is_given_a_source(f):
    check(f)


def method_replaced_on_the_class(x, model, _):
    Model.apply = Model.apply
    return model.apply(x)


def method_replaced_through_vars(x, model, _):
    vars(model)["apply"] = np.sin
    return model.apply(x)


def class_replaced(x, model, _):
    model.__class__ = Schedule
    return x


def copy_that_changes_numbers(x, model, _):
    model.level = x[0]
    return copy.deepcopy(model).level


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (source_in_a_stack_of_contexts, "may keep a value"),
        (read_through_a_proxy, "can read a value that depends on a source"),
        (method_replaced_on_the_class, "is replaced while the function runs"),
        (method_replaced_through_vars, "was replaced on this object"),
        (class_replaced, "the class of an object is replaced"),
        (copy_that_changes_numbers, "holds other numbers"),
    ],
)
def test_what_no_adjoint_can_follow_is_refused(f, message):
    with pytest.raises(TransformError, match=message):
        grad(f)(X, model := Model(), weakref.proxy(model))


def test_unseen_code_may_look_at_what_it_shares_with_the_function():
    data, state, calls = np.arange(8.0).reshape(2, 4), X.copy(), 0

    def objective(z):
        nonlocal calls
        calls, residuals = calls + 1, np.zeros(2)
        residuals[:] = data @ z
        return np.sum(residuals**2)

    def report():
        with contextlib.suppress(ValueError):
            print(state.shape)

    def f(u):
        u *= 2
        report()
        best = stop_gradient(optimize.minimize(objective, u, options={"maxiter": 1}).fun)
        return np.sum(data @ u) + 0 * best * calls

    assert_allclose(grad(f)(state), 2 * data.sum(0))


def test_an_op_with_a_rule_may_not_read_a_source_from_a_global():
    def scaled(value):
        return SETTINGS["scale"] * value

    def f(x):
        SETTINGS["scale"] = x[0]
        return scaled(x[1])

    register_gradient(scaled)(lambda d, out, value: SETTINGS["scale"] * d)
    with pytest.raises(TransformError, match="can read a value that depends on a source"):
        grad(f)(X)


def test_jacobian_draws_from_an_iterator_once():
    assert_allclose(jacobian(lambda x, items: x * (2.0 in items))(X, iter([1.0, 2.0])), np.eye(4))


class Solver:
    def __init__(self, link):
        self.w, self.k, self.last = X.copy(), 2.0, 0.0
        self.step = link(self)

    def energy(self):
        self.last = self.k * self.w[0]
        return np.sum(self.w**2) * self.k


@pytest.mark.parametrize(
    "link",
    [lambda own: own.energy, lambda own: lambda: own.energy(), functools.partial(functools.partial, Solver.energy)],
    ids=["method", "closure", "partial"],
)
def test_a_source_leads_back_to_itself_through_a_function(link):
    gradient = grad(lambda solver: solver.last + solver.step() + solver.last)(Solver(link))
    assert_allclose(gradient.w, 4 * X + [2, 0, 0, 0])
    assert (gradient.k, gradient.last) == (np.sum(X**2) + X[0], 1.0)


def test_unseen_code_that_sets_attributes_by_name_leaves_the_globals_alone():
    def note(holder, name):
        with contextlib.suppress(AttributeError):
            setattr(holder, name, 1)
            holder.SCALE = holder.weighted_squares = 2

    def f(x, holder):
        note(holder, "seen")
        return weighted_squares(x, x, range(2))

    check(f, X, types.SimpleNamespace())
    assert "dispatch" not in grad(f).source_for(X, types.SimpleNamespace())


class Defaults:
    gain = 1.5


def test_a_value_of_unknown_kind_overwrites_what_a_run_time_call_stored():
    def f(x, settings):
        vars(settings)["gain"] = x[0]
        settings.gain = Defaults().gain
        return x[0] + settings.gain

    check(f, X, types.SimpleNamespace(gain=1.0))
    assert jvp(f)(X, types.SimpleNamespace(gain=1.0), tangents=np.ones(4))[1] == 1.0
