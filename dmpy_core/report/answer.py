"""The answer in plain sentences: which model is best, by how much, and what it found."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from dmpy_core.comparison.ranking import TIE, difference_column
from dmpy_core.plots.comparison import CRITERIA
from dmpy_core.plots.estimates import effect_rows, term_label
from dmpy_core.plots.recovery import largest
from dmpy_core.report.blocks import counted, interval, joined, number
from dmpy_core.report.saved_results import Results, rows_where

_MOST_EFFECTS = 2


class Answer(NamedTuple):
    """The top of the page. `scope` is the line that counts subjects, trials and models."""

    headline: str
    scope: str
    paragraphs: list[str]


def answer(results: Results) -> Answer:
    """What the study found, or for a study with no data what its design could recover."""
    if not results.has_data:
        scope = f"{counted(len(results.models), 'model')} · simulated data only"
        return Answer("What a study of this design could recover", scope, list(_planned(results)))
    subjects = results.table("data/subjects.tsv")
    sizes = {"subject": len(subjects), "trial": subjects.trials.sum(), "model": len(results.models)}
    scope = " · ".join(counted(count, noun) for noun, count in sizes.items())
    if not results.best:
        why = "So this report names no best model. Any fit that is usable is shown below."
        return Answer("No model could be ranked", scope, [why])
    if results.is_at_chance:
        why = f"So this report names no best model. It shows {results.best}, the first in rank."
        return Answer("No model predicts these data better than chance", scope, [why])
    headline, verdict = _verdict(results)
    paragraphs = [verdict, " ".join(_by_subject(results)), " ".join(_effects(results))]
    return Answer(headline, scope, list(filter(None, paragraphs)))


def _gap(row: dict[Any, Any]) -> str:
    gap = abs(row[difference_column(row["criterion"])])
    error = f" (standard error {number(row['dse'], ',.1f')})" if pd.notna(row["dse"]) else ""
    return f"{number(gap, ',.1f')}{error} in {CRITERIA[row['criterion']]}"


def _verdict(results: Results) -> tuple[str, str]:
    """The headline, and the paragraph that backs it."""
    best, rows = results.best, results.deciding.to_dict("records")
    first, level = rows[0], f"the {rows[0]['level']} fits"
    if len(results.models) == 1:
        text = "With no rival, nothing here shows that it is better than another account."
        return f"{best} was the only model fitted", text
    if len(rows) == 1:
        text = f"Of {level}, all others failed. It was not shown to be better than they are."
        return f"{best} is the only model that could be ranked", text
    tied = [row["model"] for row in rows if not row["distinguishable"]]
    lead = f"In {level}, {first['model']} leads {rows[1]['model']} by {_gap(rows[1])}."
    if len(tied) == 1 and best == first["model"]:
        headline = f"{best} is the best model"
        if len(rows) < len(results.models):
            headline += f" of the {len(rows)} that could be ranked"
        others = ", as is its lead over every other ranked model" if len(rows) > 2 else ""
        return headline, f"{lead} That difference is distinguishable from noise{others}."
    text = f"{lead} The data cannot tell {first['model']} from {joined(tied[1:], 4)}."
    if best == first["model"]:
        text += f" {best} scores highest, so it is taken as best."
    else:
        text += f" {best} is within {TIE} of it with fewer parameters, so it is taken as best."
    return f"No clear winner; {best} is taken as best", text


def _by_subject(results: Results) -> Iterator[str]:
    rows = results.best_by_subject
    judged = rows.above_chance.dropna().astype(bool)
    if len(rows) == 1:
        if len(judged):
            verb = "predicts" if judged.all() else "does not predict"
            yield f"{results.best} {verb} this subject clearly better than chance."
        return
    parts = []
    if len(results.deciding) > 1:
        parts.append(f"scores highest for {(rows['rank'] == 1).sum():,} of {len(rows):,} subjects")
    if len(judged):
        parts.append(f"predicts {judged.sum():,} of {counted(len(judged), 'subject')} above chance")
    if parts:
        yield f"{results.best} {', and '.join(parts)}."
    selection = commonest(results)
    if selection is not None and len(results.deciding) > 1:
        yield (
            f"If subjects differ in their model, {selection.model} is likeliest to be the "
            "commonest (protected exceedance probability "
            f"{probability(selection.protected_exceedance)})."
        )


def probability(value: float) -> str:
    """A probability in two decimals, which never rounds up to certainty."""
    return "above 0.99" if value > 0.99 else f"{value:.2f}"


def commonest(results: Results) -> pd.Series | None:
    """The leading row of random-effects selection, at the deciding level if that took part."""
    table = results.table("comparison/random_effects.tsv")
    if table.empty or not results.best:
        return None
    table = table[table.frequency.notna()]
    table = table[table.groupby("level").model.transform("size") > 1]
    own = rows_where(table, level=results.deciding.level.iloc[0])
    table = own if len(own) else table
    return table.sort_values("protected_exceedance").iloc[-1] if len(table) else None


def _effects(results: Results) -> Iterator[str]:
    """Sentences on the first effects, in the model's order, so that none is picked for its size."""
    group = results.usable("group.tsv", model=results.best, scale="natural")
    rows = effect_rows(group).to_dict("records")
    for row in rows[:_MOST_EFFECTS]:
        against = " (against the reference level)" if "[T." in row["term"] else ""
        text = f"The effect of {term_label(row['term'])}{against} on {row['parameter']} is "
        text += number(row["estimate"])
        if ends := interval(row["lower"], row["upper"]):
            side = "includes" if row["lower"] <= 0 <= row["upper"] else "excludes"
            text += f", with a 95% interval of {ends}, which {side} 0"
        yield text + "."
    if len(rows) > _MOST_EFFECTS:
        yield f"Parameters, below, has {counted(len(rows) - _MOST_EFFECTS, 'more effect')}."


def _planned(results: Results) -> Iterator[str]:
    yield "No data were given. Every number here comes from studies that the models simulated."
    accuracy = rows_where(results.table("recovery/parameters.tsv"), unit="subject")
    if len(accuracy) and (accuracy := largest(accuracy)).correlation.notna().any():
        worst = accuracy.sort_values("correlation").iloc[0]
        yield (
            f"With {worst.subjects:,} subjects and {worst.trials:,} trials a run, the hardest "
            f"parameter to recover is {worst.parameter} of {worst.model}: its estimates "
            f"correlate {number(worst.correlation, '.2f')} with the truth."
        )
    confusion = rows_where(results.table("recovery/confusion.tsv"), unit="study")
    if len(confusion):
        own = largest(confusion).query("model == fitted")
        yield (
            f"At the largest size, the true model is picked in {own['count'].sum():.0f} of "
            f"{counted(own.total.sum(), 'simulated study', 'simulated studies')}."
        )
