"""Time sparse Jacobians and Hessians at two sizes, with their patterns, beside asdex on JAX.

Usage: python sparsity.py [--sizes N ...] [--limit SECONDS]

Each row is measured in a process of its own, and its result is checked against a matrix that is made by hand.
"""

import argparse
import json
import resource
import subprocess
import sys
import time

import compare
import numpy as np
from scipy import sparse

rng = np.random.default_rng(0)


def bratu(size, xp):
    """The Jacobian of a five-point stencil."""
    n = round(size**0.5)

    def residual(u):
        p = xp.pad(u.reshape(n, n), 1)
        return (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]).ravel() + xp.exp(u)

    u, line = rng.random(n * n), sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    return "jacobian", residual, u, lambda: sparse.kronsum(line, line) + sparse.diags_array(np.exp(u))


def springs(size, xp):
    """The Hessian of a mesh, which is given by index arrays."""
    i = np.tile(np.arange(size - 250), 3)
    j, x = i + np.repeat([1, 249, 250], size - 250), rng.random(size)

    def by_hand():
        k = 12 * (x[i] - x[j]) ** 2
        return sparse.csr_array((np.r_[k, k, -k, -k], (np.r_[i, j, i, j], np.r_[i, j, j, i])), shape=(size, size))

    return "hessian", lambda x: xp.sum((x[i] - x[j]) ** 4), x, by_hand


def arrow(size, xp):
    """The Hessian of a chain whose links share a parameter, which gives it a dense row and column."""
    x = rng.random(size)

    def by_hand():
        d, steps = np.diff(x[1:]), sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 2, size - 1))
        edge = (steps.T @ (3 * d**2))[:, None]
        return sparse.block_array([[None, edge.T], [edge, steps.T @ sparse.diags_array(6 * x[0] * d) @ steps]])

    return "hessian", lambda x: x[0] * xp.sum(xp.diff(x[1:]) ** 3), x, by_hand


def with_s2sgrad(problem, size):
    import s2sgrad

    transform, f, x, by_hand = problem(size, np)
    derivative = getattr(s2sgrad, transform)(f, sparse=True, backend="numba")
    return lambda: lambda: derivative(x), lambda found: found, by_hand


def with_asdex(problem, size):
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    transform, f, x, by_hand = problem(size, jax.numpy)

    def prepare():
        derivative, given = jax.jit(getattr(asdex, transform)(f, x)), jax.numpy.asarray(x)
        return lambda: jax.block_until_ready(derivative(given))

    return (
        prepare,
        lambda found: sparse.csr_array((np.array(found.data), np.array(found.indices).T), found.shape),
        by_hand,
    )


PROBLEMS, TOOLS = (
    {each.__name__: each for each in (bratu, springs, arrow)},
    {"s2sgrad": with_s2sgrad, "asdex": with_asdex},
)


def measure(tool, problem, size):
    prepare, convert, by_hand = TOOLS[tool](PROBLEMS[problem], int(size))
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    found = (run := prepare())()
    times = [time.perf_counter() - start]
    for _ in range(5):
        start = time.perf_counter()
        found = run()
        times.append(time.perf_counter() - start)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    found, expected = convert(found), by_hand()
    np.testing.assert_array_less(abs(found - expected).max(), 1e-10 * abs(expected).max())
    return [f"{times[0]:.1f}", f"{1e3 * min(times[1:]):.1f}", f"{megabytes:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--limit", type=float, default=60, help="for each process")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options, rows = parser.parse_args(), []
    if options.one:
        return print(json.dumps(measure(*options.one)))
    for problem in PROBLEMS:
        for size in options.sizes:
            rows.append([f"`{problem}`", f"{size:,}"])
            for tool in TOOLS:
                command = [sys.executable, __file__, "--one", tool, problem, str(size)]
                try:
                    rows[-1] += json.loads(subprocess.check_output(command, timeout=options.limit))
                except subprocess.TimeoutExpired:
                    rows[-1] += [f"over {options.limit:.0f}", "", ""]
                except subprocess.CalledProcessError:
                    rows[-1] += ["failed", "", ""]
    columns = (column for tool in TOOLS for column in (f"{tool}: first, s", "later, ms", "MB"))
    return print(compare.markdown(["problem", "unknowns", *columns], rows))


if __name__ == "__main__":
    main()
