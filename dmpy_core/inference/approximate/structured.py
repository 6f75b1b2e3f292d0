"""A variational family for a hierarchy that keeps the group's uncertainty.

The group level is normal. Given it, each subject is normal too: the group distribution times a
quadratic *site* that stands in for the subject's likelihood (see `Conditional`). So subjects move
with the group as far as their data let them, and a normal likelihood is matched exactly.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from dmpy_core.engine.kernel import point_leaves
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.functions import add_up
from dmpy_core.graph.nodes import ZERO, Node, compute, ordered
from dmpy_core.inference.algebra import dot, lane, shared
from dmpy_core.inference.approximate.normals import (
    LONGEST_STEP,
    Normals,
    Proposal,
    Weighted,
    balanced,
    step_draws,
)
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.mcmc import sweeps
from dmpy_core.inference.mcmc.group_moves import Conditional
from dmpy_core.inference.optimize.bfgs import Objective
from dmpy_core.inference.optimize.pilot import pilot_search
from dmpy_core.inference.optimize.point_fits import GROUP_STARTS, level_sets, search
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.support.parallel import Work, generator

RATE, AVERAGED_STEPS = 0.5, 12
_MOST_STEPS, _DRIFT = 120, 0.3
_MODE_CHOICES, _MODE_DRAWS = 2, 128
_MOST_LANES, _MOST_NUMBERS = 2**15, 2**25


type Sites = tuple[np.ndarray, np.ndarray]  # precisions and shifts, by subject


class _Graphs(NamedTuple):
    position: list[Node]
    log_density: Node  # of the subject's scores, without its likelihood
    slopes: list[Node]  # of that plus the likelihood, in the hypers, with the scores held
    prior: list[Node]  # the hypers' log prior, then its slopes
    nodes: int


@lru_cache(maxsize=16)
def _graphs(hierarchy: Hierarchy) -> _Graphs:
    hyper, scores = shared("hyper", len(hierarchy.hypers)), lane("scores", hierarchy.varying)
    given = Conditional(hierarchy, hyper)
    position = given.position(scores)
    log_density = given.log_density(scores) - hierarchy.varying / 2 * math.log(math.tau)
    slopes = gradient(log_density + dot(lane("pull", hierarchy.size), position), list(hyper))
    prior = hierarchy.log_prior(hyper)
    priors = [prior, *gradient(prior, list(hyper))]
    return _Graphs(list(position), log_density, slopes, priors, len(ordered(slopes)))


class Probe:
    """Some subjects at given scores (subjects, varying, draws) and hypers (hypers, draws or 1)."""

    def __init__(
        self,
        family: "Family",
        subjects: np.ndarray,
        hypers: np.ndarray,
        scores: np.ndarray,
        sites: Sites | None = None,
    ) -> None:
        precision, shift = sites or (family.precision, family.shift)
        self._kernel, self._graphs = family.space.kernel, _graphs(family.hierarchy)
        self._subjects, self._shape = subjects, (len(subjects), scores.shape[2])
        self._values: dict[Node, Any] = dict(zip(shared("hyper", len(hypers)), hypers, strict=True))
        self._set("scores", scores)
        self._set("covariates", family.covariates.T[subjects, :, None])
        self._set("site_precision", precision[subjects].reshape(len(subjects), -1, 1))
        self._set("site_shift", shift[subjects, :, None])
        self.positions = self._get(self._graphs.position)

    def _set(self, name: str, values: np.ndarray) -> None:
        self._values |= zip(lane(name, values.shape[1]), values.swapaxes(0, 1), strict=True)

    def _get(self, roots: list[Node]) -> np.ndarray:
        return np.stack([np.broadcast_to(x, self._shape) for x in compute(roots, self._values)], 1)

    def _lanes(self) -> tuple[Any, np.ndarray]:
        blocks = self._kernel.blocks(np.repeat(self._subjects, self._shape[1]))
        return blocks, self.positions.swapaxes(0, 1).reshape(self._kernel.size, -1)

    def log_lik(self) -> np.ndarray:
        return self._kernel.log_lik(*self._lanes()).reshape(self._shape)

    def log_density(self) -> np.ndarray:
        return self._get([self._graphs.log_density])[:, 0]

    def log_lik_and_pull(self) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and its gradient, which is 0 where there is none."""
        log_lik, pull = self._kernel.log_lik_and_gradient(*self._lanes())
        pull = np.where(np.isfinite(log_lik + pull.sum(axis=0)), pull, 0)
        return log_lik.reshape(self._shape), pull.reshape(-1, *self._shape).swapaxes(0, 1)

    def slopes(self, pull: np.ndarray) -> np.ndarray:
        """The gradient of the subjects' joint density in the hypers, as (hypers, draws)."""
        self._set("pull", pull)
        return self._get(self._graphs.slopes).sum(axis=0)


