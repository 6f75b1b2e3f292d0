"""Evidence, the remedy for high k and the hold-outs, against quadrature and plain refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import dmpy_core as dm
from dmpy_core.comparison import random_effects, score

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def on_a_grid(bandit, rows):
    """Each trial's log-likelihood (trials, cells), for cells of equal prior mass."""
    levels = np.arange(0.5, 200) / 200
    alpha, beta = np.meshgrid(levels, stats.gamma.ppf(levels, 2, scale=2))
    return bandit.log_lik(rows, alpha.ravel(), beta.ravel())


@pytest.mark.parametrize("method", ["mcmc", "mle", "map", "vi"])
def test_log_evidence_is_that_of_quadrature(bandit, fit, method):
    guesser = bandit.play(1, 60, seed=5, beta=0).assign(subject="guesser")
    data = pd.concat([bandit.data.query("subject < 's4'"), guesser])
    for row in score(fit(bandit.learner, data, method), 1).subjects.itertuples():
        cells = on_a_grid(bandit, data[data.subject == row.subject]).sum(axis=0)
        assert row.log_evidence == pytest.approx(logsumexp(cells) - np.log(len(cells)), abs=0.05)
        assert row.log_evidence_error < 0.02


def level(mu):
    return mu


def normal_model(prior="Normal(0, 3)", **declared):
    mu = dm.Parameter(prior=prior, group_mean="Normal(0, 3)", group_sd="HalfNormal(1)", **declared)
    return dm.Model(None, level, parameters={"mu": mu, "y_sd": 1}, responses={"y": "normal"})


@pytest.mark.parametrize("method", ["mcmc", "mle"])
def test_a_truncated_prior_is_normalised(fit, method):
    data = pd.DataFrame({"subject": 1, "y": [-0.4, 0.3, -1.0, 0.1]})
    found = score(fit(normal_model("HalfNormal(2)", upper=1), data, method), 1).subjects
    values = stats.truncnorm.ppf(np.arange(0.5, 2000) / 2000, 0, 0.5, scale=2)
    expected = stats.norm.pdf(data.y.to_numpy()[:, None], values).prod(axis=0).mean()
    assert found.log_evidence[0] == pytest.approx(np.log(expected), abs=0.03)


def test_the_remedy_gives_exact_leave_one_out(fit):
    def line(x, mu, slope):
        return mu + slope * x

    parameters = dict.fromkeys(("mu", "slope"), dm.Parameter(prior="Normal(0, 3)")) | {"y_sd": 1}
    model = dm.Model(None, line, parameters=parameters, responses={"y": "normal"})
    x, y = np.append(np.linspace(-1, 1, 12), 12), np.append(np.sin(np.arange(12)), 14)
    fitted = fit(model, pd.DataFrame({"subject": 1, "x": x, "y": y}))
    precision = np.linalg.inv(9 + 9 * np.outer(x, x) + np.eye(13))
    diagonal = precision.diagonal()
    exact = stats.norm.logpdf(precision @ y / diagonal, scale=diagonal**-0.5)
    plain, mended = (score(fitted, 1, remedy=remedy) for remedy in (False, True))
    assert plain.trials.elpd_loo[12] > exact[12] + 1
    assert mended.trials.remedied[12]
    np.testing.assert_allclose(mended.trials.elpd_loo, exact, atol=0.1)
    table = dm.compare({"plain": plain, "mended": mended}).set_index("model")
    assert table.status.to_dict() == {"plain": "flagged", "mended": "ok"}
    assert table.pareto_k_high.to_dict() == {"plain": 1, "mended": 0}


def exact_log_marginal(data, subject_effect=1, common=0):
    """Of a normal hierarchy: closed in all but the spread. `common` is a further covariance."""
    spreads = stats.halfnorm.ppf(np.arange(0.5, 400) / 400)
    same = subject_effect * np.equal.outer(*[data.subject.to_numpy()] * 2)
    covariances = 9 + common + np.eye(len(data)) + spreads[:, None, None] ** 2 * same
    y = data.y.to_numpy()
    squares = np.linalg.solve(covariances, y) @ y
    return logsumexp(-0.5 * (squares + np.linalg.slogdet(2 * np.pi * covariances)[1])) - np.log(400)


def normal_study(means, trials=5):
    noise = np.random.default_rng(0).normal(size=len(means) * trials)
    subjects = np.repeat(np.arange(len(means)), trials)
    return pd.DataFrame({"subject": subjects, "y": np.repeat(means, trials) + noise})


def test_the_remedy_gives_exact_leave_one_out_in_a_hierarchy(fit):
    def scaled(x, mu):
        return mu * x

    data = normal_study(np.linspace(-2, 2, 8)).assign(x=1.0)
    data.loc[0, ["x", "y"]] = 15, 5
    model = normal_model().replace(observation=scaled)
    found = score(fit(model, data, hierarchical=True), 1).trials.iloc[0]

    def log_marginal(rows):
        spreads, x, y = stats.halfnorm.ppf(np.arange(0.5, 400) / 400), rows.x, rows.y.to_numpy()
        same = np.equal.outer(*[rows.subject.to_numpy()] * 2)
        parts = [np.outer(x, x) * (9 + s**2 * same) + np.eye(len(x)) for s in spreads]
        return logsumexp([stats.multivariate_normal.logpdf(y, cov=part) for part in parts])

    assert found.remedied
    assert found.elpd_loo == pytest.approx(log_marginal(data) - log_marginal(data[1:]), abs=0.1)


