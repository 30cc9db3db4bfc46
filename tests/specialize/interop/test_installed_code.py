"""Packages that users cannot edit are read as they are."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, optimize, signal, special, stats
from support.kernels import differences
from support.oracle import at_run_time
from support.packages import X, check

from s2sgrad import NoGradientError, TransformError, grad, hessian, jvp, stop_gradient
from s2sgrad.runtime import status

GLUE = {
    "a list built step by step": """
        def f(x, *extra, **options):
            parts = [x]
            parts.append(2 * x)
            parts += [each**2 for each in parts]
            last = parts.pop()
            parts[0] = last * parts[-1]
            return sum(np.sum(each) * n for n, each in enumerate(parts, 1))
    """,
    "a list that grows in its own loop": """
        def f(x):
            parts = [x, 2 * x]
            for each in parts:
                if len(parts) < 5:
                    parts.append(np.sin(each))
            return sum(map(np.sum, parts))
    """,
    "a list that grows in one arm": """
        def f(x):
            parts = [x]
            if x[0] < 1:
                parts.append(x**2)
            return len(parts) * np.sum(parts[-1])
    """,
    "options that are popped, and put back": """
        def f(x, **options):
            options.update(power=3, gain=x[0])
            gain = options.pop("gain", 1.0)
            options["gain"] = 2.0
            del options["power"]
            return gain * np.sum(x ** options.get("power", 2)) * len(options) * options["gain"]
    """,
    "a handler that sees what its try has stored": """
        def f(x):
            parts = {"a": x}
            try:
                parts["b"] = x**2
                x[7]
                parts["c"] = x**3
            except IndexError:
                pass
            return sum(np.sum(each) for each in parts.values()) * len(parts)
    """,
    "constant lists that share their rows": """
        def f(x):
            rows = [[1], [2]]
            ordered = sorted(rows + [[0]])
            ordered[1].append(5)
            return np.sum(x**2) * sum(rows[0])
    """,
    "an array of axes that is written": """
        def f(x):
            axes = np.array([1, -1])
            axes[axes < 0] = 2
            return np.sum(x**2) if np.all(axes > 0) else np.sum(x)
    """,
    "a set that grows": """
        def f(x):
            seen = set()
            seen.add(type(x))
            for each in x:
                seen.add(each > 1)
            return len(seen) * np.sum(x**2)
    """,
    "a recursion on the rank": """
        def f(x, rank=3):
            return f(x[None] * 2, rank) if x.ndim < rank else np.sum(x**2, axis=(0, 2))
    """,
    "a cached test of a class": """
        @functools.cache
        def is_of(cls, module, name):
            return module in sys.modules and issubclass(cls, getattr(sys.modules[module], name))

        def f(x):
            return x.detach() if is_of(type(x), "no_such_library", "Tensor") else np.sum(x**3)
    """,
    "arguments bound by their signature": """
        def g(x, power=2, *, gain=3.0): ...

        def f(x):
            bound = inspect.signature(g).bind(x, gain=x[1])
            bound.apply_defaults()
            given = bound.arguments
            return given["gain"] * np.sum(given["x"] ** given["power"])
    """,
    "variables that are looked up by name": """
        def require(variables, name, shape):
            if variables[name].shape != shape:
                raise ValueError(name)

        def f(x):
            require(locals(), "x", (5,))
            if x[0] < 1:
                gain = x[1] ** 2
            else:
                other = x[2]
            for n in range(2):
                last = n * x[3]
            found = locals()
            return found["gain"] * found["last"] + ("other" in found)
    """,
    "the signature of a closure": """
        def f(x):
            form = lambda u, v: u * v * x[0]
            return np.sum(form(*[x] * len(inspect.signature(form).parameters)))
    """,
    "the fields of a dataclass": """
        @dataclasses.dataclass
        class Model:
            gain: float
            power: int = 3

        def f(x):
            model = Model(x[0])
            given = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
            return given["gain"] * np.sum(x ** given["power"])
    """,
    "a class of results that is made in the call": """
        def f(x):
            Result = collections.namedtuple("Result", ["level", "rest"])
            return Result(x[0] ** 2, x[1]).level
    """,
    "objects that are made by __new__": """
        class Pair(tuple):
            def __new__(cls, *items):
                return tuple.__new__(cls, items)

        class Box:
            @classmethod
            def of(cls, item):
                made = cls.__new__(cls)
                made.item = item
                return made

        def f(x):
            return Pair(x[0], x[1] ** 2)[1] * Box.of(x[2]).item
    """,
    "a method of a subclass of str": """
        class Channel(str):
            def limit(self, value):
                return min(value * self.gain, 5.0)

        RED = Channel("red")
        RED.gain = 2.0

        def f(x):
            return RED.limit(x[1]) ** 2
    """,
    "a subclass of float": """
        class Angle(float):
            def __new__(cls, degrees, name=""):
                made = float.__new__(cls, degrees % 360)
                made.name = name
                return made

            @property
            def radians(self):
                return self * np.pi / 180

            def sine(self):
                return np.sin(self.radians) * len(self.name)

        def f(x):
            angle = Angle(100 * x[1], "lat")
            return angle.sine() * angle * isinstance(angle, Angle)
    """,
    "an array that is made on another": """
        class Vector(np.ndarray):
            def __new__(cls, items):
                return super().__new__(cls, items.shape, float, items)

        def f(x):
            return float(np.sum(Vector(2 * x) ** 2))
    """,
    "a set of what a generator gives": """
        def f(x):
            kinds = set("large" if each > 1 else "small" for each in x)
            return len(kinds) * np.sum(x * x)
    """,
    "a matrix that SciPy may overwrite": """
        def f(x):
            return np.sum(linalg.solve(np.outer(x, x) + np.eye(5), x, assume_a="pos", overwrite_a=True))
    """,
    "a write to what is a broadcast only for other arguments": """
        def f(x):
            y = np.broadcast_to(x, (2, 5)) if x[0] > 1 else np.stack([x, x])
            if x[0] <= 1:
                y[0] = y[1] ** 2
            return np.sum(y * x)
    """,
    "an operand that is None in an arm that is not taken": """
        def f(x, slope=None):
            y = np.sum(x * x)
            return slope / y if x[0] > 0 and slope else y
    """,
    "a source that is written into one element of a 0-d array by a mask": """
        def f(x):
            return special.diric(x[0], 5)
    """,
    "a polynomial that is computed from constants": """
        def f(x):
            return (np.polynomial.Polynomial([1.0, 2.0]) / 3.0 * x[0] / x[1])(x[2])
    """,
}


@pytest.mark.parametrize("backend", ["numpy", pytest.param("numba", marks=pytest.mark.sampled(one_in=3))])
@pytest.mark.parametrize("name", GLUE)
def test_what_is_worked_out_early_is_what_python_computes(name, backend, install):
    published = install(GLUE[name])
    check(lambda x: published.f(x), backend=backend)


def test_code_that_a_package_generates_is_not_said_to_have_changed(install):
    published = install("exec(compile('def f(x): return x * x', __file__, 'exec'))")
    with pytest.raises(TransformError, match="is not in the file that it names"):
        grad(lambda x: published.f(x))(2.0)


def test_a_file_that_a_package_runs_in_a_bare_namespace(install, tmp_path):
    plugin = tmp_path / "site-packages" / "plugin.py"
    plugin.write_text("class Gas:\n    def energy(self, t):\n        return 1.5 * t * t\n")
    published = install(f"""
        found = {{}}
        with open({str(plugin)!r}) as file:
            exec(compile(file.read(), file.name, "exec"), found)
        GAS = found["Gas"]()
    """)
    assert grad(lambda t: published.GAS.energy(t))(2.0) == 6.0


@pytest.mark.parametrize("write", ["base[0] += 0.0 * x[1]", "y[0] += x[1]"])
def test_a_broadcast_in_a_package_is_not_read_across_a_write(write, install):
    published = install(f"""
        def f(x):
            base = 2 * x
            y, _ = np.broadcast_arrays(base, x)
            {write}
            return np.sum(y * base)
    """)
    with pytest.raises(TransformError, match="across a write"):
        grad(lambda x: published.f(x))(X)


def test_a_float_of_a_subclass_keeps_no_source_in_an_attribute(install):
    published = install("""
        class Length(float):
            pass

        def f(x):
            length = Length(x)
            length.error = x * x
            return length.error
    """)
    with pytest.raises(TransformError, match="more than a label"):
        grad(lambda x: published.f(x))(2.0)


def test_settings_that_change_between_calls_are_seen(install):
    published = install("""
        MODE, TABLE, NAMES, LOCAL = "square", {"power": 2}, {"a"}, threading.local()

        def get(name):
            return TABLE[name]

        def f(x):
            y = x ** sys.modules[__name__].get("power") if MODE == "square" else np.sin(x)
            return np.sum(y) * getattr(LOCAL, "gain", 1) * (2 if "b" in NAMES else 1)
    """)
    derivative = grad(lambda x: published.f(x))
    changes = [
        lambda: None,
        lambda: published.TABLE.update(power=3),
        lambda: published.NAMES.add("b"),
        lambda: setattr(published.LOCAL, "gain", 5),
        lambda: setattr(published, "MODE", "sine"),
    ]
    for change in changes:
        change()
        assert_allclose(derivative(X), differences(published.f, X), rtol=1e-6)
    with ThreadPoolExecutor(1) as other:
        assert_allclose(other.submit(derivative, X).result(), 2 * np.cos(X))


def test_a_form_that_is_refused_in_a_branch_fails_only_the_calls_that_reach_it(install):
    published = install("""
        def f(x):
            if x < -10:
                return eval("x")
            return x**3
    """)
    derivative = grad(lambda x: published.f(x))
    assert derivative(2.0) == 12.0
    with pytest.raises(TransformError, match="by name at run time"):
        derivative(-11.0)


def test_an_op_with_no_rule_that_the_types_can_reach_fails_before_anything_runs(install, capsys):
    published = install("def f(x): return special.struve(0, x) if x > 10 else x")

    def f(x):
        print("running")
        return published.f(x)

    with pytest.raises(NoGradientError, match=r"(?s)special.struve.*need not edit") as raised:
        grad(f)(1.0)
    assert raised.value.file == __file__
    assert capsys.readouterr().out == ""


def test_stopping_a_call_ends_the_matter(install):
    published = install("""
        def f(x):
            return eval("x") * special.struve(0, x)

        def spoil(x):
            x[0] = 0.0
            return x[1]
    """)
    assert_allclose(grad(lambda x: np.sum(x * stop_gradient(published.f(x))))(X), published.f(X))
    with pytest.raises(TransformError, match="changed an argument"):
        grad(lambda x: stop_gradient(published.spoil(x)) * np.sum(x))(X.copy())


IN_SCIPY = {
    "rosen": optimize.rosen,
    "simpson": lambda x: integrate.simpson(x**2, dx=0.5),
    "lagrange": lambda x: interpolate.lagrange(np.arange(5.0), x)(1.5),
    "skew": lambda x: stats.skew(x),
    "a sample of one number": lambda x: stats.trim_mean(x[0] ** 2, 0.1),
    "geometric mean": lambda x: stats.gmean(x),
    "result with further fields": lambda x: stats.linregress(np.arange(5.0), x).intercept_stderr,
    "response": lambda x: np.sum(np.abs(signal.freqz(x, [1.0, -0.4], worN=8)[1])),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", IN_SCIPY)
def test_scipys_python_is_read(name):
    function = IN_SCIPY[name]
    check(function)
    direction = np.array([1.0, -2.0, 0.5, 3.0, 1.5])
    assert_allclose(jvp(function)(X, tangents=direction)[1], differences(function, X) @ direction, rtol=1e-5)


SETTINGS = {"gain": 1.0}


def set_gain(gain):
    SETTINGS["gain"] = gain


def test_a_test_of_a_dtype_in_scipy_runs_none_of_the_users_code():
    def f(x):
        set_gain(x[1])
        return np.sum(signal.butter(2, x[0])[0]) * SETTINGS["gain"]

    check(f)


def test_a_second_derivative_through_scipys_python():
    assert_allclose(hessian(lambda x: optimize.rosen(x))(X), optimize.rosen_hess(X))


def test_values_that_a_statistic_leaves_out_are_refused():
    derivative = grad(lambda x: stats.skew(x, nan_policy="omit"))
    assert_allclose(derivative(X), differences(stats.skew, X), rtol=1e-5)
    with pytest.raises(TransformError, match="drops or rearranges"):
        derivative(np.append(X, np.nan))


def test_the_steps_of_an_optimiser_are_not_taken_for_its_solution():
    with pytest.raises(NoGradientError, match="golden"):
        grad(lambda a: optimize.golden(lambda t: (t - a) ** 2))(1.0)


def test_a_result_that_is_only_printed_is_not_read(capsys):
    def f(x):
        print(stats.shapiro(x).statistic > 0)
        return np.sum(x**2)

    assert_allclose(grad(f)(X), 2 * X)
    assert capsys.readouterr().out == "True\n"


def test_a_long_transform_says_on_a_terminal_what_it_reads(monkeypatch, capsys):
    monkeypatch.setattr(status, "_QUIET_FOR", -1.0)
    monkeypatch.setattr(status, "_BETWEEN_LINES", -1.0)
    grad(lambda x: optimize.rosen(x))(X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    grad(lambda x: optimize.rosen(2 * x))(X)
    shown = capsys.readouterr().err
    assert "scipy.optimize._optimize.rosen" in shown
    assert shown.endswith("\r\x1b[K")


def test_a_wrapper_that_looks_in_itself_first_and_then_in_what_it_wraps(install):
    published = install("""
        class Wrapper:
            def __init__(self, inner):
                self.inner = inner

            def __getattribute__(self, name):
                try:
                    return object.__getattribute__(self, name)
                except AttributeError:
                    return 0.0

        def f(x):
            wrappers = [Wrapper(each**2) for each in x]
            return sum(each.inner + each.other for each in wrappers)
    """)
    check(lambda x: published.f(x))


def test_floats_from_an_op_with_no_rule_may_go_to_a_dynamic_call_that_is_only_printed(capsys):
    def f(x):
        print(at_run_time(lambda y: y > 0, special.struve(0, x[0])))
        return np.sum(x**2)

    assert_allclose(grad(f)(X), 2 * X)
    assert capsys.readouterr().out == "True\n"
