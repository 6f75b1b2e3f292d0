"""The Iowa gambling task: four decks, and each card's `gain` and `loss` (of either sign).

The published parameters assume that the larger gain is 1, so the models divide amounts by
`payscale`, the highest gain: 100 in the original task.
"""

from functools import partial

import numpy as np

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors
from dmpy_core.learning import Results
from dmpy_core.models.bandits import Vector, mark, update_chosen
from dmpy_core.models.prospect_theory import LOSS_AVERSION, prospect_utility
from dmpy_core.observation import softmax_over

_DECKS = 4
_iowa_model = partial(dm.Model, bind={"o": "gain"}, coding={"gain": (0, np.inf)})
_PAYSCALE = dm.FromOutcomes("highest")
_PVL_SOURCE = "Source: Ahn et al. (2008), Cognitive Science 32, 1376-1402."
_PVL_PARAMETERS: dict[str, dm.Parameter | dm.FromOutcomes] = {
    "curvature": dm.Parameter(0, 2),
    "loss_aversion": LOSS_AVERSION,
    "consistency": dm.Parameter(0, 5),
    "payscale": _PAYSCALE,
}


def update_deck(
    o: float,
    t: int,
    loss: float,
    choice: int,
    q: Vector,
    alpha: float,
    curvature: float,
    loss_aversion: float,
    payscale: float,
) -> Results:
    """The delta rule, on the prospect utility of the card's net amount."""
    utility = prospect_utility((o - abs(loss)) / payscale, curvature, loss_aversion)
    q, pe, chosen_value = update_chosen(utility, t, choice, q, alpha)
    return q, pe, chosen_value, utility


def decay_decks(
    o: float,
    t: int,
    loss: float,
    choice: int,
    q: Vector,
    retention: float,
    curvature: float,
    loss_aversion: float,
    payscale: float,
) -> Results:
    """q *= retention; q[choice] += the prospect utility of the card's net amount."""
    utility = prospect_utility((o - abs(loss)) / payscale, curvature, loss_aversion)
    chosen_value = q[choice]
    # The same update as an error: the chosen deck's value changes by exactly this much.
    pe = utility - (1 - retention) * chosen_value
    q *= retention
    q[choice] += utility
    return q, pe, chosen_value, utility


def choose_deck(q: Vector, consistency: float) -> Vector:
    """P = softmax((3^consistency - 1) * q)."""
    return softmax_over((3**consistency - 1) * q)


iowa_pvl_delta = _iowa_model(
    update_deck,
    choose_deck,
    states={"q": [0] * _DECKS},
    parameters={"alpha": dm.Parameter(0, 1), **_PVL_PARAMETERS},
    name="iowa_pvl_delta",
    description=f"""
        Iowa gambling: prospect valence learning, with a delta rule for the chosen deck.
        x = (gain - |loss|) / payscale
        utility = x^curvature, or -loss_aversion * |x|^curvature if x < 0
        pe = utility - q[choice];  q[choice] += alpha * pe;  P = softmax((3^consistency - 1) * q)
        {_PVL_SOURCE}
    """,
)

iowa_pvl_decay = _iowa_model(
    decay_decks,
    choose_deck,
    states=iowa_pvl_delta.states,
    parameters={"retention": dm.Parameter(0, 1), **_PVL_PARAMETERS},
    name="iowa_pvl_decay",
    description=f"""
        Iowa gambling: prospect valence learning, where every deck's value decays.
        As iowa_pvl_delta, with q *= retention;  q[choice] += utility
        pe = utility - (1 - retention) * q[choice], the change in the chosen deck's value
        {_PVL_SOURCE}
    """,
)


def update_value_and_frequency(
    o: float,
    t: int,
    loss: float,
    choice: int,
    q: Vector,
    frequency: Vector,
    recency: Vector,
    alpha_gain: float,
    alpha_loss: float,
    decay: float,
    payscale: float,
) -> Results:
    """Update each deck's value, its frequency of wins and how lately it was chosen."""
    net = (o - abs(loss)) / payscale
    own_rate, others_rate = (alpha_loss, alpha_gain) if net < 0 else (alpha_gain, alpha_loss)
    q, pe, chosen_value = update_chosen(net, t, choice, q, own_rate)
    frequency_pe = np.sign(net) - frequency[choice]
    chosen_frequency = frequency[choice] + own_rate * frequency_pe
    frequency += others_rate * (-np.sign(net) / (len(q) - 1) - frequency)
    frequency[choice] = chosen_frequency
    recency = np.where(mark(choice, len(q)), 1, recency) / 3**decay
    return q, frequency, recency, pe, chosen_value, frequency_pe


def weigh_decks(
    q: Vector, frequency: Vector, recency: Vector, beta_frequency: float, beta_recency: float
) -> Vector:
    """P = softmax(q + beta_frequency * frequency + beta_recency * recency)."""
    return softmax_over(q + beta_frequency * frequency + beta_recency * recency)


_WEIGHT = with_priors(prior="Normal(0, 3)", group_mean="Normal(0, 3)", group_sd="HalfNormal(2)")

iowa_orl = _iowa_model(
    update_value_and_frequency,
    weigh_decks,
    states={"q": [0] * _DECKS, "frequency": [0] * _DECKS, "recency": [0] * _DECKS},
    parameters={
        "alpha_gain": dm.Parameter(0, 1),
        "alpha_loss": dm.Parameter(0, 1),
        "decay": dm.Parameter(0, 5),
        "beta_frequency": _WEIGHT,
        "beta_recency": _WEIGHT,
        "payscale": _PAYSCALE,
    },
    name="iowa_orl",
    description="""
        Iowa gambling: learns each deck's value and how often it wins, with perseverance.
        x = (gain - |loss|) / payscale;  a, b = alpha_gain, alpha_loss, swapped if x < 0
        q[choice] += a * (x - q[choice]);  frequency[choice] += a * (sign(x) - frequency[choice])
        frequency[other] += b * (-sign(x) / 3 - frequency[other])
        recency[choice] = 1;  recency /= 3^decay
        P = softmax(q + beta_frequency * frequency + beta_recency * recency)
        Source: Haines, Vassileva and Ahn (2018), Cognitive Science 42, 2534-2561.
    """,
)
