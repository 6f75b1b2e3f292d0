"""Hierarchies against closed forms and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logsumexp

import dmpy_core as dm

NODES = np.linspace(-7, 7, 141)


def ratings_log_lik(ratings, mean, spread, noise=1.0):
    """Each subject's, with its own mean integrated out."""
    y = ratings.groupby("subject").y
    shape = (-1, *[1] * np.ndim(spread))
    n, middle, scatter = (x.to_numpy().reshape(shape) for x in (y.size(), y.mean(), y.var()))
    within = -(n - 1) / 2 * (np.log(2 * np.pi * noise**2) + scatter / noise**2) - np.log(n) / 2
    return within + stats.norm.logpdf(middle, mean, np.sqrt(spread**2 + noise**2 / n))


def tosses_log_joint(tosses, mean, spread):
    """(subjects, ..., NODES), for a subject's score on a grid."""
    chance = expit(np.asarray(mean)[..., None] + np.asarray(spread)[..., None] * NODES)
    heads = tosses.groupby("subject").choice.sum().to_numpy().reshape(-1, *[1] * chance.ndim)
    with np.errstate(divide="ignore"):
        log_lik = np.log(chance**heads * (1 - chance) ** (8 - heads))
    return log_lik + stats.norm.logpdf(NODES) + np.log(0.1)


def spread_prior(log_spread):
    return log_spread - np.exp(2 * log_spread) / 2


@pytest.mark.parametrize("method", ["mcmc", "vi"])
def test_normal_hierarchy(fit, normal, ratings, moments, row, method):
    result = fit(normal, ratings, method, True)
    mean, spread = np.meshgrid(np.linspace(0, 3, 150), np.linspace(0.01, 2.5, 150))
    heights = ratings_log_lik(ratings, mean, spread).sum(axis=0) - mean**2 / 18 - spread**2 / 2
    assert result.status == "ok"
    for term, values in (("mean", mean), ("sd", spread)):
        centre, sd = moments(values, heights)
        assert row(result, "mu", term).estimate == pytest.approx(centre, abs=0.1 * sd)
        assert row(result, "mu", term).sd == pytest.approx(sd, rel=0.08)
    for own, (_, y) in zip(
        result.parameters.itertuples(), ratings.groupby("subject").y, strict=True
    ):
        variance = 1 / (len(y) + spread**-2)
        centre, sd = moments(variance * (y.sum() + mean / spread**2), heights)
        sd = np.sqrt(sd**2 + moments(variance, heights)[0])
        assert own.estimate == pytest.approx(centre, abs=0.1 * sd)
        assert own.sd == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize("method", ["mcmc", "vi"])
def test_skewed_hierarchy(fit, coin, tosses, moments, row, method):
    result = fit(coin, tosses, method, True)
    mean, spread = np.meshgrid(np.linspace(-0.5, 3, 40), np.linspace(0.025, 3, 50))
    heights = logsumexp(tosses_log_joint(tosses, mean, spread), axis=-1).sum(axis=0)
    heights -= mean**2 / 4.5 + spread**2 / 2
    found = row(result, "p", "mean"), row(result, "p", "sd"), row(result, "p", "mean", True)
    for own, values in zip(found, (mean, spread, expit(mean)), strict=True):
        centre, sd = moments(values, heights)
        assert own.estimate == pytest.approx(centre, abs=0.15 * sd)
        assert own.sd == pytest.approx(sd, rel=0.12)


def check_em(result, hessian, log_lik, log_prior, start, tolerance):
    """Against SciPy's maximum of the marginal posterior, and its curvature there."""

    def loss(x):
        return -log_lik(x).sum() - log_prior(x)

    best = optimize.minimize(loss, start).x
    errors = np.sqrt(np.linalg.inv(hessian(loss, best)).diagonal())
    found = result.hypers[:, 0, 0]
    assert result.is_point
    assert result.status == "ok"
    np.testing.assert_allclose((found - best) / errors, 0, atol=tolerance)
    own_errors = np.sqrt(result.group_details.covariance.diagonal())
    np.testing.assert_allclose(own_errors, errors, rtol=tolerance)
    np.testing.assert_allclose(result.subject_details.log_marginal, log_lik(found), atol=0.04)
    total = log_lik(found).sum()
    assert result.notes["log_marginal"] == pytest.approx(total, abs=0.15)
    ibic = len(best) * np.log(len(result.data)) - 2 * total
    assert result.notes["ibic"] == pytest.approx(ibic, abs=0.3)
    return best, errors


