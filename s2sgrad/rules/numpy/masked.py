"""The result of an op on a masked array that hides elements. It has a value, and is refused if a gradient needs it."""

from __future__ import annotations

from s2sgrad.rules.annotations import Array
from s2sgrad.rules.registry import Primitive
from s2sgrad.runtime.numpy.subclasses import refuse_hidden, unfollowed


def _refused(d: Array, out: Array, plain: Array, real: Array) -> Array:
    return refuse_hidden(d)


UNFOLLOWED = Primitive(op=unfollowed, rule=_refused, tangent=_refused)
