"""Call an op in each of the ways that users and libraries do, and compare its gradient with that of the plain call."""

import dataclasses
import inspect

import numpy as np
import pytest

import s2sgrad
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.samples import Draw
from support.rule_checker import Trial, define, leaves, map_leaves, noting, random_cotangent


def _signature(op):
    try:
        return inspect.signature(getattr(np.ndarray, op.name) if isinstance(op, Method) else op)
    except (TypeError, ValueError, AttributeError):
        return None


def _bound(op, sample):
    try:
        return _signature(op).bind(*sample.args, **sample.kwargs)
    except (TypeError, AttributeError):
        return None


def by_keyword(op, sample):
    """The sample with each argument named that may be."""
    if (bound := _bound(op, sample)) is None:
        return None
    parameters = list(bound.signature.parameters.values())[: len(sample.args)]
    kept = sum(each.kind is each.POSITIONAL_ONLY for each in parameters) or int(isinstance(op, Method))
    if any(each.kind is each.VAR_POSITIONAL for each in parameters) or kept == len(sample.args):
        return None
    named = {each.name: value for each, value in zip(parameters[kept:], sample.args[kept:], strict=True)}
    return dataclasses.replace(sample, args=sample.args[:kept], kwargs=named | sample.kwargs)


def with_defaults(op, sample):
    """The sample with each default spelled out, by keyword where that is allowed."""
    if (bound := _bound(op, sample)) is None:
        return None
    defaults = {
        name: each.default
        for name, each in bound.signature.parameters.items()
        if name not in bound.arguments and each.default is not each.empty and each.kind is not each.POSITIONAL_ONLY
    }
    return dataclasses.replace(sample, kwargs=sample.kwargs | defaults) if defaults else None


def by_position(op, sample):
    """The sample with each default spelled out, and nothing named that need not be."""
    if (bound := _bound(op, sample)) is None or op == Method("choose"):  # it takes all those for choices
        return None
    bound.apply_defaults()
    is_new = len(bound.args) > len(sample.args)
    return dataclasses.replace(sample, args=bound.args, kwargs=bound.kwargs) if is_new else None


def respelled(op, sample, spelling):
    """The trial of the sample in another spelling; `None` if there is none that the library takes."""
    changed = None if isinstance(op, Attribute) else spelling(op, sample)
    try:
        return changed and Trial(op, changed)
    except (TypeError, ValueError, Warning):  # a signature may promise more than the op does
        return None


def _assert_same_gradients(got, expected):
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        np.testing.assert_allclose(0 if ours is None else ours, 0 if theirs is None else theirs, 1e-9, 1e-9)


def _fresh(leaf):
    return np.copy(leaf) if isinstance(leaf, np.ndarray) else leaf


def takes_plain_arguments(sample):
    """Whether each draw is a positional argument, or lies in one that holds nothing else."""
    drawn = [[isinstance(leaf, Draw) for leaf in leaves(arg)] for arg in sample.args]
    are_named = any(isinstance(leaf, Draw) for leaf in leaves(sample.kwargs))
    return sample.after is None and not are_named and any(map(any, drawn)) and all(all(d) or not any(d) for d in drawn)


def check_handed_over(op, sample, *ways):
    """The derivative of each `way(op)`, given all the arguments of the sample, against that of the written call."""
    if (trial := Trial(op, sample)).is_lazy:
        pytest.skip("an iterator is no target")
    cotangent, points = random_cotangent(trial), iter(trial.fresh())
    expected = s2sgrad.vjp(trial.function, wrt=trial.wrt)(*trial.fresh())[1](cotangent)
    wrt = tuple(n for n, arg in enumerate(sample.args) if any(isinstance(leaf, Draw) for leaf in leaves(arg)))
    args = map_leaves(lambda leaf: next(points) if isinstance(leaf, Draw) else leaf, sample.args)
    for way in ways:
        with noting(way.__name__):
            pullback = s2sgrad.vjp(way(op), wrt=wrt)(*map_leaves(_fresh, args), **sample.kwargs)[1]
            _assert_same_gradients(pullback(cotangent), expected)


def itself(op):
    return op


def passed_on(op):
    return define("def f(*args, **kwargs):\n    return op(*args, **kwargs)\n", {"op": op})
