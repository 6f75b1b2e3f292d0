"""The steps that fit and score. An empty file stands for a fit that ended with an error."""

import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dmpy_core.comparison import scoring
from dmpy_core.errors import FitError
from dmpy_core.inference import fitting
from dmpy_core.inference.results.fit import Fit, load
from dmpy_core.study.job import Job
from dmpy_core.study.stored_fits import StoredModel, filled
from dmpy_core.support.status import Status


@dataclass(frozen=True)
class Fitter:
    """Fits a model for a job, at one level."""

    job: Job
    model: StoredModel
    level: str
    cores: int

    def fit(self, **part: Any) -> Fit:
        """`dm.fit` with the study's settings. `part` gives its `subjects` or its chains."""
        traced, table = self.model.traced(self.level), pd.read_parquet(self.model.data)
        settings = self.job.outline.settings[self.job.model][self.level]
        with warnings.catch_warnings(action="ignore", category=fitting.FitWarning):
            fit = fitting.fit(traced, table, cores=self.cores, **settings, **part)
        return replace(fit, summary=replace(fit.summary, key=self.job.record.key))

    def fit_subjects(self, subjects: list[str]) -> Fit | None:
        """Fit a batch of subjects, each alone. None if every fit ended with an error."""
        try:
            return self.fit(subjects=subjects)
        except Exception as error:
            self.job.explain(error)
        # One by one, so that only those at fault fail.
        fits = []
        for subject in subjects:
            try:
                fits.append(self.fit(subjects=[subject]))
            except Exception as error:
                self.job.note(Status.FAILED, self.job.explain(error), subject)
        return Fit.join(fits) if fits else None

    def fit_hierarchy(self, chains: Sequence[str]) -> Fit:
        """Fit all subjects together, from the `chains` that ran as jobs if all those finished."""
        is_complete = len(filled(chains)) == len(chains)
        return self.fit(finished_chains=list(map(load, chains)) if is_complete else [])

    def save_scored(self, make: Callable[[], Fit | None]) -> None:
        """Write the outputs `fit` and `score`. A kill while scoring does not lose the fit."""
        job, fit = self.job, None
        with suppress(FitError):
            fit = load(job.draft)
        if fit is None or fit.summary.key != job.record.key:
            if (fit := make()) is None:
                return
            if job.record.problems:  # it lacks subjects, so another try should not take it up
                fit = replace(fit, summary=replace(fit.summary, key=None))
            else:
                job.record.study_key = job.outline.keys["prepare"]
            fit.save(job.draft)
        if fit.group_verdict.status != Status.OK:
            job.note(*fit.group_verdict)
        for subject, status, message in fit.subjects.itertuples(index=False):
            if status != Status.OK and (status, message) != fit.group_verdict:
                job.note(status, message, subject)
        # Here, since the usual scores take less time than starting a process for them would.
        try:
            scoring.score(fit, self.cores).save(job.output["score"])
        except Exception as error:
            job.note(Status.FAILED, job.explain(error))
        try:
            job.output["fit"].hardlink_to(job.draft)
        except OSError:
            shutil.copyfile(job.draft, job.output["fit"])


def score(job: Job, fit: str, cores: int) -> None:
    """Score a stored fit with the config's own `compare` settings."""
    if filled([fit]):
        scoring.score(load(fit), cores, **job.outline.config["compare"]).save(job.output["score"])
