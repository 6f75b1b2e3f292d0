"""Runs a step with NumPy, trial by trial and all lanes at once, so that Python can take part."""

import copy
import math
import random
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.data.columns import find_column
from dmpy_core.engine.program import point_leaves
from dmpy_core.errors import ConfigError, DataError, DmpyError, did_you_mean, listing
from dmpy_core.graph.nodes import Node, compute, leaves
from dmpy_core.language.inputs import data_leaf, names_read
from dmpy_core.language.replay import replay
from dmpy_core.simulation.scenario import Scenario
from dmpy_core.simulation.step import PROBLEM, SimulationStep, drawn_leaf, read_too_early


class StaleColumnError(Exception):
    """The task gives a column whose recorded values the model may already have read."""


class _Row(dict[str, Any]):
    """A row of the design, read by key or attribute, with helpful errors."""

    def __missing__(self, name: str) -> Any:
        if found := find_column(map(str, self), name):
            return self[found]
        hint = did_you_mean(name, self)
        if f"recorded_{name}" in self:
            hint = f" The real subject's is 'recorded_{name}'; simulated ones are in `responses`."
        raise KeyError(f"The row has no {name!r}, only {listing(self, 30)}.{hint}")

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None


def _copied(task: Any, memo: dict[int, Any]) -> Any:
    """A copy of a task with state of its own. `deepcopy` would share a function's closure."""
    # Copies of a generator would give every subject the same random numbers.
    shared = ModuleType | np.random.Generator | np.random.RandomState | random.Random
    if id(task) in memo or isinstance(task, shared):
        return memo.setdefault(id(task), task)
    if not isinstance(task, FunctionType):
        for held in getattr(getattr(task, "__self__", task), "__dict__", {}).values():
            if isinstance(held, shared) or (isinstance(held, FunctionType) and held.__closure__):
                _copied(held, memo)
        return copy.deepcopy(task, memo)
    cells = [CellType() for _ in task.__closure__ or ()]
    fresh = FunctionType(task.__code__, task.__globals__, task.__name__, None, tuple(cells))
    memo[id(task)] = fresh
    for cell, original in zip(cells, task.__closure__ or (), strict=True):
        cell.cell_contents = _copied(original.cell_contents, memo)
    fresh.__defaults__ = tuple(_copied(each, memo) for each in task.__defaults__ or ())
    fresh.__kwdefaults__ = {k: _copied(v, memo) for k, v in (task.__kwdefaults__ or {}).items()}
    fresh.__dict__ = copy.deepcopy(task.__dict__, memo)
    return fresh


