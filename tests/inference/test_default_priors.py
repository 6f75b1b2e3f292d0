"""Default priors let the data win, and say so where they did not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

import dmpy_core as dm
from dmpy_core.language.parameters import with_priors

TASK = dm.tasks.reversal_bandit([0.8, 0.2], every=25)


def covered(fit, truth):
    table = fit.parameters[fit.parameters.parameter.isin(truth)]
    true = table.parameter.map(truth)
    return ((table.lower < true) & (true < table.upper)).mean()


def learners(subjects=8, trials=80, seed=0):
    values = {"alpha": 0.35, "beta": 5}
    data = dm.simulate(dm.models.delta_rule, TASK.design(subjects, trials), values, TASK, seed)
    return data[["subject", "choice", "outcome"]].astype({"choice": float})


def gambles(subjects):
    gain, loss = np.meshgrid(np.arange(10, 41, 2), np.arange(5, 21))
    one = pd.DataFrame({"gain": gain.ravel(), "loss": loss.ravel(), "certain": 0})
    return pd.concat([one.assign(subject=f"s{i}") for i in range(subjects)], ignore_index=True)


def regression(**parameters):
    def choose(x1, x2, w1, w2):
        return expit(w1 * x1 + w2 * x2)

    free = {"w1": dm.Parameter(), "w2": dm.Parameter()}
    return dm.Model(None, choose, parameters=free | parameters)


def z_scores(subjects, trials, slope):
    x1, x2 = np.random.default_rng(0).normal(size=(2, subjects * trials))
    design = pd.DataFrame({"subject": np.arange(subjects).repeat(trials), "x1": x1, "x2": x2})
    return dm.simulate(regression(), design, {"w1": slope, "w2": slope}).drop(columns=["w1", "w2"])


def test_a_slope_of_2_on_z_scores_comes_back(fit):
    data = z_scores(60, 100, 2)
    alone, together = fit(regression(), data), fit(regression(), data, hierarchical=True)
    assert (alone.status, together.status) == ("ok", "ok")
    assert covered(alone, {"w1": 2, "w2": 2}) >= 0.9
    means = together.group.query("term == 'mean'")
    assert ((means.lower < 2) & (means.upper > 2)).all()


def test_regressors_far_from_0_are_not_shrunk(fit):
    def accept(gain, loss, bias, for_gain, for_loss):
        return expit(bias + for_gain * gain + for_loss * loss)

    truth = {"bias": -2.5, "for_gain": 0.5, "for_loss": -0.8}
    model = dm.Model(None, accept, parameters=dict.fromkeys(truth, dm.Parameter()))
    data = dm.simulate(model, gambles(1), truth).drop(columns=list(truth))
    x = np.column_stack([np.ones(len(data)), data.gain, data.loss])
    signs = 2 * data.choice.to_numpy() - 1
    best = minimize(lambda w: -log_expit(signs * (x @ w)).sum(), np.zeros(3)).x
    found = fit(model, data).parameters
    assert (np.abs(found["median"] - best) < 0.6 * found.sd).all()


def test_a_constant_inside_the_model_counts(fit):
    def learn(o, t, choice, q, alpha):
        q[choice] += alpha * (o / 100 - q[choice])
        return q

    def choose(q, beta):
        return softmax(beta * q)

    free = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}
    model = dm.Model(learn, choose, {"q": [0.5, 0.5]}, free)
    task = dm.tasks.reversal_bandit(means=[45, 55], sd=10, every=25)
    data = dm.simulate(model, task.design(24, 80), {"alpha": 0.3, "beta": 10}, task, seed=1)
    found = fit(model, data[["subject", "choice", "outcome"]])
    assert found.parameters.query("parameter == 'beta'")["median"].median() == pytest.approx(9, 0.2)
    assert covered(found, {"beta": 10}) > 0.85


def test_cells_that_are_not_read_and_one_jackpot_leave_the_priors_alone():
    data = learners()
    is_missed = np.random.default_rng(0).random(len(data)) < 0.03
    clean = data.assign(choice=data.choice.mask(is_missed), outcome=data.outcome.mask(is_missed))
    jackpot = clean.copy()
    jackpot.loc[300, "outcome"] = 12
    model = dm.models.delta_rule.replace(coding={"outcome": (-999, 12)})
    first, *others = (dm.trace(model, x) for x in (clean, clean.fillna({"outcome": -999}), jackpot))
    for other in others:
        assert (other.parameters, other.fixed) == (first.parameters, {"q_start": 0.5})


@pytest.mark.parametrize("points", [False, True])
def test_one_more_subject_seldom_changes_the_model(points):
    task = dm.tasks.reversal_bandit(means=[45, 55], sd=10) if points else TASK
    values = {"alpha": 0.35, "beta": 0.2 if points else 5}
    data = dm.simulate(dm.models.delta_rule, task.design(60, 100), values, task)
    marks = [dm.trace(dm.models.delta_rule, data[: 100 * n]).fingerprint() for n in range(20, 61)]
    assert np.mean(np.not_equal(marks[1:], marks[:-1])) <= 0.15


def test_the_order_of_rows_does_not_change_the_priors():
    data = learners(60)
    backwards = data.sort_values("subject", ascending=False, kind="stable")
    first, second = (dm.trace(dm.models.delta_rule, each) for each in (data, backwards))
    assert first.fingerprint() == second.fingerprint()


@pytest.mark.parametrize("method", ["mcmc", "map", "vi"])
def test_a_default_that_decides_is_flagged_and_a_chosen_prior_is_not(fit, method):
    """The subject's loss aversion is 3, far beyond its prior."""
    design = gambles(1)
    model = dm.models.prospect_theory.replace(parameters={"curvature": 1, "beta": 0.3})
    data = dm.simulate(model, design, {"loss_aversion": 3})
    far = model.replace(parameters={"loss_aversion": with_priors(0, prior="LogNormal(0, 0.05)")})
    found = fit(far, data, method)
    assert found.status == "flagged"
    assert "`prior` of loss_aversion, LogNormal(0, 0.05), holds loss_aversion" in found.message
    assert "below where the data would put it" in found.message
    chosen = model.replace(
        parameters={"loss_aversion": dm.Parameter(0, prior="LogNormal(0, 0.05)")}
    )
    assert fit(chosen, data, method).status == "ok"


