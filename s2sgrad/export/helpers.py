"""Copy s2sgrad's own run-time code into an export as source, with all that it uses in turn."""

from __future__ import annotations

import ast
import functools
import graphlib
import importlib
import inspect
import re
import sys
import textwrap
import types
from collections.abc import Callable, Mapping
from typing import Any

from s2sgrad.export import scopes
from s2sgrad.export.module import Module, Unexportable
from s2sgrad.runtime.provenance import is_ours, package_of

_SUPPORT = "s2sgrad.export.support"
_STAND_INS = {
    ("s2sgrad.errors", "Refusal"): "Refusal",
    ("s2sgrad.backends.numba.runtime.listings", "function_of"): "loaded",
    ("s2sgrad.backends.numba.kernel", "source_of_kernel"): "read",
    ("s2sgrad.backends.numba.codegen.sources", "_text_of"): "text_on_import",
    ("s2sgrad.backends.numba.codegen.cache", "through_cache"): "uncached",
}
"""What an export has from `support` in place of these."""
COMPILER = ("api.transforms", "autodiff", "backends.python", "derivative", "driver", "frontend", "rules.registry")
"""The parts of s2sgrad that no export may carry."""
_TYPING_COMMENT = re.compile(r"  # type: ignore\S*")


class _File:
    def __init__(self, module: str) -> None:
        self.source = inspect.getsource(importlib.import_module(module))
        self.tree = ast.parse(self.source)
        self.bindings = {name: statement for statement in self.tree.body for name in scopes.bound_by(statement)}
        self.submodules = [
            alias.name
            for statement in self.tree.body
            for alias in (statement.names if isinstance(statement, ast.Import) else ())
            if "." in alias.name and alias.asname is None
        ]

    def text_of(self, node: Any) -> str:
        """A whole statement with its decorators and its last comment."""
        return textwrap.dedent("\n".join(self.source.split("\n")[_first_line(node) - 1 : node.end_lineno]))

    def definition_of(self, code: types.CodeType) -> Any:
        """The definition of some code. Of several lambdas on a line, it is the innermost that holds all of the code."""
        spans = [span for span in code.co_positions() if span[0] and span[3]]

        def holds_code(node: Any) -> bool:
            start, end = scopes.start_of(node.body), scopes.end_of(node.body)
            return all(start <= (line, column) and (last, stop) <= end for line, last, column, stop in spans)

        nodes = [node for node in ast.walk(self.tree) if isinstance(node, scopes.FUNCTIONS)]
        found = [node for node in nodes if _first_line(node) == code.co_firstlineno]
        found = [node for node in found if getattr(node, "name", "<lambda>") == code.co_name]
        return [node for node in found if len(found) == 1 or holds_code(node)][-1]


_file = functools.cache(_File)


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


