"""DMpy's learning functions, under its names and in its order of arguments.

None reads the choice. The outcome `o` is 1 when option 1 was right and 0 when it was not, and
`value` is the belief in option 1 after that outcome.
"""

from typing import Any

import numpy as np
from scipy.special import expit

# What a model's function returns: its states or predictions, then any outputs.
type Results = tuple[Any, ...]


def rescorla_wagner(o: float, t: int, v: float, alpha: float) -> Results:
    """Move the value a fixed fraction of the way to the outcome (Rescorla and Wagner 1972)."""
    pe = o - v
    value = v + alpha * pe
    return value, pe


def dual_lr_qlearning(o: float, t: int, v: float, alpha_p: float, alpha_n: float) -> Results:
    """One rate for positive prediction errors, another for negative (Lefebvre et al. 2017)."""
    pe = o - v
    weighted_pe = (alpha_n if pe < 0 else alpha_p) * pe
    value = v + weighted_pe
    return value, pe, weighted_pe


def metalearning_pe(
    o: float, t: int, v: float, c: float, alpha0: float, c_alpha: float, m: float
) -> Results:
    """Confidence `c` speeds learning from expected outcomes and slows it from the others.

    Small errors raise confidence at the rate `c_alpha`, and `m` is its weight. `c_m_alpha` and
    `d_m_alpha` are the rates for a confirming and a disconfirming outcome (Vinckier et al. 2016).
    """
    pe = o - v
    accuracy = 1 - abs(pe) / 2
    confidence = c + c_alpha * (accuracy - c)
    weight = m * confidence
    d_m_alpha = alpha0 / (1 + weight)
    c_m_alpha = d_m_alpha + weight / (1 + weight)
    value = v + (c_m_alpha if round(v) == o else d_m_alpha) * pe
    return value, confidence, c_m_alpha, d_m_alpha, pe


def sk1(o: float, t: int, v: float, beta: float, h: float, mu: float, rhat: float) -> Results:
    """The gain `k` grows while errors keep the sign of `h`, a trace of updates (Sutton 1992, K1).

    `beta` is the log of the value's variance `phatii`, and starts at that of the outcome's
    variance `rhat`. `mu` is the rate at which it adapts.
    """
    if t == 0:
        beta = np.log(rhat)
    pe = o - v
    beta += mu * h * pe
    k = expit(beta - np.log(rhat))
    phatii = np.exp(beta)
    value = v + k * pe
    h = (1 - k) * (h + k * pe)
    return value, beta, h, k, pe, phatii


def uncertainty_dlr(o: float, t: int, v: float, alpha: float, beta: float) -> Results:
    """The learning rate `alpha` follows the squared prediction error, at the rate `beta`."""
    pe = o - v
    value = v + alpha * pe
    alpha_m = (1 - beta) * alpha + beta * pe**2
    return value, alpha_m, pe


def hgf_binary(
    o: float,
    t: int,
    mu1: float,
    mu2: float,
    mu3: float,
    pi2: float,
    pi3: float,
    rho2: float,
    rho3: float,
    ka2: float,
    om2: float,
    om3: float,
) -> Results:
    """The three-level hierarchical Gaussian filter for binary outcomes (Mathys et al. 2011).

    `mu` are means, `pi` precisions, `rho` drifts and `da` prediction errors, by level. `mu1` only
    carries the next trial's prediction. As in DMpy, `om3` is a variance, the paper's theta: it is
    exp(omega3) of the HGF toolbox. Where the third precision would fall to 0 or below, the filter
    has no answer and gives NaN.
    """
    prior2, prior3 = mu2 + rho2, mu3 + rho3
    volatility = np.exp(ka2 * mu3 + om2)
    variance2, variance3 = 1 / pi2 + volatility, 1 / pi3 + om3

    expected = expit(prior2)
    da1 = o - expected
    pi2 = 1 / variance2 + expected * (1 - expected)
    mu2 = prior2 + da1 / pi2

    da2 = (1 / pi2 + (mu2 - prior2) ** 2) / variance2 - 1
    share = volatility / variance2
    pi3 = 1 / variance3 + ka2**2 / 2 * share * (share + (2 * share - 1) * da2)
    if pi3 <= 0:
        pi3 = np.nan
    mu3 = prior3 + ka2 / 2 * share * da2 / pi3

    da3 = (1 / pi3 + (mu3 - prior3) ** 2) / variance3 - 1
    value = expit(mu2 + rho2)
    return value, mu2, mu3, pi2, pi3, da1, da2, da3
