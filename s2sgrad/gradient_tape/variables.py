"""`Variable` and `Module` in compiled code.

A variable is an object with one field, its anchor (see `runtime.variables.anchor_of`). The anchor's type is that of the
value, and its activity is the variable's. Wherever a number is wanted, a variable is read first.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis import result_types
from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import EVERY, array_sites
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ARRAY, BOOL, NONE, NUMBER, OBJECT, SCALAR, AllocationSite, Type
from s2sgrad.rules import gradient_tape
from s2sgrad.rules.registry import REGISTRY, Composite, Custom, NonDifferentiable
from s2sgrad.runtime import gradient_tape as runtime_tapes
from s2sgrad.runtime import pullbacks, variables
from s2sgrad.runtime.provenance import package_of
from s2sgrad.runtime.variables import Variable
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, numeric, opaque, text
from s2sgrad.specialize.ops.library_facts import module_of
from s2sgrad.specialize.python import containers, objects, operators
from s2sgrad.specialize.signature import ANCHOR

ASSIGNMENTS = ("assign", "assign_add", "assign_sub")
_ON_IDENTITY = (operator.is_, operator.is_not, operator.call, operator.contains, operator.delitem, isinstance)
_ON_NUMBERS = (pullbacks.value_of, abs, float, int, complex, bool, len, iter, reversed, round, range, pow, divmod)


def _may_be_variable(type: Type) -> bool:
    return type.may_be(OBJECT) and any(site.cls is Variable for site in type.sites)


def clock(s: Specializer) -> frozenset[AllocationSite]:
    """A site that each assignment writes and each read reads, since any two variables may be the same one."""
    return frozenset({s.heap.site("variables", None, written=True, inexact=False)})


def value_type(anchor: Type) -> Type:
    kinds = NUMBER if anchor.shape is None else ARRAY if anchor.shape else SCALAR
    return Type(kinds, anchor.dtypes, anchor.shape)


def _variable_type(s: Specializer, like: Type, active: bool) -> Type:
    """The type of a variable that is made or found while the function runs."""
    heap, point, inexact = s.heap, s.point("variable"), like.may_be_inexact
    heap.has_variables = True
    site, memory = heap.site(point, Variable), heap.site(point, np.ndarray, inexact=inexact, shared=True)
    heap.activate([memory] if active else [])
    heap.initialise(site, ANCHOR, Type(ARRAY, numeric.as_numpy(like.dtypes), like.shape, frozenset({memory})))
    return Type(OBJECT, sites=frozenset({site}))


# Reading


def anchor(s: Specializer, variable: Value) -> Value:
    return containers.load(s, variable, Const(ANCHOR))


def read(s: Specializer, variable: Value) -> Value:
    stand_in = anchor(s, variable)
    active = s.is_active(stand_in)
    is_followed = active or (s.is_taping and protocol.follows_sources(s))
    function, args = (variables.read, [stand_in, variable]) if is_followed else (variables.value_of, [variable])
    type, site = value_type(stand_in.type), None
    if type.may_be(ARRAY):
        site = s.heap.site(s.point("value"), np.ndarray, inexact=type.may_be_inexact)
        s.heap.activate([site] if active else [])
    type = replace(type, sites=frozenset(filter(None, [site])), active=active and type.may_be(SCALAR))
    effects = Effects(reads=clock(s), allocates=site, observable=s.is_taping and is_followed)
    value = s.emit(function, args, type, effects=effects, rule=gradient_tape.READ if active else None)
    value.name = f"{variable.name}_value" if variable.name else None
    return value


@handles(protocol.as_iterable)
def _as_iterable(s: Specializer, value: Value) -> Value | None:
    return read(s, value) if kinds.is_variable(value.type) else None


def value_of(s: Specializer, value: Value) -> Value:
    """What an op on numbers sees: the value of a variable, a list of values for a list of variables, or the same."""
    type = value.type
    if kinds.is_variable(type):
        return read(s, value)
    if kinds.family(type) is list and any(site.cls is Variable for site in s.heap.reachable([type])):
        items = items_of(value)
        if items is None:
            return s.call(gradient_tape.values_in, value) if _may_be_variable(s.heap.load(type, EVERY)) else value
        maker = syntax.make_tuple if issubclass(type.object_class or list, tuple) else syntax.make_list
        return s.call(maker, *(value_of(s, item) for item in items.values()))
    own = frozenset(site for site in type.sites if site.cls is Variable)
    if not own or not type.only(OBJECT | NUMBER | NONE) or len(own) + len(array_sites(type)) < len(type.sites):
        return value

    def narrowed(to: Type) -> Value:
        return s.emit(syntax.same, [value], to, rule=Role.SAME)

    return s.select(
        s.emit(isinstance, [value, Const(Variable)], BOOL),
        lambda: read(s, narrowed(Type(OBJECT, sites=own))),
        lambda: narrowed(replace(type, kinds=type.kinds & ~OBJECT, sites=type.sites - own)),
    )


def _wants_numbers(function: Any) -> bool:
    if any(function is each for each in _ON_IDENTITY):
        return False
    if any(function is each for each in _ON_NUMBERS):
        return True
    entry = next(iter(REGISTRY.find(function)), None)
    if isinstance(entry, Custom) or (isinstance(entry, NonDifferentiable) and entry.declared):
        return True
    if isinstance(entry, Composite) and entry.structural:
        return False
    return package_of(module_of(function)) in ("numpy", "scipy", "math", "cmath", "_operator")


def _operands(s: Specializer, function: Any, values: list[Value]) -> list[Value]:
    """The arguments of a call, with each variable read if the call wants its value."""
    first, *rest = values
    if function is operator.getitem and kinds.is_variable(first.type):
        values = first, *rest = [read(s, first), *rest]
    if isinstance(function, syntax.Method) or function in (operator.getitem, operator.setitem):
        return [first, *(value_of(s, each) for each in rest)] if first.type.only(NUMBER) else values
    if not _wants_numbers(function):
        return values
    if package_of(module_of(function)) in ("numpy", "scipy"):
        return [value_of(s, each) for each in values]
    # To Python's operators and built-ins a list is a list, and an object of the user's may want the variable itself.
    holders = [each.type.only(OBJECT) and not _may_be_variable(each.type) for each in values]
    if any(holders) and module_of(function) == "_operator" and not any(v.type.only(ARRAY) for v in values):
        return values
    return [each if holder else value_of(s, each) for each, holder in zip(values, holders, strict=True)]


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A call that may be given a variable. `None` leaves it to be handled as any other."""
    if s.backward or not s.heap.has_variables:
        return None
    values = arguments.values
    if not any(site.cls is Variable for site in s.heap.reachable(value.type for value in values)):
        return None
    receiver = values[0]
    name = function.name if isinstance(function, (syntax.Method, syntax.Attribute)) else None
    if kinds.is_variable(receiver.type):
        if own := next((name for name in (*ASSIGNMENTS, "numpy") if vars(Variable)[name] is function), None):
            function = syntax.Method(own)
        if isinstance(function, syntax.Method):
            return _call_method(s, function.name, receiver, arguments.rest)
        if function is operator.setitem or is_in_place(function):
            s.emit_many(variables.refuse_write, [], [], effects=Effects(raises=True, observable=True))
            return receiver
    elif _may_be_variable(receiver.type) and (name or function is operator.getitem or is_in_place(function)):
        return None  # running the code will tell which it is
    operands = _operands(s, function, values)
    if all(new is old or items_of(new) == items_of(old) is not None for new, old in zip(operands, values, strict=True)):
        return None
    return calls.call_known(s, function, arguments.with_values(operands))


