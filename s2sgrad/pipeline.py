"""The compiler, from a function and its arguments to a callable derivative."""

from __future__ import annotations

import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from s2sgrad.derive.goal import Derived, Form, Goal
from s2sgrad.derive.transform import derive
from s2sgrad.emit import link
from s2sgrad.emit.names import is_name
from s2sgrad.emit.statements import Line, Listing, write_function
from s2sgrad.errors import Blocker, TransformError
from s2sgrad.frontend.lower import lower_function
from s2sgrad.ir.nodes import UNDEFINED, Const, If, Loop, Node, Region, Try, Value
from s2sgrad.optimize import passes
from s2sgrad.optimize.dead_code import drop_dead_code
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime.python import Unset
from s2sgrad.specialize.program import Program, Request, specialize

if TYPE_CHECKING:
    from s2sgrad.native.outline import LoopReport, Outlined

ASSUMPTIONS = ("For arguments that are real numbers or arrays, and share no memory.",)

after_each_pass: Callable[[Region, bool], None] = lambda function, taped: None  # noqa: E731
"""The tests put the verifier here."""


@dataclass
class Compiled:
    program: Program
    derived: Derived
    listing: Listing
    lines: list[Line]
    loops: list[LoopReport] = field(default_factory=list)
    """What became of each loop on the native back end."""

    @property
    def source(self) -> str:
        return link.text_of(self.lines)


def compile_derivative(request: Request, goal: Goal, namespace: dict[str, Any], *, native: bool) -> Compiled:
    with _within_limits(request), _collector_paused():
        program = specialize(request, native=native)
        after_each_pass(program.body, True)
        derived = derive(program, goal)
        function, typed = derived.function, not request.assuming
        after_each_pass(function, False)
        final, forward = request.order == 1, program.setting.forward
        function = passes.simplify(
            function, derived.storage, derived.outputs, typed=typed, native=native, final=final, forward=forward
        )
        after_each_pass(function, False)
        outlined = _linked_natively(function, derived, goal) if native else None
        if outlined is None:
            function = passes.link(function, derived.storage, native=False)
            after_each_pass(function, True)
        else:
            function = drop_dead_code(outlined.function) if outlined.kernels else outlined.function
        function = passes.polish(function, typed=typed, native=native, final=final)
        after_each_pass(function, True)
        function = _with_gaps_named(function) if request.order > 1 else function
        name = f"{goal.form.value}_{goal.name}"
        listing = write_function(
            function, name if is_name(name) else goal.form.value, namespace, ASSUMPTIONS * request.assuming
        )
        lines = link.lines_of(listing, outlined.preamble(listing) if outlined else [])
        return Compiled(program, derived, listing, lines, outlined.loops if outlined else [])


def _linked_natively(function: Region, derived: Derived, goal: Goal) -> Outlined:
    """The native back end is a fifth of the package, so it is imported when it is first used."""
    from s2sgrad.native.hoist import hoist_loads
    from s2sgrad.native.outline import outline_loops
    from s2sgrad.native.sweeps import merge_sweeps

    function = passes.link(merge_sweeps(hoist_loads(function)), derived.storage, native=True)
    after_each_pass(function, True)
    return outline_loops(function, derived.storage, goal.form is Form.PAIR)


def _with_gaps_named(region: Region) -> Region:
    """The emitter writes `None` where a path gives no value, which the next derivative would take for a value."""

    def named(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Const(Unset.UNSET, name="unset") if value is UNDEFINED else value for value in values)

    def rewrite(node: Node) -> Any:
        node = node.map_regions(_with_gaps_named)
        if isinstance(node, Loop):
            return replace(node, args=(*node.args[:2], *named(node.initial)))
        if isinstance(node, (If, Try)):
            return replace(node, regions=tuple(replace(arm, results=named(arm.results)) for arm in node.regions))
        return node

    return replace(region, nodes=tuple(map(rewrite, region.nodes)))


def survey(request: Request) -> Program:
    """The function alone, specialised, for a transform that chooses its method by what the function does."""
    with _within_limits(request), _collector_paused():
        return specialize(request)


def warm_up() -> None:
    """Load the rules and read those of arithmetic, which the first decorator would otherwise pay for."""
    for op in (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow):
        entry = REGISTRY.find(op)[0]
        for partial in filter(None, entry.partials.values() if isinstance(entry, Elementwise) else ()):
            lower_function(partial.__code__, partial.__globals__)


def load(compiled: Compiled, request: Request) -> Callable[..., Any]:
    with _within_limits(request):
        return link.link(compiled.listing, compiled.lines)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes many small objects and frees few, so looking for cycles meanwhile only costs time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _within_limits(request: Request) -> Iterator[None]:
    try:
        yield
    except (RecursionError, SyntaxError) as error:
        if isinstance(error, SyntaxError) and "too many" not in str(error):
            raise
        advice = "Its branches, loops and inlined calls go deeper than Python can compile. Flatten the deepest part."
        raise TransformError(Blocker("the function is nested too deeply", request.origin, advice)) from None
