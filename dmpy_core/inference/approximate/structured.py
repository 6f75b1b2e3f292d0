"""A variational approximation of a hierarchy that keeps the group's uncertainty.

The group level is normal. Given it, each subject is normal too: the group distribution times a
quadratic *site* that stands in for the subject's likelihood (see `Conditional`). So subjects move
with the group as far as their data let them, and a normal likelihood is matched exactly.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dmpy_core.engine.compiler import with_gradient
from dmpy_core.engine.program import point_leaves
from dmpy_core.graph.functions import HALF_LOG_TAU
from dmpy_core.inference.conditional import GroupModel, at_scores
from dmpy_core.inference.hierarchy import covariate_matrix
from dmpy_core.inference.optimize.pilot import guess_group, pilot_search
from dmpy_core.inference.optimize.search import search_under_normal
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.sites import Sites
from dmpy_core.inference.statistics.mixture import Mixture, adapted_proposal
from dmpy_core.inference.statistics.normals import (
    LONGEST_STEP,
    Normals,
    Weighted,
    balanced,
    step_draws,
)
from dmpy_core.support.parallel import Work, generator

RATE, AVERAGED_STEPS = 0.5, 12
_MOST_STEPS, _DRIFT = 120, 0.3
_MODE_CHOICES, _MODE_DRAWS = 2, 128
_MOST_LANES, _MOST_NUMBERS = 2**15, 2**21


class Probe:
    """Some subjects at given scores (subjects, varying, draws) and hypers (hypers, draws or 1)."""

    def __init__(
        self,
        approximation: "Approximation",
        subjects: np.ndarray,
        hypers: np.ndarray,
        scores: np.ndarray,
        sites: Sites | None = None,
    ) -> None:
        self._kernel, self._subjects = approximation.space.kernel, subjects
        count, varying, draws = scores.shape
        self._shape, size = (count, draws), self._kernel.size
        self.positions, log_density = np.zeros((count, size, draws)), np.zeros(self._shape)
        self._inputs = (
            GroupModel.of(approximation.hierarchy),
            np.broadcast_to(hypers, (len(hypers), draws)),
            approximation.design[subjects],
            (sites or approximation.sites)[subjects],
            scores,
        )
        self._outputs = self.positions, log_density, np.zeros((len(hypers), draws))
        at_scores(*self._inputs, self.positions[:0], *self._outputs)
        # The group's density of each subject's scores.
        self.log_density = log_density - varying * HALF_LOG_TAU

    def _lanes(self) -> tuple[Any, np.ndarray]:
        blocks = self._kernel.blocks(np.repeat(self._subjects, self._shape[1]))
        return blocks, self.positions.swapaxes(0, 1).reshape(self._kernel.size, -1)

    def log_lik(self) -> np.ndarray:
        """(subjects, draws)."""
        return self._kernel.log_lik(*self._lanes()).reshape(self._shape)

    def log_lik_and_gradient(self) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and its gradient, which is 0 where there is none."""
        log_lik, lik_gradient = self._kernel.log_lik_and_gradient(*self._lanes())
        lik_gradient = np.where(np.isfinite(log_lik + lik_gradient.sum(axis=0)), lik_gradient, 0)
        return log_lik.reshape(self._shape), lik_gradient.reshape(-1, *self._shape).swapaxes(0, 1)

    def slopes(self, lik_gradient: np.ndarray) -> np.ndarray:
        """The gradient of the subjects' joint density in the hypers, as (hypers, draws)."""
        at_scores(*self._inputs, lik_gradient, *self._outputs)
        return self._outputs[-1]


