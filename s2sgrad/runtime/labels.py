"""The numbers in a pandas Series or DataFrame, which is called a *table*. Nothing here imports pandas.

A table that may depend on a source stays pandas' own, and carries a copy of its numbers as one array of its own shape.
Gradients pass through that copy. Text and dates are zeros in it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

KINDS = ("Series", "DataFrame")
CARRIED = "_s2sgrad_numbers"
"""The field that an object with no array of its own is given, once a number in it may depend on a source."""
VARIES = "_s2sgrad_varies"
"""The attribute of a table that tells which of its cells may depend on a source."""


def columns_of(table: Any) -> list[Any]:
    return [table] if table.ndim == 1 else [column for _, column in table.items()]


def _numbers_in_column(column: Any) -> Any:
    if column.dtype.kind in "biuf":
        is_plain = isinstance(column.dtype, np.dtype)
        return np.array(column.values, float) if is_plain else column.to_numpy(float, na_value=np.nan)
    if column.dtype != object:
        return np.zeros(len(column))
    return np.array([cell if isinstance(cell, (float, int, np.floating, np.integer)) else 0 for cell in column], float)


def numbers_in(table: Any) -> Any:
    if table.ndim == 1:
        return _numbers_in_column(table)
    return np.array([_numbers_in_column(column) for column in columns_of(table)]).T.reshape(table.shape)


def with_cells(table: Any, numbers: Any, chosen: Any) -> Any:
    """A copy of a table, with these numbers in the chosen cells."""

    def filled(column: Any, own: Any, mask: Any) -> Any:
        is_mixed = column.dtype == object
        return np.where(
            mask, own.astype(object) if is_mixed else own, column.values if is_mixed else numbers_in(column)
        )

    if table.ndim == 1:
        return (
            type(table)(filled(table, numbers, chosen), table.index, name=table.name) if chosen.any() else table.copy()
        )
    made = table.copy()
    for position in np.flatnonzero(chosen.any(axis=0)).tolist():
        made.isetitem(position, filled(table.iloc[:, position], numbers[:, position], chosen[:, position]))
    return made


def is_current(table: Any) -> bool:
    """Whether it carries numbers, and has not been changed since the call of a derivative that gave it those."""
    return CARRIED in vars(table) and np.array_equal(vars(table)[CARRIED], numbers_in(table), equal_nan=True)


def carrying(table: Any, numbers: Any) -> Any:
    """The table that holds these numbers. Those of a Jacobian fit no table, and come back as they are."""
    if np.shape(numbers) != table.shape:
        return numbers
    made = table.copy(deep=False)
    if CARRIED in vars(table) and not np.array_equal(numbers, numbers_in(table), equal_nan=True):
        made = with_cells(table, numbers, numbers != numbers_in(table))
    vars(made).update({CARRIED: numbers, VARIES: vars(table)[VARIES]})
    return made
