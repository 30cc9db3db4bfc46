"""Calls of generator functions.

One that a loop consumes in sight is inlined around that loop. A stored one is run ahead if nobody can tell, and
otherwise keeps its variables in cells, from which it is resumed for each item.
"""

from __future__ import annotations

import operator
import types

from s2sgrad.frontend import language
from s2sgrad.frontend.looped import parameters
from s2sgrad.frontend.lower import lower_function
from s2sgrad.frontend.resumable import STATE, resumable
from s2sgrad.frontend.source import SourceUnavailable
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ANY
from s2sgrad.rules.python import iterators
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Body, Callee, Iterator
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import functions
from s2sgrad.specialize.python.cells import new_cell, write_cell
from s2sgrad.specialize.python.iterators import as_python, make_iterator, unfollowed

_NESTED_RULES = 3
"""How deep one of the generators in `rules` is inlined in itself, as by `chain(chain(...))`."""


def call(s: Specializer, value: Value, callee: Callee, function: language.Function, arguments: Arguments) -> Value:
    origin, statement = s.origin, s.statement

    def each(body: Body) -> None:
        outer = s.origin, s.statement
        s.origin, s.statement = origin, statement
        functions.inline(s, callee, function, arguments, body)
        s.origin, s.statement = outer

    def real() -> Value:
        is_expression = callee.code.co_name == "<genexpr>"
        start = arguments.with_values([as_python(s, iter, arguments)()]) if is_expression else arguments
        if not s.is_active(value, *arguments.values):
            return opaque.call_unseen(s, value, start)
        return unfollowed(s, operator.call, start.after(value))

    def suspended() -> Value | None:
        return _suspended(s, value, callee, function, arguments)

    if not _is_running(s, callee.code):
        return make_iterator(s, [value, *arguments.values], lambda: Iterator(each), real, suspended)
    if not (s.globals_active or s.is_active(value, *arguments.values)):
        return opaque.call_unseen(s, value, arguments)
    return suspended() or s.refuse("a generator calls itself", "Build and return a list instead.")


def _is_running(s: Specializer, code: types.CodeType) -> bool:
    running = {frame for frame in s.stack if frame.function.code is code and not frame.suspended}
    return len(running) > (_NESTED_RULES if any(frame.is_rule for frame in running) else 0)


def _suspended(
    s: Specializer,
    value: Value,
    callee: Callee,
    function: language.Function,
    arguments: Arguments,
    cls: type = iterators.Suspended,
) -> Value | None:
    if (steps := resumable(function, is_manager=cls is iterators.Managing)) is None:
        return None
    bound = functions.bind(s, callee, arguments)
    cells = {name: new_cell(s) for name in _variables(function.code, steps.kept)}
    for name, argument in bound.items():
        write_cell(s, cells[name], name, argument)
    return s.call(cls, value, s.tuple_of(list(cells.values())))


def as_manager(s: Specializer, generator: types.FunctionType, arguments: Arguments) -> Value | None:
    """A call of the function that `contextlib.contextmanager` made of this one."""
    callee = functions.callee_of_constant(s, generator)
    try:
        function = lower_function(callee.code, callee.namespace)
    except SourceUnavailable:
        return None
    return _suspended(s, Const(generator), callee, function, arguments, iterators.Managing)


def _variables(code: types.CodeType, kept: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys([*parameters(code), *kept]))


def resume(s: Specializer, function: Value, cells: Value, state: Value) -> Value:
    """`iterators.resume`. Where the generator is not known, or is the one that is running, it is found at run time."""
    known = function.type.constant
    callee = functions.callee_of(s, function) if known is None else functions.callee_of_constant(s, known)
    if callee is None or state.type.may_be(ANY) or _is_running(s, callee.code):
        return opaque.call_unseen(s, Const(iterators.resume), Arguments([function, cells, state]))
    steps = resumable(
        lower_function(callee.code, callee.namespace), is_manager=state.type.object_class is iterators.Managing
    )
    assert steps is not None
    names = _variables(callee.code, steps.kept)
    held = {name: protocol.get_item(s, cells, Const(number)) for number, name in enumerate(names)}
    return functions.run(s, callee, steps.function, {STATE: state}, cells=held)
