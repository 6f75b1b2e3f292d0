"""The design that every format describes: each run's conditions and their amplitudes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError
from dmpy_core.regressors.events import EventTrials, read_events, run_volumes
from dmpy_core.regressors.runs import Run
from dmpy_core.regressors.settings import Level, RegressorSettings
from dmpy_core.regressors.trial_columns import TrialColumns, as_floats

_LABELS = ["subject", "session", "run", "event", "condition", "regressor"]
_NUMBERS = ["trial_in_run", "onset", "duration", "amplitude", "raw"]


@dataclass(frozen=True)
class RunCondition:
    """The trials of one run that share an unmodulated regressor. There may be none.

    Every array has a value per trial. `onset` and `duration` are in seconds.
    """

    name: str
    event: str
    trial_in_run: np.ndarray
    onset: np.ndarray
    duration: np.ndarray
    outcome: np.ndarray
    raw: dict[str, np.ndarray]  # each modulator before centring and scaling
    amplitudes: dict[str, np.ndarray]  # and after

    def __len__(self) -> int:
        return len(self.onset)

    def regressors(self) -> dict[str, np.ndarray]:
        """The amplitudes of the unmodulated regressor, then of each modulator."""
        return {self.name: np.ones(len(self)), **self.amplitudes}


@dataclass(frozen=True)
class RunDesign:
    """A run with every condition of the study, in the same order in each run."""

    run: Run
    conditions: list[RunCondition]
    volumes: int | None

    def regressors(self) -> Iterator[tuple[str, RunCondition, np.ndarray]]:
        """Name, condition and amplitudes of each regressor that is not zero throughout."""
        for condition in self.conditions:
            for name, amplitudes in condition.regressors().items():
                if amplitudes.any():
                    yield name, condition, amplitudes


@dataclass(frozen=True)
class Design:
    """All runs, and notes on the trials that were left out or changed."""

    settings: RegressorSettings
    runs: list[RunDesign]
    notes: pd.DataFrame
    provenance: Mapping[str, Any] = field(default_factory=dict)  # the model and fit behind it

    def table(self) -> pd.DataFrame:
        """The tidy table: a row per trial and regressor."""
        labels, numbers = [], []
        for part in self.runs:
            for each in part.conditions:
                for name, amplitudes in each.regressors().items():
                    labels.append((*part.run.identity.values(), each.event, each.name, name))
                    raw = each.raw.get(name, amplitudes)
                    numbers.append((each.trial_in_run, each.onset, each.duration, amplitudes, raw))
        rows = np.array(labels, dtype=object).repeat([len(own[0]) for own in numbers], axis=0)
        columns = map(np.concatenate, zip(*numbers, strict=True))
        table = pd.DataFrame(rows, columns=_LABELS, dtype=object)
        return table.assign(**dict(zip(_NUMBERS, columns, strict=True)))


def regressor_table(
    trials: pd.DataFrame, settings: RegressorSettings, *, responses: Sequence[str]
) -> pd.DataFrame:
    """A row per subject, run, regressor and trial, as in regressors.tsv; nothing is written.

    The arguments are those of `write_regressors`. Onsets and durations are in seconds.
    """
    return build_design(trials, settings, responses=responses).table()


def build_design(
    trials: pd.DataFrame, settings: RegressorSettings, *, responses: Sequence[str]
) -> Design:
    """The conditions of each run, with their onsets in seconds; nothing is written.

    The arguments are those of `write_regressors`.
    """
    if not settings.events:
        raise ConfigError(
            "regressors.events is empty. Name an event and its onset column, such as "
            "`feedback: {onset: feedback_onset, duration: 1, modulators: [pe]}`."
        )
    columns = TrialColumns(trials, settings)
    runs = columns.runs
    outcomes = as_floats(columns.trials.reindex(columns=["outcome"])["outcome"])

    conditions: list[list[RunCondition]] = [[] for _ in runs]
    for event in read_events(columns, responses):
        amplitudes = _amplitudes(event, columns)
        for name, mask in event.conditions.items():
            if name != event.name and not mask.any():
                continue
            modulators = list(amplitudes) if name == event.name else []
            for run, found in zip(runs, conditions, strict=True):
                rows = run.rows[mask[run.rows]]
                condition = RunCondition(
                    name,
                    event.name,
                    trial_in_run=columns.trial_in_run[rows],
                    onset=event.onset[rows],
                    duration=event.duration[rows],
                    outcome=outcomes[rows],
                    raw={key: event.modulators[key][rows] for key in modulators},
                    amplitudes={key: amplitudes[key][rows] for key in modulators},
                )
                found.append(condition)
        filled = np.isin(columns.run_of_row, columns.run_of_row[event.conditions[event.name]])
        columns.note(event.name, ~filled, f"no trial of this run is in {event.name}: it is empty")

    volumes = [None if np.isnan(n) else int(n) for n in run_volumes(columns)]
    return Design(settings, list(map(RunDesign, runs, conditions, volumes)), columns.notes())


def _amplitudes(event: EventTrials, columns: TrialColumns) -> dict[str, np.ndarray]:
    """Each modulator centred and scaled, over just the trials that its regressor holds."""
    settings, rows = columns.settings, event.conditions[event.name]

    def per(level: Level, values: np.ndarray, statistic: str) -> np.ndarray:
        groups = columns.subject_of_row if level == "subject" else columns.run_of_row
        return pd.Series(values).groupby(groups).transform(statistic).to_numpy()

    def varies(level: Level, values: np.ndarray) -> np.ndarray:
        # Rounding noise around a constant must not become a regressor, least of all a scaled one.
        spread = per(level, values, "max") - per(level, values, "min")
        return spread > 1e-12 * per(level, np.abs(values), "max")

    amplitudes = {}
    for name, given in event.modulators.items():
        values = raw = np.where(rows, given, np.nan)
        if settings.center:
            centred = raw - per(settings.center, raw, "mean")
            values = np.where(varies(settings.center, raw), centred, 0.0)
        if settings.scale:
            sd = per(settings.scale, raw, "std")
            values = values / np.where(varies(settings.scale, raw), sd, 1.0)
        columns.note(event.name, rows & ~varies("run", raw), f"{name} is constant in this run")
        amplitudes[name] = values
    return amplitudes
