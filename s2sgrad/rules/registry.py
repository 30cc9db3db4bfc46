"""The registry: from a callable, by identity, to all that is known about it."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from s2sgrad.ir.nodes import RegistryEntry
from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules import families
from s2sgrad.rules.samples import Sample
from s2sgrad.runtime.locks import fork_safe_lock
from s2sgrad.runtime.provenance import package_of

Rule = Callable[..., Any]


class View(enum.Enum):
    """Whether the result shares memory with the first argument."""

    NEVER = enum.auto()
    ALWAYS = enum.auto()
    """Whatever the layout, so the same op finds the view's part of a shadow."""
    MAYBE = enum.auto()
    UNSAFE = enum.auto()
    """The result is a view that no shadow can follow, such as one with repeats.

    It is copied, and refused where that would show.
    """


class Trait(enum.Flag):
    """A fact about an op that a pass may use. Passes ask for these, so that they need not list ops by name."""

    NONE = 0
    PRODUCT = enum.auto()
    """`x * y`"""
    QUOTIENT = enum.auto()
    """`x / y`"""
    POWER = enum.auto()
    """`x ** y`"""
    NEGATION = enum.auto()
    INNER_PRODUCT = enum.auto()
    """On two vectors, the op is the sum of their products."""
    TRANSPOSE = enum.auto()
    """The op swaps the two axes of a matrix."""
    EVEN = enum.auto()
    """`f(-x) == f(x)`"""
    POLE = enum.auto()
    """Where the op's slope is infinite, so is its value."""
    SATURATES = enum.auto()
    """The op is flat at an infinite argument, as `tanh` is, and its rule gives 0 there."""
    COPIES = enum.auto()
    """The result has the numbers of the first argument."""
    JOINS = enum.auto()
    """The result has the numbers of the arrays in the first argument."""
    PICKS = enum.auto()
    """Each element of the result is one of the first argument's, or a constant. Its rule tells which."""
    USES_ALL = enum.auto()
    """Every element of an operand counts, although the entry `selects` for the sake of repairs."""
    KEEPS_DTYPE = enum.auto()
    IN_C_ORDER = enum.auto()
    """On vectors and matrices, it lays its result out by rows, whatever the order of its operands."""
    MAY_RETURN_SELF = enum.auto()
    """A method that gives a real array itself back, as `conj` does."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Entry(RegistryEntry):
    op: Any
    samples: Sequence[Sample] = ()
    traits: Trait = Trait.NONE

    @property
    def signature(self) -> inspect.Signature | None:
        """The forms of call that this entry handles; `None` for all."""
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class NonDifferentiable(Entry):
    """The result is a constant."""

    declared: bool = False
    """Whether the user declared the entry, so that nothing else is known of the op."""
    pure: bool = False
    """Whether the op only computes, so that trying it on small arguments is a safe way to learn the type of its result.
    """
    numeric: bool = False
    """The result is a fresh number or array, even where its dtype and rank are not known."""
    shares: bool = False
    """The result may be an argument, or a view of one, where that holds integers or Booleans."""
    shape: Callable[..., Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Primitive(Entry):
    """An op with a rule, `rule(d, out, *args, **kwargs)`, which gives a gradient for each of the first `inputs`."""

    rule: Rule
    inputs: int = 1
    """Negative for all the positional arguments."""
    indices: tuple[str, ...] = ()
    """The parameters among the inputs that are positions. Other integer inputs reach the rule as floats."""
    view: View = View.NEVER
    reshapes: bool = False
    """Read by rows, the result has the elements of the first argument, unless it has another dtype."""
    picks: Rule | None = None
    """`picks(*args)` is an index that gives the result from the first argument. A loop adds to those elements only."""
    shape: Callable[..., Any] | None = None
    """The shape of the result. See `analysis.result_types` for how it is called."""
    typed: bool = True
    """The rank and dtype of the result follow from those of the arguments, and from constants."""
    ranked: bool = True
    """Whether the rank follows from the ranks of the arguments, and not only from the lengths of their axes."""
    outputs: type[tuple[Any, ...]] | int | None = None
    """For several results: their namedtuple, or how many the plain tuple holds. `d` and `out` are then tuples."""
    selects: bool = False
    """Whether some elements of an input may not reach the result at all."""
    linear: bool = False
    """Whether the op is linear in all its inputs together, so that its tangent is the op applied to their tangents."""
    multilinear: bool = False
    """Whether the op is linear in each input by itself."""
    tangent: Rule | None = None
    """`tangent(t, out, *args)`, with a tuple `t` if there are several inputs. Without it, `rule` is transposed."""
    sequence: bool = False
    """The first argument may be a list or a tuple, and its gradient is anything that can be indexed alike."""
    when: Callable[..., bool] | None = None
    """Whether the rule handles a call, from its arguments by name, as `shape` sees them. If not, a later entry may."""
    total: bool = False
    """Whether the op never raises on arguments whose ranks and dtypes it accepts."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(inspect.signature(self.rule).parameters.values())[2:])


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Entry):
    """For each operand, `d` times the partial derivative; `None` where the operand is not differentiated."""

    partials: Mapping[str, Rule | None] = field(default_factory=dict)
    selects: bool = False
    overflows: bool = False
    """Whether the op may give `inf` on the way to a finite result, where the zero that meets it in the adjoint must
    win.
    """

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.partials])


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Entry):
    """An op defined in simpler ops."""

    definition: Rule
    structural: bool = False
    """Whether the op moves objects about, so that following it is worthwhile even when none depends on a source."""
    typed: bool = True

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)


