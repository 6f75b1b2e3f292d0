"""The steps that simulate: predictive checks, and parameter and model recovery."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from dmpy_core import checks, tasks
from dmpy_core.data.saving import save_table
from dmpy_core.errors import ConfigError, FitError
from dmpy_core.study.config import Config, ReadyTask
from dmpy_core.study.job import Job, NoFitError
from dmpy_core.study.steps.tables import stack
from dmpy_core.study.stored_fits import StoredModel, filled
from dmpy_core.support.status import Status
from dmpy_core.support.user_code import load_object


def load_task(given: str | ReadyTask | None) -> Any:
    """The config's `task`, as `dm.simulate` takes it."""
    if isinstance(given, ReadyTask):
        return tasks.from_settings(given.name, **given.model_dump(exclude={"name"}))
    if given is None:
        return None
    if ":" not in given and not given.endswith(".py"):
        return tasks.from_settings(given)
    if isinstance(task := load_object(given), type):
        raise ConfigError(
            f"{given} is a class. Make one in that file, as in `task = {task.__name__}()`, and "
            "name that."
        )
    return task


def check(job: Job, model: StoredModel) -> None:
    """Set a model's prior and posterior predictions beside the behaviour."""
    config, fit = Config.of(job.outline.config), model.used_fit()
    table = checks.predictive_checks(fit, load_task(config.task), config.checks, seed=config.seed)
    save_table(table, job.output["table"])


def recover(job: Job, models: Mapping[str, StoredModel], cores: int) -> None:
    """Simulate the job's studies from its model, and fit all `models` to them."""
    config, candidates = Config.of(job.outline.config), dict[str, Any]()
    for name, model in models.items():
        with suppress(NoFitError):
            candidates[name] = model.used_fit() if config.data else model.traced()
    if job.model not in candidates:
        raise FitError("There is no usable fit to simulate from.")
    task, (settings, options) = load_task(config.task), config.recovery_arguments()
    found = checks.Recovery.join(
        checks.recover_once(candidates, study, None, task, settings, cores=cores, **options)
        for study in job.outline.studies[job.name]
    )
    found.estimates.to_parquet(job.output["estimates"])
    found.selections.to_parquet(job.output["selections"])


def summarise_recovery(job: Job, estimates: Sequence[str], selections: Sequence[str]) -> None:
    """Gather the files that `recover` wrote into the tables of results/recovery/."""
    parts = (stack(map(pd.read_parquet, filled(paths))) for paths in (estimates, selections))
    whole = checks.Recovery(*parts)
    names = ["estimates", "parameters", "trade_offs"] if len(whole.estimates) else []
    names += ["selections", "confusion"] if len(whole.selections) else []
    if not names:
        raise FitError("No simulated study was fitted.")
    for name in (*names, "failures"):
        save_table(getattr(whole, name), job.output["failures"].with_stem(name))
    fitted = set(whole.estimates.model[whole.estimates.status != Status.FAILED])
    fitted |= set(whole.selections.fitted[whole.selections.status != Status.FAILED])
    for model, failures in whole.failures.groupby("fitted", sort=False):
        message = f"{len(failures)} fits to simulated data failed. {failures.message.iloc[0]}"
        job.note(Status.FLAGGED if model in fitted else Status.FAILED, message, model=str(model))
