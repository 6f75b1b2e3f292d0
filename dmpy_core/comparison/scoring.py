"""`score`: from a fit to the numbers that compare it, a subject at a time."""

import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.comparison import holdout
from dmpy_core.comparison.chance import chance_log_lik
from dmpy_core.comparison.integrands import UnderGroup, UnderOwnPrior
from dmpy_core.comparison.marginal import GOOD_ERROR, UNKNOWN, Estimate, leave_trials_out
from dmpy_core.comparison.pointwise import scored_responses, subject_loo_and_waic, trial_log_lik
from dmpy_core.comparison.settings import CompareSettings
from dmpy_core.comparison.stored_score import RESPONSE, Findings, Score, trial_frame
from dmpy_core.errors import ConfigError
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.statistics.convergence import plain_ess
from dmpy_core.inference.statistics.psis import good_k
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

_REMEDY_GROUP_DRAWS = (400, 4000)


def score(fit: Fit, cores: int | None = None, *, progress: bool = True, **options: Any) -> Score:
    """Score a fit: LOO and WAIC if it has draws; log-likelihood, AIC and BIC if it is a point fit.

    A subject's numbers depend neither on `cores` nor on who else is in an individual fit.

    Parameters
    ----------
    fit
        The result of `dm.fit`. A failed fit gives a failed score.
    cores, progress
        The number of threads (by default all), and whether long work shows its progress.
    options
        The keys of the config's `compare:` section, such as `holdout`.

    Returns
    -------
    Score
        Natural-log probabilities by trial and by subject, which `dm.compare` takes for the fit.
    """
    if not isinstance(fit, Fit):
        raise ConfigError(f"Expected the result of dm.fit, found {type(fit).__name__}.")
    settings = CompareSettings.of(options)
    # Contiguous, so that taking one subject's draws copies nobody else's.
    fit = replace(fit, positions=np.ascontiguousarray(fit.positions))
    everyone = [Findings(Verdict(row.status, row.message)) for row in fit.subjects.itertuples()]
    with Work(f"Scoring {fit.traced.name}", cores, progress) as work:

        def one(subject: int) -> None:
            _score_subject(fit, subject, everyone[subject], settings.remedy)
            work.advance(1)

        work.expect(len(fit.usable))
        work.map(one, fit.usable.tolist())
        found = {subject: own for subject, own in enumerate(everyone) if len(own.scored)}
        if found:
            _add_other_scores(fit, found, settings, work)
    return _assemble(fit, everyone, settings)


def _score_subject(fit: Fit, subject: int, own: Findings, remedy: bool) -> None:
    space = fit.space
    draws = fit.draws[:, subject] if space.size else np.empty((0, 1))
    own.scored, responses = scored_responses(space, subject, draws[:, 0])
    if not len(own.scored):
        return
    own.trials["trial"] = own.scored + 1
    for response, values in zip(fit.traced.responses, responses, strict=True):
        own.trials[RESPONSE + response.name] = values
    if fit.is_point:
        own.trials["log_lik"] = trial_log_lik(space, subject, draws)[own.scored, 0]
        own.totals["log_lik"] = total = own.trials["log_lik"].sum()
        if not fit.settings.hierarchical:
            own.totals["aic"] = 2 * space.size - 2 * total
            own.totals["bic"] = space.size * math.log(len(own.scored)) - 2 * total
    else:
        r_eff = _relative_efficiency(fit, subject)
        own.trials |= subject_loo_and_waic(space, subject, draws, own.scored, r_eff)
        _remedy_high_k(fit, subject, own, remedy)
        for name in ("elpd_loo", "p_loo", "elpd_waic", "p_waic"):
            own.totals[name] = own.trials[name].sum()
    own.totals["chance"] = chance_log_lik(space, subject, draws[:, 0], own.scored, responses)


def _relative_efficiency(fit: Fit, subject: int) -> float:
    """The effective share of a subject's draws, as ArviZ reckons it for that subject alone."""
    if fit.method != "mcmc" or not fit.space.size or fit.positions.shape[2] == 1:
        return 1
    share = plain_ess(fit.space.natural(fit.positions[:, subject])).mean() / fit.draws.shape[2]
    return float(share) if share > 0 else 1


def _remedy_high_k(fit: Fit, subject: int, own: Findings, remedy: bool) -> None:
    """Count the trials with a high Pareto k, after computing them afresh if `remedy`."""
    limit, trials = good_k(fit.draws.shape[2]), own.trials
    high = np.flatnonzero((trials["pareto_k"] > limit) & np.isfinite(trials["elpd_loo"]))
    trials["remedied"] = np.zeros(len(own.scored), bool)
    if remedy and len(high):
        estimates = _loo_afresh(fit, subject, own.scored[high], limit)
        for row in high:
            value, _, shape = estimates.get(own.scored[row], UNKNOWN)
            if shape < trials["pareto_k"][row]:
                trials["p_loo"][row] += trials["elpd_loo"][row] - value
                trials["elpd_loo"][row], trials["pareto_k"][row] = value, shape
                trials["remedied"][row] = True
    own.totals |= {
        "pareto_k_high": int((trials["pareto_k"] > limit).sum()),
        "pareto_k_remedied": int(trials["remedied"].sum()),
        "pareto_k_max": trials["pareto_k"].max(),
    }


