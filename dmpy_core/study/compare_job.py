"""The job that gathers every model's tables and ranks the models."""

from dataclasses import replace

import pandas as pd

from dmpy_core.comparison.ranking import best_model
from dmpy_core.comparison.ranking import compare as rank_models
from dmpy_core.comparison.results import Score
from dmpy_core.comparison.selection import random_effects
from dmpy_core.comparison.subjects import compare_subjects
from dmpy_core.data.saving import save_table
from dmpy_core.errors import DmpyError
from dmpy_core.study.running import SCORE, Workspace
from dmpy_core.study.table_jobs import COLUMNS, FIT_RULES, why_missing
from dmpy_core.study.tables import stack
from dmpy_core.writing import write_json


def compare(work: Workspace, models: list[str], levels: list[str]) -> None:
    """Gather every model's estimates, rank the models, and name the best."""
    for name, columns in COLUMNS.items():
        parts = [pd.read_parquet(path) for path in work.files(f"{name}.parquet", "trials")]
        save_table(stack(parts, columns), work.out / f"{name}.tsv")
    scores, unscored = _gather_scores(work, models, levels)
    ranking, best = pd.DataFrame(), None
    try:
        if scores:
            ranking = rank_models(scores)
            save_table(compare_subjects(scores), work.out / "comparison/subjects.tsv")
            save_table(random_effects(scores), work.out / "comparison/random_effects.tsv")
            _note_doubts(work, ranking, scores)
            best = best_model(ranking)
    except DmpyError as error:
        # A ranking in which no model beats chance is a result, though not a welcome one.
        is_ranked = len(ranking) > 0 and ranking["rank"].notna().any()
        work.note("flagged" if is_ranked else "failed", str(error))
    least = ["model", "level", "rank", "status", "message"]
    save_table(stack([ranking, unscored], list(ranking) or least), work.out / "comparison.tsv")
    write_json(work.out / "best.json", {"model": best})


def _gather_scores(
    work: Workspace, models: list[str], levels: list[str]
) -> tuple[dict[str, list[Score]], pd.DataFrame]:
    """Each model's scores, in the study's order, and rows for the fits that have none."""
    subjects = list(work.table(["subject"]).subject.unique())
    scores: dict[str, list[Score]] = {}
    unscored = []
    for model in models:
        for level in levels:
            paths = work.files(SCORE, "score", *FIT_RULES.values(), model=model, step=level)
            if not paths:
                why = why_missing(work, model, level)
                unscored.append({"model": model, "level": level, "message": why})
                continue
            whole = Score.join(list(map(Score.load, paths)))
            if lost := sorted(set(subjects) - set(whole.subjects.subject)):
                why = "The fit ended with an error; see problems.tsv."
                rows = {"subject": lost, "status": "failed", "message": why, "n_trials": 0}
                whole = replace(whole, subjects=stack([whole.subjects, pd.DataFrame(rows)]))
            scores.setdefault(model, []).append(whole.select(subjects))
    return scores, pd.DataFrame(unscored).assign(status="failed")


def _note_doubts(work: Workspace, ranking: pd.DataFrame, scores: dict[str, list[Score]]) -> None:
    """Record what only the comparison found. The fits' own troubles are recorded already."""
    known = {(name, each.level): each.message for name in scores for each in scores[name]}
    reported = {(each["model"], each["step"]) for each in work.plan.problems()}
    for row in ranking[ranking.status != "ok"].itertuples():
        fit = row.model, row.level
        if message := row.message.removeprefix(known[fit] if fit in reported else "").strip():
            work.note(row.status, message, model=row.model, step=f"{row.level} comparison")
