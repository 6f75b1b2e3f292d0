"""Climbs from many starting points at once, a lane each, by BFGS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dmpy_core.engine.codegen.arrays import Buffer, Variable, Vector, dot, stored, zeros
from dmpy_core.engine.codegen.builder import in_any_lane
from dmpy_core.engine.codegen.control import loop, when
from dmpy_core.engine.compiler import Compiled, with_gradient
from dmpy_core.engine.kernel import Kernel, Likelihood
from dmpy_core.engine.program import Blocks
from dmpy_core.engine.routine import Function, Integers, Reals, Routine, call
from dmpy_core.graph.functions import is_finite, maximum, minimum
from dmpy_core.graph.nodes import Node, where

_SUFFICIENT_RISE = 1e-4  # Armijo's condition: the share of the rise that the slope promised
_BACKTRACKING = 0.25
_SMALLEST_STEP = 1e-11  # in widths
_FLAT_STEPS = 2  # in a row, for a lane to stop
# Optima count as one if they are this near, in widths; and for nothing if so far below the best.
_SAME_OPTIMUM, _NEGLIGIBLE, _OPTIMA_KEPT = 0.3, 15, 4


@dataclass(frozen=True)
class Objective:
    """The log-likelihood plus `penalty`, a graph of the point leaves."""

    kernel: Kernel
    penalty: Node
    widths: np.ndarray  # of the region worth searching, in each coordinate

    @property
    def compiled(self) -> Compiled:
        """The penalty and its gradient, as a program."""
        return with_gradient(self.penalty, self.kernel.size)

    def at(self, blocks: Blocks, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and its gradient, for points of shape (coordinates, lanes)."""
        with np.errstate(invalid="ignore"):
            outputs = self.kernel.compiled(blocks, True)(points, blocks) + self.compiled(points)
        return outputs[0], outputs[1:]

    def curvature(
        self, subjects: np.ndarray, points: np.ndarray, steps: np.ndarray | None = None
    ) -> np.ndarray:
        """Minus the Hessian, as (subjects, coordinates, coordinates), from differences."""
        blocks, size = self.kernel.blocks(subjects), len(points)
        steps = 1e-5 * self.widths[:, None] if steps is None else steps
        result = np.empty((len(subjects), size, size))
        for row, axis in enumerate(np.eye(size)[:, :, None]):
            below, above = (self.at(blocks, points + s * axis * steps)[1] for s in (-1, 1))
            result[:, row] = ((below - above) / (2 * steps[row])).T
        return (result + result.mT) / 2


@dataclass(frozen=True)
class Optima:
    """Where each start ended, best first: (coordinates, subjects, starts), (subjects, starts)."""

    points: np.ndarray
    values: np.ndarray

    def select(self, subjects: np.ndarray) -> "Optima":
        """Those of some subjects."""
        return Optima(self.points[:, subjects], self.values[subjects])

    def distinct(self, widths: np.ndarray) -> np.ndarray:
        """Each subject's best few different optima, as (subjects, coordinates, optima)."""
        points = self.points.transpose(1, 0, 2)
        gaps = np.abs(points[..., None] - points[..., None, :]) / widths[:, None, None]
        is_repeat = np.tril(gaps.max(axis=1) < _SAME_OPTIMUM, -1).any(axis=2)
        is_useless = is_repeat | ~(self.values > self.values[:, :1] - _NEGLIGIBLE)
        best = np.argsort(is_useless, axis=1, kind="stable")[:, :_OPTIMA_KEPT]
        best = np.where(np.take_along_axis(is_useless, best, 1), 0, best)
        return np.take_along_axis(points, best[:, None], 2)

    def chosen(self, uniforms: np.ndarray) -> np.ndarray:
        """An optimum for each of (subjects, chains) uniform draws, the higher ones more often."""
        weights = np.cumsum(np.exp(self.values - self.values[:, :1]), axis=1)
        chosen = (weights[:, None] < (uniforms * weights[:, -1:])[..., None]).sum(axis=2)
        return np.take_along_axis(self.points, chosen[None], 2)


