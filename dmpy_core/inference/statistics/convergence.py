"""Rank-normalised R-hat and bulk effective sample size (Vehtari et al. 2021), and their verdict.

They give ArviZ's numbers, for thousands of parameters at a time and without its import.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np
import pandas as pd

from dmpy_core.errors import listing
from dmpy_core.support.status import Status, Verdict

GOOD_R_HAT, FAILED_R_HAT, GOOD_ESS = 1.01, 1.05, 400
MANY_DIVERGENCES = 0.02
_CHUNK = 2**17
# The ESS of independent draws varies by a third, so fewer than this seldom all reach GOOD_ESS.
_FEWEST_KEPT = 600


def _halves(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)


@lru_cache(maxsize=8)
def _normal_scores(count: int) -> np.ndarray:
    """For each whole or half rank."""
    levels = (np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)
    return np.array(list(map(NormalDist().inv_cdf, levels.tolist())))


def _rank_normalised(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores of the ranks within each row, ties averaged, and each row's median."""
    rows, count = len(draws), draws[0].size
    order = (draws.reshape(rows, count).argsort() + count * np.arange(rows)[:, None]).ravel()
    rising = draws.ravel()[order]
    is_new = np.append(True, rising[1:] != rising[:-1])
    is_new[::count] = True
    firsts = np.flatnonzero(is_new)
    lengths = np.diff(firsts, append=len(rising))
    scores = np.empty(len(rising))
    scores[order] = np.repeat(_normal_scores(count)[2 * (firsts % count) + lengths - 1], lengths)
    middle = rising.reshape(rows, count)[:, [(count - 1) // 2, count // 2]].mean(axis=1)
    return scores.reshape(draws.shape), middle


def _r_hat(chains: np.ndarray) -> np.ndarray:
    count, means = chains.shape[-1], chains.mean(axis=-1)
    within = (np.vecdot(chains, chains) - count * means**2).mean(axis=-1) / (count - 1)
    return np.sqrt((count - 1) / count + means.var(axis=-1, ddof=1) / within.clip(1e-300))


def _ess(chains: np.ndarray) -> np.ndarray:
    count, draws = chains.shape[-1], chains[0].size
    means = chains.mean(axis=-1, keepdims=True)
    padded = 1 << (2 * count - 1).bit_length()
    spectrum = np.fft.rfft(chains - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power, padded)[:, :count] / count
    pooled = (covariance[:, :1] + means.var(axis=-2, ddof=1)).clip(1e-300)
    correlation = 1 - (covariance[:, :1] * count / (count - 1) - covariance) / pooled
    correlation[:, 0] = 1
    # Geyer's initial monotone sequence, over sums of neighbouring lags.
    even, odd = (correlation[:, i : (count - 1) // 2 * 2 : 2] for i in (0, 1))
    is_kept = np.logical_and.accumulate(even + odd > 0, axis=1)
    is_kept[:, -1] = False
    kept = (np.minimum.accumulate(even + odd, axis=1) * is_kept).sum(axis=1)
    following = even[np.arange(len(even)), is_kept.sum(axis=1)].clip(0)
    return draws / np.maximum(2 * kept - 1 + following, 1 / np.log10(draws))


def _chunks(draws: np.ndarray) -> list[np.ndarray]:
    rows = draws.reshape(-1, *draws.shape[-2:])
    step = max(1, _CHUNK // (rows.shape[1] * rows.shape[2]))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def plain_ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of the mean, for draws (..., chains, draws)."""
    sizes = [_ess(_halves(chunk)) for chunk in _chunks(draws)]
    return np.concatenate([[], *sizes]).reshape(draws.shape[:-2])


def diagnose(draws: np.ndarray) -> np.ndarray:
    """R-hat and bulk ESS as (2, ...), for draws (..., chains, draws)."""
    results = [np.empty((2, 0))]
    for chunk in _chunks(draws):
        halves = _halves(chunk)
        bulk, medians = _rank_normalised(halves)
        tails, _ = _rank_normalised(np.abs(halves - medians[:, None, None]))
        r_hat = np.maximum(_r_hat(bulk), _r_hat(tails))
        # Chains that never move agree perfectly, and have shown nothing.
        r_hat[np.ptp(bulk, axis=(1, 2)) == 0] = np.inf
        results.append(np.stack([r_hat, _ess(bulk)]))
    return np.concatenate(results, axis=1).reshape(2, *draws.shape[:-2])


def is_enough(r_hat: np.ndarray, ess: np.ndarray, kept: int) -> np.ndarray:
    """Whether sampling can stop: converged, or the `kept` draws too few ever to be."""
    is_converged = (r_hat <= GOOD_R_HAT) & (ess >= GOOD_ESS)
    return is_converged | ((kept < _FEWEST_KEPT) & (ess >= kept / 2) & (r_hat <= FAILED_R_HAT))


def verdict(r_hat: float, ess: float, kept: int, divergent: float = 0) -> Verdict:
    """A status and its reason, from the worst R-hat and ESS of `kept` draws, and the share of
    them that diverged."""
    found = f"R-hat {r_hat:.3f}, bulk ESS {ess:.0f}"
    found += f", {divergent:.1%} of draws divergent" if divergent else ""
    if not r_hat <= FAILED_R_HAT or divergent > MANY_DIVERGENCES:
        advice = "Fix or bound weakly identified parameters."
        return Verdict(Status.FAILED, f"Did not converge ({found}). {advice}")
    if r_hat > GOOD_R_HAT or ess < GOOD_ESS or divergent > MANY_DIVERGENCES / 10:
        # Once the kept draws are nearly independent, longer chains cannot add to them.
        if ess >= kept / 2 and not divergent:
            why = f"{kept} draws are too few to be sure of ({found}). Raise `draws`."
            return Verdict(Status.FLAGGED, why)
        return Verdict(Status.FLAGGED, f"Short of convergence ({found}). Raise `max_sweeps`.")
    return Verdict()


def describe_troubled(subjects: pd.DataFrame) -> str:
    """Which subjects failed or are flagged, and the reason for the first of the worse kind."""
    troubled = subjects[subjects.status != Status.OK].sort_values("status", kind="stable")
    kinds = [f"{status}: {listing(rows.subject, 6)}" for status, rows in troubled.groupby("status")]
    return f"Subjects {'; '.join(kinds)}. {troubled.subject.iloc[0]}: {troubled.message.iloc[0]}"
