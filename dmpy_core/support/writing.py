"""How files are written: whole or not at all, and every table in one form."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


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


def write_table(table: "pd.DataFrame", path: Path) -> None:
    """Write a TSV file, with 10 significant digits and n/a for a missing value."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table.copy(deep=False)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype == "float64":  # several times faster than pandas's own formatting
            table.isetitem(position, [f"{x:.10g}" if x == x else "n/a" for x in column.tolist()])
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.10g")
