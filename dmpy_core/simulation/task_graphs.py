"""Tasks that are written as graphs, and so compile together with the model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, whole_number
from dmpy_core.graph.functions import any_of, is_present, take
from dmpy_core.graph.nodes import Node, compute, leaves, node
from dmpy_core.language.inputs import MAX_TRIALS, Trials, data_leaf
from dmpy_core.simulation.noise import WORDS, Noise

MAX_ROWS = 50_000_000
# With two options, the outcome of the one that was not chosen.
FORGONE = "forgone"


def subject_labels(count: int) -> list[str]:
    """IDs for simulated subjects: sub-01, sub-02, ..."""
    return [f"sub-{number:02d}" for number in range(1, count + 1)]


def run_columns(trials: Trials) -> list[str]:
    """The design's columns whose change starts a run."""
    return [name for name in ("session", "run") if trials.has(name)]


def check_size(rows: int) -> None:
    """Raise a ConfigError if this many simulated trials would not fit in memory."""
    if rows > MAX_ROWS:
        raise ConfigError(
            f"That is {rows:,} simulated trials, over the limit of {MAX_ROWS:,}. Simulate them in "
            "parts, each with its own seed."
        )


class Task:
    """What follows from each choice. `responses` names the choices, in time order."""

    responses: tuple[str, ...] = ("choice",)
    options: int = 2
    gives_reward = False  # whether `outcome` is the reward for the option chosen

    def after(self, choices: Sequence[Node], noise: Noise, wanted: Collection[str]) -> dict:
        """The columns that follow from the last of `choices`, as graphs by name.

        Optional ones, such as the forgone outcome, are given only if `wanted`.
        """
        raise NotImplementedError

    def faults(self, choices: Sequence[Node]) -> dict[str, Node]:
        """By message, the conditions under which the task cannot answer these choices."""
        return {}

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        """The columns that the task needs and the design lacks, in grouped order."""
        return {}

    def possible_outcomes(self, trials: Trials) -> np.ndarray:
        """A fair sample of what the task can pay, whatever is chosen."""
        return np.empty(0)

    def gives(self, wanted: Collection[str]) -> list[str]:
        """The names of all the columns that `after` gives in one trial."""
        choices = [data_leaf(name) for name in self.responses]
        stages = [self.after(choices[: i + 1], Noise(), wanted) for i in range(len(choices))]
        return [name for stage in stages for name in stage]

    def design(
        self, subjects: int | Sequence[Any], trials: int, runs: int = 1, seed: int = 0
    ) -> pd.DataFrame:
        """`subject`, `run`, `trial` and the task's schedule, with `trials` in each run.

        `subjects` is their number or their labels. Runs and trials count from 1.
        """
        whole_number("trials", trials, highest=MAX_TRIALS)
        whole_number("runs", runs, highest=MAX_TRIALS)
        if np.ndim(subjects) == 0:
            count = whole_number("subjects", subjects)
            check_size(count * runs * trials)
            subjects = subject_labels(count)
        labels = pd.Index(subjects)
        if labels.empty or labels.has_duplicates:
            raise ConfigError("subjects must be a number, or labels that are all different.")
        check_size(len(labels) * runs * trials)
        levels = [labels, np.arange(1, runs + 1), np.arange(1, trials + 1)]
        frame = pd.MultiIndex.from_product(levels).to_frame(False, ["subject", "run", "trial"])
        return frame.assign(**self.schedule(Trials.of(frame), seed))

    def __call__(
        self, row: Mapping[str, Any], responses: Mapping[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Answer `responses` on one row of the design, as a Python task does.

        That lets a task of your own build on a ready one.
        """
        noise = Noise()
        choices = [node(responses[name]) for name in self.responses if name in responses]
        columns = self.after(choices, noise, ()) if choices else {}
        values = {each: row[each.key[1]] for each in leaves(columns.values(), "column")}
        words = noise.carries(map(node, rng.integers(1, 2**31, WORDS)))
        values |= {word.leaf: word.start.key for word in words}
        return dict(zip(columns, map(float, compute([*columns.values()], values)), strict=True))


def chosen_and_forgone(outcomes: Sequence[Node], choice: Node, wanted: Collection[str]) -> dict:
    """`outcome`, and if `wanted` the forgone one, from each option's outcome."""
    columns = {"outcome": take(outcomes, choice)}
    if FORGONE in wanted and len(outcomes) == 2:
        columns[FORGONE] = take(outcomes[::-1], choice)
    return columns


class OutcomeColumns(Task):
    """The design says what each option would give: `outcome_0`, `outcome_1`, ..."""

    def __init__(self, options: int) -> None:
        self.options = options
        self._outcomes = [data_leaf(f"outcome_{option}") for option in range(options)]

    def after(self, choices: Sequence[Node], noise: Noise, wanted: Collection[str]) -> dict:
        """The chosen option's column as `outcome`, and the other's as `forgone` if wanted."""
        return chosen_and_forgone(self._outcomes, choices[0], wanted)

    def faults(self, choices: Sequence[Node]) -> dict[str, Node]:
        """The chosen option's column is empty, though another's is not."""
        message = (
            "The chosen option's outcome_<k> is empty, though another's is not. Fill it for every "
            "option that can be chosen, or for none on a trial without feedback."
        )
        is_empty = ~is_present(take(self._outcomes, choices[0]))
        return {message: is_empty & any_of(map(is_present, self._outcomes))}

    def possible_outcomes(self, trials: Trials) -> np.ndarray:
        """Every value in the options' columns."""
        return np.concatenate([trials.numbers(each.key[1]) for each in self._outcomes])

    def __repr__(self) -> str:
        return f"the design's outcome_0 to outcome_{self.options - 1}"


class Recorded(Task):
    """Leaves the design's outcomes as they are, whatever the simulated subject does."""

    responses = ()

    def __repr__(self) -> str:
        return "dm.tasks.recorded"
