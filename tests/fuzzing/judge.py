"""Compare what s2sgrad makes of a program with plain execution and with the oracle, and shrink a program that fails."""

import ast
import copy
import itertools
import linecache
import math
import random
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

import s2sgrad
from fuzzing import oracle
from fuzzing.programs import PRELUDE

POINTS = 4
LIMITS = ("an exception is caught after it left a call", "the global `store` carries a value that depends on a source")
"""Refusals that are by design. Both need a call that is not inlined, such as a recursive one."""
TRANSFORMS = ("value_and_grad", "grad", "vjp")
MODES = ("reverse", "forward", "second")
NAMES = {"np": np, "math": math, "stop_gradient": s2sgrad.stop_gradient}
_files = itertools.count()


@dataclass(frozen=True)
class Case:
    """`seed` chooses the arguments. Without a `transform` it chooses one too, and which arguments are sources.

    `mode` is one of `MODES`.
    """

    text: str
    seed: int
    backend: str = "numpy"
    transform: str | None = None
    mode: str = "reverse"


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


class Mismatch(Exception):
    pass


@contextmanager
def loaded(text):
    """The program's globals, once with the real libraries and once with the oracle's."""
    text, name = PRELUDE + text, f"<fuzz-{next(_files)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    code = compile(text, name, "exec")
    modules = [{"__name__": "fuzzed", "events": [], "store": np.ones(4), **names} for names in (NAMES, oracle.NAMES)]
    for module in modules:
        exec(code, module)
    try:
        yield modules
    finally:
        linecache.cache.pop(name, None)


def argument(kind, numbers, module, wrap):
    def leaf(*shape):
        return wrap(numbers.uniform(-1, 1, shape) if shape else float(numbers.uniform(-1, 1)))

    return {
        "s": leaf,
        "v": lambda: leaf(4),
        "m": lambda: leaf(2, 2),
        "i": lambda: int(numbers.integers(4)),
        "l": lambda: [leaf(), leaf(), leaf()],
        "r": lambda: [leaf(4), leaf(4)],
        "q": lambda: [leaf(), leaf(4)],
        "b": lambda: [module["Box"](leaf(), leaf(4)) for _ in range(2)],
        "t": lambda: (leaf(), leaf(4)),
        "d": lambda: {"p": leaf(), "q": leaf(), "v": leaf(4)},
        "o": lambda: module["Box"](leaf(), leaf(4)),
    }[kind]()


def arguments(module, seed, wrap=lambda leaf: leaf):
    code, numbers = module["f"].__code__, np.random.default_rng(seed)
    module["events"].clear()
    module["store"] = module["np"].ones(4)
    return [argument(name[0], numbers, module, wrap) for name in code.co_varnames[: code.co_argcount]]


def leaves(nest, path=()):
    if type(nest).__name__ == "Box":
        nest = vars(nest)
    if not isinstance(nest, (list, tuple, dict)):
        return {path: nest}
    items = nest.items() if isinstance(nest, dict) else enumerate(nest)
    return {where: leaf for key, item in items for where, leaf in leaves(item, (*path, key)).items()}


def require_close(what, actual, expected):
    actual, expected = leaves(actual), leaves(expected)
    if actual.keys() != expected.keys() or not all(
        leaf is not None
        and np.shape(leaf) == np.shape(expected[path])
        and np.allclose(leaf, expected[path], 1e-8, 1e-8)
        for path, leaf in actual.items()
    ):
        raise Mismatch(what, f"{actual} is not {expected}")


def slope(module, seed, number, direction, cotangent):
    """The oracle's result, and its slope as leaf `number` of the arguments moves; `None` if that is unconnected."""
    count = itertools.count()

    def wrap(leaf):
        moved = next(count) == number
        return oracle.Tracked(leaf + 1j * oracle.STEP * direction, {number}) if moved else oracle.Tracked(leaf)

    result = list(leaves(module["f"](*arguments(module, seed, wrap))).values())
    data = [np.asarray(oracle.data_of(leaf)) for leaf in result]
    total = sum(np.sum(leaf.imag * weight) for leaf, weight in zip(data, cotangent, strict=True)) / oracle.STEP
    return [leaf.real for leaf in data], total if oracle.sources_of(result) else None


