"""Every entry of the registry against plain execution and central differences, and exact slopes at special points.

Which samples a run takes is in `sampling.py`.
"""

import math
import sys

import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial import distance
from support import call_checker
from support import rule_checker as checker
from support.entries import ENTRIES, label, may_write, samples_of, trials
from support.op_list import PAGE, is_flat, page
from support.rule_checker import Trial, define, is_inexact, leaves

import s2sgrad
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.registry import Primitive
from s2sgrad.rules.samples import call, normal

ONLY_REAL = ("scipy.stats", "scipy.optimize")


def is_numeric(trial):
    return not getattr(trial.values[0], "structural", False)


@pytest.mark.parametrize(("entry", "sample"), list(trials(40)))
def test_rule(entry, sample):
    checker.check_reverse(Trial(entry.op, sample, may_write(entry)))


@pytest.mark.parametrize(("entry", "sample"), list(trials(32, "forward")))
def test_forward_mode(entry, sample):
    checker.check_forward(Trial(entry.op, sample, may_write(entry)))


@pytest.mark.parametrize(("entry", "sample"), list(trials(320, "second")))
def test_second_order(entry, sample):
    if not (trial := Trial(entry.op, sample, may_write(entry))).points:
        pytest.skip("the op takes only objects")
    checker.check_second_order(trial)


@pytest.mark.parametrize(("entry", "sample"), list(filter(is_numeric, trials(24, "single"))))
def test_single_precision(entry, sample):
    checker.check_single_precision(Trial(entry.op, sample, may_write(entry)))


@pytest.mark.parametrize(("entry", "sample"), list(filter(is_numeric, trials(60, "varied"))))
@pytest.mark.parametrize("change", [checker.as_complex, checker.in_another_layout])
def test_other_arrays(entry, sample, change):
    if change is checker.as_complex and label(entry.op).startswith(ONLY_REAL):
        pytest.skip("complex arguments mean nothing there")
    if (trial := checker.varied(entry.op, sample, may_write(entry), change)) is None:
        pytest.skip("the op does not take them")
    try:
        checker.check_reverse(trial)
    except s2sgrad.TransformError as error:
        if change is checker.as_complex and "complex" in str(error).splitlines()[0]:
            pytest.skip("its rule says that it takes no complex arguments")
        raise
    checker.check_forward(trial)


def is_of_a_library(trial):
    entry = trial.values[0]
    return label(entry.op).startswith(("numpy", "scipy")) and not label(entry.op).startswith("numpy.random")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("entry", "sample"), list(filter(is_of_a_library, trials(240, "spelling"))))
def test_other_spellings_of_the_arguments(entry, sample):
    for spelling in (call_checker.by_keyword, call_checker.by_position, call_checker.with_defaults):
        if (trial := call_checker.respelled(entry.op, sample, spelling)) is not None:
            with checker.noting(spelling.__name__):
                checker.check_reverse(trial)


def can_be_handed_over(trial):
    entry, sample = trial.values
    is_function = callable(entry.op) and not isinstance(entry.op, (Method, Attribute))
    return is_function and is_of_a_library(trial) and call_checker.takes_plain_arguments(sample)


@pytest.mark.parametrize(("entry", "sample"), list(filter(can_be_handed_over, trials(160, "handed over"))))
def test_other_ways_to_call(entry, sample):
    call_checker.check_handed_over(entry.op, sample, call_checker.itself, call_checker.passed_on)


def states_its_tangent(entry):
    return isinstance(entry, Primitive) and bool(entry.linear or entry.multilinear or entry.tangent)


@pytest.mark.parametrize("entry", list(filter(states_its_tangent, ENTRIES)), ids=lambda entry: label(entry.op))
def test_stated_tangent(entry):
    for sample in entry.samples:
        checker.check_stated_tangent(entry, sample)


def test_stand_ins_tell_the_right_types():
    wrong = set()
    for entry in ENTRIES:
        for sample in entry.samples if getattr(entry, "typed", False) and callable(entry.op) else ():
            try:
                checker.check_inferred_type(entry, sample)
            except AssertionError:
                wrong.add(label(entry.op))
    assert not wrong


