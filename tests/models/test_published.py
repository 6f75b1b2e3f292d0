"""The built-ins on other people's data, against other people's answers."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

import dmpy_core as dm


def test_hgf_trajectory(reference):
    answer = pd.read_csv(reference / "answers/hgf_binary_3level.csv")
    data = pd.DataFrame({"subject": "s1", "outcome": answer["mu1"], "choice": answer["response"]})
    values = {"omega2": -2.5, "omega3": -6, "beta": 1}
    model = dm.models.hgf_three_level.replace(states={"pi2": 1})
    table = dm.evaluate(model, data, values, engine="kernel")
    ours = {
        "mu2": table["mu2_next"], "mu3": table["mu3_next"], "muhat1": table["v"],
        "sa2": table["uncertainty"] ** 2, "sa3": 1 / table["pi3_next"], "da1": table["pe"],
        "da2": table["volatility_pe"], "epsi2": table["weighted_pe"],
    }  # fmt: skip
    for name, column in ours.items():
        assert_allclose(column, answer[name], rtol=0, atol=1e-4, err_msg=name)


def wurm():
    def learn(o, t, pair, yoked, choice, q, last, alpha_learnable, alpha_yoked):
        pe = o - q[pair, choice]
        q[pair, choice] += (alpha_yoked if yoked else alpha_learnable) * pe
        last[pair] = choice
        return q, last, pe

    def choose(q, last, pair, beta, perseveration):
        values = np.array([q[pair, 0], q[pair, 1], -10])
        repeats = np.arange(3) == last[pair]
        return dm.observation.softmax_over(beta * values + perseveration * repeats)

    rate = dm.Parameter(0, 1)
    weights = {"beta": dm.Parameter(0), "perseveration": dm.Parameter()}
    return dm.Model(
        learn,
        choose,
        states={"q": np.zeros((4, 2)), "last": [-1] * 4},
        parameters={"alpha_learnable": rate, "alpha_yoked": rate, **weights},
        reset_on=["block"],
    )


def test_wurm_log_likelihoods(reference):
    answer = pd.read_csv(reference / "answers/wurm2021_fits.tsv", sep="\t", dtype={"subject": str})
    answer = answer.set_index("subject")
    data = dm.read_data(
        reference / "data/wurm2021/trials_converted.csv",
        columns={"choice": "dec", "outcome": "rew", "pair": "seq"},
        recode={"choice": {0: 0, 1: 1, 2: None}, "pair": {1: 0, 2: 1, 3: 2, 4: 3}},
    )
    data = data[data["subject"].isin(answer.index)]
    table = dm.evaluate(wurm(), data, answer.drop(columns="log_lik"), engine="kernel")
    totals = table.groupby("subject")["log_lik"].sum()
    assert_allclose(totals[answer.index], answer["log_lik"], rtol=0, atol=1e-9)
    assert len(inspect.getsourcelines(wurm)[0]) < 25


def test_probabilistic_selection_gives_the_authors_prediction_errors(reference):
    letters = dict(zip("ABCDEF", range(6), strict=True))
    data = dm.read_data(
        reference / "data/ds002543",
        task="RLlearningphase",
        columns={"choice": "Choice", "outcome": "Balance"},
        recode={"choice": letters, "outcome": {1: 1, -1: 0, 0: None}},
    )
    data = data.assign(
        left=data["Pair"].str[0].map(letters), right=data["Pair"].str[1].map(letters)
    )
    names = {"alpha_gain": "alpha_pos", "alpha_loss": "alpha_neg", "Beta_Q": "beta"}
    values = data.groupby("subject")[list(names)].first().rename(columns=names)
    table = dm.evaluate(dm.models.probabilistic_selection.replace(reset_on=[]), data, values)
    answered = table.dropna(subset="choice")
    assert_allclose(answered["pe"], answered["RPE"], rtol=0, atol=1e-3)
    assert_allclose(answered["chosen_value"], answered["Q_chosen"], rtol=0, atol=1e-3)
    assert table["log_lik"].sum() == pytest.approx(-6569.52, abs=0.01)


def documented_configs():
    page = (Path(__file__).parents[2] / "docs/built-in-models.md").read_text()
    configs = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    by_file = {Path(c["data"]["path"]).stem: c for c in configs if "data" in c}
    return {name.partition("_")[0]: c for name, c in by_file.items() if "_exampleData" in name}


HBAYESDM = documented_configs()


def read_hbayesdm(reference, task):
    settings = dict(HBAYESDM[task]["data"])
    return dm.read_data(reference / "data/hbayesdm" / Path(settings.pop("path")).name, **settings)


def test_the_manual_has_a_config_for_each_hbayesdm_task_that_has_a_built_in_model():
    tasks = {"bandit2arm", "bandit4arm2", "prl", "gng", "pst", "igt", "ts", "dd", "ra"}
    assert HBAYESDM.keys() == tasks


@pytest.mark.parametrize("task", HBAYESDM)
def test_hbayesdm_files_are_fitted_well_above_chance(reference, task):
    data = read_hbayesdm(reference, task)
    for name in HBAYESDM[task]["models"].values():
        model = dm.models.catalogue()[name]
        table = dm.fit(model, data, method="map", seed=0).trials()
        chance = -sum(np.log(data[response].nunique()) for response in model.responses)
        assert table["log_lik"].notna().all()
        assert table["log_lik"].mean() > chance + 0.03, name


def test_hbayesdms_go_nogo_result(reference):
    data = read_hbayesdm(reference, "gng")
    fits = {
        label: dm.fit(dm.models.catalogue()[name], data, hierarchical=True, seed=0, cores=1)
        for label, name in HBAYESDM["gng"]["models"].items()
    }
    assert dm.compare(fits).set_index("model")["elpd_loo"].idxmax() == "m4"
    group = fits["m1"].group.query("term == 'mean' and scale == 'natural'").set_index("parameter")
    for name, (mean, sd) in {
        "lapse": (0.03, 0.02),
        "alpha": (0.15, 0.02),
        "rho": (5.97, 0.72),
    }.items():
        assert group.loc[name, "estimate"] == pytest.approx(mean, abs=sd), name


def test_a_continuous_response_fits_ds003772(reference):
    columns = {"outcome": "current outcome", "estimate": "current prediction"}
    data = dm.read_data(reference / "data/ds003772", columns=columns)
    model = dm.models.delta_rule_continuous.replace(reset_on=["run"])
    fit = dm.fit(model, data, method="mle", seed=0)
    found = fit.parameters.pivot(index="subject", columns="parameter", values="estimate")

    def squared_error(alpha, trials):
        errors = []
        for _, run in trials.groupby("run"):
            estimate, outcome = run["estimate"].to_numpy(float), run["outcome"].to_numpy(float)
            after, _ = lfilter([alpha], [1, alpha - 1], outcome, zi=[(1 - alpha) * estimate[0]])
            errors.extend(estimate[1:] - after[:-1])
        return np.nanmean(np.square(errors))

    for subject, trials in data.groupby("subject"):
        best = minimize_scalar(squared_error, bounds=(0, 1), args=(trials,))
        assert found.loc[subject, "alpha"] == pytest.approx(best.x, abs=1e-3)
        assert found.loc[subject, "estimate_sd"] == pytest.approx(np.sqrt(best.fun), rel=1e-3)


def test_a_sampled_hgf_leaves_no_gaps_in_its_regressors(reference):
    recode = {"choice": {1: 0, 2: 1}, "outcome": {-1: 0, 1: 1}}
    data = dm.read_data(reference / "data/hbayesdm/prl_exampleData.txt", recode=recode)
    table = dm.fit(dm.models.hgf_bandit, data, seed=0, cores=1).trials()
    outputs = ["pe", "weighted_pe", "volatility_pe", "uncertainty", "mu2", "mu3"]
    assert np.isfinite(table[outputs]).all(axis=None)