class Family:
    """`group` is the normal over the hypers; `precision` and `shift` are the subjects' sites."""

    def __init__(self, space: ParameterSpace, settings: Settings, work: Work) -> None:
        self.space, self.settings, self.work = space, settings, work
        self.hierarchy = Hierarchy.of(space, settings.correlated)
        self.covariates = covariate_matrix(space)
        pilot = pilot_search(space, self.hierarchy, settings, work)
        self.widths = pilot.widths
        self.modes = [self._sites_at(pilot.optima.points[:, :, 0])]
        self.precision, self.shift = (each.copy() for each in self.modes[0])
        self.rng = generator(settings.seed, "group")
        self.rngs = [generator(settings.seed, "subject", name) for name in space.subjects]
        self.group = self._start(pilot.optima.points[:, :, 0])

    def _sites_at(self, points: np.ndarray) -> Sites:
        """The likelihood's own quadratic at points (coordinates, subjects)."""
        subjects, kernel = np.arange(points.shape[1]), self.space.kernel
        curvature = Objective(kernel, ZERO, self.widths).curvature(subjects, points)
        precision = sweeps.clip_eigenvalues(curvature, self.widths, 0)
        slope = np.nan_to_num(kernel.log_lik_and_gradient(kernel.blocks(subjects), points)[1])
        return precision, slope.T + np.matvec(precision, points.T)

    def _start(self, best: np.ndarray) -> Normals:
        spread = np.hypot(best.std(axis=1), 0.2 * self.widths)
        guesses = {"mean": np.median(best, axis=1), "sd": spread}
        centre, errors = np.empty((2, len(self.hierarchy.hypers)))
        for i, (role, row, _, prior) in enumerate(self.hierarchy.hypers):
            guess = prior.bounds.to_free(guesses[role][row]) if role in guesses else np.nan
            low, middle, high = prior.quantile([1e-4, 0.5, 1 - 1e-4])
            centre[i] = np.clip(guess, low, high) if np.isfinite(guess) else middle
            own = spread[row] if prior.bounds.link == "identity" else 0.7
            errors[i] = min(own / math.sqrt(best.shape[1]), prior.centre_and_width[1])
        return Normals(centre[None], np.diag(errors)[None])

    def each[R](self, function: Callable[[np.ndarray], R], draws: int) -> list[R]:
        """`function` of the subjects in pieces, which the number of cores does not decide."""
        lanes = min(_MOST_LANES, _MOST_NUMBERS // _graphs(self.hierarchy).nodes)
        count = len(self.rngs)
        pieces = np.array_split(np.arange(count), min(count, math.ceil(count * draws / lanes)))
        self.work.advance(0)
        return self.work.map(function, pieces)

    def streams(self, subjects: np.ndarray) -> list[np.random.Generator]:
        return [self.rngs[subject] for subject in subjects]

    def log_prior(self, hypers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and its gradient, for hypers (hypers, draws)."""
        values = dict(zip(shared("hyper", len(hypers)), hypers, strict=True))
        rows = np.broadcast_arrays(*compute(_graphs(self.hierarchy).prior, values), hypers[0])
        return rows[0], np.array(rows[1:-1])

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
        size, varying = self.hierarchy.size, self.hierarchy.varying
        means, roots = self.hierarchy.moments_at(self.group.centre.T, self.covariates)
        variances = means[..., 0].var(axis=1) + (0.02 * self.widths) ** 2
        variances[:varying] += 2 * (roots[0] ** 2).sum(axis=1)
        centres, widths = means[..., 0].mean(axis=1), np.sqrt(variances)
        points = zip(point_leaves(size), centres.tolist(), variances.tolist(), strict=True)
        penalty = add_up((x - centre) * (x - centre) * (-0.5 / v) for x, centre, v in points)
        levels = np.array(
            level_sets(size, self.settings.starts or GROUP_STARTS, self.settings.seed)
        )
        starts = centres[:, None] + 0.6 * widths[:, None] * np.log(levels / (1 - levels))
        optima = search(Objective(self.space.kernel, penalty, widths), starts, self.work, 1e-2, 48)
        self.modes += map(self._sites_at, sweeps.distinct_optima(optima, widths).T)

    def _choose_modes(self, subjects: np.ndarray) -> bool:
        """Start again from another mode where, under the group as it now is, that holds more."""
        scores = balanced(self.streams(subjects), self.hierarchy.varying, _MODE_DRAWS)

        def log_mass(sites: Sites | None) -> np.ndarray:
            probe = Probe(self, subjects, self.group.centre.T, scores, sites)
            heights = probe.log_lik() + probe.log_density() + (scores**2).sum(axis=1) / 2
            return Weighted(scores, heights).log_mean

        best = before = log_mass(None) + 0.5
        for precision, shift in self.modes:
            mass = log_mass((precision, shift))
            moved, best = subjects[mass > best], np.maximum(mass, best)
            self.precision[moved], self.shift[moved] = precision[moved], shift[moved]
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
        pull = probe.log_lik_and_pull()[1]
        centre = probe.positions.mean(axis=2)
        offsets = probe.positions - centre[..., None]
        scatter = offsets @ offsets.mT / count + np.diag(1e-20 * self.widths**2)
        precision = self.precision[subjects]
        old = self.shift[subjects] - np.matvec(precision, centre)
        change = pull.mean(axis=2) - old
        length = np.sqrt(np.vecdot(change, np.matvec(scatter, change)))[:, None]
        rates = rate * LONGEST_STEP / length.clip(LONGEST_STEP)
        wanted = -np.linalg.solve(scatter, offsets @ pull.mT / count)
        mixed = precision + rates[..., None] * (wanted - precision)
        self.precision[subjects] = precision = sweeps.clip_eigenvalues(mixed, self.widths, 0)
        self.shift[subjects] = old + rates * change + np.matvec(precision, centre)
        return probe.slopes(pull)

    def conditionals(
        self, subjects: np.ndarray, hyper: np.ndarray, sites: Sites | None = None
    ) -> Normals:
        """The normals of the subjects' varying coordinates, at one value of the hypers."""
        varying = self.hierarchy.varying
        units = np.tile(np.eye(varying, varying + 1, 1), (len(subjects), 1, 1))
        ends = Probe(self, subjects, hyper[:, None], units, sites).positions[:, :varying]
        return Normals(ends[..., 0], ends[..., 1:] - ends[..., :1])

    def mean_slope(self, subjects: np.ndarray, hyper: np.ndarray, sample: Weighted) -> np.ndarray:
        """The weighted mean of `Probe.slopes`, for a sample of scores stacked on their pulls.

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
        return probe.log_lik() + probe.log_density() - own.log_volume

    def proposal(self, subjects: np.ndarray, hyper: np.ndarray) -> Proposal:
        """For importance sampling of the subjects' exact posteriors, given the hypers."""
        varying = self.hierarchy.varying
        means, roots = self.hierarchy.moments_at(hyper[:, None], self.covariates[:, subjects])
        prior = Normals(means[:varying, :, 0].T, roots.repeat(len(subjects), axis=0))
        modes = [self.conditionals(subjects, hyper, sites) for sites in self.modes]
        first = Proposal(self.conditionals(subjects, hyper), modes, prior)
        return first.adapted(partial(self.log_joint, subjects, hyper), self.streams(subjects))


class Marginal:
    """The hypers' exact log posterior, with subjects integrated out by importance sampling.

    The draws are made at `hyper` and held as scores, so they follow the group, and the estimate is
    a smooth function of the hypers.
    """

    def __init__(self, family: Family, hyper: np.ndarray, count: int) -> None:
        self.family, self.count = family, count

        def draw(subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own, rngs = family.conditionals(subjects, hyper), family.streams(subjects)
            positions, log_proposal = family.proposal(subjects, hyper).draw(rngs, count)
            return own.scores(positions), log_proposal + own.log_volume

        parts = zip(*family.each(draw, count), strict=True)
        self.scores, self.log_proposal = map(np.concatenate, parts)

    def value(self, hyper: np.ndarray) -> float:
        """Up to a constant."""

        def piece(subjects: np.ndarray) -> float:
            probe = Probe(self.family, subjects, hyper[:, None], self.scores[subjects])
            log_weights = probe.log_lik() + probe.log_density() - self.log_proposal[subjects]
            return Weighted(probe.positions, log_weights).log_mean.sum()

        subjects = sum(self.family.each(piece, self.count))
        return subjects + self.family.log_prior(hyper[:, None])[0][0]

    def value_and_gradient(self, hyper: np.ndarray) -> tuple[float, np.ndarray]:
        def piece(subjects: np.ndarray) -> np.ndarray:
            probe = Probe(self.family, subjects, hyper[:, None], self.scores[subjects])
            log_lik, pull = probe.log_lik_and_pull()
            log_weights = log_lik + probe.log_density() - self.log_proposal[subjects]
            sample = Weighted(np.hstack([self.scores[subjects], pull]), log_weights)
            return np.append(sample.log_mean.sum(), self.family.mean_slope(subjects, hyper, sample))

        totals = np.sum(self.family.each(piece, self.count), axis=0)
        totals += np.append(*self.family.log_prior(hyper[:, None]))
        return totals[0], totals[1:]
