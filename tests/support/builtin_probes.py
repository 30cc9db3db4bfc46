"""Run many small pieces of Python in one compiled function, and compare each with what Python itself gives."""

import collections
import importlib.util
import itertools
import types
import warnings

import numpy as np

from s2sgrad import TransformError, jvp, vjp

X = np.array([0.7, -1.3, 2.4, 1.1])
DIRECTION = np.array([0.3, -0.5, 0.2, 0.9])
STEP = 2.0**-10
"""Large enough for the probes in single precision."""
_serial = itertools.count()


class Probe(collections.namedtuple("Probe", "setup expression")):
    """Statements, and then an expression. They may read the source `x`, and append to the list `log`."""

    def __str__(self):
        return "; ".join([*self.setup, self.expression])


def write_module(folder, prelude, probes, raising):
    """Its `run(x, logs)` gives the result of each probe, or the name of the exception for those in `raising`."""
    lines = [f"from {prelude} import *", "def run(x, logs):"]
    for n, probe in enumerate(probes):
        body = [*probe.setup, f"r{n} = {probe.expression}"]
        if probe in raising:
            body = ["try:", *(f"    {line}" for line in body), "except Exception as error:"]
            body += [f"    r{n} = 'raises', type(error)"]
        lines += [f"    {line}" for line in (f"log = logs[{n}]", *body)]
    lines.append(f"    return {''.join(f'r{n}, ' for n in range(len(probes)))}")
    path = folder / f"probes_{next(_serial)}.py"
    path.write_text("\n".join(lines) + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.run


def parts(value):
    """What a container or an object stores, whatever its class overrides; `None` for anything else."""
    for base in (list, tuple, collections.deque):
        if isinstance(value, base):
            return dict(enumerate(base.__iter__(value)))
    if isinstance(value, dict):
        return dict((collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict).items(value))
    is_object = hasattr(value, "__dict__") and not callable(value) and not isinstance(value, types.ModuleType)
    return vars(value) if is_object else None


def is_same(found, wanted):
    """In class as well as in value, all the way down."""
    if type(found) is not type(wanted):
        return False
    if isinstance(wanted, (np.ndarray, np.generic, float, complex)) and np.asarray(wanted).dtype.kind in "biufc":
        alike = np.shape(found) == np.shape(wanted) and np.asarray(found).dtype == np.asarray(wanted).dtype
        return alike and np.allclose(found, wanted, rtol=1e-12, atol=0, equal_nan=True)
    if (inside := parts(wanted)) is not None:
        return list(parts(found)) == list(inside) and all(map(is_same, parts(found).values(), inside.values()))
    return (
        isinstance(wanted, (types.FunctionType, np.ndarray)) or not hasattr(wanted, "__eq__") or _equal(found, wanted)
    )


def _equal(found, wanted):
    return (type(wanted).__eq__ is object.__eq__ and not isinstance(wanted, type)) or found == wanted


def weights_for(value, rng):
    """A cotangent for the finite real numbers in lists, tuples, dicts and deques."""
    if type(value) in (list, tuple, collections.deque):
        return [weights_for(item, rng) for item in value]
    if type(value) in (dict, collections.OrderedDict, collections.defaultdict):
        return {key: weights_for(item, rng) for key, item in value.items()}
    is_real = isinstance(value, (float, np.floating, np.ndarray)) and np.asarray(value).dtype.kind == "f"
    return rng.uniform(1, 2, np.shape(value)) if is_real and np.all(np.isfinite(value)) else None


def weighed(value, weights):
    if isinstance(weights, (list, dict)):
        return sum(weighed(value[key], weight) for key, weight in parts(weights).items())
    return 0.0 if weights is None or value is None else float(np.sum(weights * value))


def _raises(folder, prelude, probes):
    run = write_module(folder, prelude, probes, set(probes))
    results = run(X.copy(), fresh_logs(probes))
    return {probe for probe, result in zip(probes, results, strict=True) if _is_raised(result)}


def _is_raised(result):
    return type(result) is tuple and len(result) == 2 and isinstance(result[0], str) and result[0] == "raises"


def fresh_logs(probes):
    return tuple([] for _ in probes)


def faults(folder, prelude, probes, forward=False):
    """A line for each probe on which the derivative differs from Python. What Python rejects may be refused instead."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        raising = _raises(folder, prelude, probes)
        groups = [[probe for probe in probes if (probe in raising) == raises] for raises in (False, True)]
        return [line for group in groups if group for line in _faults(folder, prelude, group, raising, forward)]


def _faults(folder, prelude, probes, raising, forward):
    run = write_module(folder, prelude, probes, raising)
    try:
        return list(_differences(run, probes, forward))
    except Exception as error:
        if len(probes) == 1:
            excused = probes[0] in raising and isinstance(error, TransformError)
            return [] if excused else [f"{probes[0]}: {type(error).__name__}: {str(error)[:100]!r}"]
    halves = probes[: len(probes) // 2], probes[len(probes) // 2 :]
    return [line for half in halves for line in _faults(folder, prelude, half, raising, forward)]


def _differences(run, probes, forward):
    wanted_logs, logs = fresh_logs(probes), fresh_logs(probes)
    wanted = run(X.copy(), wanted_logs)
    above, below = (run(X + sign * STEP * DIRECTION, fresh_logs(probes)) for sign in (1, -1))
    if forward:
        found, tangents = jvp(run)(X.copy(), logs, tangents=DIRECTION)
    else:
        found, pullback = vjp(run, unconnected_gradients="zero")(X.copy(), logs)
    rng = np.random.default_rng(0)
    for n, probe in enumerate(probes):
        if not is_same(found[n], wanted[n]):
            yield f"{probe}: gives {found[n]!r}, not {wanted[n]!r}"
        elif not is_same(logs[n], wanted_logs[n]):
            yield f"{probe}: does {logs[n]!r}, not {wanted_logs[n]!r}"
        elif (weights := weights_for(wanted[n], rng)) is not None:
            right = (weighed(above[n], weights) - weighed(below[n], weights)) / (2 * STEP)
            if forward:
                slope = weighed(tangents[n], weights)
            else:
                slope = pullback([weights if k == n else None for k in range(len(probes))]) @ DIRECTION
            if not np.isclose(slope, right, rtol=2e-3, atol=2e-3):
                yield f"{probe}: has the slope {slope}, not {right}"
