"""One subject's trial-by-trial log-likelihood, and LOO and WAIC from it."""

import numpy as np

from dmpy_core.graph.nodes import NAN, Node, where
from dmpy_core.inference.parameter_space import ParameterSpace
from dmpy_core.inference.statistics.psis import log_sum_exp, smooth_tails, tail_length

_LOO_COLUMNS = ("elpd_loo", "p_loo", "pareto_k", "elpd_waic", "p_waic")
# Passes over this many numbers at a time stay in the processor's cache.
_CHUNK = 2**16
# The most numbers of a subject's log-likelihood that are held at once.
MOST_HELD = 2**22
_TRIALS_SMOOTHED = 1024


def trial_values(
    space: ParameterSpace, roots: list[Node], subject: int, points: np.ndarray
) -> np.ndarray:
    """`roots` on one subject's trials, as (roots, trials, points), at (coordinates, points)."""
    return space.kernel.over_trials(roots, np.full(points.shape[1], subject), points)


def trial_log_lik(space: ParameterSpace, subject: int, points: np.ndarray) -> np.ndarray:
    """One subject's log-likelihood as (trials, points); 0 where nothing is scored."""
    return trial_values(space, [space.traced.log_lik], subject, points)[0]


def scored_responses(
    space: ParameterSpace, subject: int, point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of a subject's scored trials, and the responses on them.

    The responses are (columns, trials), and NaN where only another response is scored.
    """
    roots = [where(each.family.is_scored, each.value, NAN) for each in space.traced.responses]
    values = trial_values(space, [space.traced.is_scored, *roots], subject, point[:, None])[..., 0]
    scored = np.flatnonzero(values[0])
    return scored, values[1:, scored]


def subject_loo_and_waic(
    space: ParameterSpace, subject: int, points: np.ndarray, trials: np.ndarray, r_eff: float
) -> dict[str, np.ndarray]:
    """`loo_and_waic` at these points. A long subject's draws are taken a few at a time."""
    draws, step = points.shape[1], max(8, MOST_HELD // space.trials.counts[subject])
    if draws <= step:
        return loo_and_waic(trial_log_lik(space, subject, points), trials, r_eff)
    tail = tail_length(draws, r_eff)
    lowest = np.empty((len(trials), 0))
    log_total, log_inverses = np.full((2, len(trials)), -np.inf)
    mean, squares = np.zeros((2, len(trials)))
    with np.errstate(all="ignore"):
        for seen in range(0, draws, step):
            rows = trial_log_lik(space, subject, points[:, seen : seen + step])[trials]
            log_total = np.logaddexp(log_total, log_sum_exp(rows))
            count, shift = rows.shape[1], rows.mean(axis=1) - mean
            squares += count * (rows.var(axis=1) + shift**2 * seen / (seen + count))
            mean += shift * count / (seen + count)
            lowest = np.concatenate([lowest, rows], axis=1)
            if lowest.shape[1] > tail + 1:
                lowest.partition(tail)
                log_inverses = np.logaddexp(log_inverses, log_sum_exp(-lowest[:, tail + 1 :]))
                lowest = lowest[:, : tail + 1].copy()
        lowest.sort()
        body = np.exp(lowest[:, 0] + np.logaddexp(log_inverses, -lowest[:, tail]))
        sums = lowest, body, log_total - np.log(draws), squares / (draws - 1)
        blocks = range(0, len(trials), _TRIALS_SMOOTHED)
        parts = [_smoothed(draws, *(x[i : i + _TRIALS_SMOOTHED] for x in sums)) for i in blocks]
    return {name: np.concatenate([part[name] for part in parts]) for name in _LOO_COLUMNS}


def loo_and_waic(log_lik: np.ndarray, trials: np.ndarray, r_eff: float) -> dict[str, np.ndarray]:
    """PSIS-LOO and WAIC, by name, for the rows `trials` of `log_lik` (trials, draws).

    `r_eff` is the draws' relative efficiency. Outside the smoothed tail, weight times likelihood is
    the same for every draw, so only the tail needs sorting.
    """
    draws = log_lik.shape[1]
    if draws == 1:
        exact, none = log_lik[trials, 0], np.zeros(len(trials))
        return dict(zip(_LOO_COLUMNS, (exact, none, none, exact, none), strict=True))
    tail = tail_length(draws, r_eff)
    lowest = np.empty((len(trials), tail + 1))
    body, lppd, variance = np.empty((3, len(trials)))
    step, ones = max(1, _CHUNK // draws), np.ones(draws)
    with np.errstate(all="ignore"):
        for first in range(0, len(trials), step):
            part = np.s_[first : first + step]
            rows = log_lik[trials[part]]
            rows.partition(tail)
            lowest[part] = np.sort(rows[:, : tail + 1])
            top = rows.max(axis=1)
            rows -= top[:, None]
            squares = np.vecdot(rows, rows) - np.vecdot(rows, ones) ** 2 / draws
            variance[part] = squares / (draws - 1)
            lppd[part] = top + np.log(np.vecdot(np.exp(rows, out=rows), ones) / draws)
            inverses = np.reciprocal(rows, out=rows)[:, tail:]
            body[part] = np.exp(lowest[part, 0] - top + np.log(np.vecdot(inverses, ones[tail:])))
        for row in np.flatnonzero(np.isinf(body)):  # likelihoods too far apart to invert
            body[row] = np.exp(lowest[row, 0] - np.sort(log_lik[trials[row]])[tail:]).sum()
        return _smoothed(draws, lowest, body, lppd, variance)


def _smoothed(
    draws: int, lowest: np.ndarray, body: np.ndarray, lppd: np.ndarray, variance: np.ndarray
) -> dict[str, np.ndarray]:
    """`lowest` is each trial's tail and cut-off, and `body` the weight of its other draws."""
    log_raw = lowest[:, :1] - lowest[:, ::-1]
    smoothed, shape = smooth_tails(np.exp(log_raw))
    changes = np.where(smoothed > 0, np.log(smoothed) - log_raw[:, 1:], 0)
    weighted = np.logaddexp(np.log(draws - smoothed.shape[1]), log_sum_exp(changes))
    loo = lowest[:, 0] + weighted - np.log(body + smoothed.sum(axis=1))
    return dict(zip(_LOO_COLUMNS, (loo, lppd - loo, shape, lppd - variance, variance), strict=True))
