"""Sources that pass through a pandas Series or DataFrame."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.oracle import at_run_time, check, differences
from support.rule_checker import define

from s2sgrad import TransformError, grad, hessian, jacobian, jvp, value_and_grad, vjp

pd = pytest.importorskip("pandas")

W = np.array([0.7, -1.3, 0.4, 2.0])
TABLE = pd.DataFrame(
    {"g": [0, 1, 1, 0], "x": [1.0, 2.5, 3.0, -1.0], "gaps": [1.0, np.nan, 2.0, 0.5], "town": list("abab")},
    index=[7, 3, 9, 1],
)
NAMES = {
    "np": np,
    "pd": pd,
    "stats": stats,
    "at_run_time": at_run_time,
    "HOURS": pd.date_range("2020-01-01", periods=4, freq="h"),
}

PROGRAMS = {
    "columns": "return (w[df['g']] + w[0] * df['x'] + w[1] * df.gaps).sum()",
    "labels differ": "s = w[0] * df.x; return (s[1:] * np.sin(s[::-1]) - df.gaps.sort_index()).std() + s[3]",
    "fill_value": "s = pd.Series(w); return s.mul(w[0] * df.x, fill_value=2).prod()",
    "a frame of arrays": "t = pd.DataFrame({'a': w**2, 'b': df.x * w, 'c': 'text', 'd': w[0]}); "
    "return t['a'].values * t.b.to_numpy() + t[['b', 'd']].mean(axis=1).values * t['c'].str.len().values",
    "columns are assigned": "t = df.copy(); t['y'] = w[0] * t.x; t['y'] += w; t.loc[t.g == 1, 'x'] = w[2]; "
    "return (t['y'] * t['x']).values",
    "selection": "s = pd.Series(w, df.index) * df.gaps; "
    "return s[s > 0].sum() + s.iloc[2] * s.loc[7] + s.dropna().cumsum().max() + s.fillna(w[1]).diff().abs().mean()",
    "a loop over constant groups": "total = 0.0; for _, rows in df.groupby('g'):; "
    ">total += ((w[0] * rows['x']) ** 2).sum(); return total",
    "groups": "s = w * df.gaps; by = s.groupby(df.town); "
    "return (by.sum() * by.max()).sum() + ((s - by.transform('mean')) ** 2).sum() + by.std().sum()",
    "groups of a frame": "t = df.assign(y=w * df.x); "
    "return t.groupby('town')['y'].mean().values ** 2 + t.groupby('g').sum(numeric_only=True).y.values",
    "time": "s = pd.Series(w, HOURS) ** 2; "
    "return s.rolling(2).mean().var() + s.resample('2h').sum().prod() + s.shift(1).sum()",
    "frames": "t = df[['x', 'gaps']] * w[:2]; t = t.sub(t.mean()).div(df.x * w, axis=0); "
    "return (t**2).sum().sum() + (t.fillna(0) @ w[2:]).clip(upper=w[0]).mean()",
    "numpy reads it": "s = np.maximum(w * df.x, df.gaps.fillna(0)); "
    "return np.where(s > 1, s, 0) + np.std(s) + np.column_stack([s, s**2]).sum(1) + np.zeros_like(s)",
    "joins and sorts": "s = pd.Series(w, name='y'); t = df.merge(s, left_on='g', right_index=True); "
    "return pd.concat([t.y, s.sort_values()]).values * np.arange(8)",
    "cell by cell": "s = pd.Series(0.0, df.index); for label, row in df.iterrows():; "
    ">s.loc[label] = row['x'] * w[row['g']]; return s.apply(lambda v: v * v).values",
    "sums in a loop": "total = 0; for name in ('x', 'gaps'):; >total += w[0] * w[1] * df[name]; return total.std()",
    "from a call at run time": "s = at_run_time(np.multiply, w, df.gaps); "
    "return np.mean(np.exp(s) * (s > 0.9)) + np.sum(s.cummax()) + stats.norm.cdf(s.fillna(0), df.x[::-1]).sum()",
    "products align": "s = pd.Series(w[:2], ['gaps', 'x']).astype(float); t = df[['x', 'gaps']].dropna(); "
    "return (t @ s).sum() + s @ t.cov() @ s",
    "infinities are replaced": "return (w / (df.x - 1)).replace([np.inf, -np.inf], np.nan).sum()",
    "its class is asked": "s = df.x * w; s.name = 'y'; "
    "return s.values * len(s.name) if isinstance(s, pd.Series) and hasattr(s, 'index') else s.columns",
}


def program(text):
    body = "".join(f"    {'    ' + line[1:] if line[0] == '>' else line}\n" for line in text.split("; "))
    return define(f"def f(w, df):\n{body}", dict(NAMES))


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient(name):
    check(program(PROGRAMS[name]), W, TABLE)


@pytest.mark.parametrize("name", ["labels differ", "columns are assigned", "groups"])
def test_tangent(name):
    f = program(PROGRAMS[name])
    slopes = differences(lambda w: np.sum(f(w, TABLE)), W)
    assert_allclose(np.sum(jvp(f)(W, TABLE, tangents=W + 1)[1]), slopes @ (W + 1), rtol=1e-6)


@pytest.mark.parametrize("name", ["columns", "columns are assigned"])
def test_on_numba(name):
    check(program(PROGRAMS[name]), W, TABLE, backend="numba")


def test_a_table_that_is_returned_is_pandas_own():
    f = program("return pd.Series(w[:2] @ np.eye(2, 4), df.index, name='y') * df.x")
    value, gradient = value_and_grad(f)(W, TABLE)
    pd.testing.assert_series_equal(value, f(W, TABLE))
    assert_allclose(gradient, [1, 2.5, 0, 0])
    assert_allclose(vjp(f)(W, TABLE)[1](np.full(4, 2.0)), 2 * gradient)
    pd.testing.assert_series_equal(jvp(f)(W, TABLE, tangents=2 * W)[1], 2 * value)
    for mode in ("forward", "reverse"):
        assert_allclose(jacobian(f, mode=mode)(W, TABLE), np.diag(gradient))


def test_second_order():
    f = program("return ((w * df.gaps) ** 2).sum()")
    assert_allclose(hessian(f)(W, TABLE), np.diag([2, 0, 8, 0.5]))


def test_an_argument_gets_the_column_and_may_change_between_calls():
    table, derivative = TABLE.copy(), grad(program("df['y'] = w * df.x; return (df.y * df.x).sum()"))
    assert_allclose(derivative(W, table), table.x**2)
    assert_allclose(table.y, W * table.x)
    table["x"] *= 2
    assert_allclose(derivative(W, table), table.x**2)


@pytest.mark.parametrize(
    "text",
    [
        "return pd.Series(w, dtype='float32').sum()",
        "return pd.Series(w).ewm(span=2).mean().sum()",
        "return df.assign(y=w).set_index('y').reset_index().y.sum()",
        "s = pd.Series(w); v = s.values; s.iloc[0] = w[1]; return v",
        "t = df.copy(); by = t.groupby('g'); t['y'] = w; return by['y'].sum().values",
        "s = df.x * 1; v = s.values; s.iloc[0] = w[1]; return v",
        "a = w * 1; s = pd.Series(a, copy=False); s.iloc[0] = w[1]; return a",
    ],
)
def test_refusals(text):
    with pytest.raises(TransformError):
        grad(program(text))(W, TABLE)


def test_a_write_that_a_view_from_before_the_call_would_show_is_refused():
    table = pd.DataFrame(np.ones((2, 2)))
    view = table.values

    def f(w):
        table.iloc[0, 0] = w[0]
        return np.sum(view)

    with pytest.raises(TransformError, match="shows its memory"):
        grad(f)(W)


def test_a_series_that_nothing_foretold_is_refused():
    def make(w):
        return pd.Series(w) * [1, np.nan, 1, 1]

    with pytest.raises(TransformError, match="unforeseen"):
        grad(lambda w: np.mean(np.exp(at_run_time(make, w))))(W)
