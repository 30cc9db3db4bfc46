"""How Numba compiles a kernel. Importing this module imports Numba."""

from __future__ import annotations

import inspect
import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.extending import register_jitable

from s2sgrad.native import allocation, checks, elementary, intrinsics, linear  # noqa: F401

for _function in (*dict(inspect.getmembers(checks, inspect.isfunction)).values(), linear.multiply, linear.solve):
    register_jitable(error_model="numpy", no_cfunc_wrapper=True, no_cpython_wrapper=True, _nrt=False)(_function)


class _Lower(lowering.Lower):  # type: ignore[misc]
    """Tells LLVM that the trips of a loop over `lanes` are independent, so it tests no addresses before each one."""

    @cached_property
    def _back_edges(self) -> dict[int, int]:
        """For each jump to the head of such a loop from inside it, the label of the head."""
        edges: dict[int, int] = {}
        for head, loop in compute_cfg_from_blocks(self.blocks).loops().items():
            steps = self.blocks[head].find_exprs("iternext")
            if any(isinstance(self.typeof(step.value.name), intrinsics.Lanes) for step in steps):
                jumps = (self.blocks[label].terminator for label in loop.body)
                edges |= {id(jump): head for jump in jumps if isinstance(jump, numba_ir.Jump) and jump.target == head}
        return edges

    def lower_inst(self, inst: Any) -> None:
        super().lower_inst(inst)
        if id(inst) in self._back_edges:
            self.builder.block.terminator.set_metadata("llvm.loop", self._hints())

    def _hints(self) -> Any:
        """Rows are often short, and each further copy of a loop's body takes time to compile."""
        module = self.builder.module
        hints = [
            ["llvm.loop.parallel_accesses", intrinsics.grid_accesses(module)],
            ["llvm.loop.interleave.count", ir.IntType(32)(1)],
            ["llvm.loop.unroll.runtime.disable"],
        ]
        loop = intrinsics.Distinct(module)
        loop.operands = (loop, *map(module.add_metadata, hints))
        return loop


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
