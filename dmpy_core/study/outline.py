"""What the Snakefile needs to know of a study. A cluster's jobs read it in place of the data."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self


def digest(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def folders_for(results: str) -> dict[str, str]:
    """The folders of results, stored work and logs. Studies that share a folder keep apart."""
    name = Path(results).as_posix()
    label = digest(name)[:8]
    logs = "logs" if name == "results" else f"logs/{label}"
    return {"results": name, "store": f".dmpy/{label}", "logs": logs}


@dataclass(frozen=True)
class Outline:
    """A job's name is its rule and its wildcards, joined by dots: `fit_subjects.rw.batch1`."""

    folders: dict[str, str]
    config: dict[str, Any]
    models: dict[str, dict[str, Any]]  # the `columns` that its fits read, and `settings` by level
    batches: dict[str, list[str]]
    runs: dict[str, list[str]]  # by subject, the start of each run's file names
    recovery: dict[str, Any]  # its `settings`, `options`, and `studies` by model and part
    jobs: dict[str, dict[str, Any]]  # each one's `key`, `threads`, `mem_mb` and `minutes`

    @property
    def results(self) -> Path:
        return Path(self.folders["results"])

    @property
    def store(self) -> Path:
        return Path(self.folders["store"])

    @property
    def levels(self) -> list[str]:
        return [level for level in ("individual", "hierarchical") if self.config["fit"][level]]

    def of_rule(self, rule: str) -> list[str]:
        return [name for name in self.jobs if name.partition(".")[0] == rule]

    def log(self, job: str) -> Path:
        return Path(self.folders["logs"], f"{job.replace('.', '/', 1)}.log")

    @classmethod
    def load(cls, path: Path | str) -> Self:
        return cls(**json.loads(Path(path).read_bytes()))
