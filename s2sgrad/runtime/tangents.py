"""Tangents where they enter and leave generated code, and in the calls that are made as they are."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.nests import Nest, leaf_gradient, part_at, part_name, parts_of, rebuild
from s2sgrad.runtime.numbers import broadcasts_to, is_inexact, spread
from s2sgrad.runtime.pairs import call_ruled, with_copy
from s2sgrad.runtime.provenance import name_of
from s2sgrad.runtime.shadows import Field, Shadows
from s2sgrad.runtime.variables import anchor_of

Pushforward = Callable[[Shadows, Sequence[Any]], Any]


def or_zeros(t: Any, value: Any) -> Any:
    if t is not None:
        return t
    if isinstance(value, np.ndarray):
        return np.zeros(value.shape, np.result_type(value, 0.0) if value.dtype.kind in "fc" else float)
    return np.zeros(value.shape) if getattr(value, "ndim", 0) else 0.0


def as_tangent(given: Any, source: Any) -> Any:
    """What a caller gave for one source, as a new value of its shape and dtype. `None` means zeros."""
    array = np.asarray(0.0 if given is None else given)
    check_tangent(array, source)
    if not isinstance(source, np.ndarray):
        return type(source)(array[()])
    return np.array(spread(array, source.shape), source.dtype)


def check_tangent(array: Any, source: Any) -> None:
    if array.dtype.kind not in ("biufc" if np.iscomplexobj(source) else "biuf"):
        kind = "complex" if np.iscomplexobj(source) else "real"
        raise TypeError(f"the tangent of a {kind} source cannot be of dtype {array.dtype}")
    if array.shape not in ((), np.shape(source)):
        raise ValueError(f"a tangent of shape {array.shape} does not fit a source of shape {np.shape(source)}")


def as_result(t: Any, value: Any) -> Any:
    """A fresh copy of `t`, of the class and dtype of `value`. `None` means zeros, and an integer has no tangent."""
    if not is_inexact(value):
        return None
    t = or_zeros(t, value)
    t = t if np.iscomplexobj(value) else t.real
    return np.array(t, value.dtype) if isinstance(value, np.ndarray) else type(value)(t)


def check_parts(given: Any, keys: tuple[Hashable, ...]) -> None:
    own = dict(enumerate(given)) if isinstance(given, np.ndarray) and given.ndim else parts_of(given)
    if given is not None and (own is None or own.keys() != set(keys)):
        wanted = ", ".join(map(repr, keys))
        raise ValueError(f"tangents are nested like `wrt` and the sources: {given!r:.60} lacks the parts {wanted}")


def part(given: Any, key: Any) -> Any:
    return None if given is None else part_at(given, key) if type(key) is Field else given[key]


def plant(source: Nest, shadows: Shadows, given: Any, name: str | None = None) -> Any:
    """Hand each leaf its tangent. That of a lone number comes back."""
    if source.parts is None:
        leaf = anchor_of(source.value)
        if not is_inexact(leaf):
            return leaf_gradient(source.value, None, False, name)
        return None if given is None else shadows.assign(leaf, as_tangent(given, leaf))
    check_parts(given, tuple(source.parts))
    for key, inner in source.parts.items():
        shadows.put(source.value, key, plant(inner, shadows, part(given, key), part_name(name, key)))
    return None


def gather(nest: Nest, shadows: Shadows, t: Any, zeros: bool) -> Any:
    """The tangent of each leaf, nested as the value was."""
    if nest.parts is None:
        leaf = anchor_of(nest.value)
        found = shadows.find(leaf, t)
        return as_result(found, leaf) if zeros or found is not None else None
    parts = {key: gather(inner, shadows, shadows.get(nest.value, key), zeros) for key, inner in nest.parts.items()}
    return rebuild(nest.value, parts)


def of_sequence(nest: Nest, shadows: Shadows, t: Any) -> tuple[Any, bool]:
    """For lists and tuples that an op reads as an array: their tangents alike, and whether any was reached."""
    if nest.parts is None:
        found = shadows.find(nest.value, t)
        return zeros_like_sequence(nest.value) if found is None else found, found is not None
    pairs = [of_sequence(inner, shadows, shadows.get(nest.value, key)) for key, inner in nest.parts.items()]
    return _sequence_like(nest.value, [pair[0] for pair in pairs]), any([pair[1] for pair in pairs])  # noqa: C419


def _sequence_like(value: Any, items: list[Any]) -> Any:
    """`np.r_` joins the items of a tuple, and stacks those of a list."""
    return tuple(items) if isinstance(value, tuple) else items


def zeros_like_sequence(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return _sequence_like(value, [zeros_like_sequence(item) for item in value])
    return value if value is None or isinstance(value, str) else np.zeros(np.shape(value))


# Ops whose entries state no tangent


def transposed(gradient: Any, rule: Any, t: Any, out: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The tangent of an op, from its reverse rule. `gradient` is that of `paired`, which is linear in `d`."""
    if not isinstance(out, tuple):
        return np.conj(gradient(_ones_for(out), rule, t, out, args, kwargs))
    found = gradient(tuple([_ones_for(each) for each in out]), rule, t, out, args, kwargs)
    return tuple([np.conj(each) for each in found])