@pytest.mark.parametrize(
    ("means", "shared"),
    [([0.0] * 8, False), ([0, 0.5, -0.5, 0, 0.2, 0, 1, 6], False), ([0, 0, 0.5, 0, 1], True)],
    ids=["no spread", "an outlier", "shared"],
)
def test_new_subjects_get_their_exact_probability(fit, means, shared):
    data = normal_study(means)
    fitted = fit(normal_model(shared=shared), data, hierarchical=True)
    found = score(fitted, 1, holdout="subjects").subjects
    whole = exact_log_marginal(data, not shared)
    exact = [whole - exact_log_marginal(data[data.subject != s], not shared) for s in found.subject]
    assert (abs(found.elpd_subjects - exact) < 4 * found.elpd_subjects_error).all()
    is_usual = np.less(means, 6)
    np.testing.assert_allclose(found.elpd_subjects[is_usual], np.array(exact)[is_usual], atol=0.1)
    assert found.refitted[~is_usual].all()


def test_new_subjects_with_a_shared_slope_and_a_group_effect(fit):
    def line(x, mu, slope):
        return mu + slope * x

    data = normal_study([0, 1, -1, 0, 2, 3, 2, 1]).assign(x=np.linspace(-1, 1, 5).tolist() * 8)
    data["group"] = np.where(data.subject < 4, "a", "b")
    slope = dm.Parameter(group_mean="Normal(0, 2)", shared=True)
    model = normal_model().replace(observation=line, parameters={"slope": slope})
    fitted = fit(model, data, hierarchical=True, effects={"mu": "group"})
    found = score(fitted, 1, holdout="subjects").subjects

    def log_marginal(rows):
        code = (rows.group == "b") - 0.5  # an effect's prior is half as wide as the mean's
        return exact_log_marginal(
            rows, 1, 4 * np.outer(rows.x, rows.x) + 2.25 * np.outer(code, code)
        )

    exact = [log_marginal(data) - log_marginal(data[data.subject != s]) for s in range(8)]
    np.testing.assert_allclose(found.elpd_subjects, exact, atol=0.1)


def test_new_subjects_match_brute_force_refits(bandit, fit, hierarchical):
    found = score(hierarchical, 1, holdout="subjects").subjects.set_index("subject")
    rng = np.random.default_rng(0)
    for name in ("s0", "s3", "s6"):
        is_own = bandit.data.subject == name
        without = fit(bandit.learner, bandit.data[~is_own], hierarchical=True, seed=1)
        group = {
            (q.parameter, q.term): q.draws for q in without.group_quantities if q[2] != "natural"
        }
        alpha, beta = (
            rng.normal(group[p, "mean"], group[p, "sd"], (20, 4000)) for p in ("alpha", "beta")
        )
        likelihood = np.exp(bandit.log_lik(bandit.data[is_own], expit(alpha), np.exp(beta)).sum(0))
        error = np.hypot(found.elpd_subjects_error[name], 0.015)
        assert found.elpd_subjects[name] == pytest.approx(np.log(likelihood.mean()), abs=3 * error)


def test_future_trials_are_scored_by_the_early_posterior(bandit, individual):
    found = score(individual, 1, holdout="future", future_share=0.5, evidence=False)
    for row in found.subjects[:3].itertuples():
        cells = on_a_grid(bandit, bandit.data[bandit.data.subject == row.subject])
        early, late = cells[: -row.n_held_out].sum(axis=0), cells[-row.n_held_out :]
        assert abs(row.n_held_out - len(cells) / 2) <= 0.5
        expected = (logsumexp(early + late, axis=1) - logsumexp(early)).sum()
        assert row.elpd_future == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("holdout", ["future", "subjects"])
@pytest.mark.parametrize(
    "options",
    [
        {"method": "map", "effects": {"alpha": "drug"}},
        {"method": "em"},
        {"method": "vi", "hierarchical": True},
        {"hierarchical": True, "correlated": True, "effects": {"alpha": "drug"}},
    ],
    ids=["map", "em", "vi", "mcmc"],
)
def test_a_learner_beats_a_coin_on_held_out_data(bandit, fit, holdout, options):
    data = bandit.data.assign(drug=bandit.data.index % 2)
    plain = {k: v for k, v in options.items() if k in ("method", "hierarchical")}
    fits = {
        "coin": fit(bandit.coin, data, **plain),
        "learner": fit(bandit.learner, data, **options),
    }
    scores = {name: score(each, 1, holdout=holdout, folds=2) for name, each in fits.items()}
    table = dm.compare(scores, holdout=holdout)
    assert table.model.tolist() == ["learner", "coin"]
    trials = 477 if holdout == "subjects" else 119
    assert table[f"elpd_{holdout}"][1] == pytest.approx(trials * np.log(0.5))
    if holdout == "subjects":
        assert random_effects(scores).model.tolist() == ["learner", "coin"]


def test_one_subject_cannot_be_held_out_of_a_hierarchy(fit):
    fitted = fit(normal_model(shared=True), normal_study([0.0]), hierarchical=True)
    with pytest.raises(dm.DataError, match="only one"):
        dm.compare({"m": fitted}, holdout="subjects")
