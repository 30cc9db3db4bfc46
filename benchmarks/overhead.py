"""What s2sgrad costs apart from the arithmetic: importing, decorating, and dispatching a call.

Usage: python overhead.py

Each figure is processor time, the best of several rounds. Those that depend on a fresh process are taken in one.
"""

import math
import subprocess
import sys
import time
import timeit
from pathlib import Path

import numpy as np

ROUNDS = 5


def thirty_lines(w, x, y):
    hidden = np.tanh(x @ w)
    centred = hidden - np.mean(hidden)
    spread = np.sqrt(np.mean(centred**2) + 1e-6)
    scores = centred / spread
    residuals = scores - y
    smoothed = np.zeros(len(y))
    level = 0.0
    variance = 1.0
    total = 0.0
    for t in range(len(y)):
        surprise = residuals[t] - level
        variance = 0.1 + 0.2 * surprise**2 + 0.7 * variance
        if abs(surprise) < 1.0:
            cost = 0.5 * surprise**2
        else:
            excess = abs(surprise) - 1.0
            cost = 0.5 + excess
        total += cost / variance + math.log(variance)
        level += 0.3 * surprise
        smoothed[t] = level
    roughness = np.sum((smoothed[1:] - smoothed[:-1]) ** 2)
    weights = np.exp(scores - np.max(scores))
    weights = weights / np.sum(weights)
    entropy = -np.sum(weights * np.log(weights))
    penalty = 0.01 * np.sum(w**2)
    if penalty > 1.0:
        penalty = math.sqrt(penalty)
    total += 0.1 * roughness - 0.01 * entropy
    return total + penalty


def seconds(action):
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def from_a_fresh_process():
    """Seconds for each step, in the order in which a program meets them."""
    importing, s2sgrad = seconds(lambda: __import__("s2sgrad"))
    first, derivative = seconds(lambda: s2sgrad.grad(thirty_lines))
    calling, _ = seconds(lambda: derivative(np.ones(3), np.eye(8, 3), np.zeros(8)))
    # A copy of the code object, so that nothing cached for the first one is used.
    thirty_lines.__code__ = thirty_lines.__code__.replace()
    later, _ = seconds(lambda: s2sgrad.grad(thirty_lines))
    return importing, first, later, calling


def added_by_a_warm_call(function, *args, **kwargs):
    """Seconds per call of the derivative, and of the text that it runs."""
    from s2sgrad import grad

    derivative, namespace = grad(function), dict(globals())
    exec(derivative.source_for(*args, **kwargs), namespace)
    runs = derivative, namespace[f"grad_{function.__name__}"]
    timers = [timeit.Timer(lambda run=run: run(*args, **kwargs), timer=time.process_time) for run in runs]
    rounds = [[timer.timeit(500) / 500 for timer in timers] for _ in range(20 * ROUNDS)]
    return np.min(rounds, axis=0)


def wave(x):
    return x * math.sin(x)


def least_squares(w, x, y):
    return np.mean((x @ w - y) ** 2)


def main():
    command = [sys.executable, "-c", "import overhead; print(*overhead.from_a_fresh_process())"]
    rounds = [subprocess.check_output(command, cwd=Path(__file__).parent, text=True).split() for _ in range(ROUNDS)]
    labels = [
        "import s2sgrad, after NumPy",
        "decorate 30 lines, first in a process",
        "decorate 30 lines, later",
        "first call of those 30 lines",
    ]
    for label, best in zip(labels, np.array(rounds, float).min(axis=0), strict=True):
        print(f"{label:42}{1e3 * best:8.1f} ms")

    w, x, y = np.ones(3), np.eye(8, 3), np.zeros(8)
    for label, (whole, generated) in {
        "a float": added_by_a_warm_call(wave, 0.5),
        "three arrays": added_by_a_warm_call(least_squares, w, x, y),
        "three arrays, keywords": added_by_a_warm_call(least_squares, w, x=x, y=y),
    }.items():
        print(f"{'a warm call adds: ' + label:42}{1e6 * (whole - generated):8.2f} us, to {1e6 * generated:.2f} us")


if __name__ == "__main__":
    main()
