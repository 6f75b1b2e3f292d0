"""The package outside its checkout, and the workflow as Snakemake's own tools see it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
import yaml

ESTIMATES = "estimate sd lower upper r_hat ess_bulk"
HEADERS = {
    "parameters.tsv": f"model level subject condition parameter {ESTIMATES}",
    "group.tsv": f"model parameter term scale {ESTIMATES}",
    "comparison.tsv": "model level elpd_loo se elpd_diff dse p_loo elpd_waic p_waic weight",
}


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def installed(source, folder):
    """Install with this environment's libraries and no network. Gives a way to run `dmpy`."""
    options = ["--no-deps", "--no-build-isolation", "--offline", "--no-cache", "--compile-bytecode"]
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    call(*uv, *options, "--target", folder / "site", source)
    environment = os.environ | {"PYTHONPATH": str(folder / "site")}

    def dmpy(*arguments, cwd):
        output = call(folder / "site/bin/dmpy", *arguments, cwd=cwd, env=environment)
        assert "init" in arguments or str(folder / "site/dmpy_core/bundled/workflow") in output

    dmpy("init", "study", cwd=folder)
    return dmpy


def test_from_a_wheel_the_example_gives_every_result(frozen, tmp_path):
    import arviz

    call(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=frozen)
    (wheel,) = tmp_path.glob("*.whl")
    installed(wheel, tmp_path)("run", "--cores", "1", cwd=tmp_path / "study")
    results = tmp_path / "study/results"
    assert json.loads((results / "best.json").read_text()) == {"model": "two_rates"}
    for name, header in HEADERS.items():
        assert " ".join(pd.read_csv(results / name, sep="\t").columns).startswith(header)
    assert len(pd.read_csv(results / "trials/two_rates.tsv", sep="\t").pe) == 3840
    for folder in ("bids", "nilearn", "fsl", "spm", "afni"):
        assert any((results / "regressors/two_rates" / folder).iterdir())
    posterior = arviz.from_netcdf(results / "fits/two_rates/hierarchical.nc").posterior
    assert posterior["alpha_neg"].sizes["subject"] == 24
    assert "two_rates" in (results / "report.html").read_text()
    assert os.access(
        tmp_path / "site/dmpy_core/bundled/workflow/profiles/generic/cancel.sh", os.X_OK
    )


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url(frozen, tmp_path):
    repository = shutil.copytree(frozen, tmp_path / "repository")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        call(*git, *step, cwd=repository)
    dmpy = installed(f"git+{repository.as_uri()}", tmp_path)
    path = tmp_path / "study/config/config.yaml"
    quick = {"models": ["delta_rule_two_rates"], "fit": {"individual": None, "hierarchical": "em"}}
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | quick))
    dmpy("run", "--cores", "1", cwd=path.parents[1])
    assert (tmp_path / "study/results/regressors/delta_rule_two_rates/spm").is_dir()


def test_snakemakes_own_report(study):
    study.work()
    study.run("dmpy", "run", "--report", "snakemake.html")
    assert "parameters.tsv" in (study.folder / "snakemake.html").read_text()


def test_a_python_whose_path_has_a_space(study, tmp_path):
    (tmp_path / "my env").symlink_to(sys.prefix)
    study.save()
    command = [tmp_path / "my env/bin/python", "-m", "dmpy_core.cli", "run", "prepare"]
    call(*command, cwd=study.folder, env=study.environment)
    assert (study.folder / "results/config.yaml").exists()


def test_the_conda_environment_has_the_locked_libraries():
    root = Path(__file__).parents[2]
    pins = yaml.safe_load((root / "workflow/envs/dmpy.yaml").read_text())["dependencies"][-1]["pip"]
    assert set(pins) <= set((root / "requirements.lock").read_text().splitlines())
    needed = tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"]
    absent = {re.split("[<>=]", each)[0] for each in needed} - {pin.split("==")[0] for pin in pins}
    assert {name for name in absent if not name.startswith("snakemake")} == {"psutil", "typer"}


def test_the_linter_finds_nothing(study):
    assert "Congratulations" in study.run("snakemake", "--lint")