@dataclass(frozen=True, eq=False, kw_only=True)
class Custom(Entry):
    """Rules that the user registered, one for each mode. They are called, not inlined."""

    rule: Rule | None = None
    tangent: Rule | None = None


class Standing(enum.Enum):
    """How an op came by the user's rules."""

    IMPORTED = enum.auto()
    """While its own module was imported, so every process has them."""
    REGISTERED = enum.auto()
    OVERRIDING = enum.auto()
    RECEIVED = enum.auto()
    """The entry came with a pickle."""


UsersRules = tuple[Rule | None, Rule | None] | None
"""What pickles hold of a user's entry: the rules of both modes, or `None` for an op with no gradient."""
CARRIED = "__s2sgrad_rules__"
"""Under this key a function holds itself and its `UsersRules`, so that they are pickled by value together."""


def rules_of(entry: Entry) -> UsersRules:
    return (entry.rule, entry.tangent) if isinstance(entry, Custom) else None


def entry_for(op: Any, rules: UsersRules) -> Entry:
    return NonDifferentiable(op=op, declared=True) if rules is None else Custom(op=op, rule=rules[0], tangent=rules[1])


_BY_VALUE = frozenset({Method, Attribute, tuple})
_BOUND = frozenset({types.MethodType, types.BuiltinMethodType})


def key_of(op: Any) -> Hashable:
    """Identity, except that a bound method is made anew at each lookup."""
    if type(op) in _BY_VALUE:
        return op  # type: ignore[no-any-return]
    if type(op) in _BOUND and type(op.__self__) is not types.ModuleType:
        return id(op.__self__), op.__name__
    return id(op)


def _is_numpys(op: Any) -> bool:
    if isinstance(op, (Method, Attribute)):
        return hasattr(np.ndarray, op.name)
    if type(op) is tuple:
        return bool(op) and _is_numpys(op[0])
    owner = op.__self__ if type(op) in _BOUND else op
    home = getattr(op, "__module__", None) if callable(op) else ""
    return isinstance(owner, np.ufunc) or package_of(str(home or type(owner).__module__)) == "numpy"


