"""Random simulations that swap, rebind, alias and overwrite arrays, and their judge: the complex step."""

import linecache
import os
import re

import numpy as np
import pytest

import s2sgrad

PROGRAMS = int(os.environ.get("S2SGRAD_FUZZ_PROGRAMS", "40"))


SEED = int(os.environ.get("S2SGRAD_FUZZ_SEED", "0"))


BACKEND = os.environ.get("S2SGRAD_FUZZ_BACKEND", "numpy")


MOVES = [*["P, Q = Q, P"] * 3, "a, b, c = b, c, a", "P = Q.copy()", "P = np.zeros(4)"]


ALIASES = ["P = Q", "P = Q[::-1]", "P = m[I]", "P = k"]


STEPS = [
    *("P = np.sin(V) * V + 0.5 * V", "P = np.tanh(m @ V)", "P = 0.3 * (V @ m) - V", "P = -(V * s) + V * V * 0.5"),
    *("P = 0.5 * V + 0.5 * V", "P = np.array([V[0] * V[1], s, V[2], 1.0])", "P = V * k / (3.0 + np.cos(V))"),
    *("V[1:-1] = 0.5 * V[2:] - V[1:-1] + V[:-2] * s", "V[1:] = -V[1:] + np.sin(V[:-1])", "V[I] = V[I] * V[I]"),
    *("V[:] = 0.5 * V", "V[:2] += V[2:] * V[1:3]", "V[I] -= s * V[I]", "V *= np.cos(V)", "V += 0.1 * V"),
    *("V[1:] = 2.0 * V[1:] - V[:-1]", "V[[0, 2]] = V[:2] * V[2:]", "m[I] -= 0.5 * V * m[I]", "m[I, I] *= np.cos(s)"),
    *("m[1:, 1:] -= 0.3 * np.outer(m[1:, 0], m[0, 1:])", "s = np.sin(s + V @ V)", "s += np.sum(V * V) * 0.1"),
    "s = s * 0.5 + V[I]",
]


BLOCKS = ["for i{0} in range(3):", "for i{0} in range(n):", "if n > 1:", "if (n + I) % 2:"]


def write_program(rng, blocks=BLOCKS):
    statements = rng.sample(MOVES, 3) + rng.sample(STEPS, 6) + rng.sample(ALIASES, rng.random() < 0.4)

    def fill(template, indices):
        fixed = dict(zip("PQ", rng.sample("abc", 2), strict=True))
        choices = {"V": "abc", "I": indices}
        return re.sub(r"\b[VPQI]\b", lambda hole: fixed.get(hole[0]) or rng.choice(choices[hole[0]]), template)

    def block(depth, indices):
        for _ in range(rng.randint(2, 4)):
            if depth < 3 and rng.random() < 0.5 / depth:
                head = fill(rng.choice(blocks).format(depth), indices)
                yield "    " * depth + head
                yield from block(depth + 1, indices + [f"i{depth}"] * 4 * head.startswith("for"))
            else:
                yield "    " * depth + fill(rng.choice(statements), indices)

    start = rng.choice(["a, b, c = x.copy(), np.sin(x), k.copy()", "a, b, c = x, k * s, np.ones(4)"])
    end = fill(rng.choice(["s + V @ V", "np.sum(V * k) * s + V[1]", "np.sum(a * b + c) + m[1, 2] * s"]), ["0"])
    lines = ["def f(x, m, s, k, n):", f"    {start}", *block(1, ["0", "1", "2", "3"]), f"    return {end}", ""]
    return "\n".join(lines)


def load(text, name):
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope = {"__name__": "simulated", "np": np, "s2sgrad": s2sgrad}
    exec(compile(text, name, "exec"), scope)
    return scope["f"]


class Complex:
    """NumPy, except that new arrays can hold the imaginary step."""

    def __getattr__(self, name):
        if name in ("zeros", "ones", "array"):
            return lambda argument: getattr(np, name)(argument, complex)
        return getattr(np, name)


def check_program(text, seed):
    f, stepped = load(text, f"<simulation-{seed}>"), load(text, f"<oracle-{seed}>")
    stepped.__globals__["np"] = Complex()
    numbers = np.random.default_rng(seed)
    transform = [s2sgrad.value_and_grad, s2sgrad.vjp][seed % 2](f, wrt=(0, 1, 2), backend=BACKEND)
    for n in (0, 2, 3):
        point, direction = ([numbers.uniform(-1, 1, shape) for shape in (4, (4, 4), None)] for _ in range(2))
        k = numbers.uniform(-1, 1, 4)
        moved = [*(p + 1e-30j * d for p, d in zip(point, direction, strict=True)), k + 0j]
        expected = stepped(*moved, n)
        args = [point[0].copy(), point[1].copy(), point[2], k]
        value, gradients = transform(*args, n)
        if callable(gradients):
            gradients()
            gradients = gradients()
        slope = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True) if g is not None)
        assert (value, slope) == pytest.approx((expected.real, expected.imag * 1e30), rel=1e-8, abs=1e-9), text
        for position in (0, 1, 3):
            np.testing.assert_allclose(args[position], moved[position].real, 1e-8, 1e-9, err_msg=text)
