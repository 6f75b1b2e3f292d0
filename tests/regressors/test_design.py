import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from dmpy_core.errors import DmpyError
from dmpy_core.regressors import RegressorSettings, build_design, check_events
from dmpy_core.regressors.runs import bids_labels

NAN = float("nan")


def small(**changes):
    columns = {
        "subject": "s1",
        "run": [1, 1, 1, 1, 2, 2],
        "onset": [2.0, 10, 20, 30, 5, 15],
        "choice": [0, NAN, 1, 1, 0, 1],
        "rt": [0.5, NAN, 1.5, 1, 0.7, 0.9],
        "outcome": [1, NAN, 0, 1, 1, 0],
        "pe": [0.5, NAN, -0.4, 0.8, 0.1, -0.3],
        "q_0": [1.0, 2, 3, 4, 5, 6],
        "q_1": [10.0, 20, 30, 40, 50, 60],
    }
    return pd.DataFrame(columns | changes, index=[7] * 6)


def settings_of(event=None, **settings):
    event = {"onset": "onset", "modulators": ["pe"]} | (event or {})
    return RegressorSettings(**{"events": {"fb": event}} | settings)


def design_of(trials, event=None, **settings):
    return build_design(trials, settings_of(event, **settings), responses=["choice"])


def values(design, regressor, column="amplitude"):
    table = design.table()
    return table.loc[table["regressor"] == regressor, column].tolist()


def test_modulators_are_centred_per_run_without_the_missed_trial():
    design = design_of(small())
    assert values(design, "fb_pe") == pytest.approx([0.2, -0.7, 0.5, 0.2, -0.2])
    assert values(design, "fb_pe", "raw") == [0.5, -0.4, 0.8, 0.1, -0.3]
    assert values(design, "fb_pe", "onset") == values(design, "fb", "onset") == [2, 20, 30, 5, 15]
    assert values(design, "fb_pe", "trial_in_run") == [1, 3, 4, 1, 2]
    assert values(design, "fb") == [1] * 5
    assert values(design, "fb_missed", "onset") == [10]
    assert design.notes.empty


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"center": False}, [0.5, -0.4, 0.8, 0.1, -0.3]),
        ({"center": "subject"}, [0.36, -0.54, 0.66, -0.04, -0.44]),
        ({"scale": True}, [*(np.array([0.2, -0.7, 0.5]) / 0.39**0.5), 0.5**0.5, -(0.5**0.5)]),
        ({"scale": "subject"}, np.array([0.2, -0.7, 0.5, 0.2, -0.2]) / 0.263**0.5),
    ],
)
def test_centring_and_scaling(settings, expected):
    assert values(design_of(small(), **settings), "fb_pe") == pytest.approx(list(expected))


def test_transforms_come_before_centring():
    modulators = [
        {"column": "PE", "transform": "absolute", "name": "surprise"},
        {"column": "pe", "transform": "split"},
        {"column": "q", "index": "choice"},
    ]
    design = design_of(small(), {"modulators": modulators})
    assert values(design, "fb_surprise")[3:] == pytest.approx([-0.1, 0.1])
    assert values(design, "fb_pe_positive", "raw") == [0.5, 0, 0.8, 0.1, 0]
    assert values(design, "fb_pe_negative", "raw") == [0, -0.4, 0, 0, -0.3]
    assert values(design, "fb_q_choice", "raw") == [1, 30, 40, 5, 60]


@pytest.mark.parametrize(
    ("where", "onsets"),
    [
        ({"Outcome": 1}, [2, 30, 5]),
        ({"outcome": "1"}, [2, 30, 5]),
        ({"outcome": True, "run": [2]}, [5]),
        ({"pe": {"above": 0.1}}, [2, 30]),
        ({"pe": {"at_least": -0.3, "below": 0.5}}, [5, 15]),
        ({"pe": {"at_most": -0.3}}, [20, 15]),
        ({"outcome": {"other_than": [1]}}, [20, 15]),
    ],
)
def test_where(where, onsets):
    assert values(design_of(small(), {"where": where}), "fb", "onset") == onsets


def test_a_missed_trial_is_modelled_once_when_outcomes_are_separate_events():
    events = {n: {"onset": "onset", "where": {"outcome": o}} for n, o in [("win", 1), ("loss", 0)]}
    table = design_of(small(), events=events).table()
    assert table.loc[table["onset"] == 10, "regressor"].tolist() == ["win_missed"]
    assert len(table) == 6


def test_a_missed_trial_stays_out_even_when_it_has_a_value_unless_asked():
    trials = small(pe=[0.5, 9, -0.4, 0.8, 0.1, -0.3])
    assert 9 not in values(design_of(trials), "fb_pe", "raw")
    assert 9 in values(design_of(trials, {"responses": []}), "fb_pe", "raw")


