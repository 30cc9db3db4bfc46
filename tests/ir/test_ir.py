"""The verifier finds malformed IR, and `S2SGRAD_DUMP` shows the passes that it names."""

import dataclasses
import re

import numpy as np
import pytest

from s2sgrad import grad
from s2sgrad.ir.nodes import Op, Region, Value, link_definitions
from s2sgrad.ir.types import NUMBER, Type
from s2sgrad.ir.verify import MalformedIR, verify


def value():
    return Value(Type(NUMBER))


def function(parameter, *ops):
    region = Region(ops, ops[-1].results, (parameter,))
    link_definitions(region)
    return region


def sine(argument, result):
    return Op(function=np.sin, args=(argument,), results=(result,))


def test_a_value_must_be_defined_before_it_is_read():
    x, y, z = value(), value(), value()
    verify(function(x, sine(x, y), sine(y, z)))
    with pytest.raises(MalformedIR, match=r"(?s)not visible.*sin\(%CULPRIT\)"):
        verify(function(x, sine(y, z), sine(x, y)))


def test_a_value_is_defined_once():
    x = value()
    with pytest.raises(MalformedIR, match="defined twice"):
        verify(function(x, sine(x, x)))


def test_making_an_op_changes_nothing_and_the_op_cannot_change():
    x, y = value(), value()
    op = sine(x, y)
    assert y.op is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        op.args = ()


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [
        ("cse", ["derivative.cse"]),
        ("primal.specialize, link_sweeps", ["primal.specialize", "linked.link_sweeps"]),
        ("primal", ["primal.specialize", "primal.check_stopped_containers", "primal.check_broadcasts"]),
        ("timings", []),
    ],
)
def test_a_dump_times_every_pass_and_shows_those_named(wanted, shown, monkeypatch, capsys):
    monkeypatch.setenv("S2SGRAD_DUMP", wanted)
    assert grad(lambda x: np.sin(x))(0.0) == 1.0
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.search(r"(?m)^== derivative\.differentiate: [\d.]+ ms$", printed.err)
    assert re.findall(r"(?m)^== (\S+): .*\nfunction\(", printed.err) == shown