class Helpers:
    def __init__(self, module: Module, spell: Callable[[Any, str], str]) -> None:
        """`spell` gives an expression for any object, such as one that a closure holds."""
        self._module, self._spell = module, spell
        self._copies: dict[str, dict[tuple[int, str], str]] = {}
        """For each module, the texts of its statements, under their lines."""
        self._needs: dict[str, dict[str, None]] = {}

    def support(self, name: str) -> str:
        return self.member(_SUPPORT, name)

    def member(self, home: str, name: str) -> str:
        """The export's name for a global of one of our modules."""
        if (home, name) in _STAND_INS:
            return self.support(_STAND_INS[home, name])
        if any(is_ours(home, part) for part in COMPILER):
            advice = "This part of the derivative is worked out by s2sgrad as it runs. Call the derivative instead."
            raise Unexportable("the derivative needs the compiler at run time, so it cannot be exported", advice)
        statement = _file(home).bindings[name]
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            return self._imported(home, name, statement)
        return self._module.once((home, name), name, lambda _: self._copy(home, statement))

    def find(self, value: Any) -> str | None:
        """The name of a function, class or marker of ours; `None` for any other object."""
        home, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
        if is_ours(home) and isinstance(name, str) and getattr(sys.modules[str(home)], name, None) is value:
            return self.member(str(home), name)
        if isinstance(value, types.FunctionType) and is_ours(home := value.__globals__.get("__name__")):
            return self._module.once(id(value), value.__name__.strip("<>"), lambda name: self._local(value, name))
        if type(value) is object:
            for home in sorted(filter(is_ours, list(sys.modules))):
                for name in [name for name, each in vars(sys.modules[home]).items() if each is value]:
                    if not isinstance(_file(home).bindings[name], ast.ImportFrom):
                        return self.member(home, name)
        return None

    def texts(self) -> list[str]:
        """The copied statements in the order of their files, each file after those that it imports."""
        order = graphlib.TopologicalSorter({_SUPPORT: {}, **self._needs}).static_order()
        homes = sorted(order, key=lambda home: home != _SUPPORT)
        return [text for home in homes for _, text in sorted(self._copies.get(home, {}).items())]

    def _namespace(self, user: str, home: str) -> str:
        """A namespace with the functions of a module of ours that is used as an object."""
        names = [each.name for each in _file(home).tree.body if isinstance(each, ast.FunctionDef)]
        members = ", ".join(f"{name}={self._member_for(user, home, name)}" for name in names)
        maker = f"{self._module.imported('', 'types')}.SimpleNamespace"
        return self._module.assigned(home, home.rpartition(".")[2], lambda: f"{maker}({members})")

    def _imported(self, home: str, name: str, statement: ast.Import | ast.ImportFrom) -> str:
        alias = next(alias for alias in statement.names if name in scopes.bound_by(alias))
        source = statement.module or "" if isinstance(statement, ast.ImportFrom) else ""
        if is_ours(source):
            return self._member_for(home, source, alias.name)
        if source or alias.asname:
            return self._module.imported(source, alias.name, name)
        submodules = [each for each in _file(home).submodules if package_of(each) == name]
        for each in submodules:
            self._module.load(each)
        return self._module.once(("", name), name, str) if submodules else self._module.imported("", name)

    def _member_for(self, user: str, home: str, name: str) -> str:
        self._needs.setdefault(user, {})[home] = None
        return self.member(home, name)

    def _copy(self, home: str, statement: ast.stmt) -> None:
        copies = self._copies.setdefault(home, {})
        self._needs.setdefault(home, {})
        if (key := (statement.lineno, "")) not in copies:
            copies[key] = ""  # it may bind several names, or mention its own
            own = self.member(home, statement.name) if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else None
            copies[key] = self._rewritten(home, _file(home).text_of(statement), own, {})

    def _local(self, function: types.FunctionType, name: str) -> None:
        """A lambda, or a function that another one made. What it closes over becomes global."""
        home, code = function.__globals__["__name__"], function.__code__
        node = _file(home).definition_of(code)
        cells = {
            free: cell.cell_contents for free, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
        if isinstance(node, ast.Lambda):
            text = f"def function({ast.unparse(node.args)}):\n    return {ast.unparse(node.body)}"
        else:
            text = _file(home).text_of(node)
        self._needs.setdefault(home, {})
        self._copies.setdefault(home, {})[node.lineno, name] = self._rewritten(home, text, name, cells)

    def _rewritten(self, home: str, text: str, name: str | None, cells: Mapping[str, Any]) -> str:
        """Rewrite one statement in the names of the export."""
        text = _unregistered(home, text)
        (statement,) = ast.parse(text).body
        hidden = scopes.local_names(statement) - set(scopes.bound_by(statement))
        attributes = {node.value: node for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        edits = list(scopes.without_annotations(statement))
        for use in scopes.free_names(statement):
            node, value = use, vars(sys.modules[home]).get(use.id)
            if use.id in cells:
                new = self._spell(cells[use.id], use.id)
            elif isinstance(value, types.ModuleType) and is_ours(value.__name__) and use not in attributes:
                new = self._namespace(home, value.__name__)
            elif isinstance(value, types.ModuleType) and is_ours(value.__name__):
                new = self._member_for(home, value.__name__, attributes[use].attr)
                node = attributes[use]  # type: ignore[assignment]
            elif use.id in _file(home).bindings:
                new = self.member(home, use.id)
            else:
                continue
            if new != ast.unparse(node):
                edits.append(scopes.replacing(node, self._module.visible(new, hidden)))
        if any(isinstance(node, ast.ImportFrom) and is_ours(node.module) for node in ast.walk(statement)):
            raise Unexportable(f"`{name}` loads more of s2sgrad as it runs", "Call the derivative instead.")
        text = _TYPING_COMMENT.sub("", scopes.edited(text, edits))
        return text if name is None else re.sub(r"^(def|class) \w+", rf"\1 {name}", text, count=1, flags=re.MULTILINE)


def _unregistered(home: str, text: str) -> str:
    """A definition without the decorators that enter a rule in the registry."""
    (statement,) = ast.parse(text).body
    edits = []
    for decorator in getattr(statement, "decorator_list", ()):
        root = vars(sys.modules[home]).get(next(scopes.free_names(decorator)).id)
        if is_ours(getattr(root, "__module__", None) or getattr(root, "__name__", ""), "rules"):
            edits.append(scopes.Edit((decorator.lineno, 0), (decorator.end_lineno + 1, 0), ""))
    return scopes.edited(text, edits)
