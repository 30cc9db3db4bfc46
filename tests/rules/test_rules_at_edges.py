"""Every entry of the registry that is not linear, at ties, zeros, singular matrices and extreme scales."""

import collections
import re

import pytest
from support.edge_checker import SCALES, Edges
from support.op_list import built_in_entries, is_flat, place_of
from support.rule_checker import Trial, finite_leaves

from s2sgrad.rules.registry import Composite, Elementwise
from s2sgrad.runtime.provenance import name_of


def formula_of(entry):
    """Ops that share one, such as a function and its method, are tried once."""
    if isinstance(entry, Elementwise):
        return tuple(entry.partials.values())
    return getattr(entry, "rule", None) or entry.definition


def cases():
    counts, seen = collections.Counter(), set()
    for entry in built_in_entries():
        if is_flat(entry) or any(getattr(entry, fact, False) for fact in ("linear", "multilinear", "structural")):
            continue
        if formula_of(entry) not in seen:
            seen.add(formula_of(entry))
            label = ".".join(place_of(entry.op) or [name_of(entry.op)])
            for sample in entry.samples if label == "numpy.linalg.norm" else entry.samples[:1]:
                counts[label] += 1
                yield f"{label}-{counts[label]}", entry, sample


SPECTRAL = re.compile(r"linalg\.(eig|svd|cond|norm|matrix_norm|pinv|lstsq)|\.roots|roots-")
"""What depends on tied eigenvalues or singular values is right or `nan`."""
BRANCHING = re.compile(r"numpy\.(where|copysign|real_if_close)-")
"""These take another path at the point itself than anywhere near it, and the derivative is that of the path taken."""
PERIODIC = re.compile(r"(math|numpy)\.(modf|unwrap)-")
"""At an extreme scale their steps are finer than the floats, so the plain function only seems smooth."""
SQUARING = re.compile(r"numpy\.(gradient|interp)-")
"""These multiply two spacings, whose product is out of range at the most extreme scales."""


def scales_for(name):
    """Differences cannot judge special functions far from 1, and solvers have absolute tolerances."""
    return () if "scipy" in name and not name.startswith("scipy.linalg") else SCALES


def is_excused(name, fault):
    """At an extreme scale, the terms of a formula may overflow. That is loud."""
    if fault.is_loud and name.startswith("numpy.hypot."):  # a partial length is at its apex
        return "over" in fault.mode or fault.point.startswith("scale")
    if fault.is_loud:
        return fault.point.startswith("scale") or bool(SPECTRAL.search(name))
    if PERIODIC.match(name) or (SQUARING.match(name) and "200" in fault.point):
        return fault.point.startswith("scale")
    return bool(BRANCHING.match(name)) and fault.point.startswith(("zeros", "ones", "twos", "ties"))


@pytest.mark.sampled(one_in=200)
@pytest.mark.parametrize(("name", "entry", "sample"), [pytest.param(*case, id=case[0]) for case in cases()])
def test_rule_at_special_points(name, entry, sample):
    trial = Trial(entry.op, sample)
    if not (trial.points and finite_leaves(trial.value)):
        pytest.skip("it neither takes nor gives floats")
    edges = Edges(trial, not isinstance(entry, Composite))
    assert [fault for fault in edges.faults(scales_for(name)) if not is_excused(name, fault)] == []
    assert edges.judged
