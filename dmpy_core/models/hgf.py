"""The hierarchical Gaussian filter (HGF) for binary outcomes, with two or three levels."""

import numpy as np

import dmpy_core as dm
from dmpy_core import learning
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.models.bandits import for_option
from dmpy_core.observation import softmax


def filter_two_levels(o: float, t: int, v: float, mu2: float, pi2: float, omega2: float) -> Results:
    """`dm.learning.hgf_binary` without its third level: the volatility is exp(omega2)."""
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
    """`dm.learning.hgf_binary` without drifts. `omega3` is a log variance, as in the toolbox."""
    value, mu2, mu3, pi2, pi3, pe, volatility_pe, _ = learning.hgf_binary(
        o, t, v, mu2, mu3, pi2, pi3, rho2=0, rho3=0, ka2=kappa, om2=omega2, om3=np.exp(omega3)
    )
    weighted_pe, uncertainty = pe / pi2, np.sqrt(1 / pi2)
    return value, mu2, mu3, pi2, pi3, pe, weighted_pe, volatility_pe, uncertainty


def choose_while_defined(v: float, pi3: float, beta: float) -> float:
    """P(choice = 1) = logistic(beta * (2 v - 1)), or NaN once `pi3` is not positive."""
    # A failure at the third level takes a trial to reach v. Near the end of a run no choice would
    # rule such parameter values out, and they would leave gaps in the regressors.
    return softmax(v, beta)[0] if pi3 > 0 else np.nan


# The HGF toolbox (tapas_hgf_binary_config.m) starts the second level's variance at 0.1.
_FIRST_PRECISION = 10
_OMEGA2 = with_priors(prior="Normal(-3, 2)", group_mean="Normal(-3, 2)", group_sd="HalfNormal(1.5)")
_OMEGA3 = with_priors(prior="Normal(-6, 2)", group_mean="Normal(-6, 2)", group_sd="HalfNormal(1)")

hgf_two_level = dm.Model(
    filter_two_levels,
    softmax,
    states={"v": 0.5, "mu2": 0, "pi2": _FIRST_PRECISION},
    parameters={"omega2": _OMEGA2, "beta": dm.Parameter(0)},
    bind={"b": "beta"},
    coding={"outcome": {0, 1}},
    name="hgf_two_level",
    description="""
        Hierarchical Gaussian filter of whether option 1 is right (outcome 1); fixed volatility.
        v = logistic(mu2);  pe = outcome - v;  pi2 = 1 / (1 / pi2 + exp(omega2)) + v (1 - v)
        mu2 += pe / pi2, from mu2 = 0 and pi2 = 10;  P(choice = 1) = logistic(beta * (2 v - 1))
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """,
)

hgf_three_level = dm.Model(
    filter_three_levels,
    choose_while_defined,
    states={"v": 0.5, "mu2": 0, "mu3": 1, "pi2": _FIRST_PRECISION, "pi3": 1},
    parameters={"omega2": _OMEGA2, "omega3": _OMEGA3, "kappa": 1, "beta": dm.Parameter(0)},
    coding={"outcome": {0, 1}},
    name="hgf_three_level",
    description="""
        Hierarchical Gaussian filter of whether option 1 is right (outcome 1); learns volatility.
        As hgf_two_level, with u = exp(kappa * mu3 + omega2) in place of exp(omega2).
        With s = 1 / pi2 + u before the update, and w = u / s:
        volatility_pe = (1 / pi2 + (pe / pi2)^2) / s - 1
        pi3 = 1 / (1 / pi3 + exp(omega3)) + kappa^2 / 2 * w * (w + (2 w - 1) * volatility_pe)
        mu3 += kappa / 2 * w * volatility_pe / pi3
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """,
)


def filter_rewards(
    o: float,
    t: int,
    choice: int,
    v: float,
    mu2: float,
    mu3: float,
    pi2: float,
    pi3: float,
    omega2: float,
    omega3: float,
    kappa: float,
) -> Results:
    """`filter_three_levels`, where `o` is the reward for the option chosen."""
    chosen_value = for_option(choice, v)
    pe = o - chosen_value
    v, mu2, mu3, pi2, pi3, _, _, volatility_pe, uncertainty = filter_three_levels(
        for_option(choice, o), t, v, mu2, mu3, pi2, pi3, omega2, omega3, kappa
    )
    weighted_pe = pe / pi2
    return v, mu2, mu3, pi2, pi3, pe, chosen_value, weighted_pe, volatility_pe, uncertainty


hgf_bandit = hgf_three_level.replace(
    learning=filter_rewards,
    name="hgf_bandit",
    description="""
        The three-level hierarchical Gaussian filter of which of two options is rewarded.
        Option 1 was right if it was chosen and rewarded, or option 0 was and was not.
        Otherwise as hgf_three_level.  pe = outcome - chosen_value
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """,
)
