"""Arithmetic, control flow, calls, indexing, naming, and unconnected arguments."""

import math
import math as m
from math import cos as sin

import numpy as np
import numpy as onp
from casebook import case
from numpy import tanh as squash


def normal(*shapes):
    return lambda r: tuple(r.normal(size=shape) for shape in shapes)


# Arithmetic and broadcasting


@case(lambda r: (1.3, 0.7), wrt=(0, 1))
def every_scalar_operator_on_both_sides(x, y):
    return (2 - x) * (+y) / (3 / x + y / 4) + x**y + 2**-x - (-y) ** 2


@case(lambda r: (7.3, 2.1), wrt=(0, 1))
def modulo_depends_on_the_divisor(x, y):
    return (x % y) ** 2 + (-x % y) * y + (x // y) * x


@case(lambda r: (np.array([-1.5, 0.0, 2.0]),), expect=lambda x: (1 + 2 * x + 3 * x**2,))
def integer_powers_of_zero_and_negative_bases(x):
    total = 0.0
    for k in range(4):
        total = total + np.sum(x**k)
    return total


@case(normal((3, 3)))
def same_variable_on_both_sides(a):
    return np.sum(np.sin(a * a + np.dot(a, a) - a / (2 + a * a)))


@case(normal((3, 1), (1, 4), 4), wrt=(0, 1, 2))
def size_one_axes_broadcast_both_ways(column, row, flat):
    return np.sum(np.sin(column * row + flat) / (2 + column**2))


@case(lambda r: (0.7, np.array(1.2), r.normal(size=(2, 3))), wrt=(0, 1, 2))
def float_and_zero_dimensional_against_a_matrix(s, z, a):
    return np.sum(np.sin(s * a + z) * z)


@case(lambda r: (np.zeros((0, 3)), r.normal(size=3)), wrt=(0, 1))
def broadcast_against_an_empty_array(a, b):
    return np.sum(np.sin(a * b)) + np.sum(b**3)


@case(normal((3, 3)))
def reduction_axis_is_hidden_by_a_square_shape(a):
    centred = a - np.mean(a, axis=1)
    return np.sum(np.sin(centred) * np.sum(a, axis=-1, keepdims=True))


@case(lambda r: (r.normal(size=4).astype(np.float32), 0.5), wrt=(0, 1), tolerance=1e-3)
def float32_survives_python_scalars(x, s):
    return np.sum(np.tanh(x * s + 0.25) ** 3)


# Rebinding and unpacking


@case(lambda r: (0.8, 1.4), wrt=(0, 1))
def arguments_rebound_from_themselves(x, y):
    x = x * y
    y = np.sin(x) * y
    x = x * x + y
    return x * y


@case(normal(3))
def name_rebound_to_another_shape(x):
    y = x[0] * x[1]
    y = y * x
    y = np.outer(y, x)
    y = np.sum(np.sin(y))
    return y * y


@case(lambda r: (0.6, 1.1), wrt=(0, 1))
def tuple_assignment_is_simultaneous(a, b):
    for _ in range(3):
        a, b = b, np.sin(a) * b
    a, b = b, a
    return a * a + 3 * b


@case(normal(5))
def nested_and_starred_unpacking(x):
    first, *middle, last = x
    (a, b), c = (first * last, middle[0]), middle[2]
    return np.sin(a) * b + c**3


@case(lambda r: (0.7,))
def repeated_target_keeps_the_last_value(x):
    a, a = x**2, np.sin(x)
    return a * a


# Branches and loops


@case(lambda r: (np.array([-1.7, -0.4, 0.6, 2.2]),))
def each_iteration_takes_another_branch(x):
    y = 1.0
    for i in range(len(x)):
        if x[i] < -1:
            y = y * x[i]
        elif x[i] < 0:
            y = np.sin(y + x[i])
        elif x[i] < 1:
            pass
        else:
            y = y * y * x[i]
    return y


@case(lambda r: (1.5,))
def branch_flips_its_own_condition(x):
    if x > 0:
        x = -x * x
    else:
        x = np.exp(x)
    return np.sin(x)


@case(lambda r: (-0.8, 1.3), wrt=(0, 1))
def conditional_expression_skips_a_domain_error(x, y):
    return (math.sqrt(x) if x > 0 else x * y) * (math.log(y) if y > 0 else 1 / 0)


@case(lambda r: (0.7, 1.9), wrt=(0, 1))
def and_or_return_an_operand(x, y):
    return (x and y * y) * (0.0 or x) + (np.sin(x) or 1 / 0) + (None or y)


@case(lambda r: (r.uniform(0.5, 1.5, size=3),))
def short_circuit_guards_an_index(x):
    i, y = 0, 1.0
    while i < len(x) and x[i] > 0:
        y = np.sin(y * x[i])
        i += 1
    return y


@case(lambda r: (np.array([0.7, 2.6, 9.0]),))
def inner_trip_count_depends_on_the_data(x):
    total = 0.0
    for i in range(3):
        y = x[i]
        while y > 1:
            y = y**0.7 - 0.2
        total = total + y * y
    return total


@case(lambda r: (0.9,))
def loop_bound_and_counter_rebound_in_the_body(x):
    n = 3
    for i in range(n):
        x = np.sin(x) * (i + 1)
        n = n + 5
        i = i + 10
        x = x + x * x / i
    return x * n


@case(normal(4))
def loop_variables_used_after_the_loop(x):
    y = 0.5
    for i in range(3, 0, -2):
        y = y * x[i]
    for v in x:
        y = np.sin(y + v)
    return y * v * x[i]


@case(lambda r: (0.8, 0))
def zero_trip_loop_keeps_the_earlier_binding(x, n):
    y = v = x * x
    for v in range(n):
        y = np.exp(y)
    return y * v


@case(lambda r: (0.7,))
def activity_arrives_after_three_iterations(x):
    a = b = c = 1.0
    for _ in range(4):
        c = c * b
        b = np.sin(a) + b
        a = a * x
    return c


@case(lambda r: (np.array([0.5, -0.3, 0.9, 2.5, 0.4]),))
def break_and_continue_skip_the_tail(x):
    y = 1.0
    for v in x:
        y = y + v * y
        if v < 0:
            continue
        if v > 2:
            break
        y = np.sin(y)
    return y * y


@case(lambda r: (np.array([[0.3, 0.6], [1.4, 0.2]]),))
def loop_else_runs_only_without_break(a):
    y = 0.7
    for row in a:
        for v in row:
            y = np.sin(y * v) + 1
            if v > 1:
                break
        else:
            y = y * y
    return y


@case(lambda r: (0.9,))
def return_from_inside_two_loops(x):
    y = x
    while True:
        for j in range(3):
            y = y * x + 0.8
            if y > 3:
                return np.sin(y) * j + y
        y = y + 0.1 * x


@case(lambda r: (0.4,))
def statements_after_a_return_do_not_run(x):
    y = x * x
    if x < 1:
        return np.sin(y)
    y = np.exp(y)
    return y


# Calls and results


def wave(x, gain=2.0, *, phase=0.25):
    return gain * np.sin(x + phase)


def polar(x, y):
    return np.sqrt(x * x + y * y), 2, np.arctan2(y, x)


@case(lambda r: (0.4, 1.2), wrt=(0, 1))
def defaults_and_reordered_keywords(x, y):
    return wave(x) * wave(phase=x, x=y) + wave(gain=y, x=x)


@case(lambda r: (0.4, 1.2), wrt=(0, 1))
def callee_sees_a_different_active_argument_each_time(x, y):
    return wave(x, 3.0) * wave(0.3, y) * wave(x, x) * wave(1.0, 2.0)


@case(lambda r: (0.4, 1.2), wrt=(0, 1))
def some_of_several_results_are_dropped(x, y):
    radius, power, _ = polar(x, y)
    return radius**power * polar(y, x * x)[2]


@case(normal(3))
def tuple_result_repeats_a_value_and_the_argument(x):
    y = np.sin(x)
    return y, y, x, len(x), np.sum(y * x)


@case(normal(3))
def dict_result_with_parts_that_are_not_numbers(x):
    return {"loss": np.sum(x**4), "name": "fit", "more": [np.exp(x), None, 1.5]}


# Reading and writing elements


@case(normal(4))
def local_element_overwritten_after_use(x):
    y = x * 2.0
    z = y * y
    y[1] = np.sin(y[0])
    y[1] = y[1] * y[2]
    return np.sum(z * y)


@case(normal(5))
def recurrence_written_into_the_argument(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1]) * x[i]
    return np.sum(x**2)


