"""The two moves of a subject. Each lane accepts or refuses by itself; see docs/sampler.md.

Both move the first `varying` coordinates, and leave any that subjects share.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from dmpy_core.engine.codegen import linalg
from dmpy_core.engine.codegen.arrays import Buffer, Variable, Vector, dot, stored, summed
from dmpy_core.engine.codegen.builder import as_real
from dmpy_core.engine.codegen.control import Index, Whole, loop
from dmpy_core.engine.codegen.random import standard_normal, uniform
from dmpy_core.engine.routine import Reals, Struct
from dmpy_core.graph.functions import exp, floor, log, softplus
from dmpy_core.graph.nodes import ZERO, Node, equal, where
from dmpy_core.inference.mcmc.metropolis import Info, State, jittered, metropolis

# Enough points to cover a few modes; each costs an exponential in every proposal's density.
ARCHIVE_POINTS = 20
# The share of independence proposals from the prior, which finds modes that warm-up missed.
PRIOR_SHARE = 0.25

type Density = Callable[[Buffer], tuple[Node, Vector]]  # a log density and its gradient
type LogLikelihood = Callable[[Buffer, Whole], tuple[Node, Vector]]  # as `Likelihood.at`


@dataclass(frozen=True)
class Normal(Struct):
    """A normal distribution. `factor` is the Cholesky factor of its precision."""

    centre: Annotated[Reals, "varying"]
    factor: Annotated[Reals, "varying", "varying"]

    @classmethod
    def of(cls, centre: np.ndarray, root: np.ndarray) -> Self:
        """From NumPy arrays, where `root` @ `root`.T is the covariance."""
        upper = np.linalg.qr(np.linalg.inv(root), mode="r")
        return cls(np.array(centre), upper.mT * np.sign(upper.diagonal(0, -2, -1))[..., None, :])

    def scores(self, position: Vector) -> Buffer:
        """The position in coordinates where this distribution is standard."""
        return linalg.transposed_times(self.factor, position - self.centre)

    def position(self, scores: Vector) -> Vector:
        """The reverse of `scores`."""
        return self.centre + linalg.solve_transposed(self.factor, scores)

    def density(self, position: Buffer) -> tuple[Node, Vector]:
        """As a `Density`, up to a constant."""
        scores = self.scores(position)
        return -0.5 * dot(scores, scores), -linalg.lower_times(self.factor, scores)


@dataclass(frozen=True)
class Archive(Struct):
    """A kernel density: copies of the normal `kernel`, moved by `points` in its own scores."""

    kernel: Normal
    points: Annotated[Reals, ARCHIVE_POINTS, "varying"]


def split_hmc(
    generator: Buffer,
    state: State,
    log_lik: LogLikelihood,
    log_prior: Density,
    approximation: Normal,
    log_step_size: Node,
    steps: Index,
) -> tuple[State, Info]:
    """Hamiltonian Monte Carlo that integrates a normal `approximation` of the posterior exactly.

    In the approximation's scores that is a rotation. The rest of the posterior acts on the
    momentum before and after (Shahbaba, Lan, Johnson and Neal 2014). Between the trajectory's
    ends, a rough gradient serves.
    """
    varying = approximation.centre.size
    half_step = 0.5 * jittered(generator, log_step_size)
    # The angle turned is twice the arctangent of the half step.
    cos, sin = (x / (1 + half_step * half_step) for x in (1 - half_step * half_step, 2 * half_step))
    position, gradient = stored(state.position), stored(state.gradient)
    scores, momentum = approximation.scores(position[:varying]), standard_normal(generator, varying)
    likelihood = Variable(state.log_lik)

    def potential_and_force() -> tuple[Node, Vector]:
        prior, prior_gradient = log_prior(position[:varying])
        force = (
            linalg.solve_lower(approximation.factor, gradient[:varying] + prior_gradient) + scores
        )
        return -likelihood.value - prior, force

    first_potential, first_force = potential_and_force()
    first_energy = first_potential + 0.5 * dot(momentum, momentum)
    potential, force = Variable(first_potential), stored(first_force)
    for step in loop(steps):
        for i in loop(varying):
            score, pushed = scores[i], momentum[i] + half_step * force[i]
            scores[i], momentum[i] = score * cos + pushed * sin, pushed * cos - score * sin
        position[:varying] = approximation.position(scores)
        likelihood.value, gradient[:] = log_lik(position, step + 1 < steps)
        potential.value, force[:] = potential_and_force()
        momentum[:] += half_step * force
    info = metropolis(generator, first_energy - potential.value - 0.5 * dot(momentum, momentum))
    return state.replaced(info.is_accepted, State(position, likelihood.value, gradient)), info


def independence_move(
    generator: Buffer,
    state: State,
    log_lik: LogLikelihood,
    log_prior: Density,
    archive: Archive,
    broad: Normal,
) -> tuple[State, Info]:
    """A proposal that ignores where the subject is, and so crosses between modes.

    It comes from the archive or from `broad`, which is the prior or a normal that covers it.
    """
    varying = broad.centre.size
    noise = standard_normal(generator, varying)
    # Below 0 for the prior, and otherwise the number of a point.
    which = floor((uniform(generator) - PRIOR_SHARE) * (ARCHIVE_POINTS / (1 - PRIOR_SHARE)))
    shifted = stored(noise)
    for k in loop(ARCHIVE_POINTS):
        shifted[:] += archive.points[k] * equal(which, as_real(k))
    position = stored(state.position)
    position[:varying] = Vector.map(
        where, which < 0, broad.position(noise), archive.kernel.position(shifted)
    )
    proposal = State(position, *log_lik(position, 0))
    odds = linalg.log_determinant(archive.kernel.factor) - linalg.log_determinant(broad.factor)
    odds += math.log((1 - PRIOR_SHARE) / (PRIOR_SHARE * ARCHIVE_POINTS))

    def log_weight(at: State) -> Node:
        """The posterior over the proposal's density, up to a constant."""
        scores, standard = (x.scores(at.position[:varying]) for x in (archive.kernel, broad))

        def kernel(k: Index) -> Node:
            gap = archive.points[k] - scores
            return exp(-0.5 * dot(gap, gap))

        from_broad = -0.5 * dot(standard, standard)
        from_archive = log(summed(kernel(k) for k in loop(ARCHIVE_POINTS))) + odds
        log_proposal = from_broad + softplus(from_archive - from_broad)
        return at.log_lik + log_prior(at.position[:varying])[0] - log_proposal

    info = metropolis(generator, log_weight(proposal) - log_weight(state))
    return state.replaced(info.is_accepted, proposal), info._replace(is_divergent=ZERO)
