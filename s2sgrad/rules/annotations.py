"""What the parameters of rules stand for.

A rule takes whatever NumPy takes, and only the compiler calls it. So each of these is `Any` to a type checker, and
tells the reader what kind of argument to expect.
"""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A number or an array. For an op with several inputs or results, it is a tuple of those."""
Axes: TypeAlias = Any
"""An axis, a tuple of axes, or `None` for all of them."""
Lengths: TypeAlias = Any
"""A shape, or the length of one axis."""
DType: TypeAlias = Any
"""Whatever `np.dtype` takes, or `None`."""
Option: TypeAlias = Any
"""A constant that chooses among the forms of an op, such as `mode="wrap"`."""
