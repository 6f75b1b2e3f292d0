"""Kalman filters: learners whose rate follows their own uncertainty."""

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.models.bandits import Vector, for_option, update_chosen
from dmpy_core.observation import softmax, softmax_over

_VARIANCE = with_priors(0, prior="LogNormal(-1, 1.5)", group_mean="Normal(-1, 1.5)")


def filter_chosen(
    o: float, t: int, choice: int, q: Vector, variance: Vector, drift: float
) -> Results:
    """A Kalman step for the chosen option; then every option's variance grows by `drift`."""
    uncertainty = np.sqrt(variance[choice])
    learning_rate = variance[choice] / (variance[choice] + 1)
    q, pe, chosen_value = update_chosen(o, t, choice, q, learning_rate)
    variance[choice] *= 1 - learning_rate
    variance += drift
    return q, variance, pe, chosen_value, uncertainty, learning_rate


def choose_with_bonus(q: Vector, variance: Vector, beta: float, bonus: float) -> Vector:
    """P = softmax(beta * q + bonus * sqrt(variance))."""
    return softmax_over(beta * q + bonus * np.sqrt(variance))


# Only ratios of variances reach the choices, so they are in units of the outcome's variance.
kalman_filter = dm.Model(
    filter_chosen,
    choose_with_bonus,
    states={"q": dm.PerOption(dm.Parameter()), "variance": dm.PerOption(10)},
    parameters={"drift": _VARIANCE, "beta": dm.Parameter(0), "bonus": dm.Parameter()},
    name="kalman_filter",
    description="""
        Tracks each option's drifting mean and its uncertainty, which earns a bonus in choice.
        Means start at q_start. Variances are multiples of the outcome's variance, and start at 10.
        k = variance[choice] / (variance[choice] + 1);  q[choice] += k * pe
        variance[choice] *= 1 - k;  variance += drift
        P = softmax(beta * q + bonus * sqrt(variance))
        Source: Daw et al. (2006), Nature 441, 876-879, without its decay to a centre.
    """,
)


def track_volatility(
    step: float, variance: float, volatility: float, noise: float, volatility_rate: float
) -> Results:
    """The volatile Kalman filter's variance and volatility, after its mean has moved by `step`."""
    kept = noise / (variance + volatility + noise)
    following = kept * (variance + volatility)
    volatility_pe = step**2 + following + variance - 2 * kept * variance - volatility
    return following, volatility + volatility_rate * volatility_pe, volatility_pe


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
    """The binary volatile Kalman filter. `mean` is the log odds that option 1 is right."""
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
    """P(choice = 1) = logistic(beta * (2 logistic(mean) - 1))."""
    return softmax(expit(mean), beta)


volatile_kalman_filter = dm.Model(
    filter_with_volatility,
    choose_by_log_odds,
    states={"mean": 0, "variance": "omega", "volatility": _VARIANCE},
    parameters={"volatility_rate": dm.Parameter(0, 1), "omega": _VARIANCE, "beta": dm.Parameter(0)},
    coding={"outcome": {0, 1}},
    name="volatile_kalman_filter",
    description="""
        Learns which of two options is rewarded, and how fast that changes.
        Option 1 was right (r = 1) if it was chosen and rewarded, or option 0 was and was not.
        With w the variance (from omega) and u the volatility:  k = (w + u) / (w + u + omega)
        step = sqrt(w + u) * (r - logistic(mean));  mean += step;  w' = (1 - k) * (w + u)
        u += volatility_rate * (step^2 + w' + w - 2 (1 - k) w - u)
        P(choice = 1) = logistic(beta * (2 logistic(mean) - 1))
        Source: Piray and Daw (2020), PLoS Computational Biology 16, e1007963.
    """,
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
    """The volatile Kalman filter for a number. `noise` is an SD, in the outcome's unit."""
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
    description="""
        Predicts a number, and learns how fast it changes.
        noise is the outcome's assumed SD. The variance w (from 1) and the volatility u are
        multiples of its square.  k = (w + u) / (w + u + 1);  v += k * pe;  w' = (1 - k) * (w + u)
        u += volatility_rate * ((k * pe / noise)^2 + w' + w - 2 (1 - k) w - u)
        estimate ~ Normal(v, estimate_sd)
        Source: Piray and Daw (2020), PLoS Computational Biology 16, e1007963.
    """,
)
