"""Source-to-source differentiation of NumPy code, as it was written."""

from s2sgrad.api import pickled_names
from s2sgrad.api.checking import check_grad, numerical_gradient
from s2sgrad.api.function import function
from s2sgrad.api.mapping import vmap
from s2sgrad.api.transforms import (
    UnconnectedGradients,
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    no_gradient,
    register_gradient,
    register_tangent,
    value_and_grad,
    vjp,
)
from s2sgrad.errors import KernelWarning, NoGradientError, NonDifferentiableWarning, TransformError
from s2sgrad.runtime.checkpoints import checkpoint, checkpointed
from s2sgrad.runtime.gradient_tape import GradientTape, on_gradient
from s2sgrad.runtime.implicit import implicit
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.pullbacks import custom_gradient
from s2sgrad.runtime.variables import Module, Variable

__version__ = "0.1.0"

__all__ = [
    "GradientTape",
    "KernelWarning",
    "Module",
    "NoGradientError",
    "NonDifferentiableWarning",
    "TransformError",
    "UnconnectedGradients",
    "Variable",
    "check_grad",
    "checkpoint",
    "checkpointed",
    "custom_gradient",
    "function",
    "grad",
    "hessian",
    "hvp",
    "implicit",
    "jacobian",
    "jvp",
    "no_gradient",
    "numerical_gradient",
    "on_gradient",
    "register_gradient",
    "register_tangent",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]


pickled_names.install()
