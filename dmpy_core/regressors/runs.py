"""The scanner runs in a trial table: finding them, excluding some, and naming their files."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.selection import Excluder
from dmpy_core.data.columns import require_column
from dmpy_core.data.readers import bids
from dmpy_core.data.roles import RUN_KEYS, SOURCE
from dmpy_core.errors import DataError
from dmpy_core.regressors.settings import RegressorSettings, ascii_words

_BIDS_NAME = re.compile(r"sub-[A-Za-z0-9+]+(_[a-z]+-[A-Za-z0-9+]+)+_(events|beh)\.tsv")
_LONGEST_LABEL = 32


@dataclass(frozen=True)
class Run:
    """One scanner run: who and which, its BIDS entities, and its rows of the trial table."""

    subject: str
    session: Any
    run: Any
    entities: dict[str, str]
    datatype: str
    rows: np.ndarray

    def stem(self, without: Iterable[str] = ()) -> str:
        """The start of its file names, such as `sub-01_task-x_run-1`."""
        return "_".join(f"{k}-{label}" for k, label in self.entities.items() if k not in without)

    @property
    def identity(self) -> dict[str, Any]:
        """Its subject, session and run as the data have them; None where they have none."""
        return {"subject": self.subject, "session": self.session, "run": self.run}

    def __str__(self) -> str:
        return ", ".join(f"{k} {value}" for k, value in self.identity.items() if value is not None)


def find_runs(trials: pd.DataFrame, settings: RegressorSettings) -> list[Run]:
    """The runs, in order of appearance. A BIDS events file is one run, whatever its columns."""
    if "subject" not in trials or trials["subject"].isna().any():
        raise DataError("Regressors need a `subject` on every row of the trial table.")
    run_column = "run"
    if settings.run_column:
        run_column = require_column(trials.columns, settings.run_column, "regressors.run_column")
    keys = trials.reindex(columns=["subject", "session", run_column, "source_file"])
    keys.columns = pd.RangeIndex(4)  # `run_column` may be one of the others
    codes = keys.groupby(list(keys), sort=False, dropna=False).ngroup()

    rows_of: dict[tuple, list[np.ndarray]] = defaultdict(list)
    run_of: dict[tuple, Any] = {}
    firsts = keys[~codes.duplicated().to_numpy()].itertuples(index=False)
    for rows, first in zip(codes.groupby(codes.to_numpy()).indices.values(), firsts, strict=True):
        subject, session, run, source = map(_plain, first)
        if run_column in ("subject", "session"):
            run = None
        is_bids = not settings.run_column and _is_bids_file(source, str(subject))
        key = (str(subject), session, None if is_bids else run, source if is_bids else None)
        rows_of[key].append(rows)
        run_of.setdefault(key, run)

    subjects = bids_labels((key[0] for key in rows_of), "sub")
    sessions = bids_labels((key[1] for key in rows_of), "ses")
    run_labels = bids_labels((key[2] for key in rows_of), "run")
    runs = []
    for key, parts in rows_of.items():
        subject, session, run, source = key
        entities, datatype = {"sub": subjects[subject]}, "func"
        if source:
            entities = _entities(source) | entities
            datatype = "beh" if PurePosixPath(source).parent.name == "beh" else "func"
        else:
            if session is not None:
                entities["ses"] = sessions[session]
            entities["task"] = settings.task
            if run is not None:
                # BIDS numbers its runs. A made-up number could point at the wrong images.
                entities["run" if run_labels[run].isdigit() else "acq"] = run_labels[run]
        rows = np.sort(np.concatenate(parts))
        runs.append(Run(subject, session, run_of[key], entities, datatype, rows))
    _refuse_shared_names(runs)
    return runs


def bids_labels(values: Iterable[Any], entity: str) -> dict[Any, str]:
    """Letters and digits for each value, distinct even where file names ignore letter case.

    A value that is already such a label stays as it is. Values that would meet, or that leave
    nothing, get a digest of their own text, so that the order of the data does not matter.
    """
    texts = {value: str(value).removeprefix(f"{entity}-") for value in values if value is not None}
    labels = {
        value: text if re.fullmatch(r"[A-Za-z0-9+]+", text) else "".join(ascii_words(text))
        for value, text in texts.items()
    }
    labels = {value: label[:_LONGEST_LABEL] for value, label in labels.items()}
    uses = Counter(label.lower() for label in labels.values())
    unchanged = Counter(label.lower() for value, label in labels.items() if label == texts[value])
    for value, label in labels.items():
        rivals = unchanged if label == texts[value] else uses
        if not label or rivals[label.lower()] > 1:
            labels[value] = f"{label}x{hashlib.sha256(str(value).encode()).hexdigest()[:8]}"
    return labels


def _plain(value: Any) -> Any:
    """None for a missing value, and 1 for the 1.0 that a column with gaps holds."""
    if pd.isna(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _entities(source: str) -> dict[str, str]:
    pairs = bids.entities(source) if _BIDS_NAME.fullmatch(PurePosixPath(source).name) else {}
    return {key: label for key, label in pairs.items() if key != "desc"}


def _is_bids_file(source: Any, subject: str) -> bool:
    entities = _entities(source) if isinstance(source, str) else {}
    return "task" in entities and entities["sub"] == subject.removeprefix("sub-")


def _refuse_shared_names(runs: list[Run]) -> None:
    seen: dict[str, Run] = {}
    for run in runs:
        other = seen.setdefault(run.stem().lower(), run)
        if other is not run:
            raise DataError(
                f"Two runs ({other}; {run}) would both be written as {run.stem()}. "
                "Give their files different BIDS names, or leave one out."
            )


def without_excluded(
    trials: pd.DataFrame, settings: RegressorSettings
) -> tuple[pd.DataFrame, list[dict]]:
    """The trials that get regressors, and a note for each run that `exclude` takes.

    The model has learned from the excluded runs all the same.
    """
    if not settings.exclude or "subject" not in trials:
        return trials, []
    roles = {key: key for key in RUN_KEYS if key in trials}
    if settings.run_column:
        roles["run"] = require_column(trials.columns, settings.run_column, "regressors.run_column")
    ids = pd.DataFrame({key: trials[column].to_numpy() for key, column in roles.items()})
    ids[SOURCE] = trials[SOURCE].to_numpy() if SOURCE in trials else ""
    reasons = pd.Series(None, index=ids.index, dtype=object)
    keys = {key: key for key in roles}
    for rule in settings.exclude:
        excluder = Excluder([rule], "regressors.exclude")
        is_taken = ~ids.index.isin(excluder.apply(ids, keys).index)
        excluder.table()  # raises if the entry names a column that the table lacks
        reasons[is_taken] = f"excluded: {rule.reason or 'no reason given'}"
    Excluder(settings.exclude, "regressors.exclude").apply(ids, keys)  # something must be left
    gone = ids.assign(note=reasons).dropna(subset="note")
    notes = gone.groupby([*roles, "note"], sort=False, dropna=False).size()
    rows = notes.reset_index(name="trials").assign(event="").to_dict("records")
    return trials[reasons.isna().to_numpy()], [dict.fromkeys(RUN_KEYS) | row for row in rows]
