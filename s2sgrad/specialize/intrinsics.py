"""The functions whose meaning the compiler knows itself.

A handler that returns `None` leaves the call to the registry.
"""

from __future__ import annotations

import collections.abc
import contextlib
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from s2sgrad.analysis.storage import items_of
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import (
    ANY,
    BOOL,
    FOREIGN,
    INERT,
    INT,
    NONE,
    NUMBER,
    SCALAR,
    TAINTED,
    TEXT,
    Type,
    join_all,
)
from s2sgrad.rules import containers as definitions
from s2sgrad.rules import define, protocols
from s2sgrad.rules.builtin import MISSING
from s2sgrad.rules.registry import key_of
from s2sgrad.runtime import contractions, nests, numbers, python
from s2sgrad.runtime import opaque as pairs
from s2sgrad.runtime.nests import Field
from s2sgrad.runtime.provenance import is_plain
from s2sgrad.specialize import (
    arrays,
    calls,
    containers,
    cuts,
    iteration,
    numeric,
    objects,
    opaque,
    operators,
)
from s2sgrad.specialize.signature import ABSENT, class_attribute

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer

Handler = Callable[["Specializer", "Arguments"], "Value | None"]
F = TypeVar("F", bound=Callable[..., Any])
_HANDLERS: dict[Hashable, Handler] = {}


def find(function: Any) -> Handler | None:
    if not _HANDLERS:
        _register_operators()
    return _HANDLERS.get(key_of(function)) or _DECORATED.get(key_of(function))


_DECORATED: dict[Hashable, Handler] = {}


def _adapt(handler: Callable[..., Value | None]) -> Handler:
    """A handler is written with the parameters of its function. Calls of another form are not its business."""
    code = handler.__code__
    most = 1 << 30 if code.co_flags & inspect.CO_VARARGS else code.co_argcount - 1
    counts = range(code.co_argcount - 1 - len(handler.__defaults__ or ()), most + 1)

    def handle(s: Specializer, arguments: Arguments) -> Value | None:
        plain = not arguments.named and len(arguments.positional) in counts
        if plain or (arguments.named and arguments.after(Const(None)).fit(inspect.signature(handler))):
            return handler(s, *arguments.positional, **arguments.named)
        return None

    return handle


def handles(*functions: Any) -> Callable[[F], F]:
    def register(handler: F) -> F:
        _DECORATED.update(dict.fromkeys(map(key_of, functions), _adapt(handler)))
        return handler

    return register


def _register_operators() -> None:
    table: dict[Any, Callable[..., Value | None]] = {
        operator.getitem: containers.get_item,
        operator.setitem: containers.set_item,
        operator.delitem: containers.delete_item,
        operator.contains: containers.contains,
        len: containers.length,
        iter: iteration.iterate,
        enumerate: iteration.enumerate_,
        reversed: iteration.reversed_,
        zip: iteration.zip_,
        nests.stop_gradient: lambda s, x: cuts.stop_gradient(s, x),
        numbers.spread: arrays.spread,
        numbers.can_cast: arrays.can_cast,
        np.add.at: lambda s, array, index, value: arrays.add_at(s, None, array, index, value),
        np.subtract.at: lambda s, array, index, value: arrays.add_at(s, operator.neg, array, index, value),
    }
    for name in operators.BINARY:
        table[getattr(operator, f"__{name}__")] = _with(operators.binary, name)
        table[getattr(operator, f"__i{name}__")] = _with(operators.in_place, name)
    table.update({function: _with(operators.compare, function) for function in operators.COMPARISONS})
    table.update(
        {function: (lambda s, x=None, /, *, f=function: operators.unary(s, f, x)) for function in operators.UNARY}
    )
    _HANDLERS.update({key_of(function): _adapt(handler) for function, handler in table.items()})


def _with(handler: Callable[..., Value | None], detail: Any) -> Callable[..., Value | None]:
    return lambda s, left, right, /: handler(s, detail, left, right)


# Syntax


