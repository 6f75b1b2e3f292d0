import io

import numpy as np
import pandas as pd
import pytest

import dmpy_core as dm
from dmpy_core.checks import Recovery, RecoverySettings, recover, recover_once, simulated_studies

pytestmark = pytest.mark.filterwarnings("ignore::dmpy_core.inference.fitting.FitWarning")
TASK = dm.tasks.reversal_bandit()
DELTA = dm.models.delta_rule.replace(reset_on=["run"])
MODELS = {"delta": DELTA, "random": dm.models.biased_random}
QUIET = {"cores": 1, "progress": False}
LEARNERS = {"alpha": "Beta(3, 4)", "beta": "Gamma(10, 2)"}


@pytest.fixture(scope="module")
def study():
    design = TASK.design(10, 40, runs=2)
    design = design.assign(arm=np.where(design.subject < "sub-06", "a", "b"), drug=design.run - 1)
    data = dm.simulate(DELTA, design, {"alpha": 0.4, "beta": 4}, TASK)
    data.loc[::17, ["choice", "outcome"]] = np.nan
    return data


def test_a_coin_is_recovered_as_theory_says():
    coin = dm.Model(None, lambda p: p, parameters={"p": dm.Parameter(0, 1)})
    result = dm.parameter_recovery(
        coin, subjects=200, trials=[4, 30], replicates=2, fit_options={"draws": 200}, **QUIET
    )
    # With a uniform prior the posterior mean has r^2 = n / (n + 2) and MSE = 1 / (6 (n + 2)).
    table, n = result.parameters, np.array([4, 30])
    np.testing.assert_allclose(table.correlation, np.sqrt(n / (n + 2)), atol=0.04)
    np.testing.assert_allclose(table.rmse, np.sqrt(1 / (6 * (n + 2))), rtol=0.1)
    np.testing.assert_allclose(table.coverage, 0.95, atol=0.035)
    np.testing.assert_allclose(table.bias, 0, atol=0.025)


def test_parameters_that_only_add_up_trade_off():
    normal = dm.Parameter(prior="Normal(0, 1)")
    model = dm.Model(
        None, lambda a, b: a + b, parameters={"a": normal, "b": normal, "y_sd": 0.1},
        responses={"y": "normal"},
    )  # fmt: skip
    result = dm.parameter_recovery(
        model, subjects=60, trials=20, method="map", replicates=2, **QUIET
    )
    row = result.trade_offs.set_index(["parameter", "other"]).loc["a", "b"]
    assert row.errors < -0.99 < 0.99 < row.estimates
    assert abs(row.true_values) < 0.3


def test_jobs_saved_and_joined_give_the_one_call():
    settings = RecoverySettings(subjects=6, trials=[30, 60], replicates=2, method="map")
    whole = recover(MODELS, None, TASK, settings, seed=5, **QUIET)
    jobs = settings.jobs(MODELS)
    parts = [recover_once(MODELS, job, None, TASK, settings, seed=5, cores=1) for job in jobs[::-1]]

    def saved(name):
        texts = [getattr(part, name).to_csv(sep="\t", index=False) for part in parts[::-1]]
        return pd.concat(pd.read_csv(io.StringIO(text), sep="\t") for text in texts)

    joined = Recovery(saved("estimates"), saved("selections"))
    for name in ("estimates", "parameters", "trade_offs", "confusion", "failures"):
        pd.testing.assert_frame_equal(getattr(joined, name), getattr(whole, name))


@pytest.mark.parametrize("method", ["map", "mcmc"])
def test_distinct_models_are_told_apart(method):
    result = dm.model_recovery(
        MODELS, task=TASK, subjects=8, trials=80, replicates=2, method=method,
        values=LEARNERS, fit_options={"draws": 100}, **QUIET,
    )  # fmt: skip
    np.testing.assert_array_equal(result.matrix(), np.eye(2))
    assert (np.diag(result.matrix(unit="subject")) > 0.7).all()


def test_confusion_and_inversion_by_hand():
    picks = {"a": "aaab", "b": "abb-"}
    rows = [
        {"model": model, "replicate": i, "fitted": fitted, "picked": pick == fitted}
        | {"status": "failed" if pick == "-" else "ok", "subjects": 1, "trials": 9}
        for model in picks
        for i, pick in enumerate(picks[model])
        for fitted in "ab"
    ]
    result = Recovery(pd.DataFrame(), pd.DataFrame(rows))
    np.testing.assert_allclose(result.matrix(), [[0.75, 0.25], [0.25, 0.5]])
    np.testing.assert_allclose(result.matrix("inversion"), [[0.75, 1 / 3], [0.25, 2 / 3]])
    assert result.confusion.query("unit == 'study'").undecided.tolist() == [0, 0, 1, 1]
    assert len(result.failures) == 2


