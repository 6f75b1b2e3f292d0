"""Whether the rows that a model learns from are a subject's whole history, in order."""

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.counters import find_disorder
from dmpy_core.data.cleaning.gaps import follows_absent, run_numbers
from dmpy_core.data.roles import BLOCK_KEYS, GAP, ROW_ORDER, RUN_KEYS
from dmpy_core.errors import DataError
from dmpy_core.graph.nodes import leaves
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel

_FEWEST_COPIES, _FEWEST_SORTED = 10, 15
_KEEP_ORDER = (
    "If the rows are in the order in which they happened, say so with "
    f"data.assign({ROW_ORDER}=range(len(data))), or `sort: false` under `data` in the config."
)


def check_history(traced: TracedModel, trials: Trials, resets: list[tuple[str, ...]]) -> None:
    """Raise a DataError if rows are out of order, repeated or missing from what a model learns.

    `resets` has, for each thing that the model remembers, the columns that reset it.
    """
    _refuse_empty_inputs(traced, trials)
    _refuse_copies(traced, trials)
    if not resets:
        return
    apart = [name for name in resets[0] if all(name in names for names in resets)]
    is_fresh = np.all([trials.changes(names) for names in set(resets)], axis=0)
    _refuse_disorder(trials, trials.spellings(apart))
    _refuse_sorted_choices(traced, trials)
    for key in ("session", "run"):
        if trials.has(key) and not is_fresh[trials.run_starts(key)].all():
            _refuse_misplaced(trials, key)
            _refuse_gaps(trials, key)
    if trials.has(GAP):
        _refuse_left_out(trials, is_fresh, resets)


def _refuse_disorder(trials: Trials, apart: list[str]) -> None:
    if found := find_disorder(trials.grouped, trials.changes([]), apart):
        keys = [str(trials.column("subject").name), *found.within, found.column]
        trials.refuse(
            found.column,
            found.rows,
            "That is lower than on the row before, so the trials seem to be out of order, and the "
            f"model would learn in that order. To sort them, write data.sort_values({keys}), with "
            f"{found.column!r} held as numbers; in the config, `columns: {{trial: {found.column}}}`"
            f" and `sort: true` under `data`. {_KEEP_ORDER}",
        )


def _refuse_copies(traced: TracedModel, trials: Trials) -> None:
    """Rows that repeat a trial's number and all that the model reads, as a bad merge makes."""
    if not trials.has("trial") or trials.has(ROW_ORDER):
        return

    def is_as_before(names: list[str]) -> np.ndarray:
        codes = [trials.codes(n) for n in names if trials.has(n)]
        return (np.diff(codes, prepend=-2) == 0).all(axis=0)

    is_answered = ~np.isnan(trials.numbers(traced.responses[0].name))
    is_repeat = is_as_before([*BLOCK_KEYS, "trial"]) & is_answered
    is_copy = is_repeat & is_as_before(traced.data_columns)
    if is_copy.sum() >= _FEWEST_COPIES and is_copy.sum() > 0.98 * is_repeat.sum():
        keys = trials.spellings([*BLOCK_KEYS, "trial"])
        trials.refuse(
            "trial",
            is_copy,
            "That repeats the row before, in all that the model reads, so trials would count more "
            f"than once. To keep one of each, write data.drop_duplicates({keys}). {_KEEP_ORDER}",
        )


def _refuse_sorted_choices(traced: TracedModel, trials: Trials) -> None:
    response = traced.responses[0]
    if response.options is None or trials.has(ROW_ORDER):
        return
    choices = pd.Series(trials.numbers(response.name), trials.subject_of_rows).dropna()
    by_subject = choices.groupby(level=0, sort=False)
    # How many rows lie outside a subject's commonest option.
    others = by_subject.size() - by_subject.value_counts().groupby(level=0).max()
    steps = by_subject.diff().dropna()
    if (others >= _FEWEST_SORTED).sum() >= 3 and ((steps >= 0).all() or (steps <= 0).all()):
        raise DataError(
            f"No subject ever returns to an option, so the rows seem to be sorted by "
            f"{response.name!r}, and the model would learn in that order. Sort them by subject and "
            f"time. {_KEEP_ORDER}"
        )


