"""The cells in which closures share variables."""

from __future__ import annotations

from types import CellType, ModuleType

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.frontend import language
from s2sgrad.guards.parts import CONTENTS, part
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Value
from s2sgrad.ir.types import OBJECT, Type
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Materialised
from s2sgrad.specialize.python import containers, outer_variables


@handles(protocol.read_cell)
def _read_cell(s: Specializer, cell: Value | CellType, name: str) -> Value:
    cell = _by_identity(s, cell, name)
    return (
        outer_variables.read(s, cell, name) if isinstance(cell, CellType) else containers.load(s, cell, Const(CONTENTS))
    )


@handles(protocol.write_cell)
def write_cell(s: Specializer, cell: Value | CellType, name: str, value: Value) -> None:
    cell = _by_identity(s, cell, name)
    if isinstance(cell, CellType):
        outer_variables.write(s, cell, name, value)
    elif value is not UNDEFINED or s.frame.is_generated:  # which may copy a gap from one variable to another
        containers.store(s, cell, Const(CONTENTS), value)


def _by_identity(s: Specializer, cell: Value | CellType, name: str) -> Value | CellType:
    """The cell as an object, if it may have another name. Code stays a constant."""
    if (
        not (s.setting.shares_cells and isinstance(cell, CellType))
        or (outer_variables.site_of(s, cell, name), EVERY) in s.exploded
    ):
        return cell
    value = part(cell, CONTENTS)
    return (
        cell if callable(value) or isinstance(value, ModuleType) else outer_variables.described(s, cell, f"{name}_cell")
    )


def new_cell(s: Specializer) -> Value:
    site = s.heap.site(s.point("cell"), CellType)
    return s.emit(CellType, [], Type(OBJECT, sites=frozenset({site})), effects=Effects(allocates=site))


def box_if_needed(s: Specializer, frame: Frame, name: str) -> None:
    if Local(frame.point, name) in s.setting.decisions.of(Materialised).boxed:
        cell = new_cell(s)
        cell.name = f"{name.partition('.')[0] or 'outer'}_cell"
        frame.scope[name] = cell


@handles(AnyOf(language.Renew))
def _renew(s: Specializer, step: language.Renew, frame: Frame) -> None:
    box_if_needed(s, frame, step.name)
