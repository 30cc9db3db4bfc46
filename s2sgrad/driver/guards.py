"""The checks that run before generated code: do the arguments fit it, and do they share memory?"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

from s2sgrad.driver.pipeline import Compiled
from s2sgrad.driver.plans import Plan
from s2sgrad.ir.types import AllocationSite
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import overlap

Check = Callable[..., Any]
"""A function of the arguments. Export reads its `expression`, whose names are its globals."""


@dataclass(frozen=True)
class Agreement:
    """Whether some checks give the answers that they gave before, on the arguments and then these `defaults`."""

    answers: Sequence[tuple[Check, bool]]
    plan: Plan
    defaults: Sequence[Any]

    def __call__(self, *args: Any) -> bool:
        if any(map(operator.is_not, self.plan.defaults, self.defaults)):
            return False
        return all(bool(check(*args, *self.defaults)) is answer for check, answer in self.answers)


def signature_check(compiled: Compiled, version: int) -> Check:
    """`version` is the registry's when compiling began."""
    signature = compiled.program.setting.signature
    return _function(compiled, f"{signature.name(REGISTRY)}.version == {version} and {signature.test()}")


def overlap_checks(compiled: Compiled) -> tuple[Check | None, Check | None]:
    """Which parts of the sources overlap anything, and whether anything else that is written does.

    Only what the code reads is looked at, unless it hands a whole nest to code that is out of sight.
    """
    program, storage = compiled.program, compiled.derived.storage
    heap, signature, nested = program.heap, program.setting.signature, program.request.nested
    parts: dict[str, list[AllocationSite]] = {}
    sources: list[str] = []
    for expression, observed in signature.roots.items():
        held = [site for site in heap.reachable([observed.type]) if site.is_external or site is heap.unknown]
        if not nested and any(site is heap.unknown or (site.outside and _is_walked(site)) for site in held):
            found = {f"*{signature.name(overlap.holders)}({expression})": held}
        else:
            found = {
                part.expression: [site]
                for part in observed.parts(expression)
                for site in part.sites
                if not part.is_walked and _has_identity(site, compiled)
            }
        parts.update(found)
        sources += found if observed.active and not (nested or observed.is_global) else ()

    if heap.has_given_cells:
        cells = {site: each.home for site, each in heap.scoped.items() if isinstance(each.home, CellType)}
        parts.update({signature.name(cell): [site] for site, cell in cells.items()})

    def check(test: Callable[..., Any], watched: list[str]) -> Check | None:
        others = [part for part in parts if part not in watched]
        lone = len(parts) == len(watched) == 1 and not storage.by_identity(parts[watched[0]])
        if not watched or (lone and not watched[0].startswith("*")):
            return None
        lists = f"[{', '.join(watched)}], [{', '.join(others)}]"
        return _function(compiled, f"{signature.name(test)}({lists})")

    written = [part for part, sites in parts.items() if any(site.written for site in sites)]
    sensitive = bool(written) or any(storage.by_identity(parts[part]) for part in sources)
    if program.request.taping:  # a use of a view of a watched array is a use of that array
        written += [part for part, sites in parts.items() if part not in written and heap.watched.intersection(sites)]
    others = [part for part in written if part not in sources]
    return check(overlap.overlapping, sources if sensitive else []), check(overlap.aliased, others)


def _is_walked(container: AllocationSite) -> bool:
    return container.escaped or container.shared or container.outside.is_summarised


def _has_identity(site: AllocationSite, compiled: Compiled) -> bool:
    if site.cls is None or not issubclass(site.cls, tuple):
        return site.cls is not None
    return not compiled.program.request.nested and compiled.derived.storage.by_identity([site])


def _function(compiled: Compiled, expression: str) -> Check:
    """A function of the arguments, from an expression in the terms of the signature."""
    parameters = ", ".join(f"a{position}" for position in range(len(compiled.derived.function.params)))
    code = compile(f"lambda {parameters}: {expression}", "<s2sgrad guard>", "eval")
    function: Check = eval(code, compiled.program.setting.signature.namespace)
    vars(function)["expression"] = expression
    return function