class Registry:
    def __init__(self) -> None:
        self.version = 0
        """Changes whenever the user changes a rule, so that derivatives already made are made again."""
        self._entries: dict[Hashable, list[Entry]] = {}
        self._helpers: dict[Hashable, Entry] = {}
        self._unloaded = dict(families.FAMILIES)
        self._deferred = list(families.DEFERRED)
        self._refusals: dict[Hashable, tuple[Any, str]] = {}
        self._standings: dict[Hashable, Standing] = {}
        self._owners: set[int] = set()
        self._modules_seen = 0
        self._lock = fork_safe_lock()

    def add(self, entry: Entry) -> None:
        """An op may have several entries. The first whose signature fits a call is used."""
        self._entries.setdefault(key_of(entry.op), []).append(entry)
        if isinstance(entry.op, types.MethodType):
            self._owners.add(id(entry.op.__self__))

    def add_helper(self, entry: Entry) -> None:
        """Add the entry of a function that only generated code calls. It has traits, and `find` passes over it."""
        self._helpers[key_of(entry.op)] = entry

    def mark(self, op: Any, traits: Trait) -> None:
        """Add traits to the entries that the op has been given."""
        entries = self._entries[key_of(op)]
        entries[:] = [dataclasses.replace(entry, traits=entry.traits | traits) for entry in entries]

    def has_trait(self, op: Any, traits: Trait) -> bool:
        """Whether the op has any of these. One that the user gave a rule has those of its built-in entry."""
        helper = self._helpers.get(key_of(op))
        return any(entry.traits & traits for entry in (self.find(op) if helper is None else [helper]))

    def replace(self, entry: Entry, standing: Standing) -> None:
        """Put in an entry of the user's. A built-in rule stays behind it, for the mode that it may leave out."""
        op, key = entry.op, key_of(entry.op)
        with self._lock:
            behind = [each for each in self.find(op) if not isinstance(each, (NonDifferentiable, Custom))]
            self._entries[key] = [entry, *behind] if isinstance(entry, Custom) else [entry]
            self._standings[key] = standing
            self.version += 1
        if type(op) is types.FunctionType and (op.__module__ == "__main__" or "<" in op.__qualname__):
            vars(op)[CARRIED] = op, rules_of(entry)

    def standing_of(self, op: Any) -> Standing | None:
        """How an op came by an entry of the user's, or `None` if it has none."""
        return self._standings.get(key_of(op)) if self.find(op) else None

    def registered(self) -> list[tuple[Entry, Standing]]:
        return [(self._entries[key][0], standing) for key, standing in list(self._standings.items())]

    def find(self, op: Any) -> Sequence[Entry]:
        """`op` is a callable, a `Method` or `Attribute` of arrays, or (class, name) for a method of a container."""
        self._load()
        self._load_scipy(families.parts_of_scipy(op))
        key = key_of(op)
        if type(op) is types.FunctionType and key not in self._entries and vars(op).get(CARRIED, [None])[0] is op:
            self._entries[key], self._standings[key] = [entry_for(op, vars(op)[CARRIED][1])], Standing.RECEIVED
        if self._deferred and _is_numpys(op):
            self._load_deferred(until=key)
        return self._entries.get(key, ())

    def refuse(self, op: Any, reason: str) -> None:
        self._refusals[key_of(op)] = op, reason

    def refusal(self, op: Any) -> str | None:
        """Why an op has no entry, if that is on purpose."""
        return None if self.find(op) else self._refusals.get(key_of(op), (op, None))[1]

    def refusals(self) -> list[tuple[Any, str]]:
        self._load_deferred(until=None)
        return list(self._refusals.values())

    def has_methods_of(self, instance: Any) -> bool:
        """Whether a method of this very object has an entry, as those of `scipy.stats.norm` do."""
        self._load()
        self._load_scipy(families.parts_of_scipy(instance))
        return id(instance) in self._owners

    def __iter__(self) -> Iterator[Entry]:
        self._load()
        self._load_scipy(families.OF_SCIPY)
        self._load_deferred(until=None)
        return (entry for entries in list(self._entries.values()) for entry in entries)

    def _load(self) -> None:
        if len(sys.modules) != self._modules_seen:
            with self._lock:
                seen = len(sys.modules)
                for library in [library for library in self._unloaded if library not in families.OF_SCIPY]:
                    self._load_library(library)
                self._modules_seen = seen

    def _load_scipy(self, libraries: Iterable[str]) -> None:
        """Importing one part of SciPy imports most of the others, so that says little about what a program uses."""
        for library in libraries:
            with self._lock:
                self._load_library(library)

    def _load_library(self, library: str) -> None:
        if library in sys.modules:
            for family in self._unloaded.get(library, ()):
                families.load(library, family)
            self._unloaded.pop(library, None)

    def _load_deferred(self, until: Hashable) -> None:
        with self._lock:  # even if it is there, since another thread may be half way through the entries of this op
            while self._deferred and until not in self._entries:
                families.load("numpy", self._deferred[0])
                del self._deferred[0]


REGISTRY = Registry()


has_trait = REGISTRY.has_trait
