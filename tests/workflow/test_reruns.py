"""Exactly the stale work is redone, and what is reused gives the results of starting afresh."""

import ast
import os
import re
import shutil
import sys
from inspect import CO_OPTIMIZED
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dmpy_core as dm
from dmpy_core.comparison.scoring import score
from dmpy_core.inference import fitting
from dmpy_core.study.code_hashes import SOURCES, without_comments
from dmpy_core.study.job import Job
from dmpy_core.study.keys import batches
from dmpy_core.study.steps.fitting import Fitter
from dmpy_core.study.stored_fits import StoredModel

NOT_RUN_BY_FITS = ["report/page.py", "study/keys.py", "comparison/ranking.py", "tasks.py"]
NOT_RUN_BY_FITS += ["study/closing_lines.py", "data/readers/tables.py", "checks/recovery.py"]
CHANGE_NO_NUMBER = {"errors.py", "support/config.py", "support/dmpy_imports.py"}
CHANGE_NO_NUMBER |= {"support/writing.py"}  # which fills the cache of machine code
ENDING = {"tidy", "prepare", "compare", "report"}


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("finished") / "study"


@pytest.fixture
def done(study, kept):
    """A finished study. Its folder can be moved, so it is fitted once and copied."""
    study.config["fit"] = {"individual": "map", "hierarchical": "em", "subjects_per_job": 3}
    study.with_regressors(model="all")
    if kept.exists():
        shutil.copytree(kept, study.folder, dirs_exist_ok=True)
        assert study.work() == set()
    else:
        study.work()
        shutil.copytree(study.folder, kept)
    return study


def fits(jobs):
    return {job for job in jobs if job.startswith("fit_")}


def models_in(jobs):
    return {re.split("[ .]", job)[1] for job in jobs - ENDING}


def test_nothing_or_a_touch_redoes_nothing(done):
    assert done.work() == set()
    for path in done.folder.rglob("*"):
        os.utime(path)
    assert done.work() == set()


def test_a_model_added(done):
    done.config["models"]["three"] = "delta_rule"
    redone = done.work()
    assert models_in(redone) == {"three"} and redone >= ENDING
    assert set(done.table("comparison.tsv").model) == {"one", "two", "three"}


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("models.py", "+= alpha * pe", "+= alpha * pe / 2"),
        ("helpers.py", "outcome - value", "2 * outcome - value"),
        ("models.py", "Gamma(2, 0.5)", "Gamma(3, 0.5)"),
    ],
)
def test_a_models_function_helper_or_prior(done, file, old, new):
    before = done.table("parameters.tsv")
    done.edit(file, old, new)
    redone = done.work()
    assert models_in(redone) == {"one"} and "fit_hierarchy one" in redone
    changed = before.estimate != done.table("parameters.tsv").estimate
    assert set(before.model[changed]) == {"one"}


def test_a_comment_or_a_new_output_refits_nothing(done):
    done.edit("models.py", "import dmpy_core", "# A note.\n\nimport dmpy_core")
    assert not models_in(done.work())
    done.edit(
        "models.py",
        "alpha * pe\n    return q, pe",
        "alpha * pe\n    size = abs(pe)\n    return q, pe, size",
    )
    assert done.work() - ENDING == {
        "trials one",
        "regressors one",
        "fits one individual",
        "fits one hierarchical",
    }
    table = done.table("trials/one.tsv")
    pd.testing.assert_series_equal(table["size"], table.pe.abs(), check_names=False)


@pytest.mark.parametrize("change", ["added", "corrected"])
def test_a_subject_added_or_corrected(done, change):
    before = done.opened().batches
    if change == "added":
        subject = "sub-07"
        done.data = pd.concat([done.everyone.query("subject == 'sub-07'"), done.data])
    else:
        subject, row = "sub-02", done.data.query("subject == 'sub-02'").dropna().index[0]
        done.data.loc[row, "outcome"] = 1 - done.data.loc[row, "outcome"]
    redone, batches = done.work(), done.opened().batches
    refitted = {job.split()[2] for job in redone if job.startswith("fit_subjects")}
    others = {name for batch in refitted for name in batches[batch]} - {subject}
    assert any(others <= set(batch) for batch in before.values()) and len(others) <= 3
    assert refitted and {"fit_hierarchy one", "fit_hierarchy two"} <= redone
    assert done.tables() == done.afresh()


def test_regressor_settings_refit_nothing(done):
    done.with_regressors(model="all", scale=True)
    assert done.work() - ENDING == {"regressors one", "regressors two"}


def test_compare_settings_refit_nothing(done):
    done.config["compare"] = {"holdout": "future"}
    redone = done.work()
    assert not fits(redone) and "score one hierarchical" in redone
    assert set(done.table("comparison.tsv").criterion) == {"elpd_future"}


