"""Find what a function reads from outside and never changes, so that its caller can read that for it.

def f(x, p):                      def inputs(x, p):                def rest(x, p, rate, data):
    return p[0] * x + DATA   ->       return p[0], DATA                return rate * x + data
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from s2sgrad.ir import syntax
from s2sgrad.ir.editing import spliced
from s2sgrad.ir.nodes import Const, Op, Region, Role, Value, defining, link_definitions, throws
from s2sgrad.ir.types import INERT, Type


def steady_reads(function: Region, holders: Iterable[Value]) -> list[Op]:
    """The ops that read a variable, or a part of these parameters, which the function never changes."""
    known = {*holders}
    written = {site for op in function.ops() for site in op.effects.writes}
    failing = {op.key for node in function.walk() for arm in node.regions if throws(arm) for op in arm.ops()}
    reads = []
    for op in function.ops():
        is_read = op.rule in (Role.LOAD, Role.ENTRY) or isinstance(op.function, syntax.Scoped)
        is_steady = len(op.results) == 1 and written.isdisjoint(op.effects.reads) and not op.effects.raises
        has_fixed_key = all(isinstance(arg, Const) for arg in op.args[1:])
        has_known_holder = all(isinstance(arg, Const) or arg in known for arg in op.args[:1])
        if is_read and is_steady and has_fixed_key and has_known_holder and op.key not in failing:
            reads.append(op)
            known.add(op.result)
    return reads


def without(function: Region, reads: Sequence[Op]) -> Region:
    """The function with what these ops read as further parameters."""
    rest = spliced(function, dict.fromkeys((op.key for op in reads), ()))
    rest = replace(rest, params=(*function.params, *(op.result for op in reads)))
    for op in reads:
        op.result.op = None
    link_definitions(rest)
    return rest


def reader(params: Sequence[Value], reads: Sequence[Op], wanted: Sequence[Value]) -> Region:
    """A function of the parameters that gives a tuple of the values that are `wanted`."""
    inputs = defining(Op(function=syntax.make_tuple, args=tuple(wanted), results=(Value(Type(INERT)),)))
    return Region((*map(defining, reads), inputs), inputs.results, tuple(params))
