"""The log-likelihood of a subject who ignores the task."""

import math

import numpy as np
import pandas as pd

from dmpy_core.comparison.pointwise import trial_values
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.language.responses import END_POINT_SHIFT, TracedResponse

# What fitting a mean and a spread gains by luck alone, on average.
_OPTIMISM = 2

# A guesser's data are 20 times likelier under some other forecast at most 1 time in 20.
ABOVE_CHANCE = math.log(20)


def over_chance(subjects: pd.DataFrame, chance: np.ndarray | pd.Series) -> pd.Series:
    """Each subject's log score, charged for the parameters, less that of ignoring the task."""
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

    A choice is a guess among the options on offer. A continuous response is drawn around the
    subject's own average, since any model beats a guess over the whole scale.
    """
    total = 0.0
    for response, values in zip(space.traced.responses, responses, strict=True):
        is_scored = ~np.isnan(values)
        if response.likelihood == "categorical":
            offered = _offered(space, response, subject, point)[trials[is_scored]]
            total -= np.log(offered.clip(1)).sum()
        elif response.likelihood == "bernoulli":
            total -= math.log(2) * is_scored.sum()
        elif is_scored.any():
            total += _around_own_average(response, values[is_scored])
    return total


def _offered(
    space: ParameterSpace, response: TracedResponse, subject: int, point: np.ndarray
) -> np.ndarray:
    """How many options the model allows on each trial."""
    # One set of values could round a poor option's probability to 0, so ask at several.
    others = [np.full(space.size, free) for free in (0.0, -3.0, -10.0)]
    points = np.column_stack([point, *others])
    probabilities = trial_values(space, list(response.prediction), subject, points)
    return (probabilities > 0).any(axis=2).sum(axis=0)


def _around_own_average(response: TracedResponse, values: np.ndarray) -> float:
    if response.likelihood == "custom" or np.ptp(values) == 0:
        return math.nan
    if response.likelihood == "normal":
        return -len(values) / 2 * (math.log(math.tau * values.var()) + 1) - _OPTIMISM
    width = response.upper - response.lower
    shares = (values - response.lower) / width
    shares = np.select([shares == 0, shares == 1], [END_POINT_SHIFT, 1 - END_POINT_SHIFT], shares)
    return max(_best_beta(shares) - _OPTIMISM, 0) - len(values) * math.log(width)


def _best_beta(shares: np.ndarray) -> float:
    """The beta distribution's highest log-likelihood, by Newton's method from the moments."""
    from scipy.special import betaln, digamma, polygamma

    mean, logs = shares.mean(), np.array([np.log(shares).mean(), np.log1p(-shares).mean()])
    shapes = np.array([mean, 1 - mean]) * (mean * (1 - mean) / shares.var() - 1)
    for _ in range(20):
        slope = logs - digamma(shapes) + digamma(shapes.sum())
        curvature = np.diag(polygamma(1, shapes)) - polygamma(1, shapes.sum())
        shapes = np.maximum(shapes + np.linalg.lstsq(curvature, slope)[0], shapes / 4)
    return len(shares) * ((shapes - 1) @ logs - betaln(*shapes))
