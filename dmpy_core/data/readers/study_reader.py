"""All of a study's files as one table of text, with checksums."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dmpy_core.data import limits
from dmpy_core.data.columns import fold
from dmpy_core.data.notes import Notes
from dmpy_core.data.readers.sources import Source
from dmpy_core.data.readers.tables import read_cells
from dmpy_core.data.roles import LINE, SOURCE
from dmpy_core.data.saving import unguarded
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.values import loose_id
from dmpy_core.errors import DataError, listing


class Reader:
    """Reads a study's files, and keeps the checksum and the column names of each."""

    def __init__(self, settings: DataSettings, notes: Notes) -> None:
        self.settings = settings
        self.notes = notes
        self.checksums: dict[Path, str] = {}
        self.headers: dict[str, set[str]] = {}  # per table, its columns in lower case
        self.columns: set[str] = set()  # of all files, covariates included

    def content(self, path: Path) -> bytes:
        """A file's bytes."""
        try:
            limits.refuse_beyond(limits.MAX_FILE_BYTES, path.stat().st_size, "bytes", str(path))
            content = path.read_bytes()
        except OSError as error:
            fetch = " If this is a DataLad dataset, run `datalad get`." if path.is_symlink() else ""
            raise DataError(f"{path} cannot be read: {error.strerror}.{fetch}") from error
        self.checksums[path] = hashlib.sha256(content).hexdigest()
        return content

    def covariates(self, path: Path) -> pd.DataFrame:
        """A table that is not of trials, as text; the trials' layout settings do not apply."""
        settings = self.settings.model_copy(update=dict.fromkeys(["sheet", "header", "separator"]))
        table = read_cells(self.content(path), path.name, settings).table
        self.columns.update(table.column_names)
        return unguarded(table.to_pandas())

    def trials(self, sources: list[Source]) -> pd.DataFrame:
        """The rows of all `sources` as text, with their labels, file and line."""
        tables, rows = [], 0
        spellings: dict[str, str] = {}
        first_with: dict[str, str] = {}
        for source in sources:
            cells = read_cells(self.content(source.path), source.name, self.settings)
            if not cells.lines:
                self.notes.add("empty_file", f"{source.name} has no rows.", source.labels)
                continue
            rows += len(cells.lines)
            limits.refuse_beyond(limits.MAX_ROWS, rows, "rows or more", self.settings.path)
            if cells.short_lines:
                message = (
                    f"{source.name} has fewer fields than its header on line "
                    f"{listing(cells.short_lines, 5)}; the last columns were read as missing."
                )
                self.notes.add("short_rows", message, source.labels)
            first = first_with.setdefault(self.checksums[source.path], source.name)
            if first != source.name:
                self.notes.add("copied_file", f"{source.name} is a copy of {first}.", source.labels)
            table = _respelt(self._labelled(cells.table, source), spellings)
            self.columns.update(table.column_names)
            self.headers[source.name] = set(map(fold, table.column_names))
            table = table.append_column(SOURCE, pa.repeat(source.name, len(table)))
            tables.append(table.append_column(LINE, pa.array(np.array(cells.lines))))
        if not tables:
            raise DataError(
                f"{self.settings.path} has column names but no trials. Check `data.path`."
            )
        whole = pa.concat_tables(tables, promote_options="default").combine_chunks()
        return unguarded(whole.to_pandas())

    def _labelled(self, table: pa.Table, source: Source) -> pa.Table:
        """Add the columns that the path gives; the file's own give way to them."""
        labels = {fold(key): label for key, label in source.labels.items()} | {SOURCE: source.name}
        for name in [name for name in table.column_names if fold(name) in labels]:
            inside = [value for value in table[name].unique().to_pylist() if value]
            label = labels[fold(name)]
            if {loose_id(value) for value in inside} <= {loose_id(label)}:
                table = table.drop_columns(name)
                continue
            table = table.rename_columns({name: f"{name}_in_file"})
            if fold(name) != SOURCE:
                message = (
                    f"The path of {source.name} gives {name} {label}, which was used. Its column "
                    f"says {listing(inside, 3)}, and is kept as {name}_in_file."
                )
                self.notes.add("conflicting_id", message, source.labels)
        for key, label in source.labels.items():
            table = table.append_column(key, pa.repeat(label, len(table)))
        return table


def _respelt(table: pa.Table, spellings: dict[str, str]) -> pa.Table:
    """Spell each column as the first file that had it did, unless this file has both RT and rt."""
    names = table.column_names
    usual = [spellings.setdefault(fold(name), name) for name in names]
    pairs = zip(names, usual, strict=True)
    return table.rename_columns([new if usual.count(new) == 1 else old for old, new in pairs])
