"""Let code under `numba.njit` call an export that has the Numba back end."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from s2sgrad.backends.numba.njit import extension, plans
from s2sgrad.driver import njit
from s2sgrad.driver.compiler import Strategy
from s2sgrad.export.assumptions import Translator, conjunction
from s2sgrad.export.module import block
from s2sgrad.export.pieces import Pieces
from s2sgrad.guards.checks import Guard


def type_for_numba(
    pieces: Pieces, name: str, derivative: Any, strategy: Strategy, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """Add the statement that gives the function of this name its type, for arguments like the example's."""
    module, values = pieces.module, pieces.values
    passed = [f"arg{n}" for n in range(len(args) + len(kwargs))]
    plan: plans.Plan | str
    try:
        args, kwargs = _as_in_numba(args), {key: _as_in_numba(value) for key, value in kwargs.items()}
        plan, condition = njit.plan_for(derivative, strategy, args, kwargs)
        assumptions = Translator(values, passed, exact=True).assumptions(Guard(condition, len(passed)))
    except plans.NotCompilable as error:
        plan, assumptions = str(error), []
    fits = module.fresh("_fits_numba")
    module.functions[fits] = block(
        [f"def {fits}({', '.join(passed)}):", f"    return {conjunction(each.test for each in assumptions)}"]
    )
    call = values.spell((len(args), tuple(kwargs)))
    planner = f"{values.spell(plans.exported)}({values.spell(plan, 'plan')}, {call}, {fits})"
    typing = f"{name}._numba_type_ = {values.spell(extension.numba_type)}({name}, {planner})"
    module.values.append(block([f"with {values.spell(contextlib.suppress)}(ImportError):", f"    {typing}"]))


def _as_in_numba(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_as_in_numba, value))
    if type(value) in extension.OWN_CLASSES:
        return value.item()
    if value is None or type(value) is np.ndarray or np.isscalar(value):
        return value
    raise plans.NotCompilable(
        f"this derivative was exported for a {type(value).__name__}, which Numba's code cannot give it"
    )
