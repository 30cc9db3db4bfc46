"""Elementary functions with no branch and no call, so that a loop over them can use vector instructions.

They exist only in native code: `codegen.vector_math` compiles them. Each is within a few units in the last place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np


def exp(x: Any) -> Any:
    """`np.exp`"""


def expm1(x: Any) -> Any:
    """`np.expm1`"""


def log(x: Any) -> Any:
    """`np.log`"""


def log1p(x: Any) -> Any:
    """`np.log1p`"""


def tanh(x: Any) -> Any:
    """`np.tanh`"""


TWINS = {getattr(module, each.__name__): each for module in (math, np) for each in (exp, expm1, log, log1p, tanh)}
"""The vector function for each function of `math` or of NumPy."""
