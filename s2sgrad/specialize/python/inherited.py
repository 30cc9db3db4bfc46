"""The methods of the built-in containers, which ignore what a subclass overrides. See `subclasses`."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import FOREIGN, INT, Type
from s2sgrad.rules.python import containers as definitions
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime import python
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, opaque
from s2sgrad.specialize.python import containers, iterators, subclasses, subscripts

_ASK_THE_SUBCLASS = {OrderedDict: ("update", "setdefault", "copy", "__or__", "__ior__"), deque: ("copy",)}
_VIEWS = {"values": definitions.values, "items": definitions.items_}
_SPECIAL_METHODS = {
    "__setitem__": operator.setitem,
    "__contains__": operator.contains,
    "__len__": len,
    "__iter__": iter,
    "__reversed__": reversed,
}


@handles(protocol.intercept_call)
def _call_definition(s: Specializer, method: Any, arguments: Arguments) -> Value | None:
    """Call a (class, name) that the registry defines."""
    is_inherited = type(method) is tuple and len(method) == 2 and method[0] in (list, tuple, dict, deque)
    if not (is_inherited and REGISTRY.find(method)):
        return None
    receiver, name = arguments.positional[0], method[1]
    asks = name in _ASK_THE_SUBCLASS.get(python.base_of(receiver.type.object_class or object), ())
    given = receiver if asks else subclasses.as_built_in(s, receiver)
    if name in _VIEWS and len(arguments.values) == 1:
        return iterators.view_of(s, given, name, _VIEWS[name])
    result = protocol.call_registered(s, method, REGISTRY.find(method), arguments.rest.after(given))
    return receiver if result is given else result


def _on_container(action: Callable[..., Value], function: Any = None) -> Callable[..., Value | None]:
    """A handler that waits for the class of the container, if `function` can be called once that is known."""

    def handle(s: Specializer, container: Value, /, *args: Value) -> Value | None:
        if python.base_of(container.type.object_class or object) is not None:
            return action(s, container, *args)
        is_dynamic = function is not None and kinds.is_dynamic(s, container.type) and not s.backward
        arguments = Arguments([container, *args])
        return opaque.call_unseen(s, Const(function), arguments, is_syntax=True) if is_dynamic else None

    return handle


def _as_built_in(function: Any, s: Specializer, container: Value, *args: Value) -> Value:
    return s.call(function, subclasses.as_built_in(s, container), *args)


def _keys(s: Specializer, table: Value) -> Value:
    function, args = subclasses.base_call(table, "keys", syntax.Method("keys"))
    return opaque.look(s, function, Arguments(args), Type(FOREIGN))


def _get_item(s: Specializer, container: Value, key: Value) -> Value:
    return subscripts.inherited_item(s, subclasses.as_itself(container), key)


def _call_base(s: Specializer, container: Value, name: Value, *args: Value) -> Value:
    """Generated code does this only to look at a container, or to change it without moving an item."""
    if name.type.constant in ("__len__", "__contains__"):
        return _as_built_in(_SPECIAL_METHODS[name.type.constant], s, container, *args)
    if name.type.constant in _VIEWS:
        return s.call((dict, name.type.constant), container)
    if name.type.constant in ("index", "count"):
        return opaque.look(s, python.call_base, Arguments([container, name, *args]), INT)
    if name.type.constant in ("keys", "__iter__", "__reversed__"):
        return opaque.look(s, python.call_base, Arguments([container, name]), Type(FOREIGN), observable=True)
    return containers.discard(s, container, python.call_base, [name, *args])


def _register(name: str, action: Callable[..., Value]) -> None:
    for base in (list, tuple, dict, deque, OrderedDict, defaultdict):
        if name in vars(base):
            handles(vars(base)[name])(_on_container(action, vars(base)[name]))


for _name, _function in _SPECIAL_METHODS.items():
    _register(_name, partial(_as_built_in, _function))
_register("__getitem__", _get_item)
_register("keys", _keys)
handles(deque.__init__)(lambda s, *args, **named: s.call(definitions.start_deque, *args, **named))
handles(OrderedDict.__init__)(lambda s, /, *args, **named: s.call(definitions.update, *args, **named))
handles(defaultdict.__init__)(lambda s, /, *args, **named: s.call(definitions.start_default_dict, *args, **named))
handles(OrderedDict.move_to_end)(lambda s, *args, **named: s.call(definitions.move_to_end, *args, **named))
handles(python.shift)(_on_container(lambda s, items, count: containers.shift(s, items, count), python.shift))
handles(python.load)(_on_container(partial(_as_built_in, operator.getitem), python.load))
handles(python.store)(_on_container(partial(_as_built_in, operator.setitem), python.store))
handles(python.call_base)(_on_container(_call_base, python.call_base))
handles(definitions.as_built_in)(lambda s, container: subclasses.as_built_in(s, container))
handles(definitions.push)(lambda s, items, item: containers.push(s, items, item))
