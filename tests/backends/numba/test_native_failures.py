"""A kernel that fails says so once, and runs in Python. No compilation leaves a forked process stuck."""

import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from support.kernels import ragged
from support.oracle import X, check, differences

import s2sgrad
from s2sgrad import KernelWarning
from s2sgrad.backends.numba.codegen import cache
from s2sgrad.backends.numba.runtime import memory

numba = pytest.importorskip("numba")


@pytest.fixture
def rejected(monkeypatch):
    """The names of the kernels that Numba fails on."""
    names, real = {"kernel_1"}, cache.CachingDispatcher.compile

    def compile_unless_rejected(self, signature):
        if self._dispatcher.__name__ in names:
            raise numba.TypingError("Failed in nopython mode pipeline\nno such instruction\n\nand much more")
        return real(self, signature)

    monkeypatch.setattr(cache.CachingDispatcher, "compile", compile_unless_rejected)
    return names


def test_a_kernel_that_numba_rejects_warns_once_and_runs_in_python(rejected):
    derivative = s2sgrad.value_and_grad(ragged, backend="numba")
    with pytest.warns(KernelWarning, match=r"TypingError: no such instruction\).* of ragged") as caught:
        for x in (X, X + 1, np.repeat(X, 2)[::2]):
            np.testing.assert_allclose(derivative(x)[1], differences(ragged, x), atol=1e-6)
    assert len(caught) == 1
    assert "is compiled" not in str(derivative.explain(X))


def test_explain_tells_of_a_rejected_kernel_before_any_call(rejected):
    derivative = s2sgrad.value_and_grad(ragged, backend="numba")
    explanation = derivative.explain(X)
    assert [loop.compiled for loop in explanation.loops] == [False, False]
    assert "stays in Python: Numba cannot compile it (TypingError: no such instruction)" in str(explanation)
    with pytest.warns(KernelWarning):
        check(ragged, derivative=derivative)


def test_explain_tells_of_rejected_array_code(rejected):
    def f(x):
        return np.sum(np.sin(x) * x + np.cos(x) / x)

    assert "Numba cannot compile it" in str(s2sgrad.grad(f, backend="numba").explain(X))


@pytest.mark.parametrize("failing", ["kernel_1", "kernel_2"])
def test_either_sweep_may_run_in_python(rejected, failing):
    rejected.clear()
    rejected.add(failing)
    with pytest.warns(KernelWarning):
        gradient = s2sgrad.vjp(ragged, backend="numba")(X)[1]()
    np.testing.assert_allclose(gradient, differences(ragged, X), atol=1e-6)


def test_an_error_that_python_does_not_raise_is_reported(monkeypatch):
    def raising(error):
        def answer(*args):
            raise error

        return answer

    derivative = s2sgrad.value_and_grad(ragged, backend="numba")
    monkeypatch.setattr(memory, "_spare", [])
    monkeypatch.setattr(memory.Frame, "answer", raising(IndexError("stray")))
    with pytest.warns(KernelWarning, match="raises what Python does not"):
        check(ragged, derivative=derivative)
    monkeypatch.setattr(memory.Frame, "answer", raising(AssertionError("broken")))
    with pytest.raises(AssertionError, match="broken"):
        derivative(X)


def test_an_entry_that_numba_cannot_load_is_reported_and_compiled_again(monkeypatch):
    check(ragged, backend="numba")
    monkeypatch.setattr(cache, "_rebuilt", lambda *_: None.entry_point)
    with warnings.catch_warnings(record=True, action="always") as caught:
        check(ragged, backend="numba")
    assert [each.category for each in caught] == [KernelWarning]


FORKS = """
import os, signal, sys, threading, time
import numba, numpy as np, s2sgrad

def squares(x):
    total = 0.0
    for value in x:
        total += value * value
    return total

def pause(frame, event, _):
    if frame.f_code.co_name == "run_pass" and not inside.is_set():
        inside.set()
        time.sleep(1)

def work():
    sys.setprofile(pause)
    {work}(np.ones(20))

inside = threading.Event()
threading.Thread(target=work).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(100)  # ends a deadlock
    os._exit(int(s2sgrad.grad(squares, backend="numba")(np.ones(20, np.float32)).sum() != 40))
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


@pytest.mark.sampled(one_in=2)
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("work", ["s2sgrad.grad(squares, backend='numba')", "numba.njit(squares)"])
def test_a_process_that_is_forked_while_numba_compiles_can_compile(work, tmp_path):
    (tmp_path / "script.py").write_text(FORKS.format(work=work))
    environment = {**os.environ, "S2SGRAD_CACHE": "off"}
    subprocess.run([sys.executable, tmp_path / "script.py"], env=environment, check=True, timeout=400)
