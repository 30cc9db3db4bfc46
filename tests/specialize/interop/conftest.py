import importlib
import sys
import textwrap

import pytest

_HEADER = """\
import collections, contextlib, dataclasses, functools, inspect, sys, threading
import numpy as np
from scipy import linalg, special
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a module into a folder named as pip's are, and imports it."""
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)

    def write(text):
        (folder / "published.py").write_text(_HEADER + textwrap.dedent(text))
        return importlib.import_module("published")

    yield write
    sys.modules.pop("published", None)
