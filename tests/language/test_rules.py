"""Names, time order, resets, lags, missed trials and likelihoods, against hand calculations."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from language.plain_python import bandit, model_of, run_plainly
from numpy.testing import assert_allclose
from scipy import special, stats

import dmpy_core as dm
from dmpy_core.engine.evaluation import names_beside

NAN, P = np.nan, dm.Parameter


def rescorla_wagner(o, t, v, alpha):
    pe = o - v
    value = v + alpha * pe
    return (value, pe)


def delta(o, t, choice, q, alpha):
    out = o - q[choice]
    q[choice] += alpha * out
    return q, out


def frame(**columns):
    return pd.DataFrame({"subject": "s", "choice": 1, "outcome": 1.0} | columns)


def halving(observation=None, learning=rescorla_wagner, parameters=(), **options):
    """With outcomes of 1, v goes 0.5, 0.75, 0.875."""
    states = options.pop("states", {"v": 0.5})
    return dm.Model(learning, observation, states, {"alpha": 0.5, **dict(parameters)}, **options)


def test_observation_sees_states_before_the_outcome():
    table = dm.evaluate(halving(), frame(choice=[1, 0, 1], outcome=[1, 0, 1]), {})
    assert list(table)[3:] == ["v", "value", "pe", "prediction", "log_lik"]
    assert_allclose(table.v, [0.5, 0.75, 0.375])
    assert_allclose(table.value, [0.75, 0.375, 0.6875])
    assert_allclose(table.log_lik, np.log([0.5, 0.25, 0.375]))


@pytest.mark.parametrize(
    "observation",
    [
        lambda v: v,
        lambda v: (v,),
        lambda v: (v, []),
        lambda v: [1 - v, v],
        lambda v: (np.array([1 - v, v]), [v]),
        lambda anything: anything,
        lambda value: (value, value),
        lambda t, v, unused=3: v,
    ],
)
def test_forms_of_an_observation(observation):
    table = dm.evaluate(halving(observation), frame(choice=[1, 1, 0]), {})
    assert_allclose(table.log_lik, np.log([0.5, 0.75, 0.125]))


def test_bind_and_partial():
    def observe(v, beta, power):
        return beta * v**power

    model = halving(partial(observe, power=2), parameters={"temp": P(0, 1)}, bind={"beta": "temp"})
    table = dm.evaluate(model, frame(power=[5, 5]), {"temp": 0.5})
    assert_allclose(table.prediction, [0.125, 0.28125])


def test_an_object_and_its_method_are_functions():
    class Learner:
        def __call__(self, o, t, v, alpha):
            pe = o - v
            return v + alpha * math.sqrt(pe * pe), pe

    for learning in (Learner(), Learner().__call__):
        assert_allclose(dm.evaluate(halving(None, learning), frame(x=[0, 0]), {}).pe, [0.5, 0.25])


def test_the_prediction_and_other_outputs_feed_the_update():
    def observe(v):
        confidence = abs(v - 0.5)
        return v * v, [confidence]

    def learn(o, t, prediction, confidence, v, alpha):
        return v + alpha * (o - prediction) - confidence

    table = dm.evaluate(halving(observe, learn), frame(x=[0] * 3), {})
    assert_allclose(table.v, [0.5, 0.875, 0.875 + 0.5 * (1 - 0.875**2) - 0.375])


def test_no_learning_needs_no_outcome_and_no_word_on_runs():
    model = dm.Model(None, lambda delay, k: 1 / (1 + k * delay), parameters={"k": P(0)})
    data = frame(delay=[1, 3], run=[1, 2]).drop(columns="outcome")
    assert_allclose(dm.evaluate(model, data, {"k": 1}).log_lik, np.log([0.5, 0.25]))


def test_trial_table_names():
    def learn(o, t, q, v, alpha):
        new = q + alpha
        return new, v, o * 2, q[0]

    model = halving(lambda v: v, learn, states={"v": 0.5, "q": [[1, 2], [3, 4]]})
    table = dm.evaluate(model, frame(v=[7], data_v=[8], log_lik=[9]), {}).iloc[0]
    assert (table.v, table.data_v, table.data_data_v, table.data_log_lik) == (0.5, 8, 7, 9)
    assert (table.q_1_0, table.new_0_1, table.v_next) == (3, 2.5, 0.5)
    assert (table.learning_output_1, table.learning_output_2_1) == (2, 2)


def test_renamed_columns_meet_neither_an_output_nor_each_other():
    renamed = names_beside(["x", "data_x", "rt"], ["x", "data_x", "data_data_x"])
    assert renamed == {"x": "data_data_data_x", "data_x": "data_data_data_data_x"}


def test_a_tuple_returned_through_a_variable_names_no_state():
    def learn(o, t, v, alpha):
        result = (v + alpha, o)
        return result

    assert dm.evaluate(halving(None, learn), frame(x=[0]), {}).v_next[0] == 1


@pytest.mark.parametrize(
    ("reset_on", "columns", "expected"),
    [
        ([], {"run": [1, 1, 2, 2]}, [0.5, 0.75, 0.875, 0.9375]),
        (["run"], {"run": [1, 1, 2, 2]}, [0.5, 0.75, 0.5, 0.75]),
        ("run", {"Run": list("abba")}, [0.5, 0.5, 0.75, 0.5]),
        (["run"], {"run": 1, "session": [1, 1, 1, 2]}, [0.5, 0.75, 0.875, 0.5]),
        (None, {"run": pd.array([1, None, 1, 1], "Int64")}, [0.5, 0.75, 0.875, 0.9375]),
    ],
)
def test_resets(reset_on, columns, expected):
    assert_allclose(dm.evaluate(halving(reset_on=reset_on), frame(**columns), {}).v, expected)


def test_resets_per_state_and_the_trial_number():
    def learn(o, number, v, total, alpha):
        return v * alpha, total + 1, number

    model = halving(None, learn, states={"total": 0, "v": 1}, reset_on={"v": "block", "total": []})
    table = dm.evaluate(model, frame(block=[1, 1, 2, 2]), {})
    assert table[["v", "total", "number"]].T.to_numpy().tolist() == [
        [1, 0.5, 1, 0.5],
        [0, 1, 2, 3],
        [0, 1, 0, 1],
    ]


def test_starts_from_parameters_and_columns():
    data = frame(run=[1, 1, 2, 2], prior=[0.2, 0.9, 0.4, 0.9])
    free = halving(states={"v": P(0, 1)}, reset_on=["run"])
    assert_allclose(dm.evaluate(free, data, {"v_start": 0.2}).v, [0.2, 0.6, 0.2, 0.6])
    column = halving(states={"v": "prior"}, reset_on=["run"])
    assert_allclose(dm.evaluate(column, data, {}).v, [0.2, 0.6, 0.4, 0.7])


def test_a_response_that_starts_a_state_does_not_predict_itself():
    model = halving(states={"v": "rating"}, responses={"rating": "normal"})
    table = dm.evaluate(model, frame(rating=[0.0, 0.3]), {"rating_sd": 2})
    assert_allclose(table.log_lik, [NAN, stats.norm.logpdf(0.3, 0.5, 2)])


def test_lags_of_states_outputs_and_columns():
    def learn(o, t, v, alpha, old_v, old_pe, old_x):
        pe = o - v
        a, b, c = old_v, old_pe, old_x
        return v + alpha * pe, pe, a, b, c

    lags = {"old_v": dm.Lag("v", 2), "old_pe": dm.Lag("pe", fill=0), "old_x": dm.Lag("x", 3, -1)}
    data = frame(x=[1, NAN, 3, 4, 5, 6, 7], run=[1] * 6 + [2])
    table = dm.evaluate(halving(None, learn, lags=lags, reset_on=["run"]), data, {})
    assert_allclose(table.a, [0.5, 0.5, 0.5, 0.75, 0.875, 0.9375, 0.5])
    assert_allclose(table.b, [0, 0.5, 0.25, 0.125, 0.0625, 0.03125, 0])
    assert_allclose(table.c, [-1, -1, -1, 1, -1, 3, -1])


def test_a_lag_with_nothing_to_fill_it_is_missing():
    model = halving(lambda v, last: 0.8 if last == 1 else 0.3, lags={"last": dm.Lag("choice")})
    table = dm.evaluate(model, frame(choice=[1, 0, NAN, 1]), {})
    assert_allclose(table.log_lik, [NAN, math.log(0.2), NAN, NAN])
    with pytest.raises(dm.DataError, match="no column 'choice'"):
        dm.evaluate(model, frame(x=[1]).drop(columns="choice"), {})


def test_missed_and_unscored_trials():
    data = frame(
        choice=[NAN, 1, 1, 1, 1],
        outcome=[1, NAN, 1, 1, 1],
        x=[1, 1, NAN, 1, 1],
        scored=[1, 1, 1, 0, 1],
    )
    table = dm.evaluate(halving(lambda v, x: v if x > 0 else 0.1), data, {})
    assert_allclose(table.v, [0.5, 0.75, 0.75, 0.875, 0.9375])
    assert_allclose(table.pe, [0.5, NAN, 0.25, 0.125, 0.0625])
    assert_allclose(table.log_lik, np.log([NAN, 0.75, NAN, NAN, 0.9375]))


def test_a_missed_choice_teaches_nothing_to_a_model_that_reads_it():
    table = dm.evaluate(
        model_of(delta, [0, 0]), frame(choice=[NAN, 1, 1]), {"alpha": 0.5, "beta": 1}
    )
    assert_allclose(table[["q_0", "q_1", "out"]], [[0, 0, NAN], [0, 0, 1], [0, 0.5, 0.5]])


@pytest.mark.parametrize("name", ["o", "outcome"])
@pytest.mark.parametrize("is_missing", [math.isnan, np.isnan, pd.isna, pd.isnull, lambda x: x != x])
def test_allow_missing(name, is_missing):
    def learn(o, t, v, alpha):
        if is_missing(o):
            return v * alpha
        return v + alpha * (1 - v) * (o > 0)

    table = dm.evaluate(halving(None, learn, allow_missing=[name]), frame(outcome=[1, NAN, 1]), {})
    assert_allclose(table.v, [0.5, 0.75, 0.375])


def test_every_likelihood_against_scipy():
    def laplace(response, prediction, width):
        return -abs(response - prediction) / width - np.log(2 * width)

    def observe(v, choice, rating):
        return v, [v / 2, v / 2, 1 - v], 100 * v, v + choice, rating * v

    responses = {
        "choice": "bernoulli",
        "second": "categorical",
        "rating": dm.Response("beta", 0, 100),
        "size": "normal",
        "time": laplace,
    }
    model = halving(observe, parameters={"width": P(0)}, responses=responses)
    data = frame(choice=[0, 1, 1], second=[2, 0, 1], rating=[30, 100, 0], size=[1, NAN, -1], time=9)
    table = dm.evaluate(model, data, {"width": 3, "rating_precision": 7, "size_sd": 0.4})
    v = np.array([0.5, 0.75, 0.875])
    expected = [
        stats.bernoulli.logpmf(data.choice, v),
        np.log([0.5, 0.375, 0.4375]),
        stats.beta.logpdf([30, 99.5, 0.5], 7 * v, 7 * (1 - v), scale=100),
        stats.norm.logpdf(data["size"], v + data.choice, 0.4),
        stats.laplace.logpdf(9, data.rating * v, 3),
    ]
    assert_allclose(table.log_lik, np.nansum(expected, axis=0), rtol=1e-11)
    assert_allclose(table.prediction_second_2, 1 - v)


@pytest.mark.parametrize("beta", [1e-3, 50, 1e4])
@pytest.mark.parametrize(
    "observation",
    [
        lambda q, beta: np.exp(beta * q) / np.exp(beta * q).sum(),
        lambda q, beta: [math.exp(beta * v) / sum(math.exp(beta * w) for w in q) for v in q],
        lambda q, beta: (w := np.exp(beta * (q - q.max()))) / w.sum(),
        lambda q, beta: special.softmax(beta * q),
        lambda q, beta: dm.observation.softmax_over(beta * q),
        lambda q, beta: dm.tensor.nnet.softmax(beta * q)[0],
    ],
)
@pytest.mark.parametrize("options", [2, 3])
def test_extreme_softmaxes_keep_their_log_likelihood(observation, beta, options):
    data, values = bandit(options), {"alpha": 0.6, "beta": beta}
    table = dm.evaluate(model_of(delta, [0.5] * options, observation), data, values)
    exact = special.log_softmax(beta * table.filter(regex=r"^q_\d").to_numpy(), axis=1)
    assert_allclose(table.log_lik, exact[np.arange(len(data)), data.choice], rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "untidy",
    [
        lambda d: d.iloc[np.argsort(np.arange(len(d)) % 40, kind="stable")],
        lambda d: d.set_axis([0] * len(d)),
        lambda d: d.set_index(["cue", "pair"]),
        lambda d: d.set_index("subject", drop=False),
        lambda d: d.astype({"choice": "category", "subject": "category", "outcome": bool}),
        lambda d: d.astype({"choice": "UInt8", "outcome": "Float32", "subject": object}),
        lambda d: d.astype({"choice": str, "outcome": object}),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.rename(columns={"choice": "Choice", "x": 3}),
    ],
)
def test_odd_tables_give_the_same_rows(untidy):
    data, values = bandit(), {"alpha": 0.3, "beta": 2}
    data["expected"] = run_plainly(delta, [0] * 4, data, values)[2]
    given = untidy(data)
    table = dm.evaluate(model_of(delta, [0] * 4), given, values)
    assert table.index.equals(given.index)
    assert_allclose(table.log_lik, table.expected.astype(float))


def test_parameters_per_subject_go_by_name():
    values = pd.DataFrame({"beta": [5, 1], "alpha": [0.1, 0.9]}, index=["s1", "s0"])
    table = dm.evaluate(model_of(delta, [0] * 4), bandit(), values)
    for subject, rows in table.groupby("subject"):
        expected = run_plainly(delta, [0] * 4, rows, values.loc[subject].to_dict())[2]
        assert_allclose(rows.log_lik, expected)


def test_threads_can_trace_and_run_at_once():
    def branching(o, t, choice, q, alpha):
        for i in range(len(q)):
            if q[i] > 0.4:
                q[i] *= 0.9
        return delta(o, t, choice, q, alpha)

    def agrees(options):
        data, values, start = bandit(options), {"alpha": 0.7, "beta": 2}, [0.0] * options
        ours = dm.evaluate(model_of(branching, start), data, values).log_lik
        return np.allclose(ours, run_plainly(branching, start, data, values)[2])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, [3, 3, 7, 7, 4, 7, 3, 4]))


def test_json_round_trip():
    def learn(o, t, choice, cue, last, q, alpha):
        q[choice] += alpha * (o - q[choice]) * (cue == "gain") + last
        return q

    data, values = bandit(), {"alpha": 0.3, "beta": 2}
    traced = dm.trace(model_of(learn, [0] * 4, lags={"last": dm.Lag("x")}), data)
    loaded = dm.TracedModel.from_json(traced.to_json())
    assert loaded.fingerprint() == traced.fingerprint()
    assert loaded.parameters == traced.parameters
    assert loaded.fingerprint() != dm.trace(model_of(delta, [0] * 4), data).fingerprint()
    expected = dm.evaluate(traced, data, values)
    pd.testing.assert_frame_equal(dm.evaluate(loaded, data, values), expected)
