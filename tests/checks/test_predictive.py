import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dmpy_core as dm
from dmpy_core.checks import CheckSettings, check_definitions
from dmpy_core.checks.replicates import scored_rows
from dmpy_core.checks.statistics import Statistics
from dmpy_core.inference.preparation.space import prepare
from dmpy_core.inference.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::dmpy_core.inference.fitting.FitWarning")
TASK = dm.tasks.reversal_bandit()
DELTA = dm.models.delta_rule.replace(reset_on=["run"], options=2)
FIXED = DELTA.replace(parameters={"alpha": 0.5, "beta": 3})
NAN = np.nan


def fit(model, data, method="map", **options):
    return dm.fit(model, data, method, cores=1, progress=False, **options)


def rows(table, statistic, mode="one step ahead", group="all", condition="all"):
    is_wanted = (table.statistic == statistic) & (table["mode"] == mode)
    return table[is_wanted & (table.group == group) & (table.condition == condition)]


def observed(model, data, **options):
    space = prepare(model, data, Settings())
    settings = check_definitions([space.traced], data, CheckSettings(**options))
    statistics = Statistics(space.traced, space.trials, scored_rows(space), settings, {})
    return {key.statistic: x[0, 0] for key, x in statistics.of({}, False, []).items()}


@pytest.fixture(scope="module")
def study():
    design = TASK.design(12, 40, runs=2)
    design = design.assign(
        arm=np.where(design.subject < "sub-07", "a", "b"),
        drug=np.where(design.run == 1, "off", "on"),
    )
    data = dm.simulate(DELTA, design, {"alpha": 0.4, "beta": 4}, TASK)
    data.loc[::17, ["choice", "outcome"]] = NAN
    return data


@pytest.fixture(scope="module")
def fitted(study):
    return fit(DELTA, study, "mcmc", hierarchical=True, effects={"alpha": "arm + drug"}, draws=100)


trial = st.tuples(*(st.sampled_from(x) for x in ([0, 1, NAN], [0, 1, NAN], [0, 1], [1, 2], "ab")))


@given(st.lists(trial, min_size=2, max_size=40))
def test_rates_and_curves_match_plain_python(trials):
    start = [(0, 0, 0, 1, "a"), (1, 1, 1, 1, "a")]
    data = pd.DataFrame(start + trials, columns=["choice", "outcome", "cue", "run", "subject"])
    data = data.sort_values("run", kind="stable")
    past, stays, shifts, curve = {}, {}, {}, {}
    for row in data.itertuples():
        earlier = past.setdefault((row.subject, row.run, row.cue), [])
        seen = [(c, o) for c, o in earlier[-10:] if c == c and o == o]
        if row.choice == row.choice:
            lead = sum((2 * o - 1) * (1 if c == row.choice else -1) for c, o in seen)
            points = curve.setdefault(len(earlier), {})
            points.setdefault(row.subject, []).append((np.sign(lead) + 1) / 2)
            if earlier and not np.isnan(earlier[-1]).any():
                choice, won = earlier[-1]
                hits = (stays if won else shifts).setdefault(row.subject, [])
                hits.append((row.choice == choice) == won)
        earlier.append((row.choice, row.outcome))

    def mean(by_subject):
        return np.mean([np.mean(x) for x in by_subject.values()]) if by_subject else NAN

    found = observed(FIXED, data, stimulus=["cue"], bins=100)
    np.testing.assert_allclose(found["win_stay"], mean(stays))
    np.testing.assert_allclose(found["lose_shift"], mean(shifts))
    np.testing.assert_allclose(found["learning_curve"], [mean(curve[t]) for t in sorted(curve)])


@pytest.mark.parametrize("codes", [(-1, 1), (0, 100), (5, 10), (-10, 0)])
def test_the_coding_of_outcomes_changes_no_rate(study, codes):
    recoded = study.assign(outcome=study.outcome.map(dict(enumerate(codes))))
    for name in ("win_stay", "lose_shift"):
        assert observed(FIXED, recoded)[name] == observed(FIXED, study)[name]


def test_an_avoided_loss_is_a_win_for_its_cue():
    data = pd.DataFrame(
        {
            "cue": [0, 2] * 5,
            "choice": [1, 0, 1, 0, 0, 1, 0, 1, 0, 0],
            "outcome": [1, 0, 0, -1, 0, 0, 1, 0, 1, -1],
        }
    ).assign(subject="a")
    found = observed(dm.models.go_nogo, data)
    # Cue 0: win-stay, lose-shift, lose-stay, win-stay.
    # Cue 2: win-stay, lose-shift, win-stay, win-shift.
    np.testing.assert_allclose([found["win_stay"], found["lose_shift"]], [[4 / 5], [2 / 3]])


