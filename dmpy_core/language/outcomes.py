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
    """Of the outcomes that occur, however often each does: that depends on the choices."""
    outcomes = outcomes[~np.isnan(outcomes)]
    if len(np.unique(outcomes)) < 2:
        # Always the same outcome: the other one is taken to be nothing, or a reward of 1.
        outcomes = np.array([0, outcomes[0] if outcomes.any() else 1], dtype=float)
    low, high = np.quantile(outcomes, [_TAIL, 1 - _TAIL], method="closest_observation")
    if low == high:
        low, high = outcomes.min(), outcomes.max()
    usual = np.unique(outcomes[(outcomes >= low) & (outcomes <= high)])
    if len(usual) <= _FEW:
        middle = np.median(usual)
    else:
        # Rounding spares the other subjects a refit when one is added. The grid is made from the
        # outcomes, since round decimals would depend on their unit.
        lowest, span = outcomes.min(), np.ptp(outcomes)
        step = span / 2 ** np.ceil(np.log2(16.5 * span / (high - low)))
        steps = (np.array([low, np.median(usual), high]) - lowest) / step
        low, middle, high = lowest + step * np.floor(steps + 0.501)
    return float({"middle": middle, "highest": high, "range": high - low}[statistic])
