"""What pandas does with the numbers in its tables. `runtime.labels` tells how those are carried.

Each op runs as pandas has it, which gives the labels, the values and the errors. To learn where it puts each number, it
runs again on copies that hold *marks* in the place of those that may depend on a source. What the rule then computes is
compared with what pandas did, so an option that the rule does not foresee is refused.
"""

from __future__ import annotations

import collections
import functools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.errors import Refusal
from s2sgrad.runtime.labels import CARRIED, KINDS, VARIES, columns_of, is_current, numbers_in, with_cells
from s2sgrad.runtime.models import kind_of
from s2sgrad.runtime.shadows import owner

ADVICE = "Call `.to_numpy()` on the pandas data first, and work with arrays."
_MARK = 15_392_771 * 2.0**28
"""The mark of the nth number is this plus n, which no data is likely to hold. In float32, n is lost."""
_SORTS = frozenset({"sort_values", "nlargest", "nsmallest", "drop_duplicates"})
_LENT: dict[int, tuple[weakref.ref[Any], Any]] = {}
"""The arrays in use that show the memory of a table, each with the view that it is a copy of, if it is one."""


class Plan(NamedTuple):
    """What pandas gives, and which of the numbers that it was given is in each cell, counted from 1; 0 is none."""

    real: Any
    places: Any


def is_table(value: Any) -> bool:
    return kind_of(type(value)) in KINDS


def _is_pandas(value: Any) -> bool:
    return type(value).__module__.startswith("pandas")


def rank_of(result: Any) -> int:
    return int(result.ndim) if is_table(result) else 0


def _numbers(result: Any) -> Any:
    return numbers_in(result) if is_table(result) else np.array(result if _is_real(result) else 0, float)


def _is_real(value: Any) -> bool:
    return isinstance(value, (float, int, np.floating, np.integer))


def _refusal(what: str) -> Refusal:
    return Refusal(f"{what} pandas data that depends on a source", ADVICE)


def array_of(data: Any, rank: int) -> Any:
    """A copy of the numbers in a table, of their own dtype."""
    array = np.array(data)
    if array.ndim != rank or array.dtype.kind not in "biuf":
        raise Refusal(
            f"this {type(data).__name__} meets a value that depends on a source, and is no plain table of real numbers",
            "Select its numeric columns, and call `.astype(float)` on them first.",
        )
    return array


def require_constant(value: Any) -> None:
    """Refuse a table that was taken for a constant, or an indexer or a grouping of one, if it carries numbers."""
    table = value if is_table(value) else getattr(value, "obj", None) if _is_pandas(value) else None
    if is_table(table) and is_current(table) and vars(table)[VARIES].any():
        raise _refusal("something that was made of constants has since become")


def require_current(table: Any) -> None:
    if not is_current(table):
        raise _refusal("a change that the compiler did not see was made to")


def confirmed(real: Any, computed: Any, varies: Any = True) -> Any:
    """The numbers of what pandas gave. Where they vary and are finite, they must be those that a rule has computed."""
    numbers = _numbers(real)
    codes = [column.dtype.kind for column in columns_of(real)] if is_table(real) else [np.asarray(real).dtype.kind]
    if "c" in codes or (varies is True and ("m" in codes or "M" in codes or not (is_table(real) or _is_real(real)))):
        raise _refusal("complex numbers or times are computed of")
    varies = np.broadcast_to(varies, numbers.shape)
    if is_table(real):
        vars(real)[VARIES] = varies & np.array([code in "fO" for code in codes], bool)
    if np.shape(computed) != numbers.shape:
        raise _refusal("there is no gradient for this form of an op on")
    compared = varies & np.isfinite(numbers)
    wanted, found = numbers[compared], np.asarray(computed)[compared]
    if not (np.abs(found - wanted) <= 1e-4 * (np.abs(wanted) + 1e-2 * np.max(np.abs(wanted), initial=1e-6))).all():
        raise _refusal("there is no gradient for this form of an op on")
    return numbers


# Ops that move numbers


def _marked(value: Any, flags: Iterator[bool], count: list[int]) -> Any:
    """A nest with marks in it. `flags` tells of each part in turn whether it may depend on a source."""
    if not next(flags):
        return value
    if isinstance(value, dict):
        return {key: _marked(item, flags, count) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_marked(item, flags, count) for item in value]
        return items if isinstance(value, list) else value._make(items) if hasattr(value, "_make") else tuple(items)
    marks = _MARK + count[0] + np.arange(1, np.size(value) + 1).reshape(np.shape(value))
    count[0] += marks.size
    if is_table(value):
        return with_cells(value, marks, vars(value)[VARIES] & ~np.isnan(vars(value)[CARRIED]))
    if np.iscomplexobj(value):
        raise _refusal("complex numbers are in")
    return np.where(np.isnan(value), np.nan, marks)[()] if np.result_type(value).kind == "f" else value


