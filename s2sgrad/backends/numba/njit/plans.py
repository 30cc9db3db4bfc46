"""What a call from Numba's code does, for arguments of some types: run a kernel if it can, and otherwise ask Python."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2sgrad.backends.numba.codegen.machine import load
from s2sgrad.backends.numba.codegen.translate import translated
from s2sgrad.backends.numba.emit.values import GridKind
from s2sgrad.backends.numba.kernel import Kernel, compiling, source_of_kernel
from s2sgrad.backends.numba.runtime.failures import Deoptimize
from s2sgrad.backends.numba.runtime.forms import TAGS, Array, Cells, Fixed, Form, Maybe, Number, Record
from s2sgrad.backends.numba.runtime.memory import Frame

Path = tuple[int, ...]
"""The position of an argument, and then those of the items that lead to one of its leaves."""


class NotCompilable(Exception):
    """The message is for Numba's error."""


@dataclass(frozen=True)
class Expected(Maybe):
    """An array that is `None` only if a loop makes no trip. Many of Numba's functions refuse what may be `None`."""


def expecting(form: Form) -> Form:
    if isinstance(form, Record):
        return Record(form.cls, tuple(map(expecting, form.items)))
    return Expected(form.form) if isinstance(form, Maybe) and not isinstance(form.form, Number) else form


@dataclass(frozen=True)
class Plan:
    """The compiler's part, which an export holds too."""

    result: Form
    kernel: Kernel | None = None
    inputs: Callable[..., tuple[Any, ...]] | None = None
    """Takes the arguments to the inputs of the kernel, and only passes their leaves on."""
    extents: tuple[tuple[Path, tuple[tuple[int, bool], ...]], ...] = ()
    """For some arrays: the least length of each axis, and whether it must be just that."""
    are_apart: bool = False
    """Whether the kernel counts on arrays that share no memory."""


@dataclass(frozen=True)
class Leaf:
    """Stands for a number or an array among the arguments."""

    path: Path
    sample: Any


@dataclass(frozen=True)
class Entry:
    address: int
    words: int
    """Those of the mailbox."""
    parts: list[tuple[Any, Any]]
    """Each argument of the kernel, which is a `Leaf` or a constant, with its kind."""


def entry_for(plan: Plan, samples: Sequence[Any]) -> Entry | None:
    """The machine code for such arguments, if the kernel can take them.

    Python may have to run the function after a kernel that gave up, which must not have written to anything by then.
    """
    kernel = plan.kernel
    if kernel is None or plan.inputs is None or (kernel.convention.written and kernel.convention.restarts):
        return None
    convention, inputs = kernel.convention, plan.inputs(*(_marked(each, (n,)) for n, each in enumerate(samples)))
    try:
        groups = [list(_parts_of(form, given)) for form, given in zip(convention.inputs, inputs, strict=False)]
    except Deoptimize:
        return None
    parts = [part for group in groups for part in group]
    classes = [cls for form in convention.inputs for cls in form.entering]
    kinds = [
        _kind_of(getattr(part, "sample", part)) if cls is np.ndarray else cls
        for part, cls in zip(parts, classes, strict=True)
    ]
    if not all(getattr(parts[n], "sample", parts[n]).flags.writeable for n in convention.written):
        return None
    if not all(getattr(part, "sample", part).flags.c_contiguous for n in convention.in_rows for part in groups[n][:1]):
        return None
    with compiling:
        module = translated(source_of_kernel(kernel.listing), kinds, is_alone=True)
        address = ctypes.cast(load(module), ctypes.c_void_p).value  # type: ignore[arg-type]
    return Entry(address or 0, module.mailbox, list(zip(parts, kinds, strict=True)))


def _marked(sample: Any, path: Path) -> Any:
    if not isinstance(sample, tuple):
        return sample if sample is None or isinstance(sample, str) else Leaf(path, sample)
    return tuple.__new__(type(sample), [_marked(item, (*path, n)) for n, item in enumerate(sample)])


def _parts_of(form: Form, given: Any) -> Iterator[Any]:
    if isinstance(form, Record) and isinstance(given, tuple):
        for item, each in zip(form.items, given, strict=True):
            yield from _parts_of(item, each)
    elif not isinstance(given, Leaf):
        if form.needs_memory and not isinstance(form, Array):
            raise Deoptimize
        yield from form.split(given, Frame(()))
    elif type(form) is Array and not any(form.lengths) and not form.optional:
        yield given
    elif isinstance(form, Number) and np.isscalar(given.sample):
        yield from (given, TAGS[type(given.sample)])[: len(form.parts)]
    elif form.parts:
        raise Deoptimize


def _kind_of(array: Any) -> GridKind:
    return GridKind(array.dtype.type, array.ndim, array.flags.c_contiguous)


def is_for_numba(form: Form | None) -> bool:
    if isinstance(form, Record):
        return issubclass(form.cls, tuple) and all(map(is_for_numba, form.items))
    if isinstance(form, Maybe):
        return is_for_numba(form.form)
    return isinstance(form, (Number, Array, Cells)) or (isinstance(form, Fixed) and form.value is None)


def conformed(form: Form, value: Any) -> Any:
    """A result of Python's, of just the types that Numba's code expects."""
    if isinstance(form, Record):
        items = [conformed(*pair) for pair in zip(form.items, value, strict=True)]
        return tuple.__new__(form.cls, items)
    if isinstance(form, Expected) and value is None:
        raise TypeError(
            "in this call a source is not connected to the result, and Numba's code has no room for `None` here. "
            'Make the derivative with unconnected_gradients="zero".'
        )
    if isinstance(form, Maybe):
        return None if value is None else conformed(form.form, value)
    if isinstance(form, (Array, Cells)):
        return np.array(value, form.dtype, order="C")
    return form.storage(value) if isinstance(form, Number) else None


def exported(plan: Plan | str, call: tuple[int, tuple[str, ...]], fits: Callable[..., bool]) -> Callable[..., Plan]:
    """An export has the plan for its example, or the reason why there is none."""

    def planner(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        if isinstance(plan, str):
            raise NotCompilable(plan)
        if (len(args), tuple(kwargs)) != call or not fits(*args, *kwargs.values()):
            raise NotCompilable("this derivative was exported for arguments of other types, or for other globals")
        return plan

    return planner