def test_every_rule_has_samples():
    assert [label(entry.op) for entry in ENTRIES if not is_flat(entry) and not samples_of(entry)] == []


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the page lists the functions that the oldest Python has")
def test_the_list_of_ops_is_current():
    assert PAGE.read_text() == page(), "regenerate docs/ops.md in tests/ with: python -m support.op_list"


def float_results(entry):
    """The first of some simple calls that the op accepts, if that gives floats."""
    for sample in (call(normal(3, 3)), call(normal()), call(normal(3), normal(3)), call(normal(), normal())):
        try:
            trial = Trial(entry.op, sample)
        except (TypeError, ValueError, AttributeError, IndexError):
            continue
        return trial if leaves(trial.value) else None
    return None


@pytest.mark.parametrize(
    "entry", [e for e in ENTRIES if is_flat(e) and getattr(e, "pure", True)], ids=lambda entry: label(entry.op)
)
def test_op_without_a_gradient_gives_none(entry):
    if (trial := float_results(entry)) is not None:
        wrt = tuple(range(len(trial.points)))
        assert s2sgrad.grad(trial.function, wrt)(*trial.points) == (None,) * len(wrt)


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
    ("np.where(x < 0, 1 / (1 + np.exp(-x)), 0)", [-900.0], [0]),
    ("np.logaddexp(x, 0.0)", [-inf, -900.0, 0.0, 900.0], [0, 0, 0.5, 1]),
    ("special.expit(x)", [-900.0, 45.0, 900.0], [0, math.exp(-45), 0]),
    ("special.logsumexp(x)", [-inf, 900.0, 900.0], [0, 0.5, 0.5]),
    ("special.logsumexp(special.logsumexp(x, axis=1))", [[-inf, -inf], [0.0, 0.0]], [[0, 0], [0.5, 0.5]]),
    ("special.logsumexp(np.zeros(2), b=x)", [0.0, 2.0], [0.5, 0.5]),
    ("special.softmax(x)[1]", [-inf, 0.0, 0.0], [0, 0.25, -0.25]),
    ("special.log_softmax(x)[1]", [-inf, 0.0, 0.0], [0, 0.5, -0.5]),
    ("special.xlogy(0.0, x)", [0.0, 2.0], [0, 0]),
    ("special.log_ndtr(x)", [-1e9, 900.0], [1e9, 0]),
    ("stats.expon.logpdf(x, scale=2.0)", [-1.0, 1.0], [0, -0.5]),
    ("np.nansum(x * x)", [nan, 2.0], [0, 4]),
    ("np.nanmean(np.sqrt(x))", [-1.0, 4.0], [0, 0.25]),
    ("np.nanstd(x)", [0.1, nan, 0.1, 0.1], [0, 0, 0, 0]),
    ("np.nanmedian(x)", [nan, 3.0, 1.0], [0, 0.5, 0.5]),
    ("np.median(x)", [nan, 3.0, 1.0], [nan, nan, nan]),
    ("np.nan_to_num(np.sqrt(x))", [-1.0, 4.0], [0, 0.25]),
    ("np.unique(x)", [1.0, 2.0, 1.0], [0.5, 1, 0.5]),
    ("np.maximum.accumulate(x)", [1.0, 0.0, 1.0, 0.0, 2.0], [3, 0, 1, 0, 1]),
    ("np.interp(x, [0.0, 1.0, 2.0], [0.0, 1.0, 4.0])", [-1.0, 0.0, 1.0, 2.0, 3.0], [0, 1, 3, 3, 0]),
    ("np.einsum('ii', np.sqrt(x))", [[4.0, 0.0], [0.0, 4.0]], [[0.25, 0], [0, 0.25]]),
    ("np.linalg.eigh(x)[0]", [[1.0, 0.0], [0.0, 1.0]], [[1, 0], [0, 1]]),
    ("np.linalg.svd(x)[1]", [[2.0, 0.0, 0.0], [0.0, 2.0, 0.0]], [[1, 0, 0], [0, 1, 0]]),
    ("np.nan_to_num(x * x, nan=x[1])", [nan, 3.0], [0, 7]),
    ("np.nanmax(x, axis=1)[1]", [[nan, nan], [1.0, 1.0]], [[0, 0], [0.5, 0.5]]),
    ("np.nansum(np.nanmean(x, axis=1) + np.nanmedian(x, axis=1))", [[nan, nan], [1.0, 3.0]], [[0, 0], [1, 1]]),
    ("np.max(x, axis=1)[1]", [[nan, 1.0], [1.0, 2.0]], [[0, 0], [0, 1]]),
    ("np.max(np.sqrt(x), initial=2.0, where=x > 0)", [-1.0, 4.0], [0, 0.125]),
    ("np.std(x, where=x < 1)", [0.1, 0.1, 0.1, 5.0], [0, 0, 0, 0]),
    ("np.median(np.sqrt(x))", [0.0, 4.0, 9.0], [0, 0.25, 0]),
    ("np.quantile(np.log(x), 1.0)", [0.0, 2.0, 4.0], [0, 0, 0.25]),
    ("np.quantile([1.0, 2.0, 5.0], x)", [0.0, 0.5, 1.0], [2, 6, 6]),
    ("np.sort(np.sqrt(x))[1]", [4.0, 0.0], [0.25, 0]),
    ("np.choose([0, 1], [np.sqrt(x), x])", [4.0, 0.0], [0.25, 1]),
    ("np.interp(1.0, [0.0, 1.0, 2.0], np.sqrt(x))", [0.0, 4.0, 0.0], [0, 0.25, 0]),
    ("np.polyval([1.0, 0.0, 0.0], x)", [0.0], [0]),
    ("np.vander(x, 3)", [0.0], [1]),
    ("np.poly(x)[1]", [[1.0, 0.0], [0.0, 1.0]], [[-1, 0], [0, -1]]),
    ("np.i0(x)", [0.0, 1e-9, 500.0], [0, 5e-10, special.i1(500.0)]),
    ("distance.cdist(x, x)", [[0.0, 0.0], [3.0, 4.0]], [[-1.2, -1.6], [1.2, 1.6]]),
]
NAMES = {"np": np, "math": math, "special": special, "stats": stats, "distance": distance}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("expression", "point", "slope"), SPECIAL_POINTS)
def test_slope_at_a_special_point(expression, point, slope):
    f = define(f"def f(x):\n    return {expression}\n", NAMES)
    gradient = s2sgrad.grad(f)(np.array(point) if isinstance(point, list) else point)
    assert is_inexact(gradient)
    np.testing.assert_allclose(gradient, slope, rtol=1e-13, atol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("expression", "point", "slope"), SPECIAL_POINTS)
