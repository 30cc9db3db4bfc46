"""What the methods of a pandas Series or DataFrame mean. `runtime.tables` tells where the numbers go."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.annotations import Array, DType, Option
from s2sgrad.rules.define import is_active, order, unsupported
from s2sgrad.rules.models import Model, kind_of, may_be_written, settled, surely
from s2sgrad.runtime import labels, tables
from s2sgrad.runtime.models import followed, pinned, plainly, typed

_TO_NUMPY, _SELECT_DTYPES, _ASTYPE, _CLIP, _MAP = map(Method, ("to_numpy", "select_dtypes", "astype", "clip", "map"))
_REPLACE = Method("replace")
_VALUES, _T = Attribute("values"), Attribute("T")


def may_move(value: Any) -> bool:
    """Whether it may be, or hold, a float that this derivative or a later one moves. The compiler answers."""
    return True


def is_table(value: Any) -> Any:
    return kind_of(value) == "Series" or kind_of(value) == "DataFrame"


def _rank(table: Any) -> Any:
    return 1 if kind_of(table) == "Series" else 2


def numbers(table: Any) -> Any:
    if is_active(table):
        plainly(tables.require_current, table)
        return table._s2sgrad_numbers
    if order() > 1:
        plainly(tables.require_constant, table)
    return typed(plainly(labels.numbers_in, table), np.float64, _rank(table))


def as_array(table: Any, view: Any = None) -> Any:
    """The numbers of a table that depends on a source. `view` is the array that pandas gives for them."""
    array = np.array(numbers(table), plainly(tables.array_of, table if view is None else view, _rank(table)).dtype)
    if view is not None:
        plainly(tables.lent, array, view)
        if may_be_written(array):
            plainly(tables.protect, array, view)
    return array


def picked(values: Array, places: Any, rank: int, missing: float = 0.0) -> Any:
    return np.concatenate((np.full(1, missing), np.ravel(values)))[typed(places, np.intp, rank)]


def holding(rank: int, real: Any, computed: Array, varies: Any = True) -> Any:
    """What pandas gave, with the derivatives of what a rule has computed."""
    values = pinned(np.asarray(computed, np.float64)[()], plainly(tables.confirmed, real, computed, varies))
    if rank == 0:
        return values
    return followed("Series" if rank == 1 else "DataFrame", real, _s2sgrad_numbers=values)


def placed(rank: Option, plan: Any, values: Array) -> Any:
    """The result of a plan. With no `rank`, running the code tells what it is, and it may be a constant."""
    if rank is not None:
        return holding(rank, plan.real, picked(values, plan.places, rank), plainly(np.greater, plan.places, 0))
    if not plainly(np.any, plan.places):
        return plan.real
    found = int(plainly(tables.rank_of, plan.real))
    return placed(0, plan, values) if found == 0 else placed(1, plan, values) if found == 1 else placed(2, plan, values)


# Ops that move numbers


def _gathered(nest: Any, flags: Any) -> Any:
    """The numbers that may move in a nest, in a row. `flags` hears of each part in turn whether it has any."""
    plainly(list.append, flags, may_move(nest))
    if not may_move(nest):
        if order() > 1:
            plainly(tables.require_constant, nest)
        return np.zeros(0)
    if is_table(nest):
        return np.ravel(numbers(nest))
    if surely(isinstance(nest, (dict, list, tuple))):
        found = np.zeros(0)
        for item in nest.values() if isinstance(nest, dict) else nest:
            found = np.concatenate((found, settled(_gathered, item, flags)))
        return found
    return np.ravel(np.asarray(nest, np.float64))


def _planned(planner: Any, op: Any, args: Any, kwargs: Any) -> Any:
    flags = plainly(list)
    values = np.concatenate((_gathered(args, flags), _gathered(kwargs, flags)))
    return plainly(planner, op, flags, args, kwargs), values


def moved(rank: Option, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    plan, values = _planned(tables.moving, op, args, kwargs)
    return placed(rank, plan, values)


def made(rank: int, cls: Any, /, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    table = moved(rank, cls, data, *args, **kwargs)
    if surely(isinstance(data, np.ndarray)):
        plainly(tables.made_of, table, data, may_be_written(data))
    return table


def edited(op: Any, table: Any, /, *args: Any, **kwargs: Any) -> None:
    plan, values = _planned(tables.editing, op, (table, *args), kwargs)
    computed = picked(values, plan.places, _rank(table))
    numbers = plainly(tables.confirmed, table, computed, plainly(np.greater, plan.places, 0))
    object.__setattr__(table, "_s2sgrad_numbers", pinned(computed, numbers))


def updated(op: Any, table: Any, other: Any) -> Any:
    """`table += other`, if the op is `add`."""
    edited(tables.take_over, table, op(table, other))
    return table


def assign_through(table: Any, indexer: str, key: Any, value: Any) -> None:
    edited(tables.assign, table, indexer, key, value)


@dataclass
class Indexer:
    """Stands for `.loc`, `.iloc`, `.at` or `.iat`."""

    table: Any
    name: str

    def __getitem__(self, key: Any) -> Any:
        return moved(_rank_of_part(self.table, key, self.name == "iloc"), tables.select, self.table, self.name, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        edited(tables.assign, self.table, self.name, key, value)


def _rank_of_part(table: Any, key: Any, by_position: bool) -> Any:
    if surely(isinstance(key, slice)) or (kind_of(key) == "Series" and not by_position):
        return _rank(table)
    return None


# Ops that pair cells by their labels


def _spread(rank: int, real: Any, operands: Any, position: int, options: Any, axis: Option) -> Any:
    """What one operand gives to each cell of the result."""
    operand = operands[position]
    if is_table(operand):
        return picked(numbers(operand), plainly(tables.aligning, real, operands, position, options), rank, np.nan)
    if may_move(operand) or surely(isinstance(operand, (int, float))):
        array = np.asarray(operand)
        return array[:, None] if axis is not None and plainly(tables.along, operand, real, axis) else array
    if order() > 1:
        plainly(tables.require_constant, operand)
    return typed(plainly(tables.spread, real, operands, position, options), np.float64, rank)


def _rank_among(a: Any, b: Any) -> Any:
    return 2 if kind_of(a) == "DataFrame" or kind_of(b) == "DataFrame" else 1


def mapped(op: Any, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of each cell, whose other arguments have no labels."""
    return holding(_rank(table), plainly(op, table, *args, **kwargs), op(numbers(table), *args, **kwargs))


