"""Loops as long as the data or the states say, against plain Python and finite differences."""

import math

import numpy as np
import pandas as pd
import pytest
from engine.test_agreement import any_branches, define, statements
from hypothesis import given, settings
from hypothesis import strategies as st
from language.plain_python import assert_as_python, assert_gradient, bandit, model_of

import dmpy_core as dm
from dmpy_core.graph.arrays import operation_count

DATA, START = bandit(3, trials=14).iloc[:-3], [0.1, 0.52, -0.3]
DATA["n"] = np.random.default_rng(0).integers(0, 30, len(DATA))
TABLE = np.linspace(0.01, 0.6, 30)


def counted(o, t, choice, n, q, alpha):
    out = 0
    for i in range(n):
        out += math.log1p(alpha * TABLE[i]) * q[choice]
    q[choice] += alpha * (o - np.tanh(out))
    return q, out


def replayed_in_place(o, t, choice, n, q, alpha):
    out = alpha
    for i in range(2, n, 3):
        pe = o - q[(choice + i) % 3]
        q[(choice + i) % 3] += alpha * pe / i
        out = pe
    return q, out


def backward_with_exits(o, t, n, x, q, alpha):
    out, is_seen = 0.0, False
    for i in range(n, 0, -1):
        if i % 4 == 0:
            continue
        weights = np.exp(alpha * q)
        if out > 1 + x:
            is_seen = True
            break
        q[0] += alpha * o / 9
        q = (q + weights / weights.sum()) / 2
        out += alpha * q[1]
    out += is_seen
    return q, out


def until_it_settles(o, t, choice, q, alpha):
    out, gap = 0.0, 1.0
    while gap > 0.0123 and out < 50:
        gap = abs(o - q[choice]) * alpha
        q[choice] += alpha * (o - q[choice])
        out += 1
    q *= 0.7
    return q, out


def nested(o, t, choice, n, q, alpha):
    out, recent = 0.0, [0.0, alpha]
    for i in range(n % 5):
        for j in range(i + choice):
            recent = [recent[1], recent[0] * alpha + j * o]
        for k in range(2):
            out += np.tanh(recent[k] * q[k])
    q[choice] = alpha * out
    return q, out


def geometric(rate, n):
    total = 0
    for _ in range(n):
        total = 1 + rate * total
    return total


def in_a_helper_and_a_branch(o, t, choice, n, q, alpha):
    out = geometric(alpha, t)
    if o > 0:
        q[choice] = geometric(alpha * np.tanh(q[choice]), n) / out if t else 0.1
    return q, out


@pytest.mark.parametrize(
    "learn",
    [
        counted,
        replayed_in_place,
        backward_with_exits,
        until_it_settles,
        nested,
        in_a_helper_and_a_branch,
    ],
)
def test_loops(learn):
    traced = assert_as_python(learn, START, DATA)
    assert operation_count([traced.log_lik, *traced.updates([traced.log_lik])]) < 300
    assert_gradient(learn, START, DATA)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_large_array_in_a_loop(is_changed):
    def learn(o, t, choice, n, q, alpha):
        out = 0
        for i in range(n):
            out = np.tanh(out + alpha * q[i % 4] @ q[choice])
            if is_changed:
                q[i % 4, 0] *= 0.9
        q[choice] += alpha * (o * out - q[choice])
        return q, out

    def observe(q, beta):
        return dm.observation.softmax_over(beta * q[:3, 0])

    start = np.random.default_rng(0).uniform(0, 0.3, (4, 18))
    assert_as_python(learn, start, DATA, observe)
    assert_gradient(learn, start, DATA, observe)


_HEADS = ["for j in range(choice + pair):", "for j in range(t, 2, -2):", "while j < t * pair / 4:"]


@any_branches
@settings(max_examples=15)
@given(st.sampled_from(_HEADS), statements.filter(lambda text: "return" not in text), st.booleans())
def test_generated_loops(head, statement, breaks):
    inside = ["j = j + 1", *statement.splitlines(), *["if q[0] > x: break"] * breaks]
    learn = define(f"\n    j = 0\n    {head}" + "".join(f"\n        {line}" for line in inside))
    assert_as_python(learn, START, DATA)
    assert_gradient(learn, START, DATA)


@pytest.mark.filterwarnings("ignore::dmpy_core.inference.fitting.FitWarning")
def test_a_fit_with_a_loop_is_stored_and_simulates(tmp_path):
    fit = dm.fit(model_of(replayed_in_place, START, as_written=True), DATA, "map", cores=1)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(dm.load(tmp_path / "fit.nc").trials(), fit.trials())

    def task(row, responses, rng):
        return {"outcome": float(responses["choice"] == 1)}

    model, values = model_of(counted, START), {"alpha": 0.3, "beta": 2}
    for each in (task, dm.tasks.stationary_bandit([0.2, 0.5, 0.8])):
        data = dm.simulate(model, DATA[["subject", "n"]], values, each, trajectories=True)
        table = dm.evaluate(model, data[["subject", "n", "choice", "outcome"]], values)
        np.testing.assert_allclose(data["out"], table["out"])


@pytest.mark.parametrize(
    ("n", "message"),
    [(31, "whole number from 0 to 29"), (2.5, "only whole numbers"), (1e9, "10,000 turns")],
)
def test_a_fault_in_a_loop_is_named_with_its_row(n, message):
    learn = counted if n < 100 else replayed_in_place
    data = DATA.assign(n=DATA.n.mask(DATA.index == 2, n))
    with pytest.raises(dm.DataError, match=rf"(?s)trial 3 .*{message}"):
        dm.evaluate(model_of(learn, START), data, {"alpha": 0.3, "beta": 2})


def test_a_loop_that_never_ends_is_stopped():
    def learn(o, t, q, alpha):
        while q[0] < 5 * o:
            q[0] *= alpha
        return q, o

    with pytest.raises(dm.DataError, match="more than 10,000 turns"):
        dm.evaluate(model_of(learn, START), DATA, {"alpha": 0.3, "beta": 2})


def test_a_list_that_grows_is_refused():
    def learn(o, t, n, q, alpha):
        seen = [o]
        for i in range(n):
            seen.append(i)
        return q * sum(seen), o

    with pytest.raises(dm.ModelError, match="cannot change the length of a list"):
        dm.trace(model_of(learn, START), DATA)
