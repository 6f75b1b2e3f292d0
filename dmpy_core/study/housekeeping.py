"""The jobs that begin and end a run: recording the study, the report, and clearing up."""

import shutil

from dmpy_core.manifests import Manifests
from dmpy_core.study.plan import LOGS
from dmpy_core.study.running import Workspace
from dmpy_core.writing import remove

_PROBLEM_COLUMNS = ("model", "step", "subject", "status", "message")


def prepare(work: Workspace) -> None:
    """Publish the data, config and models as understood."""
    work.out.mkdir()
    for name in work.job.owns:
        source = work.plan.folder / name
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, work.out / name)


def report(work: Workspace) -> None:
    """List every job's problems, and make the page from the results folder."""
    import pandas as pd

    from dmpy_core.data.saving import save_table
    from dmpy_core.report.page import write_report

    rows = sorted(work.plan.problems(), key=lambda row: list(row.values()))
    save_table(pd.DataFrame(rows, columns=_PROBLEM_COLUMNS), work.out / "problems.tsv")
    Manifests(work.plan.results).publish("problems", work.out)  # the page is made from it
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
