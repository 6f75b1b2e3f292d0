"""One table, saved in each way that labs save it, reads the same or gets a message."""

import io
import math
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from dmpy_core.data import limits
from dmpy_core.data.settings import DataSettings
from dmpy_core.data.study import read_data, read_study
from dmpy_core.errors import ConfigError, DataError

CLEAN = """subject,run,trial,choice,outcome,rt,group
007,1,1,0,1,0.512,control
007,1,2,NA,NA,NA,control
007,9,1,1,-1,1204.5,control
007,10,1,1,0,0.25,control
Zoë,1,1,1,1,0.655,patient
Zoë,1,2,0,0,0.9,patient
"""
EXPECTED = pd.DataFrame(
    {
        "subject": ["007"] * 4 + ["Zoë"] * 2,
        "run": [1, 1, 9, 10, 1, 1],
        "trial": [1, 2, 1, 1, 1, 2],
        "choice": [0, math.nan, 1, 1, 1, 0],
        "outcome": [1, math.nan, -1, 0, 1, 0],
        "rt": [0.512, math.nan, 1204.5, 0.25, 0.655, 0.9],
        "group": ["control"] * 4 + ["patient"] * 2,
    }
)
HEADER, *ROWS = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def lines(*rows):
    return "\n".join(rows) + "\n"


def assert_expected(study):
    assert_frame_equal(study.table.drop(columns="source_file"), EXPECTED, check_exact=True)


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": GERMAN.replace("1204", "1.204"),
    "thousands commas": CLEAN.replace("1204.5", '"1,204.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "E-Prime": ("C:\\My Experiments\\bandit.emrg2\r\n" + CLEAN.replace(",", "\t")).encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "macOS accents": CLEAN.replace("ë", "e\u0308"),
    "titles": lines("Bandit task, spring; pilot", "Exported,2024", "", HEADER, *ROWS),
    "padded title": lines("Bandit task,,,,,,", ",,,,,,", HEADER, *ROWS),
    "title above decimal commas": "Bandit, wave 1, site 2\nsep=;\n" + GERMAN,
    "blank rows": lines(HEADER, "", *ROWS[:2], ",,,,,,", "  ", *ROWS[2:], "", ",,,,,,"),
    "repeated header": lines(HEADER, *ROWS[:4], HEADER, *ROWS[4:]),
    "padding": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "DMpy": lines("Subject,Run,Trial,Response,Outcome,rt,group", *ROWS),
    "hBayesDM": lines("subjID,run,trialNum,choice,outcome,rt,group", *ROWS),
    "capitals": lines("SUBJECT,RUN,TRIAL,CHOICE,OUTCOME,rt,group", *ROWS),
    "whole numbers with points": CLEAN.replace(",1,", ",1.0,"),
    "minus sign": CLEAN.replace("-1", "\N{MINUS SIGN}1"),
    "runs sorted as text": lines(HEADER, *(ROWS[i] for i in (0, 1, 3, 2, 4, 5))),
    "subjects interleaved": lines(HEADER, *(ROWS[i] for i in (4, 0, 5, 1, 2, 3))),
    **{
        f"missing as {code!r}": CLEAN.replace("NA", code)
        for code in ("", "n/a", "NaN", "null", "None", ".", "-", "#N/A", "[]", "<missing>")
    },
}


@pytest.mark.parametrize("way", SAME)
def test_text_reads_the_same(read, way):
    assert_expected(read(SAME[way]))


def test_case_of_other_headers_is_kept_and_unified_across_files(read):
    files = {"a.csv": lines(HEADER, *ROWS[:4]), "b.csv": lines(HEADER.upper(), *ROWS[4:])}
    assert_expected(read(files, path="*.csv"))


def test_each_file_has_its_own_separator_and_decimal_mark(read):
    german = GERMAN.splitlines()
    files = {"a.csv": lines(HEADER, *ROWS[:4]), "b.CSV": lines(german[0], *german[5:])}
    assert_expected(read(files, path="*.csv"))


def test_file_per_run_with_ids_in_the_names(read):
    files = {
        f"raw/{subject}_run{run}_2024-01-05_10h30.csv": rows.iloc[:, 2:].to_csv(index=False)
        for (subject, run), rows in EXPECTED.groupby(["subject", "run"])
    }
    study = read(files | {"raw/._007_run1_x.csv": b"\xff"}, path="raw/{subject}_run{run}_*.csv")
    assert_expected(study)
    assert study.table["source_file"][3] == "007_run10_2024-01-05_10h30.csv"


def workbook(**sheets):
    file = io.BytesIO()
    with pd.ExcelWriter(file) as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return {"a.xlsx": file.getvalue()}


def test_excel(read):
    remarks = pd.DataFrame({"About": ["Collected in spring"]})
    assert_expected(read(workbook(Notes=remarks, Trials=EXPECTED), path="a.xlsx"))
    two = workbook(Pilot=EXPECTED[:2], Main=EXPECTED)
    assert_expected(read(two, path="a.xlsx", sheet="main"))
    with pytest.raises(DataError, match="sheets Pilot, Main"):
        read(two, path="a.xlsx")
    with pytest.raises(DataError, match="Did you mean 'Main'"):
        read(two, path="a.xlsx", sheet="Mian")


def test_a_broken_formula_is_not_a_missed_trial(read):
    broken = EXPECTED.astype({"outcome": object}).replace({"outcome": {-1: "#REF!"}})
    with pytest.raises(DataError, match=r"'#REF!', first at a\.xlsx, line 6"):
        read(workbook(Trials=broken), path="a.xlsx")


