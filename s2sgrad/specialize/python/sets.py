"""Keep a set that the function makes as the keys of a dict, which a kernel can hold.

The set is still made, but nothing is put in it. A use that has no meaning here, such as a loop that would show its
order, keeps it alive. The function is then specialised again, with that set left to Python.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import TRUE, Effects, Value
from s2sgrad.ir.types import SCALAR, TEXT
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, opaque
from s2sgrad.specialize.python import containers, iteration

_QUESTIONS = (len, bool, syntax.is_true, operator.not_)


class _Table(NamedTuple):
    point: int
    value: Value


class _Tables(dict[Value, _Table]):
    """The dict that stands for each set."""


class _Real(set[int]):
    """The points whose sets are left to Python."""


def revise(program: Program, s: Specializer) -> bool:
    tables = s.notes.of(_Tables)
    alive = {tables[op.result].point for op in program.body.ops() if op.function is set and op.result in tables}
    program.setting.decisions.of(_Real).update(alive)
    return bool(alive)


@handles(set)
def _set(s: Specializer, iterable: Value | None = None, /) -> Value | None:
    point, real = s.point("set"), s.setting.decisions.of(_Real)
    is_listed = iterable is None or kinds.family(iterable.type) is list
    if not s.request.is_native or s.backward or s.is_taping or point in real or not is_listed:
        return None
    type = opaque.foreign(s, cls=set)
    made = s.emit(set, [], type, effects=Effects(allocates=next(iter(type.sites))))
    s.notes.of(_Tables)[made] = _Table(point, containers.dict_of(s, {}))
    if iterable is not None:
        iteration.for_each(s, iterable, lambda item: s.call(syntax.Method("add"), made, item))
    return made


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    table = s.notes.of(_Tables).get(arguments.positional[0]) if arguments.positional else None
    if table is None or arguments.named:
        return None
    rest = arguments.positional[1:]
    if not rest and any(function is each for each in _QUESTIONS):
        return s.call(function, table.value)
    if (
        len(rest) != 1
        or s.is_active(*rest)
        or not (rest[0].type.only(SCALAR | TEXT) or rest[0].type.object_class is tuple)
    ):
        return None
    if function is operator.contains:
        return s.call(function, table.value, *rest)
    if function == syntax.Method("add"):
        return containers.store(s, table.value, rest[0], TRUE)
    return None
