"""The Jacobian of a callback by its last argument, in the form that costs least."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.runtime.matrices.patterns import Pattern, positions_of
from s2sgrad.runtime.matrices.probing import TooDense, find_by_nan
from s2sgrad.runtime.matrices.sweeps import Sweep
from s2sgrad.runtime.nests import Nest
from s2sgrad.runtime.solvers.inverses import MOST_DENSE, Inverse, Iterative, Refined, Sparse, regular_factors_of
from s2sgrad.runtime.solvers.probes import Callback, Linearised

_FEW, _SOME = 100, 400
"""Up to so many unknowns, a pattern is not worth finding; nor is iterating, in place of a dense matrix."""
_LONGEST_ROW = 200
_MOST_MISFIT = 2**20
"""In units of the last place."""


class Jacobians:
    """Jacobians of one function at several points, which share a pattern. One that is `given` is taken on trust.

    An entry that is new, and too small for a check to notice, is missed. So the matrices serve to precondition.
    """

    def __init__(self, given: Any = None) -> None:
        self._given, self._dense_count = given, 0
        self._pattern: Pattern | None = None

    def matrix(self, here: Linearised, forward: Callable[[], Linearised], most_dense: int = MOST_DENSE) -> Any:
        """An array or a sparse matrix; or `None`, if it is dense and has more unknowns than `most_dense`."""
        count = len(here.value)
        if count > _FEW and count != self._dense_count:
            with contextlib.suppress(TooDense, ValueError, ArithmeticError, ImportError):  # a rule may refuse `nan`
                return self._sparse(here, forward, count)
            self._dense_count = count
        return here.jacobian() if count <= most_dense else None

    def _sparse(self, here: Linearised, forward: Callable[[], Linearised], count: int) -> Any:
        from scipy import sparse

        nests, pattern = (Nest(here.value), Nest(here.point[-1])), self._pattern
        sweep = Sweep(lambda weights: here.pull(weights)[0], *nests, False)
        other = functools.cache(lambda: Sweep(forward().push, *nests, True))
        read = pattern.read(sweep, other) if pattern and pattern.shape[0] == count else None
        if not (pattern and read and (self._given is not None or pattern.misfit(*read) <= _MOST_MISFIT)):
            if self._given is None:
                positions = positions_of(find_by_nan(sweep, other, min(_LONGEST_ROW, count // 4)), sweep)
            else:
                rows, columns = sparse.coo_array(self._given).nonzero()
                positions = np.unique(rows.astype(np.int64) * count + columns)
            self._pattern = pattern = Pattern(positions, sweep, other, is_symmetric=False)
            read = pattern.read(sweep, other)
        assert read is not None
        return sparse.csr_array((read[0], *map(np.copy, pattern.layout)), shape=pattern.shape)


_OF_SITES: weakref.WeakKeyDictionary[Any, Jacobians] = weakref.WeakKeyDictionary()


def jacobians_of(callback: Callback) -> Jacobians:
    """Each call of a solver in the user's code keeps its pattern, from one run to the next."""
    return _OF_SITES.setdefault(callback.sites[0], Jacobians())


def inverse_at(callback: Callback, here: Linearised) -> Inverse:
    """The inverse of a square Jacobian: factorised if it is small or sparse, and otherwise by iteration."""
    forward = functools.cache(lambda: callback.forward(*here.point))
    matrix = jacobians_of(callback).matrix(here, forward, _SOME)
    if matrix is None:
        return Iterative(forward(), here)
    factors = regular_factors_of(matrix)
    return Refined(forward(), here, factors) if isinstance(factors, Sparse) else factors
