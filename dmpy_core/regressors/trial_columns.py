"""Reading the columns that an event names: times, modulators and `where` conditions."""

import operator
import re

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column, require_column
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.regressors.runs import find_runs, without_excluded
from dmpy_core.regressors.settings import Comparison, RegressorSettings, Term, Value

_LIMITS = {
    "above": operator.gt,
    "below": operator.lt,
    "at_least": operator.ge,
    "at_most": operator.le,
}


def as_floats(column: pd.Series) -> np.ndarray:
    """A column's numbers, with NaN for missing values and for text."""
    return pd.to_numeric(column, errors="coerce").to_numpy(dtype=float, na_value=np.nan)


class TrialColumns:
    """The runs of a trial table that get regressors, their columns, and the notes on them.

    In every method, `key` is the config's key that an error names, and `rows` is a mask of rows.
    """

    def __init__(self, trials: pd.DataFrame, settings: RegressorSettings) -> None:
        self.settings = settings
        trials, self._exclusions = without_excluded(trials, settings)
        self.trials, self.runs = trials, find_runs(trials, settings)
        self._notes: list[tuple[int, str, int, str]] = []
        self.subject_of_row = pd.factorize(trials["subject"])[0]
        self.run_of_row = np.empty(len(trials), dtype=int)
        self.trial_in_run = np.empty(len(trials), dtype=int)
        for number, run in enumerate(self.runs):
            self.run_of_row[run.rows] = number
            self.trial_in_run[run.rows] = np.arange(1, len(run.rows) + 1)

    def note(self, event: str, rows: np.ndarray, note: str) -> None:
        """Record `note` on what was left out or changed, for each run that has any of `rows`."""
        runs, counts = np.unique(self.run_of_row[rows], return_counts=True)
        self._notes += [(run, event, n, note) for run, n in zip(runs, counts, strict=True)]

    def notes(self) -> pd.DataFrame:
        """The table of notes.tsv: first the excluded runs, then the notes in the order of runs."""
        rows = self._exclusions + [
            self.runs[run].identity | {"event": event, "trials": count, "note": note}
            for run, event, count, note in sorted(self._notes, key=lambda note: note[0])
        ]
        names = ["subject", "session", "run", "event", "trials", "note"]
        return pd.DataFrame(rows, columns=names, dtype=object).astype({"trials": int})

    def place(self, row: int) -> str:
        """The subject, session, run and trial of the row at this position, for a message."""
        return f"{self.runs[self.run_of_row[row]]}, trial {self.trial_in_run[row]}"

    def data_column(self, name: str, key: str) -> str:
        """The column for `name`: the data's own where a model's output has taken the name."""
        names = self.trials.columns
        if f"data_{name}" in names and name in names:
            return f"data_{name}"
        return require_column(names, name, key)

    def numbers(self, column: str, key: str, rows: np.ndarray) -> np.ndarray:
        """A column as floats, NaN outside the mask `rows`; text or infinity there is an error."""
        given = self.trials[column]
        if given.dtype.kind in "mM":
            raise DataError(f"{key} needs numbers, but {column!r} holds dates or clock times.")
        values = as_floats(given)
        wrong = np.flatnonzero(rows & given.notna().to_numpy() & ~np.isfinite(values))
        if len(wrong):
            raise DataError(
                f"{key} needs finite numbers, but {column!r} holds {str(given.iloc[wrong[0]])!r} "
                f"at {self.place(wrong[0])} ({len(wrong)} such trials in all). "
                "Correct or recode the column, or name another."
            )
        return np.where(rows, values, np.nan)

    def data_numbers(self, name: str, key: str, rows: np.ndarray) -> np.ndarray:
        """As `numbers`, for the column that `data_column` finds."""
        return self.numbers(self.data_column(name, key), key, rows)

    def modulator(self, term: Term, key: str, rows: np.ndarray) -> np.ndarray:
        """A modulator's transformed values, before centring."""
        name, index = term.modulator.column, term.modulator.index
        names = list(self.trials.columns)
        if index is not None:
            return term.apply(self._elements(name, index, key, rows))
        # A data column `Q` must not stand in for the model's vector `q`.
        elements = [column for column in names if re.fullmatch(rf"{re.escape(name)}_\d+", column)]
        if name not in names and f"{name}_0" in elements:
            raise ConfigError(
                f"{key} names {name!r}, which is a vector ({listing(elements)}). Name one of "
                f"those, or write {{column: {name}, index: choice}} for the chosen option's."
            )
        column = require_column(names, name, key)
        return term.apply(self.numbers(column, key, rows))

    def _elements(self, vector: str, index: str, key: str, rows: np.ndarray) -> np.ndarray:
        picks = self.data_numbers(index, key, rows)
        values = np.full(len(picks), np.nan)
        for pick in np.unique(picks[~np.isnan(picks)]):
            column = find_column(self.trials.columns, f"{vector}_{pick:g}")
            if column is None:
                raise DataError(
                    f"{key} picks an element of {vector!r} by {index!r}, which is {pick:g} at "
                    f"{self.place(int(np.argmax(picks == pick)))}, but there is no column "
                    f"'{vector}_{pick:g}'. Check the vector's name; its elements count from 0."
                )
            values = np.where(picks == pick, self.numbers(column, key, picks == pick), values)
        return values

    def matching(
        self, column: str, wanted: Value | list[Value] | Comparison, key: str
    ) -> np.ndarray:
        """The rows that meet one `where` condition. A missing value meets only `null`."""
        if not isinstance(wanted, Comparison):
            return self._among(column, wanted if isinstance(wanted, list) else [wanted], key)
        keep = self.trials[column].notna().to_numpy()
        if wanted.other_than is not None:
            keep = keep & ~self._among(column, wanted.other_than, key)
        for name, compare in _LIMITS.items():
            if (limit := getattr(wanted, name)) is not None:
                keep = keep & compare(self.numbers(column, key, keep), limit)
        return keep

    def _among(self, column: str, values: list[Value], key: str) -> np.ndarray:
        codes, levels = pd.factorize(self.trials[column])
        spelled = [_comparable(level) for level in levels]
        keep = np.zeros(len(codes), dtype=bool)
        for value in values:
            wanted = _comparable(value)
            found = [code for code, level in enumerate(spelled) if level == wanted]
            if value is not None and not found:
                raise DataError(
                    f"{key} asks for {value!r}, which {column!r} never holds. Its values are: "
                    f"{listing(repr(str(level)) for level in levels)}. (YAML reads a bare yes, "
                    "no, on or off as true or false: put such text in quotes.)"
                )
            keep |= np.isin(codes, [-1] if value is None else found)
        return keep


def _comparable(value: object) -> object:
    """One form for 1, 1.0, '1' and True, which files and YAML do not keep apart."""
    text = str(value).strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text
