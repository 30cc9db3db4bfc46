"""Sources that `wrt` gives by the name of a local, closed-over or global variable."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Role, Value
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import NUMBER
from s2sgrad.specialize import variables, watching
from s2sgrad.specialize.builder import Local

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Binding, Frame, Specializer


@dataclass(frozen=True)
class Wanted:
    code: CodeType
    locals: list[str]
    outer: dict[str, Scoped]

    @classmethod
    def among(cls, function: FunctionType, names: Sequence[str], *, only_if_read: bool) -> Wanted:
        """A global that the function does not read may yet be read by a helper."""
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        own = [name for name in dict.fromkeys(names) if name in (*code.co_varnames, *code.co_cellvars)]
        known = {*_globals_read(code), *(() if only_if_read else function.__globals__), *cells} - {*own}
        return cls(
            code, own, {name: Scoped(name, cells.get(name, function.__globals__)) for name in names if name in known}
        )

    def __contains__(self, name: object) -> bool:
        return name in self.locals or name in self.outer

    def value_of(self, name: str) -> Any:
        return variables.current_value(self.outer[name])


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


class Named:
    """What one pass over the function has seen of them."""

    def __init__(self) -> None:
        self.assignments: dict[str, list[Op]] = {}
        self._code: CodeType | None = None
        self._names: dict[Binding, str] = {}

    def want(self, s: Specializer, wanted: Wanted) -> dict[str, tuple[Value, Any]]:
        """For each variable from outside: its value on entry, and that of this call."""
        self._code, self.assignments = wanted.code, {name: [] for name in wanted.locals}
        return {name: (variables.as_source(s, each), wanted.value_of(name)) for name, each in wanted.outer.items()}

    def entered(self, s: Specializer, frame: Frame) -> None:
        if frame.function.code is not self._code:
            return
        for name in self.assignments:
            binding = s.binding(frame, name)
            if not isinstance(binding, Local):
                advice = "That closure could assign it unseen. Give the closure another name for the value."
                s.refuse(f"the source `{name}` is shared with a closure that is stored or passed on", advice)
            self._names[binding] = name

    def assigned(self, s: Specializer, binding: Binding, value: Value) -> Value:
        """What the variable is given in place of `value`: the same, with an adjoint of its own if it is a source."""
        if not self._names or not isinstance(binding, Local) or binding not in self._names:
            return value
        name = self._names[binding]
        if value in s.virtuals:
            return s.refuse(f"the source `{name}` is a function or an iterator", "A source is a number or a nest.")
        (own,) = s.emit_many(syntax.same, [value], [value.type.widened()], rule=Role.SAME)
        watching.activate(s, own)
        if not own.type.only(NUMBER):
            s.heap.share(own.type)
        assert own.op is not None
        self.assignments[name].append(own.op)
        return own
