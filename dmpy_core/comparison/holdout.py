"""Scores on data that a fit has not seen: each subject's later trials, or whole subjects."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dmpy_core.comparison.integrands import UnderGroup, UnderOwnPrior, with_priors
from dmpy_core.comparison.marginal import GOOD_ERROR, Estimate, log_marginal, log_marginal_left_out
from dmpy_core.comparison.pointwise import trial_log_lik
from dmpy_core.data.columns import find_column
from dmpy_core.errors import DataError
from dmpy_core.inference import fitting
from dmpy_core.inference.diagnostics import STATUSES, plain_ess
from dmpy_core.inference.importance import good_k, log_mean_exp
from dmpy_core.inference.layout import Layout
from dmpy_core.inference.results import Fit
from dmpy_core.inference.work import Work, generator
from dmpy_core.language.inputs import Trials

_GROUP_DRAWS = 1000


@dataclass
class Findings:
    """One subject's numbers so far: per scored trial, and in total."""

    status: str
    message: str
    scored: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    trials: dict[str, np.ndarray] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)

    def doubt(self, status: str, message: str) -> None:
        if STATUSES.index(status) > STATUSES.index(self.status):
            self.status, self.message = status, message

    def note(self, name: str, estimate: Estimate) -> None:
        self.totals |= {name: estimate.value, f"{name}_error": estimate.error}
        if not estimate.error <= GOOD_ERROR:
            self.doubt("flagged", f"{name} has a Monte Carlo error of {estimate.error:.2f}.")


def _refit(fit: Fit, layout: Layout, work: Work) -> Fit:
    """As `fit` was made, on other trials, with the same priors and coding of effects."""
    return fitting._run(layout, fit.settings, work, ())


def add_evidence(fit: Fit, found: dict[int, Findings], work: Work) -> None:
    """`log_evidence`, for the subjects of an individual fit."""
    layout = with_priors(fit.layout)

    def one(subject: int) -> None:
        rng = generator(fit.settings.seed, "evidence", layout.subjects[subject])
        found[subject].note("log_evidence", log_marginal(UnderOwnPrior(fit, layout, subject), rng))
        work.advance(1)

    work.expect(len(found))
    work.map(one, found)


def add_future(fit: Fit, found: dict[int, Findings], share: float, work: Work) -> None:
    """`elpd_future`: refit without the last `share` of each subject's scored trials; score those."""
    trials = fit.layout.trials
    is_early, late = np.zeros(len(trials.rows), int), {}
    for subject, own in found.items():
        held = min(max(round(share * len(own.scored)), 1), len(own.scored) - 1)
        early, late[subject] = np.split(own.scored, [len(own.scored) - held])
        is_early[trials.rows[trials.starts[subject] + early]] = 1
    column = find_column(trials.names, "scored") or "scored"
    masked = Trials.of(trials.frame.assign(**{column: is_early}))
    refitted = _refit(fit, replace(fit.layout, trials=masked), work)
    verdicts = refitted.subjects

    def one(subject: int) -> None:
        own, verdict = found[subject], verdicts.iloc[subject]
        own.doubt(verdict.status, f"On the early trials: {verdict.message}")
        log_lik = trial_log_lik(fit.layout, subject, refitted.draws[:, subject])[late[subject]]
        values = log_mean_exp(log_lik)
        own.trials["elpd_future"] = np.append(
            np.full(len(own.scored) - len(values), np.nan), values
        )
        own.totals |= {"elpd_future": values.sum(), "n_held_out": len(values)}

    work.map(one, found)


def add_new_subjects(fit: Fit, found: dict[int, Findings], folds: int, work: Work) -> None:
    """`elpd_subjects`: the probability of each subject's data, given only the other subjects.

    PSIS takes a subject out of the group's draws. Where it cannot, the group is fitted again.
    """
    if len(found) < 2:
        raise DataError(
            "`holdout: subjects` predicts each subject from the others, and this hierarchy has "
            "only one with scored trials. Use `holdout: future`."
        )
    names = fit.layout.subjects
    # With nothing to integrate, a draw costs so little that all are used.
    count = _GROUP_DRAWS if fit.hierarchy.varying else fit.draws.shape[2]

    def estimate(subject: int, without: Fit | None) -> Estimate:
        rng = generator(fit.settings.seed, "new subject", names[subject])
        method = log_marginal_left_out if without is None else log_marginal
        result = method(UnderGroup(fit, subject, count, without), rng, efficiency)
        work.advance(1)
        return result

    efficiency, pending = _efficiency(fit, count), list(found)
    work.expect(len(found))
    if fit.method == "mcmc" or not fit.layout.size:
        limit, pending = good_k(min(count, fit.draws.shape[2])), []
        for subject, result in zip(
            found, work.map(lambda s: estimate(s, None), found), strict=True
        ):
            if result.pareto_k > limit and fit.layout.size:
                pending.append(subject)
            else:
                found[subject].note("elpd_subjects", result)
                found[subject].totals["refitted"] = 0
    pending.sort(key=lambda subject: str(names[subject]))
    for first in range(min(folds, len(pending))):
        fold = pending[first::folds]
        without = _refit(fit, fit.layout.select(np.setdiff1d(np.arange(len(names)), fold)), work)
        efficiency = _efficiency(without, count)
        results = work.map(lambda s, group=without: estimate(s, group), fold)  # type: ignore[misc]
        for subject, result in zip(fold, results, strict=True):
            found[subject].doubt(without.status, f"Without this subject: {without.message}")
            found[subject].note("elpd_subjects", result)
            found[subject].totals["refitted"] = 1


def _efficiency(fit: Fit, count: int) -> float:
    """The effective share of `count` spaced draws of the group."""
    if fit.method != "mcmc" or fit.hypers is None or not len(fit.hypers):
        return 1
    size = plain_ess(fit.hypers).mean()
    return min(1, size / min(count, fit.draws.shape[2])) if math.isfinite(size) else 1
