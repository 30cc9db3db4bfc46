"""How cost grows: each measure at a size and at ten times that size, with their ratio.

Usage: python scaling.py [--backend numba] [SECTION ...]

A ratio near 10 is linear, and near 1 is no dependence on that size.
Memory is the peak that `tracemalloc` sees, which counts NumPy's arrays and Python's objects.
"""

import argparse
import functools
import gc
import math
import runpy
import signal
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import s2sgrad

PATIENCE = 45
"""Processor seconds for one comparison, so that an exponential cost is reported and not waited for."""


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def timed(action):
    """Milliseconds, and the result."""
    gc.collect()
    start = time.perf_counter()
    result = action()
    return 1e3 * (time.perf_counter() - start), result


def peak_memory(action):
    """Kilobytes."""
    gc.collect()
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1] / 1e3
    finally:
        tracemalloc.stop()


def compare(title, size, measure):
    print(f"{title}: {size:,} and {10 * size:,}", flush=True)
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        small, large = measure(size), measure(10 * size)
    except TooSlow:
        print(f"    no result in {PATIENCE} s", flush=True)
        return
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    for name in small:
        print(f"    {name:22}{small[name]:12.2f}{large[name]:12.2f}{large[name] / small[name]:9.1f}x", flush=True)


# The cost of transforming


def statements(count):
    forms = ["a = math.sin(a) + 0.5 * b", "b = b * 0.5 + a * x", "a = a / (1.0 + b * b)", "b = math.tanh(b - a)"]
    body = [f"    {forms[n % len(forms)]}" for n in range(count)]
    return ["import math", "def f(x):", "    a = b = x", *body, "    return a + b"]


def call_tree(depth):
    """Inlining all of it would make 2**depth copies. The branch keeps a call from taking as long."""
    helpers = [f"def h{n}(x):\n    return h{n + 1}(0.5 * x) if x > 0.5 else h{n + 1}(x + 0.5)" for n in range(depth)]
    return [*helpers, f"def h{depth}(x):\n    return x * x", "def f(x):\n    return h0(x)"]


def nested(header, depth):
    headers = ["    " * level + header for level in range(1, depth + 1)]
    return ["def f(x):", *headers, "    " * (depth + 1) + "x = x * x", "    return x"]


def early_returns(count):
    """Flat as written, but each statement is reached only through all the tests before it."""
    return [
        "def f(x):",
        *(f"    if x > {count - n}.0:\n        return {n}.0 * x" for n in range(count)),
        "    return x",
    ]


def with_function(lines, measure):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text("\n".join(lines) + "\n")
        return measure(runpy.run_path(str(path))["f"])


def transforming(transform):
    def measure(function):
        decorating, derivative = timed(lambda: transform(function))
        return {"decorator, ms": decorating, "first call, ms": timed(lambda: derivative(0.75))[0]}

    with_function(statements(4), measure)
    compare("statements", 200, lambda size: with_function(statements(size), measure))
    compare("depth of a call tree", 3, lambda size: with_function(call_tree(size), measure))


def nesting(transform):
    def outcome(function):
        try:
            transform(function)(0.75)
        except s2sgrad.TransformError as error:
            return f"refused: {str(error).splitlines()[0]}"
        return "differentiated"

    for title, lines in {
        "9 nested branches": nested("if x > 0.0:", 9),
        "98 nested branches": nested("if x > 0.0:", 98),
        "2 nested loops": nested("for _ in range(1):", 2),
        "20 nested loops": nested("for _ in range(1):", 20),
        "100 early returns": early_returns(100),
        "1,000 early returns": early_returns(1000),
    }.items():
        milliseconds, result = with_function(lines, lambda function: timed(lambda: outcome(function)))
        print(f"{title:26}{milliseconds:12.0f} ms, {result}", flush=True)


# The cost of calling


def reads(x, trips):
    total = 0.0
    for i in range(trips):
        total += x[i] ** 2
    return total


def writes(x, trips):
    y = x.copy()
    for i in range(1, trips):
        y[i] = math.sin(y[i - 1]) * y[i]
    return y[trips - 1]


def appends(x, trips):
    items = [x]
    for _ in range(trips):
        items.append(math.sin(items[-1]) + x)
    return sum(items)


def squares(leaves):
    total = 0.0
    for leaf in leaves:
        total += np.sum(leaf * leaf)
    return total


def squares_by_name(leaves):
    return squares(leaves.values())


def recurrence(x, trips):
    y = x
    for _ in range(trips):
        y = math.sin(y) * x
    return y


def cost_of_calls(transform, function, arguments, size):
    call = functools.partial(transform(function), *arguments(size))
    first = timed(call)[0]
    return {
        "first call, ms": first,
        "warm call, ms": min(timed(call)[0] for _ in range(3)),
        "peak memory, kB": peak_memory(call),
    }


def calling(transform):
    for title, size, function, arguments in [
        ("reads of one element in 100,000", 1000, reads, lambda n: (np.ones(100_000), n)),
        ("length of an array read 1,000 times", 10_000, reads, lambda n: (np.ones(n), 1000)),
        ("writes of one element in 100,000", 1000, writes, lambda n: (np.ones(100_000), n)),
        ("length of an array written 1,000 times", 10_000, writes, lambda n: (np.ones(n), 1000)),
        ("appends to a list", 1000, appends, lambda n: (0.5, n)),
        ("leaves in a list", 1000, squares, lambda n: ([np.ones(3) for _ in range(n)],)),
        ("leaves in a dict", 1000, squares_by_name, lambda n: ({f"w{i}": np.ones(3) for i in range(n)},)),
    ]:
        compare(title, size, functools.partial(cost_of_calls, transform, function, arguments))

    # Tracing the memory of a million trips would take longer than all the rest.
    derivative = transform(recurrence)
    derivative(1.5, 1000)
    compare("trips of a scalar loop", 100_000, lambda n: {"warm call, ms": timed(lambda: derivative(1.5, n))[0]})


def leaking(transform):
    derivative, x = transform(writes), np.ones(3)

    def blocks_after(calls):
        for _ in range(calls):
            derivative(x, 3)
        gc.collect()
        return sys.getallocatedblocks()

    for calls in (10_000, 100_000):
        before = blocks_after(100)
        print(f"growth over {calls:,} calls: {blocks_after(calls) - before} blocks of Python's allocator", flush=True)


SECTIONS = {section.__name__: section for section in (transforming, nesting, calling, leaking)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=f"any of: {', '.join(SECTIONS)}")
    parser.add_argument("--backend", default="numpy")
    options = parser.parse_args()
    for name in options.sections:
        SECTIONS[name](s2sgrad.grad(backend=options.backend))


if __name__ == "__main__":
    main()
