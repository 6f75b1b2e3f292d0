"""Parameter estimates: the group's, the subjects', effects and correlations."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, Colours, Plot
from dmpy_core.support.status import Status

_INTERVAL = ["estimate", "lower", "upper"]


def effect_rows(group: pd.DataFrame) -> pd.DataFrame:
    """The rows of a group table that are neither means, spreads nor correlations."""
    return group[~group.term.astype(str).str.fullmatch(r"(?s)mean|sd|(sd|cor)\(.*\)")]


def term_label(term: str) -> str:
    """`group[T.patient]` as `group = patient`."""
    return re.sub(r"\[T\.(.*?)\](?=[:,]|\)?$)", r" = \1", term)


def quantity_labels(rows: pd.DataFrame) -> pd.Series:
    """Each row's parameter, with its condition if it has one."""
    condition = rows.condition.fillna("").astype(str)
    return rows.parameter.where(condition == "", rows.parameter + ", " + condition)


def _usable(given: Any, name: str, columns: list[str]) -> pd.DataFrame:
    """The rows that did not fail, of a table or of the fit's table called `name`."""
    needed = ["model", "parameter", "status", *columns, *_INTERVAL]
    table = canvas.table_of(given, needed, f"a fit, or its `{name}` table", name)
    return table[table.status != Status.FAILED]


@canvas.styled
def plot_group(group: Any, *, colours: Colours = None) -> Plot:
    """The typical subject's value of each parameter, by model, from a fit or `group` tables."""
    table = _usable(group, "group", ["term", "scale"])
    colours = canvas.colours_for(table.model, colours)
    table = canvas.nonempty(table.query("term == 'mean' and scale == 'natural'"), "group means")
    parts = table.groupby("parameter", sort=False)
    figure, axes = canvas.panels(table, len(parts), 4, 0.8 + 0.17 * parts.size().max())
    for panel, (name, rows) in zip(axes, parts, strict=True):
        shades = [colours[model] for model in rows.model]
        canvas.intervals(panel, range(len(rows)), rows.estimate, rows.lower, rows.upper, shades)
        panel.set(ylim=(len(rows) - 0.4, -0.6), yticks=[], xlabel=canvas.wrapped(name, 26))
        panel.spines["left"].set_visible(False)
        panel.locator_params(axis="x", nbins=4)
    canvas.legend(figure, {name: canvas.dot(colours[name]) for name in table.model})
    return figure


@canvas.styled
def plot_effects(group: Any, *, colours: Colours = None) -> Plot:
    """Effects on each parameter's unbounded scale, from a fit or `group` tables."""
    table = _usable(group, "group", ["term", "scale"])
    colours = canvas.colours_for(table.model, colours)
    table = canvas.nonempty(effect_rows(table[table.scale != "natural"]), "effects")
    figure, (panel,) = canvas.panels(table, 1, 1, 0.8 + 0.34 * len(table))
    panel.axvline(0, color=GREY, linewidth=0.8)
    shades = [colours[model] for model in table.model]
    canvas.intervals(panel, range(len(table)), table.estimate, table.lower, table.upper, shades)
    labels = [f"{r.parameter} ({r.scale}): {term_label(str(r.term))}" for r in table.itertuples()]
    canvas.name_rows(panel, labels, 44, 2)
    panel.set_xlabel("Effect, with its 95% interval")
    canvas.legend(figure, {name: canvas.dot(colours[name]) for name in table.model})
    return figure


def _subject_rows(parameters: Any, model: str | None) -> tuple[str, pd.DataFrame]:
    table = _usable(parameters, "parameters", ["level", "subject", "condition"])
    model, rows = canvas.only_model(table, model)
    return model, rows.assign(quantity=quantity_labels(rows))


@canvas.styled
def plot_estimates(parameters: Any, model: str | None = None, *, colours: Colours = None) -> Plot:
    """Every subject's estimates in order of size, from a fit or a `parameters` table.

    Given both levels, the hierarchical estimates have the intervals and the individual are grey.
    """
    model, table = _subject_rows(parameters, model)
    colour, level = canvas.colours_for([model], colours)[model], table.level.min()
    parts = table[table.level == level].groupby("quantity", sort=False)
    figure, axes = canvas.panels(table.drop(columns="quantity"), len(parts))
    for panel, (name, rows) in zip(axes, parts, strict=True):
        rows, places = rows.sort_values("estimate"), np.arange(len(rows)) + 1
        others = table[(table.level != level) & (table.quantity == name)]
        alone = rows.subject.map(others.set_index("subject").estimate).to_numpy(float)
        size = 3.5 if len(rows) < 150 else 1.5
        looks: dict[str, Any] = {"rasterized": len(rows) > 300}
        bars: dict[str, Any] = {"color": colour, "alpha": 0.4, "linewidth": min(1, 60 / len(rows))}
        panel.vlines(places, rows.lower, rows.upper, **bars, **looks)
        panel.plot(places, alone, "x", color=GREY, markersize=size, mew=size / 5, **looks)
        panel.plot(places, rows.estimate, "o", color=colour, markersize=size, mew=0, **looks)
        _set_limits(panel, np.append(rows.estimate, alone), np.append(rows.lower, rows.upper))
        panel.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
        panel.set(title=canvas.wrapped(name, 34), xlabel="Subjects, in order")
    entries = {f"{level.capitalize()} estimate, with 95% interval": canvas.dot(colour)}
    if table.level.nunique() > 1:
        entries["The same subject, fitted alone"] = canvas.dot(GREY, "x")
    canvas.legend(figure, entries)
    return figure


def _set_limits(panel: Axes, estimates: np.ndarray, ends: np.ndarray) -> None:
    """Every estimate stays in view; an interval that would flatten the rest runs off the panel."""
    estimates, ends = estimates[np.isfinite(estimates)], ends[np.isfinite(ends)]
    if len(estimates) < 3 or not np.ptp(estimates):
        return
    is_log = canvas.needs_log_axis(estimates)
    if is_log:
        estimates, ends = np.log(estimates), np.log(ends[ends > 0])
    reach = 1 if is_log else 4 * np.ptp(estimates)
    shown = np.append(estimates, ends.clip(estimates.min() - reach, estimates.max() + reach))
    limits = np.array([shown.min(), shown.max()]) + np.ptp(shown) * np.array([-0.04, 0.04])
    panel.set_ylim(*(np.exp(limits) if is_log else limits))
    if is_log:
        canvas.logarithmic(panel, "y")


@canvas.styled
def plot_correlations(parameters: Any, model: str | None = None) -> Plot:
    """Rank correlations between subjects' estimates, from a fit or a `parameters` table.

    `model` is needed if the table has several. Each level gets a panel.
    """
    _, rows = _subject_rows(parameters, model)
    order = rows.quantity.unique()
    found = {
        level: part.pivot(index="subject", columns="quantity", values="estimate")
        .filter(order)
        .corr("spearman")
        for level, part in rows.groupby("level")
    }
    table = pd.concat(found, names=["level", "correlation of"]).reset_index()
    height = 1.0 + 0.3 * len(order) + 0.03 * min(24, max(map(len, order)))
    figure, axes = canvas.panels(table, len(found), 2, height)
    for panel, (level, values) in zip(axes, found.items(), strict=True):
        canvas.matrix(panel, values.mask(np.eye(len(values), dtype=bool)), signed=True)
        panel.set_title(f"{str(level).capitalize()} estimates")
    return figure
