"""The two moves of the group: Hamiltonian Monte Carlo in two parameterisations, interwoven.

The *centred* move holds the subjects' positions. The *non-centred* move holds their scores under
`Conditional`, so a subject that its data pin down stays, and one that they do not follows the
group, for each parameter by itself (Yu and Meng 2011; Kleppe 2019). See docs/sampler.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from dmpy_core.engine.codegen import linalg
from dmpy_core.engine.codegen.arrays import Buffer, Variable, Vector, dot, empty, stored, zeros
from dmpy_core.engine.codegen.builder import as_real, in_any_lane, lane_numbers, sum_of_lanes
from dmpy_core.engine.codegen.control import Index, loop, when
from dmpy_core.engine.codegen.random import standard_normal
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.routine import Integers, Reals, Struct
from dmpy_core.graph.functions import exp, log
from dmpy_core.graph.nodes import Node, where
from dmpy_core.inference.conditional import Conditional, Group, GroupModel
from dmpy_core.inference.mcmc.metropolis import Info, State, jittered, metropolis
from dmpy_core.inference.sites import Sites


@dataclass(frozen=True)
class Posterior(Struct):
    """What the moves of a hierarchy read and never change. `count` is the number of subjects."""

    model: GroupModel
    likelihood: Likelihood
    design: Annotated[Reals, "lanes", "hypers"]
    sites: Annotated[Sites, "lanes"]
    count: Integers


@dataclass(frozen=True)
class GroupMove(Struct):
    """The settings of one move.

    Where `is_signed` is 1, the move holds an SD as a number of either sign, in place of its log.
    If the data allow an SD of 0 its log has a long tail, but the signed number is near normal.
    """

    is_centred: Integers
    steps: Integers
    log_step_size: Reals
    metric_root: Annotated[Reals, "hypers", "hypers"]  # Cholesky factor of the inverse mass matrix
    is_signed: Annotated[Reals, "hypers"]
    signs: Annotated[Reals, "hypers"]  # of those numbers, now


def hmc(
    generator: Buffer,
    position: Buffer,
    density: Callable[[Index], tuple[Node, Vector]],
    move: GroupMove,
    first_gradient: Buffer,
) -> Info:
    """Move `position` along one leapfrog trajectory, and say whether to accept its end.

    `density(step)` is the log density and gradient at `position`; step 0 is the start.
    """
    step_size = jittered(generator, move.log_step_size)
    momentum = standard_normal(generator, position.size)
    first_energy, log_density = Variable(0.5 * dot(momentum, momentum)), Variable(0)
    for step in loop(move.steps + 1):
        log_density.value, gradient = density(step)
        with when(step.equals(0)):
            first_energy.value -= log_density.value
            first_gradient[:] = gradient
        is_end = as_real(step.equals(0) + step.equals(move.steps)) > 0
        momentum[:] += (
            where(is_end, 0.5, 1) * step_size * linalg.transposed_times(move.metric_root, gradient)
        )
        with when(step < move.steps):
            position[:] += step_size * linalg.lower_times(move.metric_root, momentum)
    energy = 0.5 * dot(momentum, momentum) - log_density.value
    return metropolis(generator, first_energy.value - energy)


def group_move(
    generator: Buffer,
    hypers: Buffer,
    states: State,
    posterior: Posterior,
    move: GroupMove,
    first_gradient: Buffer,
) -> Info:
    """Move the hypers, and in a non-centred move the subjects' `states`, in place."""
    (blocks, size), varying = states.position.shape, posterior.model.columns.size
    scores, is_noncentred = empty(blocks, varying), move.is_centred.equals(0)
    proposals = State(empty(blocks, size), empty(blocks), empty(blocks, size))

    def if_signed(function: Callable[[Node, Node], Node], plain: Vector, other: Vector) -> Buffer:
        def element(is_signed: Node, x: Node, y: Node) -> Node:
            return where(is_signed, function(x, y), x)

        return stored(Vector.map(element, move.is_signed, plain, other))

    point = if_signed(lambda log_sd, sign: sign * exp(log_sd), hypers, move.signs)
    proposed = empty(hypers.size)

    def centred(group: Group, block: Index, weight: Node) -> Node:
        design, by_mean = posterior.design[block], zeros(size)
        offsets = stored(states.position[block, :varying] - group.mean(design, size)[:varying])
        log_density, by_mean[:varying] = group.log_density(offsets)
        group.add_subject(design, offsets, by_mean, weight)
        return log_density

    def noncentred(group: Group, block: Index, weight: Node, step: Index) -> Node:
        given = Conditional(group, posterior.design[block], posterior.sites[block])
        with when(step.equals(0)):
            proposals[block], scores[block] = states[block], given.scores(states.position[block])
        offsets = given.offsets(scores[block])
        with when(step):
            position = given.position(offsets)
            proposals[block] = State(position, *posterior.likelihood.at(block, position))
        log_density, scaled = given.log_density(offsets)
        given.add_gradient(scores[block], offsets, scaled, proposals.gradient[block], weight)
        return log_density + proposals.log_lik[block]

    def density(step: Index) -> tuple[Node, Vector]:
        proposed[:] = if_signed(lambda sd, _: log(abs(sd)), point, point)
        group, total = Group(posterior.model, proposed), Variable(0)
        for block in loop(blocks):
            weight = where(lane_numbers(block) < as_real(posterior.count), 1, 0)
            with when(move.is_centred):
                total.value += weight * centred(group, block, weight)
            with when(is_noncentred):
                total.value += weight * noncentred(group, block, weight, step)
        # The Jacobian from a signed SD to its log is 1 / |SD|.
        gradient = if_signed(
            lambda by_log, sd: (by_log - 1) / sd, group.gradient(sum_of_lanes), point
        )
        return group.log_prior + sum_of_lanes(total.value) - dot(move.is_signed, proposed), gradient

    info = hmc(generator, point, density, move, first_gradient)
    with when(in_any_lane(info.is_accepted)):
        hypers[:] = proposed
        move.signs[:] = Vector.map(lambda x: where(x < 0, -1, 1), point)
        with when(is_noncentred):
            states[:] = proposals
    return info
