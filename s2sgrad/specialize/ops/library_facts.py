"""What can be assumed of library code that has no registry entry."""

from __future__ import annotations

import inspect
import io
import logging
import operator
import random
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.ir import syntax
from s2sgrad.ir.types import FOREIGN, INERT, Type
from s2sgrad.runtime.provenance import package_of
from s2sgrad.specialize.core.arguments import Arguments

WRITE_FIRST = frozenset(
    {"at", "copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "setfield", "shuffle"}
)
"""The functions and methods of NumPy whose job is to write to their first argument."""
_STATISTICS = re.compile(r"hist(2d)?|hexbin|[ax]corr|psd|csd|cohere|specgram|\w+_spectrum|get\w*|[xy]lim|axis")
"""The functions and methods of a plot that give numbers back."""
_NUMBER_DRAWS = re.compile(r"random|uniform|gauss|randint|randrange|\w+variate")
"""The functions of `random` whose arguments tell the class of what they give."""
NEVER_SUPPRESS = (np.errstate, io.IOBase, type(threading.Lock()), warnings.catch_warnings)


def module_of(function: Any) -> str:
    if isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc):
        return "numpy"
    owner = getattr(function, "__self__", None)
    return getattr(function, "__module__", None) or type(function if owner is None else owner).__module__


def is_numeric_library(function: Any) -> bool:
    return isinstance(function, syntax.Method) or package_of(module_of(function)) in ("numpy", "scipy")


def is_sink(function: Any, receiver: Type) -> bool:
    """Whether it is a log, a file or a plot, which takes numbers and gives none back."""
    if not isinstance(function, syntax.Method):
        name, module = getattr(function, "__name__", ""), module_of(function)
        draws = module == "matplotlib.pyplot" or (isinstance(function, type) and _is_artist(function))
        return not _STATISTICS.fullmatch(name) if draws else package_of(module) in ("pprint", "logging")
    cls = receiver.cls if receiver.only(FOREIGN | INERT) else None
    if cls is None or issubclass(cls, (io.StringIO, io.BytesIO)) or function.name.startswith("readinto"):
        return False
    return (
        function.name == "__exit__"
        or issubclass(cls, (logging.Logger, logging.LoggerAdapter, io.IOBase))
        or (_is_artist(cls) and not _STATISTICS.fullmatch(function.name))
    )


def _is_artist(cls: type) -> bool:
    return any(base.__module__ == "matplotlib.artist" for base in cls.__mro__)


def result_class(function: Any) -> type | None:
    if function is logging.getLogger:
        return logging.Logger
    return np.random.Generator if _is_random(function) and function is np.random.default_rng else None


def _is_random(thing: Any) -> bool:
    """Asked first, since naming `np.random` imports it."""
    return str(getattr(thing, "__module__", "")).startswith("numpy.random")


def writes_first(function: Any) -> bool:
    name = function.name if isinstance(function, syntax.Method) else getattr(function, "__name__", "")
    return function is operator.setitem or name in WRITE_FIRST


def scratch_draw(function: Any, arguments: Arguments) -> Callable[..., Any] | None:
    """For a random draw: the same draw from a generator of our own, to try on the other arguments."""
    is_method = isinstance(function, syntax.Method)
    cls = arguments.positional[0].type.cls if is_method else type(getattr(function, "__self__", None))
    name = function.name if is_method else getattr(function, "__name__", "")
    if cls is random.Random and _NUMBER_DRAWS.fullmatch(name):
        return getattr(random.Random(0), name, None)
    if not _is_random(cls) or cls not in (np.random.Generator, np.random.RandomState):
        return None
    generator = np.random.default_rng(0) if cls is np.random.Generator else np.random.RandomState(0)
    return getattr(generator, name, None)


def positional_names(function: Any) -> list[str]:
    """The parameters of a NumPy or SciPy function that may be given by position, as far as it tells."""
    if isinstance(function, syntax.Method):
        function = getattr(np, function.name, None)  # the function of the same name takes the same arguments
    try:
        parameters = inspect.signature(function).parameters.values() if is_numeric_library(function) else ()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
