"""The same data and seed give the same numbers, however the work is divided."""

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm

INDIVIDUAL = [(method, False) for method in ("mle", "map", "vi", "mcmc")]
HIERARCHICAL = [(method, True) for method in ("em", "vi", "mcmc")]


def assert_same(first, second):
    np.testing.assert_array_equal(first.positions, second.positions)
    pd.testing.assert_frame_equal(first.parameters, second.parameters, check_exact=True)
    pd.testing.assert_frame_equal(first.group, second.group, check_exact=True)


@pytest.mark.parametrize(("method", "hierarchical"), INDIVIDUAL + HIERARCHICAL)
def test_cores_and_interleaved_rows_change_nothing(fit, learner, choices, method, hierarchical):
    first = fit(learner, choices, method, hierarchical, 5, draws=200)
    mixed = choices.iloc[choices.groupby("subject").cumcount().argsort(kind="stable")]
    second = fit(learner, mixed, method, hierarchical, 5, draws=200, cores=3)
    assert_same(first, second)
    pd.testing.assert_frame_equal(first.trials(), second.trials().sort_index())
    other = fit(learner, choices, method, hierarchical, 6, draws=200)
    assert not np.array_equal(first.positions, other.positions)


@pytest.mark.parametrize("method", ["mle", "map", "vi", "mcmc"])
def test_batches_join_into_the_whole(fit, learner, choices, method):
    options = {"draws": 200, "effects": {"b": "drug"}}
    whole = fit(learner, choices, method, **options)
    batches = ["s0", ["s2", "s1"], ["s3", "s4", "s5"]]
    joined = dm.Fit.join([fit(learner, choices, method, subjects=x, **options) for x in batches])
    assert_same(whole, joined)
    pd.testing.assert_frame_equal(whole.trials(), joined.trials())
    alone = fit(learner, choices[choices.subject == "s4"], method, **options)
    np.testing.assert_array_equal(alone.positions[:, 0], whole.positions[:, 4])


def test_fits_that_do_not_belong_together_are_not_joined(fit, normal, ratings):
    def part(data, subject, **options):
        return fit(normal, data, "map", effects={"mu": "drug"}, subjects=[subject], **options)

    first = part(ratings, "s00")
    relabelled = ratings.assign(drug=pd.Categorical(ratings.drug, ["on", "off"]))
    for other in (first, part(ratings, "s01", seed=1), part(relabelled, "s01")):
        with pytest.raises(dm.FitError, match="can be joined"):
            dm.Fit.join([first, other])


@pytest.mark.parametrize("draws", [40, 1000])
def test_chains_as_jobs_give_the_same_fit(fit, coin, tosses, tmp_path, draws):
    def run(data=tosses, **options):
        return fit(coin, data, "mcmc", True, draws=draws, **options)

    for number in range(4):
        run(chain=number).save(tmp_path / f"{number}.nc")
    chains = [dm.load(tmp_path / f"{number}.nc") for number in (2, 0, 3, 1)]
    assert_same(run(), run(finished_chains=chains))
    for wrong in (chains[:3], [chains[0]] * 4):
        with pytest.raises(dm.ConfigError, match="each of the chains"):
            run(finished_chains=wrong)
    for change in ({"seed": 1}, {"data": tosses.assign(choice=1 - tosses.choice)}):
        with pytest.raises(dm.ConfigError, match="other data or other settings"):
            run(finished_chains=chains, **change)


def test_the_option_engine_is_still_taken(fit, coin, tosses):
    data = tosses[tosses.subject < 3].assign(choice=np.resize([1, 1, 0], 24))
    table = fit(coin, data, "mle", engine="scan", starts=8).parameters
    np.testing.assert_allclose(table.estimate, data.groupby("subject").choice.mean(), atol=1e-5)
