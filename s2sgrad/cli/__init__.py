"""The command line."""

from s2sgrad.cli.commands import main

__all__ = ["main"]
