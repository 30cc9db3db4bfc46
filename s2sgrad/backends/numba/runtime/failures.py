"""How native code fails: with a status, which stands for an exception."""

import numpy as np


class Deoptimize(Exception):
    """Native code cannot do what Python would, so the code must run in Python from its start."""


class Raised(Exception):
    """Python raised while it answered a request. The frame holds the exception."""


class Pending(Exception):
    """The same, but before it could be caught. No more Python may run until the kernel has returned."""


FAILURES = (
    *(None, Deoptimize, Raised, Pending, MemoryError),
    *(IndexError, KeyError, AttributeError, ValueError, OverflowError, ZeroDivisionError),
)
"""The exception for each status."""
FIRST_CAUGHT = FAILURES.index(IndexError)
"""From this status on, native code raises just where Python would, so a handler may catch it."""
MESSAGES: dict[type, str] = {
    IndexError: "index is out of bounds",
    ValueError: "math domain error",
    OverflowError: "math range error",
    ZeroDivisionError: "division by zero",
}


_HARMLESS = frozenset({"ignore", "warn", "print"})
_settings = vars(np)["_core"].umath._extobj_contextvar.get
"""Gives an object that NumPy replaces whenever `np.errstate` changes. `np.geterr` takes twenty times as long."""
_known_harmless = [None]


def raises_nothing() -> bool:
    """Whether `np.errstate` lets an invalid operation pass, with no exception and no call of the user's code."""
    if _settings() is not _known_harmless[0]:
        if not _HARMLESS.issuperset(np.geterr().values()):
            return False
        _known_harmless[0] = _settings()
    return True
