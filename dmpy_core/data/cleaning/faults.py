"""Checks on the finished table: errors where a result would be wrong, notes where it might be."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from dmpy_core.data.cleaning.ordering import counting_condition, starts
from dmpy_core.data.cleaning.stray_codes import split_levels
from dmpy_core.data.columns import find_column, fold
from dmpy_core.data.notes import Notes, place, places, present
from dmpy_core.data.roles import BLOCK_KEYS, ROLES, RUN_KEYS, SOURCE
from dmpy_core.data.saving import looks_like_formula
from dmpy_core.data.summary import count_by_subject
from dmpy_core.data.values import loose_id, show, stray_text
from dmpy_core.errors import DataError, listing

_LATE_AFTER_USUAL = 60  # seconds after the study's median first onset
_LATE_IN_ANY_STUDY = 300  # seconds
MANY_MISSES = 0.2  # the share of trials
_MUST_BE_NUMBERS = ("trial", "choice", "outcome", "scored", "onset", "duration")


def check_headers(
    table: pd.DataFrame, headers: dict[str, set[str]], roles: dict[str, str], notes: Notes
) -> None:
    """Refuse a file that lacks a column with a role, and note one that lacks any other.

    Without the choice or the outcome, its rows would look like missed trials. `headers` has each
    file's column names in lower case.
    """
    files = table.drop_duplicates(SOURCE)
    files = files[files[SOURCE].isin(headers)]
    everywhere = set().union(*(headers[name] for name in files[SOURCE]))
    needed = {fold(roles[role]): roles[role] for role in ROLES if role in roles}
    for row in files[[*present(table, RUN_KEYS), SOURCE]].to_dict("records"):
        absent = sorted(everywhere - headers[row[SOURCE]])
        if vital := [needed[name] for name in absent if name in needed]:
            raise DataError(
                f"{row[SOURCE]} has no column {listing(vital)}, which other files have. Correct "
                f'its header, or add `exclude: [{{file: "{row[SOURCE]}"}}]` under `data:`.'
            )
        if absent := [name for name in absent if not name.endswith("_in_file")]:
            message = f"{row[SOURCE]} lacks columns that other files have: {listing(absent)}."
            notes.add("absent_columns", message, row)


def check_values(
    table: pd.DataFrame, roles: dict[str, str], labels: list[str], notes: Notes
) -> None:
    """Refuse rows that lack a subject, run or trial, and text where numbers are needed."""
    for key in present(table, (*BLOCK_KEYS, "trial", "scored")):
        if (empty := table[key].isna()).any():
            raise DataError(
                f"These rows have no {key}:{places(table, empty)}Fill it in. If they are not "
                "trials (instructions, units, totals), leave them out under `data:`, with "
                f"`drop: {{{roles.get(key, key)}: null}}`."
            )
    for name in table.columns.difference([*BLOCK_KEYS, SOURCE], sort=False):
        if fold(roles.get(name, name)) in map(fold, labels):
            continue
        column = table[name]
        is_vital = fold(name) in _MUST_BE_NUMBERS
        stray = np.isinf(column).to_numpy() if is_numeric_dtype(column) else stray_text(column)
        if stray.any() and (is_vital or not _holds_lists(column[stray])):
            found = listing(map(repr, column[stray].unique().tolist()), 5)
            message = (
                f"{name} should hold numbers, but has {found}"
                f", first at {place(table, int(stray.argmax()))}. Correct it, list it under "
                "`data.missing` if it means no value, or set `data.decimal` if it has a comma or "
                "thousands mark."
            )
            if is_vital:
                raise DataError(message)
            notes.add("not_a_number", message)
    if "scored" in table and not (valid := table["scored"].isin([0, 1])).all():
        raise DataError(
            f"scored must be 0 or 1, but has {listing(map(show, table['scored'][~valid].unique()))}"
            f":{places(table, ~valid)}Translate it with `data.recode`."
        )


def _holds_lists(stray: pd.Series) -> bool:
    """Whether the cells are all versions (2019.1.12) or lists of numbers (411.25,902.77)."""
    pattern = r"[0-9]+(\.[0-9]+){2,}|(-?[0-9]+\.[0-9]+, ?)+-?[0-9]+\.[0-9]+|[0-9]+(,[0-9]+){2,}"
    is_grouped = r"[0-9]{1,3}([.,][0-9]{3})+"
    if stray.dtype != "str":
        return False
    return bool((stray.str.fullmatch(pattern) & ~stray.str.fullmatch(is_grouped)).all())


def note_faults(table: pd.DataFrame, notes: Notes) -> None:
    """Note what a person should look at before trusting the fits."""
    _note_timing(table, notes)
    _note_sizes(table, notes)
    _note_spellings(table, notes)
    if "choice" in table:
        _note_choices(table, notes)
    if "outcome" in table and is_numeric_dtype(table["outcome"]):
        _note_mixed_outcomes(table, notes)
    if "block" in table and is_numeric_dtype(table["block"]):
        earlier = (table["block"].diff() < 0) & ~starts(table, present(table, RUN_KEYS))
        notes.count("block_order", table, earlier, "have a lower block number than the one above.")
    if "trial" in table and is_numeric_dtype(table["trial"]):
        _note_gaps(table, notes)


def _note_gaps(table: pd.DataFrame, notes: Notes) -> None:
    """Many files leave out their missed trials, so a few gaps are no graver than a few misses."""
    counts, blocks = table["trial"], starts(table, present(table, BLOCK_KEYS)).cumsum()
    steps = counts.groupby(blocks).diff()
    if (steps <= 0).any() and (condition := counting_condition(table, counts, blocks)):
        steps = counts.groupby([blocks, table[condition]]).diff()
    skips = steps > 1
    # A counter that mostly skips, such as jsPsych's, counts something else as well.
    if skips.mean() < 0.5:
        numbers_per_row = steps.where(skips, 1).groupby(blocks).transform("mean")
        are_many = 1 - 1 / numbers_per_row > MANY_MISSES
        for kind, rows in [("trial_gap", skips & ~are_many), ("many_gaps", skips & are_many)]:
            notes.count(kind, table, rows, "follow a gap in the trial numbers.")


def _note_mixed_outcomes(table: pd.DataFrame, notes: Notes) -> None:
    """Note subjects whose outcomes are coded differently. A model that reads them is refused."""
    outcomes = table["outcome"].where(table.get("choice", table["outcome"]).notna())
    runs, subjects = starts(table, present(table, RUN_KEYS)).cumsum(), table["subject"].to_numpy()
    if split := split_levels(outcomes.to_numpy(float), runs, subjects):
        notes.add("mixed_coding", f"outcome is {split.describe(subjects)}.")


def _note_timing(table: pd.DataFrame, notes: Notes) -> None:
    names = [name for name in table if "onset" in fold(name) and is_numeric_dtype(table[name])]
    if not names:
        return
    exact = find_column(names, "onset")
    onset = table[exact] if exact else table[names].min(axis=1)
    keys = present(table, RUN_KEYS)
    runs = table[keys].assign(onset=onset).groupby(keys, sort=False)["onset"]
    firsts = runs.min()
    usual = firsts.median()
    late = firsts[firsts > min(usual + _LATE_AFTER_USUAL, _LATE_IN_ANY_STUDY)]
    for run in late.reset_index().to_dict("records"):
        message = (
            f"The first onset is at {run['onset']:g} s (the study's median is {usual:g} s). "
            "Check that onsets are seconds from this run's first volume."
        )
        notes.add("late_onset", message, run)
    notes.count("onset_order", table, runs.diff() < 0, "start before the trial above them.")


def _note_sizes(table: pd.DataFrame, notes: Notes) -> None:
    counts = count_by_subject(table).set_index("subject")
    trials, runs = counts["trials"], counts["runs"]
    usual_trials, usual_runs = trials.median(), runs.mode().max()
    for subject, count in trials[trials < usual_trials / 2].items():
        message = f"Only {count} trials; the median is {usual_trials:g}."
        notes.add("few_trials", message, {"subject": subject})
    for subject, count in runs[runs < usual_runs].items():
        notes.add("few_runs", f"Has {count} of the usual {usual_runs} runs.", {"subject": subject})


def _note_spellings(table: pd.DataFrame, notes: Notes) -> None:
    for name in table.select_dtypes("str").columns.drop(SOURCE):
        spellings: dict[str, list[str]] = {}
        found = table[name].dropna().unique().tolist()
        for label in found:
            key = loose_id(label) if name == "subject" else fold(label).rstrip(".")
            spellings.setdefault(key, []).append(label)
        if alike := [" and ".join(labels) for labels in spellings.values() if len(labels) > 1]:
            message = f"{name} has {listing(alike, 5)}, which count as different values."
            notes.add("similar_labels", message)
        if risky := list(filter(looks_like_formula, found)):
            message = (
                f"{name} has {listing(risky, 5)}, which a spreadsheet would calculate. In the "
                "results' TSV files, such text has an apostrophe in front."
            )
            notes.add("formula_like", message)


def _note_choices(table: pd.DataFrame, notes: Notes) -> None:
    missed = table["choice"].isna()
    share = missed.groupby([table[key] for key in present(table, RUN_KEYS)]).transform("mean")
    notes.count("many_misses", table, missed & (share > MANY_MISSES), "have no choice.")
    if "outcome" in table:
        unseen = ~missed & table["outcome"].isna()
        notes.count("no_outcome", table, unseen, "have a choice but no outcome.")
    choices = table.groupby("subject", sort=False)["choice"].agg(["nunique", "count", "first"])
    for subject, row in choices[(choices["nunique"] == 1) & (choices["count"] >= 10)].iterrows():
        notes.add("one_choice", f"Every choice is {show(row['first'])}.", {"subject": subject})
