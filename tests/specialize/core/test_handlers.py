"""An extension gives a call its meaning by filing a handler, with no change to the core."""

import numpy as np
import pytest

from s2sgrad import grad
from s2sgrad.ir.nodes import Const
from s2sgrad.specialize.core import handlers


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    monkeypatch.setattr(handlers, "_TABLE", dict(handlers._TABLE))


def test_a_handler_stands_for_the_calls_that_fit_its_parameters():
    def scaled(x, factor=2.0):
        return factor * x

    @handlers.handles(scaled)
    def as_a_sine(s, x):
        return s.call(np.sin, x)

    assert grad(lambda x: scaled(x))(0.0) == 1.0
    assert grad(lambda x: scaled(x, 3.0))(0.0) == 3.0


def test_a_handler_that_gives_none_passes_to_the_next():
    def plain(x):
        return x

    asked = []
    handlers.handles(plain)(lambda s, x: s.call(np.multiply, x, Const(5.0)))
    handlers.handles(plain, first=True)(lambda s, x: asked.append(x))
    assert grad(lambda x: plain(x))(1.0) == 5.0
    assert asked
