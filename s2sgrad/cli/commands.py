"""What each command does."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import pygments
from pygments.formatters import TerminalFormatter
from pygments.lexers import PythonLexer

import s2sgrad
from s2sgrad.cli import ops, targets
from s2sgrad.cli.options import OF_THE_TRANSFORM, parser
from s2sgrad.cli.targets import UsageError
from s2sgrad.derivative import Derivative
from s2sgrad.explain import display
from s2sgrad.export import files

DONE, FAILED, MISUSED, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    given = parser().parse_args(argv)
    command = {"show": _show, "explain": _explain, "export": _export, "ops": _ops}[given.command]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(given, "warning", message)
            status = command(given)
        sys.stdout.flush()
    except s2sgrad.TransformError as error:
        _tell(given, type(error).__name__, error)
        return FAILED
    except BrokenPipeError:  # as after `| head`; Python would complain again on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (UsageError, OSError) as error:
        is_about_file = isinstance(error, OSError) and error.filename is not None
        _tell(given, "error", f"{error.filename}: {error.strerror}" if is_about_file else error)  # type: ignore[union-attr]
        return MISUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    return status


def _show(given: argparse.Namespace) -> int:
    derivative, example = _derivative(given)
    with targets.users_code("the transform"):
        if given.html is None:
            text = derivative.source if example is None else derivative.source_for(*example)
        else:
            text = display.page(derivative._view(example))
    if given.html is None:
        _print_code(given, text)
    elif given.html == Path("-"):
        _print(text)
    else:
        files.write(given.html, text, display.MARKER)
    return DONE


def _explain(given: argparse.Namespace) -> int:
    derivative, example = _derivative(given)
    with targets.users_code("the transform"):
        text = str(derivative.explain(*example or ()))
    _print(f"{text}\n")
    return DONE


def _export(given: argparse.Namespace) -> int:
    path = given.output
    if given.check and path is None:
        raise UsageError("--check needs the file to check: add -o FILE")
    derivative, example = _derivative(given)
    with targets.users_code("the export"):
        text = derivative._export_text(path.stem if path else "", example)
    if path is None:
        _print_code(given, text)
    elif not given.check:
        files.write(path, text)
    elif not files.is_current(path, text):
        _tell(
            given, "stale", f"{path} {'differs from a new export' if path.exists() else 'is missing'}; export it again"
        )
        return FAILED
    return DONE


def _ops(given: argparse.Namespace) -> int:
    lines = ops.search(given.pattern)
    if not lines:
        _tell(given, "not found", f"no op matches {given.pattern!r}; @register_gradient(op) gives one a rule")
        return FAILED
    for name, gap, rest in (line.partition(" ") for line in lines):
        _print(f"{_styled(given, sys.stdout, '1', name)}{gap}{rest}\n")
    return DONE


def _derivative(given: argparse.Namespace) -> tuple[Derivative, tuple[Any, ...] | None]:
    module, function = targets.load(given.target)
    chosen = {name: value for name in OF_THE_TRANSFORM if (value := getattr(given, name)) is not None}
    if "mode" in chosen and given.transform != "jacobian":
        raise UsageError("--mode is for --transform jacobian")
    if "sparse" in chosen and given.transform not in ("jacobian", "hessian"):
        raise UsageError("--sparse is for --transform jacobian or hessian")
    if not isinstance(function, Derivative) or given.transform is not None:
        with targets.users_code("the transform"):
            function = getattr(s2sgrad, given.transform or "grad")(function, **chosen)
    elif chosen:
        raise UsageError(
            f"{given.target} is a derivative already, with options of its own. Name {given.target}.__wrapped__ "
            "to start from its function, or add --transform to differentiate it again."
        )
    assert isinstance(function, Derivative)
    return function, targets.example(given.args, module)


def _is_coloured(given: argparse.Namespace, stream: TextIO) -> bool:
    if given.color != "auto":
        return bool(given.color == "always")
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _styled(given: argparse.Namespace, stream: TextIO, style: str, text: str) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if _is_coloured(given, stream) else text


def _tell(given: argparse.Namespace, kind: str, message: object) -> None:
    print(_styled(given, sys.stderr, "1;31", f"{kind}:"), message, file=sys.stderr)


def _print_code(given: argparse.Namespace, text: str) -> None:
    _print(pygments.highlight(text, PythonLexer(), TerminalFormatter()) if _is_coloured(given, sys.stdout) else text)


def _print(text: str) -> None:
    """Python reads a file as UTF-8, so that is what a redirection gets, whatever the locale."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        sys.stdout.write(text)
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
