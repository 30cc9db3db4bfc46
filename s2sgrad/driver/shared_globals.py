"""The globals of a derivative whose pieces are compiled apart.

Each piece takes the globals that it reads for constants, so no other piece may store a source in them: not by name,
not under another name, and not through an argument that turns out to be one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import is_frozen
from s2sgrad.errors import Diagnostic, Origin, Refusal, TransformError
from s2sgrad.guards import terms
from s2sgrad.guards.checks import Guard
from s2sgrad.ir.nodes import Op, Role
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import FOREIGN, AllocationSite
from s2sgrad.runtime import overlap
from s2sgrad.runtime.shadows import owner
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.signature import current_value

Name = tuple[int, str]
Finder = Callable[[], list[Any]]
_ADVICE = "Part of this function is compiled apart from the rest. Pass the value as an argument instead."


def _name(variable: Scoped) -> Name:
    """An attribute of a class is also read through its subclasses."""
    return id(type if isinstance(variable.home, type) else variable.home), variable.name


def _problem(name: Name) -> str:
    return f"the global `{name[1]}` carries a value that depends on a source"


_IN_A_PACKAGE = "a package may keep a value that depends on a source among its global data"
_PACKAGE_ADVICE = (
    "Turn off its cache if it has one, or give the function of it that you call a rule with numerical_gradient(...)."
)
_ALIASED = "data outside the function has two names, and carries a value that depends on a source from one to the other"


class Globals:
    def __init__(self) -> None:
        self._stored: set[Name] = set()
        self._constant: set[Name] = set()
        self._lent: dict[Name, Scoped] = {}
        """The globals that a piece hands to a call that is resolved at run time. That piece expects them to change."""
        self._stored_on_loan: set[Name] = set()
        self._shown: list[Finder] = []
        """The data of packages that a piece hands to such a call, and goes on taking for constants."""
        self._held: dict[int, Any] = {}
        """All that has been found in that data, by `id`."""
        self._of_packages: set[Name] = set()
        self._runs_unseen_code = self._runs_unseen_code_of_users = False
        self._filled: list[tuple[object, Finder]] = []
        self._trusted: list[tuple[object, Finder]] = []
        """The arrays and objects that each piece stores a source in, and those that it takes for constants."""

    @property
    def any_active(self) -> bool:
        return bool(self._stored)

    def admit(self, program: Program, origin: Origin) -> None:
        heap, ops = program.heap, list(program.body.ops())
        if not program.request.nested and not any(op.rule is Role.CALL for op in ops):
            return
        given = _given_a_source(program, ops) | heap.watched | heap.watched_slots
        loads = [op for op in ops if op.results and not op.effects.writes and op.result.type.may_be_inexact]
        read = {site for op in loads for site in op.effects.reads}
        stored, constant, lent = set(), set(), {}
        for op in ops:
            if isinstance(op.function, Scoped):
                name = _name(op.function)
                sites = {*op.effects.reads, *op.effects.writes, *heap.reachable(value.type for value in op.results)}
                if is_packages := any(site.is_packages for site in (*op.effects.reads, *op.effects.writes)):
                    self._of_packages.add(name)
                if sites & given:
                    stored.add(name)
                elif any(map(_is_lent, sites)) or (is_packages and heap.unknown in sites):
                    lent[name] = op.function
                elif sites & read or any(site.cls is None for site in sites):
                    constant.add(name)
        calls = [op for op in ops if op.function is operator.call and op.rule is None]
        self._runs_unseen_code |= bool(calls)
        self._runs_unseen_code_of_users |= not all(opaque.stays_in_packages(heap, op.args) for op in calls)
        clash = (stored & {*self._constant, *self._lent}) | ({*constant, *lent} & self._stored)
        if clash := clash | {name for name in self._stored_on_loan if name in constant or self._is_read_unseen(name)}:
            raise TransformError(Diagnostic(_problem(min(clash)), origin, _ADVICE))
        untyped = [op for op in ops if op.rule is Role.LOAD and op.result.type.may_be(FOREIGN)]
        looked_at = read.union(*(op.effects.reads for op in untyped))
        trusted = {site for site in looked_at - given if not (site.escaped or site.active)}
        piece = object()
        self._filled += [(piece, find) for find in _finders(program, given)]
        self._trusted += [(piece, find) for find in _finders(program, trusted)]
        if self._has_aliases():
            raise TransformError(Diagnostic(_ALIASED, origin, _ADVICE))
        self._stored |= stored
        self._constant |= constant
        self._lent |= lent
        self._shown += _finders(program, heap.shown)
        self._look_at_shown()

    def _is_read_unseen(self, name: Name) -> bool:
        return self._runs_unseen_code if name in self._of_packages else self._runs_unseen_code_of_users

    def _look_at_shown(self) -> None:
        shown = [each for find in self._shown for each in find()]
        if any(id(each) not in self._held for each in shown):
            found = [*shown, *overlap.holders(shown)]
            found += [owner(each) for each in found if isinstance(each, np.ndarray)]
            self._held = {id(each): each for each in found}

    def _has_aliases(self) -> bool:
        return any(
            overlap.shared_with(
                filled(), [each for other, find in self._trusted if other is not piece for each in find()]
            )
            for piece, filled in self._filled
        )

    def guard(self, program: Program, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, behind a check of the globals as they are now, or in a callee of the arguments that it fills."""

        def without_aliases(*args: Any) -> Any:
            if self._filled and self._has_aliases():
                raise Refusal(_ALIASED, _ADVICE)
            self._look_at_shown()
            return run(*args)

        if not program.request.nested:
            return without_aliases if any(op.rule is Role.CALL for op in program.body.ops()) else run
        filled = _filled_arguments(program)

        def checked(*args: Any) -> Any:
            written = [each for find in filled for each in find(*args)]
            if any(id(owner(each) if isinstance(each, np.ndarray) else each) in self._held for each in written):
                raise Refusal(_IN_A_PACKAGE, _PACKAGE_ADVICE)
            for name, variable in list(self._lent.items()):
                if _shares_memory(current_value(variable), written):
                    if name in self._constant or self._is_read_unseen(name):
                        raise Refusal(_problem(name), _ADVICE)
                    self._stored_on_loan.add(name)
            return run(*args)

        return checked if filled else run


