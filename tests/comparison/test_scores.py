import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray
from arviz_stats import loo
from scipy import stats

import dmpy_core as dm
from dmpy_core.comparison import Score, compare_subjects, pointwise, score
from dmpy_core.support.status import Status, Verdict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_loo_is_arvizs_and_waic_is_its_formula(bandit, individual):
    ours = score(individual, 1, remedy=False, evidence=False).trials
    for name in ("s0", "s1"):
        posterior = individual.idata.posterior.to_dataset().sel(subject=name, drop=True)
        rows = bandit.data[bandit.data.subject == name]
        log_lik = bandit.log_lik(rows, posterior.alpha.values, posterior.beta.values)
        varies = np.ptp(log_lik, axis=(1, 2)) > 1e-12
        pointwise = xarray.Dataset({"y": (("trial", "chain", "draw"), log_lik[varies])})
        theirs = loo(
            xarray.DataTree.from_dict({"posterior": posterior, "log_likelihood": pointwise})
        )
        own = ours[ours.subject == name]
        assert own.trial.tolist() == (np.flatnonzero(rows.choice.notna()) + 1).tolist()
        np.testing.assert_allclose(own.elpd_loo[varies], theirs.elpd_i, atol=1e-9)
        np.testing.assert_allclose(own.pareto_k[varies], theirs.pareto_k, atol=1e-6)
        assert own.p_loo.sum() == pytest.approx(theirs.p)
        assert not varies[0]
        np.testing.assert_allclose(own.elpd_loo[~varies], np.log(0.5))
        flat = log_lik.reshape(len(log_lik), -1)
        waic = np.log(np.exp(flat).mean(axis=1)) - flat.var(axis=1, ddof=1)
        np.testing.assert_allclose(own.elpd_waic, waic)


def test_point_fits_get_aic_and_bic_by_subject(bandit, fit):
    fitted = fit(bandit.learner, bandit.data, "mle")
    row, values = score(fitted, 1).subjects.iloc[1], fitted.parameter_values().loc["s1"]
    log_lik = bandit.log_lik(bandit.data.query("subject == 's1'"), values.alpha, values.beta).sum()
    assert row.log_lik == pytest.approx(log_lik)
    assert row.aic == pytest.approx(4 - 2 * log_lik)
    assert row.bic == pytest.approx(2 * np.log(58) - 2 * log_lik)


@pytest.mark.parametrize("options", [{}, {"holdout": "future"}])
def test_batches_cores_and_storage_change_nothing(bandit, fit, individual, options, tmp_path):
    names, parts = list(individual.space.subjects), []
    for batch in (names[:3], names[3:]):
        score(fit(bandit.learner, bandit.data, subjects=batch), 1, **options).save(tmp_path / "s")
        parts.append(Score.load(tmp_path / "s"))
    whole, joined = score(individual, 2, **options), Score.join(parts)
    pd.testing.assert_frame_equal(joined.subjects, whole.subjects, rtol=1e-10)
    pd.testing.assert_frame_equal(joined.trials, whole.trials, rtol=1e-10)
    with pytest.raises(dm.FitError, match="different subjects"):
        Score.join([parts[0], parts[0]])


def test_a_batch_that_failed_whole_is_stored_and_joined(bandit, fit, tmp_path):
    data = bandit.data.assign(scored=(bandit.data.subject != "s0") * 1)
    score(fit(bandit.learner, data, "map", subjects=["s0"]), 1).save(tmp_path / "s")
    others = score(fit(bandit.learner, data, "map", subjects=["s1", "s2"]), 1)
    row = dm.compare({"m": [Score.load(tmp_path / "s"), others]}).iloc[0]
    assert (row.n_subjects, row.bic) == (2, pytest.approx(others.subjects.bic.sum()))
    assert "s0" in row.message


