"""Bandit models that track their own uncertainty. The outcome is the reward received."""

from inspect import cleandoc

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.models.bandits import Results, Vector, update_chosen
from dmpy_core.models.beliefs import filter_three_levels, hgf_three_level
from dmpy_core.observation import softmax, softmax_over


def filter_chosen(
    o: float, t: int, choice: int, q: Vector, variance: Vector, drift: float
) -> Results:
    uncertainty = np.sqrt(variance[choice])
    learning_rate = variance[choice] / (variance[choice] + 1)
    q, pe, chosen_value = update_chosen(o, t, choice, q, learning_rate)
    variance[choice] *= 1 - learning_rate
    variance += drift
    return q, variance, pe, chosen_value, uncertainty, learning_rate


def choose_with_bonus(q: Vector, variance: Vector, beta: float, bonus: float) -> Vector:
    return softmax_over(beta * q + bonus * np.sqrt(variance))


# Only ratios of variances reach the choices, so they are in units of the outcome's variance.
kalman_filter = dm.Model(
    filter_chosen,
    choose_with_bonus,
    states={"q": dm.PerOption(dm.Parameter()), "variance": dm.PerOption(10)},
    parameters={
        "drift": with_priors(0, prior="LogNormal(-1, 1.5)", group_mean="Normal(-1, 1.5)"),
        "beta": dm.Parameter(0),
        "bonus": dm.Parameter(),
    },
    name="kalman_filter",
    description=cleandoc("""
        Tracks each option's drifting mean and its uncertainty, which earns a bonus in choice.
        Means start at q_start. Variances are multiples of the outcome's variance, and start at 10.
        k = variance[choice] / (variance[choice] + 1);  q[choice] += k * pe
        variance[choice] *= 1 - k;  variance += drift
        P = softmax(beta * q + bonus * sqrt(variance))
        Source: Daw et al. (2006), Nature 441, 876-879, without its decay to a centre.
    """),
)


def track_volatility(
    step: float, variance: float, volatility: float, noise: float, volatility_rate: float
) -> Results:
    """The volatile Kalman filter's variance and volatility, after its mean has moved by `step`."""
    kept = noise / (variance + volatility + noise)
    following = kept * (variance + volatility)
    volatility_pe = step**2 + following + variance - 2 * kept * variance - volatility
    return following, volatility + volatility_rate * volatility_pe, volatility_pe


def for_option(option: int, for_option_1: float) -> float:
    """An outcome or probability of option 1, as that of either; and the other way round."""
    return for_option_1 if option == 1 else 1 - for_option_1


def filter_with_volatility(
    o: float,
    t: int,
    choice: int,
    mean: float,
    variance: float,
    volatility: float,
    omega: float,
    volatility_rate: float,
) -> Results:
    chosen_value = for_option(choice, expit(mean))
    pe = o - chosen_value
    uncertainty = np.sqrt(variance + volatility)
    step = uncertainty * (for_option(choice, o) - expit(mean))
    variance, volatility, volatility_pe = track_volatility(
        step, variance, volatility, omega, volatility_rate
    )
    mean += step
    return mean, variance, volatility, pe, chosen_value, uncertainty, volatility_pe


def choose_by_log_odds(mean: float, beta: float) -> Results:
    return softmax(expit(mean), beta)


_VARIANCE = with_priors(0, prior="LogNormal(-1, 1.5)", group_mean="Normal(-1, 1.5)")

volatile_kalman_filter = dm.Model(
    filter_with_volatility,
    choose_by_log_odds,
    states={"mean": 0, "variance": "omega", "volatility": _VARIANCE},
    parameters={"volatility_rate": dm.Parameter(0, 1), "omega": _VARIANCE, "beta": dm.Parameter(0)},
    coding={"outcome": {0, 1}},
    name="volatile_kalman_filter",
    description=cleandoc("""
        Learns which of two options is rewarded, and how fast that changes.
        Option 1 was right (r = 1) if it was chosen and rewarded, or option 0 was and was not.
        With w the variance (from omega) and u the volatility:  k = (w + u) / (w + u + omega)
        step = sqrt(w + u) * (r - logistic(mean));  mean += step;  w' = (1 - k) * (w + u)
        u += volatility_rate * (step^2 + w' + w - 2 (1 - k) w - u)
        P(choice = 1) = logistic(beta * (2 logistic(mean) - 1))
        Source: Piray and Daw (2020), PLoS Computational Biology 16, e1007963.
    """),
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
    description=cleandoc("""
        The three-level hierarchical Gaussian filter of which of two options is rewarded.
        Option 1 was right if it was chosen and rewarded, or option 0 was and was not.
        Otherwise as hgf_three_level.  pe = outcome - chosen_value
        Source: Mathys et al. (2011), Frontiers in Human Neuroscience 5, 39.
    """),
)
