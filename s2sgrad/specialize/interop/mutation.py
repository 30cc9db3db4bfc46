"""What library code that has no registry entry may change.

A call may change all that its arguments reach, unless this module knows better. It knows the public functions of NumPy
and SciPy, which write only where a parameter such as `out` allows it, the wrappers of BLAS, which document what they
overwrite, and a few modules of the standard library.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sgrad.analysis.points_to import is_frozen
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Value
from s2sgrad.ir.types import ARRAY, OBJECT, AllocationSite, Type
from s2sgrad.runtime.provenance import is_ours, package_of
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.ops import library_facts
from s2sgrad.specialize.ops.library_facts import WRITE_FIRST, module_of


class Writes(NamedTuple):
    """The arguments that a call changes. It leaves the others as they are, and keeps them only in its result."""

    surely: Sequence[Value] = ()
    perhaps: Sequence[Value] = ()
    state: bool = False
    """It is a method that may change its object and keep its arguments there, but writes to no array it was given."""


def name_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_IN_PLACE_AS_METHODS = name_set("partition sort")
_SPOILERS = name_set(
    "assign_fields_by_name byteswap gcrotmk harden_mask lgmres lobpcg nditer nested_iters recursive_fill_fields "
    "resize set_fill_value setflags soften_mask"
)
"""The functions and methods of NumPy and SciPy that may change an argument with no parameter to say so."""
_COPY_BY_DEFAULT = re.compile(r"nan_to_num|fix_invalid|masked_\w+")
_OUTPUT = re.compile(r"out|output")
_PERMISSION = re.compile(r"overwrite\w*|in_?place")
_QUERY = re.compile(
    r"(query|find|count|get|as|is|integrate|from)_\w+|query|to[a-z]+|(log)?(pdf|pmf|cdf|sf)|ppf|r?mat(vec|mat)|"
    r"apply|ev|evaluate|integral|(anti)?derivatives?|roots|dot|solve|inv|magnitude|mean|copy|\w+_distance\w*"
)
"""The methods that leave an object of SciPy's as it is."""
_REVIEWED = name_set(
    "cluster.hierarchy cluster.vq constants fft fftpack integrate interpolate io linalg ndimage optimize signal "
    "signal.windows sparse sparse.csgraph sparse.linalg spatial spatial.distance spatial.transform special stats "
    "stats.contingency stats.mstats stats.qmc"
)
"""The parts of SciPy whose exported functions write only where a parameter allows it."""
_PURE_MODULES = name_set("math cmath itertools statistics")
_PURE_FUNCTIONS = {
    "builtins": name_set(
        "abs all any ascii bin bool bytearray bytes callable chr complex dict dir divmod enumerate filter float format "
        "frozenset getattr hasattr hash hex id int isinstance issubclass iter len list map max memoryview min object "
        "oct open ord pow range repr reversed round set slice sorted str sum super tuple type vars zip"
    ),
    "_struct": name_set("Struct calcsize iter_unpack pack unpack unpack_from"),
}
_CHANGING_OPERATORS = re.compile(r"call|(set|del)item|i(?!s_|nv|ndex|temgetter)\w+")
_STORAGE = re.compile(r"and (\w+) storage|^(\w+) : in/output", re.MULTILINE)


def _name_of(function: Any) -> str:
    return function.name if isinstance(function, syntax.Method) else str(getattr(function, "__name__", ""))


def is_fortran(cls: type | None) -> bool:
    """Whether it is the class of the routines that f2py wraps."""
    return cls is not None and cls.__name__ == "fortran"


def is_c_function(function: Any) -> bool:
    """Whether `ctypes` calls it."""
    return any(base.__module__ == "_ctypes" for base in type(function).__mro__) and not isinstance(function, type)


def writes_of(function: Any, arguments: Arguments) -> Writes | None:
    """What a call changes; `None` if that is not known."""
    receiver = arguments.positional[0].type if arguments.positional else Type(0)
    name, module = _name_of(function), module_of(function)
    if isinstance(function, syntax.Attribute) or function is operator.getitem:
        return Writes()
    if is_ours(module, "runtime"):
        return Writes() if name not in ("add_at", "fill", "apply") and inspect.isfunction(function) else None
    if any(map(_may_write_when_called, arguments.values)):
        return None
    if is_fortran(type(function)):
        return _by_docstring(function, arguments)
    if isinstance(function, syntax.Method):
        return _of_method(function, receiver, arguments)
    if package_of(module) == "numpy" or _is_public_in_scipy(function):
        return _by_parameters(function, name, arguments)
    if name == "shuffle" and module == "random":
        return Writes(surely=arguments.values[:1])
    return Writes() if _is_pure(function, name, module) or library_facts.is_sink(function, receiver) else None


def only_reads(function: Any, arguments: Arguments) -> bool:
    writes = writes_of(function, arguments)
    return writes is not None and not any(writes)


def changed_sites(s: Specializer, function: Any, arguments: Arguments) -> frozenset[AllocationSite]:
    """The memory that a call may change, given that it does more than read."""
    heap, writes = s.heap, writes_of(function, arguments)
    if writes is None or not any(writes):
        return frozenset(p for p in heap.reachable(value.type for value in arguments.values) if not is_frozen(p))
    changed = {site for site in arguments.values[0].type.sites if site.cls is None and writes.state}
    for value in (*writes.surely, *writes.perhaps):  # a library's object holds no list that it was made from
        holds_containers = value.type.may_be(OBJECT)
        changed.update(p for p in heap.reachable([value.type]) if holds_containers or p.cls in (None, np.ndarray))
    if any(heap.is_twin(site) for value in writes.surely if value.type.only(ARRAY) for site in value.type.sites):
        advice = "It is the same memory as the original, whose gradient would not see the write. Write to a copy."
        s.refuse("the result of `stop_gradient` is written to", advice)
    return frozenset(site for site in changed if not is_frozen(site))


