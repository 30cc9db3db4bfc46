"""What is left of a gradient tape at run time. It holds no ops: only its state, and which variables were read."""

from __future__ import annotations

import inspect
import linecache
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from s2sgrad.errors import Diagnostic, Origin, Refusal, Span, TransformError
from s2sgrad.runtime.nests import Nest, leaf_gradient, part_name, parts_of, rebuild, snapshot
from s2sgrad.runtime.numbers import as_cotangent, as_gradient, is_inexact
from s2sgrad.runtime.shadows import Shadows
from s2sgrad.runtime.variables import Variable, anchor_of, in_order_of_creation, listeners, recording_tapes

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

T = TypeVar("T")
_READS, _TAKEN = "reads", "taken"
UNDECORATED = "a GradientTape is used outside a function decorated with @s2sgrad.function"
DECORATE = """Its block is compiled ahead of time, so the compiler must see it, and the calls of `gradient` too:
    @s2sgrad.function
    def step(x):
        with GradientTape() as tape:
            ...
        return tape.gradient(y, x)"""

STORED_FLOAT = (
    "a float that the block computed is asked for through the container that holds it",
    "A float has no identity, so its other uses cannot be found. Ask for it by the name that it was computed under, "
    "or compute it as an array of one element.",
)


class GradientTape:
    """A block whose result can be differentiated. Use it inside a function decorated with `function`.

    Parameters
    ----------
    persistent : bool
        Whether `gradient` and `jacobian` may be called more than once.
    watch_accessed_variables : bool
        Whether each trainable `Variable` that the block reads is watched.

    Examples
    --------
    >>> @function
    ... def slope(x):
    ...     with GradientTape() as tape:
    ...         tape.watch(x)
    ...         y = x * x
    ...     return tape.gradient(y, x)
    >>> slope(3.0)
    6.0
    """

    # The compiler gives these methods their meaning; no instance ever exists.

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        _undecorated()

    def __enter__(self) -> GradientTape:
        _undecorated()

    def __exit__(self, *error: object) -> None:
        _undecorated()

    def watch(self, tensor: Any) -> None:
        """Count the uses, from here on, of a float, an array, a `Variable`, or a nest of those."""
        _undecorated()

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that are watched, in the order in which they were made."""
        _undecorated()

    def stop_recording(self) -> AbstractContextManager[None]:
        """A block whose results are constants for this tape."""
        _undecorated()

    def reset(self) -> None:
        """Forget all that was recorded and watched."""
        _undecorated()

    def gradient(
        self, target: Any, sources: Any, output_gradients: Any = None, unconnected_gradients: Any = "none"
    ) -> Any:
        """The gradient of the sum of `target`, or its product with `output_gradients`, nested like `sources`."""
        _undecorated()

    def jacobian(self, target: Any, sources: Any, unconnected_gradients: Any = "none") -> Any:
        """For each source, an array of shape `target.shape + source.shape`."""
        _undecorated()


def _undecorated() -> NoReturn:
    frame = inspect.stack(context=0)[2]
    text = linecache.getline(frame.filename, frame.lineno).rstrip()
    raise TransformError(
        Diagnostic(UNDECORATED, Origin(Span(frame.filename, frame.lineno, frame.function, text)), DECORATE)
    )


class Recording:
    """Stands for a `GradientTape` in generated code."""

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._persistent, self._automatic = persistent, watch_accessed_variables
        self.accessed: dict[int, Variable] = {}
        """The trainable variables that compiled code has read."""
        self.unseen: dict[int, Variable] = {}
        """The variables that other code has read."""
        self._watched: dict[int, Variable] = {}
        self._targets: set[int] = set()
        self._is_spent = False

    def start(self) -> None:
        listeners.tapes = tuple(map(weakref.ref, [*recording_tapes(), self]))

    def stop(self) -> None:
        listeners.tapes = tuple(weakref.ref(tape) for tape in recording_tapes() if tape is not self)

    def watch(self, leaf: Any, name: str = "source") -> None:
        for nest in Nest(leaf).walk():
            if isinstance(nest.value, Variable):
                self._watched[id(nest.value)] = nest.value
        if not isinstance(leaf, Variable) and not is_inexact(leaf) and parts_of(leaf) is None:
            leaf_gradient(leaf, None, False, name)  # warns of an integer, and refuses what is no number at all

    def watched_variables(self) -> tuple[Variable, ...]:
        return in_order_of_creation((self._watched | (self.accessed if self._automatic else {})).values())

    def reset(self) -> None:
        self.accessed, self.unseen, self._watched, self._is_spent = {}, {}, {}, False

    def spend(self, target: Any = None) -> None:
        """A variable that is the target itself is connected to it, whether or not anything has read it."""
        if self._is_spent and not self._persistent:
            raise RuntimeError(
                "this GradientTape has given its gradient; for more than one, use GradientTape(persistent=True)"
            )
        self._is_spent = True
        self._targets = set() if target is None else {id(nest.value) for nest in Nest(target).walk()}

    def gradient(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse, since only a tape that has left its function gets here."""
        _undecorated()

    jacobian = stop_recording = __enter__ = __exit__ = gradient

    def always_watched(self, variable: Variable) -> bool:
        """Whether all the recorded reads of a source count, and not only those after a call of `watch`."""
        key = id(variable)
        if key in self.unseen and (key in self._watched or (self._automatic and variable.trainable)):
            called = "a Variable" if variable.name is None else f"the Variable {variable.name!r}"
            raise Refusal(
                f"{called} was read, while the tape recorded, by code that was not compiled",
                "No gradient follows such a read. Pass the variable, or what holds it, to the function that reads it; "
                "or make that call under `tape.stop_recording()`.",
            )
        return key in self._targets or (bool(self._automatic) and key in self.accessed)


