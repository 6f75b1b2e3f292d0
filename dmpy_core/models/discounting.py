"""Choices between a sooner and a later amount, without learning. `k` is in 1 / the delay's unit."""

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.learning import Results


def discount_hyperbolically(
    amount_later: float,
    delay_later: float,
    amount_sooner: float,
    delay_sooner: float,
    k: float,
    beta: float,
) -> Results:
    """P(later), with value = amount / (1 + k * delay); then the values and their difference."""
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
    """P(later), with value = amount * exp(-k * delay); then the values and their difference."""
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
    description="""
        Discounts delayed amounts hyperbolically; choice 1 is the later one.
        value = amount / (1 + k * delay)
        P(later) = logistic(beta * (value_later - value_sooner))
        Source: Mazur (1987), in Quantitative Analyses of Behavior 5, 55-73.
    """,
)

exponential_discounting = hyperbolic_discounting.replace(
    observation=discount_exponentially,
    name="exponential_discounting",
    description="""
        Discounts delayed amounts exponentially; choice 1 is the later one.
        value = amount * exp(-k * delay)
        P(later) = logistic(beta * (value_later - value_sooner))
        Source: Samuelson (1937), Review of Economic Studies 4, 155-161.
    """,
)
