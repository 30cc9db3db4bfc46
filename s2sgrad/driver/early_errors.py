"""The errors that the decorator raises: those that no arguments could avoid.

The function is specialised for a guess, that each argument is a real number or array. What goes wrong for that guess
alone, or behind a test of an argument's type, waits for the first call.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from s2sgrad.driver.strategies import strategy_for
from s2sgrad.errors import TransformError, refusal
from s2sgrad.options import Options, Purpose
from s2sgrad.specialize.core.request import Parameter, Request
from s2sgrad.specialize.untyped import Untyped

_SOURCE, _DATA = Untyped(frozenset({float, np.float64})), Untyped(frozenset({int, float, np.int64, np.float64}))


def check(function: Any, options: Options) -> None:
    strategy = strategy_for(function, replace(options, backend="numpy", purpose=Purpose.CHECK))
    count, keywords = strategy.planner.usual_call()
    optional = [name for name in strategy.planner.optional_parameters() if name not in keywords]

    def guessed(parameter: Parameter) -> Parameter:
        is_source = parameter.active or parameter.is_internal
        return replace(parameter, sample=_SOURCE if is_source else _DATA, is_optional=parameter.keyword in optional)

    def guess(request: Request) -> Request:
        return replace(request, parameters=list(map(guessed, request.parameters)))

    call = count, (*keywords, *optional)
    strategy.planner.plan(*call, checked=False)  # a mistake in `wrt` is raised whatever the arguments are
    try:
        strategy.check(call, guess)
    except TransformError as error:
        if certain := [each for each in error.diagnostics if each.is_certain]:
            raise refusal(certain) from None
