"""Calls of registered ops at the corners of what NumPy and Python accept."""

import enum

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.oracle import X, check

from s2sgrad import TransformError, grad, vjp
from s2sgrad.errors import Refusal
from s2sgrad.runtime.numbers import as_operand


def test_a_constant_power_that_turns_complex_is_refused(backend):
    def f(x, c):
        total = 0.0
        for i in range(len(x)):
            total += abs(x[i] * c**0.5 + 1)
        return total

    check(f, X, 8.0, backend=backend)
    with pytest.raises(TransformError, match=r"complex\(x\) \*\* y"):
        grad(f, backend=backend)(X, -8.0)


def test_a_negative_base_may_have_a_whole_or_a_complex_power():
    def f(x, c, n):
        return np.sum(np.abs(x * complex(c) ** 0.5 + c**n))

    check(f, X, -8.0, 2.0)


def test_repeat_of_an_empty_array():
    def f(x, y):
        return np.sum(np.repeat(x[:1], len(x) - 1) * y)

    assert grad(f, unconnected_gradients="zero")(np.zeros(0), np.ones(1)).shape == (0,)


def test_insert_at_no_positions():
    check(lambda x: np.sum(np.insert(x, [], 0.0, 0) ** 2))


def test_imaginary_part_of_a_real_number():
    assert vjp(np.imag, unconnected_gradients="zero")(1.0)[1](1.0) == 0.0


def test_einsum_with_starred_lists_of_labels():
    def f(*operands):
        return np.einsum(*operands)

    assert_allclose(grad(f)(np.eye(2), (0, 1), (1, 0)), np.ones((2, 2)))


def test_permuted_of_an_array_in_fortran_order():
    def f(a):
        return np.sum(np.random.default_rng(0).permuted(a.T) * np.arange(12.0).reshape(4, 3))

    check(f, np.arange(12.0).reshape(3, 4))


def test_a_shape_by_keyword_whose_length_shows_at_run_time():
    def f(x):
        late = [np.sin, np.cos][int(x[0] > 10)](x)
        return np.zeros(shape=(late.shape[0], 2)) + x[:, None] ** 2

    check(f)


class Metres(float):
    unit = "m"


class Squaring(float):
    def __rmul__(self, other):
        return other * other


def test_a_subclass_is_an_operand_only_if_it_leaves_arithmetic_alone():
    assert type(as_operand(Metres(2.0))) is float
    assert type(as_operand(X.view(type("Tagged", (np.ndarray,), {"tag": 1})))) is np.ndarray
    for value, method in [(Squaring(2.0), "__rmul__"), (np.ma.array(X), "MaskedArray")]:
        with pytest.raises(Refusal, match=method):
            as_operand(value)


class Level(enum.IntEnum):
    HIGH = 2


class Gain(float, enum.Enum):
    HALF = 0.5


def test_members_of_numeric_enums_are_numbers():
    check(lambda x: np.sum(x * Level.HIGH + Gain.HALF * x**Level.HIGH) + x[Level.HIGH] ** 3)


def test_append_to_an_array_that_was_made_of_no_rows():
    def f(v, n):
        return np.append([v for _ in range(n)], v)[1] ** 2

    for n in (0, 2):
        check(f, X, n)


def test_an_array_of_a_list_that_holds_a_number_only_later():
    def f(x):
        rows = [[x[0], x[1]], [x[2], x[3]]]
        table = np.asarray(rows)
        rows[0] = 0
        return table.ndim * np.sum(np.atleast_2d(table)[1] ** 2)

    check(f)


@pytest.mark.parametrize("op", [lambda a: np.linalg.eigh(a)[1], lambda a: np.linalg.svd(a)[0]])
def test_a_source_with_no_elements(op):
    def f(a):
        return np.sum(op(a))

    assert grad(f, unconnected_gradients="zero")(np.zeros((0, 0))).shape == (0, 0)


def test_the_positions_that_unique_gives_are_constants():
    def f(x):
        values, first, counts = np.unique(x, return_index=True, return_counts=True)
        return np.sum(np.take(x, first) ** 3 * values * counts)

    check(f)
