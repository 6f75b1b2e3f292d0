"""The workflow removes and replaces only what it wrote."""

import pytest

import dmpy_core as dm
from dmpy_core.regressors import RegressorSettings, write_regressors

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
        study.plan()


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