@case(lambda r: (r.normal(size=(3, 4)), 0.6, r.normal(size=2)), wrt=(0, 1, 2))
def slice_write_broadcasts_its_value(a, s, v):
    a[:, ::2] = v * v
    a[-1] = np.sin(s)
    return np.sum(np.sin(a) * a)


@case(normal(4))
def targets_are_assigned_left_to_right(x):
    i = 0
    i, x[i] = 2, x[i] * x[1]
    x[0], x[3] = x[3] ** 2, x[0] * x[i]
    return np.sum(np.sin(x) * np.arange(1, 5))


@case(normal((2, 3, 4)))
def basic_reads_with_ellipsis_newaxis_and_steps(a):
    return np.sum(np.sin(a[..., -1, None] * a[1, ::-1, 1:3])) + a[0][1][2] ** 3


@case(normal((3, 3)))
def fancy_reads_repeat_elements(a):
    picked = a[[0, 0, 2, -3], [1, 1, 2, 1]]
    return np.sum(picked**3) + np.sum(np.sin(a[:, np.array([2, 2, 0])]))


# Names


@case(lambda r: (0.7, 1.3, 0.4), wrt=(0, 1, 2))
def names_that_look_like_adjoints(x, dx, d_x):
    y = x * dx
    dy = d_y = by = y_bar = np.sin(y) * d_x
    bx = _dx = dy * x
    return bx * d_y + by * y_bar + _dx