def climb(
    objective: Objective,
    subjects: np.ndarray,
    candidates: Sequence[np.ndarray],
    tolerance: float = 1e-8,
    most_steps: int = 400,
) -> Optima:
    """Maximise for each subject. Later `candidates` replace starts with no finite likelihood.

    Each is (coordinates, starts) or (coordinates, subjects, starts); starts fill whole blocks.
    """
    kernel, size, starts = objective.kernel, objective.kernel.size, candidates[0].shape[-1]
    likelihood = kernel.likelihood(np.repeat(subjects, starts))
    points = np.full((size, len(subjects) * starts), np.nan)
    is_wanted = np.ones(points.shape[1], dtype=bool)
    for each in candidates:
        spread = np.broadcast_to(each.reshape(size, -1, starts), (size, len(subjects), starts))
        points = np.where(is_wanted, spread.reshape(size, -1), points)
        is_wanted = ~np.isfinite(kernel.log_lik(likelihood.blocks, points))
        if not is_wanted.any():
            break
    values, widths = np.zeros(points.shape[1]), objective.widths.astype(float)
    _bfgs(points.T, values, likelihood, objective.compiled, widths, tolerance, most_steps)
    ends, values = points.reshape(size, -1, starts), values.reshape(-1, starts)
    order = np.argsort(-values, axis=1, kind="stable")
    return Optima(np.take_along_axis(ends, order[None], 2), np.take_along_axis(values, order, 1))


@Routine
def _bfgs(
    positions: Annotated[Reals, "lanes", "size"],
    values: Annotated[Reals, "lanes"],
    likelihood: Likelihood,
    penalty: Annotated[Function, "size"],
    widths: Annotated[Reals, "size"],
    tolerance: Reals,
    most_steps: Integers,
) -> None:
    """Move each position to a maximum, and fill in its value: -inf if it had none to start with."""
    size = widths.size
    for block in loop(positions.size):
        position, point = positions[block], stored(positions[block])
        slope, direction, inverse = zeros(size), zeros(size), zeros(size, size)
        for i in loop(size):
            inverse[i, i] = widths[i] * widths[i]
        value, length, flat_steps = Variable(-np.inf), Variable(1), Variable(0)
        for _ in loop(most_steps):
            is_running = flat_steps.value < _FLAT_STEPS
            with when(in_any_lane(is_running)):
                (log_lik, by_data), (extra, by_prior) = (
                    likelihood.at(block, point),
                    call(penalty, point),
                )
                new_slope, rise = stored(by_data + by_prior), log_lik + extra - value.value
                is_enough = rise >= _SUFFICIENT_RISE * length.value * dot(slope, direction)
                is_taken = (
                    is_running & is_enough & is_finite(log_lik + extra + dot(new_slope, widths))
                )
                _update_inverse(
                    inverse, stored(point - position), stored(slope - new_slope), is_taken
                )
                position[:] = Vector.map(where, is_taken, point, position)
                slope[:] = Vector.map(where, is_taken, new_slope, slope)
                value.value = where(is_taken, log_lik + extra, value.value)

                # A step that was refused is tried again shorter. None goes further than a width.
                reach = Variable(0)
                for i in loop(size):
                    direction[i] = dot(inverse[i], slope)
                    reach.value = maximum(reach.value, abs(direction[i] / widths[i]))
                shorter = _BACKTRACKING * length.value
                length.value = where(is_taken, minimum(1 / reach.value, 1), shorter)
                is_flat = maximum(dot(slope, direction), rise) < tolerance
                can_shorten = length.value * reach.value > _SMALLEST_STEP
                flat_steps.value = where(
                    is_taken,
                    where(is_flat, flat_steps.value + 1, 0),
                    where(can_shorten, flat_steps.value, _FLAT_STEPS),
                )
                point[:] = position + direction * where(is_running, length.value, 0)
        values[block] = value.value


def _update_inverse(inverse: Buffer, step: Buffer, fall: Buffer, is_taken: Node) -> None:
    """BFGS's update of the inverse curvature, after a step along which the slope fell so much."""
    product = stored(Vector(step.size, lambda i: dot(inverse[i], fall)))
    curvature = dot(step, fall)
    scaled, weight = stored(step * (1 / curvature)), curvature + dot(fall, product)
    for i in loop(step.size):
        for j in loop(step.size):
            mixed = scaled[i] * product[j] + scaled[j] * product[i]
            updated = inverse[i, j] - mixed + scaled[i] * scaled[j] * weight
            # Where the surface does not curve down, there is room for longer steps.
            updated = where(curvature > 1e-14, updated, 3 * inverse[i, j])
            inverse[i, j] = where(is_taken, updated, inverse[i, j])
