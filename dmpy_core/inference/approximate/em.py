"""Empirical Bayes: the best group distribution, with subjects integrated out (Huys et al. 2011).

The expectation step is by importance sampling, since a Laplace step biases the group wherever a
subject's posterior is skewed. Its expected gradient drives quasi-Newton steps, which reach EM's
fixed point in a few rounds, and its differences give standard errors that count what is not known
about each subject. The group's priors keep a spread from collapsing to 0 (Chung et al. 2013).
"""

import math
from functools import partial

import numpy as np
from scipy.optimize import minimize

from dmpy_core.graph.functions import HALF_LOG_TAU
from dmpy_core.inference.approximate.structured import Approximation, Marginal, Probe
from dmpy_core.inference.approximate.variational import ADVICE, HIGH_K, pareto_k
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    FitSummary,
    GroupDetails,
    SubjectDetails,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.mixture import weighted_draws
from dmpy_core.inference.statistics.normals import Normals
from dmpy_core.support.parallel import Work
from dmpy_core.support.status import Status, Verdict

_STEP_DRAWS, _FINAL_DRAWS = 512, 2048
_ROUNDS = 6
_FEW_DRAWS = 100
_LARGE_GAP = 1.0  # between two estimates of a subject's log marginal likelihood


def fit_em(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    """Starts from the variational fit, which also gives the importance proposals."""
    approximation = Approximation(space, settings, work)
    approximation.optimise()
    work.expect(len(space.subjects))
    group, trouble = _maximise(approximation)
    parts = approximation.each(partial(_expectations, approximation, group), _FINAL_DRAWS)
    means, covariance, log_marginal, ess, k, gap = map(np.concatenate, zip(*parts, strict=True))
    verdicts = {
        subject: Verdict(Status.FLAGGED, f"{why} {ADVICE}")
        for subject, why in enumerate(map(_doubt, ess, k, gap))
        if why
    }
    if not trouble and (is_unsure := ess < _FEW_DRAWS).mean() > 0.1:
        trouble = f"Importance sampling is unreliable for {is_unsure.sum()} subjects."
    total, unknowns = float(log_marginal.sum()), group.centre.size
    return Fit(
        space,
        settings,
        means.T[..., None, None].copy(),
        group.centre.T[..., None],
        verdicts,
        Verdict(Status.FLAGGED, f"{trouble} {ADVICE}") if trouble else Verdict(),
        SubjectDetails(covariance=covariance, log_marginal=log_marginal, pareto_k=k),
        GroupDetails(covariance=group.covariance[0]),
        FitSummary(
            log_marginal=total,
            log_marginal_se=math.sqrt((1 / ess - 1 / _FINAL_DRAWS).clip(0).sum()),
            ibic=unknowns * math.log(max(space.scored_counts.sum(), 1)) - 2 * total,
        ),
    )


def _downhill(scores: np.ndarray, marginal: Marginal, around: Normals) -> tuple[float, np.ndarray]:
    """Minus the log posterior and its gradient, in units of `around`'s SDs."""
    value, slope = marginal.value_and_gradient(around.positions(scores[:, None])[0, :, 0])
    if not np.isfinite(value + slope.sum()):
        return math.inf, np.zeros_like(slope)
    return -value, -around.root[0].T @ slope


def _maximise(approximation: Approximation) -> tuple[Normals, str]:
    """The best hypers with their sampling covariance, and any reason to doubt them."""
    group = approximation.group
    size = group.centre.size
    trouble = "The group's estimates did not converge."
    for _ in range(_ROUNDS):
        marginal = Marginal(approximation, group.centre[0], _STEP_DRAWS)
        downhill = partial(_downhill, marginal=marginal, around=group)
        options = {"gtol": 0.01, "maxiter": 30}
        best = minimize(downhill, np.zeros(size), jac=True, method="BFGS", options=options)
        group = Normals(group.positions(best.x[:, None])[..., 0], group.root)
        # Draws that were made far from the end are drawn again.
        if np.mean(best.x**2) < 1 and np.abs(best.jac).max() < 0.1:
            trouble = ""
            break
    rises = np.array([downhill(best.x + step)[1] - best.jac for step in 1e-4 * np.eye(size)])
    values, vectors = np.linalg.eigh((rises + rises.T) / 2e-4)
    if not values.min() > 0.01:
        return group, "The group's estimates are not identified, so their errors are too small."
    return Normals(group.centre, group.root @ (vectors / np.sqrt(values))), trouble


def _expectations(
    approximation: Approximation, group: Normals, subjects: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Subjects' means, covariances and log marginal likelihoods; then the arguments of `_doubt`."""
    hyper, varying = group.centre[0], approximation.hierarchy.varying
    rngs = approximation.streams(subjects)
    target = partial(approximation.log_joint, subjects, hyper)
    sample = weighted_draws(approximation.proposal(subjects, hyper), target, rngs, _FINAL_DRAWS)
    mean, spread = sample.moments()
    own = approximation.conditionals(subjects, hyper)

    # The group is itself an estimate, and carries each subject along (Kass and Steffey 1989).
    nudged = group.positions(1e-4 * np.eye(len(hyper), len(hyper) + 1, 1))[0]
    scores = own.scores(mean[..., None]).repeat(len(hyper) + 1, axis=2)
    ends = Probe(approximation, subjects, nudged, scores).positions
    carried = (ends[..., 1:] - ends[..., :1]) / 1e-4
    covariance = carried @ carried.mT
    covariance[:, :varying, :varying] += spread

    # What a normal posterior, as in Laplace's method, would make of the marginal likelihood.
    normal = Normals(mean, np.linalg.cholesky(spread + 1e-9 * own.covariance))
    laplace = (target(mean[..., None]) + normal.log_volume)[:, 0] + varying * HALF_LOG_TAU
    approximation.work.advance(len(subjects))
    checks = sample.ess, pareto_k(sample.log_weights), laplace - sample.log_mean
    return ends[..., 0], covariance, sample.log_mean, *checks


def _doubt(ess: float, k: float, gap: float) -> str:
    # A second mode also makes k high at random, so that cause is named first.
    if ess >= _FEW_DRAWS and not abs(gap) <= _LARGE_GAP:
        return (
            "The posterior is far from normal, so an estimate and its error describe it poorly: "
            f"Laplace's method and importance sampling differ by {abs(gap):.1f} in log likelihood."
        )
    if not ess >= _FEW_DRAWS or (k > HIGH_K and ess < _FINAL_DRAWS / 4):
        return f"Importance sampling is unreliable (Pareto k {k:.2f}, {ess:.0f} effective draws)."
    return ""
