"""Arrays of a subclass of `ndarray` that depend on a source.

Their type is that of a number or an array which may also be foreign, with the subclass as its `cls`. An op is
differentiated on plain views of them. It is then rehearsed on the real ones, which tells the class and the attributes
of its result, and shows that the numbers are the same:

    y = t * 2.0   ->   plain = plain_operand(t) * 2.0
                       real = rehearsed(operator.mul, t, 2.0)
                       check_agrees(plain, real, Tagged)
                       y = dressed_like(plain, real, Tagged)
"""

from __future__ import annotations

import dis
import inspect
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import array_sites
from s2sgrad.guards.parts import ABSENT
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Region, Role, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, NONE, NUMBER, SCALAR, Type
from s2sgrad.rules.numpy.masked import UNFOLLOWED
from s2sgrad.rules.registry import REGISTRY, Elementwise, NonDifferentiable
from s2sgrad.runtime.numpy import subclasses
from s2sgrad.runtime.provenance import in_library, package_of
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric, opaque
from s2sgrad.specialize.ops.library_facts import module_of
from s2sgrad.specialize.python import classes, objects

_CONVERSIONS = frozenset(map(id, (np.asarray, np.array, np.ascontiguousarray, np.asfortranarray)))
_IN_PLACE = {
    id(getattr(operator, f"i{name}")): getattr(operator, name)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
}
_NEVER_MASK = (operator.add, operator.sub, operator.mul)
_HOOKS = ("__array_finalize__", "__array_wrap__")
_ONLY_COPY = frozenset({"getattr", "setattr", "hasattr", "isinstance", "super", "type", "vars"})
_LAYOUT = frozenset({"shape", "ndim", "size", "dtype", "__dict__", "__class__", *_HOOKS})


def is_masked(cls: type) -> bool:
    return (cls.__module__.startswith("numpy.ma"), cls.__name__) == (True, "MaskedArray")


def _is_followed(cls: Any) -> bool:
    """Of the libraries' classes, only the masked array is. The state of an instance must be in its `__dict__`."""
    if not (isinstance(cls, type) and issubclass(cls, np.ndarray)):
        return False
    own = [base for base in cls.__mro__ if base not in np.ndarray.__mro__]
    return is_masked(cls) or (bool(own) and not any(in_library(base) or vars(base).get("__slots__") for base in own))


def subclass_of(value: Value) -> type | None:
    """The class that it has unless it is plain."""
    given = value.type
    return given.cls if given.may_be(FOREIGN) and given.only(NUMBER | FOREIGN) and _is_followed(given.cls) else None


def _hooks(cls: type) -> list[Any]:
    bases = cls.__mro__[: cls.__mro__.index(np.ndarray)]
    return [vars(base)[name] for base in bases for name in _HOOKS if name in vars(base)]


# The run-time helpers. They keep these meanings in generated code that is differentiated again.


@handles(subclasses.rehearsed)
def _rehearsed(s: Specializer, /, *args: Value, **named: Value) -> Value:
    return opaque.look(s, subclasses.rehearsed, Arguments(list(args), named), observable=True)


def rehearse(s: Specializer, function: Any, arguments: Arguments) -> Value:
    return calls.call_known(s, subclasses.rehearsed, arguments.after(Const(function)))


def _check(s: Specializer, function: Any, *args: Value) -> None:
    rehearse(s, function, Arguments(list(args)))


def _as_plain(function: Any, s: Specializer, value: Value) -> Value:
    given = value.type
    if given.only(NUMBER):
        return value
    if not numeric.is_coercible(s, value):
        return opaque.call_unseen(s, Const(function), Arguments([value]), numeric=True)
    is_typed = given.cls is not None and given.may_be(ARRAY)
    plain = Type(given.kinds & NUMBER, given.dtypes, given.shape) if is_typed else Type(NUMBER, None)
    plain = replace(plain, sites=frozenset(array_sites(given)), active=given.active)
    return s.emit(function, [value], plain, effects=Effects(raises=True, reads=given.sites), rule=Role.SAME)


handles(subclasses.plain_operand)(lambda s, value: _as_plain(subclasses.plain_operand, s, value))
handles(subclasses.plain_data)(lambda s, value: _as_plain(subclasses.plain_data, s, value))


@handles(subclasses.dressed_like)
def _dressed_like(s: Specializer, plain: Value, real: Value, cls: Value) -> Value:
    args = [plain, real, cls]
    if not plain.type.only(NUMBER):
        return opaque.call_unseen(s, Const(subclasses.dressed_like), Arguments(args), is_syntax=True)
    s.heap.share(plain.type)  # what is not surely a number finds its adjoint by identity
    dressed = Type(ARRAY | FOREIGN, plain.type.dtypes, plain.type.shape, plain.type.sites, cls.type.constant)
    return s.emit(subclasses.dressed_like, args, dressed, effects=Effects(observable=True), rule=Role.SAME)


