"""Each built-in that the compiler models, against Python: value, class, exception, order of events and gradient.

A probe is a form of call, with `a` and `b` bound to values of some kind. Many share one compiled function.
"""

import builtins
import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import math
import operator
import re
import sys
import types

import pytest
from numpy.testing import assert_allclose
from support import builtin_values
from support.builtin_probes import DIRECTION, Probe, X, faults
from support.oracle import differences

from s2sgrad import grad, jvp
from s2sgrad.rules.registry import REGISTRY, Composite, key_of
from s2sgrad.specialize.core import handlers

SCALARS = [
    *("x[0]", "float(x[1])", "np.float32(x[2])", "x[0] > 0", "bool(x[1] > 0)", "x[0] + math.nan", "x[0] - math.inf"),
    *("complex(x[0], x[1])", "np.array(x[3])", "0", "True", "COUNT", "RATE", "np.uint8(COUNT)"),
]
ARRAYS = ["x", "x[:0]", "x[:1]", "x.reshape(2, 2)", "np.arange(3)"]
LISTS = ["[x[0], 1, float(x[1])]", "list(x)", "[]", "Scaled(x)", "Squares(x)", "Backwards(x)"]
DEQUES = ["deque(x)", "deque(x, 3)", "deque()", "Leaky(x)"]
TUPLES = ["(x[2], x[1])", "()", "Pair(x[0], 2.0)", "Mirrored(x[0], x[1])"]
DICTS = [
    *("{'b': x[1], 'a': x[0]}", "{}", "OrderedDict(a=x[0])", "defaultdict(float, a=x[2])", "Doubling(a=x[0])"),
    *("Halving(a=x[0], b=x[1])", "Forgiving(a=x[0])", "Aliased(b=x[1], a=x[0])", "OrderedHalving(a=x[0])"),
]
ITERATORS = [
    "(item * item for item in x)",
    "iter([x[0], x[1]])",
    "map(abs, x)",
    "{'a': x[0]}.values()",
    "Countdown(x[0])",
]
OBJECTS = ["Box(x[0])", "Quantity(x[0])", "Row(x[0])", "Ring(x[0])", "Record(x[0])", "SlottedChild(x[0])"]
OTHERS = ["None", "'ab'", "WORDS", "TABLE", "range(COUNT)", "math.sin", "lambda: x[0]", "float", "Box"]
SEQUENCES = [*LISTS, *DEQUES, *TUPLES]
ITERABLES = [*ARRAYS, *SEQUENCES, *ITERATORS, "Row(x[0])", "Ring(x[0])", "range(COUNT)"]
EVERYTHING = [*SCALARS, *ARRAYS, *SEQUENCES, *DICTS, *ITERATORS, *OBJECTS, *OTHERS]
FEW_NUMBERS = ["x[0]", "float(x[1])", "bool(x[0] > 0)", "COUNT", "x[:2]"]
FEW_ITERABLES = ["x", "[x[1], 1]", "()", "Scaled(x)", "(item * item for item in x)", "Countdown(x[0])"]
INDICES = ["0", "-1", "COUNT", "9", "True", "np.int8(-2)", "1.0"]
NAMES = ["__call__", "__len__", "__iter__", "__next__", "__name__", "shape", "real", "value", "spare", "keys"]
CLASSES = [
    "float",
    "(int, np.ndarray)",
    "numbers.Real",
    "list | tuple",
    "collections.abc.Iterator",
    "types.GeneratorType",
]
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


def together(form, *options):
    return f"[{', '.join(form.format(option) for option in options)}]"


