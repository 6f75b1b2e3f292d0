from dmpy_core.cli import app

app(prog_name="dmpy")
