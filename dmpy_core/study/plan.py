"""A study's jobs. Each is named by a hash of all that it depends on, so none can be stale.

A job works in a folder of its own, and ends by writing a receipt. It is done when its receipt
exists. Jobs that publish also own paths under the results folder.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

STORE, LOGS = Path(".dmpy"), Path("logs")
# Touched when a run starts on its jobs, which a dry run or a listing does not.
STARTED = STORE / "started"
RECORDED = ["config.yaml", "models.json", "provenance.json"]
COMPARED = ["parameters.tsv", "group.tsv", "fits.tsv", "comparison.tsv", "comparison", "best.json"]
REPORTED = ["problems.tsv", "report.html", "figures"]


def digest(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def store_for(results: str) -> Path:
    """Where the working files for this results folder are kept."""
    return STORE / digest(os.path.normpath(results))[:8]


@dataclass(frozen=True)
class Job:
    """`needs` are the IDs of earlier jobs, and `owns` are paths under the results folder."""

    rule: str
    name: str
    key: str
    title: str
    arguments: dict[str, Any] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)
    owns: list[str] = field(default_factory=list)
    threads: int = 1  # the most that it can use
    mem_mb: int = 1000
    minutes: int = 10

    @property
    def id(self) -> str:
        return f"{self.rule}/{self.name}.{self.key}"

    @property
    def writer(self) -> str:
        return f"{self.rule}.{self.name}"

    @property
    def log(self) -> Path:
        return LOGS / f"{self.id}.log"


def keyed(
    rule: str,
    name: str,
    title: str,
    depends_on: Any,
    arguments: dict[str, Any] | None = None,
    needs: Sequence[Job] = (),
    **rest: Any,
) -> Job:
    """A job whose key covers its arguments, the jobs that it needs, and `depends_on`."""
    ids = [job.id for job in needs]
    key = digest(depends_on, arguments, ids)
    return Job(rule, name, key, title, arguments or {}, ids, **rest)


@dataclass(frozen=True)
class Plan:
    """`folder` holds this plan, with the table and the traced models that its jobs read."""

    folder: Path
    results: Path
    jobs: dict[str, Job]

    @property
    def store(self) -> Path:
        return self.folder.parent.parent / "jobs"

    def receipt_path(self, job_id: str) -> Path:
        return self.store / f"{job_id}.json"

    def receipt(self, job_id: str) -> dict[str, Any]:
        """A finished job's `problems` and `files`. Empty for a job that has not finished."""
        try:
            return json.loads(self.receipt_path(job_id).read_bytes())
        except (FileNotFoundError, json.JSONDecodeError):
            return {}

    def files(self, job_id: str) -> list[str]:
        return self.receipt(job_id).get("files", [])

    def problems(self) -> list[dict[str, str]]:
        return [each for job_id in self.jobs for each in self.receipt(job_id).get("problems", [])]

    def of_rule(self, rule: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.rule == rule]

    def unfinished(self) -> list[Job]:
        return [job for job in self.jobs.values() if not self.receipt_path(job.id).exists()]

    def drop_broken_receipts(self) -> None:
        """Have a job run again if a file that it made is gone, or it made do without an input."""
        for job_id in self.jobs:
            receipt = self.receipt(job_id)
            if receipt.get("provisional", True) or not all(map(os.path.exists, receipt["files"])):
                self.receipt_path(job_id).unlink(missing_ok=True)

    def save(self, folder: Path) -> None:
        jobs = [asdict(job) for job in self.jobs.values()]
        (folder / "plan.json").write_text(json.dumps({"results": str(self.results), "jobs": jobs}))

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        stored = json.loads((Path(folder) / "plan.json").read_bytes())
        jobs = [Job(**job) for job in stored["jobs"]]
        return cls(Path(folder), Path(stored["results"]), {job.id: job for job in jobs})
