"""The Rescorla-Wagner rule and DMpy's variants: one belief `v`, learned whatever was chosen.

`v` is the belief that option 1 is right, or for `delta_rule_continuous` the coming outcome.
"""

import dmpy_core as dm
from dmpy_core import learning
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.models.bandits import delta_rule_two_rates
from dmpy_core.observation import softmax, softmax_c

rescorla_wagner = dm.Model(
    learning.rescorla_wagner,
    softmax,
    states={"v": 0.5},
    parameters={"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)},
    bind={"b": "beta"},
    coding={"outcome": (0, 1)},
    name="rescorla_wagner",
    description="""
        Learns at a fixed rate whether option 1 is right (outcome 1) or wrong (0).
        pe = outcome - v;  v += alpha * pe;  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Rescorla and Wagner (1972), in Classical Conditioning II, 64-99.
    """,
)

dual_rate = dm.Model(
    learning.dual_lr_qlearning,
    softmax,
    states={"v": 0.5},
    parameters=delta_rule_two_rates.parameters,
    bind={"alpha_p": "alpha_pos", "alpha_n": "alpha_neg", "b": "beta"},
    coding={"outcome": (0, 1)},
    name="dual_rate",
    description="""
        Learns whether option 1 is right (outcome 1) or wrong (0), at a rate for each.
        pe = outcome - v;  v += (alpha_neg if pe < 0 else alpha_pos) * pe
        P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Lefebvre et al. (2017), Nature Human Behaviour 1, 0067.
    """,
)


def learn_with_confidence(
    o: float, t: int, v: float, c: float, alpha0: float, c_alpha: float, m: float
) -> Results:
    """`dm.learning.metalearning_pe`, made to treat the two options alike."""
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
    description="""
        Learns whether option 1 is right (outcome 1); confidence steers learning and choice.
        pe = outcome - v;  c += alpha_confidence * (1 - |pe| / 2 - c)
        v += pe * (alpha + m c if round(v) = outcome else alpha) / (1 + m c)
        At v = 0.5 the rate is the mean of those two.
        P(choice = 1) = logistic(beta / (1 - m c) * (2 v - 1)), as in DMpy
        Source: Vinckier et al. (2016), Molecular Psychiatry 21, 946-955.
    """,
)


def adapt_gain(o: float, t: int, v: float, gain_logit: float, h: float, mu: float) -> Results:
    """`dm.learning.sk1`, Sutton's K1, with the outcome's variance fixed at 1."""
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
    description="""
        Learns whether option 1 is right (outcome 1), faster while errors keep their sign.
        pe = outcome - v;  gain_logit += mu * pe * h;  k = logistic(gain_logit)
        v += k * pe;  h = (h + k * pe) * (1 - k);  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Sutton (1992), Seventh Yale Workshop on Adaptive and Learning Systems, 161-166.
    """,
)


def follow_squared_errors(o: float, t: int, v: float, learning_rate: float, eta: float) -> Results:
    """`dm.learning.uncertainty_dlr`, with the learning rate under its own name."""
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
    description="""
        Learns whether option 1 is right (outcome 1), at a rate that follows squared errors.
        pe = outcome - v;  v += learning_rate * pe;  learning_rate += eta * (pe^2 - learning_rate)
        The rate starts at alpha.  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Wise, DMpy (github.com/tobywise/DMpy), after Pearce and Hall (1980).
    """,
)


delta_rule_continuous = dm.Model(
    learning.rescorla_wagner,
    states={"v": "estimate"},
    parameters={"alpha": dm.Parameter(0, 1)},
    responses={"estimate": "normal"},
    name="delta_rule_continuous",
    description="""
        Predicts a number, and moves towards each outcome at a fixed rate.
        pe = outcome - v;  v += alpha * pe;  estimate ~ Normal(v, estimate_sd)
        Source: Nassar et al. (2010), Journal of Neuroscience 30, 12366-12378.
    """,
)