def is_in_place(function: Any) -> bool:
    return any(function is getattr(operator, f"__i{name}__") for name in operators.BINARY)


# Methods and attributes


def _call_method(s: Specializer, name: str, variable: Value, arguments: Arguments) -> Value:
    if name in ASSIGNMENTS:
        given = arguments.after(variable)
        reads = clock(s) | frozenset(s.heap.reachable(value.type for value in arguments.values))
        effects = Effects(reads=reads, writes=clock(s), raises=True, observable=True)
        s.emit_many(syntax.Method(name), given.values, [], labels=given.labels, effects=effects)
        return variable
    if name == "numpy" and not arguments.values:
        return s.call(gradient_tape.copy_of, read(s, variable))
    if name == "__format__":
        return text.make_text(s, syntax.Method(name), arguments.after(variable))
    return calls.call_known(s, syntax.Method(name), arguments.after(read(s, variable)))


@handles(protocol.get_member)
def _get_attribute(s: Specializer, variable: Value, name: str) -> Value | None:
    if not kinds.is_variable(variable.type):
        return None
    if name in (*ASSIGNMENTS, "numpy"):
        return objects.bound(s, name, variable)
    if name in ("shape", "dtype", "ndim", "size"):
        return objects.get_attribute(s, anchor(s, variable), name)
    if name == str(ANCHOR):
        return anchor(s, variable)
    if hasattr(np.ndarray, name) and not name.startswith("_"):
        return objects.get_attribute(s, read(s, variable), name)
    found = BOOL if name == "trainable" else opaque.foreign(s)
    return s.emit(syntax.Attribute(name), [variable], found, effects=Effects(reads=clock(s), raises=True))


