"""Write the core language for one function: its variables, and the list of steps under construction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gast

from s2sgrad.frontend import language
from s2sgrad.frontend.source import Definition
from s2sgrad.ir.syntax import Method

Syntax = Any
"""A gast node."""


class Writer:
    def __init__(self, definition: Definition, consumers: frozenset[str]) -> None:
        self.definition, self.consumers = definition, consumers
        """The names of the functions that are lowered together with a generator expression that they use up."""
        self.steps: language.Body = []
        self.size = 0
        self.refusals: list[language.Refuse] = []
        self.captured = set(definition.code.co_freevars)
        self.variables = {name: name for name in map(self.mangle, _local_names(definition.node))}
        self.variables.update({name: name for name in definition.code.co_freevars})
        self._serial = 0

    def add(self, step: language.Step) -> None:
        self.size += 1
        self.steps.append(step)

    @contextmanager
    def into(self, steps: language.Body) -> Iterator[language.Body]:
        outer, self.steps = self.steps, steps
        yield steps
        self.steps = outer

    def collect(self, write: Callable[[], object]) -> language.Body:
        with self.into([]) as steps:
            write()
        return steps

    def fresh(self, name: str = "$") -> str:
        """A variable that no name in the source can mean."""
        self._serial += 1
        return f"{name}.{self._serial}"

    def mangle(self, name: str) -> str:
        private = name.startswith("__") and not name.endswith("__")
        return self.definition.private_prefix + name if private else name

    def call(self, node: Syntax, function: Any, *args: language.Operand) -> language.Temporary:
        return self.call_value(node, language.Literal(function), list(args), [None] * len(args))

    def call_value(
        self, node: Syntax, callee: language.Operand, args: list[language.Operand], labels: list[str | None]
    ) -> language.Temporary:
        target = language.Temporary()
        self.add(language.Call(self.definition.span(node), target, callee, args, labels))
        return target

    def attribute(self, node: Syntax, holder: language.Operand, name: str) -> language.Temporary:
        return self.call(node, getattr, holder, language.Literal(name))

    def call_method(
        self, node: Syntax, holder: language.Operand, name: str, *args: language.Operand
    ) -> language.Temporary:
        return self.call(node, Method(name), holder, *args)

    def read(self, node: Syntax, variable: str) -> language.Temporary:
        target = language.Temporary()
        self.add(language.Read(self.definition.span(node), target, variable))
        return target

    def assign(self, node: Syntax, variable: str, value: language.Operand | None) -> None:
        self.add(language.Assign(self.definition.span(node), variable, value))

    def read_name(self, node: Syntax, name: str) -> language.Temporary:
        name = self.mangle(name)
        if name in self.variables:
            return self.read(node, self.variables[name])
        target = language.Temporary()
        self.add(language.ReadGlobal(self.definition.span(node), target, name))
        return target

    def assign_name(self, node: Syntax, name: str, value: language.Operand | None) -> None:
        name = self.mangle(name)
        if name in self.variables:
            self.assign(node, self.variables[name], value)
        elif value is None:
            self.refuse(node, f"the global `{name}` is deleted", "Assign None to it instead.")
        else:
            self.add(language.AssignGlobal(self.definition.span(node), name, value))

    def branch(
        self,
        node: Syntax,
        condition: language.Operand,
        then: Callable[[], object],
        otherwise: Callable[[], object] = list,
    ) -> None:
        self.add(language.Branch(self.definition.span(node), condition, self.collect(then), self.collect(otherwise)))

    def refuse(self, node: Syntax, problem: str, advice: str) -> language.Operand:
        refusal = language.Refuse(self.definition.span(node), problem, advice)
        self.refusals.append(refusal)
        self.add(refusal)
        return language.Literal(None)


def bound_names(target: Syntax) -> list[str]:
    return [node.id for node in gast.walk(target) if isinstance(node, gast.Name) and isinstance(node.ctx, gast.Store)]


def _local_names(function: Syntax) -> set[str]:
    """The code object cannot tell: since Python 3.12 it also lists the variables of comprehensions."""
    if isinstance(function, gast.GeneratorExp):
        return {".0"}
    arguments = function.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg]
    names = {parameter.id for parameter in parameters if parameter is not None}
    global_names: set[str] = set()
    pending = list(function.body) if isinstance(function.body, list) else [function.body]
    while pending:
        match node := pending.pop():
            case gast.Name(ctx=gast.Store() | gast.Del()):
                names.add(node.id)
            case gast.Global():
                global_names.update(node.names)
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                names.add(node.name)
            case gast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case gast.comprehension():
                pending += [node.iter, *node.ifs]
            case gast.Lambda():
                pending.append(node.args)
            case _:
                if isinstance(node, (gast.MatchAs, gast.MatchStar, gast.MatchMapping)):
                    names.add(node.rest if isinstance(node, gast.MatchMapping) else node.name)
                pending.extend(gast.iter_child_nodes(node))
    return names - global_names - {None}
