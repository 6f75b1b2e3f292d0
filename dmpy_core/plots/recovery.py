"""Recovery: what the analysis makes of studies simulated with known values and models."""

from typing import Any

import pandas as pd
import seaborn as sns

from dmpy_core.checks.recovery_tables import SIZE
from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, Colours, Plot
from dmpy_core.plots.estimates import quantity_labels
from dmpy_core.support.status import Status


def _part(recovery: Any, name: str, columns: list[str]) -> pd.DataFrame:
    needed = ["model", "unit", *SIZE, *columns]
    return canvas.table_of(recovery, needed, f"the result of recovery, or its `{name}` table", name)


def largest(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of the study size with most subjects, and then most trials."""
    for name in SIZE:
        table = table[table[name] == table[name].max()]
    return table


@canvas.styled
def plot_recovery(recovery: Any, model: str | None = None, *, colours: Colours = None) -> Plot:
    """Simulated subjects' estimates against their true values, at the largest study size.

    `recovery` is the result of `dm.parameter_recovery`, or its `estimates` table. `model` is needed
    if it has several.
    """
    table = _part(recovery, "estimates", ["parameter", "condition", "true", "estimate", "status"])
    colours = canvas.colours_for(table.model, colours)
    is_shown = (table.unit == "subject") & (table.status != Status.FAILED)
    model, table = canvas.only_model(table[is_shown], model)
    table = largest(table)
    parts = table.groupby(quantity_labels(table), sort=False)
    figure, axes = canvas.panels(table, len(parts), 3, 2.6)
    for panel, (name, rows) in zip(axes, parts, strict=True):
        panel.plot(
            rows["true"], rows.estimate, "o", color=colours[model], markersize=3.5, alpha=0.55,
            markeredgewidth=0, rasterized=len(table) > canvas.MANY_MARKS,
        )  # fmt: skip
        values = pd.concat([rows["true"], rows.estimate])
        ends = [values.min(), values.max()]
        panel.plot(ends, ends, color=GREY, linewidth=0.8)
        panel.locator_params(nbins=4)
        if canvas.needs_log_axis(values):
            canvas.logarithmic(panel, "x")
            canvas.logarithmic(panel, "y")
        panel.set(title=canvas.wrapped(name, 34), xlabel="True value", ylabel="Estimate")
    return figure


@canvas.styled
def plot_recovery_by_size(recovery: Any, model: str | None = None) -> Plot:
    """The correlation of estimates with true values, for each number of trials and subjects.

    `recovery` is the result of `dm.parameter_recovery`, or its `parameters` table.
    """
    table = _part(recovery, "parameters", ["parameter", "condition", "correlation"])
    _, table = canvas.only_model(table[table.unit == "subject"], model)
    parts = table.groupby(quantity_labels(table), sort=False)
    counts = sorted(table.subjects.unique())
    shades = dict(zip(counts, sns.color_palette("cividis_r", len(counts)), strict=True))
    figure, axes = canvas.panels(table, len(parts))
    for panel, (name, rows) in zip(axes, parts, strict=True):
        for count, own in rows.sort_values("trials").groupby("subjects"):
            panel.plot(own.trials, own.correlation, "o-", color=shades[count], markersize=4)
        panel.set(title=canvas.wrapped(name, 34), xlabel="Trials", ylabel="Correlation with truth")
        panel.set_ylim(min(0, table.correlation.min() - 0.05), 1.03)
        panel.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
    canvas.legend(figure, {f"{n} subjects": canvas.dot(shades[n]) for n in counts})
    return figure


@canvas.styled
def plot_confusion(recovery: Any) -> Plot:
    """How often each model is picked for each model's data, at the largest study size.

    `recovery` is the result of `dm.model_recovery`, or its `confusion` table.
    """
    table = _part(recovery, "confusion", ["fitted", "confusion"])
    table = largest(canvas.nonempty(table, "selections"))
    order, units = list(dict.fromkeys([*table.model, *table.fitted])), table.groupby("unit")
    height = 1.3 + 0.27 * len(order) + 0.04 * min(24, max(map(len, order)))
    figure, axes = canvas.panels(table, len(units), 2 if len(order) <= 6 else 1, height)
    for panel, (unit, rows) in zip(axes, units, strict=True):
        shares = rows.pivot(index="model", columns="fitted", values="confusion")
        canvas.matrix(panel, shares.reindex(index=order, columns=order), signed=False)
        title = "Share of simulated " + ("studies" if unit == "study" else "subjects")
        panel.set(title=title, xlabel="Model picked", ylabel="True model")
    return figure
