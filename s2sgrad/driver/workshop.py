"""Compile what the rule of a solver asks for while it runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

from s2sgrad.analysis import steady_reads
from s2sgrad.backends.python import link
from s2sgrad.backends.python.statements import write_function
from s2sgrad.driver import overlap, pipeline
from s2sgrad.driver.variants import MOST_VARIANTS, Blocked, Variants, compiling, condition_of
from s2sgrad.errors import Origin, TransformError
from s2sgrad.guards.checks import Guard
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Region, Value
from s2sgrad.ir.types import INERT, NONE, NUMBER, TEXT
from s2sgrad.options import Options, Transform
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.solvers.workshop import Unworkable, Workshop

_GLOBALS = "globals"


@dataclass(frozen=True)
class _Lifted:
    guard: Guard
    clashes: Guard | None
    inputs: Callable[..., tuple[Any, ...]]
    body: Callable[..., Any]
    paths: tuple[str | None, ...]
    """Of the leaves, as `constants_in` spells them; `None` for one that holds no float."""
    reads_globals: bool
    """Whether the body may still do so itself."""


@functools.lru_cache(maxsize=256)
def _moving(paths: tuple[str | None, ...], constants: frozenset[str]) -> tuple[int, ...]:
    stems = tuple(f"{path}/" for path in constants)
    return tuple(n for n, path in enumerate(paths) if path and not f"{path}/".startswith(stems))


class Compilers(Workshop):
    """`compiler` makes a strategy of a function and some options. Errors are located at the `origin`."""

    def __init__(self, compiler: Callable[[Any, Options], Any], options: Options, origin: Origin) -> None:
        self._compiler, self._options, self._origin = compiler, options, origin
        self._made: dict[Hashable, Any] = {}
        self._plain: dict[Any, Variants] = {}
        self._lifted: dict[Any, tuple[_Lifted, ...]] = {}

    def derivative(self, transform: Transform, function: Any, wrt: Any, *, is_trusted: bool = False) -> Any:
        if (made := self._made.get(key := (transform, function, wrt))) is None:
            outer, mode = self._options, "forward" if transform is Transform.JACOBIAN else "auto"
            options = Options(transform, wrt, True, backend=outer.backend, mode=mode, is_trusted=is_trusted)
            made = self._compiler(function, replace(options, purpose=outer.purpose))
            made.planner.origin = self._origin
            made = self._made.setdefault(key, made)
        return made

    def tangent(self, function: Callable[..., Any], wrt: Any) -> Any:
        return self.derivative(Transform.TANGENT, function, wrt, is_trusted=True)

    def gradient(self, function: Callable[..., Any], wrt: Any) -> Any:
        return self.derivative(Transform.GRAD, function, wrt)

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        if (variants := self._plain.get(function)) is None:
            compiler = self.derivative(Transform.PLAIN, function, ())
            variants = self._plain[function] = compiler.variants((len(args), ()), widened=True)[0]
        try:
            return variants.find(args).run(*args)
        except (TransformError, Blocked) as error:
            raise Unworkable from error

    def lift(
        self, function: Callable[..., Any], holders: tuple[Any, ...], given: tuple[Any, ...], constants: Collection[str]
    ) -> tuple[Callable[..., Any], tuple[Any, ...], tuple[int, ...]] | None:
        args, known = (*holders, *given), self._lifted.get(function, ())
        if (found := next((each for each in known if each.guard.check(*args)), None)) is None:
            try:
                with compiling:
                    found = self._lift(function, args, len(holders))
            except TransformError as error:
                raise Unworkable from error
            self._lifted[function] = (found, *known)[:MOST_VARIANTS]
        if (found.clashes and found.clashes(*args)) or (found.reads_globals and _GLOBALS not in constants):
            return None
        return found.body, found.inputs(*args), _moving(found.paths, frozenset(constants))

    def _lift(self, function: Callable[..., Any], args: tuple[Any, ...], count: int) -> _Lifted:
        """The text is written as one that will be differentiated, so it keeps its cuts and knows the user's lines."""
        compiler = self.derivative(Transform.PLAIN, function, len(args) - 1)
        variants = compiler.variants((len(args), ()), 2, native=self._options.backend == "numba")[0]
        version = REGISTRY.version
        whole, compilation = pipeline.as_ir(variants.request_for(args))
        holders, given = whole.params[:count], whole.params[count:]
        reads = steady_reads.steady_reads(whole, holders)
        paths: dict[Value, str] = {holder: str(n) for n, holder in enumerate(holders)}
        for op in reads:
            stem = paths.get(op.args[0], _GLOBALS) if op.args else _GLOBALS
            paths[op.result] = "/".join([stem, *(str(key.type.constant) for key in op.args[1:])])
        rest = replace(steady_reads.without(whole, reads), params=given)
        leaves, namespace = list(Region(rest.nodes, rest.results, given).free), compiler.planner.namespace
        body = _linked(Region(rest.nodes, rest.results, (*given, *leaves)), "right_hand_side", namespace)
        return _Lifted(
            Guard(condition_of(compilation.program, version), len(args)),
            overlap.overlap_checks(compilation.program, compilation.derived)[1],
            _linked(steady_reads.reader(whole.params, reads, leaves), "inputs", namespace),
            body,
            tuple(paths[leaf] if _may_hold_floats(leaf) else None for leaf in leaves),
            any(_may_read_globals(op.function, op.args) for op in rest.ops()),
        )


def _linked(function: Region, name: str, namespace: dict[str, Any]) -> Callable[..., Any]:
    listing = write_function(function, name, namespace)
    return link.link(listing, link.lines_of(listing, []))


def _may_hold_floats(leaf: Value) -> bool:
    return not leaf.type.only(NUMBER | NONE | TEXT | INERT) or leaf.type.may_be_inexact


def _may_read_globals(function: Any, args: tuple[Value, ...]) -> bool:
    holds_constant = any(isinstance(arg, Const) and arg.type.sites for arg in args)
    return function is operator.call or isinstance(function, syntax.Scoped) or holds_constant