@handles(protocol.set_member)
def _set_attribute(s: Specializer, variable: Value, name: str, value: Value) -> Value | None:
    if not kinds.is_variable(variable.type):
        return None
    effects = Effects(writes=clock(s), raises=True, observable=True)
    s.emit_many(setattr, [variable, Const(name), value], [], effects=effects)
    return Const(None)


def construct(s: Specializer, value: Value, trainable: Value | None = None, name: Value | None = None) -> Value:
    """Make a `Variable`. No gradient flows into the value that a variable starts with."""
    initial = Arguments([value])
    like = (
        value_type(s.heap.load(value.type, ANCHOR))
        if kinds.is_variable(value.type)
        else numeric.infer(s, np.array, initial, None)
    )
    made = _variable_type(s, like if isinstance(like, Type) else result_types.UNKNOWN_NUMBER, s.request.taping)
    named = {label: each for label, each in (("trainable", trainable), ("name", name)) if each is not None}
    return opaque.look(s, Variable, Arguments([value], named), made, observable=True)


def some_variables(s: Specializer, *, active: bool) -> Type:
    """A tuple of them. Which they are is found at run time, and their adjoints by identity."""
    site = s.heap.site(s.point("variables"), tuple)
    s.heap.initialise(site, EVERY, _variable_type(s, result_types.UNKNOWN_NUMBER, active))
    return Type(OBJECT, sites=frozenset({site}))


def gather(s: Specializer, name: str, module: Value) -> Value:
    """`module.variables` or `module.trainable_variables`."""
    found = some_variables(s, active=s.request.taping or s.is_active(module))
    reads = clock(s) | frozenset(s.heap.reachable([module.type]))
    return s.emit(syntax.Attribute(name), [module], found, effects=Effects(reads=reads))


def on_gradient(s: Specializer, x: Value, callback: Value) -> Value:
    x = value_of(s, numeric.without(s, x, NONE))
    arguments = Arguments([x, callback])
    if not x.type.only(NUMBER):
        if not s.is_active(x):
            return x if not s.is_taping else protocol.call_library(s, runtime_tapes.on_gradient, arguments)
        if kinds.is_dynamic(s, x.type):
            return opaque.call_unseen(s, Const(runtime_tapes.on_gradient), arguments)
        return s.refuse("`on_gradient` is given something other than a number or an array", "Apply it to each array.")
    s.heap.escape(callback.type)
    active = s.is_active(x)
    rule = gradient_tape.ON_GRADIENT if active else None
    return numeric.emit(s, runtime_tapes.on_gradient, arguments, [x.type], active=active, raises=True, rule=rule)[0]


def through_callback(s: Specializer, d: Value, callback: Value) -> Value:
    """Pass an adjoint through the callback of `on_gradient`.

    In a backward sweep it always runs. In the text of one, it is the callback that must be differentiated.
    """
    if not s.backward:
        return s.call(gradient_tape.called_back, d, callback)
    like = Type(d.type.kinds, numeric.as_numpy(d.type.dtypes), d.type.shape)
    return numeric.emit(s, runtime_tapes.through_callback, Arguments([d, callback]), [like], observable=True)[0]
