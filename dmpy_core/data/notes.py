"""Saying where something is: in an error, or in a note on a fault that does not stop the run."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from natsort import natsorted

from dmpy_core.data.roles import BLOCK_KEYS, LINE, RUN_KEYS, SOURCE
from dmpy_core.data.values import show

# Notes that repeat what the config asked for, or that cannot change a result, since a model that
# they would affect is refused. The report lists them, but does not warn of them.
HARMLESS_KINDS = (
    *("no_trials", "renamed_covariate", "formula_like", "other_events", "recoded_missing"),
    *("unknown_order", "mixed_coding", "trial_gap"),
)


def present(table: pd.DataFrame, names: tuple[str, ...]) -> list[str]:
    """Those of `names` that are columns."""
    return [name for name in names if name in table]


def place(table: pd.DataFrame, position: int) -> str:
    """Where a row is: 'a.csv, line 7 (subject 01, run 2, trial 5)'."""
    row = table.iloc[position]
    keys = [key for key in present(table, (*BLOCK_KEYS, "trial")) if pd.notna(row[key])]
    trial = ", ".join(f"{key} {show(row[key])}" for key in keys)
    file = f"{row[SOURCE]}, line {row[LINE]}" if LINE in row else f"{row[SOURCE]}"
    return f"{file} ({trial})" if trial else file


def places(table: pd.DataFrame, rows: np.ndarray | pd.Series, most: int = 5) -> str:
    """Where the first few of the marked rows are, one to a line."""
    positions = np.flatnonzero(rows)
    lines = [place(table, position) for position in positions[:most]]
    if len(positions) > most:
        lines.append(f"and {len(positions) - most} more")
    return "".join(f"\n  {line}" for line in lines) + "\n"


class Notes:
    """Collects notes while a study is read."""

    def __init__(self) -> None:
        self._rows: list[dict[str, str]] = []

    def add(self, kind: str, message: str, where: Mapping[str, object] | None = None) -> None:
        """Note a fault of the whole study, or of the subject, session and run in `where`."""
        where = where or {}
        ids = {key: "" if pd.isna(where.get(key)) else show(where[key]) for key in RUN_KEYS}
        self._rows.append({**ids, "kind": kind, "message": message})

    def count(
        self, kind: str, table: pd.DataFrame, rows: np.ndarray | pd.Series, text: str
    ) -> None:
        """Note, for each run that has any of the marked rows, '3 of 120 trials <text>'."""
        if not rows.any():
            return
        keys = present(table, RUN_KEYS) or [SOURCE]
        marked = table[keys].assign(marked=np.asarray(rows))
        counts = marked.groupby(keys, sort=False, dropna=False)["marked"].agg(["sum", "size"])
        for run in counts[counts["sum"] > 0].reset_index().to_dict("records"):
            self.add(kind, f"{run['sum']} of {run['size']} trials {text}", run)

    def table(self) -> pd.DataFrame:
        """The notes, those on the whole study first and then by subject."""
        rows = natsorted(self._rows, key=lambda row: [row[key] for key in RUN_KEYS])
        return pd.DataFrame(rows, columns=[*RUN_KEYS, "kind", "message"], dtype="str")
