"""Individual fits against quadrature, closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import dmpy_core as dm


@pytest.mark.parametrize(("method", "shift", "ratio"), [("mcmc", 0.1, 0.1), ("vi", 0.15, 0.2)])
def test_posterior_matches_quadrature(
    fit, learner, choices, learner_log_lik, moments, method, shift, ratio
):
    table = fit(learner, choices, method).parameters.set_index(["subject", "parameter"])
    alpha, b = np.meshgrid(np.linspace(0.002, 0.998, 200), np.linspace(0.02, 16, 200))
    prior = stats.beta.logpdf(alpha, 2, 3) + stats.gamma.logpdf(b, 2, scale=2)
    for subject, rows in choices.groupby("subject"):
        heights = prior + learner_log_lik(rows, alpha, b)
        for name, values in (("alpha", alpha), ("b", b)):
            mean, sd = moments(values, heights)
            assert table.estimate[subject, name] == pytest.approx(mean, abs=shift * sd)
            assert table.sd[subject, name] == pytest.approx(sd, rel=ratio)


@pytest.mark.parametrize("method", ["mcmc", "vi", "map"])
def test_a_normal_mean_has_its_conjugate_posterior(fit, normal, ratings, method):
    result = fit(normal, ratings, method)
    y = ratings.groupby("subject").y
    sd = (y.size().to_numpy() + 1 / 9) ** -0.5
    mean, noise = y.sum().to_numpy() * sd**2, 1e-4 if method == "map" else 0.08
    table = result.parameters
    assert result.status == "ok"
    np.testing.assert_allclose((table.estimate - mean) / sd, 0, atol=noise)
    np.testing.assert_allclose(table.sd, sd, rtol=noise)
    np.testing.assert_allclose((table.upper - mean) / sd, 1.96, atol=3 * noise)


def test_a_truncated_prior_holds_at_a_bound(fit, coin):
    model = coin.replace(parameters={"p": dm.Parameter(0.5, 1, prior="Beta(2, 2)")})
    data = pd.DataFrame({"subject": "a", "choice": [1, 0, 0, 0, 0, 1]})
    expected = stats.beta(4, 6).expect(lambda p: p, lb=0.5, conditional=True)
    assert fit(model, data).parameters.estimate[0] == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("method", ["mle", "map"])
def test_points_and_errors_match_scipy(fit, learner, choices, learner_log_lik, hessian, method):
    table = fit(learner, choices, method).parameters.set_index("subject")
    for subject, rows in choices.groupby("subject"):

        def loss(x, rows=rows):
            prior = np.log(x[0]) + 2 * np.log(1 - x[0]) + np.log(x[1]) - x[1] / 2
            return -learner_log_lik(rows, *x) - (prior if method == "map" else 0)

        limits = [(1e-3, 0.999), (0.01, 50)]
        best = optimize.minimize(loss, [0.3, 3], bounds=limits, tol=1e-12).x
        errors = np.sqrt(np.linalg.inv(hessian(loss, best, 1e-4)).diagonal())
        np.testing.assert_allclose(table.estimate[subject], best, rtol=1e-3)
        np.testing.assert_allclose(table.sd[subject], errors, rtol=1e-2)
    assert not table.at_bound.any()


def test_an_estimate_at_a_bound_is_flagged_and_has_no_error(fit, coin):
    data = pd.DataFrame({"subject": np.repeat(["all", "most"], 10), "choice": [1] * 17 + [0] * 3})
    table = fit(coin, data, "mle").parameters
    np.testing.assert_allclose(table.estimate, [1, 0.7], atol=1e-5)
    np.testing.assert_allclose(table.sd, [np.nan, np.sqrt(0.7 * 0.3 / 10)], rtol=1e-4)
    assert list(table.at_bound) == [True, False]
    assert list(table.status) == ["flagged", "ok"]


def test_parameters_on_a_ridge_are_flagged(fit, ratings):
    def total(a, b):
        return a + b

    free = {"a": dm.Parameter(), "b": dm.Parameter(), "y_sd": 1.0}
    result = fit(dm.Model(None, total, parameters=free, responses={"y": "normal"}), ratings, "mle")
    assert result.parameters.sd.isna().all()
    assert "not identified: a, b" in result.message


def test_two_modes_are_both_sampled_and_vi_owns_up_to_missing_one(fit, normal):
    def squared(mu):
        return mu * mu

    model, data = normal.replace(observation=squared), pd.DataFrame({"subject": 1, "y": [9.0] * 20})
    assert (fit(model, data).draws > 0).mean() == pytest.approx(0.5, abs=0.06)
    approximate = fit(model, data, "vi")
    assert approximate.status == "flagged"
    assert "mcmc" in approximate.message


def test_vi_flags_a_tail_that_no_normal_has(fit, coin):
    model = coin.replace(parameters={"p": dm.Parameter(0, 1, prior="Beta(0.2, 0.2)")})
    data = pd.DataFrame({"subject": np.repeat([1, 2], 200), "choice": [1] * 300 + [0] * 100})
    result = fit(model, data, "vi")
    assert list(result.subjects.status) == ["flagged", "ok"]
    assert result.subject_details.pareto_k[0] > 0.7 > result.subject_details.pareto_k[1]


def test_diagnostics_are_arvizs(fit, learner, choices):
    import arviz_stats

    result = fit(learner, choices, draws=301, max_sweeps=301)
    r_hat, ess = arviz_stats.rhat(result.idata), arviz_stats.ess(result.idata)
    for name, rows in result.parameters.groupby("parameter"):
        np.testing.assert_allclose(rows.r_hat, r_hat[name], rtol=1e-6)
        np.testing.assert_allclose(rows.ess_bulk, ess[name], rtol=1e-6)


def test_conditions_get_their_own_maximum(fit, learner, choices, learner_log_lik):
    result = fit(learner, choices[choices.subject == "s5"], "mle", effects={"b": "drug"})
    rows = result.data

    def loss(x):
        total, v = 0, 0.5
        for drug, outcome, choice in zip(rows.drug, rows.outcome, rows.choice, strict=True):
            chance = expit(x[1 + (drug == "on")] * (2 * v - 1))
            total -= 0 if np.isnan(choice) else np.log(chance if choice else 1 - chance)
            v += x[0] * (outcome - v)
        return total

    best = optimize.minimize(loss, [0.3, 3, 3], bounds=[(0, 1), (0, 20), (0, 20)], tol=1e-12)
    assert list(result.parameters.condition) == ["", "off", "on"]
    np.testing.assert_allclose(result.parameters.estimate, best.x, rtol=1e-3)
    assert result.trials().log_lik.sum() == pytest.approx(-best.fun)
