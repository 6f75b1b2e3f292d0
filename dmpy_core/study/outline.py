"""What the Snakefile and the jobs know of a study. Importing this loads no array library."""

import csv
import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from dmpy_core.support.manifests import Manifests
from dmpy_core.support.status import Status

# The rules whose results are costly, and are kept in the store.
FIT_RULES = ("fit_subjects", "fit_chain", "fit_hierarchy", "score")


def digest(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def folders_for(results: str) -> dict[str, str]:
    """The folders of "results", "store" and "logs". Each results folder has its own of the rest."""
    name = Path(results).as_posix()
    label = digest(name)[:8]
    logs = "logs" if name == "results" else f"logs/{label}"
    return {"results": name, "store": f".dmpy/{label}", "logs": logs}


class Resources(NamedTuple):
    """What a job asks of a scheduler on its first try."""

    threads: int
    mem_mb: int
    minutes: int


class Problem(NamedTuple):
    """A row of `problems.tsv`."""

    model: str
    step: str
    subject: str
    status: Status
    message: str


@dataclass
class JobRecord:
    """What a finished job stores in its manifest, beside the checksums of its files."""

    key: str
    problems: list[Problem] = field(default_factory=list)
    opened: dict[str, str] = field(default_factory=dict)  # see `watching`
    remarks: list[str] = field(default_factory=list)  # for the closing lines
    published: str = ""  # a hash of its files under results/
    study_key: str = ""  # of a fit: the key of the `prepare` whose data and model it holds


@dataclass
class Outline:
    """A study's jobs. Each is named by its rule and wildcards, as in `fit_subjects.rw.batch1`."""

    folders: dict[str, str]  # as `folders_for` gives them
    config: dict[str, Any]  # with every default filled in
    settings: dict[str, dict[str, Any]]  # the arguments of `dm.fit`, by model and level
    batches: dict[str, list[str]]  # the subjects of each
    runs: dict[str, list[str]] = field(default_factory=dict)  # by subject, starts of file names
    studies: dict[str, Any] = field(default_factory=dict)  # by `recover` job, its `RecoveryJob`s
    keys: dict[str, str] = field(default_factory=dict)  # by job
    resources: dict[str, Resources] = field(default_factory=dict)  # by job

    def __post_init__(self) -> None:
        self.results, self.store = Path(self.folders["results"]), Path(self.folders["store"])
        self.levels = [each for each in ("individual", "hierarchical") if self.config["fit"][each]]
        self.resources = {job: Resources(*numbers) for job, numbers in self.resources.items()}

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read the JSON file that `prepare` wrote."""
        return cls(**json.loads(Path(path).read_bytes()))

    def add(self, job: str, resources: Resources, *depends_on: Any) -> str:
        """Add a job, and give its key: a hash of `depends_on`."""
        self.keys[job], self.resources[job] = digest(job, *depends_on), resources
        return self.keys[job]

    def of_rule(self, *rules: str) -> list[str]:
        """The names of these rules' jobs."""
        return [name for name in self.keys if name.partition(".")[0] in rules]

    def log(self, job: str) -> Path:
        """The job's log file, which may not exist."""
        return Path(self.folders["logs"], f"{job.replace('.', '/', 1)}.log")

    def begun(self, since: float) -> list[str]:
        """The jobs that have written to their logs since this time, in seconds of the epoch."""
        logs = {job: self.log(job) for job in self.keys}
        return [job for job, log in logs.items() if log.exists() and log.stat().st_mtime >= since]

    def record(self, job: str) -> JobRecord | None:
        """What the job stored, or None unless it has run with its present key."""
        stored = Manifests(self.store).read(job).get("record")
        if not stored or stored["key"] != self.keys.get(job):
            return None
        return JobRecord(**stored | {"problems": [Problem(*row) for row in stored["problems"]]})

    def problems(self, jobs: Iterable[str]) -> list[Problem]:
        """All that these jobs have recorded as failed or flagged."""
        return [row for record in map(self.record, jobs) if record for row in record.problems]

    def best_model(self) -> str | None:
        """The name in `best.json`, which must exist."""
        return json.loads((self.results / "best.json").read_bytes())["model"]

    def fitted_results(self, is_compared: bool) -> dict[str, str]:
        """By job, the results that need a fit. Until `is_compared`, no fit is known to fail."""
        models, wanted = list(self.settings), self.config["regressors"]["model"]
        fits = [(model, level) for model in models for level in self.levels]
        exported = [] if wanted == "best" else models
        if is_compared and self.config["data"]:
            with (self.results / "fits.tsv").open(encoding="utf-8", newline="") as file:
                rows = list(csv.DictReader(file, delimiter="\t"))
            fits = [(row["model"], row["level"]) for row in rows if row["method"] != "n/a"]
            models = [row["model"] for row in rows if row["used"] == "True"]
            exported = [name for name in models if wanted != "best" or name == self.best_model()]
        files = {f"fits.{name}.{level}": f"fits/{name}/{level}.nc" for name, level in fits}
        files |= {f"trials.{name}": f"trials/{name}.tsv" for name in models}
        files |= {f"regressors.{name}": f"regressors/{name}/regressors.tsv" for name in exported}
        return {job: file for job, file in files.items() if job in self.keys}
