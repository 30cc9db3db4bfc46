"""What the distributions of `scipy.stats` have in common, and the frozen ones that were made out of sight."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from s2sgrad.errors import Refusal, no_entry
from s2sgrad.rules.annotations import Array
from s2sgrad.rules.define import composite, order, unsupported, written_out
from s2sgrad.rules.models import Model
from s2sgrad.rules.registry import Rule
from s2sgrad.rules.samples import Sample
from s2sgrad.runtime.models import plainly
from s2sgrad.runtime.nests import stop_gradient

_AT_POINT: dict[tuple[Any, ...], tuple[Rule, inspect.Signature]] = {}
"""For each `_key`, a function of the point and of a tuple of all the parameters."""


def _key(family: Any, name: str) -> tuple[Any, ...]:
    """A frozen distribution has its own copy of the family, and one class may serve for several supports."""
    return type(family), getattr(family, "a", None), getattr(family, "b", None), name


def exponential(log: Array) -> Any:
    """`exp(log)`, which is flat where it underflows, however steep `log` is, as it is at an end of the support."""
    return np.exp(np.where(log < -750.0, -np.inf, log))


def _logarithm(share: Any) -> Any:
    """The second derivative of the plain logarithm of a tiny share overflows before it meets the share's slopes."""
    if order() == 1:
        return np.log(share)
    size = stop_gradient(np.where(share > 0, share, 1.0))
    return np.log(share / size) + np.log(size)


def both_ways(formulas: dict[str, Rule], name: str) -> tuple[Rule, Rule]:
    """A method and its logarithm, of which one may follow from the other."""
    plain: Rule = formulas.get(name, lambda *values: exponential(log(*values)))
    log: Rule = formulas.get(f"log{name}", lambda *values: _logarithm(plain(*values)))
    return plain, log


def where_valid(valid: Any, value: Array) -> Any:
    """Bad parameters give `nan`, and so does the gradient."""
    return value * np.where(valid, 1.0, np.nan)


def doubles(value: Array) -> Any:
    """SciPy's results are in double precision."""
    if np.iscomplexobj(value):
        unsupported("for complex arguments")
    return np.asarray(value, float)


def method(family: Any, name: str, parameters: Rule, samples: Sequence[Sample]) -> Callable[[Rule], Rule]:
    """Register `definition(point, *values)`, where `parameters` takes the family's own and gives those values."""

    def register(definition: Rule) -> Rule:
        def called(point: Array, /, *args: Any, **kwargs: Any) -> Any:
            return definition(point, *parameters(*args, **kwargs))

        signature = inspect.signature(parameters)
        point = inspect.Parameter("point", inspect.Parameter.POSITIONAL_ONLY)
        called.__signature__ = signature.replace(parameters=[point, *signature.parameters.values()])  # type: ignore[attr-defined]
        composite(getattr(family, name), samples=samples)(called)
        written_out(getattr(family, name))
        _AT_POINT[_key(family, name)] = lambda point, values: called(point, *values), signature
        return definition

    return register


def with_exponential(family: Any, name: str, parameters: Rule, samples: Sequence[Sample]) -> Callable[[Rule], Rule]:
    """Register the method `log<name>`, and its exponential."""

    def register(definition: Rule) -> Rule:
        method(family, name, parameters, samples[:1])(lambda *values: exponential(definition(*values)))
        return method(family, f"log{name}", parameters, samples)(definition)

    return register


def _thawed(frozen: Any, name: str) -> tuple[Rule, tuple[Any, ...]]:
    if (found := _AT_POINT.get(_key(frozen.dist, name))) is None:
        op = f"scipy.stats.{frozen.dist.name}.{name}"
        raise Refusal(no_entry(op), "Move it into a function and give that a rule with @register_gradient.", op)
    given = found[1].bind(*frozen.args, **frozen.kwds)
    given.apply_defaults()
    return found[0], given.args


def _frozen(frozen: Any, name: str, point: Array) -> Any:
    """Which family it is shows only at run time."""
    thawed = plainly(_thawed, frozen, name)
    return plainly(tuple.__getitem__, thawed, 0)(point, plainly(tuple.__getitem__, thawed, 1))


class Frozen(Model):
    """A frozen distribution whose parameters are constants.

    Where they are not, `specialize.python.objects` calls the family's own method.
    """

    kind = "rv_frozen"

    def pdf(self, x: Array) -> Any:
        return _frozen(self, "pdf", x)

    def logpdf(self, x: Array) -> Any:
        return _frozen(self, "logpdf", x)

    def cdf(self, x: Array) -> Any:
        return _frozen(self, "cdf", x)

    def logcdf(self, x: Array) -> Any:
        return _frozen(self, "logcdf", x)

    def sf(self, x: Array) -> Any:
        return _frozen(self, "sf", x)

    def logsf(self, x: Array) -> Any:
        return _frozen(self, "logsf", x)

    def ppf(self, q: Array) -> Any:
        return _frozen(self, "ppf", q)
