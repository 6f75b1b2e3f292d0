"""The workflow removes and replaces only what it wrote."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import dmpy_core as dm
from dmpy_core.regressors import RegressorSettings, write_regressors

# DMPY_EXAMPLES=30 is the long version.
EXAMPLES = int(os.environ.get("DMPY_EXAMPLES", "4"))
MINE = [
    "figures/figure2_for_paper.svg",
    "regressors/one/fsl/sub-01/design.fsf",
    "regressors/two/spm/sub-03/SPM.mat",
    "data/ratings.csv",
    "fits/two/notes.txt",
    "checks/motion.txt",
]


def drop(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def are_kept(folder, names):
    return all((folder / name).read_text() == f"my {name}" for name in names)


def test_own_files_outlast_reruns_and_an_edited_result_is_set_aside(study):
    study.with_regressors(model="all")
    study.work()
    results = study.folder / "results"
    drop(results, [*MINE, "trials/two.tsv"])
    study.with_regressors(model="one", scale=True)
    del study.config["models"]["two"]
    study.config["data"]["exclude"] = ["sub-03"]
    study.work()
    assert are_kept(results, MINE) and not (results / "trials/two.tsv").exists()
    assert are_kept(next(results.glob("set-aside/*")), ["trials/two.tsv"])
    left = [path for path in results.glob("*/two/**/*") if path.is_file()]
    assert sorted(path.name for path in left) == ["SPM.mat", "notes.txt"]


@pytest.mark.parametrize("link", ["results", "results/data", "shortcut"])
def test_data_among_the_results_are_refused_through_any_link(study, tmp_path, link):
    (tmp_path / "scratch").mkdir()
    (study.folder / link).parent.mkdir(exist_ok=True)
    target = study.folder / "results/data" if link == "shortcut" else tmp_path / "scratch"
    (study.folder / link).symlink_to(target)
    (study.folder / "results/data").mkdir(parents=True, exist_ok=True)
    path = "shortcut/cleaned.csv" if link == "shortcut" else "results/data/cleaned.csv"
    study.data.to_csv(study.folder / path, index=False)
    study.config["data"]["path"] = path
    with pytest.raises(dm.ConfigError, match="is among the results"):
        study.opened()


def test_writing_regressors_again_keeps_own_files(study, tmp_path):
    trials = study.data.assign(pe=study.data.outcome - 0.5)
    study.with_regressors()
    settings, folder = RegressorSettings(**study.config["regressors"]), tmp_path / "regressors"
    options = {"responses": ["choice"], "provenance": {"model": "one"}}
    mine = ["fsl/sub-01/design.fsf", "spm/sub-02/SPM.mat"]
    write_regressors(trials, settings, folder, **options)
    drop(folder, mine)
    write_regressors(trials.query("subject != 'sub-02'"), settings, folder, **options)
    assert are_kept(folder, mine)
    assert [path.name for path in folder.glob("*/sub-02/*")] == ["SPM.mat"]


def files_under(folder):
    """Through links too, but not our manifests."""
    walk = folder.walk(follow_symlinks=True)
    paths = [top / name for top, _, names in walk for name in names]
    return {str(p.relative_to(folder)): p for p in paths if ".dmpy-files" not in p.parts}


def edited(study, edits):
    """`no model` takes the second, and `no subject` the third."""
    study.with_regressors(model="one" if "one design" in edits else "all", scale="scale" in edits)
    if "no model" in edits:
        del study.config["models"]["two"]
    if "no subject" in edits:
        study.data = study.data.query("subject != 'sub-03'")
    if "no regressors" in edits:
        del study.config["regressors"]
    return study


EDITS = ["no model", "no subject", "scale", "one design", "no regressors"]
NAMES = ["design.fsf", "SPM.mat", "sub-09_task-x_run-1_events.tsv", ".hidden", "new/deep/a.svg"]


def test_no_file_of_the_users_is_lost_and_none_of_ours_is_left_stale(new_study, tmp_path):
    def small(name):
        study = new_study(name)
        study.data = study.data.query("subject <= 'sub-03'")
        return study

    (finished := edited(small("finished"), [])).work()
    ours, numbers = sorted(files_under(finished.folder / "results")), count()
    folders = sorted({str(parent) for name in ours for parent in Path(name).parents})

    @seed(12)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.lists(
            st.tuples(st.sampled_from(folders), st.sampled_from(NAMES)),
            min_size=8,
            max_size=30,
            unique=True,
        ),
        st.sets(st.sampled_from(ours), max_size=3),
        st.sets(st.sampled_from(folders), min_size=1, max_size=4),
        st.sets(st.sampled_from(EDITS), min_size=2, max_size=3),
    )
    def rerun(dropped, overwritten, linked, edits):
        study = small(f"study {next(numbers)}")
        shutil.copytree(finished.folder, study.folder, dirs_exist_ok=True)
        results = study.folder / "results"
        for name in sorted(linked):
            elsewhere = (results / name).rename(tmp_path / f"scratch {next(numbers)}")
            (results / name).symlink_to(elsewhere)
        mine = [str(Path(*each)) for each in dropped]
        drop(results, [*mine, *overwritten])
        (results / "figures/data").symlink_to(study.folder / "config")
        edited(study, edits).work()
        assert are_kept(results, mine) and all((results / name).is_symlink() for name in linked)
        found = files_under(results)
        aside = {name for name in found if name.startswith("set-aside/")}
        assert {found[name].read_text() for name in aside} == {f"my {n}" for n in overwritten}
        (fresh := edited(small(f"fresh {next(numbers)}"), edits)).work()
        expected = files_under(fresh.folder / "results")
        assert found.keys() - {*mine, *aside} == {*expected, "figures/data/config.yaml"}
        for name in expected:
            assert found[name].read_bytes() == expected[name].read_bytes() or ".nc" in name, name

    rerun()


@pytest.mark.parametrize(
    "name", ["trials/three.tsv", "regressors/one/fsl/sub-07/{run}_feedback.txt"]
)
def test_a_file_in_the_place_of_a_new_result_stops_the_run_and_is_named(study, name):
    name = name.format(run="sub-07_task-learning_run-1")
    study.config["models"].pop("two")
    study.with_regressors(model="one")
    study.work("results/regressors/one/regressors.tsv")
    drop(study.folder / "results", [name])
    study.config["models"]["three"] = "delta_rule"
    study.data = study.everyone.query("subject <= 'sub-07'")
    study.work(fails=True)
    assert are_kept(study.folder / "results", [name]) and f"results/{name}" in study.output


@pytest.mark.parametrize("has_lists", [True, False])
def test_a_folder_without_manifests_runs_on_and_its_results_are_kept(study, has_lists):
    """As version 0.1.0 left it: a marker, and each job's list of files."""
    study.with_regressors(model="all")
    study.work()
    results, store = study.folder / "results", study.opened().store
    before = {name: path.read_bytes() for name, path in files_under(results).items()}
    shutil.rmtree(results / ".dmpy-files")
    shutil.rmtree(store)
    (results / ".dmpy-results").touch()
    if has_lists:
        (store / "jobs/report").mkdir(parents=True)
        listed = {"files": [f"results/{name}" for name in before]}
        (store / "jobs/report/page.0.json").write_text(json.dumps(listed))
    drop(results, MINE[1:])
    del study.config["models"]["two"]
    study.work()
    kept = files_under(next(results.glob("set-aside/*")))
    assert {name: path.read_bytes() for name, path in kept.items()} == before
    assert are_kept(results, MINE[1:]) and not (results / "trials/two.tsv").exists()
