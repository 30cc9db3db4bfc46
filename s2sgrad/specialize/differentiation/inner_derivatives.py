"""Calls of a derivative inside a function that is itself differentiated.

The inner derivative is compiled first, and its generated function is then inlined like any other. The two never share
an adjoint or a tangent, so they cannot confuse their perturbations.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from s2sgrad.errors import TransformError
from s2sgrad.guards.terms import Term
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.syntax import Scoped
from s2sgrad.options import Purpose
from s2sgrad.runtime import nests
from s2sgrad.runtime.provenance import Resolver
from s2sgrad.specialize.core import calls
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.differentiation import samples
from s2sgrad.specialize.differentiation.helper_types import HelperTypes, Inlining
from s2sgrad.specialize.ops import opaque
from s2sgrad.specialize.python import outer_variables


@dataclass(frozen=True)
class Generated:
    """The function that a derivative runs for some arguments, all of which it takes by position."""

    function: FunctionType
    condition: Term
    """Holds for the other arguments that it serves too."""
    defaults: Sequence[Any] = ()
    """Further arguments: the defaults of the sources that the call leaves out."""
    counts_on_no_overlap: bool = False
    overlapping: Sequence[int] = ()
    """The positions of sources that share memory with something, and so must be copied first."""
    writes_outside: bool = False
    helpers: HelperTypes = field(default_factory=HelperTypes)
    is_plain: bool = False
    """Whether it needs no table of shadows and no call resolved at run time, so that its caller's kernels take it."""


class Differentiable(Resolver, abc.ABC):
    """What the specializer needs of a derivative."""

    def _planner(self) -> Any:
        """What a user's derivative knows of its function's parameters."""
        return None

    def _as_mapped(self) -> Any:
        """What stands for it in any other function, if it is a `vmap`."""
        return None

    @abc.abstractmethod
    def _generated(self, args: Sequence[Any], labels: Sequence[str | None], outer: Request, exact: bool) -> Generated:
        """The function for such arguments. Unless `exact`, they tell nothing of short axes and Booleans."""


@handles(AnyOf(Resolver))
def _call_resolver(s: Specializer, resolver: Resolver, arguments: Arguments) -> Value:
    """Any resolver but a derivative only looks at its arguments, and gives the generated function to call on them."""
    if isinstance(resolver, Differentiable):
        mapped = resolver._as_mapped()
        return _call_derivative(s, resolver, arguments) if mapped is None else calls.call_known(s, mapped, arguments)
    return opaque.look(s, resolver, arguments, s.heap.unknown_type(active=False), observable=True)


def _call_derivative(s: Specializer, derivative: Differentiable, arguments: Arguments) -> Value:
    """Where the types say too little, the call is resolved at run time, and comes back here with real arguments."""
    is_entry = not s.stack
    is_exported = s.request.options.purpose is Purpose.EXPORT  # and so cannot call it, even on constants
    is_needed = is_entry or is_exported or s.is_active(*arguments.values) or s.globals_active
    is_mapped = s.request.options.transform.is_plain
    is_needed = is_needed or (is_mapped and s.request.options.purpose is Purpose.READ)
    if s.backward or not (is_needed or ((s.request.ends_in_kernels or is_mapped) and not s.is_untyped)):
        return opaque.call_unseen(s, Const(derivative), arguments)
    found = [samples.of_value(s, value, on_entry=is_entry) for value in arguments.values]
    known = [sample for sample in found if sample is not None]
    if len(known) < len(found) or not (is_entry or _globals_are_as_on_entry(s)):
        with s.everything_active() if is_exported and not s.is_active(*arguments.values) else contextlib.nullcontext():
            return opaque.call_unseen(s, Const(derivative), arguments)
    try:
        generated = derivative._generated(
            [each.value for each in known], arguments.labels, s.request, all(each.exact for each in known)
        )
    except TransformError:
        if is_entry or (is_needed and not s.is_untyped):
            raise
        return opaque.call_unseen(s, Const(derivative), arguments)  # the real arguments may yet serve
    if (generated.counts_on_no_overlap and not is_entry) or not (is_needed or generated.is_plain):
        return opaque.call_unseen(s, Const(derivative), arguments)
    signature = s.signature
    guarded = generated.function, *(each.path for each in known if each.is_real)
    if guarded not in signature.inner:
        signature.inner.add(guarded)
        signature.require(generated.condition.given([each.path for each in known]))
    return _inline(s, generated, arguments)


def _globals_are_as_on_entry(s: Specializer) -> bool:
    rebound = any(site.cls is Scoped and site.written for site in s.heap.sites.values())
    return not (rebound or s.heap.clobbered or s.heap.exposed)


def _inline(s: Specializer, generated: Generated, arguments: Arguments) -> Value:
    values = [*arguments.values, *(outer_variables.described(s, default, "default") for default in generated.defaults)]
    if generated.overlapping and generated.writes_outside:
        advice = "A write through one name would mix up the partial derivatives. Pass a copy in one of the positions."
        return s.refuse("a source shares memory with another argument or a global, and the function writes", advice)
    for position in generated.overlapping:
        values[position] = s.call(nests.snapshot, values[position])
    s.notes.of(Inlining).append(generated.helpers)
    try:
        return calls.call_known(s, generated.function, Arguments(values))
    finally:
        s.notes.of(Inlining).pop()
