"""Make one kernel of a whole function, for other machine code to call.

What the function reads of globals, objects and tuples is read once, when Numba compiles the caller.
"""

from __future__ import annotations

from dataclasses import dataclass

from s2sgrad.analysis import steady_reads
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.backends.numba.assembly import assemble_kernel
from s2sgrad.backends.numba.kernel import Kernel
from s2sgrad.backends.numba.lower.control_flow import Lowering
from s2sgrad.backends.numba.lower.layouts import Layouts
from s2sgrad.backends.numba.runtime.forms import Form, Unsupported
from s2sgrad.errors import Origin
from s2sgrad.ir.nodes import Region, Value
from s2sgrad.runtime.shadows import Shadows


@dataclass(frozen=True)
class Whole:
    inputs: Region
    """Takes the function's arguments to those of the kernel."""
    kernel: Kernel | None
    result: Form | None
    has_objects: bool
    """Whether it holds objects, or a table of shadows, which only a kernel that Python calls can have."""
    obstacle: tuple[str, Origin | None] = "", None
    """Why there is no kernel."""


def compile_whole(function: Region, storage: AdjointStorage) -> Whole:
    reads = steady_reads.steady_reads(function, function.params)
    rest = steady_reads.without(function, reads)
    layouts, (result,) = Layouts(rest, storage, nested=False), function.results
    lowering = Lowering(layouts, {}, once=True)
    lowering.is_alone = True
    has_objects = any(op.function is Shadows for op in rest.ops())
    try:
        with lowering.in_loop():  # the caller's, where an op is worth compiling that Python would run as fast
            lowering.lower(rest.nodes)
            lowering.get(result)
        if lowering.has_heap:
            has_objects = True
            raise Unsupported("holds objects")
        assembled = assemble_kernel(lowering, rest.nodes, [result], "kernel", "Compiled whole.")
    except Unsupported as error:
        has_objects |= bool(layouts.objects.shapes)
        return Whole(Region(), None, _form_of(result, layouts), has_objects, (str(error), lowering.culprit))
    reading = steady_reads.reader(function.params, reads, assembled.inputs)
    return Whole(reading, assembled.kernel, assembled.kernel.convention.outputs[0], has_objects)


def _form_of(result: Value, layouts: Layouts) -> Form | None:
    try:
        return layouts.form_of(result)
    except Unsupported:
        return None