def _ids(trials: Trials) -> pd.DataFrame:
    names = [key for key in RUN_KEYS if trials.has(key)]
    return pd.DataFrame({key: trials.column(key).array.take(trials.rows) for key in names})


def _refuse_misplaced(trials: Trials, key: str) -> None:
    if trials.has(ROW_ORDER):
        return
    runs = run_numbers(_ids(trials), key)
    is_wrong = runs.duplicated(["parent", "label"]) | (runs.groupby("parent").number.diff() < 0)
    keys = trials.spellings(["subject", "session", "run"])
    trials.refuse(
        key,
        np.isin(np.arange(len(trials.rows)), runs["at"][is_wrong & runs.label.notna()]),
        f"That {key} comes back, or follows a higher one, and the model carries what it learned "
        f"from {key} to {key}. To sort them, write data.sort_values({keys}, kind='stable'), with "
        f"{key!r} held as numbers. {_KEEP_ORDER}",
    )


def _refuse_gaps(trials: Trials, key: str) -> None:
    if trials.has(GAP):
        return
    trials.refuse(
        key,
        follows_absent(_ids(trials), key),
        f"The {key} before it, which other subjects have, is not in the data, and the model "
        f"carries what it learned from {key} to {key}. If it was removed, say for motion, put it "
        "back: `scored` 0 keeps trials out of the likelihood, and `regressors.exclude` out of the "
        f"regressors. If the subject never did it, or it is lost, write data.assign({GAP}='none').",
    )


def _refuse_left_out(trials: Trials, is_fresh: np.ndarray, resets: list[tuple[str, ...]]) -> None:
    gaps = trials.column(GAP).to_numpy(object)[trials.rows]
    is_wrong = (gaps == "trials") & ~is_fresh
    for key in ("session", "run"):
        if trials.has(key) and (gaps == key).any():
            starts = trials.run_starts(key)
            is_named = all(key in names or "run" in names for names in resets)
            has_several = starts.sum() > len(trials.starts)
            if not (is_named or (has_several and is_fresh[starts].all())):
                is_wrong |= gaps == key
    if not is_wrong.any():
        return
    at = int(is_wrong.argmax())
    what = "trials" if gaps[at] == "trials" else f"a {gaps[at]}"
    raise DataError(
        f"`data.exclude`, `keep` or `drop` leaves out {what} before {trials.place(at)}, and the "
        "model carries what it learned across that gap, as if nothing had happened in it. If the "
        "subject did learn there, keep those rows. Then, to write no regressors for a run, as for "
        "motion, move its entry to `regressors: {exclude: [{subject: ..., run: ...}]}`; and to "
        "keep trials out of the likelihood, give them `scored` 0, as with `columns: {scored: "
        "valid}`. If they taught nothing about the trials that remain (a false start, another "
        "task), put `allow_gaps: true` under `data`, or give read_data allow_gaps=True."
    )


def _refuse_empty_inputs(traced: TracedModel, trials: Trials) -> None:
    """Refuse a column that is empty for a whole run, which would take that run out of the fit."""
    starts = leaves([part for carry in traced.carries for part in carry[1:]], "column")
    for response in traced.responses:
        inputs = [each for each in starts if each.key[0] == "first"]
        read = leaves([response.family.is_predicted], "column")
        inputs += [each for each in read if each.key[0] == "data"]
        is_due = ~np.isnan(trials.numbers(response.name)) & (trials.values(("scored",), {}) > 0)
        for each in inputs:
            is_empty, name = np.isnan(trials.values(each.key, traced.labels)), each.key[1]
            what = "A state starts from it, and it has no value until the next reset"
            if each.key[0] == "data":
                what = "The prediction needs it, and it has no value in that whole run"
                is_empty = np.bincount(trials.runs, ~is_empty)[trials.runs] == 0
                # A column that is empty throughout may be one that a simulation's task will fill.
                is_empty &= ~is_empty.all()
            trials.refuse(
                name,
                is_empty & is_due,
                f"{what}, so these answered trials would drop out of the fit. Fill it in, as "
                f"with data.fillna({{{name!r}: VALUE}}) or `prepare` in the config. To leave "
                "them unscored, give them 0 in a column `scored`, and other rows 1.",
            )
