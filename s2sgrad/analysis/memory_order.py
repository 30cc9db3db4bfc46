"""Find the arrays of which a function can tell how they are laid out in memory.

NumPy lays most results out as their operands are. So `(2 * x.T).ravel("K")` shows the order of the product, which shows
that of `x.T`. A pass may choose another layout only for an array whose order does not show.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.ownership import LAYOUT, only_computes, writes_first_argument
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_backward
from s2sgrad.ir.nodes import ContainerLiteral, Loop, Op, Region, Role, Value, merges
from s2sgrad.ir.types import ARRAY, TEXT, AllocationSite
from s2sgrad.rules.registry import REGISTRY, Trait, has_trait
from s2sgrad.runtime.provenance import package_of

_OF_MEMORY = (
    *(memoryview, np.isfortran, np.require, np.frombuffer, np.nditer, np.lib.stride_tricks.as_strided),
    *map(syntax.Attribute, ("flags", "strides", "data", "ctypes", "base")),
    *map(syntax.Method, ("view", "resize")),
)


def shows_order(op: Op) -> bool:
    """Whether its outcome may depend on how its arguments are laid out. That of unknown code may."""
    if is_backward(op) or not any(arg.type.sites for arg in op.args):
        return False
    if op.function in _OF_MEMORY or op.function is operator.call or op.rule is Role.CALL or _is_unknown(op):
        return True
    takes_order = any(arg.type.may_be(TEXT) and arg.type.constant in (None, *"AKak") for arg in op.args)
    if takes_order and op.args[0].type.may_be(ARRAY) and not isinstance(op.rule, (Role, ContainerLiteral)):
        return True
    viewed = {site for result in op.results for site in result.type.sites} & op.args[0].type.sites
    may_copy = op.effects.allocates is not None and bool(viewed)
    return may_copy and ("copy" in op.labels or any(p.written for each in op.results for p in each.type.sites))


def _is_unknown(op: Op) -> bool:
    function = op.function
    if isinstance(op.rule, Role) or isinstance(function, syntax.Scoped) or function in LAYOUT:
        return False
    if isinstance(function, (syntax.Method, syntax.Attribute)):
        return not op.args[0].type.only(ARRAY) and op.effects.observable
    home = package_of(getattr(function, "__module__", None) or "")
    return home not in ("builtins", "_operator", "s2sgrad") and (op.effects.observable or not REGISTRY.find(function))


def makes_rows(op: Op) -> bool:
    """Whether NumPy gives its result in C order, whatever that of its operands."""
    is_product = has_trait(op.function, Trait.IN_C_ORDER) and all(arg.type.rank in (1, 2) for arg in op.args)
    return is_product or (op.function == syntax.Method("copy") and len(op.args) == 1)


def arrays_with_visible_order(function: Region, storage: AdjointStorage, given_away: Iterable[Value]) -> set[Value]:
    """`given_away` are the values that code out of sight will have."""
    pending = [*given_away, *(arg for op in function.ops() if shows_order(op) for arg in op.args)]
    if not pending:
        return set()
    sources: dict[Value, list[Value]] = defaultdict(list)
    kept: dict[AllocationSite, list[Value]] = defaultdict(list)
    """For each site, its arrays that an op may put in a container, or a loop on its tape."""
    for node in function.walk():
        for target, source in merges(node):
            sources[target].append(source)
        is_keeper = isinstance(node, Op) and not (only_computes(node) or writes_first_argument(node))
        for value in node.args if is_keeper else node.recorded if isinstance(node, Loop) else ():
            for site in value.type.sites if value.type.may_be(ARRAY) else ():
                kept[site].append(value)
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) in found or not value.type.sites:
            continue
        found.add(value)
        if value in sources:
            pending += sources[value]
        elif (op := value.op) is None or op.rule in (Role.LOAD, Role.ENTRY) or not value.type.only(ARRAY):
            pending += [each for site in storage.reachable([value]) for each in kept.pop(site, ())]
        elif not makes_rows(op) and (value.type.rank not in (0, 1) or value.type.sites != {op.effects.allocates}):
            pending += op.args
    return found
