"""Make one kernel of a whole function, for other machine code to call.

    def f(x, p):                      def inputs(x, p):                def kernel(x, rate, data):
        return p[0] * x + DATA   ->       return x, p[0], DATA             return rate * x + data

What the function reads of globals, objects and tuples is read once, when Numba compiles the caller.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.backends.numba.assembly import assemble_kernel
from s2sgrad.backends.numba.kernel import Kernel
from s2sgrad.backends.numba.lower.control_flow import Lowering
from s2sgrad.backends.numba.lower.layouts import Layouts
from s2sgrad.backends.numba.runtime.forms import Form, Unsupported
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import spliced
from s2sgrad.ir.nodes import Const, Op, Region, Role, Value, defining, link_definitions, throws
from s2sgrad.ir.types import INERT, Type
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
    reads = _steady_reads(function)
    rest = spliced(function, dict.fromkeys((op.key for op in reads), ()))
    rest = replace(rest, params=(*function.params, *(op.result for op in reads)))
    for op in reads:
        op.result.op = None
    link_definitions(rest)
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
    inputs = defining(Op(function=syntax.make_tuple, args=assembled.inputs, results=(Value(Type(INERT)),)))
    reading = Region((*map(defining, reads), inputs), inputs.results, function.params)
    return Whole(reading, assembled.kernel, assembled.kernel.convention.outputs[0], has_objects)


def _form_of(result: Value, layouts: Layouts) -> Form | None:
    try:
        return layouts.form_of(result)
    except Unsupported:
        return None


def _steady_reads(function: Region) -> list[Op]:
    """The ops that read a variable, an attribute or an item which the function never changes."""
    known = {*function.params}
    written = {site for op in function.ops() for site in op.effects.writes}
    failing = {op.key for node in function.walk() for arm in node.regions if throws(arm) for op in arm.ops()}
    reads = []
    for op in function.ops():
        is_read = op.rule in (Role.LOAD, Role.ENTRY) or isinstance(op.function, syntax.Scoped)
        is_steady = len(op.results) == 1 and written.isdisjoint(op.effects.reads) and not op.effects.raises
        has_fixed_key = all(isinstance(arg, Const) for arg in op.args[1:])
        has_known_holder = all(isinstance(arg, Const) or arg in known for arg in op.args[:1])
        if is_read and is_steady and has_fixed_key and has_known_holder and op.key not in failing:
            reads.append(op)
            known.add(op.result)
    return reads