def _may_write_when_called(value: Value) -> bool:
    """Whether it is a library's callable, such as `log.append`, that could change something if it were called back."""
    if any(site.cls in (types.MethodType, functools.partial) for site in value.type.sites):
        return True
    known = value.type.constant
    if not callable(known) or isinstance(known, type):
        return is_fortran(value.type.cls)
    name, module = _name_of(known), module_of(known)
    if package_of(module) in ("numpy", "scipy"):
        return name in WRITE_FIRST | _SPOILERS
    return not _is_pure(known, name, module) and not is_ours(module)


def _is_pure(function: Any, name: str, module: str) -> bool:
    if isinstance(function, type) and issubclass(function, BaseException):
        return True
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    if owner is not None and not isinstance(owner, types.ModuleType):
        cls = owner if isinstance(owner, type) else type(owner)
        return cls in (str, bytes, int, float, complex, tuple, frozenset, range) or name == "fromkeys"
    if module in ("operator", "_operator"):
        return not _CHANGING_OPERATORS.fullmatch(name)
    return module in _PURE_MODULES or name in _PURE_FUNCTIONS.get(module, ())


def _is_public_in_scipy(function: Any) -> bool:
    """Whether a reviewed part of SciPy exports it, or the object whose method it is, such as `stats.norm`."""
    owner = getattr(function, "__self__", function)
    owner = function if isinstance(owner, types.ModuleType) else owner
    if package_of(module_of(function)) != "scipy":
        return False
    modules = (sys.modules.get(f"scipy.{part}") for part in _REVIEWED)
    return any(each is owner for module in modules if module is not None for each in vars(module).values())


def _of_method(method: syntax.Method, receiver: Type, arguments: Arguments) -> Writes | None:
    cls, name = receiver.cls, method.name
    if library_facts.is_sink(method, receiver):
        return Writes(state=True)
    package = package_of((cls or object).__module__)
    is_array = cls is None or (package == "numpy" and issubclass(cls, (np.ndarray, np.generic)))
    if is_array and name in _IN_PLACE_AS_METHODS:
        return Writes(surely=arguments.values[:1]) if len(arguments.values) == 1 or receiver.rank is not None else None
    if name.startswith("_") or not (hasattr(np.ndarray, name) if cls is None else package in ("numpy", "scipy")):
        return None
    if cls is None and receiver.rank is None and name in WRITE_FIRST | _SPOILERS:  # such as the `put` of a queue
        return None
    if cls in (np.nditer, np.flatiter):
        return None
    draws = cls is not None and cls.__module__.startswith("numpy.random")
    if draws and name == "shuffle":
        return Writes(surely=arguments.values[1:2])
    writes = _by_parameters(getattr(cls or np.ndarray, name, None), name, arguments)
    is_query = is_array or package == "numpy" or _QUERY.fullmatch(name)
    return writes if writes is None or is_query else writes._replace(state=True)


def _by_parameters(function: Any, name: str, arguments: Arguments) -> Writes | None:
    """What a function of NumPy or SciPy may write, to judge by its parameters."""
    if name in _SPOILERS and function is not np.resize:
        return None
    try:
        given = arguments.named | (arguments.bind(inspect.signature(function)) or {})
    except (TypeError, ValueError):
        given = arguments.named
    options = {label: value for label, value in given.items() if isinstance(value, Value)}
    if any(_PERMISSION.fullmatch(label) and not _is_off(value) for label, value in options.items()):
        return Writes(perhaps=arguments.values)
    if _COPY_BY_DEFAULT.fullmatch(name) and "copy" in options and options["copy"].type.constant is not True:
        return Writes(perhaps=arguments.values)
    labels = [label for label in options if _OUTPUT.fullmatch(label)]
    labels += [label for label in ("distances", "indices") if label in options and "distance_transform" in name]
    outputs = [options[label] for label in labels]
    if isinstance(function, np.ufunc):
        outputs += arguments.positional[function.nin :]
    if name in WRITE_FIRST:
        outputs += arguments.positional[:1] or arguments.values
    return Writes(surely=[value for value in outputs if value.type.sites])


def _is_off(flag: Value) -> bool:
    return flag.type.known is not None and not flag.type.constant


def _by_docstring(routine: Any, arguments: Arguments) -> Writes | None:
    """What a routine that f2py wraps may write, to judge by its docstring.

    Only those of BLAS are known to change nothing but what their docstrings say.
    """
    text = routine.__doc__ or ""
    if (call := re.search(r"(\w+)\((.*)\)", text)) is None:
        return None
    given = dict(zip(re.findall(r"\w+", call[2]), arguments.positional, strict=False)) | arguments.named
    reused = {name for match in _STORAGE.findall(text) for name in match}
    reused |= set(re.findall(r"^(\w+) : rank-[1-9]", text, re.MULTILINE))
    surely, perhaps = [], []
    is_blas = getattr(sys.modules.get("scipy.linalg.blas"), call[1], None) is routine
    for name, value in given.items():
        default = re.search(rf"^overwrite_{name} :.*\n\s+Default: (\d)", text, re.MULTILINE)
        allowed = default is None or not _is_off(given.get(f"overwrite_{name}", Const(int(default[1]))))
        if allowed and name in reused:
            surely.append(value)
        elif allowed and (default is not None or not is_blas):
            perhaps.append(value)
    return Writes(surely, perhaps)