@handles(syntax.make_tuple)
def _tuple_display(s: Specializer, *items: Value) -> Value:
    return s.tuple_of(items)


@handles(syntax.make_list)
def _list_display(s: Specializer, *items: Value) -> Value:
    return s.display(syntax.make_list, list, items)


@handles(syntax.make_dict)
def _dict_display(s: Specializer, *parts: Value) -> Value:
    return containers.make_dict(s, parts)


@handles(syntax.unpack)
def _unpack(s: Specializer, value: Value, count: Value, star: Value) -> Value:
    return containers.unpack(s, value, count.type.constant, star.type.constant)


@handles(syntax.throw)
def _throw(s: Specializer, error: Value, *cause: Value) -> Value:
    return s.throw(error, *cause)


@handles(syntax.same)
def _same(s: Specializer, value: Value) -> Value:
    return value


@handles(slice)
def _slice(s: Specializer, *parts: Value) -> Value:
    if all(part.type.known is not None for part in parts):
        return Const(slice(*(part.type.constant for part in parts)))
    return s.emit(slice, parts, Type(INERT, cls=slice))


@handles(range)
def _range(s: Specializer, *bounds: Value) -> Value:
    sure = all(bound.type.only(SCALAR) and bound.type.is_integer for bound in bounds) and (
        len(bounds) < 3 or bounds[2].type.constant
    )
    return s.emit(
        range, bounds, iteration.RANGE, effects=Effects(raises=not (sure or s.backward or s.setting.assuming))
    )


@handles(operator.truth, bool)
def _truth(s: Specializer, value: Value, /) -> Value:
    if value.type.known is not None and value.type.only(NUMBER | TEXT | NONE):
        return Const(bool(value.type.constant))
    if value.type.only(SCALAR) and value.type.is_boolean:
        return value
    if value in s.virtuals and s.virtuals[value].callee is not None:
        return Const(True)
    if containers.family(value.type) is not None:
        return s.call(operator.ne, containers.length(s, value), Const(0))
    if value.type.only(SCALAR):
        return s.emit(bool, [value], BOOL)
    return cuts.look(s, bool, calls.Arguments([value]), BOOL)


@handles(operator.not_)
def _not(s: Specializer, value: Value, /) -> Value:
    truth = _truth(s, value)
    return Const(not truth.type.constant) if truth.type.known is not None else s.emit(operator.not_, [truth], BOOL)


def _identical(s: Specializer, left: Value, right: Value) -> bool | None:
    if left.type.known is not None and right.type.known is not None:
        return left.type.known == right.type.known
    unsure = any(
        v.type.may_be(ANY | FOREIGN | TAINTED) or (s.setting.assuming and v.type.dtypes is None) for v in (left, right)
    )
    if not unsure and not left.type.kinds & right.type.kinds:
        return False
    if left.type.only(INERT) and right.type.only(INERT) and None not in (left.type.cls, right.type.cls):
        return None if left.type.cls is right.type.cls else False
    is_marker = any(
        value.type.constant in (NotImplemented, MISSING) for value in (left, right) if value.type.only(INERT)
    )
    return (
        False
        if is_marker and not any(v.type.may_be(INERT | ANY) and v.type.known is None for v in (left, right))
        else None
    )


@handles(operator.is_)
def _is(s: Specializer, left: Value, right: Value, /) -> Value:
    same = _identical(s, left, right)
    return s.emit(operator.is_, [left, right], BOOL) if same is None else Const(same)


@handles(operator.is_not)
def _is_not(s: Specializer, left: Value, right: Value, /) -> Value:
    same = _identical(s, left, right)
    return s.emit(operator.is_not, [left, right], BOOL) if same is None else Const(not same)


@handles(operator.call)
def _call(s: Specializer, callee: Value, /, *args: Value, **named: Value) -> Value:
    return calls.call(s, callee, calls.Arguments(list(args), named))


