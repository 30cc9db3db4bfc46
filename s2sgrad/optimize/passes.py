"""The order of the passes."""

from __future__ import annotations

from collections.abc import Collection

from s2sgrad.analysis.storage import Storage
from s2sgrad.ir.nodes import Region
from s2sgrad.ir.types import Place
from s2sgrad.optimize.checkpoints import apply_checkpoints
from s2sgrad.optimize.dead_code import drop_dead_code
from s2sgrad.optimize.share import drop_renames, share
from s2sgrad.optimize.tape import link_sweeps


def simplify(function: Region, storage: Storage, outputs: Collection[Place], *, typed: bool, native: bool) -> Region:
    """While the backward sweep still reads the forward sweep's values wherever they are defined."""
    function = drop_dead_code(share(function, outputs))
    return apply_checkpoints(function, storage, warn=typed)


def link(function: Region, storage: Storage, *, native: bool) -> Region:
    """Give the backward sweep what it reads: from a tape, or computed again."""
    return drop_dead_code(drop_renames(link_sweeps(function, storage.exposed, native=native)))


def polish(function: Region, *, typed: bool, final: bool) -> Region:
    """Make what NumPy is left to run cheaper. The text is `final` unless it will be differentiated again."""
    return function
