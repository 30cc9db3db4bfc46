"""Write docs/ops.md from the registry: `python -m support.op_list` in `tests/`."""

import collections
import functools
import importlib
import inspect
import textwrap
import types
from pathlib import Path

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.families import FAMILIES
from s2sgrad.rules.registry import REGISTRY, Custom, Elementwise, NonDifferentiable

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"
HOMES = [
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy", "dataclasses"),
    *("bisect", "heapq"),
    *(
        "logging",
        "warnings",
        "numpy",
        "numpy.linalg",
        "numpy.fft",
        "numpy.random",
        "numpy.testing",
        "numpy.lib.scimath",
        "numpy.lib.stride_tricks",
    ),
    *(
        f"numpy.polynomial.{name}"
        for name in ("polynomial", "chebyshev", "legendre", "hermite", "hermite_e", "laguerre")
    ),
    *(library for library in FAMILIES if library.startswith("scipy")),
]
INTRODUCTION = """\
# Ops

What the gradient registry holds. Anything else on a path from a source to the target raises `NoGradientError`, and so
does a form of call that a rule does not handle. `@register_gradient(op)` adds a rule. [SciPy](scipy.md) has the limits
of the rules for SciPy.

Operators, indexing, `np.add.at`, `np.subtract.at`, `np.mgrid`, `np.ogrid`, `out=` and the keywords of ufuncs (`where`,
`dtype`, `casting`, `order`) are part of the language and are not listed. Rules take complex arguments wherever NumPy
does, and keep float32.

This page is generated: run `python -m support.op_list` in `tests/` after changing a rule.

## Limits of the rules for NumPy

| Op | Limit |
|---|---|
| `eig`, `eigh`, `svd` | A vector that is used and belongs to a repeated value gives `nan`. |
| `svd`, `qr` | No gradient for the extra vectors of `full_matrices=True` or `mode="complete"`. `qr` needs full rank, and refuses `mode="raw"`. |
| `pinv`, `lstsq` | With the default cutoff, the gradient is that among matrices of the same rank. |
| `pad` | No function as `mode`, and no odd reflection wider than the array. |
| `quantile`, `percentile` | No gradient for `weights`. |
| `histogram` and its kin | The bin of a sample is a constant. Gradients reach the weights and whatever the edges come from. |
| `polymul`, `polydiv`, sums and products of series | Refused where NumPy would drop a coefficient that is 0, and its gradient with it. |
| `poly1d`, `Polynomial` and its kin | Calls, `+`, `-`, `*`, `**`, `/` by a number, `deriv`, `integ`, roots, `fit` and `convert`. Reading the coefficients is refused where NumPy would have dropped one that is 0. |
| `matmul`, `vecdot`, `matvec`, `vecmat` | No `axes`. Ufuncs take no `signature`, and those with two results no `out`. |
| `vectorize` | One result, no keyword arguments, no `signature` or `excluded`. |
| `sign` | Flat for real numbers. For complex ones it is `z / abs(z)`, and has that gradient. |
| `ndarray.view` | Only as the same dtype. |
| `broadcast_to`, `sliding_window_view`, `as_strided`, `.imag` | Refused if the view or its base is written while the view is in use. |
| Random draws | The same numbers as NumPy draws, to rounding. No gradient for the shape of `gamma`, nor for `cov` unless `method="cholesky"`. |
| `x ** y` on Python floats | Refused where a negative base makes it complex. Write `complex(x) ** y`. |

## pandas, masked arrays and `matrix`

A source may pass through a Series or a DataFrame, which stays pandas' own: labels are aligned, `nan` is skipped, and a
function that returns one returns it. Each op also runs as pandas has it, and is refused if its rule gives other numbers.

| Kind | With a gradient |
|---|---|
| Making | `Series`, `DataFrame`, `concat`, `merge`, `join`, `assign`; assigning columns, and cells through `.loc` and the like |
| Arithmetic | operators, ufuncs, `add` and its kin, `@`, `dot`, `abs`, `clip`, `diff`, `pct_change`, `apply` and `map` of a Series |
| Reducing | `sum`, `mean`, `prod`, `min`, `max`, `median`, `var`, `std`, `cumsum` and its kin |
| Selecting | subscripts, `.loc`, `.iloc`, `where`, `fillna`, `dropna`, `shift`, `reindex`, sorting, `pivot`, `stack` and the like |
| Grouping | `groupby`, `resample`, `rolling` and `expanding`, with `sum`, `mean`, `min`, `max`, `var` or `std`; `transform` by those names; loops over groups |
| Leaving | `.values`, `.to_numpy()`, `.tolist()`, and functions that read it as an array |

- Labels and the keys of groups and joins must be constants. `ewm`, `interpolate`, `itertuples` and complex numbers are refused.
- A Series or a DataFrame cannot be a source: pass an array, and make the table inside. The Jacobian of one is an array.
- These ops run in Python on both back ends, and each visits the whole table. In a long loop, take `.to_numpy()` first.

For `matrix`, see [sparse matrices](scipy.md#sparse-matrices).

A masked array works while its mask hides nothing, as do the functions of `np.ma` that make one or share a name with an op
below. Each op checks that as it runs. A gradient through an op that meets or makes a hidden element is refused, as is any
view of such an array, and a write to one. Forward mode refuses the op even where the target does not need it.

An instance of your own subclass of `ndarray` keeps its class, methods and attributes. Each op on it, or on a masked
array, runs twice: on plain views for the derivative, and as written for the class of the result.
"""  # noqa: E501


