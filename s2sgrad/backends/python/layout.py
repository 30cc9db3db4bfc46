"""Break a long statement into lines, inside brackets and at the operators that bind least."""

from __future__ import annotations

import re
from itertools import pairwise

WIDTH = 110
_INDENT = "    "
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"(?<=,) ",
        r" (?=(?:if|else|for) )",
        r" (?=or )",
        r" (?=and )",
        r" (?=[<>=!]= |[<>] )",
        r" (?=[|&^] )",
        r" (?=[-+] )",
        r" (?=[*/@%] )",
    )
]
"""The spaces at which a line may break, the best first."""
_VALUE = re.compile(
    r"(?:for (?P<targets>.*?) in |(?:return|if|elif|while|from \S+ import) |.* \S{0,2}(?<![=!<>])= )(?P<value>.*?):?"
)


def wrapped(line: str) -> list[str]:
    """`line` holds a simple statement, or the header of a compound one."""
    statement = line.lstrip()
    if len(line) <= WIDTH or "#" in _without_strings(statement):
        return [line]
    return _at_brackets(line[: -len(statement)], _parenthesised(statement))


def _without_strings(text: str) -> str:
    return _STRING.sub(lambda string: "_" * len(string[0]), text)


def _outline(text: str) -> str:
    """The text with all that is inside strings and brackets blanked out."""
    outline, depth = [], 0
    for character in _without_strings(text):
        depth = max(depth - (character in ")]}"), 0)
        outline.append("_" if depth else character)
        depth += character in "([{"
    return "".join(outline)


def _parenthesised(statement: str) -> str:
    """The statement with brackets around its longest part, if that has operators or commas at which to break."""
    outline = _outline(statement)
    found = _VALUE.fullmatch(outline)
    if found is None:
        return statement
    start, stop = max(found.span("value"), found.span("targets"), key=lambda span: span[1] - span[0])
    if not any(pattern.search(outline[start:stop]) for pattern in _BREAKS):
        return statement
    return f"{statement[:start]}({statement[start:stop]}){statement[stop:]}"


def _at_brackets(indent: str, text: str) -> list[str]:
    """Open the longest pair of brackets."""
    pairs = list(re.finditer(r"(?<=[(\[{])_+(?=[)\]}])", _outline(text)))
    if len(indent + text) <= WIDTH or not pairs:
        return [indent + text]
    start, stop = max(pairs, key=lambda pair: len(pair[0])).span()
    return [
        *_at_brackets(indent, text[:start]),
        *_at_operators(indent + _INDENT, text[start:stop]),
        *_at_brackets(indent, text[stop:]),
    ]


def _at_operators(indent: str, text: str) -> list[str]:
    """Fill lines with the operands of an expression that stands inside brackets."""
    outline = _outline(text)
    pattern = next((pattern for pattern in _BREAKS if pattern.search(outline)), None)
    if pattern is None:
        return _at_brackets(indent, text)
    cuts = [-1, *(space.start() for space in pattern.finditer(outline)), len(text)]
    filled: list[str] = []
    for start, stop in pairwise(cuts):
        operand = text[start + 1 : stop]
        if filled and len(f"{indent}{filled[-1]} {operand}") <= WIDTH:
            filled[-1] += f" {operand}"
        else:
            filled.append(operand)
    return [
        line
        for row in filled
        for line in ([indent + row] if len(indent + row) <= WIDTH else _at_operators(indent, row))
    ]
