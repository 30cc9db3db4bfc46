"""Constant pandas data beside a source.

pandas would make the result a Series or a DataFrame too. Here it is an array whose site is `labelled`. It takes part
in arithmetic, products and plain reductions as pandas would have it; whatever else pandas means differently is refused.
A pandas object that is not recognised here is refused at run time, by `numbers.as_operand`.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, SCALAR, TEXT, Size, Type
from s2sgrad.rules.registry import REGISTRY, Custom, Elementwise, Entry, NonDifferentiable
from s2sgrad.runtime import labels
from s2sgrad.runtime.provenance import package_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.numpy import canonicalize, registered
from s2sgrad.specialize.ops import kinds, numeric
from s2sgrad.specialize.ops.library_facts import module_of

Axis = tuple[Value, int]
"""A pandas object, and the axis of it whose labels a value has."""

_RANKS = {"Series": 1, "DataFrame": 2}
_KEEP_RANK = frozenset({"abs", "astype", "clip", "copy", "cumsum", "diff", "drop", "dropna", "fillna", "shift"})
_PRODUCTS = (operator.matmul, np.matmul, syntax.Method("dot"))
_SKIP_NAN: dict[str, Any] = {
    name: getattr(np, f"nan{name}") for name in ("sum", "mean", "prod", "max", "min", "var", "std")
}
_HANDED_TO_PANDAS = frozenset(
    {*_SKIP_NAN, "amax", "amin", "clip", "cumprod", "cumsum", "flip", "real", "repeat", "squeeze", "take", "transpose"}
) | {"rollaxis", "trim_zeros"}
"""The functions of NumPy that call the method or the subscript of their argument."""
_MADE_OF_UFUNCS = frozenset(
    {"accumulate", "around", "fix", "isneginf", "isposinf", "lambertw", "round", "softplus", "zeta"}
)
_CUTS_OF_PANDAS = frozenset({"any", "argmax", "argmin", "argsort"})
"""The ops with no gradient whose methods mean something else in pandas."""


def is_labelled(value: Value) -> bool:
    return value.type.may_be(ARRAY) and any(site.labelled for site in value.type.sites)


def refuse(s: Specializer, what: str) -> Value:
    return s.refuse(f"{what} pandas data that depends on a source", labels.ADVICE)


@handles(protocol.call_registered, first=True)
def _call_registered(s: Specializer, function: Any, entries: Sequence[Entry], arguments: Arguments) -> Value | None:
    entry = entries[0]
    if "pandas" not in sys.modules or isinstance(entry, Custom):
        return None
    if isinstance(entry, NonDifferentiable):
        return _call_non_differentiable(s, function, arguments)
    return canonicalize.call_with_out(s, function, arguments) or _call(s, function, arguments)


def _is_by_label(s: Specializer, array: Value) -> bool:
    return is_labelled(array) and not s.backward and not s.frame.is_rule


@handles(protocol.index_array, protocol.assign_into_array, first=True)
def _subscript(s: Specializer, array: Value, *_: Value) -> Value | None:
    return refuse(s, "a subscript goes by label in") if _is_by_label(s, array) else None


@handles(protocol.update_array, first=True)
def _update(s: Specializer, name: str, array: Value, operand: Value) -> Value | None:
    is_aligned = _is_by_label(s, array) and not operand.type.only(SCALAR)
    return refuse(s, "an update in place is made to") if is_aligned else None


@handles(protocol.leaves_sight)
def _leave_sight(s: Specializer, values: Sequence[Value]) -> None:
    if any(site.labelled for site in s.heap.reachable(value.type for value in values)):
        refuse(s, "a call that is resolved at run time is given")


def _call(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A registered op, if pandas has a say in it."""
    if "pandas" not in sys.modules or s.backward or s.request.nested:
        return None
    values = arguments.values
    if not any(map(is_labelled, values)) and not (any(map(_pandas_rank, values)) and s.is_active(*values)):
        return None
    if (_is_elementwise(function) and isinstance(REGISTRY.find(function)[0], Elementwise)) or function in _PRODUCTS:
        return refuse(s, "keywords are given with") if arguments.named else _combine(s, function, values)
    if s.stack and s.frame.is_rule:  # the library works on arrays from here on
        return None
    name = function.name if isinstance(function, (syntax.Method, syntax.Attribute)) else function.__name__
    plain = arguments.with_values([_as_array(s, value, copy=True) for value in values])
    is_member = isinstance(function, (syntax.Method, syntax.Attribute))
    is_handed = name in _HANDED_TO_PANDAS and module_of(function) == "numpy"
    if not (is_member or is_handed) or not (is_labelled(values[0]) or _pandas_rank(values[0])):
        result = calls.call_known(s, function, plain)
        data = next((each for each in values if is_labelled(each) or _pandas_rank(each)), None)
        return (
            _labelled_like(s, result, data)
            if data is not None and _keeps_labels(function, data is values[0])
            else result
        )
    is_series = plain.values[0].type.rank == 1
    if name in _SKIP_NAN and is_series and len(plain.positional) == 1:
        usual = {"ddof": Const(1)} if is_member and name in ("var", "std") else {}
        return calls.call_known(s, _SKIP_NAN[name], Arguments(plain.positional, usual | plain.named))
    return refuse(s, f"`{name}` is taken of")


