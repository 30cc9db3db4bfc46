"""Fourier transforms inside loops, as calls of NumPy's own compiled loops along one axis at a time."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from s2sgrad.analysis.affine import ZERO, Affine
from s2sgrad.backends.numba.ir import maps
from s2sgrad.backends.numba.ir.formulas import Term, counting
from s2sgrad.backends.numba.ir.strided import View
from s2sgrad.backends.numba.ir.values import LoweredValue
from s2sgrad.backends.numba.lower import callbacks, lapack
from s2sgrad.backends.numba.lower.elementwise import (
    LAST,
    NONE,
    NOUGHT,
    OTHER_FORM,
    Case,
    any_rule,
    integers_in,
    shape_in,
)
from s2sgrad.backends.numba.lower.views import axes_in
from s2sgrad.backends.numba.runtime.forms import Unsupported
from s2sgrad.ir.nodes import Const
from s2sgrad.runtime.numpy import fft

_LAST_TWO = LoweredValue.tuple_of([maps.number(-2), LAST])


def _along(c: Case, name: str, view: View, axis: int, n: Affine, norm: LoweredValue) -> View:
    """A transform of length `n`. The loop crops or pads what it is given."""
    b, real = c.b, np.finfo(c.dtype).dtype.type
    whole = np.result_type(real, np.complex64).type
    if norm.constant not in (None, "backward", "ortho", "forward"):
        raise Unsupported(OTHER_FORM)
    b.require_natural(n - 1)
    count, factor = Term.integer(b, n).cast(real), b.allocate(real, ())
    is_scaled = (norm.constant == "forward") != name.startswith("i")
    divisor = count.apply(np.sqrt) if norm.constant == "ortho" else count if is_scaled else count.like(1)
    b.store(factor, (), (count.like(1) / divisor).value)
    given, made = (real if name == "rfft" else whole), (real if name == "irfft" else whole)
    view = view if view.dtype is given else maps.copied(b, view, given)
    length = b.natural(operator.floordiv, b.spell(n), Const(2)) + 1 if name == "rfft" else n
    shape = [*view.shape[:axis], length, *view.shape[axis + 1 :]]

    def by(loop: str) -> View:
        result = b.allocate(made, shape)
        with contextlib.ExitStack() as loops:
            lines: tuple[View, ...] = view, result
            for other in reversed(range(view.rank)):
                position = None if other == axis else loops.enter_context(counting(b, shape[other]))
                lines = tuple(each if position is None else each.at(other, position) for each in lines)
            lapack.run(
                b, f"numpy.fft._pocketfft_umath.{loop}", [view.shape[axis], length], [lines[0], factor], lines[1:]
            )
        return result

    if name != "rfft":
        return by(name)
    is_even = b.compare(operator.eq, b.integer(operator.and_, b.spell(n), Const(1)), Const(0))
    return callbacks.unless(b, is_even, partial(by, "rfft_n_even"), lambda: LoweredValue.array(by("rfft_n_odd")))


def _transform(name: str, c: Case, a: LoweredValue, s: LoweredValue, axes: LoweredValue, norm: LoweredValue) -> View:
    view = c.b.view(a)
    given = None if s == NONE else integers_in(c.b, s)
    chosen = axes_in(axes, view.rank) if axes != NONE or given is None else range(view.rank)[-len(given) :]
    lengths = given or [view.shape[axis] for axis in chosen]
    if not c.is_in_loop or not chosen or len(lengths) != len(chosen) or (name == "rfft" and a.is_complex):
        raise Unsupported(OTHER_FORM)
    if name == "irfft" and given is None:
        lengths[-1] = (lengths[-1] - 1) * 2
    steps = [(name.replace("r", ""), axis, n) for axis, n in zip(chosen, lengths, strict=True)]
    steps[-1] = name, *steps[-1][1:]
    for step, axis, n in steps if name == "irfft" else steps[::-1]:
        view = _along(c, step, view, axis, n, norm)
    return view


def _in_each_rank(name: str) -> None:
    def one(
        c: Case, a: LoweredValue, n: LoweredValue = NONE, axis: LoweredValue = LAST, norm: LoweredValue = NONE
    ) -> View:
        return _transform(name, c, a, n, axis, norm)

    def two(
        c: Case, a: LoweredValue, s: LoweredValue = NONE, axes: LoweredValue = _LAST_TWO, norm: LoweredValue = NONE
    ) -> View:
        return _transform(name, c, a, s, axes, norm)

    def many(
        c: Case, a: LoweredValue, s: LoweredValue = NONE, axes: LoweredValue = NONE, norm: LoweredValue = NONE
    ) -> View:
        return _transform(name, c, a, s, axes, norm)

    for suffix, lowering in (("", one), ("2", two), ("n", many)):
        any_rule(f"numpy.fft.{name}{suffix}", f"scipy.fft.{name}{suffix}")(lowering)


for _name in ("fft", "ifft", "rfft", "irfft"):
    _in_each_rank(_name)


def _overlap(c: Case, view: View, shape: Sequence[Affine]) -> View:
    for axis, pair in enumerate(zip(view.shape, shape, strict=True)):
        view = view.part(axis, ZERO, pair[0] if pair[0] == pair[1] else c.b.natural(min, *map(c.b.spell, pair)))
    return view


@any_rule(fft.resized)
def _resized(c: Case, d: LoweredValue, shape: LoweredValue) -> View:
    result = maps.filled(c.b, c.dtype, shape_in(c.b, shape), NOUGHT)
    part = _overlap(c, c.b.view(d), result.shape)
    maps.write(c.b, _overlap(c, result, part.shape), LoweredValue.array(part))
    return result
