"""The step that lists every problem and writes the report."""

from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.inference.results.fit import Fit
from dmpy_core.report.page import write_report
from dmpy_core.report.saved_results import Results, read_table
from dmpy_core.study.job import Problems
from dmpy_core.study.outcome import best_model, fitted_results, problems_of
from dmpy_core.study.outline import Outline
from dmpy_core.study.stored_fits import ByLevel, current_fit

_COLUMNS = ["model", "step", "subject", "status", "message"]


class _UnderWay(Results):
    """Results whose fits and list of problems need not be published yet."""

    def __init__(self, outline: Outline, fits: ByLevel, problems: Path) -> None:
        super().__init__(outline.results)
        self._store, self._fits = outline.store, fits
        self._tables["problems.tsv"] = read_table(problems)

    def fit(self, model: str, level: str) -> Fit | None:
        given = self._store / f"models/{model}.json", self.folder / "data/trials.parquet"
        return current_fit(self._fits[model][level], *map(str, given))


def report(outline: Outline, fits: ByLevel, output: Any, problems: Problems) -> list[str]:
    """Write `output.problems` and `output.page`. Gives the warnings of the page's first screen."""
    wanted, possible = outline.of_rule("regressors"), fitted_results(outline, True)
    if wanted and outline.config["regressors"]["model"] == "best":
        wanted = [f"regressors.{best_model(outline) or 'best'}"]
    for model in (job.partition(".")[2] for job in wanted if job not in possible):
        message = "There is no usable fit, so no regressors were written."
        if model == "best":
            message = (
                "No model is best, so no regressors were written. To have them all the same, name "
                "a model with `regressors.model`."
            )
        problems.note("failed", message, model=model, step="regressors")
    rows = problems_of(outline, outline.jobs.keys() - {"report"}) + problems.rows
    save_table(pd.DataFrame(rows, columns=_COLUMNS).sort_values(_COLUMNS), output.problems)
    return write_report(_UnderWay(outline, fits, output.problems), output.page)
