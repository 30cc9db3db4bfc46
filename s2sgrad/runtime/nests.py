"""Nests: numbers and arrays inside lists, tuples, dicts and plain objects."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import types
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from s2sgrad.errors import GENERATED, NonDifferentiableWarning, Refusal
from s2sgrad.runtime import labels, sparse_storage
from s2sgrad.runtime.models import fields_of, followed, kind_of
from s2sgrad.runtime.numbers import as_cotangent, as_gradient, as_operand, in_kind, is_inexact
from s2sgrad.runtime.provenance import attributes_of, is_plain, plain
from s2sgrad.runtime.shadows import Field, Shadows, detached
from s2sgrad.runtime.variables import Variable, anchor_of, frozen

SEQUENCES = (list, tuple, collections.deque)

T = TypeVar("T")
Parts = dict[Hashable, Any]


def parts_of(value: Any) -> Parts | None:
    """The items and attributes of a container or plain object, by key; `None` for a leaf."""
    cls = type(value)
    if cls is list or cls is tuple:
        return dict(enumerate(value))
    if cls is dict:
        return dict(value)
    if cls is float or cls is np.ndarray:
        return None
    if not is_plain(cls):
        fields = fields_of(value)
        return None if fields is None else {Field(name): field for name, field in fields.items()}
    parts: Parts = dict(enumerate(value)) if isinstance(value, SEQUENCES) else {}
    if isinstance(value, dict):
        parts.update(dict.items(value))
    for base in cls.__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                parts[Field(name)] = getattr(value, name)
    if (stored := attributes_of(value)) and stored is not value:
        parts.update({Field(name): part for name, part in stored.items()})
    return parts


def rebuild(like: Any, parts: Parts) -> Any:
    """An object of the class of `like` that holds `parts`. No `__init__` runs."""
    return assembled(like, parts)


def keys_of(value: Any) -> list[Hashable] | None:
    """The keys of a nest's parts.

    With the next three functions, it spells `parts_of` and `rebuild` in differentiable steps.
    """
    parts = parts_of(value)
    return None if parts is None else list(parts)


def part_at(value: Any, key: Any) -> Any:
    if type(key) is Field:
        if str(key) == labels.CARRIED and isinstance(value, np.ndarray):  # a Jacobian, which fits no table
            return value
        fields = fields_of(value)
        return object.__getattribute__(value, str(key)) if fields is None else fields[str(key)]
    return dict.__getitem__(value, key) if isinstance(value, dict) else value[key]


def holds(made: Any, key: Hashable, part: Any) -> None:
    """Marks where an adjoint passes from a slot of something just `assembled` to the part in it."""


def assembled(like: Any, parts: Parts) -> Any:
    cls = type(like)
    if (kind := kind_of(cls)) is not None:
        sparse_storage.refuse_pool(like)
        fields = {str(key): part for key, part in parts.items()}
        is_empty = all(part is None for part in fields.values())
        return None if is_empty else followed(kind, sparse_storage.with_own_indices(like), **fields)
    if isinstance(like, tuple):
        made = tuple.__new__(cls, [part for key, part in parts.items() if type(key) is not Field])
        parts = {key: part for key, part in parts.items() if type(key) is Field}
    elif isinstance(like, collections.deque):
        made = cls(maxlen=like.maxlen)
    elif isinstance(like, collections.defaultdict):
        made = cls(like.default_factory)
    else:
        made = next(base for base in (dict, list, types.SimpleNamespace, object) if isinstance(like, base)).__new__(cls)
    if attributes_of(like) is like:
        object.__setattr__(made, "__dict__", made)
    fill(made, parts)
    return made


def fill(empty: Any, parts: Parts) -> None:
    for key, part in parts.items():
        if type(key) is Field:
            object.__setattr__(empty, str(key), part)
        elif isinstance(empty, dict):
            empty[key] = part
        else:
            empty.append(part)


@plain
class Nest:
    """A value with its structure as it is now, whatever is done to its containers later."""

    __slots__ = ("parts", "value")

    def __init__(self, value: Any, _within: tuple[int, ...] = ()) -> None:
        self.value = value
        parts = None if id(value) in _within else parts_of(value)
        within = _within if parts is None else (*_within, id(value))
        self.parts = None if parts is None else {key: Nest(part, within) for key, part in parts.items()}

    def walk(self) -> Iterator[Nest]:
        yield self
        for part in (self.parts or {}).values():
            yield from part.walk()

    def has_changed(self) -> bool:
        """Whether the container itself holds something else by now."""
        then, now = self.parts or {}, parts_of(self.value) or {}
        return list(now) != list(then) or any(now[key] is not part.value for key, part in then.items())

    def map(self, leaf: Callable[[Any], Any]) -> Any:
        if self.parts is None:
            return leaf(self.value)
        if sparse_storage.has_pool(self.value):
            return self.value.copy()
        return rebuild(self.value, {key: part.map(leaf) for key, part in self.parts.items()})

    def seed(self, shadows: Shadows, cotangent: Any = None) -> Any:
        """Hand each leaf its part of a cotangent, or ones. The adjoint of a lone number comes back."""
        if self.parts is None:
            leaf = anchor_of(self.value)
            return shadows.give(leaf, as_cotangent(cotangent, leaf)) if is_inexact(leaf) else None
        sparse_storage.refuse_pool(self.value)
        given = None if cotangent is None else self._pair(cotangent)
        for key, part in self.parts.items():
            if given is None or given[key] is not None:
                shadows.add(self.value, key, part.seed(shadows, None if given is None else given[key]))
        return None

    def scatter(self, shadows: Shadows, d: Any) -> Any:
        """Seed the adjoints of lists and tuples that an op read as an array or a sequence of arrays."""
        if self.parts is None:
            leaf = anchor_of(self.value)
            return shadows.give(leaf, in_kind(d, np.result_type(leaf))) if is_inexact(leaf) else None
        if not isinstance(self.value, SEQUENCES):
            as_operand(self.value)
        for key, part in self.parts.items():
            shadows.add(self.value, key, part.scatter(shadows, d[key]))
        return None

    def _pair(self, cotangent: Any) -> Any:
        if kind_of(type(self.value)) in labels.KINDS:
            is_table = kind_of(type(cotangent)) in labels.KINDS
            return {Field(labels.CARRIED): labels.numbers_in(cotangent) if is_table else np.asarray(cotangent)}
        given: Any = dict(enumerate(cotangent)) if isinstance(cotangent, np.ndarray) else parts_of(cotangent)
        if given is None or self.parts is None or given.keys() != self.parts.keys():
            raise ValueError(f"the cotangent must be nested like the {type(self.value).__name__} that it belongs to")
        return given

    def gradient(self, shadows: Shadows, d: Any, zeros: bool, name: str | None = None) -> Any:
        """What has reached each leaf, nested as the value was. `name` is given where a warning may be due."""
        if self.parts is None:
            return leaf_gradient(self.value, shadows.find(anchor_of(self.value), d), zeros, name)
        gradients = {
            key: part.gradient(shadows, shadows.take(self.value, key), zeros, part_name(name, key))
            for key, part in self.parts.items()
        }
        return rebuild(self.value, gradients)


def part_name(name: str | None, key: Hashable) -> str | None:
    return None if name is None or type(key) is Field else f"{name}[{key!r}]"


def leaf_gradient(source: Any, d: Any, zeros: bool, name: str | None = None) -> Any:
    """The gradient of one leaf of a source, given the adjoint that reached it or `None`."""
    if isinstance(source, Variable):
        source, name = anchor_of(source), None
    if is_inexact(source):
        return (
            as_gradient(d, source) if d is not None else as_gradient(np.zeros_like(source), source) if zeros else None
        )
    if name is None or source is None or callable(source):
        return None
    if not isinstance(source, (int, str, bytes, np.generic)) and (
        type(source) is not np.ndarray or source.dtype == object
    ):
        raise Refusal(
            f"the source `{name}` is of type {type(source).__name__}",
            "A source is a float or an array of floats, or a list, tuple, dict or plain object that holds them. "
            "Convert it with np.asarray(..., dtype=float).",
        )
    what = f"an array of {source.dtype}" if isinstance(source, np.ndarray) else f"of type {type(source).__name__}"
    message = f"`{name}` is {what}, so it has no gradient: pass 3.0, not 3, or an array of floats"
    warnings.warn(message, NonDifferentiableWarning, stacklevel=_levels_to_user())
    return None if not zeros else np.zeros_like(source) if isinstance(source, np.ndarray) else type(source)()


def _levels_to_user() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and (
        frame.f_code.co_filename.startswith(GENERATED) or frame.f_globals.get("__name__", "").startswith("s2sgrad.")
    ):
        level, frame = level + 1, frame.f_back
    return level


def snapshot(value: Any) -> Any:
    """A copy that later writes do not reach."""
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    if type(value) in (list, tuple):
        return type(value)([snapshot(item) for item in value])
    if type(value) is slice:
        return slice(snapshot(value.start), snapshot(value.stop), snapshot(value.step))
    if value is None or isinstance(value, (int, float, complex, np.generic, str)):
        return value
    return Nest(value).map(_copy_array)


def _copy_array(leaf: Any) -> Any:
    return leaf.copy(order="K") if isinstance(leaf, np.ndarray) else leaf


def stop_gradient(x: T) -> T:
    """Make a value a constant to every derivative.

    Parameters
    ----------
    x : object
        A number or an array, or lists, tuples, dicts and objects that hold them.

    Returns
    -------
    object
        `x` itself.

    Examples
    --------
    >>> grad(lambda x: x * stop_gradient(x))(3.0)
    3.0
    """
    return x


def constant(x: T) -> T:
    """`stop_gradient` as generated code keeps it, if that code is to be differentiated again."""
    return x


def users_constant(x: T) -> T:
    """The identity, which marks a nest that the user has stopped and may change later."""
    return x


def detach(value: Any) -> Any:
    """The same numbers in containers of their own, where no adjoint of the original can find them."""
    return _detached(Nest(value))


def _detached(nest: Nest) -> Any:
    if sparse_storage.is_followed(nest.value):
        return Nest(sparse_storage.expendable(nest.value)).map(_detached_leaf)
    if nest.parts is None or sparse_storage.has_pool(nest.value):
        return nest.map(_detached_leaf)
    return rebuild(nest.value, {key: _detached(part) for key, part in nest.parts.items()})


def _detached_leaf(leaf: Any) -> Any:
    return frozen(leaf) if isinstance(leaf, Variable) else detached(leaf)


def held_by(function: Any) -> Iterator[Any]:
    yield getattr(function, "__self__", None)
    if isinstance(function, functools.partial):
        yield from (*function.args, *function.keywords.values(), *held_by(function.func))
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # the cell is empty
            yield cell.cell_contents


def walk_all(values: Iterable[Any]) -> Iterator[Nest]:
    """Every part of these nests, and of what the closures and methods in them hold."""
    pending, seen = list(values), set()
    while pending:
        for nest in Nest(pending.pop()).walk():
            yield nest
            if callable(nest.value) and id(nest.value) not in seen:
                seen.add(id(nest.value))
                pending += held_by(nest.value)


class Watch:
    """Notices whether anything in some nests has changed since it was made."""

    def __init__(self, *values: Any) -> None:
        self._before = [(nest, _copy_array(nest.value)) for nest in walk_all(values)]

    def changed(self) -> bool:
        return any(self._differs(nest, before) for nest, before in self._before)

    @staticmethod
    def _differs(nest: Nest, before: Any) -> bool:
        if isinstance(before, np.ndarray):
            return bool(nest.value.tobytes() != before.tobytes())
        return nest.parts is not None and nest.has_changed()


def check_sources_unchanged(watch: Watch) -> None:
    if watch.changed():
        raise Refusal(
            "a source changes during the call, and code that the compiler cannot see holds it too",
            "That may be a generator, a context manager, or a function that names it as a global. Pass a copy.",
        )
