"""Predictive checks and recovery."""

from collections.abc import Iterator

import pandas as pd

from dmpy_core import plots
from dmpy_core.checks.recovery_tables import SIZE
from dmpy_core.checks.settings import CheckSettings
from dmpy_core.plots.behaviour import trial_label
from dmpy_core.plots.checks import replicated
from dmpy_core.plots.estimates import quantity_labels, term_label
from dmpy_core.plots.recovery import largest
from dmpy_core.report.blocks import Block, Fold, Heading, Text, aside, counted, first_drawn, table
from dmpy_core.report.doubts import POOR_RECOVERY, misfits
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.report.sections.parameters import problems

_MODELS_IN_BANDS, _MOST_PANELS, _MOST_CELLS, _TRADE_OFF = 4, 12, 6, 0.5
_SIZE = {"subjects": "Subjects|,.0f", "trials": "Trials|,.0f"}


def checks(results: Results, gallery: Gallery) -> Iterator[Block]:
    """Observed curves and statistics against the leading models' replicates."""
    if not results.config["checks"]:
        yield aside("Not run. To see if the models reproduce the behaviour, set `checks: true`.")
        return
    if (whole := results.checks).empty:
        yield aside("No check could be made. Convergence, above, says why.")
        return
    yield Text(
        "The best of several models can still be a poor one. One step ahead, a model draws each "
        "response given the subject's real history. In closed loop it plays the whole task itself, "
        "which is the harder test."
    )
    skipped = rows_where(whole, status="skipped").drop_duplicates(["mode", "message"])
    for row in skipped[:4].to_dict("records"):
        yield aside(f"Skipped for {row['model']}, {row['mode']}: {row['message']}")
    names = [name for name in results.leading if name in set(whole.model)]
    drawn = whole[whole.model.isin(names[:_MODELS_IN_BANDS])]
    note = first_drawn(_MODELS_IN_BANDS, len(names), "models")
    settings = CheckSettings.model_validate(results.config["checks"])
    has_stimuli = isinstance(settings.stimulus, dict) and any(settings.stimulus.values())
    xlabel = trial_label(settings, has_stimuli)

    def curves(stem: str, rows: pd.DataFrame, title: str, caption: str) -> Iterator[Block]:
        kinds = [name for name in ("learning_curve", "response_curve") if name in {*rows.statistic}]
        for statistic in kinds[:1]:
            own = rows_where(rows, statistic=statistic)
            panel = own.groupby(["response", "measure", "group", "condition", "mode"], sort=False)
            caption += first_drawn(_MOST_PANELS, len(panel), "panels")
            figure = plots.plot_check_curves(
                own[panel.ngroup() < _MOST_PANELS], statistic, prior=stem == "prior_curves",
                colours=results.colours, xlabel=xlabel,
            )  # fmt: skip
            yield gallery.add(stem, figure, title, caption + note)

    fitted = replicated(drawn)
    everyone = rows_where(fitted, group="all", condition="all")
    caption = (
        "Dots are observed; bands hold 95% of a model's replicates, and should hold most dots."
    )
    if (fitted.source == "estimate").any():
        caption += " Point fits leave out the uncertainty of their estimates."
    yield from curves("check_curves", everyone, "Observed and replicated curves", caption)
    cells = fitted[(fitted.group == "all") != (fitted.condition == "all")]
    if split := list(curves("check_curves_split", cells, "By group and condition", caption)):
        yield Fold("The same by group and condition", split)
    margins = fitted[fitted.trial.isna() & ((fitted.group == "all") | (fitted.condition == "all"))]
    single = margins[margins.groupby(["group", "condition"], sort=False).ngroup() < _MOST_CELLS]
    kind = single.groupby(["statistic", "response", "measure"], sort=False).ngroup()
    if len(single := single[kind < _MOST_PANELS]):
        caption = (
            "The black stroke is observed. A model's bar holds 95% of its replicates, and should "
            "cross the stroke. Win-stay is the share of choices repeated after a win, and "
            "lose-shift the share changed after a loss."
        )
        if len(single) < len(margins):
            caption += " More are in the tables under `checks/`."
        figure = plots.plot_check_statistics(single, colours=results.colours)
        yield gallery.add("check_statistics", figure, "Summary statistics", caption + note)
    if len(rows := misfits(whole)):
        counts = rows.groupby(["model", "mode", "statistic"], sort=False).outside
        texts = counts.sum().astype(str) + " of " + counts.size().astype(str)
        wide = texts.unstack(sort=False).iloc[:, :_MOST_CELLS]
        columns = {f"statistic {i}": f"{name}|" for i, name in enumerate(wide)}
        wide = wide.set_axis(list(columns), axis=1).reset_index()
        caption = "Observed values outside the model's 95% interval. Up to 1 in 20 is expected."
        if rows.statistic.nunique() > _MOST_CELLS:
            caption += " More are under `checks/`."
        columns = {"model": "Model", "mode": "Mode"} | columns
        yield table("Where the models miss", wide, columns, caption)
    prior = rows_where(replicated(whole, prior=True), model=names[0], group="all", condition="all")
    caption = "The same, drawn from the priors. The band should cover all plausible behaviour."
    if before := list(curves("prior_curves", prior, "Before seeing the data", caption)):
        yield Fold("What the priors predict", before)


