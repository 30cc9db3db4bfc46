"""Time and check programs that change their arguments, so that each call needs new ones."""

import time
from collections import namedtuple

import numpy as np

Timed = namedtuple("Timed", "first best result")


def timed(run, make, seconds=0.4):
    """`make` takes a generator and gives the arguments."""
    times, deadline = [], None
    while len(times) < 2 or time.perf_counter() < deadline:
        args = make(np.random.default_rng(0))
        start = time.perf_counter()
        result = run(*args)
        times.append(time.perf_counter() - start)
        deadline = deadline or time.perf_counter() + seconds
    return Timed(times[0], min(times[1:]), result)


def mapped(function, nest):
    if isinstance(nest, dict):
        return {key: mapped(function, item) for key, item in nest.items()}
    return [mapped(function, item) for item in nest] if isinstance(nest, list) else function(nest)


def leaves(nest):
    found = []
    mapped(found.append, nest)
    return found


def check_slope(function, make, gradient, step=1e-7):
    """Compare the gradient in the first argument with a central difference, along one random direction."""
    rng = np.random.default_rng(1)
    direction = [leaf * rng.normal(size=np.shape(leaf)) for leaf in leaves(make(np.random.default_rng(0))[0])]

    def moved(distance):
        source, *others = make(np.random.default_rng(0))
        parts = iter(direction)
        return function(mapped(lambda leaf: leaf + distance * next(parts), source), *others)

    slope = sum(np.vdot(d, part) for d, part in zip(leaves(gradient), direction, strict=True))
    np.testing.assert_allclose(slope, (moved(step) - moved(-step)) / (2 * step), rtol=1e-3)
