"""Small models whose answers can be had without the library."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.inference.fitting import FitWarning


def _level(mu):
    return mu


def _coin(p):
    return p


@pytest.fixture(scope="session")
def fit():
    """`dm.fit` on one core, without its warnings or the hand-over to NUTS."""

    def run(*arguments, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            defaults = {"cores": 1, "progress": False, "sampler": "sweeps"}
            return dm.fit(*arguments, **defaults | options)

    return run


@pytest.fixture(scope="session")
def normal():
    """y is normal around mu, with an SD of 1."""
    mu = dm.Parameter(prior="Normal(0, 3)", group_mean="Normal(0, 3)", group_sd="HalfNormal(1)")
    return dm.Model(None, _level, parameters={"mu": mu, "y_sd": 1.0}, responses={"y": "normal"})


@pytest.fixture(scope="session")
def ratings():
    """24 subjects with 4 to 12 ratings each, and covariates."""
    rng = np.random.default_rng(1)
    who = np.repeat(np.arange(24), np.resize([4, 6, 8, 10, 12], 24))
    age = rng.uniform(20, 60, 24)
    mu = 1 + 0.8 * (np.arange(24) % 2) + 0.02 * (age - 40) + rng.normal(0, 0.7, 24)
    return pd.DataFrame(
        {
            "subject": [f"s{i:02}" for i in who],
            "group": np.array(["control", "patient"])[who % 2],
            "site": np.array(["a", "b", "c"])[who % 3],
            "age": age[who],
            "drug": np.resize(["off", "on"], len(who)),
            "y": rng.normal(mu[who]),
        }
    )


@pytest.fixture(scope="session")
def coin():
    return dm.Model(None, _coin, parameters={"p": dm.Parameter(0, 1)})


@pytest.fixture(scope="session")
def tosses():
    """30 subjects with 8 tosses each: few enough that their posteriors are skewed."""
    rng = np.random.default_rng(2)
    chance = expit(rng.normal(1, 1.2, 30)).repeat(8)
    return pd.DataFrame({"subject": np.arange(30).repeat(8), "choice": rng.binomial(1, chance)})


@pytest.fixture(scope="session")
def learner():
    return dm.Model(
        dm.learning.rescorla_wagner,
        dm.observation.softmax,
        states={"v": 0.5},
        parameters={
            "alpha": dm.Parameter(0, 1, prior="Beta(2, 3)"),
            "b": dm.Parameter(0, prior="Gamma(2, 0.5)"),
        },
    )


@pytest.fixture(scope="session")
def choices():
    """Six learners, with unequal trial counts and a few missed responses."""
    rng, rows = np.random.default_rng(3), []
    for subject in range(6):
        alpha, b, v = rng.uniform(0.2, 0.5), rng.uniform(2, 4), 0.5
        for trial in range(80 + 7 * subject):
            outcome = float(rng.random() < (0.8 if trial // 20 % 2 else 0.2))
            choice = float(rng.random() < expit(b * (2 * v - 1))) if trial % 31 < 30 else np.nan
            rows.append((f"s{subject}", ("off", "on")[trial // 10 % 2], outcome, choice))
            v += alpha * (outcome - v)
    return pd.DataFrame(rows, columns=["subject", "drug", "outcome", "choice"])


@pytest.fixture(scope="session")
def learner_log_lik():
    def log_lik(rows, alpha, b):
        total, v = 0.0, 0.5
        for outcome, choice in zip(rows.outcome, rows.choice, strict=True):
            if not np.isnan(choice):
                total = total - np.logaddexp(0, (1 - 2 * choice) * b * (2 * v - 1))
            v = v + alpha * (outcome - v)
        return total

    return log_lik


@pytest.fixture(scope="session")
def moments():
    """The mean and SD of values on a grid, given log weights."""

    def of(values, log_weights):
        weights = np.exp(log_weights - log_weights.max())
        mean = (values * weights).sum() / weights.sum()
        return mean, np.sqrt(((values - mean) ** 2 * weights).sum() / weights.sum())

    return of


@pytest.fixture(scope="session")
def row():
    """A row of `Fit.group`, on the unbounded scale unless told."""

    def find(fit, parameter, term, natural=False):
        table = fit.group[(fit.group.scale == "natural") == natural]
        return table.set_index(["parameter", "term"]).loc[parameter, term]

    return find


@pytest.fixture(scope="session")
def hessian():
    def at(function, x, step=1e-3):
        steps = step * np.eye(len(x))
        corners = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
        rows = [
            [sum(i * j * function(x + i * a + j * b) for i, j in corners) for a in steps]
            for b in steps
        ]
        return np.array(rows) / (4 * step**2)

    return at
