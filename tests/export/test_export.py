"""An export runs without s2sgrad, checks what it assumes, and treats its file with care."""

import ast
import collections
import dataclasses
import functools
import importlib
import math
import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import casebook
import numpy as np
import pytest
from numpy.testing import assert_allclose
from run import check_against_oracle
from scipy import integrate, optimize

import s2sgrad
from s2sgrad import TransformError, grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp
from s2sgrad.export import files
from s2sgrad.export.helpers import Helpers
from s2sgrad.export.module import Module, Unexportable

X = np.array([0.5, -1.0, 2.0])
SCALE = 2.0


@pytest.fixture
def exported(tmp_path):
    def export(derivative, example=None):
        derivative.export(tmp_path / "exported.py", example)
        return load(tmp_path / "exported.py")

    return export


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write a module of the user's, and import it."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, text):
        (tmp_path / f"{name}.py").write_text("import numpy as np\n" + textwrap.dedent(text))
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module(name)

    return write


def load(path):
    names = runpy.run_path(str(path))
    (name,) = names["__all__"]
    return names[name]


def loss(w, x, y, decay=0.5):
    error = x @ w - y
    return np.mean(error**2) + decay * np.sum(w**2)


def data(rows=5):
    rng = np.random.default_rng(0)
    return rng.normal(size=3), rng.normal(size=(rows, 3)), rng.normal(size=rows)


def loss_gradient(w, x, y, decay=0.5):
    return 2 * (x @ w - y) @ x / len(y) + 2 * decay * w


def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 3
    return total


def halves(x):
    return x[0] ** 2 if len(x) == 1 else sum(map(halves, np.array_split(x, 2)))


