"""Generators that are stored, and cannot be run ahead: they have side effects, or may never end."""

import itertools
import re
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.builtin_values import generators_that_end_by_themselves
from support.oracle import X, check, differences

from s2sgrad import TransformError, grad, hessian, jvp
from s2sgrad.errors import Refusal

PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


def squares(items, log):
    for item in items:
        log.append("gave")
        yield item * item


def swinging(x):
    state = x.copy()
    while True:
        state += 0.1 * np.sin(state[::-1])
        yield state.copy()


def leaves(tree):
    if isinstance(tree, list):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree * tree


@program
def grouped(x, log):
    total = 0.0
    for _, group in itertools.groupby(squares(x, log), lambda item: item > 1):
        log.append("group")
        total += sum(group) ** 2
    return total


@program
def zipped_to_the_longest(x, log):
    return sum(a * b for a, b in itertools.zip_longest(x[:2], squares(x, log), fillvalue=1.0))


@program
def zipped_strictly(x, log):
    return sum(a * b for a, b in zip(squares(x, log), squares(x[::-1], log), strict=True))


@program
def teed(x, log):
    first, second = itertools.tee(squares(x, log))
    next(second)
    return sum(a * b for a, b in zip(first, second, strict=False))


@program
def endless(x, log):
    states = swinging(x)
    start = next(states)
    return sum(start @ next(states) for _ in range(3)) + isinstance(states, types.GeneratorType) * x[0]


@program
def cycled(x, log):
    items = itertools.cycle(x)
    return sum(next(items) ** k for k in range(6))


@program
def recursive(x, log):
    return sum(k * leaf for k, leaf in enumerate(leaves([x[0], [x[1], [x[2]]], [], x[3]]), 1))


@program
def inside_a_stored_enumerate(x, log):
    pairs = enumerate(squares(x, log), 1)
    k, first = next(pairs)
    log.append("between")
    return k * first + sum(k * item for k, item in pairs)


@program
def inside_a_stored_zip(x, log):
    pairs = zip(squares(x, log), x, strict=True)
    a, b = next(pairs)
    return a * b + sum(a * b for a, b in pairs)


@program
def an_expression_that_sees_later_writes(x, log):
    y, scale = x.copy(), [2.0]

    def scaled(by):
        scale[0] *= by
        return scale[0]

    products = (scaled(a) * b for a in y if a > 0 for b in y[:2])
    first = next(products)
    y[1] = y[2] * first
    return first + sum(products)


@program
def every_kind_of_jump(x, log):
    def wander(a, *factors, gain=2):
        yield a
        for i in range(4):
            if i == 1:
                continue
            for factor in factors:
                log.append(i)
                a = a * factor
                if i == 2:
                    break
                yield sum(a * each for each in factors)
            else:
                yield a * gain
            if i == 3:
                return
        yield 100.0

    steps = wander(x[0], x[1], x[3])
    return next(steps) * sum(k * step for k, step in enumerate(steps)) + next(steps, 3.0)


@program
def wrapped_in_a_loop(x, log):
    items = squares(x, log)
    for _ in range(2):
        items = squares(items, log)
    return next(items) + 1e-2 * sum(items)


@program
def finished_by_an_error_or_by_close(x, log):
    def failing():
        log.append("gave")
        yield x[0] * x[1]
        raise ValueError

    first, second = failing(), squares(x, log)
    total = next(first) * next(second)
    try:
        next(first)
    except ValueError:
        second.close()
    return total * next(first, x[2]) * next(second, x[3])


@pytest.mark.sampled(one_in=2)
@pytest.mark.parametrize("f", PROGRAMS)
def test_each_item_is_computed_when_it_is_asked_for(f):
    check(f, X, [])
    logs = [], []
    f(X, logs[0])
    grad(f)(X, logs[1])
    assert logs[0] == logs[1]


@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("f", PROGRAMS)
def test_forward_mode(f):
    assert_allclose(jvp(f)(X, [], tangents=X)[1], differences(lambda x: f(x, []), X) @ X, rtol=1e-5)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("f", [endless, zipped_to_the_longest])
def test_second_order(f, backend):
    gradient = grad(f)
    slopes = [differences(lambda x, k=k: gradient(x, [])[k], X) for k in range(4)]
    assert_allclose(hessian(f, backend=backend)(X, []), slopes, rtol=1e-5, atol=1e-6)


def test_a_generator_with_a_while_loop_may_be_stepped():
    check(generators_that_end_by_themselves)


def test_a_strict_zip_of_generators_complains_as_pythons_does():
    def f(x, a, b, c):
        log = []
        rows = zip(squares(x[:a], log), squares(x[:b], log), squares(x[:c], log), strict=True)
        return next(rows)[0] + sum(row[2] for row in rows)

    derivative = grad(f)
    for lengths in [(2, 1, 2), (2, 2, 1), (2, 3, 2), (2, 2, 3)]:
        with pytest.raises(ValueError, match="zip") as expected:
            f(X, *lengths)
        with pytest.raises(ValueError, match=re.escape(str(expected.value))):
            derivative(X, *lengths)


def test_a_function_may_be_called_until_it_gives_a_sentinel():
    def f(x):
        size = np.sum(x * x)

        def halved():
            nonlocal size
            size = size / 2
            return size if size > 0.01 else None

        sizes = iter(halved, None)
        return next(sizes) * sum(each * each for each in sizes)

    check(f)


def test_one_that_yields_in_a_handler_is_refused_at_its_line():
    def guarded(x):
        while True:
            try:
                x = x * x[9]
            except IndexError:
                yield x

    def f(x):
        steps = guarded(x)
        return next(steps) * next(steps)

    with pytest.raises(TransformError, match=r"(?s)steps = guarded.*cannot be resumed inside `except`"):
        grad(f)(X)


def test_only_a_derivative_can_step_one():
    _, states = grad(lambda x: (x[0], swinging(x)), has_aux=True)(X)
    with pytest.raises(Refusal, match="list of its items"):
        next(states)
