"""Make a program that fails as small as it can be. Working on its source takes few compilations."""

import ast
import copy
from dataclasses import replace

from fuzz.judge import judge
from fuzz.oracle import Unfit


def shrink(case, fault, judge=judge):
    """The smallest program found that has a fault of the same kind, and that fault."""
    tried, start, is_last_round = {case.text}, 0, True
    while True:
        for n, tree in enumerate(_simpler(ast.parse(case.text))):
            if n < start or (text := ast.unparse(tree) + "\n") in tried or _may_not_end(tree):
                continue
            tried.add(text)
            try:
                found = judge(replace(case, text=text))
            except Unfit:
                continue
            if found is not None and found.kind == fault.kind:
                case, fault, start, is_last_round = replace(case, text=text), found, n, False
                break
        else:
            if is_last_round:
                return case, fault
            start, is_last_round = 0, True


def _simpler(tree):
    """Change `tree` in one place after another, undoing each change when resumed."""
    for kind in (ast.stmt, ast.expr):
        for parent in list(ast.walk(tree)):
            for field, content in ast.iter_fields(parent):
                items = content if isinstance(content, list) else [content]
                for n, node in enumerate(items):
                    for parts in _replacements(node) if isinstance(node, kind) else ():
                        setattr(parent, field, [*items[:n], *parts, *items[n + 1 :]] if items is content else parts[0])
                        yield tree
                    setattr(parent, field, content)


def _replacements(node):
    if isinstance(node, ast.stmt):
        blocks = [getattr(node, field, []) for field in ("body", "orelse") if not isinstance(node, ast.FunctionDef)]
        return [[], *filter(None, blocks)]
    if isinstance(node, ast.BinOp):
        return [[node.left], [node.right]]
    if isinstance(node, ast.IfExp):
        return [[node.body], [node.orelse]]
    parts = node.args if isinstance(node, ast.Call) else node.values if isinstance(node, ast.BoolOp) else []
    return [[copy.copy(part)] for part in parts]


def _may_not_end(tree):
    """Whether a `while` has lost the counter that bounds it."""

    def is_bounded(loop):
        text = ast.unparse(loop).splitlines()
        if text[0] == "while True:":
            return [line.split()[0] for line in text[2:3]] == ["break"] and "".join(text[3:4]).endswith("+= 1")
        return text[0].startswith("while i") and "".join(text[1:2]).strip() == f"{text[0].split()[1]} += 1"

    return not all(is_bounded(node) for node in ast.walk(tree) if isinstance(node, ast.While))
