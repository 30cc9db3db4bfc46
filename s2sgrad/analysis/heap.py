"""What the arrays and objects of one function may hold, and who may change them.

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
from s2sgrad.ir.types import (
    ANY,
    ARRAY,
    FOREIGN,
    NOTHING,
    NUMBER,
    OBJECT,
    SCALAR,
    Place,
    Type,
    join,
    join_all,
)
from s2sgrad.runtime.nests import SEQUENCES
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.variables import Variable

T = TypeVar("T")
EVERY: Final = object()
"""The key of a load or a store whose key is not a constant."""


class Heap:
    def __init__(self, numbers: dict[Hashable, int]) -> None:
        """`numbers` names the sites, and may come from an earlier heap for the same function."""
        self.places: dict[Hashable, Place] = {}
        self.wild = Place(None, written=True, shared=True, escaped=True)
        """Whatever a value of unknown type may point to, which includes all that has escaped."""
        self.clobbered = False
        """Unseen Python code runs, and may change any global."""
        self.exposed: set[Place] = set()
        """What such code was found to reach, and so may change; see `specialize.exposure`."""
        self.guarded_sources: frozenset[Place] = frozenset()
        """The sources that it reaches. They are checked to stay as they were."""
        self.scripted: set[Place] = set()
        """The foreign values from outside whose every use may run the user's code."""
        self.scoped: dict[Place, Scoped] = {}
        """The globals, closure cells and attributes of classes that the function names."""
        self.throws_active = False
        self.blamed: dict[int, Any] = {}
        self.loop_heads: dict[int, dict[Any, Type]] = {}
        """The types of what each loop carries, kept so that the next pass starts from them."""
        self.loop_tuples: dict[int, dict[Any, tuple[type, int] | None]] = {}
        """The tuples among those, which `specialize.carrying` takes apart."""
        self.compares_tuples = False
        self.keyed_tuples: set[Place] = set()
        """The tuples that generated code makes. It finds the adjoints of their items by identity."""
        self.users_cuts: set[Place] = set()
        """What the user's own calls of `stop_gradient` give. Rules and generated code expect a copy."""
        self.stopped: set[Place] = set()
        """The insides of the values of unknown type that `stop_gradient` gave."""
        self.has_variables = False
        self.watched: set[Place] = set()
        """What has become a source while the function runs. All that such a container holds is active."""
        self.watched_slots: set[Place] = set()
        """The containers and globals of which one float has."""
        self.read_on_entry: frozenset[str] = frozenset()
        """The parameters whose leaves a tape wants, and which are therefore taken apart at once."""
        self.assumed_variables: frozenset[Place] = frozenset()
        """The parameters that a tape asks for and never watches, when there are no arguments to look at."""
        self._twins: dict[Place, dict[Hashable, Place]] = {}
        self._numbers = numbers
        self._asked: set[Place] = set()
        self._changed = False

    def number(self, site: Hashable) -> int:
        return self._numbers.setdefault(site, len(self._numbers))

    def settle(self, run: Callable[[], T]) -> T:
        while True:
            self._changed, self._asked = False, set()
            result = run()
            self._propagate()
            if not self._changed:
                return result

    def unsettle(self) -> None:
        self._changed = True

    def note(self, subject: Any, fact: str, value: Any = True) -> None:
        if getattr(subject, fact) != value:
            setattr(subject, fact, value)
            self._changed = True

    def place(self, site: Hashable, cls: type | None, **facts: Any) -> Place:
        if (site, cls) not in self.places:
            self.places[site, cls] = Place(cls, **facts)
        return self.places[site, cls]

    def twin(self, site: Hashable, place: Place) -> Place:
        """The place for the same values behind the cut at `site`. What comes round to that cut again keeps its twin."""
        ancestors = self._twins.get(place, {})
        if site in ancestors:
            if place.cls is not np.ndarray:
                self.note(ancestors[site], "resized")
            return ancestors[site]
        twin = self.place((site, place), place.cls, inexact=place.inexact)
        self._twins[twin] = {**ancestors, site: twin}
        return twin

    def is_twin(self, place: Place) -> bool:
        return place in self._twins

    def unknown(self, *, active: bool) -> Type:
        return Type(ANY, None, places=frozenset({self.wild}), active=active)

    def unforeseen(self, holder: Place) -> Type:
        """Whatever unseen code has stored there."""
        return Type(FOREIGN, places=frozenset({self.place(holder, None, is_global=True)}))

    def table_of_shadows(self, cls: type) -> Type:
        """In generated code that is differentiated again. It holds adjoints, which any callee may change."""
        place = self.place("inner table", cls, written=True, active=True, shared=True, escaped=True)
        return Type(OBJECT, places=frozenset({place}))

    @property
    def has_given_cells(self) -> bool:
        """Whether the function looks into a closure among its arguments."""
        return any(place.cls is CellType and place.is_external for place in self.places.values())

    # Contents

    def initialise(self, place: Place, key: Hashable, type: Type) -> None:
        """Give a new object one of its fields."""
        if key is EVERY and place.rest is None:
            place.rest = type
        elif key is EVERY or key in place.fields:
            self._widen(place, key, type)
        else:
            place.fields[key] = type

    def _widen(self, place: Place, key: Hashable, type: Type) -> None:
        before = (place.rest if key is EVERY else place.fields.get(key)) or NOTHING
        after = join(before, type)
        if after != before:
            self._changed = True
            if key is EVERY:
                place.rest = after
            else:
                place.fields[key] = after

    def store(self, holder: Type, key: Hashable, value: Type, *, followed: bool = False) -> None:
        self.write(holder.places, followed=followed)
        for place in holder.places:
            self._widen(place, key, value)

    def load(self, holder: Type, key: Hashable, *, as_seen: bool = False) -> Type:
        """`as_seen` leaves out what unseen code may have stored."""
        found: list[Type] = []
        for place in holder.places:
            if place.escaped and not is_frozen(place) and not as_seen:
                found.append(self.unknown(active=self.wild.active))
                continue
            if place.outside is not None:
                found.append(place.outside.load(key))
            if key is EVERY:
                found += [content for name, content in place.fields.items() if type(name) is not Field]
            found.append(place.fields.get(key, NOTHING))
            if type(key) is not Field or not issubclass(place.cls or object, (*SEQUENCES, dict)):
                found.append(place.rest or NOTHING)
        loaded = join_all(found)
        if not (loaded.kinds or as_seen) and (exposed := self.exposed & holder.places):
            return join_all(map(self.unforeseen, exposed))
        return loaded if self.watched.isdisjoint(holder.places) else self.watch(loaded)

    def length(self, holder: Type) -> int | None:
        """The length of a list or tuple, if it is fixed."""
        if any(place.resized or (place.escaped and not is_frozen(place)) for place in holder.places):
            return None
        lengths = {place.length if place.outside is None else place.outside.length() for place in holder.places}
        return lengths.pop() if len(lengths) == 1 else None

    def reachable(self, types: Iterable[Type]) -> Iterator[Place]:
        seen: set[Place] = set()
        pending = [place for type in types for place in type.places]
        while pending:
            place = pending.pop()
            if place not in seen:
                seen.add(place)
                yield place
                pending += [inner for content in _contents(place) for inner in content.places]

    # Identity

    def compare(self, *types: Type) -> None:
        """`is` or `id` is asked of these. No tuple is rebuilt from then on, since they may be copies of any."""
        if all(type.may_be(ANY) or any(issubclass(p.cls or object, tuple) for p in type.places) for type in types):
            self.note(self, "compares_tuples")

    def may_rebuild(self, type: Type) -> bool:
        """Whether another tuple with the same items would serve as well."""
        return not self.compares_tuples and not any(p.escaped or p in self.keyed_tuples for p in type.places)

    # Activity

    def is_active(self, type: Type) -> bool:
        """Whether it is, or holds, something that may depend on a source."""
        if type.active or type.only(NUMBER):
            self._asked.update(type.places)
            return type.active or any(place.active for place in type.places)
        return any(map(self._is_active_itself, self.reachable([type])))

    def _is_active_itself(self, place: Place) -> bool:
        self._asked.add(place)
        if (
            place.active
            or (place in self.watched and place.inexact)
            or any(content.active for content in _contents(place))
        ):
            return True
        return place.outside is not None and bool(place.outside.hides_active)

    def activate(self, places: Iterable[Place]) -> None:
        for place in places:
            if place.cls is np.ndarray and place not in self._asked:  # nothing in this pass has relied on it yet
                place.active |= place.inexact
            elif place.inexact:
                self.note(place, "active")

    def watch(self, type: Type) -> Type:
        """Make a source of a value, and of all that it holds."""
        for place in type.places - self.watched:
            if place.cls is Variable:
                self.activate(self.reachable(_contents(place)))
            elif place.cls is np.ndarray or place.cls is None:
                self.watched.add(place)
                self.activate([place])
            elif issubclass(place.cls, tuple) or not is_frozen(place):
                self.watched.add(place)
                self._changed = True
                for content in _contents(place):
                    self.watch(content)
        is_float = type.may_be(ANY) or (type.may_be(SCALAR) and type.may_be_inexact)
        return replace(type.widened(), active=True) if is_float else type

    def watch_slot(self, places: Iterable[Place], key: Hashable, number: Type) -> None:
        for place in places:
            self.watched_slots.add(place)
            self._widen(place, key, number)

    # Who may change what

    def write(self, places: Iterable[Place], *, followed: bool = False) -> frozenset[Place]:
        """Record a write, and return all the places that it changes. `specialize.fields` may have `followed` it."""
        changed = {echo for place in places for echo in (place, *place.echoes)}
        for place in changed:
            if place.cls is np.ndarray:  # only later analyses ask, so this is no reason for another pass
                place.written = True
            elif not followed:
                self.note(place, "scattered")
            self.note(place, "written")
        return frozenset(changed)

    def share(self, *types: Type) -> None:
        """Code at run time will walk these values, so the adjoints of what they hold must be found by identity."""
        for place in self.reachable(types):
            place.shared = True

    def escape(self, *types: Type) -> None:
        for place in self.reachable(types):
            self.note(place, "escaped")

    def expose(self, places: Iterable[Place]) -> None:
        for place in places:
            if place not in self.exposed and not is_frozen(place):
                self.exposed.add(place)
                self.write([place])
                place.resized, self._changed = True, True

    def is_exposed(self, place: Place) -> bool:
        """Whether unseen code may change it without having been handed it."""
        return place in self.exposed or (place.is_global and self.clobbered)

    def _propagate(self) -> None:
        """Close the facts over what objects hold. Anything that has escaped may be any other thing that has."""
        places = list(self.places.values())
        self.escape(*(_pointer(place) for place in places if place.escaped))
        self.write(place for place in places if place.is_global and self.clobbered and not is_frozen(place))
        escaped = [place for place in places if place.escaped]
        for place in escaped:
            if not is_frozen(place):
                self.write([place])
            place.shared = True
            if self.wild.active and place.inexact and not is_frozen(place):
                self.note(place, "active")
        if any(self._is_active_itself(place) for place in escaped):
            self.note(self.wild, "active")


def is_frozen(place: Place) -> bool:
    """Whether the object keeps the fields that it was made with."""
    return place.cls is not None and issubclass(place.cls, (tuple, FunctionType, MethodType, partial, Variable))


def _pointer(place: Place) -> Type:
    return Type(OBJECT, places=frozenset({place}))


def _contents(place: Place) -> list[Type]:
    contents = [*place.fields.values(), place.rest or NOTHING]
    return contents if place.outside is None else contents + place.outside.seen()


def array_places(type: Type) -> list[Place]:
    """The places of the memory that an array may use."""
    if not type.may_be(ARRAY | FOREIGN | ANY):
        return []
    return [place for place in type.places if place.cls is np.ndarray or place.cls is None]
