"""`.explain`: which sources are connected, and the cause and line for the others. `# here` marks each line."""

import dataclasses
import linecache
import runpy
from pathlib import Path

import numpy as np
import pytest

from s2sgrad import GradientTape, Module, Variable, function, grad, hessian, hvp, jvp, no_gradient, stop_gradient

X = np.array([1.5, -2.5])
GAIN = 2.0


def verdict(explanation, name):
    source = explanation[name]
    if source.connected != "always":
        assert source.file == __file__
        assert linecache.getline(source.file, source.line).rstrip().endswith("# here")
        assert source.why in str(explanation)
    return source.connected, source.cause


def unused(x, y):  # here
    return y


def result_unused(x, y):
    h = x * y
    np.sum(h)  # here
    return y


def rebound(x, y):
    print(x)
    x = y * 2  # here
    return x


def stop(x):
    return stop_gradient(x)  # here


def stopped_in_a_helper(x, y):
    return np.sum(stop(x * y) * y)


@no_gradient
def opaque(x):
    return x * 2


def declared(x, y):
    return opaque(x) * y  # here


def only_compared(x, y):
    return y if x[0] > 0 else -y  # here


def stored_as_integers(x, y):
    counts = np.zeros(2, int)
    counts[:] = x  # here
    return counts * y


def overwritten_in_a_list(x, y):
    items = [x, y]
    items[0] = y  # here
    return items[0]


def one_arm(x, y):
    if y > 0:  # here
        y = y * x
    return y


def both_arms_by_other_names(x, y):
    a = b = 0.0
    if y > 0:
        a = x
    else:
        b = x * 2
    return a + b


def other_arm_raises(x, y):
    total = np.zeros(2)
    if y < 0:
        raise ValueError
    total += x
    return total


def loop_of_unknown_length(x, y):
    while y < 0:  # here
        y = y + x[0]
    return y


def loops_that_run(x, y):
    for i in range(len(x)):
        for _ in range(50):
            y = y + x[i]
    return y


def returns_from_a_loop(x, y):
    for item in x:
        if item > y:
            return item
    return x[0]


def gathered_in_a_list(x, y):
    items = []
    for item in x:
        items.append(item * y)
    return sum(items)


def recursion(x, y):
    return x if y < 0 else sum(map(recursion, [x], [y - 1]))  # here


@pytest.mark.parametrize(
    ("f", "connected", "cause"),
    [
        (unused, "never", "never used"),
        (result_unused, "never", "never used"),
        (rebound, "never", "rebound"),
        (stopped_in_a_helper, "never", "stop_gradient"),
        (declared, "never", "no_gradient"),
        (only_compared, "never", "no_gradient"),
        (stored_as_integers, "never", "integer or string"),
        (overwritten_in_a_list, "never", "rebound"),
        (one_arm, "on some paths", "branch"),
        (both_arms_by_other_names, "always", None),
        (other_arm_raises, "always", None),
        (loop_of_unknown_length, "on some paths", "empty loop"),
        (loops_that_run, "always", None),
        (returns_from_a_loop, "always", None),
        (gathered_in_a_list, "always", None),
        (recursion, "on some paths", "decided at run time"),
    ],
)
def test_cause(f, connected, cause):
    derivative = grad(f)
    assert verdict(derivative.explain(X, 1.0), "x") == (connected, cause)
    assert connected == "on some paths" or (derivative(X, 1.0) is None) == (connected == "never")


@dataclasses.dataclass
class Settings:
    scale: float
    count: int


def nested(p):  # here
    return p["a"][-1] * p["settings"].scale + stop_gradient(p["b"])  # here


def test_a_nest_is_explained_leaf_by_leaf():
    explanation = grad(nested).explain({"a": [1.0, X], "b": 2.0, "settings": Settings(1.0, 2), "none": None})
    assert [(source.name, *verdict(explanation, source.name)) for source in explanation.sources] == [
        ("p['a'][0]", "never", "never used"),
        ("p['a'][1]", "always", None),
        ("p['b']", "never", "stop_gradient"),
        ("p['settings'].scale", "always", None),
        ("p['settings'].count", "never", "integer or string"),
    ]
    with pytest.raises(KeyError, match=r"p\['b'\]"):
        explanation["b"]