def _with_marks(args: tuple[Any, ...], kwargs: dict[str, Any], flags: list[bool]) -> Any:
    remaining, count = iter(flags), [0]
    return _marked(args, remaining, count), _marked(kwargs, remaining, count)


def _places(marked: Any) -> Any:
    places = np.nan_to_num(_numbers(marked) - _MARK, nan=0, posinf=0, neginf=0)
    return np.where((places > 0) & (places < 2**40), places, 0).astype(np.intp)


def _require_same_labels(real: Any, marked: Any) -> None:
    if is_table(real) and not (is_table(marked) and _same_labels(real, marked)):
        raise _moving_labels()


def _same_labels(a: Any, b: Any) -> bool:
    return a.ndim == b.ndim and all(left.equals(right) for left, right in zip(a.axes, b.axes, strict=True))


def _moving_labels() -> Refusal:
    return Refusal(
        "the labels of pandas data, or the keys by which it is selected, grouped or joined, depend on a source",
        "Wrap those in stop_gradient(...).",
    )


def _on_marks(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return op(*args, **kwargs)
    except (LookupError, TypeError, ValueError):  # it raised nothing on the numbers themselves
        raise _moving_labels() from None


def _plan(real: Any, marked: Any) -> Plan:
    _require_same_labels(real, marked)
    if not (is_table(real) or sys.modules["pandas"].api.types.is_scalar(real)):
        raise _refusal(f"this gives a {type(real).__name__}, which has no gradient, of")
    places = _places(marked)
    if not np.array_equal(_numbers(real)[places == 0], _numbers(marked)[places == 0], equal_nan=True):
        raise _refusal("there is no gradient for this form of an op on")
    return Plan(real, places)


def _refuse_functions(op: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """pandas would call them on the marks too."""
    given = (*args[3 if op is in_groups else 0 :], *kwargs.values())
    if any(callable(each) and not isinstance(each, type) and not hasattr(each, "axes") for each in given):
        raise Refusal(
            "a function is given to this op on pandas data that depends on a source",
            "Call the function yourself, and pass its result.",
        )


def moving(op: Callable[..., Any], flags: list[bool], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
    _refuse_functions(op, args, kwargs)
    real = op(*args, **kwargs)
    marked_args, marked_kwargs = _with_marks(args, kwargs, flags)
    if getattr(op, "name", None) in _SORTS:  # the numbers themselves decide on the rows
        rows = op(args[0].reset_index(drop=True), *args[1:], **_without(kwargs, "ignore_index")).index
        return Plan(real, _places(marked_args[0].iloc[rows]))
    return _plan(real, _on_marks(op, marked_args, marked_kwargs))


def _without(options: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key != name}


def select(table: Any, indexer: str, key: Any) -> Any:
    return getattr(table, indexer)[key]


def assign(table: Any, indexer: str, key: Any, value: Any) -> None:
    getattr(table, indexer)[key] = value


def set_attribute(table: Any, name: str, value: Any) -> None:
    if name not in ("name", "index", "columns") and name not in table.axes[-1]:
        raise _refusal("an attribute that is no column is set on")
    setattr(table, name, value)


def like(series: Any, cells: list[Any]) -> Any:
    return type(series)(cells, series.index, name=series.name)


def take_over(table: Any, result: Any) -> None:
    """What an op in place does with its result."""
    table._update_inplace(result.reindex_like(table))


def give_numbers(table: Any) -> None:
    """Have a constant table carry its numbers, before a source is written into it."""
    if not is_current(table):
        vars(table).update({CARRIED: numbers_in(table), VARIES: np.zeros(table.shape, bool)})


def editing(op: Callable[..., Any], flags: list[bool], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
    """Change the first argument."""
    _refuse_functions(op, args, kwargs)
    table, held = args[0], _held_elsewhere(args[0])
    marked_args, marked_kwargs = _with_marks(args, kwargs, flags)
    is_by_column = op in (operator.setitem, operator.delitem, set_attribute) and isinstance(args[1], str)
    keeps_memory = getattr(op, "name", None) == "insert" or (is_by_column and (table.ndim == 2 or op is set_attribute))
    shown = {} if keeps_memory else _shown_columns(table, marked_args[0], held)
    op(*args, **kwargs)
    _on_marks(op, marked_args, marked_kwargs)
    columns = columns_of(marked_args[0]) if shown else []
    if any(position >= len(columns) or not before.equals(columns[position]) for position, before in shown.items()):
        raise Refusal(
            "pandas data is changed in place while an array shows its memory",
            "Take `.to_numpy(copy=True)`, and make tables with `copy=True`.",
        )
    return _plan(table, marked_args[0])


def _held_elsewhere(table: Any) -> list[Any]:
    """The memory that pandas would write in place, and that an array made out of sight refers to."""
    blocks = [block for block in table._mgr.blocks if isinstance(block.values, np.ndarray)]
    owners = [owner(block.values) for block in blocks]
    counts = collections.Counter(map(id, owners))
    return [  # each block refers to it, as do its places in `owners` and the argument of the count
        owners[n]
        for n, block in enumerate(blocks)
        if not block.refs.has_reference() and sys.getrefcount(owners[n]) > 2 * counts[id(owners[n])] + 1
    ]


def _shown_columns(table: Any, marked: Any, held: list[Any]) -> dict[int, Any]:
    """The marks of the columns whose memory an array in use shows, by position. No other table may show it."""
    pandas = sys.modules["pandas"]
    if int(pandas.__version__.partition(".")[0]) < 3 and pandas.options.mode.copy_on_write is not True:
        raise Refusal(
            "pandas data is changed in place, and may be a view", "Set `pd.options.mode.copy_on_write = True`."
        )
    views = [view for array, kept in list(_LENT.values()) if (view := array() if kept is None else kept) is not None]
    views += held
    return {
        position: columns_of(marked)[position].copy()
        for position, column in enumerate(columns_of(table) if views else ())
        if column.dtype.kind in "fO" and any(np.shares_memory(column.values, view) for view in views)
    }


def lent(array: Any, view: Any = None) -> None:
    """Remember an array that shows the memory of a table, or that is a copy of such a `view`, while it is in use."""
    shown = array if view is None else view
    if isinstance(shown, np.ndarray) and not shown.flags.owndata and shown.dtype.kind == "f":
        _remember(array, view)


def _remember(array: Any, view: Any) -> None:
    _LENT[id(array)] = weakref.ref(array, functools.partial(_LENT.pop, id(array))), view


def protect(array: Any, view: Any) -> None:
    array.flags.writeable = view.flags.writeable and view.flags.owndata


def made_of(table: Any, array: Any, is_written: bool) -> None:
    """Where the two share their memory, neither may be written."""
    if not np.may_share_memory(table.values, array):
        return
    if is_written:
        raise Refusal("pandas data shares its memory with an array that is written", "Make it with `copy=True`.")
    _remember(owner(array), None)


# Ops that pair cells by their labels


def aligning(real: Any, operands: tuple[Any, ...], position: int, options: dict[str, Any]) -> Any:
    """For each cell of the result of an elementwise op, the place of the number that one table gives it."""
    table = operands[position]
    places = np.arange(1, table.size + 1).reshape(table.shape)
    others = [each for each in operands if is_table(each)]
    if all(_same_labels(each, real) for each in others):
        return places
    numbered = [
        type(each)(
            places if n == position else np.zeros(each.shape),
            **dict(zip(("index", "columns"), each.axes, strict=False)),
        )
        for n, each in enumerate(operands)
        if is_table(each)
    ]
    if len(numbered) != 2 or (numbered[0].ndim < numbered[1].ndim and options):
        raise _refusal("there is no gradient for this form of an op on")
    paired = numbered[0].add(numbered[1], **options) if options else numbered[0] + numbered[1]
    if not _same_labels(paired, real):
        paired = paired.reindex_like(real)
    return np.nan_to_num(numbers_in(paired)).astype(np.intp)


def spread(real: Any, operands: tuple[Any, ...], position: int, options: dict[str, Any]) -> Any:
    """What a constant operand gives to each cell of the result."""
    operand = operands[position]
    if is_table(operand):
        return np.append(np.nan, numbers_in(operand))[aligning(real, operands, position, options)]
    array = np.asarray(operand, float)
    return np.broadcast_to(array[:, None] if along(array, real, options.get("axis")) else array, real.shape)


def called(method: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """Call it with the options that are not `None`."""
    return method(*args, **{name: value for name, value in options.items() if value is not None})


def pairing_options(fill_value: Any, axis: Any, level: Any) -> dict[str, Any]:
    options = {"fill_value": None if fill_value is None else 0, "axis": axis, "level": level}
    return {name: value for name, value in options.items() if value is not None}


def along(operand: Any, real: Any, axis: Any) -> bool:
    """Whether a vector with no labels is paired with the rows of a DataFrame."""
    return real.ndim == 2 and np.ndim(operand) == 1 and axis in (0, "index", "rows")


def is_by_column(axis: Any) -> bool:
    return axis not in (1, "columns")


def inner_order(left: Any, right: Any) -> Any:
    """The rows of a table on the right of a product, in the order in which the left side meets them."""
    is_reordered = is_table(left) and not left.axes[-1].equals(right.index)
    return right.index.get_indexer(left.axes[-1]) if is_reordered else np.arange(len(right))


def require_floats(table: Any) -> None:
    if any(column.dtype.kind != "f" for column in columns_of(table)):
        raise _refusal("a dtype that is no float is given to")


# Groups and windows


class Segments(NamedTuple):
    """The places of some numbers of a table, the segment that each is in, and the segment of each cell of a result."""

    real: Any
    members: Any
    segments: Any
    places: Any
    size: int


def grouped(steps: tuple[Any, ...], table: Any) -> Any:
    """Repeat the calls that made a grouping or a window of a table."""
    for op, args, kwargs in steps:
        table = op(table, *args, **kwargs)
    return table


def extended(steps: Any, table: Any, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The steps of a grouping and one more, which is tried at once for the error that it may raise."""
    longer = (*(steps or ()), (op, args, dict(kwargs)))
    grouped(longer, table)
    return longer


def in_groups(table: Any, steps: tuple[Any, ...], op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return op(grouped(steps, table), *args, **kwargs)


def segmenting(table: Any, steps: tuple[Any, ...], real: Any, spreads: bool, numeric_only: bool) -> Segments:
    """A group is known by the mark of its last number. A result that `spreads` has a cell for each of the table's."""
    known = ~np.isnan(vars(table)[CARRIED])
    marks = _MARK + np.arange(1, table.size + 1).reshape(table.shape)
    if steps[0][0].name in ("rolling", "expanding"):
        return _windows(table, steps, real, known)
    groups = grouped(steps, with_cells(table, marks, vars(table)[VARIES].any(axis=0) & known))
    own = groups.transform(lambda group: group) if steps[0][0].name == "resample" else groups.shift(0)
    last = groups.transform("last")
    members, segments = _places(own).ravel(), _places(last).ravel()
    kept = (members > 0) & (segments > 0)
    marked = last if spreads else groups.last(numeric_only=numeric_only)
    _require_same_labels(real, marked)
    return Segments(real, members[kept] - 1, segments[kept], _places(marked), table.size + 1)


def _windows(table: Any, steps: tuple[Any, ...], real: Any, known: Any) -> Segments:
    (op, args, kwargs), *selections = steps
    if selections or len(args) > 1 or not {"window", "min_periods", "center", "closed"}.issuperset(kwargs):
        raise _refusal("there is no gradient for this kind of window over")
    rows = sys.modules["pandas"].Series(np.arange(len(table), dtype=float), table.index)
    windows = op(rows, *args[: op.name == "rolling"], **kwargs | {"min_periods": 0})
    starts, counts = np.nan_to_num(windows.min().values).astype(np.intp), windows.count().values.astype(np.intp)
    owners = np.repeat(np.arange(len(table)), counts)
    inside = np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    cells = np.arange(table.size).reshape(table.shape)
    members, segments = cells[inside].ravel(), cells[owners].ravel() + 1
    kept = known.ravel()[members]
    places = np.where(np.isnan(numbers_in(real)), 0, cells + 1)
    return Segments(real, members[kept], segments[kept], places, table.size + 1)


def sizes(found: Segments, less: int = 0) -> Any:
    return np.maximum(np.bincount(found.segments, minlength=found.size) - less, 1)


def extremes(found: Segments, table: Any) -> Segments:
    """Only the members that equal the result of their segment."""
    results = np.zeros(found.size)
    results[found.places] = numbers_in(found.real)
    kept = numbers_in(table).ravel()[found.members] == results[found.segments]
    return found._replace(members=found.members[kept], segments=found.segments[kept])


def group_keys(steps: tuple[Any, ...], table: Any) -> list[Any]:
    if steps[0][0].name in ("rolling", "expanding"):
        raise _refusal("a loop runs over the windows of")
    return [key for key, _ in grouped(steps, table)]


def require_column(table: Any, name: str) -> None:
    if table.ndim == 1 or name not in table.columns:
        raise _refusal(f"there is no gradient for `{name}` of the groups or windows of")
