"""Print a guard as the one Python expression that runs before each call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from s2sgrad.guards import terms
from s2sgrad.guards.parts import ABSENT, class_attribute, part
from s2sgrad.guards.terms import Term
from s2sgrad.runtime.shadows import Field


@dataclass(frozen=True, eq=False)
class Guard:
    term: Term
    arity: int

    @cached_property
    def check(self) -> Callable[..., Any]:
        """The function of the arguments that gives the value of the term."""
        printer = _Printer()
        parameters = ", ".join(f"a{position}" for position in range(self.arity))
        code = compile(f"lambda {parameters}: {printer.text(self.term)}", "<s2sgrad guard>", "eval")
        function: Callable[..., Any] = eval(code, printer.namespace)
        return function

    def __call__(self, *args: Any) -> Any:
        return self.check(*args)


class _Printer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self._constants: dict[int, str] = {}
        self._variables: dict[Term, str] = {}
        self._serial = 0

    def text(self, term: Term) -> str:
        name, text = self._name, self.text
        match term:
            case terms.Constant(value):
                return repr(value) if type(value) is int and abs(value) < 256 else name(value)
            case terms.Argument(position):
                return f"a{position}"
            case terms.Outer() | terms.Part() | terms.Each() | terms.Call() if term in self._variables:
                return self._variables[term]
            case terms.Outer(home, key):
                reader = f"{text(home)}.get(" if isinstance(home.value, dict) else f"getattr({text(home)}, "
                return f"{reader}{name(key)}, {name(ABSENT)})"
            case terms.Part(holder, key, is_plain=True):
                return f"{text(holder)}.{key.value}" if type(key.value) is Field else f"{text(holder)}[{text(key)}]"
            case terms.Part(holder, key, in_dict=True):
                table = f"{text(holder)}.__dict__" if type(key.value) is Field else text(holder)
                return f"{table}.get({name(str(key.value)) if type(key.value) is Field else text(key)}, {name(ABSENT)})"
            case terms.Part(holder, key):
                return f"{name(part)}({text(holder)}, {text(key)})"
            case terms.Call(function, (terms.Constant(cls), terms.Constant(key))) if function.value is class_attribute:
                return self._member(cls, key)
            case terms.Call(function, args):
                return f"{text(function)}({', '.join(map(text, args))})"
            case terms.ListOf(items):
                return f"[{', '.join(map(text, items))}]"
            case terms.Starred(iterable):
                return f"*{text(iterable)}"
            case terms.Compare(left, operator, right):
                return (
                    f"{text(left)} {operator} {name(right.value) if isinstance(right, terms.Constant) else text(right)}"
                )
            case terms.HasClass(subject, cls):
                return f"type({text(subject)}) is {text(cls)}"
            case terms.IsArray():
                return " and ".join(self._array_tests(term))
            case terms.ClassesAmong(iterable, classes):
                return f"{text(classes)}.issuperset(map(type, {text(iterable)}))"
            case terms.ForEach(iterable, item, condition):
                among, variable = text(iterable), self._new_variable()
                return f"all({self._with(item, variable, [condition])} for {variable} in {among})"
            case terms.AllOf(conditions):
                return " and ".join(map(text, conditions)) or "True"
            case terms.OneOf():
                return self._one_of(term)
            case terms.Not(condition):
                return f"not ({text(condition)})"
            case terms.OnCode(condition):
                return text(condition)
        raise TypeError(f"{term} is no term of a guard")

    def _name(self, constant: Any) -> str:
        if id(constant) not in self._constants:
            self._constants[id(constant)] = f"c{len(self._constants)}"
            self.namespace[self._constants[id(constant)]] = constant
        return self._constants[id(constant)]

    def _member(self, cls: type, key: str) -> str:
        """`class_attribute`, written out for the bases that the class has now."""
        name, order = self._name, cls.__mro__
        tables = [name(vars(base)) for base in order if base is not object or key in vars(object)]
        found = "".join(f"{table}[{name(key)}] if {name(key)} in {table} else " for table in tables)
        afresh = f"{name(class_attribute)}({name(cls)}, {name(key)})"
        return f"({afresh} if {name(cls)}.__mro__ is not {name(order)} else {found}{name(ABSENT)})"

    def _new_variable(self) -> str:
        self._serial += 1
        return f"v{self._serial}"

    def _with(self, subject: Term, variable: str, alternatives: Sequence[Term]) -> str:
        outer, self._variables = self._variables, self._variables | {subject: variable}
        tests = " or ".join(map(self.text, alternatives))
        self._variables = outer
        return f"({tests or 'False'})"

    def _one_of(self, term: terms.OneOf) -> str:
        subject = self.text(term.subject)
        if subject.isidentifier():
            return self._with(term.subject, subject, term.conditions)
        variable = self._new_variable()
        return f"(({variable} := {subject}) is {variable} and {self._with(term.subject, variable, term.conditions)})"

    def _array_tests(self, term: terms.IsArray) -> Iterator[str]:
        array, dtype = self.text(term.subject), self._name(term.dtype)
        yield f"type({array}) is {self._name(np.ndarray)}"
        yield f"({array}.dtype is {dtype} or {array}.dtype == {dtype})"
        yield f"{array}.ndim == {len(term.axes)}"
        for n, (least, is_exact) in enumerate(term.axes):
            if least or is_exact:
                length = f"len({array})" if len(term.axes) == 1 else f"{array}.shape[{n}]"
                yield f"{length} {'==' if is_exact else '>='} {least}"
