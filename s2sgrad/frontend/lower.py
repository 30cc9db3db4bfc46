"""Lower the statements of a function to the core language."""

from __future__ import annotations
import __future__

import ast
import builtins
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import gast

from s2sgrad.frontend import expressions, language, patterns
from s2sgrad.frontend.expressions import assign, condition, lower
from s2sgrad.frontend.language import Literal, Operand
from s2sgrad.frontend.liveness import mark_liveness
from s2sgrad.frontend.source import Definition, SourceUnavailable, find_definition
from s2sgrad.frontend.writer import Syntax, Writer
from s2sgrad.ir import syntax
from s2sgrad.runtime import python

_JUMPS = (gast.Return, gast.Break, gast.Continue)
_NESTED_GUARDS = 12
"""So many guard clauses in a row become `else` branches. More set a flag instead, to keep the indentation bounded."""
_MOST_BYTECODE = 2_000_000


def lower_function(code: CodeType, namespace: Mapping[str, Any], *, is_flat: bool = False) -> language.Function:
    """Raises `SourceUnavailable`. Syntax that is not supported becomes a `Refuse` step.

    With `is_flat`, a generator expression that `sum` or the like uses up becomes a loop of the function's own.
    """
    if len(code.co_code) > _MOST_BYTECODE:
        raise SourceUnavailable(f"`{code.co_name}` is too long", "Use loops for what it repeats, or split it up.")
    return _lowered(find_definition(code, namespace), expressions.consumers_in(namespace) if is_flat else frozenset())


@lru_cache(maxsize=4096)
def _lowered(definition: Definition, consumers: frozenset[str]) -> language.Function:
    return _Statements(Writer(definition, consumers)).function()


@dataclass
class _Cleanup:
    """A `finally` or `with` under way. A jump across it stops at `block`, and goes on once the clean-up has run."""

    block: language.Block
    detours: dict[language.Block, str] = field(default_factory=dict)


