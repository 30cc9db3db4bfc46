"""The smallest program of each fault that the fuzzer has found. `fuzz.grammar` explains the names."""

from textwrap import dedent

import pytest

from fuzz.judge import TRANSFORMS, Case, judge

PROGRAMS = {
    "while_with_a_test_and_a_break": """
        def f(s, v, i):
            n = 0
            while n < i:
                n += 1
                s = s * v[n]
                if s > 0.25:
                    break
            return s
    """,
    "while_whose_test_assigns": """
        def f(s, v, i):
            n = 0
            while (z := v[n] * s) < 9 and n < 3:
                s = s + z * z
                n += 1
            return s
    """,
    "while_whose_test_assigns_what_is_read_after_it": """
        def f(s, v, i):
            n = 0
            while n < 9 and (s := v[n] * v[n + 1]) < 9 and n < 2:
                s = 5.0
                n += 1
            return s * s
    """,
    "dict_of_a_dict_argument": """
        def f(d, i):
            copy = dict(d)
            return copy["p"] * copy["v"]
    """,
    "stopped_argument_is_written_before_the_pullback": """
        def f(v1, v2, i):
            return stop_gradient(v1) * v2
    """,
    "nonlocal_assigned_in_a_loop": """
        def f(s1, s2, i):
            def g():
                nonlocal s1
                for _ in range(2):
                    s1 = -s2
            g()
            return s1
    """,
    "out_is_the_result_of_a_recursive_call": """
        def helper(s, v, i):
            if i <= 0:
                return v.copy()
            inner = helper(s, v, i - 1)
            np.multiply(inner, s, out=inner)
            return inner
        def f(s, v, i):
            return helper(s, v, i)[1]
    """,
    "subtract_a_function_of_the_array_itself": """
        def f(v, i):
            v -= v * v
            v[1:] -= v[1:] * v[:-1]
            return v[2]
    """,
    "nested_loops_over_one_generator_function": """
        def f(s, v, i):
            for outer in each_scaled(v[:2], s):
                for inner in each_scaled(v[2:], outer):
                    s += inner
            return s
    """,
    "method_of_a_stopped_recursive_result": """
        def helper(v, i):
            return v if i <= 0 else stop_gradient(helper(np.ones(4), i - 1))
        def f(s, i):
            return s * helper(np.ones(4), i).sum()
    """,
    "add_in_place_to_what_may_be_an_array": """
        def helper(s, o, i):
            if i <= 0:
                return stop_gradient(o).w
            helper(s, [o, o][1], i - 1)
            return s
        def f(s, v, i):
            d = {"q": 0.5}
            for item in v[1:3]:
                d["q"] += helper(s, Box(item, v), i)
            return d["q"]
    """,
    "list_is_given_its_own_stopped_item": """
        def f(s, v, i):
            items = [s * v, v]
            items.append(stop_gradient(items)[0])
            return np.sum(items[0] * items[2])
    """,
    "add_in_place_to_an_item_of_a_stopped_list": """
        def helper(items, i):
            return items[0] if i <= 0 else helper(items, i - 1)
        def f(s, v, i):
            items = [s * 2, s]
            total = s if i > 5 else stop_gradient(items)[0] * 1.0
            for _ in range(2):
                total += helper(items, i)
                total = stop_gradient(items)[1] if total > 9 else total
            return total
    """,
    "two_loops_over_a_dict_whose_keys_are_not_fixed": """
        table = {0.5: 1, 1.5: 2}
        def f(s, v, i):
            for key in table:
                s = s * key
            for key in table:
                s = s * v[table[key]]
            return s
    """,
    "array_that_a_loop_carries_times_a_list": """
        def f(v, counts, i):
            for _ in range(2):
                v = v * (v * counts)
            return v
    """,
    "array_of_a_type_that_shows_at_run_time_times_a_list": """
        def f(s, v, counts, i):
            w = np.ones(4)
            for _ in range(3):
                w = w * counts * s
            return w[1]
    """,
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, transform):
    fault = judge(Case(dedent(PROGRAMS[name]), seed=0, transform=transform))
    assert fault is None, f"{fault.kind}\n{fault.detail}"
