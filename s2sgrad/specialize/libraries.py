"""What can be assumed of library code that has no registry entry."""

from __future__ import annotations

import inspect
import io
import logging
import operator
import threading
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.types import FOREIGN, INERT, Type
from s2sgrad.runtime.provenance import package_of

if TYPE_CHECKING:
    from s2sgrad.specialize.calls import Arguments

_WRITERS = frozenset(
    {
        "at",
        "byteswap",
        "copyto",
        "fill",
        "fill_diagonal",
        "nan_to_num",
        "nditer",
        "partition",
        "permuted",
        "place",
        "put",
        "put_along_axis",
        "putmask",
        "resize",
        "setfield",
        "setflags",
        "shuffle",
        "sort",
    }
)
"""The functions and methods of NumPy that may write to an argument without being given `out`."""
_READERS = frozenset(
    {"builtins", "math", "cmath", "operator", "_operator", "itertools", "statistics", "struct", "_struct"}
)
NEVER_SUPPRESS = (np.errstate, io.IOBase, type(threading.Lock()), warnings.catch_warnings)


def module_of(function: Any) -> str:
    if isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc):
        return "numpy"
    owner = getattr(function, "__self__", None)
    return getattr(function, "__module__", None) or type(function if owner is None else owner).__module__


def is_numeric_library(function: Any) -> bool:
    return isinstance(function, syntax.Method) or package_of(module_of(function)) in ("numpy", "scipy")


def only_reads(function: Any, arguments: Arguments) -> bool:
    receiver = arguments.positional[0].type if arguments.positional else Type(0)
    name = (
        getattr(function, "name", None)
        if isinstance(function, (syntax.Method, syntax.Attribute))
        else getattr(function, "__name__", "")
    )
    if isinstance(function, syntax.Attribute) or function is operator.getitem:
        return True
    if module_of(function).startswith("s2sgrad.runtime."):
        return name not in ("add_at", "fill", "apply") and isinstance(function, types.FunctionType)
    if isinstance(function, syntax.Method):
        like_array = receiver.cls is None and hasattr(np.ndarray, function.name) and not function.name.startswith("_")
        trusted = like_array or package_of((receiver.cls or object).__module__) in ("numpy", "scipy")
    else:
        trusted = package_of(module_of(function)) in {"numpy", "scipy", *_READERS} and name not in ("next", "exec")
    if not trusted or name in _WRITERS or (isinstance(function, np.ufunc) and len(arguments.positional) > function.nin):
        return False
    try:
        unbound = (
            getattr(receiver.cls or np.ndarray, function.name) if isinstance(function, syntax.Method) else function
        )
        given = arguments.bind(inspect.signature(unbound)) or arguments.named
    except (TypeError, ValueError, AttributeError):
        given = arguments.named
    return not any(label in ("out", "output", "inplace") or label.startswith("overwrite") for label in given)


def is_sink(function: Any, receiver: Type) -> bool:
    """Logs, files, plots and progress bars take numbers and give none back."""
    if not isinstance(function, syntax.Method):
        return package_of(module_of(function)) in ("matplotlib", "pprint", "logging")
    cls = receiver.cls if receiver.only(FOREIGN | INERT) else None
    if cls is None or issubclass(cls, (io.StringIO, io.BytesIO)):
        return False
    return (
        function.name == "__exit__"
        or issubclass(cls, (logging.Logger, logging.LoggerAdapter, io.IOBase))
        or package_of(cls.__module__) == "matplotlib"
    )


def result_class(function: Any) -> type | None:
    if function is logging.getLogger:
        return logging.Logger
    return np.random.Generator if _is_random(function) and function is np.random.default_rng else None


def _is_random(thing: Any) -> bool:
    """Asked first, since naming `np.random` imports it."""
    return str(getattr(thing, "__module__", "")).startswith("numpy.random")


def writes_first(function: Any) -> bool:
    name = function.name if isinstance(function, syntax.Method) else getattr(function, "__name__", "")
    return function is operator.setitem or name in _WRITERS - {"nan_to_num", "sort", "partition"}


def scratch_draw(function: Any, arguments: Arguments) -> Callable[..., Any] | None:
    """For a random draw: the same draw from a generator of our own, to try on the other arguments."""
    is_method = isinstance(function, syntax.Method)
    cls = arguments.positional[0].type.cls if is_method else type(getattr(function, "__self__", None))
    if not _is_random(cls) or cls not in (np.random.Generator, np.random.RandomState):
        return None
    generator = np.random.default_rng(0) if cls is np.random.Generator else np.random.RandomState(0)
    return getattr(generator, function.name if is_method else function.__name__, None)


def positional_names(function: Any) -> list[str]:
    """The parameters of a NumPy or SciPy function that may be given by position, as far as it tells."""
    if isinstance(function, syntax.Method):
        function = getattr(np, function.name, None)  # the function of the same name takes the same arguments
    try:
        parameters = inspect.signature(function).parameters.values() if is_numeric_library(function) else ()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
