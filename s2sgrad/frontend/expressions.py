"""Lower expressions, and the targets of assignments, in Python's order of evaluation."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from types import CodeType
from typing import Any

import gast

from s2sgrad.frontend import language
from s2sgrad.frontend.language import Literal, Operand
from s2sgrad.frontend.writer import Syntax, Writer, bound_names
from s2sgrad.ir import syntax
from s2sgrad.runtime import python

BINARY = {
    gast.Add: "add",
    gast.Sub: "sub",
    gast.Mult: "mul",
    gast.Div: "truediv",
    gast.FloorDiv: "floordiv",
    gast.Mod: "mod",
    gast.Pow: "pow",
    gast.MatMult: "matmul",
    gast.LShift: "lshift",
    gast.RShift: "rshift",
    gast.BitAnd: "and",
    gast.BitOr: "or",
    gast.BitXor: "xor",
}
_UNARY = {gast.USub: operator.neg, gast.UAdd: operator.pos, gast.Invert: operator.invert}
_COMPARISONS = {
    gast.Eq: operator.eq,
    gast.NotEq: operator.ne,
    gast.Lt: operator.lt,
    gast.LtE: operator.le,
    gast.Gt: operator.gt,
    gast.GtE: operator.ge,
    gast.Is: operator.is_,
    gast.IsNot: operator.is_not,
}
_MOST_NESTED = 8
"""How many links of a chain of `and`, `or` or comparisons may lie one inside the other."""


def lower(w: Writer, node: Syntax) -> Operand:
    match node:
        case gast.Constant():
            return Literal(node.value)
        case gast.Name():
            return w.read_name(node, node.id)
        case gast.Attribute():
            return w.attribute(node, lower(w, node.value), w.mangle(node.attr))
        case gast.Subscript():
            return w.call(node, operator.getitem, lower(w, node.value), lower(w, node.slice))
        case gast.Slice():
            parts = (node.lower, node.upper, node.step)
            return w.call(node, slice, *(Literal(None) if part is None else lower(w, part) for part in parts))
        case gast.BinOp():
            return _arithmetic(w, node)
        case gast.UnaryOp(op=gast.Not()):
            return w.call(node, operator.not_, condition(w, node.operand))
        case gast.UnaryOp():
            return w.call(node, _UNARY[type(node.op)], lower(w, node.operand))
        case gast.BoolOp():
            return _short_circuit(w, node, node.values, lower)
        case gast.Compare():
            return _comparison(w, node, lower(w, node.left), node.ops, node.comparators)
        case gast.IfExp():
            return _select(w, node, condition(w, node.test), lambda: lower(w, node.body), lambda: lower(w, node.orelse))
        case gast.NamedExpr():
            value = lower(w, node.value)
            assign(w, node.target, value)
            return value
        case gast.Call():
            return _call(w, node)
        case gast.Tuple():
            return call_with(w, node, Literal(syntax.make_tuple), node.elts)
        case gast.List():
            return call_with(w, node, Literal(syntax.make_list), node.elts)
        case gast.Set():
            return w.call(node, set, call_with(w, node, Literal(syntax.make_tuple), node.elts))
        case gast.Dict():
            return _dict(w, node)
        case gast.JoinedStr():
            fields: list[Operand] = []
            return w.call_method(node, Literal(_template(w, node, fields)), "format", *fields)
        case gast.Lambda():
            return make_function(w, node)
        case gast.GeneratorExp():
            return w.call(node, python.generate, make_function(w, node), lower(w, node.generators[0].iter))
        case gast.ListComp() | gast.SetComp() | gast.DictComp():
            return _collect(w, node)
        case gast.Yield() | gast.YieldFrom():
            return w.refuse(node, "the value of `yield` is used", "Use `yield` as a statement, or return a list.")
    return w.refuse(node, f"`{type(node).__name__}` expressions are not supported", "Move it out of this function.")


def condition(w: Writer, node: Syntax) -> Operand:
    """The truth of an expression, as a Boolean."""
    if isinstance(node, gast.BoolOp):
        return _short_circuit(w, node, node.values, condition)
    return w.call(node, syntax.is_true, lower(w, node))


def assign(w: Writer, target: Syntax, value: Operand) -> None:
    match target:
        case gast.Name():
            w.assign_name(target, target.id, value)
        case gast.Attribute():
            w.call(target, setattr, lower(w, target.value), Literal(w.mangle(target.attr)), value)
        case gast.Subscript():
            w.call(target, operator.setitem, lower(w, target.value), lower(w, target.slice), value)
        case gast.Starred():
            assign(w, target.value, value)
        case _:
            star = next((i for i, part in enumerate(target.elts) if isinstance(part, gast.Starred)), None)
            items = w.call(target, syntax.unpack, value, Literal(len(target.elts)), Literal(star))
            for position, part in enumerate(target.elts):
                assign(w, part, w.call(target, operator.getitem, items, Literal(position)))


def make_function(w: Writer, node: Syntax) -> Operand:
    defaults, keyword_defaults = [], {}
    if hasattr(node, "args"):
        defaults = [lower(w, default) for default in node.args.defaults]
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keyword_defaults = {w.mangle(name.id): lower(w, default) for name, default in pairs if default is not None}
    code = w.definition.nested_code(node)
    if code is None:  # CPython found that this cannot be reached
        return Literal(None)
    return closure(w, node, code, defaults, keyword_defaults)


def closure(
    w: Writer, node: Syntax, code: CodeType, defaults: list[Operand], keyword_defaults: dict[str, Operand]
) -> Operand:
    if not w.variables.keys() >= set(code.co_freevars):
        return w.refuse(node, "this definition reads a type parameter", "Remove the type parameter from its body.")
    captured = [w.variables[name] for name in code.co_freevars]
    w.captured.update(captured)
    target = language.Temporary()
    w.add(language.MakeFunction(w.definition.span(node), target, code, captured, defaults, keyword_defaults))
    return target


def comprehension(
    w: Writer, node: Syntax, iterable: Operand, use_element: Callable[[], object], fills: Operand | None = None
) -> None:
    """The loops of a comprehension, whose first iterable is already evaluated."""
    outer = w.variables
    names = [w.mangle(name) for generator in node.generators for name in bound_names(generator.target)]
    w.variables = outer | {name: w.fresh(name) for name in names}
    for name in names:
        w.add(language.Renew(w.definition.span(node), w.variables[name]))

    def loops(generators: list[Syntax], iterable: Operand) -> None:
        first, *rest = generators
        if first.is_async:
            w.refuse(node, "`async for` is not supported", "Collect the items before calling this function.")

        def filters(tests: list[Syntax]) -> None:
            if tests:
                w.branch(tests[0], condition(w, tests[0]), lambda: filters(tests[1:]))
            elif rest:
                loops(rest, lower(w, rest[0].iter))
            else:
                use_element()

        item = language.Temporary()
        with w.into([]) as body:
            assign(w, first.target, item)
            filters(first.ifs)
        is_plain = len(node.generators) == 1 and not first.ifs
        w.add(language.For(w.definition.span(first.iter), item, iterable, body, fills if is_plain else None))

    loops(node.generators, iterable)
    w.variables = outer


def _collect(w: Writer, node: Syntax) -> Operand:
    iterable = lower(w, node.generators[0].iter)
    if isinstance(node, gast.DictComp):
        table = w.call(node, syntax.make_dict)
        comprehension(
            w, node, iterable, lambda: w.call(node, operator.setitem, table, lower(w, node.key), lower(w, node.value))
        )
        return table
    items = w.call(node, syntax.make_list)
    comprehension(w, node, iterable, lambda: w.call_method(node, items, "append", lower(w, node.elt)), items)
    return w.call(node, set, items) if isinstance(node, gast.SetComp) else items


def _arithmetic(w: Writer, node: Syntax) -> Operand:
    """A long sum leans to the left, so walk down that side without recursion."""
    chain = []
    while isinstance(node, gast.BinOp):
        chain.append(node)
        node = node.left
    result = lower(w, node)
    for link in reversed(chain):
        result = w.call(link, getattr(operator, f"__{BINARY[type(link.op)]}__"), result, lower(w, link.right))
    return result


def _select(
    w: Writer, node: Syntax, test: Operand, then: Callable[[], Operand], otherwise: Callable[[], Operand]
) -> Operand:
    result = w.fresh()
    w.branch(node, test, lambda: w.assign(node, result, then()), lambda: w.assign(node, result, otherwise()))
    return w.read(node, result)


def _short_circuit(w: Writer, node: Syntax, values: list[Syntax], each: Callable[[Writer, Syntax], Operand]) -> Operand:
    if len(values) > _MOST_NESTED:  # `and` and `or` are associative, so a long chain can be folded in half
        halves = values[: len(values) // 2], values[len(values) // 2 :]
        values = [gast.copy_location(gast.BoolOp(node.op, half), node) for half in halves]
    first = each(w, values[0])
    if len(values) == 1:
        return first
    arms = [lambda: _short_circuit(w, node, values[1:], each), lambda: first]
    return _select(
        w, node, w.call(node, syntax.is_true, first), *(arms if isinstance(node.op, gast.And) else arms[::-1])
    )


def _comparison(w: Writer, node: Syntax, left: Operand, ops: list[Syntax], operands: list[Syntax]) -> Operand:
    right = lower(w, operands[0])
    result = _compare(w, node, ops[0], left, right)
    if len(ops) == 1:
        return result
    holds = w.call(node, syntax.is_true, result)
    if len(ops) <= _MOST_NESTED:
        return _select(w, node, holds, lambda: _comparison(w, node, right, ops[1:], operands[1:]), lambda: result)
    outcome, going, latest = w.fresh(), w.fresh(), w.fresh()  # a long chain is a row of branches, and not a nest

    def note(result: Operand, holds: Operand, right: Operand) -> None:
        for variable, value in ((outcome, result), (going, holds), (latest, right)):
            w.assign(node, variable, value)

    def link(op: Syntax, operand: Syntax) -> None:
        left, right = w.read(node, latest), lower(w, operand)
        result = _compare(w, node, op, left, right)
        note(result, Literal(False) if operand is operands[-1] else w.call(node, syntax.is_true, result), right)

    note(result, holds, right)
    for op, operand in zip(ops[1:], operands[1:], strict=True):
        w.branch(node, w.read(node, going), partial(link, op, operand))
    return w.read(node, outcome)


def _compare(w: Writer, node: Syntax, op: Syntax, left: Operand, right: Operand) -> Operand:
    if not isinstance(op, (gast.In, gast.NotIn)):
        return w.call(node, _COMPARISONS[type(op)], left, right)
    result = w.call(node, operator.contains, right, left)
    return w.call(node, operator.not_, result) if isinstance(op, gast.NotIn) else result


_TOTALS: dict[Any, tuple[Any, int]] = {sum: (operator.add, 0), math.prod: (operator.mul, 1)}
_CONSUMERS: dict[str, Any] = {each.__name__: each for each in (sum, max, min, list, tuple, sorted)}
_CONSUMERS |= {"prod": math.prod, "math.prod": math.prod}
"""The functions that take every item of a generator, and run no code of the user's meanwhile but its operators."""


