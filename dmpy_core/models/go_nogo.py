"""Four nested models of the orthogonalised go/no-go task.

`cue` is 0 to 3, `choice` is 1 for go, and `outcome` is -1, 0 or 1. The models are not told what a
cue asks for, so the cues' order does not matter to them.
"""

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.learning import Results
from dmpy_core.models.bandits import LAPSE, Vector
from dmpy_core.observation import with_lapses

_SOURCE = "Source: Guitart-Masip et al. (2012), NeuroImage 62, 154-166."


def update_cue(
    o: float,
    t: int,
    cue: int,
    choice: int,
    q: np.ndarray,
    v: Vector,
    alpha: float,
    rho_reward: float,
    rho_punishment: float,
) -> Results:
    """The delta rule on rho * outcome, for the action's value `q` and the cue's value `v`."""
    felt = (rho_punishment if o < 0 else rho_reward) * o
    chosen_value, cue_value = q[cue, choice], v[cue]
    pe, cue_pe = felt - chosen_value, felt - cue_value
    q[cue, choice] += alpha * pe
    v[cue] += alpha * cue_pe
    return q, v, pe, chosen_value, cue_pe, cue_value


def go_or_not(
    q: np.ndarray, v: Vector, cue: int, go_bias: float, pavlovian_bias: float, lapse: float
) -> float:
    """P(go), from the advantage of going, the go bias and the Pavlovian bias, with lapses."""
    return with_lapses(expit(q[cue, 1] - q[cue, 0] + go_bias + pavlovian_bias * v[cue]), lapse)


go_nogo = dm.Model(
    update_cue,
    go_or_not,
    states={"q": np.zeros((4, 2)), "v": np.zeros(4)},
    parameters={
        "alpha": dm.Parameter(0, 1),
        "rho": dm.Parameter(0),
        "lapse": LAPSE,
        "go_bias": 0,
        "pavlovian_bias": 0,
    },
    bind={"rho_reward": "rho", "rho_punishment": "rho"},
    coding={"outcome": {-1, 0, 1}, "cue": {0, 1, 2, 3}},
    name="go_nogo",
    description=f"""
        Go/no-go: learns the value of going and of not going for each cue.
        pe = rho * outcome - q[cue, choice];  q[cue, choice] += alpha * pe
        P(go) = (1 - lapse) * logistic(q[cue, 1] - q[cue, 0]) + lapse / 2
        {_SOURCE}
    """,
)

go_nogo_bias = go_nogo.replace(
    parameters={"go_bias": dm.Parameter()},
    name="go_nogo_bias",
    description=f"""
        Go/no-go with a constant bias towards going.
        As go_nogo, with go_bias added to the value of going.
        {_SOURCE}
    """,
)

go_nogo_pavlovian = go_nogo_bias.replace(
    parameters={"pavlovian_bias": dm.Parameter()},
    name="go_nogo_pavlovian",
    description=f"""
        Go/no-go with a go bias, and a Pavlovian pull to go for cues that promise reward.
        As go_nogo_bias, with pavlovian_bias * v[cue] added to the value of going.
        v[cue] += alpha * (rho * outcome - v[cue])
        {_SOURCE}
    """,
)

go_nogo_two_sensitivities = dm.Model(
    update_cue,
    go_or_not,
    states=go_nogo.states,
    parameters={
        "alpha": dm.Parameter(0, 1),
        "rho_reward": dm.Parameter(0),
        "rho_punishment": dm.Parameter(0),
        "lapse": LAPSE,
        "go_bias": dm.Parameter(),
        "pavlovian_bias": dm.Parameter(),
    },
    coding=go_nogo.coding,
    name="go_nogo_two_sensitivities",
    description="""
        Go/no-go with both biases, and separate sensitivities to reward and punishment.
        As go_nogo_pavlovian, with rho_punishment for outcome -1 and rho_reward for outcome 1.
        Source: Cavanagh et al. (2013), Journal of Neuroscience 33, 8541-8548.
    """,
)
