"""Finding the source of a code object, and refusing text that does not match it."""

import ast
import doctest
import gc
import importlib
import importlib.util
import linecache
import os
import py_compile
import subprocess
import sys
import textwrap
import weakref
import zipfile
import zipimport
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gast
import pytest

import s2sgrad
from s2sgrad.errors import Span
from s2sgrad.frontend.source import SourceUnavailable, find_definition, locate

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(s2sgrad.__file__).parent.parent)}
SHOW = """\
from s2sgrad.frontend.source import SourceUnavailable, find_definition
def show(f):
    try:
        d = find_definition(f.__code__, f.__globals__)
        print("found:", d.text(d.node))
    except SourceUnavailable as error:
        print("refused:", error.problem)

"""


def definition(function):
    return find_definition(function.__code__, function.__globals__)


def text(function):
    found = definition(function)
    return found.text(found.node)


def execute(spec):
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=60, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return tmp_path / "model.py"


@pytest.fixture
def load(path):
    def load(source):
        path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
        return execute(importlib.util.spec_from_file_location("model", path))

    return load


def test_nested_decorated_and_recursive_functions(load):
    module = load("""
        import functools
        def outer(a):
            if a:
                @functools.cache
                def inner(x): return inner(x) * outer(a)
            return inner.__wrapped__
        async def later(x): await x
    """)
    assert text(module.outer(1)) == "def inner(x): return inner(x) * outer(a)"
    assert (definition(module.outer(1)).node.lineno, definition(module.outer(1)).node.col_offset) == (6, 8)
    assert isinstance(definition(module.later).node, gast.AsyncFunctionDef)


def test_private_prefix(load):
    module = load("""
        class _Model:
            def method(self): return lambda: super().f(self.__w)
            class Inner:
                def __hidden(self): return self.__hidden
        def plain(self): return self.__w
    """)
    assert definition(module._Model.method).private_prefix == "_Model"
    assert definition(module._Model().method()).private_prefix == "_Model"
    assert definition(module._Model.Inner._Inner__hidden).private_prefix == "_Inner"
    assert definition(module.plain).private_prefix == ""


def test_lambdas_that_share_a_line(load):
    module = load("fs = lambda x: x + 1, lambda x: x + 1.0, lambda x: x + 1, lambda x: lambda x: x")
    assert [definition(f).node.col_offset for f in module.fs] == [5, 22, 41, 58]
    assert text(module.fs[3](0)) == "lambda x: x"


def test_a_lambda_is_not_taken_for_its_default(load):
    module = load("f = lambda g=lambda g: 1: 2")
    assert text(module.f) == "lambda g=lambda g: 1: 2"
    assert text(module.f.__defaults__[0]) == "lambda g: 1"


def test_generator_expressions_that_share_a_line(load):
    module = load("a, b = (y := i for i in [1]), (-i for i in (j for j in [2]))")
    found = [find_definition(generator.gi_code, vars(module)) for generator in (module.a, module.b)]
    assert [each.text(each.node) for each in found] == ["(y := i for i in [1])", "(-i for i in (j for j in [2]))"]


@pytest.mark.parametrize(
    "source",
    [
        b"if 1:\n\tdef f(x):\n\t\treturn '\xc3\xa9', x\n",
        b"def f(x):\r\n    return '\xc3\xa9', x\r\n",
        b"\x0c\n# \x0c \xe2\x80\xa8\ndef f(x):\n    return '\xc3\xa9', x",
        b"\xef\xbb\xbfdef f(x): return '\xc3\xa9', x\n",
        b"# coding: latin-1\ndef f(x):\n    return '\xe9', x\n",
        b"def f(\xce\xb8):\n    return '\xc3\xa9', \xce\xb8\n",
    ],
    ids=["tabs", "crlf", "form feed", "bom", "cookie", "names"],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_encodings_and_line_endings(load, tmp_path, source, zipped):
    if zipped:
        with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
            archive.writestr("model.py", source)
    module = execute(zipimport.zipimporter(str(tmp_path / "models.zip")).find_spec("model")) if zipped else load(source)
    found = definition(module.f)
    string, name = found.node.body[0].value.elts
    span = found.span(name)
    assert found.text(string) == "'é'"
    assert (span.text[span.start : span.end], span.end) == (name.id, len(span.text))


def test_spans(load, path):
    found = definition(load("def f(a, b):\n    return max(a,\n        b)\n").f)
    assert found.span(found.node.body[0].value) == Span(str(path), 2, "f", "    return max(a,", 11, 17)
    assert found.text(found.node.args) == "a, b"
    assert all(found.span(node).text for node in gast.walk(found.node))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("g(\n  a,  # it's first\n  b\n)", "g(a, b)"),
        ("a  +\\\n\tb", "a + b"),
        ("g('a  # b',   \"'\")", "g('a  # b', \"'\")"),
        ("'''a\n  b'''", "'''a\\n  b'''"),
        ("f'{{  {a}'  +  '}'", "f'{{  {a}' + '}'"),
        *([("f'{a['#  b']}'", "f'{a['#  b']}'")] if sys.version_info >= (3, 12) else []),
    ],
)
def test_text_is_one_line(load, source, expected):
    found = definition(load(f"def f():\n return {source}").f)
    assert found.text(found.node.body[0].value) == expected


