"""Failed fits, dead jobs, kills and full disks."""

import html
import os
import random
import re
import resource
import signal
import subprocess
import time
from pathlib import Path
from unittest import mock

import pytest

import dmpy_core as dm
from dmpy_core.comparison import scoring
from dmpy_core.inference import fitting

# DMPY_KILLS=20 is the long version.
KILLS = int(os.environ.get("DMPY_KILLS", "2"))
IMPOSSIBLE = """
import pytest

import dmpy_core as dm

def learn(o, t, choice, v):
    pe = o - v
    return v, pe

def never_one(v, width):
    return 0 * width * v

stubborn = dm.Model(learn, never_one, {"v": 0.5}, {"width": dm.Parameter(0, 1)})
"""


def test_a_failed_model_stops_no_other_and_the_run_says_so(study):
    study.write("bad.py", IMPOSSIBLE)
    study.config["models"] = {"one": "models.py:one", "stubborn": "bad.py:stubborn"}
    study.with_regressors()
    outputs = [study.run("snakemake", fails=True), study.run("dmpy", "run", fails=True)]
    for output in outputs:
        assert "Failed:\n  stubborn, individual, subjects sub-01" in output
        assert "Best model: one." in output
    assert re.findall(r"Job \d+: (.*)", outputs[1]) == ["See that nothing has failed"]
    ranking = study.table("comparison.tsv").set_index("model")
    assert ranking.status.stubborn == "failed" and ranking["rank"].dropna().to_dict() == {"one": 1}
    results = study.folder / "results"
    assert (results / "report.html").exists() and (results / "regressors/one/fsl").is_dir()
    assert not (results / "trials/stubborn.tsv").exists()


def test_a_subject_whose_fit_raises_stops_no_other(study, monkeypatch):
    real = fitting.fit

    def fit(model, *arguments, subjects, **options):
        if model.name == "two" and "sub-04" in subjects:
            raise ZeroDivisionError("for this test")
        return real(model, *arguments, subjects=subjects, **options)

    whole = study.afresh()
    monkeypatch.setattr(fitting, "fit", fit)
    study.work(fails=True)
    assert "two, individual, subject sub-04: Unexpected Zero" in study.output
    assert list(study.table("comparison.tsv").n_subjects) == [5, 5]
    lines = whole["parameters.tsv"].splitlines()
    kept = [line for line in lines if not line.startswith(b"two\tindividual\tsub-04")]
    assert study.tables()["parameters.tsv"].splitlines() == kept


def test_a_hierarchy_that_does_not_converge_is_not_ranked_or_exported(study):
    study.config["fit"] |= {"hierarchical": "mcmc", "sampler": "sweeps", "tune": 0}
    study.config["fit"] |= {"draws": 20, "max_sweeps": 20}
    study.work(fails=True)
    assert "R-hat" in study.output
    fits = study.table("fits.tsv")
    assert list(fits.level[fits.used]) == ["individual", "individual"]
    assert study.table("comparison.tsv").query("level == 'hierarchical'")["rank"].isna().all()


def test_a_job_that_dies_on_every_try_loses_no_finished_work(study):
    crash = "import os, sys\nsys.addaudithook(lambda event, given: event == 'open' and "
    crash += (
        "str(given[0]).endswith('models/two.json') and 'fit_' in sys.argv[0] and os._exit(137))"
    )
    (study.folder / "site").mkdir()
    study.write("site/sitecustomize.py", crash)
    healthy = study.environment
    study.environment = healthy | {"PYTHONPATH": f"{healthy['PYTHONPATH']}:{study.folder / 'site'}"}
    output = study.run("dmpy", "run", "--retries", "1", fails=True)
    assert "fit_subjects.two.batch1: see logs/fit_subjects/two.batch1.log" in output
    missing = output.partition("Missing from results:")[2].split()[:4]
    assert missing == ["comparison.tsv", "fits/two/individual.nc", "trials/two.tsv", "report.html"]
    assert (study.folder / "results/trials/one.tsv").exists() and "Best model" not in output
    study.environment = healthy
    output = study.run("dmpy", "run")
    assert "Fit two" in output and "Fit one" not in output
    assert study.tables() == study.afresh()


def test_a_fit_saved_before_its_job_died_is_not_made_again(study, monkeypatch):
    with mock.patch.object(scoring, "score", side_effect=MemoryError):
        study.work(fails=True)
    with mock.patch.object(fitting, "fit", side_effect=AssertionError("fitted again")):
        study.work()
    assert study.tables() == study.afresh()


