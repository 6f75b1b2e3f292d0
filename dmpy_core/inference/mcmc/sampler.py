"""What the individual and the hierarchical sampler share: the subjects' part of a sweep."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple, Self

import numpy as np

from dmpy_core.engine.codegen.control import Index, loop, when
from dmpy_core.engine.codegen.random import GENERATOR_WORDS
from dmpy_core.engine.codegen.vector_math import WIDTH
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.routine import Integers, Reals, Struct
from dmpy_core.graph.nodes import Node
from dmpy_core.inference.mcmc.adaptation import SUBJECT_ANGLE, adapted_step_size, learning_rates
from dmpy_core.inference.mcmc.metropolis import State
from dmpy_core.inference.mcmc.subject_moves import (
    Archive,
    Density,
    Normal,
    independence_move,
    split_hmc,
)
from dmpy_core.inference.results.record import SUBJECT_MOVES
from dmpy_core.inference.settings import Settings

INDEPENDENCE = 0  # in place of a number of steps
# Compiled code returns about this often, so that progress shows and Ctrl-C works.
_SECONDS_PER_CALL, _FIRST_SWEEPS_PER_CALL = 0.2, 20


@dataclass(frozen=True)
class Subjects(Struct):
    """All that a lane carries from sweep to sweep."""

    state: State
    generator: Annotated[Reals, GENERATOR_WORDS]
    log_step_size: Reals
    archive: Archive
    move_counts: Annotated[Reals, len(SUBJECT_MOVES), 3]

    @classmethod
    def start(cls, state: State, generators: np.ndarray, archive: Archive) -> Self:
        """With a step size of 1, which suits a posterior that is near its approximation."""
        count = len(generators)
        return cls(
            state, generators, np.zeros(count), archive, np.zeros((count, len(SUBJECT_MOVES), 3))
        )


class Turn(NamedTuple):
    """A move in a sweep: split HMC of so many `steps`, or else `INDEPENDENCE`.

    It is made in the first `lanes` lanes, rounded up to whole blocks, on every `period`th sweep.
    """

    steps: int
    lanes: int
    period: int = 1


@dataclass(frozen=True)
class Plan(Struct):
    """`Turn`s as arrays."""

    steps: Integers
    blocks: Integers
    period: Integers
    largest_log_step: Reals

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> Self:
        """The largest step is that which takes a trajectory through `SUBJECT_ANGLE`."""
        steps, lanes, period = np.array(turns, dtype=np.int64).reshape(-1, 3).T
        largest = np.log(2 * np.tan(SUBJECT_ANGLE / steps.clip(1) / 2))
        return cls(steps, (lanes + WIDTH - 1) // WIDTH, period, largest)


@dataclass(frozen=True)
class Schedule(Struct):
    """One call's sweeps: `thinning` for each draw, counted on from `first`."""

    first: Integers
    thinning: Integers
    learning_rates: Annotated[Reals, "draws"]  # 0 after warm-up

    def sweeps(self, draw: Index) -> Iterator[Index]:
        """A loop over the numbers of the sweeps that lead to a draw."""
        first = self.first + draw * self.thinning
        return loop(first, first + self.thinning)


def move_subjects(
    subjects: Subjects,
    block: Index,
    sweep: Index,
    plan: Plan,
    learning_rate: Node,
    likelihood: Likelihood,
    log_prior: Density,
    approximation: Normal,
    broad: Normal,
) -> None:
    """Make the plan's moves in one block of lanes, in place."""
    log_lik = partial(likelihood.at, block)
    for i in loop(plan.steps.size):
        turn, own = plan[i], subjects[block]
        given = own.generator, own.state, log_lik, log_prior
        with when((block < turn.blocks) & (sweep % turn.period).equals(0)):
            with when(turn.steps):
                subjects.state[block], info = split_hmc(
                    *given, approximation, own.log_step_size, turn.steps
                )
                info.add_to(own.move_counts[0])
                subjects.log_step_size[block] = adapted_step_size(
                    own.log_step_size, info, learning_rate, turn.largest_log_step
                )
            with when(turn.steps.equals(INDEPENDENCE)):
                subjects.state[block], info = independence_move(*given, own.archive, broad)
                info.add_to(own.move_counts[1])


class Sampler:
    """Keeps `settings.draws` draws, and doubles the sweeps between them to go on for longer."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.thinning = settings, 1
        self._sweeps_per_call = float(_FIRST_SWEEPS_PER_CALL)

    def calls(self, draws: int, adapts: bool) -> Iterator[tuple[slice, Schedule]]:
        """Splits a run into calls of compiled code. Where the splits fall changes no number."""
        rates, done = learning_rates(draws) if adapts else np.zeros(draws), 0
        while done < draws:
            count = min(math.ceil(self._sweeps_per_call / self.thinning), draws - done)
            part, started = slice(done, done + count), time.perf_counter()
            yield part, Schedule(done * self.thinning, self.thinning, rates[part])
            seconds = time.perf_counter() - started
            self._sweeps_per_call = count * self.thinning * _SECONDS_PER_CALL / seconds
            done += count

    def can_double(self, share: float = 1) -> bool:
        """Whether a run twice as long stays within this share of `max_sweeps`."""
        return 2 * self.thinning * self.settings.draws <= share * self.settings.max_sweeps

    def doubled(
        self, earlier: Sequence[np.ndarray], later: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """Every other draw (the first axis) of two runs. From now on, thin twice as much."""
        self.thinning *= 2
        return [np.concatenate(pair)[1::2].copy() for pair in zip(earlier, later, strict=True)]
