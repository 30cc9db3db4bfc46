"""Run the core language on types instead of values, writing typed IR on the way."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from types import CellType, CodeType
from typing import Any, NamedTuple

from s2sgrad.analysis.points_to import Heap
from s2sgrad.errors import GENERATED, ORIGINS, Diagnostic, Origin, origin_at
from s2sgrad.frontend import core
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import FALSE, TRUE, UNDEFINED, Const, Effects, Node, Op, Statement, Value, is_constant
from s2sgrad.ir.types import BOOL, FOREIGN, INERT, NOTHING, AllocationSite, Type
from s2sgrad.runtime import python
from s2sgrad.specialize import (
    calls,
    carrying,
    exceptions,
    fields,
    functions,
    iteration,
    named,
    packing,
    tapes,
    variables,
)
from s2sgrad.specialize.builder import Action, Builder, Local, Unreachable
from s2sgrad.specialize.signature import Signature
from s2sgrad.specialize.tactics import Tactics

Binding = Local | Value | CellType
"""Where a variable lives: in SSA form, in a cell that generated code holds, or in a cell from before the call."""

_NESTED_GUARDS, _LONG_BLOCK = 8, 32
_STRAIGHT = (core.Call, core.Read, core.ReadGlobal, core.Assign)
"""The steps that never start a jump."""


@dataclass
class Setting:
    """What stays the same over all the passes that specialise one function."""

    heap: Heap
    signature: Signature
    dispatcher: Callable[..., Any]
    """Makes the object that generated code asks for the callee of a call that is resolved at run time."""
    assuming: bool = False
    """There are no arguments to look at, so they are taken for distinct numbers or arrays."""
    nested: bool = False
    """It is the callee of a call that is resolved at run time."""
    materialised: set[int] = field(default_factory=set)
    """The closures and iterators that must exist at run time, because they outlive the compiler's sight."""
    boxed: set[Local] = field(default_factory=set)
    tactics: Tactics = field(default_factory=Tactics)
    squared_sizes: set[int] = field(default_factory=set)
    """The sites of the `abs` whose results are only squared; see `intrinsics.squares`."""
    inlined: dict[core.Function, set[int]] = field(default_factory=dict)
    shares_cells: bool = False
    """A closure among the arguments may hold a cell that the function names too, so cells are followed by identity."""
    jitted: set[CodeType] = field(default_factory=set)
    """The code of the `numba.njit` functions that are read."""
    has_active_globals: bool = False
    outer_sources: frozenset[tuple[int, str]] = frozenset()
    taping: bool = False
    """It is decorated with `function`, or is called from such a one."""
    tapes: tapes.Tapes | None = None
    """Those of the latest pass, if it is `taping`."""
    order: int = 1
    assumed: dict[Hashable, Any] = field(default_factory=dict)
    """The inner derivatives that were made while `assuming`, so that each pass reads the same code."""
    forward: bool = False
    transposer: Any = None
    """The gradient of `runtime.tangents.paired`."""

    @property
    def globals_active(self) -> bool:
        """Whether any call may meet a source, whatever its arguments."""
        return self.has_active_globals and (self.tapes is None or self.tapes.any_recording())


@dataclass(eq=False)
class Frame:
    """One inlined call."""

    function: core.Function
    namespace: dict[str, Any]
    point: int
    serial: int
    caller: Origin | None
    is_rule: bool
    scope: dict[str, Binding] = field(default_factory=dict)
    temporaries: dict[core.Temporary, Value] = field(default_factory=dict)
    live: frozenset[str] = frozenset()
    consumer: Callable[[Value], object] | None = None
    is_jitted: bool = False
    """Numba compiles it, and so decides what its arithmetic means."""
    suspended: bool = False
    """It is a generator at a `yield`, where the body of the loop that consumes it runs."""

    @property
    def is_generated(self) -> bool:
        """Whether it runs the code of a derivative, which is being differentiated again."""
        return self.function.code.co_filename.startswith(GENERATED)


class Rebinding(NamedTuple):
    old: Value
    new: Value
    origin: Origin | None


