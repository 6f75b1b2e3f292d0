"""A model's values over trials."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmpy_core.data.columns import require_column
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.plots.canvas import MAX_PANELS, chosen_subjects, styled

_MAX_COLOURS = 24


@styled
def plot_trajectories(
    trial_table: pd.DataFrame,
    variables: str | Sequence[str] | None = None,
    *,
    subjects: Any = None,
    hue: str | None = None,
) -> Figure:
    """A row of panels per variable, against each subject's trials counted from 1.

    Parameters
    ----------
    trial_table
        From `dm.evaluate`, `fit.trials()` or `dm.simulate(..., trajectories=True)`.
    variables
        Columns; "q" stands for `q_0`, `q_1`, ... By default the predictions.
    subjects
        One or several subjects, each with a column of panels. Otherwise lines are means over
        subjects, in a band of one standard error.
    hue
        A column, such as a group or a true parameter, whose values get a colour each.
    """
    names = [name for name in trial_table.columns if isinstance(name, str)]
    table = trial_table.reset_index(drop=True)
    who = table[require_column(names, "subject", "plot_trajectories")]
    trial = who.groupby(who, observed=True).cumcount() + 1
    rows = _columns_by_variable(table, names, variables)
    panels = _panels(who, subjects)
    if len(rows) * len(panels) > MAX_PANELS:
        raise ConfigError(
            f"That is {len(rows) * len(panels)} panels, over the limit of {MAX_PANELS}. Ask for "
            "fewer subjects or variables."
        )
    colours = None if hue is None else table[require_column(names, hue, "hue")]
    if colours is not None and colours.nunique() > _MAX_COLOURS:
        raise ConfigError(
            f"{hue!r} has {colours.nunique()} values, too many to colour. Group them with pd.qcut."
        )
    size = (max(8, 3.5 * len(panels) + 1.5), 2.2 * len(rows) + 0.6)
    figure, axes = pyplot.subplots(
        len(rows), len(panels), figsize=size, sharex=True, sharey="row", squeeze=False,
        layout="constrained",
    )  # fmt: skip
    for row, (variable, columns) in zip(axes, rows.items(), strict=True):
        for panel, (title, is_shown) in zip(row, panels.items(), strict=True):
            _draw(panel, table.loc[is_shown, columns], trial, colours, panel is row[-1])
            panel.set(xlabel="Trial", ylabel=variable)
            panel.set_title(title if panel in axes[0] else "")
            if "run" in table:
                _mark_runs(panel, table.loc[is_shown, "run"], trial)
            panel.label_outer()
    return figure


def _columns_by_variable(
    table: pd.DataFrame, names: list[str], variables: str | Sequence[str] | None
) -> dict[str, list[str]]:
    if variables is None:
        variables = [re.sub(r"(_\d+)+$", "", n) for n in names if re.match(r"prediction(_|$)", n)]
    if not len(variables):
        raise DataError(
            "There is no prediction to plot. Name `variables`, or make the table with dm.evaluate "
            "or dm.simulate(..., trajectories=True)."
        )
    rows = {}
    for variable in [variables] if isinstance(variables, str) else variables:
        elements = [n for n in names if re.fullmatch(rf"{re.escape(variable)}(_\d+)+", n)]
        is_vector = elements and variable not in names
        rows[variable] = elements if is_vector else [require_column(names, variable, "variables")]
        if not all(pd.api.types.is_numeric_dtype(table[name]) for name in rows[variable]):
            raise DataError(f"{variable!r} does not hold numbers. To colour by it, use `hue`.")
    return rows


def _panels(who: pd.Series, subjects: Any) -> dict[str, pd.Series]:
    if subjects is None and who.nunique() > 1:
        return {"Mean over subjects, with standard error": who.notna()}
    panels = {str(subject): who == subject for subject in chosen_subjects(subjects, who.unique())}
    if not panels or not all(is_shown.any() for is_shown in panels.values()):
        raise ConfigError(f"subjects is {subjects!r}, but the table has {listing(who.unique())}.")
    return panels


def _draw(
    panel: Axes, values: pd.DataFrame, trial: pd.Series, colours: pd.Series | None, legend: bool
) -> None:
    # The spaces in " value" and "trial " keep them from clashing with the user's `hue` column.
    long = values.astype(float).melt(var_name="column", value_name=" value", ignore_index=False)
    long["trial "] = trial
    elements = "column" if values.shape[1] > 1 else None
    looks: dict[str, Any] = {"hue": elements}
    if colours is not None:
        # As a category of the whole table, a value has the same colour in every panel.
        levels = colours.astype("category")
        long[str(colours.name)] = levels.cat.rename_categories(_kept_in_legends)
        looks = {"hue": str(colours.name), "style": elements}
    sns.lineplot(
        long.reset_index(drop=True), x="trial ", y=" value", errorbar="se", legend=legend,
        ax=panel, linewidth=1.2, **looks,
    )  # fmt: skip
    if panel.get_legend():
        title = {"title": None} if colours is None else {}
        sns.move_legend(panel, "upper left", bbox_to_anchor=(1, 1), frameon=False, **title)


def _kept_in_legends(label: Any) -> Any:
    """`label`, after a space if it begins with an underscore, which Matplotlib would drop."""
    return f" {label}" if str(label).startswith("_") else label


def _mark_runs(panel: Axes, runs: pd.Series, trial: pd.Series) -> None:
    """A dotted line where every subject shown begins a new run."""
    by_trial = runs.groupby(trial)
    earlier, later = by_trial.first().shift(), by_trial.first()
    is_common = by_trial.nunique() == 1
    is_start = (earlier != later) & is_common & is_common.shift(fill_value=False)
    for start in later.index[is_start]:
        panel.axvline(start - 0.5, color="0.6", linestyle=":", linewidth=1)