TABLE = [
    # Truth, identity and reflection
    (
        ["bool(a), operator.truth(a), operator.not_(a), not not a, (True if a else False), (False if not a else True)"],
        EVERYTHING,
    ),
    (["a and 2.0, a or x[0], (a and True) is True"], [*SCALARS, "[]", "x[:0]", "None", "Squares()"]),
    (["a is None, operator.is_(a, True), operator.is_not(a, a), callable(a), is_iterable(a)"], EVERYTHING),
    ([together("hasattr(a, {!r})", *NAMES), together("isinstance(a, {})", *CLASSES), "matched(a)"], EVERYTHING),
    (["type(a)"], [each for each in EVERYTHING if each != "iter([x[0], x[1]])"]),
    (["getattr(a, 'value', x[1])", "getattr(a, 'spare', x[1])"], [*OBJECTS, "x", "None"]),
    (["getattr(a, b, x[1])", "hasattr(a, b)"], ["Watched(x[0], log)"], ["'double'", "'triple'", "'other'"]),
    (["getattr(a, 'absent', x[1]), hasattr(a, 'absent')"], ["Unready(log)"]),
    (["math.frexp(a), math.log(a, 2), math.isnan(a)"], ["x[0]", "COUNT"]),
    (["str(a), str(a), a.value", "int(a), int(a), a.value", "len(a), len(a), a.value"], ["Counted(1)"]),
    (["len(a), bool(a), len(a)"], ["Watched(x[0], log)"]),
    (["len(a)"], EVERYTHING),
    (["1 in a, x[0] not in a"], [*ARRAYS[:4], *SEQUENCES, *ITERATORS, "Row(x[0])", "Ring(x[0])", "range(COUNT)"]),
    (["operator.contains(a, 'a'), 'z' in a"], [*DICTS, "'ab'", "WORDS", "TABLE", "('a', 1)"]),
    (
        ["str(a), repr(a), ascii(a), format(a), f'{a}'"],
        [*SCALARS[3:5], "x[:0]", "WORDS", "{'a': x[0]}.values()", "None"],
    ),
    # Numbers
    (
        ["int(a)", "float(a)", "complex(a)", "abs(a)", "round(a)", "round(a, 1)", "operator.index(a)"],
        [*SCALARS, "x[:1]"],
    ),
    (["operator.neg(a)", "operator.pos(a)", "operator.abs(a)", "operator.invert(a)"], [*SCALARS, "x"]),
    (
        ["float(a), abs(a), -a, round(a), round(a, 2), divmod(a, 2), pow(a, 2), a < 1, 1 > a, a == a, a != 1"],
        ["Quantity(x[0])"],
    ),
    (["int(), float(), bool(), tuple(), list(), dict(), str()"], ["0"]),
    (
        [together("operator.{}(a, b)", *ARITHMETIC[:6]), together("operator.{}(a, b)", *COMPARISONS)],
        FEW_NUMBERS,
        FEW_NUMBERS,
    ),
    (["divmod(a, b)", "pow(abs(a), b), operator.pow(a, 2)", "min(a, b), max(a, b)"], FEW_NUMBERS, FEW_NUMBERS),
    (
        [
            together("operator.{}(a, b)", *BITWISE),
            together("operator.i{}(a, b)", *(each.strip("_") for each in BITWISE)),
        ],
        ["x[0] > 0", "True", "COUNT"],
        ["bool(x[1] > 0)", "COUNT"],
    ),
    ([f"operator.i{name}(a, b), a" for name in ARITHMETIC], ["x[0]", "x * x", "COUNT"], ["x[2]"]),
    (["operator.matmul(a, a), operator.imatmul(a, a.copy())"], ["x.reshape(2, 2).copy()"]),
    (["a == b, a != b"], ["x[0]", "None", "'a'", "[x[0]]", "Record(x[0])"], ["None", "'a'", "x[0]", "[x[0]]"]),
    (["min(a, b), max(a, b), min(b, a), max(b, a)"], ["x[0] + math.nan", "1", "True"], ["x[3]", "1.0"]),
    (["max(a, 1, default=0)", "math.hypot(a, x[1], 2)", "math.dist([a, 1], x[:2])"], ["x[0]", "COUNT"]),
    # Folds
    (
        ["sum(a)", "math.prod(a)", "math.fsum(a)", "min(a)", "max(a, key=abs, default=x[3])", "any(a)", "all(a)"],
        ITERABLES,
    ),
    (["sorted(a, reverse=True)", "functools.reduce(operator.sub, a)", "list(a)", "tuple(a)", "[*a]"], ITERABLES),
    (["len(set(a))", "1 in set(a)"], ["[1, 2, 1]", "WORDS", "[]"]),
    (["sum(a, b)", "math.prod([2, 3], start=b)"], ["[[x[0]], [1]]", "[True, x[0] > 0]", "WORDS"], ["[]", "''", "x[1]"]),
    (["sorted(a, key=lambda item: noted(log, -item))", "max(a, key=lambda item: noted(log, item))"], ["x"]),
    (["any(noisy(log, 'a', a))", "all(noisy(log, 'a', a))", "x[1] in noisy(log, 'a', a)"], ["x", "0 * x"]),
    # Iterators
    (
        ["list(reversed(a))", "list(enumerate(a, np.uint8(254)))", "next(iter(a), None)", "next(a, None)"],
        [*ITERABLES, *DICTS],
    ),
    (
        ["list(zip(a, b))", "list(zip(a, b, strict=True))", "list(itertools.zip_longest(a, b))"],
        FEW_ITERABLES,
        FEW_ITERABLES,
    ),
    (
        [
            *("list(map(operator.mul, a, x))", "list(filter(None, a))", "list(itertools.chain(a, x))"),
            *("list(itertools.chain.from_iterable([a, x]))", "list(itertools.starmap(operator.mul, zip(a, x)))"),
            *(
                "list(itertools.accumulate(a, initial=1))",
                "list(itertools.pairwise(a))",
                "list(itertools.islice(a, 1, None, 2))",
            ),
            *("list(itertools.islice(itertools.cycle(a), 5))", "list(itertools.takewhile(lambda item: item > 0, a))"),
            *(
                "list(itertools.dropwhile(lambda item: item > 0, a))",
                "list(itertools.filterfalse(lambda item: item > 0, a))",
            ),
            *(
                "list(itertools.compress(a, [1, 0, 1]))",
                "list(itertools.product(a, repeat=2))",
                "list(itertools.permutations(a, 2))",
            ),
            *("list(itertools.combinations(a, 3))", "list(itertools.combinations_with_replacement(a, 2))"),
            *(
                "[list(each) for each in itertools.tee(a)]",
                "[list(group) for _, group in itertools.groupby(a, np.sign)]",
            ),
            "list(itertools.zip_longest(a, x[:1], x, fillvalue=x[0]))",
        ],
        FEW_ITERABLES,
    ),
    (
        [
            "list(itertools.repeat(x[0], a))",
            "list(itertools.islice(x, a))",
            "[x[i] for i in range(a)]",
            "[x[0]] * a",
            "list(enumerate(x, a))",
        ],
        [*INDICES[:3], *INDICES[4:]],
    ),
    (
        [
            *(
                "first_of(map(abs, a), 2)",
                "first_of(filter(None, a), 2)",
                "first_of(enumerate(a), 2)",
                "list(zip([1], a))",
            ),
            *("list(zip(a, [1]))", "list(itertools.islice(a, 2))", "first_of(itertools.chain(x[:1], a), 2)"),
            *(
                "first_of(itertools.accumulate(a), 2)",
                "first_of(itertools.pairwise(a), 1)",
                "first_of(itertools.cycle(a), 6)",
            ),
            *("first_of(itertools.zip_longest(a, x), 2)", "list(itertools.compress(a, [1]))", "next(a)"),
        ],
        ["noisy(log, 'a', x)"],
    ),
    # Containers
    (
        [
            "a[b]",
            "operator.setitem(a, b, x[3] ** 2), a",
            "operator.delitem(a, b), a",
            "a.pop(b), a",
            "a.insert(b, x[3] ** 2), a",
        ],
        ["list(x)", "deque(x)", "Scaled(x)"],
        INDICES,
    ),
    (
        [
            "operator.getitem(a, 1)",
            "a[::-1]",
            "a.index(x[1]), a.count(x[1])",
            "operator.add(a, a)",
            "2 * a",
        ],
        [*LISTS, *TUPLES],
    ),
    (
        [
            *(
                "a.append(x[3] ** 2), a",
                "a.extend(x * x), a",
                "operator.iadd(a, (x[0],)), a",
                "a.pop(), a",
                "a.clear(), a",
            ),
            *("a.remove(x[1]), a", "a.reverse(), a", "a.copy()", "a.insert(1, x[3] ** 2), a"),
        ],
        [*LISTS, *DEQUES],
    ),
    (
        [
            "a.sort(key=abs), a",
            "operator.imul(a, 2)",
            "operator.setitem(a, slice(1, 2), x), a",
            "operator.delitem(a, slice(0, 3, 2)), a",
        ],
        LISTS[:3] + LISTS[4:],
    ),
    (
        [
            "a.popleft(), a",
            "a.appendleft(x[3] ** 2), a",
            "a.extendleft(x * x), a",
            "a.rotate(-1), a",
            "a.index(x[1]), a.count(x[1])",
        ],
        DEQUES,
    ),
    (
        ["a + b", "b + a", "a * b", "operator.iadd(a, b)"],
        ["[x[0], x[1]]"],
        ["(x[2],)", "x[2]", "RATE", "x[2:]", "Quantity(x[2])", "np.int8(COUNT)"],
    ),
    (
        [
            *(
                "a['a'], a.get('a'), a.get('z', x[3])",
                "a['z'], a",
                "operator.setitem(a, 'z', x[3]), a",
                "operator.delitem(a, 'a'), a",
            ),
            *(
                "a.pop('a'), a.pop('z', None), a",
                "a.popitem(), a",
                "a.setdefault('a', x[3]), a.setdefault('z', x[3]), a",
            ),
            *(
                "a.update({'a': x[3]}, c=x[2]), a",
                "list(a), list(a.keys()), list(a.values()), list(a.items())",
                "a.copy()",
            ),
            *(
                "dict(a)",
                "{**a}",
                "OrderedDict(a)",
                "a | {'c': x[3]}",
                "{'c': x[3]} | a",
                "operator.ior(a, [('c', x[3])])",
            ),
            *("a.clear(), a", "dict.fromkeys(a, x[3])"),
        ],
        DICTS,
    ),
    (["copy.copy(a), copy.deepcopy(a)"], [*LISTS[:4], *DEQUES[:3], *TUPLES, *DICTS[:5], "x", "x[0]", "Box(x)"]),
    # Functions
    (["operator.call(a, x[0]), functools.partial(a, x[1])()"], ["abs", "math.sin", "lambda value: value * x[2]"]),
    (
        ["operator.itemgetter(1, 0)(a), operator.attrgetter('first')(a), operator.methodcaller('count', 2.0)(a)"],
        TUPLES[2:],
    ),
]
if hasattr(math, "sumprod"):
    TABLE.append((["math.sumprod(a, a)"], ["x", "[float(x[0]), 2]", "[COUNT]"]))
