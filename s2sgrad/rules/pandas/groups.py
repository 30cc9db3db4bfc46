"""The groups and windows of a pandas table that depends on a source, by keys that do not."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.ir.syntax import Method
from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import is_active, unsupported
from s2sgrad.rules.models import kind_of
from s2sgrad.rules.pandas.tables import moved, numbers, placed
from s2sgrad.rules.scipy import scatter  # noqa: F401 (it registers `summed`)
from s2sgrad.runtime import tables
from s2sgrad.runtime.models import plainly, typed
from s2sgrad.runtime.scipy.scatter import summed

_AGG, _TRANSFORM = Method("agg"), Method("transform")


def _totals(found: Any, values: Array) -> Any:
    return summed(values, typed(found.segments, np.intp, 1), int(found.size))


def _members(found: Any, table: Any) -> Any:
    return np.ravel(numbers(table))[typed(found.members, np.intp, 1)]


def _sum(found: Any, table: Any, ddof: int) -> Any:
    return _totals(found, _members(found, table))


def _mean(found: Any, table: Any, ddof: int) -> Any:
    return _sum(found, table, ddof) / typed(plainly(tables.sizes, found), np.float64, 1)


def _extreme(found: Any, table: Any, ddof: int) -> Any:
    return _mean(plainly(tables.extremes, found, table), table, ddof)


def _var(found: Any, table: Any, ddof: int) -> Any:
    deviations = _members(found, table) - _mean(found, table, ddof)[typed(found.segments, np.intp, 1)]
    return _totals(found, deviations * deviations) / typed(plainly(tables.sizes, found, ddof), np.float64, 1)


def _std(found: Any, table: Any, ddof: int) -> Any:
    variances = _var(found, table, ddof)
    return np.where(variances > 0, np.sqrt(np.where(variances > 0, variances, 1.0)), 0.0)


def _named(name: str, found: Any, table: Any) -> Any:
    if name == "sum":
        return _sum(found, table, 1)
    if name == "mean":
        return _mean(found, table, 1)
    if name == "min" or name == "max":
        return _extreme(found, table, 1)
    if name != "var" and name != "std":
        unsupported("for this function of the groups of pandas data")
    return _var(found, table, 1) if name == "var" else _std(found, table, 1)


def _result(table: Any, found: Any, values: Array) -> Any:
    return placed(1 if kind_of(table) == "Series" else None, found, values[1:])


def _reduction(name: str, formula: Any) -> Any:
    method = Method(name)

    def reduce(self: Any, *, numeric_only: bool = False, **options: Any) -> Any:
        real = plainly(tables.in_groups, self.table, self.steps, method, numeric_only=numeric_only, **options)
        found = plainly(tables.segmenting, self.table, self.steps, real, False, numeric_only)
        return _result(self.table, found, formula(found, self.table, options.get("ddof", 1)))

    return reduce


def _move(name: str) -> Any:
    method = Method(name)
    return lambda self, *args, **kwargs: moved(None, tables.in_groups, self.table, self.steps, method, *args, **kwargs)


def _query(name: str) -> Any:
    method = Method(name)
    return lambda self: plainly(tables.in_groups, self.table, self.steps, method)


def grouping(op: Any, table: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_active(args) or is_active(kwargs):
        unsupported("for groups whose keys depend on a source")
    return Groups(table, plainly(tables.extended, None, table, op, args, kwargs))


@dataclass
class Groups:
    """Stands for what `groupby`, `resample`, `rolling` or `expanding` gives."""

    table: Any
    steps: Any

    sum, mean = _reduction("sum", _sum), _reduction("mean", _mean)
    min, max = _reduction("min", _extreme), _reduction("max", _extreme)
    var, std = _reduction("var", _var), _reduction("std", _std)
    first, last, head, tail, shift, ffill, bfill, get_group = map(
        _move, ("first", "last", "head", "tail", "shift", "ffill", "bfill", "get_group")
    )
    size, count, ngroup, cumcount = map(_query, ("size", "count", "ngroup", "cumcount"))

    def __getitem__(self, key: Any) -> Any:
        return Groups(self.table, plainly(tables.extended, self.steps, self.table, operator.getitem, (key,), {}))

    def _column(self, name: str) -> Any:
        """Any other attribute."""
        plainly(tables.require_column, self.table, name)
        return self[name]

    def __iter__(self) -> Any:
        for key in plainly(tables.group_keys, self.steps, self.table):
            yield key, self.get_group(key)

    def agg(self, func: str) -> Any:
        return self._by_name(_AGG, func, False)

    aggregate = agg

    def transform(self, func: str) -> Any:
        return self._by_name(_TRANSFORM, func, True)

    def _by_name(self, method: Any, name: str, spreads: bool) -> Any:
        real = plainly(tables.in_groups, self.table, self.steps, method, name)
        found = plainly(tables.segmenting, self.table, self.steps, real, spreads, False)
        return _result(self.table, found, _named(name, found, self.table))
