"""Specialise one function for the types of its arguments, until nothing more is learnt.

def f(x, p):                         %rate: float = getattr(%p, 'rate')
    return p.rate * helper(x)   ->   %y: float64[?] active = sin(%x)      # the body of `helper`
                                     return mul(%rate, %y)
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np

from s2sgrad.analysis.points_to import Heap, contents
from s2sgrad.errors import is_installed_file
from s2sgrad.guards import terms
from s2sgrad.guards.terms import Constant
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Region, Role, Value, link_definitions
from s2sgrad.ir.types import ANY, ARRAY, FOREIGN, INERT, NUMBER, OBJECT, AllocationSite, Type
from s2sgrad.optimize.dce import drop_dead_code
from s2sgrad.options import Purpose, Transform
from s2sgrad.runtime.nests import Nest, held_by, parts_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import (
    exposure,
    extensions,  # noqa: F401
)
from s2sgrad.specialize.core import protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local, Unreachable
from s2sgrad.specialize.core.notes import Notes
from s2sgrad.specialize.core.program import Program, Source
from s2sgrad.specialize.core.request import Parameter, Request
from s2sgrad.specialize.core.setting import Revised, Setting
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Materialised, placeholder
from s2sgrad.specialize.differentiation import squares
from s2sgrad.specialize.ops import kinds, laziness, needs, opaque, value_semantics
from s2sgrad.specialize.python import outer_variables, recursion, sets, subclasses, subscripts, tactics
from s2sgrad.specialize.python.fields import Births
from s2sgrad.specialize.python.named_sources import NamedSources
from s2sgrad.specialize.signature import ANCHOR, FoundLinked, Linked, Options, Signature
from s2sgrad.specialize.untyped import Untyped

_MOST_LEAVES = 64
"""A source with more parts than this is walked at run time, instead of having a variable for each."""


def specialize(request: Request) -> Program:
    decisions = Notes()
    points: dict[Hashable, int] = {}
    while True:
        heap = Heap(points)
        signature = Signature(
            heap,
            widened=request.widened,
            summaries=not request.nested,
            active_text=request.nested and request.unit.has_active_text,
            taping=request.taping,
            linked=decisions.of(Linked) if _folds_trees(request) else None,
            options=request.unit.notes.of(Options),
        )
        try:
            program, s = heap.settle(partial(_pass_or_revise, Setting(request, heap, signature, decisions)))
        except Revised:
            continue
        except FoundLinked:
            decisions = Notes({Linked: decisions.of(Linked)})
            continue
        signature.found_linked = None  # it is too late for what the later passes look at
        _prune(program, s)
        is_revised = (
            needs.revise(program) or recursion.revise(program) or _materialise(program, s) or sets.revise(program, s)
        )
        if not (is_revised or squares.revise(program) or _revise_tactics(program)):
            program.sites = frozenset(heap.sites.values())
            return program


def _pass_or_revise(setting: Setting) -> tuple[Program, Specializer]:
    """A large package takes too long to settle twice, so what its first pass calls for is decided at once."""
    is_first = not setting.heap.sites
    program, s = _one_pass(setting)
    setting.decisions.of(laziness.Effort).nodes += s.added
    if is_first and laziness.is_on(s) and not setting.heap.is_settled():
        _prune(program, s)
        if any([needs.revise(program), recursion.revise(program), _materialise(program, s)]):
            raise Revised
    return program, s


def _prune(program: Program, s: Specializer) -> None:
    entries = [value for source in program.sources.values() for value in _roots(source)]
    entries += [op.result for assignments in program.assignments.values() for op in assignments]
    followed = {site for site in s.notes.of(Births) if not (site.scattered or site.escaped or site.unfollowed)}
    program.body = drop_dead_code(program.body, keep=entries, scratch=followed)
    link_definitions(program.body)


def _folds_trees(request: Request) -> bool:
    """A call at run time is made for each node, so its guard must not walk the whole tree."""
    is_whole_call = request.options.purpose in (Purpose.RUN, Purpose.EXPORT) and not request.nested
    return is_whole_call and request.loops_recursion and not request.taping


def _revise_tactics(program: Program) -> bool:
    """The table of shadows is as slow for lanes, and for the next derivative, as it is for kernels."""
    request, purpose = program.request, program.request.options.purpose
    has_more_to_come = request.order > 1 or request.options.transform is Transform.JACOBIAN
    if request.is_native or (has_more_to_come and not (purpose.is_untyped or request.nested)):
        return tactics.revise(program)
    return purpose is Purpose.READ and value_semantics.revise(program)


def _materialise(program: Program, s: Specializer) -> bool:
    """Decide to make real the virtual values that the finished function still needs. Tells whether there are any."""
    needed = [s.virtuals[op.result] for op in program.body.ops() if op.function is placeholder]
    made = program.setting.decisions.of(Materialised)
    made.points.update(virtual.point for virtual in needed)
    made.boxed.update(each for virtual in needed for each in virtual.captures if isinstance(each, Local))
    return bool(needed)


def _roots(source: Source) -> list[Value]:
    return source.values() if source.nest is None else [source.nest]


def _one_pass(setting: Setting) -> tuple[Program, Specializer]:
    s, heap, request = Specializer(setting), setting.heap, setting.request
    s.origin, named = request.origin, s.notes.of(NamedSources)
    params = [_parameter(s, position, parameter) for position, parameter in enumerate(request.parameters)]
    args = [Const(known.value) if (known := param.type.known) is not None else param for param in params]
    sources: dict[Any, Source] = {
        position: _source(s, params[position], parameter.sample)
        for position, parameter in enumerate(request.parameters)
        if parameter.active and not request.nested
    }
    if request.wanted is not None:
        sources |= {name: _source(s, *found) for name, found in named.want(s, request.wanted).items()}
    apart = [
        _taken_apart(s, param, s.samples[param][1])
        for param in params
        if param in s.samples and s.samples[param][0] in heap.read_on_entry
    ]
    entries = [*params, *(value for source in (*sources.values(), *apart) if source for value in source.values())]
    passed = [(each.keyword, arg) for each, arg in zip(request.parameters, args, strict=True) if not each.is_direction]
    arguments = Arguments(
        [arg for keyword, arg in passed if keyword is None],
        {keyword: arg for keyword, arg in passed if keyword is not None},
    )
    watch = exposure.watch_sources(s, sources.values())
    try:
        if request.nested:
            result = target = protocol.call(s, args[0], arguments.rest)
            if is_installed_file(request.origin.span.file) and not needs.was_asked(s):
                result = target = opaque.if_exact(s, result)
        else:
            result = target = protocol.call(s, outer_variables.described(s, request.function, "function"), arguments)
        s.origin = request.origin
        exposure.check_sources(s, watch)
        if request.options.has_aux:
            target = _without_aux(s, result)
    except Unreachable:
        result = target = UNDEFINED

    outside = [observed.type for observed in setting.signature.roots.values()]
    if request.aliased:
        heap.escape(*outside)
        heap.note(setting, "shares_cells", heap.has_given_cells)
    heap.escape(Type(OBJECT, sites=frozenset(_with_two_names(setting))))
    if request.nested:
        heap.share(result.type, *(param.type for param in params))
        if heap.clobbered:
            heap.escape(*(param.type for param in params))
    heap.share(*(source.value.type for source in sources.values() if source.nest is not None))
    stored = [site for site in heap.sites.values() if site.is_global and site.written and not site.escaped]
    holders = [site for site in stored if _may_hold_a_source(heap, site)]
    holders += [site for site in heap.watched | heap.watched_slots if site.is_global]
    if request.unit.has_active_globals or holders:
        heap.note(setting, "has_active_globals")
    if request.unit.has_active_globals or any(site.is_packages for site in holders):
        heap.note(setting, "packages_hold_sources")
    direction = next((param for param, each in zip(params, request.parameters, strict=True) if each.is_direction), None)
    body = Region(tuple(s.nodes), (result, target), tuple(params))
    if stored:
        _share_globals(setting, body, stored)
    exposure.expose(s, body)
    program = Program(setting, body, sources, s.diagnostics, direction=direction, entries=entries, as_written=body)
    program.assignments, program.notes = named.assignments, s.notes
    program.outer = {} if request.wanted is None else request.wanted.outer
    return program, s


def _may_hold_a_source(heap: Heap, holder: AllocationSite) -> bool:
    """For a package's global, only a store in sight counts. `driver.shared_globals` minds those of other pieces."""
    whole = Type(INERT, sites=frozenset({holder}))
    if not holder.is_packages:
        return heap.is_active(whole)
    sites = list(heap.reachable([whole]))
    is_filled = any(site.active and not site.escaped for site in sites)
    return is_filled or any(content.active for site in sites for content in contents(site))


