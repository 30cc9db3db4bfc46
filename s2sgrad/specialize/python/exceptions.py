"""Turn exceptions into values, so that the backward sweep undoes exactly the work that was done before one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from s2sgrad.errors import Diagnostic
from s2sgrad.frontend import language
from s2sgrad.ir.nodes import (
    FALSE,
    TRUE,
    UNDEFINED,
    Const,
    Effects,
    If,
    Loop,
    Node,
    Op,
    Region,
    Role,
    Try,
    Value,
    defining,
    is_constant,
    same_value,
)
from s2sgrad.ir.syntax import Method, same, throw
from s2sgrad.ir.types import BOOL, FOREIGN, NONE, TAINTED, AllocationSite, Type, join_all
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import package_of
from s2sgrad.specialize.core import interpreter, protocol
from s2sgrad.specialize.core.builder import Local, Merger, Unreachable
from s2sgrad.specialize.core.frames import Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import needs
from s2sgrad.specialize.ops.library_facts import module_of

_ERROR = Type(FOREIGN | NONE)
_NO_ERROR = Const(None)
_HANDLED = Local(None, "handled")
"""The exception whose handler is running. Generated code has left its own `except` block by then."""
_LOOK_AT_ERRORS = frozenset({"sys", "traceback", "logging", "warnings", "pdb"})
_LOGS = frozenset(map(Method, ("debug", "info", "warning", "error", "exception", "critical", "log")))


class Attempt:
    """The body of a `try`, with the variables that its handler may read as they are at each op that may raise."""

    def __init__(self, s: Specializer, step: language.Attempt) -> None:
        names = [(s.frame, name) for name in step.rescued]
        names += [(frame, name) for frame in s.frames.values() for name in frame.function.captured]
        bindings = [
            s.binding(frame, name)
            for frame, name in sorted(names, key=lambda pair: (s.birth_of(pair[0].point), pair[1]))
        ]
        watched = dict.fromkeys(binding for binding in bindings if isinstance(binding, Local))
        self.watched = [variable._replace(is_flag=is_flag) for variable in watched for is_flag in (False, True)]
        self.watched.append(_HANDLED)
        self.changed: set[AllocationSite] = set()
        self.states: dict[object, list[Value]] = {}
        self._get, self._handled = s.get, partial(handled, s)

    def record(self, op: Op) -> None:
        self.states[op.key] = [*map(self._get, self.watched[:-1]), self._handled()]


def handled(s: Specializer) -> Value:
    """The exception that a handler in sight has caught, or the constant `None`."""
    error = s.get(_HANDLED)
    return _NO_ERROR if error is UNDEFINED else error


def while_handling(s: Specializer, error: Value, action: Callable[[], object]) -> None:
    """Build code that runs while `error` is being handled. What may ask Python for that error is shown it."""

    def build() -> None:
        outer = s.get(_HANDLED)
        s.set(_HANDLED, error)
        action()
        s.set(_HANDLED, outer)

    def shown(node: Node) -> Node:
        if not isinstance(node, Op):
            return node.map_regions(lambda region: replace(region, nodes=tuple(map(shown, region.nodes))))  # type: ignore[no-any-return]
        if not _may_ask(node, error):
            return node
        labels = (None, None, *node.labels) if node.labels else ()
        return replace(node, function=python.handling, args=(error, Const(node.function), *node.args), labels=labels)

    arm = s.capture(build)
    s.splice(replace(arm, nodes=list(map(shown, arm.nodes))))


def _may_ask(op: Op, error: Value) -> bool:
    if op.rule is not None or not op.effects.observable:
        return False
    if op.function is throw:
        return op.args[0] is not error
    if isinstance(op.function, Method):
        return op.function == Method("exception") or (op.function in _LOGS and "exc_info" in op.labels)
    is_unseen = op.function is operator.call or op.function is python.apply
    return is_unseen or package_of(module_of(op.function)) in _LOOK_AT_ERRORS


@handles(AnyOf(language.Attempt))
def _attempt(s: Specializer, step: language.Attempt, frame: Frame) -> None:
    if (
        step.manager is not None
        and not s.attempts
        and protocol.never_suppresses(s, interpreter.operand(s, step.manager))
    ):
        interpreter.run(s, step.body)
        return
    tried = Attempt(s, step)
    frame.live = step.live.union(
        *(each.live for each in step.otherwise), step.rescued, *(b.live for b in step.body[-1:])
    )
    survives = s.survivors()
    s.attempts.append(tried)
    body = s.capture(partial(interpreter.run, s, step.body))
    s.attempts.pop()
    risky = [op.key for op in Region(tuple(body.nodes)).ops() if op.key in tried.states]

    def otherwise() -> None:
        s.in_turn([partial(interpreter.run, s, step.otherwise)])

    if not risky:
        s.splice(body)
        otherwise()
        return
    finished, rescued = Merger(s, [body.nodes]), Merger(s, [body.nodes])
    changes = {
        each: finished.merge([value], s.name_for(each)) for each, value in body.changes.items() if survives(each)
    }
    states = {
        variable: rescued.merge([tried.states[key][n] for key in risky], s.name_for(variable))
        for n, variable in enumerate(tried.watched)
    }
    unwinder = _Unwinder({key: rescued.given(n) for n, key in enumerate(risky)}, rescued.results, s)
    given = finished.given(0)
    region = unwinder.guard(body.nodes, given, (UNDEFINED,) * len(given))
    s.nodes += region.nodes
    *outcome, error = region.results
    renamed = dict(zip((*finished.results, *rescued.results), outcome, strict=True))
    finished.rename(renamed)
    rescued.rename(renamed)

    def succeed() -> None:
        if not body.returns:
            raise Unreachable
        for variable, finish in changes.items():
            s.set(variable, finish())
        otherwise()

    def handle() -> None:
        s.heap.write(tried.changed)  # see `fields`
        context = states.pop(_HANDLED)()
        for variable, finish in states.items():
            s.set(variable, finish())
        if not is_constant(context, None):
            s.emit_many(python.set_context, [error, context], [], effects=Effects(observable=True))
        caught = frame.temporaries[step.error] = _as_caught(s, error, body.nodes)
        while_handling(s, caught, partial(interpreter.run, s, step.handler))

    frame.live = step.live
    if body.returns:
        s.branch(s.emit(operator.is_, [error, _NO_ERROR], BOOL), succeed, handle)
    else:
        handle()


def _as_caught(s: Specializer, error: Value, body: Sequence[Node]) -> Value:
    """An exception can carry numbers, and no adjoint follows them."""
    unseen = any(op.rule is Role.CALL for op in Region(tuple(body)).ops())
    if s.origin is None or not (s.heap.throws_active or unseen):
        return error
    diagnostic = Diagnostic("a value travels inside an exception", s.origin, "Assign it to a variable before raising.")
    is_users = not (s.is_in_installed_code or s.frame.is_generated)
    if not (is_users and s.heap.throws_active) and needs.is_needed(s, diagnostic):
        words = Const(diagnostic.problem), Const(diagnostic.advice)
        s.emit_many(python.check_no_floats, [error, *words], [], effects=Effects(observable=True))
        return error
    return s.emit(same, [error], Type(TAINTED, active=True), rule=diagnostic)


class _Unwinder:
    """Rewrites regions to give (*results, *rescued variables, error) and never to raise."""

    def __init__(self, states: dict[object, tuple[Value, ...]], rescued: Sequence[Value], s: Specializer) -> None:
        self.states, self.rescued = states, rescued
        self.nothing = (*[UNDEFINED] * len(rescued), _NO_ERROR)
        self.origin = s.origin

    def _outcome(self) -> tuple[Value, ...]:
        return (*(value.twin() for value in self.rescued), Value(_ERROR, "error"))

    def _risks(self, node: Node) -> list[tuple[Value, ...]]:
        return [self.states[op.key] for op in node.ops() if op.key in self.states]

    def guard(self, nodes: Sequence[Node], results: Sequence[Value], failed: Sequence[Value]) -> Region:
        """`failed` takes the place of `results` when something raises."""
        start = next((n for n, node in enumerate(nodes) if self._risks(node)), None)
        if start is None:
            return Region(tuple(nodes), (*results, *self.nothing))
        stop = start + self._attemptable(nodes[start:])
        rest = self.guard(nodes[max(stop, start + 1) :], results, failed)
        merged = tuple(Value(join_all([a.type, b.type]), a.name) for a, b in zip(results, failed, strict=True))
        outputs = (*merged, *self._outcome())
        if stop > start:
            error = Value(_ERROR, "caught")
            check = Op(function=python.catch, args=(error,), effects=Effects(observable=True))
            regions = (
                Region((*nodes[start:stop], *rest.nodes), (TRUE, *rest.results)),
                Region((check,), (FALSE, *failed, *self._risks(nodes[start])[0], error), (error,)),
            )
            attempted = frozenset(node.key for node in nodes[start:stop])
            tail: list[Node] = [Try(regions=regions, results=(Value(BOOL, "completed"), *outputs), attempted=attempted)]
        else:
            node, outcome = self._unwind_inside(nodes[start])
            fine = defining(Op(function=operator.is_, args=(outcome[-1], _NO_ERROR), results=(Value(BOOL),)))
            regions = rest, Region((), (*failed, *outcome))
            tail = [node, fine, If(args=fine.results, regions=regions, results=outputs, origin=self.origin)]
        return Region((*nodes[:start], *tail), outputs)

    def _attemptable(self, nodes: Sequence[Node]) -> int:
        """How many nodes can share one `try`: wherever they fail, the same is rescued and no write needs undoing."""
        state = self._risks(nodes[0])[0]
        inner = {value for node in Region((nodes[0],)).walk() for region in node.regions for value in region.params}
        inner.update(value for node in Region((nodes[0],)).walk() for value in node.results)
        if not inner.isdisjoint(state):
            return 0
        for count, node in enumerate(nodes):
            if not all(all(map(same_value, state, other)) for other in self._risks(node)):
                return count
            if any(op.effects.writes and op.rule is not None for op in node.ops()):
                return count + isinstance(node, Op)
        return len(nodes)

    def _unwind_inside(self, node: Node) -> tuple[Node, tuple[Value, ...]]:
        outcome = self._outcome()
        if not isinstance(node, Loop):
            regions = tuple(self.guard(arm.nodes, arm.results, [UNDEFINED] * len(arm.results)) for arm in node.regions)
            return replace(node, regions=regions, results=(*node.results, *outcome)), outcome
        if not node.conditional:
            item, *carried = node.body.params
            body = Region(node.body.nodes, (TRUE, *node.body.results), (item, Value(BOOL, "going"), *carried))
            args = (*node.args[:2], TRUE, *node.initial)
            node = replace(node, args=args, regions=(body,), results=(Value(BOOL), *node.results), conditional=True)
        body = self.guard(node.body.nodes, node.following, (FALSE, *[UNDEFINED] * (len(node.following) - 1)))
        body = replace(body, params=(*node.body.params, *self._outcome()))
        return replace(
            node, args=(*node.args, *self.nothing), regions=(body,), results=(*node.results, *outcome)
        ), outcome
