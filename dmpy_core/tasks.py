"""Ready tasks. Each is given to `dm.simulate` as `task=`, and makes designs with `.design()`."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from dmpy_core.errors import ConfigError, DataError, listing, require_known, whole_number
from dmpy_core.graph.functions import is_present, take
from dmpy_core.graph.nodes import Node, equal, node, where
from dmpy_core.language.inputs import Trials, data_leaf
from dmpy_core.language.options import MAX_OPTIONS
from dmpy_core.simulation.noise import Noise, generators, seed_words
from dmpy_core.simulation.task_graphs import (
    FORGONE,
    Recorded,
    Task,
    chosen_and_forgone,
    run_columns,
)

recorded = Recorded()


def _numbers(
    name: str, given: Any, count: int | None, lower: float = -np.inf, upper: float = np.inf
) -> np.ndarray:
    """A checked setting: one number (`count` 0), that many, or one per option (None)."""
    try:
        values = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if count is None:
        fits = values.ndim == 1 and 2 <= len(values) <= MAX_OPTIONS
    else:
        fits = values.shape == ((count,) if count else ())
    if not (fits and (np.isfinite(values) & (values >= lower) & (values <= upper)).all()):
        wanted = {0: "a number", None: f"a number for each of 2 to {MAX_OPTIONS} options"}
        limits = f", from {lower:g} to {upper:g}" if np.isfinite(lower) else ""
        raise ConfigError(
            f"{name} is {given!r}. Give {wanted.get(count, f'{count} numbers')}{limits}."
        )
    return values


def _check_levels(trials: Trials, names: Sequence[str], are_probabilities: bool) -> None:
    for name in names:
        values = trials.numbers(name)
        if are_probabilities:
            trials.refuse(name, (values < 0) | (values > 1), "A probability is from 0 to 1.")


class _Walk:
    """Gaussian random walks from uniform starts, reflected at the bounds."""

    def __init__(self, drift: float, bounds: Sequence[float], are_probabilities: bool) -> None:
        limits = (0, 1) if are_probabilities else (-np.inf, np.inf)
        self.lower, self.upper = _numbers("bounds", bounds, 2, *limits).tolist()
        if not self.lower < self.upper:
            raise ConfigError(f"bounds is {bounds!r}. Give the lower one first.")
        self.drift = float(_numbers("drift", drift, 0, 0))
        self.are_probabilities = are_probabilities

    def schedule(self, names: Sequence[str], trials: Trials, seed: int) -> dict[str, np.ndarray]:
        if any(map(trials.has, names)):
            _check_levels(trials, names, self.are_probabilities)
            return {}
        width, walks = self.upper - self.lower, []
        rngs = generators(seed_words(seed, "schedule", trials.subjects, 1))
        for rng, count in zip(rngs, trials.counts, strict=True):
            start = rng.uniform(0, width, (1, len(names)))
            steps = rng.normal(0, self.drift, (count - 1, len(names)))
            walks.append(np.cumsum(np.vstack([start, steps]), axis=0))
        folded = self.upper - np.abs(np.concatenate(walks) % (2 * width) - width)
        return dict(zip(names, folded.T, strict=True))


class _Bandit(Task):
    """Each option has a column: its reward probability, or with `sd` its mean in points."""

    gives_reward = True

    def __init__(self, options: int, sd: float | None, outcomes: Sequence[float]) -> None:
        self.options = options
        self.sd = None if sd is None else float(_numbers("sd", sd, 0, 0))
        self.outcomes = _numbers("outcomes", outcomes, 2).tolist()
        if sd is not None and self.outcomes != [0, 1]:
            raise ConfigError("`outcomes` is for probabilities, and `sd` for points. Give one.")
        self.columns = [f"{'probability' if sd is None else 'mean'}_{k}" for k in range(options)]

    def _levels(self) -> list[Node]:
        return [data_leaf(name) for name in self.columns]

    def _outcome(self, level: Node, noise: Noise) -> Node:
        if self.sd is not None:
            return level + self.sd * noise.normal()
        return _reward(level, noise, *self.outcomes)

    def after(self, choices: Sequence[Node], noise: Noise, wanted: Collection[str]) -> dict:
        names = [f"outcome_{option}" for option in range(self.options)]
        if not any(name in wanted for name in [*names, FORGONE]):
            return {"outcome": self._outcome(take(self._levels(), choices[0]), noise)}
        every = [self._outcome(level, noise) for level in self._levels()]
        shown = {name: each for name, each in zip(names, every, strict=True) if name in wanted}
        return chosen_and_forgone(every, choices[0], wanted) | shown

    def faults(self, choices: Sequence[Node]) -> dict[str, Node]:
        return _empty_level(take(self._levels(), choices[0]), self.columns)

    def possible_outcomes(self, trials: Trials) -> np.ndarray:
        if self.sd is None:
            return np.array(self.outcomes)
        levels = np.linspace(0.005, 0.995, 100)
        means = np.nanquantile(self._means(trials), levels)
        return np.add.outer(means, self.sd * ndtri(levels)).ravel()

    def _means(self, trials: Trials) -> np.ndarray:
        return np.concatenate([trials.numbers(name) for name in self.columns])

    def __repr__(self) -> str:
        return f"a bandit with {self.options} options"


def _reward(probability: Node, noise: Noise, low: float = 0, high: float = 1) -> Node:
    return where(noise.uniform() < probability, high, low)


def _empty_level(level: Node, names: Sequence[str]) -> dict[str, Node]:
    return {f"The task needs {listing(names)}, and the chosen one is empty.": ~is_present(level)}


class _PlannedBandit(_Bandit):
    """Fixed `levels`, which rotate among the options after every `every` trials, if given."""

    def __init__(
        self, probabilities: Any, means: Any, sd: Any, outcomes: Any, every: int | None
    ) -> None:
        _check_kind(probabilities, means, sd)
        if means is None:
            given = (0.8, 0.2) if probabilities is None else probabilities
            self.levels = _numbers("probabilities", given, None, 0, 1)
        else:
            self.levels = _numbers("means", means, None)
        self.every = every
        super().__init__(len(self.levels), sd, outcomes)

    def _levels(self) -> list[Node]:
        return super()._levels() if self.every else [node(level) for level in self.levels]

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        turns: Any = 0  # the reversals so far in each row's run
        if self.every:
            turns = trials.values(("trial", *run_columns(trials)), {}).astype(int) // self.every
        lacking = {}
        for option, name in enumerate(self.columns):
            planned = self.levels[(option - turns) % self.options]
            if not trials.has(name):
                lacking[name] = planned
            elif ((found := trials.numbers(name)) != planned).any():
                trials.refuse(
                    name,
                    ~np.isclose(found, planned),
                    "That is not this task's schedule. Drop the design's columns "
                    f"{listing(self.columns)}, or follow them with dm.tasks.column_bandit.",
                )
        return lacking


def _check_kind(probabilities: Any, means: Any, sd: Any) -> None:
    if (means is None) != (sd is None) or (means is not None and probabilities is not None):
        raise ConfigError("Give either `probabilities`, or for points both `means` and `sd`.")


class _DriftingBandit(_Bandit):
    walk: _Walk

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        return self.walk.schedule(self.columns, trials, seed)

    def _means(self, trials: Trials) -> np.ndarray:
        return np.array([self.walk.lower, self.walk.upper])


class _ColumnBandit(_Bandit):
    def _levels(self) -> list[Node]:
        levels = super()._levels()
        return levels if len(levels) > 1 else [1 - levels[0], levels[0]]

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        _check_levels(trials, self.columns, self.sd is None)
        return {}

    def design(self, *args: Any, **settings: Any) -> Any:
        raise DataError(
            f"This task reads {listing(self.columns)} from a design of yours, so it cannot make "
            "one. Give a DataFrame with those columns and a row per trial."
        )


def stationary_bandit(
    probabilities: Sequence[float] | None = None,
    *,
    means: Sequence[float] | None = None,
    sd: float | None = None,
    outcomes: Sequence[float] = (0, 1),
) -> Task:
    """Options with fixed reward `probabilities` (0.8 and 0.2), or normal points (`means`, `sd`).

    `outcomes` are the values of no reward and of a reward.
    """
    return _PlannedBandit(probabilities, means, sd, outcomes, None)


def reversal_bandit(
    probabilities: Sequence[float] | None = None,
    every: int = 20,
    *,
    means: Sequence[float] | None = None,
    sd: float | None = None,
    outcomes: Sequence[float] = (0, 1),
) -> Task:
    """As `stationary_bandit`, but the options' values rotate after every `every` trials of a run.

    With two options that is a reversal. With more, each value moves to the next option.
    """
    return _PlannedBandit(probabilities, means, sd, outcomes, whole_number("every", every))


def drifting_bandit(
    options: int = 2,
    drift: float | None = None,
    bounds: Sequence[float] | None = None,
    *,
    sd: float | None = None,
    outcomes: Sequence[float] = (0, 1),
) -> Task:
    """Options whose reward probabilities, or with `sd` mean points, follow random walks.

    `drift` is the SD of a step (0.025; points: 2.8) within `bounds` (0.25 to 0.75; 0 to 100).
    """
    task = _DriftingBandit(whole_number("options", options, 2, MAX_OPTIONS), sd, outcomes)
    step, ends = (0.025, (0.25, 0.75)) if sd is None else (2.8, (0, 100))
    step = step if drift is None else drift
    task.walk = _Walk(step, ends if bounds is None else bounds, sd is None)
    return task


def column_bandit(
    probabilities: str | Sequence[str] | None = None,
    *,
    means: Sequence[str] | None = None,
    sd: float | None = None,
    outcomes: Sequence[float] = (0, 1),
) -> Task:
    """Options whose reward `probabilities`, or `means`, are columns of the design, one each.

    A single column is option 1's probability; option 0 then has one minus that.
    """
    _check_kind(probabilities, means, sd)
    given: Any = probabilities if means is None else means
    names = list(given) if isinstance(given, list | tuple) else [given]
    fewest = 1 if means is None else 2
    if len(names) < fewest or not all(isinstance(n, str) for n in names):
        raise ConfigError(f"column_bandit needs a column's name for each option, not {given!r}.")
    task = _ColumnBandit(max(len(names), 2), sd, outcomes)
    task.columns = names
    return task


@dataclass(frozen=True)
class _GoNoGo(Task):
    validity: float

    def after(self, choices: Sequence[Node], noise: Noise, wanted: Collection[str]) -> dict:
        cue = data_leaf("cue")
        is_right = equal(choices[0], equal(cue, 0) | equal(cue, 2))
        is_better = _reward(where(is_right, self.validity, 1 - self.validity), noise)
        return {"outcome": where(cue >= 2, is_better - 1, is_better)}

    def faults(self, choices: Sequence[Node]) -> dict[str, Node]:
        return _empty_level(data_leaf("cue"), ["cue"])

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        if trials.has("cue"):
            cues = trials.numbers("cue")
            meaning = (
                "Cues are 0 (go to win), 1 (no-go to win), 2 (go to avoid), 3 (no-go to avoid)."
            )
            trials.refuse("cue", ~np.isin(cues, range(4)) & ~np.isnan(cues), meaning)
            return {}
        rngs = generators(seed_words(seed, "schedule", trials.subjects, 1))
        starts = np.flatnonzero(trials.changes(run_columns(trials)))
        owners = np.searchsorted(trials.starts, starts, side="right") - 1
        runs = [
            rngs[owner].permutation(np.resize(rngs[owner].permutation(4), length))
            for owner, length in zip(owners, np.diff(starts, append=len(trials.rows)), strict=True)
        ]
        return {"cue": np.concatenate(runs)}

    def possible_outcomes(self, trials: Trials) -> np.ndarray:
        return np.array([-1.0, 0, 1])

    def __repr__(self) -> str:
        return "go/no-go"


def go_nogo(validity: float = 0.8) -> Task:
    """Four cues, equally often in each run: go or no-go, to win (1 or 0) or to avoid (0 or -1).

    The right `choice` (1 is go) gives the better outcome with probability `validity`.
    """
    return _GoNoGo(float(_numbers("validity", validity, 0, 0, 1)))


@dataclass(frozen=True)
class _TwoStep(Task):
    common: float
    walk: _Walk
    responses = ("choice1", "choice2")
    columns = tuple(f"probability_{state}_{choice}" for state in (0, 1) for choice in (0, 1))

    def _level(self, choice: Node) -> Node:
        return take([data_leaf(name) for name in self.columns], 2 * data_leaf("state") + choice)

    def after(self, choices: Sequence[Node], noise: Noise, wanted: Collection[str]) -> dict:
        if len(choices) == 1:
            return {"state": where(noise.uniform() < self.common, choices[0], 1 - choices[0])}
        return {"outcome": _reward(self._level(choices[1]), noise)}

    def faults(self, choices: Sequence[Node]) -> dict[str, Node]:
        return _empty_level(self._level(choices[1]), self.columns) if len(choices) > 1 else {}

    def schedule(self, trials: Trials, seed: int) -> dict[str, np.ndarray]:
        return self.walk.schedule(self.columns, trials, seed)

    def possible_outcomes(self, trials: Trials) -> np.ndarray:
        return np.array([0.0, 1])

    def __repr__(self) -> str:
        return "two-step"


def two_step(
    common: float = 0.7, drift: float = 0.025, bounds: Sequence[float] = (0.25, 0.75)
) -> Task:
    """`choice1` = k leads to `state` k with probability `common`; there `choice2` may be rewarded.

    The four reward probabilities follow random walks, as in `drifting_bandit`.
    """
    return _TwoStep(float(_numbers("common", common, 0, 0, 1)), _Walk(drift, bounds, True))


_READY = (stationary_bandit, reversal_bandit, drifting_bandit, column_bandit, go_nogo, two_step)
_MAKERS: dict[str, Callable[..., Task]] = {maker.__name__: maker for maker in _READY}
_MAKERS["recorded"] = lambda: recorded
NAMES = tuple(_MAKERS)


def from_settings(name: str, /, **arguments: Any) -> Task:
    """The ready task of this name, made from plain data such as a config holds."""
    require_known([name], NAMES, "The task is", "the ready tasks")
    known = inspect.signature(_MAKERS[name]).parameters
    require_known(arguments, known, f"The task {name} is given the setting", "its settings")
    return _MAKERS[name](**arguments)