def _share_globals(setting: Setting, body: Region, stored: list[AllocationSite]) -> None:
    """In a derivative that is compiled in pieces, the globals that one writes have their adjoints in the table."""
    heap, ops = setting.heap, list(body.ops())
    if setting.request.nested or any(op.rule is Role.CALL for op in ops):
        written = {site for op in ops if op.rule not in (None, Role.CALL) for site in op.effects.writes}
        changed = [Type(INERT, sites=frozenset({site})) for site in stored if site in written]
        heap.share(*changed)
        heap.escape(*filter(heap.is_active, changed))


def _with_two_names(setting: Setting) -> Iterator[AllocationSite]:
    """The objects from outside whose fields only the table of adjoints can tell apart.

    A nest may lead back to itself, which no check of overlap counts; and a dict may be its own `__dict__`.
    """
    for path, observed in setting.signature.roots.items():
        found: dict[int, set[AllocationSite]] = {}
        for part in observed.parts(path):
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
    path = Constant(parameter.sample) if parameter.is_internal else terms.Argument(position)
    value = Value(s.signature.root(path, parameter.sample, active=parameter.active).type, parameter.name)
    s.samples[value] = path, parameter.sample
    return value


def _source(s: Specializer, value: Value, sample: Any) -> Source:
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
    if value.type.may_be(ANY) and isinstance(sample, Untyped):
        raise Unreachable
    if kinds.is_variable(value.type):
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
    (site,) = holder.type.sites
    function = (subclasses.field_reader if isinstance(key, Field) else subclasses.reader)(holder.type)
    effects = Effects(reads=holder.type.sites)
    (leaf,) = s.emit_many(function, [holder, Const(key)], [type], effects=effects, rule=Role.ENTRY)
    s.exploded[site, key] = leaf if type.known is None else Const(type.known.value)
    return leaf


def _without_aux(s: Specializer, result: Value) -> Value:
    known = kinds.family(result.type) is list
    if (known and s.heap.length(result.type) not in (2, None)) or (result.type.only(NUMBER)):
        return s.refuse("with `has_aux=True`, the function must return a pair", "Return `(value, aux)`.")
    return protocol.get_item(s, subscripts.unpack(s, result, 2, None), Const(0))
