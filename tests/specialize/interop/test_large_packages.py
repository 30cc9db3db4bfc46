"""A package that is compiled in pieces, or whose types are lost, gives the same derivatives and the same effects."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.kernels import differences
from support.packages import X, check, in_pieces

from s2sgrad import NoGradientError, TransformError, grad, hessian, jvp
from s2sgrad.driver import pipeline

ARMS = {
    "a chain of elif": """
        def f(x):
            if x[0] > 5:
                y = np.log(x)
                z = y[0]
            elif x[0] > 1:
                y, z = np.cos(x), 2.0
                y[0] = z * y[1]
            else:
                y = x * x[1]
                z = y[2]
            return np.sum(y) * z
    """,
    "a variable that only one arm binds": """
        def f(x):
            gain = x[0]
            if x[1] > 1:
                extra = x[2] ** 2
                if x[3] > 9:
                    gain = 0.0
            try:
                return gain * extra
            except NameError:
                return gain
    """,
    "every kind of jump": """
        def f(x):
            total = 0.0
            for each in x:
                if each < 0.5:
                    total = total + each**3
                    continue
                if each > 2.5:
                    total = total * each
                    if total > 50:
                        return total
                    break
                total = total + np.sin(each)
            else:
                total = 0.0
            return total * x[0]
    """,
    "variables that closures share": """
        def f(x):
            level = x[0]

            def raised():
                nonlocal level
                level = level * x[1]

            if x[2] > 0.5:
                raised()
                level = level + sum(level * each for each in x)
            raised()
            return level
    """,
    "what follows a handled error": """
        TABLE = {"a": 2.0}

        def f(x, key="b"):
            try:
                return TABLE[key] * x[0]
            except KeyError:
                pass
            y = np.exp(x)
            return y[0] * y[1]
    """,
    "an assignment that a handler reads": """
        def f(x):
            y = x[0]
            try:
                if x[1] > 1:
                    y = x[1] ** 2
                    raise ValueError
            except ValueError:
                y = y * x[2]
            return y
    """,
    "a number that is given an axis": """
        def lifted(number):
            return number[None, ...]

        def f(x):
            return np.sum(lifted(np.sum(x * x)) * x)
    """,
    "a method of a base, on an object of unknown class": """
        class Base:
            def scale(self, x, power=1):
                return self.gain * x**power

        class Model(Base):
            pass

        def make(x):
            model = Model()
            model.gain = x[0]
            return model

        def f(x):
            model = make(x) if x[0] > 0 else None
            return np.sum(super(Model, model).scale(x, power=2))
    """,
    "recursion from an arm": """
        def f(x, depth=3):
            if depth:
                y = np.sin(x)
                return x[0] * f(y, depth - 1)
            return np.sum(x)
    """,
    "an object that is filled in arms": """
        class State:
            def __init__(self, x):
                self.x, self.energy, self.history = x, 1.0, [2.0]
                if x[0] < 1:
                    self.energy = np.sum(x**2)
                    self.history.append(self.energy)

        def f(x):
            state = State(x)
            return state.energy * state.history[-1] * state.x[1]
    """,
}


@pytest.mark.parametrize("name", ARMS)
def test_arms_that_wait_until_they_are_reached(name, install):
    published = install(ARMS[name])
    with in_pieces():
        derivative = grad(lambda x: published.f(x))
        for x in (X, X[::-1].copy(), 4 * X):
            assert_allclose(derivative(x), differences(published.f, x), rtol=1e-5, atol=1e-7)
        assert_allclose(jvp(lambda x: published.f(x))(X, tangents=X)[1], differences(published.f, X) @ X, rtol=1e-5)


def test_a_second_derivative_through_arms(install):
    published = install("def f(x):\n    if x[0] > 0:\n        y = x**3\n        return np.sum(y)\n    return 0.0")
    with in_pieces():
        assert_allclose(hessian(lambda x: published.f(x))(X), np.diag(6 * X))


def test_an_arm_that_is_never_reached_needs_no_rule_and_the_rest_runs_once(install, capsys):
    published = install("""
        def f(x):
            print("once")
            if x > 10:
                y = special.struve(0, x)
                return y * x
            return x * x
    """)
    with in_pieces():
        derivative = grad(lambda x: published.f(x))
        assert derivative(3.0) == 6.0
        assert capsys.readouterr().out == "once\n"
        with pytest.raises(NoGradientError, match=r"special\.struve"):
            derivative(11.0)


def test_the_tables_of_a_package_stay_constants_beside_a_source(install):
    published = install("""
        KNOTS = np.array([0.5, 1.5])

        def weigh(x, knots):
            return np.sum(x) * np.sum(special.struve(0, knots))

        def f(x):
            return weigh(x, KNOTS) * np.sum(special.struve(1, KNOTS))
    """)
    with in_pieces():
        check(lambda x: published.f(x))


@pytest.mark.parametrize("buffer", ["SPACE", "TABLE['rows'][0]"])
def test_a_source_that_a_piece_leaves_in_those_tables_is_not_taken_for_a_constant(buffer, install):
    published = install(f"""
        SPACE, TABLE = np.zeros(5), {{"rows": [np.zeros(5)]}}

        def fill(out, x):
            out[:] = x * x

        def f(x):
            fill({buffer}, x)
            return np.sum({buffer})
    """)
    with in_pieces(), pytest.raises(TransformError, match="among its global data"):
        grad(lambda x: published.f(x))(X)


OBSERVED = np.array([1.0, 0.0, 2.0, 1.0, 3.0])


def test_a_global_of_the_users_may_be_put_in_a_container_beside_a_source(install):
    published = install("""
        def note(named, name, value):
            named[name] = value

        def check(named):
            for name in named:
                if len(named[name]) != 5:
                    raise ValueError(f"{name} is {named[name]}")

        def f(y, x):
            named = {"y": y}
            note(named, "x", x)
            check(named)
            return np.sum((named["x"] - named["y"]) ** 2)
    """)
    with in_pieces():
        assert_allclose(grad(lambda x: published.f(OBSERVED, x))(X), 2 * (X - OBSERVED))


def test_text_that_tells_of_a_source_spoils_no_option(install):
    published = install("""
        import decimal, unicodedata

        def convert(x, mode, note):
            return np.asarray(x, device=mode) * len(unicodedata.normalize("NFKD", note)[:2])

        def parse(note):
            return float(note)

        def f(x):
            return np.sum(convert(x, "".join(["c", "pu"]), f"at {x[0]}") ** 2)

        def parse_first(notes):
            return float(notes[0])

        ROUND_TRIPS = [
            lambda x: parse(f"{x[0]}"),
            lambda x: parse_first([f"{x[0]}"]),
            lambda x: parse_first(f"{x[0]} m".split()),
            lambda x: parse(decimal.Decimal(str(x[0]))),
        ]
    """)
    with in_pieces():
        check(lambda x: published.f(x))
        for round_trip in published.ROUND_TRIPS:
            with pytest.raises(TransformError, match="comes back from text"):
                grad(round_trip)(X)


def test_a_formula_that_is_called_more_often_than_it_is_copied(install):
    terms = " + ".join(f"np.sin({n} * t)" for n in range(60))
    calls = " * ".join(f"series(x[{n % 5}] + {n})" for n in range(12))
    published = install(f"def series(t): return {terms}\ndef f(x): return {calls}")
    check(lambda x: published.f(x))
    assert "check_class" in grad(lambda x: published.f(x)).source_for(X)


def test_a_counter_does_not_compile_the_function_at_each_call(install, monkeypatch):
    published = install("""
        class Model:
            made = 0

        def f(x):
            Model.made += 1
            return Model.made * x * x
    """)
    derivative, compiled, compile_derivative = grad(lambda x: published.f(x)), [], pipeline.compile_derivative
    monkeypatch.setattr(pipeline, "compile_derivative", lambda each: compiled.append(each) or compile_derivative(each))
    assert [derivative(1.0) for _ in range(6)] == [2.0, 4.0, 6.0, 8.0, 10.0, 12.0]
    assert len(compiled) <= 2


def test_a_closure_that_a_library_makes_carries_its_sources_to_another_piece(install):
    published = install("""
        __name__ = "scipy.published"

        def _twice(function, x):
            return function(function(x))

        def f(x):
            gain = x[0]
            return np.sum(_twice(lambda y: gain * np.sin(y), x)) if gain > 0 else 0.0
    """)
    with in_pieces():
        check(lambda x: published.f(x))
