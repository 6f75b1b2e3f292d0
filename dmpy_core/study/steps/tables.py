"""The steps that turn a model's fits into published fits, a trial table and regressors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.data.values import loose_id
from dmpy_core.study.job import NoFitError, Problems
from dmpy_core.study.stored_fits import current_fit, used_fit


def stack(tables: Iterable[pd.DataFrame], columns: Sequence[str] = ()) -> pd.DataFrame:
    """The tables' rows, with `columns` first even if there are no rows."""
    filled = [table for table in tables if len(table)]
    whole = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()
    return whole.reindex(columns=list(dict.fromkeys([*columns, *whole.columns])))


def publish_fit(parts: Sequence[str], model: str, data: str, out: Path, key: str) -> None:
    """Write one level's fit, with today's data and model."""
    if (fit := current_fit(parts, model, data)) is None:
        raise NoFitError("The fit ended with an error, so there is none to write.")
    replace(fit, summary=replace(fit.summary, key=key)).save(out)


def trial_table(
    fits: Mapping[str, Sequence[str]], model: str, data: str, output: Any, problems: Problems
) -> None:
    """Write `output.table`, and the same with every digit at `output.exact`."""
    fit = used_fit(fits, model, data)
    if fit.level != list(fits)[-1]:
        problems.note(
            "flagged", "The hierarchy failed, so the trial table is from individual fits."
        )
    table = fit.trials()
    table.to_parquet(output.exact)
    save_table(table, output.table)


def regressors(
    trials: str,
    fits: Mapping[str, Sequence[str]],
    model: str,
    data: str,
    settings: dict[str, Any],
    folder: Path,
) -> None:
    """Write a model's regressors in every format."""
    from dmpy_core.regressors import RegressorSettings, write_regressors

    checked, fit = RegressorSettings.model_validate(settings), used_fit(fits, model, data)
    table = pd.read_parquet(trials) if checked.parameters == "subject" else fit.trials("group")
    # The entries were checked against the study; a subject whose fit failed has no trials here.
    fitted = set(map(loose_id, table["subject"].unique()))
    entries = [e for e in checked.exclude if e.subject is None or loose_id(e.subject) in fitted]
    checked = checked.model_copy(update={"exclude": entries})
    provenance = {
        "model": fit.traced.name,
        "level": fit.level,
        "method": fit.method,
        "status": fit.status,
        "seed": fit.settings.seed,
        "fit": f"fits/{fit.traced.name}/{fit.level}.nc",
        "fingerprint": fit.traced.fingerprint(),
    }
    responses = [response.name for response in fit.traced.responses]
    write_regressors(table, checked, folder, responses=responses, provenance=provenance)
