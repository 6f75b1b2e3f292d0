"""Fixed parameters that a task's outcomes decide, such as a neutral starting value."""

import numpy as np
import pandas as pd

from dmpy_core.data.roles import BLOCK_KEYS
from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import FromOutcomes

# Rarer extremes than this share of the outcomes are jackpots or slips, and not the task's range.
_TAIL = 0.01
# With more distinct outcomes than this, each new subject would move their range a little.
_FEW = 12
_FIRST_TRIES = 3


def with_outcome_facts(model: Model, trials: Trials) -> Model:
    """The model with a number for each of its `FromOutcomes` parameters."""
    if not any(isinstance(each, FromOutcomes) for each in model.parameters.values()):
        return model
    outcomes = trials.numbers(model.outcome)
    keys = [name for name in (*BLOCK_KEYS, *model.response_columns) if trials.has(name)]
    table = pd.DataFrame({name: pd.factorize(trials.column(name))[0][trials.rows] for name in keys})
    # What a file holds for the outcome of a missed trial was never received.
    is_answered = (
        ~np.isnan(outcomes) & (table[list(model.response_columns)] >= 0).all(axis=1).to_numpy()
    )
    if not is_answered.any():
        return given_outcomes(model, outcomes)
    # Subjects go back to what pays. Their first tries of each option are a fair sample.
    tries = pd.Series(outcomes)[is_answered].groupby([table[key] for key in keys])
    early = tries.head(_FIRST_TRIES).groupby([table[key] for key in keys]).mean()
    is_first = trials.subject_of_rows == min(trials.subjects, key=str)
    return given_outcomes(
        model, outcomes[is_answered], early.to_numpy(), outcomes[is_answered & is_first]
    )


def given_outcomes(
    model: Model,
    outcomes: np.ndarray,
    fair: np.ndarray | None = None,
    lasting: np.ndarray | None = None,
) -> Model:
    """As `with_outcome_facts`. Unless all `outcomes` are, `fair` are those of choices made at
    random, and `lasting` some that will stay the same when the study grows."""
    outcomes = outcomes[~np.isnan(outcomes)]
    if lasting is None or len(np.unique(lasting)) < 2:
        lasting = outcomes
    found = _statistics(outcomes, outcomes if fair is None else fair, lasting)
    facts = {
        name: float(found[each.statistic])
        for name, each in model.parameters.items()
        if isinstance(each, FromOutcomes)
    }
    return model.replace(parameters=facts)


def _statistics(outcomes: np.ndarray, fair: np.ndarray, lasting: np.ndarray) -> dict[str, float]:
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
    lowest, span = lasting.min(), np.ptp(lasting)
    step = span / 2 ** np.ceil(np.log2(16.5 * span / (high - low)))
    steps = (np.array([low, np.nanmean(fair.clip(low, high)), high]) - lowest) / step
    rounded = lowest + step * np.floor(steps + 0.501)
    if len(gaps) >= _FEW:
        low, high = rounded[[0, 2]]
    return {"middle": rounded[1], "highest": high, "range": high - low}
