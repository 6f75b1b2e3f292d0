"""Large arrays stay whole, and give the numbers of plain Python and of finite differences."""

import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from language.plain_python import assert_as_python, assert_gradient, bandit, run_plainly
from scipy import special

import dmpy_core as dm
from dmpy_core.graph.arrays import operation_count

ROWS, COLUMNS = 18, 20
RNG = np.random.default_rng(0)
START = RNG.uniform(0.1, 0.9, (ROWS, COLUMNS))
SQUARE, TABLE = RNG.dirichlet(np.ones(COLUMNS), COLUMNS), RNG.normal(size=(ROWS, COLUMNS))
LEVELS = np.linspace(0, 1, COLUMNS)
DATA = bandit(2, trials=14).iloc[:-3].assign(here=RNG.integers(ROWS, size=25))
DATA["there"] = np.where(DATA.index % 4, RNG.integers(ROWS, size=25), DATA.here)

# With this, nothing can fall back to taking an array's elements one by one.
whole_only = mock.patch("dmpy_core.language.tracer.calls.MOST_ELEMENTS", 0)


def observe(q, here, beta):
    return dm.observation.softmax_over(beta * q[here, :2] + q[here, -1] * np.array([0.0, 1.0]))


def one_cell(o, t, here, choice, q, alpha):
    out = o - q[here, choice]
    q[here, choice] += alpha * out
    return q, out


def chained_indices_and_reads_after_writes(o, t, here, there, choice, q, alpha):
    q[here][choice] += alpha * (o - q[there][choice])
    q[there, 0] -= alpha * q[here, choice]
    out = q[here, 0] + q[there, 1]
    return q, out


def rows(o, t, here, there, q, alpha):
    q[here] += alpha * (np.eye(COLUMNS)[there] + 0.9 * q[there] - q[here])
    q[there] = q[there] * (1 - alpha * o / 2)
    out = q[here] @ q[there]
    return q, out


def a_view_follows_its_array_and_a_copy_does_not(o, t, here, there, q, alpha):
    view, copy = q[here], q[here].copy()
    q[there, 1] = alpha * o
    view[0] += alpha * (view[1] - copy[1])
    view *= 0.9
    out = (view - copy).sum()
    return q, out


def forgetting_then_one_cell(o, t, here, choice, q, alpha):
    q = q + alpha * (0.5 - q) / 3
    out = o - q[here, choice]
    q[here, choice] += out
    return q, out


def one_cell_then_forgetting(o, t, here, choice, q, alpha):
    q[here, choice] += alpha * (o - q[here, choice])
    q *= 1 - alpha / 4
    out = q.mean()
    return q, out


def branches(o, t, here, there, choice, x, q, alpha):
    out = alpha
    if o > 0:
        q[here, choice] += alpha * (1 - q[here, choice])
    elif x > 0:
        q[there] = np.tanh(alpha * q[here])
        out = q[there, 3]
    elif q[here, 0] > 0.5123:
        q = q * alpha
    return q, out


def many_branches(o, t, here, x, q, alpha):
    for i in range(7):
        if q[here, i] > x:
            q[here, i + 1] += alpha * (o - q[here, i + 1])
    out = q[here, 7]
    return q, out


def shifts_that_cannot_be_made_in_place(o, t, q, alpha):
    q[1:] = alpha * q[:-1] + o / 2
    q = (q + q[::-1, ::-1]) / 2
    out = q[3, 4]
    return q, out


def columns_and_slices(o, t, here, choice, q, alpha):
    q[:, choice] += alpha * (o - q[:, choice])
    q[here, 1::3] -= alpha * q[0, 0]
    out = q[2:, -2].sum() + q[..., None][here, 1, 0]
    return q, out


def reductions(o, t, here, q, alpha):
    q = q + alpha * (o * q.max(axis=1, keepdims=True) - q.mean(axis=0)) / 4 - q.min() / 9
    out = np.sum(q**2, axis=(0, 1)) + q.std() + special.logsumexp(q, axis=1)[here] + np.max(q[here])
    return q, out


def matrix_products(o, t, here, q, alpha):
    near = np.exp(-(((LEVELS[:, None] - LEVELS) / alpha) ** 2))
    q = q @ (near / near.sum(0)) @ SQUARE.T + o * np.outer(q @ LEVELS, q[here]) / 50
    out = np.dot(q[:, 0], q @ q[0])
    return q, out


def a_list_of_rows(o, t, q, alpha):
    q = np.array([alpha * q[i] @ SQUARE + o * TABLE[i] for i in range(ROWS)])
    out = np.stack([q[0], q[1]], axis=1)[4, 1]
    return q, out


