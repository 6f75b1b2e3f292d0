"""Joining participants' and sessions' covariates onto the trials."""

from pathlib import Path

import pandas as pd

from dmpy_core.data.cleaning.recoding import typed_table
from dmpy_core.data.columns import find_column, fold
from dmpy_core.data.notes import Notes
from dmpy_core.data.readers.sources import Sources
from dmpy_core.data.readers.study_reader import Reader
from dmpy_core.data.roles import ROLES, SOURCE, column_map, find_roles
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.values import as_ids, as_text, loose_id, whole_if_possible
from dmpy_core.errors import DataError, listing


def add_covariates(
    table: pd.DataFrame, roles: dict[str, str], sources: Sources, reader: Reader, gone: set[str]
) -> pd.DataFrame:
    """Add the columns of `participants`, and of BIDS's sessions.tsv files.

    `gone` holds the loose IDs of excluded subjects, whose lack of trials needs no note.
    """
    subjects = as_ids(table[roles["subject"]])
    if sources.participants is not None:
        rows = _participants(sources.participants, subjects, reader, gone)
        table = _beside(table, rows, "participant", reader.notes)
    if sources.sessions and "session" in table:
        rows = _sessions(sources.sessions, subjects, table["session"], reader)
        table = _beside(table, rows, "session", reader.notes)
    return table


def _participants(path: Path, subjects: pd.Series, reader: Reader, gone: set[str]) -> pd.DataFrame:
    """For each trial, its subject's row of the file."""
    people = reader.covariates(path)
    mapped = column_map(reader.settings).get("subject")
    key = (
        find_column(people, "participant_id")
        or (mapped and find_column(people, mapped))
        or find_roles(people, DataSettings(path=str(path)), is_bids=True).get("subject")
        or find_column(people, "id")
    )
    if not key:
        raise DataError(
            f"{path.name} needs a column of IDs called subject or participant_id. Its columns "
            f"are: {listing(people)}."
        )
    people = people.assign(**{key: as_ids(people[key])}).dropna(subset=key).drop_duplicates()
    listed = people.pop(key)
    if listed.duplicated().any():
        raise DataError(
            f"{path.name} has different rows for {listing(listed[listed.duplicated()].unique())}. "
            "Keep one row per subject; what changes within a subject belongs with the trials."
        )
    studied = subjects.dropna().unique().tolist()
    entry_of = _pair_ids(studied, listed.tolist())
    if not entry_of:
        raise DataError(
            f"No ID in {path.name} ({listing(listed, 3)}) is a subject of the data "
            f"({listing(studied, 3)}). Write the IDs alike in both."
        )
    for subject in studied:
        if subject not in entry_of:
            message = f"Not in {path.name}, so the covariates are missing."
            reader.notes.add("no_covariates", message, {"subject": subject})
    used = set(entry_of.values())
    for entry in listed:
        if entry not in used and loose_id(entry) not in gone:
            reader.notes.add("no_trials", f"In {path.name}, but has no trials.", {"subject": entry})
    people = typed_table(people.set_axis(listed), reader.settings, {})
    return people.reindex(subjects.map(entry_of)).set_axis(subjects.index)


def _pair_ids(subjects: list[str], listed: list[str]) -> dict[str, str]:
    """Subject -> its ID in the covariates. 7 serves for sub-007 where nothing else could."""
    exact = set(subjects) & set(listed)
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for side, ids in enumerate((subjects, listed)):
        for one in ids:
            if one not in exact:
                groups.setdefault(loose_id(one), ([], []))[side].append(one)
    pairs = [(ours, theirs) for ours, theirs in groups.values() if len(ours) == len(theirs) == 1]
    return {subject: subject for subject in exact} | {ours: theirs for (ours,), (theirs,) in pairs}


def _sessions(
    paths: dict[str, Path], subjects: pd.Series, sessions: pd.Series, reader: Reader
) -> pd.DataFrame:
    """For each trial, its session's row of its subject's sessions.tsv."""
    records = {}
    for subject in subjects.unique():
        if subject not in paths:
            continue
        visits = reader.covariates(paths[subject])
        key = find_column(visits, "session_id")
        if key is None or visits[key].duplicated().any():
            raise DataError(
                f"{paths[subject].name} needs a column session_id, with one row per session."
            )
        for record in visits.to_dict("records"):
            records[f"{subject}/{record.pop(key).removeprefix('ses-')}"] = record
    visits = pd.DataFrame(list(records.values()), index=list(records), dtype="str")
    visits = typed_table(visits, reader.settings, {})
    return visits.reindex(subjects + "/" + as_text(sessions)).set_axis(subjects.index)


def _beside(table: pd.DataFrame, rows: pd.DataFrame, prefix: str, notes: Notes) -> pd.DataFrame:
    """`table` with the covariates `rows`. One whose name is taken, or a role's, gets `prefix`."""
    taken = {fold(column): column for column in table}
    added = {}
    for name in rows:
        values = whole_if_possible(rows[name])
        own = taken.get(fold(name))
        if own and as_text(table[own]).equals(as_text(values)):
            continue
        if own or fold(name) in (*ROLES, SOURCE):
            message = f"The covariate {name} is called {prefix}_{name}, as its name is taken."
            notes.add("renamed_covariate", message)
            name = f"{prefix}_{name}"
        added[name] = values
    return pd.concat([table, pd.DataFrame(added, index=table.index)], axis=1)