def wants_zeros(mode: Any) -> bool:
    """`mode` is a name, or a member of `UnconnectedGradients`."""
    name = getattr(mode, "value", mode)
    if not isinstance(name, str) or name.lower() not in ("none", "zero"):
        raise ValueError(f'unconnected_gradients is "none" or "zero", not {mode!r}')
    return name.lower() == "zero"


def check_target(target: Any, cotangent: Any = None) -> None:
    if any(nest.value is None for nest in Nest(target).walk()) and not hasattr(target, "__dict__"):
        raise TypeError("the target of a gradient is None, or holds None; if that is a gradient, `.explain` tells why")
    if cotangent is not None and any(nest.value is None for nest in Nest(cotangent).walk()):
        raise ValueError("`output_gradients` holds None; give zeros for a target that is not to count")


def own_gradient(source: Any, cotangent: Any) -> Any:
    """The gradient of a target with respect to itself."""
    return as_gradient(as_cotangent(cotangent, source), source)


def stacked(rows: list[Any], shape: tuple[int, ...], source: Any) -> Any:
    """The Jacobian whose rows are these gradients of `source`."""
    parts = parts_of(source)
    if parts is not None:
        return rebuild(source, {key: stacked([_part(row, key) for row in rows], shape, parts[key]) for key in parts})
    if len(rows) == 0:
        return np.zeros(shape + np.shape(anchor_of(source))) if is_inexact(anchor_of(source)) else None
    return None if rows[0] is None else np.stack(rows).reshape(shape + np.shape(rows[0]))


def _part(nest: Any, key: Hashable) -> Any:
    return (parts_of(nest) or {})[key]


# Sources whose adjoints are found by identity. `seen` has what had reached each when the sweep came to its `watch`.


def adjoints_now(nest: Nest, shadows: Shadows, d: Any, zeros: bool, name: str | None) -> Any:
    """The gradient of a nest, whose adjoints stay where they are for the sweep to go on."""
    if nest.parts is None:
        return _leaf_gradient(nest.value, shadows.find(anchor_of(nest.value), d), zeros, name)
    parts = {
        key: adjoints_now(part, shadows, shadows.get(nest.value, key), zeros, part_name(name, key))
        for key, part in nest.parts.items()
    }
    return rebuild(nest.value, parts)


def see_read(seen: dict[Any, Any], variable: Variable, gradient: Any) -> None:
    """The gradient of one read. Most variables have only one, which then needs no shadow and no copy."""
    before = seen.get((id(variable), _READS))
    seen[id(variable), _READS] = gradient if before is None else before + gradient