def test_the_prior_count_reaches_random_effects_selection_and_redoes_no_score(done):
    done.config["compare"] = {"prior_count": 50}
    assert done.work() == ENDING
    table = done.table("comparison/random_effects.tsv").query("level == 'individual'")
    # Six subjects can move a count of 50 each by at most 6.
    assert table.frequency.between(50 / 106, 56 / 106).all()


def test_a_copied_fit_is_what_would_be_made_from_the_stored_one(study):
    study.config["fit"]["hierarchical"] = "em"
    study.config["models"].pop("two")
    paths = [f"results/fits/one/{level}.nc" for level in ("individual", "hierarchical")]
    with mock.patch.object(StoredModel, "fit", side_effect=AssertionError("not copied")):
        study.work(*paths)
    copied = list(map(dm.load, paths))
    study.with_regressors()
    assert not fits(study.work(*paths, "--forcerun", "fits"))
    for one, other in zip(copied, map(dm.load, paths), strict=True):
        assert (one.notes, one.traced.to_json()) == (other.notes, other.traced.to_json())
        pd.testing.assert_frame_equal(one.data, other.data)
        pd.testing.assert_frame_equal(one.parameters, other.parameters)


def test_corrected_onsets_reach_the_results_without_a_fit(done):
    done.data["feedback_onset"] += 0.5
    assert not fits(done.work())
    stored = dm.load(done.folder / "results/fits/one/individual.nc")
    assert stored.data.feedback_onset.iloc[0] == done.data.feedback_onset.iloc[0]
    assert done.tables() == done.afresh()


def test_a_module_that_prepare_imports(done):
    done.write("coding.py", "REWARD = 1\n")
    done.write(
        "prepare.py",
        "import coding\ndef tidy(t):\n    return t.assign(outcome=t.outcome * coding.REWARD)\n",
    )
    done.config["data"]["prepare"] = "prepare.py:tidy"
    assert not fits(done.work())
    done.write("coding.py", "REWARD = 2.0\n")
    assert {"fit_hierarchy one", "fit_hierarchy two"} <= done.work()


def test_a_subject_or_model_removed_leaves_no_file(done):
    done.write("results/my notes.md", "mine")
    del done.config["models"]["two"]
    done.config["data"]["exclude"] = ["sub-03"]
    done.work()
    for top in ("results", ".dmpy"):
        left = [str(path.relative_to(done.folder)) for path in (done.folder / top).rglob("*")]
        assert not [name for name in left if "two" in name or "sub-03" in name]
    holders = [name for name, content in done.tables().items() if b"sub-03" in content]
    assert holders == ["data/exclusions.tsv"]
    assert (done.folder / "results/my notes.md").exists()


def test_going_back_to_earlier_settings_gives_the_earlier_results(done):
    before = done.tables()
    done.with_regressors(model="best", scale=True)
    done.work("results/regressors/one/regressors.tsv")
    done.with_regressors(model="all")
    done.work()
    assert done.tables() == before


def test_a_deleted_result_is_made_again(done):
    before = done.tables()
    (done.folder / "results/trials/one.tsv").unlink()
    shutil.rmtree(done.folder / "results/regressors/two/fsl")
    assert done.work() == {"tidy", "prepare", "trials one", "regressors two", "report"}
    assert done.tables() == before


def test_snakemake_does_what_is_missing_and_follows_the_package(study, frozen, tmp_path):
    def jobs(output):
        return dict(re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE))

    package = shutil.copytree(frozen, tmp_path / "newer")
    study.environment["PYTHONPATH"] = str(package)
    study.run("dmpy", "run")
    for path in [*study.folder.rglob("*"), *package.glob("workflow/*/*.*")]:
        os.utime(path)
    assert "Nothing to be done" in study.run("snakemake")
    study.config["models"]["three"] = "delta_rule"
    assert jobs(study.run("snakemake", "-n"))["fit_subjects"] == "1"
    del study.config["models"]["three"]
    assert "Nothing to be done" in study.run("dmpy", "run")
    for edited, line, refits in (
        (NOT_RUN_BY_FITS, "NEWER = True", None),
        (["inference/fitting.py", "language/model.py"], "# A comment.", None),
        (["inference/fitting.py"], "NEWER = True", "2"),
    ):
        for name in edited:
            path = package / "dmpy_core" / name
            path.write_text(f"{path.read_text()}\n{line}\n")
        planned = jobs(study.run("dmpy", "run", "--dry-run"))
        assert (planned.get("fit_subjects"), planned["report"]) == (refits, "1")


def test_the_code_hashes_name_real_files_and_leave_out_only_comments():
    package = Path(dm.__file__).parent
    for start in {start for stage in SOURCES.values() for start in stage} - {""}:
        assert (package / start).exists(), start
        for path in [package / start] if start.endswith(".py") else (package / start).rglob("*.py"):
            whole, hashed = path.read_bytes(), without_comments(path.read_bytes())
            assert ast.dump(ast.parse(hashed)) == ast.dump(ast.parse(whole)), path


