"""Stacks of normal distributions, and weighted draws.

Arrays of draws are (members, coordinates, draws); a member is a subject, or the group level.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.inference.statistics.psis import log_mean_exp

type Generators = Sequence[np.random.Generator]

LONGEST_STEP = 2.0  # in SDs


class Normals(NamedTuple):
    """position = centre + root @ scores, as (members, size) and (members, size, size)."""

    centre: np.ndarray
    root: np.ndarray

    def positions(self, scores: np.ndarray) -> np.ndarray:
        """The draws that have these standard scores."""
        return self.centre[..., None] + self.root @ scores

    def scores(self, positions: np.ndarray) -> np.ndarray:
        """The reverse of `positions`."""
        return np.linalg.inv(self.root) @ (positions - self.centre[..., None])

    @property
    def covariance(self) -> np.ndarray:
        """(members, size, size)."""
        return self.root @ self.root.mT

    @property
    def log_volume(self) -> np.ndarray:
        """The log determinants of the roots, as (members, 1)."""
        return np.linalg.slogdet(self.root)[1][..., None]

    def stepped(self, scores: np.ndarray, slopes: np.ndarray, rate: float) -> "Normals":
        """A natural-gradient step on the evidence lower bound (Khan and Lin 2017).

        Regressing the log density's `slopes` on `balanced` scores gives its mean curvature.
        """
        by_score = self.root.mT @ np.where(np.isfinite(slopes), slopes, 0)
        curvature = -by_score @ scores.mT / scores.shape[2]
        values, vectors = np.linalg.eigh((curvature + curvature.mT) / 2)
        # Limits on the step keep a cliff or a plateau from throwing the fit far away.
        precision = (1 + rate * (values - 1)).clip(0.5, 16)
        shrink = (vectors / np.sqrt(precision)[:, None]) @ vectors.mT
        step = rate * np.matvec(shrink @ shrink, by_score.mean(axis=2))
        step *= LONGEST_STEP / np.linalg.norm(step, axis=1, keepdims=True).clip(LONGEST_STEP)
        return Normals(self.centre + np.matvec(self.root, step), self.root @ shrink)


def step_draws(size: int) -> int:
    """Enough draws for one regression in `size` coordinates, in whole blocks of lanes."""
    return 8 * max(8, size)


def stratified(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube of shape (size, count) in the unit interval."""
    return (
        rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1) + rng.random((size, count))
    ) / count


def noise(rngs: Generators, size: int, count: int) -> np.ndarray:
    """Standard normal draws, each member's from its own stream."""
    return np.array([rng.standard_normal((size, count)) for rng in rngs])


def balanced(rngs: Generators, size: int, count: int) -> np.ndarray:
    """Scores in mirrored pairs, whose mean and covariance are exactly a standard normal's."""
    half = noise(rngs, size, count // 2)
    half = np.linalg.inv(np.linalg.cholesky(half @ half.mT / half.shape[2])) @ half
    return np.concatenate([half, -half], axis=2)


class Weighted(NamedTuple):
    """Importance draws, and their log weights as (members, draws)."""

    positions: np.ndarray
    log_weights: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """The weights, summing to 1 for each member."""
        logs = np.fmax(self.log_weights, -1e300)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def log_mean(self) -> np.ndarray:
        """The log of each member's mean weight."""
        return log_mean_exp(np.fmax(self.log_weights, -1e300))

    @property
    def ess(self) -> np.ndarray:
        """Each member's effective number of draws."""
        return 1 / (self.shares**2).sum(axis=1)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted means and covariances."""
        shares = self.shares
        mean = np.matvec(self.positions, shares)
        centred = self.positions - mean[..., None]
        return mean, (centred * shares[:, None]) @ centred.mT

    def distortion(self, normals: Normals) -> tuple[np.ndarray, np.ndarray]:
        """How far off each normal is: its worst mean in SDs, and its worst ratio of SDs."""
        mean, covariance = self.moments()
        own, true = (np.sqrt(c.diagonal(0, 1, 2)) for c in (normals.covariance, covariance))
        shift = np.abs(mean - normals.centre) / np.maximum(own, true)
        return shift.max(axis=1, initial=0), (true / own).max(axis=1, initial=1)