@case(lambda r: (0.7,))
def names_that_look_like_temporaries(tape):
    _t0 = t1 = tape * tape
    for _i in range(2):
        _stack = np.sin(_t0 * t1) + tape
        _t0, t1 = _stack * t1, _t0
    _return = result = _t0 * t1
    return _return * result


@case(normal(3))
def locals_shadow_numpy_and_builtins(x):
    np = onp.sin(x)
    numpy, len, range = np * x, x[0], x[1]
    for sum in x:
        len = len * sum + range
    return onp.sum(numpy * np) * len


@case(lambda r: (0.7,))
def import_aliases_hide_the_real_function(x):
    return sin(x) * m.exp(x) + squash(x) * onp.log(x)


def exp(x):
    return x * x * x


@case(lambda r: (0.7,))
def own_function_has_a_library_name(x):
    return exp(x) * np.exp(x)


# Unconnected arguments give None; connected ones give numbers, even zeros


@case(normal(2, 3), wrt=(0, 1), expect=lambda x, y: (None, 2 * y))
def unused_argument_is_none(x, y):
    return np.sum(y * y)


@case(lambda r: (2.0, 3.0), wrt=(0, 1), expect=lambda x, y: (None, 2 * y))
def argument_in_a_dead_computation_is_none(x, y):
    wasted = np.sin(x) * y  # noqa: F841
    return y * y


@case(lambda r: (2.0, 3.0), wrt=(0, 1), expect=lambda x, y: (None, 2 * y))
def argument_only_in_a_condition_is_none(x, y):
    if x * y > 1:
        return y * y
    return y


@case(lambda r: (2.0, 3.0), wrt=(0, 1), expect=lambda x, y: (None, 2 * y))
def argument_only_in_the_branch_not_taken_is_none(x, y):
    if y < 0:
        z = x * y
    else:
        z = y * y
    return z


@case(lambda r: (2.0, 3.0, 0), wrt=(0, 1), expect=lambda x, y, n: (None, 2 * y))
def argument_only_in_a_zero_trip_loop_is_none(x, y, n):
    for _ in range(n):
        y = y * x
    return y * y


@case(lambda r: (2.0, 3.0), wrt=(0, 1), expect=lambda x, y: (None, 4 * y**3))
def argument_rebound_before_use_is_none(x, y):
    x = y * y
    return x * x


@case(lambda r: (2.5, 3.0), wrt=(0, 1), expect=lambda x, y: (None, 4 * y))
def argument_only_through_int_is_none(x, y):
    return int(x) * y * y


@case(normal(3, 3), wrt=(0, 1), expect=lambda x, y: (None, 18 * y))
def argument_only_through_shape_and_len_is_none(x, y):
    return np.sum(y * y * np.ones(x.shape)) * len(x) * x.size


@case(
    normal(4, 4),
    wrt=(0, 1),
    expect=lambda x, y: (None, 2 * y * (x > 0) + (np.arange(4) == np.argmax(x))),
)
def argument_only_through_argmax_and_comparison_is_none(x, y):
    return y[np.argmax(x)] + np.sum((x > 0) * y * y)


@case(normal(3, 2), wrt=(0, 1), expect=lambda x, y: (np.zeros(3), np.zeros(2)))
def times_zero_and_self_difference_are_connected_zeros(x, y):
    return np.sum(x * 0) + np.sum(y - y)
