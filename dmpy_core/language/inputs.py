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

from dmpy_core.data.cleaning.stray_codes import split_levels
from dmpy_core.data.columns import find_column, fold
from dmpy_core.data.values import confusable
from dmpy_core.errors import DataError, did_you_mean, listing
from dmpy_core.graph.nodes import Node, leaf
from dmpy_core.language.model import MAX_OPTIONS
from dmpy_core.language.options import Choices, doubtful_options, likely_options, recode_lines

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


def count_options(trials: Trials, name: str, outcome: str = "outcome") -> int:
    """The number of options, for a model that takes it from the data."""
    check_choices(trials, name, MAX_OPTIONS)
    chosen = trials.numbers(name)
    seen = np.unique(chosen[~np.isnan(chosen)]).astype(int)
    offered = 0
    while trials.has(f"outcome_{offered}"):
        offered += 1
    if offered > max(seen.max(initial=0), 1):
        return offered
    say = "model.replace(options={0}), or `options: {0}` in the config."
    if len(seen) < 2 or seen[-1] >= len(seen):
        found = f"holds only {listing(seen)}" if len(seen) else "is empty"
        recode = f"If those are all the codes, {_recode(trials, name)}" if len(seen) > 1 else ""
        raise DataError(
            f"{name!r} {found}, but options are numbered from 0 and the model counts them in the "
            f"data. {recode}If some were never chosen, say how many there are: {say.format('N')}"
        )
    if len(seen) == 2 or all(trials.has(f"probability_{option}") for option in seen):
        return len(seen)
    meant = f"If the task does have {len(seen)} options, say so with {say.format(len(seen))}"
    choices = _choices(trials, name, outcome)
    if mixed := _mixed_codings(trials, choices):
        raise DataError(f"{name!r} would give the model {len(seen)} options, but {mixed} {meant}")
    doubts = doubtful_options(choices)
    if not doubts and (offered > 1 or (trials.has("outcome_1") and trials.has("outcome_2"))):
        bare = (option for option in seen if not trials.has(f"outcome_{option}"))
        doubts = {option: f"has no column outcome_{option}, as others do" for option in bare}
    if doubts:
        lines = recode_lines(name, choices.values, [c for c in seen if c not in doubts])
        raise DataError(
            f"{name!r} would give the model {len(seen)} options, but "
            f"{' and '.join(f'{code:g} {why}' for code, why in doubts.items())}. If that is a "
            f"missed trial or a stray key, put this under `data` in the config:{lines}{meant}"
        )
    return len(seen)


def check_choices(trials: Trials, name: str, options: int) -> None:
    rule = "Options are numbered from 0" + (f" to {options - 1}" if options < MAX_OPTIONS else "")
    if trials.labels(name) is not None:
        is_wrong = trials.column(name).notna().to_numpy()[trials.rows]
    else:
        values = trials.numbers(name)
        is_wrong = (values < 0) | (values >= options) | (np.floor(values) < values)
    if is_wrong.any():
        trials.refuse(name, is_wrong, f"{rule}: {_recode(trials, name, options)}")


def _choices(trials: Trials, name: str, outcome: str = "outcome") -> Choices:
    values = trials.column(name).iloc[trials.rows].reset_index(drop=True)
    if trials.labels(name) is None:
        values = pd.Series(trials.numbers(name))
    trial = np.arange(len(values)) - np.repeat(trials.starts, trials.counts)
    has_outcomes = trials.has(outcome) and trials.labels(outcome) is None
    return Choices(values, trial, trials.numbers(outcome) if has_outcomes else None)


def _mixed_codings(trials: Trials, choices: Choices) -> str | None:
    # Whole sessions, since a subject may well keep to two of three options for one run.
    sessions = trials.run_starts("session").cumsum() - 1
    values = choices.values
    values = values.to_numpy() if values.dtype == float else values.map(str, "ignore").to_numpy()
    split = split_levels(values, sessions, trials.subject_of_rows)
    if split is None or min(rows.sum() for rows in split.rows) < 20:
        return None
    return (
        f"it is {split.describe(trials.subject_of_rows)}. If their files code the options "
        "differently, no one mapping suits both: bring them to one coding, from 0, in the "
        "DataFrame or with `prepare` under `data` in the config."
    )


def _recode(trials: Trials, name: str, options: int = MAX_OPTIONS) -> str:
    """Advice with a mapping to paste, in which codes for a miss become missing."""
    choices = _choices(trials, name)
    counts = choices.values.value_counts()
    has_fractions = choices.values.dtype == float and (counts.index % 1 != 0).any()
    is_mostly_lost = counts.iloc[options:].sum() > 0.25 * counts.sum() and len(counts) > 2 * options
    if len(counts) > MAX_OPTIONS or is_mostly_lost or (has_fractions and len(counts) > 4):
        return (
            f"it has {len(counts)} different values, so it is not a choice among these options. "
            "If it is a rating or an estimate, give the model a continuous response: "
            f"responses={{{name!r}: 'beta'}} for one from 0 to 1, as DMpy assumes, or "
            f"responses={{{name!r}: 'normal'}}. Otherwise, name the right column under `data` in "
            f"the config, with `columns: {{{name}: THE_FILES_NAME}}`. "
        )
    if mixed := _mixed_codings(trials, choices):
        return mixed + " "
    if choices.values.dtype != float and len(set(map(fold, counts.index))) < len(counts):
        return (
            f"it holds {listing(map(repr, counts.index))}. Number them from 0, giving all "
            f"spellings of an option one number and a miss null, with `recode: {{{name}: {{old: "
            "new}}` under `data` in the config, or Series.map in Python. "
        )
    kept = likely_options(choices, options)
    advice = "check this mapping (null is a missed trial) and put it under `data` in the config:"
    advice += recode_lines(name, choices.values, kept)
    if len(kept) < len(counts) and options == MAX_OPTIONS:
        advice += "If a null there is an option too, give it a number, and the model `options`. "
    return advice
