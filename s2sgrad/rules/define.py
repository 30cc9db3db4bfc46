"""The vocabulary that rules are written in.

Rules are plain Python. The compiler inlines them, folds what the types decide, and drops the gradients that nobody
needs, so a rule computes all of its gradients and has no side effects. Functions from `s2sgrad.runtime` are called
as they are. Broadcasting, dtypes and `out=` are handled once, by the compiler.

A rule gets integer and Boolean data as floats (`autodiff.promotion`). A composite gets its arguments as they are, since
some ops do wrap round. Where its op converts to floats first, it calls `numpy.creation.as_floats`.

Adjoints of complex values are held conjugated, so the rule of a holomorphic op is the same as for real values.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

from s2sgrad.errors import Refusal
from s2sgrad.rules.registry import REGISTRY, Composite, Elementwise, NonDifferentiable, Primitive, Rule, Trait, key_of
from s2sgrad.rules.samples import Sample, call, complex_normal, uniform
from s2sgrad.runtime.numbers import repair

F = TypeVar("F", bound=Rule)


def elementwise(
    *ops: Any,
    domain: tuple[float, float] = (-2.0, 2.0),
    complex: bool = True,
    selects: bool = False,
    overflows: bool = False,
    **partials: Rule | None,
) -> None:
    """Register an op by its partial derivatives, with one keyword for each operand, in order.

    A partial names what it needs of `d`, `out` and the operands.
    """
    count = len(partials)
    for op in ops:
        samples = [call(*[uniform(*domain)] * count)]
        module = getattr(op, "__module__", None)
        if not (isinstance(op, types.BuiltinFunctionType) and module in ("math", "cmath")):
            samples += [call(*(uniform(*domain, *shape) for shape in [(2, 3), (3,), (2, 1)][:count]))]
            samples += [call(*[complex_normal(3)] * count)] if complex else []
        REGISTRY.add(Elementwise(op=op, partials=partials, selects=selects, overflows=overflows, samples=samples))


def mark(traits: Trait, *ops: Any) -> None:
    """Add facts for the optimiser to entries that are registered already."""
    for op in ops:
        REGISTRY.mark(op, traits)


def reverse(*ops: Any, samples: Sequence[Sample], **facts: Any) -> Callable[[F], F]:
    """Register `rule(d, out, *args)`, whose parameters after the first two are the forms of call that it handles.

    It returns one gradient, or a tuple if there are several `inputs`. `facts` are the fields of `Primitive`.
    """

    def register(rule: F) -> F:
        for op in ops:
            REGISTRY.add(Primitive(op=op, rule=rule, samples=samples, **facts))
        return rule

    return register


def composite(*ops: Any, samples: Sequence[Sample], typed: bool = True) -> Callable[[F], F]:
    """Register a definition in simpler ops. It stands in for the op only where an argument depends on a source."""

    def register(definition: F) -> F:
        for op in ops:
            REGISTRY.add(Composite(op=op, definition=definition, samples=samples, typed=typed))
        return definition

    return register


def structural(*ops: Any, samples: Sequence[Sample]) -> Callable[[F], F]:
    """Register the definition of an op on containers or iterators."""

    def register(definition: F) -> F:
        for op in ops:
            REGISTRY.add(Composite(op=op, definition=definition, samples=samples, structural=True, typed=False))
        return definition

    return register


def cut(*ops: Any, **facts: Any) -> None:
    """Declare that these ops have no gradient. `facts` are the fields of `Cut`."""
    for op in ops:
        REGISTRY.add(NonDifferentiable(op=op, **facts))


def refused(*ops: Any, because: str) -> None:
    """Leave these ops without a rule on purpose. The user's error gives the reason, which ends with what to do."""
    for op in ops:
        REGISTRY.refuse(op, because)


def parameters(partial: Rule) -> tuple[str, ...]:
    return partial.__code__.co_varnames[: partial.__code__.co_argcount]


# The compiler gives the functions below their meaning. Their bodies say what that is.


def chain(d: Any, slope: Any) -> Any:
    """`d * slope`, where a zero in `d` that comes from a selection wins over `inf` and `nan`."""
    return repair(d * slope, d)


def is_literal(value: Any) -> bool:
    """Whether the compiler knows the value."""
    return False


def is_active(value: Any) -> bool:
    """In a composite: whether the value may depend on a source."""
    return True


def is_reached(d: Any) -> bool:
    """In the rule of an op with several results: false if the target surely does not use the one with this adjoint."""
    return True


def is_selected() -> bool:
    """In a rule: whether the adjoint may hold zeros because something did not select those elements."""
    return True


def unsupported(form: str) -> NoReturn:
    """Refuse a form of call, such as "with `ord='nuc'`"."""
    raise Refusal(f"no gradient {form}", "Use another form of this call, or wrap it in stop_gradient(...).")


def peek(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function that only looks at its arguments, and whose result is a constant."""
    return function(*args, **kwargs)


def discard(container: Any, method: str, *args: Any) -> None:
    """Call a method that only removes entries, leaving the others under the keys that they had."""
    getattr(container, method)(*args)


def order() -> int:
    """How many derivatives are being taken of the code that calls this: 1, or 2 inside a Hessian."""
    return 1


_WRITTEN_OUT: set[Any] = set()


def written_out(*functions: Any) -> None:
    """Composites and helpers of `runtime` that are inlined even on constants, since their ops have native forms."""
    _WRITTEN_OUT.update(map(key_of, functions))


def is_written_out(function: Any) -> bool:
    return key_of(function) in _WRITTEN_OUT
