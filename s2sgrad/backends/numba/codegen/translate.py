"""Translate the text of a kernel, and of the routines that it calls, to LLVM's IR.

    total = 0.0                   b1: %total = phi double [0.0, %b0], [%next, %b2]
    for i in range(n):       ->       %i = phi i64 [0, %b0], [%j, %b2]
        total += x[i]                 ...

The text spells out every cast and every check, so one pass finds the kind of each value as it writes the code. A loop
is written again if its body changes the kind of a variable.
"""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from s2sgrad.backends.numba.codegen.expressions import OPERATORS, Expressions
from s2sgrad.backends.numba.codegen.junctions import Junction, Variables
from s2sgrad.backends.numba.codegen.sources import Source, assigned_in, read_in, source_of
from s2sgrad.backends.numba.emit import arithmetic, memory
from s2sgrad.backends.numba.emit.arithmetic import scalars_of, word
from s2sgrad.backends.numba.emit.emitter import Handler, Module, loop_hints
from s2sgrad.backends.numba.emit.loops import JOB_HEAD, Asked, Chunks, Steps
from s2sgrad.backends.numba.emit.values import LANES, SPELLED, Kind, Lanes, Scalar, assembled, classes_of, kind_of
from s2sgrad.backends.numba.routines import alone, instructions, requests
from s2sgrad.backends.numba.runtime.failures import FAILURES, Deoptimize

_COUNTER, _RESULT = object(), object()
"""The variables that the text does not name."""
_SMALL_BODY = 1000
"""In nodes of a syntax tree."""
_FEW_TRIPS = 64
_ONCE = ("interleave.count", "i32 1")
# Rows are often short, and each further copy of a loop's body takes time to compile.
_IN_LANES = (("parallel_accesses", "!0"), _ONCE, ("unroll.runtime.disable",))
_SELDOM = (("unroll.disable",), ("vectorize.width", "i32 1"), _ONCE)
_PLAIN = (("unroll.runtime.disable",),)


@dataclass
class _Loop:
    names: Sequence[str]
    trip_ends: Junction
    ends: Junction


@dataclass
class _Call:
    """A call of a routine while its body is written."""

    returns: Junction
    loops: list[_Loop] = field(default_factory=list)
    heads: dict[ast.stmt, dict[Any, Kind]] = field(default_factory=dict)
    """The kinds of what each loop carries, as far as they have been found."""


@dataclass
class _Function:
    name: str
    result: Kind
    may_fail: bool

    @property
    def classes(self) -> list[type]:
        return [*[np.int64] * self.may_fail, *classes_of(self.result)]


