"""One file (text, Excel or Parquet) as named columns of text; other formats are refused."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from json import detect_encoding

import pyarrow as pa

from dmpy_core.data import limits
from dmpy_core.data.columns import fold
from dmpy_core.data.readers.decimals import with_decimal_points
from dmpy_core.data.roles import ROLES
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.values import MISSING, is_number
from dmpy_core.errors import DataError, did_you_mean, listing

_Row = tuple[int, list[str]]  # a line number and its cells

_WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")
_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}
_HEADER_WITHIN = 100  # rows

# Files that are not tables, with how to export each.
_NOT_A_TABLE = "{} is not delimited text, Excel or Parquet: it {}"
_EPRIME = "is E-Prime's own format. Export it from E-DataAid as tab-delimited text."
_JSON = "is JSON. Save the trials as CSV."
_R = "is R's own format. In R, save the trials with write.csv."
_PYTHON = "is Python's own format. Save the trials with DataFrame.to_csv."
_PACKED = "is compressed. Unpack it, and name the tables that it holds."
_BY_EXTENSION = {
    "mat": "is MATLAB's own format. In MATLAB, save the trials with writetable.",
    "psydat": "is PsychoPy's own format. Use the .csv that PsychoPy saves beside it.",
    **dict.fromkeys(("edat", "edat2", "edat3"), _EPRIME),
    **dict.fromkeys(("json", "jsonl", "ndjson"), _JSON),
    **dict.fromkeys(("rds", "rda", "rdata"), _R),
    **dict.fromkeys(("npy", "npz", "pkl", "pickle"), _PYTHON),
    **dict.fromkeys(("zip", "gz", "bz2", "xz", "7z", "tar"), _PACKED),
    **dict.fromkeys(
        ("sav", "dta", "sas7bdat", "jasp", "omv", "h5", "hdf5", "feather"),
        "is another program's own format. Export the trials from it as CSV.",
    ),
}
_BY_TEXT = {
    r"\*\*\* Header Start \*\*\*": _EPRIME,
    r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': _JSON,
    r"[^\0]*\0": "has zero bytes, so it is binary or damaged. Export the trials as CSV in UTF-8.",
}


@dataclass
class Cells:
    """A file's contents, with the line that each row came from."""

    table: pa.Table
    lines: list[int]
    short_lines: list[int] = field(default_factory=list)  # those with fewer fields than the header


def read_cells(content: bytes, name: str, settings: DataSettings) -> Cells:
    """Parse the file called `name`. Its extension tells Excel and Parquet from text."""
    extension = name.rpartition(".")[2].lower()
    if not content:
        raise DataError(f"{name} is empty. Export it again, or list it under `data.exclude`.")
    if extension in _BY_EXTENSION:
        raise DataError(_NOT_A_TABLE.format(name, _BY_EXTENSION[extension]))
    if extension in ("parquet", "pq"):
        return _parquet_cells(content, name)
    if extension in _WORKBOOKS:
        cells = _below_header(_sheet_rows(content, name, settings.sheet), name, settings.header)
    else:
        text = _decoded(content, name, settings.encoding)
        for pattern, what in _BY_TEXT.items():
            if re.match(pattern, text):
                raise DataError(_NOT_A_TABLE.format(name, what))
        limits.refuse_beyond(limits.MAX_ROWS, max(map(text.count, "\r\n")) - 1, "rows", name)
        separator = settings.separator or _separator(text, settings.header)
        cells = _below_header(_text_rows(text, separator, name), name, settings.header)
        if separator == " " and cells.short_lines:
            raise DataError(
                f"{name}, line {cells.short_lines[0]} has fewer fields than the header, and spaces "
                "do not show which is empty. Write NA in empty cells, or save the file as CSV."
            )
        commas_in_cells = "," in text and (separator != "," or '"' in text)
        if not commas_in_cells and settings.decimal is None:
            return cells
    cells.table = with_decimal_points(cells.table, settings.decimal, name, settings.labels)
    return cells


def _decoded(content: bytes, name: str, encoding: str | None) -> str:
    """The text, in `encoding` or else in the form of Unicode that its first bytes show."""
    try:
        return unicodedata.normalize("NFC", content.decode(encoding or detect_encoding(content)))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line} is not {error.encoding} text. If the file is binary, export the "
            "trials as CSV. Otherwise save it as UTF-8, or give its encoding under `data:`; for "
            "Excel on Western Windows that is `encoding: cp1252`."
        ) from error


