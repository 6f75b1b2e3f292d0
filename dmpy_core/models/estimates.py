"""Models of a continuous `estimate` of the coming outcome, given on the outcome's own scale.

After each reset they start from the subject's first estimate, which is not scored.
"""

from inspect import cleandoc

import numpy as np

import dmpy_core as dm
from dmpy_core.learning import Results, rescorla_wagner
from dmpy_core.models.filters import track_volatility

delta_rule_continuous = dm.Model(
    rescorla_wagner,
    states={"v": "estimate"},
    parameters={"alpha": dm.Parameter(0, 1)},
    responses={"estimate": "normal"},
    name="delta_rule_continuous",
    description=cleandoc("""
        Predicts a number, and moves towards each outcome at a fixed rate.
        pe = outcome - v;  v += alpha * pe;  estimate ~ Normal(v, estimate_sd)
        Source: Nassar et al. (2010), Journal of Neuroscience 30, 12366-12378.
    """),
)


def filter_numbers(
    o: float,
    t: int,
    v: float,
    variance: float,
    volatility: float,
    noise: float,
    volatility_rate: float,
) -> Results:
    # Variances are multiples of noise squared, so that they have no unit.
    pe = o - v
    uncertainty = noise * np.sqrt(variance + volatility)
    learning_rate = (variance + volatility) / (variance + volatility + 1)
    value = v + learning_rate * pe
    variance, volatility, volatility_pe = track_volatility(
        learning_rate * pe / noise, variance, volatility, 1, volatility_rate
    )
    return value, variance, volatility, pe, uncertainty, learning_rate, volatility_pe


volatile_kalman_filter_continuous = dm.Model(
    filter_numbers,
    states={"v": "estimate", "variance": 1, "volatility": dm.Parameter(0)},
    parameters={"volatility_rate": dm.Parameter(0, 1), "noise": dm.Parameter(0)},
    responses={"estimate": "normal"},
    name="volatile_kalman_filter_continuous",
    description=cleandoc("""
        Predicts a number, and learns how fast it changes.
        noise is the outcome's assumed SD. The variance w (from 1) and the volatility u are
        multiples of its square.  k = (w + u) / (w + u + 1);  v += k * pe;  w' = (1 - k) * (w + u)
        u += volatility_rate * ((k * pe / noise)^2 + w' + w - 2 (1 - k) w - u)
        estimate ~ Normal(v, estimate_sd)
        Source: Piray and Daw (2020), PLoS Computational Biology 16, e1007963.
    """),
)
