"""Compare what s2sgrad makes of a program with what `reference` expects."""

import itertools
import linecache
import math
import random
import re
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

import s2sgrad
from fuzz import calls, matrices
from fuzz.nests import inner_product, leaves, nested, spoil
from fuzz.oracle import LARGEST, Unfit
from fuzz.reference import Reference, load, outcome
from fuzz.verdicts import Mismatch, require_close

CALLS = 4
TRANSFORMS = ("value_and_grad", "grad", "vjp")
MODES = ("reverse", "forward", "second", "backends", "matrices")
NAMES = {"np": np, "math": math} | {
    name: getattr(s2sgrad, name) for name in ("stop_gradient", "checkpoint", "checkpointed")
}


def _swing(state, z):
    return np.array([state[0] + z * state[1], np.sin(state[0]) * state[1]])


INNER = {"slope": s2sgrad.grad(lambda x, y: np.sin(x * y) * x), "slopes": s2sgrad.jacobian(_swing)}
LIMITS = (
    "an exception is caught after it left a call",
    r"`checkpointed` is given something whose length is not known.*checkpointed\(.*\[:3\]\)",
    "the global `(store|shared)` carries a value that depends on a source",
    "a value of type (Doubled|Squaring) meets a value that depends on a source",
    "a global was replaced by another kind of value while the function ran.*gain",
    "this view and its base are used across a write.*broadcast_arrays",
    r"this runs code that was made before the call.*(store\[|\.shared)",
)
"""Patterns for the refusals that the manual lists, followed by the program. Any other refusal is a fault."""
WARNINGS = r".* encountered in |a checkpoint saves little memory"
"""The warnings that a derivative may give. Any other is a fault, such as that of a kernel which fails to compile."""
_files = itertools.count()


@dataclass(frozen=True)
class Case:
    """`seed` chooses the arguments. Without a `transform` it chooses one too, and which arguments are sources.

    `mode` is one of `MODES`, and `calls.Call` explains `churn`.
    """

    text: str
    seed: int
    backend: str = "numpy"
    transform: str | None = None
    mode: str = "reverse"
    churn: float | None = None


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


class RefusedByDesign(Unfit):
    pass


def check_gradient(gradient, slopes, zeros):
    found = leaves(gradient)
    if found.keys() != slopes.keys():
        raise Mismatch("structure", f"{list(found)} is not {list(slopes)}")
    for path, (direction, expected) in slopes.items():
        leaf, expected = found[path], 0.0 if zeros and expected is None else expected
        if (leaf is None) != (expected is None):
            raise Mismatch("None" if leaf is None else "not None", f"{path}: {leaf}, where the slope is {expected}")
        if leaf is not None and (
            (np.shape(leaf), np.asarray(leaf).dtype) != (direction.shape, float)
            or not np.isclose(np.sum(leaf * direction), expected, 1e-6, 1e-7)
        ):
            raise Mismatch("gradient", f"{path}: {leaf!r} along {direction} is not {expected}")
    arrays = [leaf for leaf in found.values() if isinstance(leaf, np.ndarray)]
    if any(itertools.starmap(np.shares_memory, itertools.combinations(arrays, 2))):
        raise Mismatch("shared memory", "two gradients overlap")
    spoil(gradient)


class Trial:
    """The checks of one program. Each makes one derivative, calls it several times, and may raise `Mismatch`."""

    def __init__(self, module, wrt, options, points):
        self.module, self.f, self.wrt, self.options, self.points = module, module["f"], wrt, options, points
        self.zeros, self.history = options["unconnected_gradients"] == "zero", []

    def call(self, function, point):
        """What the call gives, once its exception and its side effects are found to be the program's own."""
        self.args = args = point.call.prepare(self.module)
        if point.call not in self.history:
            self.history.append(point.call)
        given, printed = outcome(function, args)
        if (given is ValueError) != (point.value is ValueError):
            raise Mismatch("exception", f"{given} is not {point.value}")
        require_close("printed", printed, point.printed)
        require_close("side effects", calls.state(self.module, args), point.state)
        return given

    def along(self, push, point, directions):
        return self.call(lambda *args: push(*args, tangents=nested(args, self.wrt, directions.get)), point)

    def reverse(self, name):
        derivative = getattr(s2sgrad, name)(self.f, self.wrt, **self.options)
        for point in self.points:
            if (given := self.call(derivative, point)) is ValueError:
                continue
            result, gradient = (point.value, given) if name == "grad" else given
            require_close("value", result, point.value)
            check_gradient(gradient(point.cotangent) if name == "vjp" else gradient, point.slopes, self.zeros)
            require_close("value", result, point.value)
            require_close("side effects", calls.state(self.module, self.args), point.state)
            if name == "vjp":
                spoil((self.args, result, self.module["store"]))
                check_gradient(gradient(point.cotangent), point.slopes, self.zeros)

    def backends(self, name):
        """The native back end against plain execution, and its gradient against that of the NumPy back end."""
        both = [s2sgrad.vjp(self.f, self.wrt, **self.options | {"backend": each}) for each in ("numpy", "numba")]
        for point in self.points:
            gradients = []
            for derivative in both:
                if (given := self.call(derivative, point)) is not ValueError:
                    require_close("value", given[0], point.value)
                    ones = [np.ones(np.shape(leaf)) for leaf in leaves(point.value).values()]
                    gradients.append(given[1](tuple(ones) if isinstance(point.value, tuple) else ones[0]))
            if gradients:
                require_close("gradient", *gradients[::-1])

    def forward(self, name):
        """Push one leaf at a time, and then all together."""
        push = getattr(s2sgrad, name)(self.f, self.wrt, **self.options)
        for point in self.points:
            if point.value is ValueError:
                self.along(push, point, {})
                continue
            weights = point.cotangent if isinstance(point.value, tuple) else [point.cotangent]
            connected = [slope for _, slope in point.slopes.values() if slope is not None]
            pushes = [({path: direction}, slope) for path, (direction, slope) in point.slopes.items()]
            for directions, expected in [*pushes, (point.directions, sum(connected) if connected else None)]:
                result, tangent = self.along(push, point, directions)
                require_close("value", result, point.value)
                found = [leaf for leaf in leaves(tangent).values() if leaf is not None]
                detail = f"{tangent} along {directions}, where the slope is {expected}"
                if not self.zeros and bool(found) != (expected is not None):
                    raise Mismatch("not None" if found else "None", detail)
                if not np.isclose(inner_product(tangent, weights), expected or 0.0, 1e-6, 1e-7):
                    raise Mismatch("tangent", detail)

    def second(self, name):
        """Take a Hessian-vector product with `hvp`, or with `jvp` or `vjp` of the gradient."""
        inner = self.f if name == "hvp" else s2sgrad.grad(self.f, self.wrt, **self.options)
        outer = getattr(s2sgrad, name)(inner, self.wrt, **self.options)
        for point in self.points:
            if point.value is ValueError:
                continue
            vector = nested(point.call.prepare(self.module), self.wrt, point.directions.get)
            if name == "hvp":
                product = self.call(lambda *args, vector=vector: outer(*args, vector=vector), point)
            elif name == "jvp":
                gradient, product = self.along(outer, point, point.directions)
            else:
                gradient, pullback = self.call(outer, point)
                product = pullback(vector)
            curvature = inner_product(product, point.across.values())
            if not np.isclose(curvature, point.curvature, 1e-5, 1e-5):
                raise Mismatch("curvature", f"{curvature} is not {point.curvature}")
            if name != "hvp":
                check_gradient(gradient, point.slopes, self.zeros)

    def matrices(self, name):
        matrices.check_jacobians(self, name.split()[0])
        matrices.check_vmap(self, of_gradient=name.endswith("grad"))

    def story(self):
        """The calls so far, of which the last one failed."""
        shown = (" ".join(repr(call.prepare(self.module)).split()) for call in self.history)
        return "".join(f"call {call.number}: {args}\n" for call, args in zip(self.history, shown, strict=True))


