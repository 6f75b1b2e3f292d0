"""The form of every table under the results folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd


def stack(tables: Iterable[pd.DataFrame], columns: Sequence[str] = ()) -> pd.DataFrame:
    """The tables' rows, with `columns` first even if there are no rows."""
    filled = [table for table in tables if len(table)]
    whole = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
    return whole.reindex(columns=list(dict.fromkeys([*columns, *whole.columns])))


def write_table(table: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.10g")