def test_trials_without_an_onset_or_a_value():
    trials = small(onset=[NAN, NAN, 20, 30, 5, 15], pe=[0.5, NAN, -0.4, 0.8, NAN, NAN])
    design = design_of(trials)
    assert values(design, "fb_pe") == pytest.approx([-0.6, 0.6])
    assert values(design, "fb_no_value", "onset") == [5, 15]
    assert values(design, "fb_missed") == []
    assert design.notes[["run", "trials"]].to_numpy().tolist() == [[1, 1], [2, 2], [2, 2]]


@pytest.mark.parametrize("code", [NAN, 0, -1])
def test_a_missed_trial_without_a_duration_lasts_as_the_longest(code):
    design = design_of(small(rt=[0.5, code, 1.5, 1, 0.7, 0.9]), {"duration": "rt"})
    assert values(design, "fb_missed", "duration") == [1.5]


def test_events_outside_the_scan_are_left_out_before_centring():
    design = design_of(small(), {"duration": 2}, tr=2, dropped_volumes=2, onset_shift=-2)
    assert values(design, "fb", "onset") == [14, 24, 0, 9]
    assert values(design, "fb", "duration") == [2, 2, 1, 2]
    assert values(design, "fb_pe") == pytest.approx([-0.6, 0.6, 0.2, -0.2])
    design = design_of(small(n=[12, NAN, NAN, NAN, 50, 50]), tr=2, volumes="n")
    assert values(design, "fb_pe") == pytest.approx([0.45, -0.45, 0.2, -0.2])
    assert design.notes["note"].tolist() == ["begins after the last volume: left out"]


def test_milliseconds_on_a_clock_give_the_same_design():
    trials = small(trigger=[7e8, NAN, NAN, NAN, 8e8, 8e8])
    trials["onset"] = trials["onset"] * 1000 + trials["trigger"].ffill()
    trials["rt"] *= 1000
    event = {"duration": "rt", "onset_unit": "ms", "duration_unit": "ms"}
    pd.testing.assert_frame_equal(
        design_of(trials, event, scan_start="trigger").table(),
        design_of(small(), {"duration": "rt"}).table(),
    )


def test_a_constant_modulator_is_exactly_zero():
    design = design_of(small(pe=[0.1, NAN, 0.1, 0.3 - 0.2, 0.1, -0.3]), scale=True)
    assert values(design, "fb_pe")[:3] == [0, 0, 0]
    assert design.notes["note"].tolist() == ["fb_pe is constant in this run"]


def test_where_reads_the_data_and_a_modulator_the_model_when_names_clash():
    trials = small(data_pe=[30, 30, 30, 10, 30, 30])
    design = design_of(trials, {"where": {"pe": 30}})
    assert values(design, "fb_pe", "raw") == [0.5, -0.4, 0.1, -0.3]


def test_a_bids_file_is_one_run_and_other_data_can_name_the_column():
    source = "sub-s1/func/sub-s1_task-a_run-03_events.tsv"
    one_file = design_of(small(onset=range(6), source_file=source))
    assert [part.run.stem() for part in one_file.runs] == ["sub-s1_task-a_run-03"]
    by_block = design_of(small(run=1, block=list("aaaabb")), run_column="Block")
    assert [part.run.entities["acq"] for part in by_block.runs] == ["a", "b"]


@pytest.mark.parametrize(
    ("changes", "event", "settings", "message"),
    [
        ({}, {"onset": "onsets"}, {}, "fb.onset names the column 'onsets'.*Did you mean 'onset'"),
        ({}, {"modulators": ["rpe"]}, {}, "modulators names the column 'rpe'.*mean 'pe'"),
        ({"Q": 1}, {"modulators": ["q"]}, {}, "index: choice"),
        ({"k": 2}, {"modulators": {"column": "q", "index": "k"}}, {}, "no column 'q_2'"),
        ({"x": NAN}, {"modulators": ["x"]}, {}, "no answered trial has a value for 'x'"),
        ({"x": np.inf}, {"modulators": ["x"]}, {}, "finite numbers.*'inf'"),
        ({"onset": [1, 2, "late", 4, 5, 6]}, {}, {}, "'late' at subject s1, run 1, trial 3"),
        ({"onset": NAN}, {}, {}, "empty on every selected trial"),
        ({"onset": pd.Timestamp(0)}, {}, {}, "dates or clock times"),
        ({"run": 1}, {}, {}, "from 30 s to 5 s at subject s1, run 1, trial 5.*run_column"),
        ({"onset": np.arange(6) * 4000}, {}, {}, "onset_unit: ms"),
        ({"onset": np.arange(6) + 1.7e9}, {}, {}, "scan_start"),
        ({"rt": 600}, {"duration": "rt"}, {}, "duration_unit: ms"),
        ({"rt": [1, 1, NAN, 1, 1, 1]}, {"duration": "rt"}, {}, "empty at .* run 1, trial 3"),
        ({"kind": "gain"}, {"where": {"kind": ["gain", "los"]}}, {}, "'los'.*never holds"),
        ({}, {"where": {"outcome": 0, "choice": 0}}, {}, "selects no trial"),
        ({}, {}, {"onset_shift": -4000}, "no event falls within the scan"),
        ({}, {}, {"scan_start": "rt"}, "one value per run"),
        ({"t0": [0] * 4 + [NAN] * 2}, {}, {"scan_start": "t0"}, "empty throughout .* run 2"),
        ({}, {}, {"tr": 2, "volumes": 10**9}, "6 hours"),
    ],
)
def test_faults_are_named_before_fitting_and_when_writing(changes, event, settings, message):
    trials, outputs = small(**changes), ["pe", "q_0", "q_1"]
    with pytest.raises(DmpyError, match=message):
        check_events(
            trials.drop(columns=outputs), settings_of(event, **settings), outputs, ["choice"]
        )
    with pytest.raises(DmpyError, match=message):
        design_of(trials, event, **settings)


