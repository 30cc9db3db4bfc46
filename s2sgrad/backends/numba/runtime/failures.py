"""How native code fails: with a status, which stands for an exception."""


class Deoptimize(Exception):
    """Native code cannot do what Python would, so the code must run in Python from its start."""


class Raised(Exception):
    """Python raised while it answered a request. The frame holds the exception."""


class Pending(Exception):
    """The same, but before it could be caught. No more Python may run until the kernel has returned."""


FAILURES = (None, Deoptimize, Raised, Pending, IndexError, ValueError, OverflowError, ZeroDivisionError, MemoryError)
"""The exception for each status."""
MESSAGES: dict[type, str] = {
    IndexError: "index is out of bounds",
    ValueError: "math domain error",
    OverflowError: "math range error",
    ZeroDivisionError: "division by zero",
}
