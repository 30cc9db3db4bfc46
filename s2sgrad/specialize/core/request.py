"""What to compile: a function, its arguments, and the derivative that is wanted of it."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, Protocol

from s2sgrad.errors import Origin
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import Known
from s2sgrad.options import Options
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.variables import anchor_of
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.signature import current_value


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
        return current_value(self.outer[name])


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


@dataclass(frozen=True)
class Parameter:
    name: str
    keyword: str | None = None
    sample: Any = None
    active: bool = False
    constant: Known | None = None
    is_direction: bool = False
    """Whether it holds the tangents of the sources, so that the function does not get it."""
    is_internal: bool = False
    """Generated code supplies it, with the type of `sample`."""
    is_optional: bool = False
    """Whether its default is `None`, though its placeholder says otherwise."""


class Unit(Protocol):
    """One derivative, with all the callees that are compiled for it while it runs. The driver provides it."""

    @property
    def notes(self) -> Notes:
        """What the extensions remember from piece to piece."""

    @property
    def options(self) -> Options: ...

    @property
    def namespace(self) -> dict[str, Any]:
        """The globals of the user's function."""

    @property
    def has_active_globals(self) -> bool:
        """Whether a piece that is compiled already stores a source in a global."""

    @property
    def has_active_text(self) -> bool:
        """Whether a piece that is compiled already makes text of a source."""

    @property
    def transposer(self) -> Any:
        """In forward mode, the gradient of `runtime.tangents.paired`, which transposes a reverse rule."""

    def workshop(self, origin: Origin) -> Any:
        """What compiles for the rule of the solver that is called there."""

    def runtime_call(self, call: CallSite) -> Any:
        """The object that generated code asks for the callee of a call that is resolved at run time."""


@dataclass(frozen=True)
class CallSite:
    """What is known ahead about a call that is resolved at run time. Its callee counts as the first argument."""

    origin: Origin = field(compare=False)
    labels: tuple[str | None, ...]
    activity: tuple[bool, ...]
    constants: tuple[Known | None, ...]
    is_in_try: bool = False
    forward: bool = False
    order: int = 1
    outer_sources: frozenset[tuple[int, str]] = frozenset()
    is_shared: bool = False
    """It is a call from one function of a package to another, whose code serves all such calls."""
    counts_on: str = ""
    """It is "number" if the result is taken for a number or an array, and "arrays" in the rule of an op on arrays."""


@dataclass(frozen=True)
class Request:
    function: Any
    """The function to compile, or `None` for a call resolved at run time, whose callee is the first parameter."""
    name: str
    origin: Origin
    parameters: Sequence[Parameter]
    options: Options
    unit: Unit
    wrt: Any = None
    """`options.wrt` for this form of call: positions among the `parameters`, and names of other variables."""
    wanted: Wanted | None = None
    """The sources that are not parameters."""
    outer_sources: frozenset[tuple[int, str]] = frozenset()
    """For a solver's callback: the variables that `wrt` names, by the `id` of their home and their name."""
    order: int = 1
    """How many derivatives are taken in all, counting those that will be taken of this one."""
    widened: bool = False
    """The code must serve lists of any length, axes shorter than 2 and either Boolean."""
    aliased: bool = False
    """The arguments and globals share memory in ways that matter."""
    loops_recursion: bool = True
    """Otherwise, a function that calls itself does so at run time, and each node of a tree has a type of its own."""
    counts_on: str = ""
    """That of the `CallSite`."""
    other_mode: Any = None
    """For a sparse Jacobian: what generated code asks for the same function's sweep in the other mode."""
    ends_in_kernels: bool = False
    """Whether the outermost derivative, of which this one becomes a part, has the native back end."""

    @property
    def nested(self) -> bool:
        """Whether it is the callee of a call that is resolved at run time."""
        return self.function is None

    @property
    def forward(self) -> bool:
        return self.options.is_forward

    @property
    def taping(self) -> bool:
        """Whether it is decorated with `function`, or is called from such a one."""
        return self.unit.options.transform.has_tapes

    @property
    def is_native(self) -> bool:
        """Code that will be differentiated again stays in Python."""
        return self.options.backend == "numba" and self.order == 1

    def like_source(self, position: int | str, args: Sequence[Any]) -> Any:
        """Something of the structure, shapes and dtypes of a source: an argument, or a variable from outside."""
        outer = self.wanted.outer if self.wanted is not None else {}
        source = args[position] if isinstance(position, int) else current_value(outer[position])
        return Nest(source).map(anchor_of)
