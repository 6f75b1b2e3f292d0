"""The steps that fit and score. An empty file stands for a fit that ended with an error."""

import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.comparison import scoring
from dmpy_core.errors import FitError
from dmpy_core.inference import fitting
from dmpy_core.inference.results.fit import Fit, load
from dmpy_core.study.job import Problems
from dmpy_core.study.stored_fits import at_level, load_all, load_model


@dataclass(frozen=True)
class Fitter:
    """A stored model, to be fitted to these `columns` of the data. Each fit records the `key`."""

    data: str
    model: str
    columns: list[str]
    settings: dict[str, Any]
    key: str
    cores: int

    def __call__(self, **part: Any) -> Fit:
        level = "hierarchical" if self.settings["hierarchical"] else "individual"
        traced = at_level(load_model(self.model), level)
        table = pd.read_parquet(self.data, columns=self.columns)
        with warnings.catch_warnings(action="ignore", category=fitting.FitWarning):
            fit = fitting.fit(traced, table, cores=self.cores, **self.settings, **part)
        return replace(fit, summary=replace(fit.summary, key=self.key))


def fit_subjects(fitter: Fitter, subjects: list[str], problems: Problems) -> Fit | None:
    """Fit a batch of subjects, each alone."""
    try:
        return fitter(subjects=subjects)
    except Exception as error:
        problems.explain(error)
    # One by one, so that only those at fault fail.
    fits = []
    for subject in subjects:
        try:
            fits.append(fitter(subjects=[subject]))
        except Exception as error:
            problems.note("failed", problems.explain(error), subject)
    return Fit.join(fits) if fits else None


def fit_hierarchy(fitter: Fitter, chains: Sequence[str]) -> Fit:
    """Fit all subjects together, from chains that ran as jobs if all of those finished."""
    finished = load_all(chains)
    return fitter(finished_chains=finished if len(finished) == len(chains) else [])


def save_scored(
    make: Callable[[], Fit | None], fitter: Fitter, draft: Path, output: Any, problems: Problems
) -> None:
    """Write `output.fit` and `output.score`. A kill while scoring leaves the fit at `draft`."""
    fit = None
    with suppress(FitError):
        fit = load(draft)
    if fit is None or fit.summary.key != fitter.key:
        if (fit := make()) is None:
            return
        # A fit that lacks subjects has no key, so that the next try makes it again.
        key = None if problems.rows else fitter.key
        replace(fit, summary=replace(fit.summary, key=key)).save(draft)
    whole = fit.group_verdict
    if whole[0] != "ok":
        problems.note(*whole)
    for subject, status, message in fit.subjects.itertuples(index=False):
        if status != "ok" and (status, message) != tuple(whole):
            problems.note(status, message, subject)
    # Here, since the usual scores take less time than starting a process for them would.
    try:
        scoring.score(fit, fitter.cores).save(output.score)
    except Exception as error:
        problems.note("failed", problems.explain(error))
    try:
        output.fit.hardlink_to(draft)
    except OSError:
        shutil.copyfile(draft, output.fit)


def score(fit: str, out: Path, options: dict[str, Any], cores: int) -> None:
    """Score a finished fit with the config's own `compare` settings."""
    for each in load_all([fit]):
        scoring.score(each, cores, **options).save(out)
