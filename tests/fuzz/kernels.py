"""For random programs on the native back end: make small arrays take the paths of large ones, and trust no index."""

import runpy

import pytest

from s2sgrad.backends.numba.passes import parallelize, vectorize


class StrayAccess(BaseException):
    """After any ordinary exception, a kernel's statements would quietly run in Python."""


def check_every_access(monkeypatch):
    intrinsics = pytest.importorskip("s2sgrad.backends.numba.codegen.intrinsics")
    element = intrinsics.Call.element

    def checked(call, grid, index):
        for axis, position in enumerate([index] if index.type == intrinsics.WORD else call.items(index)):
            call.fail_unless(call.b.icmp_unsigned("<", position, call.b.extract_value(grid, [1, axis])), StrayAccess)
        return element(call, grid, index)

    monkeypatch.setattr(intrinsics.Call, "element", checked)
    monkeypatch.setenv("S2SGRAD_CACHE", "off")


def load_strictly(text, folder, monkeypatch, *, checked):
    """The function `f` of this text. The checks keep LLVM from using vector instructions, so some runs go without."""
    print(text)
    (folder / "program.py").write_text(text)
    monkeypatch.setattr(parallelize, "_GRAIN", 1)
    monkeypatch.setattr(vectorize, "_FEWEST_TRIPS", 1)
    if checked:
        check_every_access(monkeypatch)
    return runpy.run_path(str(folder / "program.py"))["f"]
