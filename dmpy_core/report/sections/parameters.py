"""The estimates, and whether the fits behind them converged."""

from collections.abc import Iterator

import pandas as pd

from dmpy_core import plots
from dmpy_core.inference.statistics.convergence import FAILED_R_HAT, GOOD_ESS, GOOD_R_HAT
from dmpy_core.plots.estimates import effect_rows, quantity_labels, term_label
from dmpy_core.report.blocks import Block, Fold, Heading, Text, aside, first_drawn, interval, table
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.support.status import Status

_MOST_MODELS, _MOST_QUANTITIES, _MOST_EFFECTS, _FEWEST_TO_CORRELATE = 6, 24, 24, 5
_ESTIMATE = {"estimate": "Estimate|", "sd": "SD|", "interval": "95% interval|"}


def _estimates(title: str, rows: pd.DataFrame, caption: str, source: str) -> Block:
    rows = rows.assign(interval=list(map(interval, rows.lower, rows.upper)))
    if "term" in rows:
        rows["term"] = rows.term.map(term_label)
    labels = {"model": "Model"} if rows.model.nunique() > 1 else {}
    labels |= {"level": "Level", "parameter": "Parameter", "condition": "Condition"}
    labels |= {"term": "Term", "scale": "Scale", **_ESTIMATE}
    labels |= {"status": "Status"} if (rows.status != Status.OK).any() else {}
    return table(title, rows, labels, caption, source)


def _first(rows: pd.DataFrame, labels: pd.Series) -> tuple[pd.DataFrame, str]:
    """The rows of as many labels as a figure holds, and a sentence if some are left out."""
    distinct = labels.unique()
    note = first_drawn(_MOST_QUANTITIES, len(distinct), "parameters")
    return rows[labels.isin(distinct[:_MOST_QUANTITIES])], note


