"""`python -m dmpy_core.cli` is the `dmpy` command."""

from dmpy_core.cli import app

app(prog_name="dmpy")
