"""Replicated data for given parameter values: one step ahead, and in closed loop."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import by_subject, explain
from dmpy_core.inference.layout import Layout
from dmpy_core.language.graph import Node
from dmpy_core.language.responses import TracedResponse
from dmpy_core.simulation.setting import AnyTask
from dmpy_core.simulation.simulate import simulate_replicates


def scored_rows(layout: Layout) -> dict[str, np.ndarray]:
    """For each response, whether it is scored on each row, in grouped order."""
    responses, anywhere = layout.traced.responses, np.zeros((layout.size, len(layout.subjects), 1))
    parts = by_subject(layout.kernel, [response.is_scored for response in responses], anywhere)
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


def one_step(
    layout: Layout, positions: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Each response as (draws, rows), drawn from its prediction after the recorded history."""
    trials, columns = layout.trials, {}
    for response in layout.traced.responses:
        drawn = np.tile(trials.numbers(response.name), (positions.shape[2], 1))
        roots = [response.is_scored, *_ingredients(response)]
        for subject, values in by_subject(layout.kernel, roots, positions):
            rows = np.flatnonzero(values[0, :, 0])
            ingredients = values[1:, rows]
            is_broken = ~np.isfinite(ingredients).all(axis=(0, 1))
            if is_broken.any():
                raise explain(layout.kernel, subject, positions[:, subject, is_broken.argmax()])
            drawn[:, trials.starts[subject] + rows] = _drawn(response, ingredients, rng).T
        columns[str(trials.column(response.name).name)] = drawn
    return columns


def simulated_columns(
    layout: Layout,
    design: pd.DataFrame,
    positions: np.ndarray,
    task: AnyTask,
    rng: np.random.Generator,
    keep: Collection[str],
) -> dict[str, np.ndarray]:
    """Closed-loop columns as (draws, rows), in the design's order and under its names."""
    parameters: Any
    if any(effects.within for effects in layout.effects.values()):
        parameters = [
            {name: pd.Series(x, design.index) for name, x in layout.row_values(each).items()}
            for each in np.moveaxis(positions, 2, 0)
        ]
    else:
        names = layout.traced.parameters
        natural = [layout.bounds(n).to_natural(positions[layout.rows(n)[0]]) for n in names]
        parameters = np.reshape(natural, positions.shape)
    seed = int(rng.integers(2**62))
    columns = simulate_replicates(layout.traced, design, parameters, None, task, seed, keep=keep)
    return {find_column(map(str, design.columns), n) or n: x for n, x in columns.items()}
