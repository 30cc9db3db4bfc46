"""Time value-and-gradient on every workload, side by side, after checking that all agree.

Usage: python compare.py [--only CONTENDER,...] [--json FILE] [WORKLOAD ...]

Contenders that are not installed are left out. Times are in microseconds, each the best of
several rounds taken in turn. Read ratios within one run, never times across runs.
"""

import argparse
import json
import math
import statistics
import sys
import time

import by_hand
import numpy as np
import peers
import workloads


def with_s2sgrad(backend):
    def make(name, args):
        import s2sgrad

        gradient = s2sgrad.value_and_grad(getattr(workloads, name), backend=backend)
        return lambda: gradient(*args)

    return make


def bound(function, args):
    return function and (lambda: function(*args))


CONTENDERS = {
    "function": lambda name, args: bound(getattr(workloads, name), args),
    "hand": lambda name, args: bound(getattr(by_hand, name), args),
    "hand-numba": lambda name, args: bound(by_hand.compiled(name), args),
    "s2s-numpy": with_s2sgrad("numpy"),
    "s2s-numba": with_s2sgrad("numba"),
    **peers.PEERS,
}

GROUPS = {
    "all": workloads.ARRAY + workloads.LOOP,
    "array": workloads.ARRAY,
    "loop": workloads.LOOP,
    "scalar loop": ["garch", "lennard_jones", "gauss_seidel", "soft_alignment"],
}


def check(result, expected):
    def flat(pair):
        value, gradient = pair
        return [np.asarray(x) for x in (value, *(gradient if isinstance(gradient, tuple) else [gradient]))]

    for got, want in zip(flat(result), flat(expected), strict=True):
        tolerance = 1e-4 if want.dtype == np.float32 else 1e-8
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.max(np.abs(want)))


def seconds_per_call(run):
    time.sleep(0.02)  # lets the last contender's worker threads stop spinning
    best, end = math.inf, time.perf_counter() + 0.05
    while (start := time.perf_counter()) < end:
        run()
        best = min(best, time.perf_counter() - start)
    return best


def best_seconds(runs, rounds):
    """The runs take turns, so that a busy spell of the machine falls on all of them."""
    samples = [[seconds_per_call(run) for run in runs] for _ in range(rounds)]
    return [min(column) for column in zip(*samples, strict=True)]


def markdown(header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measure(name, contenders, rounds=5):
    """Microseconds per call, and seconds up to the first result, for each contender."""
    args, runs, first = workloads.arguments(name), {}, {}
    expected = getattr(by_hand, name)(*args)
    for label in contenders:
        start = time.perf_counter()
        try:
            run = CONTENDERS[label](name, args)
            if run is None:
                continue
            result = run()
            first[label] = time.perf_counter() - start
            if label != "function":
                check(result, expected)
            runs[label] = run
        except ModuleNotFoundError:
            continue
        except Exception as error:
            print(f"{name}, {label}: {type(error).__name__}: {str(error).strip()[:200]}", file=sys.stderr)
    return {label: 1e6 * best for label, best in zip(runs, best_seconds(runs.values(), rounds), strict=True)}, first


def print_ratios(report, contenders):
    """Each back end's time over each other contender's, as a geometric mean over the workloads that both ran."""
    print("\nGeometric mean of time ratios; below 1, s2sgrad is faster. In brackets, the number of workloads.")
    print(f"{'':26}" + "".join(f"{group:>14}" for group in GROUPS))
    for ours in (label for label in contenders if label.startswith("s2s-")):
        for other in (label for label in contenders if not label.startswith("s2s-")):
            cells = []
            for names in GROUPS.values():
                rows = [report[name]["microseconds"] for name in names if name in report]
                ratios = [row[ours] / row[other] for row in rows if ours in row and other in row]
                cells.append(f"{statistics.geometric_mean(ratios):.3g} ({len(ratios)})" if ratios else "-")
            print(f"{ours + ' / ' + other:26}" + "".join(f"{cell:>14}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=GROUPS["all"])
    parser.add_argument("--only", default=",".join(CONTENDERS))
    parser.add_argument("--json")
    options = parser.parse_args()
    contenders, report = options.only.split(","), {}
    print(f"{'':18}" + "".join(f"{label:>12}" for label in contenders))
    for name in options.workloads:
        times, first = measure(name, contenders)
        report[name] = {"microseconds": times, "first_result_seconds": first}
        print(
            f"{name:18}" + "".join(f"{times[c]:12.1f}" if c in times else f"{'-':>12}" for c in contenders), flush=True
        )
    print_ratios(report, contenders)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(report, file, indent=1)


if __name__ == "__main__":
    main()
