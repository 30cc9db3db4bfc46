"""What is known about a value before it is computed.

A `Type` is an element of a lattice: `NOTHING` at the bottom, and `join` going up. What can change after a value
is made (the items of a list, whether an array is written) is not in its type but in its `AllocationSite`s.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from typing import Any, Final

import numpy as np

# The kinds of value. A type holds a set of them, as bits.
NONE: Final = 1
SCALAR: Final = 2  # a Python or NumPy number
ARRAY: Final = 4
OBJECT: Final = 8  # a container, instance or function whose fields are followed
TEXT: Final = 16
INERT: Final = 32  # holds no number that could be differentiated: a module, class, slice, range
FOREIGN: Final = 64  # made by a library; not followed, and taken for a number where arithmetic meets it
ANY: Final = 128  # known only at run time
TAINTED: Final = 256  # made from a source by an op with no rule, and not known to be a number
NUMBER: Final = SCALAR | ARRAY

PYTHON_NUMBERS: Final = frozenset({bool, int, float, complex})
_MOST_CONSTANTS = 12


@dataclass(frozen=True)
class Size:
    """The length of an axis: `max(n - shrink, 0)` for the length `n` that `symbol` names, if there is one."""

    symbol: Hashable = None
    shrink: int = 0
    wide: bool = False
    """Known not to be 1, so the axis is never stretched by broadcasting. With a symbol, it is not 0 either."""
    signed: bool = False
    """An integer argument, which is a length only if it is used as one. Otherwise it may be negative."""


class GivenAxis:
    """The symbol for an axis of an argument, whose length the guard holds to at least `least`."""

    def __init__(self, length: int) -> None:
        self._length, self.least, self.is_fixed = length, 2, False

    def fixed(self, most: int) -> int | None:
        """Its length now, unless that is more. The guard will require that very length of later calls."""
        if self._length <= most:
            self.least, self.is_fixed = self._length, True
        return self._length if self._length <= most else None

    def reaches(self, length: int) -> bool:
        """Whether the axis is at least this long now. If so, the guard will require that of later calls."""
        if self._length >= length:
            self.least = max(self.least, length)
        return self._length >= length


Dim = int | Size
Shape = tuple[Dim, ...]


def is_wide(dim: Dim) -> bool:
    return dim != 1 if isinstance(dim, int) else dim.wide


def same_dim(a: Dim, b: Dim) -> bool:
    return a == b and (isinstance(a, int) or a.symbol is not None)


def join_dims(a: Dim, b: Dim) -> Dim:
    return a if a == b else Size(wide=is_wide(a) and is_wide(b))


class Known:
    """A constant. Two are equal only if nothing can tell them apart, so `1`, `1.0` and `True` all differ."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        literal = type(value) in PYTHON_NUMBERS or isinstance(value, (str, bytes, slice, np.generic))
        self._key = (type(value), repr(value) if literal else id(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(eq=False, repr=False)
class AllocationSite:
    """All the arrays or objects made at one site, or reached by one path from outside the function.

    `analysis.points_to.Heap` fills in the facts. Each holds for the whole call, and only ever grows.
    """

    cls: type | None
    """`np.ndarray`, the class of an object, or `None` for the inside of a foreign value."""
    fields: dict[Hashable, Type] = field(default_factory=dict)
    rest: Type | None = None
    """What is stored under keys that are not constants."""
    keys: Type | None = None
    length: int | None = None
    made_with: tuple[Hashable, ...] = ()
    """The keys that each such container starts with."""
    outside: Any = None
    """For what exists before the call: the `specialize.signature.ObservedContainer` that looks at it."""
    is_external: bool = False
    is_global: bool = False
    is_packages: bool = False
    """It is among the globals of an installed package."""
    inexact: bool = True
    """Whether its arrays may hold floats or complex numbers."""
    written: bool = False
    scattered: bool = False
    """Objects only: some write to it is not followed, so what a field holds from there on is known only at run time."""
    unfollowed: bool = False
    """Objects only: no field of it is followed, even before such a write."""
    resized: bool = False
    shrunk: bool = False
    """Containers only: an item may be taken out."""
    active: bool = False
    """Arrays only: may hold a number that depends on a source."""
    labelled: bool = False
    """It stands for no memory, but tells that a foreign value may be a pandas Series or DataFrame."""
    shows_base: bool = False
    """Arrays only: it has an adjoint of its own, yet may be a view of the array that it was read from."""
    shared: bool = False
    """Adjoints find it by identity, at run time."""
    escaped: bool = False
    """Code that the compiler does not see may hold it."""
    may_alias: set[AllocationSite] = field(default_factory=set)
    """Places for the same memory, behind a cut or after two ops were found to be one: a write here changes them too."""


@dataclass(frozen=True)
class Type:
    kinds: int
    dtypes: frozenset[type] | None = frozenset()
    """The classes that a number, or an element of an array, may have. `None` is any."""
    shape: Shape | None = None
    sites: frozenset[AllocationSite] = frozenset()
    cls: type | None = None
    """The one class of text, or of an inert or foreign value."""
    known: Known | None = None
    size: Dim | None = None
    """The axis of which this integer is the length, if any."""
    active: bool = False
    """May depend on a source. Arrays and objects keep this fact in their places."""
    base: type | None = None
    """For a subclass of a built-in container, as the methods of that built-in see it: they ignore what it overrides."""
    if_empty: frozenset[tuple[type, tuple[int, ...]]] = frozenset()
    """Other dtypes and shapes that an array may have, all with no elements. See `specialize.ops.emptiness`."""
    among: frozenset[Known] = frozenset()
    """The constants that an inert value may be, if it is not known which but they are few."""

    def only(self, kinds: int) -> bool:
        return bool(self.kinds) and not self.kinds & ~kinds

    def may_be(self, kinds: int) -> bool:
        return bool(self.kinds & kinds)

    @property
    def is_natural(self) -> bool:
        """Whether it is an integer that is known not to be negative."""
        return self.size is not None and not (isinstance(self.size, Size) and self.size.signed)

    @property
    def constant(self) -> Any:
        """The value if it is known, and otherwise `None`."""
        return None if self.known is None else self.known.value

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def _may_hold(self, codes: str) -> bool:
        if not self.kinds & NUMBER:
            return False
        return self.dtypes is None or not _kinds_of(self.dtypes).isdisjoint(codes)

    @property
    def may_be_inexact(self) -> bool:
        return self._may_hold("fc")

    @property
    def may_be_complex(self) -> bool:
        return self._may_hold("c")

    @property
    def may_be_exact(self) -> bool:
        return self._may_hold("biu")

    @property
    def is_integer(self) -> bool:
        return self.only(NUMBER) and not self._may_hold("bfc")

    @property
    def is_boolean(self) -> bool:
        return self.only(NUMBER) and not self._may_hold("iufc")

    @property
    def may_be_python_number(self) -> bool:
        return self.may_be(SCALAR) and (self.dtypes is None or not self.dtypes.isdisjoint(PYTHON_NUMBERS))

    @property
    def object_class(self) -> type | None:
        """The class, if this is surely an object of one class."""
        classes = {site.cls for site in self.sites}
        return self.base or classes.pop() if self.only(OBJECT) and len(classes) == 1 else None

    def widened(self) -> Type:
        """The same type without its constant."""
        if self.known is None and self.size is None:
            return self
        return replace(self, known=None, size=None, among=_among(self))


@cache
def _kinds_of(dtypes: frozenset[type]) -> frozenset[str]:
    return frozenset(np.dtype(dtype).kind for dtype in dtypes)


NOTHING: Final = Type(0)
"""The type of what is never computed."""


@cache
def scalar(*dtypes: type, active: bool = False) -> Type:
    return Type(SCALAR, frozenset(dtypes) or None, (), active=active)


BOOL: Final = scalar(bool)
INT: Final = scalar(int)


def constant_type(value: Any) -> Type:
    known = Known(value)
    if value is None:
        return Type(NONE, known=known)
    if type(value) in PYTHON_NUMBERS or isinstance(value, (np.number, np.bool_)):
        size = value if type(value) is int and value >= 0 else None
        return Type(SCALAR, frozenset({type(value)}), (), known=known, size=size)
    return Type(TEXT if isinstance(value, (str, bytes)) else INERT, cls=type(value), known=known)


def join(a: Type, b: Type) -> Type:
    if a is b or not b.kinds:
        return a
    if not a.kinds or a == b:
        return b
    if not a.kinds & NUMBER or not b.kinds & NUMBER:
        shape = a.shape if a.kinds & NUMBER else b.shape
    elif a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(map(join_dims, a.shape, b.shape))
    else:
        shape = None
    classed = [each.cls for each in (a, b) if each.kinds & (TEXT | INERT | FOREIGN)]
    return Type(
        a.kinds | b.kinds,
        None if a.dtypes is None or b.dtypes is None else a.dtypes | b.dtypes,
        shape,
        a.sites | b.sites,
        classed[0] if classed and classed[0] is classed[-1] else None,
        a.known if a.known == b.known else None,
        a.size if a.size == b.size else None,
        a.active or b.active,
        a.base if a.base is b.base else None,
        a.if_empty | b.if_empty,
        _among(a, b) if (a.kinds | b.kinds) & INERT and (a.known is None or a.known != b.known) else frozenset(),
    )


def _among(*types: Type) -> frozenset[Known]:
    each = [{type.known} if type.known else type.among for type in types if type.may_be(INERT)]
    found = frozenset[Known]().union(*each)
    return found if all(each) and len(found) <= _MOST_CONSTANTS else frozenset()


def join_all(types: Iterable[Type]) -> Type:
    return reduce(join, types, NOTHING)
