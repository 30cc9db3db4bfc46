"""Specialise one function for the types of its arguments, until nothing more is learnt."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import Heap
from s2sgrad.analysis.scalars import narrow_to_scalars
from s2sgrad.errors import Diagnostic, Origin
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Op, Region, Role, Value
from s2sgrad.ir.syntax import Scoped
from s2sgrad.ir.types import ARRAY, FOREIGN, INERT, NUMBER, OBJECT, AllocationSite, Known, Type
from s2sgrad.optimize.dce import drop_dead_code
from s2sgrad.runtime.nests import Nest, held_by, parts_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.runtime.variables import anchor_of
from s2sgrad.specialize import calls, containers, exposure, functions, state, subclasses, variables
from s2sgrad.specialize.builder import Builder, Local, Unreachable
from s2sgrad.specialize.interpreter import Rebinding, Setting, Specializer
from s2sgrad.specialize.intrinsics import squares
from s2sgrad.specialize.named import Wanted
from s2sgrad.specialize.signature import ANCHOR, Signature
from s2sgrad.specialize.tactics import Tactics
from s2sgrad.specialize.tapes import Tapes

_MOST_LEAVES = 64
"""A source with more parts than this is walked at run time, instead of having a variable for each."""


@dataclass(frozen=True)
class Parameter:
    name: str
    keyword: str | None = None
    sample: Any = None
    active: bool = False
    constant: Known | None = None
    is_direction: bool = False
    """It holds the tangents of the sources, and the function does not get it."""
    is_internal: bool = False
    """Generated code supplies it, with the type of `sample`."""
    dtypes: frozenset[type] | None = None
    """In place of a sample: it is any number or array of these classes, which no guard checks."""


@dataclass(frozen=True)
class Request:
    function: Any
    """`None` for a call resolved at run time, whose callee is the first parameter."""
    parameters: Sequence[Parameter]
    origin: Origin
    dispatcher: Callable[..., Any]
    has_aux: bool = False
    assuming: bool = False
    widened: bool = False
    aliased: bool = False
    """The arguments and globals share memory in ways that matter."""
    globals_active: bool = False
    active_text: bool = False
    taping: bool = False
    wanted: Wanted | None = None
    """The sources that are not parameters."""
    outer_sources: frozenset[tuple[int, str]] = frozenset()
    """For a solver's callback: the variables that `wrt` names, by the `id` of their home and their name."""
    forward: bool = False
    transposer: Any = None
    order: int = 1
    """How many derivatives are taken in all, counting those that will be taken of this one."""

    def like_source(self, position: int | str, args: Sequence[Any]) -> Any:
        """Something of the structure, shapes and dtypes of a source: an argument, or a variable from outside."""
        outer = self.wanted.outer if self.wanted is not None else {}
        source = args[position] if isinstance(position, int) else variables.current_value(outer[position])
        return Nest(source).map(anchor_of)


@dataclass
class Source:
    """A source, or a part of one, as it is on entry."""

    value: Value
    parts: dict[Hashable, Source] | None = None
    nest: Value | None = None
    """In place of `parts`, for one that is walked at run time."""

    def values(self) -> list[Value]:
        return [self.value, *(value for part in (self.parts or {}).values() for value in part.values())]


@dataclass
class Program:
    setting: Setting
    body: Region
    """Its results are what the function returns, and the part of that which is the target."""
    sources: dict[Any, Source] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    sites: frozenset[AllocationSite] = frozenset()
    """The memory that the function itself uses."""
    direction: Value | None = None
    assignments: dict[str, list[Op]] = field(default_factory=dict)
    """For each local variable that is a source: the ops that give it a value."""
    outer: dict[str, Scoped] = field(default_factory=dict)
    """The sources that are closed-over or global variables."""
    entries: list[Value] = field(default_factory=list)
    """The values that exist before the call."""
    as_written: Region = field(default_factory=Region)
    """The body with what nobody reads still in it. This and the `rebindings` are for explaining."""
    rebindings: list[Rebinding] = field(default_factory=list)

    def source_as_given(self, s: Builder, position: int | str) -> Value:
        """For code that runs before the body, which takes the sources apart."""
        if isinstance(position, int):
            return self.body.params[position]
        return s.emit(self.outer[position], [], Type(INERT), effects=Effects(reads=frozenset({s.heap.unknown})))

    @property
    def tapes(self) -> Tapes | None:
        return self.setting.tapes

    @property
    def is_pure(self) -> bool:
        """Whether nobody could tell if it ran twice."""
        ops = [op for op in self.body.ops() if op.function is not Nest]
        changed = (site for op in ops for site in op.effects.writes)
        return not any(op.effects.observable for op in ops) and not any(p.is_external or p.is_global for p in changed)


