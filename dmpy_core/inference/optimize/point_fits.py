"""Maximum likelihood and MAP estimates, with their errors.

A likelihood can have steps, as `sign`, `argmax` or a threshold on a value make. An optimum then
tends to sit on the edge of a step, where neither slope nor curvature says how far the parameters
could move. So such a likelihood is explored by importance sampling instead.
"""

import numpy as np

from dmpy_core.inference.optimize.bfgs import Objective
from dmpy_core.inference.optimize.search import search_individuals
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import SubjectDetails
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.mixture import Mixture
from dmpy_core.inference.statistics.normals import Normals
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Status, Verdict

_SMALLEST_STEP = 0.02  # in log-likelihood
_POINTS_ON_LINE, _POINTS_IN_GAP, _ZOOMS = 64, 8, 4
_DRAWS, _ROUNDS = 2048, 6


def fit_points(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    """Each subject's best optimum. One at a bound or on a ridge is flagged."""
    objective, optima, failures = search_individuals(space, settings, work)
    best, subjects = optima.points[:, :, 0], np.arange(len(space.subjects))
    at_bound = _at_bound(objective, subjects, best)
    covariance = _covariance(_curvature(objective, best, at_bound), at_bound, objective.widths)
    is_stepped = has_steps(objective, best) & np.isfinite(optima.values[:, 0])
    for subject in np.flatnonzero(is_stepped).tolist():
        best[:, subject], square = explore(objective, subject, best[:, subject].copy())
        is_lost = at_bound[:, subject]
        covariance[subject] = np.where(is_lost[:, None] | is_lost, np.nan, square)
    verdicts = {}
    for subject in np.flatnonzero(np.isnan(covariance).any(axis=(1, 2))).tolist():
        is_lost = np.isnan(covariance[subject].diagonal())
        names = ", ".join(c.parameter for c, x in zip(space.coordinates, is_lost, strict=True) if x)
        verdicts[subject] = Verdict(Status.FLAGGED, f"At a bound, or not identified: {names}.")
    verdicts |= failures
    best = np.where(np.isfinite(optima.values[:, 0]), best, np.nan)
    details = SubjectDetails(covariance=covariance, at_bound=at_bound.T.astype(float))
    return Fit(space, settings, best[:, :, None, None], verdicts=verdicts, subject_details=details)


def _at_bound(objective: Objective, subjects: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Whether going far further in a coordinate costs nothing, as (coordinates, subjects)."""
    blocks = objective.kernel.blocks(subjects)
    floor = objective.at(blocks, best)[0] - 1e-4
    return np.array(
        [
            np.fmax(*(objective.at(blocks, best + s * far[:, None])[0] for s in (-1, 1))) > floor
            for far in np.diag(3 * objective.widths)
        ]
    )


def _curvature(objective: Objective, best: np.ndarray, at_bound: np.ndarray) -> np.ndarray:
    """At each subject's optimum. One on a kink, as absolute errors make, curves without limit
    there, so its curvature is taken over the distance in which the objective falls by a half."""
    subjects, widths = np.arange(best.shape[1]), objective.widths[:, None]
    curvature, blocks = objective.curvature(subjects, best), objective.kernel.blocks(subjects)
    top = objective.at(blocks, best)[0]

    def falls(steps: np.ndarray) -> np.ndarray:
        axes = np.eye(len(best))[:, :, None]
        sides = [[objective.at(blocks, best + s * a * steps)[0] for a in axes] for s in (-1, 1)]
        with np.errstate(invalid="ignore"):  # a subject may have no finite likelihood
            return top - np.mean(sides, axis=0)

    steps = np.minimum(curvature.diagonal(axis1=1, axis2=2).T.clip(1e-300) ** -0.5, widths)
    is_kinked = ((falls(steps) < 0.3) & (steps < widths) & ~at_bound).any(axis=0)
    if is_kinked.any():
        for _ in range(12):
            steps = np.fmin(steps * np.sqrt(0.5 / falls(steps).clip(1e-3, 1e3)), widths)
        curvature[is_kinked] = objective.curvature(subjects, best, steps)[is_kinked]
    return curvature


def _covariance(curvature: np.ndarray, at_bound: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The inverse curvature of the interior coordinates; NaN for the others and for ridges."""
    units, is_fixed = np.outer(widths, widths), at_bound.T
    is_pair_fixed = is_fixed[:, :, None] | is_fixed[:, None, :]
    scaled = np.where(is_pair_fixed, np.eye(len(widths)), np.nan_to_num(curvature * units))
    values, vectors = np.linalg.eigh(scaled)
    covariance = (vectors / values.clip(1e-12)[:, None]) @ vectors.mT
    is_lost = is_fixed | (covariance.diagonal(axis1=1, axis2=2) > 1e4)
    return np.where(is_lost[:, :, None] | is_lost[:, None, :], np.nan, covariance * units)


def has_steps(objective: Objective, best: np.ndarray) -> np.ndarray:
    """By subject: whether the objective jumps on a line through `best` (coordinates, subjects).

    A change that the slope does not account for is looked at ever more closely. Only a jump lasts.
    """
    size, count = best.shape
    subjects = np.arange(count)
    # No two coordinates move alike, or a comparison between them might never change.
    direction = (objective.widths * np.linspace(0.3, 0.5, size))[:, None, None]
    low, high = np.full(count, -1.0), np.full(count, 1.0)
    for points in [_POINTS_ON_LINE] + [_POINTS_IN_GAP] * _ZOOMS:
        along = np.linspace(low, high, points, axis=1)
        line = (best[..., None] + direction * along).reshape(size, -1)
        values, gradients = objective.at(objective.kernel.blocks(subjects.repeat(points)), line)
        with np.errstate(invalid="ignore"):
            slopes = (gradients.reshape(size, count, points) * direction).sum(axis=0)
            expected = np.diff(along) * (slopes[:, 1:] + slopes[:, :-1]) / 2
            surprise = np.abs(np.diff(values.reshape(count, points)) - expected)
        surprise = np.nan_to_num(surprise, posinf=0)
        worst = surprise.argmax(axis=1)
        low, high = along[subjects, worst], along[subjects, worst + 1]
        is_jump = surprise[subjects, worst] > _SMALLEST_STEP
        if not is_jump.any():
            break
    return is_jump


def explore(objective: Objective, subject: int, best: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best point found, and the mean square of the normalised objective around it."""
    rng = generator(0, "steps")
    blocks = objective.kernel.blocks(np.full(_DRAWS, subject))
    top = objective.at(blocks, np.repeat(best[:, None], _DRAWS, axis=1))[0][0]
    anchor, centre, root = best, best, np.diag(objective.widths / 2)
    for _ in range(_ROUNDS):
        points, log_proposal = Mixture.of([1], [Normals(centre, root)]).sample(_DRAWS, rng)
        values = np.nan_to_num(objective.at(blocks, points)[0], nan=-np.inf, neginf=-np.inf)
        if values.max() > top:
            top, best = values.max(), points[:, values.argmax()]
        # A wide normal closes off a plateau, which would have no mean square.
        fence = -0.5 * (((points - anchor[:, None]).T / objective.widths) ** 2).sum(axis=1)
        weights = _tempered(values + fence - log_proposal)
        centre = points @ weights
        offsets = points - centre[:, None]
        covariance = (offsets * weights) @ offsets.T
        root = np.linalg.cholesky(covariance + np.diag(1e-12 * objective.widths**2))
    return best, covariance + np.outer(centre - best, centre - best)


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, flattened until a twentieth of the draws count."""
    for power in 0.5 ** np.arange(30):
        weights = np.exp(power * (log_weights - log_weights.max()))
        weights /= weights.sum()
        if 1 / (weights @ weights) > len(weights) / 20:
            break
    return weights
