"""One chain of a hierarchy. It adapts by itself, so it can run in a job of its own."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from dmpy_core.engine.codegen.arrays import empty
from dmpy_core.engine.codegen.builder import as_real
from dmpy_core.engine.codegen.control import loop, when
from dmpy_core.engine.codegen.random import GENERATOR_WORDS, seeds
from dmpy_core.engine.codegen.vector_math import WIDTH
from dmpy_core.engine.routine import Reals, Routine, Struct
from dmpy_core.errors import FitError
from dmpy_core.inference.conditional import Conditional, Group, GroupModel
from dmpy_core.inference.hierarchy import Hierarchy, covariate_matrix
from dmpy_core.inference.mcmc import adaptation, sampler
from dmpy_core.inference.mcmc.group_moves import GroupMove, Posterior, group_move
from dmpy_core.inference.mcmc.metropolis import State
from dmpy_core.inference.mcmc.sampler import Plan, Sampler, Schedule, Subjects, Turn, move_subjects
from dmpy_core.inference.mcmc.subject_moves import Normal
from dmpy_core.inference.optimize.pilot import Pilot, guess_group
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.sites import Sites
from dmpy_core.inference.statistics.convergence import plain_ess
from dmpy_core.language.parameters import Bounds
from dmpy_core.support.parallel import Work, generator

_TUNE, _SETTLING_SWEEPS = 250, 100
_START_TRIES = 50
# The ESS that all chains aim at together: above the 400 needed, since each only estimates its own.
_WANTED_ESS = 600
# The slowest subjects, this share of all, get further moves. A subject's speed is its mean squared
# jump from sweep to sweep over its variance, which is 2 for independent draws.
_SLOW_SHARE, _SLOW, _VERY_SLOW = 0.06, 0.7, 0.3
# The group moves too, so once HMC is tuned most subjects need few independence moves.
_INDEPENDENCE_PERIOD = 4
_DRAWS_WORTH_OF_OLD_SITES = 2
# Of the non-centred move, between two evaluations of the likelihood. More cost more than they gain.
_SUBSTEPS = 4
_ROUGH_ERROR = 0.02  # in log density over one SD, which costs almost no acceptance


@dataclass(frozen=True)
class GroupState(Struct):
    """All that the group carries from sweep to sweep."""

    hypers: Annotated[Reals, "hypers"]
    generator: Annotated[Reals, GENERATOR_WORDS]
    moves: Annotated[GroupMove, "moves"]
    move_counts: Annotated[Reals, "moves", 3]


@dataclass(frozen=True)
class Draws(Struct):
    """What is kept of a sweep."""

    positions: Annotated[Reals, "lanes", "size"]
    hypers: Annotated[Reals, "hypers"]


@dataclass(frozen=True)
class Lessons(Struct):
    """What warm-up keeps besides, to refit the proposals to."""

    gradients: Annotated[Reals, "lanes", "size"]
    group_gradients: Annotated[Reals, "moves", "hypers"]


@Routine
def run_sweeps(
    subjects: Annotated[Subjects, "lanes"],
    group: GroupState,
    posterior: Posterior,
    plan: Annotated[Plan, "turns"],
    schedule: Schedule,
    kept: Annotated[Draws, "draws"],
    lessons: Annotated[Lessons, "learned"],
) -> None:
    """Each sweep moves every subject given the group, and then the group by each of its moves."""
    moves, states, gradients = group.moves, subjects.state, empty(*group.moves.knees.shape)
    for draw in loop(kept.hypers.size):
        rate, is_learning = schedule.learning_rates[draw], draw < lessons.gradients.size
        for sweep in schedule.sweeps(draw):
            now = Group(posterior.model, group.hypers)
            prior_factor = now.factor()
            for block in loop(states.log_lik.size):
                given = Conditional(now, posterior.design[block], posterior.sites[block])
                prior = Normal(given.mean[: now.varying], prior_factor)
                near = Normal(given.position(given.offsets(0))[: now.varying], given.factor)
                target = posterior.likelihood, prior.density, near, prior
                move_subjects(subjects, block, sweep, plan, rate, *target)
            for k in loop(moves.steps.size):
                move = moves[k]
                info = group_move(
                    group.generator,
                    group.hypers,
                    states,
                    posterior,
                    move,
                    gradients[k],
                    is_learning,
                )
                info.add_to(group.move_counts[k])
                largest = adaptation.largest_group_step(as_real(move.substeps))
                moves.log_step_size[k] = adaptation.adapted_step_size(
                    move.log_step_size, info, rate, largest
                )
        kept[draw] = Draws(states.position, group.hypers)
        with when(is_learning):
            lessons[draw] = Lessons(states.gradient, gradients)


def first_group_moves(hierarchy: Hierarchy, hypers: np.ndarray, errors: np.ndarray) -> GroupMove:
    """The non-centred move, and the centred one if subjects vary, given rough SDs of the hypers."""
    is_sd = np.array([h.role == "sd" and h.prior.bounds == Bounds(0) for h in hierarchy.hypers])
    # Holding the subjects still would hold what they share.
    is_varying = hierarchy.places[:, 0] < hierarchy.varying
    sds = np.where(is_sd, np.exp(hypers.clip(max=50)), 0)
    scales = [np.where(is_sd, errors * sds, errors)]
    scales.append(np.where(is_varying, errors, 0))
    both = GroupMove(
        is_centred=np.array([0, 1], dtype=np.int64),
        steps=np.full(2, 2, dtype=np.int64),
        substeps=np.array([_SUBSTEPS, 1], dtype=np.int64),
        log_step_size=np.full(2, adaptation.FIRST_GROUP_STEP),
        metric_root=np.array([np.diag(scale) for scale in scales]),
        knees=np.array([adaptation.KNEE * sds, np.zeros(len(hypers))]),
    )
    return both if hierarchy.varying else both[:1]


class Chain(Sampler):
    """After `sample`, `draws` holds the kept draws, with the subjects in the study's order."""

    def __init__(
        self, space: ParameterSpace, settings: Settings, pilot: Pilot, number: int, work: Work
    ) -> None:
        super().__init__(settings)
        self._kernel, self._pilot, self._work = space.kernel, pilot, work
        self.hierarchy, self.covariates = pilot.hierarchy, covariate_matrix(space)
        self.sites, count = pilot.sites, len(space.subjects)
        self._arrange(np.arange(count), [Turn(2, count), Turn(sampler.INDEPENDENCE, count)])
        rng = generator(settings.seed, "chain", number)
        state, hypers, errors = self._start(rng)
        moves = first_group_moves(self.hierarchy, hypers, errors)
        self.group = GroupState(hypers, seeds(rng, 1)[0], moves, np.zeros((len(moves.steps), 3)))
        varying = np.s_[: self.hierarchy.varying]
        self._modes = pilot.optima.distinct(pilot.widths)[:, varying]
        precision = self.sites.precision[:, varying, varying] + np.diag(
            pilot.widths[varying] ** -2.0
        )
        self._root = np.linalg.cholesky(np.linalg.inv(precision))
        archive = adaptation.fitted_archive(self._modes[:, :, :1], self._modes, self._root)
        self.subjects = Subjects.start(state, seeds(rng, count), archive)
        self._is_very_slow = False

    def _arrange(self, order: np.ndarray, turns: list[Turn]) -> None:
        """Put the subjects in the lanes in this order, for these moves."""
        self._order, self._likelihood = order, self._kernel.likelihood(order)
        self._plan = Plan.of(turns if self.hierarchy.varying else [])

    def _start(self, rng: np.random.Generator) -> tuple[State, np.ndarray, np.ndarray]:
        """Subjects at optima, the hypers somewhere around them, and rough SDs of the hypers."""
        hierarchy, shared = self.hierarchy, np.s_[self.hierarchy.varying :]
        for _ in range(_START_TRIES):
            points = self._pilot.optima.chosen(rng.random((len(self._order), 1)))[:, :, 0]
            # Chains start apart, or their agreement would show nothing.
            centre = np.quantile(points, rng.uniform(0.2, 0.8), axis=1)
            spread = np.hypot(points.std(axis=1), 0.1 * self._pilot.widths)
            spread *= np.exp(rng.uniform(-0.4, 0.4))
            hypers, errors = guess_group(hierarchy, centre, spread, len(self._order))
            points[shared] = hierarchy.moments_at(hypers[:, None], self.covariates)[0][shared, :, 0]
            log_lik, gradient = self._kernel.log_lik_and_gradient(self._likelihood.blocks, points)
            if np.isfinite(log_lik).all():
                return State(points.T, log_lik, gradient.T), hypers, errors
        raise FitError(
            "No value of the shared parameters was found at which every subject has a finite "
            "likelihood. Bound them, or let them vary between subjects."
        )

    def _run(self, count: int, adapts: bool = False) -> tuple[Draws, Lessons]:
        """`count` further draws, and while adapting what there is to learn from them."""
        order, shape = self._order, self.subjects.state.position.shape
        kept = Draws(np.zeros((count, *shape)), np.zeros((count, len(self.group.hypers))))
        learned = count if adapts else 0
        by_move = np.zeros((learned, *self.group.moves.knees.shape))
        lessons = Lessons(np.zeros((learned, *shape)), by_move)
        design = self.hierarchy.design(self.covariates)[order]
        model, subjects = GroupModel.of(self.hierarchy), self.subjects[order]
        if adapts:
            self._choose_precision(subjects.state)
        posterior = Posterior(model, self._likelihood, design, self.sites[order], len(order))
        self._work.expect(count * self.thinning)
        for part, schedule in self.calls(count, adapts):
            run_sweeps(
                subjects, self.group, posterior, self._plan, schedule, kept[part], lessons[part]
            )
            kept.positions[part, order] = kept.positions[part].copy()
            self._work.advance((part.stop - part.start) * self.thinning)
        self.subjects[order], lessons.gradients[:, order] = subjects, lessons.gradients.copy()
        return kept, lessons

    def _choose_precision(self, state: State) -> None:
        """Use single precision inside trajectories, if it serves where the subjects now are."""
        rough = self._kernel.rough_gradient(self._likelihood.blocks)
        errors = rough(state.position.T, self._likelihood.blocks)[1:].T - state.gradient
        spreads = (self.sites.precision.diagonal(0, 1, 2) + self._pilot.widths**-2.0) ** -0.5
        is_close = (np.abs(errors) * spreads[self._order] < _ROUGH_ERROR).all()
        chosen = rough if is_close else self._likelihood.function
        self._likelihood = replace(self._likelihood, rough=chosen)

    def _learn(self, count: int, plans: bool) -> None:
        """Run a window of warm-up, and refit every proposal to it; if it `plans`, the steps too."""
        kept, lessons = self._run(count, adapts=True)
        # The first fifth still remembers the proposals before.
        kept, lessons = kept[count // 5 :], lessons[count // 5 :]
        points, gradients = (
            np.ascontiguousarray(each.transpose(1, 2, 0))
            for each in (kept.positions, lessons.gradients)
        )
        gradients, widths = np.nan_to_num(gradients, posinf=0, neginf=0), self._pilot.widths
        curvature = self.sites.regressed_curvature(
            points, gradients, widths, _DRAWS_WORTH_OF_OLD_SITES
        )
        self.sites = Sites.through(points.mean(axis=2), gradients.mean(axis=2), curvature, widths)
        for k in range(len(self.group.move_counts)):
            adaptation.adapt_metric(self.group.moves, k, lessons.group_gradients[:, k])
            adaptation.adapt_knees(self.group.moves, k, kept.hypers)
            if plans:
                adaptation.adapt_steps(self.group.moves, k)
        varying = points[:, : self.hierarchy.varying]
        self._root = adaptation.covariance_root(varying, self._root)
        self.subjects.archive[:] = adaptation.fitted_archive(varying, self._modes, self._root)
        if plans and self.hierarchy.varying:
            self._plan_subjects(varying)

    def _plan_subjects(self, draws: np.ndarray) -> None:
        """The slowest subjects go into the first lanes, where they get further moves."""
        count, steps = len(draws), adaptation.subject_steps(self.subjects.log_step_size)
        jumps = np.diff(draws, axis=2)
        speeds = np.vecdot(jumps, jumps) / (draws.var(axis=2) * draws.shape[2]).clip(1e-300)
        # A subject with several modes may seem quick only because it has stayed in one.
        is_multimodal = (self._modes != self._modes[:, :, :1]).any(axis=(1, 2))
        speeds = speeds.min(axis=1) / np.where(is_multimodal, 2, 1)
        slow, self._is_very_slow = math.ceil(count * _SLOW_SHARE), speeds.min() < _VERY_SLOW
        turns = [Turn(steps, count), Turn(sampler.INDEPENDENCE, count, _INDEPENDENCE_PERIOD)]
        if speeds.min() < _SLOW:
            turns.append(Turn(sampler.INDEPENDENCE, slow))
        if self._is_very_slow:
            turns += [Turn(steps, slow), Turn(sampler.INDEPENDENCE, slow)]
        self._arrange(np.argsort(speeds, kind="stable"), turns)

    def warm_up(self) -> None:
        """Tune the moves, which also takes the chain to where the posterior is."""
        *early, longest, last = adaptation.windows(self.settings.tune or _TUNE)
        for count in early:
            self._learn(count, plans=False)
        self._learn(longest, plans=True)
        if self._is_very_slow:
            # Moves between modes need an archive that has seen them all.
            self._learn(3 * longest, plans=True)
        self._run(last, adapts=True)

    def _keep_first_draws(self) -> float:
        self.subjects.move_counts[:] = self.group.move_counts[:] = 0
        self.draws = self._run(self.settings.draws)[0]
        return self._worst_ess()

    def _worst_ess(self) -> float:
        slowest = self.draws.positions[:, self._order[:WIDTH]].reshape(self.settings.draws, -1)
        return plain_ess(np.hstack([self.draws.hypers, slowest]).T[:, None].copy()).min()

    def sample(self) -> None:
        """Warm up, then go on until this chain holds its share of a good sample."""
        wanted = min(_WANTED_ESS / self.settings.chains, self.settings.draws / 4)
        self.warm_up()
        ess = self._keep_first_draws()
        if ess < wanted / 4 and self.can_double():
            # So slow a chain may have left warm-up too early: those draws count as more of it.
            for _ in range(2):
                self._learn(max(self.settings.draws // 2, _TUNE), plans=True)
            self._run(_SETTLING_SWEEPS, adapts=True)
            ess = self._keep_first_draws()
        # The rest of the budget is left for when the chains are compared.
        while ess < wanted and self.can_double(share=0.25):
            self.double()
            ess = self._worst_ess()

    def double(self) -> None:
        """Run as long again, and keep every other draw."""
        self.draws = Draws(*self.doubled(list(self.draws), list(self._run(self.settings.draws)[0])))
