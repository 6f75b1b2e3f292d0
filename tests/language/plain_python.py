"""The specification of a model: its functions in a loop over floats and NumPy arrays."""

import inspect

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.engine.kernel import Kernel
from dmpy_core.language.inputs import Trials


def bandit(options=4, trials=40, subjects=2, seed=0):
    rng, rows = np.random.default_rng(seed), trials * subjects
    return pd.DataFrame(
        {
            "subject": np.repeat([f"s{i}" for i in range(subjects)], trials),
            "choice": rng.integers(options, size=rows),
            "outcome": rng.integers(2, size=rows).astype(float),
            "pair": rng.integers(2, size=rows),
            "x": rng.normal(size=rows),
            "cue": rng.choice(["gain", "loss", "gain_big"], size=rows),
            "side": rng.choice(["gain", "loss", "other"], size=rows),
            "flag": rng.random(rows) < 0.5,
        }
    )


def softmax(q, beta):
    weights = np.exp(beta * q)
    return weights / weights.sum()


def _call(function, known):
    names = inspect.signature(function).parameters
    return function(**{name: known[name] for name in names if name in known})


def run_plainly(learning, start, data, parameters, observation=softmax):
    """For a model with the state `q`: its values before each trial, outputs and log-likelihoods."""
    states, outputs, log_lik = [], [], []
    for _, rows in data.groupby("subject", sort=False):
        q = np.array(start, dtype=float)
        for t, row in enumerate(rows.to_dict("records")):
            known = row | parameters | {"o": row["outcome"], "t": t}
            states.append(q.ravel())
            log_lik.append(np.log(_call(observation, known | {"q": q.copy()})[row["choice"]]))
            q, out = _call(learning, known | {"q": q.copy()})
            q = np.array(q, dtype=float)
            outputs.append(float(out))
    return np.array(states), np.array(outputs), np.array(log_lik)


def model_of(learning, start, observation=softmax, **options):
    parameters = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
    return dm.Model(learning, observation, {"q": start}, parameters, **options)


def assert_as_python(learning, start, data, observation=softmax, **options):
    parameters = {"alpha": 0.31, "beta": 1.7}
    traced = dm.trace(model_of(learning, start, observation, **options), data)
    table = dm.evaluate(traced, data, parameters)
    states, outputs, log_lik = run_plainly(learning, start, data, parameters, observation)
    close = {"rtol": 1e-9, "atol": 1e-9}
    np.testing.assert_allclose(table.filter(regex=r"^q(_\d+)+$"), states, **close)
    np.testing.assert_allclose(table["out"], outputs, **close)
    np.testing.assert_allclose(table["log_lik"], log_lik, **close)
    return traced


def assert_gradient(learning, start, data, observation=softmax, together=1):
    point, step = np.array([0.31, 1.7]), 1e-6

    def plain(values):
        parameters = {"alpha": values[0], "beta": values[1]}
        return run_plainly(learning, start, data, parameters, observation)[2].sum()

    kernel = Kernel(dm.trace(model_of(learning, start, observation), data), Trials.of(data))
    # With this many lanes for each subject, of which the last holds the point.
    points = np.tile(np.c_[np.full((2, together - 1), 0.6), point], 2)
    found = kernel.log_lik_and_gradient(kernel.blocks(np.arange(2).repeat(together)), points)
    values, slopes = (each[..., together - 1 :: together] for each in found)
    expected = [(plain(point + d) - plain(point - d)) / (2 * step) for d in step * np.eye(2)]
    assert values.sum() == pytest.approx(plain(point), abs=1e-9)
    np.testing.assert_allclose(slopes.sum(axis=1), expected, rtol=1e-5, atol=1e-6)