def _text_rows(text: str, separator: str, name: str, strict: bool = True) -> Iterator[_Row]:
    """The rows that are not blank, with their cells stripped of padding."""
    csv.field_size_limit(limits.MAX_FILE_BYTES)  # jsPsych stores whole pages in a cell
    # Files that were pasted together each bring their own byte-order mark.
    lines = (line.lstrip("\ufeff") for line in io.StringIO(text, newline=None))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{name}, line {line} has a quotation mark that is not closed at the end of its "
            f"field ({error}). Close or remove it."
        ) from error


def _separator(text: str, header: int | list[str] | None) -> str:
    """The separator that gives the header most names, or a file without one most fields."""
    start = text[:200_000]

    def fields(separator: str) -> int:
        if separator not in start:
            return 0
        rows = list(islice(_text_rows(start, separator, "", strict=False), _HEADER_WITHIN))
        if not rows:
            return 0
        if isinstance(header, list):
            # A title line or a short row says nothing against a separator that fits other rows.
            return len(header) * any(len(cells) == len(header) for _, cells in rows)
        # A title can hold any character; only a separator splits the rows below it too.
        position = _header_position(rows, header)
        below = [len(cells) > 1 for _, cells in rows[position + 1 :]]
        if 2 * sum(below) < len(below):
            return 0
        return sum(not re.search("[\t;]", cell) for cell in rows[position][1])

    counts = {separator: fields(separator) for separator in "\t;,|"}
    best = max(counts, key=counts.__getitem__)
    if counts[best] > 1:
        return best
    return " " if fields(" ") > 1 else ","


def _name_count(cells: list[str]) -> int:
    """How many different cells could be names of columns: neither numbers nor missing values."""
    return sum(
        not is_number(cell.replace(",", ".")) and cell.lower() not in MISSING for cell in set(cells)
    )


def _header_position(rows: list[_Row], line: int | None) -> int:
    """The row on `line`, or else the first with the most different words in it."""
    if line is not None:
        return next((i for i, row in enumerate(rows) if row[0] >= line), len(rows) - 1)
    best, most = 0, 0
    widest = max(len(cells) for _, cells in rows)
    for position, (_, cells) in enumerate(rows):
        if len(cells) > most and (count := _name_count(cells)) > most:
            best, most = position, count
        # A row with a name for every field cannot be beaten.
        if most == widest:
            break
    return best


def _below_header(rows: Iterator[_Row], name: str, header: int | list[str] | None) -> Cells:
    """Find the header among the first rows, and gather the rows below it."""
    start = list(islice(rows, _HEADER_WITHIN + (header if isinstance(header, int) else 0)))
    if not start:
        raise DataError(f"{name} is blank. Export it again, or list it under `data.exclude`.")
    if isinstance(header, list):
        names = header
    else:
        position = _header_position(start, header)
        line, names = start[position]
        start = start[position + 1 :]
        if 2 * _name_count(names) < sum(map(bool, names)) and header is None:
            raise DataError(
                f"{name} has no line of column names (line {line} is {listing(names, 6)}). Name "
                "the columns under `data:`, as in `header: [trial, choice, outcome]`."
            )
    limits.refuse_beyond(limits.MAX_COLUMNS, len(names), "columns", name)
    return _gather(chain(start, rows), names, name)


def _gather(rows: Iterator[_Row], header: list[str], name: str) -> Cells:
    """Turn rows into columns, refusing rows that are too long and a closing row of totals."""
    width = len(header)
    named = max((i + 1 for i, cell in enumerate(header) if cell), default=0)
    chunks: list[list[pa.Array]] = [[] for _ in header]
    lines, short_lines, cells = [], [], [""]
    for batch in batched(rows, 20_000):
        kept = []
        for line, cells in batch:
            if cells == header:  # files that were pasted together repeat it
                continue
            if len(cells) != width:
                if any(cells[width:]):
                    raise DataError(
                        f"{name}, line {line} has {len(cells)} fields, but the header has {width}: "
                        f"{listing(header)}. Quote values that hold the separator, and give "
                        "every column a name. If each line starts with R's row name, put a name "
                        "for it first in the header: subject, if it is the subject's ID. The table "
                        "needs a row per trial; reshape one with a row per subject, in `prepare`."
                    )
                if len(cells) < named:
                    short_lines.append(line)
                cells = (cells + [""] * width)[:width]
            kept.append(cells)
            lines.append(line)
        for chunk, column in zip(chunks, zip(*kept, strict=True), strict=False):
            chunk.append(pa.array(column, pa.string()))
    if lines and fold(cells[0]).rstrip(":") in _SUMMARY_WORDS:
        first = pa.chunked_array(chunks[0]).to_pylist()
        if first.count(cells[0]) == 1:
            raise DataError(
                f"{name}, line {lines[-1]} is a summary row ({cells[0]}), not a trial. Delete it."
            )
    columns = [pa.chunked_array(chunk, pa.string()) for chunk in chunks]
    return Cells(_named(columns, header, name), lines, short_lines)


