"""The two moves of the group: Hamiltonian Monte Carlo in two parameterisations, interwoven.

The *centred* move holds the subjects' positions. The *non-centred* move holds their scores under
`Conditional`, so a subject that its data pin down stays, and one that they do not follows the
group, for each parameter by itself (Yu and Meng 2011; Kleppe 2019). Most of its trajectory follows
the subjects' sites, which cost far less than their likelihoods. See docs/sampler.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from dmpy_core.engine.codegen import linalg
from dmpy_core.engine.codegen.arrays import (
    Buffer,
    Variable,
    Vector,
    dot,
    empty,
    stored,
    summed,
    zeros,
)
from dmpy_core.engine.codegen.builder import as_real, in_any_lane, lane_numbers, sum_of_lanes
from dmpy_core.engine.codegen.control import Index, loop, when
from dmpy_core.engine.codegen.random import standard_normal
from dmpy_core.engine.kernel import Likelihood
from dmpy_core.engine.routine import Integers, Reals, Struct
from dmpy_core.graph.functions import exp, expit, log, softplus
from dmpy_core.graph.nodes import Node, apply, where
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

    Where a `knee` k is above 0, the move holds u with SD = k softplus(u / k), in place of the SD's
    log. If the data allow an SD of 0, its log has a long tail and a wall, but u is near normal.
    """

    is_centred: Integers
    steps: Integers
    substeps: Integers  # of each step; see `hmc`
    log_step_size: Reals
    metric_root: Annotated[Reals, "hypers", "hypers"]  # Cholesky factor of the inverse mass matrix
    knees: Annotated[Reals, "hypers"]


def hmc(
    generator: Buffer,
    position: Buffer,
    density: Callable[[Index, Node], tuple[Node, Vector]],
    move: GroupMove,
    first_gradient: Buffer,
    is_learning: Index,
) -> Info:
    """Move `position` along one leapfrog trajectory, and say whether to accept its end.

    The density is a cheap approximation plus a costly remainder, which acts only on whole steps
    (Sexton and Weingarten 1992). `density(substep, weight)` is the log density at `position`, and
    its gradient with the remainder's weighted; substep 0 is the start. If the move `is_learning`,
    the plain gradient there goes into `first_gradient`.
    """
    last, each = move.steps * move.substeps, as_real(move.substeps)
    step_size = jittered(generator, move.log_step_size) / each
    momentum = standard_normal(generator, position.size)
    first_energy, log_density = Variable(0.5 * dot(momentum, momentum)), Variable(0)
    for substep in loop(is_learning * -1, last + 1):
        is_whole = as_real((substep % move.substeps).equals(0))
        log_density.value, gradient = density(
            substep, where(as_real(substep) < 0, 1, is_whole * each)
        )
        with when(substep < 0):
            first_gradient[:] = gradient
        with when(substep.equals(0)):
            first_energy.value -= log_density.value
        with when(substep > -1):
            is_end = as_real(substep.equals(0) + substep.equals(last)) > 0
            force = linalg.transposed_times(move.metric_root, gradient)
            momentum[:] += where(is_end, 0.5, 1) * step_size * force
            with when(substep < last):
                position[:] += step_size * linalg.lower_times(move.metric_root, momentum)
    energy = 0.5 * dot(momentum, momentum) - log_density.value
    return metropolis(generator, first_energy.value - energy)


def _to_log(knee: Node, u: Node) -> Node:
    return log(knee * softplus(u / knee))


def _from_log(knee: Node, log_sd: Node) -> Node:
    return exp(log_sd) + knee * log(-apply("expm1", -exp(log_sd) / knee))


def _log_jacobian(knee: Node, _: Node, u: Node, log_sd: Node) -> Node:
    return -softplus(-u / knee) - log_sd


def _slope_with_jacobian(knee: Node, by_log: Node, u: Node, log_sd: Node) -> Node:
    share = expit(u / knee)
    return (by_log - 1) * share * exp(-log_sd) + (1 - share) / knee


def group_move(
    generator: Buffer,
    hypers: Buffer,
    states: State,
    posterior: Posterior,
    move: GroupMove,
    first_gradient: Buffer,
    is_learning: Index,
) -> Info:
    """Move the hypers, and in a non-centred move the subjects' `states`, in place."""
    (blocks, size), varying = states.position.shape, posterior.model.columns.size
    scores, is_noncentred = empty(blocks, varying), move.is_centred.equals(0)
    proposals = State(empty(blocks, size), empty(blocks), empty(blocks, size))

    def of_sds(function: Callable[..., Node], plain: Vector, *others: Vector) -> Buffer:
        """`function` of the knee and of each vector's number, where there is a knee."""

        def element(knee: Node, *numbers: Node) -> Node:
            return where(knee > 0, function(knee, *numbers), numbers[0])

        return stored(Vector.map(element, move.knees, plain, *others))

    point = of_sds(_from_log, hypers)
    proposed = empty(hypers.size)

    def centred(group: Group, block: Index, weight: Node) -> Node:
        design, by_mean = posterior.design[block], zeros(size)
        offsets = stored(states.position[block, :varying] - group.mean(design, size)[:varying])
        log_density, by_mean[:varying] = group.log_density(offsets)
        group.add_subject(design, offsets, by_mean, weight)
        return log_density

    def noncentred(group: Group, block: Index, weight: Node, substep: Index, share: Node) -> Node:
        site = posterior.sites[block]
        given = Conditional(group, posterior.design[block], site)
        with when(substep < 1):
            proposals[block], scores[block] = states[block], given.scores(states.position[block])
        offsets = given.offsets(scores[block])
        position = given.position(offsets)
        with when((substep > 0) & (substep % move.substeps).equals(0)):
            is_rough = substep < move.steps * move.substeps
            proposals[block] = State(position, *posterior.likelihood.at(block, position, is_rough))
        by_site = stored(Vector(size, lambda i: site.shift[i] - dot(site.precision[i], position)))
        gradient = stored(by_site + share * (proposals.gradient[block] - by_site))
        log_density, scaled = given.log_density(offsets)
        given.add_gradient(scores[block], offsets, scaled, gradient, weight)
        return log_density + proposals.log_lik[block]

    def density(substep: Index, share: Node) -> tuple[Node, Vector]:
        proposed[:] = of_sds(_to_log, point)
        group, total = Group(posterior.model, proposed), Variable(0)
        for block in loop(blocks):
            weight = where(lane_numbers(block) < as_real(posterior.count), 1, 0)
            with when(move.is_centred):
                total.value += weight * centred(group, block, weight)
            with when(is_noncentred):
                total.value += weight * noncentred(group, block, weight, substep, share)
        log_jacobians = of_sds(_log_jacobian, zeros(hypers.size), point, proposed)
        total_jacobian = summed(log_jacobians[i] for i in loop(hypers.size))
        gradient = of_sds(_slope_with_jacobian, group.gradient(sum_of_lanes), point, proposed)
        return group.log_prior + sum_of_lanes(total.value) + total_jacobian, gradient

    info = hmc(generator, point, density, move, first_gradient, is_learning)
    with when(in_any_lane(info.is_accepted)):
        hypers[:] = proposed
        with when(is_noncentred):
            states[:] = proposals
    return info
