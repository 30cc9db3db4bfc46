"""Choose the loops to compile, and put a call of a kernel in the place of each."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from s2sgrad.analysis.storage import Storage
from s2sgrad.emit.statements import Line, Listing
from s2sgrad.errors import Origin
from s2sgrad.ir.nodes import UNDEFINED, Effects, Loop, Node, Op, Region
from s2sgrad.native.forms import Array
from s2sgrad.native.kernel import Kernel
from s2sgrad.native.lower import Lowered, Obstacle, lower
from s2sgrad.native.settled import Settled
from s2sgrad.native.tapes import Layouts

_FEW_TRIPS = 8
"""So few trips of an innermost loop take less time in Python than calling a kernel does."""


@dataclass(frozen=True)
class LoopReport:
    """What became of a loop of the user's. It counts as `compiled` if it is in both sweeps."""

    origin: Origin
    compiled: bool
    reason: str = ""


@dataclass(frozen=True)
class Outlined:
    function: Region
    kernels: list[Kernel]
    loops: list[LoopReport]

    def preamble(self, listing: Listing) -> list[Line]:
        """The text of the kernels, to stand before this listing of the function. Their imports are added to its own."""
        for kernel in self.kernels:
            for source, names in kernel.listing.references.imports.items():
                own = listing.references.imports.setdefault(source, [])
                own += [name for name in names if name not in own]
        return [line for kernel in self.kernels for line in (*kernel.listing.lines, Line(""), Line(""))]


def outline_loops(function: Region, storage: Storage) -> Outlined:
    """Compile the outermost loops that can be; where one cannot, try the loops inside it."""
    outliner = _Outliner(function, storage)
    return Outlined(outliner.visit(function, once=True), outliner.kernels, list(outliner.reports.values()))


class _Outliner:
    def __init__(self, function: Region, storage: Storage) -> None:
        self.layouts = Layouts(function, Settled(function, storage))
        self.made = {result: op for op in function.ops() for result in op.results}
        self.used = set(function.results)
        for node in function.walk():
            self.used.update(node.args, *(region.results for region in node.regions))
        self.kernels: list[Kernel] = []
        self.reports: dict[Origin, LoopReport] = {}
        self.origins: dict[object, Origin | None] = {}
        self.compiled: set[object] = set()
        self.names: Counter[str] = Counter()

    def visit(self, region: Region, *, once: bool) -> Region:
        return replace(region, nodes=tuple(self._visit_node(node, once) for node in region.nodes))

    def _visit_node(self, node: Node, once: bool) -> Node:
        if isinstance(node, Loop):
            try:
                call = self._call(node, self._lower(node, once), once)
            except Obstacle as obstacle:
                self._report(node, obstacle)
                once = False
            else:
                for loop in Region((node,)).walk():
                    if isinstance(loop, Loop):
                        self.compiled.add(loop.key)
                        self._report(loop, None)
                return call
        rebuilt: Node = node.map_regions(lambda inner: self.visit(inner, once=once))
        return rebuilt

    def _lower(self, loop: Loop, once: bool) -> Lowered:
        if loop.tape is not UNDEFINED and loop.mirror not in self.compiled:
            raise Obstacle("follows a loop that runs in Python", None)
        lowered = lower(loop, self.used, self.made, self.layouts, once=once)
        if not once and self._is_short(loop):
            raise Obstacle("is too short to gain, inside a loop that runs in Python", None)
        return lowered

    def _is_short(self, loop: Loop) -> bool:
        made = self.made.get(loop.sequence)
        if made is None or made.function is not range or any(isinstance(node, Loop) for node in loop.body.walk()):
            return False
        known = [arg.type.known for arg in made.args]
        limits = [each.value for each in known if each is not None and type(each.value) is int]
        return len(limits) == len(known) and max(map(abs, limits)) <= _FEW_TRIPS

    def _call(self, loop: Loop, lowered: Lowered, once: bool) -> Op:
        writes = frozenset().union(*(op.effects.writes for op in loop.ops()))
        written = [
            position
            for position, (value, form) in enumerate(lowered.inputs.items())
            if isinstance(form, Array) and not writes.isdisjoint(value.type.places)
        ]
        name = "forward_loop" if loop.mirror is None else "backward_loop"
        self.names[name] += 1
        origin = self.origins.get(loop.mirror) or loop.origin
        note = f"Compiled by Numba, from line {origin.span.line} of {origin.span.function}." if origin else "Compiled."
        self.kernels.append(Kernel(f"{name}_{self.names[name]}", lowered, written, note, once=once))
        return Op(
            function=self.kernels[-1],
            args=tuple(lowered.inputs),
            results=tuple(lowered.outputs),
            effects=Effects(writes=writes, raises=True, observable=True),
            origin=loop.origin,
            statement=loop.statement,
            key=loop.key,
        )

    def _report(self, loop: Loop, obstacle: Obstacle | None) -> None:
        """Copies of one loop share a report, which gives the first obstacle."""
        origin = self.origins[loop.key] = self.origins.get(loop.mirror) or loop.origin
        if origin is None or (origin in self.reports and not self.reports[origin].compiled):
            return
        if obstacle is None:
            self.reports[origin] = LoopReport(origin, compiled=True)
            return
        subject = "it" if loop.mirror is None else "its derivative"
        cause = obstacle.origin
        where = f" (line {cause.span.line})" if cause is not None and cause.span.line != origin.span.line else ""
        self.reports[origin] = LoopReport(origin, False, f"{subject} {obstacle.reason}{where}")