def built_in_entries():
    for library in FAMILIES:
        importlib.import_module(library)
    return [entry for entry in REGISTRY if not isinstance(entry, Custom) and not getattr(entry, "declared", False)]


def is_flat(entry):
    return isinstance(entry, NonDifferentiable) or (isinstance(entry, Elementwise) and not any(entry.partials.values()))


@functools.cache
def _public_names(home):
    module, names = importlib.import_module(home), collections.defaultdict(list)
    for name, value in vars(module).items():
        if name[0] != "_" and (not home.startswith("scipy") or name in module.__all__):
            names[id(value)].append(name)
    return names


def place_of(op):
    """The module or class that offers an op, and its name there. `None` for a helper of the rules themselves."""
    if isinstance(op, (Method, Attribute)):
        return "numpy.ndarray", op.name
    if isinstance(op, tuple):
        return op[0].__name__, op[1]
    owner = getattr(op, "__self__", None)
    if owner is not None and not isinstance(owner, (types.ModuleType, np.random.RandomState)):
        home, name = place_of(owner)
        return home, f"{name}.{op.__name__}"
    holder, _, name = getattr(op, "__qualname__", "").rpartition(".")
    if holder and getattr(cls := getattr(inspect.getmodule(op), holder, None), name, None) is op:  # a static method
        place = place_of(cls)
        if place is not None and place[0].startswith("scipy"):
            return place[0], f"{holder}.{name}"
    for home in HOMES:
        names = _public_names(home).get(id(op))
        if names:
            own = getattr(op, "__name__", "").replace("psi", "digamma")
            return home, own if own in names else min(names)
    return None


def _section(title, entries):
    groups = collections.defaultdict(set)
    for home, name in filter(None, (place_of(entry.op) for entry in entries)):
        groups[home].add(name)
    items = [f"- **{home}**: " + ", ".join(f"`{name}`" for name in sorted(groups[home])) for home in sorted(groups)]
    return f"\n## {title}\n\n" + "".join(textwrap.fill(item, 120, subsequent_indent="  ") + "\n" for item in items)


def _refusals():
    groups = collections.defaultdict(list)
    for op, reason in REGISTRY.refusals():
        home, name = place_of(op)
        groups[reason].append(f"`ndarray.{name}`" if home == "numpy.ndarray" else f"`{name}`")
    rows = [f"| {', '.join(names)} | {reason} |\n" for reason, names in groups.items()]
    return "\n## Left without a rule\n\n| Op | Why |\n|---|---|\n" + "".join(rows)


def page():
    entries = built_in_entries()
    return (
        INTRODUCTION
        + _section("With a gradient", [entry for entry in entries if not is_flat(entry)])
        + _section("Declared to have none", filter(is_flat, entries))
        + _refusals()
    )


if __name__ == "__main__":
    PAGE.write_text(page())
