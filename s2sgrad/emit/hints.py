"""Names for the values that the user gave none, from what makes them."""

from __future__ import annotations

import operator

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value

_RESULTS = {
    "add": "summed",
    "sub": "difference",
    "neg": "negated",
    "mul": "product",
    "matmul": "product",
    "dot": "product",
    "truediv": "ratio",
    "floordiv": "quotient",
    "mod": "remainder",
    "pow": "raised",
    "sum": "summed",
    "max": "largest",
    "maximum": "larger",
    "min": "smallest",
    "minimum": "smaller",
    "abs": "magnitude",
    "where": "chosen",
    "solve": "solution",
    "eye": "identity",
    "range": "steps",
    "slice": "span",
    "make_tuple": "items",
    "make_list": "items",
    "make_dict": "table",
    "result_type": "dtype",
    "len": "length",
}
"""What the result of an op is called, where the name of the op would not do."""
_PROPERTIES = frozenset({"shape", "ndim", "size", "dtype", "length"})
_MASKS = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "or_", "and_", "invert"})


def hint_for(value: Value) -> str | None:
    """Such as `exp_logits`, `theta2` or `x_shape`. A key of the user's may make it no valid name."""
    op = value.op
    if value.type.is_boolean:
        return "mask" if value.type.shape else "condition"
    if op is None or len(op.results) != 1:
        return None
    if isinstance(op.function, syntax.Scoped):
        return op.function.name.lower()
    if op.function is operator.getitem:
        return _item(*op.args)
    if op.function is getattr and isinstance(op.args[1], Const):
        return _of(op.args[0], str(op.args[1].value))
    if op.function is syntax.same:
        return op.args[0].name or hint_for(op.args[0])
    return _result(op)


def _result(op: Op) -> str | None:
    function = op.function
    name = (
        function.name if isinstance(function, (syntax.Method, syntax.Attribute)) else getattr(function, "__name__", "")
    )
    if name in _MASKS:
        return "mask"
    if name == "pow" and op.args[1].type.constant == 2:
        return "square"
    result = _RESULTS.get(name, name)
    if result in _PROPERTIES and op.args:
        return _of(op.args[0], result)
    if name in _RESULTS:
        return result
    if not name.islower() or name in ("call", "choose"):
        return None
    return f"{name}_{op.args[0].name}" if len(op.args) == 1 and op.args[0].name else name


def _item(holder: Value, key: Value) -> str:
    constant = key.value if isinstance(key, Const) else None
    if isinstance(constant, str):
        return str(constant)
    if holder.name and type(constant) is int and constant >= 0:
        return f"{holder.name}_{constant}" if holder.name[-1].isdigit() else f"{holder.name}{constant}"
    return _of(holder, key.name or ("item" if key.type.shape == () else "part"))


def _of(holder: Value, part: str) -> str:
    return f"{holder.name}_{part}" if holder.name else part
