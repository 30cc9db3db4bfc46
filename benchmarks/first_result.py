"""Seconds from the decorator to the first result, in a new process that has imported s2sgrad and Numba.

Usage: python first_result.py [WORKLOAD ...]

The cold run starts from an empty cache in a temporary folder, and the cached run uses what that left there.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workloads


def in_this_process(name, backend):
    import llvmlite.binding  # noqa: F401

    import s2sgrad

    args = workloads.arguments(name)
    start = time.perf_counter()
    s2sgrad.value_and_grad(getattr(workloads, name), backend=backend)(*args)
    print(time.perf_counter() - start)


def in_a_new_process(name, backend, cache):
    command = [sys.executable, "-c", f"import first_result; first_result.in_this_process({name!r}, {backend!r})"]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent, env=os.environ | {"S2SGRAD_CACHE": cache}))


def table(names=(*workloads.ARRAY, *workloads.LOOP)):
    from compare import markdown  # not at the top, since it loads the peers, which the timed processes should not

    rows = []
    for name in names:
        with tempfile.TemporaryDirectory() as cache:
            seconds = [in_a_new_process(name, backend, cache) for backend in ("numpy", "numba", "numba")]
        rows.append([f"`{name}`", *(f"{each:.2f}" for each in seconds)])
    return markdown(["workload", "`numpy`", "`numba`, cold", "`numba`, cached"], rows)


if __name__ == "__main__":
    print(table(*filter(None, [sys.argv[1:]])))
