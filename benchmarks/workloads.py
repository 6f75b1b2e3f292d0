"""The benchmark's data sets and priors. Both sides read them from here."""

import itertools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

SIZES = (10, 50, 1000)
TRIALS = 200
REAL_SUBJECTS = 45
COMMON_TRANSITION = 0.7
ARM_REWARD_RATES = (0.3, 0.7)
REVERSAL_EVERY = 40
PLACES = 20  # of the successor representation, which has a number for each pair
# The grid learner's hypotheses: a reward rate, and how often that is drawn afresh.
GRID_RATES, GRID_HAZARDS = np.linspace(0.005, 0.995, 100), np.geomspace(0.002, 0.4, 50)
ACTIONS, LARGEST_SET, WM_BETA = 3, 6, 25  # of the working-memory task and its model


@dataclass(frozen=True)
class Parameter:
    """The arguments of `dm.Parameter`, and the group that simulated subjects are drawn from.

    `group_mean`, `group_sd` and `truth` (a mean and a spread) are on the unbounded scale:
    logit between two bounds, log above one.
    """

    lower: float | None
    upper: float | None
    prior: str
    group_mean: str = "Normal(0, 1.5)"
    group_sd: str = "HalfNormal(1)"
    truth: tuple[float, float] = (0.0, 1.0)

    @property
    def bounds(self) -> tuple[float, float]:
        return (
            -np.inf if self.lower is None else self.lower,
            np.inf if self.upper is None else self.upper,
        )

    def natural(self, unbounded, exp=np.exp):
        """Map to the natural scale, in the array library that `exp` belongs to."""
        if self.lower is None:
            return unbounded
        if self.upper is None:
            return self.lower + exp(unbounded)
        return self.lower + (self.upper - self.lower) / (1 + exp(-unbounded))


def parse_prior(text: str) -> tuple[str, list[float]]:
    """Split "Gamma(2, 0.5)" into its family and arguments."""
    family, arguments = re.fullmatch(r"(\w+)\((.*)\)", text).groups()
    return family, [float(argument) for argument in arguments.split(",")]


def rate(*truth: float) -> Parameter:
    return Parameter(0, 1, "Beta(1.2, 1.2)", truth=truth)


def positive(*truth: float) -> Parameter:
    return Parameter(0, None, "Gamma(2, 0.5)", truth=truth)


def bias(*truth: float) -> Parameter:
    return Parameter(None, None, "Normal(0, 1)", group_mean="Normal(0, 1)", truth=truth)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def flip(rng: np.random.Generator, probability: np.ndarray) -> np.ndarray:
    return (rng.random(probability.shape) < probability).astype(int)


def bandit_trials(rng, subjects, alpha, beta):
    q = np.full((len(subjects), 2), 0.5)
    while True:
        for reversal in np.repeat([0, 1], REVERSAL_EVERY):
            choice = flip(rng, sigmoid(beta * (q[:, 1] - q[:, 0])))
            outcome = flip(rng, np.take(ARM_REWARD_RATES, choice ^ reversal))
            q[subjects, choice] += alpha * (outcome - q[subjects, choice])
            yield {"choice": choice, "outcome": outcome}


def go_nogo_trials(rng, subjects, noise, alpha, go_bias, pavlovian, reward, punishment):
    """Cues 0 to 3: go to win, go to avoid, no-go to win, no-go to avoid. Choice 1 is go."""
    q, v = np.zeros((len(subjects), 4, 2)), np.zeros((len(subjects), 4))
    while True:
        for cue in rng.permuted(np.tile(np.arange(20) % 4, (len(subjects), 1)), axis=1).T:
            drive = q[subjects, cue, 1] - q[subjects, cue, 0] + pavlovian * v[subjects, cue]
            choice = flip(rng, (1 - noise) * sigmoid(drive + go_bias) + noise / 2)
            outcome = flip(rng, np.where(choice == (cue < 2), 0.8, 0.2)) - cue % 2
            felt = outcome * np.where(outcome > 0, reward, punishment)
            v[subjects, cue] += alpha * (felt - v[subjects, cue])
            q[subjects, cue, choice] += alpha * (felt - q[subjects, cue, choice])
            yield {"cue": cue, "choice": choice, "outcome": outcome}


