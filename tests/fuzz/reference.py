"""What each call of a program must give, from plain execution and the oracle. Nothing here uses s2sgrad."""

import bisect
import cmath
import collections
import contextlib
import heapq
import inspect
import io
import itertools
import logging
import sys
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from fuzz import calls, oracle, prelude
from fuzz.nests import leaves
from fuzz.oracle import Tracked, Transcript, Unfit

FILE = "fuzzed.py"
_PRELUDE = compile(inspect.getsource(prelude), prelude.__file__, "exec")


def load(code, names):
    """The globals of a new copy of the program."""
    module = {"__name__": "fuzzed", "__file__": FILE, "events": [], "log": logging.getLogger("fuzzed")}
    for library in (bisect, cmath, collections, contextlib, heapq, io, itertools, sys, linalg, special, stats):
        module[library.__name__.removeprefix("scipy.")] = library
    exec(_PRELUDE, module)
    module |= names
    exec(code, module)
    return module


def outcome(function, args):
    """What a call returns, or `ValueError` if the program raised that itself; and what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            return function(*args), printed.getvalue()
        except ValueError as error:
            if error.args not in ((), ("too large",)):
                raise
            return ValueError, printed.getvalue()


@dataclass
class Expected:
    """`slopes` has a direction and the slope along it, or `None`, for each leaf of a source.

    `curvature` is the second derivative along all those directions and along `across`.
    """

    call: calls.Call
    value: object
    printed: str
    state: tuple
    cotangent: object = None
    slopes: dict | None = None
    across: dict | None = None
    curvature: float | None = None

    @property
    def directions(self):
        return {path: direction for path, (direction, _) in self.slopes.items()}


class Reference:
    def __init__(self, code, names):
        self.transcript = Transcript()
        self.plain, self.tracked = (
            load(code, names | self.transcript.plain_names()),
            load(code, self.transcript.tracked_names()),
        )
        self.kinds = list(map(calls.kind_of, calls.parameters(self.plain)))
        self.sources = [n for n, kind in enumerate(self.kinds) if kind in calls.SOURCES]

    def run(self, call):
        """What plain execution shows."""
        args = call.prepare(self.plain)
        self.transcript.answers.clear()
        with np.errstate(all="raise", under="ignore", over="ignore"):
            value, printed = outcome(self.plain["f"], args)
        return Expected(call, value, printed, calls.state(self.plain, args))

    def expect(self, call, wrt, *, weighted, second_order):
        args, numbers = call.prepare(self.plain), np.random.default_rng(call.numbers_seed + 1)
        shapes = {path: np.shape(leaf) for path, leaf in leaves(args).items() if path[0] in self.sources}
        expected = self.run(call)
        if (value := expected.value) is ValueError:
            return expected
        values = leaves(value).values()
        weights = [numbers.uniform(0.5, 1.5, np.shape(leaf)) if weighted else 1.0 for leaf in values]
        expected.cotangent, expected.slopes = tuple(weights) if isinstance(value, tuple) else weights[0], {}
        for path, shape in shapes.items():
            if path[0] in wrt:
                direction = numbers.uniform(0.5, 1.5, shape)
                result, slope = self._slope(call, shapes, weights, {path: direction}, {})
                if not all(np.allclose(*pair, 1e-9, 1e-9) for pair in zip(result, values, strict=True)):
                    raise Unfit("the oracle has another value")
                expected.slopes[path] = direction, slope
        if second_order:
            expected.across = {path: numbers.uniform(-1, 1, shapes[path]) for path in expected.slopes}
            expected.curvature = self._curvature(call, shapes, weights, expected.across, expected.directions)
        return expected

    def _slope(self, call, paths, weights, directions, shifts):
        """The result once the sources are shifted, and its slope along `directions`; `None` if that is unconnected."""
        unread = iter(paths)

        def wrap(leaf):
            path = next(unread)
            moved = leaf + shifts.get(path, 0.0) + 1j * oracle.STEP * directions.get(path, 0.0)
            return Tracked(moved, {path} & directions.keys())

        self.transcript.rewind()
        result = list(leaves(outcome(self.tracked["f"], call.prepare(self.tracked, wrap))[0]).values())
        data = [np.asarray(oracle.data_of(leaf)) for leaf in result]
        total = sum(np.sum(leaf.imag * weight) for leaf, weight in zip(data, weights, strict=True)) / oracle.STEP
        return [leaf.real for leaf in data], total if oracle.sources_of(result) else None

    def _curvature(self, call, paths, weights, across, along):
        """A central difference of exact slopes. Two lengths of step agree unless a branch lies between."""

        def slope_at(step):
            shifts = {path: step * direction for path, direction in along.items()}
            return self._slope(call, paths, weights, across, shifts)[1] or 0.0

        near, far = ((slope_at(step) - slope_at(-step)) / (2 * step) for step in (1e-6, 1e-5))
        if not np.isclose(near, far, 1e-6, 1e-6):
            raise Unfit("differences do not settle")
        return near
