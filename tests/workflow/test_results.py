"""What the workflow writes, against the library called directly and against published answers."""

import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import yaml

import dmpy_core as dm
from dmpy_core.comparison import pointwise
from dmpy_core.comparison.scoring import score
from dmpy_core.engine import evaluation
from dmpy_core.engine.kernel import Kernel
from dmpy_core.support.user_code import load_object

TASK = """
from odds import CHANCES

def outcome(row, responses, rng):
    return float(rng.random() < CHANCES[int(responses["choice"])])

def share_of_ones(trials):
    return trials.choice.mean()
"""


def test_tables_are_the_librarys_whatever_the_batches_chains_order_and_cores(study):
    study.config |= {"fit": {}, "effects": {"alpha": "group"}, "seed": 3}
    study.config["models"].pop("two")
    whole = study.afresh()
    study.config["fit"] = {"subjects_per_job": 2, "chains_as_jobs": True}
    jobs = [job.split()[0] for job in study.work("--prioritize", "fit_subjects")]
    assert jobs.count("fit_chain") == 4 and jobs.count("fit_subjects") >= 3
    assert study.tables() == whole
    study.config["fit"] = {}
    study.run("dmpy", "run", "--cores", "2", "--forceall")
    assert study.tables() == whole
    model = load_object("models.py:one").replace(reset_on=["run"])
    fit = dm.fit(model, study.data, hierarchical=True, seed=3, effects={"alpha": "group"}, cores=1)
    np.testing.assert_allclose(study.table("group.tsv").estimate, fit.group.estimate, rtol=1e-9)
    np.testing.assert_allclose(study.table("trials/one.tsv").pe, fit.trials().pe, rtol=1e-9)
    assert study.table("comparison.tsv").elpd_loo[0] == pytest.approx(
        dm.compare({"one": fit}, cores=1).elpd_loo[0]
    )


def test_awkward_ids_are_safe_and_the_run_is_recorded(study):
    import hashlib

    ids = ["007", "a b", "../../up", 'O\'Neil "x"', "Zoë", "$(touch made); `x`"]
    study.data["subject"] = study.data.subject.map(
        dict(zip(study.data.subject.unique(), ids, strict=True))
    )
    study.config["fit"]["subjects_per_job"] = 1
    study.with_regressors()
    study.work()
    assert set(study.table("parameters.tsv").subject) == set(ids)
    assert set(dm.load("results/fits/one/individual.nc").subjects.subject) == set(ids)
    assert len(list(study.folder.glob("results/regressors/*/nilearn/**/*events.tsv"))) == 12
    assert not any(name in job_id for name in ids[1:] for job_id in study.opened().keys)
    results = study.folder / "results"
    record = json.loads((results / "provenance.json").read_text())
    checksum = hashlib.sha256((study.folder / "trials.csv").read_bytes()).hexdigest()
    assert record["files"] == {"trials.csv": checksum}
    assert record["versions"]["dmpy-core"] == dm.__version__
    assert (
        "q[choice] += alpha * pe"
        in json.loads((results / "models.json").read_text())["one"]["source"]
    )
    study.config = yaml.safe_load((results / "config.yaml").read_text())
    assert study.work() == set()


def test_checks_and_recovery_follow_the_tasks_code(study):
    study.write("task.py", TASK)
    study.write("odds.py", "CHANCES = [0.8, 0.2]\n")
    study.config["task"] = "task.py:outcome"
    study.config["checks"] = {"draws": 20, "statistics": {"ones": "task.py:share_of_ones"}}
    study.config["recovery"] = {"replicates": 2}
    study.work()
    ones = study.table("checks/one.tsv").query("statistic == 'ones'")
    assert set(ones["mode"]) == {"one step ahead", "closed loop"}
    assert ones.observed.to_numpy() == pytest.approx(study.data.choice.mean())
    fits = {name: dm.load(f"results/fits/{name}/individual.nc") for name in ("one", "two")}
    from dmpy_core.checks import recover

    direct = recover(fits, task=load_object("task.py:outcome"), replicates=2, cores=1)
    found = study.table("recovery/estimates.tsv")
    np.testing.assert_allclose(found.estimate, direct.estimates.estimate, rtol=1e-9)
    assert len(study.table("recovery/confusion.tsv").query("unit == 'study'")) == 4
    study.write("odds.py", "CHANCES = [0.7, 0.3]\n")
    redone = {job.split()[0] for job in study.work()}
    assert redone == {"check", "recover", "recovery", "report", "tidy", "prepare"}
    study.config |= {"checks": False, "recovery": False}
    study.work()
    assert not {"checks", "recovery"} & {path.name for path in study.folder.glob("results/*")}


WATCHED = """
import sys
from pathlib import Path

import pandas as pd

sys.path.append("../shared code")
from weights import WEIGHT

def outcome(row, responses, rng):
    name = "late" if row["subject"] == "sub-06" else "early"  # no rehearsal reaches the late one
    return float(10 * rng.random() < float(Path(f"schedules/{name}").read_text()))

def scaled(trials):
    return WEIGHT * pd.read_csv("".join(["scale", ".csv"])).by[0] * trials.choice.mean()
"""


