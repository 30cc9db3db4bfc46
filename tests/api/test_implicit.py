"""`implicit`, and what `explain` says of a loop that lacks it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from support.oracle import check_orders

from s2sgrad import TransformError, grad, implicit, jacobian, value_and_grad, vmap

pytestmark = pytest.mark.sampled(one_in=3)


def bisection(level, power=3.0, *, tolerance=1e-13):
    low, high = -1.0, 9.0
    while high - low > tolerance:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * abs(middle) ** (power - 1) + middle < level else (low, middle)
    return low


@implicit(lambda x, level, power=3.0: x * abs(x) ** (power - 1) + x - level)
def root_of(level, power=3.0, *, tolerance=1e-13):
    return eval("bisection")(level, power, tolerance=tolerance)


def test_a_bisection_has_the_slopes_of_its_root(backend):
    check_orders(lambda p: root_of(p[0], power=p[1], tolerance=1e-14), [3.0, 2.5], backend=backend)


def test_the_value_is_the_solvers_own():
    value, slope = value_and_grad(root_of)(2.0, tolerance=1e-6)
    assert value == bisection(2.0, tolerance=1e-6) == root_of(2.0, tolerance=1e-6) and type(value) is float
    assert slope == approx(0.25, rel=1e-5)
    assert grad(root_of)(0.0) == approx(1.0)


def test_it_composes():
    assert_allclose(vmap(grad(root_of))(np.array([2.0, 10.0])), [1 / 4, 1 / 13])
    assert pickle.loads(pickle.dumps(grad(root_of)))(2.0) == approx(0.25)


def balance(u, source):
    padded = np.pad(u, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 5 * u + source


@pytest.mark.parametrize("side", [3, 12])
def test_a_relaxation_that_starts_at_its_solution(side):
    def relax(source):
        u = np.zeros_like(source)
        while np.max(np.abs(balance(u, source))) > 1e-13:
            u += balance(u, source) / 5
        return u

    solve = implicit(balance)(relax)
    assert_allclose(grad(lambda source: np.sum(solve(source)))(np.zeros((side, side))), relax(np.ones((side, side))))


def test_several_results_of_a_solver_that_is_marked_inside_the_function():
    def function(p):
        @implicit(lambda found: (found[0] * p[0] - np.sum(found[1]), found[1] ** 2 - p))
        def solve():
            return np.sum(np.sqrt(p)) / p[0], np.sqrt(p)

        total, roots = solve()
        return total * roots[1]

    check_orders(function, [2.0, 3.0], lambda p: np.sum(np.sqrt(p)) / p[0] * np.sqrt(p[1]))


class Pipe:
    def __init__(self, drag):
        self.drag = drag

    @implicit(lambda flow, self, head: self.drag * flow**2 - head)
    def flow(self, head):
        return float(np.roots([self.drag, 0.0, -head]).max())


def test_a_method():
    assert grad(lambda drag: Pipe(drag).flow(8.0))(2.0) == approx(-0.5)


@pytest.mark.parametrize("unit", [1.0, 1e-12])
def test_what_is_no_solution_has_no_slope(unit):
    solve = implicit(lambda x, a: a * x - unit)(lambda a: 0.7 * unit / a)
    assert np.isnan(grad(solve)(2.0))
    assert np.isnan(
        jacobian(implicit(lambda x, a: np.full(2, x[0] + x[1] - a))(lambda a: np.full(2, a / 2)))(1.0)
    ).all()


def overwriting(x):
    x += 1.0
    return x


@pytest.mark.parametrize(
    ("solver", "residual", "problem"),
    [
        (overwriting, lambda y, x: y - x - 1, "writes to an argument"),
        (lambda x: (x, 3), lambda y, x: y[0] - x, "floats alone"),
        (lambda x: x, lambda y: y, "does not take its result and its arguments"),
        (lambda x: x, lambda y, x: np.sum(y - x), "1 equations in 2 unknowns"),
    ],
)
def test_mistakes_are_located(solver, residual, problem):
    solve = implicit(residual)(solver)
    with pytest.raises(TransformError, match=problem) as caught:
        grad(lambda x: solve(x * 1.0)[0])(np.ones(2))
    assert caught.value.file == __file__


def test_a_source_that_reaches_the_solver_alone_is_refused():
    with pytest.raises(TransformError, match="not to its residual"):
        grad(lambda x: root_of(2.0, tolerance=x))(1e-3)


def heron(a):
    x = a
    for _ in range(50):
        if abs(x * x - a) < 1e-12:
            break
        x = (x + a / x) / 2
    return x


def counted(x):
    n = 0
    while n < len(x) and n < 9:
        x, n = x * x, n + 1
    return x


def test_explain_points_out_a_loop_whose_end_depends_on_a_source():
    for report in (grad(heron).explain(), grad(heron).explain(2.0)):
        assert [each.span.text.strip() for each in report.iterations] == ["for _ in range(50):"]
        assert "@implicit" in str(report)
    assert not grad(counted).explain(np.ones(2)).iterations and not grad(root_of).explain(2.0).iterations
