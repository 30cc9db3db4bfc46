"""The examples run from any directory, and give the known answers."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_nile_agrees_with_a_derivative_free_fit(tmp_path):
    output = subprocess.check_output([sys.executable, EXAMPLES / "nile.py"], cwd=tmp_path, text=True, timeout=300)
    assert output.splitlines()[:2] == ["observation variance: 15098.5", "level variance: 1469.2"]


def test_wave_inversion_recovers_most_of_the_map_and_plots_it(tmp_path):
    command = [
        sys.executable,
        "-W",
        "error::UserWarning",
        EXAMPLES / "wave_inversion.py",
        "--size=20",
        "--iterations=25",
    ]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert int(re.search(r"(\d+)% of the first guess", output)[1]) < 40
    assert (tmp_path / "wave_inversion.png").read_bytes().startswith(b"\x89PNG")
