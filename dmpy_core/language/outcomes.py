"""Fixed parameters that a task's outcomes decide, such as a neutral starting value."""

import numpy as np

from dmpy_core.language.inputs import Trials
from dmpy_core.language.model import Model
from dmpy_core.language.parameters import FromOutcomes

# Rarer extremes than this share of the outcomes are jackpots or slips, and not the task's range.
_TAIL = 0.01
# With more distinct outcomes than this, each new subject would move a statistic a little.
_FEW = 12


def with_outcome_facts(model: Model, trials: Trials) -> Model:
    """The model with a number for each of its `FromOutcomes` parameters."""
    if not any(isinstance(each, FromOutcomes) for each in model.parameters.values()):
        return model
    outcomes = trials.numbers(model.outcome)
    # What a file holds for the outcome of a missed trial was never received.
    is_answered = ~np.isnan(outcomes)
    for name in model.responses:
        is_answered &= trials.column(name).notna().to_numpy()[trials.rows]
    return given_outcomes(model, outcomes[is_answered] if is_answered.any() else outcomes)


def given_outcomes(model: Model, outcomes: np.ndarray) -> Model:
    """As `with_outcome_facts`, for a sample of the task's outcomes."""
    facts = {
        name: statistic_of(outcomes, each.statistic)
        for name, each in model.parameters.items()
        if isinstance(each, FromOutcomes)
    }
    return model.replace(parameters=facts)


def statistic_of(outcomes: np.ndarray, statistic: str) -> float:
    """The middle or the highest of the outcomes that occur, however often each does."""
    outcomes = outcomes[~np.isnan(outcomes)]
    if not len(outcomes):
        return 0.0
    low, high = np.quantile(outcomes, [_TAIL, 1 - _TAIL], method="closest_observation")
    if low == high:
        low, high = outcomes.min(), outcomes.max()
    usual = np.unique(outcomes[(outcomes >= low) & (outcomes <= high)])
    value = np.median(usual) if statistic == "middle" else high
    if len(usual) <= _FEW:
        return float(value)
    # Rounding spares the other subjects a refit when one is added. The grid is made from the
    # outcomes, since round decimals would depend on their unit.
    lowest, span = outcomes.min(), np.ptp(outcomes)
    step = span / 2 ** np.ceil(np.log2(16.5 * span / (high - low)))
    return float(lowest + step * np.floor((value - lowest) / step + 0.501))
