"""The steps that simulate: predictive checks, and parameter and model recovery."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.checks.predictive import predictive_checks
from dmpy_core.checks.recovery import recover_once
from dmpy_core.checks.recovery_tables import Recovery
from dmpy_core.checks.settings import CheckSettings, RecoveryJob, RecoverySettings
from dmpy_core.data.saving import save_table
from dmpy_core.errors import FitError
from dmpy_core.study.job import NoFitError, Problems
from dmpy_core.study.steps.tables import stack
from dmpy_core.study.stored_fits import ByLevel, filled, load_model, used_fit
from dmpy_core.study.task import load_task

_SUMMARIES = {"estimates": ("parameters", "trade_offs"), "selections": ("confusion",)}


def check(
    fits: Mapping[str, Sequence[str]], model: str, data: str, config: Mapping[str, Any], out: Path
) -> None:
    """Set a model's prior and posterior predictions beside the behaviour."""
    fit, settings = used_fit(fits, model, data), CheckSettings.model_validate(config["checks"])
    save_table(
        predictive_checks(fit, load_task(config["task"]), settings, seed=config["seed"]), out
    )


def recover(
    jobs: Sequence[tuple[str, int, int, int]],
    fits: ByLevel,
    models: Mapping[str, str],
    data: str | None,
    task: Any,
    settings: dict[str, Any],
    output: Any,
    **options: Any,
) -> None:
    """Simulate and fit some studies, each given as (model, subjects, trials, replicate)."""
    candidates: dict[str, Any] = {}
    for name, path in models.items():
        with suppress(NoFitError):
            candidates[name] = used_fit(fits[name], path, data) if data else load_model(path)
    if jobs[0][0] not in candidates:
        raise FitError("There is no usable fit to simulate from.")
    given = None, load_task(task), RecoverySettings.model_validate(settings)
    found = Recovery.join(
        recover_once(candidates, RecoveryJob(*j), *given, **options) for j in jobs
    )
    found.estimates.to_parquet(output.estimates)
    found.selections.to_parquet(output.selections)


def summarise_recovery(
    estimates: Sequence[str], selections: Sequence[str], folder: Path, problems: Problems
) -> None:
    """Gather the simulated studies into the tables of `folder`."""
    whole = Recovery(*(stack(map(pd.read_parquet, filled(p))) for p in (estimates, selections)))
    made = [
        n for part, more in _SUMMARIES.items() if len(getattr(whole, part)) for n in (part, *more)
    ]
    if not made:
        raise FitError("No simulated study was fitted.")
    for name in (*made, "failures"):
        save_table(getattr(whole, name), folder / f"{name}.tsv")
    for model, failures in whole.failures.groupby("fitted", sort=False):
        status = "flagged" if _has_any_fit(whole, str(model)) else "failed"
        message = f"{len(failures)} fits to simulated data failed. {failures.message.iloc[0]}"
        problems.note(status, message, model=str(model))


def _has_any_fit(whole: Any, model: str) -> bool:
    own = whole.estimates.status[whole.estimates.model == model]
    rivals = whole.selections.status[whole.selections.fitted == model]
    return bool((own != "failed").any() or (rivals != "failed").any())
