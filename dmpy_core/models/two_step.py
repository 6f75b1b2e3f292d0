"""The two-step task: `choice1` leads to a `state`, where `choice2` earns the `outcome`.

All but the outcome are 0 or 1, and choice1 = k commonly leads to state k.
"""

import numpy as np
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.learning import Results
from dmpy_core.models.bandits import NEUTRAL_START, Vector


def update_stages(
    o: float,
    t: int,
    choice1: int,
    state: int,
    choice2: int,
    q1: Vector,
    q2: np.ndarray,
    last: float,
    alpha1: float,
    alpha2: float,
    eligibility: float,
) -> Results:
    """SARSA(lambda) for both stages. `last` becomes 1 or -1 for a first choice of 1 or 0."""
    chosen_value = q2[state, choice2]
    stage1_pe = chosen_value - q1[choice1]
    pe = o - chosen_value
    q1[choice1] += alpha1 * (stage1_pe + eligibility * pe)
    q2[state, choice2] += alpha2 * pe
    last = 2 * choice1 - 1
    return q1, q2, last, pe, chosen_value, stage1_pe


def choose_twice(
    q1: Vector,
    q2: np.ndarray,
    last: float,
    state: int,
    w: float,
    beta1: float,
    beta2: float,
    perseveration: float,
    common: float,
) -> Results:
    """P(choice1 = 1) and P(choice2 = 1), then the two systems' advantages for option 1."""
    # Each advantage is option 1's value less option 0's.
    model_based_advantage = (2 * common - 1) * (np.max(q2[1]) - np.max(q2[0]))
    model_free_advantage = q1[1] - q1[0]
    advantage = w * model_based_advantage + (1 - w) * model_free_advantage
    return (
        expit(beta1 * advantage + perseveration * last),
        expit(beta2 * (q2[state, 1] - q2[state, 0])),
        model_based_advantage,
        model_free_advantage,
    )


two_step_hybrid = dm.Model(
    update_stages,
    choose_twice,
    states={"q1": ["q_start"] * 2, "q2": [["q_start"] * 2] * 2, "last": 0},
    parameters={
        "alpha1": dm.Parameter(0, 1),
        "alpha2": dm.Parameter(0, 1),
        "eligibility": dm.Parameter(0, 1),
        "w": dm.Parameter(0, 1),
        "beta1": dm.Parameter(0),
        "beta2": dm.Parameter(0),
        "perseveration": dm.Parameter(),
        "common": 0.7,
        **NEUTRAL_START,
    },
    responses=["choice1", "choice2"],
    coding={"state": {0, 1}},
    name="two_step_hybrid",
    description="""
        Two-step: mixes model-based and model-free values, with weight w on the model-based.
        stage1_pe = q2[state, choice2] - q1[choice1];  pe = outcome - q2[state, choice2]
        q1[choice1] += alpha1 * (stage1_pe + eligibility * pe);  q2[state, choice2] += alpha2 * pe
        planned[k] = common * max(q2[k]) + (1 - common) * max(q2[1 - k])
        P(choice1) = softmax(beta1 * (w * planned + (1 - w) * q1) + perseveration * chosen last)
        P(choice2) = softmax(beta2 * q2[state])
        Source: Daw et al. (2011), Neuron 69, 1204-1215.
    """,
)
