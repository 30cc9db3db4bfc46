"""The arguments that `.source` and `.explain()` stand for when there is no call, and the text for those.

Each is first taken for any real number or array. How the function uses it then tells more: that it is an array, an
integer or a dict, say. The text states all that is assumed.
"""

from __future__ import annotations

import operator
import textwrap
import types
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis import kinds_by_use
from s2sgrad.backends.python.statements import Line
from s2sgrad.driver.compiler import Call, Compiler
from s2sgrad.driver.plans import DIRECTIONS, Planner
from s2sgrad.driver.strategies import strategy_for
from s2sgrad.errors import TransformError
from s2sgrad.explain.report import Findings
from s2sgrad.gradient_tape.recording import tapes_in
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Op, Value
from s2sgrad.ir.types import ANY, ARRAY, NONE, NUMBER, SCALAR, TEXT
from s2sgrad.options import Options, Purpose, Transform, flatten, map_nest
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.ops.value_semantics import Shortcuts
from s2sgrad.specialize.untyped import FLOATS, REALS, Untyped

_ANYTHING, _INTEGER = Untyped(None, ANY), Untyped(frozenset({int, np.int64}), SCALAR)
_MOST_ROUNDS = 4


class Placeholders:
    def __init__(self, function: Any, options: Options) -> None:
        options = replace(options, backend="numpy", purpose=Purpose.READ)
        self._strategy = strategy_for(function, options)
        plain = replace(options, transform=options.transform if options.transform.has_tapes else Transform.GRAD)
        is_mapped = options.transform is Transform.VMAP
        self._surveyor = (
            self._strategy if is_mapped and isinstance(self._strategy, Compiler) else Compiler(function, plain)
        )
        self._optional = self._surveyor.planner.optional_parameters()
        """The parameters that default to `None`, as long as a number seems to serve for each."""
        self._samples: dict[str, Any] = {}

    def lines(self) -> list[Line]:
        """The text of the derivative, or a comment that says why none serves all arguments."""
        try:
            (count, keywords), values = self._arguments()
            variant = self._strategy.variant(values[:count], dict(zip(keywords, values[count:], strict=True)))[0]
        except TransformError as error:
            problem = error.diagnostics[0].problem
            return _comment(f"Without arguments there is no text, since {problem}. Use `.source_for(*args)`.")
        assert variant.compiled is not None
        return [
            *(line for each in self._assumptions(variant.compiled.program) for line in _comment(each)),
            *variant.lines,
        ]

    def findings(self) -> Findings:
        return self._strategy.findings(*self._arguments())

    def _call_for(self, planner: Planner) -> Call:
        """The form of call that the text is for.

        No default counts after one that is left out, so the text takes its arguments in the function's order.
        """
        count, usual = planner.usual_call()
        declared, keywords, is_in_order = list(planner.signature.parameters.values())[count:], [], True
        for each in declared:
            is_needed = each.name in usual and (each.default is each.empty or each.name in flatten(planner.options.wrt))
            is_in_order &= each.default is each.empty or each.name in (*usual, *self._optional)
            keywords += [each.name] * (is_needed or (is_in_order and each.default is not each.empty))
        others = [name for name in usual if name not in (each.name for each in declared)]
        return count, (*keywords, *others)

    def _survey(self) -> Program:
        call, planner = self._call_for(self._surveyor.planner), self._surveyor.planner
        known, self._samples = self._samples, {}
        for each in self._surveyor.variants(call)[1].parameters[: call[0] + len(call[1])]:
            default = getattr(planner.signature.parameters.get(each.name), "default", ...)
            kinds = (
                NUMBER | NONE if each.name in self._optional else SCALAR if type(default) in (int, float) else NUMBER
            )
            self._samples[each.name] = known.get(each.name, Untyped(FLOATS) if each.active else Untyped(REALS, kinds))
        return self._surveyor.survey(call, list(self._samples.values()))

    def _arguments(self) -> tuple[Call, list[Any]]:
        for _ in range(_MOST_ROUNDS):
            program = self._survey()
            unfit = [name for name in self._optional if name in self._samples and not _is_tested(program, name)]
            refined = dict(_refinements(program, self._samples))
            if not (unfit or refined):
                break
            self._optional = [name for name in self._optional if name not in unfit]
            self._samples |= {} if unfit else refined
        call = self._call_for(self._strategy.planner)
        plan = self._strategy.planner.plan(*call, checked=False)
        given = [self._samples.get(each.name, Untyped(FLOATS)) for each in plan.parameters]
        direction = map_nest(lambda each: given[each] if isinstance(each, int) else Untyped(FLOATS), plan.wrt)
        is_direction = [each.is_direction or each.keyword == DIRECTIONS[Transform.TANGENT] for each in plan.parameters]
        values = [direction if flag else value for flag, value in zip(is_direction, given, strict=True)]
        return call, values[: call[0] + len(call[1])]

    def _assumptions(self, program: Program) -> Iterator[str]:
        names = defaultdict(list)
        for name, sample in self._samples.items():
            names[_description(sample)].append(name)
        names.pop("", None)
        yield "For arguments that are real numbers or arrays, and share no memory."
        yield from (f"{_listed(each)}: {description}." for description, each in names.items())
        declared = self._strategy.planner.signature.parameters.values()
        if left := [
            each.name for each in declared if each.default is not each.empty and each.name not in self._samples
        ]:
            yield f"{_listed(left)}: left at the default."
        unwritten = program.notes.of(Shortcuts).unwritten
        if kept := [
            str(each.name)
            for each in program.body.params
            if unwritten.intersection(program.heap.reachable([each.type]))
        ]:
            yield f"{_listed(kept)}: if an array, the function changes it in place, and this text does not."