def outcome(function, args):
    """What a call returns, or `ValueError` if the program raised that itself."""
    try:
        return function(*args)
    except ValueError as error:
        if error.args not in ((), ("too large",)):
            raise
        return ValueError


def expectations(plain, tracked, seed, wrt, weighted):
    """What one call must give: the value, the state that it leaves, a cotangent, and a slope for each source."""
    args, numbers = arguments(plain, seed), np.random.default_rng(seed + 1)
    sources = {path: np.shape(leaf) for path, leaf in leaves(args).items() if not isinstance(leaf, int)}
    with np.errstate(all="raise", under="ignore"):
        value = outcome(plain["f"], args)
    state = args, list(plain["events"]), plain["store"]
    if value is ValueError:
        return value, state, None, None
    cotangent = [numbers.uniform(0.5, 1.5, np.shape(leaf)) if weighted else 1.0 for leaf in leaves(value).values()]
    slopes = {}
    for number, (path, shape) in enumerate(sources.items()):
        if path[0] in wrt:
            direction = numbers.uniform(0.5, 1.5, shape)
            result, total = slope(tracked, seed, number, direction, cotangent)
            if not all(map(np.allclose, result, leaves(value).values())):
                raise oracle.Unfit
            slopes[path] = direction, total
    return value, state, tuple(cotangent) if isinstance(value, tuple) else cotangent[0], slopes


def check_gradient(gradient, slopes, zeros):
    found = leaves(gradient)
    if found.keys() != slopes.keys():
        raise Mismatch("structure", f"{list(found)} is not {list(slopes)}")
    for path, (direction, expected) in slopes.items():
        leaf, expected = found[path], 0.0 if zeros and expected is None else expected
        if (leaf is None) != (expected is None):
            raise Mismatch("None" if leaf is None else "not None", f"{path}: {leaf}, where the slope is {expected}")
        if leaf is not None and (
            np.shape(leaf) != direction.shape or not np.isclose(np.sum(leaf * direction), expected, 1e-6, 1e-7)
        ):
            raise Mismatch("gradient", f"{path}: {leaf} along {direction} is not {expected}")
    arrays = [leaf for leaf in found.values() if isinstance(leaf, np.ndarray)]
    if any(itertools.starmap(np.shares_memory, itertools.combinations(arrays, 2))):
        raise Mismatch("shared memory", "two gradients overlap")
    spoil(gradient)


def spoil(nest):
    """Overwrite arrays that the caller owns. No later gradient may change with them."""
    for leaf in leaves(nest).values():
        if isinstance(leaf, np.ndarray):
            leaf[...] = np.nan


def nested(args, wrt, leaf, path=()):
    """Like the sources among `args`, with `leaf(path)` for each leaf."""
    if not path:
        return {n: nested(args[n], wrt, leaf, (n,)) for n in wrt}
    if type(args).__name__ == "Box":
        made = copy.copy(args)
        vars(made).update(nested(vars(args), wrt, leaf, path))
        return made
    if isinstance(args, dict):
        return {key: nested(item, wrt, leaf, (*path, key)) for key, item in args.items()}
    if isinstance(args, (list, tuple)):
        return type(args)(nested(item, wrt, leaf, (*path, n)) for n, item in enumerate(args))
    return leaf(path)


def inner_product(nest, others):
    return sum(
        np.sum(leaf * other) for leaf, other in zip(leaves(nest).values(), others, strict=True) if leaf is not None
    )


