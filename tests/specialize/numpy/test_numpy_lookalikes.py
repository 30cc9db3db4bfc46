"""Objects that look like arrays and mean something else by an operator or a method: right, or refused."""

import numpy as np
import pytest
from support.rule_checker import define, differences

import s2sgrad

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(5, 3)), index=[7, 3, 9, 1, 4], columns=["a", "b", "y"])
TABLE["gaps"] = [1.0, np.nan, 2.0, np.nan, 0.5]
TABLE["count"] = [1, 2, 3, 4, 5]
W = np.array([0.7, -1.3])


def function(expression, *steps):
    body = "".join(f"    {line}\n" for line in [*steps, f"return {expression}"])
    return define(f"def f(w, df):\n{body}", {"np": np, "pd": pd, "TABLE": TABLE})


def assert_right(f, *rest):
    value, gradient = s2sgrad.value_and_grad(f)(W, *rest)
    np.testing.assert_allclose(value, f(W, *rest), rtol=1e-12)
    expected = differences(lambda w: np.sum(np.asarray(f(w, *rest))), [W], 0, 1e-6)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    "expression",
    [
        "np.mean((df['a'] * w[0] + w[1] - df['y']) ** 2)",
        "((df[['a', 'b']] @ w - df.y) ** 2).mean()",
        "np.sum(np.log1p(np.exp(-TABLE.y * np.dot(TABLE[['a', 'b']], w))))",
        "(df[['a', 'b']].dot(w) - df['count']).abs().sum()",
        "(w[0] * df.gaps + w[1]).sum() + np.mean(w[1] * df.gaps)",
        "(df.a * w[0] + df.b).std() + np.std(df.a * w[1] + df.b)",
        "w[0] * np.log(df['count']) - (df.y - df.y.mean()) * w[1]",
        "(df.a * w[0]).values[1] + (df.b * w[1]).to_numpy()[2] + np.asarray(df.y * w[0]).std()",
        "np.where(df.a > 0, w[0] * df.b, w[1]).std() + np.linalg.norm(df.y - w[0])",
        "df[['a', 'b']].to_numpy() @ w + df['y'].values * w[0]",
        "(df.a * w[0]) @ (df.b + w[1])",
        "df[['a', 'b']] * w",
        "w * np.argmax(w[0] * df.gaps) + w**2 * (w[0] * df.gaps).argmin()",
        "w * np.any(0 * w[0] * df.gaps) + w * np.all(w[0] * df.gaps) + w**2 * (0 * w[1] * df.gaps).any()",
        "w * np.round(w[0] * df.gaps).sum() + w**2 * (1.01 * w[1] * df.gaps).round(1).mean()",
        "np.sum(w[0] * np.arange(5.0)[np.argsort(w[0] * df.a)] * np.arange(5))",
        "np.mean(np.polynomial.polynomial.polyval(df.gaps, w) - df.y) + np.mean(np.add.accumulate(w[0] * df.gaps))",
        "np.mean(np.modf(w[0] * df.gaps)[0]) + np.sum(np.ldexp(w[1] * df.gaps, 2))",
        "np.interp(w[0], df['count'] - 2, df.y) + np.average(df.a, weights=np.exp(w[1] * df.b))",
    ],
)
def test_constant_pandas_data_beside_a_source(expression):
    assert_right(function(expression), TABLE)


@pytest.mark.parametrize(
    "expression",
    [
        "(w[0] * df.a)[3]",
        "np.sum(w[0] * df.a[1:] - df.a[:-1])",
        "np.sum(w[0] * df.a * df.b.sort_index())",
        "(df[['a', 'b']] * w).mean().sum()",
        "np.cumsum(w[0] * df.gaps).sum()",
        "(w[0] * df.a).shift(1).sum()",
        "w[0] * (df[['a', 'b']] * w).any().sum()",
        "sum([w[0] * df.a, w[1] * df.b[::-1]]).std()",
        "np.sum(pd.Series(w) ** 2)",
    ],
)
def test_what_pandas_means_differently(expression):
    assert_right(function(f"np.nansum({expression})"), TABLE)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make", [np.matrix, lambda a: np.ma.masked_greater(a, 2.5), pd.DataFrame], ids=["matrix", "masked", "table"]
)
@pytest.mark.parametrize("expression", ["np.sum((a * b) ** 2)", "np.mean(np.sin(b) * a)", "np.sum(np.dot(b, a) * a)"])
def test_other_kinds_of_array(make, expression):
    f = define(f"def f(a, b):\n    return np.asarray({expression}).sum()\n", {"np": np})
    plain, odd = np.array([[0.5, 1.0], [-1.0, 2.0]]), make(np.array([[1.0, 2.0], [3.0, 4.0]]))
    with pytest.raises(s2sgrad.TransformError):
        s2sgrad.grad(f, wrt=1)(plain, odd)
    try:
        gradient = s2sgrad.grad(f)(plain, odd)
    except s2sgrad.TransformError:
        return
    np.testing.assert_allclose(gradient, differences(lambda a: f(a, odd), [plain], 0, 1e-6), rtol=1e-6)
