"""Choose the runs of nodes to compile, and put a call of a kernel in the place of each.

for t in range(n):        x = kernel_1(n, x)
    x = np.sin(x)    ->   print(x)
print(x)
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.identity import comparison_of_floats_or_views
from s2sgrad.backends.numba.assembly import assemble_kernel
from s2sgrad.backends.numba.ir.values import NOTHING_HELD, Aggregate
from s2sgrad.backends.numba.kernel import Kernel, summary_of
from s2sgrad.backends.numba.lower.control_flow import Lowering
from s2sgrad.backends.numba.lower.layouts import Layouts, is_measure
from s2sgrad.backends.numba.runtime.callbacks import Callback
from s2sgrad.backends.numba.runtime.forms import Fixed, Form, Maybe, Unsupported
from s2sgrad.backends.numba.runtime.objects import Objects
from s2sgrad.backends.numba.runtime.references import Handle
from s2sgrad.backends.python.hints import hint_for
from s2sgrad.backends.python.statements import Line, Listing
from s2sgrad.errors import Origin
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Loop, Node, Op, Region, Try, Value, defining
from s2sgrad.ir.types import SCALAR

_FEW_TRIPS = 8
"""So few trips of an innermost loop over scalars take less time in Python than calling a kernel does."""
_FEWEST_OPS = 4
"""With fewer ops on arrays and no loop, there is too little to fuse. Inside a Python loop, with twice as many."""
_MOST_OPS = 250
"""How many ops on arrays outside loops are compiled in one function, so that its first call takes only seconds."""


@dataclass(frozen=True)
class LoopReport:
    """What became of a loop of the user's. It counts as `compiled` if it is in both sweeps."""

    origin: Origin
    compiled: bool
    reason: str = ""
    kernels: tuple[Kernel, ...] = field(default=(), repr=False, compare=False)
    """The kernels that hold this loop."""
    is_loop: bool = True
    """A run of array code is worth a report only if it fails to compile."""

    def tried(self) -> LoopReport:
        """The report, after compiling the kernels that have not run yet."""
        failure = next(filter(None, (kernel.try_compiling() for kernel in self.kernels)), None)
        if failure is None:
            return self
        reason = f"it cannot be compiled ({summary_of(failure)}). That is a fault of s2sgrad, not of the function"
        return replace(self, compiled=False, reason=reason)


@dataclass(frozen=True)
class Outlined:
    function: Region
    kernels: list[Kernel]
    loops: list[LoopReport]

    def preamble(self, listing: Listing) -> list[Line]:
        """The text of the kernels, to stand before this listing of the function. Their imports are added to its own."""
        lines = []
        for kernel in self.kernels:
            for each in (
                *(request.listing for request in kernel.requests if isinstance(request, Callback)),
                kernel.listing,
            ):
                lines += [*each.lines, Line(""), Line("")]
                for source, names in each.references.imports.items():
                    own = listing.references.imports.setdefault(source, [])
                    own += [name for name in names if name not in own]
        return lines


def outline_loops(function: Region, storage: AdjointStorage, nested: bool) -> Outlined:
    """Compile the longest runs that can be. Where a loop or a branch cannot, try the runs inside it."""
    outliner = _Outliner(function, Layouts(function, storage, nested=nested))
    function, layouts = outliner.visit(function, once=True), outliner.layouts
    if any(layouts.objects_of_call in op.args for op in function.ops()):
        shapes = Const(layouts.objects.shapes, name="shapes")
        made = Op(
            function=Objects, args=(shapes,), results=(layouts.objects_of_call,), effects=Effects(observable=True)
        )
        function = replace(function, nodes=(defining(made), *function.nodes))
    return Outlined(function, outliner.kernels, [*outliner.reports.values(), *outliner.runs])