@contextmanager
def compiled(text):
    name = f"<fuzz-{next(_files)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    try:
        yield compile(text, name, "exec")
    finally:
        linecache.cache.pop(name, None)


def _within_range(point):
    if point.value is not ValueError and not all(np.all(abs(leaf) < LARGEST) for leaf in leaves(point.value).values()):
        raise Unfit("too large")
    return point


def expectations(case, reference, wrt, weighted):
    """What the calls must give at which the program can be judged."""
    points, reason = [], Unfit("it always raises")
    for number in range(CALLS):
        call = calls.Call(case.seed, number, case.churn)
        try:
            if case.mode == "backends":
                points.append(_within_range(reference.run(call)))
            else:
                points.append(reference.expect(call, wrt, weighted=weighted, second_order=case.mode == "second"))
        except Unfit as unfit:
            reason = unfit
        except Exception as error:
            reason = Unfit(f"{type(error).__name__}: {error}")
    if all(point.value is ValueError for point in points):
        raise reason
    return points


def judge(case):
    """A `Fault`, or `None`. Raises `Unfit` if the program can be judged at none of its calls, or is past a limit."""
    choices = random.Random(case.seed)
    offered = {"reverse": (TRANSFORMS[0],) * 2 + TRANSFORMS, "forward": ("jvp",), "second": ("hvp", "jvp", "vjp")}
    offered["matrices"] = [f"{mode} and vmap of {each}" for mode in ("forward", "reverse") for each in ("f", "grad")]
    transform, zeros = case.transform or choices.choice(offered.get(case.mode, ["vjp"])), choices.random() < 0.1
    with warnings.catch_warnings(record=True, action="ignore") as warned, ExitStack() as stack:
        try:
            code = stack.enter_context(compiled(case.text))
            reference = Reference(code, INNER)
        except Exception as error:
            raise Unfit(f"it does not load: {error!r}") from None
        wrt = [n for n in reference.sources if case.transform or choices.random() < 0.75] or reference.sources[:1]
        weighted = case.mode == "matrices" or (case.mode != "second" and transform in ("vjp", "jvp"))
        points = expectations(case, reference, wrt, weighted)
        options = {"unconnected_gradients": "zero" if zeros else "none", "backend": case.backend}
        trial = Trial(load(code, NAMES | INNER), {n: n for n in wrt}, options, points)
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", WARNINGS)
        fault = _fault_of(getattr(trial, case.mode), transform, case.text)
        if warned and fault is None:
            fault = Fault(f"warned: {_gist(warned[0].message)}", str(warned[0].message))
        return fault and Fault(
            fault.kind, f"{case.mode} by {transform}, wrt={wrt}, {options}\n{trial.story()}{fault.detail}"
        )


def _fault_of(check, transform, text):
    try:
        check(transform)
    except Mismatch as mismatch:
        return Fault(*mismatch.args)
    except s2sgrad.TransformError as error:
        if re.match("|".join(LIMITS), f"{error}\n{text}", re.DOTALL):
            raise RefusedByDesign(_gist(error)) from None
        return Fault(f"refused: {_gist(error)}", str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Fault(f"{type(error).__name__} in {frame.name}", traceback.format_exc(-3)[:1500])
    return None


def _gist(message):
    """The start of a message, without the numbers that tell one program from another."""
    return re.sub(r"\d+", "", str(message).splitlines()[0])[:70]
