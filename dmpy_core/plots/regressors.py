"""Regressors: their time courses, and how collinear they are."""

import numpy as np
import pandas as pd

from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, INK, Plot

HIGH_VIF, _WORST_VIF = 5, 1000


@canvas.styled
def plot_time_courses(courses: pd.DataFrame, *, colour: str = INK) -> Plot:
    """A run's convolved regressors, from `regressors.time_courses`, each scaled to its own row."""
    canvas.nonempty(canvas.table_of(courses, [], "a table"), "time courses")
    figure, (panel,) = canvas.panels(courses.reset_index(), 1, 1, 0.7 + 0.5 * courses.shape[1])
    figure.set_figwidth(canvas.WIDTH)
    for row, (_, series) in enumerate(courses.items()):
        values = series.to_numpy(float)
        panel.axhline(row, color=canvas.PALE, linewidth=0.8)
        scaled = 0.48 * values / (np.abs(values).max() or 1)
        panel.plot(courses.index, row - scaled, color=colour, linewidth=1)
    canvas.name_rows(panel, list(courses), 26, 2)
    panel.set_xlabel("Time in the run (s)")
    panel.margins(x=0.005)
    return figure


@canvas.styled
def plot_collinearity(collinearity: pd.DataFrame, *, colour: str = INK) -> Plot:
    """Each run's variance inflation, and mean correlations, from `collinearity_table`."""
    canvas.table_of(collinearity, ["regressor", "vif"], "regressors.collinearity_table's result")
    parts = canvas.nonempty(collinearity, "regressors").groupby("regressor", sort=False)
    names = [str(name) for name in parts.groups]
    figure, (left, right) = canvas.panels(collinearity, 2, 2, 1.6 + 0.32 * len(names))
    left.axvline(HIGH_VIF, color=GREY, linewidth=0.8, linestyle="--")
    for row, name in enumerate(names):
        inflation = parts.get_group(name).vif.clip(upper=_WORST_VIF).to_numpy(float)
        canvas.strip(left, row, inflation, colour, len(collinearity))
    left.set_xlim(0.9, 1.3 * np.fmax(8, min(collinearity.vif.max(), _WORST_VIF)))
    canvas.logarithmic(left, "x")
    canvas.name_rows(left, names, 24)
    left.set(title="A dot per run", xlabel="Variance inflation factor")
    pairs = collinearity.reindex(columns=[f"r_{name}" for name in names]).set_axis(names, axis=1)
    canvas.matrix(right, pairs.groupby(collinearity.regressor).mean().loc[names], signed=True)
    right.set_title("Mean correlation")
    return figure
