import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dmpy_core as dm

COIN = dm.Model(None, lambda: 0.5)
THREE = dm.Model(None, lambda: np.ones(3) / 3)
TWO_COINS = dm.Model(None, lambda: (0.5, 0.5), responses=["choice1", "choice2"])


def played(task, model=COIN, as_python=False):
    player = (lambda *arguments: task(*arguments)) if as_python else task
    return dm.simulate(model, task.design(20 if as_python else 200, 40, 2), {}, player)


def assert_rates(events, chances):
    """Events happen at their chances, at every level of chance."""
    for _, part in pd.DataFrame({"event": events, "p": chances}).groupby(np.round(chances, 1)):
        gap, variance = (part["event"] - part["p"]).sum(), (part["p"] * (1 - part["p"])).sum()
        assert abs(gap) <= 4 * np.sqrt(variance)


@pytest.mark.parametrize("as_python", [False, True])
def test_stationary_bandit(as_python):
    task = dm.tasks.stationary_bandit([0.1, 0.6, 1], outcomes=(-1, 1))
    data = played(task, THREE, as_python)
    assert set(data["outcome"]) == {-1, 1}
    assert_rates(data["outcome"] == 1, np.array([0.1, 0.6, 1])[data["choice"]])


def test_points():
    data = played(dm.tasks.stationary_bandit(means=[40, 70], sd=5))
    assert stats.kstest((data["outcome"] - 40 - 30 * data["choice"]) / 5, "norm").pvalue > 0.001


def test_reversals_start_again_in_each_run():
    data = played(dm.tasks.reversal_bandit([0.9, 0.3], every=25))
    assert_rates(data["outcome"], np.where(data["choice"] == (data["trial"] > 25), 0.9, 0.3))


def test_drifting_bandit():
    task = dm.tasks.drifting_bandit(3, drift=0.01, bounds=(0.1, 0.9))
    data = played(task, THREE)
    levels = data.filter(like="probability_")
    assert_rates(data["outcome"], levels.to_numpy()[data.index, data["choice"]])
    assert 0.1 <= levels.min(axis=None) < 0.101 and 0.899 < levels.max(axis=None) <= 0.9
    assert np.nanstd(levels.groupby(data["subject"]).diff()) == pytest.approx(0.01, rel=0.03)
    assert not task.design(2, 5, seed=1).equals(task.design(2, 5, seed=2))


def test_column_bandit():
    design = pd.DataFrame({"p": np.tile([0.1, 0.7], 4000)})
    data = dm.simulate(COIN, design, {}, dm.tasks.column_bandit("p"))
    assert_rates(data["outcome"], np.where(data["choice"], data["p"], 1 - data["p"]))
    with pytest.raises(dm.DataError, match="'p' is 10"):
        dm.simulate(COIN, design * 100, {}, dm.tasks.column_bandit("p"))


def test_go_nogo():
    data = played(dm.tasks.go_nogo(0.7))
    assert (data.groupby(["subject", "run", "cue"]).size() == 10).all()
    is_right = data["choice"] == data["cue"].map({0: 1, 1: 0, 2: 1, 3: 0})
    better = data["cue"].map({0: 1, 1: 1, 2: 0, 3: 0})
    assert set(better - data["outcome"]) == {0, 1}
    assert_rates(data["outcome"] == better, np.where(is_right, 0.7, 0.3))


@pytest.mark.parametrize("as_python", [False, True])
def test_two_step(as_python):
    data = played(dm.tasks.two_step(), TWO_COINS, as_python)
    assert_rates(data["state"], np.where(data["choice1"], 0.7, 0.3))
    levels = [
        row[f"probability_{row['state']:.0f}_{row['choice2']}"] for row in data.to_dict("records")
    ]
    assert_rates(data["outcome"], np.array(levels))


def test_only_a_planner_shows_the_two_step_interaction():
    task, values = dm.tasks.two_step(), dict.fromkeys(["alpha1", "alpha2", "eligibility"], 0.7)
    values |= {"beta1": 8, "beta2": 5, "perseveration": 0, "w": [0, 1]}
    data = dm.simulate(dm.models.two_step_hybrid, task.design(100, 200), values, task)
    data["stays"] = data.groupby("subject")["choice1"].shift(-1) == data["choice1"]
    data["common"] = data["state"] == data["choice1"]
    stays = data[data["trial"] < 200].groupby(["w", "common", "outcome"])["stays"].mean().unstack()
    effect = stays[1] - stays[0]
    assert effect[0, True] > 0.1 and effect[0, False] > 0.1
    assert effect[1, True] > 0.1 and effect[1, False] < -0.1


def test_a_bandit_replaces_the_outcomes_of_every_option():
    task = dm.tasks.stationary_bandit([1, 0])
    data = dm.simulate(COIN, task.design(1, 20).assign(outcome_0=5, outcome_1=5), {}, task)
    assert (data[["outcome_0", "outcome_1"]] == [1, 0]).all(axis=None)
    assert (data["outcome"] == 1 - data["choice"]).all()


def test_another_tasks_schedule_is_refused():
    design = dm.tasks.reversal_bandit().design(1, 30)
    with pytest.raises(dm.DataError, match=r"trial 21.*not this task's schedule"):
        dm.simulate(COIN, design, {}, dm.tasks.stationary_bandit())


def test_from_settings():
    task = dm.tasks.from_settings("reversal_bandit", probabilities=[0.6, 0.1, 0], every=1)
    assert task.design(1, 4)["probability_0"].tolist() == [0.6, 0, 0.1, 0.6]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("two_steps", {}, "Did you mean 'two_step'"),
        ("reversal_bandit", {"evry": 3}, "Did you mean 'every'"),
        ("reversal_bandit", {"every": 0}, "whole number from 1"),
        ("stationary_bandit", {"probabilities": [80, 20]}, "from 0 to 1"),
        ("stationary_bandit", {"means": [80, 20]}, "both `means` and `sd`"),
        ("drifting_bandit", {"bounds": [0.9, 0.1]}, "lower one first"),
        ("column_bandit", {}, "a column's name"),
        ("go_nogo", {"validity": "high"}, "Give a number"),
    ],
)
def test_wrong_settings(name, arguments, message):
    with pytest.raises(dm.ConfigError, match=message):
        dm.tasks.from_settings(name, **arguments)


def test_a_bandit_refuses_a_model_that_takes_its_reward_for_the_right_option():
    task, model = dm.tasks.reversal_bandit(), dm.models.rescorla_wagner
    with pytest.raises(dm.ModelError, match="without knowing the choice"):
        dm.simulate(model, task.design(2, 10), dict.fromkeys(model.parameters, 0.5), task)
