"""Calls in which a pandas Series or DataFrame, a *table*, meets a source. `rules.pandas` says what they mean.

What pandas makes of constants is known for a Series or a DataFrame where the ops that made it tell. If it only may be
one, it has a `labelled` site, and an op in which it meets a source is compiled when running the code has shown.
A table that is missed here is refused at run time, by `numbers.as_operand`.
"""

from __future__ import annotations

import copy
import inspect
import operator
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ANY, ARRAY, BOOL, FOREIGN, NUMBER, OBJECT, SCALAR, TAINTED, TEXT, Size, Type
from s2sgrad.rules.models import MODELS
from s2sgrad.rules.pandas import groups, tables
from s2sgrad.rules.registry import REGISTRY, Composite, Custom, Elementwise, Entry, NonDifferentiable
from s2sgrad.runtime import tables as runtime
from s2sgrad.runtime.labels import CARRIED
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.provenance import package_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop.mutation import name_set
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.ops.library_facts import module_of

Table = int | None
"""The rank of what is surely a table, 0 for what is no table, and `None` for what may be one."""

_SEEN = "tables"
"""The heap has a site for this point once the function is known to work with tables."""
_RANKS = {"Series": 1, "DataFrame": 2}
_MOVES_WITHIN = name_set(
    "asfreq at_time between_time bfill combine_first copy drop drop_duplicates dropna ffill fillna filter head mask "
    "nlargest nsmallest reindex reindex_like rename rename_axis repeat set_axis shift sort_index sort_values tail take "
    "truncate tz_convert tz_localize where transpose add_prefix add_suffix"
)
_MOVES_TO_FRAME = name_set("assign join melt merge pivot select_dtypes set_index to_frame")
_MOVES = _MOVES_WITHIN | _MOVES_TO_FRAME | name_set("get reset_index squeeze stack unstack xs")
"""The methods that only move cells."""
_EDITS = name_set("insert update")
_GROUPINGS = name_set("expanding groupby resample rolling")
_FLAT = name_set("between eq ge gt isin isna isnull le lt ne notna notnull rank round")
_QUERIES = _FLAT | name_set(
    "all any argmax argmin argsort count duplicated equals first_valid_index idxmax idxmin keys "
    "last_valid_index nunique"
)
"""The methods whose results are constants."""
_CONSTANTS = name_set("axes columns dtype dtypes empty hasnans index name ndim shape size")
_REDUCTIONS = name_set("max mean median min prod std sum var")
_KEEP_RANK = _MOVES_WITHIN | _FLAT | name_set("abs astype clip cumprod cumsum diff interpolate pct_change")
_GIVE_ARRAYS = name_set("item to_dict to_list to_numpy tolist values") | _CONSTANTS
_INDEXERS = name_set("at iat iloc loc")
_AS_METHODS = {
    name: name for name in _REDUCTIONS - {"median"} | name_set("cumprod cumsum repeat squeeze take transpose")
}
_AS_METHODS |= {"amax": "max", "amin": "min", "clip": "clip"}
"""The functions of NumPy that call the method of their argument."""
_BY_SUBSCRIPT = name_set("flip real rollaxis trim_zeros")
_MADE_OF_UFUNCS = name_set("accumulate around fix isneginf isposinf lambertw round softplus zeta")
_ARITHMETIC = name_set("add mod mul pow sub truediv")
_UPDATES = {id(getattr(operator, f"i{name}")): getattr(operator, name) for name in _ARITHMETIC}
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_LOGICAL = (operator.and_, operator.or_, operator.xor, operator.invert)


def _rank(value: Value) -> Table:
    if (model := kinds.model_in(value.type)) is not None:
        return _RANKS.get(model.kind, 0)
    type = value.type
    is_labelled = type.may_be(FOREIGN) and any(site.labelled for site in type.sites)
    return None if is_labelled or (type.may_be(OBJECT) and any(_is_table_site(site.cls) for site in type.sites)) else 0


def _is_followed(value: Value) -> bool:
    return bool(_rank(value)) and value.type.only(OBJECT)


def _is_of_pandas(cls: Any) -> bool:
    return package_of(getattr(cls, "__module__", None)) == "pandas"


def _name_of(function: Any) -> str:
    is_member = isinstance(function, (syntax.Method, syntax.Attribute))
    return str(function.name if is_member else getattr(function, "__name__", ""))


