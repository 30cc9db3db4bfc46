"""SciPy's special functions, distributions and distances at zeros, poles, ties, edges and extreme scales.

Each is compared with its twin in mpmath, in reverse mode, in forward mode and at second order.
"""

import pytest
from support.op_list import built_in_entries, is_flat, place_of
from support.scipy_twins import distances, distributions, functions, judge

pytestmark = pytest.mark.filterwarnings("ignore")

TWINS = {
    "scipy.special": functions.TWINS,
    "scipy.stats": distributions.TWINS,
    "scipy.spatial.distance": distances.TWINS,
}


@pytest.mark.sampled(one_in=40)
@pytest.mark.parametrize(("home", "name"), [(home, name) for home in TWINS for name in TWINS[home]])
def test_every_derivative_that_exists_is_right(home, name):
    assert judge.faults(TWINS[home][name]) == []


def test_every_rule_has_a_twin():
    places = {place_of(entry.op) for entry in built_in_entries() if not is_flat(entry)}
    covered = {(home, name.partition("-")[0]) for home in TWINS for name in TWINS[home]}
    assert {place for place in places if place and place[0] in TWINS} == covered
