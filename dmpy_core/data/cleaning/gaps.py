"""Marking where rows were left out of a subject's history, which matters to a model that learns."""

import re

import numpy as np
import pandas as pd
from natsort import natsort_key

from dmpy_core.data.notes import present
from dmpy_core.data.roles import GAP, LINE, RUN_KEYS, SOURCE
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.values import as_ids, matches, show, token, typed


def run_numbers(ids: pd.DataFrame, key: str) -> pd.DataFrame:
    """A row for each stretch of rows with one label in `key`, which is "session" or "run".

    `ids` has the columns subject, session and run, or some of them, with subjects' rows together.
    The result has `at` (the first row), `parent` (a number for the subject or session that holds
    it), `label`, `number` (the label as a number, or NaN) and `is_first` (of its subject).
    """
    keys = present(ids, RUN_KEYS[: RUN_KEYS.index(key) + 1])
    filled = ids[keys].ffill()  # a label may be missing on a row within its run
    changes = [np.diff(pd.factorize(filled[name])[0], prepend=-2) != 0 for name in keys]
    at = np.flatnonzero(np.any(changes, axis=0))
    labels = ids[key].iloc[at].astype(object).to_numpy()
    runs = {"at": at, "parent": np.any(changes[:-1], axis=0).cumsum()[at], "label": labels}
    number = pd.to_numeric(labels, errors="coerce")
    return pd.DataFrame(runs).assign(number=number, is_first=changes[0][at])


def follows_absent(ids: pd.DataFrame, key: str) -> np.ndarray:
    """A mask of the rows that start a session or run after skipping a number that most have."""
    runs = run_numbers(ids, key).dropna()
    shares = runs["number"].value_counts() / max(runs["parent"].nunique(), 1)
    usual = np.sort(shares.index[shares >= 0.5])
    before = runs.groupby("parent")["number"].shift()
    expected_next = usual.searchsorted(before.fillna(-np.inf), side="right")
    skipped = usual.searchsorted(runs["number"]) - expected_next
    # Runs may be numbered on through the sessions.
    follows = (skipped > 0) & (before.notna() | runs["is_first"])
    return np.isin(np.arange(len(ids)), runs["at"][follows])


def mark_dropped(
    table: pd.DataFrame, whole: pd.DataFrame, kept: pd.Index, roles: dict[str, str]
) -> pd.DataFrame:
    """Mark, in the column `GAP`, the rows of `table` that follow trials which were dropped.

    `whole` is the table before `keep` and `drop`, and `kept` is the index of the rows that they
    left.
    """
    if len(kept) == len(whole) or "subject" not in roles:
        return table
    played = [roles[role] for role in ("choice", "outcome") if roles.get(role) in whole]
    if not played or roles["subject"] not in whole:
        return table
    subjects = pd.factorize(as_ids(whole[roles["subject"]]))[0]
    order = subjects.argsort(kind="stable")
    rows, subjects, is_kept = whole.iloc[order], subjects[order], whole.index.isin(kept)[order]
    is_trial = ~is_kept & np.all([typed(rows[name]).notna() for name in played], axis=0)
    # A row for another event of a kept trial repeats its number, or else its choice and outcome.
    runs = [roles[key] for key in (*RUN_KEYS, "block", "trial") if roles.get(key) in whole]
    same = rows.groupby([*runs, *played], sort=False, dropna=False).ngroup().to_numpy()
    stretch = (np.diff(same, prepend=-1) != 0).cumsum()
    if not is_trial.any() or np.isin(stretch[is_trial], stretch[is_kept]).mean() > 0.95:
        return table
    position = pd.Series(np.arange(len(rows))).where(is_kept).groupby(subjects)
    following, is_leading = position.bfill().to_numpy(), position.ffill().isna().to_numpy()
    is_trial &= ~np.isnan(following)
    # What most subjects have before their first trial is practice.
    if 2 * len(set(subjects[is_trial & is_leading])) > len(set(subjects[is_kept])):
        is_trial &= ~is_leading
    gone, after = np.flatnonzero(is_trial), following[is_trial].astype(int)
    if not len(after):
        return table
    kinds = np.full(len(rows), "none", dtype=object)
    kinds[after] = "trials"
    for key in ("run", "session"):
        if roles.get(key) in whole:
            labels = pd.factorize(rows[roles[key]])[0]
            kinds[after[(labels[gone] != labels[after]) & is_leading[gone]]] = key
    lines = pd.MultiIndex.from_frame(rows[[SOURCE, LINE]])
    return table.assign(**{GAP: kinds[lines.get_indexer(table.set_index([SOURCE, LINE]).index)]})


