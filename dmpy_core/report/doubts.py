"""Anything that should stop the reader from trusting the answer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.data.cleaning.faults import MANY_MISSES
from dmpy_core.data.notes import HARMLESS_KINDS
from dmpy_core.plots.checks import replicated
from dmpy_core.plots.estimates import quantity_labels
from dmpy_core.plots.recovery import largest
from dmpy_core.plots.regressors import HIGH_VIF
from dmpy_core.report.answer import commonest, probability
from dmpy_core.report.blocks import counted, joined, shortened
from dmpy_core.report.saved_results import Results, rows_where
from dmpy_core.support.status import Status

# Where a finding becomes a warning. docs/report.md lists these.
_MANY_AT_CHANCE, _MANY_MISFITS = 0.2, 0.2
POOR_RECOVERY, _SURE_EXCEEDANCE, _FEW_SUBJECTS = 0.7, 0.9, 10
_LEVELS, _LONGEST_MESSAGE = ["individual", "hierarchical"], 170


class Doubt(NamedTuple):
    """A warning of the first screen, and the key of the `section` that it links to."""

    text: str
    section: str
    is_failure: bool = False


def doubts(results: Results) -> list[Doubt]:
    """All that the first screen warns of; nothing for a sound study."""
    finders = [_failed_fits, _other_problems]
    if results.best:
        finders += [_disagreement, _weak_evidence, _misfit, _poor_recovery]
    if results.has_data:
        finders += [_collinearity, _faulty_data]
    return [doubt for finder in finders for doubt in finder(results)]


def _reason(rows: pd.DataFrame, results: Results) -> str:
    """One row's message, the best model's if it has one."""
    row = rows.sort_values("model", key=lambda names: names != results.best, kind="stable").iloc[0]
    whose = f"For {row.model}: " if rows.model.nunique() > 1 and row.model else ""
    return whose + shortened(row.message, _LONGEST_MESSAGE)


def _fit_names(rows: pd.DataFrame, level: str) -> str:
    levels = rows.groupby("model", sort=False)[level].unique()
    return joined((f"{name} ({' and '.join(each)})" for name, each in levels.items()), 3)


def _cause(results: Results, fit: dict[Any, Any]) -> str:
    """The first failure's own message, since the comparison's begins with a list of subjects."""
    where = {"model": fit["model"], "step": fit["level"], "status": Status.FAILED}
    rows = rows_where(results.table("problems.tsv"), **where)
    return rows.message.iloc[0] if len(rows) else fit["message"]


def _failed_fits(results: Results) -> Iterator[Doubt]:
    failed = rows_where(results.table("comparison.tsv"), status=Status.FAILED)
    if len(failed):
        failed = failed.assign(message=[_cause(results, row) for row in failed.to_dict("records")])
        is_unconverged = failed.message.str.contains("Did not converge")
        for verb, rows in failed.groupby(np.where(is_unconverged, "failed to converge", "failed")):
            text = f"{counted(len(rows), 'fit')} {verb} and could not be ranked: "
            text += f"{_fit_names(rows, 'level')}. {_reason(rows, results)}"
            yield Doubt(text, "convergence", True)


def _other_problems(results: Results) -> Iterator[Doubt]:
    """What problems.tsv lists, besides the fits that `_failed_fits` names."""
    problems = results.table("problems.tsv")
    if problems.empty:
        return
    if results.is_at_chance:
        problems = problems[problems.step != "compare"]  # the headline says it
    unranked = rows_where(results.table("comparison.tsv"), status=Status.FAILED).to_dict("records")
    told = {(row["model"], row["level"]) for row in unranked}
    fits = zip(problems.model, problems.step.str.removesuffix(" comparison"), strict=True)
    problems = problems[[fit not in told for fit in fits]]
    is_fit, is_failed = problems.step.isin(_LEVELS), problems.status == Status.FAILED
    is_subject = is_fit & (problems.subject != "")
    if len(rows := problems[is_subject & is_failed]):
        who = rows.subject.unique()
        text = f"The fit failed for {counted(len(who), 'subject')} ({joined(who, 4)}), left out of "
        text += f"every model's {joined(rows.step.unique())} comparison. {_reason(rows, results)}"
        yield Doubt(text, "convergence", True)
    for step, rows in problems[~is_subject & is_failed].groupby("step", sort=False):
        whose = joined((name for name in rows.model.unique() if name in results.models), 3)
        text = f"The step “{step}” failed for {whose}" if whose else f"The step “{step}” failed"
        yield Doubt(f"{text}. {_reason(rows, results)}", "convergence", True)
    if len(rows := problems[is_subject & ~is_failed]):
        text = f"Estimates are in doubt for {counted(rows.subject.nunique(), 'subject')} under "
        yield Doubt(f"{text}{_fit_names(rows, 'step')}. {_reason(rows, results)}", "convergence")
    # The subjects who were left out are named above.
    is_told = problems.message.str.startswith("Left out") & (is_subject & is_failed).any()
    for rows in (problems[is_fit & ~is_subject], problems[~is_fit & ~is_told]):
        if len(rows := rows[rows.status != Status.FAILED]):
            text = f"In doubt: {_fit_names(rows, 'step')}. {_reason(rows, results)}"
            yield Doubt(text, "convergence")


def _disagreement(results: Results) -> Iterator[Doubt]:
    best, others = results.best, results.ranked.drop(results.deciding.index)
    if rows_where(others, model=best, distinguishable=True).shape[0]:
        first = others.sort_values("rank").iloc[0]
        text = f"The {first.level} fits disagree: they favour {first.model}, and "
        yield Doubt(text + f"{best} is distinguishably worse.", "comparison")
    row = commonest(results)
    if row is not None and row.model != best and row.protected_exceedance > _SURE_EXCEEDANCE:
        text = f"Random-effects selection disagrees: it finds {row.model} the commonest model "
        yield Doubt(text + f"(probability {probability(row.protected_exceedance)}).", "comparison")


def _weak_evidence(results: Results) -> Iterator[Doubt]:
    rows, first = results.best_by_subject, results.deciding.iloc[0]
    judged = rows.above_chance.dropna().astype(bool)
    if (~judged).mean() > _MANY_AT_CHANCE:
        text = f"For {(~judged).sum():,} of {counted(len(judged), 'subject')}, {results.best} is "
        text += "not clearly better than chance. Their estimates and regressors may mean little."
        yield Doubt(text, "comparison")
    if len(results.deciding) > 1 and len(rows) == 1:
        text = "With one subject, standard errors take trials as independent and are too small."
        yield Doubt(text, "comparison")
    elif len(results.deciding) > 1 and len(rows) < _FEW_SUBJECTS:
        yield Doubt(f"Standard errors from {len(rows)} subjects are rough.", "comparison")
    if first.method == "vi":
        text = "The ranking rests on variational approximations. Confirm it with mcmc."
        yield Doubt(text, "convergence")


def misfits(checks: pd.DataFrame) -> pd.DataFrame:
    """The fits' checks of all subjects together, with whether each is `outside` its interval."""
    rows = rows_where(replicated(checks), group="all", condition="all")
    slack = 1e-9 * rows.observed.abs()
    is_outside = (rows.observed < rows.lower - slack) | (rows.observed > rows.upper + slack)
    return rows.assign(outside=is_outside)