def a_new_array_filled_by_a_loop(o, t, here, q, alpha):
    new = np.zeros_like(q)
    for i, row in enumerate(q):
        new[i] = row * alpha + o * TABLE[here]
    out = new.sum()
    return new, out


def masks_and_reshaping(o, t, here, q, alpha):
    q[q > 0.8123] = alpha
    q = np.where((TABLE > 0) & (q < 0.6), q + alpha * o / 9, np.clip(q, 0.2, 0.7))
    flat = q.reshape(-1)
    flat[here] += alpha / 7
    out = flat.reshape(6, -1).T[here, 2] + (q > 0.5).sum()
    return q, out


def picks_and_softmax(o, t, here, there, q, alpha):
    q[[here, there], [0, 1]] = q[[there, 3], [1, 0]] * alpha + o
    out = special.softmax(9 * q)[here, 0] + special.softmax(q[there])[2] + q[here, :3].argmax()
    return q, out


@pytest.mark.parametrize(
    "learn",
    [
        one_cell,
        chained_indices_and_reads_after_writes,
        rows,
        a_view_follows_its_array_and_a_copy_does_not,
        forgetting_then_one_cell,
        one_cell_then_forgetting,
        branches,
        many_branches,
        shifts_that_cannot_be_made_in_place,
        columns_and_slices,
        reductions,
        matrix_products,
        a_list_of_rows,
        a_new_array_filled_by_a_loop,
        masks_and_reshaping,
        picks_and_softmax,
    ],
)
def test_operations_on_a_whole_array(learn):
    with whole_only:
        assert_as_python(learn, START, DATA, observe)
        assert_gradient(learn, START, DATA, observe)


@pytest.mark.parametrize("together", [2, 4, 8])
def test_lanes_of_one_subject_are_read_together(together):
    def learn(o, t, here, there, x, q, alpha):
        q[here] += alpha * (TABLE[there] - q[there])
        q[there, 0] += o
        out = q[int(alpha > 0.5), 1]
        q[int(alpha > 0.5), 0] += out * alpha
        return q, out

    assert_gradient(learn, START, DATA, observe, together)


_rows = st.sampled_from(["here", "there", "0", "-1"])
_parts = st.sampled_from(["{}", "{}, choice", "{}, 2:", ":, choice", "1:", "{}, ::-1", "..."])
_numbers = st.sampled_from(["o", "alpha", "out", "q[here, 1]", "q[there].sum() / 30", "q.mean()"])
_places = st.builds(str.format, _parts, _rows)
_changes = st.one_of(
    st.builds("q[{0}] += alpha * (np.tanh({1}) - q[{0}])".format, _places, _numbers),
    st.builds("q[{}] = np.tanh(q[{}] * {})".format, _rows, _rows, _numbers),
    st.builds("q[{}] = {} / 2".format, _places, _numbers),
    st.builds("out = np.tanh(q[{}] @ q[{}] / 9)".format, _rows, _rows),
    st.sampled_from(["q = q[::-1] * 0.9", "q = q @ SQUARE", "q = q - alpha * q[here] / 3"]),
)
_steps = _changes | st.builds(
    "if {}:\n        {}\n    else:\n        {}".format,
    st.sampled_from(["o > 0", "here == there", "q[here, 0] > 0.4123"]),
    _changes,
    _changes | st.just("pass"),
)


@whole_only
@mock.patch("dmpy_core.language.checked_graph.check_meaning", lambda *args: None)
@settings(max_examples=int(os.environ.get("DMPY_EXAMPLES", 12)), phases=[Phase.generate])
@given(st.lists(_steps, min_size=1, max_size=4), st.sampled_from([1, 4]))
def test_generated_changes_to_a_table(steps, together):
    lines = [
        "def learn(o, t, here, there, choice, q, alpha):",
        "out = alpha",
        *steps,
        "return q, out",
    ]
    names = {"np": np, "SQUARE": SQUARE}
    exec("\n    ".join(lines), names)
    assert_as_python(names["learn"], START, DATA, observe)
    assert_gradient(names["learn"], START, DATA, observe, together)


def sorts_its_rows(o, t, here, q, alpha):
    q[here] = np.cumsum(q[here]) * alpha / COLUMNS + o
    np.fill_diagonal(q, alpha)
    out = q[2, 2]
    return q, out