def test_differences_between_studies_do_not_count_as_recovery_of_subjects():
    rows = pd.DataFrame({"replicate": [1, 1, 1, 2, 2, 2], "true": [1, 2, 3, 11, 12, 13]})
    rows = rows.assign(estimate=[3, 2, 1, 13, 12, 11], subjects=3, trials=9, unit="subject")
    assert Recovery(rows, pd.DataFrame()).parameters.correlation.item() == pytest.approx(-1)


def test_a_fit_lends_its_design_its_values_and_its_method(study, monkeypatch):
    fit, seen = dm.fit(DELTA, study, "map", **QUIET), []

    def spy(model, data, **options):
        seen.append((data, options["method"]))
        return dm.fit(model, data, **options)

    monkeypatch.setattr(simulated_studies, "fit", spy)
    result = dm.parameter_recovery(fit, task=TASK, replicates=1, **QUIET)
    assert (abs(result.estimates["true"] - fit.parameters.estimate) < 4 * fit.parameters.sd).all()
    ((data, method),) = seen
    assert method == "map"
    assert data.choice.isna().equals(study.choice.isna())
    assert not data.choice.equals(study.choice)
    dm.parameter_recovery(fit, task=TASK, replicates=1, subjects=25, trials=10, **QUIET)
    assert seen[-1][0].groupby("subject").size().tolist() == [20] * 25


def test_set_effects_are_simulated_and_found_on_a_larger_study(study):
    fit = dm.fit(
        DELTA, study, hierarchical=True, effects={"alpha": "arm + drug"}, draws=100, **QUIET
    )
    effects = {"mean": 0, "sd": 0.3, "arm[T.b]": 1.5, "drug": -1, "sd(drug)": 0.2}
    result = dm.parameter_recovery(
        fit, task=TASK, subjects=40, replicates=3, group_values={"alpha": effects}, **QUIET
    )
    rows = result.estimates.query("parameter == 'alpha' and scale == 'logit'")
    assert rows.groupby("term")["true"].mean().to_dict() == pytest.approx(effects)
    table = result.parameters.query("scale == 'logit'").set_index("term").loc[["arm[T.b]", "drug"]]
    assert (table.excludes_zero == 1).all()
    assert (table.bias.abs() < 0.35).all()


def test_failed_fits_are_counted(monkeypatch):
    def fails_for_delta(model, data, **options):
        if model.name == "delta_rule":
            raise dm.FitError("No luck.")
        return dm.fit(model, data, **options)

    monkeypatch.setattr(simulated_studies, "fit", fails_for_delta)
    result = dm.model_recovery(
        MODELS, task=TASK, subjects=4, trials=20, replicates=2, method="map", **QUIET
    )
    table = result.parameters.set_index("parameter")
    assert (table.failed["alpha"], table.n["alpha"], table.n["bias"]) == (8, 0, 8)
    assert result.confusion.query("fitted == 'delta'").failed.tolist() == [2] * 4
    assert result.failures.message.tolist() == ["No luck."] * 4


def test_default_priors_follow_the_points_of_a_task_before_any_data():
    task = dm.tasks.stationary_bandit(means=[40, 60], sd=10)
    result = dm.parameter_recovery(
        DELTA, task=task, subjects=40, trials=30, replicates=1, method="map", **QUIET
    )
    assert result.estimates.query("parameter == 'beta'")["true"].median() < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": []}, "no design to simulate"),
        ({"task": None}, "Give a ready `task`"),
        ({"values": {"alfa": 0.2}}, "Did you mean 'alpha'"),
        ({"values": {"alpha": 2}}, "outside its bounds"),
        ({"group_values": {"alpha": {"mean": 0}}}, "needs true values from a hierarchy"),
        ({"group_values": {"alpha": {"men": 0}}, "hierarchical": True}, "Did you mean 'mean'"),
        ({"truth": "fit"}, "not fitted"),
        ({"design": TASK.design(3, 10)}, "longest has 10"),
        ({"fit_options": {"draw": 1}}, "Did you mean 'draws'"),
    ],
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(dm.DmpyError, match=message):
        dm.parameter_recovery(DELTA, **{"task": TASK, "subjects": 3, "trials": 20} | options)


def test_a_subject_on_whom_the_model_breaks_down_is_drawn_afresh():
    model = dm.Model(None, lambda p: np.sqrt(p), parameters={"p": dm.Parameter(-0.5, 1)})
    result = dm.parameter_recovery(
        model, subjects=50, trials=200, replicates=1, method="map", **QUIET
    )
    assert result.estimates["true"].min() >= 0
    assert result.parameters.correlation.item() > 0.95
    assert result.parameters.n.item() == 50
