"""Posterior draws for each subject by itself, with a lane for each subject and chain."""

from functools import partial
from typing import Annotated

import numpy as np

from dmpy_core.engine.codegen.control import loop
from dmpy_core.engine.codegen.random import seeds
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.routine import Function, Reals, Routine, call
from dmpy_core.inference.mcmc import adaptation, sampler
from dmpy_core.inference.mcmc.metropolis import State
from dmpy_core.inference.mcmc.sampler import Plan, Sampler, Schedule, Subjects, Turn, move_subjects
from dmpy_core.inference.mcmc.subject_moves import Archive, Normal
from dmpy_core.inference.optimize.search import Search, prior_moments, search_individuals
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import SUBJECT_MOVES, FitSummary, SubjectDetails
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.sites import clip_eigenvalues
from dmpy_core.inference.statistics.convergence import diagnose, is_enough, verdict
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Verdict

_TUNE = 200
_SUBJECTS_AT_ONCE = 24
# Proposals "from the prior" are a normal this much wider, to cover tails that are not normal.
_PRIOR_WIDENING = 1.3
# From this many coordinates on, independence moves are seldom accepted, and HMC takes over.
_MANY_COORDINATES = 4
_SAMPLING_COST = 4  # against warm-up's 1, for the progress shown


@Routine
def run_sweeps(
    subjects: Annotated[Subjects, "lanes"],
    plan: Annotated[Plan, "turns"],
    schedule: Schedule,
    likelihood: Likelihood,
    log_prior: Annotated[Function, "varying"],
    approximation: Annotated[Normal, "lanes"],
    broad: Normal,
    kept: Annotated[Reals, "draws", "lanes", "size"],
) -> None:
    """Each sweep makes the plan's moves in every lane, under the subject's own priors."""
    for block in loop(subjects.generator.size):
        target = likelihood, partial(call, log_prior), approximation[block], broad
        for draw in loop(kept.size):
            for sweep in schedule.sweeps(draw):
                move_subjects(subjects, block, sweep, plan, schedule.learning_rates[draw], *target)
            kept[draw, block] = subjects.state.position[block]


class Batch(Sampler):
    """Some subjects' chains, warmed up. Each subject has its own random stream and adaptation.

    `members` are the subjects' positions in the study. Each one's chains are in adjacent lanes.
    """

    def __init__(
        self, space: ParameterSpace, settings: Settings, found: Search, members: np.ndarray
    ) -> None:
        super().__init__(settings)
        self._kernel, self._log_prior, self.members = (
            space.kernel,
            found.objective.compiled,
            members,
        )
        self._likelihood = space.kernel.likelihood(self._by_lane(members))
        centres, widths = prior_moments(space.priors)
        self._broad = Normal.of(centres, np.diag(_PRIOR_WIDENING * widths))
        lanes = len(members) * settings.chains
        is_small = space.size < _MANY_COORDINATES
        turns = (
            [Turn(2, lanes), Turn(sampler.INDEPENDENCE, lanes)]
            if is_small
            else [Turn(3, lanes), Turn(sampler.INDEPENDENCE, lanes, 2)]
        )
        self._plan = Plan.of(turns)

        rngs = [generator(settings.seed, "subject", name) for name in space.subjects[members]]
        optima = found.optima.select(members)
        starts = optima.chosen(np.array([rng.random(settings.chains) for rng in rngs]))
        starts = starts.reshape(space.size, -1)
        log_lik, gradient = space.kernel.log_lik_and_gradient(self._likelihood.blocks, starts)
        curvature = found.objective.curvature(members, optima.points[:, :, 0])
        root = np.linalg.cholesky(np.linalg.inv(clip_eigenvalues(curvature, widths, 1)))
        modes = optima.distinct(widths)
        draws = modes[:, :, :1]
        self.subjects = Subjects.start(
            State(starts.T, log_lik, gradient.T),
            np.concatenate([seeds(rng, settings.chains) for rng in rngs]),
            self._by_lane(adaptation.fitted_archive(draws, modes, root)),
        )
        for count in adaptation.windows(settings.tune or _TUNE):
            self._approximation = self._by_lane(Normal.of(draws.mean(axis=2), root))
            self.subjects.archive[:] = self._by_lane(adaptation.fitted_archive(draws, modes, root))
            by_subject = self.run(count, adapts=True).transpose(1, 3, 2, 0)
            draws = np.ascontiguousarray(by_subject).reshape(len(members), space.size, -1)
            root = adaptation.covariance_root(draws, root)
        self.subjects.move_counts[:] = 0

    def _by_lane[T: (np.ndarray, Normal, Archive)](self, by_subject: T) -> T:
        return by_subject[np.arange(len(self.members)).repeat(self.settings.chains)]

    def run(self, count: int, adapts: bool = False) -> np.ndarray:
        """`count` further draws, as (draws, subjects, chains, coordinates)."""
        kept = np.zeros((count, *self.subjects.state.position.shape))
        target = self._likelihood, self._log_prior, self._approximation, self._broad
        for part, schedule in self.calls(count, adapts):
            run_sweeps(self.subjects, self._plan, schedule, *target, kept[part])
        return kept.reshape(count, len(self.members), self.settings.chains, -1)

    def keep_only(self, is_kept: np.ndarray) -> None:
        """Drop the subjects that need no more draws."""
        lanes = self._by_lane(is_kept)
        self.subjects, self._approximation = self.subjects[lanes], self._approximation[lanes]
        self.members = self.members[is_kept]
        self._likelihood = self._kernel.likelihood(self._by_lane(self.members))