@pytest.mark.parametrize("moved", [False, True])
def test_nested_code(load, path, moved):
    module = load("""
        def f():
            @staticmethod
            def g(): pass
            class C: pass
            return g, lambda: 1, lambda: 1, [lambda: i for i in "a"][0], (i for i in "a")
            dead = lambda: 3
    """)
    if moved:
        path.write_text("\n\n" + path.read_text().replace("    return", "    # A remark.\n    return"))
    found = definition(module.f)
    g, first, second, third, generator = module.f()
    function, class_, result, dead = found.node.body
    _, *lambdas, listed, generated = result.value.elts
    assert found.nested_code(function) is g.__wrapped__.__code__
    assert found.nested_code(class_).co_name == "C"
    assert found.nested_code(lambdas[0]) is first.__code__
    assert found.nested_code(lambdas[1]) is second.__code__
    assert found.nested_code(listed.value.elt) is third.__code__
    assert found.nested_code(generated) is generator.gi_code
    assert found.nested_code(dead.value) is None


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs PEP 695")
def test_type_parameters(load):
    module = load("def f[T](x: T):\n    def g[U](y: U): return T, U\n    return g")
    found = definition(module.f)
    assert found.nested_code(found.node.body[0]) is module.f(1).__code__
    assert text(module.f(1)) == "def g[U](y: U): return T, U"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x * 2", "x * 3"),
        ("x * 2", "x + 2"),
        ("x * 1", "x * 1.0"),
        ("x * 1", "x * True"),
        ("x * 0.0", "x * -0.0"),
        ("x, (1, 0.0)", "x, (1, -0.0)"),
        ("x in {1, 2}", "x in {1.0, 2}"),
        ("x[1:2]", "x[1.0:2]"),
        ("math.sin(x)", "math.cos(x)"),
        ("x - y", "y - x"),
        ("lambda: x * 2", "lambda: x * 3"),
        ("lambda a=1: a", "lambda a=2: a"),
        ("[i * 2 for i in x]", "[i * 3 for i in x]"),
        ("x", "x +"),
    ],
)
def test_an_edited_function_is_refused(load, path, before, after):
    template = "import math\ndef f(x, y):\n    return {}\n"
    module = load(template.format(before))
    path.write_text(template.format(after))
    with pytest.raises(SourceUnavailable, match="has changed") as caught:
        definition(module.f)
    assert "importlib.reload" in caught.value.advice
    assert locate(module.f.__code__) == Span(str(path), 2, "f")


def test_a_moved_function_is_found(load, path):
    module = load("import math\ndef f(x): return math.sin(x)\ng = lambda x: x * 2\n")
    path.write_text("import math\n\nh = lambda x: x * 3\n" + path.read_text())
    assert locate(module.f.__code__).line == 5
    assert text(module.g) == "lambda x: x * 2"


def test_a_long_file_is_parsed_only_around_the_function(load, path, monkeypatch):
    filler = "def filler(): pass\n\n" * 300
    module = load(f"import math\n{filler}def f(x): return math.sin(x)\n\ndef g():\n return '''\n\nx'''\n\n{filler}")
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda source, *rest: parsed.append(source) or parse(source, *rest))
    assert locate(module.f.__code__) == Span(str(path), 602, "f", "def f(x): return math.sin(x)", 0, 28)
    assert parsed and not any("filler" in source for source in parsed)
    assert definition(module.g).node.body[0].value.value == "\n\nx"


def test_a_reloaded_module_gets_the_new_text(load, path):
    old = load("def f(x, a=1): return x * 2").f
    linecache.getlines(str(path))
    assert text(old) == "def f(x, a=1): return x * 2"
    assert text(load("def f(x, a=1): return x * 3").f) == "def f(x, a=1): return x * 3"
    assert text(load("def f(x, a=2): return x * 2").f) == "def f(x, a=2): return x * 2"
    assert text(old) == "def f(x, a=1): return x * 2"


def test_future_flags(load):
    module = load("from __future__ import annotations\ndef f():\n    def g(x: Missing) -> a.b: pass")
    assert text(module.f) == "def f(): def g(x: Missing) -> a.b: pass"


def test_compiler_warnings_are_not_repeated(load, recwarn):
    module = load("def f(x): return x is 1, '\\d'")
    recwarn.clear()
    assert text(module.f) == "def f(x): return x is 1, '\\d'"
    assert not recwarn


def test_asserts_that_pytest_rewrote():
    def f(x):
        assert x > 0 and os.path.join("a"), "positive"
        return x

    assert "@pytest_ar" in f.__code__.co_names
    assert [type(statement) for statement in definition(f).node.body] == [gast.Assert, gast.Return]
    assert definition(test_asserts_that_pytest_rewrote).nested_code(definition(f).node) is f.__code__


