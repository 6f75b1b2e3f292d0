"""Integrates a subject's parameters out by adaptive importance sampling.

That gives the subject's log evidence, and LOO for the trials on which plain PSIS fails.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.comparison.integrands import Integrand
from dmpy_core.comparison.pointwise import trial_log_lik
from dmpy_core.engine.evaluation import CHUNK
from dmpy_core.inference.statistics.mixture import Mixture
from dmpy_core.inference.statistics.psis import log_mean_exp, log_sum_exp, psis

GOOD_ERROR = 0.1
_AIM, _TRIAL_AIM = 0.015, 0.04
_POINTS, _PER_PRIOR = 4096, 32
_TRIALS_AT_ONCE = 64


class Estimate(NamedTuple):
    """A log probability, its Monte Carlo error, and the Pareto k of the weights behind it."""

    value: float
    error: float
    pareto_k: float


UNKNOWN = Estimate(math.nan, math.inf, math.inf)


class Integrals(NamedTuple):
    """The log marginal likelihood under each prior with its variance, and how good they all are."""

    values: np.ndarray
    variances: np.ndarray
    error: float
    pareto_k: float


def _weighted_points(
    integrand: Integrand,
    proposal: Mixture | None,
    effort: int,
    rng: np.random.Generator,
    trials: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Points and log weights (targets, priors, points): all the data, then without each trial."""
    space, subject, priors = integrand.space, integrand.subject, integrand.priors
    if proposal is None:
        points, log_proposal = np.empty((0, priors)), np.zeros(priors)
    else:
        points, log_proposal = proposal.sample(
            effort * priors * max(_PER_PRIOR, _POINTS // priors), rng
        )
    count = len(log_proposal)
    positions, log_prior = integrand.at(points.reshape(len(points), priors, count // priors))
    positions = positions.reshape(space.size, count)
    if trials is None:
        log_lik = space.log_lik(np.array([subject]), positions[:, None])
    else:
        log_lik = np.empty((1 + len(trials), count))
        step = max(8, CHUNK // 4 // space.trials.counts[subject])
        for first in range(0, count, step):
            terms = trial_log_lik(space, subject, positions[:, first : first + step])
            log_lik[:, first : first + step] = _sums_without(terms, trials)
    with np.errstate(invalid="ignore"):
        log_weights = log_lik + (log_prior.ravel() - log_proposal)
    # As in the samplers, values at which the model breaks down are impossible.
    log_weights[~np.isfinite(log_weights)] = -np.inf
    return points, log_weights.reshape(len(log_lik), priors, -1)


def _sums_without(terms: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The sum of all terms, then without each of `trials`, whose term may be -inf."""
    left_out = terms[trials].clip(-1e8)
    terms[trials] = left_out
    total = terms.sum(axis=0)
    return np.vstack([total, total - left_out])


def _pooled(log_weights: np.ndarray) -> np.ndarray:
    """(targets, points), with each prior counting alike."""
    totals = np.nan_to_num(log_mean_exp(log_weights[0]), neginf=0)
    return (log_weights - totals[:, None]).reshape(len(log_weights), -1)


def _first_proposal(integrand: Integrand) -> Mixture | None:
    if not len(integrand.start):
        return None
    return Mixture.around(integrand.start, integrand.prior_moments)


def _relative_variance(log_weights: np.ndarray) -> np.ndarray:
    """Of the mean weight, over the last axis."""
    with np.errstate(invalid="ignore"):
        shares = np.exp(log_weights - log_mean_exp(log_weights)[..., None])
    return np.nan_to_num(shares.var(axis=-1), nan=np.inf) / log_weights.shape[-1]


def integrals(integrand: Integrand, rng: np.random.Generator) -> Integrals:
    """Refits the proposal, with ever more points, until the estimate is good enough."""
    proposal = _first_proposal(integrand)
    for effort in (1, 1, 2, 2, 4, 4, 8, 16):
        points, log_weights = _weighted_points(integrand, proposal, effort, rng)
        if proposal is None:
            return Integrals(log_weights[0, :, 0], np.zeros(integrand.priors), 0, 0)
        pooled = _pooled(log_weights)
        error, shape = math.sqrt(_relative_variance(pooled[0])), float(psis(pooled[0])[1])
        variances = _relative_variance(log_weights[0])
        if error <= _AIM and shape <= 0.7 and np.median(variances) < 0.05:
            break
        proposal = Mixture.around_weighted(points, pooled, integrand.prior_moments)
    return Integrals(log_mean_exp(log_weights[0]), variances, error, shape)


def log_marginal(integrand: Integrand, rng: np.random.Generator) -> Estimate:
    """The log probability of the subject's data, under priors that have not seen them."""
    found = integrals(integrand, rng)
    error = math.hypot(found.error, math.sqrt(_relative_variance(found.values)))
    return Estimate(float(log_mean_exp(found.values)), error, found.pareto_k)


def left_out_by_psis(found: Integrals, r_eff: float) -> Estimate:
    """The same from draws of a group that has seen the subject."""
    if not np.isfinite(found.values).all():
        return UNKNOWN
    # The reciprocal of a noisy estimate is too large by its relative variance.
    outer = _leave_out(found.values + np.log1p(found.variances), r_eff)
    return Estimate(outer.value, math.hypot(outer.error, found.error), outer.pareto_k)


def left_out_by_bridge(
    without: Sequence[Integrals], within: Sequence[Integrals], r_eff: float
) -> list[Estimate]:
    """For each subject of a fold, from draws of the group without the fold and with everyone.

    Either set alone can miss where an unusual subject's probability lies. Bridge sampling (Meng
    and Wong 1996) joins them, and the joined draws are weighted to leave out one subject at a time.
    """
    from scipy.optimize import brentq
    from scipy.special import expit

    split = len(without[0].values)
    # The log of a noisy estimate is too low by half its relative variance.
    own = np.hstack(
        [
            [each.values + each.variances.clip(0, 1) / 2 for each in side]
            for side in (without, within)
        ]
    ).clip(-1e8)
    fold = own.sum(axis=0)
    ratio = brentq(
        lambda c: expit(fold - c).sum() - (len(fold) - split), fold.min() - 50, fold.max() + 50
    )
    is_within, pooled = expit(fold - ratio), fold - np.logaddexp(0, fold - ratio)
    overlap, estimates = max(is_within @ (1 - is_within), 1e-12), []
    for values, first, second in zip(own, without, within, strict=True):
        top, bottom = log_sum_exp(pooled), log_sum_exp(pooled - values)
        influence = np.exp(pooled - top) - np.exp(pooled - values - bottom)
        influence += is_within * (influence @ is_within) / overlap
        variance = sum(len(side) * side.var() for side in np.split(influence, [split])) / r_eff
        error = math.sqrt(variance + max(first.error, second.error) ** 2)
        if overlap < 1:  # no draw could have come from either set, so nothing joins them
            error = math.inf
        estimates.append(Estimate(float(top - bottom), error, max(first.pareto_k, second.pareto_k)))
    return estimates


def _leave_out(log_probability: np.ndarray, r_eff: float) -> Estimate:
    """From the probability of some data given the rest and each draw, to that given the rest."""
    if len(log_probability) == 1:
        return Estimate(log_probability[0], 0, -math.inf)
    log_weights, shape = psis(-log_probability, r_eff)
    value = log_mean_exp(log_weights + log_probability) + math.log(len(log_weights))
    return Estimate(float(value), math.sqrt(_relative_variance(log_weights) / r_eff), float(shape))


def leave_trials_out(
    integrand: Integrand, trials: np.ndarray, good_k: float, rng: np.random.Generator
) -> dict[int, Estimate]:
    """Each trial's probability given all others: a ratio of two marginal likelihoods.

    The proposal adapts to the posteriors without each trial that is still in doubt.
    """
    found: dict[int, Estimate] = {}
    for batch in np.array_split(trials, math.ceil(len(trials) / _TRIALS_AT_ONCE)):
        proposal, pending = _first_proposal(integrand), batch
        for effort in (1, 1, 1, 2, 4):
            points, log_weights = _weighted_points(integrand, proposal, effort, rng, pending)
            pooled, totals = _pooled(log_weights), log_mean_exp(log_weights)
            if not np.isfinite(totals).all():
                continue
            shapes = psis(pooled)[1]
            shares = np.exp(pooled - log_mean_exp(pooled)[:, None])
            errors = (shares[1:] - shares[0]).std(axis=1) / math.sqrt(pooled.shape[1])
            # A ratio of two noisy means is biased, by a moment that the same points estimate.
            relative = np.exp(log_weights - totals[..., None])
            biases = (relative[0] * (relative[0] - relative)).mean(axis=2) / relative.shape[2]
            for row, trial in enumerate(pending, 1):
                outer = _leave_out(totals[0] - totals[row] + biases[row], 1)
                # A tail's shape is beside the point when the ratios hardly vary.
                shape = max(shapes[row], outer.pareto_k if outer.error > 0.01 else -math.inf)
                found[trial] = Estimate(
                    outer.value, math.hypot(errors[row - 1], outer.error), shape
                )
            is_open = (errors > _TRIAL_AIM) | (shapes[1:] > good_k)
            if not is_open.any():
                break
            pending, targets = pending[is_open], pooled[np.append(True, is_open)]
            proposal = Mixture.around_weighted(points, targets, integrand.prior_moments)
    return found
