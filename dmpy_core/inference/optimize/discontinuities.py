"""Point fits of a likelihood with steps, as `sign`, `argmax` or a threshold on a value make.

An optimum then tends to sit on the edge of a step, where neither slope nor curvature says how far
the parameters could move. So the likelihood is explored by importance sampling instead.
"""

import numpy as np

from dmpy_core.inference.optimize.bfgs import Objective
from dmpy_core.inference.statistics.mixture import Mixture
from dmpy_core.inference.statistics.normals import Normals
from dmpy_core.support.parallel import generator

_SMALLEST_STEP = 0.02  # in log-likelihood
_POINTS_ON_LINE, _POINTS_IN_GAP, _ZOOMS = 64, 8, 4
_DRAWS, _ROUNDS = 2048, 6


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
