"""The workloads' models, as a user would write them."""

import numpy as np

import dmpy_core as dm
from benchmarks.workloads import (
    ACTIONS,
    EVERY_WORKLOAD,
    GRID_HAZARDS,
    GRID_RATES,
    LARGEST_SET,
    PLACES,
    WM_BETA,
)

KINDS_OF_LAG = ("reward", "choice")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def q_learning(o, t, choice, q, gain, loss):
    pe = o - q[choice]
    if o > 0:
        q[choice] += gain * pe
    else:
        q[choice] += loss * pe
    return q, pe


def pick(q, left, right, beta):
    return dm.observation.softmax_over(beta * q, among=[left, right])


def delta_rule(o, t, choice, q, alpha):
    pe = o - q[choice]
    q[choice] += alpha * pe
    return q, pe


def pick_arm(q, beta):
    return sigmoid(beta * (q[1] - q[0]))


def learn_go_nogo(o, t, cue, choice, q, v, alpha, reward, punishment):
    felt = reward * o if o > 0 else punishment * o
    pe = felt - q[cue, choice]
    q[cue, choice] += alpha * pe
    v[cue] += alpha * (felt - v[cue])
    return q, v, pe


def go(q, v, cue, noise, go_bias, pavlovian):
    drive = q[cue, 1] - q[cue, 0] + go_bias + pavlovian * v[cue]
    return (1 - noise) * sigmoid(drive) + noise / 2


def learn_two_step(o, t, choice1, state, choice2, q1, q2, last, alpha1, alpha2, trace):
    value = q2[state, choice2]
    pe = o - value
    q1[choice1] += alpha1 * (value - q1[choice1] + trace * pe)
    q2[state, choice2] += alpha2 * pe
    last = 2 * choice1 - 1
    return q1, q2, last, pe


def choose_twice(q1, q2, last, state, beta1, beta2, weight, stickiness):
    best0 = dm.tensor.maximum(q2[0, 0], q2[0, 1])
    best1 = dm.tensor.maximum(q2[1, 0], q2[1, 1])
    planned = (0.7 - 0.3) * (best1 - best0)
    drive = weight * planned + (1 - weight) * (q1[1] - q1[0]) + stickiness * last
    first = sigmoid(beta1 * drive)
    second = sigmoid(beta2 * (q2[state, 1] - q2[state, 0]))
    return first, second


def learn_hgf(o, t, mu2, sigma2, mu3, sigma3, omega2, omega3):
    expected = sigmoid(mu2)
    pe = o - expected
    volatility = np.exp(mu3 + omega2)
    precision = 1 / (sigma2 + volatility)
    sigma2 = 1 / (precision + expected * (1 - expected))
    mu2 = mu2 + sigma2 * pe
    w = volatility * precision
    volatility_pe = (sigma2 + (sigma2 * pe) ** 2) * precision - 1
    sigma3 = 1 / (1 / (sigma3 + np.exp(omega3)) + w / 2 * (w + (2 * w - 1) * volatility_pe))
    mu3 = mu3 + sigma3 * w / 2 * volatility_pe
    return mu2, sigma2, mu3, sigma3, pe


def predict(mu2, beta):
    return sigmoid(beta * mu2)


def softmax(values):
    weights = np.exp(values)
    return weights / weights.sum()


def remember(o, t, stimulus, choice, q, w, alpha, forget, bias):
    gain = 1 if o > 0 else bias
    w += forget * (1 / ACTIONS - w)
    q[stimulus, choice] += gain * alpha * (o - q[stimulus, choice])
    w[stimulus, choice] += gain * (o - w[stimulus, choice])
    return q, w


def recall(q, w, stimulus, set_size, rho, epsilon, capacity):
    share = rho * min(1, capacity / set_size)
    p = share * softmax(WM_BETA * w[stimulus]) + (1 - share) * softmax(WM_BETA * q[stimulus])
    return epsilon / ACTIONS + (1 - epsilon) * p


def walk(o, t, place, left, right, choice, successors, rewards, alpha, discount, reward_rate):
    reached = right if choice == 1 else left
    target = np.eye(PLACES)[place] + discount * successors[reached]
    successors[place] += alpha * (target - successors[place])
    pe = o - rewards[reached]
    rewards[reached] += reward_rate * pe
    return successors, rewards, pe


