"""`checkpointed` and `checkpoint`. They leave marks on code that is otherwise a plain loop and a plain call."""

from __future__ import annotations

import types
from functools import partial
from typing import TYPE_CHECKING, Any

from s2sgrad.frontend.lower import lower_function
from s2sgrad.ir import checkpoints
from s2sgrad.ir.nodes import Effects, Value
from s2sgrad.ir.types import ANY, INERT, INT, NUMBER, Type
from s2sgrad.runtime import checkpoints as runtime_checkpoints
from s2sgrad.specialize import calls, containers, functions, iteration, numeric
from s2sgrad.specialize.intrinsics.table import Handler, handles

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


_MARK = Effects(observable=True)


@handles(runtime_checkpoints.checkpointed)
def _checkpointed(s: Specializer, steps: Value, /) -> Value:
    if steps.type.only(INERT) and steps.type.cls is range:
        return s.emit(runtime_checkpoints.checkpointed, [steps], iteration.RANGE)
    if not s.stack and s.setting.nested:  # this call was resolved at run time, so its loop is compiled already
        return s.call(iter, steps)
    if steps.type.may_be(ANY) and not s.setting.assuming:
        s.emit_many(runtime_checkpoints.check_array, [steps], [], effects=Effects(raises=True, observable=True))
        steps = numeric.as_number(s, steps)
    steps = numeric.unmapped(s, steps)
    if steps in s.virtuals or steps.type.only(NUMBER) or containers.family(steps.type) is list:
        iterator = iteration.Iterator(partial(_for_each, s, steps))
        real = partial(s.call, iter, steps)
        return iteration.make_iterator(s, [steps], lambda: iterator, real)
    return s.call(iter, steps) if s.setting.assuming else _refuse(s)


def _for_each(s: Specializer, steps: Value, body: iteration.Body) -> None:
    sequence = iteration.indexed(s, steps)
    if sequence is None or sequence.resized:
        _refuse(s)
    else:
        s.repeat(_checkpointed(s, s.call(range, sequence.length())), INT, lambda index: body(sequence.item(index)))


def _refuse(s: Specializer) -> Value:
    return s.refuse(*runtime_checkpoints.UNKNOWN_LENGTH)


@handles(runtime_checkpoints.recomputed)
def _recomputed(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    stretch = s.emit(checkpoints.begin, [], Type(INERT), effects=_MARK)
    result = calls.call(s, function, calls.Arguments(list(args), named))
    s.emit_many(checkpoints.end, [stretch], [], effects=_MARK)
    return result


@handles(runtime_checkpoints.checkpoint)
def _checkpoint(s: Specializer, function: Value, /) -> Value:
    return _inlined(runtime_checkpoints.wrap, s, calls.Arguments([function]))


def _inlined(function: Any, s: Specializer, arguments: calls.Arguments) -> Value:
    """At any depth: all wrappers share their code, and that is no recursion."""
    lowered = lower_function(function.__code__, function.__globals__)
    return functions.inline(s, functions.callee_of_constant(s, function), lowered, arguments)


def find(function: Any) -> Handler | None:
    """The handler of a function that `checkpoint` made."""
    is_wrapper = isinstance(function, types.FunctionType) and runtime_checkpoints.is_checkpoint(function)
    return partial(_inlined, function) if is_wrapper else None
