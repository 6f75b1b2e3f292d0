from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.graph.nodes import compute, node
from dmpy_core.simulation.noise import Noise
from dmpy_core.simulation.simulate import simulate_replicates


def learn(o, t, choice, q, alpha):
    pe = o - q[choice]
    q[choice] += alpha * pe
    return q, pe


def pick(q, beta):
    return dm.observation.softmax_over(beta * q)


def track(o, t, v, alpha):
    return v + alpha * (o - v)


RATE = {"alpha": dm.Parameter(0, 1)}
DELTA = dm.Model(
    learn, pick, {"q": dm.PerOption(0)}, {**RATE, "beta": dm.Parameter(0)}, reset_on=["run"]
)
COIN = dm.Model(None, lambda p: p, parameters={"p": dm.Parameter(0, 1)})
VALUES = {"alpha": 0.3, "beta": 4.0}
REVERSAL = dm.tasks.reversal_bandit(every=10)


def offered(counts=(30, 17, 25), seed=0):
    """Interleaved subjects of unequal length, with both options' outcomes."""
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(np.repeat([f"s{i}" for i in range(len(counts))], counts))
    design = pd.DataFrame({"subject": subjects}, index=rng.permutation(len(subjects)))
    design["run"] = design.groupby("subject").cumcount() // 12
    design[["outcome_0", "outcome_1"]] = rng.integers(0, 2, (len(design), 2))
    return design


def by_hand(data):
    """P(choice = 1) on each row, from the output's own columns."""
    values, chances = {}, []
    for row in data.itertuples():
        q = values.setdefault((row.subject, row.run), [0.0, 0.0])
        chances.append(expit(row.beta * (q[1] - q[0])))
        if not np.isnan(row.choice + row.outcome):
            q[int(row.choice)] += row.alpha * (row.outcome - q[int(row.choice)])
    return np.array(chances)


def look_up(row, responses, rng):
    return {"outcome": row[f"outcome_{responses['choice']}"]}


def test_the_generator_is_mrg32k3a():
    x, y, noise = [12345] * 3, [12345] * 3, Noise()
    expected = []
    for _ in range(500):
        x = [*x[1:], (1403580 * x[1] - 810728 * x[0]) % 4294967087]
        y = [*y[1:], (527612 * y[2] - 1370589 * y[0]) % 4294944443]
        expected.append((x[2] - y[2]) % 4294967087 / 4294967088)
    drawn = [noise.uniform() for _ in expected]
    starts = {carry.leaf: 12345.0 for carry in noise.carries([node(0)] * 6)}
    np.testing.assert_allclose(compute(drawn, starts), expected, rtol=1e-15)
    assert expected[0] == pytest.approx(0.12701112204657714)


def test_choices_follow_the_probabilities_of_a_hand_written_loop():
    data = dm.simulate(DELTA, REVERSAL.design(150, 40, 2), VALUES, REVERSAL, trajectories=True)
    chances = by_hand(data)
    np.testing.assert_allclose(data["prediction_1"], chances, atol=1e-12)
    table = pd.DataFrame({"gap": data["choice"] - chances, "variance": chances * (1 - chances)})
    sums = table.groupby(np.floor(chances * 10)).sum()
    assert stats.chi2.sf((sums["gap"] ** 2 / sums["variance"]).sum(), len(sums)) > 0.001


def test_draws_are_independent_across_trials_subjects_and_replicates():
    design = pd.DataFrame({"subject": np.repeat(np.arange(60), 60)})
    signs = 2 * simulate_replicates(COIN, design, {"p": 0.5}, 60)["choice"].reshape(60, 60, 60) - 1
    for axis in range(3):
        assert abs((signs * np.roll(signs, 1, axis)).mean()) < 4 / np.sqrt(signs.size)


def test_options_are_chosen_in_proportion_and_impossible_ones_never():
    model = dm.Model(None, lambda: np.array([0, 0.2, 0, 0.5, 0.3, 0]))
    counts = dm.simulate(model, pd.DataFrame(index=range(20000)), {})["choice"].value_counts()
    assert set(counts.index) == {1, 3, 4}
    assert stats.chisquare(counts[[1, 3, 4]], [4000, 10000, 6000]).pvalue > 0.001