def specialize(request: Request, *, native: bool = False) -> Program:
    tactics = Tactics()
    materialised: set[int] = set()
    boxed: set[Local] = set()
    squared_sizes: set[int] = set()
    numbers: dict[Hashable, int] = {}
    assumed: dict[Hashable, Any] = {}
    while True:
        heap = Heap(numbers)
        nested = request.function is None
        signature = Signature(
            heap,
            widened=request.widened,
            summaries=not nested,
            active_text=nested and request.active_text,
            taping=request.taping,
        )
        setting = Setting(heap, signature, request.dispatcher, request.assuming, nested, materialised, boxed, tactics)
        setting.assumed, setting.taping, setting.outer_sources = assumed, request.taping, request.outer_sources
        setting.order, setting.forward, setting.transposer = request.order, request.forward, request.transposer
        setting.squared_sizes = squared_sizes
        program, s = heap.settle(lambda setting=setting: _one_pass(request, setting))  # type: ignore[misc]
        entries = [value for source in program.sources.values() for value in _roots(source)]
        entries += [op.result for assignments in program.assignments.values() for op in assignments]
        followed = {site for site in s.births if not (site.scattered or site.escaped)}
        program.body = drop_dead_code(program.body, keep=entries, scratch=followed)
        needed = functions.survivors(s, program.body.ops())
        if not needed and (smoothed := squares.sizes_to_smooth(s, program.body)):
            squared_sizes |= smoothed
        elif not needed and not (native and not request.assuming and tactics.revise(program, s)):
            if request.assuming:
                narrow_to_scalars(program.body)
            program.sites = frozenset(heap.sites.values())
            return program
        materialised.update(virtual.point for virtual in needed)
        boxed.update(each for virtual in needed for each in virtual.captures if isinstance(each, Local))


def _roots(source: Source) -> list[Value]:
    return source.values() if source.nest is None else [source.nest]


def _one_pass(request: Request, setting: Setting) -> tuple[Program, Specializer]:
    s, heap = Specializer(setting), setting.heap
    s.origin, setting.tapes = request.origin, s.tapes
    params = [_parameter(s, position, parameter) for position, parameter in enumerate(request.parameters)]
    args = [Const(known.value) if (known := param.type.known) is not None else param for param in params]
    sources: dict[Any, Source] = {
        position: _source(s, params[position], parameter.sample)
        for position, parameter in enumerate(request.parameters)
        if parameter.active and not setting.nested
    }
    if request.wanted is not None:
        sources |= {name: _source(s, *found) for name, found in s.named.want(s, request.wanted).items()}
    apart = [
        _taken_apart(s, param, s.samples[param][1])
        for param in params
        if s.samples.get(param, "?")[0] in heap.read_on_entry
    ]
    entries = [*params, *(value for source in (*sources.values(), *apart) if source for value in source.values())]
    passed = [(each.keyword, arg) for each, arg in zip(request.parameters, args, strict=True) if not each.is_direction]
    arguments = calls.Arguments(
        [arg for keyword, arg in passed if keyword is None],
        {keyword: arg for keyword, arg in passed if keyword is not None},
    )
    watch = exposure.watch_sources(s, sources.values())
    try:
        if setting.nested:
            result = target = calls.call(s, args[0], arguments.rest)
        else:
            result = target = calls.call(s, variables.described(s, request.function, "function"), arguments)
        s.origin = request.origin
        exposure.check_sources(s, watch)
        if request.has_aux:
            target = _without_aux(s, result)
    except Unreachable:
        result = target = UNDEFINED

    outside = [observed.type for observed in setting.signature.roots.values()]
    if request.aliased:
        heap.escape(*outside)
        heap.note(setting, "shares_cells", heap.has_given_cells)
    heap.escape(Type(OBJECT, sites=frozenset(_with_two_names(setting))))
    if setting.nested:
        heap.share(result.type, *(param.type for param in params))
        if heap.clobbered:
            heap.escape(*(param.type for param in params))
    heap.share(*(source.value.type for source in sources.values() if source.nest is not None))
    stored = [site for site in heap.sites.values() if site.is_global and site.written and not site.escaped]
    stores = any(heap.is_active(Type(INERT, sites=frozenset({site}))) for site in stored)
    if request.globals_active or stores or any(site.is_global for site in heap.watched | heap.watched_slots):
        heap.note(setting, "has_active_globals")
    direction = next((param for param, each in zip(params, request.parameters, strict=True) if each.is_direction), None)
    body = Region(tuple(s.nodes), (result, target), tuple(params))
    if stored:
        _share_globals(setting, body, stored)
    exposure.expose(s, body)
    program = Program(setting, body, sources, s.diagnostics, direction=direction, entries=entries, as_written=body)
    program.assignments, program.rebindings = s.named.assignments, s.rebindings
    program.outer = {} if request.wanted is None else request.wanted.outer
    return program, s


def _share_globals(setting: Setting, body: Region, stored: list[AllocationSite]) -> None:
    """In a derivative that is compiled in pieces, the globals that one writes have their adjoints in the table."""
    heap, ops = setting.heap, list(body.ops())
    if setting.nested or any(op.rule is Role.CALL for op in ops):
        written = {site for op in ops if op.rule not in (None, Role.CALL) for site in op.effects.writes}
        changed = [Type(INERT, sites=frozenset({site})) for site in stored if site in written]
        heap.share(*changed)
        heap.escape(*filter(heap.is_active, changed))


