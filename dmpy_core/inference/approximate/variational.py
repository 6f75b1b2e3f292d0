"""Variational fits: normals on the unbounded scale, checked by importance sampling."""

from functools import partial

import numpy as np

from dmpy_core.inference.approximate.structured import (
    AVERAGED_STEPS,
    RATE,
    Approximation,
    Marginal,
    Probe,
)
from dmpy_core.inference.optimize.search import prior_moments, search_individuals
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    FitSummary,
    SubjectDetails,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.sites import clip_eigenvalues
from dmpy_core.inference.statistics.mixture import adapted_proposal, weighted_draws
from dmpy_core.inference.statistics.normals import (
    Normals,
    Weighted,
    balanced,
    noise,
    step_draws,
)
from dmpy_core.inference.statistics.psis import psis
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

HIGH_K, LARGE_SHIFT, LARGE_RATIO = 0.7, 0.5, 1.5
_SMALL_SHIFT, _SMALL_RATIO = 0.2, 1.2
_CHECK_DRAWS, _GROUP_DRAWS = 512, 128
_FIRST_STEPS = 14
_SUBJECTS_AT_ONCE = 16
ADVICE = "Use method='mcmc'."


def fit_variational(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    """At either level. A poor approximation is flagged."""
    return (_fit_hierarchy if settings.hierarchical else _fit_individuals)(space, settings, work)


def pareto_k(log_weights: np.ndarray) -> np.ndarray:
    """For log weights (members, draws). Weights that hardly vary have no tail to judge: 0."""
    logs = np.where(np.isfinite(log_weights), log_weights, -1e300)
    is_even = logs.max(axis=1) - np.median(logs, axis=1) < 1
    shapes = np.zeros(len(logs))
    if not is_even.all():
        shapes[~is_even] = psis(logs[~is_even])[1]
    return shapes


def _doubt(shift: float, ratio: float, k: float = 0, lost: float = 0, ess: float = 0) -> str:
    """Why a normal approximation is not to be trusted, or nothing."""
    if lost > 0.01:
        return f"{lost:.0%} of its draws had no finite likelihood, and were replaced"
    if not shift <= LARGE_SHIFT:
        return f"importance sampling moves a mean by {shift:.1f} SD"
    if not ratio <= LARGE_RATIO:
        return f"importance sampling finds an SD {ratio:.1f} times as large"
    # A high k warns of a heavier tail, which does no harm if a direct look finds it light.
    is_confirmed = ess >= _CHECK_DRAWS / 4 and shift < _SMALL_SHIFT and ratio < _SMALL_RATIO
    return "" if k <= HIGH_K or is_confirmed else f"Pareto k is {k:.2f}, above {HIGH_K}"


def _flags(checks: np.ndarray) -> dict[int, Verdict]:
    return {
        subject: Verdict(Status.FLAGGED, f"The normal approximation is poor: {why}. {ADVICE}")
        for subject, row in enumerate(checks)
        if (why := _doubt(*row))
    }


def _judged(
    draws: np.ndarray, log_weights: np.ndarray, normals: Normals, exact: Weighted
) -> tuple[np.ndarray, np.ndarray]:
    """The draws, impossible ones replaced by others, and each subject's arguments of `_doubt`."""
    is_lost = ~np.isfinite(log_weights)
    for own, lost in zip(draws, is_lost, strict=True):
        own[:, lost] = own[:, np.resize(np.flatnonzero(~lost), lost.sum())]
    checks = *exact.distortion(normals), pareto_k(log_weights), is_lost.mean(axis=1), exact.ess
    return draws, np.column_stack(checks)


def _by_chain(draws: np.ndarray, settings: Settings) -> np.ndarray:
    """The draws are independent; they are cut into chains only so that every fit has one shape."""
    return np.ascontiguousarray(draws).reshape(*draws.shape[:-1], settings.chains, settings.draws)


def _fit_individuals(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    found = search_individuals(space, settings, work)
    centres, widths = prior_moments(space.priors)
    objective, modes = found.objective, found.optima.distinct(widths)
    size, kept = space.size, settings.chains * settings.draws
    draws = np.full((size, len(space.subjects), kept), np.nan)
    checks = np.full((len(space.subjects), 5), np.nan)

    def log_density(subjects: np.ndarray, positions: np.ndarray) -> np.ndarray:
        points = positions.swapaxes(0, 1)
        prior = objective.compiled(points.reshape(size, -1))[0]
        return space.log_lik(subjects, points) + prior.reshape(len(subjects), -1)

    def laplace(subjects: np.ndarray, points: np.ndarray) -> Normals:
        precision = clip_eigenvalues(objective.curvature(subjects, points), widths, 0.5)
        return Normals(points.T.copy(), np.linalg.cholesky(np.linalg.inv(precision)))

    def one(subjects: np.ndarray) -> None:
        rngs = [generator(settings.seed, "subject", name) for name in space.subjects[subjects]]
        target, count = partial(log_density, subjects), step_draws(size)
        peaks = [laplace(subjects, points) for points in modes[subjects].T]
        masses = np.hstack([target(peak.centre[..., None]) + peak.log_volume for peak in peaks])
        best = masses.argmax(axis=1), np.arange(len(subjects))
        normals = Normals(*(np.array(each)[best] for each in zip(*peaks, strict=True)))
        blocks = space.kernel.blocks(np.repeat(subjects, count))
        for rate in [RATE] * _FIRST_STEPS + [1 / (3 + i) for i in range(AVERAGED_STEPS)]:
            scores = balanced(rngs, size, count)
            points = normals.positions(scores).swapaxes(0, 1).reshape(size, -1)
            slopes = objective.at(blocks, points)[1].reshape(size, len(subjects), count)
            normals = normals.stepped(scores, np.ascontiguousarray(slopes.swapaxes(0, 1)), rate)
        prior = Normals(*(np.array([x] * len(subjects)) for x in (centres, np.diag(widths))))
        proposal = adapted_proposal(normals, peaks, prior, target, rngs)
        scores = noise(rngs, size, kept)
        positions = normals.positions(scores)
        log_weights = target(positions) + (scores**2).sum(axis=1) / 2
        exact = weighted_draws(proposal, target, rngs, _CHECK_DRAWS)
        positions, checks[subjects] = _judged(positions, log_weights, normals, exact)
        draws[:, subjects] = positions.swapaxes(0, 1)
        work.advance(len(subjects))

    work.expect(len(found.possible))
    work.map(one, work.split(found.possible, _SUBJECTS_AT_ONCE))
    return Fit(
        space,
        settings,
        _by_chain(draws, settings),
        verdicts=_flags(checks) | found.failures,
        subject_details=SubjectDetails(pareto_k=checks[:, 2]),
    )


def _fit_hierarchy(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    approximation = Approximation(space, settings, work)
    is_settled = approximation.optimise()
    centre, kept = approximation.group.centre[0], settings.chains * settings.draws
    hypers = approximation.group.positions(noise([approximation.rng], len(centre), kept))[0]
    draws = np.empty((space.size, len(space.subjects), kept))

    def one(subjects: np.ndarray) -> np.ndarray:
        rngs = approximation.streams(subjects)
        probe = Probe(
            approximation, subjects, hypers, noise(rngs, approximation.hierarchy.varying, kept)
        )
        # What the site leaves of the likelihood is the weight of a draw, given its group.
        at, (precision, shift) = probe.positions, approximation.sites[subjects]
        site = (at * (shift[..., None] - precision @ at / 2)).sum(axis=1)
        target = partial(approximation.log_joint, subjects, centre)
        exact = weighted_draws(approximation.proposal(subjects, centre), target, rngs, _CHECK_DRAWS)
        own = approximation.conditionals(subjects, centre)
        positions, checks = _judged(at, probe.log_lik() - site, own, exact)
        draws[:, subjects] = positions.swapaxes(0, 1)
        return checks

    checks = np.concatenate(approximation.each(one, kept))
    shift, ratio = _group_distortion(approximation)
    why = _doubt(shift, ratio) if is_settled else "its optimisation did not settle"
    poor = Verdict(Status.FLAGGED, f"The approximation of the group is poor: {why}. {ADVICE}")
    return Fit(
        space,
        settings,
        _by_chain(draws, settings),
        _by_chain(hypers, settings),
        _flags(checks),
        poor if why else Verdict(),
        SubjectDetails(pareto_k=checks[:, 2]),
        summary=FitSummary(group_shift=shift, group_ratio=ratio),
    )


def _group_distortion(approximation: Approximation) -> tuple[float, float]:
    """As `Weighted.distortion`, from one Newton step on the hypers' exact log posterior."""
    (centre,), (root,) = approximation.group
    marginal = Marginal(approximation, centre, _GROUP_DRAWS)

    def slope(step: np.ndarray) -> np.ndarray:
        """In the approximation's scores."""
        return marginal.value_and_gradient(centre + step)[1] @ root

    # Two SDs either way along each axis give the curvature, and the slope's mean over the normal.
    above, below = (np.array([slope(side * axis) for axis in root.T]) for side in (2, -2))
    middle = slope(0 * centre)
    mean_slope = middle + (above + below - 2 * middle).sum(axis=0) / 8
    covariance = np.linalg.inv(clip_eigenvalues((below - above) / 4, np.ones(len(root)), 0.01))
    own, true = (np.sqrt(np.diag(x)) for x in (root @ root.T, root @ covariance @ root.T))
    shift = np.abs(root @ covariance @ mean_slope) / np.maximum(own, true)
    return float(shift.max()), float((true / own).max())
