"""The derivative is Python source that a person can read, step through and keep."""

import ast
import io
import linecache
import os
import runpy
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from s2sgrad import grad, value_and_grad, vjp
from s2sgrad.backends.python.layout import WIDTH, wrapped

PROGRAM = """\
import math
import numpy as np
from s2sgrad import grad, value_and_grad, vjp

def step(state, rate):
    return {"u": state["u"] * rate + state["v"], "v": math.sin(state["u"])}

def simulate(x, rate, floor):
    state, history = {"u": x[0], "v": x[1]}, []
    alpha = beta = gamma = 0.0
    buffer = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] < floor:
            continue
        alpha, beta, gamma = beta + x[i], gamma * rate, math.cos(alpha)
        buffer[i] = alpha * beta
        state = step(state, rate)
        history.append(state["u"] * gamma)
    return sum(history) + np.sum(buffer**2)

def recurrence(x, rate, floor):
    alpha = beta = gamma = floor
    for i in range(len(x)):
        alpha, beta, gamma = beta + x[i], gamma * rate, math.cos(alpha)
    return alpha * beta * gamma

for function, backend in [(simulate, "numpy"), (recurrence, "numba")]:
    for transform in (grad, value_and_grad, vjp):
        derivative = transform(function, wrt=("x", "rate"), backend=backend)
        print(derivative.source, derivative.source_for(np.ones(40), 0.5, 0.0))
"""


def loss(w, x, y):
    error = x @ w - y
    return np.mean(error**2)


def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=3), rng.normal(size=(5, 3)), rng.normal(size=5)


def test_source_needs_no_call_and_runs_nothing():
    calls = []

    def function(x):
        calls.append("called")
        return x * x

    derivative = grad(function)
    for text in (derivative.source, derivative.source_for(1.0), derivative.explain(), derivative.explain(1.0)):
        assert "function" in str(text)
    assert ast.parse(derivative.source).body[-1].name == "grad_function"
    assert calls == []


def test_straight_line_code_reads_like_a_derivation():
    text = grad(loss).source_for(*data())
    lines = [line.strip() for line in text.splitlines()]
    assert "def grad_loss(w, x, y):" in lines
    assert "error = x @ w - y" in lines
    assert lines.index("# return np.mean(error**2)") < lines.index("# error = x @ w - y")
    assert "d_error" in text and "d_w" in text
    assert "tape" not in text
    assert len(ast.parse(text).body[-1].body) <= 6


@pytest.mark.parametrize("typed", [False, True], ids=["source", "source_for"])
def test_the_text_runs_by_itself(typed):
    derivative, (w, x, y), namespace = grad(loss), data(), {}
    exec(derivative.source_for(w, x, y) if typed else derivative.source, namespace)
    assert_allclose(namespace["grad_loss"](w, x, y), 2 * (x @ w - y) @ x / len(y))


@pytest.mark.parametrize("name", ["logistic", "rosenbrock", "mixture", "perceptron", "gaussian_process"])
def test_array_code_stays_short(name):
    workloads = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "workloads.py"))
    function = ast.parse(grad(workloads[name]).source_for(*workloads["arguments"](name))).body[-1]
    assert sum(isinstance(node, ast.stmt) for node in ast.walk(function)) - 1 <= 25


def test_values_are_named_after_what_makes_them():
    def function(theta, logits):
        return np.log(np.sum(np.exp(logits))) * np.exp(theta[1])

    text = grad(function, wrt=(0, 1)).source_for(np.ones(2), np.ones(3))
    for line in ("exp_logits = np.exp(logits)", "sum_exp_logits = np.sum(exp_logits)", "exp_theta1 = np.exp(theta[1])"):
        assert line in text


@pytest.mark.parametrize(
    "statement",
    [
        "x[i, j] -= {sum}",
        "a = b = f(k=[{sum}], s='(, \\' = #') if {sum} else -1",
        "return {names}",
        "for {names} in reversed(tape):",
        "if not g({sum}) == 1 and {sum} > 0:",
        "table[{sum}] = ({names}), ({sum},)",
        "raise Error({names}) from cause",
        "from module import {names}",
    ],
)
def test_a_long_statement_is_broken_without_changing_its_meaning(statement):
    names = [f"name_{n}" for n in range(30)]
    line = statement.format(names=", ".join(names), sum=" - ".join(f"{name} * 1e-3 ** -2" for name in names))
    lines, body = wrapped(line), " pass" * line.endswith(":")
    assert max(map(len, lines)) <= WIDTH
    assert ast.dump(ast.parse("\n".join(lines) + body)) == ast.dump(ast.parse(line + body))


