"""Every entry of the registry against plain execution and central differences, and exact slopes at special points."""

import collections
import dataclasses
import importlib
import math

import numpy as np
import pytest
from rule_checker import Trial, check, define, is_inexact, leaves
from scipy import special

import s2sgrad
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.registry import FAMILIES, REGISTRY, Composite, Custom, Cut, Elementwise
from s2sgrad.rules.samples import call, normal
from s2sgrad.runtime.provenance import name_of

for library in FAMILIES:
    importlib.import_module(library)


@dataclasses.dataclass
class Point:
    x: float
    y: float


ENTRIES = [entry for entry in REGISTRY if not isinstance(entry, Custom) and not getattr(entry, "declared", False)]
OWN_SAMPLES = {dataclasses.replace: [call(Point(normal(), normal(2)), x=normal())]}


def label(op):
    if isinstance(op, (Method, Attribute)):
        return f"ndarray.{op.name}"
    return f"{op[0].__name__}.{op[1]}" if isinstance(op, tuple) else name_of(op)


def is_flat(entry):
    return isinstance(entry, Cut) or (isinstance(entry, Elementwise) and not any(entry.partials.values()))


def samples_of(entry):
    return entry.samples or OWN_SAMPLES.get(entry.op, [])


def trials():
    counts = collections.Counter()
    for entry in ENTRIES:
        for n, sample in enumerate(() if is_flat(entry) else samples_of(entry)):
            if entry.op == (collections.deque, "__delitem__") and isinstance(sample.args[1], slice):
                continue
            counts[name := label(entry.op)] += 1
            single = n == (1 if isinstance(entry, Elementwise) else 0)
            yield pytest.param(entry, sample, single, id=f"{name}-{counts[name]}")


@pytest.mark.parametrize(("entry", "sample", "single"), list(trials()))
def test_rule(entry, sample, single):
    if entry.op is math.fsum and not isinstance(sample.args[0], list):
        pytest.xfail("the sum of an array is a NumPy float, not Python's")
    writes = isinstance(entry, Composite) and not entry.typed
    check(entry.op, sample, writes=writes, single=single and not getattr(entry, "structural", False))


def test_every_rule_has_samples():
    assert [label(entry.op) for entry in ENTRIES if not is_flat(entry) and not samples_of(entry)] == []


def float_results(entry):
    """The first of some simple calls that the op accepts, if that gives floats."""
    for sample in (call(normal(3, 3)), call(normal()), call(normal(3), normal(3)), call(normal(), normal())):
        try:
            trial = Trial(entry.op, sample)
        except (TypeError, ValueError, AttributeError, IndexError):
            continue
        return trial if leaves(trial.result(*trial.points)) else None
    return None


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if is_flat(e) and getattr(e, "pure", True)], ids=lambda entry: label(entry.op)
)
def test_op_without_a_gradient_gives_none(entry):
    if (trial := float_results(entry)) is not None:
        wrt = tuple(range(len(trial.points)))
        assert s2sgrad.grad(trial.result, wrt)(*trial.points) == (None,) * len(wrt)


inf, nan = math.inf, math.nan
SPECIAL_POINTS = [
    ("abs(x)", 0.0, 0.0),
    ("np.abs(x)", [0.0, -2.0], [0, -1]),
    ("np.abs(x)", [0j, 3 + 4j], [0, 0.6 + 0.8j]),
    ("np.hypot(x, 0.0)", [0.0, -2.0], [0, -1]),
    ("np.linalg.norm(x)", [0.0, 0.0], [0, 0]),
    ("np.linalg.norm(x, 1)", [0.0, -2.0], [0, -1]),
    ("np.linalg.norm(x, 3)", [0.0, 0.0], [0, 0]),
    ("np.linalg.norm(x, np.inf)", [2.0, -2.0, 1.0], [0.5, -0.5, 0]),
    ("np.std(x)", [0.1, 0.1, 0.1], [0, 0, 0]),
    ("np.maximum(x, 0.0)", [-1.0, 0.0, 1.0], [0, 0.5, 1]),
    ("np.minimum(0.0, x)", [-1.0, 0.0, 1.0], [1, 0.5, 0]),
    ("np.fmax(x, np.nan)", [1.0], [1]),
    ("np.max(x)", [2.0, 1.0, 2.0], [0.5, 0, 0.5]),
    ("np.max(x)", [2.0, nan], [nan, nan]),
    ("max(x[0], x[1])", [2.0, 2.0], [1, 0]),
    ("np.clip(x, 0.0, 1.0)", [-1.0, 0.0, 1.0, 2.0], [0, 1, 1, 0]),
    ("np.sort(x)[0]", [1.0, 1.0], [1, 0]),
    ("math.sqrt(x)", 0.0, inf),
    ("math.asin(x)", 1.0, inf),
    ("np.log(x)", [0.0, -2.0], [inf, -0.5]),
    ("np.sqrt(x) ** 2", [0.0], [nan]),
    ("np.where(x > 0, np.sqrt(x), 0)", [-1.0, 0.0, 4.0], [0, 0, 0.25]),
    ("np.maximum(np.log(x), 0.0)", [0.0, 2.0], [0, 0.5]),
    ("x ** np.arange(3)", [0.0, 0.0, 0.0], [0, 1, 0]),
    ("0.0 ** x", [1.0, 2.0], [0, 0]),
    ("7.0 % x", [2.0], [-3]),
    ("np.prod(x)", [2.0, 0.0, 3.0], [0, 6, 0]),
    ("np.prod(x)", [0.0, 0.0, 3.0], [0, 0, 0]),
    ("np.cumprod(x)", [2.0, 0.0, 3.0], [1, 8, 0]),
    ("np.linalg.det(x)", [[1.0, 2.0], [2.0, 4.0]], [[4, -2], [-2, 1]]),
    ("np.linalg.cholesky(x)", [[1.0, 7.0], [0.0, 1.0]], [[0.5, 0], [1, 0.5]]),
    ("np.sinc(x)", [0.0], [0]),
    ("np.expm1(x)", [-45.0], [math.exp(-45)]),
    ("np.tanh(x)", [-900.0, 900.0], [0, 0]),
    ("1 / (1 + np.exp(-x))", [-900.0, 0.0, 900.0], [0, 0.25, 0]),
    ("np.logaddexp(x, 0.0)", [-inf, -900.0, 0.0, 900.0], [0, 0, 0.5, 1]),
    ("special.expit(x)", [-900.0, 45.0, 900.0], [0, math.exp(-45), 0]),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("expression", "point", "slope"), SPECIAL_POINTS)
def test_slope_at_a_special_point(expression, point, slope):
    f = define(f"def f(x):\n    return {expression}\n", {"np": np, "math": math, "special": special})
    gradient = s2sgrad.grad(f)(np.array(point) if isinstance(point, list) else point)
    assert is_inexact(gradient)
    np.testing.assert_allclose(gradient, slope, rtol=1e-13, atol=0)