def by_halves(x):
    return x[0] ** 2 if len(x) == 1 else by_halves(x[: len(x) // 2]) + by_halves(x[len(x) // 2 :])


def sampled_cases():
    folder = Path(casebook.__file__).with_name("cases")
    wanted = {"core": 12, "aliasing": 6, "numerics": 12, "programs_physics": 10}
    loaded = {name: [each for each in casebook.CASES if each.name.startswith(f"{name}.")] for name in wanted}
    return [
        each for name, step in wanted.items() for each in (loaded[name] or casebook.load(folder / f"{name}.py"))[::step]
    ]


@pytest.mark.parametrize("item", sampled_cases(), ids=lambda item: item.name)
def test_a_sample_of_the_acceptance_cases(exported, item):
    gradient = exported(grad(item.function, wrt=item.wrt), item.args())
    with np.errstate(all="ignore"):
        check_against_oracle(item, gradient(*item.args()))


@pytest.mark.parametrize("example", [data(), None], ids=["example", "none"])
def test_it_keeps_the_signature_and_takes_other_lengths(exported, example):
    gradient, (w, x, y) = exported(grad(loss), example), data(rows=9)
    assert_allclose(gradient(w, x, y), loss_gradient(w, x, y))
    assert_allclose(gradient(w, y=y, x=x, decay=np.float64(3)), loss_gradient(w, x, y, 3.0))


def test_every_transform(exported):
    v = np.array([1.0, 2.0, 3.0])
    assert_allclose(exported(value_and_grad(cubes), (X,))(X)[0], np.sum(X**3))
    assert_allclose(exported(vjp(cubes), (X,))(X)[1](2.0), 6 * X**2)
    assert_allclose(exported(jvp(cubes), (X,))(X, tangents=v)[1], 3 * X**2 @ v)
    assert_allclose(exported(hvp(cubes), (X, v))(X, v), 6 * X * v)
    assert_allclose(exported(hessian(cubes), (X,))(X), np.diag(6 * X))
    assert_allclose(exported(grad(grad(cubes)), (X,))(X), 6 * X)
    for mode in ("forward", "reverse"):
        assert_allclose(exported(jacobian(np.sin, mode=mode), (X,))(X), np.diag(np.cos(X)))
    assert_allclose(exported(jvp(cubes))(X, tangents=v)[1], 3 * X**2 @ v)
    assert_allclose(exported(jacobian(np.sin))(X), np.diag(np.cos(X)))


def test_compiled_loops_are_exported_and_run_in_python_where_numba_is_missing(tmp_path):
    x = np.linspace(0.0, 1.0, 50)
    grad(cubes, backend="numba").export(tmp_path / "g.py", (x,))
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "g.py"], cwd=tmp_path, check=True)
    names = runpy.run_path(str(tmp_path / "g.py"))
    assert_allclose(names["grad_cubes"](x), 3 * x**2)
    kernels = [each for each in names.values() if type(each).__name__ == "Kernel"]
    assert kernels
    assert all(each.failure is None and all(each._compiled.values()) for each in kernels)

    use = "import sys; sys.modules['llvmlite'] = sys.modules['s2sgrad'] = None; import g, numpy\n"
    use += "print(g.grad_cubes(numpy.full(50, 2.0)).sum())"
    done = subprocess.run([sys.executable, "-c", use], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "600.0\n"
    assert "loops run in Python" in done.stderr


def test_sparse_matrices_and_vmap_are_exported(exported, backend):
    x = np.linspace(1.0, 2.0, 50)
    slopes = exported(jacobian(lambda x: x[1:] * x[:-1], sparse=True, backend=backend), (x,))
    assert_allclose(slopes(x).toarray(), (np.diag(x[:-1], 1) + np.diag(np.roll(x, -1)))[:-1])
    assert_allclose(exported(hessian(cubes, sparse=True, backend=backend), (x,))(x).toarray(), np.diag(6 * x))
    each = exported(s2sgrad.vmap(grad(cubes), backend=backend), (x.reshape(5, 10),))
    assert_allclose(each(x.reshape(10, 5)), 3 * x.reshape(10, 5) ** 2)


def test_it_checks_what_an_inner_derivative_assumes(exported):
    def function(x, options):
        return np.sum(x**3) if len(options) == 2 else np.sum(x**4)

    second = exported(grad(grad(function)), (X, (1, 2)))
    assert_allclose(second(X, (3, 4)), 6 * X)
    with pytest.raises(ValueError, match=r"len\(options\) == 2"):
        second(X, (1, 2, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"w": np.ones(3, np.float32)}, r"`w` is an array of float32 .* array of float64 with shape \(2\+,\)"),
        ({"y": np.ones((5, 1))}, r"`y` is an array of float64 with shape \(5, 1\)"),
        ({"y": np.ones(1)}, r"`y` is an array of float64 with shape \(1,\)"),
        ({"x": [[1.0]]}, "`x` is of type list"),
        ({"decay": "much"}, "`decay` is of type str"),
    ],
)
def test_other_types_are_turned_away(exported, change, message):
    gradient = exported(grad(loss), data())
    with pytest.raises(TypeError, match=message):
        gradient(**dict(zip("wxy", data(), strict=True)) | change)


def test_short_axes_are_taken_where_the_code_is_the_same_for_them(exported):
    assert_allclose(exported(grad(cubes), (X,))(np.array([2.0])), [12])


def test_the_docstring_states_the_assumptions(tmp_path):
    grad(loss).export(tmp_path / "g.py", data())
    assert "- x is an array of float64 with shape (2+, 2+)" in runpy.run_path(str(tmp_path / "g.py"))["__doc__"]


def test_a_default_that_picks_a_path_is_checked(exported):
    def function(x, square=True, *, scale):
        return np.sum(x**2 if square else x) * scale

    gradient = exported(grad(function), {"x": X, "scale": 2.0})
    assert_allclose(gradient(X, scale=3.0), 6 * X)
    with pytest.raises(ValueError, match="square is left at its default"):
        gradient(X, False, scale=3.0)