def mapped_twice(op: Any, table: Any) -> Any:
    """A function of each cell that has two results."""
    real, computed = plainly(op, table), op(numbers(table))
    return holding(_rank(table), real[0], computed[0]), holding(_rank(table), real[1], computed[1])


def combined(op: Any, a: Any, b: Any) -> Any:
    return _combined(op, plainly(op, a, b), (a, b), None, None, None)


def _combined(op: Any, real: Any, operands: Any, fill_value: Any, axis: Option, level: Option) -> Any:
    rank, options = _rank_among(operands[0], operands[1]), plainly(tables.pairing_options, fill_value, axis, level)
    a, b = _spread(rank, real, operands, 0, options, axis), _spread(rank, real, operands, 1, options, axis)
    if fill_value is not None:
        a, b = np.where(np.isnan(a), fill_value, a), np.where(np.isnan(b), fill_value, b)
    return holding(rank, real, op(a, b))


def _arithmetic(name: str, op: Any, is_reflected: bool = False) -> Any:
    method, formula = Method(name), (lambda a, b: op(b, a)) if is_reflected else op

    def combine(self: Any, other: Any, *, axis: Option = None, level: Option = None, fill_value: Any = None) -> Any:
        real = plainly(tables.called, method, self, other, axis=axis, level=level, fill_value=fill_value)
        return settled(_combined_pair, formula, real, self, other, fill_value, axis, level)

    return combine


def _combined_pair(op: Any, real: Any, a: Any, b: Any, fill_value: Any, axis: Option, level: Option) -> Any:
    return _combined(op, real, (a, b), fill_value, axis, level)


def product(a: Any, b: Any) -> Any:
    real = plainly(operator.matmul, a, b)
    right = numbers(b)[typed(plainly(tables.inner_order, a, b), np.intp, 1)] if is_table(b) else np.asarray(b)
    result = (numbers(a) if is_table(a) else np.asarray(a)) @ right
    if np.ndim(result) == 0:
        return holding(0, real, result)
    if not plainly(tables.is_table, real):
        return result
    return holding(1, real, result) if np.ndim(result) == 1 else holding(2, real, result)


# Reductions


def _reduced(method: Any, skipping: Any, plain: Any, table: Any, axis: Option, skipna: bool, options: Any) -> Any:
    real, values = plainly(method, table, axis=axis, skipna=skipna, **options), numbers(table)
    if kind_of(table) == "Series" or axis is None:
        return holding(0, real, skipping(values, **options) if skipna else plain(values, **options))
    along = 0 if plainly(tables.is_by_column, axis) else 1
    return holding(1, real, skipping(values, along, **options) if skipna else plain(values, along, **options))


def _numeric(table: Any, numeric_only: bool) -> Any:
    return (
        moved(2, _SELECT_DTYPES, table, ["number", "bool"]) if kind_of(table) == "DataFrame" and numeric_only else table
    )


def _reduction(name: str) -> Any:
    method, skipping, plain = Method(name), getattr(np, f"nan{name}"), getattr(np, name)

    def reduce(self: Any, axis: Option = 0, skipna: bool = True, numeric_only: bool = False) -> Any:
        return _reduced(method, skipping, plain, _numeric(self, numeric_only), axis, skipna, {})

    def spread(self: Any, axis: Option = 0, skipna: bool = True, ddof: int = 1, numeric_only: bool = False) -> Any:
        return _reduced(method, skipping, plain, _numeric(self, numeric_only), axis, skipna, {"ddof": ddof})

    return spread if name in ("var", "std") else reduce


