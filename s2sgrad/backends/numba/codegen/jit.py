"""How Numba compiles a kernel. Importing this module imports Numba."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numba
from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.analysis import compute_cfg_from_blocks, compute_live_map, compute_use_defs
from numba.extending import register_jitable

from s2sgrad.backends.numba.codegen import (
    allocation,  # noqa: F401
    intrinsics,
    parallel_codegen,
    vector_math,  # noqa: F401
)
from s2sgrad.backends.numba.runtime import checks, instructions, linalg

_ONE = ir.IntType(32)(1)

for _function in (*dict(inspect.getmembers(checks, inspect.isfunction)).values(), linalg.multiply, linalg.solve):
    register_jitable(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True, _nrt=False)(_function)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Gives their meaning to `lanes`, `chunks` and `seldom`."""

    function: Any
    builder: Any
    varmap: dict[str, Any]
    blkmap: dict[int, Any]

    def _loops_over(self, iterator: Any) -> Iterator[tuple[Any, str]]:
        """Each loop, with the name of its iterator. A long loop does not advance that in its first block."""
        for label, block in self.blocks.items():
            names = (step.value.name for step in block.find_exprs("iternext"))
            yield from ((self._graph.in_loops(label)[0], name) for name in names if self.typeof(name) == iterator)

    @cached_property
    def _graph(self) -> Any:
        return compute_cfg_from_blocks(self.blocks)

    # The body of a loop over `chunks` becomes a function of its own.

    @cached_property
    def _shared(self) -> dict[int, tuple[Any, str]]:
        """The shared loop that each block belongs to, with its iterator."""
        return {
            id(self.blocks[label]): each
            for each in self._loops_over(parallel_codegen.Chunks())
            for label in each[0].body
        }

    @cached_property
    def _live(self) -> Any:
        uses = compute_use_defs(self.blocks)
        return uses.usemap, compute_live_map(self._graph, self.blocks, uses.usemap, uses.defmap)

    def lower_block(self, block: Any) -> None:
        if id(block) not in self._shared:
            super().lower_block(block)
        elif block is self.blocks[(found := self._shared[id(block)])[0].header]:
            self._lower_shared(*found)
        else:
            self.builder.unreachable()

    def _lower_shared(self, loop: Any, iterator: str) -> None:
        (after,), (used, live) = loop.exits, self._live
        names = sorted((live[loop.header] & set().union(*(used[label] for label in loop.body))) - {iterator})
        job = parallel_codegen.Job(self.context, self.function, list(map(self.loadvar, names)))
        job.post(self.builder, self.loadvar(iterator))
        for label in loop.body & {label for label, _ in self._graph.predecessors(after)}:
            for copy in self.blocks[label].find_insts(numba_ir.Assign):
                if copy.target.name in live[after]:  # where paths join after the loop, Numba sets the variables here
                    self.lower_inst(copy)
        self.builder.branch(self.blkmap[after])

        kernel = self.function, self.builder, self.varmap, self.blkmap
        self.function, self.builder, self.varmap = job.part, job.builder, {}
        self.blkmap = {label: job.part.append_basic_block() for label in (*loop.body, after)}
        for name, value in zip([*names, iterator], [*job.received(), job.own_trip()], strict=True):
            self.storevar(value, name)
        self.builder.branch(self.blkmap[loop.header])
        for label in sorted(loop.body):
            self.builder.position_at_end(self.blkmap[label])
            super().lower_block(self.blocks[label])
        self.builder.position_at_end(self.blkmap[after])
        self.builder.ret(job.part.return_value.type(0))
        self.function, self.builder, self.varmap, self.blkmap = kernel

    # Hints to LLVM. Rows are often short, and each further copy of a loop's body takes time to compile.

    @cached_property
    def _hints(self) -> dict[int, list[Any]]:
        """LLVM's metadata for the jumps back to the head of each loop.

        With independent trips, no addresses are tested before it.
        """
        lanes, loops = [loop for loop, _ in self._loops_over(intrinsics.Lanes())], self._graph.loops()
        seldom = {label for label, block in self.blocks.items() if self._calls(block, instructions.seldom)}
        hints: dict[int, list[Any]] = {}
        for head, loop in loops.items():
            if loop in lanes:
                own = [["parallel_accesses", intrinsics.grid_accesses(self.module)], ["interleave.count", _ONE]]
                own += [["unroll.runtime.disable"]]
            elif seldom & self._graph.dominators()[head]:
                own = [["unroll.disable"], ["vectorize.width", _ONE], ["interleave.count", _ONE]]
            elif any(inner.header in loop.body for inner in lanes):
                own = [["unroll.disable"]]
            else:
                continue
            jumps = (self.blocks[label].terminator for label in loop.body)
            hints |= {id(jump): own for jump in jumps if isinstance(jump, numba_ir.Jump) and jump.target == head}
        return hints

    def _calls(self, block: Any, function: Any) -> bool:
        return any(
            getattr(self.typeof(call.func.name), "typing_key", None) is function for call in block.find_exprs("call")
        )

    def lower_inst(self, inst: Any) -> None:
        super().lower_inst(inst)
        if id(inst) in self._hints:
            loop = intrinsics.Distinct(self.module)
            hints = ([f"llvm.loop.{name}", *args] for name, *args in self._hints[id(inst)])
            loop.operands = (loop, *map(self.module.add_metadata, hints))
            self.builder.block.terminator.set_metadata("llvm.loop", loop)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name = f"lowering_{uuid.uuid4().hex}"  # an exported module holds a copy of this one
    lowering_class = _Lower


_NEEDLESS = (untyped_passes.InlineClosureLikes, typed_passes.NopythonRewrites, typed_passes.InlineOverloads)
"""Passes for closures and array expressions, of which a kernel has none."""


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        own = {typed_passes.NativeLowering: _Lowering}
        pipeline.passes = [(own.get(each, each), note) for each, note in pipeline.passes if each not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]


def dispatcher(function: Callable[..., Any]) -> Any:
    """A kernel counts no references, so it needs none of Numba's run time."""
    return numba.njit(
        function, pipeline_class=_Compiler, error_model="numpy", nogil=True, no_cfunc_wrapper=True, _nrt=False
    )
