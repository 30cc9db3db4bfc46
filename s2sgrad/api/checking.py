"""Differences, where the user asks for them: to check a gradient, or to stand in for a rule."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from s2sgrad.api.transforms import register_gradient, register_tangent, vjp
from s2sgrad.options import flatten
from s2sgrad.rules.registry import REGISTRY
from s2sgrad.runtime.nests import Nest, parts_of, rebuild, snapshot
from s2sgrad.runtime.numbers import is_inexact
from s2sgrad.runtime.shadows import Field

F = TypeVar("F", bound=Callable[..., Any])
Path = tuple[Hashable, ...]

_MOST_ALONE, _GROUPS = 256, 32
"""An array with more elements than this is checked in so many groups, of which the worst is then looked into."""


def _leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    parts = parts_of(nest)
    if parts is None and is_inexact(nest):
        yield path, nest
    for key, part in (parts or {}).items():
        yield from _leaves(part, (*path, key))


def _at(nest: Any, path: Path) -> Any:
    for key in path:
        nest = None if nest is None else (parts_of(nest) or {})[key]
    return nest


def _moved(nest: Any, path: Path, step: Any) -> Any:
    """`nest` with one leaf moved. The rest is shared."""
    if not path:
        return (nest + step).astype(nest.dtype) if isinstance(nest, np.ndarray) else type(nest)(nest + step)
    parts = parts_of(nest) or {}
    return rebuild(nest, parts | {path[0]: _moved(parts[path[0]], path[1:], step)})


def _inner_product(weights: Any, value: Any) -> float:
    return float(sum(np.sum(np.real(np.conj(_at(weights, path)) * leaf), dtype=float) for path, leaf in _leaves(value)))


def _epsilon(*nests: Any) -> float:
    return max((float(np.finfo(np.result_type(leaf)).eps) for _, leaf in _leaves(nests)), default=2.0**-52)


def _extrapolated(evaluate: Callable[[Any], Any], h: Any, epsilon: float) -> tuple[Any, Any]:
    """The slope at 0 to fourth order, and a bound on its error."""
    steps = h, h / 2, h / 4
    try:
        with np.errstate(all="ignore"):
            ends = [(evaluate(step), evaluate(-step)) for step in steps]
            wide, middle, narrow = (
                (ahead - behind) / (2 * step) for (ahead, behind), step in zip(ends, steps, strict=True)
            )
            slope = narrow + (narrow - middle) / 3
            error = np.abs(slope - middle - (middle - wide) / 3) + 16 * epsilon * np.abs(ends[-1][0]) / h
    except (ValueError, ArithmeticError):  # the step has left the function's domain
        return np.nan, np.inf
    return slope, np.where(np.isfinite(error), error, np.inf)


def _slope(evaluate: Callable[[Any], Any], size: Any, epsilon: float) -> tuple[Any, Any]:
    """A slope by `_extrapolated`, with steps that suit a point of this size.

    Smaller steps are tried while they seem to help.
    """
    unit = epsilon**0.25
    slope, error = _extrapolated(evaluate, unit * np.maximum(size, 1.0), epsilon)
    scale = np.where(size > 0, np.minimum(size, 1.0), 1e-2)
    for h in (unit * scale, 1e-2 * unit * scale):
        if np.all(error <= 10 * epsilon**0.5 * np.abs(slope)):
            break
        other, other_error = _extrapolated(evaluate, h, epsilon)
        slope, error = np.where(other_error < error, other, slope), np.minimum(error, other_error)
    return slope, error


def _ways(leaf: Any) -> tuple[complex, ...]:
    return (1.0, 1j) if np.iscomplexobj(leaf) else (1.0,)


# Checking


@dataclass(frozen=True)
class Comparison:
    """One element of a gradient beside its differences."""

    element: str
    gradient: float
    differences: float
    allowed: float
    """How far apart they may be: the tolerance, and the error of the differences themselves."""

    @property
    def excess(self) -> float:
        """Above 1, they disagree."""
        gap = abs(self.gradient - self.differences)
        if self.allowed == np.inf or gap == 0:
            return 0.0
        return gap / self.allowed if np.isfinite(gap) and self.allowed else np.inf

    def __str__(self) -> str:
        return (
            f"{self.element}: the gradient is {self.gradient:.9g} and differences give {self.differences:.9g}, "
            f"which may differ by {self.allowed:.2g}"
        )


class _Leaf(NamedTuple):
    name: str
    path: Path
    value: Any
    gradient: Any


class _Checker:
    def __init__(
        self, target: Callable[[Any], float], arguments: Any, rtol: float, atol: float, epsilon: float
    ) -> None:
        self._target, self._arguments, self._epsilon = target, arguments, epsilon
        self._rtol, self._atol = rtol, atol
        self._rng = np.random.default_rng(0)

    def worst(self, leaf: _Leaf, way: complex) -> Comparison:
        elements = np.arange(np.size(leaf.value))
        while len(elements) > _MOST_ALONE:
            elements = max(np.array_split(elements, _GROUPS), key=lambda group: self._compare(leaf, group, way).excess)
        return _worst([self._compare(leaf, np.array([element]), way) for element in elements])

    def _compare(self, leaf: _Leaf, elements: Any, way: complex) -> Comparison:
        """Along one element, or along random signs for a group of them."""
        signs = self._rng.choice([-1.0, 1.0], len(elements)) if len(elements) > 1 else np.ones(1)
        direction = np.zeros(np.shape(leaf.value), type(way))
        direction.flat[elements] = way * signs
        size = np.mean(np.abs(np.ravel(leaf.value)[elements]))
        slope, error = _slope(
            lambda h: self._target(_moved(self._arguments, leaf.path, h * direction)), size, self._epsilon
        )
        gradient = np.sum(np.real(np.conj(way) * np.ravel(leaf.gradient)[elements]) * signs)
        index = ", ".join(map(str, np.unravel_index(elements[0], direction.shape)))
        part = "" if not np.iscomplexobj(leaf.value) else ".imag" if way == 1j else ".real"
        allowed = self._atol + self._rtol * abs(slope) + 4 * error if np.isfinite(error) else np.inf
        return Comparison(
            leaf.name + (f"[{index}]" if index else "") + part, float(gradient), float(slope), float(allowed)
        )


def _worst(comparisons: Sequence[Comparison]) -> Comparison:
    return max(comparisons, key=lambda each: (each.excess, each.allowed < np.inf))


def _spelled(name: str, path: Path) -> str:
    return name + "".join(f".{key}" if type(key) is Field else f"[{key!r}]" for key in path)


def _random_weights(value: Any) -> Any:
    """A plain sum would hide a rule that ignores its cotangent, or a result whose sum is constant."""
    rng = np.random.default_rng(0)

    def weights(leaf: Any) -> Any:
        if not is_inexact(leaf):
            return None
        return sum(way * rng.uniform(0.5, 1.5, np.shape(leaf)) for way in _ways(leaf))

    return Nest(value).map(weights)


def check_grad(
    f: Callable[..., Any],
    /,
    *args: Any,
    wrt: Any = None,
    rtol: float | None = None,
    atol: float = 0.0,
    backend: str = "numpy",
    **kwargs: Any,
) -> Comparison:
    """Compare the gradient of `f(*args, **kwargs)` with differences, element by element.

    A result that is not one number is summed with random weights. `f` runs many times, on copies of its arguments.

    Parameters
    ----------
    f : callable
        The function to check.
    *args, **kwargs
        Its arguments.
    wrt : int, str, or a sequence of those, optional
        The positions, or keywords, to check. By default, every positional argument that holds a float.
    rtol, atol : float
        Tolerances, added to the estimated error of the differences. `rtol` is 1e-6, or 1e-2 in single precision.
    backend : {"numpy", "numba"}
        The back end of the gradient.

    Returns
    -------
    Comparison
        The element that agrees least.

    Raises
    ------
    AssertionError
        If that element is beyond the tolerance. The message names it.

    Examples
    --------
    >>> worst = check_grad(lambda x: np.sum(np.sin(x)), np.array([0.5, 1.0]))
    """
    arguments: dict[Hashable, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
    names = _parameter_names(f, len(args)) | {name: name for name in kwargs}
    chosen = [n for n, arg in enumerate(args) if any(_leaves(arg))] if wrt is None else list(flatten(wrt))
    keys = [_key_of(each, names, len(args)) for each in chosen]
    if not any(np.size(leaf) for key in keys for _, leaf in _leaves(arguments[key])):
        raise ValueError("check_grad needs an argument that holds a float: pass 3.0, not 3")

    def call(function: Callable[..., Any], given: Any) -> Any:
        fresh = copy.deepcopy(given)
        return function(*(fresh[n] for n in range(len(args))), **{name: fresh[name] for name in kwargs})

    value, pullback = call(vjp(f, keys, backend=backend), arguments)
    weights = _random_weights(value)
    gradients = pullback(weights)
    scale = float(weights) if is_inexact(value) and np.ndim(value) == 0 and not np.iscomplexobj(value) else 1.0
    epsilon = _epsilon(value, [arguments[key] for key in keys])
    tolerance = rtol if rtol is not None else 1e-6 if epsilon < 1e-10 else 1e-2
    checker = _Checker(
        lambda given: _inner_product(weights, call(f, given)) / scale, arguments, tolerance, atol, epsilon
    )
    comparisons = []
    for key, gradient in zip(keys, gradients, strict=True):
        for path, leaf in _leaves(arguments[key]):
            found = _at(gradient, path)
            each = _Leaf(
                _spelled(names[key], path), (key, *path), leaf, np.zeros_like(leaf) if found is None else found / scale
            )
            comparisons += [checker.worst(each, way) for way in _ways(leaf) if np.size(leaf)]
    worst = _worst(comparisons)
    if worst.allowed == np.inf:
        raise ValueError("differences say nothing here, since the function is not finite around this point")
    if worst.excess > 1:
        raise AssertionError(f"the gradient disagrees with differences, most of all at {worst}")
    return worst


def _parameter_names(f: Callable[..., Any], count: int) -> dict[Hashable, str]:
    try:
        declared = [
            each.name for each in inspect.signature(f).parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD
        ]
    except (TypeError, ValueError):
        declared = []
    return {n: declared[n] if n < len(declared) else f"args[{n}]" for n in range(count)}


def _key_of(wrt: Any, names: dict[Hashable, str], count: int) -> Hashable:
    if isinstance(wrt, int) and -count <= wrt < count:
        return wrt % count
    if (key := next((key for key, name in names.items() if name == wrt), None)) is None:
        raise TypeError(f"wrt={wrt!r}, but check_grad was given no such argument")
    return key


# Rules by differences


def numerical_gradient(op: F, *, override: bool = False) -> F:
    """Differentiate an op by differences, in both modes but at first order only.

    Reverse mode calls it 6 to 18 times for each float in its positional arguments; a ufunc, for each argument.
    Expect about ten digits of a smooth function in double precision.

    Parameters
    ----------
    op : callable
        A function with no side effects.
    override : bool
        Whether it may replace a rule that `op` has already.

    Returns
    -------
    callable
        `op` itself, so this serves as a decorator too.

    Examples
    --------
    >>> @numerical_gradient
    ... def black_box(x):
    ...     return float(str(x)) ** 2
    >>> round(grad(black_box)(3.0), 6)
    6.0
    """
    if not callable(op):
        raise TypeError(f"an op is a function, such as `scipy.special.struve`, not {op!r}")
    is_elementwise = isinstance(op, np.ufunc) and op.signature is None and op.nout == 1

    def gradient(d: Any, out: Any, *args: Any, **kwargs: Any) -> Any:
        if is_elementwise:
            return tuple(
                _by_ufunc(op, d, out, args, kwargs, n) if is_inexact(arg) else None for n, arg in enumerate(args)
            )
        return _by_elements(lambda given: _inner_product(d, op(*snapshot(given), **kwargs)), args, _epsilon(out, args))

    def tangent(tangents: Any, out: Any, *args: Any, **kwargs: Any) -> Any:
        return _along(lambda given: op(*snapshot(given), **kwargs), args, tangents, out)

    replaces = override or not REGISTRY.find(op)
    register_gradient(op, override=override)(gradient)
    register_tangent(op, override=replaces)(tangent)
    return op


def _by_ufunc(op: Any, d: Any, out: Any, args: tuple[Any, ...], kwargs: dict[str, Any], position: int) -> Any:
    def slope(way: complex) -> Any:
        def evaluate(h: Any) -> Any:
            return op(*args[:position], args[position] + way * h, *args[position + 1 :], **kwargs)

        return np.real(np.conj(d) * _slope(evaluate, np.abs(args[position]), _epsilon(out))[0])

    return sum(way * slope(way) for way in _ways(args[position]))


def _by_elements(target: Callable[[Any], float], args: tuple[Any, ...], epsilon: float) -> Any:
    def by_element(path: Path, leaf: Any, index: Any, way: complex) -> Any:
        direction = np.zeros(np.shape(leaf), type(way))
        direction[index] = way
        return (
            way * _slope(lambda h: target(_moved(args, path, h * direction)), abs(np.asarray(leaf)[index]), epsilon)[0]
        )

    def by_leaf(path: Path, leaf: Any) -> Any:
        slopes = [
            sum(by_element(path, leaf, index, way) for way in _ways(leaf)) for index in np.ndindex(np.shape(leaf))
        ]
        return np.reshape(slopes, np.shape(leaf))[()]

    gradients = iter([by_leaf(path, leaf) for path, leaf in _leaves(args)])
    return Nest(args).map(lambda leaf: next(gradients) if is_inexact(leaf) else None)


def _along(function: Callable[[Any], Any], args: tuple[Any, ...], tangents: Any, out: Any) -> Any:
    """The derivative of each leaf of the result along the tangents."""
    moving = [(path, leaf) for path, leaf in _leaves(args) if np.any(_at(tangents, path))]
    reach = max((np.max(np.abs(_at(tangents, path))) for path, _ in moving), default=1.0)
    size = min((np.mean(np.abs(leaf)) for _, leaf in moving), default=1.0)

    def evaluate(h: Any) -> Any:
        given = args
        for path, _ in moving:
            given = _moved(given, path, h / reach * _at(tangents, path))
        return np.concatenate([np.zeros(0), *(np.ravel(leaf) for _, leaf in _leaves(function(given)))])

    sizes = [np.size(leaf) for _, leaf in _leaves(out)]
    slopes = np.broadcast_to(reach * _slope(evaluate, size, _epsilon(out, args))[0], sum(sizes))
    pieces = iter(np.split(slopes, np.cumsum(sizes)))

    def shaped(leaf: Any) -> Any:
        piece = next(pieces).reshape(np.shape(leaf))
        return (piece if np.iscomplexobj(leaf) else piece.real)[()]

    return Nest(out).map(lambda leaf: shaped(leaf) if is_inexact(leaf) else None)
