"""Names are read when the derivative is called, and the text differentiated is the text that runs."""

import importlib.util
import sys
import types

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from support.indirection import indirectly
from support.oracle import at_run_time, check
from support.rule_checker import define

from s2sgrad import TransformError, grad, jvp, value_and_grad, vjp

SCALE = 2.0
CALLS = 0
SETTINGS = types.SimpleNamespace(scale=2.0)
THIS = sys.modules[__name__]


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


def activation(x):
    return x**2


def layer(x):
    return 10.0 * activation(x)


def weighted(x):
    total = 0.0
    for i in range(len(x)):
        total = total + SCALE * SETTINGS.scale * x[i] ** 2
    return total


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_a_global_is_read_at_each_call_whatever_its_type(monkeypatch, backend):
    derivative, x = grad(weighted, backend=backend), np.arange(50.0)
    for scale in (2.0, 5.0, 3, 4, True, np.array([1.0, 2.0])):
        monkeypatch.setattr(THIS, "SCALE", scale)
        assert_allclose(derivative(x), 4 * np.sum(scale) * x)


def test_an_attribute_of_a_global_is_read_at_each_call(monkeypatch, backend):
    derivative, x = grad(weighted, backend=backend), np.arange(50.0)
    for scale in (2.0, 5.0):
        monkeypatch.setattr(SETTINGS, "scale", scale)
        assert_allclose(derivative(x), 4 * scale * x)


def test_cells_are_read_at_each_call(backend):
    def function(x):
        total = 0.0
        for i in range(trips):
            total += weights[i] * x if linear else weights[i] * x**2
        return total

    trips, linear, weights = 2, True, np.array([1.0, 2.0, 4.0])
    derivative = grad(function, backend=backend)
    assert derivative(5.0) == 3.0
    trips = 3
    assert derivative(5.0) == 7.0
    linear = False
    assert derivative(5.0) == 70.0
    weights[0] = 2.0
    assert derivative(5.0) == 80.0


def test_closures_of_one_definition_keep_their_own_cells():
    def power(n):
        return lambda x: x**n

    derivatives = [grad(power(n)) for n in (2, 3)]
    assert [derivative(2.0) for derivative in derivatives] == [4.0, 12.0]


def test_a_pullback_uses_the_globals_of_its_call(monkeypatch):
    _, pullback = vjp(lambda x: SCALE * x)(1.0)
    monkeypatch.setattr(THIS, "SCALE", 5.0)
    assert pullback() == 2.0


def test_writes_to_globals_and_cells_happen_once(monkeypatch):
    def function(x):
        global CALLS
        nonlocal calls
        CALLS += 1
        calls += 2
        return CALLS * calls * x

    calls = 0
    monkeypatch.setattr(THIS, "CALLS", 0)
    derivative = grad(function)
    assert [derivative(1.0), derivative(1.0), CALLS, calls] == [2.0, 8.0, 2, 4]


def test_a_redefined_helper_is_transformed_again(monkeypatch, backend):
    derivative = value_and_grad(lambda x: layer(x), backend=backend)
    assert derivative(2.0) == (40.0, 40.0)
    monkeypatch.setattr(THIS, "activation", lambda x: x**3)
    assert derivative(2.0) == (80.0, 120.0)
    monkeypatch.setattr(THIS, "activation", np.exp)
    assert derivative(2.0) == approx((10 * np.exp(2.0), 10 * np.exp(2.0)))


def test_a_helper_whose_code_or_defaults_are_replaced_in_place():
    """This is how IPython's autoreload updates a function."""

    def helper(x, k=2.0):
        return k * x

    def replacement(x, k):
        return k * x**2

    derivative = grad(lambda x: helper(x))
    assert derivative(5.0) == 2.0
    helper.__defaults__ = (3.0,)
    assert derivative(5.0) == 3.0
    helper.__code__ = replacement.__code__
    assert derivative(5.0) == 30.0


def test_a_redefined_method_is_transformed_again():
    class Model:
        def predict(self, x):
            return 2.0 * x

    derivative, model = grad(lambda x, model: model.predict(x)), Model()
    assert derivative(5.0, model) == 2.0
    Model.predict = lambda self, x: x**2
    assert derivative(5.0, model) == 10.0
    model.predict = lambda x: x**3
    assert derivative(5.0, model) == 75.0


