"""A derivative that travels, or is cached, stays the derivative that it was."""

import os
import pickle
import subprocess
import sys
import textwrap
import threading

import joblib
import pytest

from s2sgrad import grad
from s2sgrad.derivative import PICKLE_FORMAT

LIBRARY = """
import numpy as np, s2sgrad

def size(x):
    return np.abs(x).max()

def loss(x):
    return np.sum(x / size(x))

@s2sgrad.grad
def slope(x):
    return np.sum(x / size(x))
"""
SCRIPT = """
import cloudpickle, numpy as np, s2sgrad, library
from scipy import special

def quantise(x):
    return np.round(x)

@s2sgrad.register_gradient(quantise)
def straight_through(d, out, x):
    return d

class Size:
    def __call__(self, x):
        return np.abs(x).max()

largest, measure = s2sgrad.no_gradient(lambda x: np.abs(x).max()), s2sgrad.no_gradient(Size())
s2sgrad.no_gradient(library.size)
s2sgrad.register_gradient(np.floor, override=True)(lambda d, out, x: 2 * d)
s2sgrad.numerical_gradient(special.struve)

@s2sgrad.grad
def decorated(x):
    return np.sum(x / largest(x))

x = np.array([1.25, 2.0])
jobs = [
    (s2sgrad.grad(lambda x: np.sum(quantise(x) * x)), [x], x + np.round(x)),
    (decorated, [x], 0.5),
    (s2sgrad.grad(lambda x: np.sum(x / measure(x))), [x], 0.5),
    (s2sgrad.grad(lambda x, size: np.sum(x / size(x))), [x, largest], 0.5),
    (s2sgrad.grad(library.loss), [x], 0.5),
    (library.slope, [x], 0.5),
    (s2sgrad.grad(np.floor), [x], 2.0),
    (s2sgrad.grad(lambda x: special.struve(0, x)), [x], special.struve(-1, x)),
]
with open("jobs", "wb") as file:
    for job in jobs:
        cloudpickle.dump([cloudpickle.dumps(part) for part in job], file)
"""
WORKER = """
import os, pickle, numpy as np, s2sgrad
with open("jobs", "rb") as file:
    jobs = [pickle.load(file) for _ in range(8)]
for number, job in enumerate(jobs):
    if not (child := os.fork()):  # so that no job gets its rules from another
        derivative, args, right = map(pickle.loads, job)
        os._exit(int(not np.allclose(derivative(*args), right)))
    assert os.waitpid(child, 0)[1] == 0, number
"""
SPAWNING = """
import multiprocessing, numpy as np, s2sgrad, library

@s2sgrad.grad
def decorated(x):
    return np.sum(x / library.size(x))

if __name__ == "__main__":
    s2sgrad.no_gradient(library.size)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(decorated, (np.array([1.0, 2.0]),)))
"""
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run(folder, text):
    (folder / "library.py").write_text(LIBRARY)
    (folder / "script.py").write_text(textwrap.dedent(text))
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-1500:]
    return done.stdout


@needs_fork
def test_a_worker_uses_the_rules_that_the_script_registered(tmp_path):
    run(tmp_path, SCRIPT)
    run(tmp_path, WORKER)


@pytest.mark.parametrize("imports", ["", "import cloudpickle"])
def test_a_spawned_process_uses_the_rules_of_the_main_one(imports, tmp_path):
    assert run(tmp_path, imports + SPAWNING) == "[0.5 0.5]\n"


def product(x, y):
    return x * x * y


def test_a_pickle_of_format_2_opens():
    stored = (
        b"cs2sgrad.derivative\nrestore\n(I2\nc_operator\nmul\n(dVtransform\nVgrad\nsVwrt\nI1\nsVzeros\nI00\nsVhas_aux\n"
        b"I00\nsVbackend\nVnumpy\nsVmode\nVauto\nsVdebug\nI00\nstR."
    )
    assert PICKLE_FORMAT > 2
    assert pickle.loads(stored)(3.0, 5.0) == 3.0


def test_joblib_tells_apart_two_derivatives_of_one_function(tmp_path):
    by_x, by_y = (joblib.Memory(tmp_path, verbose=0).cache(grad(product, wrt)) for wrt in (0, 1))
    assert [each(3.0, 5.0) for each in (by_x, by_y, by_x, by_y)] == [30.0, 9.0, 30.0, 9.0]
    assert joblib.Memory(tmp_path, verbose=0).cache(grad(product)).check_call_in_cache(3.0, 5.0)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_fork_while_another_thread_compiles():
    import signal

    inside = threading.Event()

    def pause(frame, *_):
        if frame.f_code.co_name == "call_known" and not inside.is_set():
            inside.set()
            threading.Event().wait(0.5)

    thread = threading.Thread(target=lambda: sys.setprofile(pause) or grad(product))
    thread.start()
    assert inside.wait(60)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)  # ends a deadlock
        try:
            os._exit(int(grad(product)(3.0, 1.0) != 6.0))
        finally:
            os._exit(2)
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
