"""Points-to analysis: what the arrays and objects of one function may hold, and who may change them.

The facts do not depend on order. They start optimistic and only grow, so the function is specialised again and again
until a pass adds none: `Heap.settle`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, Final, TypeVar

import numpy as np

from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, NOTHING, NUMBER, OBJECT, SCALAR, AllocationSite, Type, join, join_all
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.variables import Variable

T = TypeVar("T")
EVERY: Final = object()
"""The key of a load or a store whose key is not a constant."""


class Heap:
    def __init__(self, numbers: dict[Hashable, int]) -> None:
        """`numbers` names the sites, and may come from an earlier heap for the same function."""
        self.sites: dict[Hashable, AllocationSite] = {}
        self.unknown = AllocationSite(None, written=True, shared=True, escaped=True)
        """Whatever a value of unknown type may point to, which includes all that has escaped."""
        self.clobbered = False
        """Unseen Python code runs, and may change any global."""
        self.exposed: set[AllocationSite] = set()
        """What such code was found to reach, and so may change; see `specialize.exposure`."""
        self.settled: set[AllocationSite] = set()
        """The tables of NumPy, SciPy and the standard library, which no such code changes."""
        self.shown: set[AllocationSite] = set()
        """The data of packages that such code is handed. It stays constant, which `driver.shared_globals` checks."""
        self.on_lost: Callable[[AllocationSite], None] = lambda site: None
        """Hears of each object as it escapes, or is written to in a way that is not followed."""
        self.guarded_sources: frozenset[AllocationSite] = frozenset()
        """The sources that it reaches. They are checked to stay as they were."""
        self.scripted: set[AllocationSite] = set()
        """The foreign values from outside whose every use may run the user's code."""
        self.scoped: dict[AllocationSite, Scoped] = {}
        """The globals, closure cells and attributes of classes that the function names."""
        self.throws_active = False
        self.blamed: dict[int, Any] = {}
        self.loop_heads: dict[int, dict[Any, Type]] = {}
        """The types of what each loop carries, kept so that the next pass starts from them."""
        self.loop_tuples: dict[int, dict[Any, tuple[type, int] | None]] = {}
        """The tuples among those, which `specialize.python.carrying` takes apart."""
        self.compares_tuples = False
        self.keyed_tuples: set[AllocationSite] = set()
        """The tuples that generated code makes. It finds the adjoints of their items by identity."""
        self.users_cuts: set[AllocationSite] = set()
        """What the user's own calls of `stop_gradient` give. Rules and generated code expect a copy."""
        self.stopped: set[AllocationSite] = set()
        """The insides of the values of unknown type that `stop_gradient` gave."""
        self.has_variables = False
        self.watched: set[AllocationSite] = set()
        """What has become a source while the function runs. All that such a container holds is active."""
        self.watched_slots: set[AllocationSite] = set()
        """The containers and globals of which one float has."""
        self.read_on_entry: frozenset[Hashable] = frozenset()
        """The parameters whose leaves a tape wants, and which are therefore taken apart at once."""
        self._twins: dict[AllocationSite, dict[Hashable, AllocationSite]] = {}
        self._numbers = numbers
        self._asked: set[AllocationSite] = set()
        self._changed = False

    def number(self, point: Hashable) -> int:
        return self._numbers.setdefault(point, len(self._numbers))

    def settle(self, run: Callable[[], T]) -> T:
        while True:
            self._changed, self._asked = False, set()
            result = run()
            if self.is_settled():
                return result

    def is_settled(self) -> bool:
        """Whether this pass has learnt nothing so far."""
        self._propagate()
        return not self._changed

    def unsettle(self) -> None:
        self._changed = True

    def note(self, subject: Any, fact: str, value: Any = True) -> None:
        if getattr(subject, fact) != value:
            setattr(subject, fact, value)
            self._changed = True

    def site(self, point: Hashable, cls: type | None, **facts: Any) -> AllocationSite:
        if (point, cls) not in self.sites:
            self.sites[point, cls] = AllocationSite(cls, **facts)
        return self.sites[point, cls]

    def twin(self, point: Hashable, site: AllocationSite) -> AllocationSite:
        """The site for the same values behind the cut at `point`. What comes round to it again keeps its twin."""
        ancestors = self._twins.get(site, {})
        if point in ancestors:
            if site.cls is not np.ndarray:
                self.note(ancestors[point], "resized")
            return ancestors[point]
        twin = self.site((point, site), site.cls, inexact=site.inexact)
        self._twins[twin] = {**ancestors, point: twin}
        return twin

    def is_twin(self, site: AllocationSite) -> bool:
        return site in self._twins

    def unknown_type(self, *, active: bool) -> Type:
        return Type(ANY, None, sites=frozenset({self.unknown}), active=active)

    def unforeseen(self, holder: AllocationSite) -> Type:
        """Whatever unseen code has stored there."""
        return Type(FOREIGN, sites=frozenset({self.site(holder, None, is_global=True)}))

    def table_of_shadows(self, cls: type) -> Type:
        """The type of a table of shadows, in generated code that is differentiated again.

        It holds adjoints, which any callee may change.
        """
        site = self.site("inner table", cls, written=True, active=True, shared=True, escaped=True)
        return Type(OBJECT, sites=frozenset({site}))

    @property
    def has_given_cells(self) -> bool:
        """Whether the function looks into a closure among its arguments."""
        return any(site.cls is CellType and site.is_external for site in self.sites.values())

    # Contents

    def initialise(self, site: AllocationSite, key: Hashable, type: Type) -> None:
        """Give a new object one of its fields."""
        if key is EVERY and site.rest is None:
            site.rest = type
        elif key is EVERY or key in site.fields:
            self._widen(site, key, type)
        else:
            site.fields[key] = type

    def _widen(self, site: AllocationSite, key: Hashable, type: Type) -> None:
        before = (site.rest if key is EVERY else site.fields.get(key)) or NOTHING
        after = join(before, type)
        if after != before:
            self._changed = True
            if key is EVERY:
                site.rest = after
            else:
                site.fields[key] = after

    def store(self, holder: Type, key: Hashable, value: Type, *, followed: bool = False) -> None:
        self.write(holder.sites, followed=followed)
        for site in holder.sites:
            self._widen(site, key, value)
        if not followed and any(site.escaped for site in holder.sites):
            self.escape(value)

    def load(self, holder: Type, key: Hashable, *, as_seen: bool = False) -> Type:
        """`as_seen` leaves out what unseen code may have stored."""
        found: list[Type] = []
        for site in holder.sites:
            if site.escaped and not is_frozen(site) and not as_seen:
                found.append(self.unknown_type(active=self.unknown.active))
                continue
            if site.outside is not None:
                found.append(site.outside.load(key))
            if key is EVERY:
                found += [content for name, content in site.fields.items() if type(name) is not Field]
            found.append(site.fields.get(key, NOTHING))
            if type(key) is not Field or not issubclass(site.cls or object, (*SEQUENCES, dict)):
                found.append(site.rest or NOTHING)
        loaded = join_all(found)
        if not (loaded.kinds or as_seen) and (exposed := self.exposed & holder.sites):
            return join_all(map(self.unforeseen, exposed))
        return loaded if self.watched.isdisjoint(holder.sites) else self.watch(loaded)

    def length(self, holder: Type) -> int | None:
        """The length of a list or tuple, if it is fixed."""
        if any(site.resized or (site.escaped and not is_frozen(site)) for site in holder.sites):
            return None
        lengths = {site.length if site.outside is None else site.outside.length() for site in holder.sites}
        return lengths.pop() if len(lengths) == 1 else None

    def reachable(self, types: Iterable[Type]) -> Iterator[AllocationSite]:
        seen: set[AllocationSite] = set()
        pending = [site for type in types for site in type.sites]
        while pending:
            site = pending.pop()
            if site not in seen:
                seen.add(site)
                yield site
                pending += [inner for content in contents(site) for inner in content.sites]

    # Identity

    def compare(self, *types: Type) -> None:
        """`is` or `id` is asked of these. No tuple or list is rebuilt from then on, since they may be copies of any."""
        if all(
            type.may_be(ANY) or any(issubclass(p.cls or object, (tuple, list)) for p in type.sites) for type in types
        ):
            self.note(self, "compares_tuples")

    def may_rebuild(self, type: Type) -> bool:
        """Whether another tuple with the same items would serve as well."""
        return not self.compares_tuples and not any(p.escaped or p in self.keyed_tuples for p in type.sites)

    # Activity

    def is_active(self, type: Type) -> bool:
        """Whether it is, or holds, something that may depend on a source."""
        if type.active or type.only(NUMBER):
            self._asked.update(type.sites)
            return type.active or any(site.active for site in type.sites)
        return any(map(self._is_active_itself, self.reachable([type])))

    def _is_active_itself(self, site: AllocationSite) -> bool:
        self._asked.add(site)
        if site.active or (site in self.watched and site.inexact) or any(content.active for content in contents(site)):
            return True
        return site.outside is not None and bool(site.outside.hides_active)

    def activate(self, sites: Iterable[AllocationSite]) -> None:
        for site in sites:
            if site.cls is np.ndarray and site not in self._asked:  # nothing in this pass has relied on it yet
                site.active |= site.inexact
            elif site.inexact:
                self.note(site, "active")

    def watch(self, type: Type) -> Type:
        """Make a source of a value, and of all that it holds."""
        for site in type.sites - self.watched:
            if site.cls is Variable:
                self.activate(self.reachable(contents(site)))
            elif site.cls is np.ndarray or site.cls is None:
                self.watched.add(site)
                self.activate([site])
            elif issubclass(site.cls, tuple) or not is_frozen(site):
                self.watched.add(site)
                self._changed = True
                for content in contents(site):
                    self.watch(content)
        is_float = type.may_be(ANY) or (type.may_be(SCALAR) and type.may_be_inexact)
        return replace(type.widened(), active=True) if is_float else type

    def watch_slot(self, sites: Iterable[AllocationSite], key: Hashable, number: Type) -> None:
        for site in sites:
            self.watched_slots.add(site)
            self._widen(site, key, number)

    # Who may change what

    def write(self, sites: Iterable[AllocationSite], *, followed: bool = False) -> frozenset[AllocationSite]:
        """Record a write, and return all the sites that it changes. The specializer may have `followed` it."""
        changed = {alias for site in sites for alias in (site, *site.may_alias)}
        for site in changed:
            if site.cls is np.ndarray:  # only later analyses ask, so this is no reason for another pass
                site.written = True
            elif not followed:
                self.note(site, "scattered")
                self.on_lost(site)
            self.note(site, "written")
        return frozenset(changed)

    def share(self, *types: Type) -> None:
        """Code at run time will walk these values, so the adjoints of what they hold must be found by identity."""
        for site in self.reachable(types):
            site.shared = True

    def escape(self, *types: Type) -> None:
        for site in self.reachable(types):
            if site.is_packages and site.is_external and not (site.fields or site.rest or site.active or site.escaped):
                self.shown.add(site)
                self.expose([site])
            else:
                self.note(site, "escaped")
                self.on_lost(site)

    def expose(self, sites: Iterable[AllocationSite]) -> None:
        for site in sites:
            if site not in self.exposed and not is_frozen(site):
                self.exposed.add(site)
                self.write([site])
                site.resized, self._changed = True, True

    def is_exposed(self, site: AllocationSite) -> bool:
        """Whether unseen code may change it without having been handed it."""
        return site in self.exposed or (site.is_global and self.clobbered and site not in self.settled)

    def _propagate(self) -> None:
        """Close the facts over what objects hold. Anything that has escaped may be any other thing that has."""
        sites = list(self.sites.values())
        self.escape(*(_pointer(site) for site in sites if site.escaped or site in self.shown))
        self.write(site for site in sites if site.is_global and self.is_exposed(site) and not is_frozen(site))
        escaped = [site for site in sites if site.escaped]
        for site in escaped:
            if not is_frozen(site):
                self.write([site])
            site.shared = True
            if self.unknown.active and site.inexact and not is_frozen(site):
                self.note(site, "active")
        if any(self._is_active_itself(site) for site in escaped):
            self.note(self.unknown, "active")


def is_frozen(site: AllocationSite) -> bool:
    """Whether the object keeps the fields that it was made with."""
    return site.cls is not None and issubclass(site.cls, (tuple, FunctionType, MethodType, partial, Variable))


def _pointer(site: AllocationSite) -> Type:
    return Type(OBJECT, sites=frozenset({site}))


def contents(site: AllocationSite) -> list[Type]:
    stored = [*site.fields.values(), site.rest or NOTHING]
    return stored if site.outside is None else stored + site.outside.seen()


def array_sites(type: Type) -> list[AllocationSite]:
    """The sites of the memory that an array may use."""
    if not type.may_be(ARRAY | FOREIGN | ANY):
        return []
    return [site for site in type.sites if site.cls is np.ndarray or site.cls is None]
