"""For random programs on the native back end: make small arrays take the paths of large ones, and trust no index."""

import operator
import runpy

from s2sgrad.backends.numba.emit import arithmetic, memory
from s2sgrad.backends.numba.passes import vectorize
from s2sgrad.backends.numba.routines import threads
from s2sgrad.backends.numba.routines.instructions import require


def check_every_access(monkeypatch):
    """A kernel that raises what Python does not gives a warning, which fails the test."""
    element = memory.element

    def checked(e, grid, index):
        for position, length in zip(index if type(index) is tuple else [index], grid.shape, strict=True):
            for test, limit in ((operator.ge, 0), (operator.lt, length)):
                e.call(require, arithmetic.compare(e, test, position, limit), AttributeError)
        return element(e, grid, index)

    monkeypatch.setattr(memory, "element", checked)
    monkeypatch.setenv("S2SGRAD_CACHE", "off")


def load_strictly(text, folder, monkeypatch, *, checked):
    """The function `f` of this text. The checks keep LLVM from using vector instructions, so some runs go without."""
    print(text)
    (folder / "program.py").write_text(text)
    monkeypatch.setattr(threads, "GRAIN", 1)
    monkeypatch.setattr(vectorize, "_FEWEST_TRIPS", 1)
    if checked:
        check_every_access(monkeypatch)
    return runpy.run_path(str(folder / "program.py"))["f"]
