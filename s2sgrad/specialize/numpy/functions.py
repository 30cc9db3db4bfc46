"""The few functions of NumPy whose meaning turns on more than a registry entry can say."""

from __future__ import annotations

import numpy as np

from s2sgrad.analysis.points_to import EVERY
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import BOOL, INT, NONE, NUMBER, OBJECT, Type
from s2sgrad.rules.numpy import elementwise
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import kinds, layout, opaque, text


@handles(np.sign)
def _sign(s: Specializer, x: Value, /) -> Value | None:
    """The sign is flat only for real numbers."""
    if not s.is_active(x) or not (x.type.may_be_complex or kinds.family(x.type) is list):
        return None
    return s.call(elementwise.sign, x)


for _attribute in ("shape", "ndim", "size"):
    handles(getattr(np, _attribute))(lambda s, a, *, _name=_attribute: _layout(s, a, _name))


def _layout(s: Specializer, value: Value, name: str) -> Value | None:
    if value.type.only(NUMBER):
        return layout.attribute(s, value, name)
    if value.type.only(NONE):
        return s.constant(getattr(np, name)(None))
    result = INT
    if name == "shape":
        site = s.heap.site(s.point("shape"), tuple)
        s.heap.initialise(site, EVERY, INT)
        result = Type(OBJECT, sites=frozenset({site}))
    return opaque.look(s, getattr(np, name), Arguments([value]), result)


@handles(np.iscomplexobj)
def _is_complex(s: Specializer, value: Value, /) -> Value:
    type, empties = value.type, dict(layout.alternatives(s, value))
    if type.only(NUMBER) and type.dtypes is not None and not s.doubts_types:
        answers = {np.dtype(dtype).kind == "c" for dtype in [*type.dtypes, *empties]}
        if len(answers) == 1:
            return Const(answers.pop())
    return opaque.look(s, np.iscomplexobj, Arguments([value]), BOOL)


for _maker in (
    np.array2string,
    np.array_str,
    np.array_repr,
    np.format_float_positional,
    np.format_float_scientific,
    np.str_,
    np.bytes_,
):
    handles(_maker)(text.handler_for(_maker))
