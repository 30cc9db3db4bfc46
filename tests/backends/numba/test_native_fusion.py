"""Random array programs, fused, against plain NumPy: the value, the writes to arguments, and a slope by differences.

To run more of them: `S2SGRAD_FUSION_SEEDS=100:400 pytest tests/backends/numba/test_native_fusion.py`.
"""

import copy
import os
import random

import numpy as np
import pytest
from fuzz.kernels import load_strictly
from support.kernels import Watch

import s2sgrad

pytest.importorskip("numba")

SEEDS = range(*map(int, os.environ.get("S2SGRAD_FUSION_SEEDS", "0:4").split(":")))
VARIABLES = {"nm": ["a", "b", "out"], "nn": ["s"], "n": ["u", "v"], "m": ["w"], "": ["c"]}
"""By shape. A capital letter in a shape stands for two less than the small one."""
WINDOWS = ["1:-1", "2:", ":-2", "-2:0:-1"]

FORMS = {
    "nm": [
        *("({n}[:, None] * {m})", "np.outer({n}, {m})", "({nm} + {m})", "({nn} @ {nm} / 4)", "{nm}[::-1]"),
        *("{nm}[:, ::-1]", "np.roll({nm}, 1, axis=0)", "np.roll({nm}, -2, 1)", "{nm}[picks]", "np.pad({NM}, 1)"),
        *("np.cumsum({nm}, axis=1)", "({nm} - {nm}.mean(axis=1, keepdims=True))", "({nm}.T * {n}).T"),
        "({nm} + 0.0).reshape(-1).reshape(n, m)",
    ],
    "nn": ["{nn}.T", "({n}[:, None] - {n})", "({nm} @ {nm}.T / 4)", "({nn} * np.eye(n))"],
    "n": [
        *("{nm}.sum(axis=1)", "({nm} @ {m})", "({n} @ {nn})", "{nm}[:, k]", "{nn}[-1]", "{n}[::-1]", "{n}[picks]"),
        *("np.max({nm} + 1e-3 * np.arange(m), axis=1)", "np.roll({n}, k)", "np.diagonal({nn})", "np.cumsum({n})"),
        *("np.concatenate((u[:2], {N}))", "np.linalg.norm({nm} + 3.0, axis=1)", "np.einsum('ij,ij->i', {nm}, {nm})"),
    ],
    "m": ["np.mean({nm}, axis=0)", "({nm}.T @ {n})", "{nm}[k]", "np.var({nm}, axis=0)", "np.ones(m)"],
    "": ["np.mean({nm})", "({n} @ {n})", "{nm}[k, -1]", "{n}[k:].sum()", "np.sum({N})", "{m}[::2].mean()", "0.3"],
    "N": ["{n}[{window}]", "np.diff({n})[1:]", "(u[{window}] - u[{window}] + u[{window}])"],
    "NM": ["{nm}[{window}, {window}]", "(a[{window}, {window}] - a[{window}, {window}] + a[{window}, {window}])"],
}
ANY_SHAPE = [
    *("({x} + {x})", "({x} - 0.5 * {x})", "({x} * {x})", "np.tanh({x})", "np.exp(-{x} ** 2)", "({x} * {})"),
    *("np.log1p({x} ** 2)", "np.sin({x})", "({x} / (1.0 + {x} ** 2))", "(2.0 + {x} ** 2) ** -1.5"),
    *("np.maximum({x}, 0.137)", "np.where({x} > 0.137, {x}, 0.1)"),
]
WRITES = [
    *("{name:nm}[{window}, {window}] {update} {NM}", "{name:n}[{window}] {update} {N}", "{name:nm}[k] {update} {m}"),
    *("{name:nm}[:, k] {update} {n}", "{name:nm}[...] {update} {nm}", "{name:n}[:] {update} {n}", "s[:] {update} s.T"),
    *("{name:n}[1:] {update} {name:n}[:-1]", "{name:nm}[1:] {update} {name:nm}[:-1]", "{name:n}[k] {update} {}"),
    *("s[k + 1 :, k + 1 :] -= 0.3 * np.outer(s[k + 1 :, k], s[k, k + 1 :])", "np.add.at({name:n}, picks, {n})"),
    *("{name:n}[picks] {update} {n}", "{name:nm}[:, k : k + 1] {update} {}", "a, b = b, a", "u, v = v, u", "v = u"),
    *("a = np.tanh({nm})", "u = np.tanh({n})", "w = np.tanh({m})", "c = np.tanh({})", "c = c + 0.1 * {}"),
    *("{name:nm}[b > 0.137] {update} {}", "{name:nm}[v > 0.137] {update} {m}", "c = c + {nm}[a > 0.137].sum()"),
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def fill(self, template, depth, own=None):
        """Each hole names the shape of the expression that goes in it."""
        text, *holes = template.split("{")
        for hole in holes:
            kind, rest = hole.split("}")
            text += self.part(own if kind == "x" else kind, depth) + rest
        return text

    def part(self, kind, depth):
        choose = self.random.choice
        if kind in ("window", "update"):
            return choose(WINDOWS if kind == "window" else ["=", "+=", "-="])
        if kind.startswith("name:"):
            return choose(VARIABLES[kind.removeprefix("name:")])
        if kind in VARIABLES and (depth <= 0 or self.random.random() < 0.25):
            return choose(VARIABLES[kind])
        forms = ANY_SHAPE if depth > 0 and self.random.random() < 0.5 else FORMS[kind]
        return f"({self.fill(choose(forms), depth - 1, kind)})"

    def block(self, count, nesting):
        lines = []
        for _ in range(count):
            if nesting and self.random.random() < 0.3:
                header = self.random.choice(["for k in range(3):", "for k in range(2, 0, -1):", "if k != 1:"])
                lines += [header, *(f"    {line}" for line in self.block(self.random.randint(1, 2), nesting - 1))]
            else:
                lines.append(self.fill(self.random.choice(WRITES), self.random.choice([1, 1, 2])))
        return lines

    def program(self):
        start = ["n, m = x.shape", "a, b, s = x.copy(), 0.5 * x, np.outer(x[:, 0], x[:, 1])"]
        start += ["u, v, w, c = x[:, 0] + 1.0, np.ones(n), 1.0 * x[1], x[0, 0]"]
        end = "return np.sum(a * b + out) + np.sum(s * s) + u @ v + w @ w + c"
        return "import numpy as np\ndef f(x, out, picks, k):\n    " + "\n    ".join([*start, *self.block(3, 2), end])


@pytest.mark.parametrize("seed", SEEDS)
def test_fused_code_computes_what_numpy_does(seed, tmp_path, monkeypatch):
    watch, generator = Watch(monkeypatch), np.random.default_rng(seed)
    function = load_strictly(Writer(seed).program(), tmp_path, monkeypatch, checked=seed % 2)
    derivative = s2sgrad.value_and_grad(function, backend="numba")
    for n, m, k in [(5, 7, 2), (13, 4, -2), (37, 5, 2)]:
        x, out, direction = 0.5 * generator.normal(size=(3, n, m))
        rest = out.copy(), generator.integers(-n, n, n), k
        x, own, plain = x.copy(), copy.deepcopy(rest), copy.deepcopy(rest)
        value, gradient = derivative(x, *own)
        assert value == pytest.approx(function(x, *plain), rel=1e-9)
        np.testing.assert_allclose(own[0], plain[0], rtol=1e-9, atol=1e-12)
        above, below = (function(x + step * direction, *copy.deepcopy(rest)) for step in (1e-7, -1e-7))
        assert np.vdot(gradient, direction) == pytest.approx((above - below) / 2e-7, rel=1e-4, abs=1e-5)
    assert [kernel.failure for kernel in watch.kernels if kernel.failure] == []
    assert watch.kernels
