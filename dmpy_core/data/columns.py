"""Matching a name to a column, whatever the letter case and padding in the header."""

from collections.abc import Iterable

from dmpy_core.errors import DataError, did_you_mean, listing


def fold(name: object) -> str:
    """A name without the differences that never matter: letter case and padding."""
    return " ".join(str(name).split()).casefold()


def find_column(columns: Iterable[str], name: str) -> str | None:
    """The column called `name`: exactly, or else ignoring case and padding; None if none is.

    Raises `DataError` if no column matches exactly and several match loosely.
    """
    columns = list(columns)
    if name in columns:
        return name
    wanted = fold(name)
    matches = [column for column in columns if fold(column) == wanted]
    if len(matches) > 1:
        raise DataError(
            f"{name!r} could mean the columns {listing(map(repr, matches))}, which differ only in "
            "letter case or spaces. Spell it exactly as the one that you mean."
        )
    return matches[0] if matches else None


def require_column(columns: Iterable[str], name: str, asked_by: str) -> str:
    """As `find_column`, but no match is an error that names the setting `asked_by`."""
    columns = list(columns)
    found = find_column(columns, name)
    if found is None:
        raise DataError(
            f"{asked_by} names the column {name!r}, which the data do not have."
            f"{did_you_mean(name, columns)} The columns are: {listing(columns, 40)}."
        )
    return found
