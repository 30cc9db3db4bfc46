"""The object that a transform returns."""

from __future__ import annotations

import functools
import inspect
import linecache
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from s2sgrad import dispatch, pipeline
from s2sgrad.derive.transform import Form, Goal
from s2sgrad.emit.link import origin_of
from s2sgrad.errors import Blocker, Origin, Refusal, Span, TransformError, refusal
from s2sgrad.explanation import Explanation
from s2sgrad.frontend.source import locate
from s2sgrad.runtime.provenance import is_namedtuple
from s2sgrad.specialize.program import Parameter, Request

PICKLE_FORMAT = 1
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


@dataclass(frozen=True)
class Options:
    form: Form
    wrt: Any
    zeros: bool
    has_aux: bool
    backend: str


def map_nest(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {key: map_nest(function, each) for key, each in nest.items()}
    if isinstance(nest, (list, tuple)):
        items = [map_nest(function, each) for each in nest]
        return type(nest)(*items) if is_namedtuple(type(nest)) else type(nest)(items)
    return function(nest)


class Derivative:
    """A derivative of a function. It is specialised for the types of its arguments on first use."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options
        self._signature = _signature_of(function)
        inner = _innermost(function)
        self._name = getattr(inner, "__name__", type(function).__name__).strip("<>")
        self._origin = Origin(locate(inner.__code__) if isinstance(inner, types.FunctionType) else _caller())
        self._unit = dispatch.Unit(getattr(inner, "__globals__", {}), native=options.backend == "numba")
        self._forms: dict[Any, tuple[dispatch.Variants, tuple[Any, ...]]] = {}
        self._latest: tuple[int, tuple[str, ...], Callable[..., Any], Callable[..., Any]] = (-1, (), bool, bool)
        self._is_vjp = options.form is Form.VJP
        self.source = self._without_arguments()
        """The derivative for arguments that are numbers or arrays of any shape."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        count, keywords, fits, run = self._latest
        values = args + tuple(kwargs.values()) if kwargs else args
        if len(args) != count or ((kwargs or keywords) and tuple(kwargs) != keywords) or not fits(*values):
            variant, values = self._variant(args, kwargs)
            run = variant.run
        try:
            result = run(*values)
        except Refusal as refused:
            raise self._located(refused) from None
        return (result[0], self._guarded(result[1])) if self._is_vjp else result

    def source_for(self, /, *args: Any, **kwargs: Any) -> str:
        """The text that runs for such arguments."""
        return self._variant(args, kwargs)[0].source

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What the compiler did for such arguments: on Numba, which loops stay in Python, and why."""
        given = bool(args or kwargs)
        return Explanation(self._name, self._options.backend, self._variant(args, kwargs)[0].loops if given else None)

    def __reduce__(self) -> Any:
        """By name where it stands in for its function, as after `@grad`; otherwise as the function and the options."""
        found: Any = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "?").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        options = self._options
        stored = {
            "transform": options.form.value,
            "wrt": options.wrt,
            "zeros": options.zeros,
            "has_aux": options.has_aux,
            "backend": options.backend,
        }
        return restore, (PICKLE_FORMAT, self.__wrapped__, stored)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self._options.form.value} of {self._name}>"

    def _guarded(self, pullback: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(cotangent: Any = None) -> Any:
            try:
                return pullback(cotangent)
            except Refusal as refused:
                raise self._located(refused) from None

        return functools.update_wrapper(guarded, pullback)

    def _located(self, refused: Refusal) -> TransformError:
        if isinstance(refused, dispatch.Blocked):
            return refused.error.with_traceback(None)
        return refusal(
            [Blocker(refused.problem, origin_of(refused.__traceback__) or self._origin, refused.advice, refused.op)]
        )

    def _variant(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[dispatch.Variant, tuple[Any, ...]]:
        key = (len(args), *kwargs)
        if key not in self._forms:
            self._signature.bind(*args, **kwargs)
            with dispatch.compiling:
                request, goal, defaults = self._plan(len(args), list(kwargs))
                self._forms.setdefault(key, (dispatch.Variants(self._unit, request, goal), defaults))
        variants, defaults = self._forms[key]
        values = (*args, *kwargs.values(), *defaults)
        try:
            variant = variants.find(values)
        except TransformError as error:
            raise error.with_traceback(None) from None
        if not defaults:
            self._latest = len(args), tuple(kwargs), variant.fits, variant.run
        return variant, values

    def _plan(self, count: int, keywords: list[str]) -> tuple[Request, Goal, tuple[Any, ...]]:
        """For a call with these arguments: its parameters, and the defaults of the sources that it leaves out."""
        declared = self._signature.parameters
        positional = [each.name for each in declared.values() if each.kind in _POSITIONAL]
        parameters = [Parameter(positional[n] if n < len(positional) else f"arg{n}") for n in range(count)]
        parameters += [Parameter(name, keyword=name) for name in keywords]
        defaults = []

        def position(wrt: int | str) -> int:
            if isinstance(wrt, int) and -count <= wrt < count:
                return wrt % count
            name = wrt if isinstance(wrt, str) else positional[wrt] if 0 <= wrt < len(positional) else ""
            names = [each.name for each in parameters]
            if name not in names:
                if name not in declared or declared[name].default is inspect.Parameter.empty:
                    raise TypeError(f"wrt={wrt!r}, but this call of {self._name} has no such argument")
                parameters.append(Parameter(name, keyword=name))
                defaults.append(declared[name].default)
            return [*names, name].index(name)

        options = self._options
        wrt = map_nest(position, options.wrt)
        for n in _flatten(wrt):
            parameters[n] = replace(parameters[n], active=True)
        request = Request(self.__wrapped__, parameters, self._origin, self._unit.site, options.has_aux)
        return request, Goal(options.form, self._name, wrt, options.zeros, options.has_aux), tuple(defaults)

    def _without_arguments(self) -> str:
        declared = list(self._signature.parameters.values())
        kinds = {each.kind for each in declared}
        wanted = list(_flatten(self._options.wrt))
        positional = [each for each in declared if each.kind in _POSITIONAL]
        count = len([each for each in positional if each.default is each.empty])
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            count = max([count, *(n + 1 if n >= 0 else -n for n in wanted if isinstance(n, int))])
        keywords = [each.name for each in declared if each not in positional[:count] and _is_given(each, wanted)]
        for wrt in wanted:
            if (
                isinstance(wrt, str)
                and wrt not in self._signature.parameters
                and inspect.Parameter.VAR_KEYWORD in kinds
            ):
                keywords.append(wrt)
            elif wrt not in self._signature.parameters and not (
                isinstance(wrt, int) and -count <= wrt < max(count, len(positional))
            ):
                names = ", ".join(self._signature.parameters) or "it has none"
                advice = f"Give the position or the name of a parameter: {names}."
                raise TransformError(Blocker(f"`{self._name}` has no parameter {wrt!r}", self._origin, advice))
        with dispatch.compiling:
            request, goal, _ = self._plan(count, keywords)
            scratch = dispatch.Unit(self._unit.namespace, native=False)
            request = replace(request, assuming=True, dispatcher=scratch.site)
            try:
                return pipeline.compile_derivative(request, goal, self._unit.namespace, native=False).source
            except TransformError as error:
                raise error.with_traceback(None) from None


def restore(version: int, function: Callable[..., Any], stored: dict[str, Any]) -> Derivative:
    """Pickles name this function, so its module, name and formats are kept for good."""
    if version > PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this derivative was pickled by a newer s2sgrad (format {version}); upgrade to open it"
        )
    return Derivative(
        function,
        Options(Form(stored["transform"]), stored["wrt"], stored["zeros"], stored["has_aux"], stored["backend"]),
    )


def _is_given(parameter: inspect.Parameter, wanted: list[Any]) -> bool:
    """Whether `.source` takes it as an argument. A default that is no number is likely to pick a path, and is kept."""
    if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
        return False
    return parameter.default is parameter.empty or parameter.name in wanted or type(parameter.default) in (int, float)


def _flatten(nest: Any) -> Iterator[Any]:
    leaves: list[Any] = []
    map_nest(leaves.append, nest)
    return iter(leaves)


def _signature_of(function: Any) -> inspect.Signature:
    """A decorator may add or supply arguments, so what it wraps is believed only where it passes all of them on."""
    try:
        own = inspect.signature(getattr(function, "py_func", function), follow_wrapped=False)
    except (TypeError, ValueError):
        return _ANY_ARGUMENTS
    passes_on = [each.kind for each in own.parameters.values()] == [
        each.kind for each in _ANY_ARGUMENTS.parameters.values()
    ]
    return _signature_of(function.__wrapped__) if passes_on and hasattr(function, "__wrapped__") else own


def _innermost(function: Any) -> Any:
    while True:
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif hasattr(function, "py_func") or (
            hasattr(function, "__wrapped__") and isinstance(function, (types.FunctionType, Derivative))
        ):
            function = getattr(function, "py_func", None) or function.__wrapped__
        elif isinstance(getattr(type(function), "__call__", None), types.FunctionType):  # noqa: B004
            function = type(function).__call__
        else:
            return function


def _caller() -> Span:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "s2sgrad":
        frame = frame.f_back
    code = frame.f_code
    return Span(
        code.co_filename, frame.f_lineno, code.co_name, linecache.getline(code.co_filename, frame.f_lineno).rstrip()
    )
