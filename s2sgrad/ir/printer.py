"""The IR as text, for tests and for work on the compiler.

    function(%x: float64[?] active @0):
      %y: float64[?] active @1 = sin(%x)  {reads @0; allocates @1; rule Elementwise}
      return %y

`@0` is an allocation site, `?` is a length that only the call shows, and `_` is the value of a path that gives none.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from s2sgrad.ir import syntax, types
from s2sgrad.ir.nodes import UNDEFINED, Const, Loop, Node, Op, Region, Value
from s2sgrad.ir.types import AllocationSite, Type

_KINDS = {
    types.NONE: "None",
    types.OBJECT: "object",
    types.TEXT: "text",
    types.INERT: "inert",
    types.FOREIGN: "foreign",
    types.ANY: "any",
    types.TAINTED: "tainted",
}


def show(function: Region, *, details: bool = True, culprit: Value | None = None) -> str:
    """The text of a function. Without `details`, types and effects are left out. A `culprit` is spelled `%CULPRIT`."""
    return "\n".join(_Printer(details, culprit).region(function, "function", "return", ""))


class _Printer:
    def __init__(self, details: bool, culprit: Value | None) -> None:
        self._details = details
        self._names: dict[Value, str] = {} if culprit is None else {culprit: "%CULPRIT"}
        self._taken: Counter[str] = Counter()
        self._numbers: dict[AllocationSite, int] = {}

    def region(self, region: Region, opening: str, closing: str, indent: str) -> Iterator[str]:
        yield f"{indent}{opening}({self._defined(region.params)}):"
        for node in region.nodes:
            assigned = f"{self._defined(node.results)} = " if node.results else ""
            yield f"{indent}  {assigned}{self._call(node)}{self._effects(node)}"
            for inner in node.inner_regions:
                yield from self.region(inner, "region", "yield", indent + "    ")
        if region.results:
            yield f"{indent}  {closing} {', '.join(map(self._value, region.results))}"

    def _call(self, node: Node) -> str:
        labels = node.labels if isinstance(node, Op) and node.labels else [None] * len(node.operands)
        prefixes = ["" if label is None else label if "*" in label else f"{label}=" for label in labels]
        args = ", ".join(prefix + self._value(arg) for prefix, arg in zip(prefixes, node.operands, strict=True))
        if isinstance(node, Op):
            return f"{_name_of(node.function)}({args})"
        flags = [name for name in ("conditional", "reverse", "records") if isinstance(node, Loop) and vars(node)[name]]
        return " ".join([f"{type(node).__name__.lower()}({args})", *flags])

    def _value(self, value: Value) -> str:
        if isinstance(value, Const):
            return "_" if value is UNDEFINED else _name_of(value.value)
        if value not in self._names:
            stem = value.name or ""
            self._names[value] = f"%{stem}{'.' * bool(stem)}{self._taken[stem]}".removesuffix(".0")
            self._taken[stem] += 1
        return self._names[value]

    def _defined(self, values: Iterable[Value]) -> str:
        return ", ".join(self._value(each) + (f": {self._type(each.type)}" if self._details else "") for each in values)

    def _type(self, type: Type) -> str:
        cls = type.object_class or type.cls
        kinds = [name if cls is None else cls.__name__ for kind, name in _KINDS.items() if type.may_be(kind)]
        if type.may_be(types.NUMBER):
            kinds.insert(0, _number(type))
        is_active = type.active or any(site.active for site in type.sites)
        return " ".join([" | ".join(kinds) or "nothing", *["active"] * is_active, *self._sites(type.sites)])

    def _sites(self, sites: Iterable[AllocationSite]) -> list[str]:
        return [f"@{n}" for n in sorted(self._numbers.setdefault(site, len(self._numbers)) for site in sites)]

    def _effects(self, node: Node) -> str:
        if not self._details or not isinstance(node, Op):
            return ""
        effects, rule = node.effects, node.rule
        touched = {"reads": effects.reads, "writes": effects.writes, "allocates": {effects.allocates} - {None}}
        facts = [" ".join([verb, *self._sites(filter(None, sites))]) for verb, sites in touched.items() if sites]
        facts += ["raises"] * effects.raises + ["observable"] * effects.observable
        if rule is not None:
            facts.append(f"rule {rule.name if isinstance(rule, enum.Enum) else type(rule).__name__}")
        return f"  {{{'; '.join(facts)}}}" if facts else ""


def _number(type: Type) -> str:
    dtypes = "number" if type.dtypes is None else "/".join(sorted(each.__name__ for each in type.dtypes))
    if type.only(types.SCALAR) or (type.shape == () and not type.may_be(types.ARRAY)):
        return dtypes
    axes = "..." if type.shape is None else ", ".join(str(n) if isinstance(n, int) else "?" for n in type.shape)
    return f"{dtypes or 'array'}[{axes}]"


def _name_of(thing: Any) -> str:
    """A name that stays the same from run to run, as an address would not."""
    if isinstance(thing, (syntax.Method, syntax.Attribute)):
        return f".{thing.name}"
    if isinstance(thing, syntax.Scoped):
        return f"outer.{thing.name}"
    if thing is None or thing is ... or isinstance(thing, (int, float, complex, str, bytes, slice)):
        return repr(thing)
    return str(getattr(thing, "__name__", None) or f"<{type(thing).__name__}>")
