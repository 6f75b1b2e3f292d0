"""Climbs from many starting points at once, a lane each, by BFGS."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dmpy_core.engine.compiler import Compiled, Tape, built_once
from dmpy_core.engine.kernel import Kernel, point_leaves
from dmpy_core.engine.program import WIDTH, Blocks
from dmpy_core.graph.derivatives import gradient
from dmpy_core.graph.functions import all_of, is_finite, maximum, minimum
from dmpy_core.graph.nodes import Node, compute, where
from dmpy_core.inference.algebra import choose, dot, lane, shared, stage, vector

_TICKS = 12
_REDRAWS = 30


@dataclass(frozen=True)
class Objective:
    """The log-likelihood plus `penalty`, a graph of the point leaves and perhaps other lanes."""

    kernel: Kernel
    penalty: Node
    widths: np.ndarray  # of the region worth searching, in each coordinate

    def at(self, blocks: Blocks, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and its gradient, for points of shape (coordinates, lanes)."""
        value, slope = self.kernel.log_lik_and_gradient(blocks, points)
        leaves = point_leaves(len(points))
        extra = compute(
            [self.penalty, *gradient(self.penalty, leaves)], dict(zip(leaves, points, strict=True))
        )
        for row, part in zip([value, *slope], extra, strict=True):
            row += part
        return value, slope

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


def stratified(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A Latin hypercube of shape (size, count) in the unit interval."""
    return (
        rng.permuted(np.tile(np.arange(count), (size, 1)), axis=1) + rng.random((size, count))
    ) / count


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
    blocks = kernel.blocks(np.repeat(subjects, starts))
    points = np.full((size, blocks.lanes), np.nan)
    is_wanted = np.ones(blocks.lanes, dtype=bool)
    for each in candidates[:_REDRAWS]:
        spread = np.broadcast_to(each.reshape(size, -1, starts), (size, len(subjects), starts))
        points = np.where(is_wanted, spread.reshape(size, -1), points)
        is_wanted = ~np.isfinite(kernel.log_lik(blocks, points))
        if not is_wanted.any():
            break
    zeros, inverse = np.zeros_like(points), np.diag(objective.widths**2).reshape(-1, 1)
    state = {
        "point": points,
        "position": points.copy(),
        "value": np.full((1, blocks.lanes), -np.inf),
        "slope": zeros,
        "direction": zeros.copy(),
        "inverse": np.tile(inverse, blocks.lanes),
        "length": np.ones((1, blocks.lanes)),
        "calm": np.where(is_wanted, 2.0, 0.0)[None],
        "point_log_lik": np.empty((1, blocks.lanes)),
        "point_gradient": np.empty_like(points),
    }
    settings = {"widths": objective.widths.astype(float), "tolerance": np.array([tolerance])}
    step = _bfgs_step(objective.penalty, size)
    for _ in range(0, most_steps, _TICKS):
        active = np.flatnonzero((state["calm"].reshape(-1, WIDTH) < 2).any(axis=1))
        if not len(active):
            break
        lanes = (active[:, None] * WIDTH + np.arange(WIDTH)).ravel()
        part = {name: array.take(lanes, axis=1) for name, array in state.items()}
        arrays = {**part, **settings, "blocks": blocks.select(active)}
        Tape([(kernel.gradient, arrays), (step, arrays)], len(lanes)).run(_TICKS)
        for name, array in part.items():
            state[name][:, lanes] = array
    values = state["value"].reshape(len(subjects), starts)
    order = np.argsort(-values, axis=1, kind="stable")
    ends = state["position"].reshape(size, len(subjects), starts)
    return Optima(np.take_along_axis(ends, order[None], 2), np.take_along_axis(values, order, 1))


@built_once
def _bfgs_step(penalty: Node, size: int) -> Compiled:
    """Takes or halves the step just tried, and sets the next point to try."""
    point, position = lane("point", size), lane("position", size)
    value, slope, length = lane("value"), lane("slope", size), lane("length")
    direction, inverse, calm = lane("direction", size), lane("inverse", size, size), lane("calm")
    new_value = lane("point_log_lik") + penalty
    new_slope = lane("point_gradient", size) + vector(gradient(penalty, list(point)))
    is_running = calm < 2
    is_enough = new_value >= value + 1e-4 * length * dot(slope, direction)
    is_taken = is_running & is_enough & all_of(map(is_finite, [new_value, *new_slope]))

    moved, bent = point - position, slope - new_slope
    bend, pulled = dot(moved, bent), inverse @ bent
    scaled = moved * (1 / bend)
    mixed = np.outer(scaled, pulled)
    updated = inverse - (mixed + mixed.T) + np.outer(scaled, scaled) * (bend + dot(bent, pulled))
    # Where the surface does not curve down, there is room for longer steps.
    inverse = choose(is_taken, choose(bend > 1e-14, updated, inverse * 3), inverse)
    gained = new_value - value
    position, slope = choose(is_taken, point, position), choose(is_taken, new_slope, slope)
    direction = inverse @ slope
    reach = reduce(maximum, np.abs(direction / shared("widths", size)))
    length = where(is_taken, minimum(1 / reach, 1), 0.25 * length)
    is_flat = maximum(dot(slope, direction), gained) < shared("tolerance")
    calm = where(is_taken, where(is_flat, calm + 1, 0), where(length * reach > 1e-11, calm, 2))
    return stage(
        {
            "point": position + direction * where(is_running, length, 0),
            "position": position,
            "value": where(is_taken, new_value, value),
            "slope": slope,
            "direction": direction,
            "inverse": inverse,
            "length": length,
            "calm": calm,
        }
    )