@handles(subclasses.refuse_hidden)
def _refuse_hidden(s: Specializer, d: Value) -> Value:
    return numeric.emit(s, subclasses.refuse_hidden, Arguments([d]), [Type(NUMBER, None)], observable=True)[0]


@handles(subclasses.unfollowed)
def _unfollowed(s: Specializer, plain: Value, real: Value) -> Value:
    arguments, is_active = Arguments([plain, real]), s.is_active(plain)
    if not plain.type.only(NUMBER):
        return opaque.call_unseen(s, Const(subclasses.unfollowed), arguments)
    rule = UNFOLLOWED if is_active else None
    (made,) = numeric.emit(s, subclasses.unfollowed, arguments, [Type(NUMBER, None)], active=is_active, rule=rule)
    s.heap.share(made.type)
    masked = replace(made.type, kinds=NUMBER | FOREIGN, cls=np.ma.MaskedArray)
    return s.emit(syntax.same, [made], masked, rule=Role.SAME)


def dress(s: Specializer, plain: Value, real: Value, cls: type, operands: Sequence[Value]) -> Value:
    """The result of an op on plain arrays, in the form that its rehearsal gave."""
    if plain.type.object_class in (tuple, list) and (items := protocol.fixed_items(s, plain)) is not None:
        parts = [rehearse(s, operator.getitem, Arguments([real, Const(n)])) for n in range(len(items))]
        maker = syntax.make_tuple if plain.type.object_class is tuple else syntax.make_list
        return s.call(maker, *(dress(s, *pair, cls, operands) for pair in zip(items, parts, strict=True)))
    if not plain.type.only(NUMBER):
        _check(s, subclasses.check_nothing_hidden, real, *operands)
        return plain
    may_hide = any(map(is_masked, filter(None, [cls, *map(subclass_of, operands)])))
    if not plain.type.may_be_inexact:
        return real if may_hide or plain.type.may_be(ARRAY) else plain
    if not may_hide:
        return _dress_number(s, plain, real, cls)
    hides = s.call(operator.truth, rehearse(s, subclasses.hides_elements, Arguments([real, *operands])))
    apart = partial(s.call, subclasses.unfollowed, plain, real)
    return s.select(hides, apart, partial(_dress_number, s, plain, real, cls))


def _dress_number(s: Specializer, plain: Value, real: Value, cls: type) -> Value:
    _check(s, subclasses.check_agrees, plain, real, Const(cls))

    def as_array() -> Value:
        return s.call(subclasses.dressed_like, s.call(np.asarray, plain), real, Const(cls))

    if plain.type.rank:
        return as_array()
    is_array = s.call(isinstance, real, Const(np.ndarray))
    return s.select(is_array, as_array, lambda: protocol.get_item(s, plain, Const(())) if _is_0d(plain) else plain)


def _is_0d(value: Value) -> bool:
    return value.type.only(ARRAY) and value.type.rank == 0


# Ops


def unwrapped(s: Specializer, arguments: Arguments) -> Arguments:
    values = [s.call(subclasses.plain_operand, each) if subclass_of(each) else each for each in arguments.values]
    return arguments.with_values(values)


def call_on_plain(s: Specializer, function: Any, twin: Any, arguments: Arguments, cls: type) -> Value | None:
    """`function`, as its `twin` for plain arrays. `None` if it cannot be rehearsed, since it changes something."""
    if opaque.runs_unseen_code(s, arguments.values):
        return None
    results, diagnostics = [], len(s.diagnostics)
    attempt = s.capture(lambda: results.append(calls.call_known(s, twin, unwrapped(s, arguments))))
    given = set(s.heap.reachable(value.type for value in arguments.values))
    ops = (op for op in Region(tuple(attempt.nodes)).ops() if op.rule is not Role.CALL)
    if any(not given.isdisjoint(op.effects.writes) for op in ops):
        del s.diagnostics[diagnostics:]
        return None
    s.splice(attempt)
    (plain,) = results
    if isinstance(function, syntax.Attribute) and not (plain.type.may_be(ARRAY) or s.is_active(plain)):
        return plain  # such as its shape
    return dress(s, plain, rehearse(s, function, arguments), cls, arguments.values)


def _has_gradient(function: Any) -> bool:
    home = module_of(function)
    is_numeric = package_of(home) in ("numpy", "_operator") or isinstance(function, np.ufunc) or function is abs
    if not is_numeric or home.startswith("numpy.random") or not (entries := REGISTRY.find(function)):
        return function is operator.getitem or function is float
    first = entries[0]
    return any(first.partials.values()) if isinstance(first, Elementwise) else not isinstance(first, NonDifferentiable)


