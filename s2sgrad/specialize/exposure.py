"""Find the arguments and globals that code out of the compiler's sight can reach, though it is never handed them.

    def loss(x, buffer, steps):
        for _ in steps:              # a generator, which holds `buffer` too and refills it
            total += x @ buffer

No type shows that, so the objects of this call are walked (`runtime.reach`), and the guard walks those of each later
call. What the unseen code may change is *exposed*: it is read anew each time, and copied where an adjoint needs it. A
source is checked to stay as it was. A value that depends on a source may not be stored where that code could read it.
"""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.errors import Diagnostic
from s2sgrad.guards import parts, terms
from s2sgrad.guards.terms import Constant
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Op, Region, Role, Value
from s2sgrad.ir.types import ANY, FOREIGN, INERT, NOTHING, SCALAR, AllocationSite, Type, join_all
from s2sgrad.rules.registry import REGISTRY, NonDifferentiable
from s2sgrad.runtime import overlap, python
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import SEQUENCES, Nest, Watch, check_sources_unchanged
from s2sgrad.runtime.provenance import attributes_of, in_library, is_ours, is_plain, package_of
from s2sgrad.runtime.reach import Reach, is_sealed
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.solvers.callbacks import finished
from s2sgrad.specialize.core.program import Source
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops.opaque import is_one_of_several
from s2sgrad.specialize.signature import Found

_GIVE_DTYPES = (syntax.Attribute("dtype"), np.result_type)
_CALLABLES = (types.FunctionType, types.MethodType, functools.partial)


class Access(enum.Enum):
    READ = enum.auto()
    CHANGE = enum.auto()
    """Any array or container that the code can reach counts, since it may hand that to a library."""
    STORE = enum.auto()
    """Only what the code assigns, or is seen to store into, counts."""


class Roots(NamedTuple):
    """Where some unseen code starts."""

    functions: tuple[Any, ...]
    classes: tuple[type, ...]
    """The classes of the objects that the code is handed. Their methods may run, but their fields have escaped already.
    """
    parts: tuple[int, ...]
    """Positions among the parts of the arguments and globals."""
    methods: frozenset[str]


class Subject(NamedTuple):
    """Something that the function uses: the part at a position, or else a variable."""

    position: int | None
    names: frozenset[str] | None
    """The attributes that matter, where `None` is any; or the name of the variable."""
    homes: tuple[int, ...] = ()
    """The ids of the namespaces that the variable may be found in."""


@dataclass(frozen=True, eq=False)
class OutOfReach:
    """A condition of the guard, which takes the value of each part: this code gets at none of these subjects."""

    roots: Roots
    subjects: Sequence[Subject]
    access: Access
    walked: frozenset[int]
    packages: frozenset[str]

    def __call__(self, *values: Any) -> bool:
        return not self.reached(values)[0]

    def reached(self, values: Sequence[Any]) -> tuple[list[Subject], Reach]:
        def contents(position: int) -> list[Any]:
            value = values[position]
            return [nest.value for nest in Nest(list(value)).walk()] if position in self.walked else [value]

        functions, classes, parts, methods = self.roots
        given = [each for n in parts for each in contents(n) if n not in self.walked or _holds_code(each)]
        reach = Reach([*functions, *given], self.packages, classes, methods)
        uses = reach.may_read if self.access is Access.READ else reach.may_assign
        data = Reach(reach.targets(), self.packages, (), ()) if self.access is Access.STORE else reach
        held = {subject: contents(subject.position) for subject in self.subjects if subject.position is not None}
        arrays = [each for found in held.values() for each in found if isinstance(each, np.ndarray)]
        shared = overlap.shared_with(arrays, data.arrays)

        def is_reached(value: Any, names: frozenset[str] | None) -> bool:
            if id(value) in shared or not data.held.keys().isdisjoint(map(id, _storage_of(value))):
                return True
            if id(value) not in reach.held or isinstance(value, (tuple, *_CALLABLES)):
                return False
            if isinstance(value, types.CellType):
                return self.access is Access.READ or id(value) in reach.assigned_cells
            return id(value) in data.held if names is None else uses(names)

        is_used = functools.partial(reach.may_use_variable, to_assign=self.access is not Access.READ)
        variables = [each for each in self.subjects if each.homes and is_used(each.homes, *each.names or ())]
        data_reached = [each for each, found in held.items() if any(is_reached(x, each.names) for x in found)]
        return variables + data_reached, reach


def _storage_of(value: Any) -> Iterator[Any]:
    """The `__dict__` of an object, or the buffers that lend an array its memory."""
    yield attributes_of(value)
    while isinstance(value, (np.ndarray, memoryview)):
        value = value.obj if isinstance(value, memoryview) else value.base
        yield None if isinstance(value, np.ndarray) else value


