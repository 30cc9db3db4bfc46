"""Decide what a call means: an intrinsic, a registry entry, a function to inline, or something unseen."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from s2sgrad.errors import GENERATED
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import NOTHING, TAINTED
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY, Composite, Custom, Elementwise, Entry, NonDifferentiable
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import Resolver, is_library, is_ours, is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import (
    composition,
    containers,
    cuts,
    forms,
    functions,
    intrinsics,
    jitted,
    labelled,
    numeric,
    objects,
    opaque,
    packing,
    state,
    storage,
    tapes,
    variables,
)
from s2sgrad.specialize.signature import GETTERS

if TYPE_CHECKING:
    from s2sgrad.specialize.interpreter import Specializer


_DISPLAYS = frozenset(map(id, (syntax.make_tuple, syntax.make_list, syntax.make_dict)))


@dataclass(frozen=True)
class Arguments:
    positional: list[Value]
    named: dict[str, Value] = field(default_factory=dict)

    @property
    def values(self) -> list[Value]:
        return [*self.positional, *self.named.values()]

    @property
    def labels(self) -> list[str | None]:
        return [*[None] * len(self.positional), *self.named]

    def after(self, *first: Value) -> Arguments:
        return Arguments([*first, *self.positional], self.named)

    @property
    def rest(self) -> Arguments:
        return Arguments(self.positional[1:], self.named)

    def with_values(self, values: Sequence[Value]) -> Arguments:
        count = len(self.positional)
        return Arguments(list(values[:count]), dict(zip(self.named, values[count:], strict=True)))

    def fit(self, signature: inspect.Signature | None) -> bool:
        return signature is None or self.bind(signature) is not None

    def bind(self, signature: inspect.Signature) -> dict[str, Any] | None:
        try:
            return dict(signature.bind(*self.positional, **self.named).arguments)
        except TypeError:
            return None


def call_starred(s: Specializer, callee: Value, args: Sequence[Value], labels: Sequence[str | None]) -> Value:
    """Expand `*` and `**` here if their lengths and keys are known, and at run time if not."""
    if not any(labels):
        return call(s, callee, Arguments(list(args)))
    expanded: list[tuple[str | None, Value]] = []
    for label, value in zip(labels, args, strict=True):
        if label == "*" and (items := containers.fixed_items(s, value)) is not None:
            expanded += [(None, item) for item in items]
        elif label == "**" and (named := containers.fixed_entries(s, value)) is not None:
            expanded += named.items()
        else:
            expanded.append((label, value))
    names = [label for label, _ in expanded if label is not None]
    if "*" not in names and "**" not in names and len(set(names)) == len(names):
        positional = [value for label, value in expanded if label is None]
        return call(s, callee, Arguments(positional, {label: value for label, value in expanded if label is not None}))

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
    if function is syntax.make_tuple:
        return s.call(tuple, gathered)
    packed = Arguments([callee, s.call(tuple, gathered), keywords])
    if any(isinstance(entry, NonDifferentiable) for entry in REGISTRY.find(function)):
        return cuts.look(s, python.apply, packed, observable=True)
    return opaque.call_unseen(s, Const(python.apply), packed)


def call(s: Specializer, callee: Value, arguments: Arguments) -> Value:
    if callee.type.known is not None:
        return call_known(s, callee.type.known.value, arguments)
    if not callee.type.kinds:
        return never(s, operator.call, arguments.after(callee))
    if (function := functions.callee_of(s, callee)) is not None:
        return functions.call_function(s, callee, function, arguments)
    cls = callee.type.object_class

    def field(name: str) -> Value:
        return containers.load(s, callee, Const(Field(name)))

    if cls is types.MethodType:
        function_or_name, receiver = field("__func__"), field("__self__")
        if isinstance(function_or_name, Const) and isinstance(function_or_name.value, str):
            return call_known(s, syntax.Method(function_or_name.value), arguments.after(receiver))
        unbound, owner = function_or_name.type.constant, receiver.type.constant
        if callable(unbound) and owner is not None and REGISTRY.find(method := types.MethodType(unbound, owner)):
            return call_known(s, method, arguments)
        return call(s, function_or_name, arguments.after(receiver))
    if cls is functools.partial:
        held, named = containers.fixed_items(s, field("args")), containers.fixed_entries(s, field("keywords"))
        if held is not None and named is not None:
            return call(s, field("func"), Arguments([*held, *arguments.positional], named | arguments.named))
    elif cls is not None and is_plain(cls):
        return objects.call_method(s, "__call__", callee, arguments)
    return opaque.call_value(s, callee, arguments)


def never(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """A call on a value that is never computed. It stays in the code, which raises before it gets here."""
    effects = Effects(observable=True)
    return s.emit(
        operator.call, [Const(function), *arguments.values], NOTHING, labels=[None, *arguments.labels], effects=effects
    )


def call_known(s: Specializer, function: Any, arguments: Arguments) -> Value:
    entries = REGISTRY.find(function) if not isinstance(function, (syntax.Method, syntax.Attribute)) else ()
    is_rule = isinstance(function, types.FunctionType) and is_ours(function.__module__, "rules")
    if not is_rule and id(function) not in _DISPLAYS and not all(value.type.kinds for value in arguments.values):
        return never(s, function, arguments)
    if s.tapes is not None and (result := tapes.intercept(s, function, arguments)) is not None:
        return result
    if s.packed and (result := packing.intercept(s, function, arguments)) is not None:
        return result
    if s.heap.has_variables and not s.backward and (result := state.intercept(s, function, arguments)) is not None:
        return result
    if s.stack and s.frame.is_jitted and (result := jitted.call(s, function, arguments)) is not None:
        return result
    if entries and isinstance(entries[0], Custom):
        entries = _for_this_mode(s, entries)
        if isinstance(entries[0], Custom) and not (s.backward and s.stack and s.frame.is_rule):
            return opaque.call_custom(s, entries[0], arguments)
    if (result := storage.intercept(s, function, entries, arguments)) is not None:
        return result
    if (result := intrinsics.call_runtime(s, function, arguments)) is not None:
        return result
    if (intrinsic := intrinsics.find(function)) is not None and (result := intrinsic(s, arguments)) is not None:
        return result
    if entries:
        return call_registered(s, function, entries, arguments)
    if isinstance(function, syntax.Method):
        return objects.call_method(s, function.name, arguments.positional[0], arguments.rest)
    if isinstance(function, syntax.Attribute):
        return objects.get_attribute(s, arguments.positional[0], function.name)
    if isinstance(function, types.FunctionType) and (is_rule or _is_read(s, function, arguments)):
        return functions.call_function(s, Const(function), functions.callee_of_constant(s, function), arguments)
    if isinstance(function, Resolver):
        return composition.call_resolver(s, function, arguments)
    if isinstance(function, GETTERS):
        maker, parts = cast("Any", function.__reduce__())
        remade = call(
            s,
            variables.described(s, maker, "getter"),
            Arguments([variables.described(s, part, "key") for part in parts]),
        )
        return call(s, remade, arguments)
    if isinstance(function, type) and is_plain(function):
        return objects.construct(s, function, arguments)
    if isinstance(function, (types.MethodDescriptorType, types.WrapperDescriptorType)) and arguments.positional:
        return objects.call_method(s, function.__name__, arguments.positional[0], arguments.rest, function.__objclass__)
    if isinstance(source := getattr(function, "py_func", None), types.FunctionType) and s.is_active(*arguments.values):
        s.setting.jitted.add(source.__code__)
        return call_known(s, source, arguments)
    return opaque.call_library(s, function, arguments)


def _for_this_mode(s: Specializer, entries: Sequence[Entry]) -> Sequence[Entry]:
    """A user's rule for one mode leaves the built-in rule in force for the other."""
    custom, *built_in = entries
    assert isinstance(custom, Custom)
    return built_in if built_in and (custom.tangent if s.setting.forward else custom.rule) is None else entries


