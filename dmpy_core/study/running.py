"""Running one job of a plan: its files appear whole, and its receipt comes last."""

import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dmpy_core.errors import DmpyError
from dmpy_core.manifests import Manifests
from dmpy_core.study.plan import Job, Plan
from dmpy_core.study.results_folder import adopt_unlisted
from dmpy_core.writing import remove, write_json

if TYPE_CHECKING:
    import pandas as pd

    from dmpy_core.language.traced import TracedModel

FIT, SCORE = "fit.nc", "score.npz"


class Rule(NamedTuple):
    """Where a rule's function is, and whether the study can go on without its result."""

    module: str
    may_fail: bool


RULES = {
    "prepare": Rule("housekeeping", False),
    "fit_subjects": Rule("fit_jobs", True),
    "fit_chain": Rule("fit_jobs", True),
    "fit_hierarchy": Rule("fit_jobs", True),
    "score": Rule("fit_jobs", True),
    "trials": Rule("table_jobs", True),
    "compare": Rule("compare_job", False),
    "regressors": Rule("table_jobs", True),
    "check": Rule("simulation_jobs", True),
    "recover": Rule("simulation_jobs", True),
    "recovery": Rule("simulation_jobs", True),
    "report": Rule("housekeeping", False),
    "tidy": Rule("housekeeping", False),
}


@dataclass(frozen=True)
class Workspace:
    """What a job's function is given. It writes under `folder`, and under `out` to publish."""

    plan: Plan
    job: Job
    cores: int
    out: Path
    problems: list[dict[str, str]] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.folder_of(self.job)

    def folder_of(self, job: Job) -> Path:
        return self.plan.store / job.id

    def needs(self, *rules: str, **arguments: Any) -> list[Job]:
        """The earlier jobs of these rules that have these arguments."""
        jobs = (self.plan.jobs[job_id] for job_id in self.job.needs)
        return [
            job
            for job in jobs
            if job.rule in rules and all(job.arguments.get(k) == v for k, v in arguments.items())
        ]

    def files(self, name: str, *rules: str, **arguments: Any) -> list[Path]:
        """The file of this name from each of those jobs that made one."""
        made = {job.id: self.folder_of(job) / name for job in self.needs(*rules, **arguments)}
        return [path for job_id, path in made.items() if str(path) in self.plan.files(job_id)]

    def table(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_parquet(self.plan.folder / "data/trials.parquet", columns=columns)

    def traced(self, model: str) -> "TracedModel":
        from dmpy_core.language.traced import TracedModel

        return TracedModel.from_json((self.plan.folder / f"traced/{model}.json").read_text())

    def note(self, status: str, message: str, subject: str = "", **where: str) -> None:
        """Record that something "failed" or is "flagged"."""
        self.problems.append(problem(self.job, status, message, subject) | where)


def problem(job: Job, status: str, message: str, subject: str = "") -> dict[str, str]:
    """A row of `problems.tsv`."""
    model, step = job.arguments.get("model", ""), job.arguments.get("step", job.rule)
    return {"model": model, "step": step, "subject": subject, "status": status, "message": message}


def explain_failure(error: Exception, job: Job) -> str:
    """Trouble with the machine is raised again, since another try may succeed."""
    if isinstance(error, OSError | MemoryError):
        raise error
    if isinstance(error, DmpyError):
        return str(error)
    traceback.print_exception(error)
    return f"Unexpected {type(error).__name__}: {error}. The traceback is in {job.log}."


def run_job(plan: Plan, job_id: str, cores: int = 1) -> None:
    job = plan.jobs[job_id]
    rule = RULES[job.rule]
    function = getattr(import_module(f"dmpy_core.study.{rule.module}"), job.rule)
    work = Workspace(plan, job, cores, plan.results / f".partial-{os.urandom(4).hex()}")
    work.folder.mkdir(parents=True, exist_ok=True)
    if job.rule == "prepare":
        clear_leftovers(plan)
    withdraw(plan, job)
    try:
        try:
            function(work, **{k: v for k, v in job.arguments.items() if k != "step"})
        except Exception as error:
            if not rule.may_fail:
                raise
            work.note("failed", explain_failure(error, job))
        if job.owns:
            Manifests(plan.results).publish(job.writer, work.out)
    finally:
        remove(work.out)
    for each in work.problems:
        print(*filter(None, each.values()), sep=": ", file=sys.stderr)
    made = [path for path in work.folder.rglob("[!.]*") if path.is_file()]
    made += [plan.results / name for name in Manifests(plan.results).read(job.writer)["files"]]
    receipt = {
        "problems": work.problems,
        "files": list(map(str, made)),
        "provisional": any(plan.receipt(need).get("provisional") for need in job.needs),
    }
    write_json(plan.receipt_path(job.id), receipt)


def withdraw(plan: Plan, job: Job) -> None:
    """Remove what earlier versions of a job published, and first the receipts that vouch for it."""
    if not job.owns:
        return
    plan.results.mkdir(parents=True, exist_ok=True)
    for receipt in (plan.store / job.rule).glob("*.json"):
        if receipt.stem == f"{job.name}.{job.key}" or f"{job.rule}/{receipt.stem}" not in plan.jobs:
            receipt.unlink(missing_ok=True)
    for path in Manifests(plan.results).withdraw(job.writer):
        print(f"A changed result was moved to {path}.", file=sys.stderr)


def clear_leftovers(plan: Plan) -> None:
    """Withdraw the results that no job of this plan writes."""
    adopt_unlisted(plan.results, plan.store.parent)
    manifests, writers = Manifests(plan.results), {job.writer for job in plan.jobs.values()}
    for writer in set(manifests.writers()) - writers - {"problems"}:
        for path in manifests.withdraw(writer):
            print(f"A changed result was moved to {path}.", file=sys.stderr)


def give_up(plan: Plan, since: float) -> list[Job]:
    """Mark as failed the jobs that started after `since` and died, so that the rest can finish.

    Their receipts, and those of all that follows from them, last only until the next run.
    """
    dead = [
        job
        for job in plan.unfinished()
        if RULES[job.rule].may_fail and job.log.exists() and job.log.stat().st_mtime >= since
    ]
    for job in dead:
        message = f"The job ended early, perhaps for lack of memory, time or disk. See {job.log}."
        subjects = job.arguments.get("subjects", [""])
        problems = [problem(job, "failed", message, subject) for subject in subjects]
        withdraw(plan, job)
        write_json(plan.receipt_path(job.id), {"problems": problems, "provisional": True})
    return dead