class Specializer(Builder):
    def __init__(self, setting: Setting, *, backward: bool = False) -> None:
        super().__init__(setting.heap)
        self.setting = setting
        self.backward = backward
        """It is inlining rules, where nothing is active and nothing raises."""
        self.selected = False
        """The adjoint given to the rule being inlined may hold zeros that come from a selection."""
        self.diagnostics: list[Diagnostic] = []
        self.stack: list[Frame] = []
        self.frames: dict[Hashable, Frame] = {}
        self.attempts: list[exceptions.Attempt] = []
        self.virtuals: dict[Value, functions.Virtual] = {}
        self.exploded: dict[tuple[Any, Hashable], Value] = {}
        """The leaves of a source, read once on entry."""
        self.samples: dict[Value, tuple[str, Any]] = {}
        """For each parameter: how the guard spells it, and the argument of this call."""
        self.shaped_like: dict[tuple[Value, bool], Value] = {}
        self.sizes: dict[Value, int] = {}
        """The site of each real `abs`, in code that is differentiated again."""
        self.births: dict[AllocationSite, fields.Birth] = {}
        self.lists: dict[AllocationSite, int] = {}
        """The site of each list that is made in sight."""
        self.packed: dict[AllocationSite, packing.PackedList] = {}
        self.unlike_starts: set[int] = set()
        """The loops in which a variable has one kind of value on the first trip, and another later."""
        self.frames_made = self.objects_made = 0
        self.open_ended = 0
        """How many `while` loops have been met."""
        self.unrolled = 1
        self.rule_depth = -1
        """The `branch_depth` at which the rule being inlined began."""
        self.tapes = tapes.Tapes(self) if setting.taping and not backward else None
        self.named = named.Named()
        self.rebindings: list[Rebinding] = []
        self._exits: list[Local] = []
        self._context = 0
        self._guards = 0

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    def call(self, function: Any, *args: Value, **keywords: Value) -> Value:
        """Whatever `function(*args, **keywords)` would give in the function being specialised."""
        return calls.call_known(self, function, calls.Arguments(list(args), keywords))

    def constant(self, value: Any) -> Value:
        return self.tuple_of([self.constant(item) for item in value]) if type(value) is tuple else Const(value)

    def refuse(self, problem: str, advice: str) -> Value:
        assert self.origin is not None
        self.diagnostics.append(Diagnostic(problem, self.origin, advice))
        return self.emit(syntax.same, [UNDEFINED], Type(FOREIGN))  # go on, to find the other blockers too

    def is_active(self, *values: Value) -> bool:
        if self.tapes is not None and (self.tapes.is_forced or not self.tapes.any_recording()):
            return self.tapes.is_forced
        return not self.backward and any(functions.is_active(self, value) for value in values)

    def throw(self, error: Value, *cause: Value) -> Value:
        if self.is_active(error):
            self.heap.note(self.heap, "throws_active")
        self.emit_many(syntax.throw, [error, *cause], [], effects=Effects(raises=True, observable=True))
        raise Unreachable

    def add(self, node: Node) -> None:
        if self.heap.scripted and isinstance(node, Op) and self._runs_a_script(node):
            node = replace(node, effects=replace(node.effects, observable=True))
        super().add(node)
        if self.tapes is not None and isinstance(node, Op):
            self.tapes.record(node)
        if self.attempts and isinstance(node, Op) and node.effects.raises:
            self.attempts[-1].record(node)

    def _runs_a_script(self, op: Op) -> bool:
        """Whether it looks into an iterator or another foreign value that may change, or run code, when it is read."""
        scripted = op.effects.reads & self.heap.scripted
        return op.rule is None and any(arg.type.may_be(FOREIGN) and scripted & arg.type.sites for arg in op.args)

    def display(self, function: Any, cls: type, args: Sequence[Value], keys: Sequence[Any] | None = None) -> Value:
        made = super().display(function, cls, args, keys)
        if cls is not tuple:
            fields.note_birth(self, made)
        return made

    def survivors(self) -> Callable[[Local], bool]:
        made, live = self.frames_made, {frame.point: frame.live for frame in self.stack}
        objects = self.objects_made

        def survives(variable: Local) -> bool:
            if isinstance(variable.owner, AllocationSite):
                return self.births[variable.owner].serial <= objects
            frame = self.frames.get(variable.owner)
            if frame is None or frame.serial > made:
                return frame is None
            return not isinstance(variable.name, str) or variable.name in live.get(frame.point, frame.live)

        return survives

    def name_for(self, variable: Local) -> str | None:
        if isinstance(variable.owner, AllocationSite):
            return None if variable.is_flag else fields.name_of(variable.name)
        if isinstance(variable.owner, Local):
            return (whole := self.name_for(variable.owner)) and f"{whole}{variable.name}"
        frame = self.frames.get(variable.owner)
        if frame is None or frame.is_rule:
            return variable.owner if isinstance(variable.owner, str) else None
        if not isinstance(variable.name, str):
            return "returned" if variable.name is frame.function.body else "left"
        name = "result" if variable.name == core.RESULT else variable.name.partition(".")[0].strip("$")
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

    # Steps

    def run(self, steps: Sequence[core.Step]) -> None:
        for done, step in enumerate(steps, 1):
            self._step(step)
            if type(step) not in _STRAIGHT and done < len(steps) and self._jumps():
                self.in_turn([partial(self._step, step) for step in steps[done:]], steps[done:])
                return

    def _step(self, step: core.Step) -> None:
        frame, outer = self.stack[-1], (self._position, self._ordinals)
        if not frame.is_rule:
            self.origin = origin_at(step.span, frame.caller)
        self._position, self._ordinals = (self._context, step), {}
        try:
            self._execute(step, frame)
        finally:
            self._position, self._ordinals = outer

    def operand(self, operand: core.Operand) -> Value:
        if isinstance(operand, core.Temporary):
            return self.stack[-1].temporaries[operand]
        return self.constant(operand.value) if type(operand.value) is tuple else _literal(operand)

    def _execute(self, step: core.Step, frame: Frame) -> None:
        match step:
            case core.Call():
                args = [self.operand(arg) for arg in step.args]
                frame.temporaries[step.target] = calls.call_starred(self, self.operand(step.callee), args, step.labels)
            case core.Read():
                frame.temporaries[step.target] = self._read(frame, step.name)
            case core.Assign():
                self.assign(frame, step.name, None if step.value is None else self.operand(step.value))
            case core.ReadGlobal():
                frame.temporaries[step.target] = variables.read_global(self, frame.namespace, step.name)
            case core.AssignGlobal():
                variables.write(self, frame.namespace, step.name, self.operand(step.value))
            case core.Line():
                self._line(step, frame)
            case core.Branch():
                frame.live = step.live
                self.branch(
                    self.operand(step.condition), partial(self.run, step.then), partial(self.run, step.otherwise)
                )
            case core.Block():
                self.block(Local(frame.point, step, is_flag=True), partial(self.run, step.body))
            case core.Leave():
                self.set(Local(frame.point, step.block, is_flag=True), TRUE)
            case core.For():
                self._for(step, frame)
            case core.While():
                self._while(step, frame)
            case core.Yield():
                assert frame.consumer is not None
                frame.live, frame.suspended = step.live, True
                try:
                    frame.consumer(self.operand(step.value))
                finally:
                    frame.suspended = False
            case core.Attempt():
                exceptions.attempt(self, step)
            case core.MakeFunction():
                frame.temporaries[step.target] = functions.make_function(self, step)
            case core.Renew():
                functions.box_if_needed(self, frame, step.name)
            case core.Refuse():
                self.refuse(step.problem, step.advice)

    def evaluate(self, function: core.Function, frame: Frame, bound: dict[str, Value]) -> Value | None:
        """The result of a rule that is one expression, which needs no variables; `None` for any other function."""
        (line, *more) = function.body.body
        if more or not isinstance(line, core.Line) or not _is_straight(line) or function.captured:
            return None
        *steps, last = line.body
        if any(isinstance(step, core.Assign) for step in steps) or not isinstance(last, core.Assign) or not last.value:
            return None
        with self.inside(frame, "call"):
            for step in steps:
                if isinstance(step, core.Read):
                    frame.temporaries[step.target] = bound[step.name]
                else:
                    self._step(step)
            return self.operand(last.value)

    def _line(self, step: core.Line, frame: Frame) -> None:
        outer = self.statement
        if not frame.is_rule:
            behind = self.origin.span if self.origin and step.span.file in ORIGINS else None
            self.statement = Statement(step.text) if behind is None else _statement_of(behind.text.strip())
        try:
            self.run(step.body)
        finally:
            self.statement = outer

    # Variables

    def binding(self, frame: Frame, name: str) -> Binding:
        binding = frame.scope.get(name)
        return Local(frame.point, name) if binding is None else binding

    def _read(self, frame: Frame, name: str) -> Value:
        binding = self.binding(frame, name)
        if not isinstance(binding, Local):
            return _as_gap(variables.read_cell(self, binding, name))
        if not frame.is_rule and not name.startswith("$"):
            origin = self.origin

            def fail() -> None:
                self.origin = origin
                self.throw(self.emit(python.unbound, [Const(name.partition(".")[0])], Type(INERT)))

            self.branch(self.get(binding._replace(is_flag=True)), list, fail)
            self.set(binding._replace(is_flag=True), TRUE)
        return self.get(binding)

    def assign(self, frame: Frame, name: str, given: Value | None) -> None:
        """`None` unbinds the name."""
        binding, value = self.binding(frame, name), UNDEFINED if given is None else _as_gap(given)
        if not frame.is_rule and value is not UNDEFINED:
            value = self.named.assigned(self, binding, tapes.as_name(self, value))
        if not isinstance(binding, Local):
            variables.write_cell(self, binding, name, value)
            return
        if value.name is None and not isinstance(value, Const) and name != core.RESULT:
            value.name = self.name_for(binding)
        if not frame.is_rule and (old := self.get(binding)) is not UNDEFINED:
            self.rebindings.append(Rebinding(old, value, self.origin))
        self.set(binding, value)
        if not frame.is_rule:
            self.set(binding._replace(is_flag=True), FALSE if given is None else TRUE)

    # Jumps. Each block has a flag that says it is being left; what follows a jump runs only if no flag is set.

    def block(self, exit: Local, body: Action) -> None:
        self._exits.append(exit)
        try:
            body()
        finally:
            self._exits.pop()
        self.set(exit, FALSE)

    def _jumps(self) -> list[Local]:
        return [exit for exit in self._exits if not is_constant(self.get(exit), False)]

    def staying(self) -> Value:
        """Whether no jump is under way."""
        flags = list(dict.fromkeys(self.get(exit) for exit in self._jumps()))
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
        jumps = self._jumps()

        def stay() -> None:
            self._stay(jumps)
            action()

        if len(jumps) == 1:
            self.branch(self.get(jumps[0]), lambda: self.set(jumps[0], TRUE), stay)
        else:
            self.branch(self.staying(), stay)

    def in_turn(self, actions: Sequence[Action], steps: Sequence[core.Step] = ()) -> None:
        """Run each action if no earlier one has jumped. Guards nest to a depth, and follow each other beyond it."""
        done = 0

        def while_clear() -> None:
            nonlocal done
            while done < len(actions) and not self._jumps():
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
                isinstance(step, core.Line) for step in steps[done:]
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

        carrying.loop_by_items(self, sequence, item_type, trip, TRUE)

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
            carrying.loop_by_items(self, UNDEFINED, NOTHING, trip, going)

    def _for(self, step: core.For, frame: Frame) -> None:
        origin, statement = self.origin, self.statement

        def body(item: Value) -> None:
            with self.inside(frame, "trip"):
                self.origin, self.statement = origin, statement
                frame.temporaries[step.item] = item
                self.run(step.body)
                frame.live = step.live

        frame.live = step.live
        iteration.for_each(self, self.operand(step.iterable), body, tiny=_is_tiny(step.body))

    def _while(self, step: core.While, frame: Frame) -> None:
        tests: list[Value] = []
        self.open_ended += 1

        def test() -> Value:
            with self.inside(frame, "test"):
                self.run(step.test)
            frame.live = step.live
            tests.append(self.operand(step.condition))
            return tests[-1]

        def body() -> None:
            self.run(step.body)
            frame.live = step.live

        self.repeat_while(test, body)
        if all(is_constant(test, True) for test in tests) and len(jumps := self._jumps()) == 1:
            self.set(jumps[0], TRUE)  # `while True` ends only by a jump


@lru_cache(maxsize=1 << 10)
def _statement_of(text: str) -> Statement:
    """The lines of generated code that come from one line of the user's are quoted as that line, once."""
    return Statement(text)


def _as_gap(value: Value) -> Value:
    """Generated code that is differentiated again has a name for the value of a path that gives none."""
    return UNDEFINED if value.type.constant is python.Unset.UNSET else value


@lru_cache(maxsize=1 << 14)
def _literal(literal: core.Literal) -> Const:
    return Const(literal.value)


def _is_tiny(steps: core.Body) -> bool:
    """Whether a loop's body is a line or two without control flow."""
    lines = [line for step in steps if isinstance(step, core.Block) for line in step.body]
    return 0 < len(lines) <= 2 and all(map(_is_straight, lines))


def _is_straight(line: core.Step) -> bool:
    return isinstance(line, core.Line) and all(isinstance(step, _STRAIGHT) for step in line.body)
