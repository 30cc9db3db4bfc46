"""A refusal points at the user's line, comes as early as it can, and lists every reason."""

import linecache
import runpy
import traceback
from pathlib import Path

import numpy as np
import pytest
from scipy import special
from support.indirection import indirectly

import s2sgrad
from s2sgrad import NoGradientError, TransformError, grad, stop_gradient, value_and_grad, vjp

NO_ENTRY = "gradient registry has no entry for: "


def reactance(radius, k):
    return special.struve(1, 2 * k * radius) / (k * radius)


def loss(radius, k, measured):
    return np.sum((reactance(radius, k) - measured) ** 2)


def refused(action, kind=TransformError):
    with pytest.raises(kind) as caught:
        action()
    return caught.value


def line_of(error):
    return linecache.getline(error.file, error.line).strip()


@pytest.mark.parametrize("transform", [grad, value_and_grad, vjp])
def test_the_decorator_says_what_where_why_and_what_to_do(transform):
    error = refused(lambda: transform(loss), NoGradientError)
    assert isinstance(error, TransformError) and isinstance(error, LookupError)
    assert (error.file, error.line) == (__file__, reactance.__code__.co_firstlineno + 1)
    lines = str(error).splitlines()
    assert lines[:7] == [
        NO_ENTRY + "scipy.special.struve",
        "",
        f'  File "{__file__}", line {loss.__code__.co_firstlineno + 1}, in loss',
        "    return np.sum((reactance(radius, k) - measured) ** 2)",
        f'  File "{__file__}", line {error.line}, in reactance',
        "    return special.struve(1, 2 * k * radius) / (k * radius)",
        "           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^",
    ]
    assert " ".join(lines[7:]) == (
        "Its second argument depends on `radius`, and its result reaches the value that `loss` returns. "
        "Give it a rule with @register_gradient(special.struve), or wrap the call in stop_gradient(...) "
        "to treat it as a constant. numerical_gradient(special.struve) makes a rule of differences. "
        "A function of yours can bring its own with @custom_gradient, and check_grad tests any of them."
    )


def test_raised_for_a_branch_that_may_never_be_taken():
    def function(x):
        if x > 1e300:
            return special.struve(0, x)
        return x

    assert line_of(refused(lambda: grad(function), NoGradientError)) == "return special.struve(0, x)"


def test_raised_for_a_path_through_a_write_in_a_loop():
    def function(x):
        out = np.zeros(3)
        for i in range(3):
            out[i] = special.struve(i, x)
        return out

    assert line_of(refused(lambda: grad(function), NoGradientError)) == "out[i] = special.struve(i, x)"


def test_every_op_is_listed_once_in_the_first_line():
    def function(x):
        a = special.struve(0, x)
        b = special.itstruve0(a)
        return b + special.modstruve(0, x) + special.struve(1, x)

    message = str(refused(lambda: grad(function), NoGradientError))
    headline = message.splitlines()[0]
    assert headline.startswith(NO_ENTRY)
    assert sorted(headline.removeprefix(NO_ENTRY).split(", ")) == [
        f"scipy.special.{name}" for name in ("itstruve0", "modstruve", "struve")
    ]
    assert message.count("in function\n") == 4


def test_diagnostics_of_different_kinds_are_listed_together():
    def function(x):
        a = float(str(x))
        b = special.struve(0, x)
        c = eval("x * x")
        return a + b + c

    message = str(refused(lambda: grad(function)))
    for line in ("a = float(str(x))", "b = special.struve(0, x)", 'c = eval("x * x")'):
        assert line in message


def unused_result(x, y):
    special.struve(0, x)
    return 2 * x


@pytest.mark.parametrize(
    "function",
    [
        unused_result,
        pytest.param(lambda x, y: 2 * x + special.struve(0, y), id="no source reaches it"),
        pytest.param(lambda x, y: 2 * x + stop_gradient(special.struve(0, x)), id="cut after"),
        pytest.param(lambda x, y: 2 * x + special.struve(0, stop_gradient(x)), id="cut before"),
        pytest.param(lambda x, y: 2 * x + np.floor(special.struve(0, x)), id="floor"),
        pytest.param(lambda x, y: 2 * x if special.struve(0, x) > 0 else x, id="condition"),
    ],
)
def test_an_op_off_every_path_needs_no_rule(function):
    assert value_and_grad(function)(1.0, 2.0) == (function(1.0, 2.0), 2.0)


def test_an_op_that_reaches_only_aux_needs_no_rule():
    assert grad(lambda x: (2 * x, special.struve(0, x)), has_aux=True)(1.0) == (2.0, special.struve(0, 1.0))


