"""From the options of a transform and the form of a call, to the parameters of a generated function."""

from __future__ import annotations

import functools
import inspect
import linecache
import operator
import sys
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from s2sgrad.errors import Diagnostic, Origin, Span, TransformError
from s2sgrad.frontend.source import locate
from s2sgrad.options import Options, Transform, flatten, map_nest
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.provenance import Resolver, is_ours
from s2sgrad.specialize.core.request import Parameter, Wanted

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)
DIRECTIONS = {Transform.JVP: "tangents", Transform.HVP: "vector", Transform.TANGENT: "_direction"}
"""The keyword of the argument that is nested like `wrt`. That of `hvp` may also stand second."""


@dataclass(frozen=True)
class Plan:
    parameters: list[Parameter]
    wrt: Any
    """Positions among the `parameters`, and the names of other variables."""
    function: Any
    left_out: tuple[str, ...]
    """The sources that the call leaves to their defaults, which follow its arguments."""

    @property
    def defaults(self) -> tuple[Any, ...]:
        declared = signature_of(self.function).parameters if self.left_out else {}
        return tuple(declared[name].default for name in self.left_out)

    def has_defaults(self, defaults: Sequence[Any]) -> bool:
        return all(map(operator.is_, self.defaults, defaults))


class Planner:
    def __init__(self, function: Any, options: Options) -> None:
        self.function, self.options, self.signature = function, options, signature_of(function)
        inner = innermost(function)
        self.name: str = getattr(inner, "__name__", type(function).__name__).strip("<>")
        self.origin = Origin(locate(inner.__code__) if isinstance(inner, types.FunctionType) else _caller())
        self.namespace: dict[str, Any] = getattr(inner, "__globals__", {})
        self._direction = DIRECTIONS.get(options.transform)
        self._first = int(options.takes_callee)
        self.wanted = self._other_variables(inner)

    def _other_variables(self, function: Any) -> Wanted | None:
        """The names in `wrt` that belong to local, closed-over or global variables."""
        names = [each for each in flatten(self.options.wrt) if isinstance(each, str)]
        names = [name for name in names if name not in self.signature.parameters]
        if not names or not isinstance(function, types.FunctionType):
            return None
        takes_any = any(each.kind is each.VAR_KEYWORD for each in self.signature.parameters.values())
        wanted = Wanted.among(function, names, only_if_read=takes_any)
        if wanted.locals and self.options.transform not in (Transform.GRAD, Transform.VALUE_AND_GRAD, Transform.VJP):
            advice = "Only `grad`, `value_and_grad` and `vjp` take one. Split the function where it is assigned."
            raise TransformError(
                Diagnostic(f"the source `{wanted.locals[0]}` is a local variable", self.origin, advice)
            )
        return wanted

    def source(self, position: int | str, values: Sequence[Any]) -> Any:
        """The value now of a parameter, or of a variable from outside."""
        if isinstance(position, int):
            return values[position]
        assert self.wanted is not None
        return self.wanted.value_of(position)

    def _is_other_variable(self, wrt: int | str) -> bool:
        return self.wanted is not None and wrt in self.wanted

    def plan(self, count: int, keywords: Sequence[str], *, checked: bool = True) -> Plan:
        """Plan the parameters for a call with `count` positional arguments and these keywords."""
        at = self._direction_position(count, keywords)
        count -= at is not None and at < count
        keywords = [name for name in keywords if name != self._direction]
        if checked:
            self.signature.bind(*range(count), **dict.fromkeys(keywords))
        plan = self._for_function(count, keywords)
        form, parameters = self.options.transform, plan.parameters
        if form is Transform.HESSIAN:
            return replace(
                plan, parameters=[*parameters, Parameter("vector", DIRECTIONS[Transform.TANGENT], is_internal=True)]
            )
        if at is None:
            return plan
        if len(set(flatten(plan.wrt))) < len(flatten(plan.wrt)):
            raise ValueError(f"wrt={self.options.wrt!r} names a source twice, which would give it two tangents")
        vector = Parameter("vector", DIRECTIONS[Transform.TANGENT])
        parameters.insert(at, vector if form is Transform.HVP else Parameter("tangents", is_direction=True))
        return replace(
            plan, wrt=map_nest(lambda each: each if isinstance(each, str) else each + (each >= at), plan.wrt)
        )

    def _direction_position(self, count: int, keywords: Sequence[str]) -> int | None:
        if self._direction is None:
            return None
        if self._direction in keywords:
            return count + keywords.index(self._direction)
        if self.options.transform is Transform.HVP and count > self._first + 1:
            return self._first + 1
        raise TypeError(f"{self.options.transform.value} of {self.name} needs `{self._direction}`, nested like `wrt`")

    def _for_function(self, count: int, keywords: Sequence[str]) -> Plan:
        declared = self.signature.parameters
        positional = [each.name for each in declared.values() if each.kind in _POSITIONAL]
        parameters = [Parameter(positional[n] if n < len(positional) else f"arg{n}") for n in range(count)]
        parameters += [Parameter(name, keyword=name) for name in keywords]
        left_out = []

        def position(wrt: int | str) -> int | str:
            if self._is_other_variable(wrt):
                return wrt
            if isinstance(wrt, int) and self._first - count <= wrt < count - self._first:
                return wrt + (self._first if wrt >= 0 else count)
            name = wrt if isinstance(wrt, str) else positional[wrt] if 0 <= wrt < len(positional) else ""
            names = [each.name for each in parameters]
            if name not in names[self._first :]:
                if name not in declared or declared[name].default is inspect.Parameter.empty:
                    raise TypeError(f"wrt={wrt!r}, but this call of {self.name} has no such argument")
                parameters.append(Parameter(name, keyword=name))
                left_out.append(name)
            return [*names, name].index(name)

        wrt = map_nest(position, self.options.wrt)
        for n in positions_in(wrt):
            parameters[n] = replace(parameters[n], active=True)
        return Plan(parameters, wrt, self.function, tuple(left_out))

    def usual_call(self) -> tuple[int, tuple[str, ...]]:
        """The form of call to take where there is none to look at."""
        declared = list(self.signature.parameters.values())
        kinds = {each.kind for each in declared}
        wanted = flatten(self.options.wrt)
        positional = [each for each in declared if each.kind in _POSITIONAL]
        count = len([each for each in positional if each.default is each.empty])
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            count = max([count, *(n + 1 if n >= 0 else -n for n in wanted if isinstance(n, int))])
        keywords = [each.name for each in declared if each not in positional[:count] and _is_given(each, wanted)]
        for wrt in wanted:
            if (
                self._is_other_variable(wrt)
                or wrt in self.signature.parameters
                or (isinstance(wrt, int) and -count <= wrt < max(count, len(positional)))
            ):
                continue
            if not isinstance(wrt, str) or inspect.Parameter.VAR_KEYWORD not in kinds:
                names = ", ".join(self.signature.parameters) or "it has none"
                advice = f"Give the position or the name of a parameter: {names}."
                if isinstance(wrt, str):
                    advice += "\nA name may also be that of a local, closed-over or global variable."
                raise TransformError(Diagnostic(f"`{self.name}` has no parameter {wrt!r}", self.origin, advice))
            keywords.append(wrt)
        own = self.signature.parameters.get(self._direction or "")
        keywords = [name for name in keywords if name != self._direction]
        if own is not None and (own.default is own.empty or own.kind is not own.KEYWORD_ONLY):
            advice = f"Rename it, or give it its value first, as in functools.partial(f, {self._direction}=...)."
            raise TransformError(
                Diagnostic(f"`{self.name}` has a parameter `{self._direction}` already", self.origin, advice)
            )
        if self.options.transform is Transform.HVP and count:
            return count + 1, tuple(keywords)
        return count, (*keywords, *filter(None, [self._direction]))

    def optional_parameters(self) -> list[str]:
        """The parameters that default to `None`, are no source, and can be given by name.

        An op's own keywords do not count.
        """
        if REGISTRY.find(self.function):
            return []
        wanted = flatten(self.options.wrt)
        return [
            each.name
            for position, each in enumerate(self.signature.parameters.values())
            if each.default is None and each.kind is not each.POSITIONAL_ONLY and position not in wanted
        ]

    def public_signature(self) -> inspect.Signature | None:
        """The signature of the derivative, where it differs from the function's."""
        declared = [each for each in self.signature.parameters.values() if each.name != self._direction]
        if self._direction is None:
            return None
        if self.options.transform is Transform.HVP and declared and declared[0].kind in _POSITIONAL:
            declared[0] = declared[0].replace(default=inspect.Parameter.empty)
            declared.insert(1, inspect.Parameter(self._direction, declared[0].kind))
        elif self.options.transform is Transform.JVP:
            last = len([each for each in declared if each.kind is not each.VAR_KEYWORD])
            declared.insert(last, inspect.Parameter(self._direction, inspect.Parameter.KEYWORD_ONLY))
        return self.signature.replace(parameters=declared)


