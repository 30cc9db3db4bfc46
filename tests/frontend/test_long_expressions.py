"""Flat expressions of many terms, such as computer algebra writes."""

import importlib
import itertools
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from s2sgrad import grad, jvp, value_and_grad

_serial = itertools.count()


@pytest.fixture
def function_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(expression):
        name = f"long_expression_{next(_serial)}"
        (tmp_path / f"{name}.py").write_text(f"def f(x):\n    return {expression}\n")
        importlib.invalidate_caches()
        return importlib.import_module(name).f

    return write


def sum_of_squares(count):
    return " + ".join(f"x[{n}] * x[{n}]" for n in range(count))


@pytest.mark.parametrize("count", [600, pytest.param(2500, marks=pytest.mark.sampled(one_in=10))])
def test_a_long_sum(function_of, count):
    x, limit = np.linspace(1, 2, count), sys.getrecursionlimit()
    value, gradient = value_and_grad(function_of(sum_of_squares(count)))(x)
    assert_allclose(value, x @ x)
    assert_allclose(gradient, 2 * x)
    assert sys.getrecursionlimit() == limit


@pytest.mark.sampled(one_in=5)
def test_a_long_product_in_both_modes(function_of):
    f = function_of("x" + " * x / 1.001" * 700)
    assert_allclose([grad(f)(1.001), jvp(f)(1.001, tangents=1.0)[1]], 701)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("link", ["and", "or", "<"])
def test_a_long_chain_of_conditions(function_of, link):
    terms = [f"x[{n}]" if link == "<" else f"x[{n}] > 0" for n in range(300)]
    derivative = grad(function_of(f"2 * x[0] if {f' {link} '.join(terms)} else 3 * x[0]"))
    x = np.linspace(1, 2, 300)
    assert [derivative(x)[0], derivative(-x)[0]] == [2, 3]
    x[200] = -1
    assert derivative(x)[0] == (2 if link == "or" else 3)


@pytest.mark.sampled(one_in=3)
def test_the_work_of_compiling_a_sum_grows_with_its_length(function_of):
    def work(count):
        f, calls, before = function_of(sum_of_squares(count)), itertools.count(), sys.getprofile()
        sys.setprofile(lambda *_: next(calls))
        try:
            grad(f)(np.ones(count))
        finally:
            sys.setprofile(before)
        return next(calls)

    work(2)
    assert work(400) < 4.4 * work(100)