def turn(successors, rewards, left, right, beta):
    return sigmoid(beta * (successors[right] @ rewards - successors[left] @ rewards))


def update_grid(o, t, belief, weight):
    belief = belief * (GRID_RATES**weight if o == 1 else (1 - GRID_RATES) ** weight)
    by_hazard, hazards = belief.sum(axis=1, keepdims=True), GRID_HAZARDS[:, None]
    belief = (1 - hazards) * belief + hazards * by_hazard / len(GRID_RATES)
    return belief / by_hazard.sum()


def bet(belief, beta):
    expected = (belief * GRID_RATES).sum()
    return sigmoid(beta * (expected - 0.5)), expected


def note_down(o, t, choice, rewards, choices):
    rewards, choices = np.roll(rewards, 1), np.roll(choices, 1)
    rewards[0], choices[0] = (2 * choice - 1) * o, 2 * choice - 1
    return rewards, choices


def regress(rewards, choices, by_reward, by_choice):
    return sigmoid(by_reward @ rewards + by_choice @ choices)


def look_ahead(o, t, place, reached, choice, q, alpha):
    pe = o + 0.5 * q[reached].max() - q[place, choice]
    q[place, choice] += alpha * pe
    return q, pe


def act(q, place, beta):
    return softmax(beta * q[place])


def lag_regression(lags):
    weights = {"prior": "Normal(0, 1)", "group_mean": "Normal(0, 1)", "group_sd": "HalfNormal(1)"}
    return dm.Model(
        note_down,
        regress,
        states={"rewards": np.zeros(lags), "choices": np.zeros(lags)},
        parameters={f"by_{kind}": dm.Parameter(shape=lags, **weights) for kind in KINDS_OF_LAG},
    )


def declared(workload):
    return {
        name: dm.Parameter(
            p.lower, p.upper, prior=p.prior, group_mean=p.group_mean, group_sd=p.group_sd
        )
        for name, p in EVERY_WORKLOAD[workload].parameters.items()
    }


two_rates = dm.Model(
    q_learning, pick, states={"q": [0.5] * 6}, reset_on=[], parameters=declared("two_rates")
)
bandit = dm.Model(delta_rule, pick_arm, states={"q": [0.5, 0.5]}, parameters=declared("bandit"))
go_nogo = dm.Model(
    learn_go_nogo,
    go,
    states={"q": [[0.0, 0.0]] * 4, "v": [0.0] * 4},
    parameters=declared("go_nogo"),
)
two_step = dm.Model(
    learn_two_step,
    choose_twice,
    states={"q1": [0.0, 0.0], "q2": [[0.0, 0.0]] * 2, "last": 0.0},
    responses={"choice1": "bernoulli", "choice2": "bernoulli"},
    parameters=declared("two_step"),
)
hgf = dm.Model(
    learn_hgf,
    predict,
    states={"mu2": 0.0, "sigma2": 1.0, "mu3": 1.0, "sigma3": 1.0},
    parameters=declared("hgf"),
)
working_memory = dm.Model(
    remember,
    recall,
    states={name: np.full((LARGEST_SET, ACTIONS), 1 / ACTIONS) for name in ("q", "w")},
    reset_on=["block"],
    parameters=declared("working_memory"),
)
successor = dm.Model(
    walk,
    turn,
    states={"successors": np.eye(PLACES), "rewards": np.zeros(PLACES)},
    parameters=declared("successor"),
)
_cells = len(GRID_HAZARDS), len(GRID_RATES)
grid = dm.Model(
    update_grid,
    bet,
    states={"belief": np.full(_cells, 1 / np.prod(_cells))},
    parameters=declared("grid"),
)
regression, regression_50, regression_200 = map(lag_regression, (12, 25, 100))
table_12, table_900, table_99999 = (
    dm.Model(look_ahead, act, {"q": np.zeros((size // ACTIONS, ACTIONS))}, declared("table_12"))
    for size in (12, 900, 99_999)
)
