"""The log-likelihood of a subject who ignores the task."""

import math
from functools import partial

import numpy as np
import pandas as pd

from dmpy_core.comparison.pointwise import trial_values
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.likelihoods.base import Likelihood

# A guesser's data are 20 times likelier under some other forecast at most 1 time in 20.
ABOVE_CHANCE = math.log(20)


def over_chance(subjects: pd.DataFrame, chance: np.ndarray | pd.Series) -> pd.Series:
    """Each subject's log score, penalised for the parameters, less `chance`.

    `subjects` is a score's table of subjects.
    """
    if "elpd_loo" in subjects:
        return subjects.elpd_loo - chance
    if "log_marginal" in subjects:
        return subjects.log_marginal - chance
    return -subjects.get("aic", pd.Series(np.nan, subjects.index)) / 2 - chance


def chance_log_lik(
    space: ParameterSpace,
    subject: int,
    point: np.ndarray,
    trials: np.ndarray,
    responses: np.ndarray,
) -> float:
    """Summed over `responses` (responses, trials). NaN where there is no telling what chance is.

    `trials` are the positions of those responses among the subject's trials, and `point` is any
    plausible value of the subject's coordinates. Each likelihood family says what chance is.
    """
    # One point could round a poor option's probability to 0, so predictions are made at several.
    points = np.column_stack([point, *(np.full(space.size, x) for x in (0.0, -3.0, -10.0))])

    def predictions(likelihood: Likelihood, scored: np.ndarray) -> np.ndarray:
        return trial_values(space, list(likelihood.prediction), subject, points)[:, scored]

    total, by_column = 0.0, dict(zip(space.traced.response_columns, responses, strict=True))
    for likelihood in space.traced.likelihoods:
        values = np.array([by_column[name] for name in likelihood.columns])
        is_scored = ~np.isnan(values).all(axis=0)
        if is_scored.any():
            predict = partial(predictions, likelihood, trials[is_scored])
            total += likelihood.chance_log_lik(values[:, is_scored], predict)
    return total