def recovery(results: Results, gallery: Gallery) -> Iterator[Block]:
    """How well parameters, and then models, are recovered from simulated studies."""
    if not results.config["recovery"]:
        yield aside(
            "Not run. To see whether this design can recover parameters and tell the models apart, "
            "set `recovery: true`."
        )
        return
    if not results.has_data:
        yield from problems(results)
    if len(failures := results.table("recovery/failures.tsv")):
        text = f"{counted(len(failures), 'fit')} to simulated data failed"
        yield aside(f"{text}; see `recovery/failures.tsv`.")
    yield Heading("Parameters")
    if results.config["recovery"]["parameters"]:
        yield from _parameter_recovery(results, gallery)
    else:
        yield aside("Not run. To turn it on, set `recovery: {parameters: true}`.")
    yield Heading("Models")
    if len(confusion := results.table("recovery/confusion.tsv")):
        own = largest(rows_where(confusion, unit="study"))
        caption = (
            f"Each row's model made {counted(own.total.max(), 'study', 'studies')} of "
            f"{own.subjects.max():,} subjects. A dark diagonal means that the design tells the "
            "models apart. Ties go to the simpler model."
        )
        figure = plots.plot_confusion(confusion)
        yield gallery.add("confusion", figure, "Which model is picked", caption)
        if len(confusion[SIZE].drop_duplicates()) > 1:
            rows = rows_where(confusion, unit="study").query("model == fitted")
            columns = {"model": "True model", **_SIZE, "count": "Picked|.0f", "total": "Of|.0f"}
            yield table("By study size", rows, columns, source="recovery/confusion.tsv")
    elif results.config["recovery"]["models"] and len(results.models) > 1:
        yield aside("No simulated study gave a ranking.")
    else:
        yield aside("Not run. It needs two or more models, and `recovery: {models: true}`.")


def _parameter_recovery(results: Results, gallery: Gallery) -> Iterator[Block]:
    estimates = results.usable("recovery/estimates.tsv", unit="subject")
    if estimates.empty:
        yield aside("No simulated subject has a usable estimate.")
        return
    accuracy = results.table("recovery/parameters.tsv")
    names = [name for name in results.leading if name in set(estimates.model)]
    shown = names[: 1 if results.has_data else _MODELS_IN_BANDS]
    for model in shown:
        own, sizes = (rows_where(rows, model=model) for rows in (estimates, accuracy))
        first = quantity_labels(own).unique()[:_MOST_PANELS]
        own, sizes = (rows[quantity_labels(rows).isin(first)] for rows in (own, sizes))
        caption = (
            "A dot is a simulated subject, fitted as if real. Dots near the line are well "
            "recovered; a flat cloud means that the design cannot measure that parameter."
        )
        figure = plots.plot_recovery(own, colours=results.colours)
        yield gallery.add(f"recovery_{model}", figure, f"True and estimated, {model}", caption)
        if len(sizes[SIZE].drop_duplicates()) > 1:
            caption = "Where a line levels off, more trials a run add little."
            figure = plots.plot_recovery_by_size(sizes)
            yield gallery.add(f"sizes_{model}", figure, f"By study size, {model}", caption)
    columns = {"model": "Model", **_SIZE, "quantity": "Quantity", "correlation": "r|.2f"}
    columns |= {"bias": "Bias|", "rmse": "RMSE|", "coverage": "Coverage|.0%"}
    columns |= {"excludes_zero": "Excludes 0|.0%"}
    terms = ", group " + accuracy.term.map(term_label) + " (" + accuracy.scale + ")"
    terms = terms.where(accuracy.term != "", "")
    rows = accuracy.assign(quantity=quantity_labels(accuracy) + terms)
    caption = (
        f"r is the correlation of estimates with true values; under {POOR_RECOVERY} is poor. "
        "Coverage is how often the 95% interval holds the truth."
    )
    source, main = "recovery/parameters.tsv", largest(rows[rows.model.isin(shown)])
    yield table("Accuracy", main, columns, caption, source)
    if len(main) < len(rows):
        yield Fold("Every model and study size", [table("Accuracy", rows, columns, "", source)])
    pairs = results.table("recovery/trade_offs.tsv")
    pairs = largest(pairs[pairs.parameter < pairs.other])
    if len(pairs := pairs[pairs.errors.abs() > _TRADE_OFF]):
        columns = {"model": "Model", "parameter": "Parameter", "other": "With", "errors": "r|.2f"}
        caption = (
            f"Pairs whose errors correlate beyond ±{_TRADE_OFF}: one can stand in for the other."
        )
        yield table("Trade-offs", pairs, columns, caption, "recovery/trade_offs.tsv")
