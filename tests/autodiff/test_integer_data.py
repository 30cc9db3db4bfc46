"""Integer and Boolean data beside a source: no rule computes in the dtype that the data is stored in."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support.oracle import X, check, differences
from support.rule_checker import define

from s2sgrad import grad, hessian, jvp

BYTES = np.array([200, 130, 3, 255], np.uint8)
CASES = [
    ("np.arctan2(1e4 * x, k)", np.array([1, 50_000, -70_000, 3], np.int32)),
    ("np.interp(x, [0.0, 1.0, 2.0], k)", np.array([300, 200, 50], np.uint16)),
    ("np.polyval(k, x)", BYTES),
    ("np.polyval(k, x)", np.array([True, False, True, True])),
    ("np.polynomial.chebyshev.chebval(k, x) / 1e6", BYTES),
    ("np.polynomial.legendre.legsub(x, k)", BYTES),
    ("k**x", BYTES),
    ("k[0] ** x", BYTES),
    ("k ** (x / 20)", 10**20),
    ("np.gradient(k, np.cumsum(x))", BYTES),
    ("np.gradient(x, k)", np.array([200, 130, 3, 1], np.uint8)),
    ("np.roll(np.append(x, 1.0), k) * np.arange(5)", np.uint8(2)),
    ("np.polyval(np.polyfit(k, x, 3), 2e6)", np.array([1, 2, 3, 5]) * 1_100_000),
    *(
        (f"special.{name}(k, x / 2)", np.arange(4, dtype=np.uint8))
        for name in ("jv", "yv", "iv", "kv", "eval_legendre", "eval_hermite", "eval_chebyt")
    ),
]


@pytest.mark.parametrize(("expression", "data"), CASES)
def test_integer_data_is_promoted_in_both_modes(expression, data):
    f = define(f"def f(x, k):\n    return np.sum({expression})\n", {"np": np, "special": special})
    check(f, X, data)
    assert_allclose(jvp(f)(X, data, tangents=X)[1], differences(f, X, data) @ X, rtol=2e-6)


@pytest.mark.parametrize(("dtype", "x"), [(np.int8, 100), (np.uint8, 200), (np.int16, 300), (np.int64, 4 * 10**9)])
@pytest.mark.sampled(one_in=2)
def test_an_integer_whose_square_overflows(dtype, x, backend):
    def f(y, xs):
        total = np.sum(np.arctan2(y, xs))
        for i in range(len(xs)):
            total += math.atan2(y[0], int(xs[i]))
        return total

    check(f, np.array([2.0]), np.array([x], dtype), gradient=[2 * x / (x * x + 4)], atol=0, backend=backend)


def test_second_derivative_with_an_unsigned_base():
    def f(x, k):
        return np.sum(k**x)

    base = BYTES.astype(float)
    assert_allclose(hessian(f)(X, BYTES), np.diag(base**X * np.log(base) ** 2), rtol=1e-12)


def test_data_whose_dtype_shows_only_at_run_time():
    def f(x, tables):
        return sum(np.sum(np.arctan2(100 * x, table)) for table in tables)

    check(f, X, [BYTES, X, 3])


def test_a_mask_is_not_copied_to_scale_an_adjoint():
    def f(x, mask):
        return np.sum(np.sin(x * mask))

    assert "1.0 *" not in grad(f).source_for(X, X > 1)