def test_a_global_that_comes_to_shadow_a_builtin(monkeypatch):
    derivative = grad(lambda x: abs(x))
    assert derivative(-3.0) == -1.0
    monkeypatch.setattr(THIS, "abs", activation, raising=False)
    assert derivative(-3.0) == -6.0


def test_a_missing_global_is_a_name_error_until_it_is_defined(monkeypatch):
    derivative = grad(lambda x: SCALE * x)
    assert derivative(1.0) == 2.0
    monkeypatch.delattr(THIS, "SCALE")
    with pytest.raises(NameError, match="SCALE"):
        derivative(1.0)
    monkeypatch.undo()
    assert derivative(1.0) == 2.0


def test_a_helper_reads_the_globals_of_its_own_module(tmp_path):
    path = tmp_path / "library.py"
    path.write_text("SCALE = 7.0\ndef scaled(x):\n    return SCALE * x\n")
    library = imported(path)
    derivative = grad(lambda x: SCALE * library.scaled(x))
    assert derivative(1.0) == 14.0
    library.SCALE = 11.0
    assert derivative(1.0) == 22.0


def test_differentiating_adds_no_names_to_the_module(backend):
    before = dict(vars(THIS))
    grad(weighted, backend=backend)(np.ones(50))
    assert vars(THIS) == before


@pytest.mark.parametrize("name", ["outer", "inner"])
@pytest.mark.parametrize("edit", [("2.0", "3.25"), ("2.0 * x", "2.0 ** x")], ids=["constant", "operator"])
def test_a_file_changed_after_import_is_refused(tmp_path, name, edit):
    path = tmp_path / "edited.py"
    path.write_text("def inner(x):\n    return 2.0 * x\ndef outer(x):\n    return inner(x)\n")
    module = imported(path)
    path.write_text(path.read_text().replace(*edit))
    with pytest.raises(TransformError, match="changed") as caught:
        grad(getattr(module, name))(1.0)
    assert str(path) in str(caught.value)


def test_a_derivative_made_before_its_file_changed_keeps_to_the_code_that_runs(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def function(x):\n    return 2.0 * x\n")
    derivative = grad(imported(path).function)
    path.write_text("def function(x):\n    return 3.25 * x\n")
    assert_array_equal(derivative(np.ones(2)), [2.0, 2.0])
    assert grad(imported(path).function)(1.0) == 3.25


def test_cells_of_a_jupyter_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path))
    kernel, client = start_new_kernel(cwd=str(tmp_path))

    def shown(cell):
        messages = []
        client.execute_interactive(cell, output_hook=lambda message: messages.append(message["content"]), timeout=60)
        return "".join(each.get("text") or each.get("evalue", "") for each in messages).strip()

    try:
        assert shown("from s2sgrad import grad\nscale = 2.0\ndef helper(x):\n    return x**2") == ""
        assert shown("@grad\ndef slope(x):\n    return scale * helper(x)\nprint(slope(3.0))") == "12.0"
        assert shown("scale = 10.0\nprint(slope(3.0))") == "60.0"
        assert shown("def helper(x):\n    return x**3\nprint(slope(3.0))") == "270.0"
        message = shown("from scipy import special\n@grad\ndef piston(x):\n    return special.struve(1, x)")
        assert message.startswith("gradient registry has no entry for: scipy.special.struve")
        assert "line 4, in piston\n    return special.struve(1, x)" in message
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


LENT = np.zeros(3)


def store_square(array, x):
    array[0] = x * x


def times_lent(x):
    return LENT[0] * x


def lent_item():
    return LENT[0]


def unforeseen(function, i):
    """A choice between functions alone would be inlined."""
    return [function, "text"][i]


def read_by_the_lender(x, i):
    unforeseen(store_square, i)(LENT, x)
    return LENT[0] * x


def read_by_another_piece(x, i):
    unforeseen(store_square, i)(LENT, x)
    return unforeseen(times_lent, i)(x)


def read_by_unseen_code(x, i):
    unforeseen(store_square, i)(LENT, x)
    return unforeseen(lent_item, i)() * x


def test_a_source_written_into_a_global_argument_reaches_the_caller():
    assert grad(read_by_the_lender)(2.0, 0) == 12.0