def _loo_afresh(fit: Fit, subject: int, trials: np.ndarray, limit: float) -> dict[int, Estimate]:
    """LOO for these trials, with the subject's parameters integrated out."""
    rng = generator(fit.settings.seed, "remedy", fit.space.subjects[subject])
    if not fit.settings.hierarchical:
        return leave_trials_out(UnderOwnPrior(fit, fit.space, subject), trials, limit, rng)
    found: dict[int, Estimate] = {}
    # A few draws of the group are enough, unless the trial moves the group too.
    for count in _REMEDY_GROUP_DRAWS if fit.hierarchy.varying else ():
        found |= leave_trials_out(UnderGroup(fit, subject, count), trials, limit, rng)
        precise = {trial: each for trial, each in found.items() if each.error < GOOD_ERROR}
        trials = np.setdiff1d(trials, [t for t in precise if precise[t].pareto_k <= limit])
        if not len(trials) or count >= fit.draws.shape[2]:
            break
    return found


def _add_other_scores(
    fit: Fit, found: dict[int, Findings], settings: CompareSettings, work: Work
) -> None:
    """The integrated BIC, the evidence and the hold-out, as far as they apply."""
    is_group = fit.settings.hierarchical
    if is_group and fit.is_point:
        _add_integrated_bic(fit, found)
    if not is_group and (settings.evidence or settings.holdout == "subjects"):
        holdout.add_evidence(fit, found, work)
    if settings.holdout == "future":
        holdout.add_future(fit, found, settings.future_share, work)
    elif settings.holdout == "subjects" and is_group:
        holdout.add_new_subjects(fit, found, settings.folds, work)
    elif settings.holdout == "subjects":
        # An individual fit learns nothing from other subjects: it predicts from its prior.
        for own in found.values():
            own.totals["elpd_subjects"] = own.totals["log_evidence"]
            own.totals["elpd_subjects_error"] = own.totals["log_evidence_error"]


def _add_integrated_bic(fit: Fit, found: dict[int, Findings]) -> None:
    """Each subject bears an equal share of the penalty for the group's parameters."""
    ibic, total = fit.summary.ibic, fit.summary.log_marginal
    by_subject = fit.subject_details.log_marginal if fit.space.size else None
    penalty = 0 if ibic is None or total is None else ibic + 2 * total
    for subject, own in found.items():
        marginal = own.totals["log_lik"] if by_subject is None else by_subject[subject]
        own.totals |= {"log_marginal": marginal, "ibic": penalty / len(found) - 2 * marginal}


def _criterion(fit: Fit, settings: CompareSettings) -> str:
    if settings.holdout:
        return f"elpd_{settings.holdout}"
    if fit.is_point:
        return "ibic" if fit.settings.hierarchical else "bic"
    return "elpd_loo"


def _assemble(fit: Fit, everyone: list[Findings], settings: CompareSettings) -> Score:
    criterion = _criterion(fit, settings)
    rows, parts = [], []
    for name, own in zip(fit.space.subjects.tolist(), everyone, strict=True):
        status, message = own.verdict
        rows.append({"subject": name, "status": str(status), "message": message, "n_trials": 0})
        if status != Status.FAILED and len(own.scored):
            rows[-1] |= {"n_trials": len(own.scored)} | own.totals
            parts.append(own.trials)
    subjects = pd.DataFrame(rows)
    subjects[criterion] = subjects.get(criterion, np.nan)
    columns = {name: np.concatenate([p[name] for p in parts]) for name in (parts or [{}])[0]}
    identity = (fit.traced.fingerprint(), fit.settings, settings.holdout, settings.future_share)
    return Score(
        model=fit.traced.name,
        level=fit.level,
        method=fit.method,
        criterion=criterion,
        responses={each.name: each.family.name for each in fit.traced.responses},
        n_parameters=fit.space.size,
        n_group_parameters=len(fit.hierarchy.hypers) if fit.settings.hierarchical else 0,
        good_k=good_k(fit.draws.shape[2]),
        reads_past_responses=fit.traced.reads_past_responses,
        fingerprint=hashlib.sha256(repr(identity).encode()).hexdigest(),
        subjects=subjects,
        trials=trial_frame(subjects, columns),
    )
