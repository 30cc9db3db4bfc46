"""From a run of nodes to a kernel: the passes of the native back end, in order."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from s2sgrad.backends.numba.ir.aliases import Aliases
from s2sgrad.backends.numba.ir.builder import ACTS, WRITES, deoptimizes
from s2sgrad.backends.numba.ir.values import Aggregate, LoweredValue, Optional, literal, variable
from s2sgrad.backends.numba.kernel import Convention, Kernel
from s2sgrad.backends.numba.lower.control_flow import Lowering
from s2sgrad.backends.numba.lower.linalg import wakes_blas
from s2sgrad.backends.numba.lower.objects import Keys
from s2sgrad.backends.numba.passes.branches import fuse_branches, sink
from s2sgrad.backends.numba.passes.cse_policy import FOR_KERNELS
from s2sgrad.backends.numba.passes.fission import split_off_sums
from s2sgrad.backends.numba.passes.loop_nests import separate_overlaps, write_loops
from s2sgrad.backends.numba.passes.parallelize import Threading
from s2sgrad.backends.numba.passes.pools import choose_pools
from s2sgrad.backends.numba.passes.recurrences import carry_elements
from s2sgrad.backends.numba.passes.share_trips import share_trips
from s2sgrad.backends.numba.passes.stencils import gather_stencils
from s2sgrad.backends.numba.passes.vectorize import vectorize
from s2sgrad.backends.numba.passes.widen import widen
from s2sgrad.backends.numba.routines import instructions, requests
from s2sgrad.backends.numba.runtime.callbacks import replayed, replayed_items
from s2sgrad.backends.numba.runtime.forms import Array, Cells, Form, Maybe, Record, Requested, Unsupported
from s2sgrad.backends.numba.runtime.references import Owned
from s2sgrad.backends.python.statements import write_function
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Loop, Node, Op, Region, Try, Value, link_definitions
from s2sgrad.ir.passes import Pass, Stage
from s2sgrad.ir.types import AllocationSite
from s2sgrad.optimize.cse import eliminate_common_subexpressions
from s2sgrad.optimize.dce import drop_dead_code

_MOST_OPS = 20_000
_ALWAYS_GAINS = 12
"""So many ops on arrays take NumPy longer than a call of a kernel takes, however small the arrays are."""


@dataclass(frozen=True)
class Assembled:
    kernel: Kernel
    inputs: tuple[Value, ...]


class _Assembly:
    """What the passes over one kernel share."""

    def __init__(self, b: Lowering, outputs: Sequence[Value]) -> None:
        self.b, self.outputs = b, outputs
        self.leaving = [_leaving(b, b.lowered[output], output) for output in outputs]
        """For each output: its form, and the values of the kernel that hold it."""
        self.siblings = b.apart() if b.array_ops else set()

    @property
    def given(self) -> tuple[Value, ...]:
        return tuple(part for _, own in self.leaving for part in own)

    def aliases(self, body: Region) -> Aliases:
        return Aliases(body, sites=self.b.sites, apart=self.siblings)


def _write_loops(body: Region, assembly: _Assembly) -> Region:
    setting = Threading.of(body, beside_blas=any(map(wakes_blas, assembly.b.layouts.made.values())))
    return write_loops(assembly.b, body, assembly.aliases(body), setting)


def _return_directly(body: Region, assembly: _Assembly) -> Region:
    """An output that NumPy surely made need not be found by its address, so the kernel does not return it."""
    assembly.leaving = [
        _directly(form, own, body, assembly.b.layouts.may_be_missing(output))
        for (form, own), output in zip(assembly.leaving, assembly.outputs, strict=True)
    ]
    return replace(body, results=assembly.given)


_DCE: Pass[_Assembly] = Pass("dce", lambda body, _: drop_dead_code(body))
_CSE: Pass[_Assembly] = Pass("cse", lambda body, _: eliminate_common_subexpressions(body, FOR_KERNELS))

LOOPS: Stage[_Assembly] = Stage(
    "kernel_loops",
    [
        Pass("lowered", lambda body, _: body),
        Pass("vectorize", lambda body, k: vectorize(k.b, body, k.aliases(body))),
        Pass("split_off_sums", lambda body, k: split_off_sums(k.b, body)),
        Pass("separate_overlaps", lambda body, k: separate_overlaps(k.b, body, k.aliases(body))),
        Pass("gather_stencils", lambda body, k: gather_stencils(k.b, body, k.aliases(body))),
        Pass("write_loops", _write_loops),
        Pass("carry_elements", lambda body, k: carry_elements(k.b, body, k.aliases(body))),
        _DCE,
    ],
)
"""The passes that lead from scalar code and maps, as lowering left them, to scalar loops."""

FINISH: Stage[_Assembly] = Stage(
    "kernel_finish",
    [
        Pass("choose_pools", lambda body, k: choose_pools(k.b, body, () if k.b.is_alone else k.given)),
        Pass("widen", lambda body, k: widen(k.b, body)),
        Pass("share_trips", lambda body, k: share_trips(k.b, body)),
        Pass("return_directly", _return_directly),
        Pass("return_tuple", lambda body, k: _returning(k.b, body)),
        _CSE,
        Pass("fuse_branches", lambda body, _: fuse_branches(body)),
        _CSE,
        _DCE,
        Pass("sink", lambda body, _: sink(body)),
    ],
)
"""Give the loops their memory and the kernel its calling convention, and make it short."""


def assemble_kernel(b: Lowering, nodes: Sequence[Node], outputs: Sequence[Value], name: str, note: str) -> Assembled:
    """Run the passes over the nodes that `b` has lowered, and make the kernel that stands for them."""
    assembly = _Assembly(b, outputs)
    params = [param for _, own in b.inputs.values() for param in own]
    body = LOOPS.run(Region((*b.prologue, *b.nodes), assembly.given, (b.memory, *params)), assembly)
    aliases = assembly.aliases(body)
    written, apart = _written(body, aliases, params, b.sites if b.array_ops else {}, assembly.siblings, b.sent_to_write)
    restarts = b.has_heap or _deoptimizes_after_writing(body, aliases)
    body = FINISH.run(body, assembly)
    if sum(1 for _ in body.ops()) > _MOST_OPS:
        b.culprit = nodes[0].origin
        raise Unsupported("is so long that compiling it would take minutes")

    plain, inputs = _plain(b, nodes, outputs)
    has_loop = any(isinstance(node, Loop) for node in Region(tuple(nodes)).walk())
    imitated = {op.args[0] for op in plain.ops() if op.function is np.zeros_like and b.layouts.is_merged(op.args[0])}
    convention = Convention(
        inputs=[form for form, _ in b.inputs.values()],
        outputs=[form for form, _ in assembly.leaving],
        in_rows=[n for n, value in enumerate(b.inputs) if _must_lie_in_rows(b, value)],
        defined=[n for n, value in enumerate(b.inputs) if value in imitated and value.type.rank],
        made=1 + max((literal(op.args[1]) for op in body.ops() if op.function is requests.from_python), default=-1),
        written=written,
        apart=apart,
        restarts=restarts,
        aliased=any(site.written for output in outputs for site in output.type.sites),
        once=b.once,
        is_quiet=b.is_quiet,
        needs_bulk=not has_loop and b.array_ops < _ALWAYS_GAINS,
    )
    listings = (
        write_function(_with_whole_attempts(body), name, {"__name__": __name__}, [note]),
        write_function(plain, name, {}),
    )
    return Assembled(Kernel(*listings, convention, b.requests, note), inputs)


def _must_lie_in_rows(b: Lowering, value: Value) -> bool:
    """A small array that is held as scalars leaves the kernel in C order, even if it only passes through."""
    return value in b.layouts.order_shows and (b.needs_rows or isinstance(b.inputs[value][0], Cells))


def _leaving(b: Lowering, lowered: LoweredValue, output: Value) -> tuple[Form, list[Value]]:
    if isinstance(lowered.form, Keys):
        raise Unsupported("keeps an iterator over a dict")
    if lowered.view is not None and lowered.owner is not None:
        has_adjoint = b.layouts.has_identity(b.layouts.reachable([output]))
        return Owned(lowered.view.dtype, lowered.rank, has_adjoint=has_adjoint), [
            b.grid_of(lowered.view),
            lowered.owner,
        ]
    if lowered.view is not None:
        return Array(lowered.view.dtype, lowered.view.rank), [b.grid_of(lowered.view)]
    if isinstance(lowered.form, Optional):
        form, parts = _leaving(b, lowered.form.value, output)
        return Maybe(form), [*lowered.parts, *parts]
    if isinstance(lowered.form, Aggregate):
        items = [_leaving(b, item, output) for item in lowered.form.items]
        return Record(lowered.form.cls, tuple(form for form, _ in items)), [part for _, own in items for part in own]
    return lowered.form, list(lowered.parts)


def _directly(form: Form, parts: list[Value], body: Region, may_be_missing: bool) -> tuple[Form, list[Value]]:
    maker = parts[0].op if type(form) is Array and not may_be_missing else None
    if (
        maker is not None
        and maker.function is requests.from_python
        and any(parts[0] in node.results for node in body.nodes)
    ):
        return Requested(literal(maker.args[1])), []
    return form, parts


def _returning(b: Lowering, body: Region) -> Region:
    b.statement = None
    with b.into(list(body.nodes)) as nodes:
        given = b.tuple_of(body.results)
    return Region(tuple(nodes), (given,), body.params)


def _stores(nodes: Sequence[Node]) -> Iterator[Value]:
    for op in Region(tuple(nodes)).ops():
        yield from op.args[: op.effects is WRITES]


def _with_whole_attempts(region: Region) -> Region:
    """In a kernel, a `try` protects all of its first region."""
    nodes = [node.map_regions(_with_whole_attempts) for node in region.nodes]
    for position, node in enumerate(nodes):
        if isinstance(node, Try):
            nodes[position] = replace(node, attempted=frozenset(each.key for each in node.regions[0].nodes))
    return replace(region, nodes=tuple(nodes))


def _written(
    body: Region,
    aliases: Aliases,
    params: Sequence[Value],
    sites: Mapping[Value, frozenset[AllocationSite]],
    siblings: Collection[frozenset[Value]],
    also_written: Collection[Value],
) -> tuple[list[int], list[tuple[int, int]]]:
    """The positions of the parameters that the kernel may write to, and the pairs that it takes to lie apart."""
    stored = {*_stores(body.nodes), *also_written}
    grids = {params.index(op.args[0]): op.result for op in body.ops() if op.function is instructions.grid}
    written = [n for n, grid in grids.items() if any(aliases.may_ever_overlap(grid, each) for each in stored)]
    callers = [n for n, grid in grids.items() if any(p.is_external or p.is_global for p in sites.get(grid, ()))]
    pairs = [
        (m, n)
        for m, n in itertools.combinations(grids, 2)
        if (m in written or n in written) and ({m, n} <= {*callers} or frozenset((grids[m], grids[n])) in siblings)
    ]
    return written, [(m, n) for m, n in pairs if not aliases.may_ever_overlap(grids[m], grids[n])]


def _deoptimizes_after_writing(body: Region, aliases: Aliases) -> bool:
    has_written = False

    def finds(nodes: Sequence[Node]) -> bool:
        nonlocal has_written
        for node in nodes:
            if isinstance(node, (Op, Loop)):
                has_written = has_written or any(map(aliases.is_given, _stores([node])))
                if has_written and any(map(deoptimizes, node.ops())):
                    return True
            elif any(finds(region.nodes) for region in node.regions):
                return True
        return False

    return finds(body.nodes)


def _plain(b: Lowering, nodes: Sequence[Node], outputs: Sequence[Value]) -> tuple[Region, tuple[Value, ...]]:
    """The nodes as they were, and their inputs. What only an error message reads is one too, and comes last.

    The journal comes first, and is no input.
    """
    journal, given = variable(object, "journal"), variable(tuple)

    def replaying(node: Node) -> list[Node]:
        node = node.map_regions(lambda inner: replace(inner, nodes=tuple(chain(*map(replaying, inner.nodes)))))
        if (callback := b.journaled.get(node.key)) is None:
            return [node]
        args = journal, Const(callback, name="request")
        if isinstance(node, Op):
            return [replace(node, function=replayed, args=(*args, *node.args), labels=(), effects=ACTS)]
        items = Op(function=replayed_items, args=(*args, node.args[0]), results=(variable(object),), effects=ACTS)
        return [items, replace(node, args=(items.result, *node.args[1:]))]

    result = Op(function=syntax.make_tuple, args=tuple(outputs), results=(given,))
    body = Region((*b.sunk, *chain(*map(replaying, nodes)), result), (), (journal,))
    link_definitions(body)
    inputs = tuple(dict.fromkeys([*b.inputs, *body.free]))
    params = tuple(Value(value.type) if isinstance(value, Const) else value for value in inputs)
    return Region(body.nodes, (given,), (journal, *params)), inputs
