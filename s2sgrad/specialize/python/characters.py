"""Take a string apart before a loop that reads its characters, since a kernel can hold a list of them.

for i in range(len(dna)):            bases = list(dna)
    x = dna[i]               ->      for i in range(len(dna)):
                                         x = bases[i]
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir.editing import is_call, spliced
from s2sgrad.ir.nodes import Const, Effects, Loop, Node, Op, Region, Role, Value, defining
from s2sgrad.ir.types import OBJECT, SCALAR, TEXT, Type
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.specializer import Specializer


def list_characters(program: Program, function: Region) -> Region:
    def visit(s: Specializer, region: Region) -> Region:
        nodes: list[Node] = []
        for node in region.nodes:
            if isinstance(node, Loop):
                nodes += _rewritten(s, node, function)
            else:
                nodes.append(node.map_regions(lambda inner: visit(s, inner)))
        return replace(region, nodes=tuple(nodes))

    if not any(map(_takes_a_character, function.ops())):
        return function
    return program.heap.settle(lambda: visit(Specializer(program.setting), function))


def _takes_a_character(op: Op) -> bool:
    if not is_call(op, operator.getitem):
        return False
    text, index = (arg.type for arg in op.args)
    return text.only(TEXT) and text.cls is str and not text.active and index.only(SCALAR) and index.is_integer


def _rewritten(s: Specializer, loop: Loop, function: Region) -> list[Node]:
    """What a branch or a loop gave is left alone, since it may have no value."""
    texts = dict.fromkeys(op.args[0] for op in loop.ops() if _takes_a_character(op))
    s.origin, s.statement, s.nodes = loop.origin, loop.statement, []
    lists: dict[Value, Value] = {}
    for number, text in enumerate(texts):
        if isinstance(text, Const) or (text in loop.free and (text.op is not None or text in function.params)):
            site = s.heap.site(("characters", loop.key, number), list)
            type = Type(OBJECT, sites=frozenset({site}))
            s.heap.store(type, EVERY, Type(TEXT, cls=str))
            lists[text] = s.emit(list, [text], type, effects=Effects(allocates=site))
            lists[text].name = f"{text.name or 'text'}_characters"
    changed = {op.key: [new] for op in loop.ops() if (new := _on_list(op, lists)) is not None}
    return [*s.nodes, loop.map_regions(lambda body: spliced(body, changed))]


def _on_list(op: Op, lists: Mapping[Value, Value]) -> Op | None:
    if not (_takes_a_character(op) or is_call(op, len)) or (items := lists.get(op.args[0])) is None:
        return None
    is_load = op.function is not len
    effects = Effects(reads=items.type.sites, raises=is_load)
    return defining(replace(op, args=(items, *op.args[1:]), effects=effects, rule=Role.LOAD if is_load else None))
