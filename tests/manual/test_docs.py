"""The samples in the README and the manual run, and print what the pages say."""

import re
from pathlib import Path

import pytest
from support.pages import agree, blocks_of, outputs_of

import s2sgrad

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_samples(page, tmp_path):
    for _, said, printed in outputs_of(page, tmp_path):
        assert agree(said, printed), printed
    for fence, text in blocks_of(page):
        if "excerpt" in fence:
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
