"""What it means to call each kind of thing that Python can call."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, TAINTED, Type
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY, NonDifferentiable
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_from_a_package, is_plain, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import calls, handlers, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, opaque, polymorphism
from s2sgrad.specialize.python import containers, functions, inlining, objects, outer_variables
from s2sgrad.specialize.signature import CACHED, GETTERS

_MOST_COUNTS = 4


@handles(protocol.call_starred)
def _call_starred(s: Specializer, callee: Value, args: Sequence[Value], labels: Sequence[str | None]) -> Value:
    """Expand `*` and `**` here if their lengths and keys are known, and at run time if not."""
    if not any(labels):
        return protocol.call(s, callee, Arguments(list(args)))
    method = callee.type.constant
    if isinstance(method, syntax.Method) and isinstance(args[0].type.constant, (types.ModuleType, type)):
        return _call_starred(s, objects.get_attribute(s, args[0], method.name), args[1:], labels[1:])
    expanded: list[tuple[str | None, Value]] = []
    for label, value in zip(labels, args, strict=True):
        if label == "*" and (items := protocol.fixed_items(s, value)) is not None:
            expanded += [(None, item) for item in items]
        elif label == "**" and (named := containers.fixed_entries(s, value)) is not None:
            expanded += named.items()
        else:
            expanded.append((label, value))
    names = [label for label, _ in expanded if label is not None]
    if "*" not in names and "**" not in names and len(set(names)) == len(names):
        positional = [value for label, value in expanded if label is None]
        return protocol.call(
            s, callee, Arguments(positional, {label: value for label, value in expanded if label is not None})
        )
    if names.count("*") == 1 and (counts := _counts_to_try(s, callee, expanded)):
        return _call_by_count(s, callee, expanded, counts)

    gathered, keywords = s.call(syntax.make_list), containers.dict_of(s, {})
    for label, value in expanded:
        if label is None:
            s.call(syntax.Method("append"), gathered, value)
        elif label == "*":
            s.call(protocols.extended, gathered, value)
        else:
            s.call(
                protocols.merge_keywords, keywords, value if label == "**" else containers.dict_of(s, {label: value})
            )
    function = callee.type.constant
    if function is syntax.make_list:
        return gathered
    if s.is_in_installed_code and (items := protocol.fixed_items(s, gathered)) is not None:  # noqa: SIM102
        if (named := containers.fixed_entries(s, keywords)) is not None:
            return protocol.call(s, callee, Arguments(items, named))
    if function is syntax.make_tuple:
        return s.call(tuple, gathered)
    packed = Arguments([callee, s.call(tuple, gathered), keywords])
    if any(isinstance(entry, NonDifferentiable) for entry in REGISTRY.find(function)):
        return opaque.look(s, python.apply, packed, observable=True)
    return opaque.call_unseen(s, Const(python.apply), packed)


def _counts_to_try(s: Specializer, callee: Value, given: Sequence[tuple[str | None, Value]]) -> range | None:
    fitting = counts_that_fit(s, callee, given)
    return fitting if fitting is not None and len(fitting) == 1 else _count_given(s, callee, given) or fitting


def counts_that_fit(s: Specializer, callee: Value, given: Sequence[tuple[str | None, Value]]) -> range | None:
    """The lengths that the array after `*` may have, if the callee is Python code that takes only a few."""
    labels, function = [label for label, _ in given], callee.type.constant
    starred, bound = given[labels.index("*")][1], 0
    if isinstance(function, syntax.Method) and labels[0] is None and (cls := given[0][1].type.object_class) is not None:
        function = s.signature.require_member(cls, function.name)
    elif callee.type.object_class is types.MethodType:
        function, bound = s.heap.load(callee.type, Field("__func__")).constant, 1
    elif isinstance(function, type) and is_plain(function):
        maker = "__init__" if hasattr(function.__init__, "__code__") else "__new__"  # type: ignore[misc]
        function, bound = s.signature.require_member(function, maker), 1
        function = getattr(function, "__func__", function)
    is_passed_on = s.is_in_installed_code or (bool(s.stack) and s.frame.is_rule)
    if "**" in labels or not (
        starred.type.only(ARRAY) or (is_passed_on and starred.type.object_class in (tuple, list))
    ):
        return None
    if isinstance(function, types.FunctionType):
        s.signature.require_function(function)
        code, defaults = function.__code__, len(function.__defaults__ or ())
    elif (closure := functions.callee_of(s, callee)) is not None:
        code = closure.code
        defaults = sum(closure.default(n) is not None for n in range(-code.co_argcount, 0))
    else:
        return None
    names = code.co_varnames[: code.co_argcount]
    most = min((names.index(label) for label in labels if label in names), default=len(names))
    fewest, others = min(most, len(names) - defaults), bound + labels.count(None)
    counts = range(max(fewest - others, 0), most - others + 1)
    return counts if len(counts) <= _MOST_COUNTS and not code.co_flags & inspect.CO_VARARGS else None


def _count_given(s: Specializer, callee: Value, given: Sequence[tuple[str | None, Value]]) -> range | None:
    """The length of the array after `*`, if that is a short argument. Another length compiles the function again."""
    starred = next(value.type for label, value in given if label == "*")
    is_bound = callee.type.object_class is types.MethodType
    function = (s.heap.load(callee.type, Field("__func__")) if is_bound else callee.type).constant
    gains = s.request.is_native or (isinstance(function, (types.FunctionType, type)) and is_from_a_package(function))
    count = layout.given_length(starred) if gains else None
    return None if count is None else range(count, count + 1)


def _call_by_count(s: Specializer, callee: Value, given: Sequence[tuple[str | None, Value]], counts: range) -> Value:
    """`f(*p)` as `f(p[0], p[1])`, so that the callee is inlined."""
    position = [label for label, _ in given].index("*")
    starred = given[position][1]

    def call() -> Value:
        items = [(None, protocol.get_item(s, starred, Const(n))) for n in range(counts[0])]
        labels, args = zip(*given[:position], *items, *given[position + 1 :], ("*", s.tuple_of([])), strict=True)
        return _call_starred(s, callee, args, labels)

    def otherwise() -> Value:
        if len(counts) > 1:
            return _call_by_count(s, callee, given, counts[1:])
        problem = Const("the array after `*` has a length that does not fit the parameters of the function")
        return s.throw(s.emit(TypeError, [problem], Type(INERT)))

    return s.select(s.call(operator.eq, s.call(len, starred), Const(counts[0])), call, otherwise)


@handles(protocol.call)
def _call_value(s: Specializer, callee: Value, arguments: Arguments) -> Value:
    if callee.type.known is not None:
        return calls.call_known(s, callee.type.known.value, arguments)
    if not callee.type.kinds:
        return calls.never(s, operator.call, arguments.after(callee))
    if (function := functions.callee_of(s, callee)) is not None:
        return inlining.call_function(s, callee, function, arguments)
    cls = callee.type.object_class

    def field(name: str) -> Value:
        return containers.load(s, callee, Const(Field(name)))

    if cls is types.MethodType:
        function_or_name, receiver = field("__func__"), field("__self__")
        if isinstance(function_or_name, Const) and isinstance(function_or_name.value, str):
            return calls.call_known(s, syntax.Method(function_or_name.value), arguments.after(receiver))
        unbound, owner = function_or_name.type.constant, receiver.type.constant
        if callable(unbound) and owner is not None and REGISTRY.find(method := types.MethodType(unbound, owner)):
            return calls.call_known(s, method, arguments)
        return protocol.call(s, function_or_name, arguments.after(receiver))
    if cls is functools.partial:
        held, named = protocol.fixed_items(s, field("args")), containers.fixed_entries(s, field("keywords"))
        if held is not None and named is not None:
            return protocol.call(s, field("func"), Arguments([*held, *arguments.positional], named | arguments.named))
    elif cls is not None and is_plain(cls):
        return objects.call_method(s, "__call__", callee, arguments)
    by_cases = polymorphism.by_cases(s, callee, lambda narrowed: protocol.call(s, narrowed, arguments))
    return by_cases or _call_foreign(s, callee, arguments)


def _call_foreign(s: Specializer, callee: Value, arguments: Arguments) -> Value:
    """Call something that is neither a constant nor a function in sight."""
    classed = callee.type.only(FOREIGN) and callee.type.cls is not None
    if callee.type.may_be(TAINTED) or classed or kinds.model_in(callee.type) is not None:
        return protocol.call_library(s, operator.call, arguments.after(callee), writes=True)
    return opaque.call_unseen(s, callee, arguments)


# Known callees that have neither a handler of their own nor an entry in the registry


@handles(AnyOf(syntax.Method))
def _call_method(s: Specializer, method: syntax.Method, arguments: Arguments) -> Value:
    return objects.call_method(s, method.name, arguments.positional[0], arguments.rest)


@handles(AnyOf(syntax.Attribute))
def _get_attribute(s: Specializer, attribute: syntax.Attribute, arguments: Arguments) -> Value:
    return objects.get_attribute(s, arguments.positional[0], attribute.name)


@handles(AnyOf(types.FunctionType))
def _call_function(s: Specializer, function: types.FunctionType, arguments: Arguments) -> Value | None:
    if not (calls.is_rule(function) or inlining.is_read(s, function, arguments)):
        return None
    return inlining.call_function(s, Const(function), functions.callee_of_constant(s, function), arguments)


@handles(*map(AnyOf, GETTERS))
def _call_getter(s: Specializer, getter: Any, arguments: Arguments) -> Value:
    """An `itemgetter` or the like from before the call is made again in sight."""
    maker, parts = getter.__reduce__()
    described = outer_variables.described(s, maker, "getter")
    remade = protocol.call(s, described, Arguments([outer_variables.described(s, part, "key") for part in parts]))
    return protocol.call(s, remade, arguments)


@handles(AnyOf(types.MethodType))
def _call_bound(s: Specializer, method: types.MethodType, arguments: Arguments) -> Value | None:
    """A handler of a library's method takes its receiver too."""
    own = handlers.for_function(method.__func__)
    return handlers.first_answer(own, s, arguments.after(Const(method.__self__)))


@handles(AnyOf(CACHED))
def _call_cached(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A cache only saves time, unless the function recurs."""
    inner = function.__wrapped__
    if not isinstance(inner, types.FunctionType) or not s.is_in_installed_code:
        return None
    if s.is_active(*arguments.values) and inner.__name__ not in inner.__code__.co_names:
        return calls.call_known(s, inner, arguments)
    return None if s.is_active(*arguments.values) else opaque.call_unseen(s, Const(function), arguments)


@handles(AnyOf(type))
def _call_class(s: Specializer, cls: type, arguments: Arguments) -> Value | None:
    is_own = package_of(cls.__module__) != "scipy" or (bool(s.stack) and s.frame.is_library)
    return objects.construct(s, cls, arguments) if is_own and is_plain(cls) else None


@handles(AnyOf(types.MethodDescriptorType), AnyOf(types.WrapperDescriptorType))
def _call_unbound(s: Specializer, method: Any, arguments: Arguments) -> Value | None:
    """Call a method of a built-in class, as in `list.append(items, x)`."""
    if not arguments.positional:
        return None
    return objects.call_method(s, method.__name__, arguments.positional[0], arguments.rest, method.__objclass__)
