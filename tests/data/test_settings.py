"""Settings as YAML delivers them: names, codes, row selection, exclusions and `prepare`."""

import math
import subprocess
import sys

import pytest
import yaml
from pydantic import ValidationError

from dmpy_core.data.columns import find_column
from dmpy_core.data.settings import DataSettings
from dmpy_core.errors import DataError

RUNS = "subject,run,choice\n" + "".join(
    f"{subject},{run},{run % 2}\n" for subject in ("007", "008", "010") for run in (1, 2)
)


def column(study, name):
    return [None if x != x else x for x in study.table[name]]


def test_find_column():
    assert find_column(["RT", "rt"], "rt") == "rt"
    assert find_column([" Current  Outcome"], "current outcome") == " Current  Outcome"
    assert find_column(["rt"], "choice") is None
    with pytest.raises(DataError, match="'RT', 'rt'"):
        find_column(["RT", "rt"], "Rt")


def test_settings_and_file_search_import_no_array_library():
    code = (
        "import sys, dmpy_core.data.readers.finding; print({'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "wrong",
    ["colums: {}", "prepare: tidy", "encoding: klingon", "exclude: [{reason: x}]", "task: no"],
)
def test_wrong_settings(wrong):
    with pytest.raises(ValidationError):
        DataSettings(path="a.csv", **yaml.safe_load(wrong))


def test_settings_survive_json():
    text = "{path: a, recode: {c: {yes: 1, 2: 0, null: 3}}, exclude: ['007', 8], keep: , sort: no}"
    settings = DataSettings(**yaml.safe_load(text))
    assert settings.recode == {"c": {"true": 1, "2": 0, "null": 3}}
    assert DataSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("values", "mapping", "expected"),
    [
        ("yes No YES", "{yes: 1, no: 0}", [1, 0, 1]),
        ("on off", "{on: 1, off: 0}", [1, 0]),
        ("True False", "{true: 0, false: 1}", [0, 1]),
        ("1.0 2 NA", "{1: 0, '2': 1}", [0, 1, None]),
        ("1 2 3", "{1: 2, 2: 1, 3: null}", [2, 1, None]),
        ("Left right None", "{left: 0, right: 1}", [0, 1, None]),
        ("space None", "{space: 1, None: 0}", [1, 0]),
        ("space n/a", "{space: 1, null: 0}", [1, 0]),
        ("1 - NA", "{1: 1, '-': 0}", [1, 0, None]),
        ("EU NA n/a", "{EU: 0, NA: 1}", [0, 1, None]),
        ("a A", "{a: 0, A: 1}", [0, 1]),
    ],
)
def test_recode(read, values, mapping, expected):
    text = "subject,choice\n" + "".join(f"1,{value}\n" for value in values.split())
    assert column(read(text, recode={"Choice": yaml.safe_load(mapping)}), "choice") == expected


def test_left_out_values_come_with_a_mapping_that_can_be_pasted(read):
    text = "subject,choice\n1,left\n1,no\n2,010\n2,a: b\n2,3\n"
    with pytest.raises(DataError, match=r"no is first at a.csv, line 3") as caught:
        read(text, recode={"choice": {"left": 0}})
    pasted = yaml.safe_load(str(caught.value).split("value:\n")[1])
    assert pasted["recode"]["choice"] == {"left": 0, 3: None, "010": None, "a: b": None, "no": None}
    assert column(read(text, **pasted), "choice") == [0, None, None, None, None]


def test_recode_under_the_files_name_is_refused(read):
    with pytest.raises(DataError, match="Write `choice:`"):
        read("subject,Key\n1,f\n", columns={"choice": "Key"}, recode={"Key": {"f": 0}})


def test_response_is_the_choice_only_in_dmpys_layout(read):
    assert column(read("Subject,Response,Choice,Outcome\n1,1,0,1\n"), "choice") == [0]
    assert "choice" not in read("participant,Response,Outcome\n1,1,1\n").table
    kept = read("Subject,Response,Outcome\n1,0.3,1\n", columns={"response": "Response"})
    assert column(kept, "response") == [0.3] and "choice" not in kept.table


def test_columns(read):
    text = "subject,Outcome,gain,Trial\n1,5,7,2\n1,6,8,2\n"
    study = read(text, columns={"outcome": " GAIN", "trial": None})
    assert study.table.iloc[0].to_dict() == {
        **{"subject": "1", "outcome": 7, "Outcome_in_file": 5, "Trial_in_file": 2},
        "source_file": "a.csv",
    }
    with pytest.raises(DataError, match=r"columns.outcome.*'gian'.*Did you mean 'gain'"):
        read(text, columns={"outcome": "gian"})
    with pytest.raises(DataError, match="could be in the columns subj, participant"):
        read("subj,participant\n1,2\n")


def test_missing_codes_spare_the_counters(read):
    text = "subject,trial,rt,points\n99,99,99.0,99\n"
    assert read(text, missing=99).table.iloc[0].isna().tolist() == [0, 0, 1, 1, 0]
    assert read(text, missing={"RT": 99}).table.iloc[0].isna().tolist() == [0, 0, 1, 0, 0]
    with pytest.raises(DataError, match=r"data\.missing"):
        read(text, missing={"speed": 99})


def test_scored(read):
    assert column(read("subject,scored\n1,TRUE\n1,false\n"), "scored") == [1, 0]
    with pytest.raises(DataError, match="scored must be 0 or 1, but has 2"):
        read("subject,scored\n1,2\n")


