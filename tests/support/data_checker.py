"""Try an entry of the registry on other data than its samples draw: narrow integers, Booleans, and empty arrays."""

import contextlib
import dataclasses
import itertools
import warnings

import numpy as np

import s2sgrad
from s2sgrad.errors import Refusal
from s2sgrad.rules.samples import Draw
from support import rule_checker as checker
from support.rule_checker import Trial, leaves, map_leaves

NARROW = (np.uint8, np.int8, np.bool_)


def accepted(op, sample, writes=False):
    """The trial, or `None` if the op itself rejects these arguments, warns of them, or gives no finite floats."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            trial = Trial(op, sample, writes)
        except Exception:  # it is plain execution, so any error is the op's own
            return None
    floats = list(filter(checker.is_inexact, leaves(trial.value)))
    return trial if trial.points and floats and all(np.all(np.isfinite(leaf)) for leaf in floats) else None


def operands_of(sample):
    return leaves([sample.args, sample.kwargs])


def replaced(sample, change):
    """The sample with `change(position, leaf)` in the place of each leaf of its arguments."""
    count = itertools.count()
    args, kwargs = map_leaves(lambda leaf: change(next(count), leaf), [sample.args, sample.kwargs])
    return dataclasses.replace(sample, args=args, kwargs=kwargs)


def with_operand(sample, position, value):
    return replaced(sample, lambda n, leaf: value if n == position else leaf)


def drawn(leaf):
    return leaf.make(np.random.default_rng(1)) if isinstance(leaf, Draw) else leaf


# Integers and Booleans


def data_positions(sample):
    """The numbers and arrays that can be held constant while another is differentiated."""
    operands = operands_of(sample)
    draws = sum(isinstance(leaf, Draw) for leaf in operands)
    return [
        position
        for position, leaf in enumerate(operands)
        if draws > isinstance(leaf, Draw) and (isinstance(leaf, (Draw, np.ndarray)) or _is_datum(leaf))
    ]


def _is_datum(leaf):
    """A tiny float is a tolerance, which no integer can stand for."""
    return type(leaf) is int or (type(leaf) is float and not 0 < abs(leaf) < 1e-3)


def stored_as(leaf, dtype):
    """Data of this dtype to stand for the leaf, in the order to try it. Positions and counts keep their values.

    Floats are first stretched until their sums and squares overflow. They keep their order, so knots stay knots.
    """
    value = np.asarray(drawn(leaf))
    if value.dtype.kind in "biu":
        is_count = dtype is np.bool_ and value.ndim == 0
        candidates = [value] if np.array_equal(value.astype(dtype), value) and not is_count else []
    elif value.dtype.kind not in "fc" or not np.all(np.isfinite(value)) or not value.size:
        candidates = []
    elif dtype is np.bool_:
        candidates = [value.real >= np.median(value.real), np.ones(value.shape)]
    else:
        real = value.real if np.iinfo(dtype).min else np.abs(value.real)
        candidates = [real * np.iinfo(dtype).max / (np.max(np.abs(real)) or 1), 3 * real, np.ceil(real), 0 * real]
    return [np.rint(1.0 * each).astype(dtype)[()] for each in candidates]


class Narrowed:
    """A sample with narrow data at one position. Its `trial` is `None` if the op takes no such data.

    Some ops overflow in such a dtype themselves, or compute in half precision. A rule need not repeat that, so the
    op's value for the same data in a wide dtype is right too.
    """

    def __init__(self, op, sample, writes, position, dtype):
        self.op, self.writes, self.position, self.trial = op, writes, position, None
        self.name = f"operand {position} as {dtype.__name__}"
        for self.data in stored_as(operands_of(sample)[position], dtype):
            self.sample = with_operand(sample, position, self.data)
            if (trial := accepted(op, self.sample, writes)) is not None:
                self.trial, self.tolerance = trial, max(1e-9, 100 * checker.precision(trial.value))
                break

    def _wide_trials(self):
        samples = (with_operand(self.sample, self.position, dtype(self.data)) for dtype in (np.float64, np.int64))
        return filter(None, (accepted(self.op, sample, self.writes) for sample in samples))

    def _trial_that_gives(self, value):
        if not _is_close(value, self.trial.value, self.tolerance):
            for wide in self._wide_trials():
                if _is_close(value, wide.value, self.tolerance):
                    return wide
        checker.assert_same(value, self.trial.value, self.tolerance)
        return self.trial

    def check_definition(self, definition):
        """A composite's definition gives the op's value, unless it refuses. Nothing is compiled."""
        if (value := defined_value(definition, self.sample, self.writes)) is not None:
            self._trial_that_gives(value)

    def check_compiled(self):
        """The value is that of plain execution, and the slopes are those of differences, in both modes.

        Large data can leave differences too rough to judge. Then the slopes must be those for a wide dtype.
        """
        cotangent, direction = checker.random_cotangent(self.trial), checker.random_direction(self.trial)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            value, pushed, slopes = _slopes(self.trial, cotangent, direction)
            checker.assert_same(pushed, value, self.tolerance)
            model = self._trial_that_gives(value)
            expected = _differences(model, cotangent, direction, 1e-6 if self.tolerance < 1e-8 else 1e-2)
            if np.allclose(slopes, expected, rtol=1e-6, atol=0):
                return
            if wide := next(
                (each for each in self._wide_trials() if _is_close(each.value, value, self.tolerance)), None
            ):
                expected = _slopes(wide, cotangent, direction)[2]
        np.testing.assert_allclose(slopes, expected, rtol=max(1e-6, 100 * self.tolerance), atol=100 * self.tolerance)


def defined_value(definition, sample, writes):
    """What a composite's definition gives as plain Python; `None` if it refuses, or only the compiler can run it."""
    with warnings.catch_warnings(), contextlib.suppress(Refusal, NotImplementedError):
        warnings.simplefilter("ignore")
        return Trial(definition, sample, writes).value
    return None


