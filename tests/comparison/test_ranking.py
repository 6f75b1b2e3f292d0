from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from groupBMC.groupBMC import GroupBMC
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

import dmpy_core as dm
from dmpy_core.comparison import best_model, compare_subjects, random_effects, score
from dmpy_core.comparison.model_frequencies import select
from dmpy_core.comparison.ranking import is_distinguishable, stacking_weights
from dmpy_core.support.status import Status, Verdict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def shifted(base, by, **changes):
    subjects = base.subjects.assign(elpd_loo=base.subjects.elpd_loo + by)
    return replace(base, subjects=subjects, **changes)


def test_subjects_are_the_units_of_standard_errors(scores):
    table, own = dm.compare(scores), scores["learner"].subjects.elpd_loo
    gaps = scores["coin"].subjects.n_trials * np.log(0.5) - own
    assert table.model.tolist() == ["learner", "coin"]
    assert table.elpd_loo[1] == pytest.approx(477 * np.log(0.5))
    assert table.se[0] == pytest.approx(8 * own.sem())
    assert table.elpd_diff.tolist() == pytest.approx([0, gaps.sum()])
    assert table.dse.tolist() == pytest.approx([0, 8 * gaps.sem()])
    assert table.distinguishable.tolist() == [False, True]
    assert table.n_parameters.tolist() == [2, 0]


def test_with_one_subject_trials_are_the_units(scores):
    alone = {name: each.select(["s2"]) for name, each in scores.items()}
    assert dm.compare(alone).dse[1] == pytest.approx(60 * alone["learner"].trials.elpd_loo.sem())


def test_identical_models_tie(scores):
    table = dm.compare({"a": scores["learner"], "b": scores["learner"]})
    assert table.weight.tolist() == [0.5, 0.5]
    assert not table.distinguishable.any()
    assert best_model(table) == "a"


@pytest.mark.parametrize(
    ("gaps", "best"),
    [(-0.12, "simple"), (-0.13, "complex"), ([-20, 1, 1, 1, 0, 0, 0, 0], "complex")],
)
def test_the_first_is_best_unless_a_simpler_model_is_within_1(scores, gaps, best, tmp_path):
    base = scores["learner"]
    table = dm.compare({"complex": base, "simple": shifted(base, gaps, n_parameters=1)})
    table.to_csv(tmp_path / "c.tsv", sep="\t", index=False)
    assert table.model[0] == "complex"
    assert best_model(table) == best_model(pd.read_csv(tmp_path / "c.tsv", sep="\t")) == best


def test_two_learners_are_not_taken_for_coins(bandit, fit):
    weak, strong = (bandit.play(1, 1500, seed, beta) for seed, beta in [(1, 1.2), (2, 8)])
    data = pd.concat([weak, strong.assign(subject="s1")])
    table = dm.compare({name: fit(getattr(bandit, name), data) for name in ("coin", "learner")})
    assert -table.elpd_diff[1] < 2 * table.dse[1]  # since the two subjects differ so much
    assert (best_model(table), table.distinguishable[1]) == ("learner", True)


@pytest.mark.parametrize("subjects", [1, 2, 3, 5, 8])
def test_equally_good_models_are_seldom_distinguishable(scores, subjects):
    base, found = scores["learner"], []
    rng = np.random.default_rng(subjects)
    for _ in range(1000):
        trials = rng.normal(-0.6, 0.5, (subjects, 100, 2))
        trials = trials[..., np.argsort(-trials.sum(axis=(0, 1)))]
        found.append(is_distinguishable(base, base, trials.sum(axis=1), trials.reshape(-1, 2)))
    assert 0.02 < np.mean(found) < 0.07


