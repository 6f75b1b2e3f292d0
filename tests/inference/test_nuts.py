"""NUTS and the PyMC model. Each test compiles, so there are few."""

import gc
import weakref
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import dmpy_core as dm
from dmpy_core.support.status import Status, Verdict


def assert_agree(first, second):
    np.testing.assert_allclose((first.estimate - second.estimate) / first.sd, 0, atol=0.2)
    np.testing.assert_allclose(first.sd, second.sd, rtol=0.2)


def test_nuts_agrees_on_a_hierarchy_and_takes_over(fit, normal, ratings, monkeypatch):
    model = normal.replace(parameters={"y_sd": dm.Parameter(0, shared=True)})
    options = {"effects": {"mu": "group + drug"}, "correlated": True}
    nuts, default = (
        fit(model, ratings, "mcmc", True, sampler=x, **options) for x in ("nuts", "auto")
    )
    assert nuts.notes["sampler"] == "nuts"
    assert_agree(default.group, nuts.group)
    assert_agree(default.parameters, nuts.parameters)

    failed = Verdict(Status.FAILED, "Did not converge.")
    stuck = replace(default, summary=replace(default.summary, r_hat=1.2), group_verdict=failed)
    monkeypatch.setattr("dmpy_core.inference.fitting.sample_hierarchy", lambda *_: stuck)
    monkeypatch.setattr("dmpy_core.inference.mcmc.nuts.sample_nuts", lambda *_: nuts)
    assert fit(model, ratings, "mcmc", True, sampler="auto", **options).notes == nuts.notes
    assert fit(model, ratings, "mcmc", True, sampler="sweeps", **options).status == "failed"
    # NUTS does not overrule chains that went where it did not.
    stuck = replace(stuck, positions=stuck.positions + 10)
    assert fit(model, ratings, "mcmc", True, sampler="auto", **options).status == "failed"


def test_nuts_agrees_on_individuals_and_takes_over_from_failed_sweeps(
    fit, learner, choices, monkeypatch
):
    data = choices[choices.subject < "s3"]
    default, nuts = fit(learner, data), fit(learner, data, sampler="nuts")
    assert_agree(default.parameters, nuts.parameters)

    def with_a_failure(*arguments):
        return replace(default, verdicts={1: Verdict(Status.FAILED, "Did not converge.")})

    monkeypatch.setattr("dmpy_core.inference.fitting.sample_individuals", with_a_failure)
    rescued = fit(learner, data, sampler="auto")
    assert rescued.status == "ok"
    np.testing.assert_array_equal(rescued.positions[:, 1], nuts.positions[:, 1])
    np.testing.assert_array_equal(rescued.positions[:, [0, 2]], default.positions[:, [0, 2]])


def test_the_pymc_model_has_the_density_written_by_hand(coin):
    data = pd.DataFrame({"subject": [1, 1, 1, 2, 2], "choice": [1, 1, 0, 0, 0]})
    model = dm.pymc_model(coin, data, hierarchical=True)
    mean, spread, scores = 0.3, 0.8, np.array([0.5, -1.2])
    names = [variable.name for variable in model.value_vars]
    point = dict(zip(names, [mean, np.log(spread), scores], strict=True))
    p = expit(mean + spread * scores)
    prior = stats.norm.logpdf(mean, 0, 1.5) + stats.halfnorm.logpdf(spread) + np.log(spread)
    log_lik = np.log(p[0] ** 2 * (1 - p[0]) * (1 - p[1]) ** 2)
    expected = prior + stats.norm.logpdf(scores).sum() + log_lik
    log_density = model.compile_logp()
    assert log_density(point) == pytest.approx(expected)

    # The compiled function holds addresses: of memory that must stay, and in this process only.
    blocks = weakref.ref(model.dmpy_memory[0])
    del model
    gc.collect()
    assert blocks() is not None
    assert log_density(point) == pytest.approx(expected)
    with pytest.raises(dm.ConfigError, match="another process"):
        cloudpickle.dumps(log_density)