def test_em_on_a_normal_hierarchy(fit, normal, ratings, hessian, row):
    result = fit(normal, ratings, "em")
    best, errors = check_em(
        result,
        hessian,
        lambda x: ratings_log_lik(ratings, x[0], np.exp(x[1])),
        lambda x: spread_prior(x[1]) - x[0] ** 2 / 18,
        [1, 0],
        0.02,
    )
    mean, spread = row(result, "mu", "mean"), row(result, "mu", "sd")
    assert [mean.estimate, mean.sd] == pytest.approx([best[0], errors[0]], rel=0.01)
    ends = np.exp(best[1] + np.array([0, -1.96, 1.96]) * errors[1])
    assert [spread.estimate, spread.lower, spread.upper] == pytest.approx(ends, rel=0.01)
    y = ratings.groupby("subject").y
    variance = 1 / (y.size().to_numpy() + ends[0] ** -2)
    shrunken = variance * (y.sum().to_numpy() + best[0] / ends[0] ** 2)
    np.testing.assert_allclose(result.parameters.estimate, shrunken, atol=0.02)
    # Wider than if the group were known, and as wide as a full posterior.
    assert (result.parameters.sd / np.sqrt(variance)).mean() > 1.005
    full = fit(normal, ratings, "mcmc", True).parameters.sd
    np.testing.assert_allclose(result.parameters.sd, full, rtol=0.08)


def test_em_is_unbiased_where_posteriors_are_skewed(fit, coin, tosses, hessian):
    check_em(
        fit(coin, tosses, "em"),
        hessian,
        lambda x: logsumexp(tosses_log_joint(tosses, x[0], np.exp(x[1])), axis=-1),
        lambda x: spread_prior(x[1]) - x[0] ** 2 / 4.5,
        [1, 0],
        0.05,
    )


@pytest.fixture(scope="module")
def shared_noise(normal):
    noise = dm.Parameter(0, group_mean="Normal(0, 1)", shared=True)
    return normal.replace(parameters={"y_sd": noise})


def test_em_with_a_shared_parameter(fit, shared_noise, ratings, hessian, row):
    result = fit(shared_noise, ratings, "em")
    best, errors = check_em(
        result,
        hessian,
        lambda x: ratings_log_lik(ratings, x[0], *np.exp(x[1:])),
        lambda x: spread_prior(x[1]) - x[0] ** 2 / 18 - x[2] ** 2 / 2,
        [1, 0, 0],
        0.06,
    )
    own = result.parameters.query("parameter == 'y_sd'")
    np.testing.assert_allclose(own.estimate, row(result, "y_sd", "mean", True).estimate)
    np.testing.assert_allclose(own.sd, np.exp(best[2]) * errors[2], rtol=0.06)


@pytest.mark.parametrize("method", ["mcmc", "vi"])
def test_a_shared_parameter(fit, shared_noise, ratings, moments, row, method):
    result = fit(shared_noise, ratings, method, True)
    ranges = (0.3, 2.7), (0.02, 2), (-0.4, 0.4)
    mean, spread, noise = np.meshgrid(*(np.linspace(*ends, 30) for ends in ranges))
    heights = ratings_log_lik(ratings, mean, spread, np.exp(noise)).sum(axis=0)
    centre, sd = moments(noise, heights - mean**2 / 18 - spread**2 / 2 - noise**2 / 2)
    assert row(result, "y_sd", "mean").estimate == pytest.approx(centre, abs=0.15 * sd)
    assert row(result, "y_sd", "mean").sd == pytest.approx(sd, rel=0.1)
    assert result.parameters.query("parameter == 'y_sd'").estimate.nunique() == 1


