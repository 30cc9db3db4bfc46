"""Python functions: making closures, binding arguments, and running a body in a frame of its own."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from s2sgrad.analysis.ownership import items_of
from s2sgrad.errors import GENERATED
from s2sgrad.frontend import language
from s2sgrad.guards.parts import CONTENTS
from s2sgrad.ir.nodes import UNDEFINED, Const, Value
from s2sgrad.ir.types import INERT, Type
from s2sgrad.runtime import python
from s2sgrad.runtime.provenance import is_library, is_ours
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import interpreter
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.builder import Local
from s2sgrad.specialize.core.frames import Binding, Frame
from s2sgrad.specialize.core.handlers import AnyOf, handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.core.virtual import Callee, Materialised, Virtual
from s2sgrad.specialize.python import containers, outer_variables
from s2sgrad.specialize.python.cells import box_if_needed, new_cell
from s2sgrad.specialize.python.named_sources import NamedSources


@handles(AnyOf(language.MakeFunction))
def _make_step(s: Specializer, step: language.MakeFunction, frame: Frame) -> None:
    frame.temporaries[step.target] = _make_function(s, step)


def _make_function(s: Specializer, step: language.MakeFunction) -> Value:
    frame, point = s.frame, s.point("closure")
    captures = [s.binding(frame, name) for name in step.captured]
    defaults = [interpreter.operand(s, default) for default in step.defaults]
    keyword_defaults = {name: interpreter.operand(s, default) for name, default in step.keyword_defaults.items()}
    if point not in s.setting.decisions.of(Materialised).points or any(isinstance(each, Local) for each in captures):

        def default(key: int | str) -> Value | None:
            return (
                keyword_defaults.get(key) if isinstance(key, str) else defaults[key] if -key <= len(defaults) else None
            )

        callee = Callee(step.code, frame.namespace, captures.__getitem__, default)
        return s.make_virtual(Virtual(point, [*defaults, *keyword_defaults.values()], captures, callee))
    cells = [
        each if isinstance(each, Value) else _given_cell(s, each, name, step.code)
        for name, each in zip(step.code.co_freevars, captures, strict=True)
    ]
    return _real_function(s, step.code, frame.namespace, cells, defaults, keyword_defaults)


def _real_function(
    s: Specializer, code: CodeType, namespace: Any, cells: list[Value], defaults: list[Value], named: dict[str, Value]
) -> Value:
    parts = {
        "__code__": Const(code, name=f"{code.co_name.strip('<>')}_code"),
        "__globals__": Const(namespace, name="namespace"),
        "__closure__": s.tuple_of(cells),
        "__defaults__": s.tuple_of(defaults),
        "__kwdefaults__": containers.dict_of(s, named),
    }
    return s.display(python.make_function, FunctionType, list(parts.values()), list(map(Field, parts)))


def as_of_now(s: Specializer, value: Value, within: frozenset[Value] = frozenset()) -> Value:
    """For code that only reads it: a real closure with what a virtual one holds now, which so stays virtual.

    One that assigns a variable of its owner, or holds itself, is left to be made real.
    """
    if value.type.object_class is tuple and any(item in s.virtuals for item in (items_of(value) or {}).values()):
        return s.tuple_of([as_of_now(s, item, within) for item in (items_of(value) or {}).values()])
    virtual = s.virtuals.get(value)
    if virtual is None or (callee := virtual.callee) is None or value in within:
        return value
    code, captures = callee.code, list(zip(callee.code.co_freevars, virtual.captures, strict=True))
    variables = [(name, each) for name, each in captures if isinstance(each, Local)]
    if any(_assigns(code, name) or not s.get(each).type.kinds for name, each in variables):
        return value

    def held(part: Value) -> Value:
        return as_of_now(s, part, within | {value})

    def cell(name: str, binding: Binding) -> Value:
        with s.at(s.point("as of now")):
            if not isinstance(binding, Local):
                return binding if isinstance(binding, Value) else _given_cell(s, binding, name, code)
            made = new_cell(s)
            containers.store(s, made, Const(CONTENTS), held(s.get(binding)))
            return made

    with s.at(s.point("as of now")):
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        defaults = [held(each) for n in range(-code.co_argcount, 0) if (each := callee.default(n)) is not None]
        named = {name: held(each) for name in keywords if (each := callee.default(name)) is not None}
        return _real_function(s, code, callee.namespace, [cell(*each) for each in captures], defaults, named)


def _given_cell(s: Specializer, cell: Any, name: str, code: CodeType) -> Value:
    """A cell from outside. If `wrt` names its variable, a new one takes its place and holds that source."""
    source = outer_variables.source_in(s, cell, name)
    if source is None:
        return outer_variables.described(s, cell, "cell")
    if _assigns(code, name):
        return s.refuse(f"a closure assigns the source `{name}`", "Give the closure another name for the value.")
    made = new_cell(s)
    containers.store(s, made, Const(CONTENTS), source)
    return made


def _assigns(code: CodeType, name: str) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType) and name in each.co_freevars]
    own = any(step.opname == "STORE_DEREF" and step.argval == name for step in dis.get_instructions(code))
    return own or any(_assigns(each, name) for each in inner)


def callee_of_constant(s: Specializer, function: FunctionType) -> Callee:
    signature, library = s.signature, is_library(function.__globals__.get("__name__"))
    if not library:
        signature.require_function(function)

    def default(key: int | str) -> Value | None:
        given: Any = (function.__kwdefaults__ or {}) if isinstance(key, str) else (function.__defaults__ or ())
        if not library and isinstance(key, str) and given:
            signature.require_entry(given, key)
        if key not in given if isinstance(key, str) else -key > len(given):
            signature.require_same(getattr, function, "__kwdefaults__" if isinstance(key, str) else "__defaults__")
            return None
        return s.constant(given[key]) if library else outer_variables.described(s, given[key], "default")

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


def inline(
    s: Specializer,
    callee: Callee,
    function: language.Function,
    arguments: Arguments,
    consumer: Callable[[Value], object] | None = None,
) -> Value:
    return run(s, callee, function, bind(s, callee, arguments), consumer)


def run(
    s: Specializer,
    callee: Callee,
    function: language.Function,
    bound: dict[str, Value],
    consumer: Callable[[Value], object] | None = None,
    cells: dict[str, Value] | None = None,
) -> Value:
    """`consumer` takes what a generator yields. `cells` hold the variables of one that is resumed."""
    code = callee.code
    is_rule = is_ours(callee.namespace.get("__name__")) and not code.co_filename.startswith(GENERATED)
    caller = s.origin if any(not frame.is_rule for frame in s.stack) or s.request.nested else None
    frame = Frame(function, callee.namespace, s.point(code), caller, is_rule, consumer=consumer)
    frame.installed_since = s.stack[-1].installed_since if s.stack else None
    if not is_rule and (frame.is_generated or not callee.is_installed):
        frame.installed_since = None
    elif not is_rule and frame.installed_since is None:
        frame.installed_since = s.conditions
    frame.is_jitted = any(code is each or code in each.co_consts for each in s.setting.jitted)
    if is_rule and (formula := interpreter.evaluate(s, frame, bound)) is not None:
        return formula
    frame.scope.update({name: callee.closure(n) for n, name in enumerate(code.co_freevars)} | (cells or {}))
    s.frames[frame.point], frame.live = frame, function.captured
    s.note_birth(frame.point)
    with s.inside(frame, "call"):
        for name in sorted(function.captured - frame.scope.keys()):
            box_if_needed(s, frame, name)
        s.notes.of(NamedSources).entered(s, frame)
        for name, argument in bound.items():
            interpreter.assign(s, frame, name, argument)
        interpreter.run(s, [function.body])
    frame.live = function.captured
    result = Local(frame.point, language.RESULT)
    value = s.get(result)
    s.set(result, UNDEFINED)
    return value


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