def test_the_fits_key_covers_the_code_that_a_fit_runs(study):
    study.config |= {"fit": {"draws": 200}, "effects": {"alpha": "group"}}
    study.config["models"].pop("two")
    study.work("prepare")
    outline, package, called = study.opened(), Path(dm.__file__).parent, set()
    model = StoredModel(str(outline.store / "models/one.json"), "results/data/trials.parquet", {})

    def profile(frame, event, argument):
        is_import = frame.f_code.co_name == "<module>" or not frame.f_code.co_flags & CO_OPTIMIZED
        if event == "call" and not is_import:
            called.add(frame.f_code.co_filename)

    job = Job(outline, "fit_hierarchy.one", "one")
    fitters = [Fitter(job, model, level, 1) for level in outline.levels]
    sys.setprofile(profile)
    try:
        for fitter in fitters:
            score(fitter.fit(), 1)
    finally:
        sys.setprofile(None)
    names = {
        str(Path(name).relative_to(package)) for name in called if name.startswith(str(package))
    }
    assert any(name.startswith("inference/mcmc/") for name in names)
    assert {name for name in names if not name.startswith(SOURCES["fits"])} <= CHANGE_NO_NUMBER


def test_a_dry_run_changes_nothing(done):
    def files():
        paths = (p for top in ("results", ".dmpy") for p in (done.folder / top).rglob("*"))
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}

    (done.folder / "results/trials/one.tsv").write_text("cut")
    del done.config["models"]["two"]
    done.config["seed"], before = 5, files()
    for option in ("--dry-run", "--summary"):
        assert done.work(option) == set() and "fit" in done.output
    assert files() == before


def test_forceall_refits_and_forcerun_reaches_what_follows(done):
    stored = list(done.folder.glob(".dmpy/*/fits/*/*/fit.nc"))
    before = done.tables()
    with mock.patch.object(fitting, "fit", wraps=fitting.fit) as fit:
        done.work("--forceall")
    assert fit.call_count == len(stored) and done.tables() == before
    assert not (done.folder / "results/set-aside").exists()
    redone = done.work("--forcerun", "trials")
    assert redone == {"trials one", "trials two", "regressors one", "regressors two", "report"}


@pytest.mark.parametrize("damage", ["cut", "zeroed", "deleted"])
def test_a_damaged_stored_fit_is_made_again(done, damage):
    before, path = done.tables(), next(done.folder.glob(".dmpy/*/fits/one/hierarchical/fit.nc"))
    content = path.read_bytes()
    path.write_bytes(content[:2000] if damage == "cut" else content[:-500] + bytes(500 * [1]))
    if damage == "deleted":
        path.unlink()
    assert fits(done.work()) == {"fit_hierarchy one"}
    assert done.tables() == before and done.work() == set()


def test_results_that_are_cut_short_are_made_again(done):
    before, results = done.tables(), done.folder / "results"
    timing = next(results.glob("regressors/two/fsl/*/*.txt"))
    for path in (results / "fits/one/individual.nc", results / "trials/one.tsv", timing):
        os.truncate(path, 20)
    assert done.work() - ENDING == {"fits one individual", "trials one", "regressors two"}
    assert done.tables() == before and "results/set-aside/" in done.output
    assert dm.load(results / "fits/one/individual.nc").notes["key"]
    assert done.work() == set() and "set-aside" not in done.output


def test_another_studys_results_are_not_taken_for_ours(study, new_study, tmp_path):
    other = new_study("copy")
    other.data = other.data.query("subject <= 'sub-02'")
    study.config["results"] = other.config["results"] = str(tmp_path / "shared")
    study.work()
    before = study.tables(tmp_path / "shared")
    other.work()
    assert study.tables(tmp_path / "shared") != before
    assert not fits(study.work())
    assert study.tables(tmp_path / "shared") == before


def test_an_edit_counts_without_snakemakes_records(done):
    shutil.rmtree(done.folder / ".snakemake")
    assert done.work() == set()
    done.edit("helpers.py", "outcome - value", "2 * outcome - value")
    assert models_in(done.work("--rerun-triggers", "mtime")) == {"one"}
    assert done.tables() == done.afresh()


def test_a_run_that_stops_early_leaves_no_old_result_beside_the_new(done):
    done.data["outcome"] = 1 - done.data["outcome"]
    done.config["models"] = {"one": {"base": "models.py:one", "as_written": True}}
    done.work("results/trials/one.tsv")
    left = {path.name for path in (done.folder / "results").glob("[!.]*")}
    assert left == {"trials", "data", "config.yaml", "models.json", "provenance.json"}
    assert re.search(r"Missing from results:\n(  .*\n)*  report.html", done.output)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=2, max_size=60, unique=True), st.integers(1, 9))
def test_adding_a_subject_changes_at_most_one_batch(subjects, most):
    before, after = batches(subjects[1:], most), batches(subjects, most)
    assert sorted(name for batch in after.values() for name in batch) == sorted(subjects)
    assert max(map(len, after.values())) <= most
    assert sum(after.get(label) != batch for label, batch in before.items()) <= 1