def _is_elementwise(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None and function.nout == 1
    is_operator = function is abs or function is pow or module_of(function) == "_operator"
    if not is_operator or function in (*_COMPARISONS, *_LOGICAL):
        return is_operator
    return any(isinstance(entry, Elementwise) for entry in REGISTRY.find(function))


# What pandas makes of constants


def _rank_given(function: Any, arguments: Arguments, has_tables: bool) -> Table:
    ranks = [None if value.type.may_be(ANY) and has_tables else _rank(value) for value in arguments.values]
    name = _name_of(function)
    if _is_of_pandas(function):
        is_whole_file = name.startswith("read_csv") and not {"chunksize", "iterator"} & arguments.named.keys()
        return 2 if is_whole_file else _RANKS.get(name)
    if not any(rank != 0 for rank in ranks):
        return None if any(_is_of_pandas(value.type.cls) for value in arguments.values[:1]) else 0
    if _is_elementwise(function):
        return None if None in ranks else max(rank or 0 for rank in ranks)
    first = ranks[0]
    if function is operator.getitem:
        return _rank_of_item(*arguments.values) if first != 0 else 0
    if not isinstance(function, (syntax.Method, syntax.Attribute)):
        is_handed = name in _AS_METHODS or name in _BY_SUBSCRIPT | _MADE_OF_UFUNCS or function is operator.matmul
        gives_array = package_of(module_of(function)) in ("numpy", "scipy", "math") and not is_handed
        return 0 if gives_array or (first == 1 and name in _REDUCTIONS) else None
    if name in _GIVE_ARRAYS or (first == 1 and name in _REDUCTIONS):
        return 0
    if isinstance(function, syntax.Method):
        return first if name in _KEEP_RANK and "inplace" not in arguments.named else None
    return 1 if first == 2 and not hasattr(sys.modules["pandas"].DataFrame, name) else None


def _rank_of_item(holder: Value, key: Value) -> Table:
    rank, is_label = _rank(holder), key.type.only(TEXT | SCALAR)
    if holder.op is not None and isinstance(holder.op.function, syntax.Attribute):
        indexer, table = holder.op.function.name, _rank(holder.op.args[0])
        if indexer in ("at", "iat") or (indexer == "iloc" and table == 1 and is_label):
            return 0
    if rank and (key.type.cls is slice or kinds.family(key.type) is list or _rank(key) == 1):
        return rank if key.type.object_class is not tuple else None
    return rank - 1 if rank and is_label else None


def on_constants(s: Specializer, function: Any, arguments: Arguments, result: Type) -> Type:
    """The type of what a library's call gives, with what is known of it as a table."""
    if "pandas" not in sys.modules or not result.only(FOREIGN):
        return result
    sites = frozenset(site for site in result.sites if not site.labelled)
    rank = _rank_given(function, arguments, (_SEEN, None) in s.heap.sites)
    if rank == 0:
        return replace(result, sites=sites)
    marker = s.heap.site(s.point("labelled"), None, labelled=True)
    cls = result.cls if rank is None else MODELS["Series" if rank == 1 else "DataFrame"]
    return replace(result, sites=sites | {marker}, cls=cls)


def _look(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """An op whose result is a constant. It stays where it is, since a table may be changed later."""
    return opaque.look(s, function, arguments, on_constants(s, function, arguments, opaque.foreign(s)), observable=True)


# Calls


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    if "pandas" not in sys.modules or s.backward or not arguments.values:
        return None
    values = arguments.values
    meets_table = any(_rank(value) != 0 for value in values)
    if meets_table or _is_of_pandas(function):
        s.heap.note(s.heap.site(_SEEN, None), "labelled")
    elif not any(_may_hide_table(s, value) or _holds_table(s, value) for value in values):
        return None
    if s.stack or not s.request.counts_on or not meets_table:
        return _call(s, function, arguments)
    is_lost = s.request.counts_on == "arrays" and _is_array_op(function) and any(map(_is_followed, values))
    result = None if is_lost else _call(s, function, arguments)
    if is_lost or (result is not None and result.type.may_be(OBJECT) and _rank(result) != 0):
        return s.refuse("pandas data came unforeseen from a call that is resolved at run time", runtime.ADVICE)
    return result


def _is_array_op(function: Any) -> bool:
    is_member = isinstance(function, (syntax.Method, syntax.Attribute))
    return is_member or _is_numeric(function) or module_of(function) == "_operator"


def _may_hide_table(s: Specializer, value: Value) -> bool:
    """Whether it is of unknown type, in the user's part of a function that works with tables."""
    is_users = bool(s.stack) and not s.frame.is_rule
    return is_users and value.type.may_be(ANY) and (_SEEN, None) in s.heap.sites


def _call(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    values = arguments.values
    if _is_of_pandas(function) and s.is_active(*values):
        return _call_pandas(s, function, arguments)
    if isinstance(function, syntax.Attribute) or (isinstance(function, syntax.Method) and _rank(values[0]) != 0):
        return None
    if function in (copy.copy, copy.deepcopy) and _is_followed(values[0]):
        return s.call(syntax.Method("copy"), values[0])
    if function is isinstance or function is hasattr:
        return _ask_class(s, function, *values) if len(values) == 2 and _rank(values[0]) else None
    if any(value.type.may_be(TAINTED) for value in values):
        return None
    entries = calls.entries_for(s, function)
    if _is_cut(function, entries):
        return _call_cut(s, function, arguments)
    if not s.is_active(*values):
        return _lend(s, function, arguments) if function is np.asarray else None
    is_operator = _is_elementwise(function) or function is operator.matmul or id(function) in _UPDATES
    is_array_method = isinstance(function, syntax.Method) and values[0].type.only(NUMBER)
    if not (is_operator or is_array_method or _reads_arrays(function, entries)):
        return None
    if _is_unsettled(s, values):
        return opaque.call_unseen(s, Const(function), arguments, is_syntax=True)
    if any(kinds.model_in(value.type) is not None and not _rank(value) for value in values):
        return _on_arrays(s, function, arguments)  # such as a sparse matrix, which reads a table as an array
    if any(value.type.may_be(OBJECT) and not (_rank(value) or kinds.family(value.type)) for value in values[:2]):
        return None if is_operator else _on_arrays(s, function, arguments)
    if (is_operator or function is np.matmul) and any(map(_rank, values)):
        return _operate(s, function, arguments)
    return None if is_operator else _call_numpy(s, function, arguments)


def _is_unsettled(s: Specializer, values: list[Value]) -> bool:
    """Whether only running the code tells which of these are tables, or what they hold.

    With no stack, this op is all of a call that is compiled at run time, so it has shown that already.
    """
    return bool(s.stack) and any(_rank(value) is None or kinds.is_dynamic(s, value.type) for value in values)


def _holds_table(s: Specializer, value: Value) -> bool:
    """Whether it is a list or a tuple with a table in it that depends on a source."""
    return kinds.family(value.type) is list and any(_is_table_site(site.cls) for site in s.heap.reachable([value.type]))


def _is_table_site(cls: type | None) -> bool:
    return cls is not None and issubclass(cls, tables.Table)


def _is_numeric(function: Any) -> bool:
    return package_of(module_of(function)) in ("numpy", "scipy", "math")


def _is_cut(function: Any, entries: Any) -> bool:
    entry: Entry | None = entries[0] if entries else None
    is_flat = isinstance(entry, Elementwise) and not any(entry.partials.values())
    is_declared = isinstance(entry, NonDifferentiable) and entry.pure and _is_numeric(function)
    return is_flat or is_declared or function is round or function in (*_COMPARISONS, *_LOGICAL)


def _call_cut(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    if _name_of(function).endswith("_like") or function in (np.shape, np.ndim, np.size):
        is_typed = any(map(_is_followed, arguments.values))
        return _on_arrays(s, function, arguments) if is_typed else None
    is_plain = "out" not in arguments.named and len(arguments.positional) <= getattr(function, "nin", 3)
    has_no_object = not any(value.type.only(OBJECT) and not _rank(value) for value in arguments.values)
    return _look(s, function, arguments) if is_plain and (has_no_object or any(map(_rank, arguments.values))) else None


def _reads_arrays(function: Any, entries: Any) -> bool:
    entry = entries[0] if entries else None
    is_ours = (
        entry is not None and not isinstance(entry, Custom) and not (isinstance(entry, Composite) and entry.structural)
    )
    return is_ours and _is_numeric(function)


def _ask_class(s: Specializer, function: Any, table: Value, question: Value) -> Value:
    """A model stands for a class of pandas, which answers for it unless the kind of the table is only a guess."""
    asked, cls = (
        kinds.describe(s, question),
        getattr(sys.modules["pandas"], "Series" if _rank(table) == 1 else "DataFrame"),
    )
    if table.type.only(OBJECT) or all(site.is_external for site in table.type.sites):
        if function is isinstance and kinds.goes_by_class(asked):
            return Const(issubclass(cls, asked))
        if function is hasattr and isinstance(asked, str) and (hasattr(cls, asked) or asked.startswith("__")):
            return Const(hasattr(cls, asked))
    return opaque.look(s, function, Arguments([table, question]), BOOL)


def _call_pandas(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    name = _name_of(function)
    if name in ("isna", "isnull", "notna", "notnull"):
        return _look(s, function, arguments)
    if any(value.type.may_be(TAINTED) for value in arguments.values) or name not in (*_RANKS, "concat", "merge"):
        return None
    if s.stack and any(kinds.is_dynamic(s, value.type) for value in arguments.values):
        return opaque.call_unseen(s, Const(function), arguments)
    if name in _RANKS:
        return calls.call_known(s, tables.made, arguments.after(Const(function)).after(Const(_RANKS[name])))
    return _move(s, 2 if name == "merge" else None, function, arguments)


def _move(s: Specializer, rank: Table, function: Any, arguments: Arguments) -> Value:
    return calls.call_known(s, tables.moved, arguments.after(Const(function)).after(Const(rank)))


def _operate(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    values = arguments.values
    if arguments.named or len(values) != getattr(function, "nin", len(values)) or len(values) > 2:
        return s.refuse("keywords or a third operand are given with pandas data", runtime.ADVICE)
    if (op := _UPDATES.get(id(function))) is not None:
        if values[0].type.only(SCALAR):
            return s.call(op, *values)
        if not _rank(values[0]):
            return s.refuse("an array is updated in place with pandas data", runtime.ADVICE)
        return _edit(s, function, arguments) or s.call(tables.updated, Const(op), *values)
    if function is operator.matmul or function is np.matmul:
        return s.call(tables.product, *values)
    return s.call(tables.mapped if len(values) == 1 else tables.combined, Const(function), *values)


def _edit(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """Write a source into a table that was made of constants. Each op on it is compiled at run time from then on."""
    if _is_followed(table := arguments.values[0]):
        return None
    s.call(plainly, Const(runtime.give_numbers), table)
    return opaque.call_unseen(s, Const(function), arguments, is_syntax=True)


def _call_numpy(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """Most functions read a table as an array, but some hand it to pandas."""
    name, first, rest = _name_of(function), arguments.values[0], arguments.values[1:]
    if (
        _rank(first)
        and module_of(function) == "numpy"
        and name in _AS_METHODS
        and not isinstance(function, syntax.Method)
    ):
        usual = {"ddof": Const(0)} if name in ("var", "std") else {}
        if _AS_METHODS[name] in _REDUCTIONS and len(arguments.positional) == 1:
            usual["axis"] = Const(None)
        return calls.call_known(
            s, syntax.Method(_AS_METHODS[name]), Arguments(arguments.positional, usual | arguments.named)
        )
    if function is np.asarray and _is_followed(first) and arguments.positional:
        return s.call(tables.as_array, first, calls.call_known(s, plainly, arguments.after(Const(function))))
    is_series = module_of(function).startswith("numpy.polynomial") and name.endswith("val")
    if _rank(first) and (is_series or name in _MADE_OF_UFUNCS) and not any(map(_rank, rest)):
        return calls.call_known(s, tables.mapped, arguments.after(Const(function)))
    if isinstance(function, np.ufunc) and function.nout == 2 and not rest:
        return s.call(tables.mapped_twice, Const(function), first)
    keeps_labels = isinstance(function, np.ufunc) or name in _MADE_OF_UFUNCS or (_rank(first) and name in _BY_SUBSCRIPT)
    if keeps_labels and any(map(_rank, arguments.values)):
        return s.refuse(f"`{name}` is taken of pandas data that meets a source", runtime.ADVICE)
    return _on_arrays(s, function, arguments)


def _on_arrays(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    arrays = [_as_array(s, value) for value in arguments.values]
    if all(map(operator.is_, arrays, arguments.values)):
        return None
    return calls.call_known(s, function, arguments.with_values(arrays))


def _as_array(s: Specializer, value: Value) -> Value:
    if _is_followed(value):
        return s.call(tables.as_array, value)
    if rank := _rank(value):
        if s.request.order > 1:
            s.call(plainly, Const(runtime.require_constant), value)
        type = Type(ARRAY, None, (Size(),) * rank)
        return numeric.emit(s, runtime.array_of, Arguments([value, Const(rank)]), [type], raises=True)[0]
    items = protocol.fixed_items(s, value) if _holds_table(s, value) else None
    if items is None or not any(map(_is_followed, items)):
        return value
    return s.tuple_of([_as_array(s, item) for item in items])


def _lend(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """An array of a constant table is a view. If a source is written into that table, the op is compiled apart."""
    if s.stack or not _rank(arguments.values[0]):
        return None
    array = protocol.call_library(s, function, arguments)
    s.call(plainly, Const(runtime.lent), array)
    return array


# Members


@handles(protocol.get_member)
def _attribute(s: Specializer, table: Value, name: str) -> Value | None:
    if table.type.object_class is groups.Groups and not (hasattr(groups.Groups, name) or name in ("table", "steps")):
        return s.call(syntax.Method("_column"), table, Const(name))
    if not _rank(table) or name == CARRIED:
        return None
    if not _is_followed(table):
        is_view = name == "values" and not s.is_active(table)
        return _lend(s, syntax.Attribute(name), Arguments([table])) if is_view else None
    if name in _CONSTANTS and (name != "name" or _rank(table) == 1):
        return _look(s, syntax.Attribute(name), Arguments([table]))
    if hasattr(sys.modules["pandas"].Series if _rank(table) == 1 else sys.modules["pandas"].DataFrame, name):
        return None
    _look(s, syntax.Attribute(name), Arguments([table]))  # for the error, if there is no such column
    return protocol.get_item(s, table, Const(name))


@handles(protocol.call_member)
def _method(s: Specializer, table: Value, name: str, arguments: Arguments) -> Value | None:
    method, whole, rank = syntax.Method(name), arguments.after(table), _rank(table)
    if name in ("__getattribute__", "__setattr__"):  # those of `object`, by which a field is reached
        return None
    if rank == 0 or s.backward or any(value.type.may_be(TAINTED) for value in whole.values):
        return None
    if not s.is_active(*whole.values):
        return _lend(s, method, whole) if name == "to_numpy" else None
    if name in _QUERIES and rank:
        return _look(s, method, whole)
    if _is_unsettled(s, whole.values):
        return opaque.call_unseen(s, Const(method), whole, is_syntax=True)
    if name in _EDITS or ("inplace" in arguments.named and name in _MOVES):
        return _edit(s, method, whole) or calls.call_known(s, tables.edited, whole.after(Const(method)))
    if name in _MOVES:
        return _move(s, rank if name in _MOVES_WITHIN else 2 if name in _MOVES_TO_FRAME else None, method, whole)
    if name in _GROUPINGS:
        return calls.call_known(s, groups.grouping, whole.after(Const(method)))
    found = class_attribute(kinds.model_in(table.type) or object, name)
    if found is ABSENT or not callable(found):
        return protocol.call_library(s, method, whole)
    if not whole.fit(inspect.signature(found)):
        return protocol.call_library(s, method, whole, form=True)
    return calls.call_known(s, found, whole)


@handles(protocol.set_member)
def _set_attribute(s: Specializer, table: Value, name: str, value: Value) -> Value | None:
    arguments = Arguments([table, Const(name), value])
    if not _rank(table) or not s.is_active(table, value):
        return None
    if _is_unsettled(s, [table, value]):
        return opaque.call_unseen(s, Const(setattr), arguments, is_syntax=True)
    return _edit(s, setattr, arguments) or s.call(tables.edited, Const(runtime.set_attribute), *arguments.values)


def call_subscript(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A subscript that meets a source, of what is not known to be a table that depends on one."""
    holder, value = arguments.values[0], arguments.values[-1]
    if "pandas" not in sys.modules or function not in (operator.setitem, operator.getitem):
        return None
    if _rank(holder) != 0 and _is_unsettled(s, [holder]):
        return opaque.call_unseen(s, Const(function), arguments, is_syntax=True)
    if function is operator.getitem:
        return None
    if _rank(holder):
        return _edit(s, function, arguments)
    if holder.type.only(NUMBER) and _rank(value):
        return protocol.set_item(s, holder, arguments.values[1], _as_array(s, value))
    if _is_of_pandas(holder.type.cls) and getattr(holder.type.cls, "__name__", "").endswith("Indexer"):
        table = opaque.look(s, syntax.Attribute("obj"), Arguments([holder]), replace(holder.type, cls=None))
        indexer = s.call(plainly, Const(syntax.Attribute("name")), holder)
        s.call(plainly, Const(runtime.give_numbers), table)
        return opaque.call_unseen(s, Const(tables.assign_through), arguments.rest.after(indexer).after(table))
    return None


@handles(protocol.call_library, first=True)
def _check_still_constant(s: Specializer, function: Any, arguments: Arguments, **_: bool) -> None:
    """A grouping or an indexer of a constant table sees a source that is written into that table later."""
    if not s.stack and not s.backward and arguments.values and _is_of_pandas(arguments.values[0].type.cls):
        s.call(plainly, Const(runtime.require_constant), arguments.values[0])


@handles(tables.may_move)
def _may_move(s: Specializer, value: Value) -> Value:
    type = value.type
    may_hold_floats = type.may_be_inexact or type.may_be(OBJECT | ANY)
    return Const(s.is_active(value) or (s.request.order > 1 and type.known is None and may_hold_floats))
