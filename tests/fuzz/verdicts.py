"""What it means for two outcomes to agree."""

import numbers

import numpy as np

from fuzz.nests import leaves


class Mismatch(Exception):
    pass


def is_close(actual, expected):
    """Floats agree to rounding, and other data exactly. Objects that are no data are not compared."""
    if actual is None or expected is None or isinstance(expected, str):
        return type(actual) is type(expected) and actual == expected
    if not isinstance(expected, (numbers.Number, np.ndarray, np.generic)):
        return True
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.shape, actual.dtype.kind) != (expected.shape, expected.dtype.kind):
        return False
    return (
        np.allclose(actual, expected, 1e-8, 1e-8) if expected.dtype.kind in "fc" else np.array_equal(actual, expected)
    )


def require_close(what, actual, expected):
    actual, expected = leaves(actual), leaves(expected)
    if actual.keys() != expected.keys():
        raise Mismatch(what, f"{actual} is not {expected}")
    for path, leaf in actual.items():
        if not is_close(leaf, expected[path]):
            raise Mismatch(what, f"{path}: {leaf!r} is not {expected[path]!r}")
