"""A kernel that fails says so once, and runs in Python. No compilation leaves a forked process stuck."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.kernels import ragged
from support.oracle import X, check, differences

import s2sgrad
from s2sgrad import KernelWarning
from s2sgrad.backends.numba import kernel
from s2sgrad.backends.numba.runtime import memory

pytest.importorskip("numba")


@pytest.fixture
def rejected(monkeypatch):
    """The names of the kernels that cannot be compiled."""
    names, real = {"kernel_1"}, kernel.translated

    def translated(source, kinds):
        if source.tree.name in names:
            raise NotImplementedError("no such instruction\n\nand much more")
        return real(source, kinds)

    monkeypatch.setattr(kernel, "translated", translated)
    return names


def test_a_kernel_that_cannot_be_compiled_warns_once_and_runs_in_python(rejected):
    derivative = s2sgrad.value_and_grad(ragged, backend="numba")
    with pytest.warns(KernelWarning, match=r"NotImplementedError: no such instruction\).* of ragged") as caught:
        for x in (X, X + 1, np.repeat(X, 2)[::2]):
            np.testing.assert_allclose(derivative(x)[1], differences(ragged, x), atol=1e-6)
    assert len(caught) == 1
    assert "is compiled" not in str(derivative.explain(X))


def test_explain_tells_of_a_rejected_kernel_before_any_call(rejected):
    derivative = s2sgrad.value_and_grad(ragged, backend="numba")
    explanation = derivative.explain(X)
    assert [loop.compiled for loop in explanation.loops] == [False, False]
    assert "stays in Python: it cannot be compiled (NotImplementedError: no such instruction)" in str(explanation)
    with pytest.warns(KernelWarning):
        check(ragged, derivative=derivative)


def test_explain_tells_of_rejected_array_code(rejected):
    def f(x):
        return np.sum(np.sin(x) * x + np.cos(x) / x)

    assert "it cannot be compiled" in str(s2sgrad.grad(f, backend="numba").explain(X))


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

    for error in (IndexError("stray"), AssertionError("broken")):
        monkeypatch.setattr(memory, "_spare", [])
        monkeypatch.setattr(memory.Frame, "_add_slab", raising(error))
        with pytest.warns(KernelWarning, match=f"raises what Python does not.*{error}"):
            check(ragged, derivative=s2sgrad.value_and_grad(ragged, backend="numba"))


FORKS = """
import os, signal, sys, threading, time
import numba, numpy as np, s2sgrad

def squares(x):
    total = 0.0
    for value in x:
        total += value * value
    return total

def pause(frame, event, _):
    if frame.f_code.co_name in ("run_pass", "emit_object") and not inside.is_set():
        inside.set()
        time.sleep(1)

def work():
    sys.setprofile(pause)
    {work}(np.ones(20))

inside = threading.Event()
threading.Thread(target=work).start()
assert inside.wait(60)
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
