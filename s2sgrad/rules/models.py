"""Models: what the methods of a library's objects mean, in terms of the fields that `runtime.models` lists.

A model is never instantiated. Its methods are inlined with the library's own object as `self`, which may also be a
constant. So they read its fields and call functions, but never each other through `self`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from s2sgrad.rules.define import is_active, is_literal, order
from s2sgrad.rules.registry import REGISTRY, key_of
from s2sgrad.runtime import models, sparse_storage

MODELS: dict[str, type[Model]] = {}
KINDS_GIVEN: dict[Hashable, Callable[..., str | None]] = {}


class Model:
    kind: ClassVar[str]
    constants: ClassVar[frozenset[str]] = frozenset()
    """The attributes that no number in the fields moves."""
    is_algebra: ClassVar[bool] = False
    """Whether its sums, products and powers, and its quotients by a number, are of its own kind."""
    mutators: ClassVar[frozenset[str]] = frozenset()
    """The methods that change the object."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            MODELS[cls.kind] = cls

    def __getattr__(self, name: str) -> Any:
        return attribute(self, name)


def model_of(cls: type | None) -> type[Model] | None:
    if cls is None or issubclass(cls, Model):
        return cls
    if (kind := models.kind_of(cls)) is None:
        return None
    if kind not in MODELS:
        REGISTRY.find(cls)  # loads the family that holds its model
    return MODELS.get(kind + models.BY_ENTRY if models.is_editable(cls) else kind)


def gives(kind: str | Callable[..., str | None], *ops: Any) -> None:
    """Declare the kind of object that these ops make of constants, so that it is known when it meets a source.

    A function takes each argument as its kind, if it has one, and otherwise as `analysis.result_types` describes it.
    """
    for op in ops:
        KINDS_GIVEN[key_of(op)] = kind if callable(kind) else lambda *args, **kwargs: kind


def may_vary(value: Any) -> bool:
    """Whether this derivative, or one that will be taken of it, may move the value."""
    return is_active(value) or (order() > 1 and not is_literal(value))


def surely(condition: bool) -> bool:
    """Whether the types alone make it true."""
    return is_literal(condition) and condition


def pinned_back(d: Any, out: Any, carrier: Any, value: Any) -> Any:
    return d


def pinned_forward(t: Any, out: Any, carrier: Any, value: Any) -> Any:
    return t


# The compiler gives the functions below their meaning. Their bodies say what that is.


def kind_of(value: Any) -> Any:
    """The kind of object that this is known to be."""
    return models.kind_of(type(value))


def is_by_entry(value: Any) -> bool:
    """Whether this is known to be a sparse matrix in `lil` or `dok` format."""
    return models.is_editable(value)


def attribute(instance: Any, name: str) -> Any:
    """An attribute that the model does not define: a field, a constant, or something that has no rule."""
    return getattr(instance, name)


def settled(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a function that must know the kinds of its arguments, compiling it at run time if they show only then."""
    return function(*args)


def may_be_written(array: Any) -> bool:
    """Whether anything in the function may write to the memory of this array."""
    return True


def rehearsal(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose result is a constant, and which may sort the sparse matrices that it is given."""
    return sparse_storage.rehearsed(function, *args, **kwargs)


def lends(arrays: Any, matrix: Any) -> Any:
    """The sparse matrix itself, which was made of arrays without a copy. Sorting it writes to these of them."""
    return matrix
