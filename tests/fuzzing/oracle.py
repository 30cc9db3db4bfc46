"""Numbers that know which sources they came from, and their slope along one direction. Nothing here uses s2sgrad.

The slope is a complex-step difference: the sources are moved by `STEP * 1j`, and the imaginary part of the result is
read. Unlike a central difference it loses no digits, and it never steps across a branch.
"""

import operator

import numpy as np

STEP = 1e-40
LARGEST = 1e4


class Unfit(Exception):
    """At this point rounding could decide the outcome, so the program cannot be judged."""


class Tracked:
    """An array is connected as a whole: its views share one set of sources, and a write only adds to the set."""

    def __init__(self, data, sources=()):
        self.data = np.asarray(data, complex)
        self.sources = set(sources)
        if not np.all(np.abs(self.data.real) < LARGEST):
            raise Unfit

    def __getitem__(self, index):
        return apply(operator.getitem, self, index)

    def __setitem__(self, index, value):
        self.data[index] = np.copy(data_of(value))
        self.sources |= sources_of(value)

    def __iter__(self):
        return (self[n] for n in range(len(self.data)))

    def __neg__(self):
        return apply(operator.neg, self)

    def __pow__(self, exponent):
        return apply(operator.pow, self, exponent)

    def __gt__(self, other):
        gap = self.data.real - np.real(data_of(other))
        if other is not self and np.any((np.abs(gap) < 1e-9) & (gap != 0)):
            raise Unfit
        return gap > 0

    def __lt__(self, other):
        return -self > -other

    def __getattr__(self, name):
        if name == "T":
            return apply(np.transpose, self)
        if name in ("sum", "copy", "reshape", "ravel"):
            return lambda *args, **kwargs: apply(getattr(np.ndarray, name), self, *args, **kwargs)
        raise AttributeError(name)

    def sort(self):
        self.data.sort()
        gaps = np.diff(self.data)
        if np.any((gaps.real < 1e-9) & (gaps.imag != 0)):
            raise Unfit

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

    setattr(Tracked, f"__{name}__", lambda self, other: apply(function, self, other))
    setattr(Tracked, f"__r{name}__", lambda self, other: apply(function, other, self))
    setattr(Tracked, f"__i{name}__", in_place)


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _define(_name)


def data_of(value):
    if isinstance(value, list):
        return list(map(data_of, value))
    return value.data if isinstance(value, Tracked) else value


def sources_of(value):
    if isinstance(value, (list, tuple)):
        return set().union(*map(sources_of, value))
    return value.sources if isinstance(value, Tracked) else set()


def apply(function, *args, **kwargs):
    result = Tracked(function(*map(data_of, args), **kwargs), sources_of(args))
    if isinstance(args[0], Tracked) and result.data.ndim and np.may_share_memory(result.data, args[0].data):
        result.sources = args[0].sources
    return result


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
    def __getattr__(self, name):
        return _Function(getattr(np, name))

    def zeros_like(self, array):
        return Tracked(np.zeros_like(array.data))


def constant(nest):
    if isinstance(nest, list):
        return list(map(constant, nest))
    if isinstance(nest, dict):
        return {key: constant(item) for key, item in nest.items()}
    if type(nest).__name__ == "Box":
        return type(nest)(**constant(vars(nest)))
    return Tracked(np.real(data_of(nest)))


NAMES = {
    "np": _Library(),
    "math": _Library(),
    "float": lambda value: value,
    "stop_gradient": constant,
}
"""What a program's globals are, when it runs on tracked numbers."""
