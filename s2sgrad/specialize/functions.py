"""Python functions: making closures, binding arguments, and inlining calls.

A closure or an iterator starts out *virtual*: it exists only in the compiler, which runs it where it is called or
looped over. If it is still needed as a value when the pass ends, the function is specialised again with it made real.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.errors import GENERATED
from s2sgrad.frontend import core
from s2sgrad.frontend.lower import lower_function
from s2sgrad.frontend.source import SourceUnavailable
from s2sgrad.ir.nodes import UNDEFINED, Const, Effects, Value
from s2sgrad.ir.types import ANY, INERT, OBJECT, Type
from s2sgrad.runtime import jacobians, nests, pairs, python
from s2sgrad.runtime.provenance import is_library, is_ours, package_of
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize import containers, generators, interpreter, iteration, opaque, tapes, variables
from s2sgrad.specialize.builder import Local

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments
    from s2sgrad.specialize.interpreter import Binding, Frame, Specializer


_DEEPEST_INLINING = 16
_COPIED_STEPS = 2500
"""A function is inlined at its first call, and at others until all the copies hold this many steps."""


@dataclass
class Callee:
    """A Python function whose code is known. Its other parts are fetched only if a call needs them."""

    code: CodeType
    namespace: dict[str, Any]
    closure: Callable[[int], Binding]
    default: Callable[[int | str], Value | None]
    """By position from the end (-1 is the last), or by name for a keyword-only parameter."""


@dataclass
class Virtual:
    point: int
    holds: list[Value]
    captures: list[Binding] = field(default_factory=list)
    callee: Callee | None = None
    iterator: iteration.Iterator | None = None


def placeholder() -> None:
    """Stands in the IR for what is virtual."""


def make_virtual(s: Specializer, virtual: Virtual) -> Value:
    value = s.emit(placeholder, virtual.holds, Type(INERT, cls=Virtual))
    s.virtuals[value] = virtual
    return value


def is_active(s: Specializer, value: Value, seen: frozenset[Value] = frozenset()) -> bool:
    if opaque.reads_active_global(s, value):
        return True
    virtual = s.virtuals.get(value)
    if virtual is None:
        items = (items_of(value) or {}).values()
        return s.heap.is_active(value.type) or any(is_active(s, item, seen) for item in items if item in s.virtuals)
    captured = [s.get(each) if isinstance(each, Local) else each for each in virtual.captures]
    held = [each for each in (*virtual.holds, *captured) if isinstance(each, Value) and each not in seen]
    return any(is_active(s, each, seen | {value}) for each in held)


def make_function(s: Specializer, step: core.MakeFunction) -> Value:
    frame, point = s.frame, s.point("closure")
    captures = [s.binding(frame, name) for name in step.captured]
    defaults = [s.operand(default) for default in step.defaults]
    keyword_defaults = {name: s.operand(default) for name, default in step.keyword_defaults.items()}
    if point not in s.setting.materialised or any(isinstance(each, Local) for each in captures):

        def default(key: int | str) -> Value | None:
            return (
                keyword_defaults.get(key) if isinstance(key, str) else defaults[key] if -key <= len(defaults) else None
            )

        callee = Callee(step.code, frame.namespace, captures.__getitem__, default)
        return make_virtual(s, Virtual(point, [*defaults, *keyword_defaults.values()], captures, callee))
    cells = [
        each if isinstance(each, Value) else _given_cell(s, each, name, step.code)
        for name, each in zip(step.code.co_freevars, captures, strict=True)
    ]
    parts = {
        "__code__": Const(step.code, name=f"{step.code.co_name.strip('<>')}_code"),
        "__globals__": Const(frame.namespace, name="namespace"),
        "__closure__": s.tuple_of(cells),
        "__defaults__": s.tuple_of(defaults),
        "__kwdefaults__": containers.dict_of(s, keyword_defaults),
    }
    return s.display(python.make_function, FunctionType, list(parts.values()), list(map(Field, parts)))


def _given_cell(s: Specializer, cell: Any, name: str, code: CodeType) -> Value:
    """A cell from outside. If `wrt` names its variable, a new one takes its place and holds that source."""
    source = variables.source_in(s, cell, name)
    if source is None:
        return variables.described(s, cell, "cell")
    if _assigns(code, name):
        return s.refuse(f"a closure assigns the source `{name}`", "Give the closure another name for the value.")
    made = new_cell(s)
    containers.store(s, made, Const(variables.CONTENTS), source)
    return made


def _assigns(code: CodeType, name: str) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    own = any(step.opname == "STORE_DEREF" and step.argval == name for step in dis.get_instructions(code))
    return own or any(_assigns(each, name) for each in inner)


def new_cell(s: Specializer) -> Value:
    site = s.heap.site(s.point("cell"), CellType)
    return s.emit(CellType, [], Type(OBJECT, sites=frozenset({site})), effects=Effects(allocates=site))


def box_if_needed(s: Specializer, frame: Frame, name: str) -> None:
    if Local(frame.point, name) in s.setting.boxed:
        cell = new_cell(s)
        cell.name = f"{name.partition('.')[0] or 'outer'}_cell"
        frame.scope[name] = cell


def callee_of_constant(s: Specializer, function: FunctionType) -> Callee:
    signature, library = s.setting.signature, is_library(function.__globals__.get("__name__"))
    if not library:
        signature.require_function(function)

    def default(key: int | str) -> Value | None:
        given: Any = (function.__kwdefaults__ or {}) if isinstance(key, str) else (function.__defaults__ or ())
        if not library and isinstance(key, str) and given:
            signature.require_entry(given, key)
        if key not in given if isinstance(key, str) else -key > len(given):
            signature.require_same(getattr, function, "__kwdefaults__" if isinstance(key, str) else "__defaults__")
            return None
        return s.constant(given[key]) if library else variables.described(s, given[key], "default")

    return Callee(function.__code__, function.__globals__, (function.__closure__ or ()).__getitem__, default)


def callee_of(s: Specializer, value: Value) -> Callee | None:
    """The callee behind a closure, if it is known which code that runs."""
    if value in s.virtuals:
        return s.virtuals[value].callee
    if value.type.object_class is not FunctionType:
        return None
    code, namespace = (s.heap.load(value.type, Field(name)).known for name in ("__code__", "__globals__"))
    if code is None or namespace is None:
        return None

    def attribute(name: str) -> Value:
        return containers.load(s, value, Const(Field(name)))

    def default(key: int | str) -> Value | None:
        given = attribute("__kwdefaults__" if isinstance(key, str) else "__defaults__")
        if given.type.known is not None or (isinstance(key, int) and -key > (s.heap.length(given.type) or 0)):
            return None
        return containers.load(s, given, Const(key))

    return Callee(
        code.value, namespace.value, lambda n: containers.load(s, attribute("__closure__"), Const(n)), default
    )


def call_function(s: Specializer, value: Value, callee: Callee, arguments: Arguments) -> Value:
    """Inline the call if that is possible and affordable."""
    module, code = callee.namespace.get("__name__"), callee.code
    is_rule = is_ours(module) and not code.co_filename.startswith(GENERATED)
    active = s.setting.globals_active or s.is_active(value, *arguments.values) or tapes.must_inline(s, code, arguments)
    try:
        function = lower_function(code, callee.namespace)
    except SourceUnavailable as unavailable:
        if active:
            return s.refuse(unavailable.problem, unavailable.advice)
        return opaque.call_unseen(s, value, arguments)
    entry = not s.stack
    foreign_package = "site-packages" in code.co_filename and not entry and _package(s) != package_of(module)
    if not (active or is_rule or entry) and (function.refusals or function.handles_errors or foreign_package):
        return opaque.call_unseen(s, value, arguments)
    if code.co_flags & inspect.CO_GENERATOR:
        return generators.call(s, value, callee, function, arguments)
    if not _affordable(s, function, is_rule, module) or _is_better_apart(s, module, arguments):
        if s.tapes is not None and s.tapes.any_recording():
            with s.tapes.everything_active():  # it may read a global variable
                return opaque.call_unseen(s, value, arguments)
        return opaque.call_unseen(s, value, arguments)
    if active or is_rule or entry:
        return inline(s, callee, function, arguments)
    diagnostics, results = len(s.diagnostics), []
    attempt = s.capture(lambda: results.append(inline(s, callee, function, arguments)))
    if len(s.diagnostics) > diagnostics:  # nothing in it depends on a source, so it may be any Python at all
        del s.diagnostics[diagnostics:]
        return opaque.call_unseen(s, value, arguments)
    s.splice(attempt)
    return results[0]


def _package(s: Specializer) -> str:
    return next((package_of(frame.namespace.get("__name__")) for frame in reversed(s.stack) if not frame.is_rule), "")


def _is_better_apart(s: Specializer, module: str | None, arguments: Arguments) -> bool:
    """Our own helpers branch on types, and shrink to a few lines once a call at run time has shown those."""
    if not s.stack or not is_ours(module, "runtime"):
        return False
    walks_nests = module in (nests.__name__, pairs.__name__, jacobians.__name__)
    return any(value.type.may_be(ANY) for value in arguments.values) or (walks_nests and not s.setting.nested)


def _affordable(s: Specializer, function: core.Function, is_rule: bool, module: str | None) -> bool:
    recursions = len({frame for frame in s.stack if frame.function is function})
    if is_rule:
        return recursions < (1 if is_ours(module, "runtime") else 6)
    if (
        recursions
        or len(s.stack) > 4 * _DEEPEST_INLINING
        or sum(not frame.is_rule for frame in set(s.stack)) > _DEEPEST_INLINING
    ):
        return False
    inlined, point = s.setting.inlined, s.point("inlined")
    copied = sum((len(points) - 1) * each.size for each, points in inlined.items())
    if function not in inlined or copied < (_COPIED_STEPS // 50 if s.setting.nested else _COPIED_STEPS):
        inlined.setdefault(function, set()).add(point)
    return point in inlined[function]


def inline(
    s: Specializer,
    callee: Callee,
    function: core.Function,
    arguments: Arguments,
    consumer: Callable[[Value], object] | None = None,
) -> Value:
    return run(s, callee, function, bind(s, callee, arguments), consumer)


def run(
    s: Specializer,
    callee: Callee,
    function: core.Function,
    bound: dict[str, Value],
    consumer: Callable[[Value], object] | None = None,
    cells: dict[str, Value] | None = None,
) -> Value:
    """`consumer` takes what a generator yields. `cells` hold the variables of one that is resumed."""
    code = callee.code
    s.frames_made += 1
    is_rule = is_ours(callee.namespace.get("__name__")) and not code.co_filename.startswith(GENERATED)
    caller = s.origin if any(not frame.is_rule for frame in s.stack) or s.setting.nested else None
    frame = interpreter.Frame(
        function, callee.namespace, s.point(code), s.frames_made, caller, is_rule, consumer=consumer
    )
    frame.is_jitted = any(code is each or code in each.co_consts for each in s.setting.jitted)
    if is_rule and (formula := s.evaluate(function, frame, bound)) is not None:
        return formula
    frame.scope.update({name: callee.closure(n) for n, name in enumerate(code.co_freevars)} | (cells or {}))
    s.frames[frame.point], frame.live = frame, function.captured
    with s.inside(frame, "call"):
        for name in sorted(function.captured - frame.scope.keys()):
            box_if_needed(s, frame, name)
        s.named.entered(s, frame)
        for name, argument in bound.items():
            s.assign(frame, name, argument)
        s.run([function.body])
    frame.live = function.captured
    result = Local(frame.point, core.RESULT)
    value = s.get(result)
    s.set(result, UNDEFINED)
    return value


def parameters(code: CodeType) -> tuple[str, ...]:
    stars = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + stars]


def bind(s: Specializer, callee: Callee, arguments: Arguments) -> dict[str, Value]:
    code = callee.code
    count, names = code.co_argcount, code.co_varnames
    named_end = count + code.co_kwonlyargcount
    stars = iter(names[named_end:])

    def fail(problem: str) -> None:
        s.throw(s.emit(TypeError, [Const(f"{code.co_qualname}() {problem}")], Type(INERT)))

    bound = dict(zip(names[:count], arguments.positional, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(stars)] = s.tuple_of(arguments.positional[count:])
    elif len(arguments.positional) > count:
        fail(f"takes {count} positional arguments but {len(arguments.positional)} were given")
    extra = {}
    for name, value in arguments.named.items():
        if name not in names[code.co_posonlyargcount : named_end]:
            extra[name] = value
        elif name in bound:
            fail(f"got multiple values for argument {name!r}")
        else:
            bound[name] = value
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(stars)] = containers.dict_of(s, extra)
    elif extra:
        fail(f"got an unexpected keyword argument {next(iter(extra))!r}")
    for position, name in enumerate(names[:named_end]):
        if name not in bound:
            default = callee.default(position - count if position < count else name)
            if default is None:
                fail(f"missing a required argument: {name!r}")
            bound[name] = default or UNDEFINED
    return bound


def survivors(s: Specializer, ops: Iterable[Any]) -> list[Virtual]:
    """The virtual values that the finished function still needs."""
    return [s.virtuals[op.result] for op in ops if op.function is placeholder]
