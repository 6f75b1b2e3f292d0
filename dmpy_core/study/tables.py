"""Joins the tables of several jobs."""

from collections.abc import Iterable, Sequence

import pandas as pd


def stack(tables: Iterable[pd.DataFrame], columns: Sequence[str] = ()) -> pd.DataFrame:
    """The tables' rows, with `columns` first even if there are no rows."""
    filled = [table for table in tables if len(table)]
    whole = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
    return whole.reindex(columns=list(dict.fromkeys([*columns, *whole.columns])))