def _refinements(program: Program, samples: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """What the uses of each parameter say of it, where that is news."""
    function, tapes = program.as_written, tapes_in(program)
    arrays, scalars, integers = (
        kinds_by_use.arrays(function),
        kinds_by_use.scalars(function),
        kinds_by_use.integers(function),
    )
    asked = {leaf.value for leaves in tapes.sources.values() for leaf in leaves} - tapes.watched if tapes else set()
    misfits = [op for op in function.ops() if _is_not_for_numbers(op)]
    for (name, sample), value in zip(samples.items(), function.params, strict=False):
        if not isinstance(sample, Untyped):
            if any(_holder_of(op.args[0]) is value for op in misfits):
                yield name, _ANYTHING
        elif sample.kinds & (ANY | NONE) or sample.is_variable:
            continue
        elif uses := [op for op in misfits if op.args[0] is value]:
            yield name, _container(uses, Untyped(sample.dtypes))
        elif value in asked:
            yield name, Untyped(FLOATS, ARRAY, is_variable=True)
        elif value in integers and sample.dtypes == REALS:
            yield name, _INTEGER
        elif sample.kinds == NUMBER and (value in arrays or value in scalars):
            yield name, Untyped(sample.dtypes, ARRAY if value in arrays else SCALAR)


def _is_tested(program: Program, name: str) -> bool:
    """Whether an optional parameter is used only after a test for `None`, and then as a number."""
    ops = list(program.as_written.ops())
    uses = [op for op in ops if any(arg.name == name and arg.type.may_be(NONE) for arg in op.args)]
    misfits = (op.args[0] for op in ops if _is_not_for_numbers(op))
    is_number = not any(name in (value.name, getattr(_holder_of(value), "name", None)) for value in misfits)
    return bool(uses) and is_number and all(op.function in (operator.is_, operator.is_not, syntax.same) for op in uses)


def _is_not_for_numbers(op: Op) -> bool:
    if not op.args or not op.args[0].type.only(NUMBER):
        return False
    if isinstance(op.function, (syntax.Method, syntax.Attribute)):
        return not any(hasattr(cls, op.function.name) for cls in (np.ndarray, float))
    is_keyed = op.function in (operator.getitem, operator.setitem) and op.args[1].type.only(TEXT)
    return is_keyed or op.function in (operator.call, setattr)


def _holder_of(part: Value) -> Value | None:
    return part.op.args[0] if part.op is not None and part.op.args else None


def _container(uses: list[Op], item: Untyped) -> Any:
    """A dict or an object of numbers, if the function only reads some of its parts by name."""
    keys = [op.args[1].type.constant if op.function is operator.getitem else None for op in uses]
    if None not in keys:
        return dict.fromkeys(keys, item)
    attributes = [op.function.name if isinstance(op.function, syntax.Attribute) else "" for op in uses]
    return types.SimpleNamespace(**dict.fromkeys(attributes, item)) if all(attributes) else _ANYTHING


def _description(sample: Any) -> str:
    if isinstance(sample, dict):
        return f"a dict of numbers or arrays, with the keys {', '.join(map(repr, sample))}"
    if isinstance(sample, types.SimpleNamespace):
        return f"an object of numbers or arrays, with the attributes {_listed(list(vars(sample)))}"
    if sample.is_variable or sample is _INTEGER:
        return "a Variable" if sample.is_variable else "an integer"
    return {ANY: "anything", ARRAY: "an array", SCALAR: "a number", NUMBER | NONE: "one of those, or None"}.get(
        sample.kinds, ""
    )


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _comment(text: str) -> list[Line]:
    """The user's names stay text, whatever characters they hold."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return [Line(f"# {line}") for line in textwrap.wrap(shown, 108)]
