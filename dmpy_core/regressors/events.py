"""Which trials have each event, when, for how long and with which modulator values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.regressors.settings import LONGEST_EVENT, MISSED, NO_VALUE, Event, RegressorSettings
from dmpy_core.regressors.trial_columns import TrialColumns, as_floats

SHORTEST_BLOCK = 0.05  # seconds; for readers to which a duration of 0 means no response
_SECONDS = {"s": 1.0, "ms": 0.001}
_LONGEST_RUN = 6 * 3600  # seconds
_LONGEST_USUAL_GAP = 300  # seconds between trials; milliseconds give thousands


@dataclass(frozen=True)
class EventTrials:
    """One event over all rows of the trial table; times are seconds from the first kept volume."""

    name: str
    onset: np.ndarray
    duration: np.ndarray
    modulators: dict[str, np.ndarray]
    conditions: dict[str, np.ndarray]  # masks: the event itself, then trials without modulators


def check_events(
    table: pd.DataFrame,
    settings: RegressorSettings,
    outputs: Iterable[str],
    responses: Sequence[str],
) -> pd.DataFrame:
    """Raise, before any fitting, whatever `write_regressors` would raise about data or config.

    `table` is the data, and `outputs` are the columns that a model's trial table adds to it
    (`pe`, `q_0`, ...). Returns the notes on trials that will be left out or changed.
    """
    outputs = list(dict.fromkeys(outputs))
    if not settings.events:
        return pd.DataFrame()
    trials = table.rename(columns={name: f"data_{name}" for name in outputs})
    trials = pd.concat([trials, pd.DataFrame(0.0, index=table.index, columns=outputs)], axis=1)
    columns = TrialColumns(trials, settings)
    read_events(columns, responses, not_yet_known=outputs)
    return columns.notes()


def read_events(
    columns: TrialColumns, responses: Sequence[str], not_yet_known: Sequence[str] = ()
) -> list[EventTrials]:
    """Every event of the config, checked. `where` conditions on `not_yet_known` are passed over."""
    settings = columns.settings
    ends = run_volumes(columns) * (settings.tr or np.nan)
    missed = {name: _missed(columns, name, responses) for name in settings.events}
    events = []
    for name, rows in _select(columns, missed, not_yet_known).items():
        event, key = settings.events[name], f"regressors.events.{name}"
        onset = _onsets(columns, event, key, rows)
        columns.note(name, rows & ~missed[name] & np.isnan(onset), "no onset: left out")
        rows = rows & ~np.isnan(onset)
        duration = _durations(columns, name, event, rows, missed[name])
        _check_timing(columns, key, event, onset, duration)

        # AFNI ignores an event at a negative time, so no format may keep one.
        onset = np.round(onset + settings.total_shift, 6)
        early = onset < 0
        duration = np.round(np.where(early, onset + duration, duration), 6)
        gone = early & (duration <= 0)
        columns.note(name, gone, "over before the first volume: left out")
        columns.note(name, early & ~gone, "begins before the first volume: shortened")
        late = onset >= ends[columns.run_of_row]
        columns.note(name, late, "begins after the last volume: left out")
        rows = rows & ~gone & ~late
        if not rows.any():
            raise ConfigError(
                f"{key}: no event falls within the scan. Check `onset_shift` (seconds), "
                "`dropped_volumes`, `scan_start`, `tr` and `volumes`."
            )

        answered = complete = rows & ~missed[name]
        modulators = {}
        for term in event.terms(name):
            modulators[term.regressor] = columns.modulator(term, f"{key}.modulators", answered)
            complete = complete & ~np.isnan(modulators[term.regressor])
            if not complete.any():
                raise DataError(
                    f"{key}: no answered trial has a value for {term.modulator.column!r} and the "
                    "modulators before it. Check `where` and `responses`, or remove the modulator."
                )
        lacking = answered & ~complete
        columns.note(name, lacking, f"answered, but a modulator is missing: in {name}{NO_VALUE}")
        conditions = {name: complete, name + MISSED: rows & missed[name], name + NO_VALUE: lacking}
        events.append(EventTrials(name, np.maximum(onset, 0), duration, modulators, conditions))
    return events


def run_volumes(columns: TrialColumns) -> np.ndarray:
    """The number of volumes in each run; NaN if the settings do not say."""
    settings, key = columns.settings, "regressors.volumes"
    if isinstance(settings.volumes, str):
        volumes = _one_per_run(columns, settings.volumes, key)
    else:
        volumes = np.full(len(columns.runs), settings.volumes or np.nan, dtype=float)
    if settings.volumes and settings.tr:
        usable = (volumes >= 2) & (volumes % 1 == 0) & (volumes * settings.tr <= _LONGEST_RUN)
        if not usable.all():
            first = int(np.argmin(usable))
            raise DataError(
                f"{key} is {volumes[first]:g} for {columns.runs[first]}. It must be a whole "
                f"number, from 2 up to {_LONGEST_RUN // 3600} hours of scanning."
            )
    return volumes


def _one_per_run(columns: TrialColumns, name: str, key: str) -> np.ndarray:
    """A value that a file gives on one row of each run, or repeats on all."""
    values = columns.data_numbers(name, key, np.ones(len(columns.trials), dtype=bool))
    by_run = pd.Series(values).groupby(columns.run_of_row)
    lowest, highest = by_run.min().to_numpy(), by_run.max().to_numpy()
    if (varies := lowest < highest).any():
        first = int(np.argmax(varies))
        raise DataError(
            f"{key} needs one value per run, but {name!r} goes from {lowest[first]:g} to "
            f"{highest[first]:g} in {columns.runs[first]}. Check the column and `run_column`."
        )
    return lowest


def _missed(columns: TrialColumns, name: str, responses: Sequence[str]) -> np.ndarray:
    own = columns.settings.events[name].responses
    wanted = responses if own is None else own
    found = [columns.data_column(r, f"regressors.events.{name}.responses") for r in wanted]
    return columns.trials[found].isna().any(axis=1).to_numpy()


def _select(
    columns: TrialColumns, missed: dict[str, np.ndarray], not_yet_known: Sequence[str]
) -> dict[str, np.ndarray]:
    """Each event's rows, by `where`.

    A missed trial has no outcome, so it is neither a win nor a loss. It goes to the first event
    at that onset which does not rule it out: in both, the two regressors would be identical.
    """
    selected, undecided, onset_of = {}, {}, {}
    for name, event in columns.settings.events.items():
        onset_of[name] = columns.data_column(event.onset, f"regressors.events.{name}.onset")
        keep = possible = np.ones(len(columns.trials), dtype=bool)
        for given, wanted in event.where.items():
            key = f"regressors.events.{name}.where"
            column = columns.data_column(given, key)
            if column not in not_yet_known:
                matches = columns.matching(column, wanted, key)
                keep = keep & matches
                possible = possible & (matches | columns.trials[column].isna().to_numpy())
        if not keep.any():
            raise DataError(
                f"regressors.events.{name} selects no trial. Check that the conditions on "
                f"{listing(event.where) or 'the data'} can hold together."
            )
        selected[name], undecided[name] = keep, possible & missed[name]

    for column in dict.fromkeys(onset_of.values()):
        names = [name for name in selected if onset_of[name] == column]
        free = ~np.any([selected[name] for name in names], axis=0)
        for name in names:
            selected[name] = selected[name] | (undecided[name] & free)
            free &= ~selected[name]
        timed = columns.trials[column].notna().to_numpy()
        columns.note(names[0], free & timed & missed[names[0]], "missed, not in `where`: left out")
    return selected


def _onsets(columns: TrialColumns, event: Event, key: str, rows: np.ndarray) -> np.ndarray:
    """Seconds from the start of the scan for each of `rows`, and NaN elsewhere."""
    onset = columns.data_numbers(event.onset, f"{key}.onset", rows)
    if np.isnan(onset).all():
        raise DataError(f"{key}.onset: {event.onset!r} is empty on every selected trial.")
    if scan_start := columns.settings.scan_start:
        start = _one_per_run(columns, scan_start, "regressors.scan_start")
        start = start[columns.run_of_row]
        if (unknown := np.isnan(start) & ~np.isnan(onset)).any():
            raise DataError(
                f"regressors.scan_start: {scan_start!r} is empty throughout "
                f"{columns.runs[columns.run_of_row[np.argmax(unknown)]]}. Fill it in on one "
                "row, or exclude the run."
            )
        onset = onset - start
    else:
        _refuse_one_clock_for_all_runs(columns, event, f"{key}.onset")
    return onset * _SECONDS[event.onset_unit]


def _refuse_one_clock_for_all_runs(columns: TrialColumns, event: Event, key: str) -> None:
    """Refuse onsets that, for every subject, carry on from where the last run stopped."""
    times = as_floats(columns.trials[columns.data_column(event.onset, key)])
    spans = pd.Series(times).groupby(columns.run_of_row)
    first, last = spans.min().to_numpy(), spans.max().to_numpy()
    latest: dict[tuple, int] = {}
    pairs = []
    # A run with only a few such events could begin late by chance.
    for number in np.flatnonzero(spans.count() >= 5).tolist():
        sitting = columns.runs[number].subject, columns.runs[number].session
        if sitting in latest:
            pairs.append((latest[sitting], number))
        latest[sitting] = number
    if pairs and all(first[later] > last[earlier] for earlier, later in pairs):
        earlier, later = pairs[0]
        raise DataError(
            f"{key}: {event.onset!r} does not start again in each run: it ends at "
            f"{last[earlier]:g} in {columns.runs[earlier]}, and begins at {first[later]:g} in the "
            "next. Name the column with each run's first volume's time in `regressors.scan_start`. "
            "If these runs were one scan, set `regressors.run_column: subject`."
        )


def _durations(
    columns: TrialColumns, name: str, event: Event, rows: np.ndarray, missed: np.ndarray
) -> np.ndarray:
    """Seconds for each of `rows`, and NaN elsewhere."""
    if not isinstance(event.duration, str):
        return np.where(rows, event.duration, np.nan)
    key = f"regressors.events.{name}.duration"
    duration = columns.data_numbers(event.duration, key, rows) * _SECONDS[event.duration_unit]
    answered = rows & ~missed
    if (wrong := answered & ~((duration >= 0) & (duration <= LONGEST_EVENT))).any():
        row = int(np.argmax(wrong))
        found = "empty" if np.isnan(duration[row]) else f"{duration[row]:g} s"
        raise DataError(
            f"{key}: {event.duration!r} is {found} at {columns.place(row)} ({wrong.sum()} such "
            f"trials in all), but must be from 0 to {LONGEST_EVENT} s. For milliseconds, add "
            "`duration_unit: ms`. Otherwise correct it, or give `duration` as a number."
        )
    # A missed trial has no response time (files say 0, -1 or nothing), and lasted to the deadline.
    usable = answered | ((duration > 0) & (duration <= LONGEST_EVENT))
    by_subject = pd.Series(np.where(usable, duration, 0)).groupby(columns.subject_of_row)
    duration = np.where(rows & ~usable, by_subject.transform("max"), duration)
    if (duration > 0).any():
        columns.note(name, rows & ~usable, "missed, with no duration: given the subject's longest")
        is_zero = duration == 0
        columns.note(name, is_zero, f"duration 0 among longer ones: set to {SHORTEST_BLOCK} s")
        duration = np.where(is_zero, SHORTEST_BLOCK, duration)
    return duration


def _check_timing(
    columns: TrialColumns, key: str, event: Event, onset: np.ndarray, duration: np.ndarray
) -> None:
    """Refuse times that cannot be seconds from the start of a run."""
    rows = np.flatnonzero(~np.isnan(onset))
    rows = rows[np.argsort(columns.run_of_row[rows], kind="stable")]
    same_run = np.diff(columns.run_of_row[rows]) == 0
    before, after = rows[:-1][same_run], rows[1:][same_run]
    gaps = onset[after] - onset[before]
    if (gaps <= 0).any():
        first = np.argmax(gaps <= 0)
        raise DataError(
            f"{key}.onset: {event.onset!r} goes from {onset[before[first]]:g} s to "
            f"{onset[after[first]]:g} s at {columns.place(after[first])}, but onsets must rise "
            "through a run. If a new scan starts there, name the column that says so in "
            "`regressors.run_column`. If the value means that there was no such event, make it "
            "empty or leave the trial out with `where`."
        )
    usual_gap = np.median(gaps) if len(gaps) else np.nan
    if usual_gap > _LONGEST_USUAL_GAP:
        raise DataError(
            f"{key}.onset: trials are typically {usual_gap:g} s apart in {event.onset!r}. "
            "If these are milliseconds, add `onset_unit: ms` to the event."
        )
    if (usual := np.median(duration[rows])) > 20 * usual_gap:
        raise DataError(
            f"{key}.duration is typically {usual:g} s, but trials are {usual_gap:g} s apart. "
            "A number must be in seconds; for a column of milliseconds, add `duration_unit: ms`."
        )
    if (far := np.abs(onset) > _LONGEST_RUN).any():
        row = int(np.argmax(far))
        raise DataError(
            f"{key}.onset: {event.onset!r} is {onset[row]:g} s at {columns.place(row)}, over "
            f"{_LONGEST_RUN // 3600} hours from the run's start. If it is a clock's time, name the "
            "column with the first volume's time in `regressors.scan_start`."
        )
