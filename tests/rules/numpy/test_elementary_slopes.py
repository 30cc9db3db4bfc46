"""The first two derivatives of the elementary functions against mpmath, where differences in floats cannot judge."""

import cmath
import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from support.rule_checker import define

from s2sgrad import grad, hvp, jvp

SIZES = (1e-200, 1e-20, 1e-8, 0.03, 0.5, 1 - 1e-12, 1.0, 1 + 1e-12, 20.5, 600.25, 1e20, 1e200)
REALS = (0.0, *SIZES, *(-size for size in SIZES))
PAIRS = tuple(itertools.product((1e-200, 1e-20, 0.5, 2.0, -3.0, 1e20, 1e200), repeat=2))
COMPLEX = (
    1e-200j,
    1e-20 + 1e-20j,
    1 + 1e-12j,
    -1 - 1e-12j,
    1e-12 + 1j,
    3 - 1e-30j,
    -3 + 1e-30j,
    20 + 20j,
    1e200 + 1e200j,
)
SAME_NAME = "sqrt exp log log10 sin cos tan sinh cosh tanh".split()  # noqa: SIM905
INVERSE = "sin cos tan sinh cosh tanh".split()  # noqa: SIM905
HOLOMORPHIC = [
    *((getattr(np, name), getattr(cmath, name), getattr(mp, name)) for name in SAME_NAME),
    *((getattr(np, f"arc{name}"), getattr(cmath, f"a{name}"), getattr(mp, f"a{name}")) for name in INVERSE),
]
UNARY = {
    **{op: exact for op, _, exact in HOLOMORPHIC},
    np.reciprocal: lambda x: 1 / x,
    np.square: lambda x: x * x,
    np.cbrt: lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    np.exp2: lambda x: 2**x,
    np.expm1: mp.expm1,
    np.log2: lambda x: mp.log(x, 2),
    np.log1p: mp.log1p,
    np.sinc: mp.sincpi,
    np.i0: lambda x: mp.besseli(0, x),
    math.asinh: mp.asinh,
    math.erf: mp.erf,
    math.erfc: mp.erfc,
    math.gamma: mp.gamma,
    math.lgamma: lambda x: mp.re(mp.loggamma(x)),
}
BINARY = {
    np.divide: lambda x, y: x / y,
    np.power: mp.power,
    np.hypot: mp.hypot,
    np.arctan2: mp.atan2,
    np.logaddexp: lambda x, y: max(x, y) + mp.log1p(mp.exp(-min(abs(x - y), 1e4))),
    np.logaddexp2: lambda x, y: max(x, y) + mp.log(1 + 2 ** -min(abs(x - y), 1e4), 2),
}
FROM_THE_RESULT = (np.tanh, cmath.tanh, np.tan, cmath.tan)
"""Their slopes come from their results, for speed, so where they saturate the error is small only beside 1."""
OSCILLATING = (np.sinc,)
"""NumPy rounds `pi * x`, so far from 0 it computes another function."""


def exact_slopes(function, x):
    """The first two derivatives; `None` unless the function is smooth and, for a real `x`, real."""
    with mp.workdps(560):
        at = mp.mpmathify(x)
        step = min(abs(at) or 1, 1) * mp.mpf(10) ** -45
        try:
            before, here, after = (function(at + side * step) for side in (-1, 0, 1))
        except (ZeroDivisionError, ValueError, OverflowError):
            return None
        if isinstance(x, float) and any(mp.im(value) != 0 for value in (before, here, after)):
            return None
        first, second = (after - before) / (2 * step), (after - 2 * here + before) / step**2
        is_steep = x == 0 and abs(first) > 1e10
        return None if is_steep or abs(second * step) > 1e-10 * (abs(first) + 1) else (complex(first), complex(second))


def mismatches(op, f, cases):
    """`f` is a function of its first argument. A case has the arguments, and the same function in mpmath."""
    gradient, tangent, product = grad(f), jvp(f), hvp(f, unconnected_gradients="zero")
    pushed, wrong, judged = jvp(gradient, unconnected_gradients="zero"), [], 0
    for (x, *rest), function in cases:
        try:
            value = f(x, *rest)
        except (ValueError, ArithmeticError):
            continue
        if not np.isfinite(value) or (value == 0 and abs(x) > 30) or (exact := exact_slopes(function, x)) is None:
            continue
        judged += 1
        found = [(0, np.conj(gradient(x, *rest))), (0, tangent(x, *rest, tangents=1.0)[1])]
        if all(each == 0 or 1e-100 < abs(each) < 1e100 for each in (x, *rest)):  # or the chain rule itself overflows
            found += [(1, np.conj(product(x, 1.0, *rest))), (1, np.conj(pushed(x, *rest, tangents=1.0)[1]))]
        for mode, (order, got) in enumerate(found):
            expected = exact[order].real if mode == 1 or isinstance(x, float) else exact[order]
            slack = 1e-9 * abs(exact[order]) + (1e-15 if op in FROM_THE_RESULT else 1e-300)
            if order:  # its terms may cancel
                slack += 1e-13 * abs(exact[0]) / max(abs(x), 1e-2 if not rest else 0, 1e-100)
            if np.isfinite(expected) and not abs(got - expected) <= slack:
                wrong.append(((x, *rest), mode, got, expected))
    assert judged >= 4
    return wrong


def real_part_of(call, op):
    return define(f"def f(x, *rest):\n    return np.real({call})\n", {"np": np, "op": op})


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("op", UNARY, ids=lambda op: op.__name__)
@np.errstate(all="ignore")
def test_function_of_a_real_number(op):
    points = [x for x in REALS if op not in OSCILLATING or abs(x) < 1e3]
    assert mismatches(op, real_part_of("op(x)", op), [((x,), UNARY[op]) for x in points]) == []


@pytest.mark.sampled(one_in=8)
@pytest.mark.parametrize(
    ("op", "exact"),
    [
        pytest.param(ops[n], ops[2], id=f"{home}.{ops[n].__name__}")
        for ops in HOLOMORPHIC
        for n, home in enumerate(["np", "cmath"])
    ],
)
@np.errstate(all="ignore")
def test_function_of_a_complex_number(op, exact):
    assert mismatches(op, real_part_of("op(x)", op), [((z,), exact) for z in COMPLEX]) == []


@pytest.mark.parametrize("z", [2.0, -2.0, complex(2, 0.0), complex(2, -0.0), complex(-2, 0.0), complex(-2, -0.0)])
def test_slope_along_a_branch_cut_is_that_of_the_side_taken(z):
    def f(z):
        return (cmath.asin(z) + 3 * cmath.acos(z)).imag

    assert grad(f)(z).real == pytest.approx((f(z - -1e-6) - f(z - 1e-6)) / 2e-6)


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("op", BINARY, ids=lambda op: op.__name__)
@np.errstate(all="ignore")
def test_function_of_two_numbers(op, position):
    def along(other, x):
        return BINARY[op](*(x, mp.mpf(other))[:: -1 if position else 1])

    f = real_part_of("op(rest[0], x)" if position else "op(x, rest[0])", op)
    pairs = [pair for pair in PAIRS if op is not np.power or abs(pair[1 - position]) < 1e3]
    assert mismatches(op, f, [(pair, functools.partial(along, pair[1])) for pair in pairs]) == []
