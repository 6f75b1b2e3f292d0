"""Replicated data for given parameter values: one step ahead, and in closed loop."""

from collections.abc import Collection, Mapping
from typing import NamedTuple, override

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import by_subject, explain
from dmpy_core.graph.nodes import Node
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.inputs import Trials
from dmpy_core.language.responses import TracedResponse
from dmpy_core.simulation.running import Simulator
from dmpy_core.simulation.scenario import AnyTask, Scenario, settle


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
    parts = by_subject(space.kernel, [response.is_scored for response in responses], anywhere)
    flags = np.concatenate([values[..., 0] > 0 for _, values in parts], axis=1)
    return {response.name: row for response, row in zip(responses, flags, strict=True)}


def _ingredients(response: TracedResponse) -> list[Node]:
    if response.likelihood == "beta":
        return list(response.beta_shapes())
    first = response.prediction[0]
    special = {"bernoulli": [1 - first, first], "normal": [first, response.noise]}
    return special.get(response.likelihood, list(response.prediction))


def _drawn(response: TracedResponse, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if response.options:
        edges = np.cumsum(values, axis=0)
        return (rng.random(values.shape[1:]) * edges[-1] >= edges[:-1]).sum(axis=0)
    if response.likelihood == "normal":
        return values[0] + values[1] * rng.standard_normal(values.shape[1:])
    return response.lower + (response.upper - response.lower) * rng.beta(*values.clip(1e-300))


def one_step(space: ParameterSpace, positions: np.ndarray, rng: np.random.Generator) -> Replicates:
    """Each response drawn from its prediction after the recorded history."""
    trials, columns = space.trials, {}
    is_broken, reason = np.zeros(positions.shape[1:], dtype=bool), ""
    for response in space.traced.responses:
        drawn = np.tile(trials.numbers(response.name), (positions.shape[2], 1))
        roots = [response.is_scored, *_ingredients(response)]
        for subject, values in by_subject(space.kernel, roots, positions):
            rows = np.flatnonzero(values[0, :, 0])
            ingredients = values[1:, rows]
            is_broken[subject] |= ~np.isfinite(ingredients).all(axis=(0, 1))
            if is_broken[subject].any() and not reason:
                point = positions[:, subject, is_broken[subject].argmax()]
                reason = str(explain(space.kernel, subject, point))
            ingredients[..., is_broken[subject]] = 1
            drawn[:, trials.starts[subject] + rows] = _drawn(response, ingredients, rng).T
        columns[str(trials.column(response.name).name)] = drawn
    return Replicates(columns, is_broken, reason)


class _Persevering(Simulator):
    """Notes the rows on which the model breaks down, where `Simulator` would stop."""

    def __init__(self, scenario: Scenario, by_row: Mapping[str, np.ndarray], draws: int) -> None:
        super().__init__(scenario, by_row)
        self.is_broken, self.reason = np.zeros((draws, len(self.trials.rows)), dtype=bool), ""

    @override
    def on_breakdown(self, codes: np.ndarray, start: int, points: np.ndarray) -> None:
        self.is_broken[:, start : start + codes.shape[1]] = codes != 0
        self.reason = self.reason or self.describe_breakdown(codes, start, points)


def closed_loop(
    space: ParameterSpace,
    design: pd.DataFrame,
    positions: np.ndarray,
    task: AnyTask,
    rng: np.random.Generator,
    keep: Collection[str],
) -> Replicates:
    """The model's own play of a design that has the space's rows."""
    trials, seed = space.trials, int(rng.integers(2**62))
    scenario = settle(space.traced, Trials.of(design), task, seed, keep)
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
        simulator = _Persevering(scenario, {n: values[n][trials.rows] for n in varying}, together)
        runs.append(simulator.run(points[..., first : first + together], seed, first))
        broken.append(np.logical_or.reduceat(simulator.is_broken, trials.starts, axis=1))
        reason = reason or simulator.reason
    absent, columns = np.full((together, len(trials.rows)), np.nan), {}
    for name in dict.fromkeys(name for run in runs for name in run):
        every = np.concatenate([run.get(name, absent) for run in runs])
        columns[find_column(map(str, design.columns), name) or name] = every[:, trials.rows]
    return Replicates(columns, np.concatenate(broken).T, reason)