def _holds_code(value: Any) -> bool:
    return not isinstance(value, (np.ndarray, *SEQUENCES, dict)) and (callable(value) or not is_plain(type(value)))


def expose(s: Specializer, body: Region) -> None:
    """Learn from a finished pass what it leaves to unseen code. The walk is slow, so it waits for the other facts."""
    s.signature.out_of_reach = []
    if not (s.request.nested and s.heap.clobbered) and s.heap.is_settled():
        _Exposure(s, body).run()


class _Exposure:
    def __init__(self, s: Specializer, body: Region) -> None:
        ops, self.body = list(body.ops()), body
        self.s, self.heap, self.signature, self.ops = s, s.heap, s.signature, ops
        self.unseen = [op for op in ops if self._may_run_code(op)]
        self.packages = frozenset(package_of(frame.namespace.get("__name__")) for frame in s.frames.values())
        self.parts = list(self.signature.parts())
        self.written = {site for op in ops if op.rule not in (None, Role.CALL) for site in op.effects.writes}
        self.variables: dict[AllocationSite, Subject] = {}
        for site, variable in self.heap.scoped.items():
            if isinstance(variable.home, types.CellType):
                self.parts.append(Found(Constant(variable.home), variable.home, frozenset({site})))
            else:
                homes = variable.home.__mro__ if isinstance(variable.home, type) else [variable.home]
                self.variables[site] = Subject(None, frozenset({variable.name}), tuple(map(id, homes)))

    @functools.cached_property
    def used(self) -> set[Value]:
        nodes = list(self.body.walk())
        regions = [self.body, *(region for node in nodes for region in node.regions)]
        return {*(arg for node in nodes for arg in node.args), *(each for region in regions for each in region.results)}

    @functools.cached_property
    def by_text(self) -> list[Op]:
        """The ops that find an attribute by a name that is computed. What they find may be a callee."""
        return [op for op in self.ops if op.function is getattr and op.args[1].type.known is None]

    def run(self) -> None:
        if (roots := self._roots(self.unseen)) is not None:
            self._find_changes(roots)
            self._find_filled_arguments()
            self._find_leaks()
            self._find_unfollowed_stores()
        self._find_foreign_aliases()

    def _find_changes(self, roots: Roots) -> None:
        """The check of a source would take the function's own writes for those of the unseen code."""
        heap, nested = self.heap, self.s.request.nested
        sources = {site for part in self.parts if part.is_source and not nested for site in part.sites}
        exposed = self._subjects(lambda site, type: site not in sources or not heap.is_active(type))
        guarded = self._subjects(lambda site, type: site in sources and heap.is_active(type))
        written = [subject for subject, sites in guarded.items() if not self.written.isdisjoint(sites)]
        found = self._reached(roots, [*exposed, *(each for each in guarded if each not in written)], Access.CHANGE)
        for subject in found + self._reached(roots, written, Access.STORE):
            heap.note(heap, "guarded_sources", heap.guarded_sources | guarded.get(subject, set()))
            heap.expose(exposed.get(subject, ()))

    def _find_filled_arguments(self) -> None:
        """A callee that is compiled at run time may store a source in an argument that it knows as a global."""
        compiled = [op for op in self.unseen if op.rule is Role.CALL]
        subjects = self._subjects(lambda site, _: site in self.heap.exposed and not (site.is_global or site.escaped))
        if subjects and compiled and (roots := self._roots(compiled)):
            for subject in self._reached(roots, list(subjects), Access.STORE):
                self.heap.escape(Type(INERT, sites=frozenset(subjects[subject])))

    def _find_leaks(self) -> None:
        """A callee that is compiled at run time follows what has escaped, and `driver.shared_globals` minds its
        globals.
        """
        heap, written = self.heap, self.written
        if not self._subjects(lambda site, type: site in written and heap.is_active(type)):
            return
        private = {site for site in written if not (site.escaped or site.is_global)}
        blind = [op for op in self.unseen if _is_taken_for_constant(op) and self._is_heeded(op)]
        blind += [op for op in self.unseen if op.rule is Role.CALL and isinstance(op.args[0], Const)]  # users' rules
        compiled = [op for op in self.unseen if op.rule is Role.CALL and op not in blind]
        for ops, sites in ((blind, written), (compiled, private)):
            subjects = self._subjects(lambda site, type: site in sites and heap.is_active(type))  # noqa: B023
            if subjects and (roots := self._roots(ops)) and self._reached(roots, list(subjects), Access.READ):
                origin = next(op.origin for op in ops if op.origin is not None and self._roots([op]))
                problem = "this runs code that was made before the call, and can read a value that depends on a source"
                advice = "Make that generator or function inside this one, or hand it the value as an argument."
                self.s.diagnostics.append(Diagnostic(problem, origin, advice))

    def _is_heeded(self, op: Op) -> bool:
        """Whether the function uses its result, or something that it stores."""
        if not self.used.isdisjoint(op.results):
            return True
        roots = self._roots([op])
        return roots is not None and bool(self._reached(roots, list(self._subjects(_may_hold_floats)), Access.STORE))

    def _find_unfollowed_stores(self) -> None:
        """A call with no rule may be given a source and keep it, as a context manager that sets a global does."""
        for op in self.unseen:
            if isinstance(op.rule, Diagnostic) and (roots := self._roots([op])):
                own = set(self.heap.reachable(arg.type for arg in op.args))
                subjects = self._subjects(lambda site, type: site not in own and _may_hold_floats(site, type))  # noqa: B023
                if self._reached(roots, list(subjects), Access.STORE):
                    advice = (
                        "It is given a value that depends on a source, and may store that value in data that this "
                        "function uses. Store it in this function instead, or wrap the argument in stop_gradient(...)."
                    )
                    self.s.diagnostics.append(replace(op.rule, advice=advice))

    def _find_foreign_aliases(self) -> None:
        """A library's object, such as a view of a dict or a table on an array, may show what the function writes."""
        heap, users = self.heap, {site: op for op in self.ops for site in op.effects.reads if site.cls is None}
        for position, part in enumerate(self.parts):
            foreign = [site for site in part.sites if site in users and site not in heap.scripted]
            if not foreign or is_sealed(type(part.sample)):
                continue
            roots = Roots((), (), (position,), frozenset())
            subjects = self._subjects(lambda site, _: site.cls is not None and site in self.written)
            reached = self._reached(roots, list(subjects), Access.READ)
            heap.expose(foreign if reached else ())
            shown = [Type(INERT, sites=frozenset(subjects[subject])) for subject in reached]
            if any(map(heap.is_active, shown)) and (origin := users[foreign[0]].origin) is not None:
                problem = f"this {type(part.sample).__name__} holds data that the function makes depend on a source"
                self.s.diagnostics.append(
                    Diagnostic(problem, origin, "Read that data directly, or give the object a copy.")
                )

    def _subjects(self, matters: Callable[[AllocationSite, Type], bool]) -> dict[Subject, set[AllocationSite]]:
        """`matters` is asked of each attribute of an object, and of anything else as a whole."""
        found: dict[Subject, set[AllocationSite]] = {}
        for position, part in enumerate(self.parts):
            for site in part.sites:
                whole = Type(INERT, sites=frozenset({site}))
                if part.is_walked or site.outside is None or issubclass(site.cls or object, (*SEQUENCES, dict)):
                    subjects = [Subject(position, None)] if matters(site, whole) else []
                else:
                    keys = [key for key in (*site.fields, *site.outside.parts_seen) if type(key) is Field]
                    keys = [key for key in keys if matters(site, self.heap.load(whole, key, as_seen=True))]
                    subjects = [Subject(position, frozenset(map(str, keys)))] if keys else []
                for subject in subjects:
                    found.setdefault(subject, set()).add(site)
        for site, subject in self.variables.items():
            if matters(site, Type(INERT, sites=frozenset({site}))):
                found.setdefault(subject, set()).add(site)
        return found

    def _reached(self, roots: Roots, subjects: list[Subject], access: Access) -> list[Subject]:
        """The subjects that the code gets at in this call. The guard holds it off the others.

        The globals of installed packages are walked only now, since that can take a thousand times as long as a call.
        So is code that meets none of the user's.
        """
        if not subjects:
            return []
        walked = frozenset(n for n, part in enumerate(self.parts) if part.is_walked)
        condition = functools.partial(OutOfReach, roots, access=access, walked=walked, packages=self.packages)
        reached, reach = condition(subjects).reached([part.sample for part in self.parts])
        is_closed = reach.is_installed and all(site.is_packages for n in roots.parts for site in self.parts[n].sites)
        if is_closed and not any(map(_was_made_to_order, roots.functions)):
            return reached
        if clear := [subject for subject in subjects if subject not in reached]:
            is_clear = terms.call(condition(clear, packages=frozenset()), *(part.path for part in self.parts))
            self.signature.out_of_reach.append(terms.OnCode(is_clear))
        return reached

    def _may_run_code(self, op: Op) -> bool:
        """Our own helpers run only the functions that they are given. Those of solvers take back what such do."""
        if op.function is finished or (op.function is plainly and _is_of_solvers(op.args[0].type.constant)):
            return False
        if not op.effects.observable or not _is_ours(op.function):
            return op.effects.observable
        return any(callable(arg.type.constant) or arg.type.object_class in _CALLABLES for arg in op.args)

    def _roots(self, ops: Sequence[Op]) -> Roots | None:
        ops = [*ops, *self.by_text] if any(op.rule is Role.CALL for op in ops) else ops
        sites = set(self.heap.reachable(arg.type for op in ops for arg in op.args))
        named = [each for op in ops for each in (op.function, *(arg.type.constant for arg in op.args))]
        named += [_without_cells(site) for site in sites if site.cls is types.FunctionType]
        held = [each for site in sites for each in (*site.fields.values(), site.rest or NOTHING)]
        named += [content.constant for content in held]
        given = [arg.type for op in ops for arg in op.args if not (arg.op and arg.op.function in _GIVE_DTYPES)]
        if any(map(is_one_of_several, (*held, *given))):
            found = self.signature.constants
            entry = next((n for n, each in enumerate(found) if each is self.s.request.function), None)
            named += [value.type.constant for value in self.used] + [each for n, each in enumerate(found) if n != entry]
        methods = {each.name for each in named if isinstance(each, (syntax.Method, syntax.Attribute))}
        roots = Roots(
            tuple({id(each): each for each in named if callable(each) or isinstance(each, types.ModuleType)}.values()),
            tuple({site.cls for site in sites if site.cls and not in_library(site.cls)}),
            tuple(n for n, part in enumerate(self.parts) if self._starts_code(part, sites)),
            frozenset(methods | {"getattr" for op in self.by_text if op in ops}),
        )
        has_code = roots.parts or Reach(roots.functions, self.packages, roots.classes, roots.methods).has_code
        return roots if has_code else None

    def _starts_code(self, part: Found, given: set[AllocationSite]) -> bool:
        return not is_sealed(type(part.sample)) and any(
            site.cls in _CALLABLES or site in self.heap.scripted or (site.cls is None and site.written)
            for site in part.sites & given
        )


