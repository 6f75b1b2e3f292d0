"""The jobs that fit and score. Each leaves `fit.nc` or `score.npz` in its folder."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import pandas as pd

from dmpy_core.comparison import scores
from dmpy_core.errors import FitError
from dmpy_core.inference import fitting
from dmpy_core.inference.results import Fit
from dmpy_core.inference.settings import Settings
from dmpy_core.inference.storage import load
from dmpy_core.study.levels import at_level
from dmpy_core.study.running import FIT, SCORE, Workspace, explain_failure


def fit_subjects(
    work: Workspace, model: str, settings: dict[str, Any], columns: list[str], subjects: list[str]
) -> None:
    """Fit a batch of subjects, each alone."""

    def fit_batch() -> Fit | None:
        fit = _fitter(work, model, settings, work.table(columns))
        try:
            return fit(subjects=subjects)
        except Exception as error:
            explain_failure(error, work.job)
        # One by one, so that only those at fault fail.
        fits = []
        for subject in subjects:
            try:
                fits.append(fit(subjects=[subject]))
            except Exception as error:
                work.note("failed", explain_failure(error, work.job), subject)
        return Fit.join(fits) if fits else None

    if fit := _kept(work, fit_batch, lambda fit: len(fit.subjects) == len(subjects)):
        _finish(work, fit)


def fit_chain(
    work: Workspace, model: str, settings: dict[str, Any], columns: list[str], chain: int
) -> None:
    """Run one chain of a hierarchy."""
    _kept(work, lambda: _fitter(work, model, settings, work.table(columns))(chain=chain))


def fit_hierarchy(
    work: Workspace, model: str, settings: dict[str, Any], columns: list[str]
) -> None:
    """Fit all subjects together, from chains that ran as jobs if all of those finished."""

    def fit_all() -> Fit:
        paths = work.files(FIT, "fit_chain")
        chains = list(map(load, paths)) if len(paths) == settings["chains"] else []
        return _fitter(work, model, settings, work.table(columns))(finished_chains=chains)

    if fit := _kept(work, fit_all):
        _finish(work, fit)


def score(work: Workspace, model: str, options: dict[str, Any]) -> None:
    """Score a finished fit with the config's own `compare` settings."""
    for path in work.files(FIT, "fit_subjects", "fit_hierarchy"):
        scores.score(load(path), work.cores, **options).save(work.folder / SCORE)


def _fitter(
    work: Workspace, model: str, settings: dict[str, Any], table: pd.DataFrame
) -> Callable[..., Fit]:
    checked = Settings(**settings)
    traced = at_level(work.traced(model), checked.level)

    def fit(**part: Any) -> Fit:
        with warnings.catch_warnings(action="ignore", category=fitting.FitWarning):
            return fitting.fit(traced, table, cores=work.cores, **asdict(checked), **part)

    return fit


def _kept(
    work: Workspace, make: Callable[[], Fit | None], is_whole: Callable[[Fit], bool] = bool
) -> Fit | None:
    """The fit that this job saved before it was killed, or else a new one, saved."""
    with suppress(FitError):
        if is_whole(saved := load(work.folder / FIT)):
            return saved
    if fit := make():
        fit.save(work.folder / FIT)
    return fit


def _finish(work: Workspace, fit: Fit) -> None:
    whole = fit.problems.get(-1, ("ok", ""))
    if whole[0] != "ok":
        work.note(*whole)
    for subject, status, message in fit.subjects.itertuples(index=False):
        if status != "ok" and (status, message) != tuple(whole):
            work.note(status, message, subject)
    # Here, since the usual scores take less time than starting a process for them would.
    scores.score(fit, work.cores).save(work.folder / SCORE)
