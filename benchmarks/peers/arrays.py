"""The likelihoods of the NumPyro and PyMC peers, over whichever array library `xp` wraps.

Arrays are (trial, lane), a lane being a subject. Only the recurrence is inside the scan; the rest
is one vectorised expression. Where cues are learnt independently (go/no-go, the three pairs of
ds002543), each cue gets a lane, which shortens the scan and drops the values not in play.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.workloads import COMMON_TRANSITION, HGF_START, hgf_update


class Library(NamedTuple):
    """`scan(step, starts, sequences, constants)` gives each state's value before every trial."""

    scan: Callable
    exp: Callable
    log: Callable
    softplus: Callable
    sigmoid: Callable
    maximum: Callable
    zeros_like: Callable


def lay_out(name: str, data: pd.DataFrame, length: int = 0) -> dict[str, np.ndarray]:
    """(trial[, cue], subject) arrays, zero-padded to at least `length` trials."""
    if name == "two_rates":
        data = data.assign(cue=data["choice"] // 2, choice=data["choice"] % 2)
    subject = pd.factorize(data["subject"])[0]
    cue = data["cue"].to_numpy() if "cue" in data else np.zeros_like(subject)
    trial = data.groupby([subject, cue]).cumcount().to_numpy()

    def padded(values) -> np.ndarray:
        array = np.zeros((max(length, trial.max() + 1), cue.max() + 1, subject.max() + 1))
        array[trial, cue, subject] = values
        return array if "cue" in data else array[:, 0]

    arrays = {"outcome": padded(data["outcome"]), "scored": padded(1)}
    if name == "two_step":
        option = 2 * data["state"] + data["choice2"]
        sign = padded(2 * data["choice1"] - 1)
        return arrays | {
            "sign": sign,
            "last": np.vstack([np.zeros_like(sign[:1]), sign[:-1]]),
            "chosen": np.stack([padded(data["choice1"] == n) for n in range(2)], axis=1),
            "chosen2": np.stack([padded(option == n) for n in range(4)], axis=1),
            "rejected2": np.stack([padded(option == n ^ 1) for n in range(4)], axis=1),
        }
    return arrays | {
        "sign": padded(2 * data["choice"] - 1),
        "chosen": np.stack([padded(data["choice"] == n) for n in range(2)], axis=1),
    }


def delta_rule(xp, start, chosen, target, rate):
    """Values (trial, option, ...) that move towards `target` where `chosen` is 1."""

    def step(chosen, target, q, rate):
        return [q + chosen * rate * (target - q)]

    return xp.scan(step, [xp.zeros_like(chosen[0]) + start], [chosen, target], [rate])[0]


def log_sigmoid(xp, x):
    return -xp.softplus(-x)


def two_rates(xp, d, gain, loss, beta):
    def step(chosen, outcome, q, loss, extra):
        return [q + chosen * (loss + extra * outcome) * (outcome - q)]

    start = xp.zeros_like(d["chosen"][0]) + 0.5
    (q,) = xp.scan(step, [start], [d["chosen"], d["outcome"]], [loss, gain - loss])
    return (d["scored"] * log_sigmoid(xp, d["sign"] * beta * (q[:, 1] - q[:, 0]))).sum()


def bandit(xp, d, alpha, beta):
    q = delta_rule(xp, 0.5, d["chosen"], d["outcome"], alpha)
    return log_sigmoid(xp, d["sign"] * beta * (q[:, 1] - q[:, 0])).sum()


def go_nogo(xp, d, noise, alpha, go_bias, pavlovian, reward, punishment):
    felt = xp.maximum(d["outcome"], 0) * reward - xp.maximum(-d["outcome"], 0) * punishment

    def step(chosen, felt, q, v, alpha):
        return [q + chosen * alpha * (felt - q), v + alpha * (felt - v)]

    starts = [xp.zeros_like(d["chosen"][0]), xp.zeros_like(d["outcome"][0])]
    q, v = xp.scan(step, starts, [d["chosen"], felt], [alpha])
    drive = q[:, 1] - q[:, 0] + go_bias + pavlovian * v
    return (d["scored"] * xp.log((1 - noise) * xp.sigmoid(d["sign"] * drive) + noise / 2)).sum()


def two_step(xp, d, alpha1, alpha2, beta1, beta2, weight, stickiness, trace):
    q2 = delta_rule(xp, 0.0, d["chosen2"], d["outcome"], alpha2)
    q2 = [q2[:, n] for n in range(4)]
    value = sum(q * d["chosen2"][:, n] for n, q in enumerate(q2))
    other = sum(q * d["rejected2"][:, n] for n, q in enumerate(q2))
    q1 = delta_rule(xp, 0.0, d["chosen"], value + trace * (d["outcome"] - value), alpha1)
    planned = (2 * COMMON_TRANSITION - 1) * (xp.maximum(*q2[2:]) - xp.maximum(*q2[:2]))
    drive = weight * planned + (1 - weight) * (q1[:, 1] - q1[:, 0]) + stickiness * d["last"]
    first = log_sigmoid(xp, d["sign"] * beta1 * drive)
    return (first + log_sigmoid(xp, beta2 * (value - other))).sum()


def hgf(xp, d, omega2, omega3, beta):
    def step(*arguments):
        return list(hgf_update(xp.exp, *arguments))

    starts = [xp.zeros_like(d["outcome"][0]) + start for start in HGF_START]
    mu2 = xp.scan(step, starts, [d["outcome"]], [omega2, xp.exp(omega3)])[0]
    return log_sigmoid(xp, d["sign"] * beta * mu2).sum()


LIKELIHOODS = {f.__name__: f for f in (two_rates, bandit, go_nogo, two_step, hgf)}
