"""The fMRI regressors: an example run, collinearity, and where the files are."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core import plots
from dmpy_core.plots.regressors import HIGH_VIF
from dmpy_core.regressors.convolution import time_courses
from dmpy_core.regressors.design import Design, RunCondition, RunDesign
from dmpy_core.regressors.formats import FORMATS
from dmpy_core.regressors.settings import RegressorSettings
from dmpy_core.report.blocks import Block, Fold, Text, aside, counted, first_drawn, joined, table
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, read_table, rows_where

_RUN = ["subject", "session", "run"]
_ROWS_AT_FIRST, _MOST_DRAWN = 5000, 20


def regressors(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The regressors of the leading model that has any."""
    if not results.config["regressors"]["events"]:
        example = "regressors: {events: {feedback: {onset: COLUMN, modulators: [pe]}}}"
        yield aside(f"None were asked for. To write them, set `{example}`.")
        return
    if not results.regressor_models:
        yield aside("No regressors could be written. Convergence, above, says why.")
        return
    model, *others = results.regressor_models
    folder, colour = f"regressors/{model}", results.colours[model]
    record = results.json(f"{folder}/regressors.json")
    settings = RegressorSettings.model_validate(record["settings"])
    whose = "each subject's own" if settings.parameters == "subject" else "the group's typical"
    text = (
        f"Regressors were written for {counted(len(results.table(f'{folder}/runs.tsv')), 'run')} "
        f"from the {record['provenance']['level']} fit of {model}, with {whose} parameters."
    )
    yield Text(f"{text} Beside them are those of {joined(others)}." if others else text)
    contents = {f"{folder}/{name}/": each.content for name, each in FORMATS.items()}
    contents[f"{folder}/regressors.tsv"] = "Every onset, duration and amplitude"
    present = [pair for pair in contents.items() if (results.folder / pair[0]).exists()]
    files = pd.DataFrame(present, columns=["path", "content"])
    yield table("Where the files are", files, {"path": "Beside this page", "content": "Content"})
    if (rows := results.table(f"{folder}/collinearity.tsv")).empty:
        yield aside("Every regressor is empty, so there is nothing to draw.")
        return
    run = {key: rows[key].iloc[0] for key in _RUN}
    courses = _written_courses(results, f"{folder}/regressors.tsv", run, settings)
    where = ", ".join(f"{key} {value}" for key, value in run.items() if value)
    caption = (
        f"Convolved with the {settings.hrf} response function, each on its own scale. Rows that "
        "rise and fall together are hard to tell apart in the brain."
    )
    figure = plots.plot_time_courses(courses.iloc[:, :_MOST_DRAWN], colour=colour)
    yield gallery.add("time_courses", figure, f"An example: {where}", caption)
    names = rows.regressor.unique()
    caption = (
        f"Variance inflation above {HIGH_VIF} (dashed) means that the other regressors largely "
        "determine this one, so its coefficient will be noisy. It is cut off at 1,000. No "
        "filtering or confounds are included."
    ) + first_drawn(_MOST_DRAWN, len(names), "regressors")
    figure = plots.plot_collinearity(rows[rows.regressor.isin(names[:_MOST_DRAWN])], colour=colour)
    yield gallery.add("collinearity", figure, "Collinearity", caption)
    typical = rows.groupby("regressor", sort=False).outcome_correlation.median().dropna()
    if len(typical):
        yield Text(
            "In the median run, the correlation with the outcome itself is "
            f"{joined(f'{r:.2f} for {name}' for name, r in typical.items())}. Where that is high, "
            "a region that responds to the outcome alone also loads on the modulator."
        )
    if len(notes := results.table(f"{folder}/notes.tsv")):
        summary = notes.groupby(["event", "note"]).trials.agg(["size", "sum"]).reset_index()
        columns = {"event": "Event", "note": "Note", "size": "Runs|,.0f", "sum": "Trials|,.0f"}
        shown = table("Notes", summary, columns, source=f"{folder}/notes.tsv")
        yield Fold("Trials that were left out or changed", [shown])


def _written_courses(
    results: Results, name: str, run: dict[str, str], settings: RegressorSettings
) -> pd.DataFrame:
    """One run's convolved series, from the exported table `name`, so they show what it holds."""
    # The table can be large, so only as much is read as reaches past the run.
    count = _ROWS_AT_FIRST
    while True:
        start = read_table(results.folder / name, nrows=count)
        rows = rows_where(start, **run)
        if len(start) < count or (len(rows) and rows.index[-1] < count - 1):
            break
        count *= 4
    conditions = []
    for regressor, own in rows.groupby("regressor", sort=False):
        name, columns = str(regressor), ["trial_in_run", "onset", "duration", "amplitude"]
        trial, onset, duration, amplitude = own[columns].to_numpy(float).T
        outcome, amplitudes = np.full(len(own), np.nan), {name: amplitude}
        conditions.append(RunCondition(name, "", trial, onset, duration, outcome, {}, amplitudes))
    unnamed: Any = None
    return time_courses(Design(settings, [RunDesign(unnamed, conditions, None)], pd.DataFrame()))
