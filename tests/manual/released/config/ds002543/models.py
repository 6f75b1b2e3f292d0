"""Q-learning over six stimuli, two of which are shown on each trial."""

import dmpy_core as dm


def delta_rule(o, t, choice, q, alpha):
    pe = o - q[choice]
    q[choice] += alpha * pe
    return q, pe


def q_learning(o, t, choice, q, gain, loss):
    pe = o - q[choice]
    if o > 0:
        q[choice] += gain * pe
    else:
        q[choice] += loss * pe
    return q, pe


def pick(q, left, right, beta):
    return dm.observation.softmax_over(beta * q, among=[left, right])


rate = dm.Parameter(0, 1)
beta = dm.Parameter(0, prior="Gamma(2, 0.5)")
start = {"q": [0.5] * 6}

one_rate = dm.Model(delta_rule, pick, start, {"alpha": rate, "beta": beta}, reset_on=[])
two_rates = dm.Model(
    q_learning, pick, start, {"gain": rate, "loss": rate, "beta": beta}, reset_on=[]
)
