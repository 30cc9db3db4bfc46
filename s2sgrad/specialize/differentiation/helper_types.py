"""Keep the ops of an inner derivative whole where nothing in them depends on an outer source.

Its text calls helpers, such as the adjoint of `np.tile`. To differentiate one, the compiler reads its source. Otherwise
it is better left as the one op that it was, with the type that it had, since kernels know it as such.
"""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from s2sgrad.analysis.ownership import is_written
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Region, Value
from s2sgrad.ir.types import ARRAY, NUMBER, Size, Type, join
from s2sgrad.runtime.provenance import is_ours
from s2sgrad.specialize.core import handlers, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric


class Result(NamedTuple):
    type: Type
    may_be_view: bool


class HelperTypes(dict[Hashable, Result]):
    """What each helper gave, by the ranks and dtypes that it was given."""

    @classmethod
    def of(cls, function: Region) -> HelperTypes:
        found = cls()
        for op in function.ops():
            is_helper = isinstance(op.function, types.FunctionType) and is_ours(op.function.__module__, "runtime")
            if is_helper and len(op.results) == 1 and not op.effects.changes_state:
                own, key = op.result.type, _key(op.function, op.args)
                shape = own.shape and tuple(each if isinstance(each, int) else Size() for each in own.shape)
                result = Result(Type(own.kinds, own.dtypes, shape), bool(own.sites - {op.effects.allocates}))
                before = found.get(key, result)
                found[key] = Result(join(before.type, result.type), before.may_be_view or result.may_be_view)
        return found


def _key(function: Any, args: Iterable[Value]) -> Hashable:
    numbers = (arg.type for arg in args if arg.type.only(NUMBER))
    return function, *((each.rank, numeric.as_numpy(each.dtypes)) for each in numbers)


class Inlining(list[HelperTypes]):
    """Those of the inner derivatives that are being inlined, the innermost last."""


@handles(protocol.intercept_call)
def _as_one_op(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    if not (isinstance(function, types.FunctionType) and s.stack and s.frame.is_generated and not s.backward):
        return None
    inner = s.notes.of(Inlining)
    result = inner[-1].get(_key(function, arguments.values)) if inner else None
    if result is None or not (result.type.only(NUMBER) and result.type.dtypes and result.type.shape is not None):
        return None
    if s.is_active(*arguments.values) or handlers.for_function(function):
        return None
    copies = [result.may_be_view and each.type.only(ARRAY) and is_written(each) for each in arguments.values]
    values = [
        s.call(syntax.Method("copy"), each) if copy else each
        for each, copy in zip(arguments.values, copies, strict=True)
    ]
    viewed = [site for each in values if result.may_be_view and each.type.only(NUMBER) for site in each.type.sites]
    return numeric.emit(s, function, arguments.with_values(values), [result.type], view_of=viewed)[0]
