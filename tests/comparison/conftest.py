from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit

import dmpy_core as dm
from dmpy_core.comparison import score


def learn(o, t, choice, q, alpha):
    q[choice] += alpha * (o - q[choice])
    return q


def choose(q, beta):
    return 1 / (1 + (beta * (q[0] - q[1])).exp())


def plain_log_lik(rows, alpha, beta):
    """(trials, ...) for arrays of parameters, in NumPy alone."""
    q = [np.full(np.broadcast(alpha, beta).shape, 0.5) for _ in range(2)]
    terms = []
    for choice, outcome in rows[["choice", "outcome"]].dropna().to_numpy(int):
        terms.append(log_expit(beta * (q[choice] - q[1 - choice])))
        q[choice] = q[choice] + alpha * (outcome - q[choice])
    return np.array(terms)


def play(subjects, trials, seed, beta=5.0):
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        q, rate = [0.5, 0.5], expit(rng.normal(-0.7, 0.6))
        own_beta = beta * np.exp(rng.normal(0, 0.3))
        for trial in range(trials):
            choice = int(rng.random() < expit(own_beta * (q[1] - q[0])))
            outcome = int(rng.random() < (0.8 if choice == trial // 20 % 2 else 0.2))
            q[choice] += rate * (outcome - q[choice])
            rows.append((f"s{subject}", float(choice), float(outcome)))
    return pd.DataFrame(rows, columns=["subject", "choice", "outcome"])


@pytest.fixture(scope="session")
def bandit():
    """A learner, a coin, and eight subjects who learn and miss a few trials."""
    parameters = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0, prior="Gamma(2, 0.5)")}
    learner = dm.Model(learn, choose, states={"q": [0.5, 0.5]}, parameters=parameters)
    data = play(8, 60, seed=1)
    data.loc[[5, 70, 71], ["choice", "outcome"]] = np.nan
    return SimpleNamespace(
        learner=learner,
        coin=learner.replace(parameters={"alpha": 0.5, "beta": 0}),
        data=data,
        play=play,
        log_lik=plain_log_lik,
    )


@pytest.fixture(scope="session")
def fit():
    def quietly(model, data, *args, **options):
        return dm.fit(model, data, *args, cores=1, progress=False, **options)

    return quietly


@pytest.fixture(scope="session")
def individual(bandit, fit):
    return fit(bandit.learner, bandit.data)


@pytest.fixture(scope="session")
def hierarchical(bandit, fit):
    return fit(bandit.learner, bandit.data, hierarchical=True)


@pytest.fixture(scope="session")
def scores(bandit, fit, individual):
    return {"coin": score(fit(bandit.coin, bandit.data), 1), "learner": score(individual, 1)}