@pytest.mark.parametrize("function", [read_by_another_piece, read_by_unseen_code])
def test_a_source_written_into_a_global_argument_is_refused_if_it_could_be_read_by_name(function):
    derivative = grad(function)
    for _ in range(2):
        with pytest.raises(TransformError, match="the global `LENT` carries"):
            derivative(2.0, 0)


LATEST = 0.0


def descend(x, depth):
    global LATEST
    if depth:
        LATEST = np.sin(x * depth + LATEST)
        indirectly(descend, x, depth - 1)


@pytest.mark.parametrize("x", [0.3, np.array([0.3, -1.2])])
def test_each_level_of_a_recursion_assigns_a_global(x):
    def f(x):
        global LATEST
        LATEST = x * x
        descend(x, 3)
        return np.sum(x * LATEST)

    slope = (f(x + 1e-6) - f(x - 1e-6)) / 2e-6
    assert np.sum(grad(f)(x)) == pytest.approx(slope)
    assert jvp(f)(x, tangents=x * 0 + 1)[1] == pytest.approx(slope)


@pytest.mark.parametrize("value", ["x[1] ** 2", "2.0"])
@pytest.mark.parametrize("target", ["latest", "holder.value", "table['value']", "items[0]"])
def test_a_run_time_call_overwrites_what_its_caller_stored_in_a_global(target, value):
    names = {"holder": types.SimpleNamespace(value=0.0), "table": {"value": 0.0}, "items": [0.0], "latest": 0.0}
    names["at_run_time"] = at_run_time
    names["overwrite"] = define(f"def f(x):\n    global latest\n    {target} = {value}\n    return x[2]\n", names)
    text = f"def f(x):\n    global latest\n    {target} = x[0]\n    return at_run_time(overwrite, x) * {target}\n"
    check(define(text, names))


SCRATCH, HOLDER = np.zeros(2), types.SimpleNamespace(value=0.0, other=0.0)
BACKWARDS, HOLDERS, UNRELATED = SCRATCH[::-1], [HOLDER], np.zeros(2)


@pytest.mark.parametrize("read", [lambda x: BACKWARDS @ x[:2], lambda x: HOLDERS[0].value * x[0]])
def test_a_run_time_call_that_reads_a_stored_source_under_another_name_is_refused(read):
    def f(x):
        SCRATCH[:], HOLDER.value = x[:2], x[2]
        return at_run_time(read, x)

    with pytest.raises(TransformError, match="has two names"):
        grad(f)(np.ones(3))


def test_globals_that_come_to_share_memory_between_calls_are_refused(monkeypatch):
    def read(x):
        return UNRELATED @ x

    def f(x):
        SCRATCH[:] = x
        return at_run_time(read, x) + x[0]

    gradient = grad(f)
    assert_array_equal(gradient(np.ones(2)), [1, 0])
    monkeypatch.setattr(THIS, "UNRELATED", SCRATCH)
    with pytest.raises(TransformError, match="has two names"):
        gradient(np.ones(2))


def test_a_run_time_call_fills_an_argument_and_an_attribute_of_its_caller():
    def fill(x):
        SCRATCH[0], HOLDER.other = x[0] ** 2, x[1] ** 2

    def f(x, buffer):
        HOLDER.value, HOLDER.other = x[2], 0.0
        at_run_time(fill, x)
        return buffer[0] * HOLDER.value * HOLDER.other

    check(f, fresh=lambda: [SCRATCH])


def fills_scratch(x):
    SCRATCH[0] = x[0] ** 2


class Filler:
    fill = staticmethod(fills_scratch)

    def __init__(self, x):
        fills_scratch(x)


FILLERS = [fills_scratch, np.sum]


@pytest.mark.parametrize(
    "chosen",
    [
        lambda k: np.sum if k else fills_scratch,
        lambda k: np.poly1d if k else Filler,
        lambda k: FILLERS[k],
        lambda k: [*FILLERS, "text"][k],
        lambda k: unforeseen(fills_scratch, k),
        lambda k: unforeseen(Filler, k),
        lambda k: {0: fills_scratch, 1: np.sum}[k],
        lambda k: getattr(Filler, "empty" if k else "fill"),
    ],
)
def test_a_function_that_is_chosen_at_run_time_fills_an_argument_of_its_caller(chosen):
    def f(x, buffer):
        chosen(int(x[0]))(x)
        return buffer[0] * x[1]

    check(f, fresh=lambda: [SCRATCH])
