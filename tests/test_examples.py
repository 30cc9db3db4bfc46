"""The examples run from any directory, and give the known answers."""

import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_nile_agrees_with_a_derivative_free_fit(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLES / "nile.py"], cwd=tmp_path, text=True, timeout=300)
    assert output.splitlines()[:2] == ["observation variance: 15098.5", "level variance: 1469.2"]
