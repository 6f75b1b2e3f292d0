"""A likelihood that the kernel reorders or shortens has plain Python's value and slope."""

import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from language.plain_python import bandit, model_of, run_plainly, softmax
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.engine import compiler, lowering
from dmpy_core.engine.kernel import Kernel
from dmpy_core.language.inputs import Trials

RNG = np.random.default_rng(0)
DATA = bandit(2, trials=45, subjects=3).iloc[:-7]
DATA = DATA.assign(cue=RNG.integers(4, size=len(DATA)), block=DATA.index // 15)
POINT = np.array([0.31, 1.7])


def by_cue(q, cue, beta):
    return softmax(q[cue], beta)


def plain_log_lik(learn, observe, start, data, point, resets):
    """By subject. A missed trial changes nothing."""
    values, totals = dict(zip(["alpha", "beta"], point, strict=True)), {}
    for (subject, *_), rows in data.dropna().groupby(["subject", *resets]):
        log_lik = run_plainly(learn, start, rows.astype({"choice": int}), values, observe)[2]
        totals[subject] = totals.get(subject, 0) + log_lik.sum()
    return np.array(list(totals.values()))


def assert_agrees(learn, start, data=DATA, observe=by_cue, resets=("block",)):
    """Returns how many numbers the kernel carries from trial to trial."""
    with mock.patch("dmpy_core.language.checked_graph.check_meaning", lambda *args: None):
        traced = dm.trace(model_of(learn, start, observe, reset_on=resets, as_written=True), data)
    kernel, points = Kernel(traced, Trials.of(data)), np.tile(POINT[:, None], 3)
    blocks = kernel.blocks(np.arange(3))
    values, slopes = kernel.log_lik_and_gradient(blocks, points)

    def plain(point):
        return plain_log_lik(learn, observe, start, data, point, resets)

    expected = [(plain(POINT + step) - plain(POINT - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(values, plain(POINT), rtol=1e-11)
    np.testing.assert_allclose(kernel.log_lik(blocks, points), values, rtol=1e-13)
    np.testing.assert_allclose(slopes, expected, rtol=1e-5, atol=1e-6)
    rough = kernel.rough_gradient(blocks)(points, blocks)[1:]
    np.testing.assert_allclose(rough, slopes, atol=1e-3 * (1 + np.abs(slopes).max()))
    return sum(
        np.prod(carry.leaf.shape) for carry in kernel.compiled(blocks, False).program.carries
    )


def chosen(o, t, cue, choice, q, alpha):
    q[cue, choice] += alpha * (o - q[cue, choice])
    return q, o


def only_good_news(o, t, cue, choice, q, alpha):
    if o > q[cue, choice] + 0.0123:
        q[cue, choice] += alpha * (o - q[cue, choice])
    return q, o


def a_row(o, t, cue, choice, q, alpha):
    row = q[cue]
    row[choice] += alpha * (o - row[choice])
    row[1 - choice] *= 1 - alpha / 2
    return q, o


def forgetting_first(o, t, cue, choice, q, alpha):
    q += alpha / 3 * (0.4 - q)
    q[cue, choice] += alpha * (o - q[cue, choice])
    return q, o


def forgetting_last(o, t, cue, choice, q, alpha):
    q[cue, choice] += alpha * (o - q[cue, choice])
    return q * (1 - alpha), o


def forgetting_that_is_not_linear(o, t, cue, choice, q, alpha):
    q[cue, choice] += alpha * (o - q[cue, choice])
    return np.tanh(q), o


def forgetting_by_the_data(o, t, cue, choice, x, q, alpha):
    q[cue, choice] += alpha * (o - q[cue, choice])
    return q * np.exp(-alpha * x**2), o


def generalising(o, t, cue, choice, q, alpha):
    q[cue, choice] += alpha * (o + q[(cue + 1) % 4, choice] - q[cue, choice])
    return q, o


SIZES = pytest.mark.parametrize("rows", [4, 30], ids=["single numbers", "an array"])


@SIZES
@pytest.mark.parametrize("resets", [["block"], []])
@pytest.mark.parametrize(
    "learn", [chosen, only_good_news, a_row, forgetting_first, forgetting_last]
)
def test_cues_that_are_learned_apart_carry_one_row(learn, resets, rows):
    missed = DATA.assign(choice=DATA.choice.mask(DATA.index % 7 == 3))
    assert assert_agrees(learn, RNG.uniform(size=(rows, 2)), missed, resets=resets) == 2


@SIZES
@pytest.mark.parametrize("learn", [forgetting_that_is_not_linear, forgetting_by_the_data])
def test_other_changes_to_idle_cells_are_made_on_every_trial(learn, rows):
    assert assert_agrees(learn, RNG.uniform(size=(rows, 2))) == 2 * rows


def test_cues_that_read_each_other_stay_together():
    assert assert_agrees(generalising, np.zeros((4, 2))) == 8


def test_pairs_are_found_in_the_data_and_a_subject_is_the_same_in_any_study():
    def learn(o, t, choice, q, alpha):
        q[choice] += alpha * (o - q[choice])
        return q, o

    def among(q, left, right, beta):
        return dm.observation.softmax_over(beta * q, among=[left, right])

    # Each subject has its own pairs, shown on either side.
    options = np.array([[0, 1, 2, 3, 4, 5], [5, 0, 3, 1, 2, 4], [2, 5, 4, 0, 1, 3]])
    own, first = options[pd.factorize(DATA.subject)[0]], 2 * (DATA.cue % 3) + DATA.flag
    left, right = (own[np.arange(len(DATA)), at] for at in (first, first ^ 1))
    data = DATA.assign(left=left, right=right, choice=np.where(DATA.choice, right, left))
    assert assert_agrees(learn, np.linspace(0, 1, 6), data, among, []) == 2
    mixed = data.assign(right=data.right.mask(data.choice == data.left, (data.left + 1) % 6))
    assert assert_agrees(learn, np.linspace(0, 1, 6), mixed, among, []) == 6

    traced = dm.trace(model_of(learn, np.zeros(6), among, reset_on=[], as_written=True), data)
    alone, together = (Kernel(traced, Trials.of(each)) for each in (data.head(45), data))
    found = [
        x.log_lik_and_gradient(x.blocks(np.zeros(1, int)), POINT[:, None])
        for x in (alone, together)
    ]
    np.testing.assert_array_equal(np.vstack(found[0]), np.vstack(found[1]))


def test_states_with_different_resets_and_a_state_of_the_data():
    def learn(o, t, cue, choice, q, v, last, alpha):
        q[cue] += alpha * (o - q[cue])
        v[cue] += alpha * (choice - v[cue])
        last = 0.5 * last + choice
        return q, v, last

    def observe(q, v, last, cue, beta):
        return 1 / (1 + np.exp(beta * (q[cue] - v[cue] - last)))

    states = {"q": np.zeros(4), "v": np.ones(4), "last": 0.0}
    for of_v, carried in ((["block"], 2), ([], 8)):
        resets = {"q": ["block"], "v": of_v, "last": []}
        assert assert_as_the_table(learn, observe, states, reset_on=resets) == carried


_cells = st.sampled_from(
    ["cue, choice", "cue, 1 - choice", "cue, 0", "cue // 2 * 2 + pair, choice", "0, 1"]
)
_changes = st.one_of(
    st.builds("q[{0}] += alpha * (o - q[{0}])".format, _cells),
    st.builds("q[{}] = np.tanh(q[{}] * alpha + x)".format, _cells, _cells),
    st.sampled_from(["q *= 1 - alpha / 4", "q = q - (q - 0.3) / 9", "q[cue] *= alpha", "pass"]),
)
_tests = st.sampled_from(["o > 0", "cue < 2", "q[cue, 0] > 0.4123", "x > 0 and q[cue, 1] < 0.4123"])
_steps = _changes | st.builds(
    "if {}:\n        {}\n    else:\n        {}".format, _tests, _changes, _changes
)


@settings(max_examples=int(os.environ.get("DMPY_EXAMPLES", 25)))
@given(st.lists(_steps, min_size=1, max_size=3), st.sampled_from([4, 12]), st.booleans())
def test_generated_tables(steps, rows, resets):
    lines, names = (
        ["def learn(o, t, cue, pair, choice, x, q, alpha):", *steps, "return q, o"],
        {"np": np},
    )
    exec("\n    ".join(lines), names)
    missed = DATA.assign(choice=DATA.choice.mask(DATA.index % 7 == 3))
    start = np.linspace(0, 1, 2 * rows).reshape(rows, 2)
    assert_agrees(names["learn"], start, missed, resets=["block"] * resets)


def long_rows(o, t, cue, q, alpha):
    q[cue] += alpha * (np.tanh(q[3 - cue] + o) / q[cue].max() - q[cue])
    return q * 0.99, o


@pytest.mark.parametrize(("learn", "length"), [(forgetting_first, 2), (long_rows, 70)])
def test_the_code_for_avx512_gives_the_same_on_any_processor(learn, length):
    def observe(q, cue, beta):
        return softmax(np.array([q[cue, 0], q[cue].mean()]), beta)

    with mock.patch.object(compiler, "lower", lambda program, _: lowering.lower(program, True)):
        assert_agrees(learn, RNG.uniform(0.1, 1, (4, length)), observe=observe)


def test_a_hierarchy_keeps_double_precision_where_single_would_not_do():
    def observe(clock, weight, bias):
        return 1 / (1 + np.exp(weight * 1e9 - bias - weight * clock))

    normal = {"group_mean": "Normal(0, 1)", "group_sd": "HalfNormal(1)"}
    model = dm.Model(
        None, observe, parameters={x: dm.Parameter(**normal) for x in ("weight", "bias")}
    )
    data = DATA[["subject", "choice"]].assign(clock=1e9 + DATA.x)
    fit = dm.fit(model, data, "mcmc", True, sampler="sweeps", max_sweeps=2000, cores=1)
    assert fit.status == "ok"
    assert fit.moves.set_index("move").loc["split_hmc"].acceptance.min() > 0.8


def assert_as_the_table(learn, observe, states, data=DATA, **options):
    """The trial table runs every state in the trials' own order. Returns how many are carried."""
    parameters = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
    model = dm.Model(
        learn, observe, states, parameters, as_written=True, **{"reset_on": [], **options}
    )
    traced = dm.trace(model, data)
    kernel = Kernel(traced, Trials.of(data))
    blocks = kernel.blocks(np.arange(3))
    values, slopes = kernel.log_lik_and_gradient(blocks, np.tile(POINT[:, None], 3))

    def table(point):
        found = dm.evaluate(traced, data, dict(zip(parameters, point, strict=True)))
        return found.groupby("subject").log_lik.sum().to_numpy()

    expected = [(table(POINT + step) - table(POINT - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(values, table(POINT), rtol=1e-11)
    np.testing.assert_allclose(slopes, expected, rtol=1e-5, atol=1e-6)
    return len(kernel.compiled(blocks, False).program.carries)


def test_a_mask_that_chooses_between_two_sums_stays_outside_them():
    def learn(o, t, cue, q, v, alpha):
        q[cue] += alpha * (o - q[cue])
        v[cue] += alpha * (1 - o - v[cue])
        return q, v

    def observe(q, v, beta):
        return expit(beta * ((q - np.where(q > v, q.mean(), v.mean())) @ np.linspace(-1, 1, 19)))

    assert_as_the_table(
        learn, observe, {"q": np.linspace(0.1, 1, 19), "v": np.linspace(0.9, 0.2, 19)}
    )


def test_arrays_of_two_shapes_are_updated_from_each_others_old_values():
    def learn(o, t, cue, m, v, alpha):
        won = o > 0
        gain = (m[cue] * won).sum()
        if won:
            m, v = m * 0.9 + alpha * 0.1 * v, v * alpha + gain / 24
        return m, v

    def observe(m, v, cue, beta):
        return expit(beta * (m[cue] @ v / 24 - m.mean()))

    m, v = RNG.uniform(size=(19, 24)), RNG.uniform(size=24)
    options = {"allow_missing": ["outcome", "cue"]}
    assert_as_the_table(learn, observe, {"m": m, "v": v}, **options)
    parameters, rows, expected = {"alpha": 0.3, "beta": 2}, DATA.head(20), []
    model = dm.Model(learn, observe, {"m": m, "v": v}, parameters, reset_on=[], **options)
    for row in rows.itertuples():
        expected.append(observe(m, v, row.cue, 2))
        m, v = learn(row.outcome, 0, row.cue, m, v, 0.3)
    np.testing.assert_allclose(dm.evaluate(model, rows, {}).prediction, expected)


@pytest.mark.parametrize("fading", [0, 1])
def test_lags_index_an_array_where_subjects_differ_in_length(fading):
    def sarsa(o, t, cue, choice, x, q, place, action, alpha):
        last = int(place), int(action)
        q[last] += alpha * (o + 0.9 * q[cue, choice] - q[last])
        return q * np.exp(-alpha * abs(x)) if fading else q

    lags = {"place": dm.Lag("cue", 1, fill=0), "action": dm.Lag("choice", 1, fill=0)}
    assert_as_the_table(sarsa, by_cue, {"q": np.zeros((19, 2))}, lags=lags)


def test_a_response_that_a_lag_alone_predicts():
    def observe(q, cue, last, beta):
        return by_cue(q, cue, beta), 0.2 + 0.6 * last

    options = {"lags": {"last": dm.Lag("pair", 1, fill=0)}, "responses": ["choice", "pair"]}
    assert_as_the_table(chosen, observe, {"q": np.zeros((4, 2))}, **options)


@pytest.mark.parametrize("rows", [4, 9])
def test_a_table_that_rules_options_out_with_minus_infinity(rows):
    mask = np.zeros((rows, 3))
    mask[::2, 2] = -np.inf

    def learn(o, t, choice, q, alpha):
        q[choice] += alpha * (o - q[choice])
        return q

    def observe(q, cue, beta):
        return softmax(q + mask[cue], beta)

    assert_as_the_table(learn, observe, {"q": np.zeros(3)})
