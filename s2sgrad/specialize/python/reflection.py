"""Classes, attributes and patterns."""

from __future__ import annotations

import collections.abc
import dataclasses
import inspect
import operator
import types
import typing
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.guards import terms
from s2sgrad.guards.parts import ABSENT, class_attribute
from s2sgrad.ir.nodes import Const, Value, is_constant
from s2sgrad.ir.types import BOOL, FOREIGN, INERT, NONE, NUMBER, OBJECT, TEXT, AllocationSite, Type
from s2sgrad.rules.python import iterators, protocols
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import HOLDERS, in_library, is_plain
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import interpreter, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Virtual
from s2sgrad.specialize.ops import kinds, numeric, opaque
from s2sgrad.specialize.python import (
    classes,
    containers,
    fields,
    generators,
    objects,
    outer_variables,
    recursion,
    subscripts,
)


def _classes(s: Specializer, value: Value) -> set[type] | None:
    if (virtual := s.virtuals.get(value)) is None:
        classes = kinds.classes_of(s, value.type)
        if classes is None or Virtual in classes:  # a branch chose it, so it must be made
            return None
        return {types.GeneratorType if cls is iterators.Suspended else cls for cls in classes}
    return {types.FunctionType if virtual.iterator is None else virtual.iterator.cls}


def _class_test(s: Specializer, value: Value, test: Callable[[type], bool]) -> Value | None:
    answers = {test(cls) for cls in _classes(s, value) or ()}
    return Const(answers.pop()) if len(answers) == 1 else None


def _spelled_out(s: Specializer, classes: Value) -> Any:
    if classes.op is not None and classes.op.function is operator.or_:
        return tuple(types.NoneType if each.type.only(NONE) else _spelled_out(s, each) for each in classes.op.args)
    return kinds.describe(s, classes)


@handles(isinstance)
def _isinstance(s: Specializer, value: Value, classes: Value, /) -> Value:
    wanted = _spelled_out(s, classes)
    is_sure = kinds.goes_by_class(wanted) and not issubclass(classes.type.object_class or object, list)
    if is_sure and (known := _class_test(s, value, lambda cls: issubclass(cls, wanted))) is not None:
        return known
    if is_sure and kinds.model_in(value.type) is not None and _holds_no_model(wanted):
        return Const(False)
    if is_sure or (classes.type.only(INERT) and classes.type.known is None):
        return s.emit(isinstance, [value, classes], BOOL)
    return opaque.look(s, isinstance, Arguments([value, classes]), BOOL)


def _holds_no_model(wanted: Any) -> bool:
    """The exact class of a library's object that has a model is not known, but it is none of these."""
    if isinstance(wanted, (tuple, types.UnionType)):
        return all(map(_holds_no_model, wanted if isinstance(wanted, tuple) else wanted.__args__))
    return issubclass(wanted, (np.ndarray, list, tuple)) or wanted.__module__ in HOLDERS


@handles(type)
def _type(s: Specializer, value: Value, /) -> Value:
    classes = _classes(s, value)
    return Const(classes.pop()) if classes and len(classes) == 1 else s.emit(type, [value], Type(INERT))


@handles(typing.cast)
def _cast(s: Specializer, typ: Value, val: Value) -> Value:
    return val


@handles(inspect.getattr_static)
def _getattr_static(s: Specializer, value: Value, name: Value, default: Value, /) -> Value | None:
    is_absent = value.type.only(NUMBER) and is_constant(_hasattr(s, value, name), False)
    return default if is_absent else None


@handles(inspect.Signature.bind)
def _bind(s: Specializer, signature: Value, /, *args: Value, **named: Value) -> Value | None:
    if not isinstance(known := signature.type.constant, inspect.Signature):
        return None
    try:
        bound = known.bind(*args, **named).arguments
    except TypeError as error:
        return s.throw(s.emit(TypeError, [Const(str(error))], Type(INERT)))
    for name, given in bound.items():
        if not isinstance(given, Value):
            bound[name] = s.tuple_of(given) if isinstance(given, tuple) else containers.dict_of(s, given)
    return s.call(inspect.BoundArguments, signature, containers.dict_of(s, bound))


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
        return opaque.look(s, python.fits_sequence, Arguments([value, count, star]), BOOL)
    if not kind.type.constant:
        return kind
    size = subscripts.length(s, value)
    return (
        s.call(operator.eq, size, count)
        if star.type.constant is None
        else s.call(operator.ge, size, Const(count.type.constant - 1))
    )