def positions_in(wrt: Any) -> list[int]:
    """The sources of a plan that are parameters."""
    return [each for each in flatten(wrt) if isinstance(each, int)]


def _is_given(parameter: inspect.Parameter, wanted: list[Any]) -> bool:
    """Whether `.source` takes it as an argument. A default that is no number is likely to pick a path, and is kept."""
    if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
        return False
    return parameter.default is parameter.empty or parameter.name in wanted or type(parameter.default) in (int, float)


def signature_of(function: Any) -> inspect.Signature:
    """A decorator may add or supply arguments, so what it wraps is believed only where it passes all of them on."""
    try:
        own = inspect.signature(getattr(function, "py_func", function), follow_wrapped=type(function) is type(np.sum))
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS
    passes_on = [each.kind for each in own.parameters.values()] == [
        each.kind for each in _ANY_ARGUMENTS.parameters.values()
    ]
    return signature_of(function.__wrapped__) if passes_on and hasattr(function, "__wrapped__") else own


def innermost(function: Any) -> Any:
    while True:
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif hasattr(function, "py_func") or (
            hasattr(function, "__wrapped__") and isinstance(function, (types.FunctionType, Resolver))
        ):
            function = getattr(function, "py_func", None) or function.__wrapped__
        elif isinstance(getattr(type(function), "__call__", None), types.FunctionType):  # noqa: B004
            function = type(function).__call__
        else:
            return function


def users_frame() -> types.FrameType:
    """The innermost frame that is not our own."""
    frame = sys._getframe()
    while frame.f_back is not None and is_ours(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def _caller() -> Span:
    frame = users_frame()
    code = frame.f_code
    return Span(
        code.co_filename, frame.f_lineno, code.co_name, linecache.getline(code.co_filename, frame.f_lineno).rstrip()
    )