@pytest.mark.parametrize(
    ("response", "noise", "expected"),
    [
        ("normal", {"rating_sd": 3}, stats.norm(25, 3)),
        (dm.Response("beta", 10, 60), {"rating_precision": 10}, stats.beta(3, 7, 10, 50)),
    ],
)
def test_continuous_responses_have_their_distribution(response, noise, expected):
    model = dm.Model(None, lambda m: m, {}, {"m": dm.Parameter()}, responses={"rating": response})
    design = pd.DataFrame({"subject": np.repeat(np.arange(100), 50)})
    data = dm.simulate(model, design, {"m": 25, **noise})
    assert stats.kstest(data["rating"], expected.cdf).pvalue > 0.001


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=10), st.integers(0, 2**70))
def test_compiled_and_python_routes_agree(counts, seed):
    design = offered(counts)
    compiled = dm.simulate(DELTA, design, VALUES, seed=seed, trajectories=True)
    model = DELTA.replace(options=2)
    stepwise = dm.simulate(model, design, VALUES, look_up, seed=seed, trajectories=True)
    pd.testing.assert_frame_equal(compiled, stepwise, check_like=True, atol=1e-12)
    pd.testing.assert_frame_equal(compiled[design.columns], design)
    np.testing.assert_allclose(compiled["prediction_1"], by_hand(compiled), atol=1e-12)
    chosen = np.where(compiled["choice"], design["outcome_1"], design["outcome_0"])
    assert (compiled["outcome"] == chosen).all()


def test_trajectories_are_the_trial_table_of_the_output():
    full = dm.simulate(DELTA, offered(), VALUES, trajectories=True)
    plain = dm.simulate(DELTA, offered(), VALUES)
    pd.testing.assert_frame_equal(full, dm.evaluate(DELTA, plain, VALUES))
    assert "pe" not in dm.simulate(DELTA, full, VALUES, seed=1)


@pytest.mark.parametrize(
    "task", [dm.tasks.drifting_bandit(), lambda row, responses, rng: rng.random()]
)
def test_a_subject_depends_on_the_seed_and_not_on_the_others(task):
    model, design = DELTA.replace(options=2), offered()[["subject", "run"]]
    everyone = dm.simulate(model, design, VALUES, task, seed=3)
    alone = dm.simulate(model, design[design["subject"] == "s1"], VALUES, task, seed=3)
    pd.testing.assert_frame_equal(alone, everyone[everyone["subject"] == "s1"])
    assert not dm.simulate(model, design, VALUES, task, seed=4).equals(everyone)


def test_a_stored_model_simulates_like_its_functions():
    model = DELTA.replace(bind={"o": "reward"})
    design = REVERSAL.design(3, 20)
    data = dm.simulate(model, design, VALUES, REVERSAL)
    stored = dm.TracedModel.from_json(dm.trace(model, data).to_json())
    pd.testing.assert_frame_equal(dm.simulate(stored, design, VALUES, REVERSAL), data)
    assert data["reward"].isin([0, 1]).all()


def test_lists_are_paired_unless_a_grid_is_asked_for():
    design, lists = REVERSAL.design(2, 5), {"alpha": [0.1, 0.2], "beta": np.array([3, 4])}
    for grid, expected in (
        (False, {(0.1, 3), (0.2, 4)}),
        (True, {(0.1, 3), (0.1, 4), (0.2, 3), (0.2, 4)}),
    ):
        data = dm.simulate(DELTA, design, lists, REVERSAL, grid=grid)
        firsts = data.groupby("subject").first()
        assert Counter(zip(firsts["alpha"], firsts["beta"], strict=True)) == dict.fromkeys(
            expected, 2
        )
    with pytest.raises(dm.ConfigError, match=r"alpha has 2, beta has 3.*grid=True"):
        dm.simulate(DELTA, design, lists | {"beta": [1, 2, 3]}, REVERSAL)
    with pytest.raises(dm.ConfigError, match="as many values as the design has rows"):
        dm.simulate(COIN, pd.DataFrame(index=range(5)), {"p": np.linspace(0, 1, 5)})


def test_a_table_or_a_fit_gives_each_subject_its_values():
    table = pd.DataFrame({"p": [1.0, 0.0]}, index=["b", "a"])
    fit = SimpleNamespace(parameter_values=lambda draw, _: table if draw is None else 1 - table)
    design = pd.DataFrame({"trial": range(4)})
    for parameters, draw, ones in ((table, None, "b"), (fit, None, "b"), (fit, 7, "a")):
        data = dm.simulate(COIN, design, parameters, draw=draw)
        assert len(data) == 8
        assert (data["choice"] == (data["subject"] == ones)).all()


