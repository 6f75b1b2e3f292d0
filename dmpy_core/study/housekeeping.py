"""The jobs that begin and end a run: recording the study, the report, and clearing up."""

import shutil
from pathlib import Path

from dmpy_core.study.plan import LOGS, OWNED
from dmpy_core.study.running import Workspace
from dmpy_core.writing import appearing_whole, remove

_PROBLEM_COLUMNS = ("model", "step", "subject", "status", "message")


def prepare(work: Workspace) -> None:
    """Publish the data, config and models as understood, and remove results that no job owns."""
    work.out.mkdir()
    for name in work.job.owns:
        source = work.plan.folder / name
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, work.out / name)
    results = work.plan.results
    owned = {results / name for job in work.plan.jobs.values() for name in job.owns}
    parents = {parent for path in owned for parent in path.parents}

    def sweep(path: Path) -> None:
        if path in parents and path.is_dir():
            for child in path.iterdir():
                sweep(child)
        elif path not in owned:
            remove(path)

    for name in OWNED:
        sweep(results / name)


def report(work: Workspace) -> None:
    """List every job's problems, and make the page from the results folder."""
    import pandas as pd

    from dmpy_core.data.saving import save_table
    from dmpy_core.report.page import write_report

    rows = sorted(work.plan.problems(), key=lambda row: list(row.values()))
    with appearing_whole(work.plan.results / "problems.tsv") as partial:
        save_table(pd.DataFrame(rows, columns=_PROBLEM_COLUMNS), partial)
    work.out.mkdir()
    write_report(work.plan.results, work.out / "report.html")


def tidy(work: Workspace) -> None:
    """Remove the working files of earlier plans, and whatever a killed job left half written."""
    plan = work.plan
    current = {job.id for job in plan.jobs.values()}
    for path in list(plan.store.glob("*/*")):
        job_id = f"{path.parent.name}/{path.name.removesuffix('.json')}"
        if job_id not in current:
            remove(path)
            remove(LOGS / f"{job_id}.log")
    for path in [
        *(folder for folder in plan.folder.parent.iterdir() if folder != plan.folder),
        *plan.store.glob("*/*/.*.partial"),
        *plan.results.glob(".partial-*"),
        *plan.results.glob(".*.partial"),
    ]:
        remove(path)
