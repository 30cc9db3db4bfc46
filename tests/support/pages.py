"""Run the samples of a page of the manual.

The fence of a block tells what it is:

    python               runs, after the earlier blocks of its page, as one script
    python file=NAME     is written to a file beside that script
    python output        is what the block before it prints; so is `text output`. `...` stands for any text
    python excerpt       stands word for word in the package or its tests
    sh                   its `s2sgrad` commands run, after the script
"""

import doctest
import re
import shlex
import subprocess
import sys

SEPARATOR = "\f"


def blocks_of(page):
    return [(fence.split(), text) for fence, text in re.findall(r"(?ms)^```(.*?)\n(.*?)^```$", page.read_text())]


def run(folder, *command):
    done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_script(folder, blocks):
    """What each block prints, by its position."""
    samples = {position: text for position, (fence, text) in enumerate(blocks) if fence == ["python"]}
    (folder / "sample.py").write_text(f"\nprint(end={SEPARATOR!r})\n".join(samples.values()))
    return dict(zip(samples, run(folder, "sample.py").split(SEPARATOR), strict=True)) if samples else {}


def run_commands(folder, text):
    commands = [shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines()]
    return "".join(run(folder, "-m", *command) for command in commands if command[:1] == ["s2sgrad"])


def outputs_of(page, folder):
    """Run the page in a folder. For each block of output, give its language, what it says, and what was printed."""
    blocks = blocks_of(page)
    for fence, text in blocks:
        if name := next((word.removeprefix("file=") for word in fence if word.startswith("file=")), None):
            (folder / name).write_text(text)
    printed, outputs = run_script(folder, blocks), []
    for position, (fence, text) in enumerate(blocks):
        if fence == ["sh"]:
            printed[position] = run_commands(folder, text)
        elif "output" in fence:
            outputs.append((fence[0], text.strip(), printed[position - 1].strip()))
    return outputs


def agree(said, printed):
    return doctest.OutputChecker().check_output(said, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
