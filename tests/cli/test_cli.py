"""The command line: what it prints, how it exits, and that a mistake gives no traceback."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from s2sgrad.cli.commands import main

MODEL = """\
import numpy as np
from scipy import special

from s2sgrad import grad

print("loading")
SIZE = 3


def loss(w, b, unused=0.0):
    return np.sum((w + b) ** 2)


def example():
    return np.ones(SIZE), 1.0


def exotic(x):
    return special.struve(1, x)


@grad(wrt="b")
def decorated(w, b):
    return w * b
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    (tmp_path / "my_model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*argv):
        try:
            status = main(argv)
        except SystemExit as stopped:
            status = stopped.code
        for name in ("my_model", "my_package", "my_package.model"):
            sys.modules.pop(name, None)
        out, err = capfd.readouterr()
        assert "Traceback" not in err
        return status, out, err.removeprefix("loading\n")

    return run


def defined_by(text, name):
    names = {}
    exec(text, names)
    return names[name]


def test_show_prints_source_that_runs_and_nothing_else(run):
    status, out, _ = run("show", "my_model.py:loss", "--wrt", "w,b", "--args", "example()")
    d_w, d_b = defined_by(out, "grad_loss")(np.ones(2), 1.0)
    assert (status, list(d_w), d_b) == (0, [4.0, 4.0], 8.0)


def test_a_module_is_found_by_name_and_a_package_by_its_file(run, tmp_path):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package" / "__init__.py").write_text("POWER = 3\n")
    (tmp_path / "my_package" / "model.py").write_text("from . import POWER\n\ndef f(x):\n    return x**POWER\n")
    assert run("show", "my_package.model:f") == run("show", "my_package/model.py:f")
    assert "def jvp_f(" in run("show", "my_package.model:f", "--transform", "jvp")[1]


def test_a_derivative_is_shown_as_it_is(run):
    assert defined_by(run("show", "my_model:decorated", "--args", "2.0, 3.0")[1], "grad_decorated")(2.0, 3.0) == 2.0


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("latin-1", "\n"), ("utf-8", "\r")])
def test_files_as_editors_save_them(run, tmp_path, encoding, newline):
    declared = "# coding: latin-1\n" if encoding == "latin-1" else ""
    text = f"{declared}def f(x):\n\tdébit = x * x\n\treturn débit * x"
    (tmp_path / "my model.v2.py").write_text(text, encoding=encoding, newline=newline)
    status, out, _ = run("export", "my model.v2.py:f", "--args", "1.0")
    assert status == 0
    assert defined_by(out, "grad_f")(2.0) == 12.0


def test_explain(run):
    status, out, _ = run("explain", "my_model.py:loss", "--wrt", "w,unused", "--args", "example()")
    assert status == 0
    assert "loss" in out


def test_export_then_check(run, tmp_path):
    command = ["export", "my_model.py:loss", "-o", "gradient.py", "--args", "example()"]
    assert run(*command, "--check")[::2] == (1, "stale: gradient.py is missing; export it again\n")
    assert run(*command) == (0, "", "")
    assert_allclose(runpy.run_path("gradient.py")["grad_loss"](np.ones(5), 2.0), 6.0)
    assert run(*command, "--check")[0] == 0

    before = (tmp_path / "gradient.py").read_bytes()
    (tmp_path / "my_model.py").write_text(f"# The lines move.\n{MODEL}")
    assert run(*command, "--check")[0] == 0
    (tmp_path / "my_model.py").write_text(MODEL.replace("** 2", "** 3"))
    assert run(*command, "--check")[0] == 1
    assert (tmp_path / "gradient.py").read_bytes() == before


def test_html_goes_to_a_file_or_to_the_output(run, tmp_path):
    for _ in range(2):
        assert run("show", "my_model.py:loss", "--html", "page.html")[:2] == (0, "")
    assert run("show", "my_model.py:loss", "--html")[1] == (tmp_path / "page.html").read_text()


def test_ops(run):
    status, out, _ = run("ops", "np.linalg.s*ve")
    assert status == 0
    assert ["numpy.linalg.solve", "gradient"] in [line.split()[:2] for line in out.splitlines()]
    assert "numpy.floor constant" in " ".join(run("ops", "FLOOR")[1].split())
    assert "numpy.abs " in run("ops")[1]
    assert run("ops", "no such op")[0] == 1


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("show my_model.py:exotic", 1, "NoGradientError: gradient registry has no entry for: scipy.special.struve"),
        ("show my_model.py:loss --wrt c", 1, "has no parameter 'c'"),
        ("show my_model.py", 2, "expected file.py:function"),
        ("show missing.py:loss", 2, "there is no file missing.py"),
        ("show missing.module:loss", 2, "there is no module named missing.module"),
        ("show my_model.py:los", 2, "did you mean `loss`?"),
        ("show my_model.py:SIZE", 2, "not a function"),
        ("show my_model.py:loss --wrt w+", 2, "expected names or positions"),
        ("show my_model.py:loss --wrt 1.5", 2, "wrt holds positions and names"),
        ("show my_model.py:loss --args oops(", 2, "--args raised SyntaxError"),
        ("show my_model.py:loss --args 1.0", 2, "missing a required argument: 'b'"),
        ("show my_model.py:loss --mode forward", 2, "--mode is for --transform jacobian"),
        ("show my_model.py:loss --sparse", 2, "--sparse is for --transform jacobian or hessian"),
        ("show my_model.py:decorated --wrt w", 2, "is a derivative already"),
        ("show my_model.py:loss --html my_model.py", 2, "will not replace it"),
        ("export my_model.py:loss -o my_model.py", 2, "will not replace it"),
        ("export my_model.py:loss -o nowhere/g.py", 2, "no such folder"),
        ("export my_model.py:loss --check", 2, "add -o FILE"),
        ("", 2, "usage:"),
    ],
)
def test_a_mistake_is_told_in_words(run, tmp_path, command, status, message):
    got, out, err = run(*command.split())
    assert (got, out) == (status, "")
    assert message in err
    assert (tmp_path / "my_model.py").read_text() == MODEL


@pytest.mark.parametrize(
    ("text", "message"), [("def f(:", "SyntaxError"), ("\n1 / 0", "broken.py, line 2"), ("exit(3)", "SystemExit")]
)
def test_a_file_that_fails_to_load(run, tmp_path, text, message):
    (tmp_path / "broken.py").write_text(text)
    status, _, err = run("show", "broken.py:f")
    sys.modules.pop("broken")
    assert status == 2
    assert message in err


@pytest.mark.parametrize("command", ["show", "explain", "export", "ops"])
def test_help(run, command):
    status, out, _ = run(command, "--help")
    assert (status, out.split()[:3]) == (0, ["usage:", "s2sgrad", command])


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_on_a_terminal(tmp_path, no_color):
    (tmp_path / "tiny.py").write_text("def f(x):\n    return x * x\n")
    reader, terminal = os.openpty()
    command, variables = [sys.executable, "-m", "s2sgrad", "show", "tiny.py:f"], {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(command, cwd=tmp_path, stdout=terminal, env=os.environ | variables, check=True, timeout=120)
    shown = os.read(reader, 10_000)
    os.close(reader)
    os.close(terminal)
    assert b"grad_f" in shown
    assert (b"\x1b[" in shown) is not bool(no_color)
