"""The comparison of models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dmpy_core import plots
from dmpy_core.comparison.matching import BIC_LIKE
from dmpy_core.comparison.ranking import difference_column
from dmpy_core.plots.comparison import CRITERIA
from dmpy_core.report.blocks import Block, Fold, Heading, Table, Text, aside, joined, table
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results, rows_where

_SHORT_TABLE = 12
_SCORES = {
    "elpd_future": "Later trials",
    "elpd_subjects": "New subjects",
    "elpd_loo": "LOO",
    "elpd_waic": "WAIC",
    "bic": "BIC",
    "aic": "AIC",
    "log_lik": "Log-likelihood",
    "ibic": "Integrated BIC",
    "log_marginal": "Log marginal",
}


def opening(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The one figure that goes with the answer."""
    if len(results.ranked) and results.ranked.level.duplicated().any():
        caption = (
            "Each model's distance from the first, ± 2 standard errors. A difference whose bar "
            "reaches the line, or whose dot is in the grey band, may well be noise."
        )
        figure = plots.plot_comparison(results.ranked, colours=results.colours)
        yield gallery.add("comparison", figure, "How the models compare", caption)


def comparison(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The rankings, subjects' scores, random-effects selection and hold-outs."""
    if not (best := results.best):
        yield aside("No model could be ranked. Convergence, below, says why.")
        return
    whole, deciding = results.table("comparison.tsv"), results.deciding.level.iloc[0]
    if "elpd_loo" in whole:
        yield Text(
            "The expected log predictive density (elpd) says how well a model predicts responses; "
            "higher is better. LOO and WAIC are not a forecast. They drop one trial's likelihood "
            "term, but that trial's choice still drives later updates, and later trials still "
            "inform the parameters."
        )
    for level in dict.fromkeys([deciding, *whole.level]):
        role = ", which decide the answer" if level == deciding else ""
        yield _ranking(f"{level.capitalize()} fits{role}", rows_where(whole, level=level))
    subjects = results.table("comparison/subjects.tsv")
    levels = results.ranked.groupby("level")
    scores = {level: _every_score(rows, subjects) for level, rows in levels}
    if scores[deciding].total <= _SHORT_TABLE:
        yield scores.pop(deciding)
    if scores:
        yield Fold(f"Every score of the {joined(scores)} fits", list(scores.values()))

    yield Heading("Subject by subject")
    rivals = len(results.deciding) > 1
    has_chance = results.best_by_subject.over_chance.notna().any()
    if rivals or has_chance:
        figure = plots.plot_subject_scores(subjects, best, level=deciding, colours=results.colours)
        caption = "A dot is a subject. "
        if rivals:
            caption += (
                f"Right of the line, the other model fits that subject better than {best}; "
                "brackets count those subjects. A lead that a few far dots make is fragile. "
            )
        if has_chance:
            caption += "Grey dots, under the dashed line, are not clearly above chance."
        yield gallery.add("subject_scores", figure, f"Subjects' scores, {deciding} fits", caption)
    else:
        yield aside("There is one model, and chance is not known for its response.")
    yield Heading("Random-effects selection")
    yield from _random_effects(results, gallery)
    yield Heading("Hold-outs")
    yield _holdout(results)


def _ranking(title: str, rows: pd.DataFrame) -> Block:
    criterion = rows.criterion.dropna().iloc[0] if rows.criterion.notna().any() else ""
    is_bic = criterion in BIC_LIKE
    is_rival = (rows["rank"] > 1).to_numpy()
    gaps = [difference_column(criterion), "dse", "distinguishable"]
    rows = rows.assign(**{name: rows[name].where(is_rival) for name in gaps if name in rows})
    columns = {"rank": "Rank|.0f", "model": "Model", "n_parameters": "Parameters|.0f"}
    columns |= {criterion: f"{_SCORES.get(criterion)}|,.1f", "se": "SE|,.1f"}
    columns |= {gaps[0]: "Difference|,.1f", "dse": "Its SE|,.1f"}
    columns |= {"distinguishable": "Distinguishable", "weight": "Weight|.2f", "status": "Status"}
    caption = "Every fit of this level failed."
    if criterion and rows["rank"].notna().any():
        caption = (
            f"Ranked by {CRITERIA[criterion]}; {'lower' if is_bic else 'higher'} is better. A "
            f"difference is distinguishable if it is at least {8 if is_bic else 4} and passes a t "
            "test on its standard error (SE), allowing for LOO's optimism about choice history. "
            "Weight is the model's share in the best-predicting mixture, not the probability that "
            "it is true."
        )
    return table(title, rows, columns, caption, "comparison.tsv")


def _every_score(ranked: pd.DataFrame, subjects: pd.DataFrame) -> Table:
    """A table of every kind of score, with standard errors computed from subjects' values."""
    models, level = list(ranked.sort_values("rank").model), ranked.level.iloc[0]
    own, parts = rows_where(subjects, level=level).dropna(subset="rank"), []
    for name in [name for name in _SCORES if name in own and own[name].notna().all()]:
        values = own.pivot(index="subject", columns="model", values=name)[models]
        gaps, root = values.sub(values[models[0]], axis=0)[models[1:]], np.sqrt(len(values))
        sums = {"total": values.sum(), "se": root * values.std(), "gap": gaps.sum()}
        part = pd.DataFrame(sums | {"dse": root * gaps.std()}, index=models)
        parts.append(part.assign(score=_SCORES[name], model=models))
    columns = {"score": "Score", "model": "Model", "total": "Total|,.1f", "se": "SE|,.1f"}
    columns |= {"gap": "Difference|,.1f", "dse": "Its SE|,.1f"}
    caption = (
        "Differences are from the first model. Lower is better for AIC and BIC, and higher for the "
        "rest. Scores that disagree on the order are a reason for caution."
    )
    title = f"Every score, {level} fits"
    return table(title, pd.concat(parts), columns, caption, "comparison/subjects.tsv")


def _random_effects(results: Results, gallery: Gallery) -> Iterator[Block]:
    rows = results.table("comparison/random_effects.tsv").dropna(subset="frequency")
    if len(results.deciding) < 2 or len(results.best_by_subject) < 2:
        yield aside("This needs two or more ranked models, and two or more subjects.")
    elif (rows := rows[rows.duplicated("level", keep=False)]).empty:
        yield aside(
            "No level has the evidence of two models. To get it, set `fit: {individual: mcmc}` "
            "and `compare: {evidence: true}`."
        )
    else:
        risks = rows.groupby("level").omnibus_risk.first()
        caption = (
            "Here each subject may follow a different model. The protected exceedance probability "
            "allows for the chance that all are equally common, which is "
            f"{joined(f'{risk:.2f} ({level} fits)' for level, risk in risks.items())}. Evidence "
            "depends on the priors."
        )
        figure = plots.plot_random_effects(rows, colours=results.colours)
        yield gallery.add("random_effects", figure, "How common each model is", caption)


def _holdout(results: Results) -> Block:
    settings = results.config["compare"]
    if settings["holdout"] == "future":
        return Text(
            f"The ranking is a forecast. Each model was refitted without the last "
            f"{settings['future_share']:.0%} of each subject's scored trials, and predicted those "
            "one step ahead. “Every score”, above, sets this beside the scores from all trials."
        )
    if settings["holdout"] == "subjects":
        return Text(
            "The ranking says how well each model predicts a new subject, whose own parameters are "
            "integrated out. “Every score”, above, sets this beside the scores within subjects."
        )
    return aside(
        "Not run. For a true forecast set `compare: {holdout: future}`; to predict new subjects, "
        "`compare: {holdout: subjects}`."
    )