class _Statements:
    def __init__(self, w: Writer) -> None:
        self.w = w
        self.whole = language.Block(w.definition.span(w.definition.node), [])
        self.enclosing: list[language.Block | _Cleanup] = [self.whole]
        self.loops: list[tuple[language.Block, language.Block]] = []
        self.caught: list[Operand] = []
        self.guards = self.attempts = 0
        self.handles_errors = False

    def function(self) -> language.Function:
        w, node = self.w, self.w.definition.node
        with w.into(self.whole.body):
            if isinstance(node, gast.GeneratorExp):
                expressions.comprehension(w, node, w.read(node, ".0"), lambda: self.give(node, lower(w, node.elt)))
            elif isinstance(node, gast.Lambda):
                self.line(node.body, lambda: w.assign(node, language.RESULT, lower(w, node.body)))
            elif isinstance(node, gast.AsyncFunctionDef):
                w.refuse(node, "`async def` is not supported", "Move the numerical work into a plain function.")
            else:
                self.statements([*node.body, gast.copy_location(gast.Return(None), node)])
        captured = frozenset(w.captured)
        mark_liveness(self.whole, captured)
        return language.Function(w.definition.code, self.whole, captured, w.size, w.refusals, self.handles_errors)

    def statements(self, nodes: list[Syntax]) -> None:
        guards = sum(isinstance(node, gast.If) and _always_jumps(node.body) for node in nodes)
        for position, node in enumerate(nodes):
            if isinstance(node, gast.If) and self.guards + guards <= _NESTED_GUARDS:
                rest = nodes[position + 1 :]
                ends = _always_jumps(node.body), _always_jumps(node.orelse)
                if rest and ends[0] != ends[1]:
                    self.guards += 1
                    arms = (node.body, node.orelse + rest) if ends[0] else (node.body + rest, node.orelse)
                    self.line(node, partial(self.conditional, node, *arms))
                    self.guards -= 1
                    return
            self.line(node, partial(self.statement, node))
            if _always_jumps([node]):
                return

    def line(self, node: Syntax, write: Callable[[], object]) -> None:
        definition = self.w.definition
        match node:
            case gast.If() | gast.While():
                text = f"{type(node).__name__.lower()} {definition.text(node.test)}:"
            case gast.For():
                text = f"for {definition.text(node.target)} in {definition.text(node.iter)}:"
            case _ if isinstance(node, gast.stmt) and (hasattr(node, "body") or hasattr(node, "cases")):
                text = definition.span(node).text.strip()
            case _:
                text = "return" if isinstance(node, gast.Return) and node.value is None else definition.text(node)
        self.w.add(language.Line(definition.span(node), text, self.w.collect(write)))

    def statement(self, node: Syntax) -> None:
        w = self.w
        match node:
            case gast.Expr(value=gast.Yield(value=value)):
                self.give(node, Literal(None) if value is None else lower(w, value))
            case gast.Expr(value=gast.YieldFrom(value=value)):
                item, iterable = language.Temporary(), lower(w, value)
                w.add(language.For(w.definition.span(node), item, iterable, w.collect(lambda: self.give(node, item))))
            case gast.Expr():
                lower(w, node.value)
            case gast.Assign():
                value = lower(w, node.value)
                for target in node.targets:
                    assign(w, target, value)
            case gast.AnnAssign() if node.value is not None:
                assign(w, node.target, lower(w, node.value))
            case gast.AugAssign():
                self.augmented(node)
            case gast.Delete():
                for target in node.targets:
                    self.delete(target)
            case gast.Return():
                w.assign(node, language.RESULT, Literal(None) if node.value is None else lower(w, node.value))
                self.leave(node, self.whole)
            case gast.Break() | gast.Continue():
                self.leave(node, self.loops[-1][isinstance(node, gast.Continue)])
            case gast.If():
                self.conditional(node, node.body, node.orelse)
            case gast.For() | gast.While():
                self.loop(node)
            case gast.Match():
                self.match(node)
            case gast.Try() if node.finalbody:
                self.try_finally(node)
            case gast.Try():
                self.try_except(node)
            case gast.With():
                self.managed(node, node.items)
            case gast.Raise(exc=None):
                w.call(node, syntax.throw, self.caught[-1] if self.caught else w.call(node, python.being_handled))
            case gast.Raise():
                w.call(node, syntax.throw, *(lower(w, part) for part in (node.exc, node.cause) if part is not None))
            case gast.Assert() if not sys.flags.optimize:
                message = [] if node.msg is None else [node.msg]
                error = partial(expressions.call_with, w, node, Literal(AssertionError), message)
                failed = w.call(node, operator.not_, condition(w, node.test))
                w.branch(node, failed, lambda: w.call(node, syntax.throw, error()))
            case gast.FunctionDef() | gast.AsyncFunctionDef() | gast.ClassDef():
                self.define(node)
            case gast.Import() | gast.ImportFrom():
                self.imports(node)
            case gast.Pass() | gast.Global() | gast.Nonlocal() | gast.AnnAssign() | gast.Assert():
                pass
            case _:
                what = "except*" if isinstance(node, gast.TryStar) else type(node).__name__
                w.refuse(node, f"`{what}` statements are not supported", "Move it out of this function.")

    def give(self, node: Syntax, value: Operand) -> None:
        if self.attempts:
            self.w.refuse(node, language.GUARDED_YIELD, "Build and return a list instead.")
        self.w.add(language.Yield(self.w.definition.span(node), value))

    def augmented(self, node: Syntax) -> None:
        w, target = self.w, node.target
        function = getattr(operator, f"__i{expressions.BINARY[type(node.op)]}__")
        if isinstance(target, gast.Name):
            w.assign_name(target, target.id, w.call(node, function, lower(w, target), lower(w, node.value)))
            return
        holder = lower(w, target.value)
        accessors: tuple[Any, Any, Operand]
        if isinstance(target, gast.Attribute):
            accessors = getattr, setattr, Literal(w.mangle(target.attr))
        else:
            accessors = operator.getitem, operator.setitem, lower(w, target.slice)
        get, put, key = accessors
        w.call(node, put, holder, key, w.call(node, function, w.call(target, get, holder, key), lower(w, node.value)))

    def delete(self, target: Syntax) -> None:
        w = self.w
        match target:
            case gast.Name():
                w.read_name(target, target.id)
                w.assign_name(target, target.id, None)
            case gast.Attribute():
                w.call(target, delattr, lower(w, target.value), Literal(w.mangle(target.attr)))
            case gast.Subscript():
                w.call(target, operator.delitem, lower(w, target.value), lower(w, target.slice))
            case _:
                for part in target.elts:
                    self.delete(part)

    def define(self, node: Syntax) -> None:
        w = self.w
        decorators = [lower(w, decorator) for decorator in node.decorator_list]
        value = expressions.make_function(w, node)
        if isinstance(node, gast.FunctionDef) and (annotations := _annotations(node)):
            self.annotate(node, value, annotations)
        if isinstance(node, gast.ClassDef):
            build = w.call(node, partial, Literal(builtins.__build_class__), value, Literal(node.name))
            value = expressions.call_with(w, node, build, node.bases, node.keywords)
        for decorator in reversed(decorators):
            value = w.call_value(node, decorator, [value], [None])
        w.assign_name(node, node.name, value)

    def annotate(self, node: Syntax, function: Operand, annotations: dict[str, Syntax]) -> None:
        """Most inner functions are inlined and never made, so their annotations are not evaluated either."""
        w, code = self.w, self.w.definition.code

        def evaluate(annotation: Syntax) -> Operand:
            if code.co_flags & __future__.annotations.compiler_flag:
                return Literal(ast.unparse(gast.gast_to_ast(annotation)))
            return lower(w, annotation.value if isinstance(annotation, gast.Starred) else annotation)

        def write() -> None:
            if (lazy := w.definition.annotating_code(node)) is not None:
                attribute, given = "__annotate__", expressions.closure(w, node, lazy, [], {})
            else:
                parts = [
                    part for name, each in annotations.items() for part in (Literal(w.mangle(name)), evaluate(each))
                ]
                attribute, given = "__annotations__", w.call(node, syntax.make_dict, *parts)
            w.call(node, python.annotate, function, Literal(attribute), given)

        w.branch(node, w.call(node, syntax.is_observed, function), write)

    def imports(self, node: Syntax) -> None:
        w = self.w
        for alias in node.names:
            if isinstance(node, gast.ImportFrom):
                package = w.read_name(node, "__package__") if node.level else Literal(None)
                module = Literal("." * (node.level or 0) + (node.module or ""))
                value = w.call(node, python.imported, module, Literal(alias.name), package)
            else:
                value = w.call(node, python.imported, Literal(alias.name))
                if alias.asname is None and "." in alias.name:
                    value = w.call(node, python.imported, Literal(alias.name.partition(".")[0]))
            w.assign_name(node, alias.asname or alias.name.partition(".")[0], value)

    # Control flow

    def block(self, node: Syntax, write: Callable[[language.Block], object]) -> None:
        block = language.Block(self.w.definition.span(node), [])
        self.enclosing.append(block)
        with self.w.into(block.body):
            write(block)
        self.enclosing.pop()
        self.w.add(block)

    def leave(self, node: Syntax, block: language.Block) -> None:
        for scope in reversed(self.enclosing):
            if scope is block:
                break
            if isinstance(scope, _Cleanup):
                self.w.assign(node, scope.detours.setdefault(block, self.w.fresh()), Literal(True))
                block = scope.block
                break
        self.w.add(language.Leave(self.w.definition.span(node), block))

    def conditional(self, node: Syntax, then: list[Syntax], otherwise: list[Syntax]) -> None:
        test = condition(self.w, node.test)
        self.w.branch(node, test, partial(self.statements, then), partial(self.statements, otherwise))

    def loop(self, node: Syntax) -> None:
        w, span = self.w, self.w.definition.span(node)

        def whole(done: language.Block) -> None:
            def trip(block: language.Block) -> None:
                self.loops.append((done, block))
                self.statements(node.body)
                self.loops.pop()

            if isinstance(node, gast.For):
                item, iterable = language.Temporary(), lower(w, node.iter)
                with w.into([]) as body:
                    assign(w, node.target, item)
                    self.block(node, trip)
                w.add(language.For(w.definition.span(node.iter), item, iterable, body))
            else:
                with w.into([]) as test:
                    holds = condition(w, node.test)
                w.add(language.While(span, test, holds, w.collect(lambda: self.block(node, trip))))
            self.statements(node.orelse)

        self.block(node, whole)

    def match(self, node: Syntax) -> None:
        w, subject = self.w, lower(self.w, node.subject)

        def run(case: Syntax, done: language.Block) -> None:
            def body() -> None:
                self.statements(case.body)
                if not _always_jumps(case.body):
                    self.leave(node, done)

            w.branch(node, Literal(True) if case.guard is None else condition(w, case.guard), body)

        def cases(done: language.Block) -> None:
            for case in node.cases:
                patterns.match(w, case.pattern, subject, partial(run, case, done))

        self.block(node, cases)

    # Exceptions

    def attempt(
        self,
        node: Syntax,
        body: Callable[[], object],
        handle: Callable[[], object],
        otherwise: list[Syntax],
        manager: Operand | None = None,
    ) -> None:
        w, error = self.w, language.Temporary()
        self.handles_errors = True
        self.attempts += 1
        steps = w.collect(body)
        self.attempts -= 1
        self.caught.append(error)
        handler = w.collect(handle)
        self.caught.pop()
        w.add(
            language.Attempt(
                w.definition.span(node), steps, error, handler, w.collect(lambda: self.statements(otherwise)), manager
            )
        )

    def try_except(self, node: Syntax) -> None:
        w = self.w

        def dispatch(handlers: list[Syntax]) -> None:
            error = self.caught[-1]
            if not handlers:
                w.call(node, syntax.throw, error)
                return
            handler = handlers[0]

            def handle() -> None:
                if handler.name is not None:
                    assign(w, handler.name, error)
                self.statements(handler.body)

            fits = Literal(True) if handler.type is None else w.call(node, isinstance, error, lower(w, handler.type))
            w.branch(node, fits, handle, lambda: dispatch(handlers[1:]))

        self.attempt(node, partial(self.statements, node.body), partial(dispatch, node.handlers), node.orelse)

    def with_cleanup(
        self,
        node: Syntax,
        body: Callable[[], object],
        on_error: Callable[[], object],
        after: Callable[[], object],
        manager: Operand | None = None,
    ) -> None:
        w = self.w
        cleanup = _Cleanup(language.Block(w.definition.span(node), []))

        def guarded() -> None:
            self.enclosing.append(cleanup)
            body()
            self.enclosing.pop()

        with w.into(cleanup.block.body):
            self.attempt(node, guarded, on_error, [], manager)
        for flag in cleanup.detours.values():
            w.assign(node, flag, Literal(False))
        w.add(cleanup.block)
        after()
        for block, flag in cleanup.detours.items():
            w.branch(node, w.read(node, flag), partial(self.leave, node, block))

    def try_finally(self, node: Syntax) -> None:
        body = partial(self.try_except, node) if node.handlers else partial(self.statements, node.body)
        finish = partial(self.statements, node.finalbody)
        self.with_cleanup(node, body, lambda: (finish(), self.w.call(node, syntax.throw, self.caught[-1])), finish)

    def managed(self, node: Syntax, items: list[Syntax]) -> None:
        w = self.w
        if not items:
            self.statements(node.body)
            return
        manager, clean = lower(w, items[0].context_expr), w.fresh()
        entered = w.call_method(node, manager, "__enter__")
        w.assign(node, clean, Literal(True))

        def body() -> None:
            if items[0].optional_vars is not None:
                assign(w, items[0].optional_vars, entered)
            self.managed(node, items[1:])

        def on_error() -> None:
            error = self.caught[-1]
            details = w.call(node, type, error), error, w.attribute(node, error, "__traceback__")
            suppressed = w.call(node, syntax.is_true, w.call_method(node, manager, "__exit__", *details))
            w.branch(node, suppressed, list, lambda: w.call(node, syntax.throw, error))
            w.assign(node, clean, Literal(False))

        def after() -> None:
            w.branch(node, w.read(node, clean), lambda: w.call_method(node, manager, "__exit__", *[Literal(None)] * 3))

        self.with_cleanup(node, body, on_error, after, manager)


def _annotations(function: Syntax) -> dict[str, Syntax]:
    given = function.args
    parameters = [*given.args, *given.posonlyargs, given.vararg, *given.kwonlyargs, given.kwarg]
    found = {each.id: each.annotation for each in parameters if each is not None} | {"return": function.returns}
    is_generic = bool(getattr(function, "type_params", None))  # its annotations read variables of a hidden scope
    return {} if is_generic else {name: annotation for name, annotation in found.items() if annotation is not None}


def _always_jumps(statements: list[Syntax]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, gast.Match):
        final = last.cases[-1]
        takes_all = isinstance(final.pattern, gast.MatchAs) and final.pattern.pattern is None and final.guard is None
        return takes_all and all(_always_jumps(case.body) for case in last.cases)
    return isinstance(last, _JUMPS) or (
        isinstance(last, gast.If) and _always_jumps(last.body) and _always_jumps(last.orelse)
    )
