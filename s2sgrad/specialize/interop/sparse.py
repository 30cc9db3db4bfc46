"""Calls that show or change how a sparse matrix is stored. `runtime.sparse_storage` tells why that takes care.

SciPy sorts a compressed matrix within its arrays, in the course of `max`, `abs`, `spsolve` and much else. The matrix
keeps its value, so only a site that stands for those arrays is written, and products need no copy of it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.analysis.ownership import items_of
from s2sgrad.analysis.points_to import Heap, array_sites
from s2sgrad.guards.parts import class_attribute
from s2sgrad.ir import syntax
from s2sgrad.ir.nodes import Const, Effects, Role, Value
from s2sgrad.ir.types import ARRAY, FOREIGN, AllocationSite, Type
from s2sgrad.rules import models
from s2sgrad.rules.registry import Elementwise, NonDifferentiable
from s2sgrad.runtime import sparse_storage
from s2sgrad.runtime.models import kind_of, plainly
from s2sgrad.runtime.shadows import Field
from s2sgrad.specialize.core import calls, protocol
from s2sgrad.specialize.core.arguments import Arguments
from s2sgrad.specialize.core.handlers import handles
from s2sgrad.specialize.core.specializer import Specializer
from s2sgrad.specialize.interop import dense_matrices
from s2sgrad.specialize.ops import kinds, opaque
from s2sgrad.specialize.ops.library_facts import module_of
from s2sgrad.specialize.python import containers

Emitter = Callable[[Any, "Arguments", frozenset[AllocationSite]], Value]
"""Emits a call of a function, which may also write to some sites."""

_KINDS = ("spmatrix", "sparray")
_STORED = (
    "data",
    "indices",
    "indptr",
    "row",
    "col",
    "coords",
    "nnz",
    "size",
    "has_canonical_format",
    "has_sorted_indices",
)
_EDITS = (operator.setitem, syntax.Method("__setitem__"), syntax.Method("setdiag"))
_UPDATES = (operator.iadd, operator.isub, operator.imul, operator.itruediv)
_NEVER_SORT = (
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, operator.neg, operator.getitem),
    *map(syntax.Method, ("copy", "diagonal", "dot", "multiply", "toarray", "tocoo", "tocsc", "tocsr", "transpose")),
)


def is_sparse(value: Value) -> bool:
    model = kinds.model_in(value.type)
    return model is not None and model.kind in _KINDS


def is_by_entry(value: Value) -> bool:
    return hasattr(kinds.model_in(value.type), "is_by_entry")


def call_on_unfollowed(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """A method or an operator of a matrix that was made of constants, and into which a source may be written.

    Once that happens, only running the code tells what the matrix holds, so each op on it is compiled then.
    """
    matrices = [value for value in arguments.values if is_sparse(value) and value.type.only(FOREIGN)]
    first = arguments.values[0]
    if first in matrices and (function in _EDITS or (function in _UPDATES and is_by_entry(first))):
        s.call(plainly, Const(sparse_storage.give_pool), first)
    elif not s.stack or not any(kinds.is_dynamic(s, matrix.type) for matrix in matrices):
        return None
    return opaque.call_unseen(s, Const(function), arguments, is_syntax=True)


@handles(protocol.intercept_call, first=True)
def _intercept(s: Specializer, function: Any, arguments: Arguments) -> Value | None:
    """Show SciPy's own matrices to ops whose results are constants."""
    if not any(map(is_sparse, arguments.values)):
        return None
    if getattr(function, "__name__", None) == "issparse" and module_of(function).startswith("scipy."):
        return Const(True)
    entries = calls.entries_for(s, function)
    entry = entries[0] if entries else None
    is_flat = isinstance(entry, Elementwise) and not any(entry.partials.values())
    looks = is_flat or (isinstance(entry, NonDifferentiable) and not entry.declared and function is not id)
    if looks and not (s.stack and s.frame.is_rule):
        return _rehearsal(s, Const(function), *arguments.positional, **arguments.named)
    return None


@handles(protocol.call_registered, first=True)
def _build_by_entry(s: Specializer, function: Any, entries: Any, arguments: Arguments) -> Value | None:
    """A builder that is asked for `lil` or `dok` format makes a compressed matrix first."""
    asked = arguments.named["format"].type.constant if "format" in arguments.named else None
    if (
        asked not in ("lil", "dok")
        or not module_of(function).startswith("scipy.sparse")
        or not s.is_active(*arguments.values)
    ):
        return None
    compressed = calls.call_known(
        s, function, Arguments(arguments.positional, arguments.named | {"format": Const("csr")})
    )
    return s.call(syntax.Method(f"to{asked}"), compressed)


def _arrays_in(heap: Heap, holders: Iterable[AllocationSite]) -> set[AllocationSite]:
    """The sites that stand for the arrays inside these matrices. They may alias the arrays that those were made of."""
    count = len(heap.sites)
    sites = {heap.site((_STORED, holder), np.ndarray) for holder in holders if holder.cls is not np.ndarray}
    if len(heap.sites) > count:  # a call that sorts them may have come earlier in this pass
        heap.unsettle()
    return sites


def _known_arrays_in(heap: Heap, holders: Iterable[AllocationSite]) -> list[AllocationSite]:
    """The arrays in these holders that the function has lent to a matrix, or taken out of one."""
    return [site for holder in holders if (site := heap.sites.get(((_STORED, holder), np.ndarray))) is not None]


