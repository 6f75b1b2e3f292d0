import json
import re
import time

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

from dmpy_core.errors import ConfigError
from dmpy_core.regressors import time_courses, writers


def read(path, **options):
    return pd.read_csv(path, sep="\t", **options)


def triplets(table, name, value):
    """Rows of onset, duration and amplitude for each regressor."""
    return {key: g[["onset", "duration", value]].to_numpy() for key, g in table.groupby(name)}


def from_bids(folder, run):
    (path,) = folder.glob(f"bids/**/{run.files.split('/')[1]}_desc-deltarule_events.tsv")
    table = read(path).assign(one=1)
    assert table["onset"].is_monotonic_increasing
    found = triplets(table, "trial_type", "one")
    for name in table.columns[4:-1:2]:
        found[name] = table[["onset", "duration", name]].dropna().to_numpy()
    return found


def from_nilearn(folder, run):
    return triplets(read(folder / f"nilearn/{run.files}_events.tsv"), "trial_type", "modulation")


def from_fsl(folder, run):
    paths = folder.glob(f"fsl/{run.files}_*.txt")
    return {re.split(r"run-\d+_", path.stem)[1]: np.loadtxt(path, ndmin=2) for path in paths}


def from_spm(folder, run):
    file, found = loadmat(folder / f"spm/{run.files}_conditions.mat"), {}
    variables = (file[key][0] for key in ("names", "onsets", "durations", "pmod"))
    for name, onset, duration, pmod in zip(*variables, strict=True):
        found[name[0]] = np.hstack([onset, duration, np.ones_like(onset)])
        for modulator, values in zip(pmod["name"].flat, pmod["param"].flat, strict=True):
            found[modulator[0]] = np.hstack([onset, duration, values])
    return found


def from_afni(folder, run):
    names = {"choice": ["choice_q_choice"], "feedback": ["feedback_pe", "feedback_pe_absolute"]}
    found = {}
    for path in folder.glob(f"afni/{run.afni_files}_*.1D"):
        name = path.stem.split("learning_")[1]
        for event in path.read_text().splitlines()[run.afni_row - 1].split():
            if event != "*" and not event.startswith("-"):  # AFNI ignores negative times
                onset, *amplitudes, duration = map(float, re.split("[*,:]", event))
                for key, value in zip([name, *names.get(name, [])], [1, *amplitudes], strict=True):
                    found.setdefault(key, []).append([onset, duration, value])
    return {name: np.array(rows) for name, rows in found.items()}


@pytest.mark.parametrize("reader", [from_bids, from_nilearn, from_fsl, from_spm, from_afni])
def test_every_format_holds_the_tidy_table(reader, study, write, events, tmp_path):
    trials = study(runs=(10, 9, 11))
    trials.loc[trials["run"] == 11, "feedback_onset"] = np.nan
    trials.loc[3, ["outcome", "pe"]] = np.nan
    write(trials, events, onset_shift=-5.5)
    tidy, runs = read(tmp_path / "regressors.tsv"), read(tmp_path / "runs.tsv")
    assert runs["run"].tolist() == [9, 10, 11] * 2
    for run in runs.itertuples():
        rows = tidy[(tidy["subject"] == run.subject) & (tidy["run"] == run.run)]
        expected = triplets(rows, "regressor", "amplitude")
        found = {name: v for name, v in reader(tmp_path, run).items() if v[:, 2].any()}
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-9)


def test_empty_conditions_and_impulses(study, write, tmp_path):
    trials = study(subjects=["a", "b"], trials=5)
    trials = trials[(trials["subject"] == "a") | (trials["run"] == 2)]
    write(trials, {"fb": {"onset": "onset"}})

    def text(pattern):
        (path,) = tmp_path.glob(pattern)
        return path.read_text()

    assert text("fsl/sub-b/*fb_missed.txt") == "0\t0\t0\n"
    assert text("fsl/sub-b/*fb.txt").startswith("2\t0.05\t1\n")
    assert text("afni/sub-a/*fb_missed.1D") == f"{trials['onset'][4]} *\n* *\n"
    assert text("afni/sub-b/*fb_missed.1D") == "-1 *\n"
    assert "missed" not in text("afni/sub-b/*.args") + text("nilearn/sub-b/*")


def test_a_run_outside_the_scanner_takes_no_row_from_a_scanned_one(study, write, events, tmp_path):
    trials = study(subjects=["sub-01"])
    name = "sub-01/{}/sub-01_task-x_run-{}_{}.tsv"
    sources = {1: name.format("beh", 1, "beh"), 2: name.format("func", 2, "events")}
    write(trials.assign(source_file=trials["run"].map(sources)), events)
    assert read(tmp_path / "runs.tsv")[["afni_files", "afni_row"]].to_numpy().tolist() == [
        ["sub-01/sub-01_task-x_beh", 1],
        ["sub-01/sub-01_task-x", 1],
    ]


