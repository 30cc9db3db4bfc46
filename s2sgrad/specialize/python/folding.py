"""Work out at compile time what installed code computes from constants, classes and dtypes.

    if is_numpy(xp) and "axis" in signature(f).parameters:     ->    (the first arm alone)

Libraries spend most of their lines on options and on kinds of array, and only a few of those lines run in any one
call. Without this, all would be compiled, and would blur the types of the few.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import inspect
import itertools
import math
import operator
import sys
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.result_types import quietly
from s2sgrad.guards import terms
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_call
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Value
from s2sgrad.ir.types import ARRAY, INERT, INT, NUMBER, SCALAR, TEXT, Known, Type
from s2sgrad.rules.registry import REGISTRY, NonDifferentiable, key_of
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import in_library, is_installed, is_namedtuple, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, numeric, opaque
from s2sgrad.specialize.ops.library_facts import module_of
from s2sgrad.specialize.python import containers, fields, outer_variables
from s2sgrad.specialize.signature import CACHED

_MOST_ITEMS, _LARGEST_NUMBER = 64, 1000
_DATA = (
    *(
        types.UnionType,
        types.NoneType,
        bool,
        int,
        float,
        complex,
        str,
        bytes,
        slice,
        range,
        frozenset,
        types.EllipsisType,
    ),
    *(np.generic, np.dtype, np.finfo, np.iinfo, inspect.Signature, inspect.Parameter, dataclasses.Field),
)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum), enum.Enum)
_ON_DATA = (
    *(operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.getitem, operator.contains),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, operator.not_, operator.truth),
    *(syntax.is_true, all, any, bool, len, max, min, sum, sorted, list, tuple, set, frozenset, issubclass),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.isdtype, np.promote_types, np.broadcast_shapes, np.array),
    *(np.any, np.all, dataclasses.fields, dataclasses.is_dataclass),
    *(np.lib.array_utils.normalize_axis_index, np.lib.array_utils.normalize_axis_tuple),
    *(inspect.signature, inspect.getfullargspec, inspect.isclass, inspect.isfunction, inspect.ismethod),
)
_ON_TYPES = (np.iterable, np.isscalar, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.finfo)
"""These ask only for the class, the dtype and the rank of a number or an array."""
_PURE, _OF_TYPES = (frozenset(map(key_of, each)) for each in ((*_ON_DATA, *_ON_TYPES), _ON_TYPES))
_QUERIES = frozenset(
    {"keys", "values", "items", "get", "index", "count", "union", "intersection", "difference", "issubset", "all"}
    | {"issuperset", "isdisjoint", "symmetric_difference", "any", "tolist", "item", "sum", "max", "min"}
)
_MEMBERS = "members"


class _Unknown(Exception):
    """Only running the code tells the value."""


class _Held(NamedTuple):
    """A small array of integers or Booleans, with the depth of loops at which it is made."""

    array: Any
    depth: int


class _Made(dict[Value, _Held | None]):
    """The arrays and the sets that were computed here. The members of a set are in a variable, since it may grow."""


class _Constants(dict[Hashable, Any]):
    """By program point, and as they print."""


def _is_constant(value: Any) -> bool:
    if isinstance(value, types.MappingProxyType):  # any other may show a dict that changes
        return all(isinstance(each, inspect.Parameter) for each in value.values())
    return isinstance(value, _CODE) or (isinstance(value, _DATA) and in_library(type(value)))


def _known(s: Specializer, value: Value) -> Any:
    """The value as it is at this point of every call."""
    type, op = value.type, value.op
    if type.known is not None and (_is_constant(type.constant) or isinstance(type.constant, types.MethodType)):
        return type.constant
    if type.only(TEXT) and value in s.samples and not (type.active or s.request.widened):
        s.signature.require(terms.equals(*s.samples[value]))
        return s.samples[value][1]
    if value in (made := s.notes.of(_Made)):
        return _contents(s, value, made[value])
    if op is not None and op.function in (range, syntax.Method("keys")):
        if op.function is range:
            return range(*(_known(s, arg) for arg in op.args))
        return dict.fromkeys(_keys(s, op.args[0])).keys()
    if op is not None and isinstance(op.function, syntax.Scoped) and type.cls is set:
        return _global_set(s, value, op.function)
    if type.object_class is dict:
        return {key: _known(s, _peek(s, value, key)) for key in _keys(s, value)}
    if type.object_class in (list, tuple) and (count := containers.fixed_length(s, value)) is not None:
        return type.object_class(_known(s, _peek(s, value, n)) for n in range(_at_most(count)))
    raise _Unknown


def _at_most(count: int) -> int:
    if count > _MOST_ITEMS:
        raise _Unknown
    return count


def _keys(s: Specializer, table: Value) -> Any:
    if (keys := containers.fixed_keys(s, table)) is None:
        raise _Unknown
    return keys


def _peek(s: Specializer, holder: Value, key: Hashable) -> Value:
    """An item, with no op to read it."""
    found = (items_of(holder) or {}).get(key) or fields.recall(s, holder, key)
    if found is None and any(map(s.heap.is_exposed, holder.type.sites)) and holder.type.object_class is not tuple:
        raise _Unknown
    return found or Value(s.heap.load(holder.type, key))


def _contents(s: Specializer, value: Value, held: _Held | None) -> Any:
    (site,) = value.type.sites
    if held is not None and held.depth == s.loop_depth and not (site.written or site.escaped):
        return held.array.copy()
    members = s.get(Local(site, _MEMBERS)).type.constant
    if held is None and members is not None and not (site.scattered or site.escaped):
        return set(members)
    raise _Unknown


def _global_set(s: Specializer, value: Value, variable: syntax.Scoped) -> set[Any]:
    path, members = outer_variables.look_up(variable.home, variable.name)
    if any(site.scattered or site in s.heap.exposed for site in value.type.sites) or not all(
        map(_is_constant, members)
    ):
        raise _Unknown
    s.signature.require(terms.equals(path, frozenset(members)))
    return set(members)


def _stand_ins(s: Specializer, value: Value) -> list[Any]:
    """One for each class and dtype that a number or an array may have. The items of a list do not matter."""
    type = value.type
    if type.known is not None or not type.only(NUMBER):
        return [_known(s, value)]
    if type.dtypes is None or type.rank is None or type.if_empty or s.doubts_types:
        raise _Unknown
    arrays: list[Any] = [np.ones((2,) * type.rank, dtype) for dtype in type.dtypes if type.may_be(ARRAY)]
    return arrays + [dtype(1) for dtype in type.dtypes if type.may_be(SCALAR)]


def _as_before(s: Specializer, result: Any) -> Any:
    """The object that an earlier pass computed here, if it is just like this one. A new one unsettles the types."""
    if not isinstance(result, (types.UnionType, frozenset, np.dtype, inspect.Signature)):
        return result
    return s.setting.decisions.of(_Constants).setdefault((s.point("constant"), repr(result)), result)


def _lifted(s: Specializer, result: Any) -> Value:
    """A value that stands for a result. What can change is made anew."""
    if isinstance(result, range):
        return s.call(range, *map(Const, (result.start, result.stop, result.step)))
    if _is_constant(result):
        return Const(result)
    cls = type(result)
    if cls in (tuple, list) or is_namedtuple(cls):
        maker = syntax.make_tuple if cls is tuple else syntax.make_list if cls is list else cls
        return s.display(maker, cls, [_lifted(s, result[n]) for n in range(_at_most(len(result)))])
    if cls is dict and all(type(key) in (int, str) for key in result):
        return containers.dict_of(s, {key: _lifted(s, item) for key, item in result.items()})
    if cls is set and all(map(_is_constant, result)):
        kind = opaque.foreign(s, cls=set)
        (site,) = kind.sites
        made = s.emit(set, [s.constant(tuple(result))], kind, effects=Effects(allocates=site))
        s.note_birth(site)
        s.set(Local(site, _MEMBERS), Const(frozenset(result)))
        s.notes.of(_Made)[made] = None
        return made
    if cls is np.ndarray and result.dtype.kind in "bi" and result.base is None and _at_most(result.size):
        kind = Type(ARRAY, frozenset({result.dtype.type}), result.shape)
        given = Arguments([s.constant(_nested(result.tolist())), Const(result.dtype.type)])
        (made,) = numeric.emit(s, np.array, given, [kind])
        s.notes.of(_Made)[made] = _Held(result, s.loop_depth)
        return made
    raise _Unknown


def _nested(items: Any) -> Any:
    return tuple(map(_nested, items)) if isinstance(items, list) else items


def _is_pure(s: Specializer, function: Any, arguments: Arguments) -> bool:
    first = arguments.positional[0] if arguments.positional else UNDEFINED
    if isinstance(function, syntax.Method):
        return (function.name in _QUERIES or first.type.only(TEXT)) and not isinstance(first.type.constant, _CODE)
    if "key" in arguments.named and not isinstance(function, CACHED):
        return False
    if key_of(function) in _PURE or _asks_for_types(function):
        return function not in (list, tuple) or first.type.object_class not in (
            list,
            tuple,
        )  # their items stay as they are
    if isinstance(function, CACHED):
        return is_installed(getattr(function.__wrapped__, "__globals__", {}))
    entries = REGISTRY.find(function) if s.notes.of(_Made).get(first) and module_of(function) == "numpy" else ()
    return bool(entries) and (not isinstance(entries[0], NonDifferentiable) or entries[0].pure)


def _asks_for_types(function: Any) -> bool:
    is_sparse_test = getattr(function, "__name__", None) in ("issparse", "isspmatrix")
    return key_of(function) in _OF_TYPES or (is_sparse_test and package_of(module_of(function)) == "scipy")


def _is_modest(argument: Any) -> bool:
    return type(argument) is not int or abs(argument) <= _LARGEST_NUMBER


def _result(s: Specializer, function: Any, arguments: Arguments) -> Any:
    values, labels = arguments.values, arguments.labels
    if _asks_for_types(function):
        options = list(itertools.product(*(_stand_ins(s, value) for value in values)))
    elif function is set and values and values[0].type.object_class is dict:
        options = [(_keys(s, values[0]),)]
    else:
        options = [tuple(_known(s, value) for value in values)]
    results = []
    for option in options[: _at_most(len(options))]:
        if function is operator.mul and not all(map(_is_modest, option)):
            raise _Unknown
        args = [each for each, label in zip(option, labels, strict=True) if label is None]
        named = {label: each for each, label in zip(option, labels, strict=True) if label is not None}
        try:
            with quietly():
                is_method = isinstance(function, syntax.Method)
                results.append(
                    getattr(args[0], function.name)(*args[1:], **named) if is_method else function(*args, **named)
                )
        except Exception:  # the call stays in the code, and raises that if it is reached
            raise _Unknown from None
    if any(each != results[0] for each in results[1:]) or not _mutable([results[0]]).isdisjoint(_mutable(options[0])):
        raise _Unknown
    return results[0]


def _mutable(values: Any) -> set[int]:
    """The ids of what can change among them and inside them. No copy may stand for one of those."""
    held = [_mutable(_items(each)) for each in values if isinstance(each, (list, tuple, dict))]
    return {id(each) for each in values if isinstance(each, (list, dict, set, np.ndarray))}.union(*held)


def _items(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


@handles(protocol.intercept_call)
def _fold(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    if not s.is_in_installed_code:
        return None
    try:
        if (answer := _on_modules(s, function, arguments) or _add_to_set(s, function, arguments)) is not None:
            return answer
        if not _is_pure(s, function, arguments):
            return None
        result = _as_before(s, _result(s, function, arguments))
        if isinstance(function, CACHED) and _mutable([result]):
            return outer_variables.described(s, result, "cached")
        is_view = isinstance(function, syntax.Method) and function.name in ("keys", "values", "items")
        if is_view and isinstance(arguments.positional[0].type.constant, types.MappingProxyType):
            result = tuple(result)
        return _lifted(s, result)
    except _Unknown:
        return None


@handles(protocol.intercept_call)
def _with_plain_copy(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """Code that also serves NumPy 1 spells `copy=None` with an enum."""
    mode = arguments.named["copy"].type.constant if "copy" in arguments.named else None
    if not isinstance(mode, enum.Enum) or package_of(type(mode).__module__) != "numpy":
        return None
    copy = Const({"ALWAYS": True, "NEVER": False, "IF_NEEDED": None}[mode.name])
    return s.call(function, *arguments.positional, **arguments.named | {"copy": copy})


@handles(np.broadcast_shapes)
def _broadcast_shapes(s: Specializer, *shapes: Value) -> Value | None:
    ranks = [s.heap.length(each.type) if each.type.object_class is tuple else None for each in shapes]
    if None in ranks or s.backward or not any(ranks):
        return None
    given, lengths = Arguments(list(shapes)), [INT] * max(rank or 0 for rank in ranks)
    whole = opaque.look(s, np.broadcast_shapes, given)
    return s.tuple_of([s.emit(operator.getitem, [whole, Const(n)], each) for n, each in enumerate(lengths)])


@handles(math.prod, first=True)
def _size(s: Specializer, lengths: Value, /) -> Value | None:
    is_shape = s.is_in_installed_code and is_call(lengths.op, syntax.Attribute("shape"))
    return s.call(syntax.Attribute("size"), lengths.op.args[0]) if is_shape and lengths.op else None


@handles(operator.eq, first=True)
def _is_empty(s: Specializer, count: Value, zero: Value, /) -> Value | None:
    is_asked = s.is_in_installed_code and count.type.only(SCALAR) and zero.type.known == Known(0)
    return Const(False) if is_asked and layout.counts_some(count) else None


@handles(math.isnan)
def _isnan(s: Specializer, x: Value, /) -> Value | None:
    """Libraries take a length of `nan` for one that is not known."""
    return Const(False) if s.is_in_installed_code and x.type.only(SCALAR) and x.type.is_integer else None


def _introspect(function: Any, s: Specializer, callee: Value, /) -> Value | None:
    """What is asked of a function does not depend on the object that it is bound to, or on any source."""
    is_bound = callee.type.object_class is types.MethodType
    known = _peek(s, callee, Field("__func__")).type.constant if is_bound else callee.type.constant
    if callee in s.virtuals or callee.type.object_class is types.FunctionType:
        return None if _has_active_default(s, callee) else opaque.look(s, function, Arguments([callee]))
    if not isinstance(known, types.FunctionType) or s.backward:
        return None
    s.signature.require_function(known)
    s.signature.require_function(inspect.unwrap(known))
    try:
        return _lifted(s, _as_before(s, function(types.MethodType(known, known) if is_bound else known)))
    except _Unknown:
        return None


def _has_active_default(s: Specializer, closure: Value) -> bool:
    if closure in s.virtuals:
        return s.is_active(*s.virtuals[closure].holds)
    held = ("__defaults__", "__kwdefaults__", "__wrapped__")
    return any(s.heap.is_active(s.heap.load(closure.type, Field(name))) for name in held)


for _function in (inspect.signature, inspect.getfullargspec):
    handles(_function)(lambda s, callee, /, *, _function=_function: _introspect(_function, s, callee))


@handles(collections.namedtuple)
def _namedtuple(s: Specializer, name: Value, fields: Value, /) -> Value | None:
    """A class that each call makes anew would have each call compile the code that uses it."""
    if not s.stack:
        return None
    try:
        given = _known(s, name), _known(s, fields)
        made = collections.namedtuple(*given, module=s.frame.namespace.get("__name__"))  # type: ignore[misc]
    except (_Unknown, ValueError, TypeError):
        return None
    return Const(s.setting.decisions.of(_Constants).setdefault((s.point("class"), repr(given)), made))


def _add_to_set(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    if function != syntax.Method("add") or len(arguments.values) != 2 or arguments.values[0] not in s.notes.of(_Made):
        return None
    members, new = (_known(s, value) for value in arguments.values)
    if not (isinstance(members, set) and _is_constant(new)):
        return None
    (site,) = arguments.values[0].type.sites
    s.emit_many(function, arguments.values, [], effects=Effects(writes=s.heap.write([site], followed=True)))
    s.set(Local(site, _MEMBERS), Const(frozenset({*members, new})))
    return Const(None)


def _on_modules(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """Whether another library has been imported, and so may have made an argument."""
    values = arguments.values
    is_lookup = function is operator.contains or function is operator.getitem or function == syntax.Method("get")
    if not is_lookup or len(values) != 2 or getattr(values[0], "value", None) is not sys.modules:
        return None
    name = _known(s, values[1])
    if name not in sys.modules and (s.heap.clobbered or not s.loop_depth):
        s.emit_many(python.check_not_imported, [values[1]], [], effects=Effects(observable=True))
    if package_of(name) != "numpy":
        s.signature.require_entry(sys.modules, name)
    if function is operator.getitem and name not in sys.modules:
        return s.throw(s.emit(KeyError, [values[1]], Type(INERT)))
    return Const(name in sys.modules if function is operator.contains else sys.modules.get(name))


@handles(protocol.as_iterable)
def _as_tuple(s: Specializer, value: Value) -> Value | None:
    """A set is in order only if it has no two members."""
    if not s.is_in_installed_code or kinds.family(value.type) is not None:
        return None
    try:
        items = _known(s, value)
        is_ordered = not isinstance(items, (set, frozenset)) or len(items) < 2
        is_listed = isinstance(items, (set, frozenset, types.MappingProxyType, type({}.keys())))
        return _lifted(s, tuple(items)) if is_ordered and is_listed else None
    except _Unknown:
        return None
