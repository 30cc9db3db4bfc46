"""The order of the passes."""

from __future__ import annotations

from collections.abc import Collection

from s2sgrad.analysis.storage import Storage
from s2sgrad.ir.nodes import Region
from s2sgrad.ir.types import Place
from s2sgrad.optimize.axis_order import lengthen_rows
from s2sgrad.optimize.buffers import reuse_buffers
from s2sgrad.optimize.checkpoints import apply_checkpoints
from s2sgrad.optimize.contractions import contract_sums
from s2sgrad.optimize.dead_code import drop_dead_code
from s2sgrad.optimize.expansions import expand_again
from s2sgrad.optimize.factorisations import share_factorisations
from s2sgrad.optimize.invariants import hoist_invariants
from s2sgrad.optimize.outer_products import batch_outer_products
from s2sgrad.optimize.releases import release_dead_arrays
from s2sgrad.optimize.repairs import drop_needless_repairs
from s2sgrad.optimize.rereading import read_again
from s2sgrad.optimize.share import drop_renames, share
from s2sgrad.optimize.small_arrays import split_small_arrays
from s2sgrad.optimize.tape import link_sweeps


def simplify(
    function: Region,
    storage: Storage,
    outputs: Collection[Place],
    *,
    typed: bool,
    native: bool,
    final: bool,
    forward: bool,
) -> Region:
    """While the backward sweep still reads the forward sweep's values wherever they are defined.

    Text that is not `typed` is only read, so it is not worth the decorator's time. Text that is not `final` will be
    differentiated again, so it keeps to plain NumPy.
    """
    function = drop_dead_code(share(function, outputs))
    if not typed:
        return apply_checkpoints(function, storage, warn=False)
    function = hoist_invariants(function, storage)
    function = read_again(expand_again(function, storage), storage, native=native)
    if not native:
        function = drop_renames(split_small_arrays(function, storage))
    if final:
        function = share_factorisations(function, in_loops=not native)
    if final and not forward:  # any element of a tangent may be a gap
        function = drop_needless_repairs(function)
    function = drop_dead_code(function)
    checkpointed = apply_checkpoints(function, storage, warn=True)
    return function if checkpointed is function else hoist_invariants(checkpointed, storage)


def link(function: Region, storage: Storage, *, native: bool) -> Region:
    """Give the backward sweep what it reads: from a tape, or computed again."""
    return drop_dead_code(drop_renames(link_sweeps(function, storage, native=native)))


def polish(function: Region, *, typed: bool, native: bool, final: bool) -> Region:
    """Make cheaper what NumPy is left to run."""
    if typed and final:
        function = reuse_buffers(drop_dead_code(contract_sums(batch_outer_products(function))))
        function = function if native else lengthen_rows(function)  # a kernel compiles again for a new layout
    return release_dead_arrays(function, wanted=final)
