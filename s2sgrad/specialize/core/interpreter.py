"""Run the steps of the core language on types instead of values, writing typed IR on the way.

The steps whose meaning is Python's own business, such as `for` and `try`, go to their handlers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

from s2sgrad.errors import ORIGINS, origin_at
from s2sgrad.frontend import language
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Const, Statement, Value
from s2sgrad.ir.types import INERT, Type
from s2sgrad.runtime import python
from s2sgrad.specialize.core import handlers, protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Frame, Rebinding, Rebindings
from s2sgrad.specialize.core.specializer import Specializer

_STRAIGHT = (language.Call, language.Read, language.ReadGlobal, language.Assign)
"""The steps that never start a jump."""


def run(s: Specializer, steps: Sequence[language.Step]) -> None:
    for done, step in enumerate(steps, 1):
        if type(step) is language.Line and s.heap.unknown.active and protocol.run_retyped(s, steps[done - 1 :]):
            return
        _step(s, step)
        if type(step) not in _STRAIGHT and done < len(steps) and s.jumps():
            if not _runs_apart(s, steps[done:]):
                s.in_turn([partial(_step, s, step) for step in steps[done:]], steps[done:])
            return


def _step(s: Specializer, step: language.Step) -> None:
    frame = s.stack[-1]
    if not frame.is_rule:
        s.origin = origin_at(step.span, frame.caller)
    with s.at_step(step):
        _execute(s, step, frame)


def operand(s: Specializer, given: language.Operand) -> Value:
    if isinstance(given, language.Temporary):
        return s.stack[-1].temporaries[given]
    return s.constant(given.value) if type(given.value) is tuple else _literal(given)


def _execute(s: Specializer, step: language.Step, frame: Frame) -> None:
    match step:
        case language.Call():
            args, frame.call = [operand(s, arg) for arg in step.args], step
            frame.temporaries[step.target] = protocol.call_starred(s, operand(s, step.callee), args, step.labels)
        case language.Read():
            frame.temporaries[step.target] = read(s, frame, step.name)
        case language.Assign():
            assign(s, frame, step.name, None if step.value is None else operand(s, step.value))
        case language.Line():
            _line(s, step, frame)
        case language.Branch():
            frame.live = step.live
            s.branch(operand(s, step.condition), partial(_arm, s, step.then), partial(_arm, s, step.otherwise))
        case language.Block():
            s.block(Local(frame.point, step, is_flag=True), partial(run, s, step.body))
        case language.Leave():
            s.set(Local(frame.point, step.block, is_flag=True), TRUE)
        case language.Yield():
            assert frame.consumer is not None
            frame.live, frame.suspended = step.live, True
            try:
                frame.consumer(operand(s, step.value))
            finally:
                frame.suspended = False
        case language.Refuse():
            s.refuse(step.problem, step.advice, is_certain=True)
        case _:
            handlers.for_instance(step)[0](s, step, frame)


def _arm(s: Specializer, steps: Sequence[language.Step]) -> None:
    if not (s.may_put_off_errors and _runs_apart(s, steps)):
        run(s, steps)


def _runs_apart(s: Specializer, steps: Sequence[language.Step]) -> bool:
    lines = [step for step in steps if isinstance(step, language.Line)] if s.is_in_installed_code else []
    return bool(lines) and len(lines) == len(steps) and protocol.run_apart(s, lines)


def evaluate(s: Specializer, frame: Frame, bound: dict[str, Value]) -> Value | None:
    """The result of a rule that is one expression, which needs no variables; `None` for any other function."""
    (line, *more) = frame.function.body.body
    if more or not isinstance(line, language.Line) or not is_straight(line) or frame.function.captured:
        return None
    *steps, last = line.body
    if (
        any(isinstance(step, language.Assign) for step in steps)
        or not isinstance(last, language.Assign)
        or not last.value
    ):
        return None
    with s.inside(frame, "call"):
        for step in steps:
            if isinstance(step, language.Read):
                frame.temporaries[step.target] = bound[step.name]
            else:
                _step(s, step)
        return operand(s, last.value)


def _line(s: Specializer, step: language.Line, frame: Frame) -> None:
    outer, frame.line = s.statement, step
    if not frame.is_rule:
        behind = s.origin.span if s.origin and step.span.file in ORIGINS else None
        s.statement = Statement(step.text) if behind is None else _statement_of(behind.text.strip())
    try:
        run(s, step.body)
    finally:
        s.statement = outer


def read(s: Specializer, frame: Frame, name: str) -> Value:
    binding = s.binding(frame, name)
    if not isinstance(binding, Local):
        return _as_gap(protocol.read_cell(s, binding, name))
    if not frame.is_rule and not name.startswith("$"):
        origin = s.origin

        def fail() -> None:
            s.origin = origin
            s.throw(s.emit(python.unbound, [Const(name.partition(".")[0])], Type(INERT)))

        s.branch(s.get(binding._replace(is_flag=True)), list, fail)
        s.set(binding._replace(is_flag=True), TRUE)
    return s.get(binding)


def assign(s: Specializer, frame: Frame, name: str, given: Value | None) -> None:
    """Assign a variable, or unbind it if `given` is `None`."""
    binding, value = s.binding(frame, name), UNDEFINED if given is None else _as_gap(given)
    if not frame.is_rule and value is not UNDEFINED:
        value = protocol.as_assigned(s, binding, protocol.as_named(s, value))
    if not isinstance(binding, Local):
        protocol.write_cell(s, binding, name, value)
        return
    if value.name is None and not isinstance(value, Const) and name != language.RESULT:
        value.name = s.name_for(binding)
    if not frame.is_rule and (old := s.get(binding)) is not UNDEFINED:
        s.notes.of(Rebindings).append(Rebinding(old, value, s.origin))
    s.set(binding, value)
    if not frame.is_rule:
        s.set(binding._replace(is_flag=True), FALSE if given is None else TRUE)


@lru_cache(maxsize=1 << 10)
def _statement_of(text: str) -> Statement:
    """The lines of generated code that come from one line of the user's are quoted as that line, once."""
    return Statement(text)


def _as_gap(value: Value) -> Value:
    """Generated code that is differentiated again has a name for the value of a path that gives none."""
    return UNDEFINED if value.type.constant is python.Unset.UNSET else value


@lru_cache(maxsize=1 << 14)
def _literal(literal: language.Literal) -> Const:
    return Const(literal.value)


def is_straight(line: language.Step) -> bool:
    """Whether it is a line with no control flow."""
    return isinstance(line, language.Line) and all(isinstance(step, _STRAIGHT) for step in line.body)
