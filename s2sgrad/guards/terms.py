"""The terms of a guard: paths to values among the arguments and globals, and conditions on those values."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Term:
    def walk(self) -> Iterator[Term]:
        """This term, and all those inside it."""
        yield self
        for value in vars(self).values():
            for each in value if type(value) is tuple else (value,):
                if isinstance(each, Term):
                    yield from each.walk()

    def given(self, arguments: Sequence[Term]) -> Term:
        """The same term, with these in the place of the arguments."""

        def rewritten(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(rewritten, value))
            return value.given(arguments) if isinstance(value, Term) else value

        return dataclasses.replace(self, **{name: rewritten(value) for name, value in vars(self).items()})


# Paths


@dataclass(frozen=True)
class Argument(Term):
    position: int

    def given(self, arguments: Sequence[Term]) -> Term:
        return arguments[self.position]


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """A term for any object.

    No text of the user's is ever written into a check, which refers to it by a name of its own.
    """

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)

    def walk(self) -> Iterator[Term]:
        yield self

    def given(self, arguments: Sequence[Term]) -> Term:
        return self


@dataclass(frozen=True)
class Outer(Term):
    """A global in a namespace, or an attribute of a module or a class. It is `ABSENT` if there is none."""

    home: Constant
    name: str


@dataclass(frozen=True)
class Part(Term):
    """An item, an attribute or the contents of a cell, as `parts.part` reads it."""

    holder: Term
    key: Constant
    is_plain: bool = False
    """A subscript or an attribute gives the same, since the class and the length of the holder are checked first."""
    in_dict: bool = False
    """It can only be in the holder, which is a dict, or in its `__dict__`."""


@dataclass(frozen=True, eq=False)
class Each(Term):
    """The variable of a `ForEach`."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def given(self, arguments: Sequence[Term]) -> Term:
        return self


@dataclass(frozen=True)
class Call(Term):
    function: Constant
    args: tuple[Term, ...]


@dataclass(frozen=True)
class ListOf(Term):
    items: tuple[Term, ...]


@dataclass(frozen=True)
class Starred(Term):
    """All the items of an iterable, in a `ListOf`."""

    iterable: Term


def call(function: Callable[..., Any], *args: Term) -> Call:
    return Call(Constant(function), args)


# Conditions


@dataclass(frozen=True)
class Compare(Term):
    left: Term
    operator: str
    """The operator, as Python spells it."""
    right: Term


@dataclass(frozen=True)
class HasClass(Term):
    subject: Term
    cls: Constant


class Extent(NamedTuple):
    """The lengths that an axis may have: `least` alone, or any from there up."""

    least: int = 0
    is_exact: bool = False


@dataclass(frozen=True)
class IsArray(Term):
    """The subject is a plain NumPy array."""

    subject: Term
    dtype: np.dtype[Any]
    axes: tuple[Extent, ...]


@dataclass(frozen=True)
class ClassesAmong(Term):
    iterable: Term
    classes: Constant
    """A frozen set."""


@dataclass(frozen=True)
class ForEach(Term):
    iterable: Term
    item: Each
    condition: Term


@dataclass(frozen=True)
class AllOf(Term):
    conditions: tuple[Term, ...]


@dataclass(frozen=True)
class OneOf(Term):
    """The subject meets one of these conditions. A check reads it only once."""

    subject: Term
    conditions: tuple[Term, ...]


@dataclass(frozen=True)
class Not(Term):
    condition: Term


@dataclass(frozen=True)
class OnCode(Term):
    """A condition on the user's code, or on the rules, and not on data. An export has those built in."""

    condition: Term


def is_same(subject: Term, value: Any) -> Term:
    return Compare(subject, "is", Constant(value))


def equals(subject: Term, value: Any) -> Term:
    return Compare(subject, "==", Constant(value))


def conjuncts(condition: Term) -> Iterator[Term]:
    """Conditions that all hold exactly when this one does, as simple as they can be."""
    if isinstance(condition, AllOf) or (isinstance(condition, OneOf) and len(condition.conditions) == 1):
        for each in condition.conditions:
            yield from conjuncts(each)
    else:
        yield condition
