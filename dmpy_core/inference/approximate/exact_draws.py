"""Importance draws of subjects' exact posteriors, which correct and check the approximations."""

from collections.abc import Callable, Sequence

import numpy as np

from dmpy_core.inference.statistics.mixture import Mixture
from dmpy_core.inference.statistics.normals import Generators, Normals, Weighted

type LogDensity = Callable[[np.ndarray], np.ndarray]  # of draws (subjects, coordinates, draws)

_FIRST_DRAWS = 512
_ENOUGH_ESS = 20  # for a first sample to count as much as the approximation


def _around(bulk: Normals, modes: Sequence[Normals], prior: Normals) -> Mixture:
    """Half near the bulk, a quarter from the prior, and a quarter at the modes."""
    return Mixture.of([0.5, 0.25, *[0.25 / len(modes)] * len(modes)], [bulk, prior, *modes])


def weighted_draws(proposal: Mixture, target: LogDensity, rngs: Generators, count: int) -> Weighted:
    """An even number of draws for each subject. Impossible ones get no weight."""
    positions, log_proposal = proposal.balanced_sample(count, rngs)
    log_target = target(positions)
    return Weighted(
        positions, np.where(np.isfinite(log_target), log_target - log_proposal, -np.inf)
    )


def adapted_proposal(
    bulk: Normals, modes: Sequence[Normals], prior: Normals, target: LogDensity, rngs: Generators
) -> Mixture:
    """With the bulk moved to the moments that a first sample shows, as far as that is sure."""
    first = weighted_draws(_around(bulk, modes, prior), target, rngs, _FIRST_DRAWS)
    mean, covariance = first.moments()
    trust = (first.ess / (first.ess + _ENOUGH_ESS))[:, None]
    centre = bulk.centre + trust * (mean - bulk.centre)
    covariance = bulk.covariance + trust[..., None] * (covariance - bulk.covariance)
    return _around(Normals(centre, np.linalg.cholesky(covariance)), [bulk, *modes], prior)