def test_a_new_length_runs_the_same_text():
    derivative = grad(loss)
    texts = {derivative.source_for(np.ones(n), np.ones((m, n)), np.ones(m)) for m, n in [(5, 3), (4, 4), (2, 9)]}
    assert len(texts) == 1


def test_the_text_is_the_same_in_every_process(tmp_path):
    script = tmp_path / "show.py"
    script.write_text(PROGRAM)
    first, second = (
        subprocess.check_output(
            [sys.executable, script], env={**os.environ, "PYTHONHASHSEED": seed}, text=True, timeout=120
        )
        for seed in ("1", "2")
    )
    assert "def grad_simulate(" in first
    assert first == second


@pytest.mark.parametrize("transform", [grad, value_and_grad, vjp])
def test_a_traceback_shows_the_line_of_generated_code(transform):
    derivative, args = transform(loss), (np.ones(3), np.ones((5, 4)), np.ones(5))
    with pytest.raises(ValueError, match="matmul") as caught:
        derivative(*args)
    linecache.checkcache()
    frame = traceback.extract_tb(caught.tb)[-1]
    assert "x @ w" in frame.line
    assert derivative.source_for(*args).splitlines()[frame.lineno - 1].strip() == frame.line


def test_pdb_stops_in_generated_code_lists_it_and_shows_the_users_names():
    import pdb

    derivative, args = grad(loss), (np.ones(1), np.full((1, 1), 3.0), np.ones(1))
    derivative(*args)

    class Debugger(pdb.Pdb):
        def stop_here(self, frame):
            return frame.f_code.co_name == "grad_loss" and super().stop_here(frame)

        def break_anywhere(self, frame):
            return True

    commands, screen = io.StringIO("step\nnext\np error.tolist()\nlonglist\ncontinue\n"), io.StringIO()
    tracer = sys.gettrace()
    try:
        result = Debugger(stdin=commands, stdout=screen, nosigint=True, readrc=False).runcall(derivative, *args)
    finally:
        sys.settrace(tracer)
    assert_allclose(result, [12.0])
    for expected in ("-> error = x @ w - y", "[2.0]", "# return np.mean(error**2)"):
        assert expected in screen.getvalue()


def test_strings_stay_text():
    def function(x, log):
        log.append("quote ' and \" and ''' and \"\"\" and \\ {braces} # hash\nlog.clear()\r\x00\u2028é")
        log.append(f"{{{len(log)!r:>{len(log) + 2}}}}'\"\\\n")
        log.append(b"'\"\n\xff")
        y = x * len("""one
log.clear()
        \"\"\" three""")
        return y * y

    plain, log = [], []
    value, derivative = function(1.0, plain), value_and_grad(function)
    assert derivative(1.0, log) == (value, 2 * value)
    assert log == plain
    ast.parse(derivative.source)


@pytest.mark.parametrize("text", ["a'b\"c", "line\nbreak", "'''\"\"\"\\", "{0}", "class", ""], ids=repr)
def test_keys_keywords_and_function_names_stay_text(text):
    def function(p, **options):
        return p[text] * options[text]

    function.__name__ = function.__qualname__ = text
    assert grad(function, wrt={text: 0})({text: 2.0}, **{text: 3.0}) == {text: {text: 3.0}}


def test_the_users_names_do_not_collide_with_generated_ones():
    def function(x, d_x, np, tape):
        float = range = 0.0
        for len in (1.0, 2.0):
            d_float = x * d_x * len
            grad_function, range = d_float**2, range + np * x
            float += grad_function * tape
        return float + range

    assert grad(function, wrt=(0, 1, 2, 3))(2.0, 3.0, 5.0, 7.0) == (1270.0, 840.0, 4.0, 180.0)
