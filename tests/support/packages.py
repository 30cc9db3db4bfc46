"""Small programs that the compiler takes for installed packages, and for large ones."""

import contextlib
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

from s2sgrad import value_and_grad
from s2sgrad.specialize.ops import laziness
from support.kernels import differences

X = np.array([0.3, 1.4, 0.8, 2.9, 1.1])


@contextlib.contextmanager
def in_pieces():
    """Every arm and every call of installed code waits until it is reached."""
    limits = ("_MOST_NODES", "_MOST_TYPED_NODES", "_FULL_PIECE", "_WORTH_WAITING")
    with mock.patch.multiple(laziness, **dict.fromkeys(limits, -1)):
        yield


def check(function, x=X, **options):
    value, gradient = value_and_grad(function, **options)(x.copy())
    assert_allclose(value, function(x.copy()), rtol=1e-12)
    assert_allclose(gradient, differences(lambda x: np.sum(function(x)), x), rtol=1e-5, atol=1e-7)