class Translator(Expressions):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._calls: list[_Call] = []
        self.is_seldom = False
        """The loops that follow in this block are not worth the time that making them fast would take."""
        self.watched: Scalar | None = None
        """The memory of the call, from when loops must give Python the chance to interrupt them."""
        self._budget = self.on_stack(1)
        self._so_far: list[Scalar] = []
        """Inside a loop over `lanes`: the variable that tells whether its late checks have held."""

    # Statements

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        is_seldom = self.is_seldom
        for statement in statements:
            if self.block is not None:
                self._statement(statement)
        self.is_seldom = is_seldom

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                given = self.value(value)
                for target in targets:
                    self._assign(target, given)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self.operate(OPERATORS[type(op)], self.value(target), self.value(value)))
            case ast.Expr(value):
                self.value(value)
            case ast.If(test, then, otherwise):
                self._if(node, self.truth(self.value(test)), then, otherwise)
            case ast.For(target, items):
                self._for(node, target, self.value(items))
            case ast.While(test):
                self._loop(node, {}, lambda: self.truth(self.value(test)), list)
            case ast.Try():
                self._try(node)
            case ast.Break() | ast.Continue():
                loop = self._calls[-1].loops[-1]
                (loop.ends if isinstance(node, ast.Break) else loop.trip_ends).arrive(self._state(loop.names))
            case ast.Return(value):
                self._calls[-1].returns.arrive({_RESULT: value and self.value(value)})
            case ast.Raise(ast.expr() as error, _):
                raised = self.value(error)
                self.fail(raised if isinstance(raised, Scalar) else FAILURES.index(raised))
            case ast.Pass():
                pass
            case _:
                raise NotImplementedError(f"a kernel holds `{ast.unparse(node)}`")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Subscript):
            grid = self.value(target.value)
            memory.store(self, memory.element(self, grid, self.value(target.slice)), value, grid.dtype)
        else:
            assert isinstance(target, ast.Tuple)
            for each, item in zip(target.elts, value, strict=True):
                self._assign(each, item)

    def _state(self, names: Sequence[Any]) -> Variables:
        return {name: self.variables[name] for name in names if name in self.variables}

    def _restore(self, names: Sequence[Any], state: Variables | None) -> None:
        for name in names:
            self.variables.pop(name, None)
        self.variables.update(state or {})

    def _if(self, node: ast.If, truth: Any, *arms: Sequence[ast.stmt]) -> None:
        if type(truth) is bool:
            self._run(arms[not truth])
            return
        names, blocks, after = assigned_in(node), (self.new_block(), self.new_block()), Junction(self)
        before = self._state(names)
        self.fork(truth, *blocks)
        for block, arm in zip(blocks, arms, strict=True):
            self._restore(names, before)
            self.enter(block)
            self._run(arm)
            after.arrive(self._state(names))
        self._restore(names, after.join())

    def _try(self, node: ast.Try) -> None:
        """The one handler takes every failure, and gets its status in place of an exception."""
        names, after, (clause,) = assigned_in(node), Junction(self), node.handlers
        before, outer, own = self._state(names), self.handler, Handler(self.new_block())
        self.handler = own
        self._run(node.body)
        self.handler = outer
        self._run(node.orelse)
        after.arrive(self._state(names))
        if own.is_reached:
            self._restore(names, before)
            self.variables[clause.name] = self.catch(own)
            self._run(clause.body)
            after.arrive(self._state(names))
        self._restore(names, after.join())

    # Loops

    def _for(self, node: ast.For, target: ast.expr, items: Any) -> None:
        if isinstance(items, Chunks):
            self._share(node, target, items)
        elif isinstance(items, Steps):
            self._count(node, target, items)
        elif isinstance(items, Asked):
            self._loop(node, {}, lambda: self._take(target, *items.step()), list)
        else:  # over a tuple, which is written out
            for item in items:
                self._assign(target, item)
                self._run(node.body)

    def _take(self, target: ast.expr, goes_on: Any, item: Any) -> Any:
        self._assign(target, item)
        return goes_on

    def _count(self, node: ast.For, target: ast.expr, steps: Steps) -> None:
        start, stop, step = (word(self, each) for each in (steps.start, steps.stop, steps.step))
        counter = _COUNTER, node

        def goes_on() -> Any:
            self._assign(target, position := self.variables[counter])
            rising, falling = (self.operate(each, position, stop) for each in (operator.lt, operator.gt))
            return arithmetic.choose(self, self.operate(operator.gt, steps.step, 0), rising, falling)

        def advance() -> None:
            self.variables[counter] = self.op(np.int64, f"add nsw {self.variables[counter]}, {step.text}")

        is_short = steps.count is not None and steps.count <= _FEW_TRIPS
        hints = _IN_LANES if steps.are_independent else _PLAIN
        if steps.are_independent:
            self._so_far.append(self.on_stack(1))
            self.do(f"store i1 true, {self._so_far[-1]}")
        is_brief = steps.are_independent or self._runs_along_a_row(node, target)
        work = self._loop(node, {counter: start}, goes_on, advance, hints, polls=not (is_short or is_brief))
        if steps.are_independent:
            self.require_later(self.op(np.bool_, f"load i1, {self._so_far.pop()}"))
        if is_short:
            self.work += work * (steps.count or 0)
        elif is_brief:
            trips = self.call(abs, self.operate(operator.sub, stop, start))
            self.spend(self.operate(operator.mul, trips, max(work // 4, 1) if steps.are_independent else work))

    def _runs_along_a_row(self, node: ast.For, target: ast.expr) -> bool:
        """Whether it is a small inner loop whose counter is an index, and so ends soon enough to poll only after it."""
        nodes = list(itertools.islice(ast.walk(node), _SMALL_BODY + 1)) if self._calls[-1].loops else []
        if not 0 < len(nodes) <= _SMALL_BODY or any(isinstance(each, (ast.For, ast.While)) for each in nodes[1:]):
            return False
        calls = (each.value for each in node.body if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
        return any(
            ast.unparse(call.args[0]) == ast.unparse(target)
            for call in calls
            if isinstance(call.func, ast.Name) and self.source.names.get(call.func.id) is instructions.check_index
        )

    def require_later(self, holds: Scalar) -> None:
        if not self._so_far:
            self.fail_unless(holds, FAILURES.index(Deoptimize))
            return
        both = self.operate(operator.and_, self.op(np.bool_, f"load i1, {self._so_far[-1]}"), holds)
        self.do(f"store {both}, {self._so_far[-1]}")

    def _loop(
        self,
        node: ast.For | ast.While,
        counters: Variables,
        goes_on: Callable[[], Any],
        advance: Callable[[], object],
        hints: Sequence[tuple[str, ...]] = _PLAIN,
        *,
        polls: bool = True,
    ) -> int:
        """Write a loop, and give the work of one trip."""
        call, names, outer_work = self._calls[-1], (*assigned_in(node), *counters), self.work
        self.variables.update(counters)
        before, metadata = self._state(names), loop_hints(_SELDOM if self.is_seldom else hints)
        kinds = call.heads.get(node)
        while True:
            with self._undoable() as undo:
                heads, loop, self.work = Junction(self), _Loop(names, Junction(self), Junction(self)), 0
                heads.arrive(before)
                kinds = heads.kinds() if kinds is None else heads.widened(kinds)
                with heads.meeting(kinds, metadata) as carried:
                    self._restore(names, carried)
                    self._trip(loop, goes_on(), node.body)
                    if self.block is not None:
                        advance()
                        self.spend(self.work if polls else 0, polls=polls)
                    heads.arrive(self._state(names))
                if (settled := heads.widened(kinds)) == kinds:
                    break
                kinds = call.heads[node] = settled
                undo()
        self._restore(names, loop.ends.join())
        work, self.work = self.work, outer_work
        return work

    def _trip(self, loop: _Loop, truth: Any, body: Sequence[ast.stmt]) -> None:
        if truth is not True:
            inside, outside = self.new_block(), self.new_block()
            self.fork(arithmetic.cast(self, truth, np.bool_), inside, outside)
            self.enter(outside)
            loop.ends.arrive(self._state(loop.names))
            self.enter(inside)
        self._calls[-1].loops.append(loop)
        self._run(body)
        self._calls[-1].loops.pop()
        loop.trip_ends.arrive(self._state(loop.names))
        self._restore(loop.names, loop.trip_ends.join())

    @contextmanager
    def _undoable(self) -> Iterator[Callable[[], None]]:
        block, blocks, returns = self.block, len(self.blocks), self._calls[-1].returns.paths
        assert block is not None
        lines, paths = len(block.lines), len(returns)

        def undo() -> None:
            del self.blocks[blocks:], block.lines[lines:], returns[paths:]
            self.block = block

        yield undo

    # Interrupts. Loops count their work down from a budget, and ask Python for another when it runs out.

    def watch(self, call_memory: Scalar) -> None:
        self.watched = call_memory
        self._fetch_budget()

    def _fetch_budget(self) -> None:
        if self.watched is not None:
            self.do(f"store {self.call(requests.budget_of, self.watched)}, {self._budget}")

    def _lend_budget(self) -> None:
        if self.watched is not None and self.block is not None:
            self.call(requests.leave_budget, self.watched, self.op(np.int64, f"load i64, {self._budget}"))

    def spend(self, work: Any, *, polls: bool = False) -> None:
        if self.watched is None or work == 0:
            return
        left = self.operate(operator.sub, self.op(np.int64, f"load i64, {self._budget}"), work)
        self.do(f"store {left}, {self._budget}")
        if polls:
            with self.unless(self.operate(operator.ge, left, 0)):
                self.do(f"store {self.call(requests.poll, self.watched)}, {self._budget}")

    # Threads

    def _share(self, node: ast.For, target: ast.expr, chunks: Chunks) -> None:
        read = self._state(read_in(node))
        given = *read.values(), self.watched
        kind = kind_of(given)
        scalars = scalars_of(self, given, kind)
        part = Translator(self.module)
        params = own, chunk = part.new_scalar(np.int64), part.new_scalar(np.int64)
        inside = [part.new_scalar(each.cls) for each in scalars]
        *values, watched = assembled(kind, iter(inside))
        part.source, part.variables = self.source, dict(zip(read, values, strict=True))
        part._calls.append(_Call(Junction(part)))
        part.watch(watched)
        part._assign(target, chunk)
        part._run(node.body)
        part._leave((), (), may_fail=True)

        mentioned = part.mentioned()
        passed = [pair for pair in zip(scalars, inside, strict=True) if pair[1].text in mentioned]
        widths = (LANES if scalar.cls is Lanes else 1 for scalar, _ in passed)
        *places, length = itertools.accumulate(widths, initial=JOB_HEAD)
        job = self.on_stack(length)
        with part.at_entry():
            start = memory.pointer_to(part, own)
            for place, (scalar, each) in zip(places, passed, strict=True):
                self.do(f"store {scalar}, {memory.advanced(self, job, place, 8)}, align 8")
                part.do(f"{each.text} = load {SPELLED[each.cls]}, {memory.advanced(part, start, place, 8)}, align 8")
        self.do(f"store ptr {part.define('part', [np.int64], params)}, {job}")
        self._lend_budget()
        chunks.post(memory.address_in(self, job))
        self._fetch_budget()

    # Calls

    def call_routine(self, routine: Any, args: Sequence[Any]) -> Any:
        source = source_of(routine)
        return self._call_apart(source, args) if source.is_separate else self._inline(source, args)

    def _inline(self, source: Source, args: Sequence[Any]) -> Any:
        outer, params = (getattr(self, "source", source), self.variables), source.tree.args
        names = [param.arg for param in params.args]
        self.source, self.variables = source, dict(zip(names, args, strict=False))
        for name, default in zip(names[::-1], params.defaults[::-1], strict=False):
            if name not in self.variables:
                self.variables[name] = self.value(default)
        if params.vararg is not None:
            self.variables[params.vararg.arg] = tuple(args[len(names) :])
        self._calls.append(call := _Call(Junction(self)))
        self._run(source.tree.body)
        call.returns.arrive({_RESULT: None})
        self._calls.pop()
        self.source, self.variables = outer
        if (returned := call.returns.join()) is None:  # it always fails, but the caller's expression goes on
            self.enter(self.new_block())
            return args[0]
        return returned[_RESULT]

    def _call_apart(self, source: Source, args: Sequence[Any]) -> Any:
        kind = kind_of(tuple(args))
        function = self.function_of(source, kind)
        given = iter(self.invoke(function.name, function.classes, scalars_of(self, tuple(args), kind)))
        if function.may_fail:
            self.pass_on(next(given))
        return assembled(function.result, given)

    def function_of(self, routine: Any, kind: Kind, *, is_public: bool = False) -> _Function:
        source, instances = source_of(routine), self.module.instances
        if (source, kind) not in instances:
            callee = Translator(self.module)
            params = list(map(callee.new_scalar, classes_of(kind)))
            returned = callee._inline(source, assembled(kind, iter(params)))
            function = _Function("", kind_of(returned), callee.handler.is_reached)
            callee._leave(returned, function.result, may_fail=function.may_fail)
            function.name = callee.define(
                "entry" if is_public else source.tree.name, function.classes, params, is_public=is_public
            )
            instances[source, kind] = function
        found: _Function = instances[source, kind]
        return found

    def _leave(self, result: Any, kind: Kind, *, may_fail: bool) -> None:
        self._lend_budget()
        if self.block is not None:
            self.give([*[word(self, 0)] * may_fail, *scalars_of(self, result, kind)])
        if self.handler.is_reached:
            self.give([self.catch(self.handler), *(Scalar(cls, "undef") for cls in classes_of(kind))])


def translated(kernel: Source, kinds: Sequence[Kind], *, is_alone: bool = False) -> Module:
    """A module whose function `entry` runs the kernel on arguments of these kinds. See `requests.entry`."""
    module = Module(is_alone=is_alone)
    signature = kind_of((0, 0, 0, kernel, tuple(kinds)))
    Translator(module).function_of(alone.entry if is_alone else requests.entry, signature, is_public=True)
    return module
