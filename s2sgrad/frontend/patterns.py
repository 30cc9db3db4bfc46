"""Lower the patterns of `match` to tests and assignments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import gast

from s2sgrad.frontend.expressions import lower
from s2sgrad.frontend.language import Literal, Operand
from s2sgrad.frontend.writer import Syntax, Writer
from s2sgrad.ir import syntax
from s2sgrad.rules.python.containers import as_built_in
from s2sgrad.runtime import python

Then = Callable[[], object]
Part = tuple[Syntax, Callable[[], Operand] | None, Callable[[], Operand]]
"""A pattern, the test that its subject exists, and its subject."""


def _is_wildcard(pattern: Syntax) -> bool:
    return isinstance(pattern, (gast.MatchStar, gast.MatchAs)) and pattern.name is None


def match(w: Writer, pattern: Syntax, subject: Operand, then: Then) -> None:
    """Write `then` where the subject has matched. A failure falls through."""

    def provided(test: Operand, then: Then) -> None:
        w.branch(pattern, w.call(pattern, syntax.is_true, test), then)

    def match_all(parts: list[Part], then: Then) -> None:
        if not parts:
            then()
            return
        inner, exists, fetch = parts[0]

        def descend() -> None:
            match(w, inner, fetch(), lambda: match_all(parts[1:], then))

        if exists is None:
            descend()
        else:
            provided(exists(), descend)

    def on_subject(function: object, *args: Operand) -> Callable[[], Operand]:
        return partial(w.call, pattern, function, subject, *args)

    match pattern:
        case gast.MatchValue():
            provided(w.call(pattern, operator.eq, subject, lower(w, pattern.value)), then)
        case gast.MatchSingleton():
            provided(w.call(pattern, operator.is_, subject, Literal(pattern.value)), then)
        case gast.MatchAs(pattern=None) | gast.MatchStar():
            if pattern.name is not None:
                w.assign_name(pattern, pattern.name, subject)
            then()
        case gast.MatchAs():
            name = gast.copy_location(gast.MatchAs(None, pattern.name), pattern)
            match(w, pattern.pattern, subject, partial(match, w, name, subject, then))
        case gast.MatchOr():
            matched = w.fresh()
            w.assign(pattern, matched, Literal(False))
            for option in pattern.patterns:
                attempt = partial(match, w, option, subject, lambda: w.assign(pattern, matched, Literal(True)))
                w.branch(pattern, w.read(pattern, matched), list, attempt)
            w.branch(pattern, w.read(pattern, matched), then)
        case gast.MatchSequence():
            count = Literal(len(pattern.patterns))
            star = Literal(next((i for i, p in enumerate(pattern.patterns) if isinstance(p, gast.MatchStar)), None))

            def match_items() -> None:
                items = w.call(pattern, syntax.unpack, subject, count, star)
                item = partial(w.call, pattern, operator.getitem, items)
                match_all([(p, None, partial(item, Literal(i))) for i, p in enumerate(pattern.patterns)], then)

            def pick_items() -> None:
                """Around `*_`, Python subscripts the subject instead of unpacking it."""
                places = [i if i < star.value else i - count.value for i in range(count.value)]
                parts: list[Part] = [
                    (p, None, partial(pick, i))
                    for i, p in zip(places, pattern.patterns, strict=True)
                    if not _is_wildcard(p)
                ]
                match_all(parts, then)

            def pick(place: int) -> Operand:
                index = (
                    Literal(place)
                    if place >= 0
                    else w.call(pattern, operator.add, w.call(pattern, len, subject), Literal(place))
                )
                return w.call(pattern, operator.getitem, subject, index)

            skips = star.value is not None and _is_wildcard(pattern.patterns[star.value])
            provided(w.call(pattern, python.fits_sequence, subject, count, star), pick_items if skips else match_items)
        case gast.MatchMapping():
            keys = [lower(w, key) for key in pattern.keys]
            entries = w.call(pattern, as_built_in, subject)  # Python asks `get`, and never `__getitem__`
            parts: list[Part] = [
                (
                    inner,
                    partial(w.call, pattern, operator.contains, entries, key),
                    partial(w.call, pattern, operator.getitem, entries, key),
                )
                for key, inner in zip(keys, pattern.patterns, strict=True)
            ]

            def bind_rest() -> None:
                if pattern.rest is not None:
                    rest = w.call(pattern, dict, subject)
                    for key in keys:
                        w.call(pattern, operator.delitem, rest, key)
                    w.assign_name(pattern, pattern.rest, rest)
                then()

            provided(w.call(pattern, python.is_mapping, subject), lambda: match_all(parts, bind_rest))
        case gast.MatchClass():
            cls = lower(w, pattern.cls)
            parts = [
                (inner, None, on_subject(python.positional_part, cls, Literal(position)))
                for position, inner in enumerate(pattern.patterns)
            ] + [
                (inner, on_subject(hasattr, Literal(name)), on_subject(getattr, Literal(name)))
                for name, inner in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
            ]
            provided(w.call(pattern, isinstance, subject, cls), lambda: match_all(parts, then))
