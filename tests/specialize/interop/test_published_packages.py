"""Calls into the packages that the `test` extra pins. `benchmarks/libraries.py` tries many more."""

import fluids
import numpy as np
import pymap3d
import pytest
import tmm
import transforms3d
from numpy.testing import assert_allclose
from support.kernels import differences

from s2sgrad import grad, jvp

CALLS = {
    "friction": (lambda p: fluids.friction_factor(Re=1e5 * p[0], eD=1e-4 * p[1]), [1.2, 2.0]),
    "atmosphere": (lambda p: fluids.ATMOSPHERE_1976(1e3 * p[0]).rho, [5.0]),
    "look angle": (lambda p: pymap3d.geodetic2aer(p[0], p[1], 1e3 * p[2], 42.0, -82.0, 200.0)[1], [42.1, -82.2, 1.1]),
    "rotation": (lambda p: np.sum(transforms3d.euler.euler2mat(*p, "szyx") @ [1.0, 2.0, 3.0]), [0.3, -0.4, 1.1]),
    "film": (lambda p: tmm.coh_tmm("p", [1.0, 2.2, 1.5], [np.inf, 100 * p[0], np.inf], p[1], 700.0)["R"], [1.0, 0.3]),
}


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("name", CALLS)
def test_both_modes_agree_with_differences(name):
    function, point = CALLS[name][0], np.array(CALLS[name][1])
    expected = differences(function, point)
    assert_allclose(grad(function)(point), expected, rtol=1e-5, atol=1e-8)
    assert_allclose(jvp(function)(point, tangents=point)[1], expected @ point, rtol=1e-5)