@handles(protocol.intercept_call)
def _call(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    cls = next(filter(None, map(subclass_of, arguments.values)), None)
    if cls is None or isinstance(function, syntax.Attribute) or not s.is_active(*arguments.values):
        return None
    if isinstance(function, syntax.Method):
        is_arrays = arguments.positional[0].type.only(NUMBER) and REGISTRY.find(function)
        return call_on_plain(s, function, function, arguments, cls) if is_arrays else None
    if id(function) in _CONVERSIONS and arguments.positional and _leaves_class(arguments):
        first = arguments.positional[0]
        plain = s.call(subclasses.plain_data, first) if subclass_of(first) else None
        return plain and calls.call_known(s, function, arguments.rest.after(plain))
    if id(function) in _IN_PLACE:
        return _update(s, function, cls, *arguments.positional)
    if function is operator.setitem:
        return _write(s, function, arguments.positional)
    if function is operator.getitem and not subclass_of(arguments.positional[0]):
        return None
    if package_of(module_of(function)) == "scipy" and REGISTRY.find(function):  # it converts its arguments
        _check(s, subclasses.check_nothing_hidden, *filter(subclass_of, arguments.values))
        return calls.call_known(s, function, unwrapped(s, arguments))
    return call_on_plain(s, function, function, arguments, cls) if _has_gradient(function) else None


def _leaves_class(arguments: Arguments) -> bool:
    return "subok" not in arguments.named or arguments.named["subok"].type.constant is False


def _write(s: Specializer, function: Any, args: Sequence[Value]) -> Value | None:
    """The value is checked even if it is a constant, since it may be `np.ma.masked`."""
    target, *keys, value = args
    if not (target.type.may_be(ARRAY) and target.type.only(NUMBER | FOREIGN) and numeric.is_coercible(s, value)):
        return None
    _check(s, subclasses.check_nothing_hidden, target, value)
    number = s.call(subclasses.plain_operand, value) if value.type.may_be(FOREIGN) else value
    return s.call(function, s.call(subclasses.plain_operand, target), *keys, number)


def _update(s: Specializer, function: Any, cls: type, target: Value, operand: Value) -> Value | None:
    binary = _IN_PLACE[id(function)]
    if target.type.only(SCALAR):
        return s.call(binary, target, operand)
    may_mask = is_masked(cls) and binary not in _NEVER_MASK
    if may_mask or not (target.type.may_be(ARRAY) and all(numeric.is_coercible(s, each) for each in (target, operand))):
        return None

    def in_place() -> Value:
        _write(s, function, [target, operand])
        return target

    if not target.type.may_be(SCALAR):
        return in_place()
    return s.select(s.call(isinstance, target, Const(np.ndarray)), in_place, partial(s.call, binary, target, operand))


# Making one


@handles(AnyOf(type), first=True)
def _construct(s: Specializer, cls: type, arguments: Arguments) -> Value | None:
    if not _is_followed(cls) or is_masked(cls) or type(cls) is not type or not s.is_active(*arguments.values):
        return None
    is_written = isinstance(classes.in_class(s, cls, "__new__"), staticmethod)
    return objects.construct_in_turn(s, cls, arguments) if is_written else None


@handles(np.ndarray)
def _empty(
    s: Specializer,
    shape: Value,
    dtype: Value | None = None,
    buffer: Value | None = None,
    offset: Value | None = None,
    strides: Value | None = None,
    order: Value | None = None,
) -> Value | None:
    """With memory of its own, `np.ndarray(n)` is `np.empty(n)`."""
    if not all(each is None or each.type.only(NONE) for each in (buffer, strides)):
        return None
    options = {name: value for name, value in (("dtype", dtype), ("order", order)) if value is not None}
    return s.call(np.empty, shape, **options)


def _on_buffer(
    s: Specializer, shape: Value, dtype: Value | None = None, buffer: Value | None = None, *rest: Value, **named: Value
) -> Value | None:
    """An array that is made on another of its dtype is a view of that one."""
    if rest or named or buffer is None or not buffer.type.only(ARRAY):
        return None
    _check(s, subclasses.check_fills_buffer, shape, dtype or Const(float), buffer)
    return s.call(np.reshape, buffer, shape)


@handles(np.ndarray.__new__)
def _new(s: Specializer, cls: Value, /, *args: Value, **named: Value) -> Value | None:
    given = Arguments(list(args), named)
    fits = given.after(cls).fit(inspect.signature(_empty))
    if not _is_followed(cls.type.constant) or not fits:
        return None
    if (plain := _empty(s, *args, **named) or _on_buffer(s, *args, **named)) is None:
        return None
    real = rehearse(s, np.ndarray.__new__, given.after(cls))
    return s.call(subclasses.dressed_like, plain, real, cls) if plain.type.only(ARRAY) else None


def _view(s: Specializer, receiver: Value, arguments: Arguments) -> Value | None:
    """`array.view(cls)`, which is the same numbers whatever the two classes make of them."""
    cls: Any = arguments.values[0].type.constant if len(arguments.values) == 1 else None
    is_array = receiver.type.only(NUMBER) and receiver.type.may_be(ARRAY)
    if not (cls is np.ndarray or _is_followed(cls)) or not (is_array or subclass_of(receiver)):
        return None
    plain = s.call(subclasses.plain_data, receiver)
    if cls is np.ndarray:
        return None if plain is receiver else s.call(syntax.Method("view"), plain)
    return dress(s, plain, rehearse(s, syntax.Method("view"), arguments.after(receiver)), cls, ())


# Members


def _active_subclass(s: Specializer, receiver: Value, name: str, *others: Value) -> type | None:
    return subclass_of(receiver) if not name.startswith("__") and s.is_active(receiver, *others) else None


@handles(protocol.call_member)
def _call_member(s: Specializer, receiver: Value, name: str, arguments: Arguments) -> Value | None:
    if name == "view" and s.is_active(receiver) and (view := _view(s, receiver, arguments)) is not None:
        return view
    if (cls := _active_subclass(s, receiver, name, *arguments.values)) is None:
        return None
    if REGISTRY.find(method := syntax.Method(name)):
        return call_on_plain(s, method, method, arguments.after(receiver), cls)
    found = ABSENT if is_masked(cls) else classes.in_class(s, cls, name)
    if not isinstance(found, (types.FunctionType, staticmethod, classmethod)):
        return None
    _check(s, subclasses.check_instance, receiver, Const(cls), Const(name))
    first = {staticmethod: [], classmethod: [Const(cls)]}.get(type(found), [receiver])
    return calls.call_known(s, getattr(found, "__func__", found), arguments.after(*first))


@handles(protocol.get_member)
def _get_member(s: Specializer, receiver: Value, name: str) -> Value | None:
    if (cls := _active_subclass(s, receiver, name)) is None:
        return None
    if REGISTRY.find(attribute := syntax.Attribute(name)):
        return call_on_plain(s, attribute, attribute, Arguments([receiver]), cls)
    if is_masked(cls) or hasattr(np.ndarray, name):
        return None
    found = classes.in_class(s, cls, name)
    if type(found) is property:
        _check(s, subclasses.check_instance, receiver, Const(cls), Const(name))
        return s.call(found.fget, receiver)
    if hasattr(found, "__get__") or _has_own(s, cls, "__getattr__", "__getattribute__"):
        return None
    may_be_computed = not all(_only_copies(hook, cls) for hook in _hooks(cls))
    return rehearse(s, subclasses.constant_attribute, Arguments([receiver, Const(name), Const(may_be_computed)]))


@handles(protocol.set_member)
def _set_member(s: Specializer, receiver: Value, name: str, value: Value) -> Value | None:
    if (cls := _active_subclass(s, receiver, name, value)) is None or hasattr(np.ndarray, name):
        return None
    found = classes.in_class(s, cls, name)
    if type(found) is property and found.fset is not None and not is_masked(cls):
        _check(s, subclasses.check_instance, receiver, Const(cls), Const(name))
        return s.call(found.fset, receiver, value)
    if hasattr(found, "__set__") or _has_own(s, cls, "__setattr__"):
        return s.refuse(f"`.{name}` of a {cls.__name__} that depends on a source is assigned", "Make a new array.")
    if s.is_active(value):
        advice = "Only the elements of an array are followed. Keep both in a dataclass or a tuple instead."
        return s.refuse(f"a value that depends on a source is kept in an attribute of a {cls.__name__}", advice)
    s.heap.escape(value.type)
    _check(s, setattr, receiver, Const(name), value)
    return Const(None)


def _has_own(s: Specializer, cls: type, *names: str) -> bool:
    return any(isinstance(classes.in_class(s, cls, name), types.FunctionType) for name in names)


def _only_copies(hook: Callable[..., Any], cls: type) -> bool:
    """Whether a hook that NumPy calls out of sight surely makes no attribute of the numbers in an array."""
    if not isinstance(hook, types.FunctionType):
        return False

    def computes(step: dis.Instruction) -> bool:
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            return step.argval not in _ONLY_COPY | {"__class__", cls.__name__}
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") or (step.opname == "LOAD_CONST" and type(step.argval) is str):
            return step.argval not in _LAYOUT and hasattr(getattr(cls, step.argval, None), "__get__")
        return step.opname.startswith(("BINARY_", "UNARY_NEG", "FOR_ITER", "UNPACK_", "MAKE_FUNCTION", "IMPORT_"))

    return not any(map(computes, dis.get_instructions(hook)))
