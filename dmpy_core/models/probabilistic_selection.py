"""The probabilistic selection task: six stimuli, 0 to 5, shown in pairs as `left` and `right`."""

from scipy.special import expit

import dmpy_core as dm
from dmpy_core.learning import Results
from dmpy_core.models.bandits import Vector, delta_rule_two_rates, update_by_sign
from dmpy_core.observation import softmax_over

_SOURCE = "Source: Frank et al. (2007), PNAS 104, 16311-16316."
_STIMULI = set(range(6))


def choose_stimulus(q: Vector, left: int, right: int, beta: float) -> Vector:
    """A probability for each of the six stimuli: a softmax over the two that are shown."""
    return softmax_over(beta * q, among=[left, right])


probabilistic_selection = dm.Model(
    update_by_sign,
    choose_stimulus,
    states={"q": [0.5] * 6},
    parameters=delta_rule_two_rates.parameters,
    coding={"outcome": {0, 1}, "left": _STIMULI, "right": _STIMULI},
    name="probabilistic_selection",
    description=f"""
        Probabilistic selection with two rates; the choice is the stimulus taken, 0 to 5.
        Values start at 0.5.  pe = outcome - q[choice]
        q[choice] += (alpha_neg if pe < 0 else alpha_pos) * pe;  P = softmax(beta * q) over the pair
        {_SOURCE}
    """,
)


def update_side(
    o: float,
    t: int,
    choice: int,
    left: int,
    right: int,
    q: Vector,
    alpha_pos: float,
    alpha_neg: float,
) -> Results:
    """The delta rule with two rates, for the stimulus on the side chosen (1 is right)."""
    stimulus = right if choice == 1 else left
    q, pe, chosen_value = update_by_sign(o, t, stimulus, q, alpha_pos, alpha_neg)
    return q, pe, chosen_value


def choose_side(q: Vector, left: int, right: int, beta: float) -> float:
    """P(right) = logistic(beta * (q[right] - q[left]))."""
    return expit(beta * (q[right] - q[left]))


probabilistic_selection_by_side = probabilistic_selection.replace(
    learning=update_side,
    observation=choose_side,
    name="probabilistic_selection_by_side",
    description=f"""
        Probabilistic selection with two rates; the choice is 0 for left and 1 for right.
        Otherwise as probabilistic_selection.
        {_SOURCE}
    """,
)
