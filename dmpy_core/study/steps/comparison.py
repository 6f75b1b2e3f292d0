"""The step that gathers every model's estimates and ranks the models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import pandas as pd

from dmpy_core import comparison
from dmpy_core.comparison import Score
from dmpy_core.data.saving import save_table
from dmpy_core.errors import DmpyError
from dmpy_core.study.job import Job
from dmpy_core.study.outline import FIT_RULES
from dmpy_core.study.steps.tables import stack
from dmpy_core.study.stored_fits import StoredModel, filled
from dmpy_core.support.status import Status
from dmpy_core.support.writing import write_json

_ESTIMATES = ["estimate", "sd", "lower", "upper", "r_hat", "ess_bulk", "status", "median"]
_COLUMNS = {
    "parameters": ["model", "level", "subject", "condition", "parameter", *_ESTIMATES],
    "group": ["model", "parameter", "term", "scale", *_ESTIMATES],
    "fits": ["model", "level", "method", "status", "message", "subjects", "failed", "used"],
}


def compare(
    job: Job, models: Mapping[str, StoredModel], stored: Mapping[str, Mapping[str, Sequence[str]]]
) -> None:
    """Write the estimates, the ranking and the best model, from scores `stored` by model, level."""
    data = next(iter(models.values())).data
    subjects = list(pd.read_parquet(data, columns=["subject"]).subject.unique())
    earlier = job.outline.problems(job.outline.of_rule(*FIT_RULES))
    causes = {(p.model, p.step): p.message for p in reversed(earlier) if p.status == Status.FAILED}
    _write_estimates(job, models, len(subjects), causes)
    scores: dict[str, list[Score]] = {}
    unscored = []
    for name, level in product(models, job.outline.levels):
        if paths := filled(stored[name][level]):
            scores.setdefault(name, []).append(_joined(paths, subjects))
        else:
            unscored.append([name, level, None, Status.FAILED, causes.get((name, level), "")])
    ranking, best = pd.DataFrame(), None
    try:
        if scores:
            ranking = comparison.compare(scores)
            save_table(comparison.compare_subjects(scores), job.output["subjects"])
            prior_count = job.outline.config["compare"]["prior_count"]
            frequencies = comparison.random_effects(scores, prior_count=prior_count)
            save_table(frequencies, job.output["random_effects"])
            _note_doubts(job, ranking, scores, {(each.model, each.step) for each in earlier})
            best = comparison.best_model(ranking)
    except DmpyError as error:
        # A ranking in which no model beats chance is a result, though not a welcome one.
        is_ranked = len(ranking) > 0 and ranking["rank"].notna().any()
        job.note(Status.FLAGGED if is_ranked else Status.FAILED, str(error))
    least = ["model", "level", "rank", "status", "message"]
    rest = pd.DataFrame(unscored, columns=least)
    save_table(stack([ranking, rest], list(ranking) or least), job.output["comparison"])
    write_json(job.output["best"], {"model": best})


def _write_estimates(
    job: Job, models: Mapping[str, StoredModel], count: int, causes: Mapping[tuple[str, str], str]
) -> None:
    """The tables of `_COLUMNS`, for `count` subjects. `causes` say why a fit is missing."""
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in _COLUMNS}
    for name, model in models.items():
        rows = []
        for level in model.fits:
            row = {"model": name, "level": level, "subjects": count, "failed": count}
            row |= {"status": Status.FAILED, "message": causes.get((name, level), "")}
            if fit := model.fit(level):
                tables["parameters"].append(fit.parameters)
                tables["group"].append(fit.group)
                row |= {"method": fit.method, "status": fit.status, "message": fit.message}
                row["sampler"] = (fit.summary.sampler or "sweeps") if fit.method == "mcmc" else None
                row["failed"] = count - len(fit.usable)
                if lost := count - len(fit.subjects):
                    row["status"] = Status.FLAGGED if len(fit.usable) else Status.FAILED
                    row["message"] = f"{lost} subjects could not be fitted. {fit.message}".strip()
            rows.append(row)
        used = next((row for row in reversed(rows) if row["status"] != Status.FAILED), None)
        tables["fits"].append(pd.DataFrame(row | {"used": row is used} for row in rows))
    for name, columns in _COLUMNS.items():
        save_table(stack(tables[name], columns), job.output[name])


def _joined(paths: Sequence[str], subjects: list[str]) -> Score:
    """The scores of a fit's batches as one, in the order of `subjects`."""
    whole = Score.join(list(map(Score.load, paths)))
    if lost := sorted(set(subjects) - set(whole.subjects.subject)):
        why = "The fit ended with an error; see problems.tsv."
        rows = {"subject": lost, "status": Status.FAILED, "message": why, "n_trials": 0}
        whole = replace(whole, subjects=stack([whole.subjects, pd.DataFrame(rows)]))
    return whole.select(subjects)


def _note_doubts(
    job: Job, ranking: pd.DataFrame, scores: dict[str, list[Score]], reported: set[tuple[str, str]]
) -> None:
    """Record what only the comparison found. The `reported` fits have recorded their own."""
    known = {(name, each.level): each.message for name in scores for each in scores[name]}
    for row in ranking[ranking.status != Status.OK].itertuples():
        fit = row.model, row.level
        if message := row.message.removeprefix(known[fit] if fit in reported else "").strip():
            job.note(row.status, message, model=row.model, step=f"{row.level} comparison")
