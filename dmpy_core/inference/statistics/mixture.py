"""Adaptive importance sampling, with mixtures of Student t distributions as proposals."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.inference.statistics.normals import Generators, Normals, Weighted, stratified
from dmpy_core.inference.statistics.psis import log_sum_exp

_DEGREES_OF_FREEDOM = 6
_MOST_COMPONENTS, _EM_STEPS, _POINTS = 4, 8, 800
# The shares of the two wide components, which keep the weights' tails light.
_WIDE_SHARE, _PRIOR_SHARE = 0.08, 0.08
_FIRST_DRAWS = 512
_ENOUGH_ESS = 20  # for a first sample to count as much as the approximation

type LogDensity = Callable[[np.ndarray], np.ndarray]  # of draws (subjects, coordinates, draws)


class Mixture(NamedTuple):
    """Student t distributions with the centres and scales of `parts`, in these `shares`.

    `parts` is a stack of components. Each may itself be a stack with a member for each subject.
    """

    shares: np.ndarray
    parts: Normals

    @classmethod
    def of(cls, shares: Sequence[float], parts: Sequence[Normals]) -> "Mixture":
        """From a list of components."""
        return cls(np.array(shares), Normals(*map(np.array, zip(*parts, strict=True))))

    @classmethod
    def around(cls, points: np.ndarray, prior: tuple[np.ndarray, np.ndarray]) -> "Mixture":
        """For points (dimensions, points), with a component at the prior's mean and covariance."""
        points = points[:, :: max(1, points.shape[1] // _POINTS)]
        size, count = points.shape
        overall = np.cov(points).reshape(size, size) + 1e-12 * prior[1]
        distinct = len(np.unique(points[0]))
        components = int(np.clip(distinct // (10 * size + size**2), 1, _MOST_COMPONENTS))
        # Start from slices along the points' longest axis, in the prior's units.
        scaled = points / np.sqrt(prior[1].diagonal())[:, None]
        longest = np.linalg.eigh(np.cov(scaled).reshape(size, size))[1][:, -1]
        slices = (longest @ scaled).argsort().argsort() * components // count
        belongs = np.eye(components)[:, slices]
        for _ in range(_EM_STEPS):
            mass = belongs.sum(axis=1) + 1e-9
            means = belongs @ points.T / mass[:, None]
            offsets = points - means[:, :, None]
            scatter = (offsets * belongs[:, None]) @ offsets.mT + (size + 1) * overall
            roots = np.linalg.cholesky(scatter / (mass + size + 1)[:, None, None])
            terms = cls(mass / count, Normals(means, roots))._log_terms(points)
            belongs = np.exp(terms - log_sum_exp(terms, axis=0))
        shares = mass / mass.sum() * (1 - _WIDE_SHARE - _PRIOR_SHARE)
        means = np.vstack([means, points.mean(axis=1), prior[0]])
        roots = np.concatenate([roots, np.linalg.cholesky([4 * overall, prior[1]])])
        return cls(np.append(shares, [_WIDE_SHARE, _PRIOR_SHARE]), Normals(means, roots))

    @classmethod
    def around_weighted(
        cls, points: np.ndarray, log_weights: np.ndarray, prior: tuple[np.ndarray, np.ndarray]
    ) -> "Mixture":
        """For the average of several targets, each with a row of `log_weights`."""
        # Capping the largest weights lets a poor proposal move by steps instead of collapsing.
        capped = min(20 + 10 * len(points), points.shape[1] // 4)
        logs = log_weights.clip(-1e100)
        cap = np.partition(logs, -capped)[:, -capped, None]
        weights = np.exp(np.minimum(logs - cap, 0))
        mass = np.cumsum((weights / weights.sum(axis=1, keepdims=True)).mean(axis=0))
        picked = np.searchsorted(mass, np.arange(0.5, _POINTS) / _POINTS)
        return cls.around(points[:, picked], prior)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent points (dimensions, count), and the log density at each."""
        which = rng.choice(len(self.shares), count, p=self.shares)
        noise = rng.standard_normal((self.parts.centre.shape[1], count)) * _tail_factors(count, rng)
        points = np.empty_like(noise)
        for component, (mean, root) in enumerate(zip(*self.parts, strict=True)):
            own = np.flatnonzero(which == component)
            points[:, own] = mean[:, None] + root @ noise[:, own]
        return points, log_sum_exp(self._log_terms(points), axis=0)

    def balanced_sample(self, count: int, rngs: Generators) -> tuple[np.ndarray, np.ndarray]:
        """As `sample`, for each member, but steadier: by quota, in mirrored, stratified pairs."""
        from scipy.special import ndtri

        pairs = (self.shares * count // 2).astype(int)
        pairs[0] += count // 2 - pairs.sum()
        size, points = self.parts.centre.shape[-1], []
        for half, *part in zip(pairs, *self.parts, strict=True):
            scores = ndtri(np.array([stratified(size, half, rng) for rng in rngs]).clip(1e-16))
            scores *= np.array([_tail_factors(half, rng) for rng in rngs])[:, None]
            points.append(Normals(*part).positions(np.concatenate([scores, -scores], axis=2)))
        positions, used = np.concatenate(points, axis=2), self._replace(shares=2 * pairs / count)
        return positions, log_sum_exp(used._log_terms(positions), axis=0)

    def _log_terms(self, points: np.ndarray) -> np.ndarray:
        """Each component's log share plus its log density."""
        size, freedom = points.shape[-2], _DEGREES_OF_FREEDOM
        power = (freedom + size) / 2
        constant = (
            math.lgamma(power) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom * math.pi)
        )
        distances = (self.parts.scores(points) ** 2).sum(axis=-2)
        densities = constant - self.parts.log_volume - power * np.log1p(distances / freedom)
        return (densities.T + np.log(self.shares)).T


def _tail_factors(count: int, rng: np.random.Generator) -> np.ndarray:
    """Normal scores times these are Student t scores."""
    return np.sqrt(_DEGREES_OF_FREEDOM / rng.chisquare(_DEGREES_OF_FREEDOM, count))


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
