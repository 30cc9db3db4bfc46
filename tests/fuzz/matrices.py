"""Jacobians in blocks against single directions, sparse against dense, and `vmap` against a loop."""

import contextlib
from unittest import mock

import numpy as np

import s2sgrad
from fuzz.nests import leaves
from fuzz.reference import outcome
from fuzz.verdicts import Mismatch, require_close
from s2sgrad.runtime.matrices import dense, probing, sparse

EXAMPLES = 3


@contextlib.contextmanager
def patterns_for_any_size():
    """The programs are so small that they would never get a pattern, nor split a group of columns."""
    with (
        mock.patch.object(sparse, "FEW_DIRECTIONS", 0),
        mock.patch.multiple(dense, _MANY_DIRECTIONS=2, _GAIN=1),
        mock.patch.multiple(probing, _FIRST_GROUPS=2, _SPLIT=2),
    ):
        yield


def check_jacobians(trial, mode):
    """Each derivative is called at every point, so patterns are reused and must notice what has changed."""
    made = s2sgrad.jacobian(trial.f, trial.wrt, mode=mode, **trial.options)
    made_sparse = s2sgrad.jacobian(trial.f, trial.wrt, mode=mode, sparse=True, **trial.options)
    pull = s2sgrad.vjp(trial.f, trial.wrt, **trial.options | {"backend": "numpy"})
    with patterns_for_any_size():
        for point in trial.points:
            blocks, sparse_blocks = trial.call(made, point), trial.call(made_sparse, point)
            if blocks is not ValueError:
                blocks = leaves(blocks)
                _check_against_oracle(blocks, point, trial.zeros)
                _check_against_rows(blocks, *trial.call(pull, point))
                _check_sparse(leaves(sparse_blocks), blocks)


def _check_against_oracle(blocks, point, zeros):
    weights = point.cotangent if isinstance(point.value, tuple) else [point.cotangent]
    for path, (direction, expected) in point.slopes.items():
        pairs = [(blocks[out + path], weight) for out, weight in zip(leaves(point.value), weights, strict=True)]
        found = [np.sum(block * np.multiply.outer(weight, direction)) for block, weight in pairs if block is not None]
        if not zeros and bool(found) != (expected is not None) and all(map(np.size, (direction, *weights))):
            raise Mismatch("not None" if found else "None", f"{path}: {found}, where the slope is {expected}")
        if not np.isclose(sum(found), expected or 0.0, 1e-6, 1e-7):
            raise Mismatch("Jacobian", f"{path}: {sum(found)} is not {expected}")


def _check_against_rows(blocks, value, pullback):
    outs = leaves(value)
    for out, leaf in outs.items():
        for position in np.ndindex(np.shape(leaf)):
            units = {path: np.zeros(np.shape(each)) for path, each in outs.items()}
            units[out][position] = 1.0
            for path, row in leaves(pullback(tuple(units.values()) if out else units[out])).items():
                own = 0.0 if blocks[out + path] is None else blocks[out + path][position]
                if not np.allclose(own, 0.0 if row is None else row, 1e-9, 1e-11):
                    raise Mismatch("row", f"{out + path} at {position}: {own} is not {row}")


def _check_sparse(found, blocks):
    for path, block in blocks.items():
        if (block is None) != (found[path] is None):
            raise Mismatch("sparse None", f"{path}: {found[path]!r} is not {block!r}")
        if block is not None and not np.allclose(found[path].toarray().ravel(), block.ravel(), 1e-10, 1e-12):
            raise Mismatch("sparse", f"{path}: {found[path].toarray()} is not {block}")


def check_vmap(trial, of_gradient):
    """The sources that are numbers or arrays are mapped. The examples share the rest, and may change it in turn."""
    one = s2sgrad.value_and_grad(trial.f, trial.wrt, **trial.options) if of_gradient else trial.f
    made = {}
    for point in trial.points:
        args = point.call.prepare(trial.module)
        axes = tuple(0 if n in trial.wrt and type(arg) in (float, np.ndarray) else None for n, arg in enumerate(args))
        if 0 not in axes:
            continue

        def batch(point=point, axes=axes):
            pairs = zip(point.call.prepare(trial.module), axes, strict=True)
            return [
                np.stack([arg * (1 + k / 64) for k in range(EXAMPLES)]) if axis == 0 else arg for arg, axis in pairs
            ]

        def loop(*args, axes=axes):
            pairs = list(zip(args, axes, strict=True))
            results = (one(*(arg[k] if axis == 0 else arg for arg, axis in pairs)) for k in range(EXAMPLES))
            return [
                {path: leaf if leaf is None else np.array(leaf) for path, leaf in leaves(each).items()}
                for each in results
            ]

        try:
            results, printed = outcome(loop, before := batch())
            expected = results if results is ValueError else _stacked(results)
        except Exception:  # the program cannot take such examples, or their results do not stack
            continue
        if expected is not ValueError and any(np.any(each != each) for each in expected.values()):
            continue  # an example has overflowed
        if axes not in made:
            made[axes] = s2sgrad.vmap(one, axes, backend=trial.options["backend"])
        found, own = outcome(made[axes], after := batch())
        if (found is ValueError) != (expected is ValueError):
            raise Mismatch("exception under vmap", f"{found} is not {expected}")
        require_close("printed under vmap", own, printed)
        require_close("arguments after vmap", after, before)
        if found is not ValueError:
            require_close("vmap", found := leaves(found), _as_floats_in(found, expected))


def _as_floats_in(found, expected):
    """A result that is an integer on one path and a float on another is stacked as floats, whatever paths are taken."""
    floats = [path for path, leaf in found.items() if getattr(leaf, "dtype", None) == np.float64]
    exact = [path for path in floats if np.asarray(expected.get(path)).dtype.kind in "ib"]
    return expected | {path: expected[path].astype(float) for path in exact}


def _stacked(results):
    (paths,) = {tuple(result) for result in results}
    stacked = {}
    for path in paths:
        first = next((result[path] for result in results if result[path] is not None), None)
        column = [np.zeros_like(first) if result[path] is None else result[path] for result in results]
        stacked[path] = None if first is None else np.stack(column)
    return stacked
