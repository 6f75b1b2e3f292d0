"""The data, and each subject's responses against the model."""

from collections.abc import Iterator
from itertools import batched

import numpy as np

from dmpy_core import plots
from dmpy_core.checks.behaviour import RECENT
from dmpy_core.checks.settings import CheckSettings
from dmpy_core.errors import DataError
from dmpy_core.language.likelihoods import family_named
from dmpy_core.plots.choices import MOST_LANES, prediction_columns, subjects_per_sheet
from dmpy_core.report.blocks import Block, Fold, Text, aside, counted, table
from dmpy_core.report.gallery import Gallery
from dmpy_core.report.saved_results import Results

_MOST_SHEETS = 6
_WHO = {"subject": "Subject", "session": "Session", "run": "Run"}


def data(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The report's section on the data: counts, exclusions, misses and learning curves."""
    subjects, excluded = results.table("data/subjects.tsv"), results.table("data/exclusions.tsv")
    responses = list(dict.fromkeys(n for m in results.models.values() for n in m["responses"]))
    figure = plots.plot_misses(results.data, responses)
    trials, missed = figure.table.trials.sum(), figure.table.missed.sum()
    yield Text(
        f"The study has {counted(len(subjects), 'subject')}, {counted(subjects.runs.sum(), 'run')} "
        f"and {counted(trials, 'trial')}. A response is missing on "
        f"{counted(missed, 'trial')} "
        f"({missed / trials:.1%}); a missing response is not scored."
        + (" No subject, run or file was excluded." if excluded.empty else "")
    )
    if len(excluded):
        columns = _WHO | {"file": "File", "reason": "Reason"}
        yield table("Exclusions", excluded, columns, source="data/exclusions.tsv")
    if len(subjects) > 1:
        caption = "Look for subjects with far fewer trials, or far more misses, than the rest."
        yield gallery.add("misses", figure, "Trials and misses", caption)
    yield _learning_curves(results, gallery)
    if len(notes := results.table("data/notes.tsv")):
        shown = table("Notes", notes, _WHO | {"message": "Note"}, source="data/notes.tsv")
        yield shown if len(notes) <= 8 else Fold(f"{len(notes):,} notes on the data", [shown])
    columns = {"column": "Column", "source": "In the file", "coding": "Values"}
    codings = table("Codings", results.table("data/codings.tsv"), columns, "", "data/codings.tsv")
    yield Fold("How the columns were understood", [codings])


def _learning_curves(results: Results, gallery: Gallery) -> Block:
    fits = (results.fit(name, level) for name, m in results.models.items() for level in m["fits"])
    fit = results.featured_fit or next(filter(None, fits), None)
    if fit is None:
        return aside("No fit was saved, so there are no learning curves.")
    settings = CheckSettings.model_validate(results.config["checks"] or {})
    formulas = [formula for name in results.models for _, formula in results.effects(name)]
    try:
        figure = plots.plot_learning_curves(fit.traced, fit.data, settings, effects=formulas)
    except DataError as error:
        return aside(f"There are no learning curves. {error}")
    caption = "Recorded behaviour, with no model in it. "
    if len(fit.subjects) > 1:
        caption += (
            "Points are means over subjects in bins of trials, in a band of ± 1 standard error. "
            "Bins with under a quarter of the subjects are left out."
        )
    else:
        caption += "Points are means in bins of trials."
    if figure.table.measure.str.contains("recent winner").any():
        caption += (
            f" The recent winner is the option with most wins less losses in the last {RECENT} "
            "showings. To use the truly best option, set `checks: {best_option: COLUMN}`."
        )
    return gallery.add("learning_curves", figure, "Learning curves", caption)


def subjects(results: Results, gallery: Gallery) -> Iterator[Block]:
    """The report's section that plots each subject's responses against the featured model."""
    model = results.featured
    if model is None or not len(trials := results.table(f"trials/{model}.tsv")):
        yield aside("No model has a trial table, so there are no trajectories to show.")
        return
    colour = results.colours[model]
    names = list(trials.subject.unique())
    level = results.used_levels[model]
    yield Text(f"Responses against the predictions of {model}, from its {level} fit.")
    if lost := len(results.table("data/subjects.tsv")) - len(names):
        yield aside(f"Not shown: {counted(lost, 'subject')} whose fit failed.")
    responses = results.models[model]["responses"]
    for number, (response, likelihood) in enumerate(responses.items(), 1):
        roles = family_named(likelihood).roles
        if len(roles) > 1 and trials.filter(regex=rf"^prediction_{response}(_\d+)?$").empty:
            yield aside(f"The {likelihood} likelihood gives no prediction of {response} alone.")
            continue
        alike = [name for name in responses if responses[name] == likelihood]
        is_choice = roles[alike.index(response) % len(roles)] == "choice"
        stem, size = f"response{number}", subjects_per_sheet(trials, response)
        sheets = {
            f"subjects {i * size + 1} to {i * size + len(some)}": list(some)
            for i, some in enumerate(batched(names, size))
        }
        is_sample = len(sheets) > _MOST_SHEETS
        if is_sample:
            pages = (
                plots.plot_choices(trials[trials.subject.isin(some)], response, colour=colour)
                for some in sheets.values()
            )
            gallery.add_booklet(f"{stem}_all", pages)
            yield Text(f"All {len(names):,} subjects are in `figures/{stem}_all.pdf`.")
            order = trials.groupby("subject").log_lik.mean().sort_values().index
            spaced = np.linspace(0, len(order) - 1, size).round().astype(int)
            sheets = {
                f"{size} subjects, evenly spaced from best to worst fit": list(order[spaced[::-1]]),
                f"the {size} subjects with the worst fit": list(order[:size]),
            }
        caption = _how_to_read(is_choice, len(prediction_columns(trials, response)))
        pictures = [
            gallery.add(
                f"{stem}_sheet{i}",
                plots.plot_choices(trials, response, subjects=some, colour=colour),
                f"Recorded and predicted {response}" + (f": {title}" if len(sheets) > 1 else ""),
                caption,
            )
            for i, (title, some) in enumerate(sheets.items(), 1)
        ]
        yield from pictures if is_sample else pictures[:1]
        if len(pictures) > 1 and not is_sample:
            yield Fold(f"The other {counted(len(names) - size, 'subject')}", pictures[1:])


def _how_to_read(is_choice: bool, options: int) -> str:
    if options == 2 or (is_choice and options == 1):
        text = (
            "The line is the probability of option 1, given the trials before. Ticks at the top "
            "are choices of option 1, and at the bottom of option 0."
        )
    elif options == 1:
        text = "The line is the prediction, given the trials before. Ticks are the responses."
    elif options <= MOST_LANES:
        text = (
            "Each option has a band, filled to its probability, from 0 to 1, on the trials where "
            "it was on offer; ticks mark when it was chosen."
        )
    else:
        text = "The line is the likeliest option, given the trials before. Ticks are the choices."
    return f"{text} Dotted lines divide runs."
