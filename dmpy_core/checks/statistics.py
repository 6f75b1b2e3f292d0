"""A study's statistics by group and condition, alike for recorded and replicated responses."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dmpy_core.checks.behaviour import Behaviour, History, Levels, NumericColumns, Replaced
from dmpy_core.checks.settings import CheckSettings
from dmpy_core.errors import ConfigError, DataError
from dmpy_core.language.inputs import Trials
from dmpy_core.language.traced_model import TracedModel

_ALL = "all"
_MAX_CELLS = 5000

type Statistic = Callable[[pd.DataFrame], Any]


class Key(NamedTuple):
    """Identifies a statistic. `response` is empty for one of the user's own."""

    statistic: str
    response: str
    measure: str


# For each statistic, its values as (groups, conditions, points), with everyone together first.
type StatisticValues = dict[Key, np.ndarray]


class Axis(NamedTuple):
    """A curve's bins: where each but the first begins, and their middles."""

    edges: np.ndarray
    middles: np.ndarray

    @classmethod
    def of(cls, trial: np.ndarray, bins: int) -> "Axis":
        """At most `bins` bins, each with equally many of the distinct trial numbers."""
        distinct = np.unique(trial[~np.isnan(trial)])
        if not len(distinct):
            return cls(distinct, np.array([np.nan]))
        firsts = np.arange(0, len(distinct), math.ceil(len(distinct) / bins))
        lasts = np.append(firsts[1:], len(distinct)) - 1
        return cls(distinct[firsts[1:]], (distinct[firsts] + distinct[lasts]) / 2)


