"""Time the gradient of each program of fields.py, or of losses.py, on Numba, as a multiple of the interpreted function.

Usage: python compare_fields.py [--losses | PROGRAM ...]
"""

import statistics
import sys

import compare
import fields
import losses
from timing import check_slope, timed

import s2sgrad


def measure(name):
    """Seconds for the function, for its gradient, and up to the first gradient."""
    function, make = (fields.PROGRAMS | losses.PROGRAMS)[name]
    plain = timed(function, make)
    ours = timed(s2sgrad.grad(function, backend="numba"), make)
    check_slope(function, make, ours.result)
    return plain.best, ours.best, ours.first


def table(names=tuple(fields.PROGRAMS)):
    times = {name: measure(name) for name in names}
    ratios = {name: ours / plain for name, (plain, ours, _) in times.items()}
    rows = [
        [f"`{name}`", f"{1e3 * plain:.2f}", f"{1e3 * ours:.2f}", f"{first:.1f}", f"{ratios[name]:.3f}"]
        for name, (plain, ours, first) in times.items()
    ]
    rows.append(["geometric mean", "", "", "", f"{statistics.geometric_mean(ratios.values()):.3f}"])
    return compare.markdown(["program", "function, ms", "gradient, ms", "first result, s", "ratio"], rows)


def table_of_losses():
    return table(tuple(losses.PROGRAMS))


if __name__ == "__main__":
    print(table_of_losses() if sys.argv[1:] == ["--losses"] else table(sys.argv[1:] or tuple(fields.PROGRAMS)))
