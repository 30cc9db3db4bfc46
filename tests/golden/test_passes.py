"""Each pass turns one small piece of IR into another, and the derivative that follows agrees with differences.

The IR is kept in `ir/`. After a change that is meant, set `S2SGRAD_TESTS_RECORD=1`, run these, and read the diff.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import pass_examples as programs
from support.oracle import differences
from support.pass_examples import LONG, MATRIX, POINTS, VECTOR

from s2sgrad import grad, jacobian
from s2sgrad.backends.numba import assembly
from s2sgrad.driver import stages
from s2sgrad.ir import passes
from s2sgrad.ir.printer import show

ON_NUMPY = {
    "primal.specialize": (programs.inlines, VECTOR),
    "primal.check_stopped_containers": (programs.stops_a_list, 0.3, 1),
    "primal.check_broadcasts": (programs.broadcasts, VECTOR, 2),
    "derivative.differentiate": (programs.chains, VECTOR),
    "derivative.cse": (programs.repeats, 0.3),
    "derivative.dce": (programs.chains, VECTOR),
    "derivative.licm": (programs.decays, 0.3, 0.5, 3),
    "derivative.rematerialize_expansions": (programs.expands, VECTOR, 2),
    "derivative.scalar_replacement": (programs.rotates, 0.3, 3),
    "derivative.drop_renames": (programs.rotates, 0.3, 3),
    "derivative.share_factorizations": (programs.solves, VECTOR, MATRIX),
    "derivative.drop_repairs": (programs.selects, LONG),
    "derivative.checkpoint": (programs.marks_a_loop, 0.3, 9),
    "linked.link_sweeps": (programs.iterates, 0.3, 3),
    "linked.drop_renames": (programs.marks_a_loop, 0.3, 9),
    "linked.dce": (programs.scales, VECTOR, POINTS),
    "linked.batch_outer_products": (programs.recurs, MATRIX, VECTOR, 2),
    "linked.contract_sums": (programs.scales, VECTOR, POINTS),
    "linked.reuse_buffers": (programs.gaps, POINTS),
    "linked.lengthen_rows": (programs.gaps, POINTS),
    "linked.release_arrays": (programs.marks_a_call, VECTOR),
    "linked.name_missing_values": (programs.differentiates, 0.3),
    "derivative.fill_missing_adjoints": (programs.differentiates_turns, VECTOR, 2),
    "linked.tape_arrays": (programs.differentiates_a_loop, 0.3, 3),
    "linked.add_lanes": (programs.ripples, VECTOR),
}
ON_NUMBA = {
    "primal.list_characters": (programs.spells, 0.3, "banana"),
    "primal.batch_products": (programs.projects, POINTS, MATRIX),
    "derivative.rematerialize_reads": (programs.reads, LONG),
    "derivative.licm_of_loads": (programs.reads_a_global, 0.3, 3),
    "derivative.merge_sweeps": (programs.reads, LONG),
    "linked.outline_kernels": (programs.chains, VECTOR),
    "linked.fold_stacks": (programs.stacks, MATRIX, MATRIX),
    "kernel_loops.lowered": (programs.chains, VECTOR),
    "kernel_loops.vectorize": (programs.reads, LONG),
    "kernel_loops.split_off_sums": (programs.filters, LONG),
    "kernel_loops.separate_overlaps": (programs.shifts, LONG, 2),
    "kernel_loops.gather_stencils": (programs.smooths, LONG),
    "kernel_loops.write_loops": (programs.chains, VECTOR),
    "kernel_loops.carry_elements": (programs.accumulates, LONG),
    "kernel_loops.dce": (programs.reads_a_global, 0.3, 3),
    "kernel_finish.choose_pools": (programs.iterates, 0.3, 3),
    "kernel_finish.return_directly": (programs.chains, VECTOR),
    "kernel_finish.return_tuple": (programs.reads_a_global, 0.3, 3),
    "kernel_finish.cse": (programs.chains, VECTOR),
    "kernel_finish.fuse_branches": (programs.clips, LONG),
    "kernel_finish.dce": (programs.chains, VECTOR),
    "kernel_finish.sink": (programs.reads, LONG),
    "kernel_finish.widen": (programs.spins, VECTOR, 3),
    "kernel_finish.share_trips": (programs.spins, VECTOR, 3),
}
OF_JACOBIANS = ("linked.add_lanes", "kernel_finish.widen", "kernel_finish.share_trips")
EXAMPLES = ON_NUMPY | ON_NUMBA
FIRST_OF_A_STAGE = ("primal.specialize", "kernel_loops.lowered")


def texts_around(title, derivative, args, monkeypatch):
    """The IR before and after the first run of a pass that changes it. The first of a stage starts from none."""
    steps = []
    monkeypatch.setattr(passes, "OBSERVERS", [*passes.OBSERVERS, steps.append])
    derivative.source_for(*args)
    for step in steps:
        if f"{step.stage}.{step.name}" == title:
            if title in FIRST_OF_A_STAGE:
                return "", show(step.after)
            before, after = (show(each, details=False) for each in (step.before, step.after))
            if before != after:
                return before, after
    pytest.fail("the pass leaves its example as it is")


@pytest.mark.parametrize("title", EXAMPLES)
def test_pass(title, monkeypatch):
    function, *args = EXAMPLES[title]
    transform, total = (jacobian, np.asarray) if title in OF_JACOBIANS else (grad, np.sum)
    derivative = transform(function, backend="numba" if title in ON_NUMBA else "numpy")
    before, after = texts_around(title, derivative, args, monkeypatch)
    text, path = f"# before\n{before}\n\n# after\n{after}\n", Path(__file__).parent / "ir" / f"{title}.txt"
    if os.environ.get("S2SGRAD_TESTS_RECORD"):
        path.write_text(text)
    assert text == path.read_text()
    assert_allclose(derivative(*args), differences(lambda *given: total(function(*given)), *args), atol=1e-6)


def test_every_pass_has_an_example():
    listed = (*stages.STAGES, assembly.LOOPS, assembly.FINISH)
    assert {f"{stage.name}.{each.name}" for stage in listed for each in stage.passes} == set(EXAMPLES)