def _named(columns: list[pa.ChunkedArray], header: list[str], name: str) -> pa.Table:
    """Columns under unique names. Those that share one are numbered, so none is used unawares."""
    titles = [" ".join(title.split()) for title in header]
    counts = Counter(titles)
    named = {}
    for position, (title, column) in enumerate(zip(titles, columns, strict=True)):
        if not title:
            if not any(column.unique().to_pylist()):
                continue
            title = f"column_{position + 1}"
        elif counts[title] > 1:
            twins = [i for i, other in enumerate(titles) if other == title]
            if not all(columns[i].equals(column) for i in twins):
                if fold(title) in ROLES:
                    raise DataError(f"{name} has {len(twins)} columns called {title}. Rename one.")
                title = f"{title}_{twins.index(position) + 1}"
        named[title] = column
    return pa.table(named)


def _cell_text(value: object) -> str:
    value = getattr(value, "value", value)  # a workbook's error cell, such as #REF!
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else unicodedata.normalize("NFC", str(value).strip())


def _sheet_rows(content: bytes, name: str, sheet: str | None) -> Iterator[_Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [t for t in book.sheet_names if sheet is None or fold(t) == fold(sheet)]
        merged = not name.lower().endswith(".ods")  # calamine cannot tell for OpenDocument
        pages = [book.get_sheet_by_name(title, load_merged_cells=merged) for title in titles]
    except CalamineError as error:
        raise DataError(
            f"{name} cannot be opened as a workbook ({error}). Save it again, without a "
            "password; if it is really text, rename it to .txt."
        ) from error
    if sheet is not None and not titles:
        raise DataError(
            f"{name} has no sheet {sheet!r}.{did_you_mean(sheet, book.sheet_names)} "
            f"Set `data.sheet` to one of: {listing(book.sheet_names)}."
        )
    filled = [page for page in pages if page.height]
    filled = [page for page in filled if _is_table(page.to_python(nrows=_HEADER_WITHIN))] or filled
    if len(filled) > 1:
        raise DataError(
            f"{name} has data on the sheets {listing(page.name for page in filled)}. Choose one "
            f'under `data:`, as in `sheet: "{filled[0].name}"`.'
        )
    for page in filled:
        limits.refuse_beyond(limits.MAX_COLUMNS, page.width, "columns", name)
        rows: list = page.to_python(skip_empty_area=False, preserve_errors=True)
        # A cell merged down over several trials holds for each of them.
        for (top, left), (bottom, _) in page.merged_cell_ranges if merged else ():
            for row in rows[top + 1 : bottom + 1]:
                if any(cell != "" for cell in row) and left < len(row):
                    row[left] = rows[top][left]
        for line, row in enumerate(rows, start=1):
            cells = list(map(_cell_text, row))
            if any(cells):
                yield line, cells


def _is_table(rows: list[list]) -> bool:
    """False for a sheet of remarks: one with a single column, or with no numbers."""
    return any(
        sum(map(bool, cells)) > 1 and any(map(is_number, cells))
        for cells in (list(map(_cell_text, row)) for row in rows)
    )


def _parquet_cells(content: bytes, name: str) -> Cells:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        limits.refuse_beyond(limits.MAX_ROWS, file.metadata.num_rows, "rows", name)
        limits.refuse_beyond(limits.MAX_COLUMNS, file.metadata.num_columns, "columns", name)
        table = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{name} cannot be opened as Parquet ({error}). Save it again.") from error
    table = table.drop_columns([c for c in table.column_names if c.startswith("__index_level_")])
    columns = [
        column.cast(pa.string())
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        else pa.chunked_array([list(map(_cell_text, column.to_pylist()))], pa.string())
        for column in table.columns
    ]
    return Cells(_named(columns, table.column_names, name), list(range(1, table.num_rows + 1)))
