"""The page that shows a function beside its derivative."""

import html.parser
import runpy

import numpy as np

from s2sgrad import grad, jvp
from s2sgrad.explain import display


def helper(z):
    return np.sin(z) * z


def loss(w, cutoff):
    scaled = 2.0 * w
    return np.sum(helper(scaled) * (w > cutoff))


class Page(html.parser.HTMLParser):
    """Its rows, by pane, as (classes, text); and all its tags and text."""

    def __init__(self, text):
        super().__init__()
        self.rows, self.tags, self.text, self.marked = {"function": [], "derivative": []}, set(), "", []
        self._pane = self._row = self._classes = None
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._classes = dict(attributes).get("class", "").split()
        if "pane" in self._classes:
            self._pane = self.rows[self._classes[1]]
        elif "line" in self._classes:
            self._row = [set(self._classes[1:]), ""]
            self._pane.append(self._row)

    def handle_endtag(self, tag):
        self._classes = None
        if tag == "div":
            self._row = None

    def handle_data(self, text):
        self.text += text
        self.marked += [text] * (self._classes == ["unconnected"])
        if self._row:
            self._row[1] += text

    def linked_to(self, statement):
        (classes,) = [classes for classes, text in self.rows["function"] if statement in text]
        keys = {f"g{each[1:]}" for each in classes}
        return "\n".join(text for classes, text in self.rows["derivative"] if keys & classes)


def test_a_notebook_shows_the_function_its_helpers_and_all_of_the_source():
    derivative = grad(loss)
    page = Page(derivative._repr_html_())
    assert [text for _, text in page.rows["derivative"]] == derivative.source.splitlines()
    assert [text for _, text in page.rows["function"] if "def " in text] == ["def loss(w, cutoff):", "def helper(z):"]
    assert "script" not in page.tags


def test_matching_lines_are_linked():
    for transform in (grad, jvp):
        page = Page(display.page(transform(loss)._view(None)))
        assert "np.cos" in page.linked_to("np.sin(z)")
        assert "np.cos" in page.linked_to("helper(scaled)")
        assert "np.cos" not in page.linked_to("scaled = ")
        assert "2.0" in page.linked_to("scaled = ")


def test_unconnected_sources_are_marked():
    for example in (None, (np.ones(2), 0.5)):
        page = Page(display.page(grad(loss, wrt=("w", "cutoff"))._view(example)))
        assert set(page.marked) == {"cutoff"}
        assert "cutoff is unconnected" in page.text
        assert [text for classes, text in page.rows["function"] if "cut" in classes] == [
            "    return np.sum(helper(scaled) * (w > cutoff))"
        ]


def test_the_users_text_stays_text(tmp_path):
    hostile = "</script></style></title><img src=x onerror='alert(1)'>\"&amp;"
    path = tmp_path / "a\"'<b>\n&.py"
    path.write_text(f"def f(p):\n    '''{hostile}\n    '''\n    return p[{hostile!r}] ** 2  # {hostile}\n")
    function = runpy.run_path(str(path))["f"]
    function.__name__ = hostile
    page = Page(display.page(grad(function, wrt={hostile: 0})._view(({hostile: 1.0, f"{hostile}2": 1.0},))))
    assert page.tags <= {"html", "head", "meta", "title", "body", "div", "style", "span", "p", "b", "code"}
    assert [text for _, text in page.rows["function"]] == path.read_text().splitlines()
    assert path.name in page.text


def test_a_file_that_has_changed_is_not_shown_as_the_function(tmp_path):
    path = tmp_path / "model.py"
    path.write_text("def f(x):\n    return x * x\n")
    derivative = grad(runpy.run_path(str(path))["f"])
    path.write_text("def f(x):\n    return x + 100\n")
    assert [text for _, text in Page(derivative._repr_html_()).rows["function"]] == ["def f(x):", "    return x * x"]


def test_an_op_has_a_page_too():
    assert "np.cos" in Page(grad(np.sin)._repr_html_()).text
