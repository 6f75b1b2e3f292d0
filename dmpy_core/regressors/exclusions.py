"""Leaving runs out of the regressors. The model has learned from them all the same."""

import pandas as pd

from dmpy_core.data.cleaning.selection import Excluder
from dmpy_core.data.columns import require_column
from dmpy_core.data.roles import RUN_KEYS, SOURCE
from dmpy_core.regressors.settings import RegressorSettings


def without_excluded(
    trials: pd.DataFrame, settings: RegressorSettings
) -> tuple[pd.DataFrame, list[dict]]:
    """The trials that get regressors, and a note for each run that `exclude` takes."""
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
