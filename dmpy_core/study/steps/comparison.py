"""The step that gathers every model's estimates and ranks the models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from dmpy_core.comparison.model_frequencies import random_effects
from dmpy_core.comparison.ranking import best_model
from dmpy_core.comparison.ranking import compare as rank_models
from dmpy_core.comparison.stored_score import Score
from dmpy_core.comparison.subjects import compare_subjects
from dmpy_core.data.saving import save_table
from dmpy_core.errors import DmpyError
from dmpy_core.inference.results.fit import Fit
from dmpy_core.study.job import Problems
from dmpy_core.study.steps.tables import stack
from dmpy_core.study.stored_fits import ByLevel, current_fit, filled
from dmpy_core.support.writing import write_json

_ESTIMATES = ["estimate", "sd", "lower", "upper", "r_hat", "ess_bulk", "status", "median"]
_COLUMNS = {
    "parameters": ["model", "level", "subject", "condition", "parameter", *_ESTIMATES],
    "group": ["model", "parameter", "term", "scale", *_ESTIMATES],
    "fits": ["model", "level", "method", "status", "message", "subjects", "failed", "used"],
}


def compare(
    fits: ByLevel,
    scored: ByLevel,
    models: Mapping[str, str],
    data: str,
    earlier: Sequence[dict[str, str]],
    output: Any,
    problems: Problems,
) -> None:
    """Write the estimates, rank the models, and name the best. `earlier` are the fits' problems."""
    subjects = list(pd.read_parquet(data, columns=["subject"]).subject.unique())
    failures = [each for each in reversed(earlier) if each["status"] == "failed"]
    causes = {(each["model"], each["step"]): each["message"] for each in failures}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in _COLUMNS}
    for model, levels in fits.items():
        rows = []
        for level, parts in levels.items():
            row = {"model": model, "level": level, "subjects": len(subjects), "status": "failed"}
            row |= {"message": causes.get((model, level), ""), "failed": len(subjects)}
            if fit := current_fit(parts, models[model], data):
                tables["parameters"].append(fit.parameters)
                tables["group"].append(fit.group)
                row |= _status(fit, len(subjects))
            rows.append(row)
        usable = [row for row in rows if row["status"] != "failed"]
        tables["fits"].append(pd.DataFrame(row | {"used": [row] == usable[-1:]} for row in rows))
    for name, columns in _COLUMNS.items():
        save_table(stack(tables[name], columns), getattr(output, name))
    scores, unscored = _gather_scores(scored, subjects, causes)
    ranking, best = pd.DataFrame(), None
    try:
        if scores:
            ranking = rank_models(scores)
            save_table(compare_subjects(scores), output.subjects)
            save_table(random_effects(scores), output.random_effects)
            _note_doubts(ranking, scores, earlier, problems)
            best = best_model(ranking)
    except DmpyError as error:
        # A ranking in which no model beats chance is a result, though not a welcome one.
        is_ranked = len(ranking) > 0 and ranking["rank"].notna().any()
        problems.note("flagged" if is_ranked else "failed", str(error))
    least = ["model", "level", "rank", "status", "message"]
    save_table(stack([ranking, unscored], list(ranking) or least), output.comparison)
    write_json(output.best, {"model": best})


def _status(fit: Fit, subjects: int) -> dict[str, Any]:
    lost = subjects - len(fit.subjects)
    return {
        "method": fit.method,
        "status": "flagged" if lost and fit.status == "ok" else fit.status,
        "message": (
            (f"{lost} subjects could not be fitted. " if lost else "") + fit.message
        ).strip(),
        "sampler": fit.notes.get("sampler", "sweeps") if fit.method == "mcmc" else None,
        "failed": subjects - len(fit.usable),
    }


def _gather_scores(
    scored: ByLevel, subjects: list[str], causes: Mapping[tuple[str, str], str]
) -> tuple[dict[str, list[Score]], pd.DataFrame]:
    """Each model's scores, in the study's order, and rows for the fits that have none."""
    scores: dict[str, list[Score]] = {}
    unscored = []
    for model, levels in scored.items():
        for level, parts in levels.items():
            if not (paths := filled(parts)):
                why = causes.get((model, level), "")
                unscored.append({"model": model, "level": level, "message": why})
                continue
            whole = Score.join(list(map(Score.load, paths)))
            if lost := sorted(set(subjects) - set(whole.subjects.subject)):
                why = "The fit ended with an error; see problems.tsv."
                rows = {"subject": lost, "status": "failed", "message": why, "n_trials": 0}
                whole = replace(whole, subjects=stack([whole.subjects, pd.DataFrame(rows)]))
            scores.setdefault(model, []).append(whole.select(subjects))
    return scores, pd.DataFrame(unscored).assign(status="failed")


def _note_doubts(
    ranking: pd.DataFrame,
    scores: dict[str, list[Score]],
    earlier: Sequence[Any],
    problems: Problems,
) -> None:
    """Record what only the comparison found. The fits' own troubles are recorded already."""
    known = {(name, each.level): each.message for name in scores for each in scores[name]}
    reported = {(each["model"], each["step"]) for each in earlier}
    for row in ranking[ranking.status != "ok"].itertuples():
        fit = row.model, row.level
        if message := row.message.removeprefix(known[fit] if fit in reported else "").strip():
            problems.note(row.status, message, model=row.model, step=f"{row.level} comparison")