class PythonTask:
    """A user's `task(row, responses, rng)`, with a copy and a generator for each lane.

    `blank` names the columns that the model must get from the task, never from the design.
    """

    def __init__(
        self, scenario: Scenario, rngs: list[np.random.Generator], blank: set[str], length: int
    ) -> None:
        self.traced, self.trials, self.blank = scenario.traced, scenario.trials, blank
        try:
            self._tasks = [_copied(scenario.task, {}) for _ in rngs]
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"Each subject needs a copy of the task, and it cannot be copied ({error}). Keep "
                "open files and the like in global variables."
            ) from error
        self._rngs, self._shape = rngs, (length, len(rngs))
        self._responses = {response.name: response for response in self.traced.responses}
        hidden = [name for name in [*self._responses, self.traced.outcome] if self.trials.has(name)]
        names = {self.trials.column(name).name: f"recorded_{name}" for name in hidden}
        self._design = self.trials.frame.rename(columns=names)
        self._read = {each.columns[-1]: names_read(each.inputs) for each in self.traced.likelihoods}
        self._inputs = {name: data_leaf(name) for name in self.traced.data_columns}
        self.given: dict[str, np.ndarray] = {}

    def begin(self, trial: int, lanes: np.ndarray, positions: np.ndarray) -> None:
        """Start a trial for the running `lanes`. `positions` has every lane's row."""
        self._trial, self._positions = trial, positions
        rows = self._design.iloc[self.trials.rows[positions[lanes]]].to_dict("records")
        self._turns: dict[int, tuple[_Row, dict]] = {
            lane: (_Row(row), {}) for lane, row in zip(lanes.tolist(), rows, strict=True)
        }
        self._already_read: set[str] = set()

    def answer(self, name: str, values: dict[Node, Any]) -> None:
        """Once `name` completes a response, call each lane's task and enter what it returns."""
        if name not in self._read:
            return
        columns = self._responses[name].family.columns
        self._already_read |= {*columns, *self._read[name]}
        given = {each: values[data_leaf(each)].tolist() for each in columns}
        for lane, (row, responses) in self._turns.items():
            if math.isnan(given[columns[0]][lane]):
                continue
            for each in columns:
                value = given[each][lane]
                responses[each] = int(value) if self._responses[each].is_whole else value
            try:
                returned = _as_columns(self._tasks[lane](row, dict(responses), self._rngs[lane]))
                row.update(returned)
                if "outcome" in returned and self.traced.outcome not in returned:
                    returned[self.traced.outcome] = returned.pop("outcome")
                for column, value in returned.items():
                    self._enter(column, value, lane, values)
            except StaleColumnError:
                raise
            except Exception as error:
                place = self.trials.place(self._positions[lane])
                kind_of_error = "" if isinstance(error, DmpyError) else f"{type(error).__name__}: "
                raise DataError(
                    f"The task fails at {place}, after {responses}.\n{kind_of_error}{error}"
                ) from error

    def _enter(self, name: str, value: Any, lane: int, values: dict[Node, Any]) -> None:
        if name in self._inputs:
            number, held = self._number(name, value), values[self._inputs[name]]
            if name in self._already_read or name in self._responses:
                if number != held[lane] and not np.isnan([number, held[lane]]).all():
                    raise read_too_early(name)
                if name not in self.blank:
                    return
            elif name not in self.blank:
                raise StaleColumnError(name)
            held[lane] = number
        if name not in self.given:
            self.given[name] = np.full(self._shape, np.nan, dtype=object)
        self.given[name][self._trial, lane] = np.nan if value is None else value

    def _number(self, name: str, value: Any) -> float:
        if value is None or value is pd.NA or value != value:  # the last is NaN
            return np.nan
        labels = self.traced.labels.get(name)
        if labels is not None and value in labels:
            return labels.index(value)
        if labels is not None or isinstance(value, str) or np.ndim(value) or np.isinf(value):
            wanted = "a finite number" if labels is None else f"one of {listing(labels)}"
            raise DataError(f"It returns {value!r} for {name!r}. Return {wanted}, or None.")
        return float(value)


def _as_columns(returned: Any) -> dict[str, Any]:
    if returned is None:
        return {}
    if isinstance(returned, Mapping | pd.Series):
        return dict(returned)
    if isinstance(returned, int | float | np.number | np.bool_):
        return {"outcome": returned}
    raise ConfigError(f"It returns {returned!r}. Return a dict of columns, like {{'outcome': 1}}.")


def run_stepwise(
    step: SimulationStep,
    column: Callable[[Node], np.ndarray],
    starts: np.ndarray,
    counts: np.ndarray,
    points: np.ndarray,
    task: PythonTask | None = None,
) -> dict[str, np.ndarray]:
    """Each simulated column and result as (trials, lanes), as far as the first problem.

    `column` gives a column leaf's values in grouped order. `starts` and `counts` say which rows
    each lane plays, and `points` is (seed words and parameters, lanes).
    """
    lanes, length = len(counts), counts.max()
    simulated = {data_leaf(name) for name in step.simulated}
    blank = {data_leaf(name) for name in task.blank} if task else set()
    read = set(leaves(step.roots, "column")) - simulated - blank
    columns = {each: column(each) for each in read}
    fixed = dict(zip(point_leaves(len(points)), points, strict=True))
    results = {name: np.zeros((length, lanes)) for name in [*step.simulated, *step.results]}
    positions = starts + np.minimum(np.arange(length)[:, None], counts - 1)
    rows = ({each: held[at] for each, held in columns.items()} for at in positions)
    for trial, values in enumerate(replay(step.carries, fixed, rows)):
        is_running = trial < counts
        values |= {each: np.full(lanes, np.nan) for each in [*blank, *simulated]}
        if task:
            task.begin(trial, np.flatnonzero(is_running), positions[trial])
        for name, graph in step.simulated.items():
            for together, draw in step.in_numpy.items():
                if name == together[0]:
                    drawn = draw.run(compute(draw.arguments, values))
                    values |= zip(map(drawn_leaf, together), drawn, strict=True)
            results[name][trial] = compute([graph], values)[0]
            values[data_leaf(name)] = results[name][trial]
            if task:
                task.answer(name, values)
        computed = compute([*step.results.values()], values)
        for name, value in zip(step.results, computed, strict=True):
            results[name][trial] = value
        if results[PROBLEM][trial, is_running].any():
            break
    given = task.given if task else {}
    return results | {f"data_{n}" if n in step.results else n: x for n, x in given.items()}
