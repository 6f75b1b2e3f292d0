"""Programs and configs that follow the manual of version 0.1.0 still run.

`released/` holds its blocks, page by page, and its configs. Never edit them. Where CHANGELOG.md
declares a break, a patch here takes its upgrade step.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from manual_blocks import BIN, ROOT, blocks, follow_tutorial, program, run, run_beside_the_example

from dmpy_core.errors import DataError
from dmpy_core.study.checking import check_study
from dmpy_core.study.validation import validate

RELEASED = Path(__file__).with_name("released")
PAGES = sorted(page.relative_to(RELEASED).as_posix() for page in RELEASED.rglob("*.txt"))
TUTORIAL = "docs/your-own-study.txt"
CONFIGS = {
    f"{page}-{number}": yaml.safe_load(code)
    for page in PAGES
    for number, (_, code) in enumerate(blocks(RELEASED / page, "yaml"), 1)
    if page != TUTORIAL
}
# By config: words of the refusal, and the step that the changelog gives under `data:`.
BREAKS = {"docs/data.txt-6": ("allow_gaps", {"allow_gaps": True})}


def has_changed(page):
    """Whether the page's program differs from today's, which test_manual.py runs."""
    kinds = ("bash", "python", "yaml") if page == TUTORIAL else ("python",)
    then, today = blocks(RELEASED / page, *kinds), (ROOT / page).with_suffix(".md")
    return bool(then) and not (today.exists() and blocks(today, *kinds) == then)


@pytest.mark.parametrize("page", list(filter(has_changed, PAGES)))
def test_programs_run(page, tmp_path, monkeypatch):
    if page == TUTORIAL:
        monkeypatch.setenv("PATH", str(BIN), prepend=":")
        assert "_pe.txt" in follow_tutorial(RELEASED / page, tmp_path)
    else:
        run_beside_the_example(program(RELEASED / page), tmp_path)


@pytest.fixture(scope="module")
def imagined(tmp_path_factory):
    """The files that the manual's configs speak of, made from four subjects of the example."""
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(ROOT / "data/example", folder / "data/example")
    shutil.copytree(RELEASED / "config/ds002543", folder / "config/ds002543")
    shutil.copy(RELEASED / "config/ds002543/prepare.py", folder)
    (folder / "measures.py").write_text("def switch_rate(trials):\n    return trials.choice.mean()")
    table = pd.read_csv(ROOT / "data/example/trials.tsv", sep="\t").query("subject <= 'sub-04'")
    group = table.subject.map(lambda name: "control" if name < "sub-03" else "patient")
    table = table.assign(onset=table.choice_onset, rt=table.response_time, group=group)
    table = table.assign(diagnosis=group, drug=table.run.map({1: "off", 2: "on"}))
    table.to_csv(folder / "study.csv", index=False)

    keys = table.choice.map({0: "left", 1: "right"})
    named = table[["subject", "run"]].assign(Key=keys, Points=table.outcome)
    named.to_csv(folder / "data/trials.csv", index=False)
    (folder / "raw").mkdir()
    psychopy = {"trials.thisN": table.trial, "key_resp.keys": keys, "points": table.outcome}
    for (subject, number), rows in pd.DataFrame(psychopy).groupby([table.subject, table.run]):
        rows.to_csv(folder / f"raw/{subject}_bandit_run{number}_2024.csv", index=False)
    return folder, table


def three_runs(table, folder):
    """A file per subject and run, with practice, a transfer phase and a false start."""
    (folder / "raw").mkdir()
    for subject, (_, own) in zip(["007", "012", "013"], table.groupby("subject"), strict=False):
        for number in (1, 2, 3):
            rows = own[["choice", "outcome"]][50 * (number - 1) : 50 * number].assign(block=1)
            rows = rows.assign(phase="transfer" if number == 3 else "learning")
            if number == 1:
                rows.iloc[:5, rows.columns.get_loc("block")] = 0
            rows.to_csv(folder / f"raw/{subject}_run{number}.csv", index=False)
    rows.to_csv(folder / "raw/013_run3_aborted.csv", index=False)


@pytest.mark.parametrize("name", CONFIGS)
def test_configs_pass_every_check_before_fitting(name, imagined, request, tmp_path, monkeypatch):
    """A fragment is laid over a plain study. One that names published data is given those."""
    folder, table = imagined
    plain = {"models": ["delta_rule"], "reset_on": ["run"], "data": {"path": "study.csv"}}
    config = plain | CONFIGS[name]
    data = dict(config["data"] or {})
    path = data.get("path", "")
    if path.startswith("data/ds") or path.endswith("_exampleData.txt"):
        published = request.getfixturevalue("reference") / "data"
        where = published if path.startswith("data/ds") else published / "hbayesdm"
        data["path"] = str(where / Path(path).name)
        config = {"models": ["biased_random"]} | CONFIGS[name] | {"data": data}
        if "ds002543" in path and "models" not in CONFIGS[name]:
            config |= {"models": ["probabilistic_selection"], "reset_on": []}
    if "group_values" in config.get("recovery", {}):
        config["effects"] = {"alpha": "group"}
    if {"checks", "recovery"} & config.keys():
        config.setdefault("task", "reversal_bandit")
    monkeypatch.chdir(folder)
    if name in BREAKS:
        three_runs(table, tmp_path)
        monkeypatch.chdir(tmp_path)
        words, upgrade = BREAKS[name]
        config["reset_on"] = []
        with pytest.raises(DataError, match=words):
            check_study(validate(config))
        assert f"data.{words}" in (ROOT / "CHANGELOG.md").read_text()
        config["data"] = data | upgrade
    assert len(check_study(validate(config)).candidates) == len(config["models"])


def test_the_workflow_is_still_a_module(imagined, tmp_path):
    ((_, snakefile),) = blocks(RELEASED / "docs/clusters.txt", "snakemake")
    own_rule = 'output: touch("first_level.done")'
    (tmp_path / "Snakefile").write_text(snakefile.replace("...", own_rule))
    study = {
        "data": {"path": str(imagined[0] / "study.csv")},
        "reset_on": ["run"],
        "models": ["delta_rule"],
    }
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(yaml.safe_dump({"behaviour": study}))
    planned = run([BIN / "snakemake", "--dry-run"], tmp_path)
    assert "behaviour_report" in planned and "first_level" in planned
