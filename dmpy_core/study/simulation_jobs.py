"""The jobs that simulate: predictive checks, and parameter and model recovery."""

from typing import Any

import pandas as pd

from dmpy_core.checks.settings import CheckSettings, RecoveryJob, RecoverySettings
from dmpy_core.data.saving import save_table
from dmpy_core.errors import FitError
from dmpy_core.inference.storage import load
from dmpy_core.study.own_code import load_task, own_code_hash
from dmpy_core.study.running import Workspace
from dmpy_core.study.table_jobs import used_fit
from dmpy_core.study.tables import stack

_PARTS = ("estimates", "selections")
_SUMMARIES = {
    "estimates": ("parameters", "trade_offs"),
    "selections": ("confusion",),
}


def check(
    work: Workspace, model: str, settings: dict[str, Any], task: Any, code: str, seed: int
) -> None:
    """Set a model's prior and posterior predictions beside the behaviour."""
    from dmpy_core.checks.predictive import predictive_checks

    checked = CheckSettings.model_validate(settings)
    _require_unedited(code, task, *checked.statistics.values())
    if (path := used_fit(work, model)) is None:
        raise FitError("There is no usable fit to check.")
    table = predictive_checks(load(path), load_task(task), checked, seed=seed)
    save_table(table, work.out / f"checks/{model}.tsv")


def recover(
    work: Workspace,
    model: str,
    studies: list[tuple[int, int, int]],
    models: list[str],
    settings: dict[str, Any],
    task: Any,
    code: str,
    options: dict[str, Any],
) -> None:
    """Simulate and fit some studies, each given as (subjects, trials, replicate), from a model."""
    from dmpy_core.checks.recovery import recover_once
    from dmpy_core.checks.recovery_tables import Recovery

    _require_unedited(code, task)
    candidates: dict[str, Any]
    if work.needs("trials"):
        candidates = {name: load(path) for name in models if (path := used_fit(work, name))}
    else:
        candidates = {name: work.traced(name) for name in models}
    if model not in candidates:
        raise FitError("There is no usable fit to simulate from.")
    checked, played = RecoverySettings.model_validate(settings), load_task(task)
    found = Recovery.join(
        recover_once(
            candidates,
            RecoveryJob(model, *each),
            None,
            played,
            checked,
            cores=work.cores,
            **options,
        )
        for each in studies
    )
    for name in _PARTS:
        getattr(found, name).to_parquet(work.folder / f"{name}.parquet")


def recovery(work: Workspace) -> None:
    """Gather the simulated studies, and summarise them."""
    from dmpy_core.checks.recovery_tables import Recovery

    whole = Recovery(
        *(stack(map(pd.read_parquet, work.files(f"{name}.parquet", "recover"))) for name in _PARTS)
    )
    made = [
        name for part in _PARTS if len(getattr(whole, part)) for name in (part, *_SUMMARIES[part])
    ]
    if not made:
        raise FitError("No simulated study was fitted.")
    for name in (*made, "failures"):
        save_table(getattr(whole, name), work.out / f"recovery/{name}.tsv")
    for model, failures in whole.failures.groupby("fitted", sort=False):
        status = "flagged" if _has_any_fit(whole, str(model)) else "failed"
        message = f"{len(failures)} fits to simulated data failed. {failures.message.iloc[0]}"
        work.note(status, message, model=str(model))


def _has_any_fit(whole: Any, model: str) -> bool:
    own = whole.estimates.status[whole.estimates.model == model]
    rivals = whole.selections.status[whole.selections.fitted == model]
    return bool((own != "failed").any() or (rivals != "failed").any())


def _require_unedited(code: str, *references: Any) -> None:
    if own_code_hash(references) != code:
        # Not a failure to record: the result would be kept under the old code's name.
        raise OSError("The task's or a statistic's code was edited during the run. Run again.")