@handles(python.generate)
def _generate(s: Specializer, expression: Value, iterable: Value) -> Value:
    return calls.call(s, expression, calls.Arguments([iterable]))


@handles(python.apply)
def _apply(s: Specializer, callee: Value, args: Value, keywords: Value) -> Value:
    positional, named = containers.fixed_items(s, args), containers.fixed_entries(s, keywords, as_seen=True)
    if positional is None or named is None:
        return s.refuse("a call has too many keyword arguments", "Pass them in one dict.")
    return calls.call(s, callee, calls.Arguments(positional, named))


@handles(python.imported)
def _import(s: Specializer, module: Value, name: Value | None = None, package: Value | None = None) -> Value | None:
    found = sys.modules.get(module.type.constant)
    if found is None or (name is not None and not hasattr(found, name.type.constant)):
        return None
    return Const(found) if name is None else objects.get_attribute(s, Const(found), name.type.constant)


@handles(eval, exec, locals, globals)
def _reflect(s: Specializer, *args: Value, **named: Value) -> Value:
    return s.refuse("code or variables are looked up by name at run time", "Write the expression out, or use a dict.")


# Classes and attributes


def _class_test(s: Specializer, value: Value, test: Callable[[type], bool]) -> Value | None:
    classes = objects.classes_of(s, value.type)
    if value in s.virtuals:
        classes = {types.FunctionType if s.virtuals[value].callee else types.GeneratorType}
    answers = {test(cls) for cls in classes or ()}
    return Const(answers.pop()) if len(answers) == 1 else None


@handles(isinstance)
def _isinstance(s: Specializer, value: Value, classes: Value, /) -> Value:
    wanted = containers.describe(s, classes)
    with contextlib.suppress(TypeError):
        if (known := _class_test(s, value, lambda cls: issubclass(cls, wanted))) is not None:
            return known
    return s.emit(isinstance, [value, classes], BOOL)


@handles(type)
def _type(s: Specializer, value: Value, /) -> Value:
    classes = objects.classes_of(s, value.type)
    return Const(classes.pop()) if classes and len(classes) == 1 else s.emit(type, [value], Type(INERT))


@handles(callable)
def _callable(s: Specializer, value: Value, /) -> Value:
    known = _class_test(s, value, lambda cls: class_attribute(cls, "__call__") is not ABSENT)
    return known or s.emit(callable, [value], BOOL)


@handles(python.is_mapping)
def _is_mapping(s: Specializer, value: Value) -> Value:
    return _isinstance(s, value, Const(collections.abc.Mapping))


@handles(python.fits_sequence)
def _fits_sequence(s: Specializer, value: Value, count: Value, star: Value) -> Value:
    kind = _class_test(
        s, value, lambda cls: issubclass(cls, collections.abc.Sequence) and not issubclass(cls, (str, bytes))
    )
    if kind is None:
        return cuts.look(s, python.fits_sequence, calls.Arguments([value, count, star]), BOOL)
    if not kind.type.constant:
        return kind
    size = containers.length(s, value)
    return (
        s.call(operator.eq, size, count)
        if star.type.constant is None
        else s.call(operator.ge, size, Const(count.type.constant - 1))
    )


@handles(python.positional_part)
def _positional_part(s: Specializer, value: Value, cls: Value, position: Value) -> Value:
    names = getattr(cls.type.constant, "__match_args__", None)
    return value if names is None else objects.get_attribute(s, value, names[position.type.constant])


@handles(python.init_fields)
def _init_fields(s: Specializer, cls: Value) -> Value | None:
    return None if cls.type.known is None else s.constant(python.init_fields(cls.type.constant))


@handles(protocols.has_own_iterator)
def _has_own_iterator(s: Specializer, value: Value) -> Value:
    return Const(objects.special_method(s, value, "__iter__") is not None)


@handles(protocols.implemented)
def _implemented(s: Specializer, value: Value) -> Value:
    return numeric.without(s, value, INERT)


