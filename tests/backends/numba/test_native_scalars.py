"""Each op on numbers gives in a kernel what it gives in Python: the value, the sign of a zero, the class, the error.

One kernel holds all the ops for a pair of classes, and each call runs one op on one pair of values.
"""

import itertools
import math
import runpy

import numpy as np
import pytest
from support.kernels import Watch

import s2sgrad

pytest.importorskip("numba")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def each(form, names):
    return [form.format(name) for name in names.split()]


OF_TWO = [
    *each("a {} b", "+ - * / // % ** & | ^ << >> < <= == != and or"),
    *each("{}(a, b)", "min max"),
    *each("np.{}(a, b)", "fmod maximum minimum fmax fmin copysign hypot arctan2 logaddexp logaddexp2"),
    *each("np.{}(a, b)", "floor_divide remainder divide float_power logical_xor"),
    *each("math.{}(a, b)", "fmod pow atan2 hypot copysign"),
]
OF_ONE = [
    *("-a", "+a", "~a", "not a", "a**2", "a**3", "a**-2", "a**0", "a**0.5", "a * -1", "a - 1", "a // -3", "a % -3"),
    *each("{}(a)", "abs bool int float round np.int64 np.float32 np.float64 np.bool_"),
    *each("np.{}(a)", "sign square reciprocal floor ceil trunc rint fabs sqrt cbrt signbit isnan"),
    *each("np.{}(a)", "exp exp2 expm1 log log2 log10 log1p tan tanh cosh arcsin arccosh arctanh"),
    *each("math.{}(a)", "floor ceil trunc sqrt cbrt exp exp2 expm1 log log2 log1p sin asin acosh"),
    *each("math.{}(a)", "atanh asinh sinh erfc gamma lgamma isinf degrees"),
]
ON_ARRAYS = [
    *each("a {} b", "+ - * / // % ** & < =="),
    *each("a**{}", "0 2 7 -1 -3 0.5 -0.5 1.5 2.25"),
    *each("np.{}(a)", "exp expm1 log log1p tanh sign abs round cumsum cumprod diff"),
    *each("np.{}(a + b[::-1], keepdims=True)", "sum prod mean max min any all var"),
    *("np.fmod(a, b)", "np.clip(a, b, 3)", "np.where(b, a, -1)", "a.astype(np.int64)", "np.outer(a, b) @ b"),
]
REALS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 7.25, 2.0**53, 1e-30, -1e30, math.inf, -math.inf, math.nan]