def test_a_choice_kernel_does_not_beat_its_twin_on_coin_flips(fit):
    def own(o, t, choice, k, a):
        return k + a * (2 * choice - 1 - k)

    def other(o, t, k, a):
        return k + a * (2 * o - 1 - k)

    def choose(k, w, b):
        return expit(b + w * k)

    flips = np.random.default_rng(0).integers(0, 2, (2, 9600))
    data = pd.DataFrame({"subject": np.arange(96).repeat(100), "choice": flips[0]})
    free = {"a": dm.Parameter(0, 1), "w": dm.Parameter(), "b": dm.Parameter()}
    models = {f.__name__: dm.Model(f, choose, {"k": 0}, free) for f in (own, other)}
    fits = {n: fit(m, data.assign(outcome=flips[1]), sampler="sweeps") for n, m in models.items()}
    table = dm.compare(fits, cores=1)
    assert table.model[0] == "own" and -table.elpd_diff[1] > 2 * table.dse[1]
    assert not table.distinguishable.any()
    assert not table.above_chance.any()
    with pytest.raises(dm.FitError, match="better than chance"):
        best_model(table)


def test_a_real_asymmetry_is_named_best(fit):
    task, rng = dm.tasks.reversal_bandit([0.75, 0.25], every=25), np.random.default_rng([0, 7])
    design = task.design(subjects=30, trials=120)
    true = pd.DataFrame({"beta": 4 * np.exp(0.4 * rng.normal(size=30))}, design.subject.unique())
    for name, typical in [("alpha_pos", 0.45), ("alpha_neg", 0.25)]:
        true[name] = expit(logit(typical) + 0.7 * rng.normal(size=30))
    data = dm.simulate(dm.models.delta_rule_two_rates, design, true, task)
    names = ("delta_rule", "delta_rule_two_rates")
    fits = {name: fit(getattr(dm.models, name), data, hierarchical=True) for name in names}
    assert best_model(dm.compare(fits, cores=1)) == "delta_rule_two_rates"


def test_the_hierarchical_level_decides_unless_it_failed(scores, hierarchical):
    group = score(hierarchical, 1)
    failed = score(replace(hierarchical, group_verdict=Verdict(Status.FAILED, "Stuck.")), 1)

    def compared(first, second):
        return dm.compare({"a": [scores["learner"], first], "b": [scores["coin"], second]})

    assert best_model(compared(group, shifted(group, 5))) == "b"
    assert best_model(compared(failed, failed)) == "a"
    row = compared(group, failed).iloc[1]
    assert (row.model, row.status, row.message) == ("b", "failed", "Stuck.")
    assert row[["rank", "elpd_loo", "weight"]].isna().all()
    with pytest.raises(dm.FitError, match="Stuck"):
        best_model(dm.compare({"a": failed}))


def test_one_failed_subject_leaves_every_model(scores, individual):
    both = scores | {"learner": replace(individual, verdicts={2: Verdict(Status.FAILED, "Stuck.")})}
    table = dm.compare(both, cores=1).set_index("model")
    assert table.elpd_loo["coin"] == pytest.approx(417 * np.log(0.5))
    assert (table.n_subjects == 7).all()
    assert table.message.str.contains("s2").all()
    rows = compare_subjects(both, cores=1).set_index(["model", "subject"])
    assert rows["rank"].isna().tolist() == [name == "s2" for _, name in rows.index]
    assert rows.difference["coin", "s0"] == pytest.approx(
        rows.elpd_loo["coin", "s0"] - rows.elpd_loo["learner", "s0"]
    )
    assert (random_effects(both, cores=1).n_subjects == 7).all()


def test_a_model_that_rules_a_response_out_is_not_ranked(scores):
    table = dm.compare(scores | {"coin": shifted(scores["coin"], [-np.inf] + [0] * 7)})
    assert table.status.tolist() == ["ok", "failed"]
    assert table.n_subjects[0] == 8


def test_the_order_of_subjects_plays_no_part(bandit, fit, scores):
    backwards = bandit.data.sort_values("subject", ascending=False, kind="stable")
    table = dm.compare(scores | {"coin": fit(bandit.coin, backwards)}, cores=1)
    pd.testing.assert_frame_equal(table, dm.compare(scores))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.assign(scored=(d.index != 123) * 1), "subject s2, trial 4, .* not scored"),
        (lambda d: d.assign(choice=d.choice.mask(d.index == 61, 1 - d.choice)), "s1, trial 2"),
        (lambda d: d[d.subject != "s5"], "other lacks: s5"),
    ],
)
def test_different_data_are_refused_with_the_place(bandit, fit, scores, change, words):
    with pytest.raises(dm.DataError, match=words):
        dm.compare({"one": scores["learner"], "other": fit(bandit.coin, change(bandit.data))})


