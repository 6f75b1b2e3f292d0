"""Whether a default prior decided a fit, by power-scaling (Kallioinen et al. 2024).

Raising a prior to the power a moves a posterior mean at the rate Cov(x, log prior), as a passes 1.
In posterior SDs that is, to first order, how far the prior holds the estimate from where the data
alone would put it. It is small where the data are strong, and also where they say nothing, since
the interval then shows that. It is large where data and prior conflict.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmpy_core.graph.nodes import compute, leaf
from dmpy_core.inference.results.fit import Fit
from dmpy_core.language.parameters import Distribution
from dmpy_core.support.status import Status, Verdict

# In posterior SDs. Data that only set a limit, like a perfect performer's, give about 1.
LARGE_SHIFT = 1.5
_LOGIT_OF_99_PERCENT = 4.6
_X = leaf("parameter", "x")
_SUBJECTS_AT_ONCE, _NEAR = 64, 1e-3


class _Unknown(NamedTuple):
    parameter: str
    kind: str  # the keyword of `Parameter` that sets its prior
    prior: Distribution
    is_at_bound: bool = False


def with_prior_sensitivity(fit: Fit) -> Fit:
    """The fit, flagged for the group or for each subject whose estimates a default prior decided.

    The shifts are kept as `prior_shift`, in the details of the subjects or else of the group.
    """
    if fit.method == "mle" or not fit.space.size:
        return fit
    if fit.hypers is None:
        unknowns = [
            _Unknown(each.parameter, "effect" if each.slope else "prior", prior)
            for each, prior in zip(fit.space.coordinates, fit.space.priors, strict=True)
        ]
        draws, covariance = fit.draws, fit.subject_details.covariance
    else:
        unknowns = list(_group_unknowns(fit, fit.hypers))
        draws, covariance = fit.hypers.reshape(len(fit.hypers), 1, -1), fit.group_details.covariance
    reach = 1.0
    if covariance is not None:
        # Only the slope at the estimate counts: far from it the normal approximation is no guide.
        reach = _NEAR
        draws = _one_sd_around(draws, covariance.reshape(-1, len(draws), len(draws)) * reach**2)
    is_default = [u.kind in fit.traced.default_priors.get(u.parameter, ()) for u in unknowns]
    pieces = np.array_split(draws, 1 + draws.shape[1] // _SUBJECTS_AT_ONCE, axis=1)
    # By unit, the shift of each unknown (rows) that each prior (columns) makes.
    shifts = np.concatenate([_shifts(unknowns, piece) for piece in pieces]) * is_default / reach
    totals = shifts.sum(axis=2)

    def judged(unit: int, before: Verdict) -> Verdict:
        sizes = np.where([each.is_at_bound for each in unknowns], 0, np.abs(totals[unit]))
        moved = sizes.argmax()
        if sizes[moved] <= LARGE_SHIFT or before.status != Status.OK:
            return before
        cause = unknowns[(shifts[unit, moved] * totals[unit, moved]).argmax()]
        return Verdict(Status.FLAGGED, _message(fit, cause, unknowns[moved], totals[unit, moved]))

    if fit.hypers is not None:
        group = replace(fit.group_details, prior_shift=totals[0])
        return replace(fit, group_verdict=judged(0, fit.group_verdict), group_details=group)
    verdicts = {i: judged(i, fit.verdicts.get(i, Verdict())) for i in range(len(totals))}
    details = replace(fit.subject_details, prior_shift=totals)
    return replace(fit, verdicts=verdicts, subject_details=details)


def _group_unknowns(fit: Fit, hypers: np.ndarray) -> Iterator[_Unknown]:
    for (role, row, _, prior), free in zip(fit.hierarchy.hypers, hypers, strict=True):
        name, slope, _ = fit.space.coordinates[row]
        kind = {"mean": "effect" if slope else "group_mean", "sd": "group_sd"}.get(role, role)
        # A rate that the data put at 0 is 0 under any prior, whatever its logit.
        is_logit_mean = kind == "group_mean" and fit.space.bounds(name).link == "logit"
        nearest = float(np.quantile(np.abs(prior.bounds.to_natural(free)), 0.05))
        yield _Unknown(name, kind, prior, is_logit_mean and nearest > _LOGIT_OF_99_PERCENT)


def _one_sd_around(best: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Points with a point fit's mean and covariance, as (unknowns, units, 2 x unknowns)."""
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
    offsets = (vectors * np.sqrt(len(best) * values.clip(0))[:, None]).transpose(1, 0, 2)
    return np.concatenate([best - offsets, best + offsets], axis=2)


def _shifts(unknowns: list[_Unknown], draws: np.ndarray) -> np.ndarray:
    """(units, unknowns, priors), for draws (unknowns, units, draws) on the unbounded scale."""
    values, log_priors = np.empty((2, *draws.shape))
    for i, (_, _, prior, _) in enumerate(unknowns):
        natural = prior.bounds.natural(_X)
        # Each prior is scaled where it is flattest: a uniform one then has no effect at all.
        is_of_log = prior.prior.name == "LogNormal"
        density = prior.log_density(_X) if is_of_log else prior.prior.log_density(natural)
        values[i], log_priors[i] = compute([natural, density], {_X: draws[i]})
    with np.errstate(all="ignore"):
        scores = (values - values.mean(axis=2, keepdims=True)) / values.std(axis=2, keepdims=True)
        centred = log_priors - log_priors.mean(axis=2, keepdims=True)
        shifts = scores.transpose(1, 0, 2) @ centred.transpose(1, 2, 0) / draws.shape[2]
    return np.nan_to_num(shifts, posinf=0, neginf=0)


def _message(fit: Fit, cause: _Unknown, moved: _Unknown, shift: float) -> str:
    whose = {
        "group_mean": "the group mean of ",
        "group_sd": "the spread of ",
        "effect": "an effect on ",
    }
    return (
        f"A default prior decided: `{cause.kind}` of {fit.traced.label(cause.parameter)}, "
        f"{cause.prior.prior.text}, holds {whose.get(moved.kind, '')}{moved.parameter} about "
        f"{abs(shift):.1f} SD {'above' if shift > 0 else 'below'} where the data would put it. "
        f"Choose that prior yourself: dm.Parameter(..., {cause.kind}=...), or in the config "
        f"`parameters: {{{cause.parameter}: {{{cause.kind}: ...}}}}`."
    )