def test_a_function_passed_in_is_checked_on_first_use():
    derivative = grad(lambda x, f: f(x, 1.0))
    error = refused(lambda: derivative(1.0, reactance), NoGradientError)
    assert str(error).startswith(NO_ENTRY + "scipy.special.struve")
    assert line_of(error).startswith("return special.struve(1,")
    assert derivative(1.0, np.multiply) == 1.0


def test_a_method_of_an_argument_is_checked_on_first_use():
    class Piston:
        def response(self, x):
            return special.struve(1, x)

    derivative = grad(lambda x, model: model.response(x))
    for _ in range(2):
        assert line_of(refused(lambda: derivative(1.0, Piston()), NoGradientError)) == "return special.struve(1, x)"


def test_a_helper_defined_later_is_checked_on_first_use():
    @grad
    def derivative(x):
        return later(x)

    def later(x):
        return special.struve(2, x)

    assert line_of(refused(lambda: derivative(1.0), NoGradientError)) == "return special.struve(2, x)"


def test_an_op_as_the_function_itself():
    error = refused(lambda: grad(special.itstruve0)(1.0), NoGradientError)
    assert str(error).startswith(NO_ENTRY + "scipy.special.itstruve0")
    assert error.file == __file__


def test_a_handler_in_the_function_does_not_swallow_a_refusal():
    def function(x, ops):
        try:
            return ops.pop()(x)
        except Exception:
            return x

    refused(lambda: grad(function)(1.0, [np.sin, special.itstruve0]), NoGradientError)


def test_a_function_without_source_says_so():
    assert "source" in str(refused(lambda: grad(eval("lambda x: x * x"))(1.0)))


async def coroutine(x):
    return x


def test_unsupported_syntax_is_located():
    error = refused(lambda: grad(coroutine)(1.0))
    assert error.file == __file__
    assert "async def coroutine" in str(error)


@pytest.mark.parametrize(
    "action",
    [lambda: grad(loss), lambda: grad(lambda x, f: f(x, 1.0))(1.0, reactance), lambda: grad(coroutine)(1.0)],
    ids=["decorator", "first use", "syntax"],
)
def test_the_traceback_does_not_show_the_compiler(action):
    error, package = refused(action), Path(s2sgrad.__file__).parent
    files = {Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)}
    assert {file.name for file in files if package in file.parents} <= {"transforms.py", "derivative.py"}
    assert error.__cause__ is None and (error.__context__ is None or error.__suppress_context__)
    assert str(package) not in str(error)


def test_a_function_past_the_limit_of_size_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("s2sgrad.frontend.lower._MOST_BYTECODE", 1000)
    script = tmp_path / "long.py"
    script.write_text("def long(x):\n" + "    x = x * x + 1.0\n" * 200 + "    return x\n")
    with pytest.raises(s2sgrad.TransformError, match="`long` is too long") as refused:
        s2sgrad.grad(runpy.run_path(str(script))["long"])
    assert refused.value.line == 1


def test_a_function_from_a_namespace_with_no_name_is_refused_with_advice():
    namespace = {}
    exec("def square(x): return x * x", namespace)
    with pytest.raises(s2sgrad.TransformError, match="the source of `square` was not kept"):
        s2sgrad.grad(namespace["square"])


def test_loops_nested_deeper_than_python_compiles_are_refused_by_the_decorator_at_the_loop(tmp_path):
    def nest(name, innermost):
        loops = "".join(f"{' ' * depth}for _ in range(n):\n" for depth in range(1, 13))
        return f"def {name}(x, n):\n{loops}{' ' * 13}x = {innermost}\n return x\n"

    script = tmp_path / "deep.py"
    script.write_text(nest("inner", "x * x") + nest("outer", "inner(x, n)"))
    error = refused(lambda: grad(runpy.run_path(str(script))["outer"]))
    assert "this loop is nested too deeply" in str(error)
    assert error.line == 10


def first(items, depth):
    return items[0] if depth == 0 else indirectly(first, items, depth - 1)


def adds_to_a_stopped_item(x, depth):
    items = [2 * x]
    seen = first(items, depth)
    total = stop_gradient(items)[0]
    total += x
    return np.sum(total * seen)


def test_adding_in_place_to_a_stopped_item_is_refused_only_if_it_is_an_array():
    derivative = grad(adds_to_a_stopped_item)
    assert derivative(2.0, 1) == 1 * 4 + 6 * 2
    assert "`stop_gradient` is written to" in str(refused(lambda: derivative(np.ones(2), 1)))
