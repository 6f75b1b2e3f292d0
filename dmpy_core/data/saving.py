"""Saving a table so that its text stays text in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from dmpy_core.data.values import is_number

# Text that already has the apostrophe gets another, so that taking one off is always right.
_FORMULA = re.compile(r"'*[=+\-@]")
_GUARD = re.compile(f"^'(?={_FORMULA.pattern})")


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a TSV file, with 10 significant digits and n/a for a missing value.

    Text that a spreadsheet would calculate gets an apostrophe in front.
    """
    table = table.rename(columns=_guarded)
    for position, (_, column) in enumerate(table.items()):
        if column.dtype == "float64":  # several times faster than pandas's own formatting
            table.isetitem(position, [f"{x:.10g}" if x == x else "n/a" for x in column.tolist()])
        elif not is_numeric_dtype(column) and any(map(looks_like_formula, column.unique())):
            table.isetitem(position, column.astype(object).map(_guarded))
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.10g")


def unguarded(table: pd.DataFrame) -> pd.DataFrame:
    """A table read from a file of `save_table`, without the apostrophes that it added."""
    table = table.rename(columns=lambda name: _GUARD.sub("", name))
    for name, column in table.select_dtypes("str").items():
        if column.str.startswith("'").any():
            table[name] = column.str.replace(_GUARD, "", regex=True)
    return table


def looks_like_formula(value: object) -> bool:
    """Whether a spreadsheet would calculate `value`. Numbers and lone signs, as `+`, are safe."""
    is_text = isinstance(value, str) and len(value) > 1
    return is_text and _FORMULA.match(str(value)) is not None and not is_number(str(value))


def _guarded(value: object) -> object:
    return f"'{value}" if looks_like_formula(value) else value
