"""The jobs that turn fits into tables and regressors."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from dmpy_core.data.saving import save_table
from dmpy_core.data.values import loose_id
from dmpy_core.errors import FitError
from dmpy_core.inference.storage import load
from dmpy_core.language.inputs import Trials
from dmpy_core.study.levels import on_current_study
from dmpy_core.study.running import FIT, Workspace
from dmpy_core.study.tables import stack

FIT_RULES = {"individual": "fit_subjects", "hierarchical": "fit_hierarchy"}
_ESTIMATES = ["estimate", "sd", "lower", "upper", "r_hat", "ess_bulk", "status", "median"]
COLUMNS = {
    "parameters": ["model", "level", "subject", "condition", "parameter", *_ESTIMATES],
    "group": ["model", "parameter", "term", "scale", *_ESTIMATES],
    "fits": ["model", "level", "method", "status", "message", "subjects", "failed", "used"],
}


def trials(work: Workspace, model: str, levels: list[str]) -> None:
    """Publish a model's fits and its trial table, and keep its rows of the study's tables."""
    study, traced = Trials.of(work.table()), work.traced(model)
    fits, rows = {}, []
    for level in levels:
        row = {"model": model, "level": level, "subjects": len(study.subjects)}
        if parts := [load(path) for path in work.files(FIT, FIT_RULES[level])]:
            fit = fits[level] = on_current_study(parts, traced, study)
            fit.save(work.out / f"fits/{model}/{level}.nc")
            lost = len(study.subjects) - len(fit.subjects)
            status = "flagged" if lost and fit.status == "ok" else fit.status
            message = f"{lost} subjects could not be fitted. " * bool(lost) + fit.message
            row |= {"method": fit.method, "status": status, "message": message.strip()}
            row["sampler"] = fit.notes.get("sampler", "sweeps") if fit.method == "mcmc" else None
            rows.append(row | {"failed": len(study.subjects) - len(fit.usable)})
        else:
            why = why_missing(work, model, level)
            rows.append(row | {"status": "failed", "message": why, "failed": len(study.subjects)})
    used = next((fit for fit in reversed(fits.values()) if fit.status != "failed"), None)
    tables = {
        "parameters": stack([fit.parameters for fit in fits.values()], COLUMNS["parameters"]),
        "group": stack([fit.group for fit in fits.values()], COLUMNS["group"]),
        "fits": pd.DataFrame(rows).assign(
            used=[used is not None and used.level == n for n in levels]
        ),
    }
    for name, table in tables.items():
        table.to_parquet(work.folder / f"{name}.parquet")
    if used is None:
        return
    if used.level != levels[-1]:
        work.note("flagged", "The hierarchy failed, so the trial table is from individual fits.")
    table = used.trials()
    table.to_parquet(work.folder / "trials.parquet")
    save_table(table, work.out / f"trials/{model}.tsv")


def used_fit(work: Workspace, model: str) -> Path | None:
    """The published fit that a model's trial table comes from, unless all its fits failed."""
    for path in work.files("fits.parquet", "trials", model=model):
        for level in pd.read_parquet(path).query("used").level:
            return work.plan.results / f"fits/{model}/{level}.nc"
    return None


def why_missing(work: Workspace, model: str, level: str) -> str:
    own = (p for p in work.plan.problems() if (p["model"], p["step"]) == (model, level))
    return next((each["message"] for each in own if each["status"] == "failed"), "")


def regressors(work: Workspace, model: str, settings: dict[str, Any]) -> None:
    """Write the regressors of a model, or of the `best`."""
    from dmpy_core.regressors import RegressorSettings, write_regressors

    if model == "best":
        model = json.loads((work.plan.results / "best.json").read_bytes())["model"]
    if not model:
        raise FitError(
            "No model is best, so no regressors were written. To have them all the same, name a "
            "model with `regressors.model`."
        )
    path = used_fit(work, model)
    tables = work.files("trials.parquet", "trials", model=model)
    if path is None or not tables:
        raise FitError("There is no usable fit, so no regressors were written.")
    checked, fit = RegressorSettings.model_validate(settings), load(path)
    table = pd.read_parquet(tables[0]) if checked.parameters == "subject" else fit.trials("group")
    # The entries were checked against the study; a subject whose fit failed has no trials here.
    fitted = set(map(loose_id, table["subject"].unique()))
    entries = [e for e in checked.exclude if e.subject is None or loose_id(e.subject) in fitted]
    checked = checked.model_copy(update={"exclude": entries})
    provenance = {
        "model": model,
        "level": fit.level,
        "method": fit.method,
        "status": fit.status,
        "seed": fit.settings.seed,
        "fit": path.relative_to(work.plan.results).as_posix(),
        "fingerprint": fit.traced.fingerprint(),
    }
    responses = [response.name for response in fit.traced.responses]
    folder = work.out / "regressors" / model
    write_regressors(table, checked, folder, responses=responses, provenance=provenance)
