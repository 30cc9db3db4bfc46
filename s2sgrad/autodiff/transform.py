"""Make a derivative of a specialised function, in either mode, or tell what stands in the way.

y = sin(x)        y = sin(x)
return y     ->   d_x = mul(1.0, cos(x))
                  return d_x
"""

from __future__ import annotations

from dataclasses import replace

from s2sgrad.analysis.activity import Activity
from s2sgrad.analysis.adjoint_storage import AdjointStorage
from s2sgrad.analysis.points_to import Heap
from s2sgrad.autodiff import diagnostics, matrices
from s2sgrad.autodiff.derived import Derived
from s2sgrad.autodiff.forward.mode import ForwardMode
from s2sgrad.autodiff.forward.pushforward import Pushforward
from s2sgrad.autodiff.reverse.debug import CheckedReverseMode
from s2sgrad.autodiff.reverse.mode import ReverseMode
from s2sgrad.autodiff.reverse.pullback import Pullback, leaves
from s2sgrad.errors import refusal
from s2sgrad.ir.nodes import Role, Value
from s2sgrad.ir.types import NUMBER, OBJECT, AllocationSite, Type
from s2sgrad.options import Transform
from s2sgrad.specialize.core.program import Program
from s2sgrad.specialize.core.request import Request


def differentiate(program: Program) -> Derived:
    setting, options = program.setting, program.request.options
    targets, activity, storage = analyse(program)
    if options.transform.is_plain:
        return Derived(replace(program.body, results=program.body.results[:1]), storage, set())
    is_matrix = _is_final_jacobian(program.request)
    if options.is_forward:
        forward, woven = matrices.Columns if is_matrix else Pushforward, not options.transform.defers
        return setting.heap.settle(lambda: forward(program, ForwardMode(setting, activity, storage, woven=woven)).run())
    mode = CheckedReverseMode if options.debug else ReverseMode
    reverse = matrices.Rows if is_matrix else matrices.Products if options.transform is Transform.HESSIAN else Pullback
    return setting.heap.settle(lambda: reverse(program, mode(setting, activity, storage), targets).run())


def _is_final_jacobian(request: Request) -> bool:
    return request.options.transform is Transform.JACOBIAN and request.order == 1


def analyse(program: Program) -> tuple[list[Value], Activity, AdjointStorage]:
    """The parts of the target, what they depend on, and where the adjoints live. Raises what stands in the way."""
    request, transform, body, heap = program.request, program.request.options.transform, program.body, program.heap
    result, target = body.results
    if _is_final_jacobian(request):
        targets = matrices.leaves_of(target)
    else:
        targets = [target] if transform.defers else list(leaves(target))
    activity = Activity(body, heap, [*targets, *(body.params if request.nested else ())], certain=not request.nested)
    if transform is Transform.JACOBIAN:
        activity.selected = activity.possible  # each row selects one element of the result
    walked = [each for each in targets if not each.type.only(NUMBER) and activity.is_active(each)]
    exposed = _exposed(heap, result) if transform in (Transform.VJP, Transform.PAIR) else ()
    storage = AdjointStorage(body, heap, activity, program.entries, walked, exposed)
    sources = {source.value: source.value.name for source in program.sources.values()}
    sources.update({op.result: name for name, assignments in program.assignments.items() for op in assignments})
    found = [
        *diagnostics.of_specializer(program),
        *diagnostics.missing_rules(body, activity, sources, f"the value that `{request.name}` returns", request),
        *diagnostics.unsafe_views(body, activity, storage),
    ]
    if found:
        raise refusal(found)
    return targets, activity, storage


def needs_table(program: Program) -> bool:
    """Whether some of its adjoints are found by identity, or a call is resolved at run time."""
    storage, ops = analyse(program)[2], list(program.body.ops())
    made = (result.type.sites for op in ops if op.rule is not None for result in op.results)
    return any(op.rule is Role.CALL for op in ops) or any(map(storage.by_identity, made))


def _exposed(heap: Heap, result: Value) -> set[AllocationSite]:
    """What a caller can write to before it calls the pullback, on either side of a `stop_gradient`."""
    outside = frozenset(site for site in heap.sites.values() if site.is_external or site.is_global)
    exposed = {site for site in heap.reachable([result.type, Type(OBJECT, sites=outside)]) if site.cls is not tuple}
    aliases = [{site, *site.may_alias} for site in heap.sites.values() if site.may_alias]
    while joined := [group for group in aliases if not (group <= exposed or group.isdisjoint(exposed))]:
        exposed.update(*joined)
    return exposed
