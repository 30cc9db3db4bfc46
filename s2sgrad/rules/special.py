"""`scipy.special`."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from s2sgrad.rules.define import elementwise

elementwise(special.erf, x=lambda d, x: 2 / math.sqrt(math.pi) * d * np.exp(-x * x))
elementwise(special.erfc, x=lambda d, x: -2 / math.sqrt(math.pi) * d * np.exp(-x * x))
elementwise(special.expit, complex=False, x=lambda d, out, x: d * out * special.expit(-x))
elementwise(special.gammaln, domain=(0.3, 4.0), complex=False, x=lambda d, x: d * special.digamma(x))
