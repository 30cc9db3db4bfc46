"""The functions whose meaning the compiler knows itself.

A handler that returns `None` leaves the call to the registry.
"""

from __future__ import annotations

import operator
from typing import Any

from s2sgrad.rules.registry import key_of
from s2sgrad.specialize.intrinsics import builtin, delegates, reflection, syntactic, vocabulary
from s2sgrad.specialize.intrinsics.table import HANDLERS, Handler
from s2sgrad.specialize.intrinsics.vocabulary import repaired

__all__ = ["builtin", "find", "reflection", "repaired", "syntactic", "vocabulary"]


def find(function: Any) -> Handler | None:
    if id(operator.add) not in HANDLERS:
        delegates.register()
    return HANDLERS.get(key_of(function))