def test_sidecars_describe_every_column_and_the_fit(study, write, events, tmp_path):
    write(study(), events, parameters="group", scale="subject")
    path = tmp_path / "bids/sub-01/beh/sub-01_task-learning_run-1_desc-deltarule_events.tsv"
    sidecar, table = json.loads(path.with_suffix(".json").read_text()), read(path)
    assert set(table) < set(sidecar)
    assert set(table["trial_type"]) == set(sidecar["trial_type"]["Levels"])
    described = sidecar["feedback_pe_absolute"]["Description"]
    for fact in ("absolute value of pe", "SD within each subject", "delta_rule", "mcmc", "group"):
        assert fact in described


def test_odd_subject_ids_get_their_own_files(study, write, events, tmp_path):
    ids = ["007", "7", "a b", "ab", "AB", "../up", 'o"neil\t', "Zoë", "中", "x" * 300, "sub-7"]
    write(study(subjects=ids, runs=[1], trials=4), events)
    runs = read(tmp_path / "runs.tsv", dtype=str)
    assert runs["subject"].tolist() == ids
    assert len({path.name.lower() for path in (tmp_path / "spm").iterdir()}) == len(ids)
    assert all((tmp_path / f"spm/{files}_conditions.mat").exists() for files in runs["files"])


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_rewriting_gives_the_same_bytes_and_no_stale_file(
    study, write, events, tmp_path, monkeypatch
):
    write(study(), events, tmp_path / "a", formats=["spm", "bids", "afni"])
    write(study(subjects=["gone"]), events, tmp_path / "b", tr=2, volumes=200)
    monkeypatch.setattr(time, "asctime", lambda *_: "another day")
    write(study(), events, tmp_path / "b", formats=["spm", "bids", "afni"])
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_failed_write_leaves_the_earlier_files(study, write, events, tmp_path, monkeypatch):
    write(study(), events)
    before = contents(tmp_path)

    def full_disk(design):
        yield "half.mat", b""
        raise OSError("No space left on device")

    monkeypatch.setattr(writers, "spm_files", full_disk)
    with pytest.raises(OSError, match="No space"):
        write(study(seed=1), events)
    assert contents(tmp_path) == before


def test_a_folder_of_someone_elses_is_not_replaced(study, write, events, tmp_path):
    (tmp_path / "bids").mkdir()
    with pytest.raises(ConfigError, match="already holds bids"):
        write(study(), events)


def test_collinearity_is_that_of_the_convolved_series(study, write, events, tmp_path):
    events["feedback"]["modulators"] = ["pe", "outcome"]
    written = write(study(), events, tr=2, volumes=190)
    series = read(tmp_path / "convolved/sub-01/sub-01_task-learning_run-1_timeseries.tsv")
    np.testing.assert_allclose(time_courses(written.design, 0), series, atol=1e-9)
    table = read(tmp_path / "collinearity.tsv").query("subject == 'sub-01' and run == 1")
    table = table.set_index("regressor")
    np.testing.assert_allclose(table["vif"], np.diag(np.linalg.inv(series.corr())), rtol=1e-6)
    r = series["feedback_pe"].corr(series["feedback_outcome"])
    assert r > 0.7
    assert table.loc["feedback_pe", "r_feedback_outcome"] == pytest.approx(r)
    assert table.loc["feedback_pe", "outcome_correlation"] == pytest.approx(r)


def test_a_regressor_that_others_add_up_to_has_infinite_inflation(study, write, events):
    events["feedback"]["modulators"] = ["pe", {"column": "pe", "transform": "split"}]
    table = write(study(), events).collinearity
    assert np.isinf(table["vif"]).tolist() == table["regressor"].str.contains("_pe").tolist()


def test_the_authors_prediction_errors_reach_the_files(ds002543, write, tmp_path):
    event = {"onset": "feedback_onset", "duration": "Feedback_duration", "modulators": ["RPE"]}
    table = write(ds002543, {"feedback": event}).table
    assert (table["regressor"] == "feedback_missed").sum() == 98
    for source, run in ds002543.dropna(subset="choice").groupby("source_file"):
        name = source.replace("func/", "").replace("events.tsv", "feedback_RPE.txt")
        expected = [run["Feedback_Onset"], run["Feedback_duration"], run["RPE"] - run["RPE"].mean()]
        found = np.loadtxt(tmp_path / "fsl" / name)
        np.testing.assert_allclose(found, np.transpose(expected), atol=1e-9)
