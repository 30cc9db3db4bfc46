"""Attributes, methods and constructors."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import inspect
import types
from typing import Any

import numpy as np

from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.editing import is_call
from s2sgrad.ir.nodes import Const, Effects, Value
from s2sgrad.ir.types import ARRAY, BOOL, FOREIGN, INERT, INT, NONE, NUMBER, SCALAR, TEXT, Type
from s2sgrad.rules.models import Model, model_of
from s2sgrad.rules.numpy import creation, views
from s2sgrad.rules.python import protocols
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import python
from s2sgrad.runtime.gradient_tape import Recording
from s2sgrad.runtime.provenance import Resolver, in_library, is_library, is_namedtuple, is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import calls, handlers, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, numeric, opaque, polymorphism, text
from s2sgrad.specialize.python import classes, containers, fields, outer_variables


def _after(s: Specializer, proxy: Value) -> tuple[Value, type, list[type]] | None:
    """For `super(cls, self)`: the instance, its class, and the bases still to search."""
    if proxy.op is None or proxy.op.function is not super or proxy.op.args[0].type.known is None:
        return None
    start, instance = proxy.op.args[0].type.known.value, proxy.op.args[1]
    cls = instance.type.object_class or (instance.type.constant)
    return (instance, cls, list(cls.__mro__[cls.__mro__.index(start) + 1 :])) if isinstance(cls, type) else None


def _resolve(s: Specializer, receiver: Value, name: str) -> tuple[Value, type, Any] | None:
    if (parent := _after(s, receiver)) is not None:
        instance, cls, bases = parent
        base = next((base for base in bases if name in vars(base)), object)
        return instance, cls, classes.in_class(s, cls, name, base)
    own = receiver.type.object_class
    return None if own is None else (receiver, own, classes.in_class(s, own, name))


def _checked(s: Specializer, receiver: Value, name: str) -> Value:
    """The receiver, if it is not `None`. What its class answers would never look at it."""
    type = receiver.type
    is_own = type.may_be(INERT) or any(site.cls and not in_library(site.cls) for site in type.sites)
    if hasattr(None, name):
        return numeric.without(s, receiver, NONE)
    problem = f"'NoneType' object has no attribute {name!r}"
    return numeric.not_none(s, receiver, AttributeError, problem, is_unread=is_own)


def _surely_lacks(s: Specializer, number: Value, name: str) -> bool:
    found = kinds.classes_of(s, number.type)
    return (
        bool(found)
        and not any(hasattr(cls, name) for cls in found or ())
        and not any(p.labelled for p in number.type.sites)
    )


def _no_attribute(s: Specializer, number: Value, name: str) -> Value:
    return s.throw(s.emit(python.no_attribute, [number, Const(name)], Type(INERT)))


def call_method(s: Specializer, name: str, receiver: Value, arguments: Arguments, owner: type | None = None) -> Value:
    """`owner` is given for a call such as `list.append(items, x)`, which ignores what a subclass defines."""
    receiver = _checked(s, receiver, name)
    method, whole = syntax.Method(name), arguments.after(receiver)
    if receiver.type.only(FOREIGN) and receiver.type.cls is Recording:  # in generated code that is read again
        return opaque.look(s, method, whole, observable=True)
    if is_call(receiver.op, super) and _after(s, receiver) is None and receiver.op and s.is_active(*whole.values):
        given = arguments.after(*receiver.op.args, Const(name))
        return opaque.call_unseen(s, Const(protocols.call_inherited), given, is_syntax=True)
    if _is_pythons_to_find(receiver, name) and s.is_active(*arguments.values):
        return opaque.call_unseen(s, opaque.look(s, syntax.Attribute(name), Arguments([receiver])), arguments)
    if receiver.type.only(TEXT):
        return text.make_text(s, method, whole)
    if receiver.type.known is not None and owner is not None:
        return protocol.call_library(s, getattr(owner, name), whole, writes=True)
    if receiver.type.known is not None:
        return protocol.call(s, get_attribute(s, receiver, name), arguments)
    if (modelled := protocol.call_member(s, receiver, name, arguments)) is not None:
        return modelled
    if REGISTRY.find(method) and numeric.is_coercible(s, receiver) and receiver.type.may_be(NUMBER):
        number = numeric.as_number(s, receiver) if s.is_active(*whole.values) else receiver
        return protocol.call_registered(s, method, REGISTRY.find(method), arguments.after(number))
    if receiver.type.only(NUMBER) and _surely_lacks(s, receiver, name):
        return _no_attribute(s, receiver, name)
    if name == "__array__" and receiver.type.only(ARRAY):
        return calls.call_known(s, np.asarray, arguments.after(receiver))
    if name == "__array_namespace__" and receiver.type.only(NUMBER):
        return Const(np)
    if owner is None and not name.startswith("__") and _reads_through(s, receiver) is not None:
        return protocol.call(s, get_attribute(s, receiver, name), arguments)
    if (thawed := _thaw(s, receiver, name, arguments)) is not None:
        return thawed
    if (resolved := _resolve(s, receiver, name)) is None:
        return protocol.call_library(s, method, whole)
    instance, cls, found = resolved
    found = found if owner is None else class_attribute(owner, name)
    if (
        instance is receiver
        and owner is None
        and is_plain(cls)
        and s.heap.load(receiver.type, Field(name), as_seen=True).kinds
    ):
        return protocol.call(s, get_attribute(s, receiver, name), arguments)
    if isinstance(found, types.FunctionType):
        if instance is receiver and owner is None and not name.startswith("__"):
            _check_not_shadowed(s, instance, cls, name)
        if "__create_fn__" in found.__code__.co_qualname and name == "__init__":
            return _initialise_dataclass(
                s, next(c for c in cls.__mro__ if vars(c).get(name) is found), instance, arguments
            )
        return calls.call_known(s, found, arguments.after(instance))
    if isinstance(found, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        return _call_builtin_method(s, found.__objclass__, cls, name, instance, arguments)
    return protocol.call(s, get_attribute(s, receiver, name), arguments)


def _is_pythons_to_find(receiver: Value, name: str) -> bool:
    """Whether the fields of the object are not followed, as in a subclass of `str`, but this method is in Python."""
    cls = receiver.type.cls if receiver.type.only(FOREIGN | TEXT) else None
    has_kept_a_source = receiver.type.active or any(site.rest and site.rest.active for site in receiver.type.sites)
    if cls is None or in_library(cls) or model_of(cls) is not None or has_kept_a_source:
        return False
    found = class_attribute(cls, name)
    return not (callable(found) or hasattr(found, "__get__")) or (
        isinstance(found, types.FunctionType) and not in_library(found)
    )


def _check_not_shadowed(s: Specializer, instance: Value, cls: type, name: str) -> None:
    """Unseen code may have given the instance an attribute that hides the method."""
    if cls.__dictoffset__ and any(site.escaped or site in s.heap.exposed for site in instance.type.sites):
        problem = f"the method `{name}` was replaced on this object where the compiler could not see"
        args = [Const(problem), Const("Assign it as an attribute, in this function or before the call.")]
        is_hidden = opaque.look(s, python.has_field, Arguments([instance, Const(name)]), BOOL)
        s.branch(is_hidden, lambda: s.emit_many(python.refuse, args, [], effects=Effects(observable=True)))


def _thaw(s: Specializer, frozen: Value, name: str, arguments: Arguments) -> Value | None:
    """`stats.norm(loc, scale).logpdf(x)` is `stats.norm.logpdf(x, loc, scale)`."""
    made = frozen.op
    if made is None or not REGISTRY.has_methods_of(made.function) or not s.is_active(frozen, *arguments.values):
        return None
    if not REGISTRY.find(method := getattr(made.function, name, None)):
        return None
    labels = [*arguments.labels, *(made.labels or [None] * len(made.args))]
    return protocol.call_starred(s, Const(method), [*arguments.values, *made.args], labels)


def _call_builtin_method(
    s: Specializer, owner: type, cls: type, name: str, instance: Value, arguments: Arguments
) -> Value:
    args = arguments.positional
    key = args[0].type.known if args else None
    if name == "__init__" and owner is types.SimpleNamespace and not args:
        for field, value in arguments.named.items():
            containers.store(s, instance, Const(Field(field)), value)
        return Const(None)
    is_left_to_new = not _overrides(cls, "__init__") and _overrides(cls, "__new__")
    if name == "__init__" and (not arguments.values or is_left_to_new):
        return Const(None)
    if name == "__init__" and owner in (list, dict):
        return call_method(s, "extend" if owner is list else "update", instance, arguments, owner)
    if name == "__setattr__" and key is not None:
        return containers.store(s, instance, Const(Field(key.value)), args[1], syntax.set_field)
    if name == "__getattribute__" and key is not None:
        return _as_object_reads(s, instance, cls, key.value)
    if name == "__getattribute__" and not _overrides(cls, name) and len(args) == 1:
        return s.call(getattr, instance, *args)
    if name == "append" and len(args) == 1:
        return containers.append(s, instance, args[0])
    own = handlers.for_function(getattr(owner, name))
    if (result := handlers.first_answer(own, s, arguments.after(instance))) is not None:
        return result
    if (op := classes.builtin_method(cls, name)) is not None:
        return calls.call_known(s, op, arguments.after(instance))
    return protocol.call_library(s, getattr(owner, name), arguments.after(instance), writes=True)


def _overrides(cls: type, name: str) -> bool:
    return class_attribute(cls, name) is not vars(object)[name]


def _as_object_reads(s: Specializer, instance: Value, cls: type, name: str) -> Value:
    """`object.__getattribute__`, which asks neither of the hooks of the class."""
    found = classes.in_class(s, cls, name)
    is_stored = found is ABSENT or (bool(s.stack) and s.frame.is_rule)
    return (
        containers.load(s, instance, Const(Field(name)))
        if is_stored
        else _instance_attribute(s, instance, cls, found, name, own=True)
    )


def bound(s: Specializer, function: Any, receiver: Value) -> Value:
    """A method of `receiver`, given as a function or, for a built-in one, by name."""
    maker = python.bind if isinstance(function, str) else types.MethodType
    return s.display(maker, types.MethodType, [Const(function), receiver], [Field("__func__"), Field("__self__")])


def get_attribute(s: Specializer, receiver: Value, name: str) -> Value:
    is_shared = any(hasattr(site.cls, name) for site in receiver.type.sites) or receiver.type.may_be(INERT)
    receiver = _checked(s, receiver, name) if is_shared or s.attempts else numeric.without(s, receiver, NONE)
    type, attribute, arguments = receiver.type, syntax.Attribute(name), Arguments([receiver])
    if type.known is not None:
        return _constant_attribute(s, type.known.value, name)
    if (modelled := protocol.get_member(s, receiver, name)) is not None:
        return modelled
    is_number = type.only(NUMBER) or (
        type.may_be(NUMBER) and s.is_active(receiver) and numeric.is_coercible(s, receiver)
    )
    if is_number and hasattr(np.ndarray, name):
        number = numeric.as_number(s, receiver)
        if (measure := layout.attribute(s, number, name)) is not None:
            return measure
        if entries := REGISTRY.find(attribute):
            return protocol.call_registered(s, attribute, entries, Arguments([number]))
        if type.only(ARRAY) and callable(getattr(np.ndarray, name)):
            return bound(s, name, receiver)
    if type.only(NUMBER) and _surely_lacks(s, receiver, name):
        return _no_attribute(s, receiver, name)
    if type.only(NUMBER) and name == "__array_namespace__":
        return opaque.look(s, attribute, arguments)
    if type.only(INERT) and type.cls is range:
        return opaque.look(s, attribute, arguments, INT)
    if name in ("__name__", "__qualname__", "__doc__", "__module__"):
        return opaque.look(s, attribute, arguments)
    if (hook := _reads_through(s, receiver)) is not None:
        fallback = classes.in_class(s, type.object_class or object, "__getattr__")
        if fallback is ABSENT:
            return s.call(hook, receiver, Const(name))
        return s.call(
            protocols.computed_or_asked,
            receiver,
            Const(name),
            s.call(functools.partial, Const(protocols.read_through), Const(hook), Const(name)),
            Const(fallback),
        )
    if _is_plain_field(s, receiver, name):
        return containers.load(s, receiver, Const(Field(name)))
    if (resolved := _resolve(s, receiver, name)) is None:
        return protocol.call_library(s, attribute, arguments)
    return _instance_attribute(s, *resolved, name, own=resolved[0] is receiver)


def _reads_through(s: Specializer, receiver: Value) -> types.FunctionType | None:
    """The `__getattribute__` of its class, if that is written in Python."""
    cls = receiver.type.object_class
    has_hook = cls is not None and isinstance(cls.__getattribute__, types.FunctionType)
    return classes.in_class(s, cls, "__getattribute__") if cls is not None and has_hook else None


def _is_plain_field(s: Specializer, receiver: Value, name: str) -> bool:
    """Whether the object may have several classes, none of which has a say in reading this attribute."""
    found = polymorphism.classes_of(receiver.type)
    return bool(found) and all(
        classes.in_class(s, cls, name) is ABSENT
        and classes.in_class(s, cls, "__getattr__") is ABSENT
        and not hasattr(cls.__getattribute__, "__code__")
        and not any(outer_variables.is_assigned(s, base, name) for base in cls.__mro__)
        for cls in found
    )


def _instance_attribute(s: Specializer, instance: Value, cls: type, found: Any, name: str, own: bool) -> Value:
    key = Const(Field(name))
    if name == "__class__":
        return Const(cls)
    if name == "__dict__":
        s.heap.escape(instance.type)
        return s.emit(syntax.Attribute(name), [instance], s.heap.unknown_type(active=s.is_active(instance)))
    if isinstance(found, functools.cached_property):
        return s.call(protocols.cached, instance, Const(name), Const(found.func))
    if _is_computed(found):
        may_fail = own and type(found) is property and not issubclass(cls, Model)
        fallback = classes.in_class(s, cls, "__getattr__") if may_fail else ABSENT
        if isinstance(fallback, types.FunctionType):
            return s.call(protocols.computed_or_asked, instance, Const(name), Const(found.fget), Const(fallback))
        compute = functools.partial(_compute, s, found, instance, cls, name)
        if not own or inspect.isdatadescriptor(found) or not s.heap.load(instance.type, Field(name)).kinds:
            return compute()
        has_it = opaque.look(s, python.has_field, Arguments([instance, Const(name)]), BOOL)
        return s.select(has_it, lambda: containers.load(s, instance, key), compute)
    if name in kinds.field_names(cls):
        return containers.load(s, instance, Const(kinds.field_names(cls).index(name)))
    if found is collections.deque.maxlen:
        return opaque.look(s, syntax.Attribute(name), Arguments([instance]), Type(SCALAR | NONE, INT.dtypes, ()))
    if isinstance(found, (types.MemberDescriptorType, types.GetSetDescriptorType)):
        return containers.load(s, instance, key)
    stored = own and bool(s.heap.load(instance.type, Field(name), as_seen=hasattr(found, "__get__")).kinds)
    if found is ABSENT and not any(outer_variables.is_assigned(s, base, name) for base in cls.__mro__):
        fallback = classes.in_class(s, cls, "__getattr__")
        if fallback is ABSENT:
            return containers.load(s, instance, key)
        if not stored:
            return s.call(fallback, instance, Const(name))
        return s.call(protocols.stored_or_computed, instance, Const(name), Const(fallback))
    if not own and not hasattr(found, "__get__"):  # through `super()`, which passes over the classes before
        home = next((base for base in cls.__mro__[::-1] if vars(base).get(name, ABSENT) is found), cls)
        return Const(found) if name == "__new__" else outer_variables.read(s, home, name)
    if not stored:
        return _through_class(s, found, cls, instance, name)
    is_as_given = all(site.outside is not None and not site.written for site in instance.type.sites)
    if is_as_given or fields.recall(s, instance, Field(name)) is not None:
        return containers.load(s, instance, key)
    has_it = opaque.look(s, python.has_field, Arguments([instance, Const(name)]), BOOL)
    if dataclasses.is_dataclass(cls) and name in cls.__dataclass_fields__:
        has_it = Const(True)
    return s.select(
        has_it, lambda: containers.load(s, instance, key), lambda: _through_class(s, found, cls, instance, name)
    )


def _is_computed(found: Any) -> bool:
    """Whether it is a property, or a descriptor that is written in Python."""
    getter = class_attribute(type(found), "__get__")
    return isinstance(found, property) or (isinstance(getter, types.FunctionType) and not isinstance(found, Resolver))


def _compute(s: Specializer, descriptor: Any, instance: Value, cls: type, name: str) -> Value:
    getter = classes.in_class(s, type(descriptor), "__get__")
    if type(descriptor) is enum.property or not isinstance(getter, types.FunctionType):
        return s.call(descriptor.fget, instance)
    return s.call(getter, outer_variables.described(s, descriptor, name), instance, Const(cls))


def _through_class(s: Specializer, found: Any, cls: type, instance: Value | None, name: str) -> Value:
    if isinstance(found, staticmethod) or name == "__new__":
        return Const(getattr(found, "__func__", found))
    if isinstance(found, classmethod) and isinstance(found.__func__, property):  # what that means varies by version
        return opaque.call_constant_code(s, syntax.Attribute(name), Arguments([Const(cls)]))
    if isinstance(found, classmethod):
        return bound(s, found.__func__, Const(cls))
    if isinstance(found, (types.FunctionType, Resolver)):
        return Const(found) if instance is None else bound(s, found, instance)
    if instance is None and _is_computed(found) and not is_library(getattr(found.__get__, "__module__", "builtins")):
        return _compute(s, found, Const(None), cls, name)
    if hasattr(found, "__get__"):
        return Const(getattr(cls, name)) if instance is None else bound(s, name, instance)
    return s.constant(found) if name in ("_fields", "__match_args__") else outer_variables.read_inherited(s, cls, name)


def _constant_attribute(s: Specializer, holder: Any, name: str) -> Value:
    is_module = isinstance(holder, types.ModuleType)
    home = holder.__name__ if is_module else getattr(holder, "__module__", "builtins")
    if is_library(home) or not (is_module or isinstance(holder, (type, types.FunctionType, enum.Enum))):
        return _library_attribute(s, holder, name)
    if name == "__dict__" and not isinstance(holder, enum.Enum):
        return outer_variables.namespace_of(s, holder)
    if is_module:
        return _module_attribute(s, holder, name)
    if isinstance(holder, types.FunctionType):
        return outer_variables.read(s, holder, name)
    cls = type(holder)
    found = ABSENT if in_library(cls) else classes.in_class(s, cls, name)
    own = classes.in_class(s, holder, name) if isinstance(holder, type) else vars(holder).get(name, ABSENT)
    if _is_computed(found) and not is_library(getattr(getattr(found, "fget", found), "__module__", None)):
        if own is ABSENT or inspect.isdatadescriptor(found):
            return _compute(s, found, Const(holder), cls, name)
    elif own is ABSENT and isinstance(found, (types.FunctionType, staticmethod, classmethod)):
        if not in_library(found):
            return _through_class(s, found, cls, Const(holder), name)
    elif isinstance(holder, enum.Enum) and name in ("name", "value", "_name_", "_value_", "__class__"):
        return outer_variables.described(s, getattr(holder, name), name)
    if isinstance(holder, type) and is_plain(holder) and own is not ABSENT:
        return _through_class(s, own, holder, None, name)
    if name.startswith("__"):
        return _library_attribute(s, holder, name)
    return (
        outer_variables.read_inherited(s, holder, name)
        if isinstance(holder, type)
        else outer_variables.read(s, holder, name)
    )


def _module_attribute(s: Specializer, module: types.ModuleType, name: str) -> Value:
    namespace = vars(module)
    if name not in namespace and "__getattr__" in namespace and not outer_variables.is_assigned(s, namespace, name):
        is_lazy_import = isinstance(getattr(module, name, None), types.ModuleType)
        if name not in namespace and not is_lazy_import:
            s.signature.require_entry(namespace, name)
            return protocol.call(s, outer_variables.read(s, namespace, "__getattr__"), Arguments([Const(name)]))
    is_own = name in namespace or outer_variables.is_assigned(s, namespace, name)
    return outer_variables.read(s, namespace if is_own else module, name)


def _library_attribute(s: Specializer, holder: Any, name: str) -> Value:
    if not hasattr(holder, name):
        return opaque.look(s, syntax.Attribute(name), Arguments([Const(holder)]))
    if isinstance(holder, types.ModuleType):
        return outer_variables.read_library(s, holder, name)
    value = getattr(holder, name)
    has_state = hasattr(holder, "__dict__") and not isinstance(holder, (type, enum.Enum, np.ufunc, np.finfo, np.iinfo))
    if has_state and not callable(value) and not name.startswith("__") and s.stack and not s.frame.is_rule:
        return opaque.look(s, syntax.Attribute(name), Arguments([Const(holder)]), observable=True)
    return outer_variables.library_constant(s, value)


def set_attribute(s: Specializer, receiver: Value, name: str, value: Value) -> Value:
    receiver = _checked(s, receiver, name)
    if receiver.type.known is not None:
        holder = receiver.type.known.value
        outer_variables.write(s, vars(holder) if isinstance(holder, types.ModuleType) else holder, name, value)
        return Const(None)
    if (modelled := protocol.set_member(s, receiver, name, value)) is not None:
        return modelled
    cls = receiver.type.object_class
    if receiver.type.only(ARRAY) and name in ("real", "imag"):
        return s.call(creation.set_part, receiver, Const(name), value)
    if receiver.type.only(ARRAY) and name == "flat":
        return s.call(views.set_flat, receiver, Const(slice(None)), value)
    if receiver.type.only(NUMBER) and _surely_lacks(s, receiver, name):
        return _no_attribute(s, receiver, name)
    if receiver.type.only(ARRAY):
        return s.refuse(
            f"`.{name}` of an array is assigned", "Make a new array or view instead, with `reshape` or the like."
        )
    if cls is types.FunctionType and (name == "__wrapped__" or not name.startswith("__")):
        return containers.store(s, receiver, Const(Field(name)), value)
    if cls is None or not (is_plain(cls) or cls is types.CellType):
        return protocol.call_library(s, setattr, Arguments([receiver, Const(name), value]), writes=True)
    hook, found = classes.in_class(s, cls, "__setattr__"), classes.in_class(s, cls, name)
    if isinstance(hook, types.FunctionType) and "__create_fn__" not in hook.__code__.co_qualname:
        return s.call(hook, receiver, Const(name), value)
    if isinstance(found, property) and found.fset is not None:
        return s.call(found.fset, receiver, value)
    if isinstance(getattr(type(found), "__set__", None), types.FunctionType):
        return s.call(type(found).__set__, outer_variables.described(s, found, name), receiver, value)
    if name == "__class__":
        return s.refuse("the class of an object is replaced", "Make a new object of the other class.")
    if name == "__dict__":  # all its attributes change at once
        s.heap.escape(receiver.type, value.type)
        s.heap.note(s.heap.unknown, "active", s.heap.unknown.active or s.is_active(receiver, value))
    return containers.store(s, receiver, Const(Field(name)), value)


def construct(s: Specializer, cls: type, arguments: Arguments) -> Value:
    if isinstance(class_attribute(type(cls), "__call__"), types.FunctionType):
        return protocol.call_library(s, cls, arguments, writes=True)
    maker = classes.in_class(s, cls, "__new__")
    maker = getattr(maker, "__func__", maker)
    if is_namedtuple(cls) and (maker.__module__ or "").startswith("namedtuple_"):
        given = arguments.bind(inspect.signature(cls))
        if given is None:
            return protocol.call_library(s, cls, arguments)
        s.signature.require_function(maker)
        defaults = {name: each.default for name, each in inspect.signature(cls).parameters.items()}
        return s.display(
            cls,
            cls,
            [given.get(name) or outer_variables.described(s, defaults[name], name) for name in kinds.field_names(cls)],
        )
    if isinstance(maker, types.FunctionType):
        instance = calls.call_known(s, maker, arguments.after(Const(cls)))
    elif issubclass(cls, tuple):
        return protocol.call_library(s, cls, arguments)
    else:
        instance = new_instance(s, maker, cls)
    call_method(s, "__init__", instance, arguments)
    return instance


def construct_in_turn(s: Specializer, cls: type, arguments: Arguments) -> Value:
    """For a class of numbers or arrays, whose instances have no fields to follow."""
    maker, initialiser = (classes.in_class(s, cls, name) for name in ("__new__", "__init__"))
    made = calls.call_known(s, getattr(maker, "__func__", maker), arguments.after(Const(cls)))
    if isinstance(initialiser, types.FunctionType):
        is_instance = s.call(isinstance, made, Const(cls))
        s.branch(is_instance, lambda: calls.call_known(s, initialiser, arguments.after(made)))
    return made


def new_instance(s: Specializer, maker: Any, cls: type) -> Value:
    made = s.display(maker, cls, [Const(cls)], [None])
    for site in made.type.sites:
        s.heap.note(site, "resized")
    return made


def _initialise_dataclass(s: Specializer, cls: Any, instance: Value, arguments: Arguments) -> Value:
    """What the `__init__` that `dataclass` wrote does. Python keeps no source for it."""
    given = arguments.after(instance).bind(inspect.signature(cls.__init__))
    if given is None:
        return protocol.call_library(s, cls.__init__, arguments.after(instance))
    stored, extra = {field.name for field in dataclasses.fields(cls)}, []
    defaults = inspect.signature(cls.__init__).parameters
    s.signature.require_function(cls.__init__)
    for name, field in cls.__dataclass_fields__.items():
        if name not in stored and name not in defaults:
            continue  # a ClassVar
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = protocol.call(s, outer_variables.described(s, field.default_factory, name), Arguments([]))
        elif field.default is not dataclasses.MISSING:
            value = outer_variables.described(s, defaults[name].default if name in defaults else field.default, name)
        else:
            continue
        if name not in stored:
            extra.append(value)
        elif cls.__dataclass_params__.frozen:
            containers.store(s, instance, Const(Field(name)), value, syntax.set_field)
        else:
            set_attribute(s, instance, name, value)
    if hasattr(cls, "__post_init__"):
        call_method(s, "__post_init__", instance, Arguments(extra))
    return Const(None)
