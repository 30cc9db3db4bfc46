"""The passes of the compiler, in order. Those that work inside a kernel are in `backends.numba.assembly`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.transform import analyse, differentiate
from s2sgrad.gradient_tape import (
    handlers,  # noqa: F401
    lowering,
)
from s2sgrad.ir.nodes import Region
from s2sgrad.ir.passes import Pass, Stage
from s2sgrad.optimize import cse
from s2sgrad.optimize.axis_order import lengthen_rows
from s2sgrad.optimize.buffers import reuse_buffers
from s2sgrad.optimize.checkpoints import apply_checkpoints
from s2sgrad.optimize.contractions import contract_sums
from s2sgrad.optimize.dce import drop_dead_code
from s2sgrad.optimize.factorizations import share_factorisations
from s2sgrad.optimize.lanes import add_lanes
from s2sgrad.optimize.licm import hoist_invariants
from s2sgrad.optimize.link_sweeps import link_sweeps
from s2sgrad.optimize.outer_products import batch_outer_products
from s2sgrad.optimize.releases import release_dead_arrays
from s2sgrad.optimize.rematerialize_expansions import expand_again
from s2sgrad.optimize.rematerialize_reads import read_again
from s2sgrad.optimize.repairs import drop_needless_repairs
from s2sgrad.optimize.scalar_replacement import split_small_arrays
from s2sgrad.optimize.stacks import fold_stacks
from s2sgrad.optimize.tape_arrays import keep_tapes_in_arrays
from s2sgrad.optimize.unset import fill_missing_adjoints, name_missing_values
from s2sgrad.options import Transform
from s2sgrad.specialize.checks import broadcasts, stopped_containers
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.differentiation.checkpoints import Checkpoints
from s2sgrad.specialize.entry import specialize
from s2sgrad.specialize.numpy.batching import batch_products
from s2sgrad.specialize.python.characters import list_characters

if TYPE_CHECKING:
    from s2sgrad.backends.numba.outline import Outlined


@dataclass
class Compilation:
    """What the passes over one function share. Those that find something out for later ones leave it here."""

    request: Request
    program: Program = field(init=False)
    derived: Derived = field(init=False)
    has_checkpoints: bool = False
    outlined: Outlined | None = None

    @property
    def storage(self) -> AdjointStorage:
        return self.derived.storage


def _is_final(c: Compilation) -> bool:
    """Text that will be differentiated again keeps to plain NumPy."""
    return c.request.order == 1


def _is_native(c: Compilation) -> bool:
    return c.request.is_native


def _is_tuned(c: Compilation) -> bool:
    """The passes that rewrite for speed alone would make `.source` harder to read."""
    return _is_final(c) and _is_to_run(c)


def _is_to_run(c: Compilation) -> bool:
    return not c.request.options.purpose.is_untyped


def _is_read_again(c: Compilation) -> bool:
    return _is_to_run(c) and not _is_final(c)


def _may_rearrange(c: Compilation) -> bool:
    """A gradient tape and `debug` tell of the ops as the user wrote them."""
    options = c.request.options
    return _is_native(c) and _is_tuned(c) and not (options.transform.has_tapes or options.debug)


def _may_have_lanes(c: Compilation) -> bool:
    """A sweep that calls a kernel has none, and nor does one whose every number `debug` is to check."""
    options = c.request.options
    return _is_tuned(c) and options.transform is Transform.JACOBIAN and not options.debug


def _specialize(_: Region, c: Compilation) -> Region:
    c.program = specialize(c.request)
    return c.program.body


def _differentiate(function: Region, c: Compilation) -> Region:
    c.program = replace(c.program, body=function)
    transform = c.request.options.transform
    if transform.has_tapes:
        c.derived = lowering.lower(c.program, whole=transform is Transform.FUNCTION)
    else:
        c.derived = differentiate(c.program)
    return c.derived.function


def _checkpoint(function: Region, c: Compilation) -> Region:
    warns = _is_to_run(c) and c.program.notes.of(Checkpoints).are_users
    checkpointed = apply_checkpoints(function, c.storage, warn=warns)
    c.has_checkpoints = checkpointed is not function
    return checkpointed


# The native back end is a fifth of the package, so it is imported when it is first used.


def _merge_sweeps(function: Region, c: Compilation) -> Region:
    from s2sgrad.backends.numba.passes.merge_sweeps import merge_sweeps

    return merge_sweeps(function)


def _outline(function: Region, c: Compilation) -> Region:
    from s2sgrad.backends.numba.outline import outline_loops

    c.outlined = outline_loops(function, c.storage, c.request.nested)
    return c.outlined.function


_DCE: Pass[Compilation] = Pass("dce", lambda f, _: drop_dead_code(f))
_LICM: Pass[Compilation] = Pass("licm", lambda f, c: hoist_invariants(f, c.storage), _is_to_run)
_RENAMES: Pass[Compilation] = Pass("drop_renames", lambda f, _: cse.drop_renames(f))

PRIMAL: Stage[Compilation] = Stage(
    "primal",
    [
        Pass("specialize", _specialize),
        Pass(
            "check_stopped_containers",
            lambda f, c: stopped_containers.with_checks(
                f, c.program.heap, c.request.origin, nested=c.program.request.nested
            ),
        ),
        Pass("check_broadcasts", lambda f, c: broadcasts.with_checks(f, c.program.heap)),
        Pass("list_characters", lambda f, c: list_characters(c.program, f), _may_rearrange),
        Pass("batch_products", lambda f, c: batch_products(c.program, f), _may_rearrange),
    ],
)
"""The user's function as typed IR, with the checks that only running it can make."""

