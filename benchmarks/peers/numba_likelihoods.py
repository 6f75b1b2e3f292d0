"""Each workload's log-likelihood for one subject, written trial by trial into `out`."""

import math

import numpy as np
from numba import njit

from benchmarks.workloads import COMMON_TRANSITION, HGF_START, hgf_update

compiled = njit(error_model="numpy")
compiled_hgf_update = njit(hgf_update, inline="always", error_model="numpy")


@compiled
def log_sigmoid(x):
    return min(x, 0.0) - math.log(1 + math.exp(-abs(x)))


@compiled
def two_rates(p, columns, out):
    gain, loss, beta = p
    q = np.full(6, 0.5)
    for t in range(len(out)):
        choice, outcome = columns[t, 0], columns[t, 1]
        out[t] = log_sigmoid(beta * (q[choice] - q[choice ^ 1]))
        q[choice] += (gain if outcome else loss) * (outcome - q[choice])


@compiled
def bandit(p, columns, out):
    alpha, beta = p
    q = np.full(2, 0.5)
    for t in range(len(out)):
        choice, outcome = columns[t, 0], columns[t, 1]
        out[t] = log_sigmoid(beta * (q[choice] - q[1 - choice]))
        q[choice] += alpha * (outcome - q[choice])


@compiled
def go_nogo(p, columns, out):
    noise, alpha, go_bias, pavlovian, reward, punishment = p
    q, v = np.zeros((4, 2)), np.zeros(4)
    for t in range(len(out)):
        choice, outcome, cue = columns[t, 0], columns[t, 1], columns[t, 2]
        drive = q[cue, 1] - q[cue, 0] + go_bias + pavlovian * v[cue]
        out[t] = math.log((1 - noise) / (1 + math.exp((1 - 2 * choice) * drive)) + noise / 2)
        felt = outcome * (reward if outcome > 0 else punishment)
        q[cue, choice] += alpha * (felt - q[cue, choice])
        v[cue] += alpha * (felt - v[cue])


@compiled
def two_step(p, columns, out):
    alpha1, alpha2, beta1, beta2, weight, stickiness, trace = p
    q1, q2, last = np.zeros(2), np.zeros((2, 2)), 0
    for t in range(len(out)):
        first, outcome, state, second = columns[t, 0], columns[t, 1], columns[t, 2], columns[t, 3]
        planned = (2 * COMMON_TRANSITION - 1) * (max(q2[1, 0], q2[1, 1]) - max(q2[0, 0], q2[0, 1]))
        drive = weight * planned + (1 - weight) * (q1[1] - q1[0]) + stickiness * last
        value, last = q2[state, second], 2 * first - 1
        out[t] = log_sigmoid(last * beta1 * drive)
        out[t] += log_sigmoid(beta2 * (value - q2[state, 1 - second]))
        q1[first] += alpha1 * (value + trace * (outcome - value) - q1[first])
        q2[state, second] += alpha2 * (outcome - value)


@compiled
def hgf(p, columns, out):
    omega2, omega3, beta = p
    theta = math.exp(omega3)
    mu2, sigma2, mu3, sigma3 = HGF_START
    for t in range(len(out)):
        out[t] = log_sigmoid((2 * columns[t, 0] - 1) * beta * mu2)
        mu2, sigma2, mu3, sigma3 = compiled_hgf_update(
            math.exp, columns[t, 1], mu2, sigma2, mu3, sigma3, omega2, theta
        )
