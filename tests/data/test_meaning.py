"""Codes, order and resets that a model would misread: each is right, or refused with the fix."""

import re

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dmpy_core as dm
from dmpy_core.data.cleaning.stray_codes import stray_codes
from dmpy_core.errors import ConfigError, DataError
from dmpy_core.inference.effects import parse_effects
from dmpy_core.language.inputs import Trials
from dmpy_core.regressors import RegressorSettings, check_events, write_regressors
from dmpy_core.study.checking import check_study
from dmpy_core.study.validation import read_settings, validate

VALUES = {"alpha": 0.4, "beta": 2}
RATES = {"alpha": dm.Parameter(0, 1), "beta": dm.Parameter(0)}


def learn(o, t, choice, q, alpha):
    pe = o - q[choice]
    q[choice] += alpha * pe
    return q, pe


def choose(q, beta):
    return np.exp(beta * q) / np.sum(np.exp(beta * q))


MODEL = dm.Model(learn, choose, {"q": dm.PerOption(0)}, RATES)
CARRIES, PER_RUN = MODEL.replace(reset_on=[]), MODEL.replace(reset_on=["run"])


def bandit(subjects=8, trials=60, options=2, beta=4, every=20, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        q = np.zeros(options)
        for trial in range(trials):
            choice = int(np.argmax(beta * q + rng.gumbel(size=options)))
            outcome = int(rng.random() < (0.8 if choice == trial // every % options else 0.2))
            q[choice] += 0.3 * (outcome - q[choice])
            rows.append((f"s{subject}", choice, outcome))
    return pd.DataFrame(rows, columns=["subject", "choice", "outcome"])


DATA = bandit()
TRIAL = DATA.groupby("subject").cumcount()
RUNS = DATA.assign(run=TRIAL // 20 + 1, onset=TRIAL % 20 * 4.0 + 2)
MISSED = np.random.default_rng(1).random(len(DATA)) < 0.04


def by_hand(data, *apart, options=2):
    """The log-likelihood, with values of their own for each subject and level of `apart`."""
    total = 0
    for _, rows in data.dropna(subset="choice").groupby(["subject", *apart]):
        q = np.zeros(options)
        for choice, outcome in zip(rows.choice.astype(int), rows.outcome, strict=True):
            total += 2 * q[choice] - np.log(np.exp(2 * q).sum())
            q[choice] += 0 if np.isnan(outcome) else 0.4 * (outcome - q[choice])
    return pytest.approx(total)


def log_lik(data, model=MODEL):
    return dm.evaluate(model, data, VALUES).log_lik.sum()


def refusal(data, model=MODEL):
    with pytest.raises(DataError) as error:
        dm.trace(model, data)
    return str(error.value)


@pytest.fixture
def reread(read):
    return lambda data, **settings: read(data.to_csv(index=False), **settings).table


@pytest.mark.parametrize(
    ("keys", "miss"),
    [
        ((1, 2), 0),
        ((0, 1), 2),
        ((0, 1), -1),
        ((0, 1), -999),
        ((1, 2), 99),
        ((1, 3), 2),
        ((-1, 1), 0),
    ]
    + [(("left", "right"), word) for word in ("timeout", "q")],
)
def test_the_offered_mapping_makes_a_miss_code_missing(reread, keys, miss):
    data = DATA.assign(outcome=DATA.outcome.mask(MISSED, 0))
    coded = data.assign(choice=data.choice.map(dict(enumerate(keys))).mask(MISSED, miss))
    message, right = refusal(coded), by_hand(data[~MISSED])
    settings = yaml.safe_load(re.search("recode: .*", message)[0])
    assert log_lik(reread(coded, **settings)) == right
    exec(re.search(r"data\[.*", message)[0], {"data": coded, "np": np})
    assert log_lik(coded) == right


def test_a_stray_key_is_an_option_only_if_declared():
    data = DATA.assign(choice=DATA.choice.mask(DATA.index == 207, 2))
    assert "2 is taken on only 1 of 480" in refusal(data)
    assert log_lik(data, MODEL.replace(options=3)) == by_hand(data, options=3)


@pytest.mark.parametrize("options", [3, 4])
@pytest.mark.parametrize("beta", [0, 2, 9])
def test_a_poor_option_is_an_option(options, beta):
    data = bandit(10, 120, options, beta, every=1000)
    assert log_lik(data) == by_hand(data, options=options)


@pytest.mark.parametrize("model", [MODEL, MODEL.replace(options=2)])
def test_subjects_who_differ_in_choice_coding_get_no_mapping(model):
    message = refusal(DATA.assign(choice=DATA.choice + (DATA.subject > "s4")), model)
    assert "1 and 2 for subjects s5, s6, s7" in message and "recode" not in message


def test_the_poorer_stimulus_of_a_pair_is_an_option():
    pair = np.arange(300) % 3
    choice = np.where(np.arange(300) % 21 < 6, 2 * pair + (pair > 0), 2 * pair)
    choice[[30, 150]] = 1
    data = pd.DataFrame({"subject": "a", "choice": choice, "outcome": 1 - choice % 2})
    assert log_lik(data) == by_hand(data, options=6)


def test_a_rating_is_not_recoded():
    ratings = DATA[:80].assign(choice=np.linspace(0.01, 0.99, 80))
    message = refusal(ratings, MODEL.replace(options=2))
    assert "responses={'choice': 'beta'}" in message and "null" not in message


@pytest.mark.parametrize("coding", [{}, {"outcome": {0, 1}}])
def test_a_code_on_missed_trials_changes_nothing(coding):
    data = DATA.assign(choice=DATA.choice.mask(MISSED), outcome=DATA.outcome.mask(MISSED, -999))
    assert log_lik(data, MODEL.replace(coding=coding)) == by_hand(DATA[~MISSED])


@pytest.mark.parametrize("code", [-999, 999, -99, 99, -9, 9999, 255])
def test_a_code_that_would_be_learned_from(reread, code):
    data = DATA.assign(outcome=DATA.outcome.mask(DATA.index == 70, code))
    assert f"is {code} at subject s1, trial 11" in refusal(data)
    assert log_lik(reread(data, missing=[code])) == by_hand(data.replace(code, np.nan))
    dm.trace(MODEL.replace(coding={"outcome": (min(code, 0), max(code, 1))}), data)


@pytest.mark.parametrize("rare", [50, 100, 1000, -1250])
def test_a_jackpot_is_no_code(rare):
    assert stray_codes(np.array([0.0, 1] * 100 + [rare])) == []


@given(st.integers(0, 1000), st.floats(-100, 100), st.floats(1, 300))
def test_measurements_hold_no_codes(seed, mean, sd):
    assert stray_codes(np.random.default_rng(seed).normal(mean, sd, 300).round()) == []


def test_a_code_counts_only_on_the_branch_that_reads_it():
    def scaled(o, t, choice, q, alpha, shown, stake):
        q[choice] += alpha * ((stake * o if shown else o) - q[choice])
        return q

    model = MODEL.replace(learning=scaled)
    data = DATA.assign(shown=TRIAL % 2, stake=np.where(TRIAL % 2, 1 + TRIAL % 3, -999))
    felt = data.outcome * data.stake.where(data.shown == 1, 1)
    assert log_lik(data, model) == by_hand(data.assign(outcome=felt))
    assert "'stake' is -999" in refusal(data.assign(shown=TRIAL % 4 > 0), model)


@pytest.mark.parametrize("other", [(-1, 1), (0, 100), (1, 2)])
def test_subjects_who_differ_in_outcome_coding(read, other):
    theirs = DATA.outcome.map(dict(enumerate(other)))
    data = DATA.assign(outcome=DATA.outcome.mask(DATA.subject == "s3", theirs))
    assert f"{other[0]} and {other[1]} for subjects s3," in refusal(data)
    assert read(data.to_csv(index=False)).notes.kind.tolist() == ["mixed_coding"]
    assert log_lik(data, MODEL.replace(coding={"outcome": (-1, 100)})) == by_hand(data)


def test_subjects_who_differ_in_unit():
    euros = DATA.outcome + np.random.default_rng(0).random(len(DATA))
    assert log_lik(DATA.assign(outcome=euros)) == by_hand(DATA.assign(outcome=euros))
    cents = euros.mask(DATA.subject == "s2", 100 * euros)
    assert "for subjects s2, so" in refusal(DATA.assign(outcome=cents))


def test_runs_of_gains_and_of_losses_are_a_design():
    data = RUNS.assign(outcome=RUNS.outcome - (RUNS.run == 2))
    assert log_lik(data, PER_RUN) == by_hand(data, "run")


def win_or_lose(o, t, choice, q, alpha):
    if o == 1:
        q[choice] += alpha * (1 - q[choice])
    elif o == -1:
        q[choice] += alpha * (-1 - q[choice])
    return q


def by_sign(o, t, choice, q, alpha):
    if o > 0:
        q[choice] += alpha * (1 - q[choice])
    elif o < 0:
        q[choice] += alpha * (-1 - q[choice])
    return q


@pytest.mark.parametrize("learning", [win_or_lose, by_sign])
def test_a_branch_for_losses_that_no_trial_reaches(learning):
    model, signed = MODEL.replace(learning=learning), DATA.assign(outcome=2 * DATA.outcome - 1)
    assert "which no trial has" in refusal(DATA, model)
    assert log_lik(signed, model) == by_hand(signed)
    only_wins = by_hand(DATA.assign(outcome=DATA.outcome.where(DATA.outcome == 1)))
    assert log_lik(DATA, model.replace(coding={"outcome": (0, 1)})) == only_wins


def test_go_nogo_without_punishments():
    data, model = DATA.assign(cue=TRIAL % 4), dm.models.go_nogo_two_sensitivities
    assert "punishment" in refusal(data, dm.models.go_nogo_pavlovian)
    assert "parameters={'rho_punishment': 0}" in refusal(data, model)
    meant = model.replace(coding={"outcome": (0, 1)})
    assert "No trial reaches" in refusal(data, meant)
    assert "rho_punishment" in dm.trace(meant.replace(parameters={"rho_punishment": 0}), data).fixed


@pytest.mark.parametrize("name", ["trial", "TrialNo", "trials.thisN", "Durchgang"])
@pytest.mark.parametrize("how", ["text", "choice"])
def test_rows_out_of_order_under_any_name(reread, name, how):
    data = DATA.assign(**{name: TRIAL + 1})
    key = data[name].astype(str) if how == "text" else data.choice
    mixed = data.assign(key=key).sort_values(["subject", "key"], kind="stable").drop(columns="key")
    assert f"data.sort_values(['subject', '{name}'])" in refusal(mixed)
    with pytest.raises(DataError, match="out of order"):
        reread(mixed)
    assert log_lik(reread(mixed, columns={"trial": name}, sort=True)) == by_hand(DATA)
    assert log_lik(reread(mixed, sort=False)) == by_hand(mixed)
    assert log_lik(mixed.assign(row_order=range(len(mixed)))) == by_hand(mixed)


@given(st.integers(0, 1000))
def test_other_columns_are_neither_counters_nor_runs(seed):
    rng = np.random.default_rng(seed)
    data = DATA.assign(
        item=np.concatenate([rng.permutation(60) for _ in range(8)]),
        trials_left=60 - TRIAL,
        total=DATA.groupby("subject").outcome.cumsum(),
        better=TRIAL // 20 % 2,
        reversed=TRIAL >= 30,
        rt=rng.integers(200, 3000, len(DATA)),
    )
    assert list(dm.trace(MODEL, data).parameters) == ["alpha", "beta"]


@pytest.mark.parametrize(
    ("name", "labels"),
    [("RunNo", [0, 1, 2]), ("Teil", [1, 2, 3]), ("x", ["p1", "p2", "p3"]), ("sess", list("cab"))],
)
def test_runs_under_any_name(name, labels):
    data = DATA.assign(**{name: np.array(labels)[TRIAL // 20]})
    assert f"reset_on=['{name}']" in refusal(data)
    assert log_lik(data, MODEL.replace(reset_on=[name])) == by_hand(data, name)
    assert log_lik(data, CARRIES) == by_hand(data)


def test_runs_that_only_a_count_shows():
    assert "'TrialNo' starts again" in refusal(DATA.assign(TrialNo=TRIAL % 20))


def test_runs_out_of_order_matter_only_if_states_carry_on():
    data = RUNS.sort_values(["subject", "run"], ascending=[True, False], kind="stable")
    assert "follows a higher one" in refusal(data, CARRIES)
    assert log_lik(data, PER_RUN) == by_hand(RUNS, "run")


def test_a_reset_on_an_interleaved_column():
    data = DATA.assign(trial=TRIAL, pair=np.random.default_rng(0).integers(3, size=len(DATA)))
    model = MODEL.replace(reset_on=["pair"])
    assert "data.sort_values(['subject', 'pair'], kind='stable')" in refusal(data, model)
    together = data.sort_values(["subject", "pair"], kind="stable")
    assert log_lik(together, model) == by_hand(data, "pair")
    data["stretch"] = data.pair.ne(data.pair.shift()).cumsum()
    assert log_lik(data, MODEL.replace(reset_on=["stretch"])) == by_hand(data, "stretch")


@pytest.mark.parametrize("outer", ["run", "session", "day"])
@pytest.mark.parametrize("inner", ["block", "context"])
def test_a_block_ends_with_its_run(outer, inner):
    labels = np.array(["gain", "loss", "loss", "gain"])[TRIAL // 15]
    data = DATA.assign(**{outer: TRIAL // 30 + 1, inner: labels})
    model = MODEL.replace(reset_on=[inner])
    if inner != "block" or outer == "day":
        assert f"reset_on=['{outer}', '{inner}']" in refusal(data, model)
        model = MODEL.replace(reset_on=[outer, inner])
    assert log_lik(data, model) == by_hand(data, outer, inner)


def test_blocks_numbered_through_the_runs_may_span_them():
    data = DATA.assign(run=TRIAL // 30 + 1, block=TRIAL // 20 + 1)
    assert log_lik(data, MODEL.replace(reset_on=["block"])) == by_hand(data, "block")


def test_an_empty_start_column():
    model = PER_RUN.replace(states={"q": dm.PerOption("expect")})
    is_empty = (RUNS.subject == "s1") & (RUNS.run == 2)
    data = RUNS.assign(expect=np.where(is_empty, np.nan, 0))
    assert "subject s1, trial 21 (and on 19 more rows)" in refusal(data, model)
    assert log_lik(data.fillna({"expect": 0}), model) == by_hand(RUNS, "run")
    assert log_lik(data.assign(scored=~is_empty), model) == by_hand(RUNS[~is_empty], "run")


@pytest.mark.parametrize("mark", [",", "."])
def test_labels_that_would_be_one_number(read, mark):
    pairs = [f"1{mark}2", f"1{mark}20", f"3{mark}1", f"3{mark}10"]
    text = pd.DataFrame({"subject": "a", "pair": pairs}).to_csv(index=False)
    with pytest.raises(DataError, match=r"labels: \[pair\]"):
        read(text)
    study = read(text, labels="pair")
    assert study.table.pair.tolist() == pairs and study.notes.empty
    assert Trials.of(study.table).labels("pair") == pairs
    assert read(text, decimal=mark).table.pair.tolist() == [1.2, 1.2, 3.1, 3.1]


@pytest.mark.parametrize(
    ("meant", "other"), [("1.10", "1.1"), ("1_1", "11"), ("010", "8"), ("001", "1")]
)
@pytest.mark.parametrize("setting", ["exclude: [%s]", "drop: {subject: %s}"])
def test_the_subject_named_is_the_one_left_out(read, meant, other, setting):
    text = f"subject,x\n{meant},1\n{other},1\n"
    assert read(text, **yaml.safe_load(setting % f"'{meant}'")).table.subject.tolist() == [other]
    with pytest.raises(DataError, match="quotes"):
        read(text, **yaml.safe_load(setting % meant))


def test_recode_and_order_tell_such_labels_apart(read):
    text, settings = "subject,run\na,1.1\na,1.10\n", {"labels": "run"}
    with pytest.raises(DataError, match=r"leaves out 1\.10"):
        read(text, recode={"run": {1.1: 1}}, **settings)
    with pytest.raises(DataError, match="quotes"):
        read(text, order={"run": [1.1]}, **settings)
    ordered = read(text, order={"run": ["1.10", "1.1"]}, **settings)
    assert ordered.table.run.tolist() == ["1.10", "1.1"]


def test_a_config_refuses_an_id_that_yaml_respells(tmp_path):
    (path := tmp_path / "config.yaml").write_text("data:\n  exclude: [1.10]\n")
    with pytest.raises(ConfigError, match=r'line 2: .*"1\.10"'):
        read_settings(path)


def test_an_unnumbered_bids_file_needs_a_place(read):
    names = [f"ds/sub-1/func/sub-1_task-a{run}_events.tsv" for run in ("_run-01", "_run-02", "")]
    files = {name: f"onset\tx\n1\t{x}\n" for x, name in enumerate(names)}
    with pytest.raises(DataError, match=r"order: \{run: \[unnumbered"):
        read(files, path="ds")
    assert read({}, path="ds", order={"run": ["unnumbered", 1, 2]}).table.x.tolist() == [2, 0, 1]
    without = read({}, path="ds", exclude=[{"file": "*task-a_events.tsv"}]).table
    assert without.x.tolist() == [0, 1] and "left_out_before" not in without


@pytest.mark.parametrize("run", [1, 2])
@pytest.mark.parametrize("way", ["exclude", "drop", "frame"])
def test_a_run_cannot_vanish_from_a_history(reread, run, way):
    is_gone = (RUNS.subject == "s1") & (RUNS.run == run)
    data = RUNS.assign(moved=is_gone.astype(int))
    settings = {"exclude": [{"subject": "s1", "run": run}], "drop": {"moved": 1}}
    if way == "frame":
        left, meant = data[~is_gone], data[~is_gone].assign(left_out_before="none")
    else:
        left = reread(data, **{way: settings[way]})
        meant = reread(data, **{way: settings[way]}, allow_gaps=True)
    assert re.search("subject s1, trial .*regressors", refusal(left, CARRIES))
    assert log_lik(left, PER_RUN) == by_hand(RUNS[~is_gone], "run")
    assert log_lik(meant, CARRIES) == by_hand(RUNS[~is_gone])


def test_what_leaves_no_gap(reread):
    data = RUNS.assign(choice=RUNS.choice.mask(MISSED))
    for settings, kept in [
        ({"exclude": [{"subject": "s1", "run": 3}]}, (data.subject != "s1") | (data.run < 3)),
        ({"exclude": [{"run": 1}]}, data.run > 1),
        ({"drop": {"run": 1}}, data.run > 1),
        ({"drop": {"choice": None}}, ~MISSED),
    ]:
        assert log_lik(reread(data, **settings), CARRIES) == by_hand(data[kept])
    events = pd.concat([DATA.assign(event=e) for e in ("cue", "feedback")]).sort_index(
        kind="stable"
    )
    assert log_lik(reread(events, keep={"event": "feedback"})) == by_hand(DATA)


def test_dropped_trials_can_teach_unscored(reread):
    data = DATA.assign(valid=(~MISSED).astype(int))
    assert "leaves out trials before" in refusal(reread(data, keep={"valid": 1}))
    whole = dm.evaluate(MODEL, DATA, VALUES).log_lik[~MISSED].sum()
    assert log_lik(reread(data, columns={"scored": "valid"})) == pytest.approx(whole)


def test_a_run_without_regressors_still_teaches(tmp_path):
    table = dm.evaluate(CARRIES, RUNS, VALUES)
    table.loc[(table.subject == "s1") & (table.run == 2), "onset"] = -1e9
    given = {"events": {"feedback": {"onset": "onset", "modulators": ["pe"]}}, "center": False}
    settings = RegressorSettings(**given, exclude=[{"subject": "s1", "run": 2, "reason": "motion"}])
    written = write_regressors(table, settings, tmp_path, responses=["choice"], provenance={})
    own = written.table.query("subject == 's1' and regressor == 'feedback_pe'")
    assert_allclose(own.amplitude, table.query("subject == 's1' and run != 2").pe)
    assert not list(tmp_path.rglob("sub-s1*run-2*")) and list(tmp_path.rglob("sub-s1*run-3*"))
    assert written.design.notes.iloc[0][["trials", "note"]].tolist() == [20, "excluded: motion"]
    with pytest.raises(DataError, match=r"`regressors.exclude` has .* no such run"):
        check_events(RUNS, RegressorSettings(**given, exclude=[{"run": 4}]), ["pe"], ["choice"])


def covariate(values, formula="x"):
    data = DATA.assign(x=np.repeat(np.array(values, dtype=object), 60))
    return [each.name for each in parse_effects("alpha", formula, Trials.of(data)).covariates]


def test_groups_coded_as_numbers():
    groups = [1, 2, 3, 1, 2, 3, 1, 2]
    with pytest.raises(DataError, match=r"C\(x\).*I\(x\)"):
        covariate(groups)
    assert covariate(groups, "C(x)") == ["C(x)[T.2]", "C(x)[T.3]"]
    assert covariate(groups, "I(x)") == ["I(x)"]
    assert covariate([1, 2] * 4) == covariate([19, 20, 21, 22] * 2) == ["x"]


@pytest.mark.parametrize("odd", ["unknown", -999])
def test_a_word_or_a_code_among_ages(odd):
    with pytest.raises(DataError, match=f"{odd}'? for subjects s7"):
        covariate([21, 25, 30, 33, 41, 22, 28, odd])


def test_a_config_can_say_what_is_meant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = DATA.copy()
    data.loc[207, ["choice", "outcome"]] = 2, 999
    data.to_csv("a.csv", index=False)
    config = {"data": {"path": "a.csv"}, "models": {"delta_rule": None}}
    meant = {"options": 3, "coding": {"outcome": {"lower": 0, "upper": 999}}}
    for key in meant:
        with pytest.raises(DataError, match=f"`{key}: "):
            check_study(validate(config | {k: v for k, v in meant.items() if k != key}))
    for said in (meant, {"models": {"delta_rule": meant}}):
        model = check_study(validate(config | said)).models["delta_rule"]
        assert (model.options, model.coding) == (3, {"outcome": (0, 999)})


def test_a_guessed_order_of_sessions_cannot_decide_a_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for session in ("drug", "placebo"):
        DATA.to_csv(f"{session}.csv", index=False)
    config = {"data": {"path": "{session}.csv"}, "models": "delta_rule", "reset_on": []}
    with pytest.raises(DataError, match=r"order: \{session"):
        check_study(validate(config))
    assert check_study(validate(config | {"reset_on": ["session"]})).candidates
    config["data"]["order"] = {"session": ["placebo", "drug"]}
    assert check_study(validate(config)).study.table.session[0] == "placebo"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.rds", b"\x1f\x8b\x08\0", "write.csv"),
        ("a.dat", b"\x93NUMPY\x01\0\xff", "binary"),
        ("a.txt", "*** Header Start ***\nSubject: 7".encode("utf-16"), "E-DataAid"),
        ("a.txt", '{"subject": "a", "choice": 0}\n', "JSON"),
        ("a.csv", '"pick_1","pick_2"\n"p1",1,2\n', "subject.*row per trial"),
    ],
)
def test_other_formats_are_named(read, name, content, message):
    with pytest.raises(DataError, match=message):
        read({name: content}, path=name)


def test_a_title_line_does_not_hide_the_separator(read):
    study = read("Mon Jan 1\t\n5\t1\t\n5\t2\t7\t\n", header=list("abcd"), columns={"subject": "a"})
    assert study.table.b.tolist()[:2] == [1, 2]


def test_versions_and_lists_get_no_note(read):
    assert read('subject,v,rts\na,2019.1.12,1.5\na,2019.1.12,"4.25,9.5"\na,2019.1.12,2').notes.empty


@pytest.fixture(scope="module")
def learners():
    task = dm.tasks.reversal_bandit()
    data = dm.simulate(dm.models.delta_rule, task.design(12, 120), {"alpha": 0.3, "beta": 5}, task)
    return data[["subject", "trial", "choice", "outcome"]]


def with_code(data, code):
    return data.assign(outcome=data.outcome.mask(np.arange(len(data)) % 50 == 7, code))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.loc[d.index.repeat(2)], "drop_duplicates"),
        (lambda d: d.rename(columns={"trial": "t"})[::-1], "out of order"),
        (
            lambda d: d.drop(columns="trial").sort_values(["subject", "choice"]),
            "sorted by 'choice'",
        ),
        (
            lambda d: (
                d.assign(cue_onset=4.1 * d.trial)
                .drop(columns="trial")
                .sample(frac=1, random_state=0)
            ),
            "'cue_onset' is .* out of order",
        ),
        (lambda d: d.assign(outcome=2 - d.outcome), "a low 'outcome' is the good one"),
        (lambda d: with_code(d, -100), r"missing: \[-100\]"),
        (lambda d: with_code(d, -1), r"missing: \[-1\]"),
    ],
)
def test_slips_in_a_dataframe_are_refused(learners, change, message):
    with pytest.raises(dm.DmpyError, match=message):
        dm.trace(dm.models.delta_rule, change(learners))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(bin=(d.trial - 1) // 20),
        lambda d: d.assign(trials_left=120 - d.trial),
        lambda d: d.assign(outcome=d.outcome * np.resize([1, 9], len(d))),
        lambda d: d.assign(keys=["1"] + [[1]] * (len(d) - 1)),
    ],
)
def test_harmless_columns_and_points_are_not(learners, change):
    assert list(dm.trace(dm.models.delta_rule, change(learners)).parameters) == ["alpha", "beta"]