def _misfit(results: Results) -> Iterator[Doubt]:
    if results.checks.empty:
        return
    rows = rows_where(misfits(results.checks), model=results.best)
    shares = rows.groupby(["statistic", "mode"], sort=False).outside.mean().reset_index()
    if len(poor := shares[shares.outside > _MANY_MISFITS]):
        modes = poor.groupby("statistic", sort=False)["mode"].agg(", ".join)
        what = joined((f"{name} ({mode})" for name, mode in modes.items()), 3)
        yield Doubt(f"{results.best} does not reproduce the observed {what}.", "checks")


def _poor_recovery(results: Results) -> Iterator[Doubt]:
    best = results.best
    rows = rows_where(results.table("recovery/parameters.tsv"), model=best, unit="subject")
    if len(rows) and len(poor := largest(rows).query("correlation < @POOR_RECOVERY")):
        pairs = zip(quantity_labels(poor), poor.correlation, strict=True)
        what = joined((f"{name} (r = {r:.2f})" for name, r in pairs), 3)
        yield Doubt(f"In simulation, {best} recovers subjects' {what} poorly.", "recovery")
    rows = rows_where(results.table("recovery/confusion.tsv"), fitted=best, unit="study")
    if len(rows):
        rows = largest(rows)
        picked, right = rows["count"].sum(), rows_where(rows, model=best)["count"].sum()
        if not picked:
            yield Doubt(f"In simulation, {best} was never picked, even when true.", "recovery")
        elif right < POOR_RECOVERY * picked:
            text = f"Of {picked:.0f} simulated studies in which {best} was picked, "
            yield Doubt(text + f"it had made the data in only {right:.0f}.", "recovery")


def _collinearity(results: Results) -> Iterator[Doubt]:
    for model in results.regressor_models[:1]:
        rows = results.table(f"regressors/{model}/collinearity.tsv")
        typical = rows[~rows.regressor.str.endswith("_missed")].groupby("regressor").vif.median()
        if len(high := typical[typical > HIGH_VIF]):
            noun = "regressors" if len(high) > 1 else "regressor"
            text = f"Variance inflation is above {HIGH_VIF} in most runs for the {noun}"
            yield Doubt(f"{text} {joined(high.index, 4)}.", "regressors")


def _faulty_data(results: Results) -> Iterator[Doubt]:
    subjects, notes = results.table("data/subjects.tsv"), results.table("data/notes.tsv")
    if len(who := subjects.subject[subjects.missed > MANY_MISSES * subjects.trials]):
        text = f"{counted(len(who), 'subject')} missed over {MANY_MISSES:.0%} of trials"
        yield Doubt(f"{text}: {joined(who, 4)}.", "data")
    # Onsets matter only to regressors.
    unused = () if results.regressor_models else ("late_onset",)
    if len(notes := notes[~notes.kind.isin([*HARMLESS_KINDS, *unused])]):
        subject, message = notes.subject.iloc[0], notes.message.iloc[0]
        first = f"Subject {subject}: {message}" if subject else message
        text = f"Reading the data left {counted(len(notes), 'note')}"
        text += ", such as this. " if len(notes) > 1 else ". "
        yield Doubt(text + shortened(first, _LONGEST_MESSAGE).rstrip(".") + ".", "data")
