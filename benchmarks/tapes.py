"""What a gradient tape costs beside `value_and_grad`, on the `perceptron` workload.

Usage: python tapes.py

The three take turns, so that a drift of the machine touches each alike. Each figure is processor time, the best
of the rounds; set OPENBLAS_NUM_THREADS=1.
"""

import time
import timeit

import numpy as np
from workloads import arguments, perceptron

import s2sgrad

ROUNDS, CALLS = 60, 5


@s2sgrad.function
def watched(params, x, onehot):
    with s2sgrad.GradientTape() as tape:
        tape.watch(params)
        loss = perceptron(params, x, onehot)
    return loss, tape.gradient(loss, params)


@s2sgrad.function
def automatic(params, x, onehot):
    with s2sgrad.GradientTape() as tape:
        loss = perceptron(params, x, onehot)
    return loss, tape.gradient(loss, params)


def main():
    params, *data = arguments("perceptron")
    plain, variables = s2sgrad.value_and_grad(perceptron), tuple(map(s2sgrad.Variable, params))
    calls = {
        "value_and_grad": lambda: plain(params, *data),
        "tape, watched arrays": lambda: watched(params, *data),
        "tape, variables": lambda: automatic(variables, *data),
    }
    for call in calls.values():
        for found, expected in zip(call()[1], calls["value_and_grad"]()[1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-8)
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls.values()]
    best = np.min([[timer.timeit(CALLS) / CALLS for timer in timers] for _ in range(ROUNDS)], axis=0)
    for name, seconds in zip(calls, best, strict=True):
        print(f"{name:22}{seconds * 1e6:8.0f} us {seconds / best[0]:6.2f}x")


if __name__ == "__main__":
    main()