def values_of(cls):
    dtype = np.dtype(cls)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        return np.array([*REALS, np.finfo(dtype).max, -np.finfo(dtype).smallest_subnormal], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    wanted = [0, 1, 2, 3, 7, 40, -1, -2, -7, 2**53 + 1, low, low + 1, high]
    return np.array([n for n in dict.fromkeys(wanted) if low <= n <= high], dtype)


PROGRAM = """
import math
import numpy as np

def program(first, second, i, j, which):
    a, b = {operands}
    {results}, = {starts},
{cases}
    return dict({named})
"""
LOOP = "    for _ in range(len(first) // 99 + 1):\n"


def load(path, operands, targets, *, apart):
    """The ops stand in one loop, or `apart` in a loop each. Those whose results are alike set the same variable."""
    cases = [
        f"        if which == {n}:\n            {name} = {text}\n" for n, (text, name) in enumerate(targets.items())
    ]
    names = sorted(set(targets.values()))
    fields = {
        "results": ", ".join(names),
        "starts": ", ".join(f"np.zeros(0, '{name[7:]}')" if "arrays" in name else "False" for name in names),
        "cases": LOOP + (LOOP if apart else "").join(cases),
        "named": ", ".join(f"{name}={name}" for name in names),
    }
    path.write_text(PROGRAM.format(operands=operands, **fields))
    return s2sgrad.function(runpy.run_path(str(path))["program"], backend="numba")


def kind_of(result):
    cls = type(result)
    return f"arrays_{result.dtype}" if cls is np.ndarray else f"{cls.__module__}_{cls.__name__}"


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        return type(error)


def agree(text, found, right):
    if isinstance(right, type) or type(found) is not type(right):
        return found is right
    dtype = np.asarray(right).dtype
    if np.asarray(found).dtype != dtype or dtype.kind != "f":
        return np.asarray(found).dtype == dtype and np.array_equal(found, right)
    is_either_zero = any(name in text for name in ("np.max", "np.min", "fmax", "fmin", "clip"))  # as in NumPy
    signs_differ = np.any((right == 0) & (np.signbit(found) != np.signbit(right))) and not is_either_zero
    limits = np.finfo(dtype)
    return np.allclose(found, right, rtol=64 * limits.eps, atol=limits.tiny, equal_nan=True) and not signs_differ


def compare_with_python(folder, monkeypatch, expressions, operands, first, second):
    expected, targets = {}, {}
    for text in expressions:
        plain = eval(f"lambda first, second, i, j: (lambda a, b: {text})({operands})")
        pairs = itertools.product(range(len(first)), range(1 if text in OF_ONE else len(second)))
        if text in ("a ** b", "a << b") and second.dtype == int:  # Python would fill the memory with digits
            pairs = [(i, j) for i, j in pairs if second[j] < 99]
        outcomes = {pair: outcome(plain, first, second, *pair) for pair in pairs}
        expected[text] = {pair: right for pair, right in outcomes.items() if type(right) is not complex}
        if kinds := {kind_of(right) for right in expected[text].values() if not isinstance(right, type)}:
            targets[text] = "_or_".join(sorted(kinds))

    watch = Watch(monkeypatch)
    load(folder / "apart.py", operands, targets, apart=True).source_for(first, second, 0, 0, 0)
    reports = sorted(watch.loops, key=lambda loop: loop.origin.span.line)
    compiled = {text: name for (text, name), loop in zip(targets.items(), reports, strict=True) if loop.compiled}
    assert len(compiled) > len(targets) / 2

    watch.loops.clear()
    native, wrong = load(folder / "together.py", operands, compiled, apart=False), []
    for which, (text, name) in enumerate(compiled.items()):
        for (i, j), right in expected[text].items():
            found = outcome(native, first, second, i, j, which)
            found = found if isinstance(found, type) else found[name]
            if not agree(text, found, right):
                wrong.append(f"{text} of {first[i]!r}, {second[j]!r}: {found!r}, not {right!r}")
    assert [loop.compiled for loop in watch.loops] == [True]
    assert len(watch.in_python) < sum(len(expected[text]) for text in compiled) / 2
    assert not wrong, "\n".join(wrong)


def read(cls, array, index):
    element = f"{array}[{index}]"
    return element if issubclass(cls, np.generic) else f"{cls.__name__}({element})"


PAIRS = [
    *((cls, cls) for cls in (float, int, np.float64, np.float32, np.int64, np.int8, np.uint8, np.bool_)),
    *((int, float), (np.int32, np.float32), (np.uint32, np.int16), (np.uint8, int), (np.float32, float)),
]


@pytest.mark.sampled(one_in=40)
@pytest.mark.parametrize(("first", "second"), PAIRS, ids=lambda cls: f"{cls.__module__[:2]}_{cls.__name__}")
def test_numbers_of_one_class_each(first, second, tmp_path, monkeypatch):
    a, b, expressions = read(first, "first", "i"), read(second, "second", "j"), OF_TWO + OF_ONE * (first is second)
    compare_with_python(tmp_path, monkeypatch, expressions, f"{a}, {b}", values_of(first), values_of(second))


@pytest.mark.sampled(one_in=10)
@pytest.mark.parametrize(
    ("cls", "other"), [(np.int64, "0.5"), (int, "0.5"), (np.uint8, "0.5"), (np.int8, "5"), (np.bool_, "5")]
)
def test_a_number_whose_class_varies(cls, other, tmp_path, monkeypatch):
    a, b = f"{read(cls, 'first', 'i')} if i else {other}", read(cls, "second", "j")
    expressions, values = [*OF_TWO[:21], *OF_ONE[:18]], values_of(cls)
    compare_with_python(tmp_path, monkeypatch, expressions, f"{a}, {b}", np.r_[values[:1], values], values)


@pytest.mark.sampled(one_in=10)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_whole_arrays(dtype, tmp_path, monkeypatch):
    values = np.repeat(values_of(dtype), 2).reshape(-1, 2)
    values[:, 1] = 1
    compare_with_python(tmp_path, monkeypatch, ON_ARRAYS, "first[i], second[j]", values, values)