def consumers_in(namespace: Mapping[str, Any]) -> frozenset[str]:
    """The names of `_CONSUMERS` that mean just those among these globals."""
    meant = {name: namespace.get(name, getattr(builtins, name, None)) for name in _CONSUMERS}
    meant["math.prod"] = math.prod if namespace.get("math") is math else None
    return frozenset(name for name, function in _CONSUMERS.items() if meant[name] is function)


def _consumer_of(w: Writer, call: Syntax) -> Any:
    """The function that the call gives a generator expression to, if the two are to be one loop."""
    path = [call.func.value, call.func] if isinstance(call.func, gast.Attribute) else [call.func]
    names = [getattr(each, "id", None) or getattr(each, "attr", "") for each in path]
    if ".".join(names) not in w.consumers or names[0] in w.variables:
        return None
    is_plain = all(keyword.arg in ("default", "reverse") for keyword in call.keywords)
    is_lazy = len(call.args) == 1 and isinstance(call.args[0], gast.GeneratorExp)
    return _CONSUMERS[".".join(names)] if is_plain and is_lazy else None


def _consumed(w: Writer, node: Syntax, function: Any) -> Operand:
    problem = f"`{function.__name__}` is given another meaning while the function runs"
    refusal = language.Refuse(w.definition.span(node), problem, "Give your own function another name.")
    w.branch(node, w.call(node, operator.is_, lower(w, node.func), Literal(function)), list, lambda: w.add(refusal))
    (items,), total = node.args, w.fresh()
    if function not in _TOTALS:
        named = [lower(w, keyword.value) for keyword in node.keywords]
        labels = [None, *(keyword.arg for keyword in node.keywords)]
        return w.call_value(node, Literal(function), [_collect(w, items), *named], labels)

    def add_item() -> None:
        item = lower(w, items.elt)
        w.assign(node, total, w.call(node, combine, w.read(node, total), item))

    combine, start = _TOTALS[function]
    w.assign(node, total, Literal(start))
    comprehension(w, items, lower(w, items.generators[0].iter), add_item)
    return w.read(node, total)