class Approximation:
    """`group` is the normal over the hypers. `modes` holds other `sites` that subjects may take."""

    def __init__(self, space: ParameterSpace, settings: Settings, work: Work) -> None:
        self.space, self.settings, self.work = space, settings, work
        pilot, everyone = pilot_search(space, settings, work), np.arange(len(space.subjects))
        self.hierarchy, self.widths = pilot.hierarchy, pilot.widths
        self.covariates = covariate_matrix(space)
        self.design = self.hierarchy.design(self.covariates)
        self.modes, self.sites = [pilot.sites], pilot.sites[everyone]
        self.rng = generator(settings.seed, "group")
        self.rngs = [generator(settings.seed, "subject", name) for name in space.subjects]
        best = pilot.optima.points[:, :, 0]
        spread = np.hypot(best.std(axis=1), 0.2 * self.widths)
        centre, errors = guess_group(self.hierarchy, np.median(best, axis=1), spread, len(everyone))
        self.group = Normals(centre[None], np.diag(errors)[None])

    def each[R](self, function: Callable[[np.ndarray], R], draws: int) -> list[R]:
        """`function` of the subjects in pieces, which the number of cores does not decide."""
        lanes = min(_MOST_LANES, _MOST_NUMBERS // self.space.size)
        count = len(self.rngs)
        pieces = np.array_split(np.arange(count), min(count, math.ceil(count * draws / lanes)))
        self.work.advance(0)
        return self.work.map(function, pieces)

    def streams(self, subjects: np.ndarray) -> list[np.random.Generator]:
        """These subjects' own random streams."""
        return [self.rngs[subject] for subject in subjects]

    def log_prior(self, hypers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and its gradient, for hypers (hypers, draws)."""
        log_prior = self.hierarchy.log_prior(point_leaves(len(hypers)))
        outputs = with_gradient(log_prior, len(hypers))(hypers)
        return outputs[0], outputs[1:]

    def optimise(self) -> bool:
        """Fit the group and the sites together. Returns whether they settled."""
        self.work.expect(len(self.rngs))
        self._settle()
        if self.hierarchy.varying:
            self._search_again()
        for _ in range(_MODE_CHOICES):
            has_moved = any(self.each(self._choose_modes, _MODE_DRAWS))
            is_settled = self._settle()
            if not has_moved:
                break
        for done in range(AVERAGED_STEPS):
            self._step(1 / (3 + done))
        self.work.advance(len(self.rngs))
        return is_settled

    def _settle(self) -> bool:
        centres = []
        for _ in range(_MOST_STEPS):
            centres.append(self.group.centre[..., None])
            self._step(RATE)
            # Noise moves the centre to and fro; only a drift carries it far in four steps.
            if len(centres) >= 4 and (self.group.scores(centres[-4]) ** 2).mean() < _DRIFT**2:
                return True
        return False

    def _search_again(self) -> None:
        """From many starts within the group, which may lie where the first search hardly looked."""
        means, roots = self.hierarchy.moments_at(self.group.centre.T, self.covariates)
        variances = means[..., 0].var(axis=1) + (0.02 * self.widths) ** 2
        variances[: self.hierarchy.varying] += 2 * (roots[0] ** 2).sum(axis=1)
        centres, widths = means[..., 0].mean(axis=1), np.sqrt(variances)
        optima = search_under_normal(self.space, self.settings, centres, widths, self.work).optima
        self.modes += [
            Sites.at(self.space.kernel, x, self.widths) for x in optima.distinct(widths).T
        ]

    def _choose_modes(self, subjects: np.ndarray) -> bool:
        """Start again from another mode where, under the group as it now is, that holds more."""
        scores = balanced(self.streams(subjects), self.hierarchy.varying, _MODE_DRAWS)

        def log_mass(sites: Sites | None) -> np.ndarray:
            probe = Probe(self, subjects, self.group.centre.T, scores, sites)
            log_weights = probe.log_lik() + probe.log_density + (scores**2).sum(axis=1) / 2
            return Weighted(scores, log_weights).log_mean

        best = before = log_mass(None) + 0.5
        for sites in self.modes:
            mass = log_mass(sites)
            moved, best = subjects[mass > best], np.maximum(mass, best)
            self.sites[moved] = sites[moved]
        return bool((best > before).any())

    def _step(self, rate: float) -> None:
        size = len(self.hierarchy.hypers)
        count = step_draws(size + self.hierarchy.varying)
        scores = balanced([self.rng], size, count)
        hypers = self.group.positions(scores)[0]
        slopes = sum(self.each(partial(self._step_sites, hypers, rate), count))
        self.group = self.group.stepped(scores, (slopes + self.log_prior(hypers)[1])[None], rate)

    def _step_sites(self, hypers: np.ndarray, rate: float, subjects: np.ndarray) -> np.ndarray:
        """Move sites towards the regression of gradients on draws; returns the hypers' slopes."""
        count = hypers.shape[1]
        scores = balanced(self.streams(subjects), self.hierarchy.varying, count)
        probe = Probe(self, subjects, hypers, scores)
        lik_gradient = probe.log_lik_and_gradient()[1]
        sites, centre = self.sites[subjects], probe.positions.mean(axis=2)
        slope = sites.shift - np.matvec(sites.precision, centre)
        change = lik_gradient.mean(axis=2) - slope
        # The SD over the draws of what the change adds to the log density.
        length = np.vecmat(change, probe.positions).std(axis=1, keepdims=True)
        rates = rate * LONGEST_STEP / length.clip(LONGEST_STEP)
        wanted = sites.regressed_curvature(probe.positions, lik_gradient, self.widths)
        curvature = sites.precision + rates[..., None] * (wanted - sites.precision)
        self.sites[subjects] = Sites.through(centre, slope + rates * change, curvature, self.widths)
        return probe.slopes(lik_gradient)

    def conditionals(
        self, subjects: np.ndarray, hyper: np.ndarray, sites: Sites | None = None
    ) -> Normals:
        """The normals of the subjects' varying coordinates, at one value of the hypers."""
        varying = self.hierarchy.varying
        units = np.tile(np.eye(varying, varying + 1, 1), (len(subjects), 1, 1))
        ends = Probe(self, subjects, hyper[:, None], units, sites).positions[:, :varying]
        return Normals(ends[..., 0], ends[..., 1:] - ends[..., :1])

    def mean_slope(self, subjects: np.ndarray, hyper: np.ndarray, sample: Weighted) -> np.ndarray:
        """The weighted mean of `Probe.slopes`, for scores stacked on the likelihood's gradients.

        Slopes are quadratic in those, so a few points with the sample's moments give it exactly.
        """
        varying = self.hierarchy.varying
        mean, covariance = sample.moments()
        root = np.linalg.cholesky(covariance[:, :varying, :varying] + 1e-9 * np.eye(varying))
        arms = np.linalg.solve(root, covariance[:, :varying]).mT * math.sqrt(varying + 0.5)
        points = mean[..., None] + np.dstack([np.zeros_like(mean), arms, -arms])
        probe = Probe(self, subjects, hyper[:, None], points[:, :varying])
        return probe.slopes(points[:, varying:]).mean(axis=1)

    def log_joint(
        self, subjects: np.ndarray, hyper: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """The density of the subjects' data and varying coordinates, given the hypers."""
        own = self.conditionals(subjects, hyper)
        probe = Probe(self, subjects, hyper[:, None], own.scores(positions))
        return probe.log_lik() + probe.log_density - own.log_volume

    def proposal(self, subjects: np.ndarray, hyper: np.ndarray) -> Mixture:
        """For importance sampling of the subjects' exact posteriors, given the hypers."""
        varying = self.hierarchy.varying
        means, roots = self.hierarchy.moments_at(hyper[:, None], self.covariates[:, subjects])
        prior = Normals(means[:varying, :, 0].T, roots.repeat(len(subjects), axis=0))
        modes = [self.conditionals(subjects, hyper, sites) for sites in self.modes]
        bulk, target = self.conditionals(subjects, hyper), partial(self.log_joint, subjects, hyper)
        return adapted_proposal(bulk, modes, prior, target, self.streams(subjects))


class Marginal:
    """The hypers' exact log posterior, with subjects integrated out by importance sampling.

    The draws are made at `hyper` and held as scores, so they follow the group, and the estimate is
    a smooth function of the hypers.
    """

    def __init__(self, approximation: Approximation, hyper: np.ndarray, count: int) -> None:
        self.approximation, self.count = approximation, count

        def draw(subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own, rngs = approximation.conditionals(subjects, hyper), approximation.streams(subjects)
            proposal = approximation.proposal(subjects, hyper)
            positions, log_proposal = proposal.balanced_sample(count, rngs)
            return own.scores(positions), log_proposal + own.log_volume

        parts = zip(*approximation.each(draw, count), strict=True)
        self.scores, self.log_proposal = map(np.concatenate, parts)

    def value_and_gradient(self, hyper: np.ndarray) -> tuple[float, np.ndarray]:
        """The value is up to a constant."""

        def piece(subjects: np.ndarray) -> np.ndarray:
            probe = Probe(self.approximation, subjects, hyper[:, None], self.scores[subjects])
            log_lik, lik_gradient = probe.log_lik_and_gradient()
            log_weights = log_lik + probe.log_density - self.log_proposal[subjects]
            sample = Weighted(np.hstack([self.scores[subjects], lik_gradient]), log_weights)
            return np.append(
                sample.log_mean.sum(), self.approximation.mean_slope(subjects, hyper, sample)
            )

        totals = np.sum(self.approximation.each(piece, self.count), axis=0)
        totals += np.append(*self.approximation.log_prior(hyper[:, None]))
        return totals[0], totals[1:]
