"""Time each gradient of contests.py on Numba, as a multiple of jitted JAX.

Usage: python compare_contests.py [CONTEST ...]
"""

import sys
import time

import compare
import numpy as np
from contests import CONTESTS
from timing import timed


def measure(name):
    """Our times and JAX's."""
    found = []
    for run in CONTESTS[name]():
        time.sleep(0.05)  # for the other side's threads to stop spinning
        found.append(timed(run, lambda _: ()))
    ours, theirs = found
    np.testing.assert_allclose(ours.result, theirs.result, rtol=0, atol=1e-7 * np.abs(theirs.result).max())
    return ours, theirs


def table(names=tuple(CONTESTS)):
    rows = []
    for name in names:
        ours, theirs = measure(name)
        times = (f"{1e3 * each.best:.1f}" for each in (ours, theirs))
        rows.append([f"`{name}`", *times, f"{ours.best / theirs.best:.2f}", f"{ours.first:.1f}"])
    return compare.markdown(["program", "s2s-numba, ms", "jax, ms", "ratio", "our first result, s"], rows)


if __name__ == "__main__":
    print(table(sys.argv[1:] or tuple(CONTESTS)))
