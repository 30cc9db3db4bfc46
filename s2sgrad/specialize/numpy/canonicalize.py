"""Other spellings of the calls that the registry knows. Each is restated here once, so that no rule has to list it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.guards import terms
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NONE, SCALAR, TEXT, Size, Type
from s2sgrad.rules.numpy import creation, joining, views
from s2sgrad.rules.registry import REGISTRY, Elementwise
from s2sgrad.runtime import nests
from s2sgrad.runtime.numpy import axes
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import library_facts, numeric, opaque

INERT_PARAMETERS = frozenset({"subok", "like", "device"})
"""The parameters that change nothing for the plain arrays that are differentiated."""
_OUT_IS_SECOND = (np.fix, np.isposinf, np.isneginf)
_LITERALS = (type(None), bool, int, float, str)
_PLACEHOLDERS = frozenset({object, type(inspect.signature(np.sum).parameters["keepdims"].default)})


def call_with_out(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """`f(..., out=a)` is `f(...)` copied into `a`."""
    positional, named = arguments.positional, dict(arguments.named)
    is_ufunc = isinstance(function, np.ufunc)
    if function == syntax.Method("choose") and len(positional) > 2:  # whatever its signature says, all are choices
        return calls.call_known(s, function, Arguments([positional[0], s.tuple_of(positional[1:])], named))
    if is_ufunc and function.nout == 1 and len(positional) == function.nin + 1:
        *positional, named["out"] = positional
    elif len(positional) > (1 if function in _OUT_IS_SECOND else 2) and "out" in (
        names := library_facts.positional_names(function)[: len(positional)]
    ):
        start = names.index("out")
        named.update(zip(names[start:], positional[start:], strict=False))
        positional = positional[:start]
    if named.keys().isdisjoint(("out", "overwrite_input")) or not library_facts.is_numeric_library(function):
        return None
    if "overwrite_input" in named:
        whole = Arguments(positional, named)
        return None if isinstance(function, syntax.Method) else _call_overwriting(s, function, whole)
    out = named.pop("out")
    if out.type.only(NONE):
        return calls.call_known(s, function, Arguments(positional, named))
    if out.type.constant is ...:
        return s.call(np.asarray, calls.call_known(s, function, Arguments(positional, named)))
    if not s.is_active(*arguments.values):
        result = protocol.call_library(s, function, arguments, writes=True)
        return out if out.type.only(ARRAY) else result
    if is_ufunc and function.nout > 1:
        return s.refuse("`out=` is given for several results", "Assign the results instead.")
    out = protocol.get_item(s, out, Const(0)) if out.type.object_class is tuple else out
    options = {label: named[label] for label in ("where", "casting") if is_ufunc and label in named}
    if "where" in options:
        del named["where"]
        positional = _harmless_outside(s, positional, options["where"])
    s.call(np.copyto, out, calls.call_known(s, function, Arguments(positional, named)), **options)
    return out


def _call_overwriting(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """`np.median` and its kin may reorder their input. That is the plain call, and then a write of the new order."""
    named = dict(arguments.named)
    is_off = (flag := named.pop("overwrite_input").type).known is not None and not flag.constant
    if not is_off and not s.is_active(*arguments.values):
        return protocol.call_library(s, function, arguments, writes=True)
    bound = arguments.bind(inspect.signature(function))
    if bound is None or "a" not in bound:
        return None
    result = calls.call_known(s, function, Arguments(arguments.positional, named))
    if not is_off:
        options = {name: value for name, value in bound.items() if name not in ("a", "out")}
        s.call(views.reorder_as, Const(function), bound["a"], bound.get("axis", Const(None)), **options)
    return result


def _harmless_outside(s: Specializer, operands: Sequence[Value], where: Value) -> list[Value]:
    """Ones in place of the elements that a ufunc skips, so that computing them all the same does not warn."""
    return [s.call(np.where, where, x, Const(True)) if x.type.only(ARRAY) else x for x in operands]


def call_restated(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A call that no entry fits, as calls that some do."""
    if not s.is_active(*arguments.values) or not library_facts.is_numeric_library(function):
        return None
    entries = REGISTRY.find(function)
    for restated in _respellings(s, function, arguments):
        if any(restated.fit(entry.signature) for entry in entries):
            return protocol.call_registered(s, function, entries, restated)
    return _call_ufunc(s, function, arguments) if isinstance(function, np.ufunc) else None


