"""Side effects, singularities, threads, long runs and missing extras."""

import gc
import logging
import math
import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from s2sgrad import grad, value_and_grad, vjp

pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::RuntimeWarning")]
LOG = logging.getLogger(__name__)


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


def output_of(program):
    return subprocess.check_output([sys.executable, program], text=True, timeout=120).strip()


# Side effects happen once


def chatty(x):
    print("start")
    for i in range(2):
        x = x * x
        print(f"trip {i}: {x:.1f}", x)
        LOG.warning("x is %s", x)
    return x


@pytest.mark.parametrize("transform", [grad, value_and_grad, vjp])
def test_prints_and_logging(transform, backend, capsys, caplog):
    result = transform(chatty, backend=backend)(2.0)
    if transform is vjp:
        assert result[1]() == result[1]() == 32.0
    assert capsys.readouterr().out == "start\ntrip 0: 4.0 4.0\ntrip 1: 16.0 16.0\n"
    assert caplog.messages == ["x is 4.0", "x is 16.0"]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_random_draws(make, backend):
    def function(x, rng):
        rng.random()
        for _ in range(3):
            x = x * rng.random() * rng.random()
        return x

    plain, rng = make(0), make(0)
    slope = function(1.0, plain)
    assert grad(function, backend=backend)(2.0, rng) == approx(slope)
    assert rng.random() == plain.random()


def test_draws_from_the_global_generator(backend):
    np.random.seed(0)
    noise, following = np.random.normal(size=3), np.random.random()
    np.random.seed(0)
    assert_array_equal(grad(lambda x: x * np.random.normal(size=3), backend=backend)(np.ones(3)), noise)
    assert np.random.random() == following


def test_an_exception_comes_out_once_with_the_writes_before_it(backend):
    def function(x, visits):
        total = 0.0
        for i in range(len(x)):
            visits[i] += 1
            if x[i] < 0:
                raise ValueError("negative", i)
            total += x[i] ** 2
        return total

    visits = np.zeros(3, int)
    with pytest.raises(ValueError) as caught:
        grad(function, backend=backend)(np.array([1.0, -1.0, 1.0]), visits)
    assert caught.value.args == ("negative", 1)
    assert_array_equal(visits, [1, 1, 0])


@pytest.mark.parametrize(
    ("function", "x", "kind"),
    [
        (lambda x: math.log(x), -1.0, ValueError),
        (lambda x: x + 1.0 / 0.0, 1.0, ZeroDivisionError),
        (lambda x: x + math.exp(1000.0), 1.0, OverflowError),
        (lambda x: x[0] + x[5], np.ones(2), IndexError),
        (lambda x: np.sum(x + np.ones(3)), np.ones(2), ValueError),
        (lambda x: x["b"], {"a": 1.0}, KeyError),
    ],
    ids=["domain", "division", "overflow", "index", "broadcast", "key"],
)
def test_grad_raises_what_the_function_raises_though_it_needs_no_value(function, x, kind, backend):
    derivative = grad(function, backend=backend)
    with pytest.raises(kind):
        derivative(x)


def test_a_bad_index_in_a_loop_writes_nothing_beyond_the_array(backend):
    def function(x, out):
        for i in range(len(x)):
            out[i] = x[i] ** 2
        return np.sum(out)

    memory = np.zeros(100)
    with pytest.raises(IndexError):
        grad(function, backend=backend)(np.ones(100), memory[:50])
    assert_array_equal(memory, np.repeat([1.0, 0.0], 50))


# Singularities


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (lambda x: math.sqrt(x), 0.0, math.inf),
        (lambda x: x**0.5, 0.0, math.inf),
        (lambda x: math.asin(x), 1.0, math.inf),
        (lambda x: math.acos(x), 1.0, -math.inf),
        (lambda x: 1.0 / x, 1e-200, -math.inf),
        (lambda x: x**-1, 1e-200, -math.inf),
        (lambda x: math.atan(x), 1e200, 0.0),
        (lambda x: math.tanh(x), 1000.0, 0.0),
        (lambda x: 0.0**x, 2.0, 0.0),
        (lambda x: abs(x), 0.0, 0.0),
    ],
    ids=["sqrt", "root", "asin", "acos", "divide", "inverse", "atan", "tanh", "zero base", "abs"],
)
def test_the_derivative_raises_nothing_of_its_own(function, x, slope):
    assert value_and_grad(function)(x) == (function(x), slope)


def test_an_infinite_slope_in_a_loop(backend):
    def function(x):
        total = 0.0
        for i in range(len(x)):
            total += math.sqrt(x[i])
        return total

    assert_array_equal(grad(function, backend=backend)(np.array([0.0, 4.0])), [np.inf, 0.25])


