"""The `dmpy` command."""

from dmpy_core.cli.commands import app

__all__ = ["app"]