def test_star_arguments_become_parameters(exported):
    def function(x, *rest, **named):
        return x * rest[0] * named["k"]

    assert exported(grad(lambda *args: args[0] * args[1]), (1.0, 2.0))(3.0, 4.0) == 4.0
    assert exported(grad(functools.partial(function, k=5.0)), (1.0, 2.0))(3.0, 4.0) == 20.0


@pytest.mark.parametrize("example", [(X.copy(), X.copy()), None], ids=["example", "none"])
def test_arguments_that_overlap_are_turned_away(exported, example):
    def function(x, work):
        work[0] = 3.0
        return np.sum(x * work)

    gradient, x = exported(grad(function), example), X.copy()
    assert_allclose(gradient(x, np.ones(3)), [3, 1, 1])
    with pytest.raises(ValueError, match="share no memory"):
        gradient(x, x)


def test_without_an_example_views_and_ranks_are_right(exported):
    def function(a):
        b = a * 1.0
        first = b[0]
        b *= 2.0
        return np.sum(first * first)

    gradient = exported(grad(function))
    assert_allclose(gradient(np.array([3.0, 1.0])), [6, 0])
    assert_allclose(gradient(np.array([[3.0], [1.0]])), [[24], [0]])
    assert gradient(np.ones(2, np.float32)).dtype == np.float32


def test_without_an_example_what_hangs_on_types_is_refused(tmp_path):
    with pytest.raises(TransformError, match="example arguments") as caught:
        grad(halves).export(tmp_path / "g.py")
    assert "map(halves" in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_function_that_calls_itself_is_exported_for_any_depth(exported):
    assert_allclose(exported(grad(by_halves), (np.ones(2),))(np.arange(12.0)), 2 * np.arange(12.0))


def test_recursion_is_exported_for_the_types_that_the_example_meets(exported):
    gradient = exported(grad(halves), (np.ones(7),))
    assert_allclose(gradient(np.arange(12.0)), 2 * np.arange(12.0))
    with pytest.raises(ValueError, match=r"line \d+ of test_export.py was not made with such arguments"):
        exported(grad(halves), (np.ones(2),))(np.ones(8))


def test_the_example_is_not_changed(exported):
    def function(x, log):
        log.append(1)
        x[0] = 0.0
        return halves(x)

    x, log = X.copy(), []
    exported(grad(function), (x, log))
    assert (x[0], log) == (0.5, [])


def test_globals_of_a_module_are_read_and_written_on_each_call(exported, module):
    model = module(
        "model_with_globals",
        """
        RATE, SQUARE, calls = 2.0, True, 0

        def loss(x):
            global calls
            calls += 1
            return np.sum(RATE * x * x) if SQUARE else np.sum(x)
        """,
    )
    gradient = exported(grad(model.loss), (X,))
    model.RATE = 5.0
    assert_allclose(gradient(X), 10 * X)
    assert model.calls == 1
    model.SQUARE = False
    with pytest.raises(ValueError, match="SQUARE is True"):
        gradient(X)


def test_the_users_classes_and_objects_are_imported(exported, module):
    model = module(
        "model_with_classes",
        """
        class Layer:
            def __init__(self, w):
                self.w = w

            def loss(self, x):
                return np.sum(self.w * x * x)

            __call__ = loss

        layer = Layer(np.ones(3))
        """,
    )
    by_weights = exported(grad(model.Layer.loss), (model.layer, X))
    assert_allclose(by_weights(model.Layer(np.zeros(3)), X).w, X * X)
    assert_allclose(exported(grad(model.layer), (X,))(X), 2 * X)
    by_input = exported(grad(model.layer.loss), (X,))
    model.layer.w = np.full(3, 4.0)
    assert_allclose(by_input(X), 8 * X)


def test_a_users_rule_is_imported(exported, module):
    model = module(
        "model_with_rule",
        """
        from s2sgrad import register_gradient

        def op(x):
            return np.round(x)

        @register_gradient(op)
        def straight_through(d, out, x):
            return d

        def loss(x):
            return np.sum(3.0 * op(x))
        """,
    )
    assert_allclose(exported(grad(model.loss), (X,))(X), 3.0)


