"""Write the conditions of a guard so that a person can read them."""

from __future__ import annotations

import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from s2sgrad.backends.python.expressions import literal
from s2sgrad.backends.python.names import is_name
from s2sgrad.export import addresses, conditions
from s2sgrad.export.values import Values, refuse_state
from s2sgrad.guards import terms
from s2sgrad.guards.checks import Guard
from s2sgrad.guards.parts import ABSENT, part
from s2sgrad.guards.terms import Term
from s2sgrad.runtime.shadows import Field


@dataclass
class Assumption:
    """A condition. One on the class of a value also has the `subject`, and for an array its `dtype` and `shape`."""

    test: str
    subject: str = ""
    cls: Any = None
    dtype: str = ""
    shape: list[int | str] = field(default_factory=list)


class Translator:
    def __init__(self, values: Values, passed: Sequence[str], hidden: Iterable[str] = (), *, exact: bool) -> None:
        """`passed` names the guard's arguments. `exact`: a missing key makes a condition false, and does not raise."""
        self._values, self._passed, self._hidden, self._exact = values, passed, {*passed, *hidden}, exact
        self._items: dict[Term, str] = {}

    def assumptions(self, guard: Guard) -> list[Assumption]:
        found = map(self._assumption, self._checked(guard))
        return list({assumption.test: assumption for assumption in found}.values())

    def array_arguments(self, assumption: Assumption) -> str:
        return f"{literal(assumption.dtype)}, {self.spell(tuple(assumption.shape))}"

    def support(self, name: str) -> str:
        return self._visible(self._values.helpers.support(name))

    def spell(self, value: Any) -> str:
        refuse_state(value)
        return self._visible(self._values.spell(value, type(value).__name__.lower()))

    def text(self, term: Term) -> str:
        text, visible = self.text, self._visible
        match term:
            case terms.Argument(position):
                return self._passed[position]
            case terms.Constant(value):
                return self.spell(value)
            case terms.Each():
                return self._items[term]
            case terms.Outer(home, name):
                if conditions.value_of(term) is ABSENT:
                    return self.spell(ABSENT)
                is_global = isinstance(home.value, dict)
                return self._values.variable(home.value, name, self._hidden) if is_global else f"{text(home)}.{name}"
            case terms.Part():
                return self._part(term)
            case terms.Call(function, args):
                return f"{text(function)}({', '.join(map(text, args))})"
            case terms.ListOf(items):
                return f"[{', '.join(map(text, items))}]"
            case terms.Starred(iterable):
                return f"*{text(iterable)}"
            case terms.Compare(left, operator, right):
                return (
                    f"{self._exactly(left) if right == terms.Constant(ABSENT) else text(left)} {operator} {text(right)}"
                )
            case terms.HasClass(subject, cls) if _is_hidden(cls.value):
                return f"{visible('type')}({text(subject)}).__qualname__ == {self.spell(cls.value.__qualname__)}"
            case terms.HasClass(subject, cls):
                return f"{visible('type')}({text(subject)}) is {text(cls)}"
            case terms.IsArray():
                return self._assumption(term).test
            case terms.ClassesAmong(iterable, classes):
                return f"{text(classes)}.issuperset({visible('map')}({visible('type')}, {text(iterable)}))"
            case terms.ForEach(iterable, item, condition):
                name = self._items.setdefault(item, f"_item{len(self._items) + 1}")
                return f"{visible('all')}({text(condition)} for {name} in {text(iterable)})"
            case terms.AllOf():
                return conjunction(map(text, terms.conjuncts(term)))
            case terms.OneOf(_, alternatives):
                return " or ".join(map(text, alternatives)) or "False"
            case terms.Not(condition):
                return f"not {text(condition)}" if isinstance(condition, terms.Call) else f"not ({text(condition)})"
        raise TypeError(f"{term} is nothing that an export checks")

    def _checked(self, guard: Guard) -> Iterator[Term]:
        return (each for each in terms.conjuncts(guard.term) if conditions.must_be_checked(each, self._values))

    def _assumption(self, condition: Term) -> Assumption:
        if isinstance(condition, terms.IsArray):
            shape = [least if is_exact else f"{least}+" if least else "any" for least, is_exact in condition.axes]
            array = Assumption("", self.text(condition.subject), np.ndarray, str(condition.dtype), shape)
            return replace(array, test=f"{self.support('is_array')}({array.subject}, {self.array_arguments(array)})")
        if isinstance(condition, terms.HasClass) and not _is_hidden(condition.cls.value):
            return Assumption(self.text(condition), self.text(condition.subject), condition.cls.value)
        return Assumption(self.text(condition))

    def _visible(self, expression: str) -> str:
        return self._values.module.visible(expression, self._hidden)

    def _exactly(self, path: Term) -> str:
        was_exact, self._exact = self._exact, True
        text, self._exact = self.text(path), was_exact
        return text

    def _part(self, term: terms.Part) -> str:
        holder, key = term.holder, term.key.value
        if isinstance(holder, terms.Constant) and isinstance(holder.value, types.CellType):
            return self._values.variable(holder.value, "", self._hidden)
        if (self._exact and not term.is_plain) or (type(key) is Field and not is_name(str(key))):
            return self.text(terms.call(part, holder, term.key))
        return self.text(holder) + (f".{key}" if type(key) is Field else f"[{self.spell(key)}]")


def conjunction(tests: Iterable[str]) -> str:
    return " and ".join(f"({test})" if " or " in test else test for test in tests) or "True"


def _is_hidden(cls: Any) -> bool:
    """A class written in C, such as that of a list's iterator, which no module offers."""
    return isinstance(cls, type) and cls.__module__ == "builtins" and addresses.address_of(cls) is None