def _scan(name: str, function: Any, neutral: float) -> Any:
    method = Method(name)

    def scan(self: Any, axis: Option = 0) -> Any:
        values, along = numbers(self), 0 if plainly(tables.is_by_column, axis) else 1
        gaps = np.isnan(values)
        totals = np.where(gaps, np.nan, function(np.where(gaps, neutral, values), along))
        return holding(_rank(self), plainly(method, self, axis=axis), totals)

    return scan


def _indexer(name: str) -> Any:
    return property(lambda self: Indexer(self, name))


class Table(Model):
    """What a Series and a DataFrame have in common, besides the methods that `specialize.interop.pandas` lists."""

    values = property(lambda self: as_array(self, plainly(_VALUES, self)))
    loc, iloc, at, iat = map(_indexer, ("loc", "iloc", "at", "iat"))
    T = property(lambda self: moved(_rank(self), _T, self))

    add, sub, mul, truediv, pow, mod = (
        _arithmetic(name, getattr(operator, name)) for name in ("add", "sub", "mul", "truediv", "pow", "mod")
    )
    radd, rsub, rmul, rtruediv, rpow = (
        _arithmetic(f"r{name}", getattr(operator, name), True) for name in ("add", "sub", "mul", "truediv", "pow")
    )
    subtract, multiply, div, divide, rdiv = sub, mul, truediv, truediv, rtruediv
    sum, mean, prod, min, max, median, var, std = map(
        _reduction, ("sum", "mean", "prod", "min", "max", "median", "var", "std")
    )
    cumsum, cumprod = _scan("cumsum", np.cumsum, 0.0), _scan("cumprod", np.cumprod, 1.0)
    cummax = _scan("cummax", lambda values, axis: np.maximum.accumulate(values, axis), -np.inf)
    cummin = _scan("cummin", lambda values, axis: np.minimum.accumulate(values, axis), np.inf)

    def __getitem__(self, key: Any) -> Any:
        return moved(_rank_of_part(self, key, False), operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        edited(operator.setitem, self, key, value)

    def __delitem__(self, key: Any) -> None:
        edited(operator.delitem, self, key)

    def to_numpy(self, dtype: DType = None, copy: bool = False) -> Any:
        return as_array(self, plainly(_TO_NUMPY, self, dtype, copy))

    def astype(self, dtype: DType) -> Any:
        real = plainly(_ASTYPE, self, dtype)
        plainly(tables.require_floats, real)
        return holding(_rank(self), real, numbers(self))

    def replace(self, to_replace: Any, value: Any) -> Any:
        if is_active(to_replace) or may_move(value):
            unsupported("for a `replace` by what depends on a source, unlike `where`")
        real, values = plainly(_REPLACE, self, to_replace, value), numbers(self)
        replaced = typed(plainly(labels.numbers_in, real), np.float64, _rank(self))
        return holding(_rank(self), real, np.where(replaced == values, values, replaced), replaced == values)

    def abs(self) -> Any:
        return mapped(abs, self)

    def dot(self, other: Any) -> Any:
        return self @ other

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def pct_change(self, periods: int = 1) -> Any:
        return self / self.shift(periods) - 1

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        real, result = plainly(_CLIP, self, lower, upper), self
        result = result if lower is None else np.maximum(result, lower)
        result = result if upper is None else np.minimum(result, upper)
        return holding(_rank(self), real, numbers(result))

    def pipe(self, func: Any, /, *args: Any, **kwargs: Any) -> Any:
        return func(self, *args, **kwargs)


class Series(Table):
    kind = "Series"

    def __iter__(self) -> Any:
        yield from self.tolist()

    def tolist(self) -> Any:
        return as_array(self).tolist()

    to_list = tolist

    def items(self) -> Any:
        return zip(self.index, self.tolist())  # noqa: B905

    def to_dict(self) -> Any:
        return dict(self.items())

    def item(self) -> Any:
        return as_array(self).item()

    def apply(self, func: Any, args: Any = (), **kwargs: Any) -> Any:
        if surely(isinstance(func, np.ufunc)):
            return func(self)
        return moved(1, tables.like, self, [func(cell, *args, **kwargs) for cell in self])

    def map(self, func: Any) -> Any:
        if kind_of(func) == "Series" or surely(isinstance(func, dict)):
            if is_active(self):
                unsupported("for keys that depend on a source")
            return moved(1, _MAP, self, func)
        return moved(1, tables.like, self, [func(cell) for cell in self])


class DataFrame(Table):
    kind = "DataFrame"

    def __iter__(self) -> Any:
        yield from self.columns

    def items(self) -> Any:
        for position, label in enumerate(self.columns):
            yield label, self.iloc[:, position]

    def iterrows(self) -> Any:
        for position, label in enumerate(self.index):
            yield label, self.iloc[position]
