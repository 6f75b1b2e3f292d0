"""How a study was understood, as `dmpy check` shows it."""

from dataclasses import dataclass
from math import nan

import pandas as pd
from natsort import natsorted, realsorted

from dmpy_core.data.notes import present
from dmpy_core.data.roles import RUN_KEYS
from dmpy_core.data.settings import Value
from dmpy_core.data.values import show
from dmpy_core.errors import listing

_MOST_LEVELS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Counts and codings as tables; `str()` gives them as plain text."""

    subjects: pd.DataFrame  # subject, sessions, runs, trials, missed (NaN with no `choice`)
    codings: pd.DataFrame  # column, source, coding
    exclusions: pd.DataFrame
    notes: pd.DataFrame
    repetition_times: list[float]

    def __repr__(self) -> str:
        subjects, trials = self.subjects, self.subjects["trials"]
        missed = f", {subjects.missed.sum():,} missed" if subjects.missed.notna().all() else ""
        lines = [
            f"Subjects: {len(subjects):,} ({listing(subjects['subject'], 6)})",
            f"Runs: {subjects['runs'].sum():,} ({_span(subjects['runs'])} per subject)",
            f"Trials: {trials.sum():,} ({_span(trials)} per subject){missed}",
        ]
        if self.repetition_times:
            lines.append(f"Repetition time: {listing(map(show, self.repetition_times))} s")
        lines.append("Columns:")
        for column, source, coding in self.codings.itertuples(index=False):
            lines.append(f"  {column}{'' if source == column else f' (from {source})'}: {coding}")
        if len(self.exclusions):
            lines.append("Excluded:")
            for row in self.exclusions.to_dict("records"):
                lines.append(f"  {_who(row)}: {row['reason'] or 'no reason given'}")
        if len(self.notes):
            lines.append("Notes:")
            lines += [f"  {_who(row)}: {row['message']}" for row in self.notes.to_dict("records")]
        return "\n".join(lines)


def count_by_subject(table: pd.DataFrame) -> pd.DataFrame:
    """Each subject's sessions, runs, trials and missed choices."""

    def distinct(keys: tuple[str, ...]) -> pd.Series:
        return table[present(table, keys)].drop_duplicates().groupby("subject", sort=False).size()

    trials = table.groupby("subject", sort=False).size()
    answered = table.groupby("subject", sort=False)["choice"].count() if "choice" in table else nan
    counts = {"sessions": distinct(RUN_KEYS[:2]), "runs": distinct(RUN_KEYS), "trials": trials}
    return pd.DataFrame(counts).assign(missed=trials - answered).reset_index()


def describe_codings(
    table: pd.DataFrame, sources: dict[str, str], recodes: dict[str, dict[str, Value]]
) -> pd.DataFrame:
    """For each column that has a role, was renamed or was recoded: its origin and its values."""
    rows = []
    for name in table:
        if name not in sources and name not in recodes:
            continue
        column = table[name]
        counts = column.value_counts()
        if name in recodes:
            pairs = realsorted(recodes[name].items(), key=lambda pair: pair[0])
            coding = listing((f"{old} -> {show(new)}" for old, new in pairs), 50)
        elif name == "subject":
            coding = "text"
        elif column.dtype == "str":
            coding = listing(f"{level} (n={counts[level]:,})" for level in natsorted(counts.index))
        elif len(counts) <= _MOST_LEVELS:
            coding = listing(f"{show(level)} (n={n:,})" for level, n in counts.sort_index().items())
        else:
            coding = _span(column)
        if missing := column.isna().sum():
            coding += f"; {missing:,} missing"
        rows.append((name, sources.get(name, name), coding.removeprefix("; ")))
    return pd.DataFrame(rows, columns=["column", "source", "coding"])


def _span(column: pd.Series) -> str:
    low, high = column.min(), column.max()
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"


def _who(row: dict[str, str]) -> str:
    parts = [f"{key} {row[key]}" for key in (*RUN_KEYS, "file") if row.get(key)]
    return ", ".join(parts) or "study"