class _Obstacle(Exception):
    """Why some code is not compiled, and the place in it that is the cause."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        self.reason, self.origin = reason, origin


@dataclass
class _Run:
    """Nodes in a row, each of which can be compiled."""

    nodes: list[Node] = field(default_factory=list)
    array_ops: int = 0
    results: set[Value] = field(default_factory=set)
    effects: list[Effects] = field(default_factory=list)

    def add(self, node: Node, array_ops: int) -> None:
        self.nodes.append(node)
        self.array_ops += array_ops
        self.results.update(node.results)
        self.effects += [op.effects for op in node.ops() if op.effects.raises or op.effects.writes]

    def lets_pass(self, node: Node) -> bool:
        """Whether a node that stays in Python may run before these, so that it does not end the run."""
        if not isinstance(node, Op) or node.effects.changes_state or not self.results.isdisjoint(node.free):
            return False
        reads = node.effects.reads or not all(arg.type.only(SCALAR) for arg in node.free)
        if reads and any(each.writes for each in self.effects):
            return False
        return not (node.effects.raises and self.effects)


def _uses(nodes: Sequence[Node]) -> Counter[Value]:
    every = Region(tuple(nodes)).walk()
    return Counter(
        value for node in every for each in (node.args, *(r.results for r in node.regions)) for value in each
    )


def _forms_of(lowering: Lowering, value: Value) -> Iterator[Form]:
    """The forms that it has when it leaves or enters a kernel. A display of small items has none before."""
    with contextlib.suppress(Unsupported):
        if not isinstance(lowering.lowered.get(value, NOTHING_HELD).form, (Aggregate, Fixed)):
            yield from lowering.layouts.form_of(value).walk()


def _loops(nodes: Sequence[Node]) -> list[Loop]:
    return [node for node in Region(tuple(nodes)).walk() if isinstance(node, Loop)]


class _Outliner:
    def __init__(self, function: Region, layouts: Layouts) -> None:
        self.layouts = layouts
        self.describing = {result: op for result, op in self.layouts.made.items() if self.layouts.only_describes(op)}
        self.uses = _uses(function.nodes) + Counter(function.results)
        self.kernels: list[Kernel] = []
        self.reports: dict[Origin, LoopReport] = {}
        self.runs: list[LoopReport] = []
        self.origins = {loop.key: loop.origin for loop in _loops(function.nodes)}
        self.readers: dict[object, list[Loop]] = {}
        for loop in _loops(function.nodes):
            if (recorder := self.layouts.recorders.get(loop.tape)) is not None:
                self.readers.setdefault(recorder.key, []).append(loop)
        self.compiled: set[object] = set()
        """The keys of the loops that are in kernels, or will be."""
        self.lowered_ahead: dict[tuple[object, bool], Lowering] = {}
        self.budget = _MOST_OPS
        self.comparison = comparison_of_floats_or_views(function)

    def visit(self, region: Region, *, once: bool, singly: bool = False) -> Region:
        """`singly`: each node keeps its place and its key, as those that a `try` protects must."""
        nodes: list[Node] = []
        run = _Run()
        for node in region.nodes:
            try:
                run.add(node, self._probe(node, once))
            except _Obstacle as obstacle:
                if not run.lets_pass(node):
                    nodes += self._close(run, once)
                    run = _Run()
                nodes.append(self._leave(node, obstacle, once))
            if singly:
                nodes += self._close(run, once)
                run = _Run()
        return replace(region, nodes=(*nodes, *self._close(run, once)))

    def _leave(self, node: Node, obstacle: _Obstacle, once: bool) -> Node:
        """A node that stays in Python."""
        if isinstance(node, Loop):
            self.compiled -= {loop.key for loop in _loops([node])}
            self._report(node, obstacle)
        once, singly = once and not isinstance(node, Loop), isinstance(node, Try)
        rebuilt: Node = node.map_regions(lambda inner: self.visit(inner, once=once, singly=singly))
        return rebuilt

    def _lower(self, nodes: Sequence[Node], once: bool) -> Lowering:
        lowering = Lowering(self.layouts, self.describing, once=once)
        try:
            lowering.lower(nodes)
            lowering.check_callbacks()
        except Unsupported as error:
            raise _Obstacle(str(error), lowering.culprit) from None
        return lowering

    def _probe(self, node: Node, once: bool) -> int:
        """How many ops on arrays it holds, if it can be compiled."""
        if self.comparison is not None:
            raise _Obstacle("is in a function that tells floats or views apart with `is`", self.comparison.origin)
        loops = _loops([node])
        own = self.compiled | {loop.key for loop in loops} if loops else set()
        recorders = [self.layouts.recorders.get(loop.tape) for loop in loops if loop.tape is not UNDEFINED]
        if any(recorder is None or recorder.key not in own for recorder in recorders):
            raise _Obstacle("follows a loop that runs in Python")
        if not loops and self.budget <= 0:
            raise _Obstacle("comes after too much else")
        lowering = self.lowered_ahead.pop((node.key, once), None) or self._lower([node], once)
        count = lowering.array_ops
        if not loops and not lowering.shapes_used and self._only_passes_on(node, lowering):
            raise _Obstacle("is no work for a kernel")
        for loop in loops:
            self._probe_readers(loop, own, once)
        if not once and len(loops) == 1 and count < _FEWEST_OPS and self._is_short(loops[0]):
            raise _Obstacle("is too short to gain, inside a loop that runs in Python")
        self.compiled |= own
        self.budget -= 0 if loops else count
        return count

    def _only_passes_on(self, node: Node, lowering: Lowering) -> bool:
        """Whether it moves Python's objects about, where that leads to no object of the kernel's own."""
        forms = [each for value in (*lowering.inputs, *node.results) for each in _forms_of(lowering, value)]
        is_optional = any(isinstance(form, Maybe) for form in forms) and not self.layouts.objects.shapes
        return is_optional or any(isinstance(form, Handle) for form in forms)

    def _probe_readers(self, loop: Loop, compiled: set[object], once: bool) -> None:
        """Python takes so long to find the arrays on a native tape that it had better record them too."""
        if not loop.records or not self.layouts.of(loop.results[-1]).holds_arrays:
            return
        for reader in self.readers.get(loop.key, ()):
            if reader.key not in compiled:
                try:
                    self.lowered_ahead[reader.key, once] = self._lower([reader], once)
                except _Obstacle as obstacle:
                    raise _Obstacle(f"has a derivative that {obstacle.reason}", obstacle.origin) from None

    def _is_short(self, loop: Loop) -> bool:
        made = self.layouts.made.get(loop.sequence)
        if made is None or made.function is not range:
            return False
        known = [arg.type.known for arg in made.args]
        limits = [each.value for each in known if each is not None and type(each.value) is int]
        return len(limits) == len(known) and max(map(abs, limits)) <= _FEW_TRIPS

    def _close(self, run: _Run, once: bool) -> list[Node]:
        """What takes the place of a run."""
        if not _loops(run.nodes) and run.array_ops < _FEWEST_OPS * (1 if once else 2):
            self.budget += run.array_ops
            return run.nodes
        try:
            return self._call(run.nodes, once)
        except _Obstacle as obstacle:
            if len(run.nodes) == 1:
                return [self._leave(run.nodes[0], obstacle, once)]
        self.compiled -= {loop.key for loop in _loops(run.nodes)}
        return list(self.visit(Region(tuple(run.nodes)), once=once, singly=True).nodes)

    def _call(self, nodes: Sequence[Node], once: bool) -> list[Node]:
        """The call of a kernel, then the ops among the nodes that only describe what it gives."""
        outputs, after = self._outputs(nodes)
        lowering, loops = self._lower(nodes, once), _loops(nodes)
        first = loops[0] if loops else next((node for node in nodes if node.origin), nodes[0])
        origin = self.origins.get(first.mirror) or first.origin
        note = f"Compiled from line {origin.span.line} of {origin.span.function}." if origin else "Compiled."
        try:
            assembled = assemble_kernel(lowering, nodes, outputs, f"kernel_{len(self.kernels) + 1}", note)
        except Unsupported as error:
            raise _Obstacle(str(error), lowering.culprit) from None
        self.kernels.append(assembled.kernel)
        for loop in loops:
            self._report(loop, assembled.kernel)
        if not loops and origin is not None:
            self.runs.append(LoopReport(origin, compiled=True, kernels=(assembled.kernel,), is_loop=False))
        for node in set(nodes) - set(after):
            for result in node.results:
                self.describing.pop(result, None)
        for output in outputs:
            output.name = output.name or hint_for(output) or "result"
        writes = frozenset().union(*(op.effects.writes for node in nodes for op in node.ops()))
        call = Op(
            function=assembled.kernel,
            args=assembled.inputs,
            results=tuple(outputs),
            effects=Effects(writes=writes, raises=True, observable=True),
            origin=first.origin,
            statement=nodes[0].statement,
            key=nodes[0].key if len(nodes) == 1 else object(),
        )
        return [call, *after]

    def _outputs(self, nodes: Sequence[Node]) -> tuple[list[Value], list[Node]]:
        inside = _uses(nodes)
        needed: set[Value] = set()
        outputs: list[Value] = []
        after: list[Node] = []
        for node in reversed(nodes):
            used = [result for result in node.results if self.uses[result] > inside[result] or result in needed]
            if used and isinstance(node, Op) and node.result in self.describing and not is_measure(node):
                after.insert(0, node)
                needed.update(node.args)
            else:
                outputs[:0] = used
        return outputs, after

    def _report(self, loop: Loop, outcome: _Obstacle | Kernel) -> None:
        """Copies of one loop share a report, which gives the first obstacle."""
        origin = self.origins.get(loop.mirror) or loop.origin
        if origin is None or (origin in self.reports and not self.reports[origin].compiled):
            return
        if isinstance(outcome, Kernel):
            earlier = self.reports[origin].kernels if origin in self.reports else ()
            self.reports[origin] = LoopReport(origin, compiled=True, kernels=(*earlier, outcome))
            return
        subject = "it" if loop.mirror is None else "its derivative"
        cause = outcome.origin
        where = f" (line {cause.span.line})" if cause is not None and cause.span.line != origin.span.line else ""
        self.reports[origin] = LoopReport(origin, False, f"{subject} {outcome.reason}{where}")