def test_a_clock_that_runs_on_across_runs_is_refused(study):
    trials = study()
    expected = design_of(trials).table()
    trials["start"] = 400 * (trials["run"] - 1)
    trials["onset"] += trials["start"]
    with pytest.raises(DmpyError, match=r"does not start again.*begins at 402.*scan_start"):
        design_of(trials)
    pd.testing.assert_frame_equal(design_of(trials, scan_start="start").table(), expected)
    one_scan = design_of(trials, run_column="subject")
    assert [part.run.stem() for part in one_scan.runs] == [f"sub-0{n}_task-learning" for n in "12"]


def test_the_check_accepts_outputs_that_are_not_computed_yet():
    data = small(onset=[NAN, 10, 20, 30, 5, 15]).drop(columns="pe")
    notes = check_events(data, settings_of({"where": {"pe": {"above": 0}}}), ["pe"], ["choice"])
    assert notes[["subject", "run", "trials", "note"]].to_numpy().tolist() == [
        ["s1", 1, 1, "no onset: left out"]
    ]
    assert check_events(data.drop(columns="onset"), RegressorSettings(), [], ["choice"]).empty


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"centre": True}, "Extra inputs"),
        ({"volumes": 100}, "needs `tr`"),
        ({"dropped_volumes": 3}, "needs `tr`"),
        ({"events": {"../x": {"onset": "t"}}}, "pattern"),
        ({"events": {"a": {"onset": "t", "duration": -1}}}, "greater than or equal to 0"),
        ({"events": {"a": {"onset": "t", "modulators": ["p e", "P_E"]}}}, "taken"),
        ({"events": {"a": {"onset": "t"}, "a_missed": {"onset": "t"}}}, "taken"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        RegressorSettings(**settings)


def test_settings_load_without_numpy():
    code = "import sys, dmpy_core.regressors.settings; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@given(st.lists(st.text("aA01_ /'é.+-中", max_size=3) | st.just("sub-a") | st.text(), unique=True))
def test_labels_are_valid_distinct_and_independent_of_order(ids):
    labels = bids_labels(ids, "sub")
    assert len({label.lower() for label in labels.values()}) == len(ids)
    assert all(re.fullmatch(r"[A-Za-z0-9+]{1,41}", label) for label in labels.values())
    assert labels == bids_labels(ids[::-1], "sub")


def test_labels_stay_readable():
    labels = bids_labels(["007", "7", "sub-01", "José M", "S1", "S_1"], "sub")
    assert list(labels.values())[:5] == ["007", "7", "01", "JoseM", "S1"]


@given(st.lists(st.tuples(st.sampled_from("ab"), st.none() | st.floats(-9, 9)), max_size=30))
def test_every_trial_keeps_its_own_onset_and_value_however_subjects_interleave(rows):
    trials = pd.DataFrame([("a", 1.0), *rows], columns=["subject", "pe"]).astype({"pe": float})
    trials = trials.assign(choice=trials["pe"], onset=np.arange(len(trials)))
    table = design_of(trials).table()
    modulated = table[table["regressor"] == "fb_pe"].sort_values("onset")
    answered = trials.dropna()
    assert modulated["raw"].tolist() == answered["pe"].tolist()
    assert modulated["subject"].tolist() == answered["subject"].tolist()
    assert modulated.groupby("subject")["amplitude"].sum().abs().max() < 1e-9
    assert sorted(table.loc[table["regressor"] != "fb_pe", "onset"]) == trials["onset"].tolist()
