"""Search the registry."""

from __future__ import annotations

import contextlib
import fnmatch
import importlib
import re
import sys
from collections.abc import Iterator
from typing import Any

from s2sgrad.ir.syntax import Attribute, Method
from s2sgrad.rules.families import FAMILIES
from s2sgrad.rules.registry import REGISTRY, Elementwise, Entry, NonDifferentiable
from s2sgrad.runtime.provenance import name_of, package_of


def search(pattern: str) -> list[str]:
    """A line for each form of call of each op whose name holds the pattern."""
    for library in FAMILIES:
        with contextlib.suppress(ImportError):  # SciPy is optional
            importlib.import_module(library)
    wanted = f"*{re.sub(r'^np[.]', 'numpy.', pattern).lower()}*"
    found = {
        (name, _described(entry))
        for entry in REGISTRY
        for name in _names(entry.op)
        if fnmatch.fnmatchcase(name.lower(), wanted)
    }
    width = max((len(name) for name, _ in found), default=0)
    return [f"{name:{width}}  {description}" for name, description in sorted(found)]


def _names(op: Any) -> Iterator[str]:
    """The name of an op, and its aliases, such as `numpy.abs`. The helpers of the rules themselves have none."""
    if isinstance(op, (Method, Attribute)):
        yield f"numpy.ndarray.{op.name}"
    elif isinstance(op, tuple):
        yield f"{op[0].__name__}.{op[1]}"
    elif package_of(name := name_of(op)) != "s2sgrad":
        home = name.rpartition(".")[0]
        members = getattr(sys.modules.get(home), "__dict__", {})
        aliases = [f"{home}.{alias}" for alias, each in members.items() if each is op and not alias.startswith("_")]
        yield from aliases or [name]


def _described(entry: Entry) -> str:
    if isinstance(entry, NonDifferentiable) or (isinstance(entry, Elementwise) and not any(entry.partials.values())):
        return "constant"
    parameters = entry.signature.parameters.values() if entry.signature is not None else ()
    forms = [str(each.replace(annotation=each.empty, default=each.empty)) for each in parameters]
    return f"gradient  ({', '.join(forms)})" if forms else "gradient"
