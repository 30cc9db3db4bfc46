"""The grammar of the command line."""

from __future__ import annotations

import argparse
import ast
from pathlib import Path
from typing import Any

from s2sgrad import __version__

TRANSFORMS = ("grad", "value_and_grad", "vjp", "jvp", "jacobian", "hessian", "hvp")
OF_THE_TRANSFORM = ("wrt", "unconnected_gradients", "has_aux", "backend", "mode", "sparse", "debug")
"""The options that are passed on to the transform, if they are given."""

_EPILOG = """\
examples:
  s2sgrad show model.py:loss --wrt w,b
  s2sgrad explain package.model:loss --backend numba --args "np.ones(3), 0.5"
  s2sgrad export model.py:loss -o loss_gradient.py --args "example()" --check
  s2sgrad ops linalg

exit status:
  0  done
  1  the function cannot be differentiated or exported, the export is stale, or no op matches
  2  the command is wrong, or a file cannot be loaded or written
"""


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="s2sgrad",
        description="Read, explain and export the derivatives of NumPy code.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    main.add_argument("--version", action="version", version=f"s2sgrad {__version__}")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, on_function: bool = True) -> argparse.ArgumentParser:
        parents = [_function_options()] if on_function else []
        added = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", parents=parents)
        colour = "colour the output; by default on a terminal, unless NO_COLOR is set"
        added.add_argument("--color", choices=("auto", "always", "never"), default="auto", help=colour)
        return added

    show = command("show", "print the source of a derivative")
    page = "write a page with the function beside it, to FILE or to standard output"
    show.add_argument("--html", nargs="?", const=Path("-"), type=Path, metavar="FILE", help=page)
    command("explain", "tell which sources are connected, and which loops are compiled")
    export = command("export", "write a derivative as a module that needs no s2sgrad")
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="without it, the module is printed")
    export.add_argument("--check", action="store_true", help="write nothing, and fail if FILE is missing or stale")
    ops = command("ops", "search the registry of ops", on_function=False)
    ops.add_argument("pattern", nargs="?", default="", help="part of a name, or a pattern such as 'numpy.*sum'")
    return main


def _function_options() -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(add_help=False)
    add = options.add_argument
    add("target", metavar="TARGET", help="file.py:function or package.module:function; the module is imported")
    add("--args", metavar="EXPRESSION", help="example arguments, as Python that may use np and the module's names")
    add("--transform", choices=TRANSFORMS, help="default: grad")
    add("--wrt", type=_sources, metavar="SOURCES", help="names or positions, with commas between them; default: 0")
    add("--unconnected-gradients", choices=("none", "zero"), help="what an unconnected source gets; default: none")
    add("--has-aux", action="store_const", const=True, help="the function returns (target, aux)")
    add("--backend", choices=("numpy", "numba"), help="default: numpy")
    add("--mode", choices=("auto", "forward", "reverse"), help="of a Jacobian; default: auto")
    add("--sparse", action="store_const", const=True, help="of a Jacobian or a Hessian")
    add("--debug", action="store_const", const=True, help="stop at the first nan or inf of the backward sweep")
    return options


def _sources(text: str) -> Any:
    """Parse `--wrt` as Python in which names need no quotes: `w`, `0`, `w,b`, `w,` or `[w, 1]`."""

    class Quoted(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Constant(node.id)

    try:
        return ast.literal_eval(Quoted().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError):
        raise argparse.ArgumentTypeError(f"expected names or positions, such as w,b or 0, not {text!r}") from None
