"""An IR builder that knows types: `s.call(f, x)` builds whatever `f(x)` would do in the function being specialised.

It also keeps the stack of inlined calls, and turns jumps into flags.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from s2sgrad.analysis.ownership import items_of
from s2sgrad.errors import Diagnostic, Refusal, is_installed_file
from s2sgrad.frontend import language
from s2sgrad.guards.terms import Term
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Const, Effects, Node, Op, Role, Value, is_constant
from s2sgrad.ir.types import BOOL, FOREIGN, INERT, NONE, NOTHING, NUMBER, AllocationSite, Type
from s2sgrad.options import Purpose
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Action, Builder, Local, Unreachable
from s2sgrad.specialize.core.frames import Binding, Frame
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.core.setting import Setting
from s2sgrad.specialize.core.virtual import Virtual, placeholder

_NESTED_GUARDS, _LONG_BLOCK = 8, 32


class Attempt(Protocol):
    """The body of a `try`."""

    watched: list[Local]
    """The variables that its handler may read."""
    changed: set[AllocationSite]
    """The objects from before it whose fields it has changed so far."""

    def record(self, op: Op) -> None:
        """Hear of an op in it that may raise."""


class Specializer(Builder):
    def __init__(self, setting: Setting, *, backward: bool = False) -> None:
        super().__init__(setting.heap)
        self.setting, self.request, self.signature = setting, setting.request, setting.signature
        self.backward = backward
        """Whether it is inlining rules, where nothing is active and nothing raises."""
        self.notes = Notes()
        """What the extensions remember during this pass."""
        self.diagnostics: list[Diagnostic] = []
        self.stack: list[Frame] = []
        self.frames: dict[Hashable, Frame] = {}
        self.attempts: list[Attempt] = []
        self.virtuals: dict[Value, Virtual] = {}
        self.exploded: dict[tuple[Any, Hashable], Value] = {}
        """The leaves of a source, read once on entry."""
        self.samples: dict[Value, tuple[Term, Any]] = {}
        """For each parameter: the path by which the guard reads it, and the argument of this call."""
        self.conditions = 0
        """How many branches, which only running decides, lie around this point."""
        self.added = 0
        """How many nodes have been built."""
        self.is_tentative = False
        """Whether the code being built will be dropped if anything in it is refused."""
        self._births: dict[Hashable, int] = {}
        self._clock = 0
        self._all_active = False
        self._exits: list[Local] = []
        self._context = self._guards = 0

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def call(self, function: Any, *args: Value, **keywords: Value) -> Value:
        """Whatever `function(*args, **keywords)` would give in the function being specialised."""
        return calls.call_known(self, function, Arguments(list(args), keywords))

    def constant(self, value: Any) -> Value:
        return self.tuple_of([self.constant(item) for item in value]) if type(value) is tuple else Const(value)

    def refuse(self, problem: str, advice: str, *, is_certain: bool = False) -> Value:
        """Report what cannot be differentiated. It `is_certain` if the types of the arguments make no difference."""
        assert self.origin is not None
        if self.may_put_off_errors:
            return self.throw(self.emit(Refusal, [Const(problem), Const(advice)], Type(INERT)))
        self.diagnostics.append(Diagnostic(problem, self.origin, advice, is_certain=is_certain))
        return self.emit(syntax.same, [UNDEFINED], Type(FOREIGN))  # go on, to find the other diagnostics too

    @property
    def is_in_installed_code(self) -> bool:
        return bool(self.stack) and self.frame.installed_since is not None and not self.backward

    @property
    def is_for_installed_code(self) -> bool:
        """Also where a whole piece is one op, which installed code has called."""
        is_op = self.request.nested and all(frame.is_rule for frame in self.stack) and not self.backward
        return is_installed_file(self.request.origin.span.file) if is_op else self.is_in_installed_code

    @property
    def may_put_off_errors(self) -> bool:
        """Whether this is in a branch of installed code, which the user's calls may well never take."""
        return (
            self.is_in_installed_code and not self.is_tentative and self.conditions > (self.frame.installed_since or 0)
        )

    @property
    def is_taping(self) -> bool:
        """Whether the code being built may use gradient tapes."""
        return not self.backward and self.request.taping

    @property
    def is_untyped(self) -> bool:
        """Whether the arguments are placeholders, for code that is read or checked and never run."""
        return self.request.options.purpose.is_untyped

    @property
    def doubts_types(self) -> bool:
        """Whether the user's own test of a type must stay in the code, since the arguments are only a guess."""
        is_users = bool(self.stack) and not (self.frame.is_rule or self.frame.is_generated)
        return is_users and self.request.options.purpose is Purpose.CHECK

    @property
    def globals_active(self) -> bool:
        """Whether any call may meet a source, whatever its arguments."""
        return self.setting.has_active_globals and protocol.follows_sources(self)

    def is_active(self, *values: Value) -> bool:
        """Whether any of these may depend on a source."""
        if self._all_active or self.backward or not protocol.follows_sources(self):
            return self._all_active
        return any(self._is_active(value, frozenset()) for value in values)

    def _is_active(self, value: Value, seen: frozenset[Value]) -> bool:
        if self.setting.has_active_globals and protocol.reads_source(self, value):
            return True
        if (virtual := self.virtuals.get(value)) is None:
            items = (item for item in (items_of(value) or {}).values() if item in self.virtuals)
            return self.heap.is_active(value.type) or any(self._is_active(item, seen) for item in items)
        captured = [self.get(each) if isinstance(each, Local) else each for each in virtual.captures]
        held = [each for each in (*virtual.holds, *captured) if isinstance(each, Value) and each not in seen]
        return any(self._is_active(each, seen | {value}) for each in held)

    @contextmanager
    def everything_active(self) -> Iterator[None]:
        outer, self._all_active = self._all_active, True
        try:
            yield
        finally:
            self._all_active = outer

    def make_virtual(self, virtual: Virtual) -> Value:
        value = self.emit(placeholder, virtual.holds, Type(INERT, cls=Virtual))
        self.virtuals[value] = virtual
        return value

    def throw(self, error: Value, *cause: Value) -> Value:
        is_passed_on = error.op is not None and error.op.function is syntax.same
        if self.is_active(error) and not is_passed_on:
            self.heap.note(self.heap, "throws_active")
        self.emit_many(syntax.throw, [error, *cause], [], effects=Effects(raises=True, observable=True))
        raise Unreachable

    def raise_if(self, condition: Value, error: type[Exception], problem: str) -> None:
        self.branch(condition, lambda: self.throw(self.emit(error, [Const(problem)], Type(INERT))))

    def add(self, node: Node) -> None:
        if self.heap.scripted and isinstance(node, Op) and self._runs_a_script(node):
            node = replace(node, effects=replace(node.effects, observable=True))
        super().add(node)
        self.added += 1
        if isinstance(node, Op):
            protocol.op_added(self, node)
            if self.attempts and node.effects.raises:
                self.attempts[-1].record(node)

    def _runs_a_script(self, op: Op) -> bool:
        """Whether it looks into an iterator or another foreign value that may change, or run code, when it is read."""
        scripted = op.effects.reads & self.heap.scripted
        return op.rule is None and any(arg.type.may_be(FOREIGN) and scripted & arg.type.sites for arg in op.args)

    def display(self, function: Any, cls: type, args: Sequence[Value], keys: Sequence[Any] | None = None) -> Value:
        made = super().display(function, cls, args, keys)
        if cls is not tuple:
            protocol.container_made(self, made)
        return made

    def branch(self, condition: Value, then: Action, otherwise: Action = list, **details: Any) -> None:
        """A placeholder may be `None` or a number, so the arm in which it is not `None` is told that."""
        test = condition.op if self.is_untyped else None
        if test is not None and test.function in (operator.is_, operator.is_not) and is_constant(test.args[1], None):
            if test.function is operator.is_:
                otherwise = partial(self._given, test.args[0], otherwise)
            else:
                then = partial(self._given, test.args[0], then)
        self.conditions += (is_open := condition.type.known is None)
        try:
            super().branch(condition, then, otherwise, **details)
        finally:
            self.conditions -= is_open

    def _given(self, value: Value, action: Action) -> None:
        if value.type.may_be(NONE) and value.type.may_be(NUMBER) and not self.backward:
            given = self.emit(syntax.same, [value], replace(value.type, kinds=value.type.kinds & ~NONE), rule=Role.SAME)
            for variable in [variable for variable, held in self._variables.items() if held is value]:
                self.set(variable, given)
        action()

    def note_birth(self, owner: Hashable) -> None:
        """The variables of a frame or an object end with the branch or the loop in which it is made."""
        self._clock += 1
        self._births[owner] = self._clock

    def birth_of(self, owner: Hashable) -> int:
        return self._births.get(owner, 0)

    def survivors(self) -> Callable[[Local], bool]:
        now, live = self._clock, {frame.point: frame.live for frame in self.stack}

        def survives(variable: Local) -> bool:
            if self.birth_of(variable.owner) > now:
                return False
            frame = self.frames.get(variable.owner)
            return (
                frame is None
                or not isinstance(variable.name, str)
                or variable.name in live.get(frame.point, frame.live)
            )

        return survives

    def name_for(self, variable: Local) -> str | None:
        if isinstance(variable.owner, AllocationSite):
            return None if variable.is_flag else name_of_key(variable.name)
        if isinstance(variable.owner, Local):
            return (whole := self.name_for(variable.owner)) and f"{whole}{variable.name}"
        frame = self.frames.get(variable.owner)
        if frame is None or frame.is_rule:
            return variable.owner if isinstance(variable.owner, str) else None
        if not isinstance(variable.name, str):
            return "returned" if variable.name is frame.function.body else "left"
        name = "result" if variable.name == language.RESULT else variable.name.partition(".")[0].strip("$")
        return f"has_{name}" if variable.is_flag else name or None

    @contextmanager
    def inside(self, frame: Frame, tag: Hashable) -> Iterator[None]:
        """Run steps of `frame`, at sites that no other run of them shares."""
        outer = self._context, self.origin, self.statement
        self._context = self.point(tag)
        self.stack.append(frame)
        try:
            yield
        finally:
            self.stack.pop()
            self._context, self.origin, self.statement = outer

    def binding(self, frame: Frame, name: str) -> Binding:
        binding = frame.scope.get(name)
        return Local(frame.point, name) if binding is None else binding

    def at_step(self, step: language.Step) -> AbstractContextManager[None]:
        return self.at((self._context, step))

    # Jumps. Each block has a flag that says it is being left; what follows a jump runs only if no flag is set.

    def block(self, exit: Local, body: Action) -> None:
        self._exits.append(exit)
        try:
            body()
        finally:
            self._exits.pop()
        self.set(exit, FALSE)

    def jumps(self) -> list[Local]:
        """The flags of the blocks that may be being left."""
        return [exit for exit in self._exits if not is_constant(self.get(exit), False)]

    def staying(self) -> Value:
        """Whether no jump is under way."""
        flags = list(dict.fromkeys(self.get(exit) for exit in self.jumps()))
        if not flags or any(is_constant(flag, True) for flag in flags):
            return FALSE if flags else TRUE
        leaving = flags[0]
        for flag in flags[1:]:
            leaving = self.emit(syntax.either, [leaving, flag], BOOL)
        return self.emit(operator.not_, [leaving], BOOL)

    def _stay(self, jumps: list[Local]) -> None:
        for exit in jumps:
            self.set(exit, FALSE)

    def unless_leaving(self, action: Action) -> None:
        jumps = self.jumps()

        def stay() -> None:
            self._stay(jumps)
            action()

        if len(jumps) == 1:
            self.branch(self.get(jumps[0]), lambda: self.set(jumps[0], TRUE), stay)
        else:
            self.branch(self.staying(), stay)

    def in_turn(self, actions: Sequence[Action], steps: Sequence[language.Step] = ()) -> None:
        """Run each action if no earlier one has jumped. Guards nest to a depth, and follow each other beyond it."""
        done = 0

        def while_clear() -> None:
            nonlocal done
            while done < len(actions) and not self.jumps():
                done += 1
                actions[done - 1]()

        def rest() -> None:
            self._guards += 1
            try:
                self.in_turn(actions[done:], steps[done:])
            finally:
                self._guards -= 1

        while_clear()
        while done < len(actions) and not any(is_constant(self.get(exit), True) for exit in self._exits):
            flat = (self._guards >= _NESTED_GUARDS or len(steps) > _LONG_BLOCK) and all(
                isinstance(step, language.Line) for step in steps[done:]
            )
            if steps:
                ahead = steps[done:] if flat else steps[-1:]
                self.frame.live = frozenset().union(*{id(step.live): step.live for step in ahead}.values())
            self.unless_leaving(while_clear if flat else rest)
            if not flat:
                return

    # Loops

    def repeat(self, sequence: Value, item_type: Type, body: Callable[[Value], object]) -> None:
        def trip(item: Value) -> Value:
            self._stay(self._exits)
            body(item)
            return self.staying()

        protocol.build_loop(self, sequence, item_type, trip, TRUE)

    def repeat_while(self, test: Callable[[], Value], body: Action) -> None:
        def trip(_: Value) -> Value:
            self._stay(self._exits)
            body()
            return self.select(self.staying(), again, lambda: FALSE)

        def again() -> Value:
            self._stay(self._exits)
            return test()

        going = test()
        if not is_constant(going, False):
            protocol.build_loop(self, UNDEFINED, NOTHING, trip, going)


def name_of_key(key: Hashable) -> str | None:
    """The name for a variable that stands for the item or attribute under this key."""
    return str(key) if isinstance(key, str) and key.isidentifier() else None