def _call(w: Writer, node: Syntax) -> Operand:
    if w.consumers and (consumer := _consumer_of(w, node)) is not None:
        return _consumed(w, node, consumer)
    if isinstance(node.func, gast.Attribute):
        method = Literal(syntax.Method(w.mangle(node.func.attr)))
        return call_with(w, node, method, [node.func.value, *node.args], node.keywords)
    callee, code = lower(w, node.func), w.definition.code
    bare_super = isinstance(node.func, gast.Name) and node.func.id == "super" and not node.args
    if bare_super and "__class__" in w.variables and code.co_argcount:
        return w.call_value(node, callee, [w.read(node, "__class__"), w.read(node, code.co_varnames[0])], [None, None])
    return call_with(w, node, callee, node.args, node.keywords)


def call_with(w: Writer, node: Syntax, callee: Operand, positional: list[Syntax], keywords: Any = ()) -> Operand:
    args: list[Operand] = []
    labels: list[str | None] = []
    for argument in positional:
        starred = isinstance(argument, gast.Starred)
        args.append(lower(w, argument.value if starred else argument))
        labels.append("*" if starred else None)
    for keyword in keywords:
        args.append(lower(w, keyword.value))
        labels.append(keyword.arg or "**")
    return w.call_value(node, callee, args, labels)


def _dict(w: Writer, node: Syntax) -> Operand:
    plain = node.keys.index(None) if None in node.keys else len(node.keys)
    pairs = list(zip(node.keys, node.values, strict=True))
    table = w.call(node, syntax.make_dict, *(lower(w, part) for pair in pairs[:plain] for part in pair))
    for key, value in pairs[plain:]:
        if key is None:
            w.call_method(node, table, "update", lower(w, value))
        else:
            w.call(node, operator.setitem, table, lower(w, key), lower(w, value))
    return table


def _template(w: Writer, node: Syntax, fields: list[Operand]) -> str:
    """The `str.format` template of an f-string."""
    template = ""
    for part in node.values if isinstance(node, gast.JoinedStr) else [node]:
        if isinstance(part, gast.Constant):
            template += part.value.replace("{", "{{").replace("}", "}}")
            continue
        fields.append(lower(w, part.value))
        conversion = "" if part.conversion == -1 else f"!{chr(part.conversion)}"
        specification = "" if part.format_spec is None else f":{_template(w, part.format_spec, fields)}"
        template += f"{{{conversion}{specification}}}"
    return template
