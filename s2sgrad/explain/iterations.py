"""Find the loops that run until a test of a source tells them to stop. Such a loop is usually a solver."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from s2sgrad.errors import Origin, is_installed_file
from s2sgrad.ir.nodes import If, Loop, Op, Region, Value, merges
from s2sgrad.rules.callbacks import MEASURES
from s2sgrad.specialize.core.program import Program


def iterations_in(program: Program) -> list[Origin]:
    loops = (node for node in program.as_written.walk() if isinstance(node, Loop) and node.conditional)
    found = (loop.origin for loop in loops if any(program.heap.is_active(each.type) for each in _tested_by(loop)))
    return list({each.span: each for each in found if each and not is_installed_file(each.span.file)}.values())


def _tested_by(loop: Loop) -> Iterator[Value]:
    """The values in it that decide whether it goes on."""
    feeds: dict[Value, list[Value]] = defaultdict(list)
    for node in Region((loop,)).walk():
        for target, source in merges(node):
            feeds[target] += [source, *node.args[: isinstance(node, If)]]
        if isinstance(node, Op) and node.rule is None and node.function not in MEASURES:
            for result in node.results:
                feeds[result] += node.args if result.type.may_be_exact else ()
    pending, seen = [loop.following[0]], set()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            pending += feeds[value]
            yield value
