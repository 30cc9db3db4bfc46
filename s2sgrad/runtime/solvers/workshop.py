"""What a solver's rule may ask of the compiler while it runs. That only gains speed, since an export has none."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection
from typing import Any

from s2sgrad.runtime.provenance import Resolver


class Unworkable(Exception):
    """What was asked for does not compile. The rule takes another way, which reports any error that is the user's."""


class Workshop(Resolver, abc.ABC):
    """There is one for each call of a solver, which keeps all that it has compiled."""

    hint = "workshop"

    @abc.abstractmethod
    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function on the derivative's back end, with all that it calls inlined."""

    @abc.abstractmethod
    def tangent(self, function: Callable[..., Any], wrt: Any) -> Callable[..., Any]:
        """It takes `_direction`, nested like `wrt` and of the very types of the sources, and gives the tangent."""

    @abc.abstractmethod
    def gradient(self, function: Callable[..., Any], wrt: Any) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def lift(
        self, function: Callable[..., Any], holders: tuple[Any, ...], given: tuple[Any, ...], constants: Collection[str]
    ) -> tuple[Callable[..., Any], tuple[Any, ...], tuple[int, ...]] | None:
        """Make parameters of all that `function(*holders, *given)` reads of its holders and of globals.

        The results are a function of `(*given, *leaves)`, those leaves, and the positions of the ones that may move:
        whose paths are not among the `constants`. `None` if some that may move are out of sight.
        """
