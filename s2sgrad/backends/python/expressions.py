"""Spell values and ops as Python expressions."""

from __future__ import annotations

import ast
import operator
import warnings
from typing import Any

from s2sgrad.backends.python.inlining import Inlining
from s2sgrad.backends.python.names import Names, is_name
from s2sgrad.backends.python.references import References, dotted, variable
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Node, Op, Value, is_constant
from s2sgrad.ir.types import BOOL, NUMBER
from s2sgrad.runtime.nests import stop_gradient

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # astor looks up node classes that Python has retired
    import astor.code_gen

ARITHMETIC: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "truediv": ast.Div,
    "floordiv": ast.FloorDiv,
    "mod": ast.Mod,
    "pow": ast.Pow,
    "matmul": ast.MatMult,
    "lshift": ast.LShift,
    "rshift": ast.RShift,
    "and": ast.BitAnd,
    "or": ast.BitOr,
    "xor": ast.BitXor,
}
_BINARY = {id(getattr(operator, f"__{name}__")): node for name, node in ARITHMETIC.items()}
_UNARY = {
    id(operator.neg): ast.USub,
    id(operator.pos): ast.UAdd,
    id(operator.invert): ast.Invert,
    id(operator.not_): ast.Not,
}
_COMPARISONS = {
    id(operator.lt): ast.Lt,
    id(operator.le): ast.LtE,
    id(operator.gt): ast.Gt,
    id(operator.ge): ast.GtE,
    id(operator.eq): ast.Eq,
    id(operator.ne): ast.NotEq,
    id(operator.is_): ast.Is,
    id(operator.is_not): ast.IsNot,
}
ORIGIN = "origin"
"""The attribute in which a written op keeps where the user wrote it, since one line may hold ops from several."""
_OPPOSITES: dict[type, type[ast.cmpop]] = {ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In}
_PAST_HOOKS = {id(syntax.set_field): "__setattr__", id(object.__getattribute__): "__getattribute__"}


