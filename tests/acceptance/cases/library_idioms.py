"""Idioms of library code. Each is plain, smooth Python."""

import math

import numpy as np
from casebook import case


def vector(r):
    return (r.uniform(0.5, 1.5, 3),)


def _same(a, *_):
    return a


def late(function):
    """The function, in a form that the compiler resolves at run time, as it does deep inside a library."""
    table = [function, _same]
    return lambda x, *rest: table[int(x[0] > 10.0)](x, *rest)


late_sine = late(np.sin)

# `np.float64(a)` of a float64 array is `a` itself.


def _as_double(a):
    return np.float64(a)


late_cast = late(_as_double)


@case(vector)
def cast_in_a_call_resolved_at_run_time(x):
    return np.sum(3.0 * late_cast(x * x))


@case(vector)
def write_through_a_cast(x):
    y = x * x
    alias = np.float64(y)
    alias[0] = 0.0
    return np.sum(y)


# `bool(...)` of a NumPy Boolean is Python's.


@case(vector)
def bool_compared_by_identity(x):
    rising = bool(x[0] > 0)
    return x**2 if rising is True else -x


@case(vector)
def bools_added(x):
    return (bool(x[0] > 0) + bool(x[1] > 0)) * x**2


# `hasattr` asks the value, not its class.


@case(vector)
def hasattr_call_picks_a_branch(x):
    return 2.0 * x if hasattr(x, "__call__") else x**3


@case(lambda r: (0.7,))
def constant_or_function_of_time(rate):
    now = rate(1.0) if hasattr(rate, "__call__") else rate
    return math.exp(-now)


# A shape given by keyword.


@case(vector)
def shape_by_keyword(x):
    return np.zeros(shape=(late_sine(x).shape[0], 2)) + x[:, None] ** 2