def _is_read(s: Specializer, function: types.FunctionType, arguments: Arguments) -> bool:
    """Whether the compiler reads its source. Rules call `s2sgrad.runtime` as it is; other code differentiates it."""
    module = function.__globals__.get("__name__") or ""
    if is_ours(module, "runtime") and not function.__code__.co_filename.startswith(GENERATED):
        fills_an_object = function.__name__ == "__init__"
        return not s.backward and (not s.stack or fills_an_object or s.is_active(*arguments.values))
    return not is_library(module) or function.__code__.co_filename.startswith(GENERATED)


def call_registered(s: Specializer, function: Any, entries: Sequence[Entry], arguments: Arguments) -> Value:
    if isinstance(entries[0], NonDifferentiable):
        return labelled.call_cut(s, function, arguments) or cuts.call_cut(s, entries[0], arguments)
    if isinstance(entries[0], Custom):
        return opaque.call_custom(s, entries[0], arguments)
    if (other := forms.call_with_out(s, function, arguments) or labelled.call(s, function, arguments)) is not None:
        return other
    first = entries[0]
    plain = isinstance(first, Elementwise) and not arguments.named and len(arguments.positional) == len(first.partials)
    entry = first if plain else next((entry for entry in entries if arguments.fit(entry.signature)), None)
    if entry is None:
        return forms.call_restated(s, function, arguments) or opaque.call_library(s, function, arguments, form=True)
    if any(value.type.may_be(TAINTED) for value in arguments.values) and not isinstance(function, tuple):
        return opaque.call_library(s, function, arguments)
    if not isinstance(entry, Composite):
        return numeric.apply(s, entry, arguments)
    makes_container = isinstance(function, type) and is_plain(function)
    if entry.structural and (
        isinstance(function, tuple) or makes_container or containers.worth_following(s, arguments.values)
    ):
        return call_known(s, entry.definition, arguments)
    if not s.is_active(*arguments.values):
        return numeric.apply_inactive(s, entry, arguments)
    return call_known(s, entry.definition, arguments)