def test_other_operations_take_the_elements_one_by_one_up_to_a_limit():
    assert_as_python(sorts_its_rows, START[:3, :7], DATA.assign(here=DATA.here % 3), observe)
    with pytest.raises(dm.ModelError, match=r"over 1,000 numbers does not take .*fill_diagonal"):
        assert_as_python(sorts_its_rows, np.zeros((60, COLUMNS)), DATA, observe)


def model(learn, start, **options):
    parameters = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0), **options.pop("more", {})}
    return dm.Model(learn, observe, {"q": start}, parameters, **options)


VALUES = {"alpha": 0.31, "beta": 1.7}


@pytest.mark.parametrize("learn", [one_cell, rows, forgetting_then_one_cell])
@pytest.mark.parametrize("start", [START, np.full(START.shape, 0.25)], ids=["table", "uniform"])
def test_resets_and_missed_trials_differ_between_lanes(learn, start):
    data = DATA.assign(block=np.arange(25) // 5)
    missed = data.assign(choice=data.choice.mask(data.index % 6 == 2))
    missed.loc[missed.choice.isna(), ["outcome", "here"]] = np.nan
    table = dm.evaluate(model(learn, start, reset_on=["block"]), missed, VALUES).dropna(
        subset="choice"
    )
    alone = data.loc[table.index].assign(subject=data.subject + data.block.astype(str))
    states, _, log_lik = run_plainly(learn, start, alone, VALUES, observe)
    np.testing.assert_allclose(table.filter(regex=r"^q(_\d+)+$"), states)
    np.testing.assert_allclose(table.log_lik, log_lik)


def test_states_that_trade_places_or_become_rows():
    def learn(o, t, here, q, a, b, alpha):
        q[here] = a
        new_a, new_b = b + alpha * o, a
        return q, new_a, new_b

    states = {"q": START, "a": LEVELS, "b": LEVELS**2}
    with whole_only:
        table = dm.evaluate(model(learn, START).replace(states=states), DATA.head(14), VALUES)
    q, a, b = START.copy(), LEVELS, LEVELS**2
    for t, row in DATA.head(14).iterrows():
        assert table.log_lik[t] == pytest.approx(np.log(observe(q, row.here, 1.7)[row.choice]))
        q, a, b = learn(row.outcome, t, row.here, q, a, b, 0.31)


def test_an_index_out_of_range_is_named_with_its_row():
    with pytest.raises(dm.DataError, match=r"(?s)trial 3 .*whole number from 0 to 17"):
        dm.evaluate(
            model(one_cell, START), DATA.assign(here=DATA.here.mask(DATA.index == 2, 18)), VALUES
        )


@pytest.mark.filterwarnings("ignore::dmpy_core.inference.fitting.FitWarning")
def test_the_largest_table_costs_what_a_trial_touches_and_is_stored(tmp_path):
    small, large = (dm.trace(model(one_cell, np.zeros((n, 4))), DATA) for n in (ROWS, 25_000))
    roots = [large.log_lik, *(carry.next for carry in large.carries)]
    assert operation_count(roots) == operation_count([small.log_lik, small.carries[0].next]) < 100
    fits = [dm.fit(each, DATA, "map", cores=1) for each in (small, large)]
    pd.testing.assert_frame_equal(fits[0].parameters, fits[1].parameters)
    fits[1].save(tmp_path / "fit.nc")
    table = dm.load(tmp_path / "fit.nc").trials()
    pd.testing.assert_frame_equal(table, fits[0].trials()[table.columns])
    with pytest.raises(dm.ModelError, match="100,004 numbers, over the limit"):
        dm.trace(model(one_cell, np.zeros((25_001, 4))), DATA)


@pytest.mark.parametrize("in_python", [False, True], ids=["compiled", "a task in Python"])
def test_simulation_with_a_fitted_start_follows_the_model(in_python):
    def task(row, responses, rng):
        return {"outcome": float(responses["choice"] == row.here % 2)}

    free = model(
        forgetting_then_one_cell, [["first"] * COLUMNS] * ROWS, more={"first": dm.Parameter()}
    )
    design, values = DATA[["subject", "here"]], VALUES | {"first": 0.2}
    data = dm.simulate(
        free,
        design,
        values,
        task if in_python else dm.tasks.stationary_bandit([0.2, 0.7]),
        trajectories=True,
    )
    plain = data[["subject", "here", "outcome"]].assign(choice=data.choice.astype(int))
    states, _, _ = run_plainly(
        forgetting_then_one_cell, np.full(START.shape, 0.2), plain, VALUES, observe
    )
    np.testing.assert_allclose(data.filter(regex=r"^q(_\d+)+$"), states)
