"""Find the code that runs only if a test of an argument's type comes out one way.

    if isinstance(x, pd.Series):     # only the arguments can tell whether this branch exists for them
        x = with_no_rule(x)

An op with no rule in such code is no error until a call shows that the code runs.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import If, Op, Region, Value, merges

_TESTS = (
    *(isinstance, hasattr, type, callable, operator.is_, operator.is_not),
    *(np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type),
    *map(syntax.Attribute, ("ndim", "dtype", "__class__")),
)


def undecided_branches(function: Region, optional: Iterable[Value]) -> list[If]:
    """The branches whose conditions follow from such tests, or from `optional` arguments, which may be left out."""
    undecided, found = set(optional), list[If]()
    for node in function.walk():
        if isinstance(node, Op) and (node.function in _TESTS or not undecided.isdisjoint(node.args)):
            undecided.update(result for result in node.results if not result.type.active)
        elif isinstance(node, If) and node.condition in undecided:
            found.append(node)
            undecided.update(result for result in node.results if not result.type.active)
    if passed := {new for node in function.walk() for new, old in merges(node) if old in undecided} - undecided:
        return undecided_branches(function, undecided | passed)
    return found
