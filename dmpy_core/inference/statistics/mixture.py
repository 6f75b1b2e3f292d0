"""A mixture of Student t distributions, fitted to points, as a proposal for importance sampling."""

import math
from dataclasses import dataclass

import numpy as np

from dmpy_core.inference.statistics.psis import log_sum_exp

_FREEDOM = 6
_MOST_COMPONENTS, _EM_STEPS, _POINTS = 4, 8, 800
# The shares of the two wide components, which keep the weights' tails light.
_WIDE_SHARE, _PRIOR_SHARE = 0.08, 0.08


@dataclass(frozen=True)
class Mixture:
    """`means` is (components, dimensions); `roots` holds Cholesky factors of the scales."""

    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray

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
        belongs = (slices == np.arange(components)[:, None]) * 1.0
        for _ in range(_EM_STEPS):
            mass = belongs.sum(axis=1) + 1e-9
            means = belongs @ points.T / mass[:, None]
            offsets = points - means[:, :, None]
            scatter = (offsets * belongs[:, None]) @ offsets.mT + (size + 1) * overall
            roots = np.linalg.cholesky(scatter / (mass + size + 1)[:, None, None])
            heights = cls(mass / count, means, roots)._heights(points)
            belongs = np.exp(heights - log_sum_exp(heights, axis=0))
        return cls(
            np.append(
                mass / mass.sum() * (1 - _WIDE_SHARE - _PRIOR_SHARE), [_WIDE_SHARE, _PRIOR_SHARE]
            ),
            np.vstack([means, points.mean(axis=1), prior[0]]),
            np.concatenate([roots, np.linalg.cholesky([4 * overall, prior[1]])]),
        )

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
        noise = rng.standard_normal((self.means.shape[1], count))
        noise *= np.sqrt(_FREEDOM / rng.chisquare(_FREEDOM, count))
        points = np.empty_like(noise)
        for component, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            own = np.flatnonzero(which == component)
            points[:, own] = mean[:, None] + root @ noise[:, own]
        return points, log_sum_exp(self._heights(points), axis=0)

    def _heights(self, points: np.ndarray) -> np.ndarray:
        """Each component's log share plus its log density."""
        size = len(points)
        scores = np.linalg.inv(self.roots) @ (points - self.means[:, :, None])
        power = (_FREEDOM + size) / 2
        constant = math.lgamma(power) - math.lgamma(_FREEDOM / 2)
        constant -= size / 2 * math.log(_FREEDOM * math.pi)
        levels = np.log(self.shares) - np.linalg.slogdet(self.roots)[1] + constant
        return levels[:, None] - power * np.log1p((scores**2).sum(axis=1) / _FREEDOM)
