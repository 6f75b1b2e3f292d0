"""Joining the event rows of each trial into one row."""

import numpy as np
import pandas as pd
from natsort import natsorted

from dmpy_core.data.columns import fold, require_column
from dmpy_core.data.notes import Notes, places
from dmpy_core.data.roles import BLOCK_KEYS, LINE, RUN_KEYS, SOURCE, column_map
from dmpy_core.data.settings import DataSettings, Join
from dmpy_core.data.values import matches, show, whole_if_possible
from dmpy_core.errors import DataError, listing

_TIMING = ("onset", "duration")


def listed_events(table: pd.DataFrame, join: Join, notes: Notes) -> pd.DataFrame:
    """The rows of the events that `join` lists."""
    column, event = _event_column(table, join), _event_of_rows(table, join)
    if (event < 0).any():
        others = listing(natsorted(map(show, column[event < 0].unique())))
        message = (
            f"{(event < 0).sum()} rows were left out, as their {column.name} ({others}) is not "
            "in `join.events`."
        )
        notes.add("other_events", message)
    return table[event >= 0]


def join_events(
    table: pd.DataFrame, settings: DataSettings, roles: dict[str, str], notes: Notes
) -> pd.DataFrame:
    """A row per trial, from the rows that `listed_events` kept.

    A column on which every trial's rows agree keeps its name. One that differs between events,
    and the timing, get a column per event: `feedback_onset`.
    """
    join = settings.join
    assert join is not None
    event = _event_of_rows(table, join)
    keys = list(dict.fromkeys([SOURCE, *(roles[key] for key in BLOCK_KEYS if key in roles)]))
    by = join.by and require_column(table.columns.drop(LINE), join.by, "`data.join.by`")
    trial = _trial_of_rows(table, event, keys, by, join)

    grouped = table.groupby(trial)
    first = grouped.first()
    asked_for = {fold(name) for name in column_map(settings).values()}
    differs = grouped.nunique(dropna=False).max() > 1
    conflicts = grouped.nunique().max() > 1
    by_event = {
        name: table[event == number].set_axis(trial[event == number]).reindex(first.index)
        for number, name in enumerate(join.events)
    }
    joined = {}
    for column in table:
        is_timing = fold(column) in _TIMING
        if column == LINE or is_timing or not conflicts[column]:
            joined[column] = first[column]
        for name, rows in by_event.items():
            own = f"{name}_{column}"
            if column != LINE and (is_timing or differs[column] or fold(own) in asked_for):
                if own in table:
                    raise DataError(
                        f"Joining events would make a second column {own}. Give the event "
                        f"{name!r} another name in `data.join.events`."
                    )
                joined[own] = whole_if_possible(rows[column])
    if by and "trial" not in roles and "trial" not in column_map(settings) and by not in keys:
        joined["trial"] = first[by]

    ids = pd.DataFrame({key: first[roles[key]] for key in RUN_KEYS if key in roles})
    ids[SOURCE] = first[SOURCE]
    for name, rows in by_event.items():
        notes.count("missing_event", ids, rows[LINE].isna(), f"have no {name} row.")
    return pd.DataFrame(joined)


def _event_column(table: pd.DataFrame, join: Join) -> pd.Series:
    return table[require_column(table.columns.drop(LINE), join.event, "`data.join.event`")]


def _event_of_rows(table: pd.DataFrame, join: Join) -> np.ndarray:
    """Each row's position in `join.events`, or -1."""
    column = _event_column(table, join)
    event = np.full(len(column), -1)
    for number, (name, values) in enumerate(join.events.items()):
        rows = matches(column, values)
        if not rows.any():
            raise DataError(
                f"`data.join.events.{name}` is {listing(values)}, which no row has in "
                f"{column.name}. The values are: {listing(natsorted(map(show, column.unique())))}."
            )
        if (event[rows] >= 0).any():
            raise DataError(
                f"`data.join.events.{name}` shares a value with another event. List each once."
            )
        event[rows] = number
    return event


def _trial_of_rows(
    table: pd.DataFrame, event: np.ndarray, keys: list[str], by: str | None, join: Join
) -> np.ndarray:
    """Each row's trial, numbered through the study in order of first appearance."""
    names = list(join.events)
    groups = [table[key] for key in keys]
    if by:
        counter = table[by]
        lost, why = counter.isna(), f"have no {by}"
        remedy = (
            f"If {by} starts again in each block or run, name that column in `data.columns`; "
            "otherwise remove the extra rows"
        )
    else:
        counter = pd.Series(event == 0, index=table.index).groupby(groups, dropna=False).cumsum()
        lost, why = counter == 0, f"come before the first {names[0]} row"
        remedy = "Name the column that numbers the trials as `data.join.by`, or remove extra rows"
    if lost.any():
        raise DataError(
            f"These event rows {why}, so they belong to no trial:{places(table, lost)}"
            "Correct `data.join`, or leave them out with `data.drop`."
        )
    trial = table.groupby([*groups, counter], sort=False, dropna=False).ngroup().to_numpy()
    repeated = pd.Series(trial * len(names) + event).duplicated().to_numpy()
    if repeated.any():
        raise DataError(
            f"A trial has more than one {names[event[repeated][0]]} row:{places(table, repeated)}"
            f"{remedy} with `data.drop`."
        )
    return trial