class Trial:
    """The checks of one program. Each raises `Mismatch`."""

    def __init__(self, case, plain, wrt, options, points):
        self.case, self.plain, self.wrt, self.options, self.points = case, plain, wrt, options, points
        self.zeros, self.point = options["unconnected_gradients"] == "zero", None

    def call(self, function, seed):
        """What the call gives, once its exception and its side effects are found to be the program's own."""
        value, state, *_ = self.points[seed]
        self.args = args = arguments(self.plain, seed)
        self.point = list(leaves(args).values())
        given = outcome(function, args)
        if (given is ValueError) != (value is ValueError):
            raise Mismatch("exception", f"{given} is not {value}")
        require_close("side effects", (args, self.plain["events"], self.plain["store"]), state)
        return given

    def reverse(self, transform):
        derivative, is_vjp = transform(self.plain["f"], self.wrt, **self.options), transform is s2sgrad.vjp
        for seed, (value, state, cotangent, slopes) in self.points.items():
            if (given := self.call(derivative, seed)) is ValueError:
                continue
            result, gradient = (value, given) if transform is s2sgrad.grad else given
            check_gradient(gradient(cotangent) if is_vjp else gradient, slopes, self.zeros)
            require_close("value", result, value)
            require_close("side effects", (self.args, self.plain["events"], self.plain["store"]), state)
            if is_vjp:
                spoil((self.args, result, self.plain["store"]))
                check_gradient(gradient(cotangent), slopes, self.zeros)

    def forward(self):
        """`jvp` along one leaf at a time against the oracle, and along all against `vjp`, to rounding."""
        push, pull = (each(self.plain["f"], self.wrt, **self.options) for each in (s2sgrad.jvp, s2sgrad.vjp))
        for seed, (value, _, cotangent, slopes) in self.points.items():
            if value is ValueError:
                self.along(push, seed, {})
                continue
            weights = cotangent if isinstance(value, tuple) else [cotangent]
            for path, (direction, expected) in slopes.items():
                result, tangent = self.along(push, seed, {path: direction})
                require_close("value", result, value)
                found = [leaf for leaf in leaves(tangent).values() if leaf is not None]
                if not self.zeros and bool(found) != (expected is not None):
                    raise Mismatch("not None" if found else "None", f"{path}: {tangent}, where the slope is {expected}")
                if not np.isclose(inner_product(tangent, weights), expected or 0.0, 1e-6, 1e-7):
                    raise Mismatch("tangent", f"{path}: {tangent} along {direction} is not {expected}")
            directions = {path: direction for path, (direction, _) in slopes.items()}
            forward = inner_product(self.along(push, seed, directions)[1], weights)
            reverse = inner_product(self.call(pull, seed)[1](cotangent), directions.values())
            if not np.isclose(forward, reverse, 1e-11, 1e-11):
                raise Mismatch("dot product", f"{forward} is not {reverse}")

    def along(self, push, seed, directions):
        return self.call(lambda *args: push(*args, tangents=nested(args, self.wrt, directions.get)), seed)

    def second(self):
        """Three ways to a Hessian-vector product agree to rounding, and with differences of the gradient."""
        f, wrt = self.plain["f"], self.wrt
        gradient = s2sgrad.grad(f, wrt, **self.options)
        push, pull, product = (
            transform(function, wrt, **self.options)
            for transform, function in ((s2sgrad.jvp, gradient), (s2sgrad.vjp, gradient), (s2sgrad.hvp, f))
        )
        for seed, (value, _, _, slopes) in list(self.points.items())[:2]:
            if value is ValueError:
                continue
            directions = {path: direction for path, (direction, _) in slopes.items()}
            vector = nested(arguments(self.plain, seed), wrt, directions.get)
            found = [
                self.along(push, seed, directions)[1],
                self.call(pull, seed)[1](vector),
                self.call(lambda *args, vector=vector: product(*args, vector=vector), seed),
            ]
            curvatures = [inner_product(each, directions.values()) for each in found]
            if not np.allclose(curvatures, curvatures[0], 1e-10, 1e-10):
                raise Mismatch("second order", f"jvp of grad, vjp of grad and hvp give {curvatures}")
            if "stop_gradient" not in self.case.text:
                near, far = (self.difference(gradient, seed, directions, step) for step in (1e-6, 1e-5))
                if np.isclose(near, far, 1e-5, 1e-5) and not np.isclose(curvatures[0], near, 1e-4, 1e-4):
                    raise Mismatch("curvature", f"{curvatures[0]} is not {near}")

    def difference(self, gradient, seed, directions, step):
        def slope_at(distance):
            paths = (path for path, leaf in leaves(arguments(self.plain, seed)).items() if not isinstance(leaf, int))
            paths = iter(list(paths))

            def moved(leaf):
                there = leaf + distance * directions.get(next(paths), 0.0)
                return there if np.ndim(leaf) else float(there)

            given = outcome(gradient, arguments(self.plain, seed, moved))
            return math.nan if given is ValueError else inner_product(given, directions.values())

        return (slope_at(step) - slope_at(-step)) / (2 * step)


