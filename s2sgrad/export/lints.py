"""The rules of style from which an export is exempt. Each is named only if the text holds what it is about."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

_ON_PURPOSE = {
    r"(\b[\w.]+) [!=]= \1\b": "PLR0124",  # a test for `nan`
    r"\bexcept (Base)?Exception\b": "BLE001 S110",
    r"isinstance.*:\n(.*\n)? +raise (?!TypeError)": "TRY004",
    r'"\n +f?"': "ISC004",
    r"^ *(from \S+ import|import (?!numpy as np|math$))": "F402 I001",  # each project sorts imports its own way
    r"^.{121}": "E501",
}
_OF_GENERATED_CODE = {
    r"# only for|^ *[\w.]+(\[.*\])?$": "B018",
    r"\bif ": "PLR0133 PLR1730 RUF034 SIM102 SIM108 SIM114 SIM201 SIM202 SIM210 SIM211 SIM300 SIM401",
    r"\bfor ": "B007 B020 B023 B905 PERF402 PLR1704 SIM113",
    r"return None$": "PLR1711 RET501",
    r"\b[gs]etattr\(": "B009 B010",
    r"\btry:": "B904 F841",
    r"\braise ": "TRY002",
    r"\.(format|join)\(|\" % ": "FLY002 UP031 UP032",
    r"\b(logging|warnings)\.": "B028 LOG015",
    r"\b[lIO]\b": "E741",
    r"\w, \w+ = ": "RUF059",
}
"""It has the user's names and habits, and keeps the order in which their code runs."""


def exemptions(generated: Iterable[str], rest: Iterable[str]) -> str:
    """As comments for Ruff, whose RUF100 would object to those that turn out not to be needed."""
    own = re.sub(r"^ *# .*$", "", "\n".join(generated), flags=re.MULTILINE)
    codes = {*_due(_ON_PURPOSE, "\n".join([own, *rest])), *_due(_OF_GENERATED_CODE, own)}
    lines = textwrap.wrap(", ".join(["RUF100", *sorted(codes)]), 100)
    return "\n".join(f"# ruff: noqa: {line.rstrip(',')}" for line in lines)


def _due(rules: Mapping[str, str], text: str) -> Iterator[str]:
    for pattern, codes in rules.items():
        if re.search(pattern, text, re.MULTILINE):
            yield from codes.split()
