"""The instructions that a kernel uses for memory. They exist only in native code.

A *grid* is an array as a kernel holds it: an address, a `.shape`, and `.strides` counted in elements. Indexing one
checks nothing and no one counts references to it, so the kernel spells out each check, and takes its memory from
*pools* that it rewinds at the start of a trip. All that memory belongs to the `memory.Frame` of the call.
The modules of `codegen` teach these functions to Numba.
"""

from __future__ import annotations

from typing import Any

MISSING = -1
"""Each length of a grid that stands for no array, such as an adjoint that nothing has reached."""


def grid(array: Any, present: bool = True) -> Any:
    """An argument of the kernel, as a grid."""


def grid_at(address: int, dtype: type, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> Any:
    """The grid at an address. Its rows follow each other unless `strides` say otherwise."""


def window(whole: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> Any:
    """Part of a grid, which starts `offset` elements into it. If `strides` lack the last, it is that of the whole."""


def address(of: Any) -> Any:
    """Where a grid starts."""


def described(of: Any) -> Any:
    """The address of a grid, its lengths and its strides, from which Python can find its elements."""


def open_memory(frame: int, block: Any) -> Any:
    """The pool that lasts for the whole call. It starts with the bytes of `block`, and asks the frame for more."""


def pool(memory: Any) -> Any:
    """A pool that gets its bytes from another."""


def rewind(pool: Any) -> None:
    """Let a pool hand out its bytes again."""


def spare(pools: tuple[Any, ...], *lowered: Any) -> Any:
    """The first of the pools from which none of these grids was taken, rewound."""


def taken(memory: Any) -> Any:
    """How many bytes a pool has handed out."""


def empty(pool: Any, dtype: type, shape: tuple[int, ...]) -> Any:
    """A new grid."""


def or_zeros(pool: Any, given: Any, shape: tuple[int, ...]) -> Any:
    """The given grid; or, if it is missing, new zeros of this shape."""


def from_python(memory: Any, request: int, dtype: type, shape: tuple[int, ...], *args: Any) -> Any:
    """The array with which the frame answers a request. Only the length of `shape` counts."""


def reserve(pool: Any, rows: int, width: int) -> Any:
    """The address of a new tape, with room for so many rows of `width` bytes."""


def with_room(pool: Any, tape: int, rows: int, width: int) -> Any:
    """A tape of so many rows, with room for one more. It moves whenever they come to a power of two."""


def record(tape: int, row: int, *numbers: Any) -> None:
    """Write a row, laid out as C lays out a structure."""


def recall(tape: int, row: int, *classes: type) -> Any:
    """The numbers in a row."""


def require(condition: bool, error: type[Exception]) -> None:
    """Raise unless the condition holds."""


def check_index(index: int, length: int) -> None:
    """Raise `IndexError` unless `0 <= index < length`."""


def wrapped(index: int, length: int, error: type[Exception] = IndexError) -> Any:
    """The position of an index that may count from the end, checked."""


def clamped(bound: int, length: int, least: int) -> Any:
    """The position of a slice's bound. `least` is -1 in a slice that runs backwards, and otherwise 0."""


def select(condition: bool, chosen: Any, otherwise: Any) -> Any:
    """A choice with no branch."""


def lanes(*limits: int) -> Any:
    """`range(*limits)` with no step, for a loop in which no trip touches an element that another writes."""


def seldom() -> None:
    """The loops that follow are not worth the time that making them fast would take."""


def count_chunks(grains: int, most: int) -> Any:
    """Into how many chunks a loop is cut: a power of two, and where that can be, no more than either number."""


def chunks(memory: Any, request: int, count: int) -> Any:
    """`range(count)`, for a loop whose trips other threads may run. They assign to no variable that outlives them."""


def border(length: int, chunk: int, count: int) -> Any:
    """Where a chunk starts: `length * chunk // count`, for a count that is a power of two."""


def summed(total: Any, term: Any) -> Any:
    """`total + term`, in a sum whose terms may be taken in any order."""


def zero_wins(product: Any, d: Any) -> Any:
    """`runtime.numbers.repair`, for scalars."""
