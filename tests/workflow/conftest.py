import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from quick_workflow import run_workflow

from dmpy_core.study.checking import check_study
from dmpy_core.study.outline import folders_for
from dmpy_core.study.preparation import PreparedStudy
from dmpy_core.study.results_folder import survey
from dmpy_core.study.validation import validate

ROOT = Path(__file__).parents[2]
MODELS = """
import dmpy_core as dm
from helpers import error

def learn(o, t, choice, q, alpha):
    pe = error(o, q[choice])
    q[choice] += alpha * pe
    return q, pe

def learn_twice(o, t, choice, q, gain, loss):
    pe = o - q[choice]
    q[choice] += (gain if pe > 0 else loss) * pe
    return q, pe

def pick(q, beta):
    return 1 / (1 + (beta * (q[0] - q[1])).exp())

rate, start = dm.Parameter(0, 1), {"q": [0, 0]}
one = dm.Model(learn, pick, start, {"alpha": rate, "beta": dm.Parameter(0, prior="Gamma(2, 0.5)")})
two = dm.Model(learn_twice, pick, start, {"gain": rate, "loss": rate, "beta": dm.Parameter(0)})
"""


class Study:
    """A small study in a folder: the example's first subjects, and two models of a user's."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        (folder / "config").mkdir(parents=True)
        example = pd.read_csv(ROOT / "data/example/trials.tsv", sep="\t")
        groups = pd.read_csv(ROOT / "data/example/participants.tsv", sep="\t", index_col=0).group
        self.everyone = example.assign(group=example.subject.map(groups)).query("trial <= 40")
        self.data = self.everyone.query("subject <= 'sub-06'").copy()
        self.config = {
            "data": {"path": "trials.csv"},
            "reset_on": ["run"],
            "models": {"one": "models.py:one", "two": "models.py:two"},
            "fit": {"individual": "map", "hierarchical": None},
        }
        self.write("models.py", MODELS)
        self.write("helpers.py", "def error(outcome, value):\n    return outcome - value\n")

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def save(self):
        self.data.to_csv(self.folder / "trials.csv", index=False)
        self.write("config/config.yaml", yaml.safe_dump(self.config, sort_keys=False))

    def with_regressors(self, **more):
        feedback = {"onset": "feedback_onset", "duration": 1, "modulators": ["pe"]}
        self.config["regressors"] = {"events": {"feedback": feedback}, "tr": 2, **more}

    def opened(self):
        """The outline, after every check that comes before the first job."""
        self.save()
        os.chdir(self.folder)
        checked = check_study(validate(self.config))
        outline = PreparedStudy(checked, folders_for(checked.config.results)).outline
        survey(outline)
        return outline

    def work(self, *arguments, fails=False):
        """Run the workflow in this process. Gives the jobs that ran, and keeps the `output`."""
        self.save()
        os.chdir(self.folder)
        run = run_workflow(self.folder, *arguments)
        self.output = run.output
        assert bool(run.code) == fails, run.output
        return run.jobs

    def command(self, program, *arguments):
        self.save()
        return {
            "dmpy": [sys.executable, "-m", "dmpy_core.cli"],
            "snakemake": [sys.executable, "-m", "snakemake", "-c1", "-s", self.snakefile],
        }[program] + list(arguments)

    @property
    def snakefile(self):
        return f"{self.environment['PYTHONPATH']}/workflow/Snakefile"

    def start(self, program, *arguments, **options):
        return subprocess.Popen(
            self.command(program, *arguments),
            cwd=self.folder,
            env=self.environment,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
        )

    def run(self, program, *arguments, fails=False, **options):
        process = self.start(program, *arguments, **options)
        output = process.communicate()[0]
        assert bool(process.returncode) == fails, output
        return output

    def table(self, name):
        return pd.read_csv(self.folder / "results" / name, sep="\t", dtype={"subject": str})

    def tables(self, results="results"):
        """Every table and timing file of the results, byte for byte."""
        top = self.folder / results
        paths = (p for p in top.rglob("*") if p.suffix in (".tsv", ".txt", ".1D"))
        found = {
            str(p.relative_to(top)): p.read_bytes() for p in paths if "set-aside" not in p.parts
        }
        assert "parameters.tsv" in found
        return found

    def afresh(self):
        """The tables that the config gives with nothing to reuse."""
        config, self.config = self.config, self.config | {"results": "afresh"}
        self.work()
        self.config = config
        return self.tables("afresh")


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """A copy of the checkout for commands to run, since an edit to it would redo their work."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("dmpy_core", "workflow", "config", "data/example"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    compileall.compile_dir(folder / "dmpy_core", quiet=1)
    return folder


@pytest.fixture
def new_study(tmp_path, frozen, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: Study(tmp_path / name, os.environ | {"PYTHONPATH": str(frozen)})


@pytest.fixture
def study(new_study):
    return new_study("my study's folder")
