"""Random draws, in their parameters. Each makes the standard draw once and moves it, as NumPy does inside.

So the generator is left in the same state, and the numbers are the same to rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from s2sgrad.rules import shapes
from s2sgrad.rules.annotations import Array, Axes, Lengths
from s2sgrad.rules.define import F, composite, cut, is_active, peek, unsupported
from s2sgrad.rules.numpy.creation import as_array
from s2sgrad.rules.samples import Sample, by_columns, call, normal, positive_definite, uniform
from s2sgrad.runtime.nests import stop_gradient
from s2sgrad.runtime.numpy import gather_scatter

cut(np.random.default_rng, np.random.seed)
cut(gather_scatter.numbered_in_layout, pure=True, numeric=True, shape=shapes.unchanged)

SCALE = uniform(0.5, 2.0)
MOVED = [call(normal(), SCALE), call(normal(2), uniform(0.5, 2.0, 2, 1)), call(scale=SCALE, size=3)]
SCALED = [call(uniform(0.5, 2.0, 2)), call(scale=SCALE, size=(2, 2))]


def _size(size: Lengths, first: Array, second: Array = 0) -> Array:
    """The shape of the draw, or `None` for one Python float."""
    if np.ndim(first) == 0 and np.ndim(second) == 0:
        return size
    return peek(gather_scatter.size_of_draw, size, first, second)


def _as_parameter(value: Array) -> Array:
    return float(value) if np.ndim(value) == 0 else np.asarray(value, float)


def _as_scale(value: Array, name: str = "scale") -> Array:
    scale = _as_parameter(value)
    if np.any(scale < 0):
        raise ValueError(f"{name} < 0")
    return scale


def _draws(name: str, samples: list[Sample], legacy: bool = True) -> Callable[[F], F]:
    """Register `definition(generator, ...)` for a method of both kinds of generator, and for `np.random`'s own."""

    def register(definition: F) -> F:
        seeded = [call(0, *sample.args, **sample.kwargs) for sample in samples]
        composite((np.random.Generator, name), typed=False, samples=seeded)(definition)
        if legacy:
            composite((np.random.RandomState, name), typed=False, samples=seeded[:1])(definition)

            @composite(getattr(np.random, name), typed=False, samples=samples[:1])
            def from_the_module(*args: Any, **kwargs: Any) -> Any:
                return definition(np.random, *args, **kwargs)

        return definition

    return register


def _located(name: str, standard: Any) -> None:
    @_draws(name, MOVED)
    def moved(rng: Any, loc: Array = 0.0, scale: Array = 1.0, size: Lengths = None) -> Array:
        return _as_parameter(loc) + _as_scale(scale) * standard(rng, _size(size, loc, scale))


def _scaled(name: str, standard: Any) -> None:
    @_draws(name, SCALED)
    def scaled(rng: Any, scale: Array = 1.0, size: Lengths = None) -> Array:
        return _as_scale(scale) * standard(rng, _size(size, scale))


_located("normal", lambda rng, size: rng.normal(0.0, 1.0, size))
_located("laplace", lambda rng, size: rng.laplace(0.0, 1.0, size))
_located("logistic", lambda rng, size: rng.logistic(0.0, 1.0, size))
_located("gumbel", lambda rng, size: rng.gumbel(0.0, 1.0, size))
_scaled("exponential", lambda rng, size: rng.exponential(1.0, size))
_scaled("rayleigh", lambda rng, size: rng.rayleigh(1.0, size))


@_draws("uniform", [call(uniform(-1, 0), SCALE), call(high=uniform(1, 2, 2), size=(2, 2))])
def uniform_draw(rng: Any, low: Array = 0.0, high: Array = 1.0, size: Lengths = None) -> Array:
    start = _as_parameter(low)
    width = _as_parameter(high) - start
    if isinstance(rng, np.random.Generator) and np.any(width < 0):
        raise ValueError("high - low < 0")
    return start + width * rng.uniform(0.0, 1.0, _size(size, low, high))


@_draws("lognormal", [call(normal(), SCALE), call(normal(2), sigma=SCALE, size=(2, 2))])
def lognormal(rng: Any, mean: Array = 0.0, sigma: Array = 1.0, size: Lengths = None) -> Array:
    drawn = np.exp(_as_parameter(mean) + _as_scale(sigma, "sigma") * rng.normal(0.0, 1.0, _size(size, mean, sigma)))
    return drawn if isinstance(drawn, np.ndarray) else float(drawn)


@_draws("gamma", [call(2.0, SCALE), call(np.array([0.5, 3.0]), uniform(1, 2, 2, 1))])
def gamma(rng: Any, shape: Array, scale: Array = 1.0, size: Lengths = None) -> Array:
    """A gamma variate is drawn by rejection, so `standard_gamma` has no rule, and a source in `shape` is refused
    there.
    """
    return _as_scale(scale) * rng.standard_gamma(shape, _size(size, shape, scale))


@_draws(
    "multivariate_normal",
    [
        call(normal(2), np.eye(2) + 1, 3),
        call(normal(2), positive_definite(2, 2), method="cholesky", check_valid="ignore"),
    ],
)
def multivariate_normal(rng: Any, mean: Array, cov: Array, size: Lengths = None, *args: Any, **options: Any) -> Array:
    """The other factors of `cov` jump where it has repeated eigenvalues, as the identity has."""
    centre = np.asarray(mean, float)
    if "method" in options and options["method"] == "cholesky":
        standard = rng.multivariate_normal(np.zeros_like(centre), np.eye(len(centre)), size, *args, **options)
        return centre + standard @ np.linalg.cholesky(np.asarray(cov, float)).T
    if is_active(cov):
        unsupported('in `cov`, except with method="cholesky"')
    return centre + rng.multivariate_normal(np.zeros_like(centre), stop_gradient(cov), size, *args, **options)


# Draws that only pick. The same draw is made of positions.


@_draws("permutation", [call(normal(4)), call(normal(2, 3), axis=1)])
def permutation(rng: Any, x: Array, axis: int = 0) -> Array:
    return np.take(x, rng.permutation(np.shape(x)[axis]), axis)


@_draws("shuffle", [call(normal(4)), call(normal(2, 3), axis=1)])
def shuffle(rng: Any, x: Array, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        x[...] = np.take(x, rng.permutation(x.shape[axis]), axis)
    else:
        x[:] = [x[int(i)] for i in rng.permutation(len(x))]


@_draws("choice", [call(normal(4), 3), call(normal(2, 3), 2, False, [0.2, 0.3, 0.5], axis=1), call(normal(3))])
def choice(
    rng: Any, a: Array, size: Lengths = None, replace: bool = True, p: Array = None, axis: int = 0, **rest: Any
) -> Array:
    """Which is chosen is an integer, so no gradient reaches `p`."""
    if np.ndim(a) == 0:
        return rng.choice(stop_gradient(a), size, replace, stop_gradient(p), **rest)
    return np.take(as_array(a), rng.choice(np.shape(a)[axis], size, replace, stop_gradient(p), **rest), axis)


@_draws("permuted", [call(normal(2, 3), axis=1), call(by_columns(2, 3))], legacy=False)
def permuted(rng: Any, x: Array, *, axis: Axes = None) -> Array:
    """With no `axis`, NumPy shuffles the elements in the order in which they lie in memory."""
    return np.take(x, rng.permuted(gather_scatter.numbered_in_layout(as_array(x)), axis=axis))
