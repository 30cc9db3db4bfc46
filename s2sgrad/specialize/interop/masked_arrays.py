"""`numpy.ma` on values that depend on a source. While no mask hides an element, it means what `numpy` does.

`array_subclasses` checks that as each op runs.
"""

from __future__ import annotations

import functools
import operator
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import FOREIGN, NUMBER
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.numpy import subclasses
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop.array_subclasses import call_on_plain, dress, is_masked, rehearse, subclass_of
from s2sgrad.specialize.ops import numeric

_MAKERS = frozenset({"array", "asarray", "asanyarray", "MaskedArray", "fix_invalid"})
"""With each `masked_*`, the functions that put a mask on the numbers that they are given."""
_UNMASKERS = frozenset({"filled", "getdata", "data"})
_ABOUT_MASKS = frozenset(
    {"count", "count_masked", "getmask", "getmaskarray", "is_masked", "isMA", "isMaskedArray", "mask"}
)


@functools.cache
def _names() -> dict[int, str]:
    return {id(getattr(np.ma, name)): name for name in np.ma.__all__ if callable(getattr(np.ma, name))}


@handles(protocol.intercept_call, first=True)
def _call(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    name = _names().get(id(function)) if hasattr(sys.modules.get("numpy.ma"), "mr_") else None
    if name is None or REGISTRY.find(function) or s.backward:
        return None
    if name in _MAKERS or name.startswith("masked_"):
        position = int(name == "masked_where")
        given = arguments.positional[position:] or [
            arguments.named[key] for key in {"data", "a", "x"} & {*arguments.named}
        ]
        return _same_numbers(s, function, arguments, given[0]) if given else None
    return _call_by_name(s, function, name, arguments) if s.is_active(*arguments.values) else None


def _call_by_name(s: Specializer, function: Any, name: str, arguments: Arguments) -> Value | None:
    if name in _ABOUT_MASKS:
        return rehearse(s, function, arguments)
    if name in _UNMASKERS:
        return _same_numbers(s, function, arguments, arguments.positional[0]) if arguments.positional else None
    twin = np.ravel if name == "compressed" else getattr(np, name, None)
    if twin is None or not REGISTRY.find(twin):
        return None
    if name == "compressed" and len(arguments.positional) == 1:
        return _same_numbers(s, function, arguments, arguments.positional[0], np.ravel)
    return call_on_plain(s, function, twin, arguments, np.ma.MaskedArray)


def _same_numbers(
    s: Specializer, function: Any, arguments: Arguments, data: Value, arrange: Any = np.asarray
) -> Value | None:
    """A call that gives the numbers of `data`, in the same memory or in a copy."""
    if not s.is_active(*arguments.values):
        return _of_constants(s, function, arguments) if data.type.only(NUMBER) else None
    if not numeric.is_coercible(s, data):
        return None
    plain = s.call(subclasses.plain_operand, data) if data.type.may_be(FOREIGN) else data
    array = s.call(arrange, s.call(np.asarray, plain, arguments.named.get("dtype", Const(None))))
    real = rehearse(s, function, arguments)
    is_shared = s.call(operator.truth, rehearse(s, np.may_share_memory, Arguments([array, real])))
    own = s.select(is_shared, lambda: array, lambda: s.call(np.copy, array))
    return dress(s, own, real, np.ma.MaskedArray, [data])


def _of_constants(s: Specializer, function: Any, arguments: Arguments) -> Value:
    """Its class is known for when it meets a source."""
    made = protocol.call_library(s, function, arguments)
    return s.emit(syntax.same, [made], replace(made.type, cls=np.ma.MaskedArray)) if made.type.only(FOREIGN) else made


@handles(protocol.get_member, protocol.call_member, first=True)
def _member(s: Specializer, receiver: Value, name: str, arguments: Arguments | None = None) -> Value | None:
    """What masked arrays have and plain ones lack. Without `arguments`, it is an attribute."""
    cls = subclass_of(receiver)
    if cls is None or not is_masked(cls) or name not in {*_ABOUT_MASKS, *_UNMASKERS, "compressed"}:
        return None
    if not s.is_active(receiver) or callable(getattr(cls, name, None)) != (arguments is not None):
        return None
    if arguments is None:
        return _call_by_name(s, syntax.Attribute(name), name, Arguments([receiver]))
    return _call_by_name(s, syntax.Method(name), name, arguments.after(receiver))