def test_an_outcome_that_is_the_answer_wins_when_it_is_matched():
    data = pd.DataFrame({"subject": "a", "choice": [0, 0, 1, 1, 1], "outcome": [0, 1, 1, 0, 0]})
    found = observed(dm.models.rescorla_wagner, data)
    assert found["learning_curve"].tolist() == [1, 0, 1, 0, 0]
    assert (found["win_stay"], found["lose_shift"]) == (1, 0.5)


def test_a_pair_is_the_same_stimulus_whichever_side_each_is_on():
    data = pd.DataFrame({"left": [0, 2, 1, 3] * 6, "right": [1, 3, 0, 2] * 6, "subject": "a"})
    data = data.assign(choice=[0, 2] * 12, outcome=[1, 0] * 12)
    found = observed(dm.models.probabilistic_selection, data)
    assert len(found["learning_curve"]) == 12
    assert (found["win_stay"], found["lose_shift"]) == (1, 0)


def test_one_step_ahead_is_the_mean_prediction_after_the_recorded_history(study):
    table = dm.predictive_checks(fit(FIXED, study), prior=False, draws=1000, bins=40)
    trials = dm.evaluate(FIXED, study, {})
    chance = trials.get("prediction_1", trials.get("prediction")).where(study.choice.notna())
    before = study.groupby(["subject", "run"])[["choice", "outcome"]].shift()
    stay = chance.where(before.choice == 1, 1 - chance).where(before.outcome == 1)
    expected = stay.groupby(study.subject).mean().mean()
    assert rows(table, "win_stay")["mean"].item() == pytest.approx(expected, abs=0.003)
    right = chance.where(study.probability_1 > 0.5, 1 - chance)
    curve = right.groupby([study.trial, study.subject]).mean().groupby("trial").mean()
    np.testing.assert_allclose(rows(table, "learning_curve")["mean"], curve, atol=0.012)
    (skipped,) = table[table["mode"] == "closed loop"].itertuples()
    assert skipped.status == "skipped"
    assert "Give a `task`" in skipped.message


def test_the_interval_and_tail_are_the_binomial_ones_for_a_coin():
    from scipy.stats import binom

    coin = dm.Model(None, lambda p: p, parameters={"p": 0.5})
    data = pd.DataFrame({"subject": "a", "choice": [1] * 58 + [0] * 42})
    row = rows(dm.predictive_checks(fit(coin, data), draws=4000, bins=1), "response_curve").iloc[0]
    assert (row.lower, row.upper) == pytest.approx((0.4, 0.6), abs=0.011)
    assert row.tail_probability == pytest.approx(2 * binom.sf(57, 100, 0.5), abs=0.025)


def test_the_right_model_passes_by_group_and_condition_and_a_wrong_one_fails(study, fitted):
    wrong = fit(dm.models.biased_random, study)
    table = dm.predictive_checks({"right": fitted, "wrong": wrong}, TASK, draws=60)
    right = table.query("model == 'right' and source == 'posterior'")
    assert set(right.group) == {"all", "arm=a", "arm=b"}
    assert set(right.condition) == {"all", "drug=off", "drug=on"}
    for _, part in right.groupby("mode"):
        assert part.observed.between(part.lower, part.upper).mean() > 0.88
    misfit = table.query("model == 'wrong' and source == 'estimate'")
    for mode in ("one step ahead", "closed loop"):
        row = rows(misfit, "win_stay", mode).iloc[0]
        assert row.observed == rows(right, "win_stay").observed.item() > row.upper
    cell = study.query("arm == 'b' and drug == 'on'")
    found = rows(right, "win_stay", group="arm=b", condition="drug=on").iloc[0]
    assert (found.observed, found.subjects) == (pytest.approx(observed(FIXED, cell)["win_stay"]), 6)


def test_a_job_per_model_gives_the_numbers_of_one_call(study):
    fits = {"delta_rule": fit(DELTA, study), "biased_random": fit(dm.models.biased_random, study)}
    settings = check_definitions([f.traced for f in fits.values()], study, CheckSettings(draws=20))
    parts = [dm.predictive_checks(each, TASK, settings, seed=3) for each in fits.values()]
    whole = dm.predictive_checks(fits, TASK, draws=20, seed=3)
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), whole)
    assert not whole.equals(dm.predictive_checks(fits, TASK, draws=20, seed=4))


def test_the_order_of_subjects_rows_changes_nothing(study):
    mixed = study.sort_values(["run", "trial"], kind="stable")
    tables = [dm.predictive_checks(fit(FIXED, each), TASK, draws=20) for each in (study, mixed)]
    pd.testing.assert_frame_equal(*tables)


