"""Posterior draws for each subject by itself, with a lane for each subject and chain."""

import numpy as np

from dmpy_core.engine.compiler import Tape, Ticking
from dmpy_core.engine.program import aligned
from dmpy_core.inference.mcmc import sweeps
from dmpy_core.inference.mcmc.subject_moves import subject_moves
from dmpy_core.inference.mcmc.sweeps import BLOCK, Lanes, Round
from dmpy_core.inference.optimize.bfgs import Objective, Optima
from dmpy_core.inference.optimize.point_fits import (
    STARTS,
    impossible,
    individual_objective,
    individual_starts,
    prior_moments,
    search,
)
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.results.fit import Fit
from dmpy_core.inference.results.record import (
    SubjectDetails,
)
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.statistics.convergence import diagnose, is_enough, verdict
from dmpy_core.support.parallel import Work, generator
from dmpy_core.support.status import Verdict

_TUNE = 200
_SUBJECTS_AT_ONCE = 24


class Batch:
    """Some subjects' chains. Each subject has its own random stream and its own adaptation."""

    def __init__(
        self,
        space: ParameterSpace,
        settings: Settings,
        subjects: np.ndarray,
        rngs: list[np.random.Generator],
    ) -> None:
        self.space, self.settings, self.subjects, self.rngs = space, settings, subjects, rngs
        size = space.size
        # Jumps are seldom accepted in many dimensions, where longer glides take over.
        rounds = [Round(2), Round()] if size < 4 else [Round(3), Round(period=2)]
        self.lanes = Lanes(space.kernel, np.repeat(subjects, settings.chains), size, rounds)
        self._kept = aligned((BLOCK, size, self.lanes.width))
        calls = self.lanes.calls(subject_moves(size, size, space.priors))
        kept = {**self.lanes.state, "kept_position": Ticking(self._kept)}
        self._tape = Tape([*calls, (sweeps.copier((("position", size),)), kept)], self.lanes.width)

    def run(self, count: int, thinning: int = 1, adapts: bool = False) -> np.ndarray:
        """`count` further draws, as (coordinates, subjects, chains, draws)."""
        lanes, chains, parts = self.lanes, self.settings.chains, []
        for done in range(0, count * thinning, BLOCK):
            ticks = min(BLOCK, count * thinning - done)
            for i, rng in enumerate(self.rngs):
                lanes.draw_noise(rng, ticks, np.s_[i * chains : (i + 1) * chains])
            lanes.set_rate(done if adapts else None)
            self._tape.run(ticks)
            parts.append(
                self._kept[(-done - 1) % thinning : ticks : thinning, :, : lanes.count].copy()
            )
        draws = np.ascontiguousarray(np.concatenate(parts).transpose(1, 2, 0))
        return draws.reshape(self.space.size, len(self.subjects), chains, count)

    def warm_up(self, objective: Objective, optima: Optima) -> None:
        lanes, chains = self.lanes, self.settings.chains

        def each_chain(values: np.ndarray) -> np.ndarray:
            return np.repeat(values, chains, axis=0)

        centres, widths = prior_moments(self.space.priors)
        wide = centres, np.diag(1.3 * widths)
        lanes.set_normal("wide", *(np.broadcast_to(x, (lanes.count, *x.shape)) for x in wide))
        dice = np.array([rng.random(chains) for rng in self.rngs])
        lanes.start_at(sweeps.choose_starts(optima, dice).reshape(self.space.size, -1))
        curvature = objective.curvature(self.subjects, optima.points[:, :, 0])
        root = np.linalg.cholesky(np.linalg.inv(sweeps.clip_eigenvalues(curvature, widths, 1)))
        modes = sweeps.distinct_optima(optima, widths)
        draws = modes[:, :, :1]
        for count in sweeps.windows(self.settings.tune or _TUNE):
            lanes.set_normal("local", each_chain(draws.mean(axis=2)), each_chain(root))
            lanes.set_archive(each_chain(draws), each_chain(modes), each_chain(root))
            latest = self.run(count, adapts=True).transpose(1, 0, 2, 3)
            draws = np.ascontiguousarray(latest).reshape(len(root), self.space.size, -1)
            root = sweeps.spread_root(draws, root)

    def only(self, is_kept: np.ndarray) -> "Batch":
        rngs = [rng for rng, stays in zip(self.rngs, is_kept, strict=True) if stays]
        smaller = Batch(self.space, self.settings, self.subjects[is_kept], rngs)
        lanes = np.flatnonzero(np.repeat(is_kept, self.settings.chains))
        smaller.lanes.copy_from(self.lanes, lanes)
        return smaller


def warmed_batches(
    space: ParameterSpace, settings: Settings, work: Work
) -> tuple[list[Batch], dict[int, Verdict]]:
    """Chains ready to sample, and why any subject has none."""
    objective = individual_objective(space, "mcmc")
    starts = individual_starts(space, objective, settings.starts or STARTS, settings.seed)
    optima = search(objective, starts, work, tolerance=1e-3, most_steps=60)
    failures = impossible(space, optima, starts[0, :, 0])
    possible = np.flatnonzero(np.isfinite(optima.values[:, 0]))
    pieces = min(len(possible), max(work.cores, len(possible) // _SUBJECTS_AT_ONCE))

    def warmed(subjects: np.ndarray) -> Batch:
        rngs = [generator(settings.seed, "subject", name) for name in space.subjects[subjects]]
        batch = Batch(space, settings, subjects, rngs)
        batch.warm_up(objective, Optima(optima.points[:, subjects], optima.values[subjects]))
        work.advance(len(subjects))
        return batch

    work.expect(5 * len(possible))
    return work.map(warmed, np.array_split(possible, pieces) if pieces else []), failures


def sample_individuals(space: ParameterSpace, settings: Settings, work: Work) -> Fit:
    batches, failures = warmed_batches(space, settings, work)
    count, kept = len(space.subjects), settings.chains * settings.draws
    positions = np.full((space.size, count, settings.chains, settings.draws), np.nan)
    checks = np.full((2, len(space.quantities), count), np.nan)

    def sample(batch: Batch) -> None:
        draws, thinning, share = batch.run(settings.draws), 1, len(batch.subjects)
        while True:
            positions[:, batch.subjects] = draws
            r_hat, ess = checks[:, :, batch.subjects] = diagnose(space.natural(draws))
            goes_on = ~is_enough(r_hat.max(axis=0), ess.min(axis=0), kept)
            if not goes_on.any() or 2 * thinning * settings.draws > settings.max_sweeps:
                return work.advance(4 * share)
            work.advance(0)
            batch = batch.only(goes_on)
            longer = np.concatenate(
                [draws[:, goes_on], batch.run(settings.draws, thinning)], axis=3
            )
            draws, thinning = longer[..., 1::2], 2 * thinning

    work.map(sample, batches)
    worst = zip(checks[0].max(axis=0), checks[1].min(axis=0), strict=True)
    verdicts = {subject: verdict(r_hat, ess, kept) for subject, (r_hat, ess) in enumerate(worst)}
    details = SubjectDetails(convergence=checks.T)
    return Fit(space, settings, positions, verdicts=verdicts | failures, subject_details=details)