def _name(s: Specializer, name: Value) -> str | None:
    """The name of an attribute. A callee that is compiled at run time can be held to the one that it was given."""
    if name.type.known is None and name in s.samples and s.setting.nested:
        expression, text = s.samples[name]
        s.setting.signature.conditions[f"{expression} == {s.setting.signature.name(text)}"] = None
        return str(text)
    return None if name.type.known is None else str(name.type.constant)


@handles(getattr)
def _getattr(s: Specializer, value: Value, name: Value, default: Value | None = None, /) -> Value:
    if default is not None:
        return s.call(protocols.attribute_or, value, name, default)
    if (text := _name(s, name)) is not None:
        return objects.get_attribute(s, value, text)
    return opaque.call_unseen(s, Const(getattr), calls.Arguments([value, name]))


@handles(setattr)
def _setattr(s: Specializer, holder: Value, name: Value, value: Value, /) -> Value:
    if (text := _name(s, name)) is not None:
        return objects.set_attribute(s, holder, text, value)
    return opaque.call_unseen(s, Const(setattr), calls.Arguments([holder, name, value]))


@handles(hasattr)
def _hasattr(s: Specializer, value: Value, name: Value, /) -> Value:
    return objects.has_attribute(s, value, name)


@handles(delattr)
def _delattr(s: Specializer, value: Value, name: Value, /) -> Value:
    return containers.discard(s, value, delattr, [name])


@handles(super)
def _super(s: Specializer, cls: Value, instance: Value, /) -> Value:
    return s.emit(super, [cls, instance], Type(FOREIGN, cls=super, places=instance.type.places))


@handles(object.__new__)
def _new(s: Specializer, cls: Value, /) -> Value | None:
    return (
        objects.new_instance(s, object.__new__, cls.type.constant)
        if cls.type.known and is_plain(cls.type.constant)
        else None
    )


@handles(vars)
def _vars(s: Specializer, *value: Value) -> Value:
    return objects.get_attribute(s, value[0], "__dict__") if value else _reflect(s)


# Containers, functions and text


@handles(tuple)
def _tuple(s: Specializer, iterable: Value | None = None, /) -> Value | None:
    if iterable is None:
        return s.tuple_of([])
    return containers.to_tuple(s, iterable) if containers.worth_following(s, [iterable]) else None


@handles(list, definitions.list_)
def _list(s: Specializer, iterable: Value | None = None, /) -> Value | None:
    if iterable is None:
        return _list_display(s)
    items = items_of(iterable) if containers.family(iterable.type) is list else None
    return _list_display(s, *items.values()) if items else None


@handles(int)
def _zero(s: Specializer, /) -> Value:
    return Const(0)


@handles(dict)
def _dict(s: Specializer, /, **entries: Value) -> Value:
    return containers.dict_of(s, entries)


@handles(definitions.new_container)
def _new_container(s: Specializer, cls: Value, *args: Value) -> Value:
    return containers.new_container(s, cls.type.constant, args)


@handles(pairs.copy_of_nest)
def _copy(s: Specializer, value: Value, deep: Value) -> Value:
    s.heap.escape(value.type)
    if not s.is_active(value):
        return cuts.look(
            s, pairs.copy_of_nest, calls.Arguments([value, deep]), s.heap.unknown(active=False), observable=True
        )
    return opaque.call_pair(s, pairs.by_copy, calls.Arguments([value, deep]))


@handles(next)
def _next(s: Specializer, iterator: Value, *default: Value) -> Value | None:
    if (method := objects.special_method(s, iterator, "__next__")) is not None:
        return (
            s.call(protocols.first_item, s.call(protocols.steps, iterator), *default)
            if default
            else s.call(method, iterator)
        )
    follow = iterator in s.virtuals or s.is_active(iterator, *default)
    return s.call(protocols.first_item, iterator, *default) if follow else None


@handles(min)
def _min(s: Specializer, *values: Value) -> Value | None:
    return _extreme(s, min, values)


@handles(max)
def _max(s: Specializer, *values: Value) -> Value | None:
    return _extreme(s, max, values)


