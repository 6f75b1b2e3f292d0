"""Decimal commas. Each file is judged alone, since a study's computers can differ."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from dmpy_core.data.columns import fold
from dmpy_core.errors import DataError

_SIGN = "[+\\-\N{MINUS SIGN}]?"
_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_OTHER_MARK = {".": ",", ",": "."}


def with_decimal_points(
    table: pa.Table, decimal: str | None, name: str, labels: Collection[str] = ()
) -> pa.Table:
    """The file's cells with 0,5 written as 0.5, and 1.234,5 as 1234.5.

    A bare 1.234 loses its mark only if `decimal` says that it separates thousands. The
    columns in `labels` stay as they are.
    """
    names = [each for each in table.column_names if fold(each) not in map(fold, labels)]
    cells = pa.chunked_array([c for each in names for c in table[each].chunks], pa.string())
    mark = decimal or _decimal_mark(cells, name)
    grouped = _is_grouped(cells, mark)
    if decimal is None:
        grouped = pc.and_(grouped, pc.match_substring(cells, mark))
    if pc.any(grouped).as_py():
        joined = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
        cells = pc.if_else(grouped, joined, cells)
    if mark == ",":
        cells = pc.if_else(_is_fraction(cells, ","), pc.replace_substring(cells, ",", "."), cells)
    columns = {each: cells.slice(i * len(table), len(table)) for i, each in enumerate(names)}
    return pa.table({each: columns.get(each, table[each]) for each in table.column_names})


def _is_fraction(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(cells, f"^{_SIGN}[0-9]*[{mark}][0-9]+([eE][+-]?[0-9]+)?$")


def _is_grouped(cells: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """Which cells are numbers with their thousands set apart, if `mark` is the decimal mark."""
    thousands = f"[{_OTHER_MARK[mark]}{_SPACES}][0-9]{{3}}"
    return pc.match_substring_regex(
        cells, f"^{_SIGN}[1-9][0-9]{{0,2}}({thousands})+([{mark}][0-9]+)?$"
    )


def _decimal_mark(cells: pa.ChunkedArray, name: str) -> str:
    def could_be_thousands(fractions: pa.ChunkedArray, other: str) -> bool:
        return pc.all(_is_grouped(fractions, other), min_count=0).as_py()

    commas, points = (cells.filter(_is_fraction(cells, mark)) for mark in ",.")
    if not len(commas) or not could_be_thousands(points, ","):
        return "."
    if not len(points) and not could_be_thousands(commas, "."):
        return ","
    raise DataError(
        f"{name} has the value {(points if len(points) else commas)[0].as_py()}, where the mark "
        "could be a decimal mark or separate thousands. Say which mark is the decimal one, under "
        '`data:`, with `decimal: ","` or `decimal: "."`.'
    )