@pytest.mark.parametrize(
    ("method", "hierarchical"), [("mcmc", False), ("map", False), ("mcmc", True), ("em", True)]
)
def test_the_shift_is_that_of_a_normal_model(fit, method, hierarchical):
    """With a Normal(0, 1) prior, the mean moves at the rate -mean x SD as the power passes 1."""

    def level(mu):
        return mu

    mu = replace(with_priors(prior="Normal(0, 1)", group_mean="Normal(0, 1)"), shared=hierarchical)
    model = dm.Model(None, level, parameters={"mu": mu, "y_sd": 1}, responses={"y": "normal"})
    data = pd.DataFrame({"subject": "a", "y": [5.5, 6, 6.5]})
    found = fit(model, data, method, hierarchical)
    shift = (found.group_details if hierarchical else found.subject_details).prior_shift
    assert shift.item() == pytest.approx(-4.5 * 0.5, rel=0.08)
    assert found.status == "flagged" and "default prior decided" in found.message


def test_a_rate_that_the_data_put_at_0_raises_no_alarm(fit):
    data = dm.read_data(Path(__file__).parents[2] / "data/example/trials.tsv")
    found = fit(dm.models.delta_rule_forgetting.replace(reset_on=["run"]), data, hierarchical=True)
    assert found.group.query("parameter == 'forgetting' and scale == 'natural'").upper.item() < 0.01
    assert found.status == "ok"


def test_only_parameters_with_the_amounts_unit_follow_the_curvature():
    def accept(gain, loss, for_gains, for_losses, aversion, beta, bias):
        return expit(beta * (gain**for_gains - aversion * loss**for_losses) + bias)

    free = {"aversion": dm.Parameter(0), "beta": dm.Parameter(0), "bias": dm.Parameter()}
    free |= dict.fromkeys(["for_gains", "for_losses"], dm.Parameter(0, 2))
    data = gambles(1).assign(choice=lambda d: 1 * (d.gain > 2 * d.loss))
    separate = dm.trace(dm.Model(None, accept, parameters=free), data)
    # The median gain is 25 and the median loss 12.5.
    assert separate.label("beta") == "beta / 25.1^(1 - for_gains)"
    assert separate.label("aversion") == "aversion / 0.0398^(1 - for_gains) / 12.6^(1 - for_losses)"
    del free["for_losses"]
    tied = dm.Model(None, accept, parameters=free, bind={"for_losses": "for_gains"})
    assert list(dm.trace(tied, data).powers) == ["beta"]


def test_a_fit_shows_the_priors_that_it_used(fit):
    data = learners().assign(group=lambda d: np.where(d.subject < "sub-05", "a", "b"))
    model = dm.models.delta_rule.replace(parameters={"alpha": dm.Parameter(0, 1, "Beta(2, 2)")})
    alone = fit(model, data, "map")
    assert alone.priors[["parameter", "kind", "default"]].to_numpy().tolist() == [
        ["alpha", "prior", False],
        ["beta", "prior", True],
    ]
    assert "Beta(2, 2)" in repr(alone)
    assert fit(model, data, "mle").priors.empty
    together = fit(model, data, "em", effects={"beta": "group"})
    assert together.priors.kind.tolist() == [*["group_mean", "group_sd"] * 2, "effect"]


@pytest.mark.parametrize(
    ("method", "hierarchical"), [("mle", False), ("mcmc", False), ("mcmc", True)]
)
def test_beta_is_reported_in_the_datas_own_units(fit, method, hierarchical):
    """It is fitted relative to the amounts raised to the curvature."""
    truth = {"curvature": 0.7, "loss_aversion": 1.5, "beta": 1.0}
    design = gambles(4).assign(certain=np.resize([0, 2, 5], 1024))
    data = dm.simulate(dm.models.prospect_theory, design, truth).drop(columns=list(truth))
    found = fit(dm.models.prospect_theory, data, method, hierarchical)
    assert "beta" in found.traced.powers
    assert covered(found, truth) >= 0.8
    draw = found.parameter_values(0)
    again = dm.evaluate(dm.models.prospect_theory, data, draw).groupby("subject").log_lik.sum()
    kernel = found.space.kernel
    np.testing.assert_allclose(
        again, kernel.log_lik(kernel.blocks(np.arange(4)), found.draws[..., 0])
    )
    if hierarchical:
        row = found.group.query("parameter == 'beta' and scale == 'natural'").iloc[0]
        assert row.lower < 1 < row.upper < 5
    if method == "mle":
        plain = dm.models.prospect_theory.replace(
            parameters={"beta": dm.Parameter(0, prior="HalfNormal(5)")}
        )
        direct = fit(plain, data, "mle").parameters
        for column in ("estimate", "sd", "lower", "upper"):
            np.testing.assert_allclose(found.parameters[column], direct[column], rtol=2e-3)
