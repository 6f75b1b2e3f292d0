"""Trial-by-trial measures of a response: curves, win-stay and lose-shift."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.checks.settings import CheckSettings
from dmpy_core.errors import ConfigError
from dmpy_core.language.inputs import Trials
from dmpy_core.language.options import check_choices
from dmpy_core.language.responses import TracedResponse

RECENT = 10  # showings of a stimulus that decide which option has lately won most
_MOST_RESPONSE_CURVES = 12

type Replaced = Mapping[str, np.ndarray]  # simulated columns, in grouped order


class NumericColumns:
    """The recorded columns as numbers in grouped order, or simulated ones in their place."""

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        self._recorded: dict[str, np.ndarray] = {}

    def get(self, name: str, replaced: Replaced | None = None) -> np.ndarray:
        """A column as numbers, from `replaced` if it is there. Text is its label's position."""
        if name not in self._recorded:
            self._recorded[name] = self.trials.numbers(name, self.trials.labels(name))
        if not replaced or (found := str(self.trials.column(name).name)) not in replaced:
            return self._recorded[name]
        if (labels := self.trials.labels(name)) is None:
            return replaced[found].astype(float)
        codes = pd.Index(labels).get_indexer(replaced[found])
        return np.where(codes < 0, np.nan, codes)


class Levels:
    """The recorded combinations of some columns. With `unordered`, (a, b) is also (b, a)."""

    def __init__(
        self, columns: NumericColumns, names: Sequence[str], unordered: bool = False
    ) -> None:
        self._columns, self._names, self._unordered = columns, names, unordered
        self._found = {columns.trials.column(name).name for name in names}
        rows = self._rows({})
        self.values = np.unique(rows[~np.isnan(rows).any(axis=1)], axis=0)
        self._recorded = self._codes(rows)

    def _rows(self, replaced: Replaced) -> np.ndarray:
        each = [self._columns.get(name, replaced) for name in self._names]
        rows = np.column_stack(each or [np.zeros(len(self._columns.trials.rows))])
        return np.sort(rows, axis=1) if self._unordered else rows

    def _codes(self, rows: np.ndarray) -> np.ndarray:
        known = pd.MultiIndex.from_arrays(list(self.values.T))
        return known.get_indexer(pd.MultiIndex.from_arrays(list(rows.T)))

    def codes(self, replaced: Replaced) -> np.ndarray:
        """Each row's position in `values`, or -1."""
        return self._codes(self._rows(replaced)) if self._found & {*replaced} else self._recorded

    @property
    def labels(self) -> list[str]:
        """A text for each of `values`, such as "group=patient, block=2"."""

        def text(name: str, value: float) -> str:
            labels = self._columns.trials.labels(name)
            return f"{name}={labels[int(value)] if labels else format(value, '.12g')}"

        return [", ".join(map(text, self._names, row)) for row in self.values]


class Measure(NamedTuple):
    """A value for each trial, whose mean gives a statistic. `measure` says in words what it is."""

    statistic: str
    measure: str
    values: np.ndarray  # NaN on trials that do not count


class History(NamedTuple):
    """What each trial's response is judged against."""

    trial: np.ndarray
    outcome: np.ndarray
    previous: np.ndarray  # the response at the last showing of this stimulus in this run
    previous_win: np.ndarray  # 1 for a win, -1 for a loss, 0 for neither
    credit: np.ndarray | None  # (trials, options): 1 for the best, shared among ties