def test_a_parameter_may_vary_by_row():
    design = offered().assign(rate=lambda table: 0.1 + 0.3 * table["run"])
    for alpha in ("rate", design["rate"], design["rate"].to_numpy()):
        data = dm.simulate(DELTA, design, VALUES | {"alpha": alpha}, trajectories=True)
        assert (data["alpha"] == design["rate"]).all()
        np.testing.assert_allclose(data["prediction_1"], by_hand(data), atol=1e-12)
    starting = DELTA.replace(states={"q": dm.PerOption(dm.Parameter())})
    data = dm.simulate(starting, design, VALUES | {"q_start": "rate"}, trajectories=True)
    firsts = data.groupby(["subject", "run"]).first()
    assert (firsts["q_0"] == firsts["rate"]).all()
    with pytest.raises(dm.ConfigError, match=r"'alpha' is 2 at subject s\d, trial 25, outside"):
        dm.simulate(DELTA, design, VALUES | {"alpha": "run"})


@pytest.mark.parametrize("task", [None, look_up])
def test_missed_and_forced_rows_stay_and_recorded_outcomes_do_not_leak(task):
    design = offered().assign(choice=0.0, outcome=99.0, scored=1)
    position = design.groupby("subject").cumcount()
    design.loc[position == 3, "choice"] = np.nan
    design.loc[position < 2, ["choice", "scored"]] = 1, 0
    data = dm.simulate(DELTA.replace(options=2), design, VALUES, task, trajectories=True)
    assert data[["choice", "outcome"]].isna().eq(position == 3, axis=0).all(axis=None)
    forced = data[position < 2]
    assert (forced["choice"] == 1).all()
    assert (forced["outcome"] == forced["outcome_1"]).all()
    assert data["outcome"].max() == 1
    np.testing.assert_allclose(data["prediction_1"], by_hand(data), atol=1e-12)


def test_a_design_with_only_forced_responses_has_no_missed_ones():
    design = pd.DataFrame({"choice": [0, np.nan, np.nan, np.nan], "scored": [0, 0, 1, 1]})
    assert dm.simulate(COIN, design, {"p": 1})["choice"].tolist() == [0, 1, 1, 1]


def test_withheld_feedback_stays_withheld():
    design = REVERSAL.design(1, 4).assign(choice=0, outcome=[1, 1, np.nan, np.nan])
    data = dm.simulate(DELTA, design, VALUES, REVERSAL)
    assert data["outcome"].isna().tolist() == [False, False, True, True]


def test_a_state_keeps_the_response_that_it_starts_from():
    model = dm.Model(
        track, None, {"v": "guess"}, RATE, responses={"guess": "normal"}, reset_on=["run"]
    )
    design = pd.DataFrame({"run": [1, 1, 1, 2, 2], "outcome": [20, 40, 0, 0, 0]})
    values = {"alpha": 0.5, "guess_sd": 0}
    for later in (np.nan, 7):
        data = dm.simulate(model, design.assign(guess=[10, later, later, 80, later]), values)
        assert data["guess"].tolist() == [10, 15, 27.5, 80, 40]
    with pytest.raises(dm.DataError, match="starts from the first 'guess', which the design lacks"):
        dm.simulate(model, design, values)


def test_recorded_outcomes_need_consent():
    data = dm.simulate(DELTA, REVERSAL.design(2, 30), VALUES, REVERSAL)
    with pytest.raises(dm.DataError, match=r"learns from its own choices.*dm\.tasks\.recorded"):
        dm.simulate(DELTA, data, VALUES)
    again = dm.simulate(DELTA, data, VALUES, dm.tasks.recorded, seed=1)
    assert again["outcome"].equals(data["outcome"])
    assert not again["choice"].equals(data["choice"])
    with pytest.raises(dm.DataError, match="reads 'outcome' after a response, and no task gives"):
        dm.simulate(DELTA, data, VALUES, lambda row, responses, rng: {})
    with pytest.raises(dm.DataError, match="real subject's is 'recorded_outcome'"):
        dm.simulate(DELTA, data, VALUES, lambda row, responses, rng: row["outcome"])


def two_choices(p, state):
    return p, state


