"""From a table of trials to the numbers that a traced model reads.

A column leaf's key says what it holds on each row. `resets` are the columns whose change starts a
new stretch of trials.

  ("data", name)            the data's column
  ("scored",)               1 if the row may count towards the likelihood
  ("trial", *resets)        the row's number within its stretch, from 0
  ("reset", *resets)        1 on the first row of a stretch
  ("first", name, *resets)  the first value of that column in the stretch
  ("seen", name, *resets)   1 on the rows after that first value
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.data.values import confusable, is_number
from dmpy_core.errors import DataError, did_you_mean, listing
from dmpy_core.graph.nodes import Node, leaf, leaves

MAX_TRIALS = 100_000


def data_leaf(name: str) -> Node:
    """The leaf that stands for the data's column of this name."""
    return leaf("column", ("data", name))


def names_read(roots: Iterable[Node], kind: str = "data") -> set[str]:
    """The names of the columns that `roots` read on one trial, through leaves of this kind."""
    return {each.key[1] for each in leaves(roots, "column") if each.key[0] == kind}


@dataclass(frozen=True)
class Trials:
    """A table of trials, with its rows grouped by subject in order of first appearance.

    That is "grouped order". Arrays with a value per row are in it, unless they say otherwise.
    """

    frame: pd.DataFrame
    subjects: pd.Index
    rows: np.ndarray  # positions in `frame`, subject after subject
    counts: np.ndarray  # of each subject's trials
    _codes: dict[str, np.ndarray] = field(default_factory=dict, init=False)
    _labels: dict[str, list[str] | None] = field(default_factory=dict, init=False)
    _numbers: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, frame: "pd.DataFrame | Trials") -> "Trials":
        """Group a table that has a `subject` column. Raises a DataError if it cannot be used."""
        if isinstance(frame, Trials):
            return frame
        if not isinstance(frame, pd.DataFrame) or frame.empty:
            raise DataError("The data must be a pandas DataFrame with a row per trial.")
        column = find_column(map(str, frame.columns), "subject")
        if column is None:
            raise DataError(
                f"The data have no 'subject' column, only {listing(frame.columns)}. Rename the "
                "column of IDs, or for one subject use data.assign(subject='s1')."
            )
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()]
            raise DataError(f"The data have two columns named {twice[0]!r}. Keep one.")
        codes, subjects = pd.factorize(frame[column])
        if (codes < 0).any():
            raise DataError(
                f"Row {np.argmax(codes < 0) + 1} has no subject. Give it one or drop it."
            )
        counts = np.bincount(codes)
        if counts.max() > MAX_TRIALS:
            raise DataError(
                f"Subject {subjects[counts.argmax()]} has {counts.max():,} trials, over the limit "
                f"of {MAX_TRIALS:,}. Check that the subject column tells subjects apart."
            )
        return cls(frame, pd.Index(subjects, name="subject"), codes.argsort(kind="stable"), counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The position of each subject's first row."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def names(self) -> list[str]:
        """The table's column names that are text."""
        return [name for name in self.frame.columns if isinstance(name, str)]

    @cached_property
    def _is_grouped(self) -> bool:
        return bool((self.rows[1:] > self.rows[:-1]).all())

    @cached_property
    def grouped(self) -> pd.DataFrame:
        """The table, in grouped order."""
        return self.frame if self._is_grouped else self.frame.iloc[self.rows]

    def ungrouped(self, values: np.ndarray) -> np.ndarray:
        """Values whose last axis is in grouped order, in the order of the table's own rows."""
        return values if self._is_grouped else values[..., self.rows.argsort()]

    @cached_property
    def subject_of_rows(self) -> np.ndarray:
        """Each row's subject ID."""
        return np.repeat(self.subjects.to_numpy(object), self.counts)

    @cached_property
    def runs(self) -> np.ndarray:
        """A number for each row's subject, session and run together, in grouped order."""
        return self.run_starts("run").cumsum() - 1

    def run_starts(self, level: str) -> np.ndarray:
        """Whether each row is the first of a "subject", a "session" or a "run"."""
        changed, levels = self.changes([]), ["subject", "session", "run"]
        for name in filter(self.has, levels[1 : levels.index(level) + 1]):
            changed[1:] |= np.diff(self.codes(name)) != 0
        return changed

    def codes(self, name: str) -> np.ndarray:
        """A number from 0 for each distinct value of a column, and -1 where it is empty."""
        if name not in self._codes:
            self._codes[name] = pd.factorize(self.column(name))[0][self.rows]
        return self._codes[name]

    def has(self, name: str) -> bool:
        """Whether the table has this column, however it is capitalised."""
        return find_column(self.names, name) is not None

    def column(self, name: str) -> pd.Series:
        """A column in the table's own order. Raises a DataError if there is none."""
        found = find_column(self.names, name)
        if found is None:
            raise DataError(
                f"The data have no column {name!r}, only {listing(self.names, 30)}."
                f"{did_you_mean(name, self.names)} Rename the column; in a config, add "
                f"`columns: {{{name}: THE_FILES_NAME}}` under `data`."
            )
        return self.frame[found]

    def spellings(self, names: Iterable[str]) -> list[str]:
        """Those of these columns that the table has, as it spells them."""
        return [str(self.column(name).name) for name in names if self.has(name)]

    def place(self, position: int) -> str:
        """Where a position in the grouped order is, for a message. Trials count from 1."""
        subject = np.searchsorted(self.starts, position, side="right") - 1
        return f"subject {self.subjects[subject]}, trial {position - self.starts[subject] + 1}"

    def labels(self, name: str) -> list[str] | None:
        """The distinct texts of a column, sorted, or None if it holds numbers."""
        column = self.column(name)
        if name not in self._labels and not pd.api.types.is_numeric_dtype(column):
            distinct = pd.Series(column.dropna().unique()).astype(object)
            is_numeric = pd.to_numeric(distinct, errors="coerce").notna().all()
            texts = sorted(map(str, distinct))
            self._labels[name] = None if is_numeric and not confusable(texts) else texts
        return self._labels.get(name)

    def numbers(self, name: str, labels: Sequence[str] | None = None) -> np.ndarray:
        """A column as floats, NaN where empty. Text is its position in `labels`, or refused."""
        column = self.column(name)
        if labels is not None:
            codes = pd.Index(labels).get_indexer(column.astype(str))
            return np.where(column.isna(), np.nan, codes)[self.rows]
        if name in self._numbers:
            return self._numbers[name]
        if not pd.api.types.is_numeric_dtype(column):
            if texts := self.labels(name):
                words = [text for text in texts if not is_number(text)] or texts
                self.refuse(
                    name,
                    column.astype(str).isin(words).to_numpy()[self.rows],
                    f"The column {name!r} holds text ({listing(words)}), not numbers.",
                )
            column = pd.to_numeric(column.astype(object))
        values = column.to_numpy(float, na_value=np.nan)[self.rows]
        self.refuse(name, np.isinf(values), "Use a finite number, or leave the cell empty.")
        values.flags.writeable = False
        return self._numbers.setdefault(name, values)

    def refuse(self, name: str, is_wrong: np.ndarray, advice: str) -> None:
        """If any row `is_wrong`, raise a DataError with the first one's value and place."""
        if is_wrong.any():
            position = int(is_wrong.argmax())
            value = self.column(name).iloc[self.rows[position]]
            others = f" (and on {is_wrong.sum() - 1} more rows)" if is_wrong.sum() > 1 else ""
            raise DataError(f"{name!r} is {value} at {self.place(position)}{others}. {advice}")

    def changes(self, names: Sequence[str]) -> np.ndarray:
        """Whether each row is a subject's first, or differs from the last in these columns."""
        changed = np.zeros(len(self.rows), dtype=bool)
        changed[self.starts] = True
        for name in names:
            codes = self.codes(name)
            if (codes < 0).any():
                # A subject whose files name no session or run has just one.
                is_partial = np.minimum.reduceat(-codes, self.starts) <= 0
                is_gap = (codes < 0) & np.repeat(is_partial, self.counts)
                self.refuse(name, is_gap, "States reset on this column, so fill it on every row.")
            changed[1:] |= codes[1:] != codes[:-1]
        return changed

    def values(self, key: tuple, labels: Mapping[str, Sequence[str]]) -> np.ndarray:
        """What the column leaf with this key holds. `labels` is that of the traced model."""
        kind, *names = key
        positions = np.arange(len(self.rows))
        if kind == "data":
            return self.numbers(names[0], labels.get(names[0]))
        if kind == "scored":
            scored = self.numbers("scored") if self.has("scored") else np.ones(len(positions))
            self.refuse("scored", (scored != 0) & (scored != 1), "It must be 0 or 1 on every row.")
            return scored
        is_reset = self.changes(names[1:] if kind in ("first", "seen") else names)
        if kind == "reset":
            return is_reset.astype(float)
        stretch = np.cumsum(is_reset) - 1
        if kind == "trial":
            return (positions - np.flatnonzero(is_reset)[stretch]).astype(float)
        values = self.numbers(names[0])
        present = np.where(np.isnan(values), len(values), positions)
        first = np.minimum.reduceat(present, np.flatnonzero(is_reset))[stretch]
        if kind == "seen":
            return (positions > first).astype(float)
        return np.append(values, np.nan)[first]
