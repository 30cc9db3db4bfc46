"""The guards that ask whether arguments share memory in a way that the generated code does not allow for."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType
from typing import Any

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.autodiff.derived import Derived
from s2sgrad.guards import terms
from s2sgrad.guards.checks import Guard
from s2sgrad.guards.terms import Constant, Term
from s2sgrad.ir.types import AllocationSite
from s2sgrad.runtime import overlap
from s2sgrad.specialize.core.program import Program


def overlap_checks(program: Program, derived: Derived) -> tuple[Guard | None, Guard | None]:
    """Which parts of the sources overlap anything, and whether anything else that is written does.

    Only what the code reads is looked at, unless it hands a whole nest to code that is out of sight.
    """
    storage = derived.storage
    heap, signature, nested = program.heap, program.setting.signature, program.request.nested
    parts: dict[Term, list[AllocationSite]] = {}
    sources: list[Term] = []
    for path, observed in signature.roots.items():
        held = [site for site in heap.reachable([observed.type]) if site.is_external or site is heap.unknown]
        if not nested and any(site is heap.unknown or (site.outside and _is_walked(site)) for site in held):
            found: dict[Term, list[AllocationSite]] = {terms.Starred(terms.call(overlap.holders, path)): held}
        else:
            found = {
                part.path: [site]
                for part in observed.parts(path)
                for site in part.sites
                if not part.is_walked and _has_identity(site, storage, nested)
            }
        parts.update(found)
        sources += found if observed.active and not (nested or observed.is_global) else ()

    if heap.has_given_cells:
        cells = {site: each.home for site, each in heap.scoped.items() if isinstance(each.home, CellType)}
        parts.update({Constant(cell): [site] for site, cell in cells.items()})

    def check(test: Callable[..., Any], watched: list[Term]) -> Guard | None:
        others = [part for part in parts if part not in watched]
        lone = len(parts) == len(watched) == 1 and not storage.by_identity(parts[watched[0]])
        if not watched or (lone and not isinstance(watched[0], terms.Starred)):
            return None
        lists = terms.ListOf(tuple(watched)), terms.ListOf(tuple(others))
        return Guard(terms.call(test, *lists), len(derived.function.params))

    written = [part for part, sites in parts.items() if any(site.written for site in sites)]
    sensitive = bool(written) or any(storage.by_identity(parts[part]) for part in sources)
    if program.request.taping:  # a use of a view of a watched array is a use of that array
        written += [part for part, sites in parts.items() if part not in written and heap.watched.intersection(sites)]
    others = [part for part in written if part not in sources]
    if nested and any(site.escaped for part in others for site in parts[part]):  # those may be each other already
        others = [part for part, sites in parts.items() if not all(site.escaped for site in sites)]
    return check(overlap.overlapping, sources if sensitive else []), check(overlap.aliased, others)


def _is_walked(container: AllocationSite) -> bool:
    return container.escaped or container.shared or container.outside.is_summarised


def _has_identity(site: AllocationSite, storage: AdjointStorage, nested: bool) -> bool:
    if site.cls is None or not issubclass(site.cls, tuple):
        return site.cls is not None
    return not nested and storage.by_identity([site])
