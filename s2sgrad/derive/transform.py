"""Make a derivative of a specialised function, in either mode, or tell what stands in the way."""

from __future__ import annotations

from collections.abc import Iterator

from s2sgrad.analysis.flow import Flow
from s2sgrad.analysis.heap import Heap
from s2sgrad.analysis.storage import Storage, items_of
from s2sgrad.derive import blame
from s2sgrad.derive.debug import Watchful
from s2sgrad.derive.forward import Pusher
from s2sgrad.derive.goal import Derived, Form, Goal
from s2sgrad.derive.pullback import Pullback
from s2sgrad.derive.pushforward import Pushforward
from s2sgrad.derive.reverse import Reverser
from s2sgrad.errors import refusal
from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import ANY, FOREIGN, NUMBER, OBJECT, TAINTED, Place
from s2sgrad.specialize import containers
from s2sgrad.specialize.program import Program


def derive(program: Program, goal: Goal) -> Derived:
    setting, body = program.setting, program.body
    heap, (result, target) = setting.heap, body.results
    targets = [target] if goal.form.defers else list(_leaves(target))
    flow = Flow(body, heap, [*targets, *(body.params if setting.nested else ())], certain=not setting.nested)
    if goal.form is Form.JACOBIAN:
        flow.selected = flow.possible  # each row selects one element of the result
    entries = [*body.params, *(value for source in program.sources.values() for value in source.values())]
    walked = [each for each in targets if not each.type.only(NUMBER) and flow.is_active(each)]
    storage = Storage(body, heap, flow, entries, walked, _exposed(heap, result) if goal.form.defers else ())
    sources = [source.value for source in program.sources.values()]
    blockers = [
        *program.blockers,
        *blame.missing_rules(body, flow, sources, goal.name, assuming=setting.assuming),
        *(() if setting.assuming else blame.unsafe_views(body, flow, storage)),
    ]
    if blockers:
        raise refusal(blockers)
    if setting.forward:
        woven = not goal.form.defers
        return heap.settle(lambda: Pushforward(program, goal, Pusher(setting, flow, storage, woven=woven)).run())
    reverser = Watchful if goal.debug else Reverser
    return heap.settle(lambda: Pullback(program, goal, reverser(setting, flow, storage), targets).run())


def _exposed(heap: Heap, result: Value) -> set[Place]:
    """What a caller can write to before it calls the pullback, on either side of a `stop_gradient`."""
    outside = [place for place in heap.places.values() if place.is_external or place.is_global]
    exposed = {place for place in (*outside, *heap.reachable([result.type])) if place.cls is not tuple}
    aliases = [{place, *place.echoes} for place in heap.places.values() if place.echoes]
    while joined := [group for group in aliases if not (group <= exposed or group.isdisjoint(exposed))]:
        exposed.update(*joined)
    return exposed


def _leaves(target: Value) -> Iterator[Value]:
    items = items_of(target)
    if items is not None and containers.family(target.type) is not None:
        for item in items.values():
            yield from _leaves(item)
    elif target.type.may_be(NUMBER | OBJECT | ANY | TAINTED | FOREIGN):
        yield target