def two_step_trials(rng, subjects, alpha1, alpha2, beta1, beta2, weight, stickiness, trace):
    """First choice c usually leads to state c. The four reward rates drift."""
    q1, q2 = np.zeros((len(subjects), 2)), np.zeros((len(subjects), 2, 2))
    last = np.zeros(len(subjects))
    reward_rates = rng.uniform(0.25, 0.75, q2.shape)
    while True:
        planned = (2 * COMMON_TRANSITION - 1) * np.diff(q2.max(axis=2))[:, 0]
        drive = weight * planned + (1 - weight) * (q1[:, 1] - q1[:, 0]) + stickiness * last
        choice1 = flip(rng, sigmoid(beta1 * drive))
        state = flip(rng, np.where(choice1, COMMON_TRANSITION, 1 - COMMON_TRANSITION))
        choice2 = flip(rng, sigmoid(beta2 * np.diff(q2[subjects, state])[:, 0]))
        outcome = flip(rng, reward_rates[subjects, state, choice2])
        value = q2[subjects, state, choice2]
        target = value + trace * (outcome - value)
        q1[subjects, choice1] += alpha1 * (target - q1[subjects, choice1])
        q2[subjects, state, choice2] += alpha2 * (outcome - value)
        last = 2 * choice1 - 1
        reward_rates = np.clip(reward_rates + rng.normal(0, 0.025, q2.shape), 0.25, 0.75)
        yield {"choice1": choice1, "state": state, "choice2": choice2, "outcome": outcome}


def hgf_update(exp, outcome, mu2, sigma2, mu3, sigma3, omega2, theta):
    """One trial of the binary three-level HGF with kappa = 1 (Mathys et al. 2011)."""
    expected = 1 / (1 + exp(-mu2))
    volatility = exp(mu3 + omega2)
    predicted_precision = 1 / (sigma2 + volatility)
    sigma2 = 1 / (predicted_precision + expected * (1 - expected))
    change = sigma2 * (outcome - expected)
    share = volatility * predicted_precision
    surprise = (sigma2 + change * change) * predicted_precision - 1
    sigma3 = 1 / (1 / (sigma3 + theta) + 0.5 * share * (share + (2 * share - 1) * surprise))
    return mu2 + change, sigma2, mu3 + 0.5 * sigma3 * share * surprise, sigma3


HGF_START = (0.0, 1.0, 1.0, 1.0)


def hgf_trials(rng, subjects, omega2, omega3, beta):
    beliefs = [np.full(len(subjects), start) for start in HGF_START]
    while True:
        for outcome_rate in np.repeat([0.8, 0.2], REVERSAL_EVERY):
            choice = flip(rng, sigmoid(beta * beliefs[0]))
            outcome = flip(rng, np.full(len(subjects), outcome_rate))
            beliefs = hgf_update(np.exp, outcome, *beliefs, omega2, np.exp(omega3))
            yield {"choice": choice, "outcome": outcome}


def successor_trials(rng, subjects, alpha, discount, reward_rate, beta):
    """A walk round a ring. From each place, one of two others up to three steps on is chosen."""
    successors = np.tile(np.eye(PLACES), (len(subjects), 1, 1))
    rewards, place = np.zeros((len(subjects), PLACES)), np.zeros_like(subjects)
    payoffs = rng.normal(size=rewards.shape)
    while True:
        steps = rng.permuted(np.tile([1, 2, 3], (len(subjects), 1)), axis=1)
        left, right = (place + steps[:, :2].T) % PLACES
        gap = np.vecdot(successors[subjects, right] - successors[subjects, left], rewards)
        choice = flip(rng, sigmoid(beta * gap))
        reached = np.where(choice, right, left)
        outcome = payoffs[subjects, reached] + rng.normal(0, 0.5, len(subjects))
        yield {"place": place, "left": left, "right": right, "choice": choice, "outcome": outcome}
        target = np.eye(PLACES)[place] + discount[:, None] * successors[subjects, reached]
        successors[subjects, place] += alpha[:, None] * (target - successors[subjects, place])
        rewards[subjects, reached] += reward_rate * (outcome - rewards[subjects, reached])
        place = reached


def grid_update(belief, likelihood):
    """Beliefs (..., hazard, rate) after an outcome, and after the rate may have changed."""
    belief = belief * likelihood[..., None, :]
    by_hazard, hazards = belief.sum(-1, keepdims=True), GRID_HAZARDS[:, None]
    changed = (1 - hazards) * belief + hazards * by_hazard / len(GRID_RATES)
    return changed / by_hazard.sum(-2, keepdims=True)