def test_a_recorded_state_does_not_reach_a_later_response():
    model = dm.Model(None, two_choices, {}, COIN.parameters, responses=["first", "second"])
    design = pd.DataFrame({"first": [0] * 40, "state": 0, "second": 0})

    def follow(row, responses, rng):
        return {"state": responses["first"]}

    for each in (design, design.drop(columns="state"), design[["state"]]):
        data = dm.simulate(model, each, {"p": 0.5}, follow)
        assert data["first"].nunique() == 2
        assert (data["second"] == data["first"]).all()
    with pytest.raises(dm.DataError, match=r"keep=\['state'\]"):
        dm.simulate(model, design, {"p": 0.5})
    assert (dm.simulate(model, design, {"p": 0.5}, keep=["state"])["second"] == 0).all()
    with pytest.raises(dm.DataError, match="sets 'state' after a response whose prediction"):
        dm.simulate(model, design, {"p": 0.5}, lambda row, given, rng: {"state": len(given) - 1})


class Counting:
    count = 0

    def __call__(self, row, responses, rng):
        self.count += 1
        return {"outcome": self.count, "label": "text"}


def counting():
    seen = []

    def task(row, responses, rng):
        seen.append(row)
        return {"outcome": len(seen), "label": "text"}

    return task


def wrapped(task):
    return lambda *arguments: task(*arguments)


@pytest.mark.parametrize("task", [Counting(), counting(), wrapped(counting())])
def test_each_subject_has_its_own_copy_of_a_task(task):
    data = dm.simulate(DELTA.replace(options=2), offered(), VALUES, task)
    assert (data["outcome"] == data.groupby("subject").cumcount() + 1).all()
    assert (data["label"] == "text").all()


@pytest.mark.parametrize("task", [None, lambda row, responses, rng: None])
def test_an_impossible_prediction_names_its_place(task):
    model = dm.Model(None, lambda x, p: np.sqrt(x) * p, parameters=COIN.parameters)
    for x, text in ((-1, "is NaN"), (9, "not probabilities")):
        design = pd.DataFrame({"subject": list("aabbb"), "x": [1, 1, 1, x, 1]})
        with pytest.raises(dm.DataError, match=rf"(?s)subject b, trial 2, with p = 0\.5.*{text}"):
            dm.simulate(model, design, {"p": 0.5}, task)


def test_mistakes_are_named():
    design = offered()
    with pytest.raises(dm.DataError, match="outcome_<k> is empty"):
        dm.simulate(DELTA, design.assign(outcome_1=np.nan), VALUES)
    with pytest.raises(dm.ConfigError, match=r"has 3 options.*has 2"):
        dm.simulate(DELTA.replace(options=3), design, VALUES)
    with pytest.raises(dm.ConfigError, match="Did you mean 'alpha'"):
        dm.simulate(DELTA, design, {"alpa": [0.1, 0.2], "beta": 1})
    with pytest.raises(dm.DataError, match="needs it coded"):
        dm.simulate(DELTA.replace(coding={"outcome": {-1, 1}}), design, VALUES)
    with pytest.raises(dm.DataError, match=r"(?s)task fails at subject s\d, trial 1.*'win'"):
        dm.simulate(DELTA.replace(options=2), design, VALUES, lambda *_: {"outcome": "win"})
    with pytest.raises(dm.ConfigError, match="over the limit"):
        simulate_replicates(DELTA, design, VALUES, 10**6)
    with pytest.raises(dm.DataError, match="reads 'outcome'"):
        dm.simulate(
            dm.Model(track, None, {"v": 0.5}, RATE), pd.DataFrame({"outcome": [np.nan]}), {}
        )


@pytest.mark.parametrize("task", [None, look_up])
def test_replicates_are_simulations_with_their_own_parameters(task, monkeypatch):
    model, design = DELTA.replace(options=2), offered()
    for sets in (
        [VALUES, {"alpha": 0.9, "beta": 1}, VALUES],
        [VALUES, {"alpha": 0.9, "beta": "run"}, VALUES],
    ):
        columns = simulate_replicates(model, design, sets, task=task, trajectories=True)
        assert (columns["choice"][0] == dm.simulate(model, design, VALUES, task)["choice"]).all()
        assert (columns["choice"][0] != columns["choice"][2]).any()
        for i, values in enumerate(sets):
            values = {name: design.get(x, x) for name, x in values.items()}
            data = design.assign(choice=columns["choice"][i], outcome=columns["outcome"][i])
            expected = by_hand(data.assign(**values))
            np.testing.assert_allclose(columns["prediction_1"][i], expected, atol=1e-12)
    whole = simulate_replicates(model, design, VALUES, 5, task)
    monkeypatch.setattr("dmpy_core.simulation.simulator.CHUNK", 1)
    points = np.ones((2, 3, 5)) * np.array([0.3, 4])[:, None, None]
    np.testing.assert_equal(simulate_replicates(model, design, points, task=task), whole)


