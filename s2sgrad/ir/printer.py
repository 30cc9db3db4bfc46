"""The IR as text, for tests and for work on the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from s2sgrad.ir.nodes import UNDEFINED, Const, Op, Region, Value


def show(region: Region) -> str:
    numbers: dict[Value, int] = {}

    def spell(value: Value) -> str:
        if isinstance(value, Const):
            return "_" if value is UNDEFINED else getattr(value.value, "__name__", None) or repr(value.value)
        return f"%{value.name or ''}{numbers.setdefault(value, len(numbers))}"

    def listed(values: Iterable[Value]) -> str:
        return ", ".join(map(spell, values))

    def lines(region: Region, indent: str) -> Iterator[str]:
        yield f"{indent}({listed(region.params)}):"
        for node in region.nodes:
            what = node.function if isinstance(node, Op) else type(node)
            name = getattr(what, "__name__", None) or getattr(what, "name", what)
            assigned = f"{listed(node.results)} = " if node.results else ""
            yield f"{indent}  {assigned}{name}({listed(node.args)})"
            for inner in node.regions:
                yield from lines(inner, indent + "    ")
        yield f"{indent}  -> {listed(region.results)}".rstrip()

    return "\n".join(lines(region, ""))