def _sorted(heap: Heap, values: Iterable[Value]) -> frozenset[AllocationSite]:
    """Record that these may be sorted, and return the memory in which that can be seen."""
    return heap.write(_known_arrays_in(heap, heap.reachable(value.type for value in values if is_sparse(value))))


def _lend(heap: Heap, holders: Iterable[AllocationSite], parts: Value) -> None:
    arrays = {site for site in heap.reachable([parts.type]) if site.cls is np.ndarray and not heap.is_twin(site)}
    for site in _arrays_in(heap, holders):
        heap.note(site, "may_alias", site.may_alias | arrays)


def on_constants(
    s: Specializer, function: Any, arguments: Arguments, result: Type, effects: Effects
) -> tuple[Type, Effects]:
    """Add the arrays inside sparse matrices to the result and the effects of a library's call on constants."""
    first = arguments.values[0] if arguments.values else Const(None)
    if isinstance(function, syntax.Attribute) or function is sparse_storage.numbers_of:
        is_opened = is_sparse(first) and getattr(function, "name", "data") in _STORED
        arrays = _arrays_in(s.heap, first.type.sites if is_opened else ())
        return replace(result, sites=result.sites | arrays), replace(effects, reads=effects.reads | arrays)
    if dense_matrices.gives_matrix(function, arguments):
        result = replace(result, cls=np.matrix)
    if isinstance(function, type) and kind_of(function) in _KINDS:
        own = result.sites.difference(s.heap.reachable([first.type]))
        if first.type.only(ARRAY):  # the entries are copied out of a dense array
            return replace(result, sites=own), effects
        if first.type.object_class is tuple and s.heap.length(first.type) == 3:
            _lend(s.heap, own, first)
    elif function not in _NEVER_SORT:
        effects = replace(effects, writes=effects.writes | _sorted(s.heap, arguments.values))
    return result, effects


def rehearse(s: Specializer, function: Any, arguments: Arguments, emit: Emitter) -> Value:
    """Have `emit` make a call that only reads, with SciPy's own matrices in the place of those that may be followed."""
    matrices, writes = list(filter(is_sparse, arguments.values)), _sorted(s.heap, arguments.values)
    if not matrices or (s.request.order == 1 and not s.is_active(*matrices)):
        return emit(function, arguments, writes)
    result = emit(sparse_storage.rehearsed, arguments.after(Const(function)), writes)
    for matrix in filter(s.is_active, matrices):
        lent, model = _known_arrays_in(s.heap, matrix.type.sites), matrix.type.object_class
        for method in sorted({"_catch_up" if site.may_alias else "_part" for site in lent}):
            if model is not None:
                s.call(class_attribute(model, method), matrix)
    return result


# The words


def _inspect(
    s: Specializer, function: Any, arguments: Arguments, writes: frozenset[AllocationSite] = frozenset()
) -> Value:
    """The result may be an index array of a matrix, which the code that made it can still write."""
    reads = frozenset(s.heap.reachable(value.type for value in arguments.values))
    made = Type(FOREIGN, sites=frozenset({s.heap.site(s.point("inspected"), None, written=True)}))
    effects = Effects(reads=reads, writes=writes, raises=True, observable=True)
    return s.emit(function, arguments.values, made, labels=arguments.labels, effects=effects)


@handles(sparse_storage.attribute_of)
def _attribute_of(s: Specializer, matrix: Value, name: Value) -> Value:
    return _inspect(s, sparse_storage.attribute_of, Arguments([matrix, name]))


@handles(models.rehearsal)
def _rehearsal(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    def emit(callee: Any, arguments: Arguments, writes: frozenset[AllocationSite]) -> Value:
        return _inspect(s, plainly, arguments.after(Const(callee)), writes)

    return rehearse(s, function.type.constant, Arguments(list(args), named), emit)


@handles(sparse_storage.rehearsed)
def _rehearsed(s: Specializer, function: Value, /, *args: Value, **named: Value) -> Value:
    """In generated code that is read again, a rehearsal stands for the call that was rehearsed."""
    return protocol.call(s, function, Arguments(list(args), named))


@handles(models.is_by_entry)
def _is_by_entry(s: Specializer, value: Value) -> Value:
    return Const(is_by_entry(value))


@handles(models.lends)
def _lends(s: Specializer, parts: Value, matrix: Value) -> Value:
    _lend(s.heap, matrix.type.sites, parts)
    return matrix


@handles(models.may_be_written)
def _may_be_written(s: Specializer, array: Value) -> Value:
    """A write to an array is no reason for another pass, so it is heard through an echo that is."""
    listener = s.heap.site(s.point("listener"), None)
    for site in array_sites(array.type):
        s.heap.note(site, "may_alias", site.may_alias | {listener})
    return Const(listener.written)


@handles(sparse_storage.numbers_of)
def _numbers_of(s: Specializer, matrix: Value, *_: Value) -> Value:
    """Code that is read again must not spell this `.data`, which shows what SciPy would store."""
    key, again = Const(Field("data")), s.request.order > 1
    if matrix.type.object_class is None:
        if s.is_active(matrix):
            return opaque.call_unseen(s, Const(sparse_storage.numbers_of), Arguments([matrix]), is_syntax=True)
        function = sparse_storage.numbers_of if again else syntax.Attribute("data")
        return protocol.call_library(s, function, Arguments([matrix]))
    if not again or items_of(matrix) is not None:
        return containers.load(s, matrix, key)
    found, effects = s.heap.load(matrix.type, key.value), Effects(reads=matrix.type.sites)
    return s.emit(sparse_storage.numbers_of, [matrix, key], found, effects=effects, rule=Role.LOAD)
