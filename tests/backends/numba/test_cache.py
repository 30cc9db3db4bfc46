"""The disk cache of compiled kernels."""

import io
import os
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import s2sgrad
from s2sgrad.backends.numba import kernel
from s2sgrad.backends.numba.codegen import cache, machine

pytest.importorskip("numba")
X = np.linspace(0.0, 1.0, 30)
kept = []  # machine code that other tests may still run


def squares(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i] * x[i]
    return total


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("S2SGRAD_CACHE", str(tmp_path / "cache"))
    return cache.folder()


@pytest.fixture
def compilations(monkeypatch):
    """Counts the kernels that LLVM is asked to compile, in a process that keeps none."""
    texts, real = [], machine._compiled

    def counted(text):
        texts.append(text)
        return real(text)

    def load(module):
        kept.append(dict(machine._loaded))
        machine._loaded.clear()
        return machine.load(module)

    monkeypatch.setattr(machine, "_compiled", counted)
    monkeypatch.setattr(kernel, "load", load)
    return texts


def check_squares(x=X):
    np.testing.assert_allclose(s2sgrad.grad(squares, backend="numba")(x), 2 * x, 1e-6)


def test_only_new_code_and_new_types_are_compiled(home, compilations):
    check_squares()
    check_squares()
    assert len(compilations) == 1
    check_squares(X[::2])
    np.testing.assert_allclose(s2sgrad.grad(cubes, backend="numba")(X), 3 * X**2)
    assert len(compilations) == len(list(home.iterdir())) == 3


def test_a_damaged_entry_is_made_again(home, compilations):
    check_squares()
    (entry,) = home.iterdir()
    content = entry.read_bytes()
    entry.write_bytes(content[:-100] + bytes(100))
    check_squares()
    check_squares()
    assert len(compilations) == 2


def test_processes_that_start_together_agree_and_leave_an_entry_for_the_next(home, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, numpy as np, s2sgrad\n"
        "from s2sgrad.backends.numba.codegen import machine\n"
        "if sys.argv[1:]:\n"
        "    machine._compiled = lambda *_: sys.exit('compiled again')\n"
        "def f(x):\n"
        "    total = 0.0\n"
        "    for i in range(len(x)):\n"
        "        total += i * x[i]\n"
        "    return total\n"
        "print(s2sgrad.grad(f, backend='numba')(np.ones(50)).sum())\n"
    )
    racing = [subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [each.communicate(timeout=300)[0] for each in racing] == ["1225.0\n"] * 2
    assert len(list(home.iterdir())) == 1
    assert subprocess.check_output([sys.executable, script, "cached"], text=True, timeout=300) == "1225.0\n"


def test_a_folder_that_cannot_be_made_only_turns_it_off(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("S2SGRAD_CACHE", str(tmp_path / "file" / "below"))
    check_squares()


def test_where_it_lives(tmp_path, monkeypatch):
    monkeypatch.setenv("S2SGRAD_CACHE", "off")
    assert cache.folder() is None
    monkeypatch.delenv("S2SGRAD_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder().parent == tmp_path / "s2sgrad"


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_what_others_could_have_written_is_not_read(home):
    cache.write("key", b"code")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home, home / "key")] == [0o700, 0o600]
    assert cache.read("key") == b"code"
    for path in (home / "key", home):
        path.chmod(0o777)
        assert cache.read("key") is None
        path.chmod(0o700)


def test_an_entry_under_another_name_is_not_read(home):
    cache.write("one", b"code")
    (home / "one").rename(home / "other")
    assert cache.read("other") is None


def test_the_entries_used_longest_ago_make_room(home, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.write(key, bytes(1000))
        os.utime(home / key, (age, age))
    cache.read("a")
    cache.write("c", bytes(1000))
    assert sorted(path.name for path in home.iterdir()) == ["a", "c"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compilation_says_so_on_a_terminal(home, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(cache, "_PATIENCE", 0.0)
    with cache._announced():
        time.sleep(0.3)
    assert ("compiling loops" in stream.getvalue()) is is_terminal