REFUSED = {"eval", "exec", "globals"}
"""These have tests of their own in `test_errors.py`."""
BATCH = 24


def probes():
    for forms, *kinds in TABLE:
        for form, values in itertools.product(forms, itertools.product(*kinds)):
            yield Probe(tuple(f"{name} = {value}" for name, value in zip("ab", values, strict=False)), f"({form})")


def batches(one_in):
    every = list(probes())
    for start in range(0, len(every), BATCH):
        yield pytest.param(every[start : start + BATCH], id=str(start), marks=pytest.mark.sampled(one_in=one_in))


@pytest.mark.parametrize("batch", list(batches(one_in=20)))
def test_built_ins_do_what_python_does(batch, tmp_path):
    assert not faults(tmp_path, "support.builtin_values", batch)


@pytest.mark.parametrize("forward", [False, pytest.param(True, marks=pytest.mark.sampled(one_in=4))])
@pytest.mark.parametrize("program", builtin_values.PROGRAMS, ids=lambda program: program.__name__)
def test_programs_do_what_python_does(program, forward, tmp_path):
    assert not faults(tmp_path, "support.builtin_values", [Probe((), f"{program.__name__}(x, log)")], forward)


@pytest.mark.sampled(one_in=40)
@pytest.mark.parametrize("program", builtin_values.PROGRAMS, ids=lambda program: program.__name__)
def test_the_derivative_of_a_program_can_be_differentiated_again(program):
    first = grad(program, unconnected_gradients="zero")
    found = jvp(first, unconnected_gradients="zero")(X, [], tangents=DIRECTION)[1]
    assert_allclose(found, differences(first, X, []) @ DIRECTION, rtol=1e-5, atol=1e-6)


def is_modelled(op):
    own = any(isinstance(entry, Composite) for entry in REGISTRY.find(op))
    # The handler of `fabs` is for second derivatives, and `functools` only imports `MethodType`, from Python 3.14.
    return own or (bool(handlers.for_function(op)) and op is not math.fabs and op is not types.MethodType)


def modelled_names():
    """How a probe would spell each. A special method goes by the function that calls it."""
    for module in (builtins, operator, itertools, functools, math, copy, dataclasses, collections, sys):
        for name, op in vars(module).items():
            if callable(op) and not name.startswith("_") and key_of(op) is not None and is_modelled(op):
                yield op.__name__
    for cls in (list, tuple, dict, collections.deque, collections.OrderedDict):
        for name, method in vars(cls).items():
            if is_modelled((cls, name)) or (callable(method) and is_modelled(getattr(cls, name))):
                yield {"__rmul__": "mul", "__or__": "or_", "__init__": cls.__name__}.get(name, name.strip("_"))


def test_no_modelled_built_in_is_left_out():
    text = "\n".join([*map(str, probes()), inspect.getsource(builtin_values)])
    assert set(modelled_names()) - set(re.findall(r"(?:__)?(\w+?)(?:__)?\(", text)) == REFUSED