def square_root(a):
    return optimize.brentq(lambda x: x * x - a, 0.0, 5.0)


def test_a_solver_is_exported_with_its_callback(exported):
    assert_allclose(exported(grad(square_root), (2.0,))(4.0), 0.25)


def half_life(rate):
    return integrate.solve_ivp(lambda t, y: -rate * y, (0, 9), [1.0], events=lambda t, y: y[0] - 0.5).t_events[0][0]


def test_an_integrator_is_exported_without_the_compiler(exported):
    assert_allclose(exported(grad(half_life), (2.0,))(1.0), -math.log(2), rtol=1e-3)


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Settings:
    point: Point
    table: dict


def test_what_a_closure_holds_is_written_out_and_named(tmp_path):
    weights = np.array([math.inf, -0.1, 1 / 3], np.float32)
    settings = Settings(Point(2.0, 3), {"k": [np.float32(0.1), 2j]})

    def function(x):
        return np.sum(x[1:] * weights[1:]) * settings.point.x + x[0] * settings.table["k"][0]

    grad(function).export(tmp_path / "g.py", (X,))
    assert_allclose(load(tmp_path / "g.py")(X), [np.float32(0.1), *(2.0 * weights[1:])], rtol=1e-15)
    assert "keep the values that they had at export: weights, settings" in (tmp_path / "g.py").read_text()


def test_data_that_is_written_out_and_then_changes_gives_no_stale_gradient(exported):
    history = [1.0]

    def function(x):
        (first,) = history
        history.append(2.0)
        return x * first

    gradient = exported(grad(function), (1.0,))
    assert gradient(1.0) == 1.0
    with pytest.raises(ValueError):
        gradient(1.0)


def refused():
    count, big, rng = 0, np.ones(100_000), np.random.default_rng(0)

    def counts(x):
        nonlocal count
        count += 1
        return x

    whole = np.ones(3)
    part = whole[1:]

    def through_a_view(x):
        part[0] = 5.0
        return x * whole[1]

    return [
        (through_a_view, "shares memory"),
        (counts, "assigns to `count`"),
        (lambda x: x * big[0], "too many"),
        (lambda x: x * rng.random(), "Generator"),
    ]


@pytest.mark.parametrize(("function", "message"), refused())
def test_what_cannot_stand_alone_is_refused_at_the_users_line(tmp_path, function, message):
    with pytest.raises(TransformError, match=message) as caught:
        grad(function).export(tmp_path / "g.py", (1.0,))
    assert caught.value.file == __file__


def test_what_every_call_would_refuse_is_not_exported(tmp_path):
    with pytest.raises(TransformError, match="view"):
        grad(lambda x: x.view(np.int64).copy().view(np.float64) * x).export(tmp_path / "g.py", (X,))


def test_variables_are_refused(tmp_path):
    with pytest.raises(TransformError, match="`Variable` needs s2sgrad"):
        grad(lambda v: v * v).export(tmp_path / "g.py", (s2sgrad.Variable(2.0),))


def test_the_users_names_do_not_collide_with_the_exports(exported):
    def function(expect_array, np, float, repair):
        spread = expect_array[1:] * np
        return (spread * float).max() * repair * SCALE

    assert_allclose(exported(grad(function), (X, 2.0, 3.0, 5.0))(X, 2.0, 3.0, 5.0), [0, 0, 60])


@pytest.mark.parametrize("text", ['a"""b\\', "it's\nraise SystemExit", "</script>\r\x00\u2028é", '""""'], ids=repr)
def test_text_stays_text(tmp_path, text):
    def function(p, mode=text):
        '''A docstring with """ in it.'''
        return p[text] * len(mode + "\"'\n#")

    function.__name__ = text
    path = tmp_path / "it's \"</script\n.py".replace("/", "")
    grad(function, wrt={text: 0}).export(path, ({text: 1.0},))
    assert load(path)({text: 2.0}) == {text: {text: len(text) + 4}}


