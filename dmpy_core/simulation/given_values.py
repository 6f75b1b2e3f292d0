"""The ways of giving parameter values, and the subjects that they call for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.evaluation import parameter_matrix
from dmpy_core.errors import ConfigError, DataError, listing
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel
from dmpy_core.simulation.task_graphs import check_size


@dataclass(frozen=True)
class ParameterValues:
    """Checked parameter values. Those in `by_row` (grouped order) are not read from `matrix`."""

    matrix: np.ndarray  # (parameters, subjects)
    by_row: dict[str, np.ndarray]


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
