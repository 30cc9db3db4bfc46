"""Compile a large package in pieces, each when a call first reaches it.

A function is first tried whole. Past a limit it starts again, and each piece then takes only so much code.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from s2sgrad.specialize.core.specializer import Specializer

_MOST_NODES, _FULL_PIECE = 2500, int(os.environ.get("FULL", 500))
_WORTH_WAITING = 60
"""Shorter code than this, in steps or nodes, costs less to compile at once."""


@dataclass
class Laziness:
    """The decision, for all the pieces of a derivative."""

    is_on: bool = False


class TooLarge(Exception):
    """The function must be specialised afresh, with `Laziness`."""


def is_on(s: Specializer) -> bool:
    if s.request.unit.notes.of(Laziness).is_on:
        return True
    if s.added > _MOST_NODES and s.is_in_installed_code and not s.is_taping:
        raise TooLarge
    return False


def waits(s: Specializer, size: int, *, is_cheap_to_leave: bool) -> bool:
    """Whether the code at this point is left for later. The answer stays the same, or the types would not settle."""
    is_worth_it = size > _WORTH_WAITING and (is_cheap_to_leave or s.added > _FULL_PIECE)
    return s.setting.waiting.setdefault(s.point("waits"), is_worth_it)