def mark_excluded(
    table: pd.DataFrame, gone: list[dict[str, str]], settings: DataSettings
) -> pd.DataFrame:
    """Mark the rows of an ordered table that follow a session or run that `exclude` took.

    `gone` has the subject, session and run of what was taken, as far as they were known.
    """
    keys = present(table, RUN_KEYS)
    kinds = np.full(len(table), "none", dtype=object)
    if GAP in table and not settings.allow_gaps:
        kinds = table[GAP].fillna("none").to_numpy(object, copy=True)
    absent = {key: follows_absent(table, key) for key in keys[1:]}
    if not settings.allow_gaps and len(keys) > 1 and gone:
        runs = table[keys].drop_duplicates()
        for at, kind in _following(runs, gone, settings):
            kinds[at] = kind
        # A file that was never opened, or a run whose labels were recoded since, shows only by
        # the number that it leaves unused.
        is_recoded = not settings.recode.keys().isdisjoint(keys)
        if is_recoded or any(not unit.keys() >= {"subject", keys[1]} for unit in gone):
            for key, rows in absent.items():
                kinds[rows] = key
    # "none" throughout says that an absent run was never there to be read.
    if (kinds != "none").any() or any(rows.any() for rows in absent.values()):
        return table.assign(**{GAP: pd.array(kinds, dtype="str")})
    return table.drop(columns=GAP, errors="ignore")


def _following(
    runs: pd.DataFrame, gone: list[dict[str, str]], settings: DataSettings
) -> list[tuple[int, str]]:
    """For each run that is gone, the first row of the subject's next, and the kind of gap."""
    keys = list(runs.columns[1:])
    ranks = {key: _Ranks(runs[key], settings.order.get(key)) for key in keys}
    own: dict[str, list[tuple[tuple, int]]] = {}
    for at, run in zip(runs.index, runs.to_dict("records"), strict=True):
        own.setdefault(run["subject"], []).append((tuple(ranks[k](run[k]) for k in keys), at))
    found = []
    for unit in gone:
        if keys[0] not in unit or unit.get("subject") not in own:
            continue
        place = tuple(ranks[key](unit[key]) for key in keys if key in unit)
        places = [(each[: len(place)], at) for each, at in own[unit["subject"]]]
        later = [(each, at) for each, at in places if each > place]
        if later and all(each != place for each, _ in places):  # else a false start, done again
            at = later[0][1]
            whole_session = keys[0] == "session" and all(p[0] != place[0] for p, _ in places)
            nobody_kept_it = not ranks[keys[-1]].is_used(unit.get(keys[-1])) or (
                whole_session and not ranks["session"].is_used(unit["session"])
            )
            # What is taken from everyone before their first trial is practice.
            if len(later) < len(places) or not nobody_kept_it:
                found.append((at, "session" if whole_session else keys[-1]))
    return found


class _Ranks:
    """Places the labels of sessions or runs in time, those that are gone included."""

    def __init__(self, kept: pd.Series, stated: list | None) -> None:
        self._stated = stated
        labels = [show(label) for label in kept.unique()]
        self._used = list(map(token, labels))
        self._is_numbered = len({re.sub("[0-9]+", "#", label) for label in labels}) == 1

    def is_used(self, label: object) -> bool:
        return label is None or token(label) in self._used

    def __call__(self, label: object) -> tuple:
        if self._stated:
            listed = [matches(pd.Series([label]), [each])[0] for each in self._stated]
            return ("", listed.index(True) if any(listed) else -1)
        if self._is_numbered and re.search("[0-9]", show(label)):
            return natsort_key(show(token(label)))
        return ("", self._used.index(token(label)) if self.is_used(label) else -1)