def parameters(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The featured model's group and subject estimates, effects, correlations and priors."""
    model = results.featured
    if model is None:
        yield aside("Every fit failed, so there are no estimates to show.")
        return
    summary = results.models[model]["summary"] or ""
    yield Text(f"Shown in detail: {model}. {summary} Failed fits are left out.")
    yield Heading("The group")
    yield from _group(results, gallery, model)
    rows = results.usable("parameters.tsv", model=model)
    yield Heading("Subjects")
    if rows.empty:
        yield aside(f"{model} has no free parameters.")
        return
    if rows.subject.nunique() == 1:
        yield _estimates(f"Estimates of {model}", rows, "On the natural scale.", "parameters.tsv")
    else:
        rows, note = _first(rows, quantity_labels(rows))
        caption = (
            "Each subject's estimate on the natural scale. Intervals as wide as the spread between "
            "subjects mean that the data say little about individuals; a very wide one runs off "
            "the panel."
        )
        if rows.level.nunique() > 1:
            caption += " The hierarchy pulls uncertain subjects towards the group."
        figure = plots.plot_estimates(rows, colours=results.colours)
        yield gallery.add("estimates", figure, f"Subjects' estimates, {model}", caption + note)
        yield from _correlations(results, gallery, rows, model)
    yield Heading("Prior against posterior")
    yield _priors(results, gallery, model)


def _group(results: Results, gallery: Gallery, model: str) -> Iterator[Block]:
    group = results.usable("group.tsv")
    if not results.config["fit"]["hierarchical"]:
        yield aside("Not run. For group estimates and effects, set `fit: {hierarchical: mcmc}`.")
        return
    if group.empty:
        yield aside("No hierarchical fit gave usable group estimates.")
        return
    group = group.sort_values("model", key=lambda n: n.map(results.leading.index), kind="stable")
    drawn = group[group.model.isin(group.model.unique()[:_MOST_MODELS])]
    leading = first_drawn(_MOST_MODELS, group.model.nunique(), "models")
    if len(own := rows_where(group, model=model)):
        is_mean = (own.term == "mean") & (own.scale == "natural")
        caption = (
            "The mean is the typical subject's value. The spread between subjects (sd) is on the "
            "scale where they are taken to be normal."
        )
        shown = own[is_mean | own.term.str.fullmatch(r"(?s)sd|sd\(.*\)")]
        yield _estimates(f"Group estimates of {model}", shown, caption, "group.tsv")
    if drawn.model.nunique() > 1:
        caption = (
            "The typical subject's value, with its 95% interval. A parameter can mean something "
            "else in another model, even under the same name."
        )
        shown, note = _first(drawn, drawn.parameter)
        figure = plots.plot_group(shown, colours=results.colours)
        yield gallery.add("group", figure, "Group means in each model", caption + leading + note)
    yield Fold("Every model's group estimates", [_estimates("Group level", group, "", "group.tsv")])
    yield Heading("Effects")
    effects = effect_rows(group)
    if len(effects):
        caption = (
            "Estimated inside the hierarchy: a level against the reference level, or the change "
            "per unit of a number. An interval that crosses the line leaves the sign open."
        )
        shown = effects[effects.scale != "natural"]
        caption += first_drawn(_MOST_EFFECTS, len(shown), "effects")
        figure = plots.plot_effects(shown[:_MOST_EFFECTS], colours=results.colours)
        yield gallery.add("effects", figure, "Effects on the parameters", caption)
        caption = "What each effect does to the typical subject's parameter, in its own units."
        natural = rows_where(effects, scale="natural")
        yield _estimates("Effects on the natural scale", natural, caption, "group.tsv")
    elif any(map(results.effects, results.models)):
        yield aside("No model with effects has a usable hierarchical fit.")
    else:
        yield aside("Not run. To compare groups or conditions, set `effects: {PARAMETER: COLUMN}`.")


def _correlations(
    results: Results, gallery: Gallery, rows: pd.DataFrame, model: str
) -> Iterator[Block]:
    yield Heading("Correlations")
    if quantity_labels(rows).nunique() < 2 or rows.subject.nunique() < _FEWEST_TO_CORRELATE:
        yield aside(f"These need two parameters and {_FEWEST_TO_CORRELATE} subjects.")
        return
    caption = (
        "Rank correlations across subjects. They describe the estimates and are no test: "
        "shrinkage, and parameters that trade off in the fit, both shape them."
    )
    title = f"Correlations between estimates, {model}"
    yield gallery.add("correlations", plots.plot_correlations(rows), title, caption)
    group = results.usable("group.tsv", model=model)
    if len(found := group[group.term.str.startswith("cor(")]):
        caption = "Estimated in the hierarchy, on the unbounded scales. Report these."
        found = found.drop(columns=["parameter", "scale"])
        yield _estimates("Correlations in the population", found, caption, "group.tsv")
    elif results.config["fit"]["hierarchical"] and not results.config["fit"]["correlated"]:
        yield aside("To estimate the population's correlations, set `fit: {correlated: true}`.")


def _priors(results: Results, gallery: Gallery, model: str) -> Block:
    fit = results.featured_fit
    if fit is None or fit.method == "mle":
        return aside("Maximum likelihood uses no priors. For those, set `fit: {individual: mcmc}`.")
    what = "The subjects pooled, on the natural scale."
    if fit.hypers is not None:
        what = "Group means, spreads and effects, each on the scale named."
        if fit.is_point:
            what += " The posterior is a normal approximation."
    caption = (
        f"{what} Where the posterior looks like the prior, the data have said little. Where it is "
        "far out in the prior's tail, the prior may be pulling it."
    )
    figure = plots.plot_prior_posterior(fit, colours={fit.traced.name: results.colours[model]})
    if len(figure.axes) == _MOST_QUANTITIES:
        caption += f" At most {_MOST_QUANTITIES} are drawn."
    return gallery.add("prior_posterior", figure, f"What the data changed, {model}", caption)


def convergence(results: Results, gallery: Gallery) -> Iterator[Block]:
    """Each fit's status, the list of problems, R-hat against sample size, and the worst chains."""
    fits = results.table("fits.tsv")
    group = results.table("group.tsv").assign(level="hierarchical")
    estimates = pd.concat([results.table("parameters.tsv"), group], ignore_index=True)
    estimates = estimates.astype({"r_hat": float, "ess_bulk": float})
    worst = estimates.groupby(["model", "level"]).agg({"r_hat": "max", "ess_bulk": "min"})
    fits = fits.join(worst, on=["model", "level"]).assign(failed=fits.failed.where(fits.failed > 0))
    columns = {"model": "Model", "level": "Level", "method": "Method", "r_hat": "Worst R-hat|.3f"}
    columns |= {"ess_bulk": "Worst ESS|,.0f", "failed": "Subjects failed|,.0f", "status": "Status"}
    is_sampled = estimates.r_hat.notna().any()
    caption = "A flagged fit is usable, with a doubt. A failed one is not ranked or exported."
    if is_sampled:
        caption += (
            f" Sampling is sound at an R-hat of at most {GOOD_R_HAT} and a bulk effective sample "
            f"size (ESS) of at least {GOOD_ESS}. Above {FAILED_R_HAT} it has failed."
        )
    yield table("Fits", fits, columns, caption, "fits.tsv")
    yield from problems(results)
    if not is_sampled:
        yield aside("No chains were saved, so there is no R-hat. They come from `mcmc` fits.")
        return
    caption = (
        "A dot is one estimate. All should be below and right of the dashed lines; above a solid "
        "line, the fit has failed. R-hat is cut off at 1.2."
    )
    figure = plots.plot_convergence(estimates, colours=results.colours)
    yield gallery.add("convergence", figure, "R-hat and effective sample size", caption)
    row = fits.loc[fits.r_hat.idxmax()]
    is_featured = (row.model, row.level) == (results.featured, results.used_levels.get(row.model))
    fit = results.featured_fit if is_featured else results.fit(row.model, row.level)
    if fit:
        caption = (
            "The quantities with the highest R-hat, in the fit where it is highest; a colour is a "
            "chain, thinned for display. Chains that agree overlap as one even band."
        )
        title = f"The worst chains, {row.model} ({row.level})"
        yield gallery.add("chains", plots.plot_chains(fit), title, caption)


def problems(results: Results) -> Iterator[Block]:
    """The rows of problems.tsv, failures first; folded away if there are many."""
    if len(rows := results.table("problems.tsv")):
        columns = {name: name.capitalize() for name in rows}
        rows = rows.sort_values("status", kind="stable")
        shown = table("What failed or is in doubt", rows, columns, source="problems.tsv")
        yield shown if len(rows) <= 8 else Fold(f"All {len(rows):,} problems", [shown])
