"""Failed fits, dead jobs, kills and full disks."""

import os
import random
import resource
import signal
import subprocess
import time

import pytest

from dmpy_core.inference import fitting
from dmpy_core.study.outcome import describe_outcome, has_failed

# DMPY_KILLS=20 is the long version.
KILLS = int(os.environ.get("DMPY_KILLS", "2"))
IMPOSSIBLE = """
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
    assert "Nothing to be done" in outputs[1]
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
    study.work()
    assert has_failed(study.plan())
    assert "two, individual, subject sub-04: Unexpected Zero" in describe_outcome(study.plan())
    assert list(study.table("comparison.tsv").n_subjects) == [5, 5]
    lines = whole["parameters.tsv"].splitlines()
    kept = [line for line in lines if not line.startswith(b"two\tindividual\tsub-04")]
    assert study.tables()["parameters.tsv"].splitlines() == kept


def test_a_hierarchy_that_does_not_converge_is_not_ranked_or_exported(study):
    study.config["fit"] |= {"hierarchical": "mcmc", "sampler": "sweeps", "tune": 0}
    study.config["fit"] |= {"draws": 20, "max_sweeps": 20}
    study.work()
    assert "R-hat" in describe_outcome(study.plan()) and has_failed(study.plan())
    fits = study.table("fits.tsv")
    assert list(fits.level[fits.used]) == ["individual", "individual"]
    assert study.table("comparison.tsv").query("level == 'hierarchical'")["rank"].isna().all()


def test_a_job_that_dies_leaves_a_report_and_is_tried_in_the_next_run(study):
    crash = "import os, sys\nif any('/fit_subjects/two.' in a for a in sys.argv): os._exit(137)\n"
    (study.folder / "site").mkdir()
    study.write("site/sitecustomize.py", crash)
    healthy = study.environment
    paths = f"{healthy['PYTHONPATH']}:{study.folder / 'site'}"
    study.environment = healthy | {"PYTHONPATH": paths}
    output = study.run("dmpy", "run", fails=True)
    assert "The job ended early" in output and "Best model: one." in output
    assert (study.folder / "results/report.html").exists()
    study.environment = healthy
    output = study.run("dmpy", "run")
    assert "Fit two" in output and "Fit one" not in output
    assert study.tables() == study.afresh()


def test_a_fit_saved_before_a_kill_is_not_made_again(study, monkeypatch):
    study.work()
    plan, before = study.plan(), study.tables()
    for job_id in plan.jobs:
        plan.receipt_path(job_id).unlink()
    monkeypatch.setattr(fitting, "fit", lambda *_, **__: pytest.fail("fitted again"))
    study.work()
    assert study.tables() == before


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
        saved = {p: p.stat().st_mtime_ns for p in study.folder.glob(".dmpy/*/jobs/*/*/fit.nc")}
        study.run("dmpy", "run")
        assert study.tables() == whole.tables()
        assert saved == {path: path.stat().st_mtime_ns for path in saved}
        assert not list(study.folder.glob("results/**/.*partial*"))


def test_a_second_run_in_the_folder_is_refused(study):
    import fcntl

    (study.folder / ".dmpy").mkdir()
    with (study.folder / ".dmpy/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "Another `dmpy run` is at work" in study.run("dmpy", "run", fails=True)