def _slopes(trial, cotangent, direction):
    """The value in both modes, and the slope along each draw in reverse mode, with their sum in forward mode."""
    value, pullback = s2sgrad.vjp(trial.function, wrt=trial.wrt)(*trial.fresh())
    pushed, tangent = s2sgrad.jvp(trial.function, trial.wrt, unconnected_gradients="zero")(
        *trial.fresh(), tangents=direction
    )
    along = list(map(checker.pairing, pullback(cotangent), direction))
    return value, pushed, np.array([*along, checker.pairing(cotangent, tangent)])


def _differences(trial, cotangent, direction, step):
    def at(position, by):
        points = trial.fresh()
        moved = points[position] + by * direction[position]
        points[position] = np.asarray(moved) if isinstance(points[position], np.ndarray) else moved
        return checker.pairing(cotangent, trial.function(*points))

    along = [(at(position, step) - at(position, -step)) / (2 * step) for position in trial.wrt]
    return np.array([*along, sum(along)])


def _is_close(first, second, tolerance):
    with contextlib.suppress(AssertionError, ValueError):
        for ours, theirs in zip(leaves(first), leaves(second), strict=True):
            if checker.is_inexact(ours):
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        return True
    return False


# Empty arrays


def emptied(sample):
    """For each length that an axis has, the sample in which all the axes of that length have none."""

    def without(length, leaf):
        def cut(array):
            return array[tuple(slice(0 if n == length else None) for n in np.shape(array))].copy()

        if not isinstance(leaf, (Draw, np.ndarray)) or length not in np.shape(drawn(leaf)):
            return leaf
        return Draw(lambda rng: cut(leaf.make(rng))) if isinstance(leaf, Draw) else cut(leaf)

    lengths = {n for leaf in operands_of(sample) if isinstance(leaf, (Draw, np.ndarray)) for n in np.shape(drawn(leaf))}
    return [replaced(sample, lambda _, leaf, length=length: without(length, leaf)) for length in sorted(lengths)]


def check_rule_fits(entry, sample):
    """A reverse rule, run as plain Python with no compiler, gives each array a finite gradient of its shape."""
    given = replaced(sample, lambda _, leaf: drawn(leaf))
    names = list(entry.signature.parameters)
    args = [
        np.asarray(arg)
        if isinstance(arg, list) and entry.sequence <= n < entry.inputs and names[n] not in entry.indices
        else arg
        for n, arg in enumerate(given.args)
    ]
    out = checker.run(entry.op, args, given.kwargs)
    d = map_leaves(lambda leaf: np.ones_like(leaf)[()], out)
    gradients = entry.rule(d, out, *args, **given.kwargs)
    for arg, leaf, gradient in zip(args, sample.args, [gradients] if entry.inputs == 1 else gradients, strict=False):
        if isinstance(leaf, Draw):
            assert np.shape(gradient) == np.shape(arg) and np.all(np.isfinite(gradient))
