"""Which model is best: for the study, subject by subject, and as random effects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dmpy_core.comparison.chance import ABOVE_CHANCE
from dmpy_core.comparison.matching import BIC_LIKE
from dmpy_core.comparison.ranking import SMALLEST_DIFFERENCE, difference_column
from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import GREY, PALE, Colours, Plot

_SHORT_NAME = 18  # characters; longer ones leave no room for two panels side by side
CRITERIA = {
    "elpd_loo": "leave-one-out elpd",
    "elpd_future": "elpd of held-out later trials",
    "elpd_subjects": "elpd of held-out subjects",
    "bic": "BIC",
    "ibic": "integrated BIC",
}


@canvas.styled
def plot_comparison(comparison: pd.DataFrame, *, colours: Colours = None) -> Plot:
    """Each model's distance from the first of its level, from the table of `dm.compare`.

    Bars reach two standard errors either side.
    """
    canvas.table_of(comparison, ["model", "level", "rank", "criterion"], "the table of dm.compare")
    ranked = canvas.nonempty(comparison[comparison["rank"].notna()], "ranked models")
    colours, levels = canvas.colours_for(comparison.model, colours), ranked.groupby("level")
    across = 2 if ranked.model.astype(str).str.len().max() <= _SHORT_NAME else 1
    figure, axes = canvas.panels(ranked, len(levels), across, 1.1 + 0.22 * levels.size().max())
    for panel, (level, rows) in zip(axes, levels, strict=True):
        rows = rows.sort_values("rank")
        criterion = rows.criterion.iloc[0]
        is_bic = criterion in BIC_LIKE
        gap = rows[difference_column(criterion)].to_numpy(float)
        error = 2 * rows.dse.to_numpy(float)
        panel.axvspan(0, SMALLEST_DIFFERENCE * (2 if is_bic else -1), color=PALE, linewidth=0)
        panel.axvline(0, color=GREY, linewidth=0.8)
        shades = [colours[name] for name in rows.model]
        canvas.intervals(panel, range(len(rows)), gap, gap - error, gap + error, shades)
        canvas.name_rows(panel, list(rows.model), 38)
        panel.use_sticky_edges = False
        panel.xaxis.set_inverted(is_bic)
        panel.set_title(f"{str(level).capitalize()} fits ({rows.method.iloc[0]})")
        panel.set_xlabel(f"Difference in {CRITERIA[criterion]}\n(further right is better)")
    return figure


@canvas.styled
def plot_subject_scores(
    subjects: pd.DataFrame,
    model: str | None = None,
    *,
    level: str | None = None,
    colours: Colours = None,
) -> Plot:
    """Each subject's score under the other models less that under `model`, and against chance.

    `subjects` is from `compare_subjects`. By default `model` has the highest total, and `level`
    is the hierarchical one if there is one.
    """
    needed = ["model", "level", "subject", "difference", "over_chance"]
    canvas.table_of(subjects, needed, "the table of comparison.compare_subjects")
    colours = canvas.colours_for(subjects.model, colours)
    rows = canvas.nonempty(subjects[subjects.difference.notna()], "compared subjects")
    rows = canvas.nonempty(rows[rows.level == (level or rows.level.min())], f"{level} scores")
    scores = rows.pivot(index="subject", columns="model", values="difference").astype(float)
    order = list(scores.sum().sort_values(ascending=False, kind="stable").index)
    model, own = canvas.only_model(rows, model or order[0])
    gaps = scores.sub(scores[model], axis=0)[[name for name in order if name != model]]
    gains = np.sort(own.over_chance.dropna().to_numpy(float))
    table = rows[needed].assign(difference=rows.difference - rows.subject.map(scores[model]))
    count = 2 if gaps.shape[1] and len(gains) else 1
    figure, axes = canvas.panels(table, count, 2, max(2.4, 1.0 + 0.3 * gaps.shape[1]))
    if gaps.shape[1]:
        axes[0].axvline(0, color=GREY, linewidth=0.8)
        for row, name in enumerate(gaps):
            canvas.strip(axes[0], row, gaps[name].to_numpy(), colours[name], gaps.size)
        wins = [f"{canvas.wrapped(n, 26, 1)} ({(gaps[n] > 1e-8).sum():,})" for n in gaps]
        canvas.name_rows(axes[0], wins)
        axes[0].locator_params(axis="x", nbins=5)
        axes[0].set_title(f"Against {canvas.wrapped(model, 30, 1)}")
        axes[0].set_xlabel("A subject's difference in log score")
    if len(gains):
        _against_chance(axes[-1], gains, colours[model])
    return figure


def _against_chance(panel: Axes, gains: np.ndarray, colour: str) -> None:
    panel.axhline(ABOVE_CHANCE, color=GREY, linewidth=0.8, linestyle="--")
    panel.scatter(
        np.arange(len(gains)) + 1, gains, s=20 if len(gains) < 200 else 5, linewidths=0,
        c=np.where(gains > ABOVE_CHANCE, colour, GREY), rasterized=len(gains) > canvas.MANY_MARKS,
    )  # fmt: skip
    panel.locator_params(axis="x", integer=True, nbins=6, min_n_ticks=1)
    panel.set(title="Against chance", xlabel="Subjects, in order", ylabel="Log score over chance")


@canvas.styled
def plot_random_effects(selection: pd.DataFrame, *, colours: Colours = None) -> Plot:
    """How common each model is, and its chance of being commonest, from `random_effects`' table."""
    needed = ["model", "level", "frequency", "frequency_sd", "protected_exceedance"]
    canvas.table_of(selection, needed, "the table of comparison.random_effects")
    table = canvas.nonempty(selection[selection.frequency.notna()], "models with evidence")
    colours, levels = canvas.colours_for(selection.model, colours), table.groupby("level")
    figure, axes = canvas.panels(table, 2 * len(levels), 2, 0.9 + 0.25 * levels.size().max())
    for left, right, (level, rows) in zip(axes[::2], axes[1::2], levels, strict=True):
        places, shades = range(len(rows)), [colours[name] for name in rows.model]
        share, spread = rows.frequency.to_numpy(float), rows.frequency_sd.to_numpy(float)
        left.barh(places, share, 0.65, color=shades)
        left.hlines(places, share - spread, share + spread, colors=canvas.INK, linewidth=1)
        bars = right.barh(places, rows.protected_exceedance.to_numpy(float), 0.65, color=shades)
        right.bar_label(bars, fmt="%.2f", padding=3)
        canvas.name_rows(left, list(rows.model))
        right.set(ylim=left.get_ylim(), yticks=[], xlim=(0, 1.12), xticks=[0, 0.25, 0.5, 0.75, 1])
        left.set(xlim=(0, 1), xlabel="Share of the population, ± 1 SD")
        left.set_title(f"How common, by {level} fits")
        right.set(xlabel="Protected exceedance probability", title="Is it the commonest?")
    return figure
