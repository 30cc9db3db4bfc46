"""Every entry of the registry on what its samples leave out: integer data, empty arrays, shared and changing memory."""

import contextlib
import itertools

import numpy as np
import pytest
from support import alias_checker, data_checker
from support import rule_checker as checker
from support.data_checker import Narrowed
from support.entries import ENTRIES, label, may_write, samples_of, trials
from support.op_list import is_flat

from s2sgrad import TransformError
from s2sgrad.analysis import result_types
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import shapes
from s2sgrad.rules.registry import Composite, Elementwise, NonDifferentiable, Primitive
from s2sgrad.rules.samples import call, normal
from s2sgrad.specialize.ops import library_facts

OVERFLOW_INSIDE = ("solve_discrete_lyapunov", "solve_discrete_are", "quantile", "percentile", "cosine", "nbinom.logpmf")
NOT_WHEN_EMPTY = (
    *("numpy.cov", "numpy.histogram", "numpy.poly", "numpy.poly1d", "quantile", "percentile", "patterns.product"),
    *("cholesky_banded", "scipy.linalg.norm", "distance.cdist", "distance.euclidean", "distance.minkowski"),
)
SOLVERS = ("scipy.optimize", "scipy.integrate.quad", "scipy.integrate.solve_ivp", "scipy.integrate.odeint")
OTHER_BASES = tuple(f"numpy.polynomial.{name}" for name in ("legendre", "hermite", "laguerre"))
"""Their rules are those of the Chebyshev series, with other functions filled in."""


def numeric_trials(one_in, applies):
    """One of each rule and sample, since several ops may have the same."""
    seen = set()
    for trial in trials(one_in, "varied"):
        entry, sample = trial.values
        rule = entry.partials if isinstance(entry, Elementwise) else getattr(entry, "rule", None) or entry.definition
        key = id(rule), id(sample)
        if label(entry.op).startswith(OTHER_BASES):
            continue
        if key not in seen and not getattr(entry, "structural", False) and applies(sample):
            seen.add(key)
            yield trial


def has_arrays(sample):
    return any(isinstance(data_checker.drawn(leaf), np.ndarray) for leaf in data_checker.operands_of(sample))


def defined_value(entry, sample):
    """Most composites give their op's value even with no compiler. Those that make or take objects are not tried."""
    if not isinstance(entry, Composite) or not entry.samples or isinstance(entry.op, tuple) or sample.after:
        return None
    if label(entry.op).startswith("numpy.random") or "pinned" in entry.definition.__code__.co_names:
        return None  # a pinned value is the op's own, so it says nothing of the formula
    return data_checker.defined_value(entry.definition, sample, may_write(entry))


@pytest.mark.parametrize(("entry", "sample"), list(numeric_trials(100, data_checker.data_positions)))
def test_narrow_data(entry, sample):
    """A composite that runs as plain Python does so for every operand and dtype, and is compiled only for the first."""
    if sample.kwargs.get("optimize") or label(entry.op).endswith(OVERFLOW_INSIDE):
        pytest.skip("the library itself overflows on the way, and the rule gives the slope of the exact formula")
    if label(entry.op).startswith(SOLVERS):
        pytest.skip("stretched limits and rates pose another problem, which the solver may not solve")
    if label(entry.op).endswith(("powers.beta_term", "asymptotics.scaled_log")):
        pytest.skip("only rules call this helper, and they are given floats")
    cases = itertools.product(data_checker.data_positions(sample), data_checker.NARROW)
    variants = [each for case in cases if (each := Narrowed(entry.op, sample, may_write(entry), *case)).trial]
    if defined_value(entry, sample) is not None:
        variants = [each for each in variants if defined_value(entry, each.sample) is not None]
        for variant in variants:
            with checker.noting(variant.name):
                variant.check_definition(entry.definition)
        del variants[1:]
    for variant in variants or pytest.skip("the op takes no such data"):
        with checker.noting(variant.name):
            variant.check_compiled()