class Statistics:
    """Computes the statistics of one study.

    `scored` says, by response, which rows count. `settings` comes from `check_definitions`, and
    `own` holds the user's statistics by name.
    """

    def __init__(
        self,
        traced: TracedModel,
        trials: Trials,
        scored: Mapping[str, np.ndarray],
        settings: CheckSettings,
        own: Mapping[str, Statistic],
    ) -> None:
        self.trials, self.scored, self.own = trials, scored, own
        self.columns = columns = NumericColumns(trials)
        if settings.trial:
            trials.numbers(settings.trial)  # refuses text
        self.behaviours = [
            Behaviour(columns, response, traced.outcome, settings) for response in traced.responses
        ]
        self.histories = [each.history({}) for each in self.behaviours]
        self.axes = {
            each.name: Axis.of(history.trial[scored[each.name]], settings.bins)
            for each, history in zip(self.behaviours, self.histories, strict=True)
        }
        groups = Levels(columns, settings.group or ())
        self._conditions = Levels(columns, settings.condition or ())
        self.groups = [_ALL, *(groups.labels if settings.group else ())]
        self.conditions = [_ALL, *(self._conditions.labels if settings.condition else ())]
        if (cells := len(self.groups) * len(self.conditions)) > _MAX_CELLS:
            raise ConfigError(
                f"`group` and `condition` make {cells:,} cells, over the limit of {_MAX_CELLS:,}. "
                "Divide continuous columns into a few levels first."
            )
        self._subject = np.repeat(np.arange(len(trials.counts)), trials.counts)
        self._group = groups.codes({})
        # (groups, subjects): who belongs to each group. Everyone belongs to the first.
        self._members = np.arange(-1, len(self.groups) - 1)[:, None] == self._group[trials.starts]
        self._members[0] = True
        self._frame = trials.grouped.reset_index(drop=True)

    def of(
        self, replaced: Replaced, is_closed: bool, own: Sequence[str], count: bool = False
    ) -> StatisticValues:
        """Every built-in statistic and the user's `own`, for the data with the columns `replaced`.

        With `is_closed` those columns make the history too; otherwise the recorded history stays.
        With `count`, the result is the number of subjects behind each value.
        """
        histories = [b.history(replaced) for b in self.behaviours] if is_closed else self.histories
        condition = self._conditions.codes(replaced if is_closed else {})
        found = {}
        for behaviour, history in zip(self.behaviours, histories, strict=True):
            name, axis = behaviour.name, self.axes[behaviour.name]
            responses = np.where(self.scored[name], self.columns.get(name, replaced), np.nan)
            bins = np.searchsorted(axis.edges, history.trial, side="right")
            for statistic, measure, values in behaviour.measures(history, responses):
                if statistic == "outcome_curve" and replaced and not is_closed:
                    continue  # The recorded outcome does not belong to a replicated response.
                at, points = np.zeros_like(bins), 1
                if statistic.endswith("_curve"):
                    at, points = bins, len(axis.middles)
                    values = np.where(np.isnan(history.trial), np.nan, values)
                key = Key(statistic, name, measure)
                found[key] = self._means(values, at, points, condition, count)
        if own:
            frame = self._table(replaced, histories)
            for name in own:
                found |= self._own(name, frame, condition, count)
        return found

    def _means(
        self, values: np.ndarray, bins: np.ndarray, points: int, condition: np.ndarray, count: bool
    ) -> np.ndarray:
        """Means over subjects of each subject's mean, so that every subject weighs the same."""
        shape = (len(self.trials.counts), len(self.conditions), points)
        layer = condition + 1 if shape[1] > 1 else 0
        is_used = ~np.isnan(values)
        cells = ((self._subject * shape[1] + layer) * points + bins)[is_used]
        sums, sizes = (
            np.bincount(cells, weights, np.prod(shape)).reshape(shape)
            for weights in (values[is_used], None)
        )
        sums[:, 0], sizes[:, 0] = sums.sum(axis=1), sizes.sum(axis=1)
        subjects = np.tensordot(self._members, (sizes > 0).astype(float), 1)
        if count:
            return subjects
        totals = np.tensordot(self._members, sums / np.maximum(sizes, 1), 1)
        return totals / np.where(subjects > 0, subjects, np.nan)

    def _table(self, replaced: Replaced, histories: Sequence[History]) -> pd.DataFrame:
        """What a user's statistic is given."""
        added = {}
        for behaviour, history in zip(self.behaviours, histories, strict=True):
            added[f"previous_{behaviour.name}"] = history.previous
            if behaviour.options:
                win = np.choose(history.previous_win + 1, [0, np.nan, 1])
                added.setdefault("previous_win", win)
        new = {name: values for name, values in added.items() if name not in self._frame}
        return self._frame.assign(**new, **replaced)

    def _own(
        self, name: str, frame: pd.DataFrame, condition: np.ndarray, count: bool
    ) -> StatisticValues:
        found: StatisticValues = {}
        for g, c in product(range(len(self.groups)), range(len(self.conditions))):
            rows = ((self._group == g - 1) | (g == 0)) & ((condition == c - 1) | (c == 0))
            if not rows.any():
                continue
            for measure, value in self._call(name, frame[rows]).items():
                blank = np.full((len(self.groups), len(self.conditions), 1), np.nan)
                number = len(np.unique(self._subject[rows])) if count else value
                found.setdefault(Key(name, "", measure), blank)[g, c] = number
        return found

    def _call(self, name: str, frame: pd.DataFrame) -> dict[str, float]:
        try:
            result = self.own[name](frame)
        except Exception as error:
            raise DataError(
                f"The statistic {name!r} raised {type(error).__name__}: {error}. It is given a "
                "table of trials, for all subjects and for each group and condition."
            ) from error
        parts = dict(result.items()) if isinstance(result, Mapping | pd.Series) else {"": result}
        if not all(isinstance(value, Real | np.bool_) for value in parts.values()):
            raise ConfigError(
                f"The statistic {name!r} returned a {type(result).__name__}. Return a number, or a "
                "dict or Series of numbers."
            )
        return {_part_label(part): float(value) for part, value in parts.items()}

    def is_trialwise(self, name: str) -> bool:
        """Whether a user's statistic reads each response apart from other trials and its outcome.

        Only then does it mean anything one step ahead, where those belong to the recorded response.
        The test is to shuffle and double the rows and drop the outcome: a mean stays, and a count
        doubles.
        """
        frame = self._table({}, self.histories)
        plain = pd.Series(self._call(name, frame.copy()), dtype=float)
        changed = pd.concat([frame, frame]).sample(frac=1, random_state=0, ignore_index=True)
        first = self.behaviours[0]
        if first.outcome and not first.is_answer:
            changed = changed.drop(columns=self.trials.column(first.outcome).name)
        try:
            doubled = pd.Series(self._call(name, changed), dtype=float).reindex(plain.index)
        except DataError:
            return False
        return any(np.allclose(doubled, k * plain, 1e-9, 1e-12, equal_nan=True) for k in (1, 2))


def _part_label(part: Any) -> str:
    # A column of whole numbers may be held as floats in one table and as integers in another.
    if isinstance(part, tuple):
        return ", ".join(map(_part_label, part))
    return format(float(part), ".12g") if isinstance(part, Real) else str(part)