def _respellings(s: Specializer, function: Any, arguments: Arguments) -> Iterator[Arguments]:
    """The call without the arguments that say nothing, and with each choice of the others to pass by position.

    A package that lets SciPy overwrite an array has no more use for it.
    """
    parameters = _parameters(function)
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    spare = {name for name in parameters if name.startswith("overwrite_") and s.is_for_installed_code}
    silent = {*INERT_PARAMETERS, *spare}

    def telling(named: dict[str, Value]) -> dict[str, Value]:
        return {
            name: value
            for name, value in named.items()
            if name not in silent and not (name in parameters and _is_default(s, value, parameters[name]))
        }

    yield Arguments(arguments.positional, telling(arguments.named))
    by_name = dict(zip(names, arguments.positional, strict=False))
    if len(by_name) < len(arguments.positional) or not by_name.keys().isdisjoint(arguments.named):
        return
    spelled = by_name | arguments.named
    given = telling(spelled)
    positional: list[Value] = []
    for name in names:
        if name not in spelled and type(parameters[name].default) not in _LITERALS:
            return
        given.pop(name, None)
        positional = [*positional, spelled.get(name) or Const(parameters[name].default)]
        yield Arguments(positional, dict(given))


def without_placeholders(function: Any, arguments: Arguments) -> Arguments:
    """The call without objects such as `np._NoValue`, which a library passes on for an argument that was left out."""
    classes = [value.type.cls if value.type.only(INERT | FOREIGN) else None for value in arguments.values]
    if _PLACEHOLDERS.isdisjoint(classes) or not library_facts.is_numeric_library(function):
        return arguments
    parameters, count = _parameters(function), len(arguments.positional)
    names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
    if len(names) < count or not arguments.named.keys().isdisjoint(names):
        return arguments
    names += arguments.named
    left_out = {
        name
        for name, cls in zip(names, classes, strict=True)
        if cls in _PLACEHOLDERS and name in parameters and type(parameters[name].default) is cls
    }
    count = min([count, *map(names.index, left_out)])
    rest = zip(names[count:], arguments.values[count:], strict=True)
    return Arguments(arguments.positional[:count], {name: value for name, value in rest if name not in left_out})


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    try:
        found = getattr(np.ndarray, function.name) if isinstance(function, syntax.Method) else function
        return dict(inspect.signature(found).parameters)
    except (TypeError, ValueError, AttributeError):
        return {}


def _is_default(s: Specializer, value: Value, parameter: inspect.Parameter) -> bool:
    """An argument of the whole call counts too, and the guard then holds later calls to it."""

    def is_same(given: Any) -> bool:
        return type(given) is type(parameter.default) and bool(given == parameter.default)

    if not value.type.only(SCALAR | TEXT | NONE):
        return False
    if value.type.known is not None:
        return is_same(value.type.constant)
    if value not in s.samples or s.is_active(value) or not is_same(s.samples[value][1]):
        return False
    s.signature.require(terms.equals(s.samples[value][0], parameter.default))
    return True


def _call_ufunc(s: Specializer, function: np.ufunc, arguments: Arguments) -> Value | None:
    """The keywords that all ufuncs share."""
    entry = REGISTRY.find(function)[0]
    if isinstance(entry, Elementwise) and not any(entry.partials.values()):
        return opaque.look(s, function, arguments) if len(arguments.positional) == function.nin else None
    operands, named = arguments.positional, dict(arguments.named)
    dtype, casting, order, where = (named.pop(label, None) for label in ("dtype", "casting", "order", "where"))
    if len(named) == len(arguments.named) or (where is not None and function.nout > 1):
        return None
    if dtype is not None and not dtype.type.only(NONE):
        operands = [s.call(creation.cast, x, dtype, casting or Const("same_kind")) for x in operands]
    if where is not None:  # with no `out`, the other elements are whatever the memory held
        operands = _harmless_outside(s, operands, where)
    result = calls.call_known(s, function, Arguments(operands, named))
    if where is not None:
        result = s.call(np.where, where, result, Const(False))
    return s.call(np.asarray, result, Const(None), order) if order is not None and result.type.only(ARRAY) else result


# Subscripts of NumPy's objects that are not arrays: `r_`, `c_`, `mgrid`, `ogrid` and `.flat`

_DOUBLE = frozenset({int, np.int64, float, np.float64, complex})