def _ones_for(value: Any) -> Any:
    """An adjoint of ones. Any would do but zeros, which a rule may take for something unselected."""
    return np.ones(np.shape(value), np.result_type(value, 0.0))[()]


def paired(d: Any, rule: Any, t: Any, out: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The inner product of what `rule` makes of `d` with the tangents of the inputs."""
    return _inner_product(rule(d, out, *args, **kwargs), t)


def _inner_product(gradient: Any, t: Any) -> Any:
    if t is None:
        return 0.0
    if not isinstance(t, (list, tuple)):
        return np.sum(np.real(gradient * t))
    total = 0.0
    for n in range(len(t)):
        total = total + _inner_product(gradient[n], t[n])
    return total


# Users' rules, and copies. Each pair is the twin of one in `opaque`.


def by_rule(op: Any, rule: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Pushforward]:
    inputs, result, saved, saved_keywords = call_ruled(op, args, kwargs)

    def pushforward(shadows: Shadows, given: Sequence[Any]) -> Any:
        if all(_is_unreached(nest, shadows, given[n + 2]) for n, nest in enumerate(inputs)):
            return None
        tangents = tuple([gather(nest, shadows, given[n + 2], True) for n, nest in enumerate(inputs)])
        return plant(result, shadows, _fitted(op, rule(tangents, *saved, **saved_keywords), saved[0]))

    return result.value, pushforward


def _is_unreached(nest: Nest, shadows: Shadows, t: Any) -> bool:
    if nest.parts is None:
        return shadows.find(nest.value, t) is None
    return all(_is_unreached(inner, shadows, shadows.get(nest.value, key)) for key, inner in nest.parts.items())


def by_elementwise_rule(op: Any, rule: Callable[..., Any], given: Sequence[Any], out: Any, /, *args: Any) -> Any:
    tangents = tuple([as_result(t, arg) for t, arg in zip(given, args, strict=True)])
    return as_result(_fitted(op, rule(tangents, out, *args), out), out)


def _fitted(op: Any, t: Any, out: Any) -> Any:
    if t is None or not is_inexact(out) or np.shape(t) == np.shape(out):
        return t
    own, shape = np.shape(t), np.shape(out)
    if broadcasts_to(own, shape):
        return spread(t, shape)
    raise Refusal(
        f"the rule for `{name_of(op)}` returned a tangent of shape {own} for a result of shape {shape}",
        "Its first parameter is a tuple, with one tangent for each positional argument. Return the result's tangent.",
    )


def by_copy(value: Any, deep: bool) -> tuple[Any, Pushforward]:
    original, twin = with_copy(value, deep)
    return twin.value, lambda shadows, given: _carry(original, twin, shadows, given[0])


def _carry(source: Nest, made: Nest, shadows: Shadows, t: Any) -> Any:
    if made.parts is None and not isinstance(made.value, np.ndarray):
        return t
    if source.value is made.value:
        return None
    if made.parts is None:
        found = shadows.find(source.value, None)
        return None if found is None else shadows.assign(made.value, found)
    for key, inner in (source.parts or {}).items():
        shadows.put(made.value, key, _carry(inner, made.parts[key], shadows, shadows.get(source.value, key)))
    return None
