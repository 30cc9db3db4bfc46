"""Errors that point at the user's line."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Span:
    """A stretch of one source line. Columns count characters, and `text` is the whole line."""

    file: str
    line: int
    function: str
    text: str = ""
    start: int = 0
    end: int = 0

    def render(self, *, caret: bool) -> str:
        """The span as Python prints a frame of a traceback."""
        lines = [f'  File "{self.file}", line {self.line}, in {self.function}']
        code = self.text.strip()
        if code:
            lines.append(f"    {code}")
            indent = len(self.text) - len(self.text.lstrip())
            if caret:
                marked = self.text[self.start : self.end] if self.end > self.start else code
                lines.append("    " + " " * _width(self.text[indent : self.start]) + "^" * _width(marked))
        return "\n".join(lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


@dataclass(frozen=True)
class Origin:
    """Where an operation was written, and the calls that led there."""

    span: Span
    caller: Origin | None = None

    def spans(self) -> list[Span]:
        """The outermost call first."""
        spans: list[Span] = []
        origin: Origin | None = self
        while origin is not None:
            spans.append(origin.span)
            origin = origin.caller
        return spans[::-1]


GENERATED = "<s2sgrad "
"""How the file names of generated code start."""
ORIGINS: dict[str, list[Origin | None]] = {}
"""For each generated file, the user's line behind each of its lines."""


def is_installed_file(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def origin_at(span: Span, caller: Origin | None) -> Origin:
    """A line of generated code stands for the user's line that it comes from."""
    lines = ORIGINS.get(span.file)
    if lines is None:
        return Origin(span, caller)
    behind = next(filter(None, lines[span.line - 1 :: -1]), None) or next(filter(None, lines), None)
    for each in behind.spans() if behind else ():
        caller = Origin(each, caller)
    return caller or Origin(span)


@dataclass(frozen=True)
class Diagnostic:
    """One reason why a function cannot be differentiated."""

    problem: str
    origin: Origin
    advice: str = field(compare=False)
    op: str | None = None
    """The name of the op, when the problem is that it has no rule."""
    is_certain: bool = field(default=False, compare=False)
    """Whether it holds for any arguments, so that the decorator reports it. Any other waits for the first call."""

    def render(self) -> str:
        *callers, last = self.origin.spans()
        frames = [span.render(caret=False) for span in callers] + [last.render(caret=True)]
        advice = [textwrap.fill(line, 100, break_on_hyphens=False) for line in self.advice.splitlines()]
        return "\n".join([*frames, *advice])


class TransformError(Exception):
    """A function cannot be differentiated as written.

    Attributes
    ----------
    file : str
        The file of the first reason. If that lies in an installed package, the file that calls the package.
    line : int
        Its line.

    Examples
    --------
    >>> def f(x):
    ...     return eval("x * x")
    >>> try:
    ...     grad(f)
    ... except TransformError as error:
    ...     print(error.line)
    2
    """

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics
        spans = diagnostics[0].origin.spans()
        span = next((each for each in reversed(spans) if not is_installed_file(each.file)), spans[-1])
        self.file, self.line = span.file, span.line

    def __str__(self) -> str:
        if len(self.diagnostics) == 1:
            return f"{self.diagnostics[0].problem}\n\n{self.diagnostics[0].render()}"
        parts = [
            f"({n}) {diagnostic.problem}\n{diagnostic.render()}" for n, diagnostic in enumerate(self.diagnostics, 1)
        ]
        return "\n\n".join([self._headline(), *parts])

    def _headline(self) -> str:
        return f"{len(self.diagnostics)} things cannot be differentiated"


class NoGradientError(TransformError, LookupError):
    """An op with no rule lies on a path from a source to the target.

    Examples
    --------
    >>> from scipy import special
    >>> try:
    ...     grad(lambda x: special.struve(0, x))
    ... except NoGradientError as error:
    ...     print(str(error).splitlines()[0])
    gradient registry has no entry for: scipy.special.struve
    """

    def _headline(self) -> str:
        return no_entry(*dict.fromkeys(diagnostic.op for diagnostic in self.diagnostics if diagnostic.op))


class NonDifferentiableWarning(UserWarning):
    """A source is an integer, a Boolean or text, so its gradient is `None`.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", NonDifferentiableWarning)
    ...     print(grad(lambda n: 2.0 * n)(3))
    None
    """


class KernelWarning(UserWarning):
    """A kernel fails through a fault of s2sgrad's. Its statements run in Python, so the results are right.

    Examples
    --------
    To make it an error, so that a slow fallback cannot pass unnoticed:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", KernelWarning)
    ...     grad(lambda x: x * x)(3.0)
    6.0
    """


def no_entry(*ops: str) -> str:
    return f"gradient registry has no entry for: {', '.join(ops)}"


def refusal(diagnostics: Iterable[Diagnostic]) -> TransformError:
    """One error for all the diagnostics. A line reached through several calls is listed once."""
    distinct: dict[tuple[str, Span], Diagnostic] = {}
    for diagnostic in diagnostics:
        distinct.setdefault((diagnostic.problem, diagnostic.origin.span), diagnostic)
    kind = NoGradientError if any(diagnostic.op for diagnostic in distinct.values()) else TransformError
    return kind(*distinct.values())


class Refusal(BaseException):
    """Raised inside generated code, and turned into a `TransformError` at the user's line on its way out.

    It is no `Exception`, so that a handler in the user's function does not swallow it.
    """

    def __init__(self, problem: str, advice: str, op: str | None = None) -> None:
        super().__init__(problem, advice, op)
        self.problem, self.advice, self.op = problem, advice, op