def grid_trials(rng, subjects, weight, beta):
    """A Bayesian learner that raises each outcome's likelihood to the power `weight`."""
    belief = np.ones((len(subjects), len(GRID_HAZARDS), len(GRID_RATES)))
    belief /= belief[0].size
    while True:
        for outcome_rate in np.repeat([0.8, 0.2], REVERSAL_EVERY // 2):
            choice = flip(rng, sigmoid(beta * (belief.sum(1) @ GRID_RATES - 0.5)))
            outcome = flip(rng, np.full(len(subjects), outcome_rate))
            likelihood = np.where(outcome[:, None], GRID_RATES, 1 - GRID_RATES)
            belief = grid_update(belief, likelihood ** weight[:, None])
            yield {"choice": choice, "outcome": outcome}


def lag_weights(lags: int) -> dict[str, Parameter]:
    """Of past rewards and past choices, in a logistic regression (Lau and Glimcher 2005)."""
    return {
        f"by_{kind}_{lag}": bias(first * 0.7**lag, 0.1 + 0.3 * 0.7**lag)
        for kind, first in (("reward", 1.2), ("choice", -0.3))
        for lag in range(lags)
    }


def regression_trials(rng, subjects, **weights):
    weights = np.reshape(list(weights.values()), (2, -1, len(subjects)))
    past = np.zeros_like(weights)
    while True:
        for reversal in np.repeat([0, 1], REVERSAL_EVERY):
            choice = flip(rng, sigmoid((weights * past).sum(axis=(0, 1))))
            outcome = flip(rng, np.take(ARM_REWARD_RATES, choice ^ reversal))
            past = np.roll(past, 1, axis=1)
            past[:, 0] = (2 * choice - 1) * outcome, 2 * choice - 1
            yield {"choice": choice, "outcome": outcome}


def table_trials(rng, subjects, alpha, beta, places):
    """A walk among four neighbouring places, which drift through the table from a random start."""
    q, first = np.zeros((len(subjects), places, ACTIONS)), rng.integers(places, size=len(subjects))
    place = first
    for trial in itertools.count():
        noise = rng.gumbel(size=(len(subjects), ACTIONS))
        choice = (beta[:, None] * q[subjects, place] + noise).argmax(axis=1)
        outcome = flip(rng, np.where(choice == place % ACTIONS, 0.8, 0.2))
        reached = (first + trial // 10 + rng.integers(4, size=len(subjects))) % places
        yield {"place": place, "reached": reached, "choice": choice, "outcome": outcome}
        target = outcome + 0.5 * q[subjects, reached].max(axis=1)
        q[subjects, place, choice] += alpha * (target - q[subjects, place, choice])
        place = reached


def read_collins2012() -> pd.DataFrame:
    """Without the missed and the fastest trials, which the published model leaves out."""
    path = Path(os.environ["DMPY_REFERENCE_DATA"]) / "data" / "collins2012" / "trials.csv"
    trials = pd.read_csv(path).query("rt > 0.15").reset_index(drop=True)
    return trials[["block", "set_size"]].assign(
        subject=trials["subject"].map("sub-{:04}".format),
        stimulus=trials["stimulus"] - 1,
        choice=trials["choice"] - 1,
        outcome=trials["reward"],
    )


def read_ds002543() -> pd.DataFrame:
    """The answered trials. A missed one neither teaches this model nor is scored."""
    folder = Path(os.environ["DMPY_REFERENCE_DATA"]) / "data" / "ds002543"
    events = pd.concat(
        pd.read_csv(path, sep="\t").assign(subject=path.name.split("_")[0])
        for path in sorted(folder.glob("sub-*/func/*RLlearningphase*_events.tsv"))
    ).query("Balance != 0")
    option = "ABCDEF".index
    return pd.DataFrame(
        {
            "subject": events["subject"],
            "left": events["Pair"].str[0].map(option),
            "right": events["Pair"].str[1].map(option),
            "choice": events["Choice"].map(option),
            "outcome": (events["Balance"] > 0).astype(int),
        }
    ).reset_index(drop=True)


@dataclass(frozen=True)
class Workload:
    """`trials` endlessly yields one trial of every subject; a real study has `read` instead.

    `columns` is the order in which the Stan and Numba likelihoods read the data. A workload that
    `is_large` has a model of many numbers, and NumPyro as its only peer.
    """

    name: str
    parameters: dict[str, Parameter]
    trials: Callable | None = None
    columns: tuple[str, ...] = ("choice", "outcome")
    read: Callable[[], pd.DataFrame] | None = None
    sizes: tuple[int, ...] = SIZES
    length: int = TRIALS
    is_large: bool = False

    @property
    def available(self) -> bool:
        return self.trials is not None or bool(os.environ.get("DMPY_REFERENCE_DATA"))

    def true_parameters(self, subjects: int) -> pd.DataFrame:
        rng = np.random.default_rng(subjects)
        return pd.DataFrame(
            {
                name: p.natural(rng.normal(*p.truth, subjects))
                for name, p in self.parameters.items()
            },
            index=pd.Index([f"sub-{n + 1:04}" for n in range(subjects)], name="subject"),
        )

    def data(self, subjects: int, trials: int | None = None) -> pd.DataFrame:
        """A row per trial, sorted by subject; the same in every call."""
        if self.read:
            study = self.read()
            return study[study["subject"].isin(study["subject"].unique()[:subjects])]
        truth, trials = self.true_parameters(subjects), trials or self.length
        values = {name: column.to_numpy() for name, column in truth.items()}
        task = self.trials(np.random.default_rng([1, subjects]), np.arange(subjects), **values)
        rows = [next(task) for _ in range(trials)]
        columns = {name: np.column_stack([row[name] for row in rows]).ravel() for name in rows[0]}
        return pd.DataFrame({"subject": truth.index.repeat(trials), **columns})


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "two_rates",
            {"gain": rate(-2.3, 1.2), "loss": rate(-5, 2), "beta": positive(1.65, 0.6)},
            read=read_ds002543,
            sizes=(REAL_SUBJECTS,),
        ),
        Workload("bandit", {"alpha": rate(-0.8, 0.7), "beta": positive(1.5, 0.4)}, bandit_trials),
        Workload(
            "go_nogo",
            {
                "noise": rate(-2.5, 0.6),
                "alpha": rate(-1.5, 0.6),
                "go_bias": bias(0.5, 0.7),
                "pavlovian": bias(0.3, 0.3),
                "reward": positive(1.7, 0.4),
                "punishment": positive(1.5, 0.4),
            },
            go_nogo_trials,
            ("choice", "outcome", "cue"),
        ),
        Workload(
            "two_step",
            {
                "alpha1": rate(0, 0.7),
                "alpha2": rate(-0.3, 0.7),
                "beta1": positive(1.6, 0.4),
                "beta2": positive(1.3, 0.4),
                "weight": rate(-0.4, 0.8),
                "stickiness": bias(0.12, 0.1),
                "trace": rate(0.3, 0.7),
            },
            two_step_trials,
            ("choice1", "outcome", "state", "choice2"),
        ),
        Workload(
            "hgf",
            {
                # The upper bounds keep the third level's precision positive.
                "omega2": Parameter(-8, -2, "Normal(-4, 2)", truth=(1.0, 0.7)),
                "omega3": Parameter(-9, -5, "Normal(-6, 2)", truth=(0.5, 0.7)),
                "beta": positive(0.7, 0.4),
            },
            hgf_trials,
        ),
        Workload(
            "working_memory",
            {
                "alpha": rate(-3, 1),
                "rho": rate(3, 1),
                "forget": rate(-2, 1),
                "epsilon": rate(-4, 1),
                "bias": rate(-1, 1),
                "capacity": Parameter(2, LARGEST_SET, "Normal(4, 2)"),
            },
            read=read_collins2012,
            sizes=(12, 79),
            is_large=True,
        ),
        Workload(
            "successor",
            {
                "alpha": rate(-0.8, 0.6),
                "discount": rate(0.5, 0.6),
                "reward_rate": rate(-0.5, 0.6),
                "beta": positive(1, 0.4),
            },
            successor_trials,
            sizes=(50,),
            is_large=True,
        ),
        Workload(
            "grid",
            {"weight": positive(0, 0.5), "beta": positive(1.8, 0.4)},
            grid_trials,
            sizes=(10,),
            length=60,
            is_large=True,
        ),
        Workload("regression", lag_weights(12), regression_trials, sizes=(50,), is_large=True),
    )
}
# For the cost of size alone: these are compiled or fitted, but have no row of ESS a second.
_TABLE = {"alpha": rate(-0.8, 0.7), "beta": positive(1.3, 0.4)}
SIZE_WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("table_12", _TABLE, partial(table_trials, places=4)),
        Workload("table_900", _TABLE, partial(table_trials, places=300)),
        Workload("table_99999", _TABLE, partial(table_trials, places=33_333)),
        Workload("regression_50", lag_weights(25), regression_trials),
        Workload("regression_200", lag_weights(100), regression_trials, length=1000),
    )
}
EVERY_WORKLOAD = WORKLOADS | SIZE_WORKLOADS
