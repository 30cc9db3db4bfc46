"""Memory and time of value-and-gradient as a problem grows: checkpoints, elimination, and ten times the size.

Usage: python memory.py [SECTION ...]

Memory is the peak that tracemalloc sees during a warm call, which includes the tapes of compiled code.
"""

import argparse
import functools
import tracemalloc

import fields
import numpy as np
import workloads
from compare import GROUPS, best_seconds, markdown

import s2sgrad
from s2sgrad.backends.numba.runtime import memory

BACKENDS = ("numpy", "numba")


def peak_megabytes(run):
    memory._spare.clear()  # the block that kernels keep between calls counts too
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def costs(*runs):
    """Megabytes and seconds for each run. Two calls come first, as a kernel learns from one how much room to take."""
    for run in runs * 2:
        run()
    return list(zip(map(peak_megabytes, runs), best_seconds(runs, rounds=3), strict=True))


def checkpointed_wave(speed, start, steps):
    previous = start.copy()
    current = start.copy()
    for _ in s2sgrad.checkpointed(range(steps)):
        centre = current[1:-1, 1:-1]
        laplacian = current[2:, 1:-1] + current[:-2, 1:-1] + current[1:-1, 2:] + current[1:-1, :-2] - 4.0 * centre
        previous[1:-1, 1:-1] = 2.0 * centre - previous[1:-1, 1:-1] + speed * laplacian
        previous, current = current, previous
    return np.sum(current**2)


def checkpoints():
    args, rows = workloads.arguments("wave", 10), []
    for backend in BACKENDS:
        functions = workloads.wave, checkpointed_wave
        runs = [functools.partial(s2sgrad.value_and_grad(each, backend=backend), *args) for each in functions]
        np.testing.assert_allclose(runs[1]()[1], runs[0]()[1], rtol=1e-9)
        (whole, plain), (part, marked) = costs(*runs)
        rows.append(
            [
                f"`{backend}`",
                *(f"{whole:.0f} MB", f"{part:.1f} MB", f"{part / whole:.3f}"),
                *(f"{1e3 * plain:.0f} ms", f"{1e3 * marked:.0f} ms", f"{marked / plain:.2f}"),
            ]
        )
    return markdown(["back end", "memory", "checkpointed", "ratio", "time", "checkpointed", "ratio"], rows)


def by_elements(a):
    a, n = a.copy(), len(a)
    for k in range(n):
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return np.sum(np.log(np.abs(np.diag(a))))


def by_rows_with_pivoting(a):
    a, n = a.copy(), len(a)
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        for i in range(k + 1, n):
            a[i, k + 1 :] -= a[i, k] / a[k, k] * a[k, k + 1 :]
    return np.sum(np.log(np.abs(np.diag(a))))


def by_blocks(a):
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.log(np.abs(np.diag(a))))


def elimination(orders=(40, 80)):
    """The peak in units of the matrix, which stays level if memory is of the order of n**2 and doubles if of n**3."""

    def matrices_held(function, backend, n):
        a = np.random.default_rng(0).normal(size=(n, n)) + n * np.eye(n)
        run = functools.partial(s2sgrad.grad(function, backend=backend), a)
        for _ in range(2):
            np.testing.assert_allclose(run(), np.linalg.inv(a).T, atol=1e-12)
        return f"{1e6 * peak_megabytes(run) / a.nbytes:.1f}"

    rows = [
        [function.__name__.replace("_", " "), *(matrices_held(function, each, n) for each in BACKENDS for n in orders)]
        for function in (by_elements, by_rows_with_pivoting, by_blocks)
    ]
    return markdown(["LU, written", *(f"`{backend}`, n = {n}" for backend in BACKENDS for n in orders)], rows)


def tenfold():
    rows = []
    for name in GROUPS["all"]:
        function, sizes = getattr(workloads, name), [workloads.arguments(name, scale) for scale in (1, 10)]
        small, large = best_seconds([functools.partial(function, *args) for args in sizes], rounds=2)
        row = [f"`{name}`", f"{large / small:.1f}x"]
        for backend in BACKENDS:
            derivatives = [s2sgrad.value_and_grad(function, backend=backend) for _ in sizes]
            runs = [functools.partial(each, *args) for each, args in zip(derivatives, sizes, strict=True)]
            (little, short), (much, long) = costs(*runs)
            row += [f"{long / short:.1f}x", f"{little:.2f}, {much:.2f}"]
        rows.append(row)
    header = [f"`{backend}` {what}" for backend in BACKENDS for what in ("time", "MB")]
    return markdown(["workload", "the function's time", *header], rows)


def objects():
    """The programs of fields.py whose last argument counts their steps."""
    rows = []
    for name, (function, make) in fields.PROGRAMS.items():
        *args, steps = make(np.random.default_rng(0))
        if isinstance(steps, int):
            derivative = s2sgrad.grad(function, backend="numba")
            (little, short), (much, long) = (costs(functools.partial(derivative, *args, n * steps))[0] for n in (1, 10))
            rows.append([f"`{name}`", f"{long / short:.1f}x", f"{little:.2f}, {much:.2f}"])
    return markdown(["program", "`numba` time", "`numba` MB"], rows)


SECTIONS = {section.__name__: section for section in (checkpoints, elimination, tenfold, objects)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"any of: {', '.join(SECTIONS)}")
    for name in parser.parse_args().sections:
        print(SECTIONS[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