def test_feedback_in_two_columns_comes_wholly_from_the_task():
    def learn_net(gain, t, choice, loss, q, alpha):
        q[choice] += alpha * (gain - loss - q[choice])
        return q

    model = dm.Model(learn_net, pick, {"q": [0, 0]}, DELTA.parameters, bind={"gain": "won"})
    design = pd.DataFrame({"choice": [0] * 5, "won": 9, "loss": 9})
    data = dm.simulate(model, design, VALUES, lambda *_: {"won": 3, "loss": 1, "outcome": 2})
    assert (data[["won", "loss", "outcome"]] == [3, 1, 2]).all(axis=None)
    for task in (lambda *_: {"won": 3}, dm.tasks.stationary_bandit()):
        with pytest.raises(dm.DataError, match="reads 'loss' after a response"):
            dm.simulate(model, design, VALUES, task)


def test_an_output_named_like_a_response_leaves_the_response_alone():
    def remember(o, t, choice, last):
        return choice

    model = dm.Model(remember, lambda last: 1 - last, {"last": 0})
    design = pd.DataFrame({"outcome": np.zeros(4)})
    data = dm.simulate(model, design, {}, dm.tasks.recorded, trajectories=True)
    assert data["choice"].tolist() == data["model_choice"].tolist() == [1, 0, 1, 0]


def test_a_fit_with_effects_gives_each_row_the_value_of_its_subject_and_condition():
    shares = {("a", "on"): 0.2, ("a", "off"): 0.4, ("b", "on"): 0.9, ("b", "off"): 0.6}
    rows = [(*cell, int(t < 10 * share)) for cell, share in shares.items() for t in range(10)]
    data = pd.DataFrame(rows, columns=["subject", "drug", "choice"])
    fit = dm.fit(COIN, data, "mle", effects={"p": "drug"}, cores=1)
    swapped = data.assign(drug=data.drug.map({"on": "off", "off": "on"}))
    for design in (data, swapped, data[::-1].reset_index(drop=True), data[30:]):
        expected = [shares[cell] for cell in zip(design.subject, design.drug, strict=True)]
        np.testing.assert_allclose(dm.simulate(COIN, design, fit).p, expected, atol=1e-4)
    for design, message in (
        (data.drop(columns="drug"), "the design lacks drug"),
        (data.assign(drug="half"), "drug = 'half' at subject a, trial 1"),
        (data.assign(subject="c"), "subjects that the fit lacks: 'c'"),
    ):
        with pytest.raises(dm.errors.DmpyError, match=message):
            dm.simulate(COIN, design, fit)


def test_a_tasks_own_generator_does_not_repeat_between_subjects():
    own = np.random.default_rng(0)
    data = dm.simulate(COIN, offered(), {"p": 0.5}, lambda *_: own.random())
    assert data["outcome"].is_unique


def test_a_subject_whose_fit_failed_is_not_simulated():
    data = pd.DataFrame({"subject": list("aabb"), "choice": [np.nan, np.nan, 0, 1]})
    with pytest.warns(UserWarning, match="failed: a"):
        fit = dm.fit(COIN, data, "mle", cores=1)
    for design in (data[["subject"]], pd.DataFrame({"trial": range(3)})):
        with pytest.raises(dm.errors.FitError, match="failed for subjects a,"):
            dm.simulate(COIN, design, fit)
    np.testing.assert_allclose(dm.simulate(COIN, data[2:], fit).p, 0.5, atol=1e-4)


def test_a_real_subjects_feedback_is_not_replayed_under_any_name():
    def learn(o, t, choice, pair, points, q, alpha):
        q[pair, choice] += alpha * (o * points - q[pair, choice])
        return q

    def choose(q, pair):
        return dm.observation.softmax_over(q[pair])

    rng, task = np.random.default_rng(0), dm.tasks.stationary_bandit()
    model = dm.Model(learn, choose, {"q": np.zeros((2, 2))}, {"alpha": dm.Parameter(0, 1)})
    real = pd.DataFrame({name: rng.integers(0, 2, 80) for name in ("choice", "outcome", "pair")})
    with pytest.raises(dm.DataError, match=r"keep=\['points'\]"):
        dm.simulate(model, real.assign(points=1 + real.choice), {"alpha": 0.3}, task)
    by_pair = dm.simulate(model, real.assign(points=1 + real.pair), {"alpha": 0.3}, task)
    assert (by_pair.points == 1 + by_pair.pair).all()
