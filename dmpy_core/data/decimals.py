"""Decimal commas. Each file is judged alone, since a study's computers can differ."""

import pyarrow as pa
import pyarrow.compute as pc

from dmpy_core.errors import DataError

_FRACTION = r"^[+\-−]?[0-9]*[{mark}][0-9]+([eE][+-]?[0-9]+)?$"  # noqa: RUF001
_THOUSANDS = r"^[+\-−]?[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+([{mark}][0-9]+)?$"  # noqa: RUF001


def with_decimal_points(cells: pa.Table, decimal: str | None, name: str) -> pa.Table:
    """The file's cells with 0,5 written as 0.5. Thousands marks go only if `decimal` is given."""
    mark = decimal or _decimal_mark(cells, name)
    if decimal is None and mark == ".":
        return cells
    group = ".,".replace(mark, "")
    columns = []
    for column in cells.columns:
        if decimal:
            grouped = pc.match_substring_regex(column, _THOUSANDS.format(group=group, mark=mark))
            column = pc.if_else(grouped, pc.replace_substring(column, group, ""), column)
        fraction = pc.match_substring_regex(column, _FRACTION.format(mark=mark))
        columns.append(pc.if_else(fraction, pc.replace_substring(column, mark, "."), column))
    return pa.table(columns, names=cells.column_names)


def _decimal_mark(cells: pa.Table, name: str) -> str:
    everything = pa.chunked_array([c for col in cells.columns for c in col.chunks], pa.string())

    def fractions(mark: str, other: str) -> tuple[pa.ChunkedArray, bool]:
        """Cells that have `mark` between digits, and whether any rules out thousands."""
        found = everything.filter(pc.match_substring_regex(everything, _FRACTION.format(mark=mark)))
        grouped = pc.match_substring_regex(found, _THOUSANDS.format(group=mark, mark=other))
        return found, not pc.all(grouped, min_count=0).as_py()

    commas, surely_comma = fractions(",", ".")
    if not len(commas):
        return "."
    points, surely_point = fractions(".", ",")
    if surely_point:
        return "."
    if surely_comma and not len(points):
        return ","
    raise DataError(
        f"{name} has the value {(points if len(points) else commas)[0].as_py()}, where the mark "
        "could be a decimal mark or separate thousands. Say which mark is the decimal one, under "
        '`data:`, with `decimal: ","` or `decimal: "."`.'
    )
