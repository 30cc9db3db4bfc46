"""The module that an export is, while it is put together: its names, imports and definitions."""

from __future__ import annotations

import ast
import builtins
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable

from s2sgrad.backends.python.layout import wrapped
from s2sgrad.backends.python.names import is_name
from s2sgrad.backends.python.references import import_lines
from s2sgrad.errors import Origin


class Unexportable(Exception):
    """Something that the derivative needs cannot be had without s2sgrad, or outside this process."""

    def __init__(self, problem: str, advice: str, origin: Origin | None = None) -> None:
        super().__init__(problem, advice)
        self.problem, self.advice, self.origin = problem, advice, origin


def block(lines: Iterable[str]) -> str:
    return "\n".join(part for line in lines for part in wrapped(line))


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, str] = {}
        """The generated functions, by name."""
        self.values: list[str] = []
        """Assignments, each after those that it uses."""
        self._imports: dict[str, list[str]] = {}
        self._names: dict[Hashable, str] = {}
        self._taken = set(vars(builtins))

    def fresh(self, hint: str, avoid: Collection[str] = ()) -> str:
        """A name of its own. One that starts with two underscores would change inside a class."""
        hint = hint.strip("_") if hint.startswith("__") else hint
        hint = hint if is_name(hint) else "constant"
        options = itertools.chain([hint], (f"{hint}_{n}" for n in itertools.count(1)))
        name = next(option for option in options if option not in self._taken and option not in avoid)
        self._taken.add(name)
        return name

    def once(self, key: Hashable, hint: str, define: Callable[[str], object]) -> str:
        """The name of something that `define` adds to the module when it is first asked for."""
        if key not in self._names:
            self._names[key] = self.fresh(hint)
            define(self._names[key])
        return self._names[key]

    def assigned(self, key: Hashable, hint: str, expression: Callable[[], str]) -> str:
        return self.once(key, hint, lambda name: self._assign(name, expression()))

    def _assign(self, name: str, expression: str) -> None:
        self.values.append(block([f"{name} = {expression}"]))

    def imported(
        self, source: str, original: str, hint: str | None = None, into: dict[str, list[str]] | None = None
    ) -> str:
        """`from source import original`, or with no source, `import original`; at the top, unless `into` is given."""
        imports = self._imports if into is None else into

        def add(name: str) -> None:
            imports.setdefault(source, []).append(original if name == original else f"{original} as {name}")

        return self.once((source, original), hint or original, add)

    def load(self, module: str) -> None:
        """`import package.module`, for what reaches it through the name of the package."""
        self._imports.setdefault("", []).append(module)

    def visible(self, expression: str, hidden: Collection[str]) -> str:
        """`expression`, or another name for it if a function's own variables hide what it mentions."""
        mentioned = [node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)]
        if all(name not in hidden for name in mentioned):
            return expression
        if self._names.get(expression) in (None, *hidden):
            self._names[expression] = self.fresh(expression.rpartition(".")[2], avoid=hidden)
            self._assign(self._names[expression], expression)
        return self._names[expression]

    def keep_imports(self, names: Collection[str]) -> None:
        """Drop those that bind none of these names."""
        for source, lines in list(self._imports.items()):
            lines[:] = [line for line in lines if line.split()[-1].partition(".")[0] in names]
            if not lines:
                del self._imports[source]

    @property
    def packages(self) -> set[str]:
        modules = [*filter(None, self._imports), *(line.split()[0] for line in self._imports.get("", ()))]
        return {module.partition(".")[0] for module in modules}

    def header(self) -> str:
        return block(import_lines(self._imports))
