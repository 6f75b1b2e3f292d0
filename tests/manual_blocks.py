"""Finding and running the blocks of code in a page of the manual."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def blocks(page, *kinds):
    """The page's fenced blocks in these languages, each as its language and its code."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(kind, code) for kind, code in found if kind in kinds]


def program(page):
    """The page's Python blocks, one after the other."""
    return "\n\n".join(code for _, code in blocks(page, "python"))


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]
    return done.stdout


def run_beside_the_example(code, folder):
    run([BIN / "dmpy", "init", "."], folder)
    (folder / "page.py").write_text(code)
    run([sys.executable, "page.py"], folder)


def follow_tutorial(page, folder):
    """Save each block that starts with a file's name, run the others, and give the last output."""
    for kind, code in blocks(page, "bash", "python", "yaml"):
        if saved := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            (folder / saved[1]).write_text(code)
        else:
            shown = run(["bash", "-ec", code] if kind == "bash" else ["python", "-c", code], folder)
    return shown