def _with_two_names(setting: Setting) -> Iterator[AllocationSite]:
    """The objects from outside whose fields only the table of adjoints can tell apart.

    A nest may lead back to itself, which no check of overlap counts; and a dict may be its own `__dict__`.
    """
    for expression, observed in setting.signature.roots.items():
        found: dict[int, set[AllocationSite]] = {}
        for part in observed.parts(expression):
            for site in filter(operator.attrgetter("outside"), part.sites):
                found.setdefault(id(site.outside.samples[0]), set()).add(site)
        for sites in found.values():
            is_written = any(site.written for site in sites)
            is_namespace = any(site.outside.is_own_namespace for site in sites)
            if (is_written and len(sites) > 1) or (is_namespace and (is_written or observed.active)):
                yield from sites


def _parameter(s: Specializer, position: int, parameter: Parameter) -> Value:
    if parameter.constant is not None:
        return Value(Const(parameter.constant.value).type, parameter.name)
    if parameter.is_direction:
        return Value(Type(INERT), parameter.name)
    if s.setting.assuming or parameter.dtypes is not None:
        site = s.heap.site(("parameter", position), np.ndarray, active=parameter.active, is_external=True)
        return Value(Type(NUMBER, parameter.dtypes, None, frozenset({site}), active=parameter.active), parameter.name)
    expression = s.setting.signature.name(parameter.sample) if parameter.is_internal else f"a{position}"
    value = Value(s.setting.signature.root(expression, parameter.sample, active=parameter.active).type, parameter.name)
    s.samples[value] = expression, parameter.sample
    return value


def _source(s: Specializer, value: Value, sample: Any) -> Source:
    if s.setting.assuming and value.op is None:
        return Source(value)
    if (source := _taken_apart(s, value, sample)) is not None:
        return source
    nest = s.emit(Nest, [value], Type(INERT), effects=Effects(observable=True))
    nest.name = f"{value.name}_on_entry"
    return Source(value, nest=nest)


def _taken_apart(s: Specializer, value: Value, sample: Any) -> Source | None:
    found: list[Source] = []
    exploded = s.capture(lambda: found.append(_explode(s, value, sample, iter(range(_MOST_LEAVES)))))
    if exploded.returns:
        s.splice(exploded)
        return found[0]
    s.exploded = {key: leaf for key, leaf in s.exploded.items() if leaf.op not in exploded.nodes}
    return None


def _explode(s: Specializer, value: Value, sample: Any, budget: Any) -> Source:
    """Read every leaf now. Raises `Unreachable` if there are too many, or their adjoints must be found by identity."""
    parts = parts_of(sample)
    if state.is_variable(value.type):
        anchor = _read_on_entry(s, value, ANCHOR, s.heap.load(value.type, ANCHOR))
        anchor.name = value.name
        return Source(anchor)
    if (value.type.kinds == ARRAY | FOREIGN and s.heap.is_active(value.type)) or _may_lead_back(value, sample):
        raise Unreachable
    if parts is None:
        return Source(value)
    site = next(iter(value.type.sites))
    if site.outside is None or not site.outside.keyed:
        raise Unreachable
    found = {}
    for key in site.outside.all_keys():
        if next(budget, None) is None or type(key) not in (int, str, Field):
            raise Unreachable
        leaf = _read_on_entry(s, value, key, site.outside.load(key))
        if isinstance(key, str) and key.isidentifier():
            leaf.name = str(key)
        found[key] = _explode(s, leaf, parts[key], budget)
    return Source(value, found)


def _may_lead_back(leaf: Value, sample: Any) -> bool:
    """Whether it is a method or a closure that may hold another part of the source, as in `self.step = self.euler`."""
    held = held_by(sample) if leaf.type.only(OBJECT) and parts_of(sample) is None else ()
    return any(isinstance(each, np.ndarray) or parts_of(each) is not None for each in held)


def _read_on_entry(s: Specializer, holder: Value, key: Hashable, type: Type) -> Value:
    function, (site,) = getattr if isinstance(key, Field) else subclasses.reader(holder.type), holder.type.sites
    effects = Effects(reads=holder.type.sites)
    (leaf,) = s.emit_many(function, [holder, Const(key)], [type], effects=effects, rule=Role.ENTRY)
    s.exploded[site, key] = leaf if type.known is None else Const(type.known.value)
    return leaf


def _without_aux(s: Specializer, result: Value) -> Value:
    known = containers.family(result.type) is list
    if (known and s.heap.length(result.type) not in (2, None)) or (result.type.only(NUMBER) and not s.setting.assuming):
        return s.refuse("with `has_aux=True`, the function must return a pair", "Return `(value, aux)`.")
    return containers.get_item(s, containers.unpack(s, result, 2, None), Const(0))
