"""Series of `numpy.polynomial`, evaluated with one vector of coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

from s2sgrad.rules.define import chain, reverse, unsupported
from s2sgrad.rules.samples import call, complex_normal, normal


def _series(evaluate: Any, differentiate: Any, basis: Any) -> None:
    @reverse(evaluate, inputs=2, samples=[call(normal(2, 3), normal(4)), call(complex_normal(), [normal(), 2.0])])
    def rule(d: Any, out: Any, x: Any, c: Any) -> Any:
        if np.ndim(c) != 1:
            unsupported("unless the coefficients are one vector")
        return chain(d, evaluate(x, differentiate(c))), np.ravel(d) @ basis(np.ravel(x), len(c) - 1)


_series(polynomial.polyval, polynomial.polyder, polynomial.polyvander)
_series(chebyshev.chebval, chebyshev.chebder, chebyshev.chebvander)
_series(legendre.legval, legendre.legder, legendre.legvander)
_series(hermite.hermval, hermite.hermder, hermite.hermvander)
_series(hermite_e.hermeval, hermite_e.hermeder, hermite_e.hermevander)
_series(laguerre.lagval, laguerre.lagder, laguerre.lagvander)
