"""How files are written: whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def remove(path: Path) -> None:
    """Delete a file, a link or a whole folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def appearing_whole(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which is renamed to `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        remove(partial)


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON, whole or not at all."""
    with appearing_whole(path) as partial:
        partial.write_text(json.dumps(content, indent=1), encoding="utf-8")
