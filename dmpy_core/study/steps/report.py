"""The step that lists every problem and writes the report."""

from collections.abc import Mapping

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.inference.results.fit import Fit
from dmpy_core.report.page import write_report
from dmpy_core.report.saved_results import Results, read_table
from dmpy_core.study.job import Job
from dmpy_core.study.outline import Problem
from dmpy_core.study.stored_fits import StoredModel
from dmpy_core.support.status import Status


class _UnfinishedResults(Results):
    """A results folder whose fits and list of problems need not be published yet."""

    def __init__(self, job: Job, models: Mapping[str, StoredModel]) -> None:
        super().__init__(job.outline.results)
        self._models, self._tables["problems.tsv"] = models, read_table(job.output["problems"])

    def fit(self, model: str, level: str) -> Fit | None:
        return self._models[model].fit(level)


def report(job: Job, models: Mapping[str, StoredModel]) -> None:
    """Write the outputs `problems` and `page`, and record the warnings of its first screen."""
    outline, wanted = job.outline, set(job.outline.of_rule("regressors"))
    if wanted and outline.config["regressors"]["model"] == "best":
        if (best := outline.best_model()) is None:
            advice = "To have them all the same, name a model with `regressors.model`."
            message = f"No model is best, so no regressors were written. {advice}"
            job.note(Status.FAILED, message, model="best", step="regressors")
        wanted = {f"regressors.{best}"} if best else set()
    for name in wanted - outline.fitted_results(is_compared=True).keys():
        message = "There is no usable fit, so no regressors were written."
        job.note(Status.FAILED, message, model=name.partition(".")[2], step="regressors")
    rows = outline.problems(outline.keys.keys() - {"report"}) + job.record.problems
    save_table(pd.DataFrame(sorted(rows), columns=Problem._fields), job.output["problems"])
    job.record.remarks = write_report(_UnfinishedResults(job, models), job.output["page"])