def test_a_fit_that_ends_with_an_error_has_no_file_and_stops_nothing_else(study):
    study.config["fit"]["hierarchical"] = "em"
    study.config["checks"] = {"draws": 20, "closed_loop": False}
    study.with_regressors(model="all")
    real = fitting.fit

    def fit(model, *arguments, **options):
        if model.name == "two" or options["hierarchical"]:
            raise ZeroDivisionError("for this test")
        return real(model, *arguments, **options)

    with mock.patch.object(fitting, "fit", fit):
        study.work(fails=True)
    made = {str(p.relative_to("results")) for p in Path("results").glob("[ft]*/**/*.[nt][cs]*")}
    assert {n for n in made if "figures" not in n} == {"fits/one/individual.nc", "trials/one.tsv"}
    assert "Best model: one." in study.output and "Missing" not in study.output
    assert set(study.table("problems.tsv").query("model == 'two'").step) >= {"regressors", "check"}
    assert study.work(fails=True) == set()
    study.work("results/trials/two.tsv", fails=True)
    study.work("--forceall")
    assert study.tables() == study.afresh()


@pytest.mark.parametrize(
    ("step", "function"),
    [
        ("regressors", "dmpy_core.regressors.export.build_design"),
        ("trials", "dmpy_core.inference.results.fit.Fit.trials"),
    ],
)
def test_a_table_that_cannot_be_made_is_in_the_same_runs_report(study, step, function):
    study.config["models"].pop("two")
    study.with_regressors()
    with mock.patch(function, side_effect=dm.DataError("Odd.")):
        study.work(fails=True)
        assert f"  one, {step}: Odd." in study.output.partition("\nFailed:")[2]
        page = Path("results/report.html").read_text()
        assert "Odd." in page and "is incomplete" not in page
        assert study.table("regressors/one/regressors.tsv").empty
        assert not list(study.folder.glob("results/regressors/one/*/sub-*"))
        study.work("results/regressors/one/regressors.tsv", "--forcerun", step, fails=True)
    study.work("--forcerun", step)
    assert study.tables() == study.afresh()


def test_the_closing_lines_carry_the_reports_warnings(study):
    study.data.loc[study.data.query("subject == 'sub-02'").index[::3], "choice"] = None
    study.work()
    page = Path("results/report.html").read_text()
    warned = re.findall(
        r"<li>(.*?) <a href=", page.partition('class="doubts')[2].split("<section")[0]
    )
    assert any("missed over" in text for text in warned)
    for _ in ("as it ends", "with nothing to do"):
        for text in warned:
            assert html.unescape(re.sub("</?code>", "`", text)) in study.output
        study.work()


def test_a_run_carries_on_after_writes_have_failed(study):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    study.config["models"].pop("two")
    study.run("dmpy", "run", fails=True, preexec_fn=small_disk)
    assert not list(study.folder.glob("results/trials/*"))
    study.run("dmpy", "run")
    assert study.tables() == study.afresh()


def test_runs_killed_at_random_end_with_the_same_tables(new_study):
    def prepared(name):
        study = new_study(name)
        study.config["models"].pop("two")
        study.config["fit"] |= {"hierarchical": "mcmc"}
        study.with_regressors()
        return study

    whole, began = prepared("whole"), time.monotonic()
    whole.run("dmpy", "run")
    seconds, rng = time.monotonic() - began, random.Random(1)
    for number in range(KILLS):
        study = prepared(f"killed {number}")
        process = study.start("dmpy", "run", start_new_session=True, stdout=subprocess.DEVNULL)
        time.sleep(seconds * (number + rng.random()) / KILLS * 0.95)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        fitted = [
            *study.folder.glob(".dmpy/*/fits/*/*/fit.nc"),
            *study.folder.glob(".dmpy/*/drafts/*.nc"),
        ]
        saved = {path.stat().st_ino: path.read_bytes() for path in fitted}
        for i, path in enumerate(fitted):
            os.link(path, study.folder / f"held {i}")  # so that no new file gets its inode
        study.run("dmpy", "run")
        assert study.tables() == whole.tables()
        now = {
            p.stat().st_ino: p.read_bytes() for p in study.folder.glob(".dmpy/*/fits/*/*/fit.nc")
        }
        assert saved.items() <= now.items()
        assert not list(study.folder.glob("results/**/.*partial*"))


def test_a_second_run_is_refused_and_only_a_dead_runs_lock_is_cleared(study):
    first = study.start("dmpy", "run", "--cores", "1", start_new_session=True)
    next(line for line in first.stdout if "Job " in line and ": Fit" in line)
    os.killpg(first.pid, signal.SIGSTOP)
    try:
        assert "cannot be locked" in study.run("dmpy", "run", fails=True)
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
    (elsewhere := study.folder / f".snakemake/locks/other.node.{first.pid}.run").touch()
    assert "cannot be locked" in study.run("dmpy", "run", fails=True)
    elsewhere.unlink()
    assert "Report: results/report.html" in study.run("dmpy", "run")