class Behaviour:
    """One response's measures, with their definitions fixed by the recorded data."""

    def __init__(
        self,
        columns: NumericColumns,
        response: TracedResponse,
        outcome: str,
        settings: CheckSettings,
    ) -> None:
        self.columns, self.settings, trials = columns, settings, columns.trials
        self.name, self.options = response.name, response.options or 0
        self.outcome = outcome if trials.has(outcome) and not trials.labels(outcome) else None
        self.is_answer = settings.outcome_is == "answer"
        assert isinstance(settings.stimulus, dict)
        cues, chosen = settings.stimulus[self.name], columns.get(self.name)
        is_shown = np.any([np.isnan(chosen), *(columns.get(c) == chosen for c in cues)], axis=0)
        lists_options = self.options > 2 and len(cues) > 1 and is_shown.all()
        self.stimuli = Levels(columns, cues, unordered=bool(lists_options))
        self.run = np.cumsum(trials.changes(settings.runs or ()))
        # These have a row per stimulus, and a last one for trials whose stimulus is missing (-1).
        self.offered = np.ones((len(self.stimuli.values) + 1, self.options), dtype=bool)
        if lists_options:
            self.offered[:-1] = (self.stimuli.values[..., None] == range(self.options)).any(axis=1)
        self.win_above, self.win_text = self._thresholds()
        self.known_best, self.best_text = self._known_best()

    def _thresholds(self) -> tuple[np.ndarray, str]:
        """For each stimulus, the outcome above which a trial is a win; and that rule in words."""
        above = np.zeros(len(self.offered))
        if self.outcome is None or self.is_answer:
            return above, "a response equal to the outcome"
        outcomes = pd.Series(self.columns.get(self.outcome))
        by_stimulus = outcomes.groupby(self.stimuli.codes({})).agg(["min", "max", "nunique"])
        if self.settings.win_above is not None:
            above[:] = self.settings.win_above
        elif outcomes.nunique() == 2:
            above[:] = (outcomes.min() + outcomes.max()) / 2
        elif (by_stimulus["nunique"].drop(-1, errors="ignore") == 2).all():
            above[by_stimulus.index] = (by_stimulus["min"] + by_stimulus["max"]) / 2
            return above, "the higher of the stimulus's two outcomes"
        elif not outcomes.min() <= 0 < outcomes.max():
            above[:] = outcomes.median()
            if above[0] == outcomes.max():
                above[:] = outcomes[outcomes < above[0]].max()
        return above, f"{self.outcome} above {above[0]:g}"

    def _known_best(self) -> tuple[np.ndarray | None, str]:
        """`History.credit` if the data name the best option, else None; and its measure's name."""
        trials, names = self.columns.trials, self.settings.best_option
        if not self.options:
            return None, ""
        for stem in ("mean", "probability"):
            by_option = [f"{stem}_{k}" for k in range(self.options)]
            if not names and all(map(trials.has, by_option)):
                names = by_option
        if not names:
            return None, ""
        if len(names) == 1:
            check_choices(trials, names[0], self.options)
            return self._only(trials.numbers(names[0])), f"chose {names[0]}"
        if len(names) != self.options:
            raise ConfigError(
                f"`best_option` names {len(names)} columns, but {self.name!r} has {self.options} "
                "options. Give a column per option, or the one that holds the best one's number."
            )
        worth = np.column_stack([trials.numbers(name) for name in names])
        return self._highest(worth, self.stimuli.codes({})), "chose the best option"

    def _only(self, best: np.ndarray) -> np.ndarray:
        """A credit of 1 for the option `best` on each trial."""
        return np.where(np.isnan(best)[:, None], np.nan, best[:, None] == range(self.options))

    def _highest(self, worth: np.ndarray, stimulus: np.ndarray) -> np.ndarray:
        """A credit of 1, shared by the offered options of highest `worth` (trials, options)."""
        worth = np.where(self.offered[stimulus], worth, np.nan)
        is_best = worth == np.fmax.reduce(worth, axis=1, keepdims=True)
        ties = is_best.sum(axis=1, keepdims=True)
        return is_best / np.where(ties, ties, np.nan)

    def history(self, replaced: Replaced) -> History:
        """What came before each trial, in the data with the columns `replaced`."""
        stimulus, chosen = self.stimuli.codes(replaced), self.columns.get(self.name, replaced)
        outcome = np.full(len(chosen), np.nan)
        if self.outcome is not None:
            outcome = self.columns.get(self.outcome, replaced)
        is_win = chosen == outcome if self.is_answer else outcome > self.win_above[stimulus]
        win = np.select([np.isnan(chosen + outcome), is_win], [0, 1], -1)
        # Sorted by problem (a stimulus in a run), each trial follows that problem's last showing.
        problem = self.run * len(self.offered) + stimulus
        order = problem.argsort(kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        shown = place - np.searchsorted(problem[order], problem[order])[place]
        last, has_last = order[place - 1], (shown > 0) & (stimulus >= 0)
        credit = self.known_best
        if credit is None and self.options and not np.isnan(outcome).all():
            if self.is_answer:
                credit = self._only(outcome)
            else:
                wins = np.where(chosen[:, None] == range(self.options), win[:, None], 0)
                totals = np.pad(wins[order].cumsum(axis=0), [(1, 0), (0, 0)])
                recent = totals[place] - totals[place - np.minimum(shown, RECENT)]
                credit = self._highest(recent, stimulus)
        trial = np.where(stimulus >= 0, shown + 1, np.nan)
        if self.settings.trial:
            trial = self.columns.get(self.settings.trial, replaced)
        previous = np.where(has_last, chosen[last], np.nan)
        return History(trial, outcome, previous, np.where(has_last, win[last], 0), credit)

    def measures(self, history: History, responses: np.ndarray) -> Iterator[Measure]:
        """Each measure of `responses` (NaN where not scored), as given after this history."""

        def scored(values: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(responses), np.nan, values)

        if not self.options:
            if self.is_answer and self.outcome:
                distance = abs(responses - history.outcome)
                yield Measure("learning_curve", f"distance from {self.outcome}", distance)
            else:
                yield Measure("learning_curve", f"mean {self.name}", responses)
            yield Measure("response_curve", f"mean {self.name}", responses)
            return
        if history.credit is not None:
            earned = history.credit[np.arange(len(responses)), np.nan_to_num(responses).astype(int)]
            lately = "matched the outcome" if self.is_answer else "chose the recent winner"
            yield Measure("learning_curve", self.best_text or lately, scored(earned))
        elif self.outcome is None:
            yield Measure("learning_curve", "chose option 1", scored(responses == 1))
        for option in [1] if self.options == 2 else range(self.options)[:_MOST_RESPONSE_CURVES]:
            yield Measure("response_curve", f"chose option {option}", scored(responses == option))
        if self.outcome is None:
            return
        if not self.is_answer:
            yield Measure("outcome_curve", f"mean {self.outcome}", scored(history.outcome))
        stayed, text = scored(responses == history.previous), f"a win is {self.win_text}"
        yield Measure("win_stay", text, np.where(history.previous_win > 0, stayed, np.nan))
        yield Measure("lose_shift", text, np.where(history.previous_win < 0, 1 - stayed, np.nan))
