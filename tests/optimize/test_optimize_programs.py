"""Random simulations that swap, rebind, alias and overwrite arrays, against the complex step.

These are the programs on which the choice of storage and the optimiser can go wrong. S2SGRAD_FUZZ_PROGRAMS,
S2SGRAD_FUZZ_SEED and S2SGRAD_FUZZ_BACKEND apply here too.
"""

import random

import pytest
from support.simulations import PROGRAMS, SEED, check_program, write_program

# `V` is any of the three vectors, `P` and `Q` are two different ones, and `I` is an index.


@pytest.mark.parametrize("seed", range(SEED * 10_000, SEED * 10_000 + PROGRAMS))
def test_random_simulation(seed):
    check_program(write_program(random.Random(seed)), seed)
