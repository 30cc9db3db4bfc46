"""Calls through the public API of published packages. Each round was written whole before any of it was tried."""

from typing import NamedTuple

import numpy as np


class Call(NamedTuple):
    round: int
    package: str
    function: object
    point: object
    is_smooth: bool
    """Otherwise the path taken has another slope than differences see, for the reason in the docstring."""


CALLS = {}


def calls(package):
    """`@calls("scipy")(1.0, 2.0)` registers a function of one number, or of a vector of them, with a point to try."""

    def at(*point, is_smooth=True):
        def register(function):
            number = int(function.__module__.rpartition("_")[2])
            start = point[0] if len(point) == 1 else np.array(point, dtype=float)
            CALLS[function.__name__] = Call(number, package, function, start, is_smooth)
            return function

        return register

    return at
