"""Reading a study: the one way from files and settings to a table of trials."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.data.cleaning.covariates import add_covariates
from dmpy_core.data.cleaning.events import join_events, listed_events
from dmpy_core.data.cleaning.faults import check_headers, check_values, note_faults
from dmpy_core.data.cleaning.gaps import mark_dropped, mark_excluded
from dmpy_core.data.cleaning.ordering import in_trial_order
from dmpy_core.data.cleaning.prepare_function import run_prepare
from dmpy_core.data.cleaning.recoding import apply_recodes, rename_columns, typed_table
from dmpy_core.data.cleaning.selection import Excluder, select_rows
from dmpy_core.data.columns import require_column
from dmpy_core.data.notes import Notes
from dmpy_core.data.readers.bids import repetition_times
from dmpy_core.data.readers.finding import existing_path, find_sources
from dmpy_core.data.readers.sources import Source
from dmpy_core.data.readers.study_reader import Reader
from dmpy_core.data.roles import LINE, RUN_KEYS, SOURCE, find_roles, require_roles
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.summary import Summary, count_by_subject, describe_codings
from dmpy_core.support.user_code import split_reference


@dataclass(frozen=True, eq=False)
class Study:
    """A study's trials, and what was learnt in reading them.

    Attributes
    ----------
    table
        A row per trial, in trial order. `subject` is text; so are BIDS's `session` and `run`,
        as written. `source_file` is the row's file, relative to the data's folder.
    notes
        Faults that did not stop the reading: `subject session run kind message`, all text, with
        the IDs empty for a note on the whole study.
    exclusions
        What the config left out: `subject session run file reason`, empty where all are meant.
    files
        Each file that was read: `path`, relative to the working folder, and `sha256`.
    codings
        `column source coding`: where each named column came from, and its values.
    repetition_times
        Seconds per volume, by `source_file`, where a BIDS sidecar gives it.
    """

    table: pd.DataFrame
    notes: pd.DataFrame
    exclusions: pd.DataFrame
    files: pd.DataFrame
    codings: pd.DataFrame
    repetition_times: dict[str, float]

    @property
    def repetition_time(self) -> float | None:
        """The repetition time in seconds, if the sidecars give one and only one."""
        times = set(self.repetition_times.values())
        return times.pop() if len(times) == 1 else None

    def summary(self) -> Summary:
        """Subjects, runs, trials, misses and codings as understood; print it or use its tables."""
        times = sorted(set(self.repetition_times.values()))
        subjects = count_by_subject(self.table)
        return Summary(subjects, self.codings, self.exclusions, self.notes, times)


def read_data(path: Path | str, **settings: Any) -> pd.DataFrame:
    """Read the trials in a table, a glob of tables or a BIDS folder.

    Parameters
    ----------
    path
        The file, pattern or folder. In a pattern, `{subject}` or any `{name}` becomes a column.
    settings
        The keys of the config's `data:` section, such as `columns` and `recode`; see docs/data.md.

    Returns
    -------
    pandas.DataFrame
        A row per trial, in trial order, with `subject` as text. `read_study` gives the notes too.
    """
    return read_study(DataSettings.of({"path": path, **settings})).table


def read_study(settings: DataSettings, folder: Path | str = Path()) -> Study:
    """Read, join, prepare, recode, order and check a study. Paths are relative to `folder`."""
    folder = Path(folder)
    sources = find_sources(settings, folder)
    notes = Notes()
    reader = Reader(settings, notes)
    excluder = Excluder(settings.exclude)

    # A file that its path alone excludes is never opened.
    listed = pd.DataFrame([{**each.labels, SOURCE: each.name} for each in sources.tables])
    kept = excluder.apply(listed, find_roles(listed, settings, sources.is_bids))
    tables = [sources.tables[position] for position in kept.index]
    table, roles = _read_trials(tables, sources.is_bids, reader, excluder)
    # `prepare` should see the covariates, unless it is what makes the subject column.
    if knows_subjects := "subject" in roles:
        table = add_covariates(table, roles, sources, reader, excluder.subjects_gone)
    if settings.prepare:
        file = existing_path(folder, split_reference(settings.prepare)[0], "prepare")
        reader.content(file)  # for its checksum
        table = run_prepare(table, settings.prepare, folder, file, roles)
    if not knows_subjects:
        roles = find_roles(table, settings, sources.is_bids)
        if "subject" in roles:
            table = add_covariates(table, roles, sources, reader, excluder.subjects_gone)
    if isinstance(settings.missing, dict):
        for name in settings.missing:
            require_column(sorted(reader.columns), name, "`data.missing`")
    for name in settings.labels:
        require_column(sorted(reader.columns), name, "`data.labels`")

    roles = require_roles(table, settings, sources.is_bids)
    table = rename_columns(table, roles)
    table = excluder.apply(table, {key: key for key in RUN_KEYS if key in table})
    exclusions = excluder.table()
    check_headers(table, reader.headers, roles, notes)
    table, recodes = apply_recodes(table, settings, roles, notes)
    check_values(table, roles, settings.labels, notes)
    table = in_trial_order(table, settings, notes)
    table = mark_excluded(table, excluder.runs_gone, settings)
    table = table.drop(columns=LINE, errors="ignore")
    note_faults(table, notes)

    used = set(table[SOURCE].unique())
    times = repetition_times([each for each in tables if each.name in used], reader.content)
    files = [(os.path.relpath(path, folder), digest) for path, digest in reader.checksums.items()]
    return Study(
        table=table,
        notes=notes.table(),
        exclusions=exclusions,
        files=pd.DataFrame(files, columns=["path", "sha256"]),
        codings=describe_codings(table, roles, recodes),
        repetition_times=times,
    )


def _read_trials(
    tables: list[Source], is_bids: bool, reader: Reader, excluder: Excluder
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row per trial under the files' own column names, and which of those have a role."""
    settings = reader.settings
    table = reader.trials(tables)
    roles = find_roles(table, settings, is_bids)
    # Rows go before types are settled, so that text in a row left out does not spoil a column.
    whole, selected = table, select_rows(table, settings, roles)
    table = excluder.apply(selected, roles)
    if settings.join:
        table = listed_events(table, settings.join, reader.notes)
    table = typed_table(table, settings, roles, tuple(tables[0].labels) if is_bids else ())
    if settings.join:
        table = join_events(table, settings, roles, reader.notes)
        roles = find_roles(table, settings, is_bids)
    return mark_dropped(table, whole, selected.index, roles), roles
