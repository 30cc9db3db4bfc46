"""Try an entry of the registry on one of its samples, through the public transforms.

It compares the value and the writes to arguments with a plain call, the gradient with central differences, forward
mode with reverse mode, and second derivatives with differences of the gradient. It cannot see a slope at a kink.
`data_checker` and `alias_checker` vary the samples' dtypes, lengths and memory.
"""

import collections
import contextlib
import copy
import dataclasses
import itertools
import linecache
import sys
import types
import warnings
from collections.abc import Iterator, MappingView

import numpy as np

import s2sgrad
from s2sgrad.analysis import result_types
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.ir.types import Type
from s2sgrad.rules.registry import Primitive
from s2sgrad.rules.samples import Draw, Partial
from support.op_list import place_of

_FILES = itertools.count()


def define(source, namespace):
    """The function `f` in this text, with a source that can be looked up."""
    name = f"<sample {next(_FILES)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"__name__": "sample", **namespace}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]


@contextlib.contextmanager
def noting(variant):
    """Say which variant of a sample an error comes from."""
    try:
        yield
    except BaseException as error:
        error.add_note(f"with {variant}")
        raise


class Trial:
    """A sample, written out as the function that a user would write. Each draw is one of its parameters."""

    def __init__(self, op, sample, writes=False):
        """`writes` puts the arguments in the target."""
        self.rng, self.points, self.names = np.random.default_rng(0), [], {"op": op}
        self._lines, words, watched = [], [], []
        for label, value in [*((None, value) for value in sample.args), *sample.kwargs.items()]:
            text = self._spell(value) if words or not isinstance(op, (Method, tuple)) else self._receiver(op, value)
            if isinstance(op, tuple) and op[0] is tuple and words and isinstance(value, list):
                text = f"tuple({text})"
            if isinstance(value, (list, dict)) or (isinstance(value, Draw) and np.ndim(self.points[-1])):
                self._lines.append(f"a{len(words)} = {text}")
                watched.append(text := f"a{len(words)}")
            words.append(text if label is None else f"{label}={text}")
        self._call = self._spell_call(op, words)
        if sample.after is not None:
            self._call = f"{self._spell(sample.after)}({self._call})"
        self.is_lazy = isinstance(self._function(self._call)(*copy.deepcopy(self.points)), (Iterator, MappingView))
        result = f"list({self._call})" if self.is_lazy else self._call
        self._target = ", ".join([result, *watched]) + "," if writes else result
        self.function = self._function(self._target)
        self.value = self.function(*self.fresh())
        self.wrt = tuple(range(len(self.points)))

    def fresh(self):
        return copy.deepcopy(self.points)

    def loss(self):
        """A function of the draws and of a weight for each leaf. With zero weights, its adjoints start as zeros."""
        terms = ["0.0"]
        for n, (path, leaf) in enumerate(finite_leaves(self.value)):
            change = f"(result{path} - {self._spell(copy.deepcopy(leaf))})"
            terms.append(f"np.sum(np.real(weights[{n}] * {change} + {change} * np.conj({change})))")
        self.names["np"] = np
        return self._function(" + ".join(terms), f"result = {self._target}", "weights")

    def _receiver(self, op, value):
        """Samples are shared among classes, so the first argument is made one that has the method."""
        if isinstance(op, Method):
            text = self._spell(value)
            if isinstance(value, Draw):
                self.points[-1] = np.asarray(self.points[-1])[()]
            return text
        if op[0] is dict or op[0] is list:
            return self._spell(value if isinstance(value, op[0]) else dict(enumerate(value)))
        maker = np.random.default_rng if op[0] is np.random.Generator else op[0]
        return f"{self._spell(maker)}({self._spell(value)})"

    def _spell(self, value):
        if isinstance(value, Draw):
            self.points.append(value.make(self.rng))
            return f"x{len(self.points) - 1}"
        if isinstance(value, Partial):
            return f"lambda *rest: {self._spell(value.function)}({self._spell(value.first)}, *rest)"
        if type(value) in (list, tuple):
            items = "".join(f"{self._spell(item)}, " for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if type(value) is dict:
            return "{" + ", ".join(f"{key!r}: {self._spell(item)}" for key, item in value.items()) + "}"
        if value is None or type(value) in (int, bool, str) or (type(value) is float and np.isfinite(value)):
            return repr(value)
        name = f"c{len(self.names)}"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            self.names[name] = type(value)
            return f"{name}({', '.join(map(self._spell, vars(value).values()))})"
        self.names[name] = value
        return f"{name}.copy()" if isinstance(value, np.ndarray) else name

    def _spell_call(self, op, words):
        if isinstance(op, Attribute):
            return f"{words[0]}.{op.name}"
        if isinstance(op, tuple) and op[1] == "__call__":
            return f"{words[0]}({', '.join(words[1:])})"
        if isinstance(getattr(op, "__self__", None), np.random.RandomState):
            self._lines.append(f"{self._spell(np.random.seed)}(0)")
        elif isinstance(op, (Method, tuple)):
            return f"{words[0]}.{op[1] if isinstance(op, tuple) else op.name}({', '.join(words[1:])})"
        elif isinstance(op, types.MethodType):
            home, name = place_of(op)
            return f"{self._spell(sys.modules[home])}.{name}({', '.join(words)})"
        if isinstance(getattr(op, "__self__", None), (type, np.ufunc)):
            return f"{self._spell(op.__self__)}.{op.__name__}({', '.join(words)})"
        return f"op({', '.join(words)})"

    def _function(self, result, last_step="pass", *extra):
        parameters = ", ".join([*(f"x{n}" for n in range(len(self.points))), *extra])
        body = "".join(f"    {line}\n" for line in [*self._lines, last_step, f"return {result}"])
        return define(f"def f({parameters}):\n{body}", self.names)


def map_leaves(function, nest):
    if isinstance(nest, dict):
        return {key: map_leaves(function, item) for key, item in nest.items()}
    if isinstance(nest, (list, tuple, collections.deque)):
        items = [map_leaves(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if (dataclasses.is_dataclass(nest) and not isinstance(nest, Draw)) or isinstance(nest, types.SimpleNamespace):
        return type(nest)(**map_leaves(function, vars(nest)))
    return function(nest)


def leaves(nest):
    found = []
    map_leaves(found.append, nest)
    return found


def is_inexact(leaf):
    return isinstance(leaf, (float, complex, np.ndarray, np.generic)) and np.asarray(leaf).dtype.kind in "fc"


def finite_leaves(nest, path=""):
    """Each leaf of finite floats, after the text that leads to it."""
    if isinstance(nest, (dict, list, tuple, collections.deque)):
        keyed = nest.items() if isinstance(nest, dict) else enumerate(nest)
        return [found for key, item in keyed for found in finite_leaves(item, f"{path}[{key!r}]")]
    if dataclasses.is_dataclass(nest) or isinstance(nest, types.SimpleNamespace):
        return [found for name, item in vars(nest).items() for found in finite_leaves(item, f"{path}.{name}")]
    return [(path, nest)] if is_inexact(nest) and np.all(np.isfinite(nest)) else []


def random_like(rng, leaf):
    if not is_inexact(leaf):
        return None
    real, imaginary = rng.normal(size=(2, *np.shape(leaf)))
    return real + 1j * imaginary if np.iscomplexobj(leaf) else real


def pairing(cotangent, value):
    pairs = zip(leaves(cotangent), leaves(value), strict=True)
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in pairs if a is not None and b is not None)


def differences(target, points, position, step):
    """The gradient of a real `target` by one argument, as `dL/dx + i dL/dy`."""
    point = points[position]
    gradient = np.zeros_like(point)

    def moved(index, by):
        args, new = copy.deepcopy(points), np.array(point)
        new[index] += by
        args[position] = new if isinstance(point, np.ndarray) else type(point)(new)
        return target(*args)

    for index in np.ndindex(gradient.shape):
        for way in (1, 1j) if np.iscomplexobj(point) else (1,):
            gradient[index] += way * (moved(index, way * step) - moved(index, -way * step)) / (2 * step)
    return gradient


def assert_same(got, expected, tolerance):
    assert type(got) is type(expected)
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if ours is theirs:
            continue
        if is_inexact(theirs):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def _pull_back(function, points, cotangent, tolerance):
    ours, theirs = copy.deepcopy(points), copy.deepcopy(points)
    value, pullback = s2sgrad.vjp(function, wrt=tuple(range(len(points))))(*ours)
    assert_same(value, function(*theirs), tolerance)
    assert_same(ours, theirs, tolerance)
    gradients = pullback(cotangent)
    others = [leaf for leaf in leaves([ours, value, cotangent]) if isinstance(leaf, np.ndarray)]
    for gradient, point in zip(gradients, points, strict=True):
        assert gradient is None or type(gradient) is type(point)
        if isinstance(gradient, np.ndarray):
            assert (gradient.shape, gradient.dtype) == (point.shape, point.dtype)
            assert gradient.flags.writeable and not any(np.shares_memory(gradient, other) for other in others)
            others.append(gradient)
    return gradients


def precision(value):
    return max((float(np.finfo(np.result_type(leaf)).eps) for leaf in leaves(value) if is_inexact(leaf)), default=0)


def random_cotangent(trial):
    return map_leaves(lambda leaf: random_like(trial.rng, leaf), trial.value)


def random_direction(trial):
    return tuple(random_like(trial.rng, point) for point in trial.points)


def check_reverse(trial):
    """The gradient of each draw."""
    function, cotangent, eps = trial.function, random_cotangent(trial), precision(trial.value)
    step, tolerance = (1e-6, 1e-6) if eps < 1e-15 else (eps ** (1 / 3), eps ** (1 / 2))
    for position, gradient in enumerate(_pull_back(function, trial.points, cotangent, 1e-12)):
        expected = differences(lambda *args: pairing(cotangent, function(*args)), trial.points, position, step)
        np.testing.assert_allclose(0 if gradient is None else gradient, expected, rtol=10 * tolerance, atol=tolerance)


def check_single_precision(trial):
    """With each array as float32, the value has NumPy's dtype, and the gradient is close to that in float64."""
    cotangent = random_cotangent(trial)
    single = [x.astype(np.complex64 if np.iscomplexobj(x) else np.float32) if np.ndim(x) else x for x in trial.points]
    rough = _pull_back(trial.function, single, cotangent, 1e-4)
    for got, expected in zip(rough, _pull_back(trial.function, trial.points, cotangent, 1e-12), strict=True):
        assert (got is None) == (expected is None)
        if got is not None:
            np.testing.assert_allclose(
                got, expected, rtol=2e-3, atol=2e-3 * max(1, np.max(np.abs(expected), initial=0))
            )


def check_forward(trial):
    """The dot-product identity: a cotangent paired with the tangent is the gradient paired with the direction."""
    cotangent, direction, ours, theirs = random_cotangent(trial), random_direction(trial), trial.fresh(), trial.fresh()
    value, tangent = s2sgrad.jvp(trial.function, wrt=trial.wrt)(*ours, tangents=copy.deepcopy(direction))
    assert_same(value, trial.function(*theirs), 1e-12)
    assert_same(ours, theirs, 1e-12)
    gradients = s2sgrad.vjp(trial.function, wrt=trial.wrt)(*trial.fresh())[1](cotangent)
    if all(leaf is None for leaf in leaves(tangent)):
        assert pairing(gradients, direction) == 0
        return
    for leaf, like in zip(leaves(tangent), leaves(value), strict=True):
        assert leaf is None or (np.shape(leaf), np.result_type(leaf)) == (np.shape(like), np.result_type(like))
    tolerance = max(1e-11, 100 * precision(value))
    np.testing.assert_allclose(pairing(cotangent, tangent), pairing(gradients, direction), tolerance, tolerance)


def check_second_order(trial):
    """Forward over reverse and reverse over reverse, against differences of the gradient."""
    gradient = s2sgrad.grad(trial.loss(), wrt=trial.wrt, unconnected_gradients="zero")
    pushed = s2sgrad.jvp(gradient, wrt=trial.wrt, unconnected_gradients="zero")
    pulled = s2sgrad.vjp(gradient, wrt=trial.wrt, unconnected_gradients="zero")
    direction, eps = random_direction(trial), precision(trial.value)
    step, tolerance = (1e-6, 1e-5) if eps < 1e-15 else (eps ** (1 / 3), 10 * eps ** (1 / 2))
    weights = [random_like(trial.rng, leaf) for _, leaf in finite_leaves(trial.value)]

    def at(by, weights):
        moved = (
            np.add(x, by * t, out=x) if isinstance(x, np.ndarray) else type(x)(x + by * t)  # `out` keeps the layout
            for x, t in zip(trial.fresh(), direction, strict=True)
        )
        return gradient(*moved, weights)

    for each in (tuple(weights), tuple(0 * weight for weight in weights)):
        expected = [(a - b) / (2 * step) for a, b in zip(at(step, each), at(-step, each), strict=True)]
        scale = max(1, *(np.max(np.abs(part), initial=0) for part in expected))
        products = {
            "forward over reverse": pushed(*trial.fresh(), each, tangents=direction)[1],
            "reverse over reverse": pulled(*trial.fresh(), each)[1](direction),
        }
        for mode, product in products.items():
            for got, part in zip(product, expected, strict=True):
                np.testing.assert_allclose(got, part, rtol=0, atol=tolerance * scale, err_msg=mode)


def varied(op, sample, writes, change):
    """The trial with `change` made to each array that is drawn; `None` if the op itself does not take those."""

    def redrawn(leaf):
        return Draw(lambda rng: change(leaf.make(rng), rng)) if isinstance(leaf, Draw) else leaf

    changed = dataclasses.replace(
        sample, args=map_leaves(redrawn, sample.args), kwargs=map_leaves(redrawn, sample.kwargs)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return Trial(op, changed, writes)
        except (TypeError, ValueError, NotImplementedError, Warning):
            return None


def as_complex(drawn, rng):
    return drawn + 0.2j * rng.normal(size=np.shape(drawn) or None)


def in_another_layout(drawn, rng):
    """The first axis is the fastest."""
    return np.asfortranarray(drawn) if np.ndim(drawn) else drawn


def run(op, args, kwargs):
    if isinstance(op, (Method, Attribute)):
        member = getattr(np.asarray(args[0]), op.name)
        return member(*args[1:], **kwargs) if isinstance(op, Method) else member
    return op(*args, **kwargs)


def _combined(function, *nests):
    """`function` of the matching numbers in several nests."""
    others = [iter(leaves(nest)) for nest in nests[1:]]
    return map_leaves(lambda leaf: function(leaf, *map(next, others)), nests[0])


def check_stated_tangent(entry: Primitive, sample):
    """What the entry says of its forward mode, as plain Python with no compiler, against differences."""
    rng, names = np.random.default_rng(0), list(entry.signature.parameters)
    given = dict(enumerate(sample.args)) | sample.kwargs
    point = map_leaves(lambda leaf: leaf.make(rng) if isinstance(leaf, Draw) else leaf, given)
    keys = [n if n in given else names[n] for n in range(len(sample.args) if entry.inputs < 0 else entry.inputs)]

    def direction(leaf, value):
        if isinstance(leaf, Draw):
            return random_like(rng, value)
        return np.zeros_like(value)[()] if isinstance(value, (int, float, np.ndarray)) else value

    step = {key: _combined(direction, given[key], point[key]) for key in keys if key in given}
    for key in list(step)[entry.sequence :]:  # the compiler makes arrays of these
        if isinstance(given[key], (list, tuple)):
            point[key], step[key] = np.array(point[key]), np.array(step[key])

    def split(changes):
        values = point | changes
        return [values[n] for n in range(len(sample.args))], {name: values[name] for name in sample.kwargs}

    def at(changes):
        return run(entry.op, *split(changes))

    def moved(by):
        shift = lambda x, t: x + by * t if is_inexact(t) else x  # noqa: E731
        return at({key: _combined(shift, point[key], step[key]) for key in step})

    if entry.linear:
        stated = at(step)
    elif entry.multilinear:
        stated = sum(at({key: step[key]}) for key in step)
    else:
        args, kwargs = split({})
        t = tuple(step.get(key) for key in keys)
        stated = entry.tangent(t[0] if entry.inputs == 1 else t, at({}), *args, **kwargs)
    h = 1e-6 if all(np.finfo(np.result_type(leaf, 0.0)).eps < 1e-15 for leaf in leaves(stated)) else 0.1
    for got, after, before in zip(leaves(stated), leaves(moved(h)), leaves(moved(-h)), strict=True):
        assert np.shape(got) == np.shape(after)
        np.testing.assert_allclose(got, (after - before) / (2 * h), rtol=10 * h, atol=h)


def described(value):
    """Arguments as the compiler describes them to a shape function, or to `results.try_out`."""
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return tuple(map(described, value))
    if not isinstance(value, np.ndarray) or (found := result_types.type_of_number(value)) is None:
        return value
    shape = tuple(1 if n == 1 else dim for n, dim in zip(value.shape, found.shape, strict=True))
    return dataclasses.replace(found, shape=shape)


def check_inferred_type(entry, sample):
    """What small stand-ins tell the compiler of the result must hold for the sample too."""
    rng = np.random.default_rng(0)
    args, kwargs = map_leaves(
        lambda leaf: leaf.make(rng) if isinstance(leaf, Draw) else leaf, (sample.args, sample.kwargs)
    )

    inferred = result_types.try_out(entry.op, described(args), described(kwargs))
    if inferred is not None:
        value = run(entry.op, args, kwargs)
        for type, part in [(inferred, value)] if isinstance(inferred, Type) else zip(inferred[1:], value, strict=True):
            if isinstance(type, Type):
                assert type.rank in (None, np.ndim(part)) or not getattr(entry, "ranked", True)
                assert np.result_type(part) in map(np.dtype, type.dtypes)
