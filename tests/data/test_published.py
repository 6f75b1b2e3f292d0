"""Published studies, each from a `data:` section, against what pandas reads from the files."""

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_array_equal

import dmpy_core as dm
from dmpy_core.errors import DataError

DS002543 = """
path: ds002543
task: RLlearningphase
prepare: prepare.py:tidy
columns: {choice: Choice, outcome: Balance}
recode:
  choice: {A: 0, B: 1, C: 2, D: 3, E: 4, F: 5}
  outcome: {1: 1, -1: 0, 0: null}
"""
TIDY = """
def tidy(trials):
    trials["left"] = trials["Pair"].str[0].map("ABCDEF".index)
    trials["right"] = trials["Pair"].str[1].map("ABCDEF".index)
    return trials
"""
DS005364 = """
path: ds005364
missing: [-99]
join:
  by: nt
  event: value
  events: {options: 10, feedback: [30, 31]}
columns: {choice: Resp, outcome: F, group: COVID}
recode:
  choice: {1: 0, 2: 1, 3: null}
"""
DS003772 = """
path: ds003772
columns: {outcome: current outcome, estimate: current prediction, noise: outcome noise}
"""
WURM2021 = """
path: wurm2021/trials_converted.csv
columns: {choice: dec, outcome: rew, pair: seq}
recode:
  choice: {0: 0, 1: 1, 2: null}
  outcome: {1: 1, -1: -1, 0: null}
  pair: {1: 0, 2: 1, 3: 2, 4: 3}
"""
# Per file: the settings, and each resulting column in terms of the file's own.
HBAYESDM = {
    "bandit2arm": ("recode: {choice: {1: 0, 2: 1}}", {"choice": "choice - 1"}),
    "bandit4arm2": ("recode: {choice: {1: 0, 2: 1, 3: 2, 4: 3}}", {"choice": "choice - 1"}),
    "dd": ("{}", {"choice": "choice", "amount_later": "amount_later"}),
    "gng": (
        "{columns: {choice: keyPressed}, recode: {cue: {1: 0, 2: 1, 3: 2, 4: 3}}}",
        {"choice": "keyPressed", "cue": "cue - 1", "trial": "trialNum", "outcome": "outcome"},
    ),
    "igt": (
        "{prepare: 'prepare.py:net', recode: {choice: {1: 0, 2: 1, 3: 2, 4: 3}}}",
        {"choice": "choice - 1", "outcome": "gain - abs(loss)"},
    ),
    "prl": ("recode: {choice: {1: 0, 2: 1}}", {"choice": "choice - 1", "outcome": "outcome"}),
    "pst": (
        "{columns: {outcome: reward, first: type, second: type},"
        " recode: {first: {12: 0, 34: 2, 56: 4}, second: {12: 1, 34: 3, 56: 5}}}",
        {"outcome": "reward", "first": "type // 10 - 1", "second": "type % 10 - 1"},
    ),
    "ra": ("columns: {choice: gamble}", {"choice": "gamble", "outcome": "outcome"}),
    "ts": (
        "{columns: {choice: level1_choice, outcome: reward, state: level2_choice,"
        " choice2: level2_choice}, recode: {choice: {1: 0, 2: 1},"
        " state: {1: 0, 2: 0, 3: 1, 4: 1}, choice2: {1: 0, 2: 1, 3: 0, 4: 1}}}",
        {
            "choice": "level1_choice - 1",
            "state": "(level2_choice - 1) // 2",
            "choice2": "(level2_choice - 1) % 2",
        },
    ),
}
NET = 'def net(trials):\n    return trials.assign(outcome=trials["gain"] - trials["loss"].abs())\n'


@pytest.fixture
def published(read, reference):
    def read_section(section, prepare="", **changes):
        settings = yaml.safe_load(section) | changes
        settings["path"] = reference / "data" / settings["path"]
        return read({"prepare.py": prepare}, **settings)

    return read_section