def test_a_long_list_is_explained_in_a_few_lines():
    explanation = grad(lambda p: sum(item["w"] ** 2 for item in p)).explain([{"w": 1.0, "b": 2.0} for _ in range(99)])
    assert {(source.name[-5:], source.connected) for source in explanation.sources} == {
        ("['w']", "always"),
        ("['b']", "never"),
    }
    assert "`p[0]['w']`, 97 more and `p[98]['w']` are always connected." in str(explanation)
    assert len(str(explanation).splitlines()) < 10


def test_without_arguments_each_source_is_explained_whole():
    explanation = grad(one_arm, wrt=("x", "y")).explain()
    assert [verdict(explanation, name) for name in "xy"] == [("on some paths", "branch"), ("always", None)]


def test_every_transform_explains_the_function_itself():
    for explanation in (
        jvp(unused, wrt=(0, 1)).explain(X, 1.0, tangents=(X, 1.0)),
        hvp(unused, wrt=(0, 1)).explain(X, (X, 1.0), 1.0),
        hessian(unused, wrt=(0, 1)).explain(X, 1.0),
        hessian(unused, wrt=(0, 1)).explain(),
    ):
        assert [verdict(explanation, name) for name in "xy"] == [("never", "never used"), ("always", None)]


def test_locals_and_globals_are_explained():
    def f(x):
        kept = x * GAIN
        lost = x * x
        y = kept * lost
        lost = 0.0  # here
        return y

    explanation = grad(f, wrt=["GAIN", "kept", "lost"]).explain(1.0)
    found = [verdict(explanation, source.name) for source in explanation.sources]
    assert found == [("always", None), ("always", None), ("never", "rebound")]


def test_explaining_runs_nothing(capsys):
    grad(rebound).explain(X, 1.0)
    assert capsys.readouterr().out == ""


class Model(Module):
    def __init__(self):
        self.used, self.frozen, self.idle = Variable(1.0), Variable(2.0, trainable=False), Variable(3.0)
        self.total = Variable(0.0)


def test_the_sources_of_a_tape():
    def f(model, plain, late, maybe, written):  # here
        with GradientTape() as tape:  # here
            early = late * 2  # here
            tape.watch([late, written])
            if plain > 0:  # here
                tape.watch(maybe)
            model.total.assign(written)  # here
            hidden = model.used * model.frozen * plain
            y = hidden * early * maybe * model.total
        return tape.gradient(y, [model.variables, plain, late, maybe, written, hidden])

    explanation = function(f).explain(Model(), 1.0, 2.0, 3.0, 4.0)
    assert {source.name: verdict(explanation, source.name) for source in explanation.sources} == {
        "model.frozen": ("never", "not trainable"),
        "model.idle": ("never", "never used"),
        "model.total": ("always", None),
        "model.used": ("always", None),
        "plain": ("never", "not watched"),
        "late": ("never", "not watched"),
        "maybe": ("on some paths", "branch"),
        "written": ("never", "written to a Variable"),
        "hidden": ("always", None),
    }


def test_a_variable_that_a_later_trip_replaces():
    @function
    def f(x):
        gradients = []
        for _ in range(2):
            with GradientTape() as tape:
                y = x * x
            gradients.append(tape.gradient(y, x))
            x = x + 1  # here
        return gradients

    assert f(Variable(2.0)) == [4.0, None]
    assert verdict(f.explain(Variable(2.0)), "x") == ("on some paths", "Variable replaced")


def test_nested_tapes_are_explained_in_turn():
    @function
    def f(x, y):
        with GradientTape() as outer:
            with GradientTape() as inner:
                z = x * y
            slope = inner.gradient(z, x)
        return outer.gradient(slope, [x, y])

    explanation = f.explain(Variable(1.0), Variable(2.0))
    assert [each.name for each in explanation.sources] == ["x", "x", "y"]
    assert explanation.sources[0].connected == "always"
    assert str(explanation).count("For line") == 2


def test_the_example_shows_every_cause(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "why_none.py"), run_name="__main__")
    output = capsys.readouterr().out
    causes = "never used|rebound|stop_gradient|no_gradient|integer or string|written to a Variable|Variable replaced"
    for cause in f"{causes}|not watched|not trainable|not recorded|branch|empty loop".split("|"):
        assert f'[{cause}]\ngradient: None; with unconnected_gradients="zero": [0. 0.]\n' in output