@handles(python.positional_part)
def _positional_part(s: Specializer, value: Value, cls: Value, position: Value) -> Value:
    names = getattr(cls.type.constant, "__match_args__", None)
    return value if names is None else objects.get_attribute(s, value, names[position.type.constant])


@handles(python.field_names)
def _field_names(s: Specializer, cls: Value) -> Value | None:
    known = dataclasses.is_dataclass(cls.type.constant)
    return s.constant(python.field_names(cls.type.constant)) if known else None


def _ask_the_class(function: Any, s: Specializer, record: Value) -> Value | None:
    cls = record.type.object_class
    return None if cls is None else s.call(function, Const(cls))


for _function in (dataclasses.fields, dataclasses.is_dataclass):
    handles(_function)(lambda s, record, /, *, _function=_function: _ask_the_class(_function, s, record))


@handles(python.init_fields)
def _init_fields(s: Specializer, cls: Value) -> Value | None:
    return None if cls.type.known is None else s.constant(python.init_fields(cls.type.constant))


@handles(protocols.remade)
def _remade(s: Specializer, record: Value, names: Value, /, **changes: Value) -> Value | None:
    fields = kinds.describe(s, names)
    if not isinstance(fields, tuple) or not all(type(name) is str for name in fields):
        return None
    kept = {name: objects.get_attribute(s, record, name) for name in fields if name not in changes}
    return protocol.call(s, _type(s, record), Arguments([], changes | kept))


@handles(protocols.has_own_iterator)
def _has_own_iterator(s: Specializer, value: Value) -> Value:
    methods = [classes.special_method(s, value, name) for name in ("__iter__", "__getitem__")]
    return Const(any(isinstance(method, types.FunctionType) for method in methods))


@handles(protocols.implemented)
def _implemented(s: Specializer, value: Value) -> Value:
    return numeric.without(s, value, INERT)


@handles(protocols.once_typed)
def _once_typed(s: Specializer, function: Value, *args: Value) -> Value:
    return opaque.call_unseen(s, function, Arguments(list(args)))


handles(iterators.resume)(generators.resume)


def _name(s: Specializer, name: Value) -> str | None:
    """The name of an attribute. A callee that is compiled at run time can be held to the one that it was given."""
    if name.type.known is None and name in s.samples and s.request.nested:
        path, text = s.samples[name]
        s.signature.require(terms.equals(path, text))
        return str(text)
    return None if name.type.known is None else str(name.type.constant)


@handles(getattr)
def _getattr(s: Specializer, value: Value, name: Value, default: Value | None = None, /) -> Value:
    if default is not None:
        return s.call(
            protocols.computed_or if _is_computed(s, value, name) else protocols.attribute_or, value, name, default
        )
    if (text := _name(s, name)) is not None:
        return objects.get_attribute(s, value, text)
    return opaque.call_unseen(s, Const(getattr), Arguments([value, name]))


@handles(setattr)
def _setattr(s: Specializer, holder: Value, name: Value, value: Value, /) -> Value:
    if (text := _name(s, name)) is not None:
        return objects.set_attribute(s, holder, text, value)
    return opaque.call_unseen(s, Const(setattr), Arguments([holder, name, value]))


@handles(hasattr)
def _hasattr(s: Specializer, value: Value, name: Value, /) -> Value:
    if _is_computed(s, value, name):
        return s.call(protocols.has_computed, value, name)
    text = _name(s, name) if name.type.only(TEXT) else None
    answers = {_instances_have(s, value, cls, text) for cls in _classes(s, value) or ()} if type(text) is str else ()
    if answers in ({True}, {False}):
        return Const(True in answers)
    return opaque.look(s, hasattr, Arguments([value, name]), BOOL)


def _is_computed(s: Specializer, value: Value, name: Value) -> bool:
    """Whether reading the attribute may run the user's code."""
    cls, text = value.type.object_class, name.type.constant
    if cls is None or type(text) is not str or in_library(cls) or text.startswith("__"):
        return False
    found = classes.in_class(s, cls, text)
    if isinstance(cls.__getattribute__, types.FunctionType):
        return True
    if found is ABSENT:
        return isinstance(classes.in_class(s, cls, "__getattr__"), types.FunctionType)
    return isinstance(found, property) or isinstance(getattr(type(found), "__get__", None), types.FunctionType)


