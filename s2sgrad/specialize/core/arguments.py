"""The arguments of a call, as values of the IR."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from s2sgrad.ir.nodes import Value


@dataclass(frozen=True)
class Arguments:
    positional: list[Value]
    named: dict[str, Value] = field(default_factory=dict)

    @property
    def values(self) -> list[Value]:
        return [*self.positional, *self.named.values()]

    @property
    def labels(self) -> list[str | None]:
        return [*[None] * len(self.positional), *self.named]

    def after(self, *first: Value) -> Arguments:
        return Arguments([*first, *self.positional], self.named)

    @property
    def rest(self) -> Arguments:
        return Arguments(self.positional[1:], self.named)

    def with_values(self, values: Sequence[Value]) -> Arguments:
        count = len(self.positional)
        return Arguments(list(values[:count]), dict(zip(self.named, values[count:], strict=True)))

    def fit(self, signature: inspect.Signature | None) -> bool:
        return signature is None or self.bind(signature) is not None

    def bind(self, signature: inspect.Signature) -> dict[str, Any] | None:
        try:
            return dict(signature.bind(*self.positional, **self.named).arguments)
        except TypeError:
            return None
