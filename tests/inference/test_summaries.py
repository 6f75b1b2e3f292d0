"""What is reported of a fit must be something that its posterior supports."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import dmpy_core as dm

TASK = dm.tasks.reversal_bandit([0.75, 0.25], every=25)
COLUMNS = ["subject", "choice", "outcome"]


def test_coin_flippers_do_not_learn_in_a_simulation_of_their_fit(fit):
    model = dm.models.delta_rule
    data = dm.simulate(model, TASK.design(30, 150), {"alpha": 0.3, "beta": 0}, TASK)
    found = fit(model, data.drop(columns=["alpha", "beta"]))
    at_values = dm.evaluate(model, data, found.parameter_values()).groupby("subject").log_lik.sum()
    assert (at_values >= found.trials().groupby("subject").log_lik.sum() - 0.1).all()
    played = pd.concat([found.simulate(task=TASK, seed=seed) for seed in range(5)])
    assert (played.choice == (played.probability_1 > 0.5)).mean() < 0.53


def test_the_median_is_reported(fit, coin):
    data = pd.DataFrame({"subject": "a", "choice": [1] * 9})
    row = fit(coin, data, draws=4000).parameters.iloc[0]
    assert row["median"] == pytest.approx(0.5**0.1, abs=0.004)  # of a Beta(10, 1)
    assert row.estimate == pytest.approx(10 / 11, abs=0.004)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_intervals_hold_where_the_likelihood_has_steps(fit, method):
    def learn(o, t, choice, q, alpha):
        q[choice] += alpha * (o - q[choice])
        return q

    def choose(q, beta):
        return expit(beta * (q[1] - q[0]) + np.sign(q[1] - q[0]))

    free = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
    model = dm.Model(learn, choose, {"q": [0.5, 0.5]}, free)
    data = dm.simulate(model, TASK.design(30, 120), {"alpha": 0.4, "beta": 4}, TASK)[COLUMNS]
    rows = fit(model, data, method).parameters.query("parameter == 'alpha' and status == 'ok'")
    assert len(rows) >= 27
    assert ((rows.lower < 0.4) & (rows.upper > 0.4)).mean() >= 0.88
    assert 0.6 < rows.sd.median() / rows.estimate.std() < 1.8


def test_recovery_from_individual_fits_does_not_add_their_error_to_the_spread(fit):
    model, rng = dm.models.delta_rule, np.random.default_rng(0)
    design = TASK.design(80, 100)
    true = pd.DataFrame({"beta": 3 * np.exp(0.2 * rng.normal(size=80))}, design.subject.unique())
    true["alpha"] = expit(logit(0.35) + 0.3 * rng.normal(size=80))
    found = fit(model, dm.simulate(model, design, true, TASK).drop(columns=["alpha", "beta"]))
    recovery = dm.parameter_recovery(found, task=TASK, replicates=4, method="map", progress=False)
    taken = recovery.estimates.query("parameter == 'alpha'").true
    assert found.parameters.query("parameter == 'alpha'").estimate.std() > 1.7 * true.alpha.std()
    assert taken.std() < 1.5 * true.alpha.std()


@pytest.mark.parametrize("hierarchical", [False, True])
def test_sampling_with_few_draws_goes_on_or_asks_for_more(fit, hierarchical):
    model = dm.models.delta_rule
    data = dm.simulate(model, TASK.design(12, 120), {"alpha": 0.35, "beta": 5}, TASK)[COLUMNS]
    assert fit(model, data, hierarchical=hierarchical, draws=200).status == "ok"
    message = fit(model, data, hierarchical=hierarchical, draws=100).message
    assert "Raise `draws`" in message and "max_sweeps" not in message
