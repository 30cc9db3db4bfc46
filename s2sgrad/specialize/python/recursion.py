"""Find the functions that call themselves or each other, and run them as the loops of `frontend.looped`.

A pass that meets such a call leaves it to run time, and notes it. The function is then specialised again.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Any

from s2sgrad.frontend import language
from s2sgrad.frontend.looped import STOP, Recur, Recursion, assigned_in, looped, parameters
from s2sgrad.frontend.lower import lower_function
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Const, is_constant, same_value
from s2sgrad.specialize.core import interpreter
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Binding, Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee
from s2sgrad.specialize.python import functions


class _Recursions(dict[language.Function, Recursion]):
    """How each function is looped, if it can be."""


class _Found(_Recursions):
    """How each should be. A later pass may not see the call, since leaving it to run time blurs the types."""


class _Flat(dict[CodeType, bool]):
    """The functions that recur through a generator expression, and whether they are lowered flat yet."""


def lowered(s: Specializer, code: CodeType, namespace: dict[str, Any]) -> language.Function:
    return lower_function(code, namespace, is_flat=s.setting.decisions.of(_Flat).get(code, False))


def as_inlined(s: Specializer, function: language.Function) -> language.Function:
    recursion = s.setting.decisions.of(_Recursions).get(function)
    return (recursion and looped(recursion)) or function


def is_looped(s: Specializer, function: language.Function) -> bool:
    return any(function in each.functions for each in s.setting.decisions.of(_Recursions).values())


def has_looped(s: Specializer, code: CodeType) -> bool:
    return any(
        member.code is code for each in s.setting.decisions.of(_Recursions).values() for member in each.functions
    )


def has_loops(program: Program) -> bool:
    return bool(program.setting.decisions.of(_Recursions) or program.setting.decisions.of(_Flat))


def revise(program: Program) -> bool:
    decisions = program.setting.decisions
    decided, found, flat = decisions.of(_Recursions), decisions.of(_Found), decisions.of(_Flat)
    if not all(flat.values()):  # what was found speaks of steps that are gone
        flat.update(dict.fromkeys(flat, True))
        decided.clear()
        found.clear()
        return True
    is_new = any(function not in decided or decided[function] != found[function] for function in found)
    decided.update(found)
    return is_new


@handles(AnyOf(Recur))
def _recur(s: Specializer, step: Recur, frame: Frame) -> None:
    interpreter.run(s, [step.call])
    for name, temporary in (*step.arguments.items(), (None, step.target)):
        frame.temporaries[temporary] = s.get(variable := _passed(frame, name))
        s.set(variable, FALSE if name is None else UNDEFINED)
    for name, temporary in step.kept.items():
        frame.temporaries[temporary] = TRUE if name[0] == "$" else s.get(Local(frame.point, name, True))
    doubtful = {name for name, temporary in step.kept.items() if not is_constant(frame.temporaries[temporary], True)}
    if not is_constant(frame.temporaries[step.target], False):
        found = s.setting.decisions.of(_Found)
        for root in (each for each in found if each.code is frame.function.code):
            found[root] = replace(found[root], doubtful=found[root].doubtful | doubtful)


def _passed(frame: Frame, parameter: str | None) -> Local:
    """Holds an argument of the recursive call; or, for `None`, whether there is one."""
    return Local(("recursion", frame.point), parameter, is_flag=parameter is None)


def takes_over(s: Specializer, function: language.Function, callee: Callee, arguments: Arguments) -> bool:
    """Whether the call is a recursive one of a looped function. If so, its arguments are set aside."""
    if s.request.taping or not s.request.loops_recursion or not (cycle := _cycle(s, callee)):
        return False
    frame, found, decided = cycle[0], s.setting.decisions.of(_Found), s.setting.decisions.of(_Recursions)
    members = [lowered(s, each.function.code, each.namespace) for each in cycle]
    so_far = found.get(root := members[0], Recursion((root,), steady=frozenset(parameters(root.code))))
    bound = functions.bind(s, callee, arguments)
    joined = tuple(dict.fromkeys([*so_far.functions, *members]))
    steady = so_far.steady.intersection(*({*parameters(each.code)} - assigned_in(each) for each in joined))
    steady = frozenset(name for name in steady if same_value(bound[name], s.get(Local(frame.point, name))))
    calls = so_far.calls | {each.call.target for each in cycle if each.call}
    found[root] = replace(so_far, functions=joined, calls=calls, steady=steady)
    planned = decided.get(root)
    if (
        len(cycle) > 1
        or frame.function is root
        or planned is None
        or not frame.call
        or frame.call.target not in planned.calls
    ):
        return False
    s.set(_passed(frame, None), TRUE)
    s.set(_passed(frame, STOP), Const(-planned.functions.index(function)))
    for name in sorted(bound.keys() - planned.steady):
        s.set(_passed(frame, planned.holder_of(function, name)), bound[name])
    return True


def _cycle(s: Specializer, callee: Callee) -> list[Frame]:
    """The frames from the latest that runs the callee's code up to this call, if they could be one loop."""
    frames = list(dict.fromkeys(s.stack))
    start = next((n for n in reversed(range(len(frames))) if callee.code in _codes_of(s, frames[n])), len(frames))
    cycle, flat = frames[start:], s.setting.decisions.of(_Flat)
    for inner, outer in itertools.product((each for each in cycle if each.consumer is not None), cycle):
        if inner.function.code.co_name == "<genexpr>" and inner.function.code in outer.function.code.co_consts:
            flat.setdefault(outer.function.code, False)
    if not all(each.function.is_whole for each in cycle):
        return []
    if not cycle or any(each.is_rule or each.consumer or each.namespace is not callee.namespace for each in cycle):
        return []
    called = [*(each.function.code for each in cycle[1:]), callee.code]
    cells = [(name, each.scope[name]) for each in cycle[1:] for name in each.function.code.co_freevars]
    cells += [(name, callee.closure(n)) for n, name in enumerate(callee.code.co_freevars)]
    own = {name: cycle[0].scope[name] for name in cycle[0].function.code.co_freevars}
    shadows_cell = any(not own.keys().isdisjoint((*code.co_varnames, *code.co_cellvars)) for code in called)
    shares_cells = all(name in own and _same(own[name], cell) for name, cell in cells) and not shadows_cell
    return cycle if shares_cells and all(map(partial(_names, s), cycle, called)) else []


def _codes_of(s: Specializer, frame: Frame) -> list[CodeType]:
    decided = s.setting.decisions.of(_Recursions).values()
    own = next((each for each in decided if looped(each) is frame.function), None)
    return [each.code for each in (own.functions if own else [frame.function])]


def _names(s: Specializer, frame: Frame, code: CodeType) -> bool:
    """Its step must name the function, and not something that calls it and then goes on, as `max` does a key."""
    if frame.call is None:
        return False
    given = frame.call.callee
    named = frame.temporaries[given] if isinstance(given, language.Temporary) else Const(given.value)
    own = functions.callee_of(s, named)
    named_code = own.code if own is not None else getattr(named.type.constant, "__code__", None)
    return named_code is code or named.type.constant == syntax.Method(code.co_name)


def _same(first: Binding, second: Binding) -> bool:
    return first is second or (isinstance(first, Local) and first == second)
