"""Write a function as lines of text, each with the line of the user's that it comes from."""

from __future__ import annotations

import ast
import operator
import types
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from s2sgrad.backends.python.expressions import (
    ARITHMETIC,
    ORIGIN,
    Expressions,
    adds_adjoints,
    negation,
    text_of,
    without_sign,
)
from s2sgrad.backends.python.inlining import Inlining
from s2sgrad.backends.python.layout import WIDTH
from s2sgrad.backends.python.names import Names
from s2sgrad.backends.python.references import References, variable
from s2sgrad.errors import Origin
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import UNDEFINED, Closure, If, Loop, Node, Op, Region, Role, Statement, Try, Value
from s2sgrad.ir.types import SCALAR

_IN_PLACE = {id(getattr(operator, f"__i{name}__")): node for name, node in ARITHMETIC.items()}
_UNREAD = "  # only for the error that it may raise"


@dataclass(frozen=True)
class Line:
    text: str
    origin: Origin | None = None
    tree: ast.AST | None = None

    def parts(self) -> Iterator[tuple[ast.AST, Origin]]:
        """Each op in the line, outermost first, with where the user wrote it."""
        for node in ast.walk(self.tree) if self.tree else ():
            if (origin := getattr(node, ORIGIN, None)) is not None:
                yield node, origin


@dataclass
class Listing:
    name: str
    lines: list[Line]
    references: References


def write_function(function: Region, name: str, namespace: dict[str, Any], notes: Sequence[str] = ()) -> Listing:
    """`namespace` holds the globals that the text may name directly. `notes` become its docstring."""
    inlining = Inlining(function)
    scoped = [op.function for op in function.ops() if isinstance(op.function, syntax.Scoped)]
    reserved = {name, *(each.name for each in scoped if each.home is namespace)}
    names = Names(function, inlining, reserved)
    references = References(namespace, {*reserved, *names.of.values()})
    writer = _Writer(Expressions(inlining, names, references))
    with writer.block(f"def {name}({', '.join(names.of[param] for param in function.params)}):"):
        for note in notes:
            writer.comment(note)
        writer.declare([op.function for op in function.ops() if isinstance(op.function, syntax.Scoped) and op.args])
        writer.returning(function)
    return Listing(name, writer.lines, references)


def _headings(nodes: Sequence[Node]) -> list[Statement | None]:
    """The statement to quote above each node. A buffer that is made ahead of a loop or branch belongs with that."""
    headings = [node.statement for node in nodes]
    for n in reversed(range(len(nodes) - 1)):
        node = nodes[n]
        if isinstance(node, Op) and node.effects.allocates is not None and not node.effects.reads:
            is_buffer = getattr(node.function, "__name__", "").startswith("zeros")
            if is_buffer and node.statement is not None and node.statement.undone:
                headings[n] = headings[n + 1]
    return headings


def _unpack(ops: Sequence[Op]) -> bool:
    """Whether these read all the items of a list or tuple, in order."""
    if len(ops) < 2 or [op.args[1].type.constant for op in ops] != list(range(len(ops))):
        return False
    sites = ops[0].args[0].type.sites
    return all(place.cls in (list, tuple) and place.outside and place.outside.length() == len(ops) for place in sites)