def _was_made_to_order(function: Any) -> bool:
    """Whether it may hold the user's data, though the code is a package's."""
    if isinstance(function, types.MethodType):
        return not in_library(type(function.__self__))
    cells = function.__closure__ or () if isinstance(function, types.FunctionType) else ()
    return (
        any(parts.part(cell, parts.CONTENTS) is not parts.ABSENT for cell in cells)
        and "<locals>" in function.__qualname__
    )


def _may_hold_floats(site: AllocationSite, type: Type) -> bool:
    if site.cls is syntax.Scoped:
        type = join_all([*site.fields.values(), site.rest or NOTHING])
    return site.cls is not None and site.inexact and not (type.only(SCALAR) and not type.may_be_inexact)


def _is_ours(function: Any) -> bool:
    is_member = isinstance(function, (syntax.Method, syntax.Attribute))
    return not is_member and is_ours(getattr(function, "__module__", None))


def _is_taken_for_constant(op: Op) -> bool:
    """Whether the compiler takes its result for a constant, and the user has not declared it one."""
    if op.function is plainly:  # a rule has declared it one, and calls the user's code again in sight
        return False
    if op.rule is not None or not any(value.type.may_be(FOREIGN | ANY) for value in op.results):
        return False
    return not any(isinstance(entry, NonDifferentiable) and entry.declared for entry in REGISTRY.find(op.function))


