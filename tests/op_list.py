"""Write docs/ops.md from the registry: `python tests/op_list.py`."""

import collections
import functools
import importlib
import textwrap
import types
from pathlib import Path

import numpy as np

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.registry import FAMILIES, REGISTRY, Custom, Cut, Elementwise

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
HOMES = [
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy", "dataclasses"),
    *(
        "logging",
        "warnings",
        "numpy",
        "numpy.linalg",
        "numpy.fft",
        "numpy.random",
        "numpy.testing",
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
does a form of call that a rule does not handle. `@register_gradient(op)` adds a rule. Operators, indexing,
`np.add.at`, `np.subtract.at` and `out=` are part of the language and are not listed.

This page is generated: run `python tests/op_list.py` after changing a rule.

## Limits of the rules

| Op | Limit |
|---|---|
| `einsum` | With lists of labels, at most two operands. |
| `pad` | Modes `constant`, `edge`, `reflect`, `symmetric` and `wrap`; no gradient for `constant_values`. |
| `quantile`, `percentile` | The default method; no gradient for `q`. |
| `lfilter` | No `zi`. |
| `meshgrid` | Two or three coordinates. |
| `eigh`, `svd` | A vector that is used and belongs to a repeated value gives `inf` or `nan`. |
| `svd` | No gradient for complex singular vectors, nor for the extra vectors of `full_matrices=True`. |
| `qr` | Modes `reduced` and `r`, at full rank. |
| `pinv`, `lstsq` | The default cutoff. The gradient is that among matrices of the same rank. |
| `jv`, `yv`, `iv`, `kv`, `polygamma`, `gammainc`, `gammaincc` | No gradient for the first argument. |
| `dct`, `dst` and their inverses | `norm="ortho"`. |
| `scipy.linalg` solvers | One system at a time; `lu_solve` only for a constant matrix. |
| `cdist`, `pdist` | Metrics `euclidean`, `sqeuclidean`, `cityblock` and `cosine`. |
| `scipy.ndimage` filters | No gradient for `sigma` or `cval`. |
"""


def built_in_entries():
    for library in FAMILIES:
        importlib.import_module(library)
    return [entry for entry in REGISTRY if not isinstance(entry, Custom) and not getattr(entry, "declared", False)]


def is_flat(entry):
    return isinstance(entry, Cut) or (isinstance(entry, Elementwise) and not any(entry.partials.values()))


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


def page():
    entries = built_in_entries()
    return (
        INTRODUCTION
        + _section("With a gradient", [entry for entry in entries if not is_flat(entry)])
        + _section("Declared to have none", filter(is_flat, entries))
    )


if __name__ == "__main__":
    PAGE.write_text(page())