def test_forward_slope_at_a_special_point(expression, point, slope):
    f = define(f"def f(x):\n    return np.sum({expression})\n", NAMES)
    x = np.array(point) if isinstance(point, list) else point
    direction = 1.0 + np.arange(np.size(x)).reshape(np.shape(x)) ** 2
    tangent = s2sgrad.jvp(f)(x, tangents=direction)[1]
    np.testing.assert_allclose(tangent, np.sum(np.real(slope) * direction), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.svd(x)[0]",
        "np.linalg.qr(x, 'complete')[0]",
        "np.fft.fftn(x, (2, 4), (0, 0)).real",
        "special.hyp1f1(x, 2.0, 0.5)",
        "distance.cdist(x, x, 'chebyshev')",
    ],
)
def test_a_form_that_the_rule_does_not_handle_is_refused(expression):
    f = define(f"def f(x):\n    return {expression}\n", NAMES)
    with pytest.raises(s2sgrad.TransformError):
        s2sgrad.grad(f)(np.array([[0.5, 0.1], [0.2, 0.9], [0.4, 0.3]]))


@pytest.mark.parametrize(
    "view",
    [
        "np.split(y, 2)[1]",
        "np.array_split(y, [1], axis=1)[0]",
        "np.einsum('ii->i', y)",
        "np.rot90(y)[0]",
        "np.fliplr(y)[:, 0]",
        "np.linalg.matrix_power(y, 1)[0]",
    ],
)
def test_a_write_through_a_view_reaches_its_base(view):
    f = define(f"def f(x):\n    y = x * x\n    part = {view}\n    part *= x[0, 1]\n    return np.sin(y)\n", NAMES)
    checker.check_reverse(Trial(f, call(normal(2, 2))))
