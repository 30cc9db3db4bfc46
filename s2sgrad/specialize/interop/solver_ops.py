"""Give the ops of `rules.solver_ops` their types."""

from __future__ import annotations

from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, Size, Type
from s2sgrad.rules.registry import Primitive
from s2sgrad.rules.solver_ops import ENTRIES
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import numeric, opaque


def _understand(entry: Primitive, rank: int | None) -> None:
    @handles(entry.op)
    def call(s: Specializer, /, *args: Value) -> Value:
        if not all(numeric.is_coercible(s, each) for each in args[: entry.inputs]):
            return opaque.call_unseen(s, Const(entry.op), Arguments(list(args)), numeric=True)
        inputs = [numeric.as_number(s, each) for each in args[: entry.inputs]]
        like, active = inputs[0].type, s.is_active(*inputs)
        count = like.rank if rank is None else rank
        result = Type(ARRAY, numeric.as_numpy(like.dtypes), None if count is None else (Size(),) * count)
        arguments = Arguments([*inputs, *args[entry.inputs :]])
        return numeric.emit(s, entry.op, arguments, [result], active=active, rule=entry if active else None)[0]


for _entry, _rank in ENTRIES:
    _understand(_entry, _rank)