def _instances_have(s: Specializer, value: Value, cls: type, name: str) -> bool | None:
    """Whether all instances of the class have this attribute, or `None` if only the value can tell."""
    found, is_closed = (
        classes.in_class(s, cls, name),
        not value.type.may_be(OBJECT | FOREIGN) and not cls.__dictoffset__,
    )
    if isinstance(class_attribute(cls, "__getattribute__"), types.FunctionType):
        return None
    if found is not ABSENT:
        may_raise = inspect.isdatadescriptor(found) and name not in kinds.field_names(cls)
        return None if may_raise and not (value.type.only(NUMBER) or value in s.virtuals) else True
    if value.type.only(NUMBER | TEXT | NONE) or (is_closed and value in s.virtuals):
        return False if is_closed else None
    is_followed = value.type.only(OBJECT) and is_plain(cls) and classes.in_class(s, cls, "__getattr__") is ABSENT
    is_given = is_followed and s.is_in_installed_code and all(_is_given_with(site, name) for site in value.type.sites)
    if is_given or (is_followed and s.is_in_installed_code and fields.recall(s, value, Field(name)) is not None):
        return True
    return False if is_followed and not s.heap.load(value.type, Field(name)).kinds else None


def _is_given_with(site: AllocationSite, name: str) -> bool:
    is_kept = not (site.shrunk or site.escaped) and site.outside is not None and len(site.outside.samples) == 1
    return is_kept and bool(site.outside.load(Field(name)).kinds)


@handles(delattr)
def _delattr(s: Specializer, value: Value, name: Value, /) -> Value:
    return containers.discard(s, value, delattr, [name])


@handles(super)
def _super(s: Specializer, cls: Value, instance: Value, /) -> Value:
    return s.emit(super, [cls, instance], Type(FOREIGN, cls=super, sites=instance.type.sites))


@handles(object.__new__)
def _new(s: Specializer, cls: Value, /) -> Value | None:
    return (
        objects.new_instance(s, object.__new__, cls.type.constant)
        if cls.type.known and is_plain(cls.type.constant)
        else None
    )


@handles(tuple.__new__)
def _tuple_of_class(s: Specializer, cls: Value, items: Value, /) -> Value | None:
    given = protocol.fixed_items(s, items) if cls.type.known and is_plain(cls.type.constant) else None
    return None if given is None else _new_tuple(s, cls, *given)


@handles(python.new_tuple)
def _new_tuple(s: Specializer, cls: Value, *items: Value) -> Value:
    made = s.display(python.new_tuple, cls.type.constant, [cls, *items], [None, *range(len(items))])
    for site in made.type.sites:
        site.length = len(items)
    return made


@handles(vars)
def _vars(s: Specializer, *value: Value) -> Value:
    return objects.get_attribute(s, value[0], "__dict__") if value else _reflect(s)


@handles(globals)
def _globals(s: Specializer, /) -> Value:
    return _reflect(s) if s.frame.is_generated else outer_variables.namespace_of(s, s.frame.namespace)


@handles(locals)
def _locals(s: Specializer, /) -> Value:
    """Only a call by this very name has kept the variables live, and recursion that became a loop has renamed them."""
    frame = s.frame if s.stack else None
    if frame is None or "locals" not in frame.function.code.co_names or recursion.has_looped(s, frame.function.code):
        return _reflect(s)
    code, table = frame.function.code, containers.dict_of(s, {})

    def enter(name: str) -> None:
        containers.store(s, table, Const(name), interpreter.read(s, frame, name))

    for name in dict.fromkeys((*code.co_varnames, *code.co_cellvars, *code.co_freevars)):
        binding = s.binding(frame, name)
        is_bound = s.get(binding._replace(is_flag=True)) if isinstance(binding, Local) else Const(True)
        s.branch(is_bound, partial(enter, name))
    return table


@handles(eval, exec)
def _reflect(s: Specializer, *args: Value, **named: Value) -> Value:
    return s.refuse(
        "code or variables are looked up by name at run time",
        "Write the expression out, or use a dict.",
        is_certain=True,
    )
