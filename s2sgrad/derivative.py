"""The object that a transform returns."""

from __future__ import annotations

import functools
import hashlib
import importlib
import marshal
import operator
import os
import pickle
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2sgrad.backends.python.link import origin_of, text_of
from s2sgrad.backends.python.statements import Line
from s2sgrad.driver import early_errors, strategies, tracebacks
from s2sgrad.driver.compiler import Compiler, Strategy
from s2sgrad.driver.placeholders import Placeholders
from s2sgrad.driver.plans import innermost
from s2sgrad.driver.variants import Blocked, Variant
from s2sgrad.errors import Diagnostic, Refusal, TransformError, refusal
from s2sgrad.explain.report import Explanation
from s2sgrad.frontend.source import RECEIVED
from s2sgrad.options import Options, Purpose, Transform
from s2sgrad.runtime import curve_fit
from s2sgrad.specialize.core.request import Request
from s2sgrad.specialize.differentiation.inner_derivatives import Differentiable, Generated

if TYPE_CHECKING:
    from s2sgrad.explain.display import View
    from s2sgrad.export.choice import Example
    from s2sgrad.export.user_rules import Packed


PICKLE_FORMAT, _OLDEST_FORMAT = 4, 2
"""Format 3 adds the user's `rules` to format 2, and format 4 the options `sparse` and `in_axes`."""


