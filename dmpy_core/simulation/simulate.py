"""Simulated data from a model, a design and the several ways of giving parameter values."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import names_beside, parameter_matrix
from dmpy_core.errors import ConfigError, DataError, listing, whole_number
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.outcomes import given_outcomes
from dmpy_core.language.parameters import Bounds, by_element
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.language.validation.coding import check_coding
from dmpy_core.simulation.scenario import AnyTask, Scenario, make_scenario
from dmpy_core.simulation.simulator import Simulator, join_replicates
from dmpy_core.simulation.step import trajectory_names
from dmpy_core.simulation.task_graphs import Task, check_size

_REHEARSED_SUBJECTS = 8


@dataclass(frozen=True)
class ParameterValues:
    """Checked parameter values. Those in `by_row` (grouped order) are not read from `matrix`."""

    matrix: np.ndarray  # (parameters, subjects)
    by_row: dict[str, np.ndarray]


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
        trials, given = expand_lists(trials, by_element(given, getattr(model, "vectors", {})), grid)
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


def given_values(
    parameters: Any, design: pd.DataFrame, draw: int | None = None
) -> dict[str, Any] | pd.DataFrame:
    """What `simulate` takes as `parameters`, as a dict or a table indexed by subject."""
    # A fit is known by its method, since fits belong to a layer above this one.
    if hasattr(parameters, "parameter_values") and not isinstance(parameters, pd.DataFrame):
        values = parameters.parameter_values(draw, design)
        if isinstance(values, Mapping):
            # Effects within subjects give a value for each row of the design.
            return {name: pd.Series(x, design.index) for name, x in values.items()}
        return given_values(values, design)
    if draw is not None:
        raise ConfigError("`draw` picks a posterior draw, so `parameters` must be a fit.")
    if isinstance(parameters, pd.DataFrame):
        return parameters.set_index("subject") if "subject" in parameters else parameters
    if isinstance(parameters, Mapping | pd.Series):
        return dict(parameters)
    raise ConfigError(
        f"`parameters` is a {type(parameters).__name__}. Give a dict, a DataFrame indexed by "
        "subject, or a fit."
    )


def with_subjects(design: pd.DataFrame, given: dict[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """The design with a `subject` column.

    One that has none is played by each subject of a table of parameters, or else once.
    """
    if not isinstance(design, pd.DataFrame) or len(design) == 0:
        raise DataError(
            "The design must be a pandas DataFrame with a row per trial. A ready task makes one: "
            "task.design(subjects=20, trials=100)."
        )
    if find_column(map(str, design.columns), "subject"):
        return design
    if not isinstance(given, pd.DataFrame):
        return design.assign(subject="sub-01")[["subject", *design.columns]]
    repeated = _repeated(design, len(given.index.unique()))
    repeated.insert(0, "subject", given.index.unique().repeat(len(design)))
    return repeated


def _repeated(design: pd.DataFrame, times: int) -> pd.DataFrame:
    check_size(len(design) * times)
    return design.iloc[np.tile(np.arange(len(design)), times)].reset_index(drop=True)


def is_list(name: str, value: Any, trials: Trials) -> bool:
    """Whether a value stands for several simulations, and not for one value per row."""
    if isinstance(value, pd.Series) or np.ndim(value) == 0:
        return False
    if np.ndim(value) > 1 or len(value) == 0:
        raise ConfigError(f"{name!r} has shape {np.shape(value)}. Give a number or a flat list.")
    is_by_row = isinstance(value, np.ndarray) and len(value) == len(trials.rows)
    if is_by_row and len(trials.subjects) == 1 and len(value) > 1:
        raise ConfigError(
            f"{name!r} has as many values as the design has rows. For one simulated subject per "
            "value give list(values); for one value per row give pd.Series(values, design.index)."
        )
    return not is_by_row


def expand_lists(trials: Trials, given: dict[str, Any], grid: bool) -> tuple[Trials, dict]:
    """The design once for each set of values in the lists, under new subject labels."""
    lists = {name: value for name, value in given.items() if is_list(name, value, trials)}
    if not lists:
        return trials, given
    lengths = [len(value) for value in lists.values()]
    if not grid and len(set(lengths)) > 1:
        found = listing(f"{name} has {len(value)}" for name, value in lists.items())
        raise ConfigError(
            f"Lists of values are paired, first with first, but {found}. Make them equally long, "
            "or give grid=True for every combination."
        )
    count = math.prod(lengths) if grid else lengths[0]
    rows = len(trials.rows)
    design = _repeated(trials.frame, count)
    sets = np.meshgrid(*lists.values(), indexing="ij") if grid else list(lists.values())
    column = trials.column("subject").name
    design["design_subject"] = design[column]
    design["parameter_set"] = np.repeat(np.arange(1, count + 1), rows)
    design[column] = design[column].astype(str) + "_" + design["parameter_set"].astype(str)
    expanded = Trials.of(design)
    spread = {
        name: pd.Series(np.tile(_each_row(name, value, trials), count))
        for name, value in given.items()
        if name not in lists and np.ndim(value)
    }
    for name, values in zip(lists, sets, strict=True):
        spread[name] = pd.Series(np.repeat(values, rows))
    return expanded, given | spread


def _each_row(name: str, value: Any, trials: Trials) -> np.ndarray:
    """A column's name, an array or a Series, as a value for each row in the design's order."""
    if isinstance(value, str):
        return trials.ungrouped(trials.numbers(value))
    if isinstance(value, pd.Series) and not value.index.equals(trials.frame.index):
        is_labelled = value.index.is_unique and not isinstance(value.index, pd.RangeIndex)
        if not (is_labelled and trials.subjects.isin(value.index).all()):
            raise ConfigError(
                f"{name!r} is a Series, so it needs the design's index (a value per row) or the "
                "subjects as its index. For one simulation per value, give a list."
            )
        value = value.reindex(trials.column("subject"))
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise ConfigError(f"The values of {name!r} must be numbers.") from None


def checked_values(
    traced: TracedModel, trials: Trials, given: dict | pd.DataFrame
) -> ParameterValues:
    """The given values, laid out for these trials. Raises if any is absent or out of bounds."""
    if isinstance(given, pd.DataFrame):
        return ParameterValues(parameter_matrix(traced, trials.subjects, given), {})
    varying = {
        name: _each_row(name, value, trials)[trials.rows]
        for name, value in given.items()
        if isinstance(value, str) or np.ndim(value)
    }
    for name, values in varying.items():
        if name in traced.parameters:
            bounds = traced.parameters[name].bounds
            is_wrong = ~((values >= bounds.lower) & (values <= bounds.upper) & np.isfinite(values))
            rule = f"outside its bounds of {bounds.lower:g} to {bounds.upper:g}"
        elif name in traced.fixed:
            is_wrong = values != traced.fixed[name]
            rule = f"but the model fixes it at {traced.fixed[name]:g}"
        else:
            continue
        if is_wrong.any():
            place = trials.place(int(is_wrong.argmax()))
            raise ConfigError(f"{name!r} is {values[is_wrong][0]:g} at {place}, {rule}.")
    firsts = {name: values[0] for name, values in varying.items()}
    matrix = parameter_matrix(traced, trials.subjects, given | firsts)
    by_row = {}
    for row, name in zip(matrix, traced.parameters, strict=True):
        if name in varying:
            row[:] = varying[name][trials.starts]
            if (np.repeat(row, trials.counts) != varying[name]).any():
                by_row[name] = varying[name]
    return ParameterValues(matrix, by_row)
