"""Time the gradient of each program of everyday.py on Numba, as a multiple of its compiled twin's value.

Usage: python compare_everyday.py [PROGRAM ...]
"""

import statistics
import sys

import compare
import everyday
import numpy as np
from timing import check_slope, timed

import s2sgrad


def measure(name):
    """Seconds for the function, for its twin, and for its value and gradient."""
    function, twin, make, make_for_twin = everyday.PROGRAMS[name]
    plain, flat = timed(function, make), timed(twin, make_for_twin)
    ours = timed(s2sgrad.value_and_grad(function, backend="numba"), make)
    np.testing.assert_allclose([flat.result, ours.result[0]], plain.result)
    check_slope(function, make, ours.result[1])
    return plain.best, flat.best, ours.best


def table(names=tuple(everyday.PROGRAMS)):
    times = {name: measure(name) for name in names}
    ratios = {name: ours / flat for name, (_, flat, ours) in times.items()}
    rows = [[f"`{name}`", *(f"{1e3 * each:.2f}" for each in times[name]), f"{ratios[name]:.1f}"] for name in names]
    rows.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios.values()):.1f}"])
    return compare.markdown(["program", "function, ms", "compiled twin, ms", "gradient, ms", "over the twin"], rows)


if __name__ == "__main__":
    print(table(sys.argv[1:] or tuple(everyday.PROGRAMS)))