class Derivative(Differentiable):
    """A derivative of a function. It is specialised for the types of its arguments on first use."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options, self._strategy = options, strategies.strategy_for(function, options)
        self._latest: tuple[int, tuple[str, ...], Callable[..., Any], Callable[..., Any]] = (-1, (), bool, bool)
        self._is_vjp = options.transform is Transform.VJP
        self._has_columns = options.transform is Transform.JACOBIAN and isinstance(options.wrt, (tuple, list))
        self._untyped: dict[Purpose, Strategy] = {}
        try:
            if not options.takes_callee:
                early_errors.check(function, options)
        except TransformError as error:
            raise error.with_traceback(None) from None
        self.__signature__ = self._strategy.planner.public_signature() or self._strategy.planner.signature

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
        except Exception as error:
            tracebacks.annotate(error)
            raise
        if self._has_columns:
            return curve_fit.as_wanted_by(sys._getframe(1), result)
        return (result[0], self._guarded(result[1])) if self._is_vjp else result

    @property
    def source(self) -> str:
        """The text of the derivative for real numbers and arrays of any shape. Its first lines say what it assumes."""
        return text_of(self._lines)

    @property
    def _lines(self) -> list[Line]:
        """They are made on each use, so that they follow a helper that is redefined or a rule that is replaced."""
        return Placeholders(self.__wrapped__, self._options).lines()

    def source_for(self, /, *args: Any, **kwargs: Any) -> str:
        """The text that runs for such arguments."""
        return text_of(self._variant(args, kwargs)[0].lines)

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Which sources are connected to the target, and why the others are not; on Numba, which loops compile."""
        try:
            if args or kwargs or not self._strategy.planner.signature.parameters:
                return self._strategy.explain(args, kwargs)
            findings = Placeholders(self.__wrapped__, self._options).findings()
            return Explanation(self._strategy.planner.name, self._options.backend, None, findings)
        except TransformError as error:
            raise error.with_traceback(None) from None

    def export(self, path: str | os.PathLike[str], example_args: Example | None = None) -> None:
        """Write a module that runs without s2sgrad, for arguments of the types of `example_args`.

        Those are a tuple, or a dict by name. Without them, it takes any real numbers and arrays. An existing file is
        replaced only if it is an export itself.
        """
        from s2sgrad.export import files

        files.write(Path(path), self._export_text(Path(path).stem, example_args))

    def _export_text(self, stem: str, example: Example | None) -> str:
        from s2sgrad.export import document

        try:
            return document.text_of(self, self._strategy, self._title, stem, example)
        except Refusal as refused:
            raise self._located(refused) from None
        except TransformError as error:
            raise error.with_traceback(None) from None

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba asks for this when it compiles code that calls the derivative."""
        from s2sgrad.backends.numba.njit.extension import numba_type
        from s2sgrad.driver import njit

        return numba_type(self, lambda args, kwargs: njit.plan_for(self, self._strategy, args, kwargs)[0])

    def _repr_html_(self) -> str:
        from s2sgrad.explain import display

        return display.fragment(self._view(None))

    def _view(self, example: Sequence[Any] | None) -> View:
        from s2sgrad.explain.display import View

        lines = self._lines if example is None else self._variant(tuple(example), {})[0].lines
        unconnected = [each for each in self.explain(*example or ()).sources if each.connected == "never"]
        return View(self._title, self._strategy.planner.origin, lines, unconnected)

    @property
    def _title(self) -> str:
        """The call of a transform that makes this derivative."""
        options, function = self._options, self.__wrapped__
        plain = Options(options.transform, options.wrt)
        given = [
            function._title if isinstance(function, Derivative) else self._strategy.planner.name,
            f"in_axes={options.in_axes!r}" if options.transform is Transform.VMAP else f"wrt={options.wrt!r}",
        ]
        given += ["unconnected_gradients='zero'"] * options.zeros
        for name in ("has_aux", "mode", "sparse", "backend", "debug"):
            given += [f"{name}={getattr(options, name)!r}"] * (getattr(options, name) != getattr(plain, name))
        return f"{options.transform.value}({', '.join(given)})"

    def __reduce__(self) -> Any:
        """By name where it stands in for its function, as after `@grad`; otherwise as the function and the options."""
        from s2sgrad.export import scripts, user_rules

        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "?")
        is_named, function = _look_up(module, name) is self, innermost(self.__wrapped__)
        is_in_script = getattr(function, "__globals__", {}).get("__name__") == "__main__"
        is_by_value = is_in_script or "<" in getattr(function, "__qualname__", "")
        rules = user_rules.packed(self.__wrapped__, by_value=is_by_value)
        if is_named and not is_in_script:
            return (restore_imported, (module, name, rules)) if rules else name
        options = self._options
        stored = {
            "transform": options.transform.value,
            "wrt": options.wrt,
            "zeros": options.zeros,
            "has_aux": options.has_aux,
            "backend": options.backend,
            "mode": options.mode,
            "debug": options.debug,
            "sparse": options.sparse,
            "in_axes": options.in_axes,
            "rules": rules,
        }
        if not is_by_value:
            return restore, (PICKLE_FORMAT, self.__wrapped__, stored)
        parts = PICKLE_FORMAT, self.__wrapped__, stored | {"sources": scripts.sources(function)}
        if not is_named:
            return restore, parts
        packed = scripts.by_value(name, parts)
        if packed is None:
            by_name = [each for each in rules if isinstance(each[0], bytes)]
            return (restore_imported, (module, name, by_name)) if by_name else name
        return restore_named, (name, packed)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self._title}>"

    @property
    def hint(self) -> str:
        """What generated code calls it. Its `__name__` is that of the function."""
        return f"{self._options.transform.value}_{self._strategy.planner.name}"

    @property
    def func_name(self) -> str:
        """A name that differs with the function's code and the options. `joblib.Memory` files results under it."""
        function, code = self.__wrapped__, getattr(innermost(self.__wrapped__), "__code__", None)
        held = (
            "" if isinstance(function, types.FunctionType) else getattr(function, "func_name", None) or repr(function)
        )
        digest = hashlib.sha256(f"{self._title} {held}".encode() + marshal.dumps(code, 2)).hexdigest()
        return f"{self._options.transform.value}_{self._strategy.planner.name}_{digest[:16]}"

    def _guarded(self, pullback: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(cotangent: Any = None) -> Any:
            try:
                return pullback(cotangent)
            except Refusal as refused:
                raise self._located(refused) from None
            except Exception as error:
                tracebacks.annotate(error)
                raise

        return functools.update_wrapper(guarded, pullback)

    def _located(self, refused: Refusal) -> TransformError:
        if isinstance(refused, Blocked):
            return refused.error.with_traceback(None)
        return refusal(
            [
                Diagnostic(
                    refused.problem,
                    origin_of(refused.__traceback__) or self._strategy.planner.origin,
                    refused.advice,
                    refused.op,
                )
            ]
        )

    def _variant(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Variant, tuple[Any, ...]]:
        try:
            variant, values = self._strategy.variant(args, kwargs)
        except Refusal as refused:
            raise self._located(refused) from None
        except TransformError as error:
            raise error.with_traceback(None) from None
        if len(values) == len(args) + len(kwargs) and self._strategy.is_settled_by_types:
            self._latest = len(args), tuple(kwargs), variant.guard.check, variant.run
        return variant, values

    def _as_written(self) -> Any:
        return self.__wrapped__ if self._options.transform is Transform.FUNCTION else None

    def _planner(self) -> Any:
        return self._strategy.planner

    def _as_mapped(self) -> Any:
        strategy = self._strategy
        return (
            strategy.subject if isinstance(strategy, Compiler) and self._options.transform is Transform.VMAP else None
        )

    def _generated(self, args: Sequence[Any], labels: Sequence[str | None], outer: Request, exact: bool) -> Generated:
        """What is compiled for placeholders stays apart from what runs."""
        strategy, purpose = self._strategy, outer.options.purpose
        if purpose.is_untyped:
            if purpose not in self._untyped:
                self._untyped[purpose] = strategies.strategy_for(
                    self.__wrapped__, replace(self._options, purpose=purpose)
                )
            strategy = self._untyped[purpose]
        return strategy._generated(args, labels, outer, exact)


def restore(version: int, function: Callable[..., Any], stored: dict[str, Any]) -> Derivative:
    """Pickles name this function, so its module, name and formats are kept for good."""
    if version > PICKLE_FORMAT:
        raise pickle.UnpicklingError(
            f"this derivative was pickled by a newer s2sgrad (format {version}); upgrade to open it"
        )
    if version < _OLDEST_FORMAT:
        raise pickle.UnpicklingError(f"no release of s2sgrad wrote derivatives of format {version}")
    RECEIVED.update(dict.fromkeys(stored.get("sources", ())))
    _adopt(stored.get("rules", ()))
    names = "zeros", "has_aux", "backend", "mode", "debug", "sparse", "in_axes"
    options = {name: stored[name] for name in names if name in stored}
    return Derivative(function, Options(Transform(stored["transform"]), stored["wrt"], **options))


def restore_named(name: str, packed: bytes) -> Derivative:
    """The script's own derivative, if it is the main module here too. Pickles name this function as well."""
    found = _look_up("__main__", name)
    if not isinstance(found, Derivative):
        return restore(*pickle.loads(packed))
    if found.__module__ == "__mp_main__":  # which skips a part of the script
        _adopt(pickle.loads(packed)[2].get("rules", ()))
    return found


def restore_imported(module: str, name: str, rules: Sequence[Packed]) -> Any:
    """A derivative by its name, with the rules that its module does not bring. Pickles name this function as well."""
    importlib.import_module(module)
    _adopt(rules)
    return operator.attrgetter(name)(sys.modules[module])


def _adopt(rules: Sequence[Packed]) -> None:
    if rules:
        from s2sgrad.export import user_rules

        user_rules.adopt(rules)


def _look_up(module: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found
