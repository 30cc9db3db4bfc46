"""For each leaf of each source of a derivative or a tape: whether it is connected to the target, and if not, why."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.activity import constant_key
from s2sgrad.analysis.points_to import EVERY
from s2sgrad.errors import Origin
from s2sgrad.explain.connections import Follower
from s2sgrad.explain.connectivity import Cause, Connected, Link, Links, Reason, joined
from s2sgrad.gradient_tape import lowering, watching
from s2sgrad.gradient_tape.recording import RESET, WATCH, tapes_in
from s2sgrad.gradient_tape.span import Span
from s2sgrad.guards.parts import ABSENT, part
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Role, Value
from s2sgrad.ir.types import NUMBER, TEXT
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.variables import Variable, anchor_of
from s2sgrad.specialize.core.frames import Rebindings
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.ops import kinds
from s2sgrad.specialize.python import named_sources
from s2sgrad.specialize.signature import ANCHOR, current_value
from s2sgrad.specialize.untyped import Untyped

_WATCHED, _LATEST = "watched", "latest"
_NUMBERS = (int, float, complex, str, bytes, np.generic, np.ndarray, Variable)


@dataclass(frozen=True)
class Verdict:
    name: str
    connected: Connected
    reason: Reason | None
    asked: Origin | None = None
    """The call of `gradient`, for a source of a tape."""


@dataclass(frozen=True)
class _Leaf:
    label: Hashable
    name: str
    sample: Any = ABSENT
    keys: tuple[Hashable, ...] = ()
    path: tuple[frozenset[Hashable], ...] = ()


def _leaves(nest: Nest, above: _Leaf) -> Iterator[_Leaf]:
    """A variable is one source under all its names. Anything else is a source in each position that it has."""
    value = nest.value
    if isinstance(value, Variable):
        yield replace(above, label=id(value), sample=value, path=(*above.path, frozenset({ANCHOR})))
    elif value is ABSENT or (nest.parts is None and isinstance(value, _NUMBERS)):
        yield replace(above, label=(above.label, above.keys), sample=value)
    for key, inner in (nest.parts or {}).items():
        spellings = {key, key - len(value)} if type(key) is int and not isinstance(value, dict) else {key}
        if type(key) is int and hasattr(value, "_fields"):
            name = f"{above.name}.{value._fields[key]}"
        else:
            name = f"{above.name}.{key}" if type(key) is Field else f"{above.name}[{key!r}]"
        yield from _leaves(
            inner, _Leaf(above.label, name, ABSENT, (*above.keys, key), (*above.path, frozenset(spellings)))
        )


class _Inquiry(Follower):
    def __init__(self, program: Program, request: Request) -> None:
        super().__init__(program.heap)
        self.program, self.origin = program, request.origin
        samples = [ABSENT if isinstance(each.sample, Untyped) else each.sample for each in request.parameters]
        self.samples = dict(zip(program.body.params, samples, strict=True))
        self.loads = [op for op in program.as_written.ops() if isinstance(op.function, syntax.Scoped) and op.results]

    def plant(self, root: Value) -> list[_Leaf]:
        """Follow each leaf of a parameter or a global. Any other value is followed as a whole."""
        variable = root.op.function if root.op is not None and root.op in self.loads else None
        names, label, sample = [root], root, self.samples.get(root, ABSENT)
        if variable is not None:
            names = [op.result for op in self.loads if root.op and op.effects.reads == root.op.effects.reads]
            label, sample = names[0], current_value(variable)
        leaves = list(_leaves(Nest(sample), _Leaf(label, watching.spelling(root) or "source")))
        for name in names:
            self.seeds[name] = {leaf.label: Link(path=leaf.path) for leaf in leaves}
        return leaves

    def verdict(self, leaf: _Leaf, link: Link | None, root: Value) -> Verdict:
        sample = anchor_of(leaf.sample)
        is_exact = root.type.only(NUMBER | TEXT) and not root.type.may_be_inexact
        if is_exact if sample is ABSENT else not is_inexact(sample):
            what = "text" if isinstance(sample, (str, bytes)) or root.type.only(TEXT) else "an integer"
            reason = Reason(Cause.NOT_A_FLOAT, f"it is {what}, and only floats have gradients", self.made(root))
            return Verdict(leaf.name, Connected.NEVER, reason)
        if link is not None:
            return Verdict(leaf.name, link.connected, None if link.connected == Connected.ALWAYS else link.reason)
        return Verdict(leaf.name, Connected.NEVER, self.dead_ends.get(leaf.label) or self._why_unused(leaf, root))

    def _why_unused(self, leaf: _Leaf, root: Value) -> Reason:
        is_made = leaf.sample is ABSENT
        for old, _, origin in self.program.notes.of(Rebindings):
            if old is root:
                return Reason(Cause.REBOUND, "its name is given another value before it is used", origin)
        return Reason(Cause.UNUSED, "it is never used", self.made(root) if is_made else self.origin)

    def made(self, value: Value) -> Origin:
        return (value.op.origin if value.op else None) or self.origin


def of_derivative(program: Program, request: Request, wrt: Sequence[int | str]) -> list[Verdict]:
    inquiry = _Inquiry(program, request)
    roots = {each: program.body.params[each] for each in wrt if isinstance(each, int)}
    roots |= {op.function.name: op.result for op in reversed(inquiry.loads) if op.rule is None}
    leaves = {each: inquiry.plant(root) for each, root in roots.items()}
    for name, assignments in program.assignments.items():
        for op in assignments:
            inquiry.at[op.key] = partial(_assign, inquiry, name, op)
    inquiry.follow(program.as_written)
    reached = inquiry.whole(program.as_written.results[1])
    verdicts = []
    for each in dict.fromkeys(wrt):
        if each in roots:
            verdicts += [inquiry.verdict(leaf, reached.get(leaf.label), roots[each]) for leaf in leaves[each]]
        else:
            verdicts.append(_of_local(inquiry, str(each), reached))
    return verdicts


def _assign(inquiry: _Inquiry, name: str, op: Op) -> None:
    """Follow an assignment to a local. Each is a source of its own, and the last one counts."""
    inquiry.values[op.result] = inquiry.of(op.args[0]) | {op.result: Link()}
    inquiry.memory[_LATEST, name] = {op.result: Link()}


def _of_local(inquiry: _Inquiry, name: str, reached: Links) -> Verdict:
    values = [op.result for op in inquiry.program.assignments[name]]
    latest = [value for value in values if value in inquiry.memory.get((_LATEST, name), {})]
    if not latest:
        return Verdict(name, Connected.NEVER, Reason(Cause.UNUSED, "it is never assigned", inquiry.origin))
    link = joined({name: reached[value]} for value in latest if value in reached).get(name)
    if link is None and any(value in reached and reached[value].rank for value in values):
        why = "the target is made from an earlier value of it, and only the last one counts"
        return Verdict(name, Connected.NEVER, Reason(Cause.REBOUND, why, inquiry.made(latest[-1])))
    if link is not None and len(latest) > 1 and any(value not in reached for value in latest):
        reason = inquiry.memory[_LATEST, name][latest[-1]].reason
        link = link.at_most(Connected.SOMETIMES, reason)
    root = next((value for value in latest if value.type.may_be_inexact), latest[-1])
    return inquiry.verdict(_Leaf(root, name), link, root)


# Tapes


def of_tapes(program: Program, request: Request) -> list[Verdict]:
    """The verdicts for the sources of the sweeps that this pass lowers."""
    later = lowering.waiting(program)
    spans = [
        Span.of(program.as_written, tape, op.key) for op, tape in lowering.sweeps_of(program) if op.key not in later
    ]
    return [verdict for span in spans for verdict in _TapeInquiry(program, request, span).verdicts()]


class _TapeInquiry(_Inquiry):
    def __init__(self, program: Program, request: Request, span: Span) -> None:
        super().__init__(program, request)
        tapes = tapes_in(program)
        assert tapes is not None
        self.span, self.recorded = span, {op.key for op in span.recorded}
        self.sources = [
            (leaf, source.value) for source in tapes.sources[span.sweep.key] for leaf in self._plant(*source)
        ]
        self.free: set[Hashable] = {leaf.label for leaf, value in self.sources if self._needs_no_watch(leaf, value)}
        self._reached: Links = {}
        self._watched: Links = {}

    def _plant(self, source: Value, name: str) -> list[_Leaf]:
        root, keys, gatherer = source, [], None
        while (op := root.op) is not None and op.args:
            if isinstance(op.function, syntax.Attribute) and root is source and op.function.name.endswith("variables"):
                gatherer = op.function.name
            elif named_sources.is_loaded(root) and constant_key(op.args[1]) is not EVERY:
                keys.append(constant_key(op.args[1]))
            else:
                break
            root = op.args[0]
        if self.samples.get(root, ABSENT) is ABSENT and root.op not in self.loads:
            return [replace(leaf, name=name) for leaf in self.plant(source)]
        leaves = [leaf for leaf in self.plant(root) if all(map(frozenset.__contains__, leaf.path, keys[::-1]))]
        if gatherer is None:
            return leaves
        module = self.samples.get(root) or current_value(root.op.function)  # type: ignore[union-attr]
        for key in reversed(keys):
            module = part(module, key)
        by_label = {leaf.label: leaf for leaf in reversed(leaves)}
        return [by_label[id(each)] for each in getattr(module, gatherer, ()) if id(each) in by_label]

    def _needs_no_watch(self, leaf: _Leaf, value: Value) -> bool:
        if isinstance(leaf.sample, Variable):
            return leaf.sample.trainable and self.span.tape.is_automatic
        if leaf.sample is not ABSENT:
            return False
        if any(site.cls is Variable for site in self.heap.reachable([value.type])):
            made = value.op if value.op is not None and value.op.function is Variable else None
            frozen = made is not None and any(arg.type.constant is False for arg in made.args[1:])
            return self.span.tape.is_automatic and not frozen
        defined = {result for node in self.span.nodes for inner in (node, *node.ops()) for result in inner.results}
        is_cut = value.op is not None and value.op.rule in (None, Role.STOP)
        return value in defined and not is_cut and self.heap.is_active(value.type)

    def verdicts(self) -> list[Verdict]:
        for op in self.program.as_written.ops():
            if op.rule is Role.LOAD and op.args and kinds.is_variable(op.args[0].type):
                self.at[op.key] = partial(self._find_variable, op)
        self.at.update({op.key: partial(self._watch, op) for op in self.span.markers(WATCH)})
        self.at.update({op.key: self._forget_watches for op in self.span.markers(RESET)})
        self.at[self.span.sweep.key] = self._arrive
        self.follow(self.program.as_written)
        return [replace(self._verdict(*source), asked=self.span.sweep.origin) for source in self.sources]

    def _forget_watches(self) -> None:
        self.memory[_WATCHED] = {}

    def _arrive(self) -> None:
        self._reached, self._watched = self.whole(self.span.sweep.args[1]), self.memory.get(_WATCHED, {})

    def _watch(self, op: Op) -> None:
        named = {label: Link() for label, link in self.whole(op.args[1]).items() if link.path is not None}
        self.memory[_WATCHED] = self.memory.get(_WATCHED, {}) | named

    def _find_variable(self, load: Op) -> None:
        """A variable that is read by another way than the one by which it is asked for."""
        holder, known = load.args[0], self.program.setting.signature.variables
        links = {label: replace(link, path=()) for label, link in self.of(holder).items()}
        found = [each for site in holder.type.sites for each in known.get(site, ())]
        reason = Reason(Cause.RUN_TIME, "it is one of several variables that may be read here", load.origin)
        link = Link(path=()) if len(found) == 1 else Link(Connected.SOMETIMES, reason, ())
        self.values[load.result] = links or {id(each): link for each in found}

    def used(self, op: Op, links: Links) -> Links:
        def gated(label: Hashable, link: Link) -> Link:
            watched = Link() if label in self.free or link.path is None else self.memory.get(_WATCHED, {}).get(label)
            if watched is None and op.key in self.recorded:
                return link.at_most(
                    Connected.NEVER, Reason(Cause.NOT_WATCHED, "it is used before it is watched", op.origin)
                )
            if op.key not in self.recorded:
                why = "this is computed while the tape is not recording"
                return link.at_most(Connected.NEVER, Reason(Cause.NOT_RECORDED, why, op.origin))
            return link.at_most(watched.connected, watched.reason) if watched is not None else link

        return super().used(op, {label: gated(label, link) for label, link in links.items()})

    def _verdict(self, leaf: _Leaf, value: Value) -> Verdict:
        verdict = self.verdict(leaf, self._reached.get(leaf.label), value)
        if verdict.reason is not None and verdict.reason.cause is Cause.NOT_A_FLOAT:
            return verdict
        replaced = self._replacement(value)
        if leaf.label in self.free or leaf.label in self._watched:
            if replaced is None or leaf.label in self._watched or verdict.connected == Connected.NEVER:
                return verdict
            return Verdict(leaf.name, Connected.SOMETIMES, replaced)
        if (isinstance(leaf.sample, Variable) and not leaf.sample.trainable) or (
            kinds.is_variable(value.type) and self.span.tape.is_automatic
        ):
            reason = Reason(
                Cause.NOT_TRAINABLE, "it is not trainable, and the tape does not watch it", self.span.tape.origin
            )
        else:
            hint = "" if kinds.is_variable(value.type) else "; it is no Variable, so it needs `tape.watch`"
            reason = replaced or Reason(Cause.NOT_WATCHED, f"the tape does not watch it{hint}", self.span.tape.origin)
        return Verdict(leaf.name, Connected.NEVER, reason)

    def _replacement(self, source: Value) -> Reason | None:
        """The line where the source's name or slot, which had a `Variable`, is given a plain value."""
        why = "its Variable is replaced by a plain value, which is not watched; use `assign`"
        is_mixed = source.type.may_be(NUMBER) and any(site.cls is Variable for site in source.type.sites)
        for old, new, origin in self.program.notes.of(Rebindings):
            had_one = any(site.cls is Variable for site in old.type.sites) and new.type.only(NUMBER)
            if had_one and (new is source or (is_mixed and old.type.sites & source.type.sites)):
                return Reason(Cause.REPLACED, why, origin)
        slot = source.op.effects.reads if source.op is not None and is_mixed else frozenset()
        stores = (op for op in self.program.as_written.ops() if op.rule is Role.STORE and op.effects.writes & slot)
        return next((Reason(Cause.REPLACED, why, op.origin) for op in stores if op.args[-1].type.only(NUMBER)), None)