def _gradient_so_far(variable: Variable, seen: dict[Any, Any], shadows: Shadows) -> Any:
    """The gradient of a variable, in memory of its own. Calls that were compiled apart have added to the shadow."""
    gradient = _leaf_gradient(variable, shadows.find(anchor_of(variable), None), False, None)
    reads = seen.get((id(variable), _READS))
    if reads is None or gradient is not None:
        return gradient if reads is None else gradient + reads
    is_taken = seen.get((id(variable), _TAKEN)) is not None
    seen[id(variable), _TAKEN] = True
    return snapshot(reads) if is_taken else reads


def see_watched(seen: dict[Any, Any], shadows: Shadows, nest: Nest) -> None:
    if nest.parts is not None:
        for key, part in nest.parts.items():
            see_slot(seen, shadows, nest.value, key)
            see_watched(seen, shadows, part)
    elif isinstance(nest.value, Variable):
        seen[id(nest.value)] = snapshot(_gradient_so_far(nest.value, seen, shadows))
    elif isinstance(nest.value, np.ndarray):
        seen[id(nest.value)] = snapshot(shadows.find(nest.value, None))


def see_slot(seen: dict[Any, Any], shadows: Shadows, holder: Any, key: Hashable) -> None:
    seen[id(holder), key] = shadows.get(holder, key)


def seen_in_slot(seen: dict[Any, Any], holder: Any, key: Hashable) -> Any:
    return seen.get((id(holder), key))


def gradient_of(source: Any, d: Any, tape: Recording, seen: Any, shadows: Shadows, made: str, zeros: bool) -> Any:
    """`d` is the adjoint of a lone float. `made` tells if the block may have made its "arrays", or "floats" too."""
    if isinstance(source, Variable):
        found = (
            _gradient_so_far(source, seen, shadows) if tape.always_watched(source) else snapshot(seen.get(id(source)))
        )
        return _leaf_gradient(source, None, zeros, None) if found is None else found
    if isinstance(source, np.ndarray):
        return _leaf_gradient(source, shadows.find(source, None) if made else seen.get(id(source)), zeros, None)
    return _gradient_of_parts(source, d, tape, seen, shadows, made, zeros)


def _gradient_of_parts(
    source: Any, d: Any, tape: Recording, seen: Any, shadows: Shadows, made: str, zeros: bool
) -> Any:
    parts = parts_of(source)
    if parts is None:
        return _leaf_gradient(source, d, zeros, None)
    gradients = {}
    for key, part in parts.items():
        if made == "floats" and is_inexact(part) and not isinstance(part, np.ndarray):
            raise Refusal(*STORED_FLOAT)
        gradients[key] = gradient_of(part, seen_in_slot(seen, source, key), tape, seen, shadows, made, zeros)
    return rebuild(source, gradients)


def _leaf_gradient(source: Any, d: Any, zeros: bool, name: str | None) -> Any:
    if isinstance(source, Variable):
        gradient = _leaf_gradient(anchor_of(source), d, zeros, None)
        return gradient if gradient is None or gradient.ndim else gradient[()]
    if zeros and name is None and not is_inexact(source) and isinstance(source, (int, str, np.generic, np.ndarray)):
        return np.zeros_like(source) if isinstance(source, np.ndarray) else type(source)()
    return leaf_gradient(source, d, zeros, name)


def on_gradient(x: T, callback: Callable[[Any], Any]) -> T:
    """See, or replace, the gradient that flows back through a value.

    Parameters
    ----------
    x : float or ndarray
        The value.
    callback : callable
        It is given the gradient. What it returns takes the place of that, unless it is `None`.

    Returns
    -------
    float or ndarray
        `x` itself.

    Examples
    --------
    >>> def f(x):
    ...     return 5.0 * on_gradient(x, lambda d: min(d, 1.0))
    >>> grad(f)(2.0)
    1.0
    """
    if not callable(callback):
        raise TypeError(f"on_gradient takes a function of the gradient, not {callback!r}")
    return x


def through_callback(d: Any, callback: Callable[[Any], Any]) -> Any:
    """The callback gets an array of its own, so it may keep that or change it in place."""
    gradient = np.conj(d)
    given = callback(gradient)
    return as_cotangent(gradient if given is None else given, d)
