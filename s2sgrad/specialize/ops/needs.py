"""Put off what is costly or drastic until it is known that a gradient needs it.

An op is first given its diagnostic in place of a rule. If its result turns out to reach the target, the function is
specialised again, and the op is then dealt with in another way.
"""

from __future__ import annotations

from s2sgrad.analysis.activity import Activity
from s2sgrad.errors import Diagnostic, Span
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer

_Key = tuple[Span, str]


class _Needed(set[_Key]):
    """The decision."""


class _InTheWay(set[_Key]):
    """Those of them that are an error as they stand."""


class _Asked(set[_Key]):
    """The ops that would be dealt with otherwise, if they were needed."""


def _key(diagnostic: Diagnostic) -> _Key:
    return diagnostic.origin.span, diagnostic.problem


def is_needed(s: Specializer, diagnostic: Diagnostic) -> bool:
    if _key(diagnostic) in s.setting.decisions.of(_Needed):
        return True
    s.notes.of(_Asked).add(_key(diagnostic))
    return False


def was_asked(s: Specializer) -> bool:
    return bool(s.notes.of(_Asked))


def is_in_the_way(s: Specializer, diagnostic: Diagnostic) -> bool:
    return is_needed(s, diagnostic) and _key(diagnostic) in s.setting.decisions.of(_InTheWay)


def revise(program: Program) -> bool:
    if not (asked := program.notes.of(_Asked)):
        return False
    body, request = program.body, program.request
    targets = [*body.results[1:], *(body.params if request.nested else ())]
    activity, needed = Activity(body, program.heap, targets, certain=False), set()
    for op in body.ops():
        if isinstance(op.rule, Diagnostic) and (op.result in activity.possible or request.taping or op.effects.writes):
            needed.add(_key(op.rule))
            if op.result in activity.possible:
                program.setting.decisions.of(_InTheWay).add(_key(op.rule))
    needed.update(map(_key, program.diagnostics))
    program.setting.decisions.of(_InTheWay).update(map(_key, program.diagnostics))
    program.setting.decisions.of(_Needed).update(needed & asked)
    return bool(needed & asked)