def test_merged_cells_hold_for_each_of_their_rows(read):
    file = io.BytesIO()
    EXPECTED.set_index(["subject", "run", "trial"]).to_excel(file, merge_cells=True, startrow=1)
    assert_expected(read({"a.xlsx": file.getvalue()}, path="a.xlsx"))


def test_parquet(read):
    stored = EXPECTED.astype({"group": "category", "choice": "Int8"}).set_axis([5, 3, 9, 1, 2, 0])
    assert_expected(read({"a.parquet": stored.to_parquet()}, path="a.parquet"))


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (CLEAN.encode("cp1252"), "line 6 is not utf-8.*encoding: cp1252", {"encoding": "cp1252"}),
        (lines(*ROWS), "header: ", {"header": HEADER.split(",")}),
        (CLEAN.replace("NA,NA,NA", "x,x,x"), "choice .* 'x'.* line 3", {"missing": ["x"]}),
        (lines(HEADER, ",,,,,s,", *ROWS), "no subject:\n.*line 2", {"drop": {"subject": None}}),
        (lines(HEADER, *ROWS[::-1]), "out of order", {"sort": True}),
        (CLEAN.replace("subject", "who"), "columns: {subject:", {"columns": {"subject": "WHO"}}),
    ],
)
def test_message_names_the_cause_and_its_remedy_works(read, content, cause, remedy):
    with pytest.raises(DataError, match=cause):
        read(content)
    assert_expected(read(content, **remedy))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "\n\n", "is blank"),
        ("a.csv", HEADER, "no trials"),
        ("a.csv", CLEAN.replace(".", ","), "line 2 has 8 fields"),
        ("a.csv", CLEAN.replace("0.25", '"0.25'), "line 5 has a quotation mark"),
        ("a.csv", CLEAN + "Total,,,3,1,,\n", "line 8 is a summary row"),
        ("a.csv", CLEAN.replace("rt", "choice"), "2 columns called choice"),
        ("a.csv", CLEAN.replace("-1", "inf"), "outcome should hold numbers"),
        ("a.txt", CLEAN.replace("NA", "").replace(",", " "), "line 3 has fewer fields"),
        ("a.xlsx", CLEAN, "cannot be opened as a workbook"),
        ("a.parquet", CLEAN, "cannot be opened as Parquet"),
        ("a.mat", b"MATLAB 5.0", "writetable"),
    ],
)
def test_unreadable_files(read, name, content, cause):
    with pytest.raises(DataError, match=cause):
        read({name: content}, path=name)


def test_ambiguous_mark_is_not_guessed(read):
    text = "subject;rt\n1;1,204\n1;980\n"
    with pytest.raises(DataError, match=r"1,204.*decimal"):
        read(text)
    assert read(text, decimal=",").table["rt"].tolist() == [1.204, 980]
    assert read(text, decimal=".").table["rt"].tolist() == [1204, 980]
    with pytest.raises(DataError, match=r"1\.204.*decimal"):
        read("subject;rt;p\n1;1.204;0,5\n")


def test_labels_that_look_missing_or_numeric_survive(read):
    table = read('subject,dose,sign,pair,rt\nNA,none,-,"1,2",0.5\nNA,high,+,"3,4",0.7\n').table
    assert table.iloc[0, :4].tolist() == ["NA", "none", "-", "1,2"]


def test_stray_text_in_an_unused_column_is_noted(read):
    study = read(CLEAN.replace("0.25", "#DIV/0!"))
    (message,) = study.notes.query("kind == 'not_a_number'")["message"]
    assert "rt" in message and "line 5" in message


def test_header_by_line_number(read):
    assert_expected(read("a,b,c,d,e,f,g,h\n" + CLEAN, header=2))


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_FILE_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 0)
    with pytest.raises(DataError, match="the limit is 0"):
        read(CLEAN)


def test_read_data(tmp_path, write):
    write({"a.csv": CLEAN})
    table = read_data(tmp_path / "a.csv", exclude=["007"])
    assert table["rt"].tolist() == [0.655, 0.9]
    with pytest.raises(ConfigError, match="Did you mean 'recode'"):
        read_data(tmp_path / "a.csv", recodes={})
    with pytest.raises(ConfigError, match="decimal is ';'"):
        read_data(tmp_path / "a.csv", decimal=";")


@given(
    numbers=st.lists(st.floats(allow_infinity=False), min_size=1, max_size=8),
    label=st.text("ab ,;|\t\"'\né", max_size=6).map(lambda text: f"x{text}y"),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_what_pandas_writes_comes_back_exactly(tmp_path_factory, numbers, label, style):
    folder = tmp_path_factory.mktemp("written")
    written = pd.DataFrame({"subject": "01", "label": label, "x": [0.5, *numbers]})
    written.to_csv(folder / "a.csv", sep=style[0], decimal=style[1], index=False)
    table = read_study(DataSettings(path="a.csv"), folder).table
    assert_frame_equal(table.drop(columns="source_file"), written, check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_that_were_pasted_together_each_with_its_mark(read, encoding):
    parts = [f'"subject",choice\n{name},0\n{name},1\n'.encode(encoding) for name in "ab"]
    assert read({"a.csv": b"".join(parts)}).table.subject.tolist() == list("aabb")


def test_a_file_with_zero_bytes_is_refused_as_damaged(read):
    with pytest.raises(DataError, match="zero bytes, so it is binary or damaged"):
        read({"a.csv": b"subject,choice,outcome\na,0,10\na,1,1\0\0\0"})
