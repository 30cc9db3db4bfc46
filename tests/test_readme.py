import re
import runpy
from pathlib import Path

README = Path(__file__).parents[1] / "README.md"


def test_the_first_example_prints_the_gradient_shown(tmp_path, capsys):
    program, shown = re.findall(r"```python\n(.*?)```", README.read_text(), flags=re.DOTALL)
    script = tmp_path / "readme_example.py"
    script.write_text(program)
    runpy.run_path(str(script))
    assert capsys.readouterr().out.strip() == shown.strip()


def test_every_page_of_the_manual_is_linked():
    linked = set(re.findall(r"\(docs/(\w+\.md)\)", README.read_text()))
    assert linked == {page.name for page in README.with_name("docs").glob("*.md")}
