"""A backward sweep that stops at the first `nan` or `inf` that it makes."""

from __future__ import annotations

import cmath
import os

from s2sgrad.autodiff.reverse.mode import ReverseMode
from s2sgrad.autodiff.sweep import narrow
from s2sgrad.ir.nodes import TRUE, Const, Effects, Value
from s2sgrad.runtime.debug import check_finite


def _is_finite_constant(d: Value) -> bool:
    return isinstance(d, Const) and cmath.isfinite(d.value)


class CheckedReverseMode(ReverseMode):
    """Checks what each rule gives, and not each step inside it: a rule may pass through an `inf` that it then masks."""

    def add(self, value: Value, d: Value, unrepaired: Value | None = None) -> None:
        if self.s.origin is not None and not _is_finite_constant(narrow(d)):
            span = self.s.origin.span
            expression = span.text[span.start : span.end] or span.text.strip()
            where = f"{os.path.basename(span.file)}, line {span.line}"
            args = [d, unrepaired or TRUE, Const(expression), Const(where)]
            self.s.emit_many(check_finite, args, [], effects=Effects(reads=d.type.sites, raises=True, observable=True))
        super().add(value, d, unrepaired)
