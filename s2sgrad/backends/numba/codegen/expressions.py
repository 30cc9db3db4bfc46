"""Translate the expressions of a kernel or a routine."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.backends.numba.codegen.junctions import Junction, Variables
from s2sgrad.backends.numba.codegen.library import LIBRARY
from s2sgrad.backends.numba.codegen.sources import Source
from s2sgrad.backends.numba.emit import arithmetic, memory
from s2sgrad.backends.numba.emit.emitter import Emitter, Module
from s2sgrad.backends.numba.emit.values import LITERALS, PART_OF, SPELLED, Complex, Grid, Scalar, class_of

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_FOLDED = {operator.add, operator.sub, operator.mul, *arithmetic.COMPARISONS}
"""What is worked out at once for two literals."""


class Expressions(Emitter):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.variables: Variables = {}
        self.source: Source

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name):
                return self.variables[name] if name in self.variables else self.source.names[name]
            case ast.Constant(value):
                return value
            case ast.BinOp(left, op, right):
                return self.operate(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.Call(function, args, []):
                return self.call(self.value(function), *self._items(args))
            case ast.Subscript(holder, index):
                return self.item(self.value(holder), self.value(index))
            case ast.Attribute(holder, name):
                return self._attribute(self.value(holder), name)
            case ast.Tuple(items):
                return self._items(items)
            case ast.Compare(left, [op], [right]):
                return self.operate(OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic.negated(self, self.value(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return arithmetic.inverted(self, self.value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                truth = self.truth(self.value(operand))
                return not truth if type(truth) is bool else arithmetic.inverted(self, truth)
            case ast.IfExp(test, then, otherwise):
                return self._either(self.value(test), lambda: self.value(then), lambda: self.value(otherwise))
            case ast.BoolOp(op, [first, *rest]):
                head, tail = self.value(first), ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                arms = (lambda: head), (lambda: self.value(tail))
                return self._either(head, *(arms if isinstance(op, ast.Or) else arms[::-1]))
        raise NotImplementedError(f"a kernel holds `{ast.unparse(node)}`")

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        groups = (self.value(node.value) if isinstance(node, ast.Starred) else [self.value(node)] for node in nodes)
        return tuple(item for group in groups for item in group)

    def operate(self, function: Any, x: Any, y: Any) -> Any:
        are_literals = type(x) in LITERALS and type(y) in LITERALS
        if function in (operator.is_, operator.is_not) or (are_literals and function in _FOLDED):
            return function(x, y)
        if function is operator.floordiv and type(x) is type(y) is int and y > 0:
            return x // y
        if function in arithmetic.COMPARISONS:
            return arithmetic.compare(self, function, x, y)
        if function in LIBRARY and arithmetic.is_float(arithmetic.common_class(class_of(x), class_of(y))):
            return self.call(function, x, y)
        return arithmetic.binary(self, function, x, y)

    def truth(self, value: Any) -> Any:
        return arithmetic.cast(self, value, np.bool_) if isinstance(value, (Scalar, Complex)) else bool(value)

    def item(self, holder: Any, index: Any) -> Any:
        if isinstance(holder, Grid):
            return memory.load(self, memory.element(self, holder, index), holder.dtype)
        return holder[index]

    def _attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, Scalar):
            return {"real": holder, "imag": arithmetic.cast(self, 0, holder.cls)}[name]
        return getattr(holder, name)

    def _either(self, test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        if type(truth := self.truth(test)) is bool:
            return (then if truth else otherwise)()
        blocks, after = (self.new_block(), self.new_block()), Junction(self)
        self.fork(truth, *blocks)
        for block, arm in zip(blocks, (then, otherwise), strict=True):
            self.enter(block)
            after.arrive({"value": arm()})
        return (after.join() or {})["value"]

    def call(self, function: Any, *args: Any) -> Any:
        if isinstance(function, type) and (cls := LITERALS.get(function, function)) in (*SPELLED, *PART_OF):
            return self._converted(cls, *args)
        function = LIBRARY.get(function, function)
        return function(self, *args) if hasattr(function, "is_instruction") else self.call_routine(function, args)

    def _converted(self, cls: type, number: Any, *imag: Any) -> Any:
        if imag:
            return Complex(cls, *(arithmetic.cast(self, part, PART_OF[cls]) for part in (number, *imag)))
        return arithmetic.cast(self, number, cls)

    def call_routine(self, routine: Any, args: Sequence[Any]) -> Any:
        raise NotImplementedError