def warmed_batches(
    space: ParameterSpace, settings: Settings, work: Work
) -> tuple[list[Batch], dict[int, Verdict]]:
    """Chains ready to sample, and why any subject has none."""
    found = search_individuals(space, settings, work)

    def warmed(members: np.ndarray) -> Batch:
        batch = Batch(space, settings, found, members)
        work.advance(len(members))
        return batch

    work.expect((1 + _SAMPLING_COST) * len(found.possible))
    return work.map(warmed, work.split(found.possible, _SUBJECTS_AT_ONCE)), found.failures


def sample_individuals(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    """Each subject is sampled until its own chains have converged."""
    batches, failures = warmed_batches(space, settings, work)
    count, kept = len(space.subjects), settings.chains * settings.draws
    positions = np.full((space.size, count, settings.chains, settings.draws), np.nan)
    convergence = np.full((2, len(space.quantities), count), np.nan)
    move_counts = np.zeros((count, len(SUBJECT_MOVES), 3))

    def sample(batch: Batch) -> None:
        draws, cost = batch.run(settings.draws), _SAMPLING_COST * len(batch.members)
        while True:
            members, counts = batch.members, batch.subjects.move_counts
            positions[:, members] = draws.transpose(3, 1, 2, 0)
            move_counts[members] = counts.reshape(len(members), -1, *counts.shape[1:]).sum(axis=1)
            r_hat, ess = convergence[:, :, members] = diagnose(space.natural(positions[:, members]))
            goes_on = ~is_enough(r_hat.max(axis=0), ess.min(axis=0), kept)
            if not goes_on.any() or not batch.can_double():
                return work.advance(cost)
            work.advance(0)
            batch.keep_only(goes_on)
            (draws,) = batch.doubled([draws[:, goes_on]], [batch.run(settings.draws)])

    work.map(sample, batches)
    worst = zip(convergence[0].max(axis=0), convergence[1].min(axis=0), strict=True)
    verdicts = {subject: verdict(r_hat, ess, kept) for subject, (r_hat, ess) in enumerate(worst)}
    return Fit(
        space,
        settings,
        positions,
        verdicts=verdicts | failures,
        subject_details=SubjectDetails(convergence.T, move_counts),
        summary=FitSummary("sweeps"),
    )
