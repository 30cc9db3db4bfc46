"""Library calls with no rule may write to their arguments, keep them or call them back, unless known not to."""

import ctypes
import heapq
import io
import logging
import random
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import fftpack, interpolate, linalg, ndimage, optimize, signal, spatial, stats
from scipy.linalg import blas, lapack
from support.oracle import check
from support.rule_checker import define

from s2sgrad import TransformError, grad, stop_gradient

X = np.array([0.5, 1.25, 0.75])
MODULES = (ctypes, heapq, io, logging, random, struct, fftpack, interpolate, linalg, ndimage, optimize, signal, spatial)
NAMES = {module.__name__.rpartition(".")[2]: module for module in (*MODULES, stats, blas, lapack)}
NAMES |= {"np": np, "stop_gradient": stop_gradient, "daxpy": blas.daxpy, "BYTES": np.array([4.0, 6.0, 5.0]).tobytes()}


def program(*lines):
    return define("def f(x):\n" + "".join(f"    {line}\n" for line in lines), NAMES)


@pytest.mark.parametrize(
    "write",
    [
        "blas.daxpy(np.ones(3), c)",
        "blas.dscal(2.0, x=c)",
        "daxpy(np.ones(3), c)",
        "blas.get_blas_funcs('scal')(2.0, c)",
        "blas.dgemv(1.0, np.eye(3), np.ones(3), 1.0, c, 0, 1, 0, 1, 0, 1)",
        "lapack.dgesv(2 * np.eye(3), c, overwrite_b=True)",
        "linalg.solve_triangular(2 * np.eye(3), c, overwrite_b=True)",
        "fftpack.rfft(c, None, -1, True)",
        "ndimage.uniform_filter1d(c + 1, 2, -1, c)",
        "ndimage.distance_transform_edt(c, distances=c)",
        "np.median(c, overwrite_input=True)",
        "np.percentile(c, 50, overwrite_input=True)",
        "np.cumsum(c, 0, None, c)",
        "np.putmask(c, c > 1, 7.0)",
        "np.place(c, c > 1, [7.0])",
        "c.put(0, 7.0)",
        "c.byteswap(True).byteswap(True).sort()",
        "random.Random(1).shuffle(c)",
        "np.random.default_rng(3).shuffle(c)",
        "np.random.default_rng(3).random(out=c)",
        "np.apply_along_axis(np.ndarray.sort, 0, c)",
        "struct.pack_into('d', c, 0, 7.0)",
        "struct.Struct('d').pack_into(c, 0, 7.0)",
        "io.BytesIO(BYTES).readinto(c)",
        "io.BufferedReader(io.BytesIO(BYTES)).readinto(c)",
        "ctypes.memmove(c.ctypes.data, BYTES, 24)",
        "np.ctypeslib.as_ctypes(c)[0] = 7.0",
        "np.nditer(c, op_flags=['readwrite']).__setitem__(0, 7.0)",
    ],
)
@pytest.mark.sampled(one_in=2)
def test_a_write_to_a_constant_that_the_backward_sweep_reads(write):
    lines = ["c, total = np.array([3.0, 0.0, 2.0]), 0.0", "for _ in range(2):", "    total += x @ c", f"    {write}"]
    check(program(*lines, "return total"), X)


def test_blas_writes_to_a_constant_in_a_loop(backend):
    def f(x):
        c, total = np.array([1.0, 2.0, 3.0]), 0.0
        for _ in range(3):
            total += x @ c
            blas.daxpy(np.ones(3), c)
        return total

    check(f, X, backend=backend, gradient=[6.0, 9.0, 12.0])


