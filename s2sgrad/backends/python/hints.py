"""Names for the values that the user gave none, from what makes them."""

from __future__ import annotations

import operator

from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Op, Value
from s2sgrad.ir.types import NUMBER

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
_REDUCTIONS = frozenset({"sum", "mean", "max", "min", "prod"})
_LONGEST = 20
_MASKS = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "or_", "and_", "invert"})


def hint_for(value: Value) -> str | None:
    """A name to suggest for a value, such as `exp_logits`, `theta2` or `x_shape`.

    A key of the user's may make it no valid name.
    """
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
    if name.startswith("make_"):
        return _RESULTS.get(name)
    if name in _MASKS:
        return "mask"
    if name == "pow" and op.args[1].type.constant == 2:
        return "square"
    result = _RESULTS.get(name, name)
    if result in _PROPERTIES and op.args:
        return _of(op.args[0], result)
    if not name.islower() or name.startswith("_") or name in ("call", "choose"):
        return None
    if name in ("mul", "matmul", "dot") and all(arg.name for arg in op.args):
        return _short("_".join(str(arg.name) for arg in op.args)) or result
    is_unary = len(op.args) == 1 or name in _REDUCTIONS
    if is_unary and name not in ("eye", "range", "slice") and (operand := _telling_name(op.args[0])):
        return _short(f"{name}_{operand}") or result
    return result


def _telling_name(value: Value) -> str | None:
    """The value's name; or its hint, if that is made of names of the user's."""
    op = value.op
    if value.name or op is None or not op.args or not (op.args[0].name and value.type.may_be(NUMBER)):
        return value.name
    is_told = len(op.args) == 1 or (op.function is operator.getitem and isinstance(op.args[1], Const))
    return hint_for(value) if is_told else None


def _short(name: str) -> str | None:
    return name if len(name) <= _LONGEST and not name.startswith("d_") else None


def _item(holder: Value, key: Value) -> str:
    constant = key.value if isinstance(key, Const) else None
    if isinstance(constant, str):
        return str(constant)
    if holder.name is None and holder.op is not None and holder.op.function == syntax.Attribute("shape"):
        return "n"
    if holder.name and type(constant) is int and constant >= 0:
        return f"{holder.name}_{constant}" if holder.name[-1].isdigit() else f"{holder.name}{constant}"
    return _of(holder, key.name or ("item" if key.type.shape == () else "part"))


def _of(holder: Value, part: str) -> str:
    return f"{holder.name}_{part}" if holder.name else part