def _filled_arguments(program: Program) -> list[Callable[..., list[Any]]]:
    """What gives the arrays and objects that a callee stores a source in, among its arguments."""
    given, signature = _given_a_source(program, list(program.body.ops())), program.setting.signature
    roots = [(root, observed) for root, observed in signature.roots.items() if not observed.is_global]
    parts = [part for root, observed in roots for part in observed.parts(root) if not given.isdisjoint(part.sites)]
    found = tuple(terms.Starred(terms.call(_all_in, part.path)) if part.is_walked else part.path for part in parts)
    return [Guard(terms.ListOf(found), len(program.body.params)).check] if found else []


def _all_in(items: Iterable[Any]) -> Iterable[Any]:
    return overlap.holders(list(items))


def _given_a_source(program: Program, ops: Sequence[Op]) -> set[AllocationSite]:
    is_active = program.heap.is_active
    stores = [op for op in ops if op.rule is not Role.CALL and op.args and is_active(op.args[-1].type)]
    return {site for op in stores for site in op.effects.writes}


def _finders(program: Program, sites: set[AllocationSite]) -> list[Finder]:
    """What gives the arrays and objects at these sites, if there are any, among the globals as they are then."""
    signature = program.setting.signature
    parts = [part for root, observed in signature.roots.items() if observed.is_global for part in observed.parts(root)]
    wanted = [part for part in parts if not sites.isdisjoint(part.sites)]
    found = tuple(terms.Starred(part.path) if part.is_walked else part.path for part in wanted)
    return [Guard(terms.ListOf(found), 0).check] if found else []


def _is_lent(site: AllocationSite) -> bool:
    return site.escaped and site.cls is not None and site.inexact and not is_frozen(site)


def _shares_memory(nest: Any, others: Iterable[Any]) -> bool:
    return bool(overlap.shared_with([nest, *overlap.holders(nest)], others))
