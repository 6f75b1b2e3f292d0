"""Replicated data for given parameter values: one step ahead, and in closed loop."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import by_subject, explain, in_pieces
from dmpy_core.graph.nodes import Node, compute, leaf
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.inputs import Trials
from dmpy_core.language.likelihoods.base import Likelihood, NumpyDraw
from dmpy_core.simulation.scenario import AnyTask, make_scenario
from dmpy_core.simulation.simulator import Simulator, join_replicates


class Replicates(NamedTuple):
    """Columns as (draws, rows), in grouped order and under the data's own names.

    A model can break down on some values, as an HGF does. `is_broken` (subjects, draws) says
    where, and `reason` describes the first case.
    """

    columns: dict[str, np.ndarray]
    is_broken: np.ndarray
    reason: str


def scored_rows(space: ParameterSpace) -> dict[str, np.ndarray]:
    """For each response, whether it is scored on each row, in grouped order."""
    responses, anywhere = space.traced.responses, np.zeros((space.size, len(space.subjects), 1))
    parts = by_subject(
        space.kernel, [response.family.is_scored for response in responses], anywhere
    )
    flags = np.concatenate([values[..., 0] > 0 for _, values in parts], axis=1)
    return {response.name: row for response, row in zip(responses, flags, strict=True)}


class _ArrayNoise:
    """Random numbers for a draw, as leaves whose `values` are arrays from a NumPy generator."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> None:
        self._rng, self._shape = rng, shape
        self.values: dict[Node, np.ndarray] = {}

    def leaf_of(self, values: np.ndarray) -> Node:
        new = leaf("array", len(self.values))
        self.values[new] = values
        return new

    def uniform(self) -> Node:
        return self.leaf_of(self._rng.random(self._shape))

    def normal(self) -> Node:
        return self.leaf_of(self._rng.standard_normal(self._shape))


def _drawn(
    likelihood: Likelihood, inputs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Responses as (columns, trials, draws), and for each draw whether all of them are valid.

    `inputs` holds the values of `likelihood.inputs`, as (inputs, trials, draws).
    """
    noise = _ArrayNoise(rng, inputs.shape[1:])
    given, count = [noise.leaf_of(each) for each in inputs], len(likelihood.prediction)
    quantities = dict(zip(likelihood.quantities, given[count:], strict=True))
    likelihood = replace(likelihood, prediction=given[:count], quantities=quantities)
    draw = likelihood.draw(noise)
    if isinstance(draw, NumpyDraw):
        draw = [noise.leaf_of(each) for each in draw.run(compute(draw.arguments, noise.values))]
    *drawn, is_valid = np.broadcast_arrays(
        *compute([*draw, likelihood.can_draw(draw)], noise.values)
    )
    return np.array(drawn), is_valid.all(axis=0)


def one_step(space: ParameterSpace, positions: np.ndarray, rng: np.random.Generator) -> Replicates:
    """Each response drawn after the recorded history.

    `positions` is (coordinates, subjects, draws).
    """
    trials, columns = space.trials, {}
    is_broken, reason = np.zeros(positions.shape[1:], dtype=bool), ""
    for likelihood in space.traced.likelihoods:
        recorded = np.array([trials.numbers(name) for name in likelihood.columns])
        replicated = np.repeat(recorded[:, None], positions.shape[2], axis=1)
        roots = [likelihood.is_scored, *likelihood.inputs]
        for subject, first, values in in_pieces(space.kernel, roots, positions):
            rows, draws = np.flatnonzero(values[0, :, 0]), slice(first, first + values.shape[2])
            drawn, is_valid = _drawn(likelihood, values[1:, rows], rng)
            replicated[:, draws, trials.starts[subject] + rows] = drawn.mT
            is_broken[subject, draws] |= ~is_valid
            if is_broken[subject].any() and not reason:
                point = positions[:, subject, is_broken[subject].argmax()]
                reason = str(explain(space.kernel, subject, point))
        for name, values in zip(likelihood.columns, replicated, strict=True):
            columns[str(trials.column(name).name)] = values
    return Replicates(columns, is_broken, reason)


def closed_loop(
    space: ParameterSpace,
    design: pd.DataFrame,
    positions: np.ndarray,
    task: AnyTask,
    rng: np.random.Generator,
    keep: Collection[str],
) -> Replicates:
    """The model's own play of a design that has the space's rows.

    `positions` is (coordinates, subjects, draws), and `keep` is as in `dm.simulate`.
    """
    trials, seed = space.trials, int(rng.integers(2**62))
    scenario = make_scenario(space.traced, Trials.of(design), task, seed, keep)
    own = {n: space.bounds(n).to_natural(positions[space.rows(n)[0]]) for n in space.effects}
    natural = [space.traced.convert(name, own.__getitem__) for name in own]
    points = np.reshape(natural, (len(natural), *positions.shape[1:]))
    varying = [name for name, effects in space.effects.items() if effects.within]
    varying += [name for name in space.traced.powers if varying and name not in varying]
    # Values that vary by row are columns of the design, so each such draw is played by itself.
    together = 1 if varying else points.shape[2]
    runs, broken, reason = [], [], ""
    for first in range(0, points.shape[2], together):
        values = space.row_values(positions[..., first]) if varying else {}
        simulator = Simulator(scenario, {n: values[n][trials.rows] for n in varying}, tolerant=True)
        runs.append(simulator.run(points[..., first : first + together], seed, first))
        broken.append(np.logical_or.reduceat(simulator.is_broken, trials.starts, axis=1))
        reason = reason or simulator.reason
    columns = {
        find_column(map(str, design.columns), name) or name: values[:, trials.rows]
        for name, values in join_replicates(runs).items()
    }
    return Replicates(columns, np.concatenate(broken).T, reason)
