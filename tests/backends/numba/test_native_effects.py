"""Prints, draws, exceptions and interrupts inside compiled loops."""

import io
import logging
import math
import random
import re
import signal

import numpy as np
import pytest
import tqdm
from numpy.testing import assert_allclose, assert_array_equal
from support.kernels import X, check, differences, native

import s2sgrad

log = logging.getLogger(__name__)
gain = 1.0


def test_a_print_and_a_log_leave_the_kernel_on_their_trips_alone(watch, capsys, caplog):
    def f(x):
        total = 0.0
        for step in range(60):
            total = math.sin(total) + x[step % 6] ** 2
            if step % 25 == 0:
                print(f"{step}: {total:.3f}")
                log.warning("%d %.3f", step, total)
        return total

    f(X)
    printed, logged = capsys.readouterr().out, caplog.messages
    caplog.clear()
    _, gradient = native(f)(X)
    assert (capsys.readouterr().out, caplog.messages) == (printed, logged)
    assert_allclose(gradient, differences(f, X), atol=1e-7)
    watch.assert_all_native()


def test_nothing_is_printed_twice_when_python_takes_over(watch, capsys):
    def f(x):
        total, count = 0.0, 1
        for step in range(70):
            count *= 3  # which outgrows a machine word
            total += x[step % 6] * (count % 5)
            if step % 20 == 0:
                print(step)
        return total

    value, _ = native(f)(X)
    assert capsys.readouterr().out == "0\n20\n40\n60\n"
    assert value == pytest.approx(f(X))
    assert watch.in_python


@pytest.mark.parametrize("last", [700, 5000])
def test_a_progress_bar_ends_where_python_leaves_it(watch, last):
    def f(x, shown):
        total = 0.0
        bar = tqdm.trange(3000, file=shown)
        for step in bar:
            total = math.sin(total) * 0.5 + x[step % 6]
            if step == last:
                break
        return total

    ours, theirs = io.StringIO(), io.StringIO()
    value, _ = native(f)(X, ours)
    assert value == pytest.approx(f(X, theirs))
    assert re.findall(r"\d+/3000", ours.getvalue())[-1] == re.findall(r"\d+/3000", theirs.getvalue())[-1]
    watch.assert_all_native()


def test_draws_of_the_random_module_are_floats(watch):
    def f(x):
        random.seed(1)
        total = 0.0
        for each in x:
            for other in x:
                total = math.sin(total) + each * other
            total *= random.gauss(0, 1)
        return total

    check(native(f), X)
    watch.assert_all_native()


@pytest.mark.filterwarnings("error")
def test_an_errstate_that_only_silences_costs_nothing(watch):
    def f(x):
        total = 0.0
        for each in x:
            with np.errstate(divide="ignore"):
                total += each * np.exp(np.log(np.float64(0.0) * total)) + each * each
        return total

    derivative = native(f)
    assert derivative(X)[0] == pytest.approx(X @ X)
    assert "__enter__" not in derivative.source_for(X)
    watch.assert_all_native()


def test_a_variable_is_read_again_only_if_it_may_have_changed():
    rate = s2sgrad.Variable(0.5)

    def steps():
        for each in (2.0, 3.0, 4.0):
            rate.assign(each)
            yield

    def f(x, items):
        for _ in items:
            for _ in range(9):
                x = x + 0.0 * math.sin(x)
            x = x * rate
        return x

    derivative = native(f)
    assert derivative(1.0, range(3)) == (0.125, 0.125)
    assert derivative(1.0, steps()) == (24.0, 24.0)


def test_a_handler_runs_in_the_kernel(watch):
    def f(x):
        total = 0.0
        for each in x:
            try:
                total += math.sqrt(each)
            except ValueError:
                total *= each
        return total

    check(native(f), X)
    watch.assert_all_native()


DRAWS = {
    "normal": lambda rng: rng.normal(1.0, 2.0),
    "uniform": lambda rng: rng.uniform(),
    "poisson": lambda rng: rng.poisson(30.0),
    "exponential": lambda rng: rng.exponential(2.0),
    "array": lambda rng: rng.standard_normal(3).sum(),
    "asked of NumPy": lambda rng: rng.triangular(0.0, 1.0, 2.0),
}


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_the_stream_of_numpy(watch, make, name):
    draw = DRAWS[name]

    def f(x, rng):
        total = 0.0
        for step in range(41):
            for each in x:
                total = math.sin(total) * each + 0.1 * each * math.cos(each)
            total += x[step % 6] * draw(rng)
        return total

    ours, theirs = make(5), make(5)
    value, gradient = native(f)(X, ours)
    assert_allclose(gradient, differences(f, X, theirs), rtol=1e-5, atol=1e-6)
    assert value == pytest.approx(f(X, theirs), rel=1e-12)
    assert_array_equal(ours.standard_normal(3), theirs.standard_normal(3))
    watch.assert_all_native()


def test_a_global_that_an_iterator_assigns_is_read_on_each_trip():
    def steps():
        global gain
        for gain in (2.0, 3.0, 4.0):  # noqa: B007
            yield

    def f(x, items):
        for _ in items:
            x = x * gain
        return x

    assert s2sgrad.value_and_grad(f, backend="numba")(1.0, steps()) == (24.0, 24.0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that raises a signal")
def test_an_interrupt_stops_a_kernel_and_leaves_the_derivative_usable(watch):
    def f(x, steps):
        busy = 0.5
        for _ in range(steps):
            busy = math.cos(busy)
        return x * busy

    derivative = native(f)
    expected = derivative(2.0, 100)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            derivative(2.0, 2 * 10**9)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert derivative(2.0, 100) == expected == pytest.approx((f(2.0, 100), f(1.0, 100)))
    watch.assert_all_native()
