"""The extension points: what the core, or one extension, asks of another without importing it.

Each is called like any function. `handlers.handles` gives it its meaning, and a point whose body raises needs one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from s2sgrad.frontend import language
from s2sgrad.ir.nodes import Op, Value
from s2sgrad.ir.types import Type
from s2sgrad.rules.registry import Entry
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.frames import Binding
from s2sgrad.specialize.core.handlers import extension_point

if TYPE_CHECKING:
    from types import CellType, CodeType

    from s2sgrad.specialize.core.specializer import Specializer

# Calls


@extension_point
def call(s: Specializer, callee: Value, arguments: Arguments) -> Value:
    """Call a value, which may be a closure, a bound method or an object."""
    raise NotImplementedError


@extension_point
def call_starred(s: Specializer, callee: Value, args: Sequence[Value], labels: Sequence[str | None]) -> Value:
    """Call a value on arguments that are labelled `None`, with a keyword, `"*"` or `"**"`."""
    raise NotImplementedError


@extension_point
def intercept_call(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """The result of a call to any known function, if its arguments or its surroundings change what it means."""
    return None


@extension_point
def call_registered(s: Specializer, function: Any, entries: Sequence[Entry], arguments: Arguments) -> Value:
    """Call an op that has these entries in the registry."""
    raise NotImplementedError


@extension_point
def call_library(
    s: Specializer,
    function: Any,
    arguments: Arguments,
    *,
    writes: bool = False,
    form: bool = False,
    numeric: bool = False,
) -> Value:
    """Call code that is not read, and for which no entry fits.

    `writes`: it is known to change an argument. `form`: the op has a rule, but not for these arguments. `numeric`: it
    gives a number or an array.
    """
    raise NotImplementedError


@extension_point
def must_inline(s: Specializer, code: CodeType, arguments: Arguments) -> bool:
    """Whether a Python function must be read even if nothing that it is given depends on a source."""
    return False


@extension_point
def leaves_sight(s: Specializer, values: Sequence[Value]) -> None:
    """Hear that these are given to a call that is resolved at run time."""


# Items and attributes


@extension_point
def get_item(s: Specializer, holder: Value, key: Value) -> Value:
    """`holder[key]`"""
    raise NotImplementedError


@extension_point
def set_item(s: Specializer, holder: Value, key: Value, value: Value) -> Value:
    """`holder[key] = value`"""
    raise NotImplementedError


@extension_point
def fixed_items(s: Specializer, sequence: Value) -> list[Value] | None:
    """Each item of a sequence whose length is known and small."""
    return None


@extension_point
def index_array(s: Specializer, array: Value, index: Value) -> Value:
    """`array[index]`"""
    raise NotImplementedError


@extension_point
def assign_into_array(s: Specializer, array: Value, index: Value, value: Value) -> Value:
    """`array[index] = value`"""
    raise NotImplementedError


@extension_point
def update_array(s: Specializer, name: str, array: Value, operand: Value) -> Value:
    """`array += operand`, if the name is "add", and so on."""
    raise NotImplementedError


@extension_point
def get_member(s: Specializer, receiver: Value, name: str) -> Value | None:
    """`receiver.name`, if an extension models the receiver."""
    return None


@extension_point
def set_member(s: Specializer, receiver: Value, name: str, value: Value) -> Value | None:
    """`receiver.name = value`, if an extension models the receiver."""
    return None


@extension_point
def call_member(s: Specializer, receiver: Value, name: str, arguments: Arguments) -> Value | None:
    """`receiver.name(...)`, if an extension models the receiver."""
    return None


@extension_point
def as_iterable(s: Specializer, value: Value) -> Value:
    """What a loop over this value really runs over."""
    return value


@extension_point
def never_suppresses(s: Specializer, manager: Value) -> bool:
    """Whether `with` on this manager needs no handler for exceptions."""
    return False


# Variables and loops


@extension_point
def read_cell(s: Specializer, cell: Value | CellType, name: str) -> Value:
    """Read a variable that a closure shares."""
    raise NotImplementedError


@extension_point
def write_cell(s: Specializer, cell: Value | CellType, name: str, value: Value) -> None:
    """Assign a variable that a closure shares."""


@extension_point
def as_named(s: Specializer, value: Value) -> Value:
    """What stands for a value from when the user gives it a name."""
    return value


@extension_point
def as_assigned(s: Specializer, binding: Binding, value: Value) -> Value:
    """What this variable of the user's is given in place of the value."""
    return value


@extension_point
def build_loop(s: Specializer, sequence: Value, item: Type, trip: Callable[[Value], Value], going: Value) -> object:
    """`Builder.loop`, which an extension may help to carry its variables."""
    return s.loop(sequence, item, trip, going)


@extension_point
def run_apart(s: Specializer, lines: Sequence[language.Line]) -> bool:
    """Whether statements that may not be reached have been left to a call that is resolved at run time."""
    return False


@extension_point
def run_retyped(s: Specializer, steps: Sequence[language.Step]) -> bool:
    """Whether the rest of a block has been left to such a call, which will know the types of its variables."""
    return False


# Activity and events


@extension_point
def follows_sources(s: Specializer) -> bool:
    """Whether anything can depend on a source here. Outside the block of a gradient tape, nothing does."""
    return True


@extension_point
def reads_source(s: Specializer, function: Value) -> bool:
    """Whether the value is a function that reads a source from a global variable."""
    return False


@extension_point
def op_added(s: Specializer, op: Op) -> None:
    """Hear of each op as it is built."""


@extension_point
def container_made(s: Specializer, made: Value) -> None:
    """Hear of each new container or object that can change."""
