"""Differentiate calls into published packages, and check each gradient against differences.

Usage: python libraries.py [--round N] [--verbose] [CALL or PACKAGE ...]

The packages are listed in corpus/requirements.txt. Each call has a process of its own, and starts cold.
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import statistics
import time
import timeit
import traceback
import warnings
from typing import NamedTuple

import corpus
import numpy as np

import s2sgrad

PATIENCE = 60
"""Seconds for one call."""
STEP = 1e-5
"""That of the differences, relative to the point."""


class Outcome(NamedTuple):
    verdict: str
    """"holds", "refused", "nan", "differs", "wrong", "crash" or "hang"."""
    detail: str = ""
    first: float = 0.0
    ratio: float = 0.0
    """The time of a warm gradient over that of the function."""


def differences(function, point):
    """Central differences of the summed result, with Richardson's correction."""

    def slope(step):
        def central(step):
            return (np.sum(function(point + step)) - np.sum(function(point - step))) / (2 * np.sum(step))

        return (4 * central(step / 2) - central(step)) / 3

    steps = STEP * np.abs(point)
    return np.array([slope(step) for step in np.diag(steps)]) if np.ndim(point) else slope(float(steps))


def best_seconds(function, point):
    count = max(1, int(0.005 / timeit.timeit(lambda: function(point), number=1)))
    return min(timeit.repeat(lambda: function(point), number=count, repeat=3)) / count


def judge(call):
    expected, start = differences(call.function, call.point), time.process_time()
    try:
        derivative = s2sgrad.grad(call.function, unconnected_gradients="zero")
        gradient = derivative(call.point)
    except s2sgrad.TransformError as error:
        return Outcome("refused", str(error), time.process_time() - start)
    except Exception:
        return Outcome("crash", traceback.format_exc(), time.process_time() - start)
    first = time.process_time() - start
    if np.isnan(gradient).any():
        return Outcome("nan", "", first)
    scaled = np.abs(call.point) * expected
    rounding = 10 * np.finfo(float).eps * np.sum(np.abs(call.function(call.point))) / STEP
    if not np.allclose(np.abs(call.point) * gradient, scaled, rtol=1e-4, atol=1e-6 * np.max(np.abs(scaled)) + rounding):
        return Outcome("wrong" if call.is_smooth else "differs", f"{gradient}, not {expected}", first)
    return Outcome("holds", "", first, best_seconds(derivative, call.point) / best_seconds(call.function, call.point))


def judge_apart(call, patience=PATIENCE):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=lambda: theirs.send(judge(call)))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(patience) else Outcome("hang", f"no result after {patience} s", patience)
    except EOFError:
        return Outcome("crash", "the process ended")
    finally:
        process.kill()
        process.join()


def load(rounds=()):
    for module in pkgutil.iter_modules(corpus.__path__):
        if not rounds or int(module.name.rpartition("_")[2]) in rounds:
            importlib.import_module(f"corpus.{module.name}")
    return corpus.CALLS


def summary(outcomes):
    held = [each for each in outcomes if each.verdict == "holds"]
    firsts, ratios = [each.first for each in held] or [0.0], [each.ratio for each in held] or [0.0]
    return (
        f"{len(held)} of {len(outcomes)} hold. First gradient: {statistics.median(firsts):.2f} s (median), "
        f"{max(firsts):.1f} s (worst). Warm: {statistics.median(ratios):.1f}x (median), {max(ratios):.1f}x (worst); "
        f"{sum(ratio > 12 for ratio in ratios)} are over 12x."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--round", type=int, action="append", default=[])
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds for one call")
    parser.add_argument("--verbose", action="store_true", help="show each error whole")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    outcomes = []
    for name, call in load(options.round).items():
        if not options.names or {name, call.package} & set(options.names):
            outcomes.append(each := judge_apart(call, options.patience))
            lines = each.detail.strip().splitlines() or [""]
            detail = each.detail if options.verbose else lines[-(each.verdict == "crash")]
            print(f"{name:28}{each.verdict:8}{each.first:5.1f} s {each.ratio:5.1f}x  {detail}", flush=True)
    print(summary(outcomes))


if __name__ == "__main__":
    main()
