"""Numbers that know which sources they came from, and their slope along one direction. Nothing here uses s2sgrad.

The slope is a complex-step difference: the sources are moved by `STEP * 1j`, and the imaginary part of the result is
read. Unlike a central difference it loses no digits, and it never steps across a branch.

Integers and Booleans stay NumPy's own. What a tracked number cannot answer, such as `isinstance`, is replayed from a
`Transcript` of plain execution.
"""

import builtins
import copy
import math
import operator

import numpy as np

STEP = 1e-40
LARGEST = 1e4


class Unfit(Exception):
    """At this point rounding could decide the outcome, so the program cannot be judged."""


class Tracked:
    """An array is connected as a whole: its views share one set of sources, and a write only adds to the set."""

    __array_ufunc__ = None

    def __init__(self, data, sources=()):
        self.data = np.asarray(data, complex)
        self.sources = set(sources)
        if not np.all(np.abs(self.data.real) < LARGEST):
            raise Unfit("too large")

    def __array__(self, dtype=None, copy=None):
        """Only an array of integers or Booleans may take these numbers, since it takes no slope."""
        if dtype is None or dtype.kind not in "biu":
            raise Unfit("a slope would be lost")
        return self.data.real.astype(dtype)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return apply(operator.getitem, self, index)

    def __setitem__(self, index, value):
        self.data[index] = np.copy(data_of(value))
        self.sources |= sources_of(value)

    def __iter__(self):
        return (self[n] for n in range(len(self.data)))

    def __neg__(self):
        return apply(operator.neg, self)

    def __pos__(self):
        return apply(operator.pos, self)

    def __abs__(self):
        return self if self > 0 else -self

    def __gt__(self, other):
        gap = self.data.real - np.real(data_of(other))
        if other is not self and np.any((np.abs(gap) < 1e-9) & (gap != 0)):
            raise Unfit("a near tie")
        return gap > 0

    def __lt__(self, other):
        return -self > -1.0 * other

    def __getattr__(self, name):
        if name == "T":
            return apply(np.transpose, self)
        if name == "real":
            return self
        if name in ("conj", "conjugate"):
            return lambda: self
        if name in ("ndim", "shape", "size", "flags"):
            return getattr(self.data, name)
        if name in ("sum", "copy", "reshape", "ravel", "flatten", "astype", "view"):
            return lambda *args, **kwargs: apply(getattr(np.ndarray, name), self, *args, **kwargs)
        raise AttributeError(name)

    def sort(self):
        self.data.sort()
        gaps = np.diff(self.data)
        if np.any((gaps.real < 1e-9) & (gaps.imag != 0)):
            raise Unfit("a near tie")

    def fill(self, value):
        self[...] = value


def _define(name):
    function = getattr(operator, name)

    def in_place(self, other):
        result = apply(function, self, other)
        if self.data.ndim == 0:
            return result
        self[...] = result
        return self

    def forward(self, other):
        defers = (
            isinstance(other, float) and f"__r{name}__" in vars(type(other)) and type(other) not in (float, np.float64)
        )
        return NotImplemented if defers else apply(function, self, other)

    setattr(Tracked, f"__{name}__", forward)
    setattr(Tracked, f"__r{name}__", lambda self, other: apply(function, other, self))
    setattr(Tracked, f"__i{name}__", in_place)


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    _define(_name)


def data_of(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(data_of, value))
    if value is _same:  # `float`, as a dtype
        return complex
    return value.data if isinstance(value, Tracked) else value


def sources_of(value):
    if isinstance(value, (list, tuple)):
        return set().union(*map(sources_of, value))
    return value.sources if isinstance(value, Tracked) else set()


def apply(function, *args, **kwargs):
    return _track(function(*map(data_of, args), **kwargs), args)


def _track(data, args):
    if isinstance(data, (list, tuple)):
        return [_track(each, args[:1]) for each in data]
    if np.asarray(data).dtype not in (float, complex):
        return data
    result = Tracked(data, sources_of(args))
    for arg in args:
        if isinstance(arg, Tracked) and result.data.ndim and np.may_share_memory(result.data, arg.data):
            result.sources = arg.sources
    return result


def _same(value):
    return value


def _arctan2(y, x):
    (y, dy), (x, dx) = ((np.real(each).astype(float), np.imag(each).astype(float)) for each in (y, x))
    return np.arctan2(y, x) + 1j * (x * dy - y * dx) / (x * x + y * y)


def _interp(x, knots, heights):
    slopes = np.concatenate([[0], np.diff(heights.astype(float)) / np.diff(knots), [0]])
    return np.interp(x.real, knots, heights) + 1j * x.imag * slopes[np.searchsorted(knots, x.real)]


_ON_COMPLEX_STEPS = {
    **{"float64": _same, "real": _same, "conj": np.positive, "arctan2": _arctan2, "interp": _interp},
    "hypot": lambda x, y: np.sqrt(x * x + (1.0 * y) ** 2),
}
"""The functions that NumPy does not continue analytically to complex numbers."""


class _Function:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, out=None, **kwargs):
        result = apply(self.function, *args, **kwargs)
        if out is None:
            return result
        out[...] = result
        return out

    def at(self, array, index, value):
        self.function.at(array.data, index, np.copy(data_of(value)))
        array.sources |= sources_of(value)


class _Library:
    """Stands for both `numpy` and `math`."""

    errstate, fsum, prod = map(staticmethod, (np.errstate, sum, math.prod))

    def __getattr__(self, name):
        return _Function(_ON_COMPLEX_STEPS.get(name) or getattr(np, name))

    def zeros_like(self, array):
        return Tracked(np.zeros_like(array.data))


def constant(nest):
    if isinstance(nest, list):
        return list(map(constant, nest))
    if isinstance(nest, dict):
        return {key: constant(item) for key, item in nest.items()}
    if type(nest).__name__ == "Box":
        return type(nest)(**constant(vars(nest)))
    return Tracked(nest)


class Transcript:
    """The answers that plain execution got, for a run on tracked numbers to get in the same order.

    `stop_gradient` is among them. So its result stays where it is when the sources move, at every order.
    """

    QUESTIONS = ("hasattr", "isinstance", "callable", "type", "round")

    def __init__(self):
        self.answers, self.unread = [], iter(())

    def rewind(self):
        self.unread = iter(self.answers)

    def plain_names(self):
        """What a program's globals are, when it runs as plain Python."""

        def recording(function, kept=_same):
            def ask(*args):
                answer = function(*args)
                self.answers.append(kept(answer))
                return answer

            return ask

        return {
            **{"np": np, "math": math, "checkpoint": _same, "checkpointed": _same},
            **{name: recording(getattr(builtins, name)) for name in self.QUESTIONS},
            "stop_gradient": recording(_same, copy.deepcopy),
        }

    def tracked_names(self):
        """What a program's globals are, when it runs on tracked numbers."""
        return {
            **{"np": _Library(), "math": _Library(), "float": _same, "checkpoint": _same, "checkpointed": _same},
            **dict.fromkeys(self.QUESTIONS, lambda *_: next(self.unread)),
            "stop_gradient": lambda _: constant(next(self.unread)),
            "memoryview": lambda array: array if isinstance(array, Tracked) else memoryview(array),
        }