class _Printer(astor.code_gen.SourceGenerator):  # type: ignore[misc]
    """astor's own handling of constants and slices predates the syntax trees of today's Python."""

    def visit_Constant(self, node: ast.Constant) -> None:
        self.write("..." if node.value is ... else literal(node.value))

    def visit_BinOp(self, node: ast.BinOp) -> None:
        if not (isinstance(node.op, ast.Pow) and _is_simple(node.left) and _is_simple(node.right)):
            super().visit_BinOp(node)
            return
        with self.delimit(node, node.op):
            self.write(node.left, "**", node.right)

    def visit_Return(self, node: ast.Return) -> None:
        items = node.value.elts if isinstance(node.value, ast.Tuple) else None
        if items is None or (len(items) > 1 and not any(isinstance(item, ast.IfExp) for item in items)):
            super().visit_Return(node)
            return
        self.statement(node, "return (")
        self.comma_list(items, trailing=len(items) == 1)
        self.write(")")

    def visit_Attribute(self, node: ast.Attribute) -> None:
        number = isinstance(node.value, ast.Constant) and isinstance(node.value.value, (int, float, complex))
        self.write(*(("(", node.value, ")") if number else (node.value,)), ".", node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        index = node.slice
        items = index.elts if isinstance(index, ast.Tuple) and index.elts else [index]
        self.write(node.value, "[")
        self.comma_list(items, trailing=len(items) == 1 and items[0] is not index)
        self.write("]")


def literal(value: object) -> str:
    """Spell a constant as `repr` does, but in double quotes where that needs no more escapes."""
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and text[0] == "'" and '"' not in text else text


def _is_simple(operand: ast.expr) -> bool:
    return isinstance(operand, (ast.Name, ast.Constant)) or (
        isinstance(operand, ast.Attribute) and _is_simple(operand.value)
    )


def without_sign(term: ast.expr) -> ast.expr | None:
    """`a * b` for `-(a * b)` or `-a * b`; `None` if the term starts with no minus sign."""
    if isinstance(term, ast.UnaryOp) and isinstance(term.op, ast.USub):
        return term.operand
    if isinstance(term, ast.BinOp) and isinstance(term.op, (ast.Mult, ast.Div)):
        left = without_sign(term.left)
        return None if left is None else ast.BinOp(left, term.op, term.right)
    return None


def adds_adjoints(op: Op) -> bool:
    """Whether the op adds two adjoints. Such a sum is of floats, so adding a negated term is exactly subtracting it."""
    return op.statement is not None and op.statement.undone and op.args[-1].type.only(NUMBER) and _is_real(op.args[-1])


def _is_real(value: Value) -> bool:
    return not (value.type.may_be_exact or value.type.may_be_complex)


def text_of(node: ast.AST) -> str:
    """The text of a node on one line, whatever strings it holds."""
    statement = ast.Expr(node) if isinstance(node, ast.expr) else node
    return str(astor.code_gen.to_source(statement, source_generator_class=_Printer, pretty_source="".join)).strip()


def negation(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    if isinstance(test, ast.Compare) and type(test.ops[0]) in _OPPOSITES:
        return ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def _from(op: Op, expression: ast.expr) -> ast.expr:
    vars(expression).setdefault(ORIGIN, op.origin)
    return expression


class Expressions:
    def __init__(self, inlining: Inlining, names: Names, references: References) -> None:
        self.inlining, self.names, self.references = inlining, names, references

    def value(self, value: Value) -> ast.expr:
        if isinstance(value, Const):
            return self.references.constant(value.value, value.name)
        made = self.inlining.inlined.get(value)
        return variable(self.names.of[value]) if made is None else self.node(made)

    def test(self, value: Value) -> ast.expr:
        """An expression with the same truth."""
        made = self.inlining.inlined.get(value)
        if isinstance(made, Op) and made.function is operator.not_:
            return _from(made, negation(self.test(made.args[0])))
        return self.value(made.args[0] if isinstance(made, Op) and made.function is bool else value)

    def _negated(self, value: Value) -> ast.expr:
        """`not value`. Two negations cancel only in a test, since they make a `bool` of anything."""
        test = self.test(value)
        return ast.UnaryOp(ast.Not(), test) if isinstance(test, ast.UnaryOp) else negation(test)

    def node(self, node: Node) -> ast.expr:
        if isinstance(node, Op):
            return _from(node, self._op(node.function, node.args, node))
        then, otherwise = (arm.results[0] for arm in node.regions)
        return self._conditional(node.args[0], then, otherwise)

    def _conditional(self, condition: Value, then: Value, otherwise: Value) -> ast.expr:
        if is_constant(condition, True):
            return self.value(then)
        is_bool = condition.type.dtypes == BOOL.dtypes  # `and` and `or` would hand on a NumPy Boolean as it is
        if otherwise is condition or (is_bool and is_constant(otherwise, False) and then.type.is_boolean):
            return ast.BoolOp(ast.And(), [self.value(condition), self.value(then)])
        if then is condition or (is_bool and is_constant(then, True) and otherwise.type.is_boolean):
            return ast.BoolOp(ast.Or(), [self.value(condition), self.value(otherwise)])
        if is_constant(then, False) and is_constant(otherwise, True):
            return self._negated(condition)
        chosen = self.value(then)
        test = self.test(condition)
        if isinstance(chosen, ast.IfExp) and isinstance(test, ast.Name) and ast.dump(chosen.test) == ast.dump(test):
            chosen = chosen.body
        return ast.IfExp(test, chosen, self.value(otherwise))

    def item(self, holder: Value, index: Value) -> ast.expr:
        return ast.Subscript(self.value(holder), self._index(index, outermost=True), ast.Load())

    def _index(self, index: Value, outermost: bool = False) -> ast.expr:
        made = self.inlining.inlined.get(index)
        if isinstance(made, Op) and made.function is syntax.make_tuple and outermost:
            return ast.Tuple(list(map(self._index, made.args)), ast.Load())
        if isinstance(index, Const) and isinstance(index.value, slice):
            parts: Any = map(Const, (index.value.start, index.value.stop, index.value.step))
        elif isinstance(made, Op) and made.function is slice and len(made.args) == 3:
            parts = made.args
        else:
            return self.value(index)
        return ast.Slice(*(None if is_constant(part, None) else self.value(part) for part in parts))

    def field(self, holder: Value, name: Value) -> ast.expr | None:
        plain = isinstance(name, Const) and isinstance(name.value, str) and is_name(str(name.value))
        return dotted(self.value(holder), str(name.value)) if plain and isinstance(name, Const) else None

    def _op(self, function: Any, args: tuple[Value, ...], op: Op) -> ast.expr:
        if isinstance(function, syntax.Scoped):
            return self.references.scoped(function)
        if isinstance(function, syntax.Attribute):
            return self.field(args[0], Const(function.name)) or self._call(
                self.value(Const(getattr)), (*args, Const(function.name)), ()
            )
        if isinstance(function, syntax.Method):
            return self._call(self._op(syntax.Attribute(function.name), args[:1], op), args[1:], op.labels[1:])
        if function is operator.call:
            return self._call(self.value(args[0]), args[1:], op.labels[1:])
        if function is operator.add and adds_adjoints(op):
            left, right = map(self.value, args)
            unsigned = without_sign(right)
            return ast.BinOp(left, ast.Add(), right) if unsigned is None else ast.BinOp(left, ast.Sub(), unsigned)
        if function is slice and len(args) == 3 and is_constant(args[2], None):
            args = args[1:2] if is_constant(args[0], None) else args[:2]
        by_force = _PAST_HOOKS.get(id(function))
        if function is getattr or function is setattr or (by_force and args[1].type.known is not None):
            args = (args[0], Const(str(args[1].type.constant)), *args[2:])  # as plain text, not as the key of a slot
        spelled = None if any(op.labels) else self._syntax(function, args)
        if by_force:
            return self._call(dotted(self.value(Const(object)), by_force), args, ())
        return spelled or self._call(self.references.constant(function), args, op.labels)

    def _syntax(self, function: Any, args: tuple[Value, ...]) -> ast.expr | None:
        if function is operator.getitem:
            return self.item(*args)
        if function is getattr and len(args) == 2 and (attribute := self.field(*args)) is not None:
            return attribute
        if function is syntax.choose:
            return self._conditional(*args)
        if function is operator.not_:
            return self._negated(args[0])
        if function is syntax.same or function is stop_gradient:
            return self.value(args[0])
        key = id(function)
        if key in _BINARY:
            return ast.BinOp(self.value(args[0]), _BINARY[key](), self.value(args[1]))
        if key in _UNARY:
            return ast.UnaryOp(_UNARY[key](), self.value(args[0]))
        if key in _COMPARISONS:
            return ast.Compare(self.value(args[0]), [_COMPARISONS[key]()], [self.value(args[1])])
        if function is operator.contains:
            return ast.Compare(self.value(args[1]), [ast.In()], [self.value(args[0])])
        if function is syntax.either or function is syntax.both:
            return ast.BoolOp(ast.Or() if function is syntax.either else ast.And(), list(map(self.value, args)))
        if function is syntax.make_tuple or function is syntax.make_list:
            return (ast.Tuple if function is syntax.make_tuple else ast.List)(list(map(self.value, args)), ast.Load())
        if function is syntax.make_dict:
            return ast.Dict(list(map(self.value, args[::2])), list(map(self.value, args[1::2])))
        return None

    def _call(self, callee: ast.expr, args: tuple[Value, ...], labels: tuple[str | None, ...]) -> ast.expr:
        call = ast.Call(callee, [], [])
        for arg, label in zip(args, labels or [None] * len(args), strict=True):
            if label is None:
                call.args.append(self.value(arg))
            elif is_name(label):
                call.keywords.append(ast.keyword(label, self.value(arg)))
            else:
                call.keywords.append(ast.keyword(None, ast.Dict([ast.Constant(label)], [self.value(arg)])))
        return call