@pytest.mark.parametrize(
    ("write", "x"),
    [
        ("blas.daxpy(x, c)", X),
        ("blas.daxpy(x, c)", 0 * X),
        ("daxpy(x, c)", 0 * X),
        ("blas.get_blas_funcs('axpy')(x, c)", 0 * X),
        ("blas.dcopy(x, c[:])", 0 * X),
        ("blas.dscal(x[0], c)", X),
        ("c += x; blas.daxpy(X, stop_gradient(c))".replace("X", "np.ones(3)"), X),
        ("ndimage.median_filter(x, 2, output=c)", 0 * X),
        ("c += x; random.shuffle(c)", 0 * X),
        ("c += x; io.BufferedReader(io.BytesIO(BYTES)).readinto(c)", X),
        ("c += x; struct.pack_into('d', c, 0, 7.0)", X),
        ("c += x; view = np.asarray_chkfinite(np.from_dlpack(c)); view *= 2", X),
        ("c += x; view = np.from_dlpack(c); view.sort()", X),
        ("it = np.nditer([x, c], op_flags=[['readonly'], ['writeonly']]); it.__setitem__(1, it[0])", X),
        ("ctypes.memmove(c.ctypes.data, x.ctypes.data, 24)", X),
        ("cards = [x[1], x[0]]; random.Random(1).shuffle(cards); c += cards[0]", X),
        ("c += ndimage.median_filter(x, 2)", 0 * X),
    ],
)
def test_a_write_of_a_source_is_refused_at_its_line(write, x):
    """Also where no number changes, as when zero is added."""
    with pytest.raises(TransformError) as raised:
        grad(program("c = np.zeros(3)", write, "return np.sum(c * np.arange(3))"))(x)
    assert raised.value.line == 3


@pytest.mark.parametrize(
    "lines",
    [
        ["log = []", "optimize.minimize(optimize.rosen, [0.0, 0.0], callback=log.append)", "return x * len(log)"],
        ["b = interpolate.BarycentricInterpolator([0, 1, 2])", "b.set_yi(x)", "return b(0.5) * x"],
        ["heap = [3.0, 1.0]", "heapq.heappush(heap, 0.5)", "return x * float(heap[0]) * len(heap)"],
        [
            "kde = stats.gaussian_kde(np.arange(3.0))",
            "before = kde.factor",
            "kde.set_bandwidth(2.0)",
            "return x * before + x**2 * kde.factor",
        ],
    ],
)
def test_a_library_changes_a_constant_list_or_object(lines):
    check(program(*lines), X)


@pytest.mark.parametrize(
    "aside",
    [
        "print(blas.dnrm2(x), blas.ddot(x, x), stats.describe(x), signal.find_peaks(x))",
        "scratch = x.copy(); blas.dscal(2.0, scratch); print(scratch)",
        "lapack.dgesv(np.eye(3), x); linalg.lu_factor(np.outer(x, x) + np.eye(3), overwrite_a=False)",
        "logging.getLogger('aside').debug('%s', stop_gradient(x)); np.testing.assert_array_less(0, x)",
        "ranks = stats.rankdata(x); ranks /= 3; print(ranks)",
        "tree = spatial.KDTree(stop_gradient(x)[:, None]); print(tree.query([[0.0]]), tree.query(x[:, None]))",
        "x.setflags(write=True)",
    ],
)
def test_calls_off_the_path_are_not_refused(aside):
    assert_allclose(grad(program(aside, "return np.sum(x**2)"))(X), 2 * X)


@pytest.mark.parametrize(
    "read",
    ["blas.dgemv(1.0, A, np.ones(3))", "stats.rankdata(A)", "np.unique(A)", "np.add(A, 1, out=np.empty((3, 3)))"],
)
def test_a_call_that_only_reads_costs_a_loop_no_copy(read):
    f = program("A = np.eye(3)", "for _ in range(3):", "    x = np.sin(A @ x)", f"    {read}", "return np.sum(x)")
    assert "snapshot" not in grad(f).source_for(X)


def test_numbers_that_come_back_from_matplotlib_are_not_constants():
    colors = pytest.importorskip("matplotlib.colors")

    def brightness(rgb):
        return colors.rgb_to_hsv(rgb / 2)[2] + rgb[0]

    with pytest.raises(TransformError):
        grad(brightness)(X)