def _extreme(s: Specializer, function: Any, values: tuple[Value, ...]) -> Value | None:
    if len(values) < 2 or s.is_active(*values) or not all(value.type.only(SCALAR) for value in values):
        return None
    folded = numeric.fold(s, function, calls.Arguments(list(values)))
    return folded or s.emit(function, values, join_all(value.type for value in values).widened())


@handles(functools.partial)
def _partial(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    parts = [function, s.tuple_of(args), containers.dict_of(s, named)]
    return s.display(python.make_partial, functools.partial, parts, list(map(Field, ("func", "args", "keywords"))))


@handles(functools.wraps)
def _wraps(s: Specializer, wrapped: Value) -> Value:
    return Const(syntax.same)


@handles(operator.itemgetter)
def _itemgetter(s: Specializer, key: Value, /) -> Value:
    return _partial(s, Const(protocols.item_of), key)


@handles(operator.attrgetter)
def _attrgetter(s: Specializer, name: Value, /) -> Value | None:
    return _partial(s, Const(protocols.attribute_of), name) if "." not in (name.type.constant or ".") else None


for _function in (str, repr, format, ascii, np.array2string, np.array_str, np.array_repr):
    handles(_function)(
        lambda s, *args, _f=_function, **named: cuts.make_text(s, _f, calls.Arguments(list(args), named))
    )

for _attribute in ("shape", "ndim", "size"):
    handles(getattr(np, _attribute))(lambda s, a, *, _name=_attribute: _layout(s, a, _name))


def _layout(s: Specializer, value: Value, name: str) -> Value | None:
    if value.type.only(NUMBER):
        return arrays.attribute(s, value, name)
    if value.type.only(NONE):
        return s.constant(getattr(np, name)(None))
    return cuts.look(s, getattr(np, name), calls.Arguments([value]), None if name == "shape" else INT)


@handles(np.iscomplexobj)
def _is_complex(s: Specializer, value: Value, /) -> Value:
    type = value.type
    if type.only(NUMBER) and (s.setting.assuming or type.dtypes is not None):
        answers = {np.dtype(dtype).kind == "c" for dtype in type.dtypes or [float]}
        if len(answers) == 1:
            return Const(answers.pop())
    return cuts.look(s, np.iscomplexobj, calls.Arguments([value]), BOOL)


# The vocabulary of rules


@handles(define.peek)
def _peek(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    return cuts.look(
        s,
        function.type.constant or operator.call,
        calls.Arguments([*([] if function.type.constant else [function]), *args], named),
    )


@handles(define.discard)
def _discard(s: Specializer, container: Value, method: Value, *args: Value) -> Value:
    return containers.discard(s, container, syntax.Method(method.type.constant), args)


@handles(define.is_literal)
def _is_literal(s: Specializer, value: Value) -> Value:
    return Const(value.type.known is not None)


@handles(define.unsupported)
def _unsupported(s: Specializer, form: Value) -> Value | None:
    problem, advice = (
        f"this call has no gradient {form.type.constant}",
        "Use another form, or wrap it in stop_gradient(...).",
    )
    if s.rule_depth == s.branch_depth:
        s.refuse(problem, advice)
    s.emit_many(python.refuse, [Const(problem), Const(advice)], [], effects=Effects(observable=True))
    return Const(None)


@handles(define.chain)
def _chain(s: Specializer, d: Value, slope: Value) -> Value:
    product = s.call(operator.mul, d, slope)
    return repaired(s, product, d) if s.selected else product


def repaired(s: Specializer, product: Value, d: Value) -> Value:
    unnamed = replace(product.type, places=frozenset(), known=None)
    return numeric.emit(s, numbers.repair, calls.Arguments([product, d]), [unnamed], view_of=product.type.places)[0]


@handles(contractions.are_plain)
def _are_plain(s: Specializer, a: Value, b: Value) -> Value:
    return Const({a.type.rank, b.type.rank} <= {1, 2})
