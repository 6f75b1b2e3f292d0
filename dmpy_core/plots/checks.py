"""Predictive checks: what was observed, beside what the models replicate."""

import numpy as np
import pandas as pd

from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import INK, Colours, Plot

_CELL = ["group", "condition"]
_COLUMNS = ["model", "source", "mode", "statistic", "response", "measure", *_CELL, "trial"]


def replicated(checks: pd.DataFrame, prior: bool = False) -> pd.DataFrame:
    """The rows that have replicates, from the priors or else from the fits."""
    canvas.table_of(checks, [*_COLUMNS, "observed", "mean"], "the table of dm.predictive_checks")
    return checks[checks["mean"].notna() & ((checks.source == "prior") == prior)]


def _cell_labels(rows: pd.DataFrame) -> pd.Series:
    pairs = zip(rows.group, rows.condition, strict=True)
    labels = [", ".join(part for part in pair if part != "all") or "all" for pair in pairs]
    return pd.Series(labels, rows.index)


@canvas.styled
def plot_check_curves(
    checks: pd.DataFrame,
    statistic: str = "learning_curve",
    *,
    prior: bool = False,
    colours: Colours = None,
    xlabel: str = "Trial, or showing of the stimulus",
) -> Plot:
    """An observed curve over each model's 95% band: a panel per mode, group and condition.

    `checks` is the table of `dm.predictive_checks`. With `prior`, the bands are the priors'.
    """
    table = replicated(checks, prior)
    table = canvas.nonempty(table[table.statistic == statistic], f"replicates of {statistic}")
    colours = canvas.colours_for(checks.model, colours)
    keyed = table.assign(cell=_cell_labels(table))
    order = ["response", "measure", "cell", "mode"]
    keyed = keyed.sort_values(order, key=lambda column: pd.factorize(column)[0], kind="stable")
    parts = keyed.groupby(order, sort=False)
    figure, axes = canvas.panels(table, len(parts), 2 if keyed["mode"].nunique() > 1 else 3, 2.3)
    for panel, ((response, measure, cell, mode), rows) in zip(axes, parts, strict=True):
        for name, own in rows.groupby("model", sort=False):
            colour = colours[str(name)]
            panel.fill_between(own.trial, own.lower, own.upper, color=colour, alpha=0.2, lw=0)
            panel.plot(own.trial, own["mean"], color=colour, linewidth=1.2)
        panel.plot(own.trial, own.observed, "o", color=INK, markersize=3)
        title = str(mode).capitalize()
        if table.response.nunique() > 1:
            title += f", {response}"
        panel.set_title(canvas.wrapped(title if cell == "all" else f"{title}, {cell}", 36))
        panel.set(xlabel=canvas.wrapped(xlabel, 36), ylabel=canvas.wrapped(measure, 26))
        panel.locator_params(nbins=5)
    lines = {name: {"color": colours[name]} for name in table.model.unique()}
    canvas.legend(figure, {"Observed behaviour": canvas.dot(INK), **lines})
    return figure


@canvas.styled
def plot_check_statistics(
    checks: pd.DataFrame, *, prior: bool = False, colours: Colours = None
) -> Plot:
    """Win-stay, lose-shift and your own statistics, against each model's 95% interval.

    `checks` is the table of `dm.predictive_checks`. With `prior`, the intervals are the priors'.
    """
    table = replicated(checks, prior)
    table = canvas.nonempty(table[table.trial.isna()], "replicated statistics")
    colours, models = canvas.colours_for(checks.model, colours), list(table.model.unique())
    keyed = table.assign(row=table["mode"] + (", " + _cell_labels(table)).replace(", all", ""))
    parts = keyed.groupby(["statistic", "response", "measure"], sort=False)
    height = 1.0 + parts.row.nunique().max() * max(0.34, 0.1 * len(models) + 0.12)
    figure, axes = canvas.panels(table, len(parts), 2, height)
    for panel, ((statistic, response, measure), rows) in zip(axes, parts, strict=True):
        places, labels = pd.factorize(rows.row)
        offsets = (np.array([models.index(name) for name in rows.model]) + 0.5) / len(models) - 0.5
        shades = [colours[name] for name in rows.model]
        panel.vlines(rows.observed, places - 0.42, places + 0.42, color=INK, linewidth=1.3)
        canvas.intervals(
            panel, places + 0.8 * offsets, rows["mean"], rows.lower, rows.upper, shades
        )
        canvas.name_rows(panel, list(labels), 24, 2)
        name = ", ".join(filter(None, [str(statistic), str(response)]))
        panel.set(title=canvas.wrapped(name, 34), xlabel=canvas.wrapped(measure or "Value", 36))
    dots = {name: canvas.dot(colours[name]) for name in models}
    canvas.legend(figure, {"Observed behaviour": canvas.dot(INK, "|") | {"markersize": 10}, **dots})
    return figure