def test_it_runs_with_numpy_alone_passes_ruff_and_is_the_same_in_every_process(tmp_path):
    (tmp_path / "script.py").write_text(
        textwrap.dedent("""
        import sys
        import numpy as np
        from s2sgrad import grad

        RATE = 0.5

        def relax(p, steps=3):
            u, history = p["u"].copy(), []
            for _ in range(steps):
                u[1:] = np.maximum(u[:-1] * RATE, 0.0)
                history.append(u @ u)
            return sum(history) * p["gain"]

        grad(relax).export(sys.argv[1], ({"u": np.ones(4), "gain": 1.0},))
        """)
    )
    for seed in "12":
        subprocess.run(
            [sys.executable, "script.py", f"g{seed}.py"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
    assert (tmp_path / "g1.py").read_bytes() == (tmp_path / "g2.py").read_bytes()
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "g1.py"], cwd=tmp_path, check=True)

    packages = tmp_path / "packages"
    packages.mkdir()
    for each in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / each.name).symlink_to(each)
    use = "import sys; sys.path += ['.', 'packages']; import g1, numpy\n"
    use += "print(g1.grad_relax({'u': numpy.array([2.0, 0.0]), 'gain': 1.0}, 1))"
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", use], cwd=tmp_path, text=True)
    assert output == "{'u': array([5., 0.]), 'gain': 5.0}\n"


def test_every_run_time_helper_can_be_copied():
    module = Module()
    helpers = Helpers(module, lambda value, hint: hint)
    for path in sorted(Path(s2sgrad.__file__).parent.glob("runtime/**/[a-z]*.py")):
        home = ".".join(path.with_suffix("").parts[path.parts.index("runtime") - 1 :])
        for statement in ast.parse(path.read_text()).body:
            if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                try:
                    helpers.member(home, statement.name)
                except Unexportable as error:
                    pytest.fail(f"{home}.{statement.name}: {error.problem}")
    text = "\n\n\n".join([module.header(), *helpers.texts(), *module.values])
    assert "s2sgrad" not in module.packages
    subprocess.run(
        [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F821,F811,F401", "-"],
        input=text,
        text=True,
        check=True,
    )
    exec(compile(text, "<helpers>", "exec"), {"__name__": __name__})


def test_a_file_that_it_did_not_generate_is_left_alone(tmp_path):
    for content in (b"precious = 1\n", b"", b"\xff\xfe\x00\xd8", b"x = 1\n" + files.MARKER.encode()):
        (tmp_path / "g.py").write_bytes(content)
        with pytest.raises(FileExistsError):
            grad(cubes).export(tmp_path / "g.py", (X,))
        assert (tmp_path / "g.py").read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_its_own_file_is_known_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "g.py"
    grad(cubes).export(path, (X,))
    text = path.read_text()
    path.write_text(text, encoding=encoding, newline="\r\n")
    path.chmod(0o640)
    assert files.is_current(path, text)
    grad(np.sin).export(path, (X,))
    assert_allclose(load(path)(X), np.cos(X))
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_file_of_format_1_is_known(tmp_path):
    (tmp_path / "g.py").write_text("# Generated by s2sgrad (export format 1). Exporting again replaces this file.\n")
    grad(np.sin).export(tmp_path / "g.py", (X,))
    assert_allclose(load(tmp_path / "g.py")(X), np.cos(X))


def test_a_failed_write_leaves_the_old_export(tmp_path, monkeypatch):
    grad(cubes).export(tmp_path / "g.py", (X,))

    def full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        grad(np.sin).export(tmp_path / "g.py", (X,))
    assert [each.name for each in tmp_path.iterdir()] == ["g.py"]
    assert_allclose(load(tmp_path / "g.py")(X), 3 * X**2)


def test_it_does_not_take_the_name_of_a_module_that_it_imports(tmp_path):
    with pytest.raises(ValueError, match="choose another name"):
        grad(np.sin).export(tmp_path / "numpy.py", (X,))
