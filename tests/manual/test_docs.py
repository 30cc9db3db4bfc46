"""The samples in the README and the manual run, and print what the pages say.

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
from pathlib import Path

import pytest

import s2sgrad

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples(page, tmp_path):
    blocks = blocks_of(page)
    for fence, text in blocks:
        if name := next((word.removeprefix("file=") for word in fence if word.startswith("file=")), None):
            (tmp_path / name).write_text(text)
    printed = run_script(tmp_path, blocks)
    for position, (fence, text) in enumerate(blocks):
        if fence == ["sh"]:
            printed[position] = run_commands(tmp_path, text)
        elif "output" in fence:
            got, flags = printed[position - 1].strip(), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(text.strip(), got, flags), got
        elif "excerpt" in fence:
            files = [*ROOT.glob("s2sgrad/**/*.py"), *ROOT.glob("tests/**/*.py")]
            assert any(text in file.read_text() for file in files), text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_of_the_manual_is_linked():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)[#)]", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in s2sgrad.__all__ if not re.search(rf"`@?{name}\b", reference)] == []
