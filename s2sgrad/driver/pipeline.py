"""The compiler, from a function and its arguments to a callable derivative."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from s2sgrad.autodiff.derived import Derived
from s2sgrad.backends.python import link
from s2sgrad.backends.python.names import is_name
from s2sgrad.backends.python.statements import Line, Listing, write_function
from s2sgrad.driver.stages import STAGES, Compilation, find_errors
from s2sgrad.errors import Diagnostic, TransformError
from s2sgrad.frontend.lower import lower_function
from s2sgrad.ir.nodes import Region, Role
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime.collector import collector_paused
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.runtime.status import STATUS
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.entry import specialize
from s2sgrad.specialize.python import recursion

if TYPE_CHECKING:
    from s2sgrad.backends.numba.outline import LoopReport


@dataclass
class Compiled:
    program: Program
    derived: Derived
    listing: Listing
    lines: list[Line]
    is_plain: bool
    """Whether it has no table of shadows, and no call that is resolved at run time."""
    loops: list[LoopReport] = field(default_factory=list)
    """What became of each loop on the native back end."""

    @property
    def source(self) -> str:
        return link.text_of(self.lines)


def compile_derivative(request: Request) -> Compiled:
    """A loop merges the types of separate calls, and a family those of nodes. What is refused so is tried without."""
    compilation = Compilation(request)
    try:
        return _compile(compilation)
    except TransformError:
        program = getattr(compilation, "program", None)
        if program is None or not (recursion.has_loops(program) or program.setting.signature.linked):
            raise
    return _compile(Compilation(replace(request, loops_recursion=False)))


def _compile(compilation: Compilation) -> Compiled:
    request, function = compilation.request, Region()
    with _within_limits(request), collector_paused():
        for stage in STAGES:
            function = stage.run(function, compilation)
        program, derived, outlined = compilation.program, compilation.derived, compilation.outlined
        transform = request.options.transform.value
        name = f"{transform}_{request.name}"
        listing = write_function(function, name if is_name(name) else transform, request.unit.namespace)
        lines = link.lines_of(listing, outlined.preamble(listing) if outlined else [])
        return Compiled(program, derived, listing, lines, _is_plain(function), outlined.loops if outlined else [])


def as_ir(request: Request, *, is_linked: bool = True) -> tuple[Region, Compilation]:
    """The function as it would be written out; or before its sweeps are linked and kernels are cut out of it."""
    compilation, function = Compilation(request), Region()
    with _within_limits(request), collector_paused():
        for stage in STAGES if is_linked else STAGES[:-1]:
            function = stage.run(function, compilation)
    return function, compilation


def _is_plain(function: Region) -> bool:
    return not any(op.function in (Shadows, Nest) or op.rule is Role.CALL for op in function.ops())


def survey(request: Request) -> Program:
    """The function alone, specialised, for a transform that chooses its method by what the function does."""
    with _within_limits(request), collector_paused():
        return specialize(request)


def check(request: Request) -> None:
    with _within_limits(request), collector_paused():
        find_errors(request)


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
def _within_limits(request: Request) -> Iterator[None]:
    try:
        with STATUS.working():
            yield
    except (RecursionError, SyntaxError) as error:
        if isinstance(error, SyntaxError) and "too many" not in str(error):
            raise
        advice = "Its branches, loops and inlined calls go deeper than Python can compile. Flatten the deepest part."
        raise TransformError(
            Diagnostic("the function is nested too deeply", request.origin, advice, is_certain=True)
        ) from None
