"""Values start at the middle of the task's outcomes, in a fit and in a simulation alike."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.comparison import best_model

VALUES = {"alpha": 0.3, "beta": 4}


def start(outcomes, model=dm.models.delta_rule, **columns):
    data = pd.DataFrame({"subject": "a", "choice": np.arange(len(outcomes)) % 2, **columns})
    return dm.evaluate(model, data.assign(outcome=outcomes), VALUES).q_0[0]


@pytest.mark.parametrize(
    ("outcomes", "middle"),
    [
        ([0, 1, 1, 1], 0.5),
        ([-1, 1, 1, 1], 0),
        ([45, 55, 55, 55], 50),
        ([-1, 0, 1, 1], 0),
        ([0] * 499 + [1], 0.5),
        ([1, 1, 1, 1], 0.5),
    ],
    ids=lambda x: str(x)[:14],
)
def test_the_start_is_the_middle_however_often_each_outcome_came(outcomes, middle):
    assert start(outcomes) == middle


def test_what_a_missed_trial_holds_does_not_count():
    assert start([45, 55, 0, 55], choice=[0, 1, np.nan, 1]) == 50


@pytest.mark.parametrize(
    "change", [{"parameters": {"q_start": 0}}, {"states": {"q": dm.PerOption(0)}}]
)
def test_the_start_can_be_set(change):
    assert start([0, 1, 1, 1], dm.models.delta_rule.replace(**change)) == 0


def test_the_start_can_be_fitted():
    for model in (dm.models.delta_rule_two_rates, dm.models.experience_weighted_attraction):
        free = model.replace(states={"q": dm.PerOption(dm.Parameter())})
        data = pd.DataFrame({"subject": "a", "choice": [0, 1, 1], "outcome": [0, 1, 1]})
        assert "q_start" in dm.trace(free, data).parameters


def forty_five_or_fifty_five(row, responses, rng):
    return {"outcome": 45 + 10 * responses["choice"]}


@pytest.mark.parametrize(
    ("task", "columns", "middle"),
    [
        (dm.tasks.reversal_bandit(), {}, 0.5),
        (dm.tasks.stationary_bandit(outcomes=(-1, 1)), {}, 0),
        (dm.tasks.reversal_bandit(means=[45, 55], sd=10), {}, 50),
        (dm.tasks.drifting_bandit(sd=4), {}, 50),
        (None, {"outcome_0": 45, "outcome_1": 55}, 50),
        (forty_five_or_fifty_five, {}, 50),
    ],
)
def test_a_simulation_takes_the_start_from_its_task(task, columns, middle):
    design = pd.DataFrame({"trial": np.arange(30), **columns})
    model = dm.models.delta_rule.replace(options=2)
    assert dm.simulate(model, design, VALUES, task, trajectories=True).q_0[0] == pytest.approx(
        middle
    )


def test_the_start_does_not_pick_the_mechanism():
    task = dm.tasks.stationary_bandit([0.75, 0.25])
    names = ("delta_rule", "delta_rule_counterfactual", "delta_rule_two_rates")
    models = {name: getattr(dm.models, name).replace(reset_on=["run"]) for name in names}
    neutral = models["delta_rule"].replace(states={"q": dm.PerOption(0.5)})
    data = dm.simulate(neutral, task.design(30, 24, runs=4), VALUES, task)
    data = data.assign(outcome=45 + 10 * data.outcome).drop(columns=list(VALUES))
    fits = {n: dm.fit(m, data, hierarchical=True, progress=False) for n, m in models.items()}
    assert best_model(dm.compare(fits)) == "delta_rule"
    rates = fits["delta_rule_two_rates"].group.query("term == 'mean' and scale == 'natural'")[:2]
    assert ((rates.lower < 0.3) & (rates.upper > 0.3)).all()


def test_good_learners_do_not_raise_their_own_start():
    task = dm.tasks.drifting_bandit(options=4, sd=4)
    design, values = task.design(20, 120), {"alpha": 0.6, "beta": 0.15}
    data = dm.simulate(dm.models.delta_rule, design, values, task)
    first = design[design.trial == 1].filter(like="mean_").to_numpy().mean()
    assert data.outcome.mean() > first + 15
    assert dm.trace(dm.models.delta_rule, data).fixed["q_start"] == pytest.approx(first, abs=6)


def test_rewards_that_are_mostly_nothing_start_at_what_a_choice_pays():
    rng = np.random.default_rng(0)
    points = rng.integers(1, 101, 2400) * (rng.random(2400) < 0.3)
    data = pd.DataFrame({"subject": np.arange(60).repeat(40), "choice": rng.integers(0, 2, 2400)})
    traced = dm.trace(dm.models.delta_rule, data.assign(outcome=points))
    assert traced.fixed["q_start"] == pytest.approx(0.3 * 50.5, abs=5)


def test_a_search_that_runs_along_a_ridge_does_not_stop_the_study():
    """With a rate near 0 and a huge beta, the softmax's terms are large and nearly equal."""
    task = dm.tasks.stationary_bandit([0.8, 0.5, 0.2])
    data = dm.simulate(dm.models.delta_rule, task.design(30, 100), {"alpha": 0.05, "beta": 5}, task)
    with pytest.warns(UserWarning, match="At a bound"):
        fit = dm.fit(dm.models.delta_rule, data, "mle", progress=False)
    assert len(fit.usable) == 30
