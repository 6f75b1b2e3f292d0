"""Runs a simulation, compiled where it can be, and gathers the lanes into columns."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from dmpy_core.engine.evaluation import CHUNK
from dmpy_core.engine.kernel import Kernel
from dmpy_core.errors import DataError, listing
from dmpy_core.graph.nodes import leaf, leaves
from dmpy_core.simulation.noise import generators, seed_words
from dmpy_core.simulation.numpy_runner import PythonTask, StaleColumnError, run_stepwise
from dmpy_core.simulation.scenario import Scenario, not_supplied
from dmpy_core.simulation.step import PROBLEM, build_step, check_starts
from dmpy_core.simulation.task_graphs import Task


class Simulator:
    """Simulates a scenario.

    `by_row` holds the parameters that vary by row, in grouped order. With `trajectories`, the
    results include the model's trial table. A row on which the model breaks down raises a
    DataError, unless `tolerant`. Then, after a run, `is_broken` (replicates, rows in grouped order)
    marks those rows, and `reason` describes the first.
    """

    def __init__(
        self,
        scenario: Scenario,
        by_row: Mapping[str, np.ndarray],
        trajectories: bool = False,
        tolerant: bool = False,
    ) -> None:
        self.tolerant = tolerant
        self.scenario, self.trials, self.by_row = scenario, scenario.trials, by_row
        self.step = build_step(scenario, list(by_row), trajectories)
        self.has_python_task = not (scenario.task is None or isinstance(scenario.task, Task))
        self.is_compiled = not (self.has_python_task or self.step.in_numpy)
        self.results, carries = self.step.closed()
        extra = {leaf("column", ("parameter", name)): x for name, x in by_row.items()}
        for each in leaves(self.step.roots, "column"):
            if each.key[0] == "recorded":
                extra[each] = self.trials.numbers(each.key[1])
            elif each.key[0] == "first" and not self.trials.has(each.key[1]):
                raise DataError(
                    f"A state starts from the first {each.key[1]!r}, which the design lacks. Add "
                    "that column, with a value on the first row of each run."
                )
        closed = replace(scenario.traced, carries=carries, parameters={})
        self.kernel = Kernel(closed, self.trials, extra=extra)

    def run(self, points: np.ndarray, seed: int, first: int = 0) -> dict[str, np.ndarray]:
        """Each simulated column as (replicates, rows), in the design's order.

        `points` is (parameters, subjects, replicates); replicates are numbered from `first`.
        """
        blank = set(self.scenario.awaited)
        while True:
            try:
                columns = self._run(points, seed, first, blank)
                break
            except StaleColumnError as stale:
                # A Python task's columns are known only once it runs. Restart, with this one blank.
                blank.add(stale.args[0])
                check_starts(self.scenario.traced, blank)
        if lacking := self.scenario.awaited - columns.keys():
            raise not_supplied(self.scenario.traced, self.trials, lacking, self.scenario.task)
        for name, values in columns.items():
            if values.dtype == object and not any(isinstance(x, str) for x in values.flat):
                with contextlib.suppress(TypeError, ValueError):
                    columns[name] = values.astype(float)
        return {name: self.trials.ungrouped(values) for name, values in columns.items()}

    def _run(
        self, points: np.ndarray, seed: int, first: int, blank: set[str]
    ) -> dict[str, np.ndarray]:
        trials, replicates = self.trials, points.shape[2]
        labels = trials.subjects.tolist()
        words = seed_words(seed, "model", labels, first + replicates)[..., first:]
        seeded = np.concatenate([words, points])
        columns: dict[str, np.ndarray] = {}
        self.is_broken, self.reason = np.zeros((replicates, len(trials.rows)), dtype=bool), ""
        together = max(1, CHUNK // (len(self.results) * replicates * trials.counts.max()))
        for lowest in range(0, len(labels), together):
            part = slice(lowest, min(lowest + together, len(labels)))
            subjects = np.repeat(np.arange(part.start, part.stop), replicates)
            lanes = seeded[:, part].reshape(len(seeded), -1)
            task = None
            if self.has_python_task:
                own = seed_words(seed, "task", labels[part], first + replicates)[..., first:]
                task = PythonTask(self.scenario, generators(own), blank, trials.counts[part].max())
            results = self._in_lanes(subjects, lanes, task)
            counts, start = trials.counts[part], trials.starts[part.start]
            codes = results.pop(PROBLEM)
            # Lanes run on past their subject's end, where a failure means nothing.
            if codes.any() and (codes := _by_row(codes, counts)).any():
                self.reason = self.reason or self._describe_breakdown(codes, start, points)
                if not self.tolerant:
                    raise DataError(self.reason)
                self.is_broken[:, start : start + counts.sum()] = codes != 0
            if len(counts) == len(labels):
                return {name: _by_row(values, counts) for name, values in results.items()}
            for name, values in results.items():
                if name not in columns:
                    shape = (replicates, len(trials.rows))
                    columns[name] = np.full(shape, np.nan, values.dtype)
                columns[name][:, start : start + counts.sum()] = _by_row(values, counts)
        return columns

    def _in_lanes(
        self, subjects: np.ndarray, points: np.ndarray, task: PythonTask | None
    ) -> dict[str, np.ndarray]:
        if self.is_compiled:
            values = self.kernel.over_trials(list(self.results.values()), subjects, points)
            return dict(zip(self.results, values, strict=True))
        starts, counts = self.trials.starts[subjects], self.trials.counts[subjects]
        return run_stepwise(self.step, self.kernel.column, starts, counts, points, task)

    def _describe_breakdown(self, codes: np.ndarray, start: int, points: np.ndarray) -> str:
        """Where the first failing row is, with which parameter values, and what went wrong.

        `codes` is (replicates, rows from `start`, in grouped order), and not 0 where a row fails.
        """
        replicate, offset = np.argwhere(codes)[0]
        position, traced = start + offset, self.scenario.traced
        subject = np.searchsorted(self.trials.starts, position, side="right") - 1
        values = dict(zip(traced.parameters, points[:, subject, replicate], strict=True))
        values |= {name: each[position] for name, each in self.by_row.items()}
        chosen = listing(f"{name} = {value:.6g}" for name, value in values.items())
        which = f" of replicate {replicate + 1}" if len(codes) > 1 else ""
        return (
            f"Simulating {traced.name} fails at {self.trials.place(position)}{which}, with "
            f"{chosen or 'no free parameter'}.\n"
            + self.step.problems[int(codes[replicate, offset]) - 1]
        )


def _by_row(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(trials, lanes) as (replicates, rows), without what lies past each subject's end."""
    turned = values.reshape(len(values), len(counts), -1).T
    if (counts == len(values)).all():
        return turned.reshape(len(turned), -1)
    return turned[:, np.arange(len(values)) < counts[:, None]]


def join_replicates(runs: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Several results of `Simulator.run` as one. A column that a run lacks is NaN there."""
    absent = np.full(next(iter(runs[0].values())).shape, np.nan)
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: np.concatenate([run.get(name, absent) for run in runs]) for name in names}