def raw_events(folder):
    paths = sorted(folder.glob("sub-*/func/*_events.tsv"))
    tables = [pd.read_csv(path, sep="\t").assign(subject=path.parts[-3]) for path in paths]
    return pd.concat(tables, ignore_index=True)


def test_ds002543(published, reference):
    study = published(DS002543, TIDY)
    table, raw = study.table, raw_events(reference / "data/ds002543")
    assert study.summary().subjects.iloc[:, 2:].sum().tolist() == [90, 13174, 98]
    assert study.repetition_time == 2
    assert (study.notes["kind"] == "no_trials").sum() == len(study.notes) == 4
    for name in ("subject", "Feedback_Onset", "RPE", "Response"):
        assert_array_equal(table[name], raw[name])
    assert_array_equal(table["choice"], raw["Choice"].map(ord, na_action="ignore") - ord("A"))
    assert_array_equal(table["outcome"], np.where(raw["Balance"] == 0, np.nan, raw["Balance"] > 0))
    shown = (table["choice"] == table["left"]) | (table["choice"] == table["right"])
    assert_array_equal(shown, table["choice"].notna())


def test_ds005364(published, reference):
    study = published(DS005364)
    table, raw = study.table, raw_events(reference / "data/ds005364")
    options, feedback = raw[raw["value"] == 10], raw[raw["value"] > 10]
    assert_array_equal(table["options_onset"], options["onset"])
    assert_array_equal(table["feedback_onset"].dropna(), feedback["onset"])
    assert_array_equal(table["choice"], options["Resp"].replace(3, np.nan) - 1)
    assert_array_equal(table["outcome"], options["F"])
    assert study.repetition_time == 2.39 and set(table["group"]) == {0, 1}

    noted = study.notes.groupby("kind")["subject"].agg(set)
    assert noted["missing_event"] == {"sub-049"}
    assert noted["late_onset"] == {"sub-004", "sub-015", "sub-093"}  # at 803, 79 and 86 s
    assert noted["recoded_missing"] == set(raw.query("Resp == 3")["subject"])
    with pytest.raises(DataError, match=r"(?s)sub-028 \(66\).*choice: {1: 0, 2: 1, 3: null}"):
        published(DS005364, recode={"choice": {1: 0, 2: 1}})
    with pytest.raises(DataError, match=r"join: \{by: nt"):
        published(DS005364, join=None)


def test_ds003772(published, reference):
    study = published(DS003772)
    raw = raw_events(reference / "data/ds003772")
    ours = study.table.sort_values("subject", kind="stable")
    assert_array_equal(ours["estimate"], raw["current prediction"])
    assert_array_equal(ours["outcome"], raw["current outcome"])
    assert study.summary().subjects["runs"].tolist() == [4] * 32
    assert study.repetition_time == 2.5


def test_wurm2021(published, reference):
    study = published(WURM2021)
    raw = pd.read_csv(reference / "data/wurm2021/trials_converted.csv")
    assert_array_equal(study.table["choice"], raw["dec"].replace(2, np.nan))
    assert_array_equal(study.table[["block", "trial"]], raw[["block", "trial"]])
    assert (study.summary().subjects["missed"] == 0).sum() == 20


@pytest.mark.parametrize("task", HBAYESDM)
def test_hbayesdm(published, reference, task):
    section, expected = HBAYESDM[task]
    path = f"hbayesdm/{task}_exampleData.txt"
    table = published(section, NET, path=path).table
    raw = pd.read_csv(reference / "data" / path, sep="\t").sort_values("subjID", kind="stable")
    assert_array_equal(table["subject"], raw["subjID"].astype(str))
    for name, expression in expected.items():
        assert_array_equal(table[name], raw.eval(expression))


def test_hddms_learning_data_count_trials_by_pair_and_are_read_as_they_are(reference):
    path = reference / "data/hddm/rlddm_data.csv"
    data = dm.read_data(path, columns={"choice": "response", "outcome": "feedback"})
    written = pd.read_csv(path).sort_values("subj_idx", kind="stable")
    assert data.rt.tolist() == written.rt.tolist()
