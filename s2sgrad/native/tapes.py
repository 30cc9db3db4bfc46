"""Typed tapes. All the rows that one loop records in one call of a kernel lie in one array of records."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import If, Loop, Region, Try, Value
from s2sgrad.native.checks import Deviation
from s2sgrad.native.forms import Array, Cells, Form, Number, Unsupported, form_of
from s2sgrad.native.settled import Settled


class Layout(Form):
    """The form of one loop's tape. Its parts are the row where it starts and the row where it stops."""

    def __init__(self, columns: list[Form], names: list[str]) -> None:
        self.columns = columns
        self.fields = [
            [f"{part}_{n}" for part in form.names(name)]
            for n, (name, form) in enumerate(zip(names, columns, strict=True))
        ]
        typed = [
            pair for form, own in zip(columns, self.fields, strict=True) for pair in zip(own, form.parts, strict=True)
        ]
        widest_first = sorted(typed, key=lambda pair: -np.dtype(pair[1]).itemsize)
        self.dtype = np.dtype(widest_first or [("unused", np.bool_)], align=True)

    @property
    def parts(self) -> tuple[type, ...]:
        return np.int64, np.int64

    def names(self, name: str) -> list[str]:
        return [f"{name}_start", f"{name}_stop"]

    def split(self, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, Tape):  # the forward loop ran in Python
            raise Deviation
        return value.start, value.stop


class Recording(Form):
    """A tape while it is written: its rows, and how many of them are in use."""

    @property
    def parts(self) -> tuple[type, ...]:
        return np.ndarray, np.int64

    def names(self, name: str) -> list[str]:
        return ["rows", "count"]


@dataclass(eq=False, slots=True)
class Tape:
    """The rows of one run of a loop. A backward loop in Python reads it as it would read a list."""

    layout: Layout
    rows: Mapping[Layout, np.ndarray[Any, Any]]
    start: int
    stop: int

    def __reversed__(self) -> Iterator[Any]:
        layout = self.layout
        own = self.rows[layout][self.start : self.stop][::-1]
        columns = [own[field].tolist() for fields in layout.fields for field in fields]
        for flat in zip(*columns, strict=True) if columns else [()] * len(own):
            parts = iter(flat)
            row = tuple(joined(form, parts, self.rows) for form in layout.columns)
            yield row[0] if len(row) == 1 else row


def joined(form: Form, parts: Iterator[Any], rows: Mapping[Layout, np.ndarray[Any, Any]]) -> Any:
    return Tape(form, rows, next(parts), next(parts)) if isinstance(form, Layout) else form.join(parts)


class Layouts:
    """The form of each value and tape in a function, on which the loop that records and the one that replays agree."""

    def __init__(self, function: Region, settled: Settled) -> None:
        self._recorder: dict[Value, Loop] = {}
        self._layouts: dict[Loop, Layout] = {}
        self._loops: dict[object, Loop] = {}
        self.settled = settled
        self._follow(function)

    def _follow(self, region: Region) -> None:
        for node in region.nodes:
            if isinstance(node, Loop) and node.replayed:
                self._pass_on(node.replayed, self._loops[node.mirror].recorded)
            for inner in node.regions:
                self._follow(inner)
                if isinstance(node, (If, Try)):
                    self._pass_on(node.results, inner.results)
            if isinstance(node, Loop) and node.records:
                self._loops[node.key] = self._recorder[node.results[-1]] = node

    def _pass_on(self, targets: tuple[Value, ...], sources: tuple[Value, ...]) -> None:
        for target, source in zip(targets, sources, strict=True):
            if source in self._recorder:
                self._recorder[target] = self._recorder[source]

    def of(self, tape: Value) -> Layout:
        loop = self._recorder[tape]
        if loop not in self._layouts:
            names = [value.name or "t" for value in loop.recorded]
            self._layouts[loop] = Layout(list(map(self._column, loop.recorded)), names)
        return self._layouts[loop]

    def form_of(self, value: Value, *, tracked: bool = False) -> Form:
        if value in self._recorder:
            return self.of(value)
        form = form_of(value.type, tracked=tracked)
        if isinstance(form, Number) and self.settled.has_identity(value.type):
            raise Unsupported("uses an array of no axes that has several names")
        if isinstance(form, Array) and form.shape is not None and self.settled.holds_for(value.type):
            return Cells(form.dtype, form.shape)
        return form

    def _column(self, value: Value) -> Form:
        form = self.form_of(value)
        if isinstance(form, Array):
            raise Unsupported(
                "must keep an array from each trip for the derivative, and its shape is not small and fixed"
            )
        return form
