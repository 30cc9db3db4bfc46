"""How generated code names what is not its own: modules, functions, constants, and the user's globals."""

from __future__ import annotations

import ast
import builtins
import math
import sys
import types
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from s2sgrad.backends.python.names import is_name
from s2sgrad.ir.syntax import Scoped
from s2sgrad.runtime.provenance import Resolver
from s2sgrad.runtime.shadows import Field

_MODULES = {
    "numpy": "np",
    "math": "math",
    "cmath": "cmath",
    "operator": "operator",
    "scipy.special": "special",
    "itertools": "itertools",
}
_INSIDE_NUMPY = ("linalg", "fft", "random")
_INDEXERS = ("mgrid", "ogrid", "r_", "c_", "s_")


def dotted(base: ast.expr, *names: str) -> ast.expr:
    for name in names:
        base = ast.Attribute(base, name, ast.Load())
    return base


def variable(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _slice_arguments(span: slice) -> tuple[Any, ...]:
    if span.step is not None:
        return span.start, span.stop, span.step
    return (span.stop,) if span.start is None else (span.start, span.stop)


def import_lines(imports: Mapping[str, Iterable[str]]) -> list[str]:
    """The import statements, in the customary order.

    `imports` gives the names taken from each module, and whole modules under "".
    """
    groups: dict[int, list[str]] = {}

    def add(module: str, line: str) -> None:
        package = module.partition(".")[0]
        group = -1 if package == "__future__" else package not in sys.stdlib_module_names
        groups.setdefault(group, []).append(line)

    for module in sorted(set(imports.get("", ())), key=str.lower):
        add(module.split()[0], f"import {module}")
    for module in sorted(filter(None, imports), key=str.lower):
        names = sorted(set(imports[module]), key=lambda name: (not name.isupper(), not name[0].isupper(), name.lower()))
        add(module, f"from {module} import {', '.join(names)}")
    return [line for group in sorted(groups) for line in ("", *groups[group])][1:]


class References:
    def __init__(self, namespace: dict[str, Any], taken: Collection[str]) -> None:
        self.namespace = namespace
        self.cells: dict[str, types.CellType] = {}
        """The free variables of the generated function."""
        self.variables: set[str] = set()
        """The references that are the user's own cells, whose contents may change."""
        self.imports: dict[str, list[str]] = {}
        self._taken = set(taken)
        self._names: dict[Any, str] = {}

    def _bind(self, key: Any, hint: str, cell: types.CellType) -> str:
        if key not in self._names:
            name = hint = hint if is_name(hint) else "constant"
            count = 0
            while name in self._taken:
                count += 1
                name = f"{hint}_{count}"
            self._taken.add(name)
            self._names[key], self.cells[name] = name, cell
        return self._names[key]

    def _named(self, value: Any, hint: str, source: str | None = None, imported: str | None = None) -> ast.expr:
        new = id(value) not in self._names
        name = self._bind(id(value), hint, types.CellType(value))
        if new and source is not None and imported is not None and (source != "builtins" or name != imported):
            self.imports.setdefault(source, []).append(imported if name == imported else f"{imported} as {name}")
        return variable(name)

    def module(self, name: str) -> ast.expr:
        package, _, last = name.rpartition(".")
        return self._named(sys.modules[name], _MODULES.get(name, last.strip("_")), package, last)

    def scoped(self, scoped: Scoped) -> ast.expr:
        home, name = scoped.home, scoped.name
        if home is self.namespace:
            return variable(name)
        if isinstance(home, types.CellType):
            name = self._bind((Scoped, id(home)), name, home)  # the cell itself may be named too, to make a closure
            self.variables.add(name)
            return variable(name)
        if not isinstance(home, dict):
            return dotted(self.constant(home), name)
        module = sys.modules.get(home.get("__name__", ""))
        if module is not None and vars(module) is home:
            return dotted(self.module(module.__name__), name)
        return ast.Subscript(self._named(home, "namespace"), ast.Constant(name), ast.Load())

    def constant(self, value: Any, hint: str | None = None) -> ast.expr:
        cls = type(value)
        if value is None or value is ... or cls in (bool, str, bytes):
            return ast.Constant(value)
        if cls in (int, float) and math.copysign(1, value if cls is float else -(value < 0)) < 0 and value == value:
            return ast.UnaryOp(ast.USub(), self.constant(-value))
        if cls is int or (cls is float and math.isfinite(value)):
            return ast.Constant(value)
        if cls is float:
            return dotted(self.module("math"), "inf" if value == value else "nan")
        if cls is complex and repr(value)[0].isdigit() and math.isfinite(value.imag):
            return ast.Constant(value)
        if cls is complex or cls is slice:
            parts = (value.real, value.imag) if cls is complex else _slice_arguments(value)
            return ast.Call(self.constant(cls), list(map(self.constant, parts)), [])
        if isinstance(value, (np.number, np.bool_)) and not isinstance(value.item(), np.generic):
            return ast.Call(self.constant(cls), [self.constant(value.item())], [])
        if isinstance(value, np.dtype) and value.isbuiltin == 1:
            return ast.Call(self.constant(np.dtype), [self.constant(value.type)], [])
        if cls is Field:
            return variable(self._bind((Field, str(value)), f"{value}_field".lstrip("_"), types.CellType(value)))
        if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
            return self.module(value.__name__)
        if indexer := next((name for name in _INDEXERS if getattr(np, name) is value), None):
            return dotted(self.module("numpy"), indexer)
        if value is types.CellType:
            return self._named(value, "CellType", "types", "CellType")
        return self._by_name(value, hint)

    def _by_name(self, value: Any, hint: str | None) -> ast.expr:
        name = getattr(value, "__name__", None) if callable(value) and not isinstance(value, Resolver) else None
        if not isinstance(name, str):
            return self._named(value, hint or getattr(value, "hint", None) or type(value).__name__.lower())
        owner = getattr(value, "__self__", None) or getattr(value, "__objclass__", None)
        if isinstance(value, (types.BuiltinMethodType, types.MethodDescriptorType)) and isinstance(
            owner, (np.ufunc, type)
        ):
            return dotted(self.constant(owner), name)
        if getattr(builtins, name, None) is value:
            return self._named(value, name, "builtins", name)
        for module in _MODULES:
            if getattr(sys.modules.get(module), "__dict__", {}).get(name) is value:
                return dotted(self.module(module), name)
        for inside in _INSIDE_NUMPY:
            if getattr(sys.modules.get(f"numpy.{inside}"), name, None) is value:
                return dotted(self.module("numpy"), inside, name)
        module = getattr(value, "__module__", None) or ""
        if (
            getattr(sys.modules.get(module), "__dict__", {}).get(name) is value
            and self.namespace.get(name) is not value
        ):
            return self._named(value, name, module, name)
        return self._named(value, name if is_name(name) else hint or "function")
