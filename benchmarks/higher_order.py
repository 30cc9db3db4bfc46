"""Time `hvp` and `jvp` against `grad` on every workload, and two Hessians against jitted JAX.

Usage: python higher_order.py [--backend numpy] [WORKLOAD ...]

Times are in microseconds, each the best of several rounds taken in turn. Each result is checked first.
"""

import argparse
import statistics

import by_hand
import numpy as np
import peers
import workloads
from compare import seconds_per_call

import s2sgrad


def fastest(runs, rounds=5):
    samples = [[seconds_per_call(run) for run in runs] for _ in range(rounds)]
    return 1e6 * np.min(samples, axis=0)


def each_leaf(function, *nests):
    return tuple(map(function, *nests)) if isinstance(nests[0], tuple) else function(*nests)


def flat(nest):
    return np.concatenate([np.ravel(leaf) for leaf in (nest if isinstance(nest, tuple) else [nest])])


def check_product(name, product, vector, source, rest):
    """Against differences of the hand-written gradient, in double precision."""

    def gradient_at(step):
        moved = each_leaf(lambda x, v: x + step * v.astype(float), source, vector)
        return flat(getattr(by_hand, name)(moved, *rest)[1])

    expected = (gradient_at(1e-7) - gradient_at(-1e-7)) / 2e-7
    np.testing.assert_allclose(flat(product), expected, rtol=0, atol=1e-3 * np.max(np.abs(expected)))


def products(name, backend):
    function, (source, *rest) = getattr(workloads, name), workloads.arguments(name)
    numbers = np.random.default_rng(1)
    vector = each_leaf(lambda x: (0.1 * numbers.normal(size=x.shape)).astype(x.dtype), source)
    grad, jvp, hvp = (transform(function, backend=backend) for transform in (s2sgrad.grad, s2sgrad.jvp, s2sgrad.hvp))
    check_product(name, hvp(source, vector, *rest), vector, source, rest)
    np.testing.assert_allclose(jvp(source, *rest, tangents=vector)[1], flat(grad(source, *rest)) @ flat(vector), 1e-3)
    return fastest(
        [lambda: grad(source, *rest), lambda: jvp(source, *rest, tangents=vector), lambda: hvp(source, vector, *rest)]
    )


def hessians(name, backend):
    args = workloads.arguments(name)
    ours, theirs = s2sgrad.hessian(getattr(workloads, name), backend=backend), peers.with_jax(name, args, "hessian")
    np.testing.assert_allclose(ours(*args), theirs(), rtol=1e-7)
    return fastest([lambda: ours(*args), theirs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=workloads.ARRAY + workloads.LOOP)
    parser.add_argument("--backend", default="numba")
    options = parser.parse_args()
    print(f"{'':18}{'grad':>12}{'jvp':>12}{'hvp':>12}{'hvp / grad':>12}")
    ratios = []
    for name in options.workloads:
        grad, jvp, hvp = products(name, options.backend)
        ratios.append(hvp / grad)
        print(f"{name:18}{grad:12.1f}{jvp:12.1f}{hvp:12.1f}{hvp / grad:12.2f}", flush=True)
    print(f"{'geometric mean':54}{statistics.geometric_mean(ratios):12.2f}\n")
    print(f"{'':18}{'hessian':>12}{'jax':>12}")
    for name in (name for name in ("garch", "predator_prey") if name in options.workloads):
        ours, theirs = hessians(name, options.backend)
        print(f"{name:18}{ours:12.1f}{theirs:12.1f}", flush=True)


if __name__ == "__main__":
    main()