def test_files_that_are_no_score_are_refused(scores, tmp_path):
    path = tmp_path / "score.npz"
    with pytest.raises(dm.FitError, match="no file"):
        Score.load(path)
    scores["coin"].save(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(dm.FitError, match="not a whole score"):
        Score.load(path)
    np.savez(path, record=np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8))
    with pytest.raises(dm.FitError, match="Upgrade"):
        Score.load(path)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"holdot": "future"}, "'holdout'"), ({"holdout": "past"}, "future"), ({"folds": 1}, "folds")],
)
def test_wrong_options_are_named(individual, scores, options, words):
    for given in (individual, scores["learner"]):
        with pytest.raises(dm.ConfigError, match=words):
            dm.compare({"m": given}, **options)


def test_the_settings_load_without_numpy():
    code = "import sys, dmpy_core.comparison.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_learners_beat_chance_and_guessers_do_not(bandit, fit):
    guessers = bandit.play(12, 60, seed=2, beta=0).assign(subject=lambda d: "g" + d.subject)
    data = pd.concat([bandit.play(4, 150, seed=3, beta=8), guessers])
    table = compare_subjects({"m": fit(bandit.learner, data)}, cores=1, evidence=False)
    assert table.above_chance.tolist() == [True] * 4 + [False] * 12
    np.testing.assert_allclose(table.chance, table.n_trials * np.log(0.5))
    np.testing.assert_allclose(table.pseudo_r2, 1 - table.elpd_loo / table.chance)


def test_chance_is_a_guess_among_the_options_on_offer(fit):
    def offered(left, right, beta):
        return dm.observation.softmax_over(beta * np.arange(4), among=[left, right])

    def any_option(beta):
        return dm.observation.softmax_over(beta * np.arange(4))

    data = pd.DataFrame({"subject": 1, "left": [0, 1, 2] * 4, "right": 3, "choice": 3})
    models = {
        f.__name__: dm.Model(None, f, parameters={"beta": dm.Parameter(0)})
        for f in (offered, any_option)
    }
    fits = {name: fit(model, data, "mle") for name, model in models.items()}
    assert score(fits["any_option"], 1).subjects.chance[0] == pytest.approx(12 * np.log(1 / 4))
    np.testing.assert_allclose(compare_subjects(fits, cores=1).chance, 12 * np.log(1 / 2))


def test_chance_for_ratings_is_the_subjects_own_distribution(fit):
    def predict(level):
        return level, level, 0.5

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"subject": 1, "guess": rng.normal(50, 5, 40), "choice": [0, 1] * 20})
    data["rating"] = 100 * rng.beta(8, 3, 40)
    data.loc[3, "guess"] = np.nan
    responses = {"guess": "normal", "rating": dm.Response("beta", 0, 100), "choice": "bernoulli"}
    model = dm.Model(None, predict, parameters={"level": dm.Parameter(0, 100)}, responses=responses)
    found = score(fit(model, data, "mle"), 1).subjects.iloc[0]
    guesses, beta = data.guess.dropna(), stats.beta.fit(data.rating, floc=0, fscale=100)
    expected = stats.norm.logpdf(guesses, *stats.norm.fit(guesses)).sum() - 2
    expected += stats.beta.logpdf(data.rating, *beta).sum() - 2 + 40 * np.log(0.5)
    assert (found.n_trials, found.chance) == (40, pytest.approx(expected))


def test_a_failed_fit_gives_a_failed_score(hierarchical):
    failed = score(
        replace(hierarchical, group_verdict=Verdict(Status.FAILED, "Did not converge.")), 1
    )
    assert (failed.status, failed.message, len(failed.trials)) == ("failed", "Did not converge.", 0)


def test_a_long_subjects_later_trials_are_scored_in_pieces(individual, monkeypatch):
    options = {"holdout": "future", "remedy": False, "evidence": False}
    whole = score(individual, 1, **options).trials.elpd_future
    monkeypatch.setattr(pointwise, "MOST_HELD", 20_000)
    sizes, trial_log_lik = [], pointwise.trial_log_lik

    def measured(*given):
        sizes.append((log_lik := trial_log_lik(*given)).size)
        return log_lik

    monkeypatch.setattr(pointwise, "trial_log_lik", measured)
    np.testing.assert_allclose(score(individual, 1, **options).trials.elpd_future, whole)
    assert 10_000 < max(sizes) <= 20_000
