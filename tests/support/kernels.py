"""Check a gradient on the Numba back end, and that its kernels really ran."""

import copy
import math

import numpy as np
import pytest

import s2sgrad
from s2sgrad.backends.numba import outline as outlining
from s2sgrad.backends.numba.codegen.machine import load
from s2sgrad.backends.numba.codegen.sources import source_of
from s2sgrad.backends.numba.codegen.translate import translated
from s2sgrad.backends.numba.emit.values import GridKind
from s2sgrad.backends.numba.kernel import Kernel
from s2sgrad.backends.numba.runtime.memory import Frame, Mail, new_block

X = np.array([0.3, -1.2, 0.8, 2.1, -0.4, 1.5])


class Watch:
    """The kernels and the reports of the derivatives that a test makes, and which kernels ran in Python."""

    def __init__(self, monkeypatch):
        self.kernels, self.loops, self.in_python = [], [], []
        outline, in_python = outlining.outline_loops, Kernel._in_python

        def outline_loops(*args):
            outlined = outline(*args)
            self.kernels += outlined.kernels
            self.loops += [report for report in outlined.loops if report.is_loop]
            return outlined

        def watched(kernel, *args):
            self.in_python.append(kernel.__name__)
            return in_python(kernel, *args)

        monkeypatch.setattr(outlining, "outline_loops", outline_loops)
        monkeypatch.setattr(Kernel, "_in_python", watched)

    def assert_all_native(self):
        assert [loop.reason for loop in self.loops if not loop.compiled] == []
        assert [kernel.failure for kernel in self.kernels if kernel.failure] == []
        assert self.kernels
        assert self.in_python == []


def native(function, **options):
    return s2sgrad.value_and_grad(function, backend="numba", **options)


def differences(function, x, *rest):
    def at(step):
        return function(x + step, *copy.deepcopy(rest))

    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([(at(step) - at(-step)) / 2e-6 for step in steps], x.shape)


def check(derivative, *args):
    """The value, its class and the writes are those of plain Python, and the gradient fits differences."""
    function, plain_args, own_args = derivative.__wrapped__, copy.deepcopy(args), copy.deepcopy(args)
    expected = function(*plain_args)
    value, gradient = derivative(*own_args)
    assert type(value) is type(expected)
    assert value == pytest.approx(expected, rel=1e-12)
    for own, plain in zip(own_args, plain_args, strict=True):
        if isinstance(own, np.ndarray):
            np.testing.assert_allclose(own, plain, rtol=1e-12)
    np.testing.assert_allclose(gradient, differences(function, *args), rtol=1e-5, atol=1e-6)


def ragged(x):
    total = 1.0
    for i in range(len(x)):
        if x[i] > 0:
            for j in range(i, -1, -2):
                total = math.sin(total) + x[j] * max(x[i], total)
    return total


def compiled(routine, *kinds):
    """A function in the language of kernels, as machine code that takes arrays and gives nothing."""
    module = translated(source_of(routine), [GridKind(*kind) for kind in kinds])

    def run(*arrays):
        frame = Frame([])
        frame.open(new_block(8 * module.mailbox))
        Mail([np.ndarray] * len(arrays)).write(frame.block, arrays)
        assert frame.run(load(module), 8 * module.mailbox) is None

    return run
