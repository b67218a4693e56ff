"""The `rllib-ntk` command."""

from rllib_ntk.cli.commands import app, main

__all__ = ["app", "main"]