def test_checks_follow_every_file_that_a_task_or_a_statistic_uses(study):
    files = {"schedules/early": "9", "schedules/late": "9", "scale.csv": "by\n9"}
    files["../shared code/weights.py"] = "WEIGHT = 9"
    for name, text in (files | {"task.py": WATCHED}).items():
        (study.folder / name).parent.mkdir(exist_ok=True)
        study.write(name, text)
    study.config["models"].pop("two")
    study.config["task"] = "task.py:outcome"
    study.config["checks"] = {"draws": 20, "prior": False, "statistics": {"own": "task.py:scaled"}}
    target, table = "results/checks/one.tsv", study.folder / "results/checks/one.tsv"
    study.run("dmpy", "run", target)
    assert "Nothing to be done" in study.run("dmpy", "run", target)
    for name in list(files)[1:]:
        before = table.read_text()
        study.edit(name, "9", "1.5")
        assert "Fit one" not in study.run("dmpy", "run", target)
        assert table.read_text() != before


INDIRECT = """
import h5py
import lab_tools

def scaled(trials):
    with h5py.File("-".join(["scale", "1"])) as file:
        return lab_tools.WEIGHT * file["by"][()] * trials.choice.mean()
"""


def test_checks_follow_installed_packages_and_files_that_compiled_code_opens(study, tmp_path):
    import h5py

    def install(version):
        shutil.rmtree(site, ignore_errors=True)
        (about := site / f"lab_tools-{version}.dist-info").mkdir(parents=True)
        (site / "lab_tools.py").write_text(f"WEIGHT = {version}")
        (about / "METADATA").write_text(f"Name: lab_tools\nVersion: {version}\n")
        (about / "RECORD").write_text(f"lab_tools.py,,\n{about.name}/RECORD,,\n")

    def scale(by):
        with h5py.File(study.folder / "scale-1", "w") as file:
            file["by"] = by

    def observed():
        assert "Traceback" not in study.run("dmpy", "run", "results/checks/one.tsv")
        own = study.table("checks/one.tsv").query("statistic == 'own'")
        return own.observed.iloc[0] / study.data.choice.mean()

    site = tmp_path / "site-packages"
    study.environment["PYTHONPATH"] += f":{site}"
    study.write("own.py", INDIRECT)
    study.config["models"].pop("two")
    study.config["checks"] = {"draws": 20, "prior": False, "closed_loop": False}
    study.config["checks"]["statistics"] = {"own": "own.py:scaled"}
    install(1)
    scale(1)
    assert observed() == pytest.approx(1)
    install(20)
    assert observed() == pytest.approx(20)
    scale(3)
    assert observed() == pytest.approx(60)
    assert "Nothing to be done" in study.run("dmpy", "run", "results/checks/one.tsv")


def test_a_study_is_sized_without_data(study):
    del study.config["data"]
    study.config["models"] = ["delta_rule"]
    study.config["task"] = {"name": "reversal_bandit", "every": 15}
    values = {"alpha": "Beta(2, 2)", "beta": 6}
    study.config["recovery"] = {
        "subjects": 30,
        "trials": [15, 300],
        "replicates": 1,
        "values": values,
    }
    study.run("dmpy", "run")
    short, long = study.table("recovery/parameters.tsv").query("parameter == 'alpha'").rmse
    assert long < 0.6 * short
    assert (study.folder / "results/report.html").exists()


def test_ds002543_agrees_with_stan(study, frozen, reference):
    shutil.copytree(frozen / "config/ds002543", study.folder / "config/ds002543")
    study.config = yaml.safe_load((frozen / "config/ds002543/config.yaml").read_text())
    study.config["data"]["path"] = str(reference.resolve() / "data/ds002543")
    study.work()
    ranking = study.table("comparison.tsv").query("level == 'hierarchical'").set_index("model")
    expected = {"one_rate": [-6847.8, -6847.6], "two_rates": [-6619.2, -6618.9]}
    for model, scores in expected.items():
        assert list(ranking.loc[model, ["elpd_loo", "elpd_waic"]]) == pytest.approx(scores, abs=4)
    answers = pd.read_csv(reference / "answers/ds002543_posterior.tsv", sep="\t")
    ours = study.table("parameters.tsv").query("level == 'hierarchical'")
    both = answers.merge(ours, on=["model", "subject", "parameter"], suffixes=("", "_ours"))
    assert len(both) == 45 * 5
    assert ((both["mean"] - both.estimate).abs() / both.sd).max() < 0.3
    record = json.loads((study.folder / "results/regressors/two_rates/regressors.json").read_text())
    assert record["settings"]["tr"] == 2


def test_a_long_subject_in_pieces_gives_the_same_table_and_scores(study, monkeypatch):
    model = load_object("models.py:one", study.folder).replace(reset_on=["run"])
    fit = dm.fit(model, study.data, cores=1)
    whole = fit.trials(), score(fit, 1).trials
    monkeypatch.setattr(evaluation, "CHUNK", 20_000)
    monkeypatch.setattr(pointwise, "MOST_HELD", 8_000)
    with mock.patch.object(
        Kernel, "over_trials", autospec=True, side_effect=Kernel.over_trials
    ) as run:
        table, scores = fit.trials(), score(fit, 1, remedy=False, evidence=False).trials
    assert max(len(call.args[2]) for call in run.call_args_list) <= 100
    pd.testing.assert_frame_equal(table, whole[0], rtol=1e-12)
    kept = ~whole[1].remedied
    pd.testing.assert_frame_equal(scores[kept], whole[1][kept], rtol=1e-7, atol=1e-9)