class _Writer:
    def __init__(self, expressions: Expressions) -> None:
        self.e, self.names, self.inlining = expressions, expressions.names.of, expressions.inlining
        self.lines: list[Line] = []
        self.origin: Origin | None = None
        self._indent = ""
        self._explained: Statement | None = None

    def line(self, code: str | ast.AST) -> None:
        text, tree = (code, None) if isinstance(code, str) else (text_of(code), code)
        self.lines.append(Line(self._indent + text, self.origin, tree))

    def comment(self, text: str) -> None:
        shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
        room = max(WIDTH - len(self._indent), 40)
        self.line(f"# {shown if len(shown) <= room else shown[: room - 3] + '...'}")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        outer, start = self._indent, len(self.lines)
        self._indent += "    "
        yield
        if all(line.text.lstrip()[:1] in ("#", "") for line in self.lines[start:]):
            self.line("pass")
        self._indent = outer

    def declare(self, assigned: Sequence[syntax.Scoped]) -> None:
        for scoped in {(id(each.home), each.name): each for each in assigned}.values():
            if isinstance(target := self.e.references.scoped(scoped), ast.Name):
                self.line(f"{'nonlocal' if isinstance(scoped.home, types.CellType) else 'global'} {target.id}")

    def returning(self, region: Region) -> None:
        self.nodes(self.inlining.statements(region))
        self.line(ast.Return(self.e.value(region.results[0])))

    def nodes(self, nodes: Sequence[Node]) -> None:
        headings = dict(zip(nodes, _headings(nodes), strict=True))
        for _, (node, *joined) in groupby(nodes, self._group):
            self.origin = node.origin or self.origin
            self._explain(headings[node])
            if isinstance(node, Op):
                self._ops([node, *joined])
            elif isinstance(node, If):
                self._if(node, joined)
            elif isinstance(node, Loop):
                self._loop(node)
            elif isinstance(node, Try):
                self._try(node)
            elif isinstance(node, Closure):
                self._closure(node)

    def _group(self, node: Node) -> object:
        """Branches in a row on the same flag are written as one, and so are reads of the items of one source."""
        if isinstance(node, Op) and node.rule is Role.ENTRY:
            return Role.ENTRY, node.args[0]
        is_block = isinstance(node, If) and not self.inlining.is_conditional(node)
        return node.args[0] if is_block and node.args[0].type.only(SCALAR) else node

    def _ops(self, ops: Sequence[Any]) -> None:
        if _unpack(ops):
            self.line(self._assign([op.result for op in ops], self.e.value(ops[0].args[0])))
            return
        for op in ops:
            self.line(self._op(op))
            self._excuse(op)

    def _excuse(self, op: Op) -> None:
        """Say why a result that nothing reads is computed."""
        unread = op.results and not any(map(self.inlining.uses.get, op.results))
        line = self.lines[-1]
        if unread and op.effects.raises and not op.effects.changes_state and len(line.text + _UNREAD) <= WIDTH:
            self.lines[-1] = replace(line, text=line.text + _UNREAD)

    def _explain(self, statement: Statement | None) -> None:
        """Quote a statement of the user's above its adjoint."""
        if statement is None or not statement.undone or not statement.text or statement == self._explained:
            return
        if self._explained is None and not self.lines[-1].text.endswith(":"):
            self.lines.append(Line(""))
        self._explained = statement
        self.comment(statement.text)

    def _assign(self, targets: Sequence[Value], value: ast.expr) -> ast.stmt:
        names = [variable(self.names[target]) for target in targets]
        if (
            len(targets) == 1
            and targets[0].type.only(SCALAR)
            and isinstance(value, ast.BinOp)
            and (
                isinstance(value.left, ast.Name)
                and value.left.id == self.names[targets[0]]
                and self._is_scalar_update(targets[0])
            )
        ):
            return ast.AugAssign(names[0], value.op, value.right)  # type: ignore[arg-type]
        return ast.Assign([names[0] if len(names) == 1 else ast.Tuple(names, ast.Store())], value)

    def _is_scalar_update(self, target: Value) -> bool:
        """An adjoint that is typed as a scalar may be an array of no axes, which `+=` would change in place."""
        op = target.op
        return (
            op is not None and op.args[0].type.only(SCALAR) and not (op.statement is not None and op.statement.undone)
        )

    def _op(self, op: Op) -> ast.stmt:
        e, function, args = self.e, op.function, op.args
        target: Any = None
        if op.results:
            return (
                self._assign(op.results, e.node(op))
                if any(map(self.inlining.uses.get, op.results))
                else ast.Expr(e.node(op))
            )
        if function is syntax.release:
            return ast.Delete(list(map(e.value, args)))
        if function is syntax.throw:
            return ast.Raise(e.value(args[0]), e.value(args[1]) if len(args) > 1 else None)
        if function is syntax.add_item or function is syntax.subtract_item:
            return self._update(op, e.item(*args[:2]), ast.Add if function is syntax.add_item else ast.Sub)
        if id(function) in _IN_PLACE and (args[0] in self.names or args[0] in self.inlining.inlined):
            return self._update(op, e.value(args[0]), _IN_PLACE[id(function)])
        if function is operator.setitem:
            target = e.item(*args[:2])
        elif function is setattr:
            target = e.field(*args[:2])
        elif isinstance(function, syntax.Scoped):
            target = e.references.scoped(function)
        return ast.Expr(e.node(op)) if target is None else ast.Assign([target], e.value(args[-1]))

    def _update(self, op: Op, target: Any, operation: type[ast.operator]) -> ast.stmt:
        amount = self.e.value(op.args[-1])
        if operation is ast.Add and adds_adjoints(op) and (unsigned := without_sign(amount)) is not None:
            operation, amount = ast.Sub, unsigned
        return ast.AugAssign(target, operation(), amount)

    def _move(self, targets: Sequence[Value], sources: Sequence[Value], *, defined: bool = False) -> None:
        """Assign all at once. A variable that is already `defined` needs no stand-in for a missing value."""
        pairs = [pair for pair in zip(targets, sources, strict=True) if self.names.get(pair[1]) != self.names[pair[0]]]
        moves = {target: source for target, source in pairs if source is not UNDEFINED}
        reads = {
            target: {self.names[value] for value in self.inlining.variables((source,))} - {self.names[target]}
            for target, source in moves.items()
        }
        readers = Counter(name for names in reads.values() for name in names)
        while moves:
            target = next((each for each in moves if not readers[self.names[each]]), None)
            if target is None:
                self.line(self._assign(list(moves), ast.Tuple(list(map(self.e.value, moves.values())), ast.Load())))
                break
            source = moves.pop(target)
            readers.subtract(reads[target])
            if (made := self.inlining.inlined.get(source)) is not None:
                self._explain(made.statement)
                self.origin = made.origin or self.origin
            self.line(ast.Assign([variable(self.names[target])], self.e.value(source)))
        missing = [] if defined else [self.names[target] for target, source in pairs if source is UNDEFINED]
        for start in range(0, len(missing), 8):
            self.line(" = ".join([*missing[start : start + 8], "None"]))

    def _arm(self, node: Node, arm: Region, nodes: Sequence[Node] | None = None) -> None:
        self.nodes(self.inlining.statements(arm) if nodes is None else nodes)
        pairs = [pair for pair in zip(node.results, arm.results, strict=True) if self.inlining.uses[pair[0]]]
        self._move([target for target, _ in pairs], [source for _, source in pairs])

    def _lines_of(self, branches: Sequence[Node], arm: int) -> list[Line]:
        outer, self.lines = self.lines, [Line(":")]
        self._indent += "    "
        for node in branches:
            self.origin = node.origin or self.origin
            self._arm(node, node.regions[arm])
        self._indent = self._indent[:-4]
        lines, self.lines = self.lines[1:], outer
        return lines

    def _if(self, node: If, joined: Sequence[Node]) -> None:
        if self.inlining.is_conditional(node):
            self.line(self._assign(node.results, self.e.node(node)))
            return
        origin, test = self.origin, self.e.test(node.condition)
        then, otherwise = (self._lines_of([node, *joined], arm) for arm in (0, 1))
        if not then:
            test, then, otherwise = negation(test), otherwise, []
        self.origin = origin
        with self.block(f"if {text_of(test)}:"):
            self.lines[-1] = replace(self.lines[-1], tree=test)
            self.lines += then
        heads = [
            line.text.split()[0] for line in otherwise if not line.text.startswith(self._indent + "     ") and line.text
        ]
        if heads and heads[0] == "if" and all(head in ("elif", "else:") for head in heads[1:]):
            self.lines.append(replace(otherwise[0], text=f"{self._indent}el{otherwise[0].text.lstrip()}"))
            self.lines += [replace(line, text=line.text[4:]) for line in otherwise[1:]]
        elif otherwise:
            with self.block("else:"):
                self.lines += otherwise

    def _try(self, node: Try) -> None:
        body, handler = node.regions
        statements = self.inlining.statements(body)
        stop = 1 + max((n for n, each in enumerate(statements) if each.key in node.attempted), default=-1)
        with self.block("try:"):
            self.nodes(statements[:stop])
        with self.block(
            f"except {text_of(self.e.references.constant(BaseException))} as {self.names[handler.params[0]]}:"
        ):
            self._arm(node, handler)
        with self.block("else:"):
            self._arm(node, body, statements[stop:])

    def _closure(self, node: Closure) -> None:
        (body,) = node.regions
        self.lines.append(Line(""))
        parameters = ", ".join(self.names[param] for param in body.params) + ("=None" if node.optional else "")
        with self.block(f"def {self.names[node.results[0]]}({parameters}):"):
            self.returning(body)
        self.lines.append(Line(""))

    def _loop(self, node: Loop) -> None:
        origin = self.origin
        if node.records:
            self.line(f"{self.names[node.results[-1]]} = []")
        self._move(node.carried, node.initial)
        self.origin = origin
        going = self.names[node.carried[0]] if node.conditional else "True"
        header = self._header(node)
        with self.block(header or f"while {going}:"):
            self.nodes(self.inlining.statements(node.body))
            self.origin = origin
            if node.records:
                row = list(map(self.e.value, node.recorded))
                append = ast.Attribute(variable(self.names[node.results[-1]]), "append", ast.Load())
                self.line(ast.Call(append, [row[0] if len(row) == 1 else ast.Tuple(row, ast.Load())], []))
            self._move(node.carried, node.following, defined=True)
            if header and node.conditional:
                with self.block(f"if not {going}:"):
                    self.line("break")

    def _header(self, node: Loop) -> str | None:
        def called(function: Any, *args: ast.expr) -> ast.expr:
            return ast.Call(self.e.references.constant(function), list(args), [])

        columns: list[tuple[str, ast.expr]] = []
        if node.sequence is not UNDEFINED:
            columns.append((self.names[node.item], self.e.value(node.sequence)))
        if node.tape is not UNDEFINED:
            row = ", ".join(self.names[value] for value in node.replayed) or self.names[node.item]
            columns.append((f"({row})" if columns and len(node.replayed) > 1 else row, self.e.value(node.tape)))
        if not columns:
            return None
        iterables = [called(reversed, each) if node.reverse else each for _, each in columns]
        iterable = iterables[0] if len(iterables) == 1 else called(zip, *iterables)
        return f"for {', '.join(target for target, _ in columns)} in {text_of(iterable)}:"
