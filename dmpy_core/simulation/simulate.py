"""Simulated data from a model, a design and parameter values."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import names_beside
from dmpy_core.errors import ConfigError, whole_number
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.outcomes import given_outcomes
from dmpy_core.language.parameters import Bounds
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.validation.coding import check_coding
from dmpy_core.simulation.given_values import (
    ParameterValues,
    checked_values,
    expand_lists,
    given_values,
    is_list,
    with_subjects,
)
from dmpy_core.simulation.scenario import AnyTask, Scenario, make_scenario
from dmpy_core.simulation.simulator import Simulator, join_replicates
from dmpy_core.simulation.step import trajectory_names
from dmpy_core.simulation.task_graphs import Task, check_size

_REHEARSED_SUBJECTS = 8


def simulate(
    model: Model | TracedModel,
    design: pd.DataFrame,
    parameters: Any,
    task: AnyTask = None,
    seed: int = 0,
    *,
    grid: bool = False,
    draw: int | None = None,
    trajectories: bool = False,
    keep: Collection[str] = (),
) -> pd.DataFrame:
    """The design with simulated responses, what followed from them, and the true parameters.

    Parameters
    ----------
    design
        A row per trial. It may lack `subject`, the responses and `outcome`. If it has responses,
        missed ones stay missed and those with `scored` = 0 stay as they are.
    parameters
        A DataFrame indexed by subject, a fit, or a dict. In a dict each value is a number, a list
        (the design is played once per value), or one value per row: a column's name or a Series.
    task
        One of `dm.tasks`, or `task(row, responses, rng)`, which returns the columns that follow
        from the responses so far. Without it, columns `outcome_0`, `outcome_1`, ... serve.
    seed
        With a subject's label, it decides that subject's random numbers.
    grid
        Play every combination of the lists, instead of pairing them first with first.
    draw
        With a fit, the posterior draw to use instead of its central values.
    trajectories
        Add the columns of the model's trial table.
    keep
        Columns read after a response whose recorded values did not depend on it.

    Returns
    -------
    DataFrame
        A row per simulated trial, in the design's order, with a column for each free parameter.
    """
    given = given_values(parameters, design, draw)
    trials = Trials.of(with_subjects(design, given))
    if isinstance(given, dict):
        trials, given = expand_lists(trials, given, grid)
    scenario = _settled(model, trials, task, seed, keep)
    values = checked_values(scenario.traced, scenario.trials, given)
    simulator = Simulator(scenario, values.by_row, trajectories)
    columns = {name: x[0] for name, x in simulator.run(values.matrix[:, :, None], seed).items()}
    data = _table(scenario, columns, values, trajectories)
    if isinstance(model, Model):
        check_coding(model, replace(trials, frame=data))
    return data


def simulate_replicates(
    model: Model | TracedModel,
    design: pd.DataFrame,
    parameters: Any,
    replicates: int | None = None,
    task: AnyTask = None,
    seed: int = 0,
    *,
    trajectories: bool = False,
    keep: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """Many simulations of one design: each simulated column as an array (replicates, rows).

    `parameters` is what `simulate` takes, without lists, for all `replicates`; or a list of such,
    one per replicate; or an array (parameters, subjects, replicates) in the order of the model's
    free parameters and of the subjects' first rows. The first replicate is `simulate`'s result.
    """
    is_array = isinstance(parameters, np.ndarray)
    several = parameters if isinstance(parameters, Sequence) else [parameters]
    sets = [] if is_array else [given_values(each, design) for each in several]
    trials = Trials.of(with_subjects(design, sets[0] if sets else {}))
    scenario = _settled(model, trials, task, seed, keep)
    for given in sets:
        for name in given if isinstance(given, dict) else ():
            if is_list(name, given[name], trials):
                raise ConfigError(f"{name!r} is a list. Give a list of dicts, one per replicate.")
    values = [checked_values(scenario.traced, scenario.trials, given) for given in sets]
    points = _checked_array(scenario, parameters) if is_array else None
    count = len(values) if points is None else points.shape[2]
    replicates = whole_number("replicates", count if replicates is None else replicates)
    if count not in (1, replicates):
        raise ConfigError(f"There are {count} sets of parameters for {replicates} replicates.")
    check_size(replicates * len(trials.rows))
    if count > 1 and any(each.by_row for each in values):
        parts = [
            Simulator(scenario, each.by_row, trajectories).run(each.matrix[:, :, None], seed, i)
            for i, each in enumerate(values)
        ]
        columns = join_replicates(parts)
    else:
        points = np.stack([each.matrix for each in values], axis=2) if points is None else points
        points = np.broadcast_to(points, (*points.shape[:2], replicates))
        simulator = Simulator(scenario, values[0].by_row if values else {}, trajectories)
        columns = simulator.run(points, seed)
    if isinstance(model, Model):
        first = _with_simulated(scenario, {name: x[0] for name, x in columns.items()})
        check_coding(model, replace(trials, frame=pd.DataFrame(first, copy=False)))
    return columns


def _settled(
    model: Any, trials: Trials, task: AnyTask, seed: int, keep: Collection[str]
) -> Scenario:
    """As `make_scenario`. A Python task is first played, if the model needs its outcomes."""
    is_python = callable(task) and not isinstance(task, Task | type)
    if is_python and isinstance(model, Model) and model.takes_outcomes:
        rows = trials.rows[: trials.counts[:_REHEARSED_SUBJECTS].sum()]
        few = Trials.of(trials.frame.iloc[rows])
        scenario = make_scenario(given_outcomes(model, np.empty(0)), few, task, 0, keep)
        values = scenario.traced.typical_values
        for name, parameter in scenario.traced.parameters.items():
            if parameter.bounds == Bounds(0):
                values[name] = 1e-9  # an inverse temperature that tries every option
        points = np.tile(np.reshape([*values.values()], (-1, 1, 1)), (1, len(few.subjects), 1))
        played = Simulator(scenario, {}).run(points, 0)
        model = given_outcomes(model, played.get(model.outcome, np.empty(0)).ravel().astype(float))
    return make_scenario(model, trials, task, seed, keep)


def _checked_array(scenario: Scenario, points: np.ndarray) -> np.ndarray:
    traced, subjects = scenario.traced, scenario.trials.subjects
    if points.ndim != 3 or points.shape[:2] != (len(traced.parameters), len(subjects)):
        raise ConfigError(
            f"The array of parameters has shape {points.shape}. It must be "
            f"({len(traced.parameters)} parameters, {len(subjects)} subjects, replicates)."
        )
    for extreme in (points.min(axis=2), points.max(axis=2)):
        table = pd.DataFrame(extreme.T, subjects, list(traced.parameters))
        checked_values(traced, scenario.trials, table)
    return points


def _with_simulated(scenario: Scenario, columns: dict[str, np.ndarray]) -> dict[Any, Any]:
    """The design's columns, with simulated ones in the place of those that were recorded."""
    table = dict(scenario.trials.frame.items())
    for name, values in columns.items():
        table[find_column(scenario.trials.names, name) or name] = values
    return table


def _table(
    scenario: Scenario, columns: dict[str, np.ndarray], values: ParameterValues, trajectories: bool
) -> pd.DataFrame:
    traced, trials = scenario.traced, scenario.trials
    names = trajectory_names(traced)
    outputs = {name: columns.pop(name) for name in names if trajectories}
    for response in traced.responses:
        if response.is_whole and not np.isnan(columns[response.name]).any():
            columns[response.name] = columns[response.name].astype(int)
    table = _with_simulated(scenario, columns)
    if all(name in trials.frame for name in names):
        # The design is a trial table, whose states and predictions are another run's.
        table = {name: x for name, x in table.items() if name not in names}
    for name, row in zip(traced.parameters, values.matrix, strict=True):
        each = values.by_row[name] if name in values.by_row else np.repeat(row, trials.counts)
        table[name] = trials.ungrouped(each)
    for name, renamed in names_beside(table, outputs).items():
        table[renamed] = table.pop(name)
    return pd.DataFrame(table | outputs, index=trials.frame.index, copy=False)
