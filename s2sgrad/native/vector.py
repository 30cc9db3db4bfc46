"""Elementary functions with no branch and no call, so that a loop over them can use vector instructions.

They exist only in native code: `elementary` compiles them. Each is within a few units in the last place.
"""

from __future__ import annotations

from typing import Any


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