def test_psychopy_rows_are_selected(read):
    text = (
        "trials.thisN,phase,key_resp.keys,key_resp.rt,participant,\n"
        ",intro,space,soon,01,\n0,practice,left,0.4,01,\n0,main,right,0.5,01,\n1,main,None,,01,\n"
    )
    columns = {"trial": "trials.thisN", "choice": "key_resp.keys"}
    dropped = {"drop": {"trials.thisN": None, "phase": "practice"}}
    for selection in ({"keep": {"Phase": "main"}}, dropped):
        study = read(text, columns=columns, **selection)
        assert column(study, "choice") == ["right", None]
        assert column(study, "key_resp.rt") == [0.5, None]
    with pytest.raises(DataError, match="Did you mean 'practice'"):
        read(text, drop={"phase": "practise"})


def test_exclusions_are_applied_and_listed(read):
    exclude = yaml.safe_load("['007', {subject: '010', run: 2, reason: moved}]")
    study = read(RUNS.replace("007,1,1", "007,1,oops"), exclude=exclude)
    assert study.table[["subject", "run", "choice"]].to_numpy().tolist() == [
        ["008", 1, 1],
        ["008", 2, 0],
        ["010", 1, 1],
    ]
    assert study.exclusions.to_numpy().tolist() == [
        ["007", "", "", "", ""],
        ["010", "", "2", "", "moved"],
    ]
    assert "subject 010, run 2: moved" in str(study.summary())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("exclude: [007]", 'in quotes.*"007"'),
        ("exclude: [010]", 'in quotes.*"010"'),
        ("drop: {subject: 010}", 'in quotes.*"010"'),
        ("exclude: ['011']", "no such subject"),
        ("exclude: [{subject: '007', run: 3}]", "no such run"),
        ("exclude: [{session: 1}]", "no such session"),
        ("exclude: [{run: 1}, {run: 2}]", "leaves no data"),
    ],
)
def test_exclusions_never_miss_or_hit_someone_else(read, setting, message):
    with pytest.raises(DataError, match=message):
        read(RUNS, **yaml.safe_load(setting))


def test_excluded_files_are_not_opened(read):
    files = {"a_1.csv": "choice\n1\n", "a_2.csv": b"\xff", "b_1.csv": ""}
    exclude = ["b", {"subject": "b", "run": 1}, {"file": "*_2.csv"}]
    study = read(files, path="{subject}_{run}.csv", exclude=exclude)
    assert study.files["path"].tolist() == ["a_1.csv"]


def prepared(read, body, text="subject,PAIR,Key\n01,AB,f\n01,BA,j\n", **settings):
    files = {"a.csv": text, "p.py": f"def tidy(df):\n    {body}\n"}
    return read(files, prepare="p.py:tidy", **settings)


@pytest.mark.parametrize(
    "pair", ['df["Pair"]', "df.pair", 'df.loc[:, "Pair"]', 'df[["Pair", "key"]].iloc[:, 0]']
)
def test_prepare_finds_columns_in_any_case(read, pair):
    study = prepared(read, f"return df.assign(left={pair}.str[0])")
    assert column(study, "left") == ["A", "B"]


def test_prepare_runs_before_columns_and_recode(read):
    body = 'return df.assign(right=df["Key"] == "j")[["subject", "right"]][::-1]'
    study = prepared(read, body, columns={"choice": "right"}, recode={"choice": {1: 0, 0: 1}})
    assert study.table.to_numpy().tolist() == [["01", 0, "a.csv"], ["01", 1, "a.csv"]]


def test_prepare_can_make_the_subject(read, write):
    write({"people.csv": "subject,age\n1,30\n2,40\n"})
    body = 'return df.assign(subject=df["code"] // 10)'
    study = prepared(read, body, "code\n11\n21\n", participants="people.csv", exclude=[1])
    assert study.table[["subject", "age"]].to_numpy().tolist() == [["2", 40]]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('return df["Side"]', "p.py, line 2: KeyError: 'Side'.*columns are: subject, PAIR"),
        ("df.dropna()", "returned NoneType"),
        ("return df[:0]", "returned no rows"),
    ],
)
def test_prepare_failures(read, body, message):
    with pytest.raises(DataError, match=message):
        prepared(read, body)


def test_covariates(read, write):
    write({"people.csv": "ID;Group;Outcome;iq\n7;a;well;101,5\n10;b;ill;n/a\n11;b;ill;90\n"})
    study = read(RUNS, participants="people.csv", recode={"group": {"a": 0, "b": 1}})
    assert column(study, "Group") == [0, 0, None, None, 1, 1]
    assert study.table["iq"][0] == 101.5 and math.isnan(study.table["iq"][5])
    assert "outcome" not in study.table and column(study, "participant_Outcome")[0] == "well"
    noted = set(zip(study.notes["subject"], study.notes["kind"], strict=True))
    assert {("008", "no_covariates"), ("11", "no_trials")} <= noted


@pytest.mark.parametrize(
    ("people", "message"),
    [
        ("subject,age\n007,1\n007,2\n", "different rows for 007"),
        ("subject,age\nx,1\n", "No ID in"),
        ("name,age\n007,1\n", "needs a column of IDs"),
    ],
)
def test_unusable_covariates(read, people, message):
    with pytest.raises(DataError, match=message):
        read({"a.csv": RUNS, "people.csv": people}, participants="people.csv")