def test_own_statistics_go_one_step_ahead_only_where_that_means_something(study, tmp_path):
    (tmp_path / "own.py").write_text("def by_run(t):\n    return t.groupby('run').choice.mean()\n")
    statistics = {
        "by_run": "own.py:by_run",
        "repeats": lambda t: (t.choice == t.previous_choice).mean(),
        "lagged": lambda t: t.sort_values(["subject", "run", "trial"]).choice.diff().abs().mean(),
        "earned": lambda t: t.outcome.mean(),
    }
    table = dm.predictive_checks(
        fit(DELTA, study), TASK, statistics=statistics, folder=tmp_path, prior=False, draws=20
    )
    by_run = rows(table, "by_run").set_index("measure").observed
    assert by_run["2"] == pytest.approx(study.query("run == 2").choice.mean())
    for name, status in (("repeats", False), ("lagged", True), ("earned", True)):
        assert (rows(table, name).status.item() == "skipped") == status
        row = rows(table, name, "closed loop").iloc[0]
        assert row["mean"] == pytest.approx(row.observed, abs=0.05)


def test_rewards_are_not_credited_to_choices_that_did_not_earn_them(study):
    table = dm.predictive_checks(fit(dm.models.biased_random, study), prior=False, draws=20)
    assert set(table.query("mode == 'closed loop'").statistic) == {
        "learning_curve",
        "response_curve",
    }


def test_the_prior_predicts_its_own_mean():
    coin = dm.Model(None, lambda p: p, parameters={"p": dm.Parameter(0, 1, "Beta(2, 6)")})
    data = pd.DataFrame({"subject": np.arange(200) // 10, "choice": np.arange(200) % 2})
    table = dm.prior_checks(coin, data, bins=1)
    assert set(table.source) == {"prior"}
    np.testing.assert_allclose(table["mean"], 0.25, atol=0.012)


def test_each_of_two_responses_is_checked():
    task, model = dm.tasks.two_step(), dm.models.two_step_hybrid
    values = {
        n: 0.5 if p.upper == 1 else 3
        for n, p in model.parameters.items()
        if isinstance(p, dm.Parameter)
    }
    study = dm.simulate(model, task.design(6, 80), values, task)
    assert check_definitions([model], study).stimulus == {"choice1": [], "choice2": ["state"]}
    fixed = fit(model.replace(parameters=values), study)
    table = dm.predictive_checks(fixed, task, prior=False, draws=100, condition="state")
    rates = table.query("statistic == 'win_stay' and condition == 'all'")
    assert len(rates) == 4
    np.testing.assert_allclose(rates["mean"], rates.observed, atol=0.08)


@pytest.mark.parametrize("response", [dm.Response("normal"), dm.Response("beta", 0, 100)])
def test_continuous_responses(response):
    noise = {"rating_sd": 5} if response.likelihood == "normal" else {"rating_precision": 50}
    model = dm.Model(
        dm.learning.rescorla_wagner, None, {"v": 20}, {"alpha": 0.3, **noise},
        responses={"rating": response},
    )  # fmt: skip
    design = pd.DataFrame({"subject": np.arange(200) // 10, "outcome": 70.0})
    table = dm.predictive_checks(fit(model, dm.simulate(model, design, {})), prior=False)
    for mode in ("one step ahead", "closed loop"):
        curve = rows(table, "response_curve", mode)
        np.testing.assert_allclose(curve["mean"], 70 - 50 * 0.7 ** np.arange(10), atol=0.4)
        assert rows(table, "learning_curve", mode).observed.iloc[0] == pytest.approx(50, abs=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "drug"}, "Give it as `condition`"),
        ({"condition": "drugs"}, "Did you mean 'drug'"),
        ({"best_option": "trial"}, "Options are numbered from 0"),
        ({"stimulus": {"choise": []}}, "Did you mean 'choice'"),
        ({"draw": 30}, "Did you mean 'draws'"),
        ({"draws": 3}, "draws is 3"),
        ({"statistics": {"win_stay": len}}, "built-in"),
        ({"statistics": {"bad": lambda t: t.nothing}}, "'bad' raised AttributeError"),
        ({"statistics": {"bad": lambda t: "text"}}, "returned a str"),
    ],
)
def test_bad_settings_are_explained(fitted, options, message):
    with pytest.raises(dm.DmpyError, match=message):
        dm.predictive_checks(fitted, **options)


def test_the_settings_load_without_numpy():
    code = "import sys, dmpy_core.checks.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_subjects_on_whom_the_model_breaks_down_are_left_out_and_counted():
    model = dm.Model(None, lambda p: np.sqrt(p), parameters={"p": dm.Parameter(-0.25, 1)})
    data = pd.DataFrame({"subject": np.arange(200) // 10, "choice": np.arange(200) % 2})
    table = dm.prior_checks(model, data, bins=1)
    assert set(table["mode"]) == {"one step ahead", "closed loop"}
    assert set(table.status) == {"flagged"}
    np.testing.assert_allclose(table["mean"], 2 / 3, atol=0.015)
    left_out = table.message.str.extract(r"^(\d+) of 4,000")[0].astype(int)
    np.testing.assert_allclose(left_out, 800, atol=80)
