"""Calls that are made as they are, and whose adjoint takes and gives whole nests: users' own rules, and copies.

Each is a pair like the one that the compiler makes for a call: it returns the result and its pullback.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, Watch, leaf_gradient, part_at, parts_of, rebuild, snapshot
from s2sgrad.runtime.numbers import is_inexact, repair, unbroadcast
from s2sgrad.runtime.provenance import name_of
from s2sgrad.runtime.shadows import Shadows

Pullback = Callable[[Shadows, Any], Sequence[Any]]


def call_ruled(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[list[Nest], Nest, Any, Any]:
    """Gives the nests of the arguments and the result; and for the rule, copies of `(result, *args)` and `kwargs`."""
    inputs, watch = [Nest(arg) for arg in args], Watch(args)
    saved, saved_keywords = snapshot(args), snapshot(kwargs)
    result = Nest(snapshot(op(*args, **kwargs)))  # it may be an argument, or a view of one
    if watch.changed():
        raise Refusal(f"`{name_of(op)}` has a rule, but writes to an argument", "Make it work on a copy.")
    return inputs, result, (snapshot(result.value), *saved), saved_keywords


def by_rule(op: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pullback]:
    inputs, result, saved, saved_keywords = call_ruled(op, args, kwargs)

    def pullback(shadows: Shadows, d: Any) -> Sequence[Any]:
        found = result.gradient(shadows, d, False)
        if not _is_reached(result, found):
            return [None] * (2 + len(args) + len(kwargs))
        gradients = apply_rule(op, rule, _or_zeros(result, found), *saved, **saved_keywords)
        given = [None if g is None else nest.seed(shadows, g) for nest, g in zip(inputs, gradients, strict=True)]
        return [None, None, *given, *[None] * len(kwargs)]

    return result.value, pullback


def _is_reached(nest: Nest, found: Any) -> bool:
    if nest.parts is None or found is None:
        return found is not None
    return any([_is_reached(part, part_at(found, key)) for key, part in nest.parts.items()])  # noqa: C419


def _or_zeros(nest: Nest, found: Any) -> Any:
    if nest.parts is None:
        return leaf_gradient(nest.value, None, True) if found is None else found
    parts = {key: _or_zeros(part, None if found is None else part_at(found, key)) for key, part in nest.parts.items()}
    return rebuild(nest.value, parts)


def by_elementwise_rule(op: Any, rule: Callable[..., Any], d: Any, out: Any, /, *args: Any) -> Sequence[Any]:
    """The gradients from the user's rule for a ufunc. Users' rules take and give adjoints that are not conjugated."""
    gradients = apply_rule(op, rule, np.conj(d) if np.iscomplexobj(d) else d, out, *args)
    return [np.conj(gradient) if np.iscomplexobj(gradient) else gradient for gradient in gradients]


def apply_rule(op: Any, rule: Callable[..., Any], d: Any, out: Any, /, *args: Any, **kwargs: Any) -> Sequence[Any]:
    """The rule's gradients, one for each positional argument, checked and summed back to the arguments' shapes."""
    gradients = one_for_each(rule(d, out, *args, **kwargs), args)
    if len(gradients) != len(args):
        raise Refusal(
            f"the rule for `{name_of(op)}` returned {len(gradients)} gradients for {len(args)} positional arguments",
            f"Make `{name_of(rule)}` return a tuple with one gradient, or None, for each.",
        )
    if isinstance(op, np.ufunc):
        gradients = [g if g is None or np.shape(g) != np.shape(d) else repair(g, d) for g in gradients]
    return [fitted(op, gradient, arg, out) for gradient, arg in zip(gradients, args, strict=True)]


def one_for_each(given: Any, args: tuple[Any, ...]) -> Any:
    """The gradient of a lone argument need not come in a tuple."""
    if not isinstance(given, (tuple, list)):
        return [given]
    if len(args) != 1:
        return given
    if len(given) != 1:
        return given if parts_of(args[0]) is None and isinstance(given, tuple) else [given]
    is_short_list = isinstance(args[0], (tuple, list)) and len(args[0]) == 1
    return [given] if is_short_list and parts_of(given[0]) is None and parts_of(args[0][0]) is None else given


def fitted(op: Any, gradient: Any, arg: Any, out: Any) -> Any:
    if gradient is None or not is_inexact(arg):
        return gradient
    own, shape = np.shape(gradient), np.shape(arg)
    if own == shape:
        return gradient
    padded = (1,) * (len(own) - len(shape)) + shape
    like_out = is_inexact(out) and own == np.shape(out) and len(padded) == len(own)
    if like_out and all(length in (1, full) for length, full in zip(padded, own, strict=True)):
        return unbroadcast(np.asarray(gradient), shape)
    raise Refusal(
        f"the rule for `{name_of(op)}` returned a gradient of shape {own} for an argument of shape {shape}",
        "Make each gradient the shape of its argument.",
    )


def copy_of_nest(value: Any, deep: bool) -> Any:
    return copy.deepcopy(value) if deep else copy.copy(value)


def with_copy(value: Any, deep: bool) -> tuple[Nest, Nest]:
    original, twin = Nest(value), Nest(copy_of_nest(value, deep))
    if [list(nest.parts or ()) for nest in original.walk()] != [list(nest.parts or ()) for nest in twin.walk()]:
        raise Refusal("this copy differs from its original in structure", "Build the new object with its constructor.")
    pairs = zip(original.walk(), twin.walk(), strict=True)
    if not all(np.array_equal(a.value, b.value, equal_nan=True) for a, b in pairs if is_inexact(a.value)):
        raise Refusal("this copy holds other numbers than its original", "Build the new object with its constructor.")
    return original, twin


def by_copy(value: Any, deep: bool) -> tuple[Any, Pullback]:
    original, twin = with_copy(value, deep)

    def pullback(shadows: Shadows, d: Any) -> Sequence[Any]:
        seen: set[int] = set()

        def undo(source: Nest, made: Nest, d: Any) -> Any:
            if made.parts is None and not isinstance(made.value, np.ndarray):
                return d
            if source.value is made.value or id(made.value) in seen:
                return None
            seen.add(id(made.value))
            if made.parts is None:
                reached = shadows.find(made.value, None)
                return None if reached is None else shadows.give(source.value, reached)
            for (key, part), model in zip(made.parts.items(), (source.parts or {}).values(), strict=True):
                shadows.add(source.value, key, undo(model, part, shadows.take(made.value, key)))
            return None

        return undo(original, twin, d), None

    return twin.value, pullback
