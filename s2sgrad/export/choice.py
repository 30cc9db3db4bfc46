"""Choose and compile the specialisation that an export holds."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from s2sgrad.driver import strategies
from s2sgrad.driver.compiler import Call, Strategy
from s2sgrad.driver.pipeline import Compiled
from s2sgrad.driver.plans import DIRECTIONS
from s2sgrad.driver.variants import RuntimeCall, Variant, Variants
from s2sgrad.errors import Origin, TransformError
from s2sgrad.export.module import Unexportable
from s2sgrad.ir.nodes import Const, Op
from s2sgrad.options import Options, Purpose, Transform, map_nest
from s2sgrad.runtime import python
from s2sgrad.runtime.nests import snapshot
from s2sgrad.specialize.core.request import Parameter
from s2sgrad.specialize.untyped import FLOATS, REALS, Untyped

_GIVE_EXAMPLE = "Give `export` example arguments."

Example = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class Choice:
    variants: Variants
    variant: Variant
    sources_overlap: bool = False
    """Whether the sources overlap in the example, so that the export must be able to set them apart."""
    untyped: Sequence[Untyped] = ()
    """Without an example: the placeholder for each parameter."""

    @property
    def parameters(self) -> list[Parameter]:
        return [each for each in self.variants.request.parameters if not each.is_internal]

    @property
    def compiled(self) -> Compiled:
        assert self.variant.compiled is not None
        return self.variant.compiled

    @property
    def calls_at_run_time(self) -> list[Origin | None]:
        ops = self.compiled.derived.function.ops()
        return [op.origin for op in ops if any(isinstance(each, RuntimeCall) for each in _constants(op))]


def _constants(op: Op) -> list[Any]:
    return [op.function, *(arg.value for arg in op.args if isinstance(arg, Const))]


def choose(function: Any, options: Options, example: Example | None) -> Choice:
    options = replace(options, purpose=Purpose.EXPORT)
    choice = _for_any_arrays(function, options) if example is None else _for_arguments(function, options, example)
    for op in choice.compiled.derived.function.nodes:
        if isinstance(op, Op) and op.function is python.refuse:  # outside any branch, so no call would get past it
            problem, advice = (str(arg.type.constant) for arg in op.args)
            raise Unexportable(problem, advice, op.origin)
    return choice


def example_call(strategy: Strategy, example: Example) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not isinstance(example, (tuple, list, Mapping)):
        raise TypeError(
            f"example_args is a tuple of arguments, or a dict of them by name, not {type(example).__name__}"
        )
    args, kwargs = ((), dict(example)) if isinstance(example, Mapping) else (tuple(example), {})
    if strategy.planner.options.transform is Transform.JVP and DIRECTIONS[Transform.JVP] not in kwargs:
        kwargs[DIRECTIONS[Transform.JVP]] = _tangents(strategy, args, kwargs)
    return args, kwargs


def _for_arguments(function: Any, options: Options, example: Example) -> Choice:
    strategy = strategies.strategy_for(function, options)
    return _for_example(strategy, *example_call(strategy, example))


def _for_any_arrays(function: Any, options: Options) -> Choice:
    if options.transform in (Transform.HVP, Transform.HESSIAN):
        raise Unexportable("a second derivative is exported for the types of given arguments", _GIVE_EXAMPLE)
    strategy = strategies.strategy_for(
        function, replace(options, mode="reverse") if options.mode == "auto" else options
    )
    count, keywords = strategy.planner.usual_call()
    call: Call = count, tuple(keywords)
    untyped = Untyped(FLOATS), Untyped(REALS)
    general = strategy.compiler_for(call, (), 1).variants(call)[0]
    values = [untyped[not (each.active or each.is_direction)] for each in general.request.parameters]
    choice = Choice(general, general.find(values), untyped=values)
    for origin in choice.calls_at_run_time:
        raise Unexportable("what this does depends on the types of the arguments", _GIVE_EXAMPLE, origin)
    return choice


def _for_example(strategy: Strategy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Choice:
    """Numbers that the example leaves at their defaults stay parameters, unless types hang on them, as on an axis."""
    planner = strategy.planner
    signature = planner.public_signature() or planner.signature
    given = signature.bind_partial(*args, **kwargs).arguments
    left = [
        each
        for each in signature.parameters.values()
        if each.name not in given and each.kind is not each.POSITIONAL_ONLY
    ]
    floats = {each.name: each.default for each in left if type(each.default) is float}
    integers = {each.name: each.default for each in left if type(each.default) is int}
    if integers:
        try:
            choice, _ = _specialised(strategy, args, kwargs | floats | integers)
            if not choice.calls_at_run_time:
                return choice
        except TransformError:
            pass  # what is still wrong without them is reported below
    choice, values = _specialised(strategy, args, kwargs | floats)
    if choice.calls_at_run_time:
        _rehearse(choice.variants, values)
    return choice


def _specialised(strategy: Strategy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Choice, tuple[Any, ...]]:
    """The specialisation for an example call, with the values that it takes.

    It serves arguments that share memory as these do.
    """
    call, values = (len(args), tuple(kwargs)), (*args, *kwargs.values())
    compiler = strategy.compiler_for(call, values, 1)
    variants, plan = compiler.variants(call)
    values += plan.defaults
    exact = _resolved(variants, values)
    if not exact.calls_at_run_time:
        with contextlib.suppress(TransformError):
            wide = _resolved(compiler.variants(call, widened=True)[0], values)
            if wide.compiled.source == exact.compiled.source:  # the same code serves axes of any length
                return wide, values
    return exact, values


def _tangents(strategy: Strategy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Example tangents of the types of the sources."""
    call: Call = len(args), (*kwargs, DIRECTIONS[Transform.JVP])
    variants, plan = strategy.compiler_for(call, (), 1).variants(call)
    values = (*args, *kwargs.values(), None, *plan.defaults)
    return snapshot(map_nest(lambda source: variants.request.like_source(source, values), plan.wrt))


def _resolved(variants: Variants, values: Sequence[Any]) -> Choice:
    variant = variants.resolve(values)
    return Choice(variants, variant, bool(variant.sources_clash and variant.sources_clash(*values)))


def _rehearse(variants: Variants, values: Sequence[Any]) -> None:
    """Call the derivative on a copy of the example, which compiles the callees that only running it shows."""
    try:
        twins = copy.deepcopy(values)
    except (TypeError, copy.Error) as error:
        advice = f"Some of its calls are resolved by running it on a copy of the example, which failed: {error}."
        raise Unexportable("the example arguments cannot be copied", advice) from None
    variants.find(twins).run(*twins)
