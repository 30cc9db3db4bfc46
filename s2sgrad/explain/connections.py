"""Follow each source forwards through a function, to tell a person why its gradient may be `None`.

Nothing that is generated depends on this: the backward sweep has flags of its own, which are exact.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

import numpy as np

from s2sgrad.analysis.activity import WRITES, constant_key, inputs_of
from s2sgrad.analysis.points_to import EVERY, Heap, array_sites, is_frozen
from s2sgrad.errors import Origin
from s2sgrad.explain.connectivity import Cause, Connected, Link, Links, Reason, at_most, either, joined
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, ContainerLiteral, If, Loop, Node, Op, Region, Role, Try, Value, is_constant
from s2sgrad.ir.types import ANY, ARRAY, NUMBER, OBJECT, TEXT, Size
from s2sgrad.runtime import variables
from s2sgrad.runtime.provenance import name_of

Memory = dict[Hashable, Links]
"""Links by the site of an array, by (site, key) for a container, or by one of the names below."""
OVERWRITTEN, ASSIGNED = "overwritten", "assigned to a variable"
_MOST_ROUNDS = 6
_GATHERERS = (syntax.Attribute("variables"), syntax.Attribute("trainable_variables"))
_ASSIGNERS = (*map(syntax.Method, ("assign", "assign_add", "assign_sub")), variables.Variable)
_READERS = (variables.read, variables.value_of)


class Follower:
    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.values: dict[Value, Links] = {}
        self.memory: Memory = {}
        self.seeds: dict[Value, Links] = {}
        """What a value has from the moment that it is defined."""
        self.at: dict[object, Callable[[], object]] = {}
        """By the key of an op: what to do in its place."""
        self.dead_ends: dict[Hashable, Reason] = {}
        """For each source: the first cut that it met, or else its last use."""
        self._origin: Origin | None = None
        self._loops: list[Loop] = []
        self._read: set[Value] = set()
        self._undefined: set[Value] = {UNDEFINED}

    def follow(self, function: Region) -> None:
        self._read = {arg for node in function.walk() for arg in node.args}
        self._read.update(result for node in function.walk() for region in node.regions for result in region.results)
        self._define(function.params, [{}] * len(function.params))
        self._run(function.nodes)

    def of(self, value: Value) -> Links:
        first, *others = [self.memory.get(site, {}) for site in array_sites(value.type)] or [{}]
        if not value.type.only(ARRAY) and value.type.dtypes is not None:  # it may be a float instead
            others.append({})
        for other in others if first or any(others) else ():
            why = "it is written to an array that this may or may not be"
            first = either(first, other, Reason(Cause.RUN_TIME, why, self._origin))
        return joined([self.values.get(value, {}), first])

    def whole(self, value: Value) -> Links:
        """The links to a value and to all that it holds."""
        if not value.type.may_be(OBJECT | ANY):
            return self.of(value)
        sites = set(self.heap.reachable([value.type]))
        held = [links for at, links in self.memory.items() if (at[0] if isinstance(at, tuple) else at) in sites]
        return joined([self.of(value), *held])

    def used(self, op: Op, links: Links) -> Links:
        """What an op that computes takes from these. A tape overrides it."""
        return {label: replace(link, path=None) for label, link in links.items()}

    def cut(self, op: Op) -> Reason:
        function = op.function
        name = function.name if isinstance(function, (syntax.Method, syntax.Attribute)) else name_of(function)
        if op.rule is Role.STOP:
            return Reason(Cause.STOPPED, "it passes through `stop_gradient`", op.origin)
        if any(result.type.only(TEXT) for result in op.results):
            return Reason(Cause.NOT_A_FLOAT, "it is turned into text", op.origin)
        converts = op.rule is not None or name.removeprefix("numpy.").startswith(("int", "uint", "astype"))
        if converts and not any(result.type.may_be_inexact for result in op.results):
            return Reason(Cause.NOT_A_FLOAT, "it is turned into an integer", op.origin)
        what = "a comparison" if name.removeprefix("operator.") in ("lt", "le", "gt", "ge", "eq", "ne") else f"`{name}`"
        return Reason(Cause.NO_GRADIENT, f"it passes through {what}, which has no gradient", op.origin)

    def _define(self, values: Iterable[Value], all_links: Iterable[Links | None]) -> None:
        for value, links in zip(values, all_links, strict=True):
            self.values[value] = (links or {}) | self.seeds.get(value, {})
            (self._undefined.add if links is None else self._undefined.discard)(value)

    def _passed_on(self, values: Iterable[Value]) -> list[Links | None]:
        """The links to each value that a region passes on, or `None` for one that is never read on this path."""
        return [None if value in self._undefined else self.of(value) for value in values]

    def _run(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._origin = node.origin or self._origin
            if node.key in self.at:
                self.at[node.key]()
            elif isinstance(node, Op):
                self._define(node.results, [self._op(node)] * len(node.results))
            elif isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, (If, Try)):
                self._branch(node)

    # Ops

    def _op(self, op: Op) -> Links:
        rule, args = op.rule, op.args
        if rule is Role.SAME or op.function is syntax.same:
            return self.of(args[0])
        if rule in (Role.LOAD, Role.ENTRY):
            return self._load(op)
        if isinstance(rule, ContainerLiteral):
            for key, item in zip(rule.keys, args, strict=True):
                self.memory.update({(site, key): self.of(item) for site in op.result.type.sites})
        elif rule is Role.STORE:
            self._store(op)
        elif rule is Role.COPY:
            self._add([(site, EVERY) for site in op.result.type.sites], self.whole(args[0]))
        elif rule is Role.SHIFT:
            self._add([(site, EVERY) for site in op.effects.writes], self.whole(args[0]))
        elif op.function in _GATHERERS and op.result.type.object_class is tuple:
            return self._gathered(args[0])
        elif op.function in _ASSIGNERS:
            reason = Reason(Cause.ASSIGNED, "it is written to a Variable, and no gradient flows back", op.origin)
            given = args[op.function is not variables.Variable :]
            self._add([ASSIGNED], self._stopped(joined(map(self.whole, given)), reason))
        elif rule is Role.CALL:
            reason = Reason(Cause.RUN_TIME, "it goes into a call that is compiled only when it is reached", op.origin)
            links = at_most(self.used(op, joined(map(self.whole, args))), Connected.SOMETIMES, reason)
            written = [site for site in self.heap.reachable(arg.type for arg in args) if not is_frozen(site)]
            self._add([self.heap.unknown, *(p if p.cls in (None, np.ndarray) else (p, EVERY) for p in written)], links)
            return links
        elif op.function not in (len, isinstance) or args[0].type.only(NUMBER):  # a container's length is not its items
            return self._computed(op)
        return {}

    def _computed(self, op: Op) -> Links:
        if op.function in _READERS:
            return joined([self.used(op, self.of(op.args[0])), self.memory.get(ASSIGNED, {})])
        is_write = op.rule in WRITES
        given = op.args[-1:] if is_write else op.args
        outputs = op.args[:1] if is_write else op.results
        passes = op.rule not in (None, Role.STOP) and any(
            value.type.may_be_inexact or not value.type.only(NUMBER | TEXT) for value in outputs
        )
        inputs = inputs_of(op) if passes and not is_write else given if passes else ()
        links = self.used(op, joined(map(self.whole, inputs)))
        for label in links:
            if label not in self.dead_ends or self.dead_ends[label].cause is Cause.UNUSED:
                self.dead_ends[label] = Reason(
                    Cause.UNUSED, "what is computed from it never reaches the target", op.origin
                )
        if lost := self.used(op, joined(self.whole(arg) for arg in given if arg not in inputs)):
            matters = is_write or not self._read.isdisjoint(op.results)
            links = joined([links, self._stopped(lost, self.cut(op), matters)])
        if is_write:
            self._add(array_sites(op.args[0].type), links)
        return links

    def _stopped(self, links: Links, reason: Reason, matters: bool = True) -> Links:
        links = at_most(links, Connected.NEVER, reason)
        for label, link in links.items() if matters else ():
            if link.reason and (label not in self.dead_ends or self.dead_ends[label].cause is Cause.UNUSED):
                self.dead_ends[label] = link.reason
        return {label: replace(link, path=None) for label, link in links.items()}

    def _add(self, sites: Iterable[Hashable], links: Links) -> None:
        for site in sites if links else ():
            self.memory[site] = joined([self.memory.get(site, {}), links])

    def _store(self, op: Op) -> None:
        key, links = constant_key(op.args[1]) if len(op.args) == 3 else EVERY, self.of(op.args[-1])
        key = EVERY if isinstance(key, int) and key < 0 else key
        if len(op.effects.writes) == 1 and (key is not EVERY or isinstance(op.function, syntax.Scoped)):
            (site,) = op.effects.writes
            self._stopped(self.memory.get((site, key), {}), _overwritten(op.origin))
            self.memory[site, key] = links
            self.memory[OVERWRITTEN, site, key] = {OVERWRITTEN: Link(reason=_overwritten(op.origin))}
        else:
            self._add([(site, key) for site in op.effects.writes], links)

    def _load(self, op: Op) -> Links:
        sites = op.effects.reads
        if not op.args:
            return joined(self.memory.get((site, EVERY), {}) for site in sites)
        key = constant_key(op.args[1])
        inside = {
            label: replace(link, path=link.path[1:] if link.path else link.path)
            for label, link in self.of(op.args[0]).items()
            if key is EVERY or not link.path or not link.path[0].isdisjoint([key, EVERY])
        }
        for site in sites:
            if (written := self.memory.get((OVERWRITTEN, site, key), {}).get(OVERWRITTEN)) is not None:
                reason = _overwritten((written.reason or op).origin)
                left = Connected.NEVER if written.connected == Connected.ALWAYS else Connected.SOMETIMES
                inside = at_most(inside, left, reason)
        is_from_the_end = isinstance(key, int) and key < 0
        exact = [self.memory.get((site, key), {}) for site in sites]
        if key is not EVERY and not is_from_the_end:
            vague = joined(self.memory.get((site, EVERY), {}) for site in sites)
            return joined([inside, *exact, self._picked(op, vague), self._escaped(op)])
        stored = [links for at, links in self.memory.items() if isinstance(at, tuple) and at[0] in sites]
        picked = self._picked(op, joined(stored if is_from_the_end else [inside, *stored]))
        return joined([inside if is_from_the_end else {}, picked, self._escaped(op)])

    def _escaped(self, load: Op) -> Links:
        return self.memory.get(self.heap.unknown, {}) if any(site.escaped for site in load.effects.reads) else {}

    def _picked(self, load: Op, links: Links) -> Links:
        """The links to one of several items. A loop that goes over them all picks each."""
        loop = next((loop for loop in self._loops if _goes_over(loop, load)), None)
        if loop is not None:
            return {label: replace(link, witness=link.witness or loop.key) for label, link in links.items()}
        reason = Reason(
            Cause.RUN_TIME, "it is one of several items, and running the code shows which is read", load.origin
        )
        return at_most(links, Connected.SOMETIMES, reason)

    def _gathered(self, module: Value) -> Links:
        anywhere = frozenset({EVERY})
        links = self.of(module).items()
        return {label: replace(link, path=(anywhere, link.path[-1])) for label, link in links if link.path}

    # Control flow

    def _branch(self, node: If | Try) -> None:
        before, arms = self.memory, []
        for region in node.regions:
            self.memory = dict(before)
            self._run(region.nodes)
            last = region.nodes[-1] if region.nodes else None
            if not (isinstance(last, Op) and last.function is syntax.throw):
                arms.append((self.memory, self._passed_on(region.results)))
        (memory, results), (other_memory, others) = (arms or [(before, [])])[0], (arms or [(before, [])])[-1]
        why = "only one side of this branch uses it" if isinstance(node, If) else "an exception may skip its use"
        reason = Reason(Cause.BRANCH, why, node.origin or next((op.origin for op in node.ops()), None))
        self.memory = _either_memory(memory, other_memory, reason, node.condition)
        pairs = zip(results, others, strict=True)
        self._define(node.results[: len(results)], [_either(a, b, reason, node.condition) for a, b in pairs])

    def _loop(self, node: Loop) -> None:
        reason = Reason(Cause.EMPTY_LOOP, "this loop may end before it is used", node.origin)
        before, initial = self.memory, self._passed_on(node.initial)
        start, carried = before, initial
        self._loops.append(node)
        for _ in range(_MOST_ROUNDS):
            self.memory = dict(start)
            self._define(node.body.params, [self.whole(node.sequence), *carried])
            self._run(node.body.nodes)
            following = self._passed_on(node.following)
            earlier = _degrees([*carried, *start.values()])
            carried = [_either(a, b, reason) for a, b in zip(initial, following, strict=True)]
            start = _either_memory(before, self.memory, reason)
            if earlier == _degrees([*carried, *start.values()]):
                break
        self._loops.pop()

        def after(last_trip: Links | None, any_trip: Links | None) -> Links | None:
            sure = {label: link for label, link in (last_trip or {}).items() if link.witness is node.key}
            return last_trip if last_trip is not None and _runs(node) else any_trip and any_trip | sure

        self.memory = {at: after(self.memory.get(at), links) or {} for at, links in start.items()}
        self._define(node.final, map(after, following, carried))


def _overwritten(origin: Origin | None) -> Reason:
    return Reason(Cause.REBOUND, "it is overwritten before it is used", origin)


def _degrees(all_links: Iterable[Links | None]) -> list[dict[Hashable, Connected]]:
    return [{label: link.connected for label, link in (links or {}).items()} for links in all_links]


def _either(first: Links | None, second: Links | None, reason: Reason, condition: Hashable = None) -> Links | None:
    if first is None or second is None:
        return second if first is None else first
    return either(first, second, reason, condition)


def _either_memory(first: Memory, second: Memory, reason: Reason, condition: Hashable = None) -> Memory:
    return {
        at: first[at]
        if first.get(at) is second.get(at)
        else either(first.get(at, {}), second.get(at, {}), reason, condition)
        for at in first | second
    }


def _count(loop: Loop) -> Value | None:
    made = loop.sequence.op
    return made.args[0] if made is not None and made.function is range and len(made.args) == 1 else None


def _runs(loop: Loop) -> bool:
    """Whether it surely makes a trip."""
    made = loop.sequence.op
    if loop.sequence is UNDEFINED:
        return not loop.conditional or is_constant(loop.initial[0], True)
    if made is not None and made.function is range and all(arg.type.known for arg in made.args):
        return len(range(*(arg.type.constant for arg in made.args))) > 0
    size = count.type.size if (count := _count(loop)) is not None else None
    return isinstance(size, Size) and size.wide and size.symbol is not None


def _goes_over(loop: Loop, load: Op) -> bool:
    """`for item in items`, as the specializer spells it: by a range of its length, or by a counter if it may grow."""
    holder, key = load.args[:2]
    if key is loop.item:
        count = _count(loop)
        return count is not None and count.op is not None and count.op.function in (len, min)
    return key in loop.carried and any(op.function is len and op.args[0] is holder for op in loop.ops())
