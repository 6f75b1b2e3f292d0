"""Fixed parameters that a task's outcomes decide, such as a neutral starting value."""

import numpy as np
import pandas as pd

from dmpy_core.data.roles import BLOCK_KEYS
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import FromOutcomes

# Rarer extremes than this share of the outcomes are jackpots or typos, and not the task's range.
_TAIL = 0.01
# With more distinct outcomes than this, each new subject would move their range a little.
_FEW = 12
_FIRST_TRIES = 3


def with_outcome_values(model: Model, trials: Trials) -> Model:
    """The model with a number, from these data, for each of its `FromOutcomes` parameters."""
    if not model.takes_outcomes:
        return model
    outcomes = trials.numbers(model.outcome)
    keys = [name for name in (*BLOCK_KEYS, *model.response_columns) if trials.has(name)]
    table = pd.DataFrame({name: trials.codes(name) for name in keys})
    # What a file holds for the outcome of a missed trial was never received.
    is_answered = ~np.isnan(outcomes) & (table[model.response_columns] >= 0).all(axis=1).to_numpy()
    if not is_answered.any():
        return given_outcomes(model, outcomes)
    # Subjects go back to what pays. Their first tries of each option are an unbiased sample.
    tries = pd.Series(outcomes)[is_answered].groupby([table[key] for key in keys])
    early = tries.head(_FIRST_TRIES).groupby([table[key] for key in keys]).mean()
    is_first = trials.subject_of_rows == min(trials.subjects, key=str)
    return given_outcomes(
        model, outcomes[is_answered], early.to_numpy(), outcomes[is_answered & is_first]
    )


def given_outcomes(
    model: Model,
    outcomes: np.ndarray,
    unbiased: np.ndarray | None = None,
    stable: np.ndarray | None = None,
) -> Model:
    """The model with a number, from these outcomes, for each of its `FromOutcomes` parameters.

    `unbiased` are outcomes that the subjects' preferences have not selected, for the mean. `stable`
    are some that stay the same when the study grows, for the rounding. Both default to `outcomes`.
    """
    outcomes = outcomes[~np.isnan(outcomes)]
    if stable is None or len(np.unique(stable)) < 2:
        stable = outcomes
    found = _statistics(outcomes, outcomes if unbiased is None else unbiased, stable)
    values = {
        name: float(found[each.statistic])
        for name, each in model.parameters.items()
        if isinstance(each, FromOutcomes)
    }
    return model.replace(parameters=values)


def _statistics(outcomes: np.ndarray, unbiased: np.ndarray, stable: np.ndarray) -> dict[str, float]:
    if len(np.unique(outcomes)) < 2:
        # Always the same outcome: the other one is taken to be nothing, or a reward of 1.
        outcomes = np.array([0, outcomes[0] if outcomes.any() else 1], dtype=float)
    low, high = np.quantile(outcomes, [_TAIL, 1 - _TAIL], method="closest_observation")
    if low == high:
        low, high = outcomes.min(), outcomes.max()
    gaps = np.diff(np.unique(outcomes[(outcomes >= low) & (outcomes <= high)]))
    if len(gaps) < _FEW and np.allclose(gaps / gaps[0], 1):
        return {"middle": (low + high) / 2, "highest": high, "range": high - low}

    # Rounding spares the other subjects a refit when one is added. The grid is made from the
    # outcomes, since round decimals would depend on their unit.
    lowest, span = stable.min(), np.ptp(stable)
    step = span / 2 ** np.ceil(np.log2(16.5 * span / (high - low)))
    steps = (np.array([low, np.nanmean(unbiased.clip(low, high)), high]) - lowest) / step
    rounded = lowest + step * np.floor(steps + 0.501)
    if len(gaps) >= _FEW:
        low, high = rounded[[0, 2]]
    return {"middle": rounded[1], "highest": high, "range": high - low}
