"""The steps that turn a model's stored fits into a published fit, a trial table and regressors."""

from collections.abc import Iterable, Sequence

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.data.values import loose_id
from dmpy_core.errors import FitError
from dmpy_core.study.job import Job, NoFitError
from dmpy_core.study.stored_fits import StoredModel, filled
from dmpy_core.support.status import Status


def stack(tables: Iterable[pd.DataFrame], columns: Sequence[str] = ()) -> pd.DataFrame:
    """The tables' rows, with `columns` first even if there are no rows."""
    with_rows = [table for table in tables if len(table)]
    whole = pd.concat(with_rows, ignore_index=True) if with_rows else pd.DataFrame()
    return whole.reindex(columns=list(dict.fromkeys([*columns, *whole.columns])))


def publish_fit(job: Job, model: StoredModel, level: str) -> None:
    """Write one level's fit, with today's data and model."""
    if (fit := model.fit(level)) is None:
        raise NoFitError("The fit ended with an error, so there is none to write.")
    fit.save(job.output["fit"])


def trial_table(job: Job, model: StoredModel) -> None:
    """Write the output `table`, and the same with every digit as `exact`."""
    fit = model.used_fit()
    if fit.level != job.outline.levels[-1]:
        message = "The hierarchy failed, so the trial table is from individual fits."
        job.note(Status.FLAGGED, message)
    table = fit.trials()
    table.to_parquet(job.output["exact"])
    save_table(table, job.output["table"])


def regressors(job: Job, model: StoredModel, trials: str) -> None:
    """Write a model's regressors in every format, from its exact trial table."""
    from dmpy_core.regressors import RegressorSettings, write_regressors

    settings, fit = RegressorSettings.of(job.outline.config["regressors"]), model.used_fit()
    if not filled([trials]):
        raise FitError("The trial table could not be made, so no regressors were written.")
    table = pd.read_parquet(trials) if settings.parameters == "subject" else fit.trials("group")
    # The entries were checked against the study; a subject whose fit failed has no trials here.
    fitted = set(map(loose_id, table["subject"].unique()))
    entries = [e for e in settings.exclude if e.subject is None or loose_id(e.subject) in fitted]
    settings = settings.model_copy(update={"exclude": entries})
    provenance = {
        "model": fit.traced.name,
        "level": fit.level,
        "method": fit.method,
        "status": fit.status,
        "seed": fit.settings.seed,
        "fit": f"fits/{fit.traced.name}/{fit.level}.nc",
        "fingerprint": fit.traced.fingerprint(),
    }
    folder, responses = job.output["table"].parent, fit.traced.response_columns
    write_regressors(table, settings, folder, responses=responses, provenance=provenance)