def judge(case):
    """A `Fault`, or `None`. Raises `Unfit` if the program can be judged at none of its points, or is past a limit."""
    choices = random.Random(case.seed)
    transform = getattr(s2sgrad, case.transform or choices.choice([TRANSFORMS[0]] * 2 + [*TRANSFORMS]))
    zeros, is_vjp = choices.random() < 0.1, transform is s2sgrad.vjp
    with loaded(case.text) as (plain, tracked):
        positions = range(plain["f"].__code__.co_argcount - 1)
        wrt = [n for n in positions if case.transform or choices.random() < 0.75] or [choices.choice(positions)]
        points = {}
        for seed in range(case.seed, case.seed + 2 * POINTS, 2):
            try:
                points[seed] = expectations(plain, tracked, seed, wrt, is_vjp or case.mode == "forward")
            except (oracle.Unfit, FloatingPointError, OverflowError):
                continue
        if all(value is ValueError for value, *_ in points.values()):
            raise oracle.Unfit
        options = {"unconnected_gradients": "zero" if zeros else "none", "backend": case.backend}
        trial = Trial(case, plain, {n: n for n in wrt}, options, points)
        how = f"{transform.__name__ if case.mode == 'reverse' else case.mode}, wrt={wrt}, {options}"
        try:
            if case.mode == "reverse":
                trial.reverse(transform)
            else:
                getattr(trial, case.mode)()
        except Mismatch as mismatch:
            return Fault(mismatch.args[0], f"{how} at {trial.point}\n{mismatch.args[1]}")
        except s2sgrad.TransformError as error:
            if str(error).startswith(LIMITS):
                raise oracle.Unfit("refused by design") from None
            return Fault(f"refused: {str(error).splitlines()[0][:60]}", f"{how}\n{error}")
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return Fault(f"{type(error).__name__} in {frame.name}", f"{how}\n{traceback.format_exc(-3)[:1500]}")
    return None


def _simpler(tree):
    """Change `tree` in one place after another, undoing each change when resumed."""
    for kind in (ast.stmt, ast.expr):
        for parent in list(ast.walk(tree)):
            for field, content in ast.iter_fields(parent):
                items = content if isinstance(content, list) else [content]
                for n, node in enumerate(items):
                    for parts in _replacements(node) if isinstance(node, kind) else ():
                        setattr(parent, field, [*items[:n], *parts, *items[n + 1 :]] if items is content else parts[0])
                        yield tree
                    setattr(parent, field, content)


def _replacements(node):
    if isinstance(node, ast.stmt):
        blocks = [getattr(node, field, []) for field in ("body", "orelse") if not isinstance(node, ast.FunctionDef)]
        return [[], *filter(None, blocks)]
    if isinstance(node, ast.BinOp):
        return [[node.left], [node.right]]
    if isinstance(node, ast.IfExp):
        return [[node.body], [node.orelse]]
    parts = node.args if isinstance(node, ast.Call) else node.values if isinstance(node, ast.BoolOp) else []
    return [[copy.copy(part)] for part in parts]


def shrink(case, fault):
    """The smallest program found that has a fault of the same kind, and that fault."""
    tried = {case.text}
    while True:
        for tree in _simpler(ast.parse(case.text)):
            text = ast.unparse(tree) + "\n"
            if text in tried or _may_not_end(tree):
                continue
            tried.add(text)
            try:
                found = judge(replace(case, text=text))
            except Exception:  # the program itself is no longer valid
                continue
            if found is not None and found.kind == fault.kind:
                case, fault = replace(case, text=text), found
                break
        else:
            return case, fault


def _may_not_end(tree):
    """Whether a `while` has lost the counter that bounds it."""

    def is_bounded(loop):
        text = ast.unparse(loop).splitlines()
        if text[0] == "while True:":
            return [line.split()[0] for line in text[2:3]] == ["break"] and "".join(text[3:4]).endswith("+= 1")
        return text[0].startswith("while i") and "".join(text[1:2]).strip() == f"{text[0].split()[1]} += 1"

    return not all(is_bounded(node) for node in ast.walk(tree) if isinstance(node, ast.While))
