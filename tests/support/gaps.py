"""Checks that are known to fail, each with its cause. None of them may stand for a wrong number."""

import pytest

CAUSES = {
    "second derivatives are refused where an exception leaves a recursive call": [
        "test_other_modes[protocols.exception_leaves_a_recursion-forward-over-reverse]",
        "test_other_modes[protocols.exception_leaves_a_recursion-reverse-over-reverse]",
    ],
    "from SciPy 1.18, `cho_factor` gives its flag back as an array, and its rule gives a `bool`": [
        "test_empty_arrays[scipy.linalg.cho_factor-2]",
    ],
    "the data leaves the equation with no solution, so the call is refused although SciPy gives numbers": [
        "test_narrow_data[scipy.linalg.solve_continuous_are-1]",
    ],
}


def mark(tests):
    causes = {name: cause for cause, names in CAUSES.items() for name in names}
    for test in tests:
        if test.name in causes:
            test.add_marker(pytest.mark.xfail(reason=causes[test.name]))