def _without_cells(function: AllocationSite) -> types.FunctionType | None:
    """A function that is made in sight, without its cells, which have escaped already."""
    code, namespace = (function.fields.get(Field(name), NOTHING).constant for name in ("__code__", "__globals__"))
    if code is None or namespace is None:
        return None
    return python.make_function(code, namespace, tuple(types.CellType() for _ in code.co_freevars), None, None)


def watch_sources(s: Specializer, sources: Iterable[Source]) -> Value | None:
    """On entry, remember the parts of the sources that unseen code could change."""

    def guarded(source: Source) -> list[Value]:
        type = source.value.type
        if not s.heap.guarded_sources.isdisjoint(s.heap.reachable([type]) if source.parts is None else type.sites):
            return [source.value]
        return [value for part in (source.parts or {}).values() for value in guarded(part)]

    values = [value for source in sources for value in guarded(source)]
    return s.emit(Watch, values, Type(INERT), effects=Effects(observable=True)) if values else None


def check_sources(s: Specializer, watch: Value | None) -> None:
    if watch is not None:
        s.emit_many(check_sources_unchanged, [watch], [], effects=Effects(observable=True))


def _is_of_solvers(function: Any) -> bool:
    return is_ours(getattr(function, "__module__", None), "runtime.solvers")
