"""Choices between a gamble and a certain amount, without learning."""

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results


def prospect_utility(amount: float, curvature: float, loss_aversion: float) -> float:
    """amount^curvature for a gain, and -loss_aversion * |amount|^curvature for a loss."""
    if amount == 0:
        return 0
    size = abs(amount) ** curvature
    return size if amount > 0 else -loss_aversion * size


def gamble_or_not(
    gain: float, loss: float, certain: float, curvature: float, loss_aversion: float, beta: float
) -> Results:
    """P(gamble) at even odds, against a certain amount; then the values and their difference."""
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
    description="""
        Weighs an even gamble on a gain or a loss against a certain amount; choice 1 is to gamble.
        u(x) = x^curvature for gains, and -loss_aversion * |x|^curvature for losses
        P(gamble) = logistic(beta * ((u(gain) + u(-|loss|)) / 2 - u(certain)))
        Source: Sokol-Hessner et al. (2009), PNAS 106, 5035-5040.
    """,
)
