"""Loops over tqdm's bars around a range. They run over the range itself, so that they can be compiled."""

from __future__ import annotations

import operator
import types
from typing import Any

from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Value
from s2sgrad.ir.types import FOREIGN, INT, Type
from s2sgrad.runtime import progress
from s2sgrad.runtime.provenance import package_of
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Body
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import carrying

_SHOWS = Effects(raises=True, observable=True)


class Ranges(dict[Value, Value]):
    """The range of each bar that is made in sight."""


@handles(AnyOf(type), AnyOf(types.FunctionType), first=True)
def _make_bar(s: Specializer, maker: Any, arguments: Arguments) -> Value | None:
    if not s.request.is_native or package_of(maker.__module__) != "tqdm" or not arguments.positional:
        return None
    is_around_range = maker.__name__.startswith("tqdm") and arguments.positional[0].type.cls is range
    if s.is_active(*arguments.values) or opaque.runs_unseen_code(s, arguments.values):
        return None
    if not (is_around_range or maker.__name__ == "trange"):
        return None
    steps = arguments.positional[0] if is_around_range else s.call(range, *arguments.positional)
    bar = opaque.look(s, maker, arguments, observable=True)
    s.notes.of(Ranges)[bar] = steps
    return bar


def loop_beside(s: Specializer, bar: Value, body: Body) -> None:
    shown = s.emit(progress.Progress, [bar], Type(FOREIGN), effects=_SHOWS)
    begun, due = Local("begun", s.point("begun")), Local("due", s.point("due"))
    s.set(begun, Const(0))
    s.set(due, Const(1))

    def report() -> None:
        s.set(due, s.emit(progress.report, [shown, s.get(begun)], INT, effects=_SHOWS))

    def trip(item: Value) -> None:
        s.set(begun, s.call(operator.add, s.get(begun), Const(1)))
        s.branch(s.call(operator.ge, s.get(begun), s.get(due)), report)
        body(item)

    carrying.loop_over_range(s, s.notes.of(Ranges)[bar], trip)
    s.emit_many(progress.finish, [shown, s.get(begun), s.staying()], [], effects=_SHOWS)
    s.set(begun, UNDEFINED)
    s.set(due, UNDEFINED)
