"""Loops over elements become vector loops where that keeps their meaning. Random ones are checked against plain Python.

To run more of them: `S2SGRAD_ELEMENT_SEEDS=100:400 pytest tests/backends/numba/test_native_elements.py`.
"""

import copy
import math
import os
import random

import numpy as np
import pytest
from fuzz.kernels import load_strictly
from support.kernels import Watch, check, native

from s2sgrad.backends.numba.passes import vectorize

pytestmark = pytest.mark.sampled(one_in=3)
pytest.importorskip("numba")

SEEDS = range(*map(int, os.environ.get("S2SGRAD_ELEMENT_SEEDS", "0:4").split(":")))
RANDOM = np.random.default_rng(0)


def upwind(speed, u, steps):
    new = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                slope = u[i, j] - u[i, j - 1] if speed[i, j] > 0.0 else u[i, j + 1] - u[i, j]
                new[i, j] = u[i, j] - speed[i, j] * slope + 0.1 * (u[i + 1, j] - u[i - 1, j])
        u, new = new, u
    return np.sum(u**2)


def product(a, b):
    c = np.empty((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = 0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return np.sum(np.sin(c))


def logarithms(x, out, shift):
    total = 0.0
    for i in range(len(out)):
        out[i] = 2.0 * x[i + shift]
        total += math.log(x[i + shift])
    return total


def running(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += 0.5 * y[i - 1]
    return y[-1]


def on_a_ring(u):
    n, new = len(u), np.empty(len(u))
    for i in range(n):
        new[i] = math.sin(u[(i + 1) % n] - u[i - 2]) * u[i - 1]
    return new @ new


def on_a_torus(u):
    (n, m), energy = u.shape, 0.0
    for i in range(n):
        below = i + 1 if i < n - 1 else 0
        for j in range(m):
            energy += np.tanh(u[i, j] * u[below, j] + u[max(i - 1, 0), (j + 1) % m] * u[i, j - 1])
    return energy


def between_walls(u):
    n, flux = len(u), np.zeros(len(u))
    for i in range(n):
        if i == 0:
            flux[i] = u[i + 1] ** 2
        elif i == n - 1:
            flux[i] = -u[i - 1]
        else:
            flux[i] = u[i + 1] * u[i - 1]
    return np.sum(np.sin(flux))


def along_edges(x, edges, total):
    for k in range(len(edges)):
        total[edges[k, 0]] += math.exp(-((x[edges[k, 0]] - x[edges[k, 1]]) ** 2))
    return total @ total


def counts_vector_loops(monkeypatch):
    made, versions = [], vectorize._versions

    def counted(*args):
        made.append(nodes := versions(*args))
        return nodes

    monkeypatch.setattr(vectorize, "_versions", counted)
    return lambda: sum(map(bool, made))


@pytest.mark.parametrize(
    ("function", "shapes", "rest", "loops"),
    [(upwind, [(4, 21), (4, 21)], [2], 2), (product, [(2, 13), (13, 3)], [], 2), (running, [(20,)], [], 0)],
)
def test_only_independent_trips_run_together(function, shapes, rest, loops, monkeypatch):
    watch, count = Watch(monkeypatch), counts_vector_loops(monkeypatch)
    check(native(function), *(RANDOM.normal(size=shape) for shape in shapes), *rest)
    watch.assert_all_native()
    assert count() == loops


@pytest.mark.parametrize(("function", "rank"), [(on_a_ring, 1), (on_a_torus, 2), (between_walls, 1)])
def test_the_trips_at_the_ends_are_set_aside(function, rank, monkeypatch):
    watch, derivative = Watch(monkeypatch), native(function)
    for length in (2, 3, 5, 17, 40):
        check(derivative, RANDOM.normal(size=[length] * rank))
    watch.assert_all_native()
    source = derivative.source_for(np.ones([5] * rank))
    assert source.count("seldom()") >= 3  # the two ends, and the loop for short grids
    assert "wrapped_later" not in source


def test_indices_from_an_array_are_gathered_and_checked(monkeypatch):
    count, derivative = counts_vector_loops(monkeypatch), native(along_edges)
    x, edges = RANDOM.normal(size=9), RANDOM.integers(-9, 9, size=(30_000, 2))
    check(derivative, x, edges, np.zeros(9))
    assert count() == 2
    for bad in (9, -10, 2**40):
        edges[20_000, 1] = bad
        own, plain = np.zeros((2, 9))
        with pytest.raises(IndexError):
            along_edges(x, edges, plain)
        with pytest.raises(IndexError):
            derivative(x, edges, own)
        np.testing.assert_array_equal(own, plain)


def test_errors_and_indices_from_the_end_are_pythons():
    derivative, x = native(logarithms), np.linspace(1.0, 2.0, 40)
    for length, shift in [(40, 0), (40, -3), (3, 1)]:
        check(derivative, x, np.zeros(length), shift)
    for values, shift, error in [(x, 5, IndexError), (1.5 - x, 0, ValueError)]:
        own, plain = np.zeros((2, 40))
        with pytest.raises(error):
            logarithms(values, plain, shift)
        with pytest.raises(error):
            derivative(values, own, shift)
        np.testing.assert_array_equal(own, plain)


class Writer:
    ROUND_THE_ENDS = (
        *("({0} + 1) % {1}", "({0} - 1) % {1}", "({0} + 2) % {1}", "{0} - 1", "{0} - 2", "({0} + k) % {1}"),
        *("max({0} - 1, 0)", "min({0} + 1, {1} - 1)", "{0} + 1 if {0} < {1} - 1 else 0", "abs({0} - 1)"),
    )
    LOOKED_UP = ("p[{0}]", "p[p[{0}]]", "abs(p[{0}]) // 2 + 1", "int(0.4 * {0})")
    AT_THE_ENDS = ("{0} == 0", "{0} != {1} - 1", "0 < {0} < {1} - 1", "{0} == 0 or {0} >= {1} - 2", "{0} == k")

    def __init__(self, seed):
        self.random, self.is_whole, self.looks_up = random.Random(seed), False, False

    def index(self, counters, length):
        """`i` runs along the first axis, and `j` along the second."""
        own = [name for name in counters if name == {"n": "i", "m": "j"}[length]]
        if not own or self.random.random() < 0.1:
            return self.random.choice(["0", "-1", "k", *counters])
        shifted = self.ROUND_THE_ENDS if self.is_whole else ("{0} - 1", "{0} + 1") * 2
        forms = (*["{0}"] * 6, *shifted, "{1} - 1 - {0}", *self.LOOKED_UP * self.looks_up)
        return self.random.choice(forms).format(*own, length)

    def element(self, counters, names):
        name = self.random.choice(names)
        return f"{name}[{', '.join(self.index(counters, length) for length in {'u': 'n', 'w': 'm'}.get(name, 'nm'))}]"

    def number(self, counters, depth):
        if depth == 0:
            others = ["0.3", "t", f"0.1 * {counters[-1]}"]
            return self.random.choice(others) if self.random.random() < 0.2 else self.element(counters, self.read)
        forms = ["({} + {})", "({} - {})", "({} * {})", "math.tanh({})", "math.exp(-{} ** 2)", "max({}, 0.137)"]
        forms += ["({} if {} > 0.137 else {})", "np.log(1.0 + {} ** 2)"]
        return self.random.choice(forms).format(*(self.number(counters, self.random.randrange(depth)) for _ in "abc"))

    def block(self, counters):
        lines = []
        for _ in range(self.random.randint(1, 2)):
            chance, value = self.random.random(), self.number(counters, 2)
            if len(counters) == 1 and chance < 0.5:
                start, end = self.random.choice([([], []), (["s = 0.0"], [f"t = s * {value}"]), ([], [])])
                lines += [*start, *self.loop(counters), *end]
            elif chance > 0.75 and self.is_whole:
                name = self.random.choice(counters)
                test = self.random.choice(self.AT_THE_ENDS).format(name, {"i": "n", "j": "m"}[name])
                lines += [f"if {test}:", *indented(self.block(counters)), "else:", *indented(self.block(counters))]
            elif chance > 0.85:
                lines += [f"if {self.random.choice([value, 'k - 1'])} > 0.137:", *indented(self.block(counters))]
            else:
                target = self.random.choice(["s", "c", *[self.element(counters, self.written)] * 5, "t"])
                lines.append(f"{target} {'+=' if target == 'c' else self.random.choice(['=', '+=', '-='])} {value}")
        return lines

    def loop(self, counters):
        name = self.random.choice([each for each in "ij" if each not in counters])
        limits = self.random.choice(
            ["1, {0} - 1"] * 4 + ["{0} - 2, 0, -1", "1, {0} - 1, 2", "{0} - 2, 0, -2", "{0} - 1"]
        )
        limits = self.random.choice(["{0}", "{0}", "{0} - 1, -1, -1"]) if self.is_whole else limits
        body = ["t = 0.2"] * (not counters) + self.block([*counters, name])
        return [f"for {name} in range({limits.format({'i': 'n', 'j': 'm'}[name])}):", *indented(body)]

    def sweep(self):
        names = self.random.sample(["a", "b", "out", "u", "w"], 5)
        self.is_whole, self.looks_up = self.random.random() < 0.5, self.random.random() < 0.3
        self.written, self.read = names[:2], [*names[2:] * 3, *names[:1], "x"]
        return [*self.loop([]), *self.random.choice([[], [], ["a, b = b, a"]])]

    def program(self):
        start = ["n, m = x.shape", "a, b, u, w, s, c = x.copy(), 0.5 * x, x[:, 0] + 1.0, 1.0 * x[1], 0.0, 0"]
        body = [*self.sweep(), "for _ in range(k):", *indented(self.sweep())]
        end = "return np.sum(a * b + out * x) + u @ u + w @ w + s + c"
        return "import math\nimport numpy as np\ndef f(x, out, k, p):\n" + "\n".join(indented([*start, *body, end]))


def indented(lines):
    return [f"    {line}" for line in lines]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_loops_compute_what_python_does(seed, tmp_path, monkeypatch):
    watch, generator = Watch(monkeypatch), np.random.default_rng(seed)
    function = load_strictly(Writer(seed).program(), tmp_path, monkeypatch, checked=seed % 2)
    derivative = native(function)
    for n, k in [(3, 1), (6, 2), (20, 2), (5, -2)]:
        x, out, direction = (0.3 * generator.normal(size=(n, n)) for _ in range(3))
        own, plain, p = copy.deepcopy(out), copy.deepcopy(out), generator.integers(-n, n, size=n)
        value, gradient = derivative(x, own, k, p)
        assert value == pytest.approx(function(x, plain, k, p), rel=1e-9)
        np.testing.assert_allclose(own, plain, rtol=1e-9, atol=1e-12)
        above, below = (function(x + step * direction, out.copy(), k, p) for step in (1e-7, -1e-7))
        assert np.vdot(gradient, direction) == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-5)
    assert [kernel.failure for kernel in watch.kernels if kernel.failure] == []
    assert watch.in_python == []
