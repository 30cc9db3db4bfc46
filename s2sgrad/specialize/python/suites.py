"""Leave a long arm of a branch in a large package, or what follows an early exit, until a call reaches it.

    if region == 3:                    if region == 3:
        rho = solve(T, P)       ->         h, returned = suite(T, P)      # compiled when it is called
        ...

So is the rest of a block in any package, once a variable has lost its type.

A suite takes the variables that it reads. It gives those that it assigns, and whether it has left each block around it.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from types import CellType

from s2sgrad.analysis.points_to import EVERY, is_frozen
from s2sgrad.errors import origin_at
from s2sgrad.frontend import language
from s2sgrad.frontend.reentry import temporaries, walk
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Role, Value, is_constant
from s2sgrad.ir.types import ANY, BOOL, OBJECT, Type
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import Resolver
from s2sgrad.specialize.core import interpreter, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee, Materialised
from s2sgrad.specialize.ops import laziness, opaque
from s2sgrad.specialize.python import fields, functions

_WORTH_RETYPING = 40
"""The steps that pay for one more call at run time."""
_COMPOUND = (language.Branch, language.For, language.While, language.Attempt)
_UNBOUND = Const(python.Unbound.VARIABLE)


@dataclass(eq=False)
class _Extract(language.Step):
    """Some statements, and how they meet the rest of their function. As a step, it is the body of their suite."""

    lines: Sequence[language.Step]
    size: int
    inputs: list[str]
    outputs: list[str]
    shared: list[str]
    """The variables that closures see, which are passed as cells."""
    exits: list[language.Block]


class Suite(Resolver):
    """What generated code hands to the call that is resolved at run time."""

    def __init__(self, extract: _Extract, frame: Frame, outer_cells: dict[str, CellType]) -> None:
        code = frame.function.code
        self.extract, self.outer_cells, self.namespace = extract, outer_cells, frame.namespace
        self.function = replace(frame.function, body=language.Block(extract.span, [extract]), is_whole=False)
        cells = tuple(outer_cells.get(name, CellType()) for name in code.co_freevars)
        self.__wrapped__ = python.make_function(code, frame.namespace, cells, None, None)
        """Shows `runtime.reach` what the statements can get at."""


class _Suites(dict[Hashable, Suite]):
    """Each stays the same constant, so it is compiled once."""


@lru_cache(maxsize=4096)
def _extract(function: language.Function, *lines: language.Step) -> _Extract | None:
    """`None` if they cannot run apart from the statement or the generator that they are in."""
    steps = list(walk(lines))
    defined = {each for step in steps for each in temporaries(step)[0]}
    is_plain = all(type(step).__module__ == language.__name__ and type(step) is not language.Yield for step in steps)
    asks_for_all = any(isinstance(step, language.ReadGlobal) and step.name == "locals" for step in steps)
    if asks_for_all or not is_plain or not all(defined.issuperset(temporaries(step)[1]) for step in steps):
        return None
    own = {step.name for step in steps if isinstance(step, language.Renew)}
    named = {step.name for step in steps if isinstance(step, (language.Read, language.Assign))}
    named.update(name for step in steps if isinstance(step, language.MakeFunction) for name in step.captured)
    shared = (named - own) & {*function.captured, *function.code.co_freevars}
    assigned = [step for step in steps if isinstance(step, language.Assign) and step.name in lines[-1].live - own]
    if any(step.value is None for step in assigned):
        return None
    left = dict.fromkeys(step.block for step in steps if isinstance(step, language.Leave))
    inputs, outputs = _read_first(lines) - shared - own, {step.name for step in assigned} - shared
    exits = [block for block in left if block not in steps]
    return _Extract(lines[0].span, lines, len(steps), sorted(inputs), sorted(outputs), sorted(shared), exits)


def _read_first(lines: Sequence[language.Step]) -> set[str]:
    """The variables that may be read before they are assigned."""
    read: set[str] = set()
    assigned: set[str] = set()
    for line in lines:
        steps = list(walk([line]))
        read |= {step.name for step in steps if isinstance(step, language.Read)} - assigned
        if interpreter.is_straight(line):
            assigned.update(step.name for step in steps if isinstance(step, language.Assign))
    return read


@handles(protocol.run_apart)
def _run_apart(s: Specializer, lines: Sequence[language.Line]) -> bool | None:
    """An `elif` stays, so that the arms of a long chain are left one by one."""
    is_elif = len(lines) == 1 and any(isinstance(step, language.Branch) for step in lines[0].body)
    extract = _movable(s, lines) if laziness.is_on(s) and not is_elif else None
    if extract is None or not laziness.waits(s, extract.size, is_cheap_to_leave=False):
        return None
    s.in_turn([partial(_leave, s, s.frame, extract)], lines[-1:])
    return True


@handles(protocol.run_retyped)
def _run_retyped(s: Specializer, steps: Sequence[language.Step]) -> bool | None:
    """Each op on a value of unknown type is a call at run time, where one for all that follows would do."""
    if (
        not s.is_in_installed_code
        or s.is_untyped
        or s.is_taping
        or not all(type(each) is language.Line for each in steps)
    ):
        return None
    frame = s.frame
    whole = frame.function.body.body[0]
    has_just_begun = isinstance(whole, _Extract) and steps[0] is whole.lines[0]
    if has_just_begun or not any(_is_untold(s, s.get(Local(frame.point, name))) for name in _operands(steps[0])):
        return None
    if laziness.is_on(s) and any(isinstance(step, _COMPOUND) for step in walk(steps)):
        return None  # what the first pass has read of it would be read again, at each level
    extract = _movable(s, steps)
    if extract is None or extract.size < _WORTH_RETYPING or extract.shared:
        return None
    if laziness.holds_own_object(s, [s.get(Local(frame.point, name)) for name in extract.inputs]):
        return None
    _leave(s, frame, extract)
    return True


@lru_cache(maxsize=4096)
def _operands(line: language.Step) -> set[str]:
    """The variables that a simple statement, or the head of a compound one, computes with."""
    assert isinstance(line, language.Line)
    return {step.name for step in line.body if isinstance(step, language.Read)}


def _is_untold(s: Specializer, value: Value) -> bool:
    """The arguments of a piece escape as soon as it makes a call, so another piece would know no more of them."""
    is_lost = any(site.escaped and not site.is_external and not is_frozen(site) for site in value.type.sites)
    is_holder = value.type.only(OBJECT) and is_lost and fields.site_of(s, value) is None
    return is_holder or (value.type.may_be(ANY) and value.type.active)


def _movable(s: Specializer, lines: Sequence[language.Step]) -> _Extract | None:
    extract = None if s.frame.is_rule or s.frame.is_jitted or s.is_tentative else _extract(s.frame.function, *lines)
    return None if extract is None or _is_rescued(s, extract) else extract


def _leave(s: Specializer, frame: Frame, extract: _Extract) -> None:
    s.origin, frame.live = origin_at(extract.span, frame.caller), extract.lines[-1].live
    bindings = {name: s.binding(frame, name) for name in extract.shared}
    if unboxed := {each for each in bindings.values() if isinstance(each, Local)}:
        s.setting.decisions.of(Materialised).boxed.update(unboxed)
        s.heap.unsettle()
    outer = {name: each for name, each in bindings.items() if isinstance(each, CellType)}
    key = extract, id(frame.namespace), *map(id, outer.values())
    if key not in (suites := s.request.unit.notes.of(_Suites)):
        suites[key] = Suite(extract, frame, outer)
    cells = [
        _UNBOUND if isinstance(each, Local) else each for each in bindings.values() if not isinstance(each, CellType)
    ]
    given = Arguments([*(_if_bound(s, frame, name) for name in extract.inputs), *cells])
    _take_results(s, frame, extract, opaque.call_unseen(s, Const(suites[key]), given, is_compiled=True))


def _is_rescued(s: Specializer, extract: _Extract) -> bool:
    """Whether a handler may read a variable that the statements assign before they raise."""
    assigned = {s.binding(s.frame, name) for name in extract.outputs if name != language.RESULT}
    return any(not assigned.isdisjoint(attempt.watched) for attempt in s.attempts)


def _if_bound(s: Specializer, frame: Frame, name: str) -> Value:
    value, is_bound = s.get(Local(frame.point, name)), s.get(Local(frame.point, name, is_flag=True))
    return _UNBOUND if value is UNDEFINED else s.select(is_bound, lambda: value, lambda: _UNBOUND)


def _take_results(s: Specializer, frame: Frame, extract: _Extract, results: Value) -> None:
    unknown, site = s.heap.unknown_type(active=True), s.heap.site(s.point("results"), tuple)
    s.heap.initialise(site, EVERY, unknown)
    s.heap.escape(held := Type(OBJECT, sites=frozenset({site})))
    whole = s.emit(syntax.same, [results], held, rule=Role.SAME)
    for position, name in enumerate(extract.outputs):
        value = s.emit(
            operator.getitem, [whole, Const(position)], unknown, effects=Effects(reads=held.sites), rule=Role.LOAD
        )
        s.branch(s.call(operator.is_not, value, _UNBOUND), partial(interpreter.assign, s, frame, name, value))
    for position, block in enumerate(extract.exits, len(extract.outputs)):
        s.set(Local(frame.point, block, is_flag=True), s.emit(operator.getitem, [whole, Const(position)], BOOL))


@handles(AnyOf(Suite))
def _call_suite(s: Specializer, suite: Suite, arguments: Arguments) -> Value:
    extract, values = suite.extract, arguments.values
    inputs = dict(zip(extract.inputs, values, strict=False))
    bound = {name: value for name, value in inputs.items() if not is_constant(value, _UNBOUND.value)}
    passed = [name for name in extract.shared if name not in suite.outer_cells]
    cells = dict(zip(passed, values[len(inputs) :], strict=True))
    code = suite.function.code
    callee = Callee(
        code, suite.namespace, lambda n: suite.outer_cells.get(code.co_freevars[n], UNDEFINED), lambda _: None
    )
    s.origin = s.origin and (s.origin.caller or s.origin)  # it is no call to the user
    return functions.run(s, callee, suite.function, bound, cells=cells)


@handles(AnyOf(_Extract))
def _run_extract(s: Specializer, extract: _Extract, frame: Frame) -> None:
    exits = [Local(frame.point, block, is_flag=True) for block in extract.exits]

    def inside(blocks: Sequence[Local]) -> None:
        if blocks:
            s.block(blocks[0], partial(inside, blocks[1:]))
            return
        interpreter.run(s, extract.lines)
        frame.live = extract.lines[-1].live
        results = [*(_if_bound(s, frame, name) for name in extract.outputs), *map(s.get, exits)]
        s.set(Local(frame.point, language.RESULT), s.tuple_of(results))

    inside(exits)
