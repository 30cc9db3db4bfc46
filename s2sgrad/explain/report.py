"""What `.explain` returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from s2sgrad.errors import Origin
from s2sgrad.explain.causes import Verdict
from s2sgrad.explain.connectivity import Cause, Connected

_MOST_NAMES = 4
_ITERATION = (
    "    ends by a test of a source. Its derivative is that of the steps that ran, which may not have converged\n"
    "    when the value has. If it solves an equation, mark its function with @implicit(residual)."
)


@dataclass(frozen=True)
class Connection:
    """One leaf of a source. Unless it is always connected, it has a cause, which lies at `file` and `line`."""

    name: str
    connected: Connected
    """Equal to "always", "never" or "on some paths"."""
    cause: Cause | None = None
    """Equal to a fixed phrase, such as "stop_gradient"; docs/from-tensorflow.md lists them."""
    why: str | None = None
    file: str | None = None
    line: int | None = None
    origin: Origin | None = field(default=None, repr=False, compare=False)
    """The same place, with the calls that led there."""

    @classmethod
    def of(cls, verdict: Verdict) -> Connection:
        reason = verdict.reason
        if reason is None:
            return cls(verdict.name, verdict.connected)
        file, line = (reason.origin.span.file, reason.origin.span.line) if reason.origin else (None, None)
        return cls(verdict.name, verdict.connected, reason.cause, reason.why, file, line, reason.origin)


class Findings(NamedTuple):
    verdicts: Sequence[Verdict]
    iterations: Sequence[Origin]


class Explanation:
    """A report to print, and to read: `sources` has a `Connection` for each leaf, which `explanation[name]` finds."""

    def __init__(self, name: str, backend: str, loops: Sequence[Any] | None, findings: Findings) -> None:
        verdicts = findings.verdicts
        self.iterations = findings.iterations
        """The places of the loops whose end depends on a source."""
        self._name, self._backend = name, backend
        self._asked = [verdict.asked for verdict in verdicts]
        self.sources = [Connection.of(verdict) for verdict in verdicts]
        reports = (loop.tried() for loop in loops or ())
        self.loops = None if loops is None else [each for each in reports if each.is_loop or not each.compiled]
        """What became of each loop on Numba, if there were arguments: its `origin`, `compiled` and `reason`."""

    def __getitem__(self, name: str) -> Connection:
        found = next((source for source in self.sources if source.name == name), None)
        if found is None:
            raise KeyError(f"{name!r} is no source; there are: {', '.join(source.name for source in self.sources)}")
        return found

    def __str__(self) -> str:
        parts = []
        for asked, pairs in groupby(zip(self._asked, self.sources, strict=True), key=lambda pair: pair[0]):
            heading = [] if asked is None else [f"For line {asked.span.line}, {asked.span.text.strip()}"]
            alike = defaultdict(list)
            for _, source in pairs:
                alike[source.connected, source.why, source.origin].append(source)
            parts.append("\n".join([*heading, *map(_paragraph, alike.values())]))
        parts += [f"{origin.span.render(caret=False)}\n{_ITERATION}" for origin in self.iterations]
        return "\n\n".join([*parts, self._loop_report()])

    __repr__ = __str__

    def _loop_report(self) -> str:
        if self._backend == "numpy":
            return f'`{self._name}` runs in Python and NumPy. With backend="numba", its scalar loops are compiled.'
        if self.loops is None:
            return f"Which loops of `{self._name}` are compiled depends on the arguments: pass them to `explain`."
        if not self.loops:
            return f"`{self._name}` has no loop to compile, and runs in NumPy."
        return "\n".join(
            f"{loop.origin.span.render(caret=False)}\n"
            f"    {'is compiled' if loop.compiled else f'stays in Python: {loop.reason}'}"
            for loop in self.loops
        )


def _paragraph(sources: Sequence[Connection]) -> str:
    """One paragraph for leaves of which the same is true."""
    first, names = sources[0], [f"`{source.name}`" for source in sources]
    if len(names) > _MOST_NAMES:
        names = [names[0], f"{len(names) - 2} more", names[-1]]
    subject = f"{names[0]} is" if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]} are"
    state = "connected only on some paths" if first.connected == Connected.SOMETIMES else f"{first.connected} connected"
    if first.why is None:
        return f"{subject} {state}."
    *callers, last = first.origin.spans() if first.origin else [None]
    frames = [span.render(caret=span is last) for span in (*callers, last) if span is not None]
    why = first.why if len(sources) == 1 else f"for each, {first.why}"
    return "\n".join([f"{subject} {state}: {why}.", *frames])
