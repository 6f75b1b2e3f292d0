"""The recorded behaviour, before any model: misses and learning curves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.checks.behaviour import Levels
from dmpy_core.checks.definitions import check_definitions, varies
from dmpy_core.checks.settings import CheckSettings
from dmpy_core.checks.statistics import Statistics
from dmpy_core.errors import DataError
from dmpy_core.inference.preparation.tracing import trace
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.plots import canvas
from dmpy_core.plots.canvas import INK, Plot

_MOST_GROUPS = 8
_MARKERS = "os^Dv<>P"
# Groups are not models, so they keep clear of the models' colours.
_SHADES = (INK, "#7b4fc9", "#9aa5b1", "#a3195b", "#4d6a6d", "#b9a2e8", "#6b5b2e", "#332288")


@canvas.styled
def plot_misses(data: pd.DataFrame, responses: str | Sequence[str] = "choice") -> Plot:
    """Histograms of subjects' numbers of trials, and of the percentage that lack a response.

    `data` is a table of trials, and `responses` names its response columns.
    """
    trials = Trials.of(data)
    names = [responses] if isinstance(responses, str) else responses
    is_missed = pd.concat([trials.column(name).isna() for name in names], axis=1).any(axis=1)
    missed = np.add.reduceat(is_missed.to_numpy(int)[trials.rows], trials.starts)
    table = pd.DataFrame({"subject": trials.subjects, "trials": trials.counts, "missed": missed})
    figure, axes = canvas.panels(table, 2, 2, 1.8)
    shown = {"Trials": trials.counts, "Missed trials (%)": 100 * missed / trials.counts}
    for panel, (label, values) in zip(axes, shown.items(), strict=True):
        top = max(1.04 * values.max(), 5)
        counts, edges = np.histogram(values, 30, (0, top))
        panel.stairs(counts, edges, fill=True, color=canvas.GREY, linewidth=0)
        panel.set(xlabel=label, ylabel="Subjects")
        panel.locator_params(integer=True, nbins=5)
    return figure


@canvas.styled
def plot_learning_curves(
    model: Model | TracedModel,
    data: pd.DataFrame,
    settings: CheckSettings | None = None,
    *,
    effects: Iterable[str] = (),
) -> Plot:
    """Mean behaviour over trials with its standard error, as the predictive checks define it.

    The model only says what the responses, runs and stimuli are. Groups are those of `settings`,
    else the factors in the formulas `effects`, else the data's `group` column. A point with under a
    quarter of its group's subjects is left out.
    """
    trials = Trials.of(data)
    traced = trace(model, trials)
    is_unset = settings is None or not settings.group
    settings = check_definitions([traced], data, settings, effects)
    if is_unset and not settings.group and trials.has("group") and not varies(trials, "group"):
        settings = settings.model_copy(update={"group": ["group"]})
    table = _curves(traced, trials, settings)
    parts = table.groupby(["response", "measure"], sort=False)
    figure, axes = canvas.panels(table, len(parts), 2, 2.5)
    groups = list(table.group.unique())

    looks: dict[object, dict[str, Any]] = {
        g: {"color": _SHADES[i], "marker": _MARKERS[i], "ms": 3.5} for i, g in enumerate(groups)
    }
    cues = settings.stimulus if isinstance(settings.stimulus, dict) else {}
    for panel, ((response, measure), rows) in zip(axes, parts, strict=True):
        for group, own in rows.groupby("group", sort=False):
            shade, ends = looks[group]["color"], (own["mean"] - own.se, own["mean"] + own.se)
            panel.fill_between(own.trial, *ends, color=shade, alpha=0.18, linewidth=0)
            panel.plot(own.trial, own["mean"], linewidth=1.3, **looks[group])
        panel.set_xlabel(canvas.wrapped(trial_label(settings, bool(cues.get(str(response)))), 50))
        panel.set_ylabel(canvas.wrapped(measure, 28))
        panel.set_title(canvas.wrapped(response, 40) if len(parts) > 1 else "")
    if len(groups) > 1:
        canvas.legend(figure, {str(group): each for group, each in looks.items()})
    return figure


def trial_label(settings: CheckSettings, has_stimuli: bool) -> str:
    """What the x axis of a curve counts."""
    counted = "Showing of the stimulus" if has_stimuli else "Trial"
    within = f" within {' and '.join(settings.runs)}" if settings.runs else ""
    return settings.trial or counted + within


def _curves(traced: TracedModel, trials: Trials, settings: CheckSettings) -> pd.DataFrame:
    is_scored = trials.numbers("scored") != 0 if trials.has("scored") else True
    scored = {
        each.name: trials.column(each.name).notna().to_numpy()[trials.rows] & is_scored
        for each in traced.responses
    }
    found = Statistics(traced, trials, scored, settings, {})
    subject = np.arange(len(trials.counts)).repeat(trials.counts)
    group = np.full(len(subject), "all", dtype=object)
    if 2 < len(found.groups) <= _MOST_GROUPS + 1:
        levels = Levels(found.columns, settings.group or ())
        group = np.array([*levels.labels, None], dtype=object)[levels.codes({})]
    parts = []
    for behaviour, history in zip(found.behaviours, found.histories, strict=True):
        name, axis = behaviour.name, found.axes[behaviour.name]
        responses = np.where(scored[name], found.columns.get(name), np.nan)
        _, measure, values = next(behaviour.measures(history, responses))
        trial = axis.middles[np.searchsorted(axis.edges, history.trial, side="right")]
        trial = np.where(np.isfinite(history.trial), trial, np.nan)
        rows = {"group": group, "trial": trial, "who": subject, "value": values}
        means = pd.DataFrame(rows).dropna().groupby(["group", "trial", "who"]).value.mean()
        curve = means.groupby(["group", "trial"]).agg(subjects="size", mean="mean", se="sem")
        # A point from the last few subjects with long runs would pass for the group's.
        curve = curve[curve.subjects >= curve.subjects.groupby("group").transform("max") / 4]
        parts.append(curve.reset_index().assign(response=name, measure=measure))
    table = pd.concat(parts)
    if table.empty:
        raise DataError("No trial has both a response and what a learning curve needs.")
    return table[["response", "measure", "group", "trial", "subjects", "mean", "se"]]
