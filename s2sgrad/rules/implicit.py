"""The derivatives of what a solver returns that is marked `implicit`. See `rules.newton`."""

from __future__ import annotations

from typing import Any

import numpy as np

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.callbacks import as_vector, quietly, survey
from s2sgrad.rules.define import unsupported
from s2sgrad.rules.newton import inverse_of, moving
from s2sgrad.runtime.models import pinned, plainly, typed
from s2sgrad.runtime.solvers.callbacks import State


def _flat(nest: Any) -> Array:
    if not isinstance(nest, (tuple, list)):
        return as_vector(nest)
    return np.concatenate([as_vector(each) for each in nest])


def _part_like(like: Any, x: Array, start: int) -> Any:
    if isinstance(like, np.ndarray):
        return np.reshape(x[start : start + like.size], like.shape).astype(like.dtype)
    return type(like)(x[start])


def _like(like: Any, x: Array) -> Any:
    if not isinstance(like, (tuple, list)):
        return _part_like(like, x, 0)
    parts = _parts_like(tuple(like), x, 0)
    return list(parts) if isinstance(like, list) else parts if type(like) is tuple else type(like)(*parts)


def _parts_like(like: Any, x: Array, start: int) -> Any:
    """A tuple, whose items keep their own types."""
    if len(like) == 0:
        return ()
    return (_part_like(like[0], x, start), *_parts_like(like[1:], x, start + np.size(like[0])))


def _residual(residual: Any, held: Any, x: Array) -> Array:
    like, args, kwargs = held
    return _flat(quietly(lambda: residual(_like(like, x), *args, **kwargs))) * np.float64(1.0)


def solution(residual: Any, found: Any, args: Any, kwargs: Any) -> Any:
    """`found`, with its derivatives. This is compiled once its type is known."""
    held, flat = (found, args, kwargs), _flat(found)
    if np.iscomplexobj(flat):
        unsupported("for complex unknowns; solve for their real and imaginary parts")
    x = typed(flat, np.float64, 1)
    writes, _, _ = survey(_residual, residual, held, x)
    before = plainly(State, (residual, held) if writes else ())  # the user's program never calls the residual
    inverse = inverse_of(_residual, None, residual, held, x, True, "coupled")
    x = pinned(moving(lambda x: _residual(residual, held, x), inverse, x), x)
    plainly(State.restore, before)
    return _like(found, x)
