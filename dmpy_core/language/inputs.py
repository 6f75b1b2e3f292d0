"""From a table of trials to the numbers that a traced model reads.

A column leaf's key says what it holds: ("data", name), ("scored",), ("trial", *resets),
("reset", *resets), ("first", name, *resets) or ("seen", name, *resets), where `resets` are the
columns whose change starts a new stretch of trials.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.data.values import confusable
from dmpy_core.errors import DataError, did_you_mean, listing
from dmpy_core.graph.nodes import Node, leaf

MAX_TRIALS = 100_000


def data_leaf(name: str) -> Node:
    return leaf("column", ("data", name))


@dataclass(frozen=True)
class Trials:
    """A table of trials, with its rows grouped by subject in order of first appearance."""

    frame: pd.DataFrame
    subjects: pd.Index
    rows: np.ndarray  # positions in `frame`, subject after subject
    counts: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Trials":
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
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def names(self) -> list[str]:
        return [name for name in self.frame.columns if isinstance(name, str)]

    @cached_property
    def grouped(self) -> pd.DataFrame:
        """The table, in grouped order."""
        is_grouped = (self.rows[1:] > self.rows[:-1]).all()
        return self.frame if is_grouped else self.frame.iloc[self.rows]

    @cached_property
    def subject_of_rows(self) -> np.ndarray:
        return np.repeat(self.subjects.to_numpy(object), self.counts)

    @cached_property
    def runs(self) -> np.ndarray:
        """A number for each row's subject, session and run together, in grouped order."""
        return self.run_starts("run").cumsum() - 1

    def run_starts(self, level: str) -> np.ndarray:
        """Whether each row is the first of a "subject", a "session" or a "run"."""
        changed = self.changes([])
        for name in {"subject": (), "session": ("session",), "run": ("session", "run")}[level]:
            if self.has(name):
                changed[1:] |= np.diff(self._codes(name)) != 0
        return changed

    def _codes(self, name: str) -> np.ndarray:
        if name not in self._factorized:
            self._factorized[name] = pd.factorize(self.column(name))[0][self.rows]
        return self._factorized[name]

    @cached_property
    def _factorized(self) -> dict[str, np.ndarray]:
        return {}

    def has(self, name: str) -> bool:
        return find_column(self.names, name) is not None

    def column(self, name: str) -> pd.Series:
        found = find_column(self.names, name)
        if found is None:
            raise DataError(
                f"The data have no column {name!r}, only {listing(self.names, 30)}."
                f"{did_you_mean(name, self.names)} Rename the column; in a config, add "
                f"`columns: {{{name}: THE_FILES_NAME}}` under `data`."
            )
        return self.frame[found]

    def place(self, position: int) -> str:
        """Where a position in the grouped order is, for a message. Trials count from 1."""
        subject = np.searchsorted(self.starts, position, side="right") - 1
        return f"subject {self.subjects[subject]}, trial {position - self.starts[subject] + 1}"

    def labels(self, name: str) -> list[str] | None:
        """The distinct texts of a column, or None if it holds numbers."""
        column = self.column(name)
        if pd.api.types.is_numeric_dtype(column):
            return None
        distinct = pd.Series(column.dropna().unique()).astype(object)
        is_numeric = pd.to_numeric(distinct, errors="coerce").notna().all()
        texts = sorted(map(str, distinct))
        return None if is_numeric and not confusable(texts) else texts

    def numbers(self, name: str, labels: Sequence[str] | None = None) -> np.ndarray:
        """A column in grouped order, with text as its position among `labels`."""
        column = self.column(name)
        if labels is not None:
            codes = pd.Index(labels).get_indexer(column.astype(str))
            return np.where(column.isna(), np.nan, codes)[self.rows]
        if name in self._numbers:
            return self._numbers[name]
        if not pd.api.types.is_numeric_dtype(column):
            if texts := self.labels(name):
                raise DataError(f"The column {name!r} holds text ({listing(texts)}), not numbers.")
            column = pd.to_numeric(column.astype(object))
        values = column.to_numpy(float, na_value=np.nan)[self.rows]
        self.refuse(name, np.isinf(values), "Use a finite number, or leave the cell empty.")
        values.flags.writeable = False
        return self._numbers.setdefault(name, values)

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        return {}

    def refuse(self, name: str, is_wrong: np.ndarray, advice: str) -> None:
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
            codes = self._codes(name)
            if (codes < 0).any():
                # A subject whose files name no session or run has just one.
                is_partial = np.minimum.reduceat(-codes, self.starts) <= 0
                is_gap = (codes < 0) & np.repeat(is_partial, self.counts)
                self.refuse(name, is_gap, "States reset on this column, so fill it on every row.")
            changed[1:] |= codes[1:] != codes[:-1]
        return changed

    def values(self, key: tuple, labels: Mapping[str, Sequence[str]]) -> np.ndarray:
        """What a column leaf holds, in grouped order."""
        kind, *names = key
        positions = np.arange(len(self.rows))
        if kind == "data":
            return self.numbers(names[0], labels.get(names[0]))
        if kind == "scored":
            scored = self.numbers("scored") if self.has("scored") else np.ones(len(positions))
            self.refuse("scored", (scored != 0) & (scored != 1), "It must be 0 or 1 on every row.")
            return scored
        is_reset = self.changes(names[kind in ("first", "seen") :])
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