@pytest.mark.parametrize("method", ["mcmc", "vi", "em"])
def test_every_parameter_shared(fit, normal, ratings, row, method):
    model = normal.replace(parameters={"mu": dm.Parameter(group_mean="Normal(0, 3)", shared=True)})
    result, sd = fit(model, ratings, method, True), (len(ratings) + 1 / 9) ** -0.5
    assert result.status == "ok"
    assert row(result, "mu", "mean").estimate == pytest.approx(ratings.y.sum() * sd**2, abs=sd / 10)
    assert row(result, "mu", "mean").sd == pytest.approx(sd, rel=0.08)


def two_levels(mu, nu):
    return mu, nu


def test_correlated_parameters(fit, normal, hessian, row):
    rng = np.random.default_rng(4)
    true = rng.multivariate_normal([0, 1], [[1, 0.6], [0.6, 1]], 40).repeat(5, axis=0)
    data = pd.DataFrame(rng.normal(true), columns=["y", "z"]).assign(subject=np.arange(200) // 5)
    model = normal.replace(
        observation=two_levels,
        parameters={"nu": normal.parameters["mu"], "z_sd": 1.0},
        responses={"y": "normal", "z": "normal"},
    )

    def log_lik(x):
        spreads, link = np.exp(x[[1, 3]]), 2 * expit(x[4]) - 1
        between = np.outer(spreads, spreads) * [[1, link], [link, 1]]
        own = stats.multivariate_normal(
            np.tile(x[[0, 2]], 5), np.tile(between, (5, 5)) + np.eye(10)
        )
        return own.logpdf(data[["y", "z"]].to_numpy().reshape(40, 10))

    def log_prior(x):
        link = 2 * np.log(expit(x[4]) * expit(-x[4]))
        return link + spread_prior(x[[1, 3]]).sum() - (x[[0, 2]] ** 2).sum() / 18

    result = fit(model, data, "em", correlated=True)
    best, _ = check_em(result, hessian, log_lik, log_prior, np.zeros(5), 0.03)
    point = row(result, "nu", "cor(nu, mu)")
    assert point.estimate == pytest.approx(2 * expit(best[4]) - 1, abs=0.005)
    for method in ("mcmc", "vi"):
        own = row(fit(model, data, method, True, correlated=True), "nu", "cor(nu, mu)")
        assert own.estimate == pytest.approx(point.estimate, abs=0.25 * point.sd)
        assert own.sd == pytest.approx(point.sd, rel=0.15)


def test_without_information_the_priors_come_back(fit, normal):
    def total(mu, nu, xi):
        return mu + nu + xi

    same = dict.fromkeys(["nu", "xi"], normal.parameters["mu"])
    model = normal.replace(observation=total, parameters=same | {"y_sd": 1e6})
    result = fit(
        model, pd.DataFrame({"subject": range(4), "y": 0.0}), "mcmc", True, correlated=True
    )
    # Under LKJ(2) in three dimensions, each correlation is a Beta(2.5, 2.5) on (-1, 1).
    priors = {"mea": stats.norm(0, 3), "sd": stats.halfnorm(), "cor": stats.beta(2.5, 2.5, -1, 2)}
    assert len(result.group_quantities) == 12
    for quantity in result.group_quantities:
        assert stats.kstest(quantity.draws, priors[quantity.term[:3]].cdf).statistic < 0.05


def test_approximations_say_when_subjects_have_two_modes(fit, normal):
    def squared(mu):
        return mu * mu

    centred = dm.Parameter(group_mean="Normal(0, 0.01)", group_sd="HalfNormal(3)")
    model = normal.replace(observation=squared, parameters={"mu": centred})
    data = pd.DataFrame({"subject": np.arange(100) // 10, "y": 9.0})
    assert "far from normal" in fit(model, data, "em").message
    assert (fit(model, data, "vi", True).subjects.status == "flagged").all()


@pytest.mark.parametrize("method", ["vi", "em"])
def test_subjects_that_do_not_differ_leave_the_mean_its_error(fit, normal, row, method):
    data = pd.DataFrame({"subject": np.arange(200) // 10, "y": np.resize([0.0, 2.0], 200)})
    result = fit(normal, data, method, True)
    assert 0 < row(result, "mu", "sd").estimate < 0.1
    assert row(result, "mu", "mean").sd == pytest.approx(200**-0.5, rel=0.1)
