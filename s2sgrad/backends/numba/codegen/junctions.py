"""Where paths meet: each variable that differs between them gets a phi node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

from s2sgrad.backends.numba.emit.arithmetic import scalars_of
from s2sgrad.backends.numba.emit.emitter import Block, Emitter
from s2sgrad.backends.numba.emit.values import SPELLED, Kind, assembled, classes_of, kind_of, unified

Variables = dict[Any, Any]


class Junction:
    """Collects paths, whose last blocks stay open until it is known what kinds of value they must give."""

    def __init__(self, e: Emitter) -> None:
        self._e = e
        self.paths: list[tuple[Block, Variables]] = []

    def arrive(self, variables: Variables) -> None:
        if self._e.block is not None:
            self.paths.append((self._e.block, variables))
            self._e.block = None

    def kinds(self, names: Mapping[Any, Any] | None = None) -> dict[Any, Kind]:
        """The kind of each variable that all paths give. One whose values have nothing in common is no longer read."""
        found = {}
        for name in self.paths[0][1] if names is None else names:
            if all(name in variables for _, variables in self.paths):
                kinds = [kind_of(variables[name]) for _, variables in self.paths]
                if (kind := reduce(lambda a, b: None if a is None else unified(a, b), kinds)) is not None:
                    found[name] = kind
        return found

    def widened(self, kinds: Mapping[Any, Kind]) -> dict[Any, Kind]:
        """These kinds, made to hold what the paths give too."""
        joint = {name: unified(kinds[name], kind) for name, kind in self.kinds(kinds).items()}
        return {name: kind for name, kind in joint.items() if kind is not None}

    def join(self) -> Variables | None:
        """Go on after it, with these variables; or `None` if no path arrives."""
        e = self._e
        if len(self.paths) < 2:
            e.block, variables = self.paths[0] if self.paths else (None, None)
            return variables
        first, *others = (variables for _, variables in self.paths)
        alike = {name: value for name, value in first.items() if all(each.get(name, e) is value for each in others)}
        with self.meeting(self.kinds({name: None for name in first if name not in alike})) as merged:
            return alike | merged

    @contextmanager
    def meeting(self, kinds: Mapping[Any, Kind], *metadata: str) -> Iterator[Variables]:
        """Open the block in which the paths meet. More may arrive meanwhile, as at the head of a loop.

        The `metadata` goes with the jumps of those.
        """
        e, head, early = self._e, self._e.new_block(), len(self.paths)
        phis = [e.new_scalar(cls) for cls in classes_of(tuple(kinds.values()))]
        e.enter(head)
        scalars = iter(phis)
        yield {name: assembled(kind, scalars) for name, kind in kinds.items()}
        if len(self.paths) > early and self.widened(kinds) != kinds:
            return  # a loop finds that it must be written again
        current, columns = e.block, []
        for position, (block, variables) in enumerate(self.paths):
            e.block = block
            given = scalars_of(e, tuple(variables[name] for name in kinds), tuple(kinds.values()))
            columns.append([f"[{scalar.text}, %{block.label}]" for scalar in given])
            e.jump(head, *(metadata if position >= early else ()))
        rows = zip(phis, *columns, strict=True)
        head.lines[:0] = [f"{phi.text} = phi {SPELLED[phi.cls]} {', '.join(row)}" for phi, *row in rows]
        e.block = current
