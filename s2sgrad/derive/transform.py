"""Make a derivative of a specialised function, in either mode, or tell what stands in the way."""

from __future__ import annotations

from s2sgrad.analysis.flow import Flow
from s2sgrad.analysis.heap import Heap
from s2sgrad.analysis.storage import Storage
from s2sgrad.derive import blame, tapes
from s2sgrad.derive.debug import Watchful
from s2sgrad.derive.forward import Pusher
from s2sgrad.derive.goal import Derived, Form, Goal
from s2sgrad.derive.pullback import Pullback, leaves
from s2sgrad.derive.pushforward import Pushforward
from s2sgrad.derive.reverse import Reverser
from s2sgrad.errors import refusal
from s2sgrad.ir.nodes import Value
from s2sgrad.ir.types import NUMBER, OBJECT, Place, Type
from s2sgrad.specialize.program import Program


def derive(program: Program, goal: Goal) -> Derived:
    if goal.form.has_tapes:
        return tapes.lower(program, whole=goal.form is Form.FUNCTION)
    setting, body = program.setting, program.body
    heap, (result, target) = setting.heap, body.results
    targets = [target] if goal.form.defers else list(leaves(target))
    flow = Flow(body, heap, [*targets, *(body.params if setting.nested else ())], certain=not setting.nested)
    if goal.form is Form.JACOBIAN:
        flow.selected = flow.possible  # each row selects one element of the result
    walked = [each for each in targets if not each.type.only(NUMBER) and flow.is_active(each)]
    exposed = _exposed(heap, result) if goal.form in (Form.VJP, Form.PAIR) else ()
    storage = Storage(body, heap, flow, program.entries, walked, exposed)
    sources = {source.value: source.value.name for source in program.sources.values()}
    sources.update({op.result: name for name, assignments in program.assignments.items() for op in assignments})
    blockers = [
        *program.blockers,
        *blame.missing_rules(body, flow, sources, f"the value that `{goal.name}` returns", assuming=setting.assuming),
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
    outside = frozenset(place for place in heap.places.values() if place.is_external or place.is_global)
    exposed = {place for place in heap.reachable([result.type, Type(OBJECT, places=outside)]) if place.cls is not tuple}
    aliases = [{place, *place.echoes} for place in heap.places.values() if place.echoes]
    while joined := [group for group in aliases if not (group <= exposed or group.isdisjoint(exposed))]:
        exposed.update(*joined)
    return exposed