def masked_by_a_write(x):
    y = np.sqrt(x)
    y[x <= 0] = 0.0
    return y


def masked_in_a_loop(x):
    roots, total = np.sqrt(x), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            total += roots[i]
    return total


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: np.where(x > 0, np.sqrt(x), 0), id="where"),
        pytest.param(lambda x: np.where(x > 0, x / np.exp(0.5 * np.log(x)), 0), id="where after a chain"),
        pytest.param(lambda x: np.sqrt(x)[x > 0], id="mask"),
        pytest.param(lambda x: np.sqrt(x)[2], id="index"),
        pytest.param(lambda x: np.sqrt(x)[2:], id="slice"),
        pytest.param(lambda x: np.maximum(np.log(np.abs(x)), 1.0), id="maximum"),
        pytest.param(lambda x: np.clip(np.sqrt(np.abs(x)), 1.5, 3.0), id="clip"),
        pytest.param(lambda x: np.max(np.sqrt(np.abs(x))), id="max"),
        masked_by_a_write,
        masked_in_a_loop,
    ],
)
def test_an_element_that_is_not_selected_contributes_exactly_zero(function, backend):
    assert_allclose(grad(function, backend=backend)(np.array([-1.0, 0.0, 4.0])), [0.0, 0.0, 0.25])


def test_a_singularity_that_reaches_the_target_stays_loud(backend):
    assert_array_equal(grad(lambda x: np.sqrt(x) ** 2, backend=backend)(np.array([0.0, 4.0])), [np.nan, 1.0])


# Many calls


def product(x):
    out = np.ones(len(x) + 1)
    for i in range(len(x)):
        out[i + 1] = out[i] * math.sqrt(x[i]) ** 2
    return out[-1]


def test_threads_share_a_derivative_from_its_first_call(backend):
    derivative, barrier = grad(product, backend=backend), threading.Barrier(4, timeout=60)

    def work(n):
        x = np.linspace(0.5, 1.5, 10 + n, dtype=[np.float64, np.float32][n % 2])
        barrier.wait()
        for _ in range(50):
            gradient = derivative(x)
            assert gradient.dtype == x.dtype
            assert_allclose(gradient, np.prod(x) / x, rtol=1e-4)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_share_a_pullback(backend):
    x = np.linspace(0.5, 1.5, 200)
    _, pullback = vjp(product, backend=backend)(x)
    cotangents = np.arange(1.0, 41.0)
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(pullback, cotangents)), np.outer(cotangents, np.prod(x) / x))


def test_a_call_after_one_that_raised_midway(backend):
    derivative = grad(product, backend=backend)
    for _ in range(2):
        with pytest.raises(ValueError):
            derivative(np.array([2.0, 3.0, -1.0, 5.0]))
        assert_allclose(derivative(np.array([2.0, 3.0, 5.0])), [15.0, 10.0, 6.0])


@pytest.mark.parametrize("transform", [grad, vjp])
def test_live_objects_do_not_grow_with_calls(transform, backend):
    derivative = transform(lambda x, f: product(f(x)), backend=backend)

    def live_after(calls):
        for n in range(calls):
            derivative(np.ones(2 + n % 50), lambda x, n=n: x + n)
            with pytest.raises(ValueError):
                derivative(-np.ones(2), np.positive)
        gc.collect()
        return len(gc.get_objects())

    before = live_after(100)
    assert live_after(1000) - before < 100


def test_a_derivative_keeps_neither_its_arguments_nor_itself_alive(backend):
    derivative, x = grad(product, backend=backend), np.ones(3)
    derivative(x)
    argument, itself = weakref.ref(x), weakref.ref(derivative)
    del x
    gc.collect()
    assert argument() is None
    del derivative
    gc.collect()
    assert itself() is None


def test_a_million_trips(backend):
    def compound(rate, trips):
        balance = 1.0
        for _ in range(trips):
            balance = balance * rate
        return balance

    rate, trips = 1.000001, 1_000_000
    assert grad(compound, backend=backend)(rate, trips) == approx(trips * rate ** (trips - 1))


# Extras


def test_the_numpy_back_end_imports_neither_numba_nor_scipy(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import sys, numpy, s2sgrad\n"
        "slope = s2sgrad.grad(lambda x: numpy.sum(x * x))(3.0)\n"
        "print(slope, [name for name in ('numba', 'llvmlite', 'scipy') if name in sys.modules])\n"
    )
    assert output_of(program) == "6.0 []"


def test_asking_for_numba_without_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)
    with pytest.raises(ImportError, match=r"s2sgrad\[numba\]"):
        grad(product, backend="numba")
