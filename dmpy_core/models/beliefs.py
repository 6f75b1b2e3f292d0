"""DMpy's models: one belief `v` that option 1 is right, learned whatever was chosen."""

from inspect import cleandoc

import numpy as np

import dmpy_core as dm
from dmpy_core import learning
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.observation import softmax, softmax_c

rescorla_wagner = dm.Model(
    learning.rescorla_wagner,
    softmax,
    states={"v": 0.5},
    parameters={"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)},
    bind={"b": "beta"},
    coding={"outcome": (0, 1)},
    name="rescorla_wagner",
    description=cleandoc("""
        Learns at a fixed rate whether option 1 is right (outcome 1) or wrong (0).
        pe = outcome - v;  v += alpha * pe;  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Rescorla and Wagner (1972), in Classical Conditioning II, 64-99.
    """),
)

dual_rate = dm.Model(
    learning.dual_lr_qlearning,
    softmax,
    states={"v": 0.5},
    parameters={
        "alpha_pos": dm.Parameter(0, 1),
        "alpha_neg": dm.Parameter(0, 1),
        "beta": dm.Parameter(0),
    },
    bind={"alpha_p": "alpha_pos", "alpha_n": "alpha_neg", "b": "beta"},
    coding={"outcome": (0, 1)},
    name="dual_rate",
    description=cleandoc("""
        Learns whether option 1 is right (outcome 1) or wrong (0), at a rate for each.
        pe = outcome - v;  v += (alpha_neg if pe < 0 else alpha_pos) * pe
        P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Lefebvre et al. (2017), Nature Human Behaviour 1, 0067.
    """),
)


def learn_with_confidence(
    o: float, t: int, v: float, c: float, alpha0: float, c_alpha: float, m: float
) -> Results:
    value, confidence, c_m_alpha, d_m_alpha, pe = learning.metalearning_pe(
        o, t, v, c, alpha0, c_alpha, m
    )
    # At even odds nothing is expected. Rounding 0.5 down would favour option 0.
    if v == 0.5:
        value = v + (c_m_alpha + d_m_alpha) / 2 * pe
    return value, confidence, c_m_alpha, d_m_alpha, pe


metalearning = dm.Model(
    learn_with_confidence,
    softmax_c,
    states={"v": 0.5, "c": 0.5},
    parameters={
        "alpha": dm.Parameter(0, 1),
        "alpha_confidence": dm.Parameter(0, 1),
        "m": dm.Parameter(0, 1),
        "beta": dm.Parameter(0),
    },
    bind={"alpha0": "alpha", "c_alpha": "alpha_confidence", "b": "beta"},
    coding={"outcome": {0, 1}},
    name="metalearning",
    description=cleandoc("""
        Learns whether option 1 is right (outcome 1); confidence steers learning and choice.
        pe = outcome - v;  c += alpha_confidence * (1 - |pe| / 2 - c)
        v += pe * (alpha + m c if round(v) = outcome else alpha) / (1 + m c)
        At v = 0.5 the rate is the mean of those two.
        P(choice = 1) = logistic(beta / (1 - m c) * (2 v - 1)), as in DMpy
        Source: Vinckier et al. (2016), Molecular Psychiatry 21, 946-955.
    """),
)


def adapt_gain(o: float, t: int, v: float, gain_logit: float, h: float, mu: float) -> Results:
    # The outcome's variance cancels out of the gain, so no data could tell its value.
    value, gain_logit, h, learning_rate, pe, _ = learning.sk1(o, t, v, gain_logit, h, mu, rhat=1)
    return value, gain_logit, h, pe, learning_rate


sutton_k1 = dm.Model(
    adapt_gain,
    softmax,
    states={"v": 0.5, "gain_logit": 0, "h": 0},
    parameters={
        "mu": with_priors(0, prior="LogNormal(0, 1)", group_mean="Normal(0, 1)"),
        "beta": dm.Parameter(0),
    },
    bind={"b": "beta"},
    coding={"outcome": (0, 1)},
    name="sutton_k1",
    description=cleandoc("""
        Learns whether option 1 is right (outcome 1), faster while errors keep their sign.
        pe = outcome - v;  gain_logit += mu * pe * h;  k = logistic(gain_logit)
        v += k * pe;  h = (h + k * pe) * (1 - k);  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Sutton (1992), Seventh Yale Workshop on Adaptive and Learning Systems, 161-166.
    """),
)


def follow_squared_errors(o: float, t: int, v: float, learning_rate: float, eta: float) -> Results:
    value, learning_rate, pe = learning.uncertainty_dlr(o, t, v, learning_rate, eta)
    return value, learning_rate, pe


squared_error_rate = dm.Model(
    follow_squared_errors,
    softmax,
    states={"v": 0.5, "learning_rate": "alpha"},
    parameters={"alpha": dm.Parameter(0, 1), "eta": dm.Parameter(0, 1), "beta": dm.Parameter(0)},
    bind={"b": "beta"},
    coding={"outcome": (0, 1)},
    name="squared_error_rate",
    description=cleandoc("""
        Learns whether option 1 is right (outcome 1), at a rate that follows squared errors.
        pe = outcome - v;  v += learning_rate * pe;  learning_rate += eta * (pe^2 - learning_rate)
        The rate starts at alpha.  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Wise, DMpy (github.com/tobywise/DMpy), after Pearce and Hall (1980).
    """),
)


def filter_two_levels(o: float, t: int, v: float, mu2: float, pi2: float, omega2: float) -> Results:
    value, mu2, _, pi2, _, pe, _, _ = learning.hgf_binary(
        o, t, v, mu2, mu3=0, pi2=pi2, pi3=1, rho2=0, rho3=0, ka2=0, om2=omega2, om3=0
    )
    weighted_pe, uncertainty = pe / pi2, np.sqrt(1 / pi2)
    return value, mu2, pi2, pe, weighted_pe, uncertainty


def filter_three_levels(
    o: float,
    t: int,
    v: float,
    mu2: float,
    mu3: float,
    pi2: float,
    pi3: float,
    omega2: float,
    omega3: float,
    kappa: float,
) -> Results:
    value, mu2, mu3, pi2, pi3, pe, volatility_pe, _ = learning.hgf_binary(
        o, t, v, mu2, mu3, pi2, pi3, rho2=0, rho3=0, ka2=kappa, om2=omega2, om3=np.exp(omega3)
    )
    weighted_pe, uncertainty = pe / pi2, np.sqrt(1 / pi2)
    return value, mu2, mu3, pi2, pi3, pe, weighted_pe, volatility_pe, uncertainty


def choose_while_defined(v: float, pi3: float, beta: float) -> float:
    # A failure at the third level takes a trial to reach v. Near the end of a run no choice would
    # rule such parameter values out, and they would leave gaps in the regressors.
    return softmax(v, beta)[0] if pi3 > 0 else np.nan


# The HGF toolbox (tapas_hgf_binary_config.m) starts the second level's variance at 0.1.
_FIRST_PRECISION = 10
OMEGA2 = with_priors(prior="Normal(-3, 2)", group_mean="Normal(-3, 2)", group_sd="HalfNormal(1.5)")
OMEGA3 = with_priors(prior="Normal(-6, 2)", group_mean="Normal(-6, 2)", group_sd="HalfNormal(1)")

hgf_two_level = dm.Model(
    filter_two_levels,
    softmax,
    states={"v": 0.5, "mu2": 0, "pi2": _FIRST_PRECISION},
    parameters={"omega2": OMEGA2, "beta": dm.Parameter(0)},
    bind={"b": "beta"},
    coding={"outcome": {0, 1}},
    name="hgf_two_level",
    description=cleandoc("""
        Hierarchical Gaussian filter of whether option 1 is right (outcome 1); fixed volatility.
        v = logistic(mu2);  pe = outcome - v;  pi2 = 1 / (1 / pi2 + exp(omega2)) + v (1 - v)
        mu2 += pe / pi2, from mu2 = 0 and pi2 = 10;  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """),
)

hgf_three_level = dm.Model(
    filter_three_levels,
    choose_while_defined,
    states={"v": 0.5, "mu2": 0, "mu3": 1, "pi2": _FIRST_PRECISION, "pi3": 1},
    parameters={"omega2": OMEGA2, "omega3": OMEGA3, "kappa": 1, "beta": dm.Parameter(0)},
    coding={"outcome": {0, 1}},
    name="hgf_three_level",
    description=cleandoc("""
        Hierarchical Gaussian filter of whether option 1 is right (outcome 1); learns volatility.
        As hgf_two_level, with u = exp(kappa * mu3 + omega2) in place of exp(omega2).
        With s = 1 / pi2 + u before the update, and w = u / s:
        volatility_pe = (1 / pi2 + (pe / pi2)^2) / s - 1
        pi3 = 1 / (1 / pi3 + exp(omega3)) + kappa^2 / 2 * w * (w + (2 w - 1) * volatility_pe)
        mu3 += kappa / 2 * w * volatility_pe / pi3
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """),
)
