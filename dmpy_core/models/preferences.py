"""Models without learning: choices over delay and over risk."""

from inspect import cleandoc

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results


def discount_hyperbolically(
    amount_later: float,
    delay_later: float,
    amount_sooner: float,
    delay_sooner: float,
    k: float,
    beta: float,
) -> Results:
    value_later = amount_later / (1 + k * delay_later)
    value_sooner = amount_sooner / (1 + k * delay_sooner)
    value_difference = value_later - value_sooner
    return expit(beta * value_difference), value_later, value_sooner, value_difference


def discount_exponentially(
    amount_later: float,
    delay_later: float,
    amount_sooner: float,
    delay_sooner: float,
    k: float,
    beta: float,
) -> Results:
    value_later = amount_later * np.exp(-k * delay_later)
    value_sooner = amount_sooner * np.exp(-k * delay_sooner)
    value_difference = value_later - value_sooner
    return expit(beta * value_difference), value_later, value_sooner, value_difference


hyperbolic_discounting = dm.Model(
    None,
    discount_hyperbolically,
    parameters={"k": dm.Parameter(0), "beta": dm.Parameter(0)},
    coding={"delay_later": (0, np.inf), "delay_sooner": (0, np.inf)},
    name="hyperbolic_discounting",
    description=cleandoc("""
        Discounts delayed amounts hyperbolically; choice 1 is the later one.
        value = amount / (1 + k * delay)
        P(later) = logistic(beta * (value_later - value_sooner))
        Source: Mazur (1987), in Quantitative Analyses of Behavior 5, 55-73.
    """),
)

exponential_discounting = hyperbolic_discounting.replace(
    observation=discount_exponentially,
    name="exponential_discounting",
    description=cleandoc("""
        Discounts delayed amounts exponentially; choice 1 is the later one.
        value = amount * exp(-k * delay)
        P(later) = logistic(beta * (value_later - value_sooner))
        Source: Samuelson (1937), Review of Economic Studies 4, 155-161.
    """),
)


def prospect_utility(amount: float, curvature: float, loss_aversion: float) -> float:
    if amount == 0:
        return 0
    size = abs(amount) ** curvature
    return size if amount > 0 else -loss_aversion * size


def gamble_or_not(
    gain: float, loss: float, certain: float, curvature: float, loss_aversion: float, beta: float
) -> Results:
    winning = prospect_utility(gain, curvature, loss_aversion)
    losing = prospect_utility(-abs(loss), curvature, loss_aversion)
    value_gamble = (winning + losing) / 2
    value_certain = prospect_utility(certain, curvature, loss_aversion)
    value_difference = value_gamble - value_certain
    return expit(beta * value_difference), value_gamble, value_certain, value_difference


LOSS_AVERSION = with_priors(0, prior="LogNormal(0.3, 1)", group_mean="Normal(0.3, 1)")

prospect_theory = dm.Model(
    None,
    gamble_or_not,
    parameters={
        "curvature": dm.Parameter(0, 2),
        "loss_aversion": LOSS_AVERSION,
        "beta": dm.Parameter(0),
    },
    coding={"gain": (0, np.inf)},
    name="prospect_theory",
    description=cleandoc("""
        Weighs an even gamble on a gain or a loss against a certain amount; choice 1 is to gamble.
        u(x) = x^curvature for gains, and -loss_aversion * |x|^curvature for losses
        P(gamble) = logistic(beta * ((u(gain) + u(-|loss|)) / 2 - u(certain)))
        Source: Sokol-Hessner et al. (2009), PNAS 106, 5035-5040.
    """),
)
