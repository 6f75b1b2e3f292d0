"""Files as users have them go in, and their text comes out as text."""

import csv
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from pandas.testing import assert_frame_equal

import dmpy_core as dm
from dmpy_core.data.saving import save_table
from dmpy_core.report.saved_results import read_table

ROOT = Path(__file__).parents[2]
QUICK = {"fit": {"individual": "map", "hierarchical": None}}
PAGE = (ROOT / "docs/built-in-models.md").read_text()
PUBLISHED = {
    Path(config["data"]["path"]).name: config
    for config in map(yaml.safe_load, re.findall(r"```yaml\n(data:.*?)```", PAGE, re.DOTALL))
}


def text(table, **options):
    return table.to_csv(index=False, **options)


def headed(table, **names):
    return text(table.rename(columns=names))


SAVED = {
    "tabs": lambda t: text(t, sep="\t", na_rep="n/a"),
    "semicolons and decimal commas": lambda t: text(t, sep=";", decimal=","),
    "byte-order mark": lambda t: "\ufeff" + text(t, lineterminator="\r\n"),
    "title and blank rows": lambda t: "Bandit task\n\n" + text(t).replace("\n", "\n\n", 5),
    "padded capitals": lambda t: text(t.rename(columns=lambda name: f" {name.upper()} ")),
    "missing as NaN": lambda t: text(t, na_rep="NaN"),
    "DMpy": lambda t: headed(t, subject="Subject", run="Run", choice="Response", outcome="Outcome"),
    "hBayesDM": lambda t: headed(t, subject="subjID"),
}


def test_the_example_saved_in_each_way_gives_identical_fits(tmp_path):
    table = pd.read_csv(ROOT / "data/example/trials.tsv", sep="\t").query("subject <= 'sub-03'")
    model = dm.models.delta_rule.replace(reset_on=["run"])

    def fitted(data):
        return dm.fit(model, data, method="map", seed=0, cores=1).parameters

    for way, save in SAVED.items():
        (tmp_path / f"{way}.csv").write_bytes(save(table).encode())
    (tmp_path / "E-Prime.txt").write_bytes(text(table, sep="\t").encode("utf-16"))
    table.to_excel(tmp_path / "book.xlsx", index=False)
    table.to_parquet(tmp_path / "table.parquet", index=False)
    paths = [*tmp_path.iterdir(), tmp_path / "raw/{subject}_run{run}.csv", tmp_path / "bids"]
    for (subject, run), rows in table.groupby(["subject", "run"]):
        bids = f"bids/{subject}/beh/{subject}_task-bandit_run-{run}_beh.tsv"
        for name, separator in ((f"raw/{subject}_run{run}.csv", ","), (bids, "\t")):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            rows.iloc[:, 2:].to_csv(tmp_path / name, sep=separator, index=False, na_rep="n/a")

    expected = fitted(table)
    for path in paths:
        assert_frame_equal(fitted(dm.read_data(path)), expected, check_exact=True, obj=path.name)


def test_only_text_that_would_be_calculated_gets_an_apostrophe(tmp_path):
    labels = ["=1+1", "+a", "-dose", "@b", "'=c", "'d", "-", "+", "-7", "CS+"]
    table = pd.DataFrame({"subject": labels, "=x": -0.5})
    save_table(table, tmp_path / "a.tsv")
    written = ["'=1+1", "'+a", "'-dose", "'@b", "''=c", *labels[5:]]
    lines = (tmp_path / "a.tsv").read_text().splitlines()
    assert lines == ["subject\t'=x", *(f"{label}\t-0.5" for label in written)]
    assert_frame_equal(read_table(tmp_path / "a.tsv"), table)


def test_no_table_among_the_results_holds_a_formula(study):
    names = {"sub-01": "=1+1", "sub-02": "+a", "sub-03": "-b", "sub-04": "@c"}
    study.data = study.data.replace({"subject": names, "group": {"control": "=SUM(A1)"}})
    study.with_regressors()
    study.work()
    results = study.folder / "results"
    for path in results.rglob("*.tsv"):
        rows = csv.reader(path.read_text().splitlines(), delimiter="\t")
        found = {cell for row in rows for cell in row if re.match(r"[=@]|[+-](?!inf)\D", cell)}
        assert not found, path
    again = dm.read_data(results / "trials/one.tsv")
    assert set(again["subject"]) == set(study.data["subject"])
    assert set(again["group"]) == {"=SUM(A1)", "patient"}
    assert "formula_like" in set(study.table("data/notes.tsv")["kind"])


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_study_runs_from_the_manuals_config_to_a_report(study, reference, name):
    config, folder = PUBLISHED[name], "data/hbayesdm" if name.endswith(".txt") else "data"
    data = config["data"] | {"path": str(reference / folder / name)}
    first = dict([next(iter(config["models"].items()))])
    study.config = config | QUICK | {"data": data, "models": first}
    study.work()
    assert study.table("fits.tsv")["failed"].tolist() == [0]
    assert (study.folder / "results/report.html").exists()


def test_ds005364s_faults_are_reported_by_subject(study, reference):
    data = yaml.safe_load((ROOT / "config/ds005364/config.yaml").read_text())["data"]
    data |= {"path": str(reference / "data/ds005364"), "exclude": []}
    data["columns"]["outcome"] = "F"
    study.config = QUICK | {"data": data, "models": ["delta_rule"]}
    study.work()
    subjects = study.table("data/notes.tsv").groupby("kind")["subject"].agg(set)
    assert "sub-049" in subjects["missing_event"] and "sub-004" in subjects["late_onset"]
    assert len(subjects["recoded_missing"]) == 14
    assert "The first onset is at 803" in (study.folder / "results/report.html").read_text()
