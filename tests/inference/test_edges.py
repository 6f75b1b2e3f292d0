"""Failures, empty subjects, wrong arguments, and what a fit offers afterwards."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.inference.fitting import FitWarning

INDIVIDUAL = [(method, False) for method in ("mle", "map", "vi", "mcmc")]
HIERARCHICAL = [(method, True) for method in ("em", "vi", "mcmc")]
EVERY = pytest.mark.parametrize(("method", "hierarchical"), INDIVIDUAL + HIERARCHICAL)


@pytest.fixture(scope="module")
def gated(coin):
    """The model, and data in which subject 1 makes a choice that it rules out."""

    def gate(p, is_open):
        return p * is_open

    data = pd.DataFrame({"subject": np.arange(30) // 10, "choice": [0, 1] * 15, "is_open": 1})
    data.loc[13, "is_open"] = 0
    return coin.replace(observation=gate), data


@pytest.mark.parametrize("method", ["mle", "map", "vi", "mcmc"])
@pytest.mark.parametrize("fixed", [{}, {"p": 0.5}])
def test_one_impossible_subject_does_not_stop_the_others(gated, method, fixed, tmp_path):
    model, data = gated[0].replace(parameters=fixed), gated[1]
    with pytest.warns(FitWarning, match="subject 1, trial 4"):
        result = dm.fit(model, data, method, cores=1)
    assert list(result.subjects.status == "failed") == [False, True, False]
    assert result.parameters.query("subject == 1").estimate.isna().all()
    assert set(result.trials().subject) == set(result.simulate().subject) == {0, 2}
    result.save(tmp_path / "fit.nc")
    assert repr(dm.load(tmp_path / "fit.nc")) == repr(result)


@EVERY
def test_an_impossible_likelihood_names_its_place(fit, gated, method, hierarchical):
    model, data = gated
    with pytest.raises(dm.FitError, match=r"-inf at subject 1, trial 4 .* with p = "):
        fit(model, data if hierarchical else data[data.subject == 1], method, hierarchical)


@pytest.mark.parametrize("method", ["mle", "vi", "mcmc"])
def test_a_batch_that_fails_whole_is_kept_for_joining(fit, gated, method):
    failed, good = (fit(*gated, method, subjects=batch) for batch in ([1], [0, 2]))
    assert "Status: failed" in repr(failed)
    with pytest.raises(dm.FitError, match="subject 1, trial 4"):
        failed.trials()
    assert list(dm.Fit.join([failed, good]).usable) == [1, 2]


@EVERY
def test_values_with_no_likelihood_are_never_kept(fit, normal, method, hierarchical):
    def root(mu):
        return np.sqrt(mu)

    y = np.random.default_rng(0).normal(0.8, 1, 40)
    data = pd.DataFrame({"subject": np.arange(40) // 10, "y": y})
    result = fit(normal.replace(observation=root), data, method, hierarchical, draws=200)
    assert (result.draws > 0).all()
    assert np.isfinite(result.trials().log_lik).all()
    assert method != "vi" or result.status == "flagged"


@EVERY
def test_a_subject_with_no_scored_trial(fit, normal, ratings, row, method, hierarchical):
    data = ratings.assign(y=ratings.y.mask(ratings.subject == "s03"))
    result = fit(normal, data, method, hierarchical)
    others = result.subjects.drop(3)
    assert result.subjects.status[3] == ("flagged" if hierarchical else "failed")
    assert "No trial could be scored" in result.message
    assert (others.status == "ok").all()
    if hierarchical:
        own, mean = result.parameters.iloc[3], row(result, "mu", "mean")
        assert own.estimate == pytest.approx(mean.estimate, abs=0.08)
        assert own.sd == pytest.approx(np.hypot(mean.sd, row(result, "mu", "sd").estimate), rel=0.1)


@EVERY
def test_no_free_parameter(fit, coin, tosses, method, hierarchical, tmp_path):
    fit(coin.replace(parameters={"p": 0.5}), tosses, method, hierarchical).save(tmp_path / "f.nc")
    result = dm.load(tmp_path / "f.nc")
    assert result.status == "ok"
    assert result.parameters.empty
    assert result.group.empty
    assert "No free parameters" in repr(result)
    for values in ("subject", "group"):
        assert result.trials(values).log_lik.sum() == pytest.approx(240 * np.log(0.5))
    assert method != "em" or result.notes["ibic"] == pytest.approx(-480 * np.log(0.5))


@EVERY
def test_one_subject(fit, normal, method, hierarchical):
    data = pd.DataFrame({"subject": "only", "y": np.resize([0.0, 2.0], 400)})
    result = fit(normal, data, method, hierarchical)
    assert result.parameters.estimate[0] == pytest.approx(1, abs=0.01)
    assert result.parameters.sd[0] == pytest.approx(0.05, rel=0.1)
    assert "1 subject, 400 scored trials" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mcmcc"}, "Did you mean 'mcmc'"),
        ({"method": "mle", "hierarchical": True}, "hierarchical fits take mcmc, vi, em"),
        ({"hierarchical": "no"}, "True or False"),
        ({"chians": 2}, "Did you mean 'chains'"),
        ({"draws": 0.5}, "whole number"),
        ({"seed": -1}, "whole number"),
        ({"cores": -1}, "whole number"),
        ({"engine": "gpu"}, "'gpu'"),
        ({"sampler": "gibbs"}, "'nuts'"),
        ({"correlated": True}, "hierarchical=True"),
        ({"subjects": ["s99"]}, "s99, not in the data"),
        ({"subjects": []}, "nobody"),
        ({"chain": 0}, "hierarchical mcmc only"),
        ({"chain": 4, "hierarchical": True}, "from 0 to 3"),
    ],
)
def test_wrong_arguments_say_why(fit, normal, ratings, options, message):
    with pytest.raises(dm.DmpyError, match=message):
        fit(normal, ratings, **options)


def test_data_with_nothing_to_score_are_refused(fit, normal, ratings):
    with pytest.raises(dm.DataError, match="No trial can be scored"):
        fit(normal, ratings.assign(scored=0))


def test_a_shared_parameter_needs_a_hierarchy(fit, normal, ratings):
    with pytest.raises(dm.ConfigError, match="shared by all subjects"):
        fit(normal.replace(parameters={"mu": dm.Parameter(shared=True)}), ratings)


def test_a_short_run_is_marked_in_every_table(fit, normal, ratings):
    result = fit(normal, ratings, "mcmc", True, draws=40, max_sweeps=40)
    assert result.status != "ok"
    assert set(result.parameters.status) == set(result.group.status) == {result.status}


def test_later_edits_to_the_data_leave_a_fit_alone(fit, normal, ratings):
    data = ratings.copy()
    result = fit(normal, data, "mle")
    data.loc[0, "y"] = 99
    pd.testing.assert_frame_equal(result.data, ratings)


@pytest.mark.parametrize("method", ["em", "mcmc"])
def test_trials_at_the_groups_values(fit, normal, ratings, row, method):
    result = fit(normal, ratings, method, True, effects={"mu": "group"})
    expected = row(result, "mu", "mean").estimate
    np.testing.assert_allclose(result.trials("group").prediction, expected, atol=0.02)


def test_simulating_from_a_fit(fit, learner, choices):
    result = fit(learner, choices, "vi")
    medians = result.parameters.pivot(index="subject", columns="parameter", values="median")
    expected = dm.simulate(learner, choices, medians, seed=3)
    pd.testing.assert_frame_equal(result.simulate(seed=3), expected)
    drawn = result.simulate(choices[choices.subject == "s2"], draw=7)
    np.testing.assert_allclose(drawn.b, np.exp(result.draws[1, 2, 7]))
    with pytest.raises(dm.ConfigError, match="from 0 to 3999"):
        result.simulate(draw=4000)


def test_simulating_with_conditions(fit, coin):
    data = pd.DataFrame({"subject": 1, "drug": ["off", "on"] * 2000})
    data["choice"] = (np.arange(4000) // 2 % 10 < np.tile([2, 9], 2000)).astype(int)
    again = fit(coin, data, "mle", effects={"p": "drug"}).simulate()
    np.testing.assert_allclose(again.groupby("drug").choice.mean(), [0.2, 0.9], atol=0.03)