def empty_trials(entry, sample):
    if label(entry.op).startswith(("scipy.signal", "s2sgrad.runtime.scipy.filters")):
        pytest.skip("SciPy defines no filter of an empty array, and some of its own end the process")
    if label(entry.op).endswith("map_coordinates"):
        pytest.skip("SciPy reads past the end of an empty image")
    if label(entry.op).endswith(NOT_WHEN_EMPTY):
        pytest.skip("with no coefficients, edges, levels or coordinates, its rule raises or gives another type")
    found = [(each, data_checker.accepted(entry.op, each, may_write(entry))) for each in data_checker.emptied(sample)]
    return [(each, trial) for each, trial in found if trial] or pytest.skip("the op takes no empty arrays")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("entry", "sample"), [each for each in numeric_trials(8, has_arrays) if not isinstance(each.values[0], Elementwise)]
)
def test_empty_arrays(entry, sample):
    """Only what is not right as plain Python is compiled: the compiler asks no rule about an empty source."""
    for emptied, trial in empty_trials(entry, sample):
        with checker.noting(f"shapes {list(map(np.shape, trial.points))}"):
            if not is_right_as_python(entry, emptied, trial):
                with contextlib.suppress(TransformError):
                    checker.check_reverse(trial)


def is_right_as_python(entry, sample, trial):
    with contextlib.suppress(Exception):
        if isinstance(entry, Primitive):
            data_checker.check_rule_fits(entry, sample)
        else:
            checker.assert_same(defined_value(entry, sample), trial.value, 1e-12)
        return True
    return False


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("entry", "sample"), list(numeric_trials(100, has_arrays)))
def test_both_modes_on_empty_arrays(entry, sample):
    for _, trial in empty_trials(entry, sample)[-1:]:
        with contextlib.suppress(TransformError):
            checker.check_forward(trial)


@pytest.mark.parametrize(("entry", "sample"), list(numeric_trials(60, has_arrays)))
def test_arguments_that_change_after_the_call(entry, sample):
    trial = alias_checker.Overwriting(entry.op, sample)
    if not trial.overwrites:
        pytest.skip("the op gives no floats")
    try:
        checker.check_reverse(trial)
    except TransformError as error:
        if "used across a write" not in str(error):
            raise
        pytest.skip("a write under a view with repeated elements is refused")


GENERIC = [call(normal(3)), call(normal(3, 3)), call(normal(3), normal(3)), call(normal(3), 0), call(normal(3), 1)]
RESTATED = (Method("conj"), Method("conjugate"), Attribute("flat"), np.lib.stride_tricks.as_strided)
"""The compiler, and not their entries, decides what these share. `test_op_aliasing.py` writes through each."""
EXACT = {name: lambda a, name=name: np.abs(a).astype(name) for name in np.typecodes["Integer"] + "?"}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.sampled(one_in=4)
@pytest.mark.parametrize("part", range(8))
def test_views_and_writes_are_as_declared(part):
    faults = {}
    for entry in ENTRIES[part::8]:
        if isinstance(entry.op, tuple) or entry.op in RESTATED:
            continue
        if (isinstance(entry, NonDifferentiable) and not entry.pure) or getattr(entry, "structural", False):
            continue
        forms = alias_checker.FORMS | (EXACT if is_flat(entry) else {})
        for sample in GENERIC[: 3 if isinstance(entry, Elementwise) else None] if is_flat(entry) else samples_of(entry):
            if isinstance(entry, Elementwise) and len(sample.args) != len(entry.partials):
                continue
            if "out" in library_facts.positional_names(entry.op)[: len(sample.args)]:
                continue
            for name, form in forms.items():
                if fault := alias_checker.undeclared(entry, sample, form):
                    faults.setdefault(label(entry.op), f"{name}: {fault}")
    assert not faults, "\n".join(f"{op}, {fault}" for op, fault in faults.items())


@pytest.mark.parametrize(
    "entry", [each for each in ENTRIES if isinstance(each, Primitive) and each.shape], ids=lambda entry: label(entry.op)
)
def test_shape_functions_are_right_and_say_when_they_cannot_tell(entry):
    for sample in entry.samples:
        given = data_checker.replaced(sample, lambda _, leaf: data_checker.drawn(leaf))
        value = checker.run(entry.op, given.args, given.kwargs)
        shape = shapes.of_call(entry.shape, checker.described(given.args), checker.described(given.kwargs))
        if shape is not None and not isinstance(value, tuple):
            assert all(n == dim for n, dim in zip(np.shape(value), shape, strict=True) if isinstance(dim, int))
        unknown = result_types.UNKNOWN_NUMBER
        for position in range(len(given.args)):
            args = [unknown if n == position else arg for n, arg in enumerate(checker.described(given.args))]
            shapes.of_call(entry.shape, args, dict.fromkeys(given.kwargs, unknown))