def _call_non_differentiable(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """An op with no gradient, if NumPy would hand it to a method of pandas that means something else."""
    if "pandas" not in sys.modules or not arguments.positional or not is_labelled(data := arguments.positional[0]):
        return None
    name = function.name if isinstance(function, syntax.Method) else getattr(function, "__name__", "")
    if name not in _CUTS_OF_PANDAS | _MADE_OF_UFUNCS or s.backward or (s.stack and s.frame.is_rule):
        return None
    plain = arguments.with_values([_as_array(s, data, copy=True), *arguments.values[1:]])
    if name in _MADE_OF_UFUNCS:
        return _labelled_like(s, calls.call_known(s, np.round if name == "round" else function, plain), data)
    is_series = data.type.rank == 1
    if not is_series and not isinstance(function, syntax.Method) and name.startswith("arg"):
        return None  # a DataFrame has no such method, so NumPy reads it as an array
    if name == "argsort" and is_series:  # the positions are a Series too
        return _labelled_like(s, calls.call_known(s, np.argsort, plain), data)
    if not is_series:
        return refuse(s, f"`{name}` is taken of")
    if name == "any":
        known = s.call(np.where, s.call(np.isnan, plain.values[0]), Const(False), plain.values[0])
        return calls.call_known(s, np.any, plain.rest.after(known))
    return calls.call_known(s, getattr(np, f"nan{name}"), plain)


@handles(protocol.get_member, protocol.call_member)
def _member(s: Specializer, receiver: Value, name: str, arguments: Arguments | None = None) -> Value | None:
    """What pandas has and arrays lack. Without `arguments`, it is an attribute."""
    if name == "dot" and arguments is not None and _pandas_rank(receiver):
        return _call(s, syntax.Method(name), arguments.after(receiver))
    if not is_labelled(receiver) or hasattr(np.ndarray, name):
        return None
    if (name, arguments) in (("values", None), ("to_numpy", Arguments([]))):
        return _as_array(s, receiver, copy=True)
    return s.call(abs, receiver) if (name, arguments) == ("abs", Arguments([])) else refuse(s, f"`{name}` is taken of")


def _is_elementwise(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None and function.nout == 1
    is_operator = function in (abs, pow) or module_of(function) == "_operator"
    return is_operator and any(isinstance(entry, Elementwise) for entry in REGISTRY.find(function))


def _keeps_labels(function: Any, is_first: bool) -> bool:
    """Whether the library computes it with ufuncs of the pandas data, which give pandas data again."""
    name = getattr(function, "__name__", "")
    if module_of(function).startswith("numpy.polynomial"):
        return is_first and name.endswith("val")
    return (isinstance(function, np.ufunc) and function.signature is None) or name in _MADE_OF_UFUNCS


def _labelled_like(s: Specializer, result: Value, data: Value) -> Value:
    """The result, or each in a tuple, with the labels of `data`. It gets them from a product with labelled ones."""
    if (items := protocol.fixed_items(s, result) if result.type.object_class is tuple else None) is not None:
        return s.tuple_of([_labelled_like(s, item, data) for item in items])
    ones = s.call(np.logical_or, s.call(np.isnan, _as_array(s, data)), Const(True))
    return s.call(operator.mul, result, ones)


def _combine(s: Specializer, function: Any, values: Sequence[Value]) -> Value:
    operands = [_as_array(s, value) for value in values]
    marked = [_axes(each) for each in operands if is_labelled(each)]
    if len(marked) > 1 and None in marked:
        return refuse(s, "the labels cannot be followed through a loop, a branch or a container, for")
    known = [axes for axes in marked if axes is not None]
    for other in known[1:]:
        met = [(known[0][-1], other[0])] if function in _PRODUCTS else zip(known[0][::-1], other[::-1], strict=False)
        for (left, left_axis), (right, right_axis) in met:
            args = [left, Const(left_axis), right, Const(right_axis)]
            s.emit_many(labels.check_aligned, args, [], effects=Effects(observable=True))
    entry = REGISTRY.find(np.matmul if function in _PRODUCTS else function)[0]
    result = registered.apply(s, entry, Arguments(operands))
    if function not in _PRODUCTS or any(is_labelled(each) and each.type.rank != 1 for each in operands):
        _mark(s, result)
    return result


def _mark(s: Specializer, value: Value) -> Value:
    for site in array_sites(value.type):
        s.heap.note(site, "labelled")
    return value


def _as_array(s: Specializer, value: Value, copy: bool = False) -> Value:
    """A pandas value as an array. With `copy`, the array is not labelled."""
    if rank := _pandas_rank(value):
        arguments, type = Arguments([value, Const(rank)]), Type(ARRAY, None, (Size(),) * rank)
        (array,) = numeric.emit(s, labels.numbers_of, arguments, [type], raises=True)
        return array if copy else _mark(s, array)
    return registered.apply(s, REGISTRY.find(np.copy)[0], Arguments([value])) if copy and is_labelled(value) else value


def _axes(value: Value) -> list[Axis] | None:
    """Where the labels of each axis come from, if the ops that made the value tell."""
    op = value.op
    if op is None:
        return None
    if op.function is labels.numbers_of:
        return [(op.args[0], axis) for axis in range(op.args[1].type.constant)]
    found = [_axes(arg) for arg in op.args if is_labelled(arg)]
    if op.function in _PRODUCTS and is_labelled(op.args[0]) and value.type.rank == 1 and found[0] is not None:
        return found[0][:-1] or None
    whole = [axes for axes in found if axes is not None and len(axes) == value.type.rank]
    return whole[0] if whole and _is_elementwise(op.function) else None


def _pandas_rank(value: Value) -> int | None:
    """1 for what is surely a Series, and 2 for a DataFrame."""
    cls, op = value.type.cls, value.op
    if not value.type.only(FOREIGN):
        return None
    if cls is not None:
        return _RANKS.get(cls.__name__) if package_of(cls.__module__) == "pandas" else None
    ranks = [_pandas_rank(arg) for arg in op.args] if op is not None else []
    if op is None or not any(ranks):
        return None
    if _is_elementwise(op.function):
        return max(rank or 0 for rank in ranks)
    if isinstance(op.function, syntax.Method):
        return ranks[0] if op.function.name in _KEEP_RANK else None
    if isinstance(op.function, syntax.Attribute):
        return 1 if ranks[0] == 2 and not hasattr(sys.modules["pandas"].DataFrame, op.function.name) else None
    if op.function is not operator.getitem or not ranks[0]:
        return None
    key = op.args[1].type
    if key.only(TEXT):
        return 1 if ranks[0] == 2 else None
    return ranks[0] if key.cls is slice or kinds.family(key) is list or ranks[1] == 1 else None
