"""Walk the installed NumPy: whatever takes floats has a rule, is declared flat, or is refused with a reason."""

import cmath
import inspect
import math
import subprocess
import sys

import numpy as np
import pytest
from support.op_list import built_in_entries
from support.rule_checker import define

import s2sgrad
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.registry import REGISTRY, Composite, Primitive
from s2sgrad.specialize.core import handlers
from s2sgrad.specialize.numpy import canonicalize

TAKE_NO_FLOATS = """
    base_repr binary_repr bitwise_count diag_indices gcd lcm mask_indices ndindex packbits unpackbits
    busday_count busday_offset busdaycalendar datetime64 datetime_as_string datetime_data is_busday isnat timedelta64
    fromfile fromregex fromstring genfromtxt load loadtxt memmap
    dtype iinfo isdtype issubdtype mintypecode promote_types typename
    character complexfloating flatiter flexible floating generic inexact integer number signedinteger ufunc
    unsignedinteger LinAlgError setflags
    errstate get_include get_printoptions getbufsize geterr geterrcall info printoptions set_printoptions setbufsize
    seterr seterrcall show_config show_runtime test
""".split()  # noqa: SIM905
"""They take integers, dates, files, types or settings."""


def public_api():
    for module in (np, np.linalg, np.fft, math, cmath):
        for name in getattr(module, "__all__", dir(module)):
            if name[0] != "_" and callable(op := getattr(module, name)):
                yield f"{module.__name__}.{name}", op
    for name, member in vars(np.ndarray).items():
        if name[0] != "_":
            yield f"ndarray.{name}", Method(name) if callable(member) else Attribute(name)


def is_decided(op):
    return bool(REGISTRY.find(op) or REGISTRY.refusal(op) or handlers.for_function(op))


def test_every_function_that_takes_floats_is_decided():
    left = [name for name, op in public_api() if not is_decided(op) and name.split(".")[-1] not in TAKE_NO_FLOATS]
    assert left == []


def test_every_method_of_a_ufunc_with_a_rule_has_one():
    ufuncs = [
        op for _, op in public_api() if isinstance(op, np.ufunc) and (op.nin, op.nout, op.signature) == (2, 1, None)
    ]
    smooth = [op for op in ufuncs if "dd->d" in op.types and op not in (np.floor_divide, np.nextafter)]
    methods = ("reduce", "accumulate", "reduceat", "outer", "at")
    assert [f"{op.__name__}.{name}" for op in smooth for name in methods if not is_decided(getattr(op, name))] == []


def test_the_list_of_refusals_is_short():
    assert len(REGISTRY.refusals()) <= 25


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("np.frombuffer(x).sum()", "raw memory"),
        ("x.byteswap().sum()", "raw memory"),
        ("np.asmatrix(x).sum()", "changes what `*` and `**` mean"),
        ("sum(each for each in np.nditer(x))", "hidden buffers"),
    ],
)
def test_the_error_gives_the_reason(expression, reason):
    with pytest.raises(s2sgrad.NoGradientError) as raised:
        s2sgrad.grad(define(f"def f(x):\n    return {expression}\n", {"np": np}))(np.ones(2))
    assert reason in " ".join(str(raised.value).split())


NOT_TAKEN = {
    "signature": "of ufuncs: it picks a loop by its type codes",
    "axes": "of the products that are ufuncs",
    "order": "of sorting: it names the fields of records",
    "descending": "of sorting: only the newest NumPy has it",
    "ndmax": "of `array`: it makes arrays of objects",
    "excluded": "of `vectorize`",
}
HANDLED_ONCE = {"self", "out", "overwrite_input", *canonicalize.INERT_PARAMETERS}
UFUNC_KEYWORDS = {"where", "casting", "dtype", "axis", "keepdims"}
"""The specializer handles the first three. NumPy lists the others for every product, but only `vecdot` takes them."""


def parameters_left_out(op):
    entries = [entry for entry in REGISTRY.find(op) if isinstance(entry, (Primitive, Composite))]
    taken = [parameter for entry in entries for parameter in entry.signature.parameters.values()]
    if not entries or any(each.kind is each.VAR_KEYWORD for each in taken) or isinstance(op, Attribute):
        return set()
    try:
        installed = inspect.signature(getattr(np.ndarray, op.name) if isinstance(op, Method) else op).parameters
    except ValueError:
        return set()
    optional = {name for name, each in installed.items() if each.default is not each.empty and each.kind}
    known = HANDLED_ONCE | NOT_TAKEN.keys() | (UFUNC_KEYWORDS if isinstance(op, np.ufunc) else set())
    return optional - known - {each.name for each in taken}


def test_rules_take_the_parameters_of_the_installed_functions():
    left = {name: names for name, op in public_api() if (names := parameters_left_out(op))}
    assert left == {}


def test_all_entries_of_an_op_load_together():
    """A family is loaded only for an op that has no entry yet."""
    built_in_entries()
    for name, op in public_api():
        functions = [getattr(entry, "rule", None) or getattr(entry, "definition", None) for entry in REGISTRY.find(op)]
        assert len({function.__module__ for function in functions if function is not None}) <= 1, name


def test_rare_families_load_when_first_met():
    script = """
import sys, numpy as np, s2sgrad
loaded = lambda: [name for name in ("linalg", "padding", "sorting") if f"s2sgrad.rules.numpy.{name}" in sys.modules]
s2sgrad.grad(np.tanh)(1.0)
print(loaded())
s2sgrad.grad(np.linalg.det)(np.eye(2))
print(loaded())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split("\n")[:2] == ["[]", "['linalg']"]
