"""Find the functions that call themselves, and run them as the loops that `frontend.looped` makes of them.

A pass that meets such a call leaves it to run time, and notes it. The function is then specialised again.
"""

from __future__ import annotations

from dataclasses import replace

from s2sgrad.frontend import language
from s2sgrad.frontend.looped import Recur, Recursion, assigned_in, looped
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Value, is_constant, same_value
from s2sgrad.specialize.core import interpreter
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Binding, Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee
from s2sgrad.specialize.python import functions


class _Recursions(dict[language.Function, Recursion | None]):
    """How each function is looped. `None` if it cannot be."""


class _Found(_Recursions):
    """How each should be. A later pass may not see the call, since leaving it to run time blurs the types."""


def as_inlined(s: Specializer, function: language.Function) -> language.Function:
    recursion = s.setting.decisions.of(_Recursions).get(function)
    return (recursion and looped(function, functions.parameters(function.code), recursion)) or function


def has_loops(program: Program) -> bool:
    return any(program.setting.decisions.of(_Recursions).values())


def revise(program: Program) -> bool:
    decided, found = program.setting.decisions.of(_Recursions), program.setting.decisions.of(_Found)
    is_new = any(function not in decided or decided[function] != found[function] for function in found)
    decided.update(found)
    return is_new


@handles(AnyOf(Recur))
def _recur(s: Specializer, step: Recur, frame: Frame) -> None:
    interpreter.run(s, [step.call])
    for name, temporary in (*step.arguments.items(), (None, step.target)):
        frame.temporaries[temporary] = s.get(variable := _passed(frame, name))
        s.set(variable, FALSE if name is None else UNDEFINED)
    has_values = all(name[0] == "$" or is_constant(s.get(Local(frame.point, name, True)), True) for name in step.kept)
    if not has_values and not is_constant(frame.temporaries[step.target], False):
        decided = s.setting.decisions.of(_Recursions)
        s.setting.decisions.of(_Found).update({each: None for each in decided if each.code is frame.function.code})


def _passed(frame: Frame, parameter: str | None) -> Local:
    """Holds an argument of the recursive call; or, for `None`, whether there is one."""
    return Local(("recursion", frame.point), parameter, is_flag=parameter is None)


def takes_over(s: Specializer, function: language.Function, callee: Callee, arguments: Arguments) -> bool:
    """Whether the call is one by which a looped function calls itself. If so, its arguments are set aside."""
    if s.request.taping or not (s.request.loops_recursion and s.stack and _calls_itself(s, s.frame, callee)):
        return False
    frame, found, decided = s.frame, s.setting.decisions.of(_Found), s.setting.decisions.of(_Recursions)
    assert frame.call is not None
    bound = functions.bind(s, callee, arguments)
    first = Recursion(steady=frozenset(bound.keys() - assigned_in(function)))
    if (so_far := found.get(function, first)) is None:
        return False
    steady = {name for name in so_far.steady if same_value(bound[name], s.get(Local(frame.point, name)))}
    found[function] = replace(so_far, calls=so_far.calls | {frame.call.target}, steady=frozenset(steady))
    planned = decided.get(function)
    if frame.function is function or planned is None or frame.call.target not in planned.calls:
        return False
    s.set(_passed(frame, None), TRUE)
    for name in sorted(bound.keys() - planned.steady):
        s.set(_passed(frame, name), bound[name])
    return True


def _calls_itself(s: Specializer, frame: Frame, callee: Callee) -> bool:
    """The step must name the function, and not something that calls it and then goes on, as `max` does a key."""
    code = frame.function.code
    if callee.code is not code or callee.namespace is not frame.namespace or frame.call is None or frame.is_rule:
        return False
    named: Value = interpreter.operand(s, frame.call.callee)
    own = functions.callee_of(s, named)
    named_code = own.code if own is not None else getattr(named.type.constant, "__code__", None)
    is_named = named_code is code or named.type.constant == syntax.Method(code.co_name)
    return is_named and all(_same(frame.scope[name], callee.closure(n)) for n, name in enumerate(code.co_freevars))


def _same(first: Binding, second: Binding) -> bool:
    return first is second or (isinstance(first, Local) and first == second)
