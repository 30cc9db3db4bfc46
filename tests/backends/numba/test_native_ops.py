"""Ops on whole arrays inside compiled loops, against plain NumPy and differences. None may call back into Python.

The quick tier takes a share of the families; see `sampling.py`.
"""

import contextlib
import runpy
import warnings

import numpy as np
import pytest
from support.kernels import Watch, check, native
from support.sampling import TIER

from s2sgrad.backends.numba.passes import loop_nests
from s2sgrad.backends.numba.runtime.callbacks import Callback

pytest.importorskip("numba")
pytestmark = [pytest.mark.sampled(one_in=3), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FAMILIES = {
    "masks": [
        *("x[x > 0]", "A[x > 0]", "A[:, y > 0]", "A[A > 9]", "T[A > 0]", "A[x > 0, 0]"),
        "r = x.copy(); m = r > 0; r[m] += r[::-1][m] ** 2",
        "r = A.copy(); r[x > 0] = y",
        "r = x.copy(); r[r > 0] *= c",
    ],
    "positions": [
        *("x[np.where(x > 0)]", "A[np.nonzero(A > 0)]", "np.flatnonzero(A.T > 0) * c", "np.count_nonzero(A > 0, 0)"),
        *(
            "x[np.argmax(x)]",
            "np.argmin(A.T)",
            "np.round(A).argmax(-1, keepdims=True)",
            "A[np.triu_indices(n, 1, len(y))]",
        ),
    ],
    "picks": [
        *(
            "x[[0, -1, 0]]",
            "A[:, [-1, 0]]",
            "A[np.ix_(i, [0, -1])]",
            "np.take(A, i, axis=-2)",
            "A.take(i + 9, mode='wrap')",
        ),
        *("np.take(x, 2 * i, mode='clip')", "np.take_along_axis(A, np.argmax(A, 1)[:, None], 1)"),
    ],
    "scatters": [
        "r = A.copy(); r[[0, -1]] = r[[-1, 0]]",
        "r = x.copy(); r[i] = x[i] * np.arange(len(i))",
        "r = S.copy(); r[np.ix_(i, i)] += c; r[np.diag_indices(n)] -= x",
        "r = S.copy(); np.fill_diagonal(r, y)",
        *("np.bincount(i % n, x[i], minlength=k)", "np.bincount(i % n)"),
    ],
    "diagonals": [
        *(
            "np.trace(A)",
            "np.diag(x, -1)",
            "np.diag(A, -k)",
            "np.diagonal(T, -1, 2, 0)",
            "np.tril(A, -1)",
            "np.triu(T, k)",
        ),
        "np.eye(n, 3, k)",
    ],
    "rolls": [
        *(
            "np.roll(A, (1, -1), (0, 1))",
            "np.roll(A, k)",
            "np.roll(T, (-7, k, 2), (0, -2, 0))",
            "np.roll(A, i[:2], (1, 0))",
        ),
        "np.roll(x, -3)",
    ],
    "pads": [
        *("np.pad(A, 1, 'wrap')", "np.pad(A, ((k, 0), (1, 3)), 'edge')", "np.pad(A, (1, 2), 'reflect')"),
        *("np.pad(x, (k, 1), mode='symmetric')", "np.pad(A, k, constant_values=((1, 2), (3, 4)))"),
    ],
    "joins": [
        *("np.append(A, c)", "np.vstack((A, y))", "np.hstack((c, x))", "np.column_stack((x, A))", "np.dstack((A, T))"),
        *("np.concatenate(([c, 1.0], x, [0.0]))", "np.r_[c, x, 0.0]", "np.c_[A, x]"),
    ],
    "repeats": [
        *("np.tile(x, (k, 2))", "np.tile(A, 3)", "np.repeat(A, k, axis=-2)", "A.T.repeat(2)", "np.kron(A, S)"),
        *("X, Y = np.meshgrid(x, y); r = X * Y + X", "X, Y = np.meshgrid(x, y, indexing='ij', sparse=True); r = X - Y"),
    ],
    "shapes": [
        *("np.squeeze(T[:, :1], -2)", "np.transpose(T, (2, 0, -2))", "np.atleast_2d(x)", "np.fliplr(np.flipud(A))"),
        *(
            "np.linspace(c, x[0], n)",
            "np.linspace(0, c, k, endpoint=False)",
            "np.arange(0.1, k, 0.3)",
            "np.arange(n, -k, -2)",
        ),
    ],
    "einsum": [
        *("np.einsum('ii', S)", "np.einsum('iij->ji', S[..., None] * y)", "np.einsum('ij,jk', S, A)"),
        *("np.einsum('i,ij,jk->k', x, S, A)", "np.einsum('...j,...j', A[:1], A)"),
    ],
    "products": [
        *("np.tensordot(A, A)", "np.tensordot(T, S, ([0], [-1]))", "np.inner(A, y)", "np.vdot(A.T, A)"),
        *("np.cross(T, T[0, ::-1])", "np.cross(T, np.array([c, 1.0, 2.0]))"),
    ],
    "signals": [
        *("np.convolve(y, x, 'same')", "np.convolve(x, [1.0, c], 'valid')", "np.correlate(y, x, 'same')"),
        "np.correlate(x, y, 'full')",
    ],
    "tables": [
        *("np.interp(4 * A, np.cumsum(1 + x * x) - 3, x, right=c)", "np.interp(c, np.arange(n), x)"),
        *("np.searchsorted(np.arange(n), i)", "np.cumsum(x * x).searchsorted(c, side='right')"),
    ],
    "scans": [
        *(
            "np.cumprod(A, -2)",
            "np.cumprod(x * (x > -0.5))",
            "np.cumsum(A.T)",
            "np.prod(A, 1)",
            "np.prod(A)",
            "np.average(x, weights=x * x)",
        ),
        *("np.polyval(y, A / 4)", "np.polyval([1.0, c], x[0])"),
    ],
    "norms": [
        *("np.linalg.norm(A, 1, -1)", "np.linalg.norm(x, np.inf)", "np.linalg.norm(A, 'fro')"),
        *("np.gradient(A, np.cumsum(1 + x * x), axis=0)", "X, Y = np.gradient(A); r = X * Y", "np.diff(i, 2)"),
    ],
}
"""Each case is an expression, or statements that set `r`."""

WEIGHTS = np.sin(np.arange(1.0, 200_000.0))
PROGRAM = """
import numpy as np

def program(x, y, A, S, T, c, i, k):
    n, total = len(x), np.float64(0.0)
    for _ in range(k):
{cases}
    return total
"""
CASE = """
        {statements}
        total += weighed(r) * {number}
"""


@pytest.fixture
def watch(monkeypatch):
    if TIER != "all":  # the code that shares loops between threads takes as long to compile as all the rest
        monkeypatch.setattr(loop_nests, "share", lambda *_: None)
    return Watch(monkeypatch)


def program_of(cases, folder, **names):
    blocks = [
        CASE.format(statements=case if "r = " in case else f"r = {case}", number=number)
        for number, case in enumerate(cases, start=1)
    ]
    path = folder / "program.py"
    path.write_text(PROGRAM.format(cases="".join(blocks)))
    return runpy.run_path(str(path), {"weighed": weighed, **names})["program"]


def weighed(r):
    """Every element counts, with a weight for its position."""
    return r if np.ndim(r) == 0 else r.flatten() @ WEIGHTS[: r.size] + len(r)


def arguments(n, m, dtype=float):
    random = np.random.default_rng(n + m)
    arrays = [random.normal(size=shape) for shape in (n, m, (n, m), (n, n), (n, m, 3))]
    arrays = [(2 * each if dtype is int else each).astype(dtype) for each in arrays]
    picks = np.array([n - 1, 0, -1, n // 2, 0][: 5 * bool(n)], int)
    return [*arrays, 0.7, picks, 2]


def compare(derivative, args):
    """The value fits NumPy's, and the slope by each argument fits differences."""
    function, is_single = derivative.__wrapped__, args[0].dtype == np.float32
    value, gradients = derivative(*args)
    assert value == pytest.approx(function(*args), rel=1e-4 if is_single else 1e-11)
    for position, gradient in zip(sources_of(args), gradients, strict=True):
        direction = np.cos(np.arange(np.size(args[position]))).reshape(np.shape(args[position]))

        def at(step, position=position, direction=direction):
            moved = [each.astype(float) if is_single and n < 5 else each for n, each in enumerate(args)]
            moved[position] = moved[position] + step * direction
            return function(*moved)

        slope = 0.0 if gradient is None else np.sum(gradient * direction)
        tolerance = 1e-3 if is_single else 1e-6
        noise = 4 * np.spacing(abs(float(value))) / 2e-6  # a difference of large values cannot resolve a small slope
        assert slope == pytest.approx((at(1e-6) - at(-1e-6)) / 2e-6, rel=tolerance, abs=tolerance + noise), position


def sources_of(args):
    return (5,) if args[0].dtype == int else tuple(range(6))


def assert_no_python(watch):
    requests = [request for kernel in watch.kernels for request in kernel.requests]
    calls = [request.listing.lines[1].text for request in requests if isinstance(request, Callback)]
    assert [call for call in calls if "argm" not in call] == []  # those are only for large arrays
    watch.assert_all_native()


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("family", FAMILIES)
def test_ops_compile_once_for_every_length(family, watch, tmp_path):
    cases = FAMILIES[family]
    derivative = native(program_of(cases, tmp_path), wrt=tuple(range(6)))
    derivative.source_for(*arguments(5, 4))
    for n, m in [(6, 5), (5, 7), (5, 5), (70, 60) if family == "positions" else (21, 19)]:
        compare(derivative, arguments(n, m))
    assert all(len(kernel._compiled) <= 1 for kernel in watch.kernels)
    for n, m in [(5, 4), (3, 6)]:  # a short last axis is compiled in
        compare(derivative, arguments(n, m))
    assert_no_python(watch)


UNUSUAL = {"single": (5, 4, np.float32), "integer": (5, 4, int), "one": (1, 1), "row": (1, 3), "empty": (0, 3)}
ALL_NATIVE = [("single", "diagonals"), ("integer", "tables"), ("one", "picks"), ("empty", "positions")]


def is_accepted(case, kind, folder):
    try:
        program_of([case], folder)(*arguments(*UNUSUAL[kind]))
    except (ValueError, IndexError, TypeError, ZeroDivisionError):
        return False
    return True


@pytest.mark.sampled(one_in=60)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_arguments(kind, family, watch, tmp_path):
    cases = [case for case in FAMILIES[family] if is_accepted(case, kind, tmp_path)]
    if not cases:
        pytest.skip("NumPy refuses them all")
    args = arguments(*UNUSUAL[kind])
    compare(native(program_of(cases, tmp_path), wrt=sources_of(args)), args)
    if (kind, family) in ALL_NATIVE:
        assert_no_python(watch)


def test_vectors_in_the_plane_are_told_from_those_in_space(watch):
    def turning(r, v, steps):
        total = 0.0
        for _ in range(steps):
            r = r + 0.1 * v
            total += np.sum(np.cross(r, v * v, axis=0) ** 2)
        return total

    derivative, solid = native(turning), np.sin(np.arange(12.0)).reshape(3, 4)
    check(derivative, solid, solid[::-1] + 1.0, 2)
    assert_no_python(watch)
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # a later NumPy refuses them
        check(derivative, solid[:2], solid[1:], 2)


def test_small_triangles_are_solved_in_the_kernel_and_large_ones_by_lapack(watch, tmp_path, monkeypatch):
    cases = [
        "solve(np.linalg.cholesky(S / n + 4 * np.eye(n)) + np.triu(S, 1), x, lower=True)",
        "solve(S / n, A, 'T', unit_diagonal=True)",
    ][: 2 if TIER == "all" else 1]
    program = program_of(cases, tmp_path, solve=pytest.importorskip("scipy.linalg").solve_triangular)
    derivative, calls, call = native(program, wrt=tuple(range(6))), [], Callback.__call__
    monkeypatch.setattr(Callback, "__call__", lambda *args: calls.append(1) or call(*args))
    compare(derivative, args := arguments(5, 4))
    assert not calls
    compare(derivative, arguments(40, 2))
    assert calls
    watch.assert_all_native()
    args[3][2, 2] = -100.0
    with pytest.raises(np.linalg.LinAlgError):
        derivative(*args)


def masked(x, mask, new):
    for _ in range(2):
        x[mask] += x[::-1][mask] * new
        mask[mask] = mask[::-1][mask]
    return np.sum(x * x)


def test_masks_may_be_empty_or_overlap_their_target_but_must_fit(watch):
    derivative, x = native(masked, wrt=2), np.sin(np.arange(8.0)).reshape(4, 2)
    for mask in ([True, True, False, True], [False] * 4):
        own, plain = ([x.copy(), np.array(mask)] for _ in range(2))
        slope = (masked(x.copy(), np.array(mask), 0.5 + 1e-6) - masked(x.copy(), np.array(mask), 0.5 - 1e-6)) / 2e-6
        assert derivative(*own, 0.5) == pytest.approx((masked(*plain, 0.5), slope))
        np.testing.assert_equal(own, plain)
    assert_no_python(watch)
    for length in (3, 5):
        with pytest.raises(IndexError, match="boolean index did not match"):
            derivative(x, np.ones(length, bool), 0.5)


def fragile(x, knots, picks, width):
    total = 0.0
    for _ in range(2):
        total += np.sum(np.take(x, picks)) * len(np.bincount(picks)) + np.interp(0.3, knots, x)
        total += np.sum(np.pad(x, width, "reflect") ** 2)
    return total


def test_what_native_code_cannot_do_is_left_to_numpy(watch):
    derivative, knots, picks = native(fragile), np.array([0.0, 0.2, 0.5]), np.array([2, 0])
    check(derivative, np.cos(knots), knots, picks, 2)
    assert_no_python(watch)
    check(derivative, np.cos(knots), knots, picks, 7)
    check(derivative, np.cos(knots), knots[::-1].copy(), picks, 2)
    assert len(watch.in_python) == 2
    for error, bad, width in [(IndexError, picks + 1, 1), (ValueError, picks - 1, 1), (ValueError, picks, -1)]:
        with pytest.raises(error):
            derivative(np.cos(knots), knots, bad, width)
