"""Scores on data that a fit has not seen: each subject's later trials, or whole subjects.

Each `add_*` function adds its score to `found`, the findings by position of the subject.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dmpy_core.comparison import marginal, pointwise
from dmpy_core.comparison.integrands import UnderGroup, UnderOwnPrior, with_priors
from dmpy_core.comparison.marginal import GOOD_ERROR, Estimate, integrals, log_marginal
from dmpy_core.comparison.stored_score import Findings
from dmpy_core.data.columns import find_column
from dmpy_core.errors import DataError
from dmpy_core.inference import fitting
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.statistics.convergence import plain_ess
from dmpy_core.inference.statistics.psis import good_k, log_mean_exp
from dmpy_core.language.inputs import Trials
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status

_GROUP_DRAWS = 1000
# Draws that miss a heavy tail understate both k and the error, so PSIS must be well inside both.
_PSIS_ERROR = 0.04


def _record(own: Findings, name: str, estimate: Estimate, **more: int) -> None:
    own.totals |= {name: estimate.value, f"{name}_error": estimate.error, **more}
    if not estimate.error <= GOOD_ERROR:
        own.doubt(Status.FLAGGED, f"{name} has a Monte Carlo error of {estimate.error:.2f}.")


def _log_predictive(space: ParameterSpace, subject: int, draws: np.ndarray) -> np.ndarray:
    """Each trial's log probability, averaged over `draws` (coordinates, draws).

    The draws are taken in pieces, so that a long subject's trials x draws are never all held.
    """
    count = draws.shape[1]
    step = max(8, pointwise.MOST_HELD // space.trials.counts[subject])
    total = np.full(space.trials.counts[subject], -np.inf)
    for first in range(0, count, step):
        log_lik = pointwise.trial_log_lik(space, subject, draws[:, first : first + step])
        total = np.logaddexp(total, log_mean_exp(log_lik) + math.log(log_lik.shape[1] / count))
    return total


def add_evidence(fit: Fit, found: dict[int, Findings], work: Work) -> None:
    """`log_evidence`: the log probability of each subject's data under the priors."""
    space = with_priors(fit.space)

    def one(subject: int) -> None:
        rng = generator(fit.settings.seed, "evidence", space.subjects[subject])
        evidence = log_marginal(UnderOwnPrior(fit, space, subject), rng)
        _record(found[subject], "log_evidence", evidence)
        work.advance(1)

    work.expect(len(found))
    work.map(one, found)


def add_future(fit: Fit, found: dict[int, Findings], share: float, work: Work) -> None:
    """`elpd_future`: refit without the last `share` of each subject's trials; score those."""
    trials = fit.space.trials
    is_early, late = np.zeros(len(trials.rows), int), {}
    for subject, own in found.items():
        held = min(max(round(share * len(own.scored)), 1), len(own.scored) - 1)
        early, late[subject] = np.split(own.scored, [len(own.scored) - held])
        is_early[trials.rows[trials.starts[subject] + early]] = 1
    column = find_column(trials.names, "scored") or "scored"
    masked = Trials.of(trials.frame.assign(**{column: is_early}))
    refitted = fitting.fit_space(replace(fit.space, trials=masked), fit.settings, work)
    verdicts, draws = refitted.subjects, refitted.draws

    def one(subject: int) -> None:
        own, verdict = found[subject], verdicts.iloc[subject]
        own.doubt(verdict.status, f"On the early trials: {verdict.message}")
        values = _log_predictive(fit.space, subject, draws[:, subject])[late[subject]]
        not_held_out = np.full(len(own.scored) - len(values), np.nan)
        own.trials["elpd_future"] = np.append(not_held_out, values)
        own.totals |= {"elpd_future": values.sum(), "n_held_out": len(values)}

    work.map(one, found)


def add_new_subjects(fit: Fit, found: dict[int, Findings], folds: int, work: Work) -> None:
    """`elpd_subjects`: the probability of each subject's data, given only the other subjects.

    PSIS takes a subject out of the group's draws. Where it cannot, and for `vi` and `em`, the
    group is fitted again.
    """
    if len(found) < 2:
        raise DataError(
            "`holdout: subjects` predicts each subject from the others, and this hierarchy has "
            "only one with scored trials. Use `holdout: future`."
        )
    names = fit.space.subjects
    # With nothing to integrate, a draw costs so little that all are used.
    count = _GROUP_DRAWS if fit.hierarchy.varying else fit.draws.shape[2]

    def under(group: Fit | None, method: Callable[..., Any], subjects: Iterable[int]) -> list[Any]:
        """`method` of each subject's integrand, under the draws of `group` or else of `fit`."""

        def one(subject: int) -> Any:
            rng = generator(fit.settings.seed, "new subject", names[subject], group is None)
            result = method(UnderGroup(fit, subject, count, group), rng)
            work.advance(1)
            return result

        return work.map(one, subjects)

    work.expect(len(found))
    pending, within = list(found), {}
    if fit.method == "mcmc" or not fit.space.size:
        within = dict(zip(found, under(None, integrals, found), strict=True))
        limit, r_eff, pending = good_k(min(count, fit.draws.shape[2])), _efficiency(fit, count), []
        for subject in found:
            result = marginal.left_out_by_psis(within[subject], r_eff)
            if result.pareto_k > limit or result.error > _PSIS_ERROR:
                pending.append(subject)
            else:
                _record(found[subject], "elpd_subjects", result, refitted=0)
        work.expect(len(pending))
    pending.sort(key=lambda subject: str(names[subject]))
    for first in range(min(folds, len(pending))):
        fold = pending[first::folds]
        others = fit.space.select(np.setdiff1d(np.arange(len(names)), fold))
        without = fitting.fit_space(others, fit.settings, work)
        for subject in fold:
            found[subject].doubt(without.status, f"Without this subject: {without.message}")
        if without.status == Status.FAILED:
            continue
        if within:
            sides = under(without, integrals, fold), [within[subject] for subject in fold]
            results = marginal.left_out_by_bridge(*sides, min(r_eff, _efficiency(without, count)))
        else:
            results = under(without, log_marginal, fold)
        for subject, result in zip(fold, results, strict=True):
            _record(found[subject], "elpd_subjects", result, refitted=1)


def _efficiency(fit: Fit, count: int) -> float:
    """The effective share of `count` spaced draws of the group."""
    if fit.method != "mcmc" or fit.hypers is None or not len(fit.hypers):
        return 1
    size = plain_ess(fit.hypers).mean()
    return min(1, size / min(count, fit.draws.shape[2])) if math.isfinite(size) else 1