@handles(operator.getitem)
def _get_item(s: Specializer, holder: Value, key: Value) -> Value:
    maker = holder.type.constant
    if holder.type.may_be(ARRAY):
        key = _with_fixed_bounds(s, key)
    if (array := _flattened(holder)) is not None and s.is_active(array):
        return s.call(views.get_flat, array, key)
    if (maker is np.r_ or maker is np.c_) and s.is_active(key) and (joined := _join(s, maker, key)) is not None:
        return joined
    if (maker is np.mgrid or maker is np.ogrid) and (grid := _grid(s, holder, key)) is not None:
        return grid
    return protocol.get_item(s, holder, key)


@handles(operator.setitem)
def _set_item(s: Specializer, holder: Value, key: Value, value: Value) -> Value:
    if holder.type.may_be(ARRAY):
        key = _with_fixed_bounds(s, key)
    if (array := _flattened(holder)) is not None and s.is_active(array, value):
        return s.call(views.set_flat, array, key, value)
    return protocol.set_item(s, holder, key, value)


def _with_fixed_bounds(s: Specializer, key: Value) -> Value:
    """A bound of a slice may be an array of no axes, which may change. Later passes take slices for immutable."""

    def may_change(item: Value) -> bool:
        return item.type.cls is slice and bool(item.type.sites)

    if may_change(key):
        fixed = Type(INERT, cls=slice)
        return s.emit(nests.snapshot, [key], fixed, effects=Effects(reads=key.type.sites))
    items = items_of(key) if key.type.object_class is tuple else None
    if items is None or not any(map(may_change, items.values())):
        return key
    return s.tuple_of([_with_fixed_bounds(s, item) for item in items.values()])


def _flattened(value: Value) -> Value | None:
    """The array, if this is its `.flat`."""
    op = value.op
    is_flat = op is not None and (op.function is axes.flat or op.function == syntax.Attribute("flat"))
    return op.args[0] if op is not None and is_flat and op.args[0].type.may_be(ARRAY) else None


def _items(s: Specializer, key: Value) -> list[Value] | None:
    return protocol.fixed_items(s, key) if key.type.object_class is tuple else [key]


def _bounds(item: Value) -> list[Value] | None:
    """The start, stop and step of a slice that was written in the subscript."""
    known = item.type.constant
    if isinstance(known, slice):
        return [Const(known.start), Const(known.stop), Const(known.step)]
    return list(item.op.args) if item.op is not None and item.op.function is slice and len(item.op.args) == 3 else None


def _join(s: Specializer, maker: object, key: Value) -> Value | None:
    items = _items(s, key)
    if items is None or not any(item.type.cls is slice or item.type.only(TEXT) for item in items):
        return None
    directive = items.pop(0) if items[0].type.only(TEXT) else None
    parts = []
    for item in items:
        bounds = _bounds(item)
        if bounds is None and item.type.cls is slice:
            return s.refuse("a range in `np.r_` or `np.c_` is made elsewhere", "Write it in the brackets.")
        parts.append(item if bounds is None else s.call(joining.span, *bounds))
    if directive is None:
        return protocol.get_item(s, Const(maker), s.tuple_of(parts))
    return s.call(joining.joined_as_directed, directive, Const(maker is np.c_), s.tuple_of(parts))


def _grid(s: Specializer, maker: Value, key: Value) -> Value | None:
    """A grid of constants runs as it is, but with its type known."""
    ranges = [bounds for item in _items(s, key) or () if (bounds := _bounds(item))]
    several, sparse = key.type.object_class is tuple, maker.type.constant is np.ogrid
    if not ranges or len(ranges) != len(_items(s, key) or ()) or several != (len(ranges) > 1):
        return None
    if s.is_active(key):
        spans = [s.call(joining.span, *bounds) for bounds in ranges]
        return s.call(joining.grid, Const(sparse), *spans) if several else spans[0]
    given = [bound.type for bounds in ranges for bound in bounds if not bound.type.only(NONE)]
    if not all(bound.only(SCALAR) and bound.dtypes and bound.dtypes <= _DOUBLE for bound in given):
        return None
    dtypes: set[type] = {np.int64} if all(bound.may_be_exact for bound in given) else set()
    dtypes |= {np.float64} if any(bound.may_be_inexact for bound in given) else set()
    axes_ = range(len(ranges))
    if sparse:
        shapes = [tuple(Size() if axis == own else 1 for axis in axes_) for own in axes_]
    else:
        shapes = [(*[len(ranges)] * several, *(Size() for _ in axes_))]
    types = [Type(ARRAY, frozenset(dtypes), shape) for shape in shapes]
    made = numeric.emit(s, operator.getitem, Arguments([maker, key]), types, raises=True)
    return made[0] if len(made) == 1 else s.tuple_of(made)
