"""Regressors convolved with a haemodynamic response function, and how collinear they are.

nilearn's `compute_regressor` gives the same series, and the tests compare with it. Importing it
takes as long as a whole study's export, so the convolution is done here, without a time grid:
the response to a block is the difference of the HRF's integral at its two edges.
"""

import math
from functools import cache

import numpy as np
import pandas as pd

from dmpy_core.errors import ConfigError, listing
from dmpy_core.regressors.design import Design, RunCondition, RunDesign
from dmpy_core.regressors.settings import RegressorSettings

_HRF_LENGTH = 32.0  # seconds
# Peak delay, undershoot delay, dispersion and undershoot ratio of two gamma densities.
_HRF_SHAPES = {"spm": (6.0, 16.0, 1.0, 1 / 6), "glover": (6.0, 12.0, 0.9, 0.48)}
_COLUMNS = ["subject", "session", "run", "regressor", "trials", "vif", "outcome_correlation"]


def time_courses(design: Design, run: int = 0) -> pd.DataFrame:
    """The convolved regressors of `design.runs[run]`: a column each, indexed by time in seconds.

    Without `tr` there is a sample a second; without `volumes`, samples go on to 16 s after
    the last event. A long block of amplitude 1 levels off at 1, and an impulse has area 1.
    """
    if not 0 <= run < len(design.runs):
        raise ConfigError(f"There is no run {run}: they are {listing(range(len(design.runs)))}.")
    times, series = convolve_run(design.runs[run], design.settings)
    return pd.DataFrame(series, index=pd.Index(times, name="time"))


def convolve_run(
    part: RunDesign, settings: RegressorSettings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sample times, and the series of each regressor that is not zero throughout."""
    tr = settings.tr or 1.0
    end = max((np.max(c.onset + c.duration, initial=0) for c in part.conditions), default=0)
    times = tr * (np.arange(part.volumes or math.ceil((end + 16) / tr)) + settings.slice_time_ref)
    return times, {
        name: _convolve(condition, amplitudes, times, settings.hrf)
        for name, condition, amplitudes in part.regressors()
    }


def collinearity_table(design: Design) -> pd.DataFrame:
    """A row per run and convolved regressor: `vif`, and its correlation `r_<name>` with each other.

    `outcome_correlation` is a modulator's correlation with the centred outcome at the same
    events, whether or not the outcome is in the design.
    """
    rows = []
    for part in design.runs:
        times, series = convolve_run(part, design.settings)
        if not series:
            continue
        standard = {name: _standardised(values) for name, values in series.items()}
        matrix = np.array(list(standard.values()))
        correlations = np.clip(matrix @ matrix.T, -1, 1)
        for i, (name, condition, _) in enumerate(part.regressors()):
            row = part.run.identity | {"regressor": name, "trials": len(condition)}
            row["vif"] = _variance_inflation(correlations, i)
            is_known = np.isfinite(condition.outcome)
            known = condition.outcome[is_known]
            if name in condition.amplitudes and len(known) and np.ptp(known) > 0:
                centred = np.where(is_known, condition.outcome - known.mean(), 0)
                outcome = _convolve(condition, centred, times, design.settings.hrf)
                row["outcome_correlation"] = standard[name] @ _standardised(outcome)
            others = zip(series, correlations[i], strict=True)
            rows.append(row | {f"r_{other}": r for other, r in others if other != name})
    names = [f"r_{name}" for c in design.runs[0].conditions for name in c.regressors()]
    table = pd.DataFrame(rows, columns=_COLUMNS + names, dtype=object)
    return table.astype({"trials": int} | dict.fromkeys(_COLUMNS[5:] + names, float))


def _standardised(values: np.ndarray) -> np.ndarray:
    """Mean 0 and length 1, so that a dot product is a correlation; zeros if it is flat."""
    centred = values - values.mean()
    return centred / (np.linalg.norm(centred) or 1.0)


def _variance_inflation(correlations: np.ndarray, i: int) -> float:
    """1 / (1 - R^2) of one regressor on the others; infinite if they explain it wholly."""
    others = np.arange(len(correlations)) != i
    shared = correlations[i, others]
    weights = np.linalg.lstsq(correlations[others][:, others], shared, rcond=1e-12)[0]
    unexplained = correlations[i, i] - shared @ weights
    return 1 / unexplained if unexplained > 1e-10 else math.inf


@cache
def _hrf(name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lags, the response to an impulse (area 1), and its integral."""
    peak, undershoot, dispersion, ratio = _HRF_SHAPES[name]
    lags, step = np.linspace(0, _HRF_LENGTH, 6401, retstep=True)

    def gamma_density(mean: float) -> np.ndarray:
        shape, x = mean / dispersion, lags / dispersion
        return x ** (shape - 1) * np.exp(-x) / math.gamma(shape)

    response = gamma_density(peak) - ratio * gamma_density(undershoot)
    integral = (np.cumsum(response) - response / 2) * step
    return lags, response / integral[-1], integral / integral[-1]


def _convolve(
    condition: RunCondition, amplitudes: np.ndarray, times: np.ndarray, hrf: str
) -> np.ndarray:
    lags, response, integral = _hrf(hrf)
    tr = times[1] - times[0] if len(times) > 1 else 1.0
    # Each event reaches only a window of samples, so the work grows with the events alone.
    window = np.arange(math.ceil((_HRF_LENGTH + condition.duration.max()) / tr) + 1)
    samples = np.searchsorted(times, condition.onset)[:, None] + window
    since = times[0] + samples * tr - condition.onset[:, None]
    if condition.duration.any():
        since_end = since - condition.duration[:, None]
        shapes = np.interp(since, lags, integral) - np.interp(since_end, lags, integral)
    else:
        shapes = np.interp(since, lags, response, right=0)
    weighted = (shapes * amplitudes[:, None]).ravel()
    return np.bincount(samples.ravel(), weighted, minlength=len(times))[: len(times)]
