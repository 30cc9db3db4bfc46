"""The functions whose meaning the compiler knows itself.

A handler that returns `None` leaves the call to the registry.
"""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from s2sgrad.ir.nodes import Value
from s2sgrad.rules.registry import key_of
from s2sgrad.specialize.intrinsics import (
    builtin,
    checkpoints,
    delegates,
    derivatives,
    inherited,
    pullbacks,
    reflection,
    solving,
    syntactic,
    vocabulary,
)
from s2sgrad.specialize.intrinsics.table import HANDLERS, Handler
from s2sgrad.specialize.intrinsics.vocabulary import repaired

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Specializer


__all__ = ["builtin", "call_runtime", "find", "reflection", "repaired", "solving", "syntactic", "vocabulary"]


def find(function: Any) -> Handler | None:
    if id(operator.add) not in HANDLERS:
        delegates.register()
    handler = HANDLERS.get(key_of(function)) or inherited.find(function)
    return handler or checkpoints.find(function) or pullbacks.find(function)


def call_runtime(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    meaning = None if s.backward else derivatives.MEANINGS.get(id(function))
    return None if meaning is None else meaning(s, *arguments.positional, **arguments.named)
