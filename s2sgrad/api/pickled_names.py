"""Open the pickles that name a public function or class by a module that it has since left.

A function of a script is pickled by value, together with the globals that it uses. If one of those is `grad` or
`GradientTape`, the pickle holds the module that defined it at the time.
"""

from __future__ import annotations

import sys

from s2sgrad.api import checking, function, transforms
from s2sgrad.runtime import gradient_tape

FORMER_HOMES = {
    "s2sgrad.checking": checking,
    "s2sgrad.runtime.tapes": gradient_tape,
    "s2sgrad.tapes": function,
    "s2sgrad.transforms": transforms,
}


def install() -> None:
    sys.modules.update(FORMER_HOMES)
