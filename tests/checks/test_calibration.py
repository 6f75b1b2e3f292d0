import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dmpy_core as dm
from dmpy_core.checks import Calibration, true_values
from dmpy_core.checks.calibration import uniformity
from dmpy_core.inference.hierarchy import Hierarchy
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings
from dmpy_core.language.parameters import truncated
from dmpy_core.language.priors import FAMILIES

BANDIT, GO_NOGO = dm.tasks.reversal_bandit(), dm.tasks.go_nogo()
QUICK = {"cores": 1, "progress": False, "sampler": "sweeps", "draws": 100, "chains": 2}
PRIORS = [
    *("Normal(1, 2)", "StudentT(4, mu=1, sigma=2)", "Cauchy(1, 2)", "Laplace(1, 2)"),
    *("Logistic(1, 2)", "Gumbel(1, 2)", "TruncatedNormal(1, 2, lower=0, upper=3)"),
    *("Uniform(-1, 3)", "Triangular(-1, 3, 2)", "VonMises(2, 1.5)", "HalfNormal(2)"),
    *(
        "HalfStudentT(4, 2)",
        "HalfCauchy(2)",
        "LogNormal(1, 0.5)",
        "Exponential(2)",
        "Gamma(2, 0.5)",
    ),
    *("InverseGamma(3, 2)", "ChiSquared(3)", "Weibull(2, 3)", "Wald(2, 3)", "Pareto(3, 0.5)"),
    *("Beta(2, 5)", "Kumaraswamy(2, 5)", "LogitNormal(1, 0.5)"),
]


@pytest.mark.parametrize("bounds", [(), (0.6, 0.95)])
def test_scipy_and_the_samplers_agree_on_every_prior(bounds):
    assert {text.partition("(")[0] for text in PRIORS} == set(FAMILIES)
    for text in PRIORS:
        prior = truncated(text, *bounds)
        values = true_values.draw(
            prior, 300 if "VonMises" in text else 4000, np.random.default_rng(0)
        )
        edges = prior.bounds.to_natural(prior.quantile([0.1, 0.3, 0.5, 0.7, 0.9]))
        counts = np.bincount(np.searchsorted(edges, values), minlength=6)
        expected = len(values) * np.array([0.1, 0.2, 0.2, 0.2, 0.2, 0.1])
        assert stats.chisquare(counts, expected).pvalue > 0.001, text


def test_correlations_are_lkj_and_subjects_have_them():
    data = pd.DataFrame({"subject": np.arange(4000), "choice": np.arange(4000) % 2, "outcome": 1})
    data["outcome"] = data.choice
    space = prepare(dm.models.delta_rule_two_rates, data, Settings(hierarchical=True))
    hierarchy, rng = Hierarchy.of(space, correlated=True), np.random.default_rng(0)
    hypers = true_values.prior_hypers(hierarchy, 3000, rng)
    roots = hierarchy.moments_at(true_values.free_hypers(hierarchy, hypers), np.empty((0, 1)))[1]
    unit = roots / np.linalg.norm(roots, axis=2, keepdims=True)
    correlations = unit @ unit.mT
    for pair in ((1, 0), (2, 0), (2, 1)):
        # Each correlation of LKJ(2) in three dimensions is Beta(2.5, 2.5) on (-1, 1).
        assert stats.kstest(correlations[:, *pair], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 0.001
    members = true_values.group_members(space, hierarchy, hypers[:, :1], rng)[..., 0]
    np.testing.assert_allclose(np.corrcoef(members), correlations[0], atol=0.05)


def test_the_uniformity_test_has_its_size_and_sees_narrow_posteriors():
    rng = np.random.default_rng(0)
    levels = np.array([uniformity(rng.integers(10, size=60), 10) for _ in range(60)])
    assert 0.03 <= (levels < 0.2).mean() <= 0.33
    narrow = (100 * stats.norm.cdf(1.3 * rng.standard_normal(300))).astype(int)
    assert uniformity(narrow, 100) < 0.001


def test_missing_ranks_fail_the_calibration():
    ranks = pd.DataFrame({"quantity": "a", "rank": np.arange(100.0), "status": "ok"})
    assert Calibration(ranks).passed
    assert not Calibration(ranks.assign(rank=ranks["rank"].where(ranks.index % 10 > 0))).passed


@pytest.mark.parametrize(
    ("model", "task", "trials"),
    [("delta_rule", BANDIT, 100), ("delta_rule", BANDIT, 20), ("go_nogo", GO_NOGO, 60)],
)
@pytest.mark.parametrize("hierarchical", [False, True])
def test_mcmc_is_calibrated(model, task, trials, hierarchical):
    subjects, replicates = (4, 40) if hierarchical else (200, 1)
    result = dm.calibrate(
        getattr(dm.models, model), task.design(subjects, trials), task,
        replicates=replicates, hierarchical=hierarchical, **QUICK,
    )  # fmt: skip
    assert result.passed, result
    assert ("group alpha sd" in set(result.summary.quantity)) == hierarchical


WRONG_JACOBIAN = """
import dmpy_core as dm
from dmpy_core.language.parameters import Bounds

right = Bounds.log_jacobian
Bounds.log_jacobian = lambda self, free: {wrong}
task = dm.tasks.reversal_bandit()
design = task.design({subjects}, 20)
print(dm.calibrate(dm.models.delta_rule, design, task, **{options}))
"""


@pytest.mark.parametrize(
    ("subjects", "options"),
    [(200, {"replicates": 1}), (4, {"replicates": 40, "hierarchical": True})],
)
def test_a_wrong_jacobian_fails(subjects, options):
    # In a process of its own, since compiled programs would keep the right one, or the wrong one.
    code = WRONG_JACOBIAN.format(
        wrong="2 * right(self, free)", subjects=subjects, options=QUICK | options
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.startswith("Calibration failed"), result.stdout
    table = [line.split() for line in result.stdout.splitlines()[2:]]
    assert all(row[-5] == "0" for row in table), "It must fail on its ranks, not for lack of them."


def test_point_fits_cannot_be_calibrated():
    with pytest.raises(dm.ConfigError, match="'mcmc' or 'vi'"):
        dm.calibrate(dm.models.delta_rule, BANDIT.design(2, 9), BANDIT, method="map")