DERIVATIVE: Stage[Compilation] = Stage(
    "derivative",
    [
        Pass("differentiate", _differentiate),
        Pass("cse", lambda f, c: cse.eliminate_common_subexpressions(f, cse.for_functions(f, c.derived.outputs))),
        _DCE,
        Pass("fill_missing_adjoints", lambda f, _: fill_missing_adjoints(f), _is_read_again),
        _LICM,
        Pass("rematerialize_expansions", lambda f, c: expand_again(f, c.storage), _is_to_run),
        Pass(
            "rematerialize_reads", lambda f, c: read_again(f, c.storage, native=c.request.ends_in_kernels), _is_to_run
        ),
        Pass(
            "scalar_replacement",
            lambda f, c: split_small_arrays(f, c.storage),
            lambda c: _is_to_run(c) and not c.request.ends_in_kernels,
        ),
        replace(_RENAMES, when=lambda c: _is_to_run(c) and not c.request.ends_in_kernels),
        Pass(
            "share_factorizations",
            lambda f, c: share_factorisations(f, in_loops=not c.request.is_native),
            lambda c: _is_tuned(c) and c.request.options.transform is not Transform.PLAIN,
        ),
        # Any element of a tangent may be one that nothing selected.
        Pass("drop_repairs", lambda f, _: drop_needless_repairs(f), lambda c: _is_tuned(c) and not c.request.forward),
        _DCE,
        Pass("checkpoint", _checkpoint),
        replace(_LICM, when=lambda c: _is_to_run(c) and c.has_checkpoints),
        Pass("licm_of_loads", lambda f, c: hoist_invariants(f, c.storage, loads=True), _is_native),
        Pass("merge_sweeps", _merge_sweeps, _is_native),
    ],
    is_linked=False,
)
"""The passes over both sweeps, while the second still reads the values of the first wherever those are defined."""

LINKED: Stage[Compilation] = Stage(
    "linked",
    [
        Pass("link_sweeps", lambda f, c: link_sweeps(f, c.storage, native=c.request.ends_in_kernels)),
        _RENAMES,
        _DCE,
        Pass("outline_kernels", _outline, _is_native),
        replace(_DCE, when=lambda c: c.outlined is not None and bool(c.outlined.kernels)),
        Pass("add_lanes", lambda f, c: add_lanes(f, c.storage), _may_have_lanes),
        replace(_DCE, when=_may_have_lanes),
        Pass("batch_outer_products", lambda f, _: batch_outer_products(f), _is_tuned),
        Pass("fold_stacks", lambda f, _: fold_stacks(f), lambda c: _is_tuned(c) and _is_native(c)),
        Pass("contract_sums", lambda f, _: contract_sums(f), _is_tuned),
        replace(_DCE, when=_is_tuned),
        Pass("reuse_buffers", lambda f, _: reuse_buffers(f), _is_tuned),
        # A kernel would compile again for the new layout.
        Pass("lengthen_rows", lambda f, _: lengthen_rows(f), lambda c: _is_tuned(c) and not c.request.is_native),
        Pass("release_arrays", lambda f, c: release_dead_arrays(f, wanted=_is_final(c))),
        Pass("tape_arrays", lambda f, c: keep_tapes_in_arrays(f, c.storage), _is_read_again),
        Pass("name_missing_values", lambda f, _: name_missing_values(f), lambda c: not _is_final(c)),
    ],
)
"""Give the second sweep its tapes, move what gains into kernels, and make cheaper what NumPy is left to run."""


def find_errors(request: Request) -> None:
    """Raise what differentiating the function would, and spare the work that follows."""
    program = specialize(request)
    if request.options.transform.has_tapes:
        lowering.lower(program, whole=True)
    else:
        analyse(program)


STAGES = (PRIMAL, DERIVATIVE, LINKED)
