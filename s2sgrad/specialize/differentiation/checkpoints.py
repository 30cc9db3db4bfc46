"""`checkpointed` and `checkpoint`. They leave marks on code that is otherwise a plain loop and a plain call."""

from __future__ import annotations

import types
from functools import partial
from typing import Any

from s2sgrad.frontend.lower import lower_function
from s2sgrad.ir import checkpoints as marks
from s2sgrad.ir.nodes import Effects, Value
from s2sgrad.ir.types import ANY, INERT, INT, NUMBER, Type
from s2sgrad.runtime import checkpoints
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Body, Iterator
from s2sgrad.specialize.ops import kinds, numeric
from s2sgrad.specialize.python import functions, iteration, iterators

_MARK = Effects(observable=True)


class Checkpoints:
    are_users = False
    """Whether any is the user's, and not that of a rule."""


@handles(checkpoints.checkpointed)
def _checkpointed(s: Specializer, steps: Value, /) -> Value:
    s.notes.of(Checkpoints).are_users |= not (s.stack and s.frame.is_rule)
    if steps.type.only(INERT) and steps.type.cls is range:
        return s.emit(checkpoints.checkpointed, [steps], iteration.RANGE)
    if not s.stack and s.request.nested:  # this call was resolved at run time, so its loop is compiled already
        return s.call(iter, steps)
    if steps.type.may_be(ANY):
        s.emit_many(checkpoints.check_array, [steps], [], effects=Effects(raises=True, observable=True))
        steps = numeric.as_number(s, steps)
    steps = numeric.unmapped(s, steps)
    if steps in s.virtuals or steps.type.only(NUMBER) or kinds.family(steps.type) is list:
        iterator = Iterator(partial(_for_each, s, steps))
        real = partial(s.call, iter, steps)
        return iterators.make_iterator(s, [steps], lambda: iterator, real)
    return _refuse(s)


def _for_each(s: Specializer, steps: Value, body: Body) -> None:
    sequence = iteration.all_indexed(s, steps)
    if sequence is None or sequence.resized:
        _refuse(s)
    else:
        s.repeat(_checkpointed(s, s.call(range, sequence.length())), INT, lambda index: body(sequence.item(index)))


def _refuse(s: Specializer) -> Value:
    return s.refuse(*checkpoints.UNKNOWN_LENGTH)


@handles(checkpoints.recomputed)
def _recomputed(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    s.notes.of(Checkpoints).are_users = True
    stretch = s.emit(marks.begin, [], Type(INERT), effects=_MARK)
    result = protocol.call(s, function, Arguments(list(args), named))
    s.emit_many(marks.end, [stretch], [], effects=_MARK)
    return result


@handles(checkpoints.checkpoint)
def _checkpoint(s: Specializer, function: Value, /) -> Value:
    return _inlined(checkpoints.wrap, s, Arguments([function]))


def _inlined(function: Any, s: Specializer, arguments: Arguments) -> Value:
    """Inline a checkpointed function at any depth. All wrappers share their code, and that is no recursion."""
    lowered = lower_function(function.__code__, function.__globals__)
    return functions.inline(s, functions.callee_of_constant(s, function), lowered, arguments)


@handles(AnyOf(types.FunctionType), first=True)
def _call_wrapper(s: Specializer, function: types.FunctionType, arguments: Arguments) -> Value | None:
    """Call a function that `checkpoint` made."""
    return _inlined(function, s, arguments) if checkpoints.is_checkpoint(function) else None
