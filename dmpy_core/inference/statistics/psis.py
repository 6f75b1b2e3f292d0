"""Pareto-smoothed importance sampling (Vehtari et al. 2024), with ArviZ's numbers."""

import math

import numpy as np

_FEWEST_IN_TAIL = 5
# Log ratios that differ by less than this differ by rounding alone.
_ROUNDING = 1e-10
_ROWS_AT_ONCE, _FACTORS = 16, 16


def good_k(draws: int) -> float:
    """The largest Pareto k at which an estimate from this many draws can be trusted."""
    return min(1 - 1 / math.log10(max(draws, 10)), 0.7)


def tail_length(draws: int, r_eff: float = 1.0) -> int:
    """How many of the largest ratios the Pareto distribution is fitted to."""
    length = 3 * math.sqrt(draws / r_eff) if draws * r_eff > 225 else draws / 5
    return min(max(int(length), _FEWEST_IN_TAIL), draws - 1)


def log_sum_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """As SciPy's, which takes longer to import than a small comparison does to run."""
    top = np.nan_to_num(values.max(axis=axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).sum(axis=axis)) + top.squeeze(axis)


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(values), over the last axis."""
    return log_sum_exp(values) - math.log(values.shape[-1])


def psis(log_ratios: np.ndarray, r_eff: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed log weights that sum to 1 over the last axis (the draws), and each Pareto k.

    `log_ratios` is target over proposal; `r_eff` is the draws' effective share. A ratio of -inf
    gets no weight. k is never NaN: see `smooth_tails`.
    """
    log_ratios = np.asarray(log_ratios, dtype=float)
    draws = log_ratios.shape[-1]
    rows, kept = log_ratios.reshape(-1, draws), tail_length(draws, r_eff) + 1
    with np.errstate(invalid="ignore", divide="ignore"):
        rows = rows - rows.max(axis=1, keepdims=True)
        places = rows.argpartition(draws - kept)[:, -kept:]
        places = np.take_along_axis(places, np.take_along_axis(rows, places, 1).argsort(), 1)
        smoothed, shape = smooth_tails(np.exp(np.take_along_axis(rows, places, 1)))
        raw = np.take_along_axis(rows, places[:, 1:], 1)
        logs = np.where((raw > -np.inf) & (smoothed > 0), np.log(smoothed), raw)
        np.put_along_axis(rows, places[:, 1:], logs, 1)
        rows -= log_sum_exp(rows)[:, None]
    return rows.reshape(log_ratios.shape), shape.reshape(log_ratios.shape[:-1])


def smooth_tails(largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed tails and their k, for rows of the cut-off and then the tail, rising to 1.

    A tail with too many ties to be fitted is left alone. Its k is 0 if the weight is spread over
    it, as when all ratios are equal, and infinite if a few draws hold it.
    """
    cutoff, tail = largest[:, :1], largest[:, 1:]
    count = tail.shape[1]
    if count < _FEWEST_IN_TAIL:
        return tail, np.full(len(tail), np.inf)
    with np.errstate(all="ignore"):
        excess = tail - cutoff
        shape, scale = _fit_pareto(excess)
        survival = np.log1p(-np.arange(0.5, count) / count)
        quantiles = cutoff + np.expm1(-shape[:, None] * survival) * (scale / shape)[:, None]
        is_fitted = np.isfinite(shape) & (scale > 0) & (excess[:, -1] > _ROUNDING)
        is_spread = tail.sum(axis=1) > count / 4
    return (
        np.where(is_fitted[:, None], np.minimum(quantiles, 1), tail),
        np.where(is_fitted, shape, np.where(is_spread, 0, np.inf)),
    )


def _sum_of_logs(rates: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """log(1 + rate x excess) summed over each row's excesses, as (rows, rates)."""
    rows, count = excess.shape
    padded = np.zeros((rows, count + -count % _FACTORS, 2))
    padded[..., 0], padded[:, :count, 1] = 1, excess
    factors = padded @ np.stack([np.ones_like(rates), rates], axis=1)
    # Multiplying first saves most of the logarithms, unless a product overflows.
    sums = np.log(factors.reshape(rows, _FACTORS, -1).prod(axis=1))
    sums = sums.reshape(rows, -1, rates.shape[1]).sum(axis=1)
    overflows = np.isinf(sums).any(axis=1)
    sums[overflows] = np.log(factors[overflows]).sum(axis=1)
    return sums


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's (2009) shape and scale for sorted rows, the shape drawn towards 0.5."""
    count = excess.shape[1]
    size = 30 + math.isqrt(count)
    quartile = excess[:, int(count / 4 - 0.5), None]
    quartile = np.where(quartile > excess[:, :1], quartile, np.nan)
    grid = (np.sqrt(size / np.arange(0.5, size)) - 1) / (3 * quartile) - 1 / excess[:, -1:]
    shapes = np.empty_like(grid)
    for first in range(0, len(grid), _ROWS_AT_ONCE):
        part = np.s_[first : first + _ROWS_AT_ONCE]
        shapes[part] = _sum_of_logs(grid[part], excess[part]) / count
    profile = count * (np.log(grid / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = np.vecdot(weights, grid) / weights.sum(axis=1)
    shape = np.log1p(rate[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), shape / rate