def test_unlike_scores_are_refused(bandit, fit, scores):
    base = scores["learner"]
    for other, words in [
        (replace(base, responses={"rating": "beta"}), "same responses"),
        (replace(base, responses={"choice": "normal"}), "density"),
        (fit(bandit.coin, bandit.data, "mle"), "cannot be ranked"),
    ]:
        with pytest.raises(dm.DmpyError, match=words):
            dm.compare({"one": base, "other": other})
    with pytest.raises(dm.ConfigError, match="made without holdout"):
        dm.compare(scores, holdout="future")


def test_em_fits_are_ranked_by_integrated_bic(bandit, fit):
    fits = {name: fit(getattr(bandit, name), bandit.data, "em") for name in ("coin", "learner")}
    table = dm.compare(fits, cores=1)
    assert table.ibic.tolist() == pytest.approx([fits["learner"].notes["ibic"], 954 * np.log(2)])
    assert table.bic_diff[1] == pytest.approx(table.ibic[1] - table.ibic[0])
    assert random_effects(fits, cores=1).model.tolist() == ["learner", "coin"]


@given(st.integers(0, 999))
def test_stacking_finds_the_best_mixture_however_low_the_scores(seed):
    units = np.random.default_rng(seed).normal(0, 2, (20, 2))
    best = minimize_scalar(lambda w: -np.log(np.exp(units) @ [w, 1 - w]).sum(), bounds=(0, 1))
    assert stacking_weights(units - 900)[0] == pytest.approx(best.x, abs=2e-3)


@given(st.integers(1, 40), st.integers(2, 5), st.floats(0.3, 10), st.booleans(), st.integers(0, 99))
def test_exceedance_probabilities_are_groupbmcs(subjects, models, spread, is_flat, seed):
    rng, prior = np.random.default_rng(seed), 1 if is_flat else 1 / models
    evidence = rng.normal(-100, spread, (subjects, models)) + rng.normal(0, 1, models)
    ours = select(evidence, 1 if is_flat else None)
    peer = GroupBMC(evidence.T, np.full(models, prior), max_iter=5000, tolerance=1e-12)
    # groupBMC takes the prior counts as the null's frequencies, so they have to sum to 1 there.
    null = GroupBMC(evidence.T).F0()
    peer.F0 = lambda: null
    theirs = peer.get_result()
    np.testing.assert_allclose(ours.counts / ours.counts.sum(), theirs.frequency_mean, atol=1e-4)
    np.testing.assert_allclose(ours.exceedance, theirs.exceedance_probability, atol=1e-4)
    np.testing.assert_allclose(
        ours.protected_exceedance, theirs.protected_exceedance_probability, atol=1e-4
    )


@pytest.mark.parametrize("is_hierarchical", [False, True])
def test_the_unit_of_outcomes_changes_neither_rates_nor_the_winner(bandit, fit, is_hierarchical):
    data, found = bandit.play(8, 80, seed=4), []
    for unit in (1, 100):
        free = bandit.learner.replace(
            states={"q": [0.5 * unit] * 2}, parameters={"beta": dm.Parameter(0)}
        )
        fits = {
            name: fit(model, data.assign(outcome=unit * data.outcome), hierarchical=is_hierarchical)
            for name, model in {
                "free": free,
                "fast": free.replace(parameters={"alpha": 0.9}),
            }.items()
        }
        table = dm.compare(fits, cores=1)
        found.append((fits["free"].parameter_values().alpha, table.elpd_loo, best_model(table)))
    np.testing.assert_allclose(found[0][0], found[1][0], atol=0.02)
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1)
    assert found[0][2] == found[1][2] == "free"