@pytest.mark.parametrize("hook", ["false", "true"])
def test_an_edit_to_a_rewritten_assert_is_refused(tmp_path, hook):
    test = """
        def kept(x): assert x > 1
        def edited(x): assert x > 2
        def test():
            import pathlib
            path = pathlib.Path(__file__)
            path.write_text(path.read_text().replace("x > 2", "x > 3"))
            show(kept), show(edited)
    """
    (tmp_path / "test_edit.py").write_text(SHOW + textwrap.dedent(test))
    options = ["-s", "--disable-plugin-autoload", "-o", f"enable_assertion_pass_hook={hook}"]
    output = python("-m", "pytest", *options, cwd=tmp_path)
    assert "found: def kept(x): assert x > 1" in output
    assert "refused: the source of `edited` has changed" in output


@pytest.mark.parametrize("options", ["-O", "-OO", "-X no_debug_ranges", "-m trace --count -C ."])
def test_interpreter_options(path, options):
    path.write_text(SHOW + "def f(x): 'Doc.'; assert x\nf(1)\nshow(f)\nshow((lambda: 1, lambda: 2)[1])")
    output = python(*options.split(), path, cwd=path.parent)
    assert output == "found: def f(x): 'Doc.'; assert x\nfound: lambda: 2\n"


def test_text_registered_in_linecache(monkeypatch):
    source, namespace = "def f(x):\n    return -x", {}
    monkeypatch.setitem(linecache.cache, "<made>", (len(source), None, source.splitlines(), "<made>"))
    exec(compile(source, "<made>", "exec"), namespace)
    assert text(namespace["f"]) == "def f(x): return -x"


def test_doctest():
    example = ">>> def f(x):\n...     return -x\n>>> text(f)\n'def f(x): return -x'"
    test = doctest.DocTestParser().get_doctest(example, {"text": text}, "example", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(test) == (0, 2)


def test_exec_keeps_no_source():
    function = eval("lambda x: x")
    with pytest.raises(SourceUnavailable) as caught:
        definition(function)
    assert caught.value.problem == "the source of `<lambda>` was not kept"
    assert "in a file" in caught.value.advice
    assert locate(function.__code__) == Span("<string>", 1, "<lambda>")


def test_a_pyc_file_is_not_enough(path):
    path.write_text("def f(x): return x")
    compiled = py_compile.compile(path, path.with_suffix(".pyc"))
    path.unlink()
    with pytest.raises(SourceUnavailable, match="cannot be read"):
        definition(execute(importlib.util.spec_from_file_location("model", compiled)).f)


def test_command_line_prompt_and_standard_input():
    program = SHOW + "import math; f = lambda x: math.sin(x)\nshow(f)\n"
    refused = "refused: the source of `<lambda>` was not kept\n"
    expected = "found: lambda x: math.sin(x)\n" if sys.version_info >= (3, 13) else refused
    assert python("-c", program) == expected
    assert python("-i", input=program) == expected
    assert python("-", input=program) == refused


def test_jupyter_cells(tmp_path):
    manager = pytest.importorskip("jupyter_client.manager")
    pytest.importorskip("ipykernel")
    cells = {
        "import math\ndef f(x): return math.sin(x)\nshow(f)": "def f(x): return math.sin(x)",
        "\n\n%precision 3\ndef f(x): return x + 1\nshow(f)": "def f(x): return x + 1",
        "import asyncio\nawait asyncio.sleep(0)\nshow(lambda x: x + 2)": "lambda x: x + 2",
        "%%time\ndef f(x): return x + 3\nshow(f)": "def f(x): return x + 3",
        "%%time\nimport math\ng = lambda x: math.cos(x)\nshow(g)": "lambda x: math.cos(x)",
        "%time show(lambda x: x + 4)": "lambda x: x + 4",
    }
    kernel, client = manager.start_new_kernel(env={**ENVIRONMENT, "IPYTHONDIR": str(tmp_path)})
    try:
        client.execute_interactive(SHOW, timeout=60)
        for cell, expected in cells.items():
            messages = []
            client.execute_interactive(cell, output_hook=messages.append, timeout=60)
            assert f"found: {expected}\n" in "".join(message["content"].get("text", "") for message in messages)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_equal_code_objects_are_cached_apart(load):
    first = load("def f(x): return x  # first").f
    found = definition(first)
    second = load("def f(x): return x  # second").f
    assert first.__code__ == second.__code__
    assert definition(first) is found
    assert locate(second.__code__).text.endswith("# second")


def test_the_cache_lets_go_of_code(path):
    path.write_text("def f(x): return lambda: x")
    found = find_definition(compile(path.read_text(), path, "exec").co_consts[0], {})
    references = weakref.ref(found.code), weakref.ref(found.node)
    del found
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_threads_share_one_definition(load):
    functions = load("fs = [\n" + "".join(f"lambda x: x + {n},\n" for n in range(20)) + "]").fs
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(definition, [function for function in functions for _ in range(8)]))
    assert len(set(found)) == 20
    assert [each.node.body.right.value for each in found[::8]] == list(range(20))
