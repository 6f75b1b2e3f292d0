"""Stacks of normal distributions: fitting them by natural gradients, and checking them by weights.

Arrays of draws are (members, coordinates, draws); a member is a subject, or the group level.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dmpy_core.inference.optimize.bfgs import stratified
from dmpy_core.inference.statistics.psis import log_mean_exp, log_sum_exp

type Generators = Sequence[np.random.Generator]

LONGEST_STEP = 2.0  # in SDs
_TAILS = 5  # degrees of freedom of the importance proposals
_FIRST_DRAWS = 512
_ENOUGH_ESS = 20


class Normals(NamedTuple):
    """position = centre + root @ scores, as (members, size) and (members, size, size)."""

    centre: np.ndarray
    root: np.ndarray

    def positions(self, scores: np.ndarray) -> np.ndarray:
        return self.centre[..., None] + self.root @ scores

    def scores(self, positions: np.ndarray) -> np.ndarray:
        return np.linalg.inv(self.root) @ (positions - self.centre[..., None])

    @property
    def covariance(self) -> np.ndarray:
        return self.root @ self.root.mT

    @property
    def log_volume(self) -> np.ndarray:
        """The log determinants of the roots, as (members, 1)."""
        return np.linalg.slogdet(self.root)[1][:, None]

    def stepped(self, scores: np.ndarray, slopes: np.ndarray, rate: float) -> "Normals":
        """A natural-gradient step on the evidence lower bound (Khan and Lin 2017).

        Regressing the log density's `slopes` on `balanced` scores gives its mean curvature.
        """
        pulls = self.root.mT @ np.where(np.isfinite(slopes), slopes, 0)
        curvature = -pulls @ scores.mT / scores.shape[2]
        values, vectors = np.linalg.eigh((curvature + curvature.mT) / 2)
        # Limits on the step keep a cliff or a plateau from throwing the fit far away.
        precision = (1 + rate * (values - 1)).clip(0.5, 16)
        shrink = (vectors / np.sqrt(precision)[:, None]) @ vectors.mT
        step = rate * np.matvec(shrink @ shrink, pulls.mean(axis=2))
        step *= LONGEST_STEP / np.linalg.norm(step, axis=1, keepdims=True).clip(LONGEST_STEP)
        return Normals(self.centre + np.matvec(self.root, step), self.root @ shrink)


def step_draws(size: int) -> int:
    """Enough draws for one regression in `size` coordinates, in whole blocks of lanes."""
    return 8 * max(8, size)


def noise(rngs: Generators, size: int, count: int) -> np.ndarray:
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
        logs = np.fmax(self.log_weights, -1e300)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    @property
    def log_mean(self) -> np.ndarray:
        return log_mean_exp(np.fmax(self.log_weights, -1e300))

    @property
    def ess(self) -> np.ndarray:
        return 1 / (self.shares**2).sum(axis=1)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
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


class Proposal(NamedTuple):
    """A heavy-tailed mixture: half near the bulk, a quarter at modes, a quarter from the prior."""

    bulk: Normals
    modes: Sequence[Normals]
    prior: Normals

    def draw(self, rngs: Generators, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Positions and their log density."""
        size, parts = self.bulk.centre.shape[1], [self.bulk, self.prior, *self.modes]
        pairs = [count // 8, *[count // 8 // len(self.modes)] * len(self.modes)]
        counts = [count - 2 * sum(pairs), *(2 * each for each in pairs)]
        positions = np.concatenate(
            [
                part.positions(_student_scores(rngs, size, own))
                for part, own in zip(parts, counts, strict=True)
            ],
            axis=2,
        )
        terms = np.array(
            [
                math.log(own / count) + _student_density(part.scores(positions)) - part.log_volume
                for part, own in zip(parts, counts, strict=True)
            ]
        )
        return positions, log_sum_exp(terms, axis=0)

    def weighted(
        self, log_density: Callable[[np.ndarray], np.ndarray], rngs: Generators, count: int
    ) -> Weighted:
        positions, log_proposal = self.draw(rngs, count)
        heights = log_density(positions)
        return Weighted(positions, np.where(np.isfinite(heights), heights - log_proposal, -np.inf))

    def adapted(
        self, log_density: Callable[[np.ndarray], np.ndarray], rngs: Generators
    ) -> "Proposal":
        """With the bulk moved to the moments that a first sample shows, as far as it is sure."""
        first = self.weighted(log_density, rngs, _FIRST_DRAWS)
        mean, covariance = first.moments()
        trust = (first.ess / (first.ess + _ENOUGH_ESS))[:, None]
        centre = self.bulk.centre + trust * (mean - self.bulk.centre)
        covariance = self.bulk.covariance + trust[..., None] * (covariance - self.bulk.covariance)
        moved = Normals(centre, np.linalg.cholesky(covariance))
        return Proposal(moved, [self.bulk, *self.modes], self.prior)


def _student_scores(rngs: Generators, size: int, count: int) -> np.ndarray:
    """Mirrored pairs from a Latin hypercube, which steady the weighted means."""
    from scipy.special import ndtri

    half = count // 2
    normal = ndtri(np.array([stratified(size, half, rng) for rng in rngs]).clip(1e-16))
    scales = np.sqrt(_TAILS / np.array([rng.chisquare(_TAILS, (1, half)) for rng in rngs]))
    return np.concatenate([normal * scales, -normal * scales], axis=2)


def _student_density(scores: np.ndarray) -> np.ndarray:
    size = scores.shape[1]
    power = (_TAILS + size) / 2
    constant = math.lgamma(power) - math.lgamma(_TAILS / 2) - size / 2 * math.log(_TAILS * math.pi)
    return constant - power * np.log1p((scores**2).sum(axis=1) / _TAILS)
