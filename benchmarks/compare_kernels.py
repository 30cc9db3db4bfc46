"""Time value-and-gradient on the further kernels, beside jitted JAX, after checking that all agree.

Usage: python compare_kernels.py [KERNEL ...]
"""

import statistics
import sys
from functools import partial

import compare
import kernels
import kernels_in_jax

import s2sgrad

NAMES = [
    *("jacobi", "heat_3d", "maxwell", "burgers", "gray_scott", "conduction", "phase_field"),
    *("gravity", "option_price", "radial_basis", "kernel_density", "paired_comparisons"),
    *("kalman", "conjugate_gradient", "cholesky"),
]


def measure(name):
    """Seconds for the function, for each back end, and for JAX."""
    function, args = getattr(kernels, name), kernels.arguments(name)
    ours = [partial(s2sgrad.value_and_grad(function, backend=backend), *args) for backend in ("numpy", "numba")]
    peer = kernels_in_jax.value_and_gradient(name, args)
    for run in ours:
        compare.check(run(), peer())
    return compare.best_seconds([partial(function, *args), *ours, peer], rounds=5)


def table(names=NAMES):
    times = {name: measure(name) for name in names}
    ratios = {name: row[-2] / row[-1] for name, row in times.items()}
    rows = [[f"`{name}`", *(f"{1e6 * t:,.0f}" for t in row), f"{ratios[name]:.2f}"] for name, row in times.items()]
    rows.append(["geometric mean", "", "", "", "", f"{statistics.geometric_mean(ratios.values()):.2f}"])
    return compare.markdown(["kernel", "function", "s2s-numpy", "s2s-numba", "jax", "s2s-numba / jax"], rows)


if __name__ == "__main__":
    print(table(sys.argv[1:] or NAMES))
