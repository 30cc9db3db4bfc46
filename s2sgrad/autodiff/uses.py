"""What the function does with the result of an op, for the rules that must know at a singular point.

A zero in an adjoint does not show that an element is unused: that of `v` in `v @ diag(log(w)) @ v.T` is zero at the
identity. So `Uses.mask` sweeps backwards over what reads a value, with a mask in place of the adjoint and with every
slope taken for 1. Whatever it cannot follow counts as used.
"""

from __future__ import annotations

import itertools
import operator
from collections import defaultdict
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.analysis.activity import inputs_of
from s2sgrad.analysis.ownership import is_written
from s2sgrad.ir.nodes import Const, Effects, If, Loop, Op, Region, Role, Value, merges
from s2sgrad.ir.types import ARRAY, NUMBER, Type
from s2sgrad.rules import define, shapes, singularities
from s2sgrad.rules.registry import Elementwise, Primitive, Trait, View, has_trait
from s2sgrad.runtime import numbers
from s2sgrad.specialize.core import calls
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.ops import numeric

if TYPE_CHECKING:
    from s2sgrad.autodiff.sweep import Sweep


ALL, NONE = Const(1.0), Const(0.0)
_LONGEST_CHAIN = 40


class Uses:
    def __init__(self, sweep: Sweep, function: Region) -> None:
        self._sweep, self._function = sweep, function
        self._readers: dict[Value, list[Op]] = defaultdict(list)
        self._home: dict[object, Region] = {}
        self._passed_on: set[Value] = set()
        self._merged: dict[Value, list[Value]] = defaultdict(list)
        self._carried: set[Value] = set()
        self._marks: dict[Value, Value] = {}
        self._finite: dict[Value, bool] = {}
        for region in (function, *(region for node in function.walk() for region in node.regions)):
            self._scan(region)

    def _scan(self, region: Region) -> None:
        self._passed_on.update(region.results)
        for node in region.nodes:
            self._home[node.key] = region
            if not isinstance(node, Op):
                self._passed_on.update(node.args[isinstance(node, If) :])
                self._carried.update((*node.carried, *node.final) if isinstance(node, Loop) else ())
                for target, source in merges(node):
                    self._merged[target].append(source)
            elif node.rule is not Role.STOP and (node.rule is not None or node.effects.observable):
                for arg in dict.fromkeys(inputs_of(node)):
                    self._readers[arg].append(node)

    # Which elements are used

    def mask(self, value: Value) -> Value:
        """`ALL`, `NONE`, or floats of the value's shape that are zero where the target surely does not use it."""
        return self._mask(value, {}, 0)

    def _mask(self, value: Value, found: dict[Value, Value], depth: int) -> Value:
        if value not in found:
            found[value] = self._gathered(value, found, depth)
        return found[value]

    def _gathered(self, value: Value, found: dict[Value, Value], depth: int) -> Value:
        sweep = self._sweep
        home = value.op and self._home.get(value.op.key)
        in_sight = home and value.type.only(NUMBER) and not (is_written(value) or sweep.storage.in_table(value))
        if not in_sight or value in self._passed_on or depth > _LONGEST_CHAIN:
            return ALL
        readers = [op for op in self._readers[value] if not _computes(op) or self._matters(op)]
        nested = [op for op in readers if self._home[op.key] is not home]
        if not all(map(_computes, readers)) or not all(op.rule is Role.INDEX for op in nested):
            return ALL
        parts = []
        for op in readers:
            if op not in nested:
                behind = self._mask(op.result, found, depth + 1) if len(op.results) == 1 else ALL
                parts.append(NONE if behind is NONE else self._through(op, value, behind))
                if parts[-1] is ALL:
                    return ALL
        parts = [part for part in parts if part is not NONE] + ([self._marked(value, nested)] if nested else [])
        return reduce(partial(sweep.s.call, operator.add), parts) if parts else NONE

    def _matters(self, op: Op) -> bool:
        return any(map(self._sweep.activity.needs_adjoint, op.results))

    def _through(self, op: Op, value: Value, mask: Value) -> Value:
        """The mask of an operand, from that of the result."""
        s, rule = self._sweep.s, op.rule
        if rule is Role.INDEX:
            return s.call(singularities.picked, mask, value, self._sweep.as_read(op, op.args[1]))
        if isinstance(rule, Elementwise) and rule.selects and not has_trait(op.function, Trait.USES_ALL):
            return self._narrowed(self._selected(op, rule, value, mask), op, value)
        if (weights := self._weights(op, value)) is not None:
            return self._narrowed(s.call(operator.mul, mask, self._sweep.as_read(op, weights)), op, value)
        if isinstance(rule, Primitive) and has_trait(op.function, Trait.PICKS):
            return self._by_rule(op, rule, value, s.call(numbers.spread, mask, s.call(np.shape, op.result)))
        if mask is ALL or rule is Role.SAME:
            return mask
        if isinstance(rule, Elementwise):
            return self._narrowed(mask, op, value)
        assert isinstance(rule, Primitive)
        return self._transposed(op, rule, value, mask)

    @staticmethod
    def _weights(op: Op, value: Value) -> Value | None:
        """The Booleans that the op multiplies this value by, which select as `np.where` does."""
        others = [arg for arg in op.args if arg is not value] if op.function in (operator.mul, np.multiply) else []
        return others[0] if others and others[0].type.is_boolean else None

    def _narrowed(self, mask: Value, op: Op, value: Value) -> Value:
        s = self._sweep.s
        whole = s.call(numbers.spread, mask, s.call(np.shape, op.result))
        if all(arg is value or arg.type.shape == () for arg in op.args):
            return whole
        return s.call(numbers.unbroadcast, whole, s.call(np.shape, value))

    def _selected(self, op: Op, entry: Elementwise, value: Value, mask: Value) -> Value:
        s, given = self._sweep.s, dict(zip(entry.partials, op.args, strict=True)) | {"out": op.result}

        def read(name: str) -> Value:
            return mask if name == "d" else self._sweep.as_read(op, given[name])

        shares = [
            s.call(slope, *map(read, define.parameters(slope)))
            for operand, slope in zip(op.args, entry.partials.values(), strict=True)
            if operand is value and slope is not None
        ]
        return reduce(partial(s.call, operator.add), shares)

    def _transposed(self, op: Op, entry: Primitive, value: Value, mask: Value) -> Value:
        """The op's own rule serves where it only moves or adds elements, so that nothing can cancel."""
        s = self._sweep.s
        is_product = op.function in (operator.matmul, np.matmul, np.dot) and not op.labels
        is_simple = entry.linear and entry.inputs == 1 and (entry.total or entry.view is not View.NEVER)
        if is_product and op.args[0] is not op.args[1]:
            ones = [s.call(numbers.spread, ALL, s.call(np.shape, arg)) for arg in op.args]
            both = s.call(entry.rule, mask, op.result, *ones)
            return s.call(operator.getitem, both, Const(op.args.index(value)))
        if not (is_simple and value is op.args[0]) or op.result.type.may_be_complex != value.type.may_be_complex:
            return mask if op.function is np.real else ALL
        return self._by_rule(op, entry, value, mask)

    def _by_rule(self, op: Op, entry: Primitive, value: Value, mask: Value) -> Value:
        s, labels = self._sweep.s, op.labels or (None,) * len(op.args)
        read = [(label, self._sweep.as_read(op, arg)) for label, arg in zip(labels, op.args, strict=True)]
        given = Arguments([arg for label, arg in read if not label], {label: arg for label, arg in read if label})
        found = calls.call_known(s, entry.rule, given.after(mask, self._sweep.as_read(op, op.result)))
        if entry.inputs == 1:
            return found
        sites = [n for n, at in enumerate(numeric.differentiated(entry, given)) if at >= 0 and op.args[at] is value]
        return reduce(partial(s.call, operator.add), (s.call(operator.getitem, found, Const(n)) for n in sites))

    def _marked(self, array: Value, picks: list[Op]) -> Value:
        """A mask of what a loop or a branch picks from an array.

        Only running it shows that, so the forward sweep marks it.
        """
        if array not in self._marks:
            assert array.op is not None
            site = self._sweep.s.heap.site(("marks", array), np.ndarray, written=True)
            marks = Value(Type(ARRAY, frozenset({np.float64}), array.type.shape, frozenset({site})), "picked")
            make: Any = partial(Op, origin=array.op.origin)
            args = array, Const(np.float64)
            self._sweep.after[array.op.key].append(
                make(function=np.zeros_like, args=args, results=(marks,), effects=Effects(allocates=site))
            )
            for pick in picks:
                effects = Effects(reads=pick.effects.reads, writes=marks.type.sites)
                self._sweep.after[pick.key].append(
                    make(function=operator.setitem, args=(marks, pick.args[1], ALL), effects=effects)
                )
            self._marks[array] = marks
        return self._marks[array]

    # Infinities

    def may_saturate(self, op: Op, factor: Value) -> bool:
        return op.result in self._before_saturation and not self._is_finite(factor, 0)

    @cached_property
    def _before_saturation(self) -> set[Value]:
        """The values that reach a saturating op element by element."""
        flat = [op for op in self._function.ops() if op.rule and has_trait(op.function, Trait.SATURATES)]
        pending = [arg for op in flat for arg in op.args]
        found: set[Value] = set()
        while pending:
            if (value := pending.pop()) not in found and value not in self._carried:
                found.add(value)
                pending += self._merged.get(value, ()) if value.op is None else _elements_from(value.op)
        return found

    def _is_finite(self, value: Value, depth: int) -> bool:
        """Whether an infinity would be a surprise here. If there is one after all, the slope is `nan`."""
        if value not in self._finite:
            self._finite[value] = depth < _LONGEST_CHAIN and self._judge(value, depth + 1)
        return self._finite[value]

    def _judge(self, value: Value, depth: int) -> bool:
        op, type = value.op, value.type
        if type.known is not None:
            return bool(np.all(np.isfinite(type.known.value))) if type.only(NUMBER) else True
        if not type.may_be_inexact or value in self._carried or self._is_parameter(value):
            return True
        if op is None:
            return value in self._merged and all(self._is_finite(each, depth) for each in self._merged[value])
        if isinstance(op.rule, Primitive) and (op.rule.multilinear or op.rule.shape is shapes.reduced):
            return True
        operands = op.args[:1] if has_trait(op.function, Trait.QUOTIENT) else _elements_from(op)
        return bool(operands) and not is_written(value) and all(self._is_finite(each, depth) for each in operands)

    def _is_parameter(self, value: Value) -> bool:
        """Whether it is a lone number that is a source, or an element of one."""
        op = value.op
        whole = op.args[0] if op is not None and op.rule is Role.INDEX and not is_written(op.args[0]) else value
        is_source = whole in self._function.params or (whole.op is not None and whole.op.rule is Role.ENTRY)
        return is_source and value.type.shape == () and self._sweep.activity.is_active(value)


def comes_from(value: Value, function: Any) -> bool:
    """Whether a call of this function is among the nearest ops that lead to the value."""
    nearest = [value.op] if value.op else []
    for op in itertools.islice(nearest, 5 * _LONGEST_CHAIN):
        if op.function is function:
            return True
        nearest += [arg.op for arg in op.args if arg.op and arg.op not in nearest]
    return False


def _computes(op: Op) -> bool:
    return op.rule in (Role.INDEX, Role.SAME) or isinstance(op.rule, (Elementwise, Primitive))


def _elements_from(op: Op) -> list[Value]:
    """The operands of an op that works element by element, or only moves elements."""
    if isinstance(op.rule, Elementwise):
        return list(inputs_of(op))
    moves = (
        isinstance(op.rule, Primitive) and op.rule.linear and (op.rule.view is not View.NEVER or op.function is float)
    )
    return [op.args[0]] if moves or op.rule in (Role.INDEX, Role.SAME) else []
